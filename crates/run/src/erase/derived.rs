//! Finds a person in the tables that are made from the sources, whose old versions cannot be computed again.
//!
//! Invariant: a file that could hold something of theirs is kept only if its columns show whose every row is, and
//! none has been computed from a value that is theirs alone.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use foldhash::HashSet;
use rayon::prelude::*;
use tidegate_core::{Column, Type};
use tidegate_store::keys::present;
use tidegate_store::{Record, Store};

use super::marks::hashes;
use super::origins::{Origins, Tracer, sources_of};
use super::search::Search;
use super::stored::{Stored, spanning, stored};
use super::telling::Telling;
use crate::intake::filter;
use crate::{Error, Result, Runner};

/// The columns of a table that are taken for copies of telling ones.
#[derive(Default)]
pub(super) struct Copies<'a>(Vec<(String, &'a Telling)>);

pub(super) enum Verdict<'a> {
    /// This many of its rows are the person's, and these columns show which.
    Holds(u64, Copies<'a>),
    Unsure,
}

/// The assets that have ever been made from a source that held the person, with the entries during which it did.
pub(super) fn reached(store: &Store, search: &Search) -> Result<BTreeMap<String, Range<u64>>> {
    let mut readers = BTreeMap::<String, BTreeSet<String>>::new();
    for asset in store.assets().into_iter().filter(|asset| !search.sources.contains_key(asset)) {
        for entry in store.history(&asset, 0)? {
            let Record::Build { build, .. } = entry.record else { continue };
            // `history.orders` is of `orders`.
            for input in build.inputs.keys().filter_map(|name| name.rsplit('.').next()) {
                readers.entry(input.to_owned()).or_default().insert(asset.clone());
            }
        }
    }
    let mut next: Vec<_> =
        search.sources.iter().filter_map(|(name, found)| Some((name, found.during.clone()?))).collect();
    let mut reached = BTreeMap::new();
    while let Some((input, during)) = next.pop() {
        for reader in readers.get(input).into_iter().flatten() {
            let known = reached.get(reader).cloned();
            if let Some(wider) = spanning(known.clone(), during.clone()).filter(|wider| Some(wider) != known.as_ref()) {
                reached.insert(reader.clone(), wider.clone());
                next.push((reader, wider));
            }
        }
    }
    Ok(reached)
}

