//! Brings a group's store from the files that it was filled from to those that its table has now.
//!
//! Files never change, so only those that have come or gone are read. The store keeps its own list of them, and so
//! catches up from any earlier state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use foldhash::{HashMap, HashSet};
use tidegate_core::{Column, Digest, Instant};
use tidegate_online::{Differences, Item, Revision, Sieve, Update};
use tidegate_overflow::Sorter;
use tidegate_profile::fingerprint::row_hashes;
use tidegate_store::upsert::with_origin;
use tidegate_store::{DataFile, Holding, Ledger, ORIGIN, Piece, totals};
use tidegate_temporal::EventRows;

use super::Group;
use super::inlet::Kept;
use super::route::{Arrival, Revised, Route, deliveries};
use crate::{Result, Runner};

pub(super) type Files = BTreeMap<String, Arc<DataFile>>;

pub(super) const ALL_ROWS: [Holding; 3] = [Holding::Table, Holding::Deleted, Holding::Superseded];

/// What comparing rows that have gone with those that have come may take for each.
const COMPARED_BYTES: usize = 128;

pub(super) enum Change {
    Add(Sorter<Item>),
    /// These owners' events, in place of those that they have.
    Replace(HashSet<Item>, Sorter<Item>),
    /// Rows, and signs that the table is live.
    Revise(Sorter<Revision>, Sorter<Item>),
}

/// A group, and the table that it is filled from.
pub(super) struct Filling<'a> {
    pub runner: &'a Runner<'a>,
    pub group: &'a Group,
    pub ledger: &'a Ledger,
    pub horizon: Instant,
}

impl From<Revised> for Change {
    fn from((rows, signs): Revised) -> Self {
        Self::Revise(rows.into(), signs.into())
    }
}

impl Change {
    pub fn apply(self, group: &Group, update: Update, note: Option<Vec<u8>>) -> tidegate_online::Result<()> {
        let shape = &group.lookups.shape;
        let update = match self {
            Self::Add(items) => update.add(shape, items),
            Self::Replace(owners, items) => update.replace(shape, owners, items),
            Self::Revise(rows, signs) => update.revise(shape, rows, signs),
        };
        update?.finish(note).map(|header| group.lookups.has_seen(&header))
    }
}

