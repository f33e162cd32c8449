//! Which columns of the sources a table's column is made from, and how far that can be relied on.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use tidegate_project::Asset;

use crate::{Result, Runner};

#[derive(Default)]
pub(super) struct Origins {
    /// Each as a source and a column.
    pub columns: BTreeSet<(String, String)>,
    /// The journal entry since which it has been made from just these.
    pub since: u64,
    /// Python cannot be looked into, so its columns are traced only by their names.
    pub is_guessed: bool,
}

pub(super) struct Tracer<'a> {
    runner: &'a Runner<'a>,
    /// For each asset and column, the last entry that changed its lineage.
    changes: Mutex<BTreeMap<String, BTreeMap<String, u64>>>,
}

impl<'a> Tracer<'a> {
    pub fn new(runner: &'a Runner<'a>) -> Self {
        Self { runner, changes: Mutex::default() }
    }

    pub fn trace(&self, table: &str, column: &str) -> Result<Origins> {
        let (mut origins, steps) = walk(self.runner, table, column)?;
        for (asset, column) in steps {
            origins.since = origins.since.max(self.changed(&asset, &column)?);
        }
        Ok(origins)
    }

    fn changed(&self, asset: &str, column: &str) -> Result<u64> {
        let mut changes = self.changes.lock();
        if !changes.contains_key(asset) {
            let (mut entries, mut before) = (BTreeMap::new(), BTreeMap::new());
            for entry in self.runner.store.history(asset, 0)? {
                let Some(notes) = entry.update.and_then(|update| update.change.notes) else { continue };
                let differs = |name: &&String| notes.lineage.get(*name) != before.get(*name);
                entries.extend(
                    notes.lineage.keys().chain(before.keys()).filter(differs).map(|name| (name.clone(), entry.number)),
                );
                before = notes.lineage;
            }
            changes.insert(asset.to_owned(), entries);
        }
        Ok(changes[asset].get(column).copied().unwrap_or(0))
    }
}

/// As it is today.
pub(super) fn sources_of(runner: &Runner, table: &str, column: &str) -> Result<BTreeSet<(String, String)>> {
    Ok(walk(runner, table, column)?.0.columns)
}

/// Also gives the columns on the way.
fn walk(
    Runner { project, store, .. }: &Runner,
    table: &str,
    column: &str,
) -> Result<(Origins, BTreeSet<(String, String)>)> {
    let (mut origins, mut steps) = (Origins::default(), BTreeSet::new());
    let mut next = vec![(table.to_owned(), column.to_owned())];
    while let Some(named) = next.pop() {
        if store.head(&named.0).basis.inputs.is_empty() {
            origins.columns.insert(named);
        } else if steps.insert(named.clone()) {
            origins.is_guessed |= project.assets.get(&named.0).and_then(Asset::function).is_some();
            next.extend(store.ledger(&named.0)?.notes.lineage.get(&named.1).into_iter().flatten().cloned());
        }
    }
    Ok((origins, steps))
}
