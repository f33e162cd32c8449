//! Checks what assets say of each other, and puts them in an order in which they can be built.

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexMap;
use tidegate_core::words::suggest;

use crate::problem::{Line, Located, Problem, Problems, Result};
use crate::sql::{Shelf, TableName};
use crate::{Asset, Kind, Predictions, TrainingSet, Vars};

type Assets = IndexMap<String, Asset>;

pub(crate) const RUN_VARIABLES: [&str; 2] = ["as_of", "today"];
pub(crate) const SLICE_VARIABLES: [&str; 2] = ["start", "end"];

/// `unread` names the assets whose own files are wrong, so that they are not reported as unknown as well.
pub(crate) fn check(assets: &Assets, unread: &BTreeSet<String>, vars: &Vars) -> Vec<Problem> {
    let check = |asset: &Asset| {
        check_variables(asset, vars)?;
        if asset.upstream().iter().any(|name| unread.contains(name)) {
            return Ok(());
        }
        for other in asset.referenced() {
            check_table(assets, &Located { value: TableName::published(other.value), line: other.line })?;
        }
        match &asset.kind {
            Kind::TrainingSet(set) => check_table(assets, &asset.inputs()[0]).and_then(|()| check_picks(assets, set)),
            Kind::Predictions(Predictions { model, .. }) => match find(assets, &model.value, model.line)?.kind {
                Kind::Model(_) => check_table(assets, &asset.inputs()[0]),
                ref other => Err(model.line.problem(format!("`{}` is a {}, not a model", model.value, other.noun()))),
            },
            _ => asset.inputs().iter().try_for_each(|input| check_table(assets, input)),
        }
    };
    assets.values().filter_map(|asset| Some(check(asset).err()?.in_file(&asset.file))).collect()
}

/// Upstream first, and otherwise by name.
pub(crate) fn order(mut assets: Assets) -> Result<IndexMap<String, Asset>, Problems> {
    let mut waiting: BTreeMap<String, Vec<String>> =
        assets.values().map(|asset| (asset.name.clone(), asset.upstream())).collect();
    let mut readers: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (name, upstream) in &waiting {
        upstream.iter().for_each(|input| readers.entry(input.clone()).or_default().push(name.clone()));
    }
    let mut ready: BTreeSet<String> =
        waiting.extract_if(.., |_, upstream| upstream.is_empty()).map(|(name, _)| name).collect();
    let mut ordered = IndexMap::with_capacity(assets.len());
    while let Some(name) = ready.pop_first() {
        for reader in readers.remove(&name).unwrap_or_default() {
            let upstream = waiting.entry(reader.clone()).or_default();
            upstream.retain(|input| *input != name);
            if upstream.is_empty() {
                waiting.remove(&reader);
                ready.insert(reader);
            }
        }
        ordered.extend(assets.swap_remove_entry(&name));
    }
    match waiting.keys().next() {
        None => Ok(ordered),
        Some(stuck) => Err(cycle(stuck, &waiting, &assets).into()),
    }
}

/// Every asset that is left waits for another that is left, so following them must come round.
fn cycle(from: &str, waiting: &BTreeMap<String, Vec<String>>, assets: &Assets) -> Problem {
    let mut path = vec![from];
    let start = loop {
        let next = waiting[path[path.len() - 1]][0].as_str();
        let seen = path.iter().position(|name| *name == next);
        path.push(next);
        if let Some(start) = seen {
            break start;
        }
    };
    let (asset, next) = (&assets[path[start]], path[start + 1]);
    let read = asset.inputs().into_iter().find(|input| input.value.name == next).map(|input| input.line);
    let line = read.or_else(|| asset.referenced().find(|other| other.value == next).map(|other| other.line));
    let message = format!("`{}` depends on itself: {}", asset.name, path[start..].join(" → "));
    asset.problem(line.unwrap_or_default(), message)
}

