//! Finds a person in the tables that are made from the sources, whose old versions cannot be computed again.
//!
//! Invariant: a file that could hold something of theirs is kept only if a column shows which rows those are.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use rayon::prelude::*;
use tidegate_core::Type;
use tidegate_store::Store;

use super::marks::hashes;
use super::search::{Search, Stored, Telling, stored};
use crate::Result;
use crate::lineage::ancestry;

/// The columns of a table that may be copies of telling ones.
#[derive(Clone, Default)]
pub(super) struct Copies<'a>(Vec<(String, &'a Telling)>);

pub(super) enum Verdict<'a> {
    /// This many of its rows are the person's, and these columns show which.
    Holds(u64, Copies<'a>),
    Unsure,
}

/// The assets that have ever been made from a source that held the person, with the entry from which on it did.
pub(super) fn reached(store: &Store, search: &Search) -> Result<BTreeMap<String, u64>> {
    let mut inputs = BTreeMap::<String, BTreeSet<String>>::new();
    for asset in store.assets().into_iter().filter(|asset| !search.sources.contains_key(asset)) {
        let updates = store.history(&asset, 0)?.into_iter().filter_map(|entry| entry.update);
        let names = updates.flat_map(|update| update.head.basis.inputs.keys().cloned().collect::<Vec<_>>());
        // A table that has only ever stopped has rejected rows, and no inputs on record.
        let stopped = store.history(&asset, 0)?.into_iter().flat_map(|entry| match entry.record {
            tidegate_store::Record::Build { build, .. } => build.inputs.into_keys().collect(),
            _ => vec![],
        });
        inputs.insert(
            asset,
            names.chain(stopped).map(|name| name.rsplit('.').next().unwrap_or(&name).to_owned()).collect(),
        );
    }
    let mut next: Vec<(String, u64)> =
        search.sources.iter().filter_map(|(source, found)| Some((source.clone(), found.since?))).collect();
    let mut reached = BTreeMap::new();
    while let Some((input, since)) = next.pop() {
        for (asset, _) in inputs.iter().filter(|(_, inputs)| inputs.contains(&input)) {
            if reached.get(asset).is_none_or(|known| since < *known) {
                reached.insert(asset.clone(), since);
                next.push((asset.clone(), since));
            }
        }
    }
    Ok(reached)
}

/// The asset's files that are not known to be free of the person.
pub(super) fn judge<'a>(
    store: &Store,
    search: &'a Search,
    asset: &str,
    since: u64,
) -> Result<Vec<(Stored, Verdict<'a>)>> {
    let copies = Copies::of(store, search, asset)?;
    let judge = |stored: Stored| {
        let mut verbatim = Copies::default();
        for (name, telling) in &copies.0 {
            let is_known = |batch: RecordBatch| {
                let values = hashes(batch.columns())?.into_iter().flatten();
                Ok(values.map(|value| telling.own.contains(&value) || telling.others.contains(&value)).min())
            };
            if stored.scan(store, |column| column.name == *name, is_known)?.into_iter().flatten().min() == Some(true) {
                verbatim.0.push((name.clone(), telling));
            }
        }
        let count = |batch: RecordBatch| Ok(verbatim.rows(&batch)?.count_set_bits() as u64);
        let rows: u64 =
            stored.scan(store, |column| verbatim.0.iter().any(|(name, _)| *name == column.name), count)?.iter().sum();
        Ok(match verbatim.0.is_empty() {
            true => Some((stored, Verdict::Unsure)),
            false => (rows > 0).then_some((stored, Verdict::Holds(rows, verbatim))),
        })
    };
    let files = stored(store, asset)?.0.into_par_iter().filter(|stored| stored.since >= since);
    Ok(files.map(judge).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

impl<'a> Copies<'a> {
    /// A number that is made from an id may be a count of ids, so it is believed only under the id's own name.
    pub fn of(store: &Store, search: &'a Search, table: &str) -> Result<Self> {
        let mut copies = Vec::new();
        for column in &store.ledger(table)?.columns {
            for origin in ancestry(store, [(table.to_owned(), column.name.clone())].into_iter())? {
                let telling = search.telling.get(&origin).filter(|telling| !telling.own.is_empty());
                let is_believed = column.kind == Type::Text || column.name == origin.1;
                copies.extend(telling.filter(|_| is_believed).map(|telling| (column.name.clone(), telling)));
            }
        }
        Ok(Self(copies))
    }

    pub fn rows(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let mut rows = BooleanBuffer::new_unset(batch.num_rows());
        for (array, telling) in self.0.iter().filter_map(|(name, telling)| Some((batch.column_by_name(name)?, telling)))
        {
            let values = hashes(std::slice::from_ref(array))?.into_iter();
            rows = &rows | &values.map(|value| value.is_some_and(|value| telling.own.contains(&value))).collect();
        }
        Ok(rows)
    }
}
