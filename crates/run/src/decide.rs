//! Whether an asset is stale, and why.
//!
//! Invariant: this reads nothing but the project and the heads, so `status` and `run` cannot disagree, and a run with
//! nothing to do opens no table.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use tidegate_core::{Calendar, Digest, Duration, Every, Instant};
use tidegate_project::sql::Shelf;
use tidegate_project::{Asset, Check, Kind, NewColumns, Origin, Partition, Project, Source, Test};
use tidegate_store::{Basis, Head, Seen, Taken};

pub(crate) type Heads<'a> = &'a dyn Fn(&str) -> Arc<Head>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reason {
    New,
    Forced,
    Backfill,
    Code,
    Settings,
    Variable(String),
    Input(String),
    /// A source's files may have changed, or a step's first partition has.
    Extent,
    /// The instance that a source is taken from has other rows, or they are cut another way.
    Lender(String),
    /// This many pushed rows wait.
    Pushed(u64),
    Libraries,
    Time,
    Checks,
}

/// What the asset would be built from now. `extent` is a source's own.
pub(crate) fn wanted(project: &Project, asset: &Asset, heads: Heads, extent: Option<Digest>, as_of: Instant) -> Basis {
    let Asset { kind, loading, contract, .. } = asset;
    let (query, definition) = if matches!(kind, Kind::Step(_)) { (Some(kind), None) } else { (None, Some(kind)) };
    let types: Vec<_> = contract
        .columns
        .iter()
        .filter_map(|facts| Some((&facts.declared.name, facts.declared.kind.as_ref()?)))
        .collect();
    let ignores = contract.new_columns == NewColumns::Ignore;
    let settings = (
        definition,
        &loading.upsert,
        &loading.partition,
        types,
        ignores,
        project.zone,
        borrowed_settings(project, asset),
    );
    let seen = |name: &str, shelf: Shelf| {
        let head = heads(name);
        let content = match (kind, shelf) {
            (Kind::Features(_), _) | (_, Shelf::History) => head.content.history,
            (_, Shelf::Dropped) => head.content.dropped,
            _ => head.content.table,
        };
        Seen { content, version: head.version, entry: head.entry }
    };
    let used = asset.variables(&project.vars);
    Basis {
        code: Digest::of(&(query, &loading.drop, asset.function())),
        libraries: serde_json::Value::Null,
        settings: Digest::of(&settings),
        variables: variables(project, &used),
        inputs: asset
            .inputs()
            .iter()
            .map(|input| (input.value.to_string(), seen(&input.value.name, input.value.shelf)))
            .collect(),
        extent: match kind {
            Kind::Source(Source { origin: Origin::Files { gone, .. }, .. }) => {
                extent.map(|files| Digest::of(&(files, gone)))
            }
            Kind::Source(_) => extent,
            _ => Some(match &loading.partition {
                Some(Partition { start, end: Some(end), .. }) => Digest::of(&(start, end, loading.keep_history)),
                other => Digest::of(&(other.as_ref().map(|partition| partition.start), loading.keep_history)),
            }),
        },
        checks: contract.checks.iter().map(|check| proof(project, asset, check, heads, as_of)).sum::<Digest>()
            + privacy(project, asset),
        valid: valid(project, &used, as_of),
        place: match kind {
            Kind::Source(Source { origin: Origin::Files { patterns, .. }, .. }) => {
                Some(Digest::of(&Vec::from_iter(patterns.iter().map(ToString::to_string))))
            }
            Kind::Source(Source { origin: Origin::Python(function), .. }) => Some(Digest::of(function)),
            _ => None,
        },
        taken: if asset.reads_outside() && project.instance.limit.is_some() { Taken::Limited } else { Taken::Whole },
    }
}

/// Nothing, if the asset is fresh.
pub(crate) fn decide(wanted: &Basis, head: &Head, as_of: Instant) -> Vec<Reason> {
    let was = &head.basis;
    if head.version == 0 {
        return vec![Reason::New];
    }
    let variables = wanted.variables.iter().filter(|(name, value)| {
        was.variables.get(*name).map_or(wanted.code == was.code && wanted.settings == was.settings, |was| was != *value)
    });
    // A function may ask for a variable with a default, so one that has gone counts too.
    let gone =
        was.variables.iter().filter(|(name, _)| wanted.code == was.code && !wanted.variables.contains_key(*name));
    let inputs =
        wanted.inputs.iter().filter(|(name, now)| was.inputs.get(*name).is_some_and(|was| was.content != now.content));
    let differences = [
        (wanted.code != was.code, Reason::Code),
        (wanted.settings != was.settings, Reason::Settings),
        (wanted.extent.is_none() || (wanted.extent, wanted.place) != (was.extent, was.place), Reason::Extent),
        (was.valid.as_ref().is_some_and(|valid| !valid.contains(&as_of)), Reason::Time),
        (wanted.checks != was.checks, Reason::Checks),
    ];
    (inputs.map(|(name, _)| Reason::Input(name.clone())))
        .chain(variables.chain(gone).map(|(name, _)| Reason::Variable(name.clone())))
        .chain(differences.into_iter().filter_map(|(differs, reason)| differs.then_some(reason)))
        .collect()
}

