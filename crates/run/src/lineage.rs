//! What a table, a column or a feature came from, and went into.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use tidegate_core::words::suggest;
use tidegate_project::{Kind, Problem, Project};
use tidegate_store::Store;

use crate::Result;
use crate::model::registry::versions;
use crate::private::{CHOSEN_BY, Lineage};

/// An asset and one of its columns.
type Named = (String, String);

#[derive(Debug, Serialize)]
pub struct Traced {
    pub name: String,
    /// Each link as what is made, and what it is made from.
    pub upstream: Vec<(String, String)>,
    pub downstream: Vec<(String, String)>,
    /// Every model version that learned from it, past ones too.
    pub models: Vec<Trained>,
}

#[derive(Debug, Serialize)]
pub struct Trained {
    pub name: String,
    pub version: u64,
    pub champion: bool,
}

/// These columns, and all that they are made from.
pub(crate) fn ancestry(store: &Store, columns: impl Iterator<Item = Named>) -> Result<BTreeSet<Named>> {
    let (mut found, mut next) = (BTreeSet::new(), Vec::from_iter(columns));
    while let Some(column) = next.pop() {
        if found.insert(column.clone()) {
            next.extend(origins(&store.ledger(&column.0)?.notes.lineage, &column.1).cloned());
        }
    }
    Ok(found)
}

fn origins<'a>(lineage: &'a Lineage, column: &str) -> impl Iterator<Item = &'a Named> + use<'a> {
    [lineage.get(column), lineage.get(CHOSEN_BY)].into_iter().flatten().flatten()
}

/// `name` is an asset, `ASSET.COLUMN`, or a feature's name alone.
pub fn trace(project: &Project, store: &Store, name: &str) -> Result<Traced> {
    let has_value = |asset: &&tidegate_project::Asset| matches!(&asset.kind, Kind::Features(group) if group.values.iter().any(|value| value.name == name));
    let group = project.assets.values().find(has_value).filter(|_| !project.assets.contains_key(name));
    let (asset, column) = match (group, name.split_once(['.', ':'])) {
        (Some(group), _) => (group, Some(name)),
        (_, Some((asset, column))) => (project.asset(asset)?, Some(column)),
        _ => (project.asset(name)?, None),
    };
    let spelt = column
        .map(|name| {
            Ok::<_, crate::Error>(
                crate::job::column(&store.ledger(&asset.name)?.columns, name)
                    .map_or(name, |found| &found.name)
                    .to_owned(),
            )
        })
        .transpose()?;
    let column = spelt.as_deref();
    let mut links: Vec<(String, String)> = Vec::new();
    for other in project.assets.values() {
        if column.is_none() {
            links.extend(other.inputs().into_iter().map(|input| (other.name.clone(), input.value.name)));
            continue;
        }
        let lineage = &store.ledger(&other.name)?.notes.lineage;
        for made in lineage.keys().filter(|made| *made != CHOSEN_BY) {
            links.extend(
                origins(lineage, made)
                    .map(|(table, column)| (format!("{}.{made}", other.name), format!("{table}.{column}"))),
            );
        }
    }
    if let Some(column) = column {
        let ledger = store.ledger(&asset.name)?;
        let known = || {
            ledger
                .columns
                .iter()
                .map(|column| &column.name)
                .chain(ledger.notes.lineage.keys())
                .map(String::as_str)
                .filter(|name| *name != CHOSEN_BY)
        };
        if known().all(|known| known != column) {
            let hint = suggest(column, known().collect::<BTreeSet<_>>())
                .unwrap_or_else(|| "columns are known once `tidegate run` has built the asset".to_owned());
            return Err(Problem::new(format!("`{}` has no column `{column}`", asset.name)).hint(hint).into());
        }
    }
    let name = column.map_or(asset.name.clone(), |column| format!("{}.{column}", asset.name));
    let mut models = Vec::new();
    for model in &store.models() {
        let learned = |card: &crate::Card| {
            if column.is_some() {
                card.made_from.contains(&name)
            } else {
                card.data.iter().any(|table| table.asset == name)
            }
        };
        let trained = versions(store, model)?.into_iter().filter(|listed| learned(&listed.card));
        models.extend(trained.map(|listed| Trained {
            name: listed.name,
            version: listed.version,
            champion: listed.champion,
        }));
    }
    let turned = |(one, other): (String, String)| (other, one);
    let downstream = follow(&name, links.iter().cloned().map(turned)).into_iter().map(turned).collect();
    Ok(Traced { upstream: follow(&name, links.into_iter()), downstream, models, name })
}

/// The links that can be reached from `start`, nearest first.
fn follow(start: &str, links: impl Iterator<Item = (String, String)>) -> Vec<(String, String)> {
    let mut from: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    links.for_each(|(one, other)| _ = from.entry(one).or_default().insert(other));
    let (mut found, mut next) = (Vec::new(), std::collections::VecDeque::from([start.to_owned()]));
    while let Some(name) = next.pop_front() {
        for other in from.remove(&name).unwrap_or_default() {
            next.push_back(other.clone());
            found.push((name.clone(), other));
        }
    }
    found
}