/// Those of the asset's files that are `wanted` and are not known to be free of the person.
pub(super) fn judge<'a>(
    runner: &Runner,
    search: &'a Search,
    (asset, during): (&String, &Range<u64>),
    is_wanted: impl Fn(&Stored) -> bool + Sync,
) -> Result<Vec<(Stored, Verdict<'a>)>> {
    let (store, tracer) = (runner.store, Tracer::new(runner));
    let judge = |stored: Stored| {
        let Some(copies) = Copies::in_file(store, search, &stored, |column| tracer.trace(asset, column))? else {
            return Ok(Some((stored, Verdict::Unsure)));
        };
        let look = |batch: RecordBatch| {
            let rest = copies.without(&batch)?;
            Ok((copies.show_all(&batch), batch.num_rows() - rest.num_rows(), rest != batch))
        };
        let seen = stored.scan(store, |column| copies.0.iter().any(|(name, _)| *name == column.name), look)?;
        if seen.is_empty() || seen.iter().any(|(is_shown, ..)| !is_shown) {
            return Ok(Some((stored, Verdict::Unsure)));
        }
        let rows = seen.iter().map(|(_, rows, _)| *rows as u64).sum();
        Ok(seen.iter().any(|(.., is_changed)| *is_changed).then_some((stored, Verdict::Holds(rows, copies))))
    };
    let files = stored(store, asset)?.0.into_par_iter().filter(|file| during.contains(&file.since) && is_wanted(file));
    Ok(files.map(judge).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

impl<'a> Copies<'a> {
    /// None if a column may have one of the person's values in another form, or in a row that is not theirs.
    fn in_file(
        store: &Store,
        search: &'a Search,
        stored: &Stored,
        trace: impl Fn(&str) -> Result<Origins>,
    ) -> Result<Option<Self>> {
        let mut copies = Self::default();
        for Column { name, kind } in store.columns_in(&stored.pieces())? {
            let (origins, is_measure) = (trace(&name)?, kind.is_number() || kind.is_time() || kind == Type::Bool);
            if stored.since < origins.since {
                match is_measure {
                    true => continue,
                    false => return Ok(None),
                }
            }
            let found = || {
                origins
                    .columns
                    .iter()
                    .map(|origin| search.telling.get(origin).filter(|telling| telling.says_something()))
            };
            let Some(telling) = found().flatten().next() else { continue };
            let any = |test: &(dyn Fn(Vec<u64>) -> Result<bool> + Sync)| {
                let has = |batch: RecordBatch| test(hashes(batch.columns())?.into_iter().flatten().collect());
                Ok::<_, Error>(stored.scan(store, |column| column.name == name, has)?.contains(&true))
            };
            // A number that is made from an id may be a count of ids, so it is believed only under the id's own name.
            let is_believed = found().all(|other| other.is_some_and(|other| other.own == telling.own))
                && (kind == Type::Text
                    || !origins.is_guessed && origins.columns.iter().any(|(_, origin)| *origin == name));
            let has_stranger = |values| {
                Ok(!found().flatten().try_fold(values, |values, telling| telling.strangers(values))?.is_empty())
            };
            let is_theirs = |hash: &u64| {
                found().flatten().any(|telling| telling.own.contains(hash) || telling.refers.contains(hash))
            };
            if is_believed && !any(&has_stranger)? {
                copies.0.push((name, telling));
            } else if !is_measure || any(&|values| Ok(values.iter().any(is_theirs)))? {
                return Ok(None);
            }
        }
        Ok(Some(copies))
    }

    /// Of a model's table, for its log. A row too many is taken there rather than one too few.
    pub fn in_log(runner: &Runner, search: &'a Search, table: &str) -> Result<Self> {
        let mut copies = Vec::new();
        for Column { name, kind } in &runner.store.ledger(table)?.columns {
            let origins =
                sources_of(runner, table, name)?.into_iter().filter(|origin| *kind == Type::Text || origin.1 == *name);
            copies.extend(origins.filter_map(|origin| Some((name.clone(), search.telling.get(&origin)?))));
        }
        Ok(Self(copies))
    }

    /// The columns, each with the hashes of the person's own values, if it has any.
    pub fn own(&self) -> impl Iterator<Item = (&String, &foldhash::HashSet<u64>)> {
        self.0.iter().map(|(name, telling)| (name, &telling.own)).filter(|(_, own)| !own.is_empty())
    }

    /// The person's own rows.
    pub fn rows(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let none = BooleanBuffer::new_unset(batch.num_rows());
        self.0.iter().try_fold(none, |rows, (name, telling)| Ok(&rows | &among(batch, name, &telling.own)?))
    }

    pub fn without(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut arrays = batch.columns().to_vec();
        for (name, telling) in self.0.iter().filter(|(_, telling)| !telling.refers.is_empty()) {
            let (place, refers) = (batch.schema_ref().index_of(name)?, among(batch, name, &telling.refers)?);
            arrays[place] = nullif(&arrays[place], &BooleanArray::new(refers, None))?;
        }
        filter(&RecordBatch::try_new(batch.schema(), arrays)?, !&self.rows(batch)?)
    }

    /// Whether every row has a value that says whose it is.
    fn show_all(&self, batch: &RecordBatch) -> bool {
        let showing = self.0.iter().filter(|(_, telling)| telling.is_complete);
        let arrays: Vec<_> = showing.map(|(name, _)| present(&batch[name.as_str()])).collect();
        (0..batch.num_rows()).all(|row| arrays.iter().any(|has| has.as_ref().is_none_or(|has| has.is_valid(row))))
    }
}

pub(super) fn among(batch: &RecordBatch, column: &str, values: &HashSet<u64>) -> Result<BooleanBuffer> {
    let Some(array) = batch.column_by_name(column) else { return Ok(BooleanBuffer::new_unset(batch.num_rows())) };
    Ok(hashes(std::slice::from_ref(array))?
        .iter()
        .map(|hash| hash.is_some_and(|hash| values.contains(&hash)))
        .collect())
}