/// What the asset's own files say of it, whatever its inputs and the time are.
pub(crate) fn defined(project: &Project, asset: &Asset) -> Basis {
    wanted(project, asset, &|_| Default::default(), None, Instant::default())
}

/// Whether its code, settings or variables differ from those that it was built with.
pub(crate) fn is_edited(project: &Project, asset: &Asset, head: &Head) -> bool {
    let (now, built) = (defined(project, asset), &head.basis);
    (now.code, now.settings, &now.variables) != (built.code, built.settings, &built.variables)
}

/// Identifies a check together with all that its verdict on a given table depends on.
pub(crate) fn proof(project: &Project, asset: &Asset, check: &Check, heads: Heads, as_of: Instant) -> Digest {
    let sql = check.test.sql().into_iter().flat_map(|sql| sql.variables.keys().cloned()).collect();
    let referenced = match &check.test {
        Test::References { asset: other, .. } if *other != asset.name => Some(heads(other).content.table),
        _ => None,
    };
    let test = match &check.test {
        Test::Measure { expect, whole_table, .. } => Digest::of(&(expect, whole_table)),
        other => Digest::of(other),
    };
    Digest::of(&(
        test,
        check.tolerate,
        check.severity,
        variables(project, &sql),
        valid(project, &sql, as_of),
        referenced,
    ))
}

pub(crate) fn variables(project: &Project, used: &BTreeSet<String>) -> BTreeMap<String, Digest> {
    used.iter().filter_map(|name| Some((name.clone(), Digest::of(&project.vars.get(name)?.value)))).collect()
}

fn valid(project: &Project, used: &BTreeSet<String>, as_of: Instant) -> Option<Range<Instant>> {
    let days = Calendar { every: Every::Day, zone: project.zone };
    match (used.contains("as_of"), used.contains("today")) {
        (true, _) => Some(as_of..as_of + Duration(1)),
        (_, true) => Some(days.start_of(as_of)).map(|start| start..days.end_of(start)),
        _ => None,
    }
}

/// What an asset takes from the settings of others.
fn borrowed_settings(project: &Project, asset: &Asset) -> Option<Digest> {
    let table = |name: &str| project.assets.get(name).map(|table| (&table.contract.key, &table.loading.upsert));
    Some(match &asset.kind {
        Kind::Model(model) => Digest::of(&table(&model.from.value)),
        Kind::Features(group) => Digest::of(&table(&group.from.value)),
        Kind::TrainingSet(set) => {
            let related =
                set.features.iter().map(|pick| crate::features::related(project, &set.from.value, &pick.group.value));
            Digest::of(&related.collect::<Vec<_>>())
        }
        Kind::Step(_) if asset.reads_outside() => Digest::of(&project.descent().find_map(|instance| instance.limit)?),
        _ => return None,
    })
}

/// A column that becomes private must leave baselines and models, wherever in the project it was declared.
fn privacy(project: &Project, asset: &Asset) -> Digest {
    let declared = |asset: &Asset| {
        let private = asset.contract.columns.iter().filter(|facts| facts.pii || facts.is_public);
        private.map(|facts| Digest::of(&(&asset.name, &facts.declared.name, facts.pii))).sum::<Digest>()
    };
    match asset.kind {
        Kind::Source(_) => declared(asset),
        _ if matches!(asset.kind, Kind::Model(_)) || crate::gate::is_profiled(asset) => {
            project.assets.values().map(declared).sum()
        }
        _ => Digest(0),
    }
}

impl Reason {
    pub fn words(&self, asset: &Asset) -> String {
        match self {
            Self::New => "never built".to_owned(),
            Self::Forced => "--force".to_owned(),
            Self::Backfill => "backfill".to_owned(),
            Self::Code => "its code changed".to_owned(),
            Self::Settings | Self::Extent => "its settings changed".to_owned(),
            Self::Variable(name) => format!("`${name}` changed"),
            Self::Input(name) => format!("`{name}` changed"),
            Self::Lender(name) => format!("what it takes from `{name}` changed"),
            Self::Time if asset.is_sliced() => "partitions are due".to_owned(),
            Self::Time => "time has moved".to_owned(),
            Self::Pushed(rows) => format!("{} waiting", tidegate_core::words::counted(*rows, "pushed row")),
            Self::Libraries => "Python or its libraries changed".to_owned(),
            Self::Checks if asset.referenced().next().is_some() => {
                "its checks or what they refer to changed".to_owned()
            }
            Self::Checks => "its checks changed".to_owned(),
        }
    }
}