fn find<'a>(assets: &'a Assets, name: &str, line: Line) -> Result<&'a Asset> {
    let unknown = || {
        line.problem(format!("there is no asset named `{name}`")).hint(suggest(name, assets.keys().map(String::as_str)))
    };
    assets.get(name).ok_or_else(unknown)
}

fn check_table(assets: &Assets, Located { value: table, line }: &Located<TableName>) -> Result<()> {
    if table.version.is_some() || matches!(table.shelf, Shelf::Rejected | Shelf::Meta) {
        let message =
            format!("an asset cannot be built from `{table}`, which depends on past runs and not on the data");
        return Err(line.problem(message).hint("`tidegate query` can read it".to_owned()));
    }
    let asset = find(assets, &table.name, *line)?;
    if !asset.is_table() {
        return Err(line.problem(format!("`{}` is a {}, not a table", asset.name, asset.kind.noun())));
    }
    if table.shelf == Shelf::History && !(matches!(asset.kind, Kind::Source(_)) && asset.loading.upsert.is_some()) {
        return Err(line.problem(format!("`{}` has no history, because it is not a source with `upsert`", asset.name)));
    }
    Ok(())
}

pub(crate) fn check_picks(assets: &Assets, set: &TrainingSet) -> Result<()> {
    let mut columns = Vec::new();
    for pick in &set.features {
        let Located { value: name, line } = &pick.group;
        let asset = find(assets, name, *line)?;
        let Kind::Features(group) = &asset.kind else {
            return Err(line.problem(format!("`{name}` is a {}, not a feature group", asset.kind.noun())));
        };
        let values = || group.values.iter().map(|value| value.name.as_str());
        if let Some(value) = pick.values.iter().flatten().find(|value| values().all(|known| known != *value)) {
            return Err(line.problem(format!("`{name}` has no value named `{value}`")).hint(suggest(value, values())));
        }
        if let Some(column) = pick.on.keys().find(|column| !group.entity.contains(column)) {
            let hint = suggest(column, group.entity.iter().map(String::as_str));
            return Err(line.problem(format!("`{column}` is not an entity column of `{name}`")).hint(hint));
        }
        columns.extend(pick.of(group).iter().map(|value| (format!("{}{}", pick.prefix, value.name), *line)));
    }
    columns.extend(set.derive.iter().map(|(name, sql)| (name.clone(), sql.line)));
    let mut seen = BTreeSet::from([set.time.to_lowercase()]);
    match columns.into_iter().find(|(name, _)| !seen.insert(name.to_lowercase())) {
        Some((name, line)) => Err(line
            .problem(format!("two columns would be named `{name}`"))
            .hint("give a group a `prefix`, or rename a value".to_owned())),
        None => Ok(()),
    }
}

fn check_variables(asset: &Asset, vars: &Vars) -> Result<()> {
    let sliced = asset.is_sliced();
    let built_in = if sliced { SLICE_VARIABLES } else { RUN_VARIABLES };
    let in_code = asset.code().into_iter().map(|sql| (sql, built_in));
    let in_checks = asset.contract.checks.iter().filter_map(|check| Some((check.test.sql()?, RUN_VARIABLES)));
    for (sql, built_in) in in_code.chain(in_checks) {
        if let Some((name, line)) =
            sql.variables.iter().find(|(name, _)| !vars.contains_key(*name) && !built_in.contains(&name.as_str()))
        {
            let hint = if SLICE_VARIABLES.contains(&name.as_str()) {
                "only the query and `drop` of a step with a `partition` have `$start` and `$end`".to_owned()
            } else if RUN_VARIABLES.contains(&name.as_str()) {
                "a partition must not depend on when it is built; use `$start` and `$end`".to_owned()
            } else {
                let near = tidegate_core::words::nearest(name, vars.keys().map(String::as_str).chain(built_in));
                near.map_or_else(
                    || "set it under `vars` in tidegate.yaml".to_owned(),
                    |near| format!("did you mean `${near}`?"),
                )
            };
            return Err(line.problem(format!("there is no variable `${name}` here")).hint(hint));
        }
    }
    Ok(())
}
