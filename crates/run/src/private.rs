//! Which columns are personal: those marked `pii`, and all that are made from them.

use std::collections::{BTreeMap, BTreeSet};

use tidegate_core::Column;
use tidegate_project::{Asset, Kind, Project};
use tidegate_store::{Ledger, Moment, Store};

use crate::Result;

/// For each column, the columns of other assets that it is made from.
pub(crate) type Lineage = BTreeMap<String, BTreeSet<(String, String)>>;

/// In a feature group's lineage: the columns that choose each value's rows, and whose values are in none.
pub(crate) const CHOSEN_BY: &str = "";

/// Of a published asset.
pub fn private_columns(project: &Project, store: &Store, asset: &Asset) -> Result<BTreeSet<String>> {
    private_given(project, store, asset, &store.ledger(&asset.name)?.notes.lineage)
}

/// Of any version of a table, even one that has left the project: by today's marks, and by those of its own time.
pub fn private_in_version(project: &Project, store: &Store, name: &str, ledger: &Ledger) -> Result<BTreeSet<String>> {
    let now = project.assets.get(name).map(|asset| private_given(project, store, asset, &ledger.notes.lineage));
    Ok(&now.transpose()?.unwrap_or_default() | &ledger.notes.private)
}

/// Of an asset that would have this lineage.
pub(crate) fn private_given(
    project: &Project,
    store: &Store,
    asset: &Asset,
    lineage: &Lineage,
) -> Result<BTreeSet<String>> {
    Ok(follow(asset, lineage, &private_among(project, store, &asset.upstream())?))
}

/// Of these published assets and all that they need, in one pass. One with no private column is left out.
pub fn private_among<'a>(
    project: &'a Project,
    store: &Store,
    assets: &[String],
) -> Result<BTreeMap<&'a str, BTreeSet<String>>> {
    let mut known: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    if !assets.is_empty() && project.assets.values().any(declares) {
        for asset in project.select(assets)? {
            // Most assets are downstream of nothing private, and their ledgers need not be read.
            if declares(asset) || asset.upstream().iter().any(|name| known.contains_key(name.as_str())) {
                let private = follow(asset, &store.ledger(&asset.name)?.notes.lineage, &known);
                known.extend((!private.is_empty()).then_some((asset.name.as_str(), private)));
            }
        }
    }
    Ok(known)
}

/// Among the inputs and keys of a model's version, by today's marks. A key may be known only to its training set.
pub(crate) fn private_in_model(
    project: &Project,
    store: &Store,
    model: &str,
    version: u64,
) -> Result<BTreeSet<String>> {
    if !project.assets.values().any(declares) {
        return Ok(BTreeSet::new());
    }
    let head = store.past(model, Moment::Version(version))?.map(|(head, _)| head).unwrap_or_default();
    let tables = Vec::from_iter(head.basis.inputs.keys().filter(|name| project.assets.contains_key(*name)).cloned());
    let is_read = |name: &str| {
        tables.iter().any(|table| table == name) || matches!(project.assets[name].kind, Kind::TrainingSet(_))
    };
    let known = private_among(project, store, &tables)?;
    Ok(known.into_iter().filter(|(name, _)| is_read(name)).flat_map(|(_, columns)| columns).collect())
}

fn follow(asset: &Asset, lineage: &Lineage, known: &BTreeMap<&str, BTreeSet<String>>) -> BTreeSet<String> {
    let is_private =
        |(table, column): &(String, String)| known.get(table.as_str()).is_some_and(|private| private.contains(column));
    let inherited =
        lineage.iter().filter(|(_, origins)| origins.iter().any(is_private)).map(|(column, _)| column.clone());
    let inherited = inherited.filter(|column| !asset.contract.facts(column).is_some_and(|facts| facts.is_public));
    // Old versions have a column under its old names.
    let marked = asset.contract.columns.iter().filter(|facts| facts.pii).map(|facts| &facts.declared);
    let declared = marked.flat_map(|column| column.aliases.iter().chain([&column.name]));
    declared.flat_map(|name| [name.clone(), Column::name_for(name)]).chain(inherited).collect()
}

fn declares(asset: &Asset) -> bool {
    asset.contract.columns.iter().any(|facts| facts.pii)
}

/// Whether a private value could be anywhere in the asset's work.
pub(crate) fn is_near(project: &Project, asset: &Asset) -> bool {
    project.select(std::slice::from_ref(&asset.name)).map_or(true, |assets| assets.into_iter().any(declares))
}

/// The assets that still name a table's column, or pass it on.
pub fn readers_of(project: &Project, store: &Store, table: &str, column: &str) -> Result<Vec<String>> {
    let mut readers = Vec::new();
    for asset in project.assets.values().filter(|asset| asset.upstream().iter().any(|name| name == table)) {
        let settings: Vec<&String> = match &asset.kind {
            Kind::Features(group) => group.entity.iter().chain([&group.time]).chain(&group.known_at).collect(),
            Kind::Model(model) => model.inputs.iter().chain([&model.label]).chain(&model.weight).collect(),
            _ => vec![],
        };
        let refers = |check: &tidegate_project::Check| matches!(&check.test, tidegate_project::Test::References { asset, target, .. } if asset == table && target == column);
        let origin = (table.to_owned(), column.to_owned());
        if settings.iter().any(|name| *name == column)
            || asset.code().iter().any(|sql| sql.names.contains(column))
            || asset.contract.checks.iter().any(refers)
            || store.ledger(&asset.name)?.notes.lineage.values().any(|origins| origins.contains(&origin))
        {
            readers.push(asset.name.clone());
        }
    }
    Ok(readers)
}