impl Filling<'_> {
    pub fn files(&self) -> Files {
        let holdings = if self.group.route.is_some() { &ALL_ROWS[..] } else { &[Holding::Table] };
        let files = self.ledger.files.iter().filter(|(_, file)| holdings.contains(&file.holds));
        files.map(|(path, file)| (path.clone(), file.clone())).collect()
    }

    /// None if the store has to be filled anew: `gc` has taken a file, an upserted source has lost rows, or more
    /// rows have been rewritten than there is room to compare.
    pub fn since(&self, before: &Files) -> Result<Option<Change>> {
        let only_in = |one: &Files, other: &Files| {
            let files = one.iter().filter(|(path, file)| other.get(*path) != Some(*file));
            Ledger { files: files.map(|(path, file)| (path.clone(), file.clone())).collect(), ..Ledger::default() }
        };
        let now = self.files();
        let (gone, come) = (only_in(before, &now), only_in(&now, before).pieces(&ALL_ROWS));
        for path in gone.files.keys() {
            if !self.runner.store.has(path)? {
                return Ok(None);
            }
        }
        let gone = gone.pieces(&ALL_ROWS);
        let compared =
            totals(gone.iter().chain(come.iter().filter(|_| !gone.is_empty() && self.group.route.is_none()))).0;
        let mut room = self.runner.project.memory.nothing();
        if !tidegate_overflow::stretch(&mut room, &self.runner.project.memory, compared as usize * COMPARED_BYTES) {
            return Ok(None);
        }
        match &self.group.route {
            Some(route) => self.revisions(route, &gone, &come),
            None if gone.is_empty() => Ok(Some(Change::Add(self.events(&come, None)?))),
            None => self.replacements(&gone, &come).map(Some),
        }
    }

    fn scan<T: Send>(
        &self,
        pieces: &[Piece],
        columns: &[Column],
        visit: impl Fn(&Piece, RecordBatch) -> Result<T> + Sync,
    ) -> Result<impl Iterator<Item = T>> {
        let cancel = &self.runner.cancel;
        let found = self.runner.store.scan(pieces, columns, |piece, batch| {
            cancel.check()?;
            visit(piece, batch)
        })?;
        Ok(found.into_iter().flatten())
    }

    /// The events of these rows that can still count, for `only` these owners or for all.
    fn events(&self, pieces: &[Piece], only: Option<&HashSet<Item>>) -> Result<Sorter<Item>> {
        let (reader, memory) = (&self.group.reader, &self.runner.project.memory);
        let (sieve, items) = (Sieve::new(&self.group.lookups.shape, self.horizon, only, memory), Sorter::new(memory));
        if sieve.takes_notes() {
            let note = |_: &Piece, batch| {
                EventRows::new(&reader.places(&batch)?).map(|rows| sieve.note(&rows)).map_err(Into::into)
            };
            self.scan(pieces, &reader.placing(), note)?.for_each(drop);
        }
        let pass = |_: &Piece, batch| Ok(items.add(sieve.pass(&EventRows::new(&reader.events(&batch)?)?))?);
        self.scan(pieces, &reader.columns(), pass)?.for_each(drop);
        Ok(items)
    }

    /// Only an entity's latest rows are stored, so when one has gone, the table is asked for the entity's others.
    fn replacements(&self, gone: &[Piece], come: &[Piece]) -> Result<Change> {
        let (reader, differences) = (&self.group.reader, Differences::new(&self.group.lookups.shape, self.horizon));
        for (pieces, have_gone) in [(gone, true), (come, false)] {
            let add = |_: &Piece, batch| {
                differences.add(&EventRows::new(&reader.events(&batch)?)?, have_gone);
                Ok(())
            };
            self.scan(pieces, &reader.columns(), add)?.for_each(drop);
        }
        let owners = differences.owners();
        let table = if owners.is_empty() { vec![] } else { self.ledger.pieces(&[Holding::Table]) };
        let events = self.events(&table, Some(&owners))?;
        Ok(Change::Replace(owners, events))
    }

    /// A rewritten file repeats most rows of the one that it replaces, and those are passed over.
    fn revisions(&self, route: &Route, gone: &[Piece], come: &[Piece]) -> Result<Option<Change>> {
        let (group, deliveries) = (self.group, deliveries(self.ledger));
        let columns = with_origin(&route.needs(&group.reader));
        let marks = |batch: &RecordBatch| -> Result<Vec<(Digest, i64)>> {
            let hashes = row_hashes(&batch.project(&Vec::from_iter(0..columns.len() - 1))?);
            Ok(hashes.into_iter().zip(batch[ORIGIN].as_primitive::<Int64Type>().values().iter().copied()).collect())
        };
        let had: HashSet<(Digest, i64)> = self.scan(gone, &columns, |_, batch| marks(&batch))?.flatten().collect();
        // A row may give way to an identical one from elsewhere. Any other loss cannot be merged.
        let is_kept: HashMap<Digest, AtomicBool> = had.iter().map(|(hash, _)| (*hash, false.into())).collect();
        let (revisions, signs) = (Sorter::new(&self.runner.project.memory), Sorter::new(&self.runner.project.memory));
        let read = |piece: &Piece, batch: RecordBatch| {
            let marks = if had.is_empty() { vec![] } else { marks(&batch)? };
            // No step sees a row that has lost, so it need not be one that the step can compute.
            let is_seen = !route.has_steps() || piece.holds != Holding::Superseded;
            let is_new = |row: usize| is_seen && marks.get(row).is_none_or(|mark| !had.contains(mark));
            let rows = Kept::all(&batch).only(BooleanBuffer::collect_bool(batch.num_rows(), is_new))?;
            let events = (&group.reader, &group.lookups.shape);
            marks.iter().filter_map(|(hash, _)| is_kept.get(hash)).for_each(|is_kept| is_kept.store(true, Relaxed));
            let (more_revisions, more_signs) =
                route.revisions(events, &rows, Arrival::Stored(&deliveries), self.horizon)?;
            Ok(revisions.add(more_revisions).and_then(|()| signs.add(more_signs))?)
        };
        self.scan(come, &columns, read)?.for_each(drop);
        Ok(is_kept.into_values().all(AtomicBool::into_inner).then_some(Change::Revise(revisions, signs)))
    }
}
