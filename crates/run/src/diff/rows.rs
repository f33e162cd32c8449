//! Matches the rows of two tables.
//!
//! Most rows are usually on both sides. So row hashes are added up in buckets, one side's against the other's, and only
//! the rows of buckets that do not come to zero are sorted and matched.

use std::collections::BTreeSet;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use itertools::{EitherOrBoth, merge_join_by};
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::{Column, Digest};
use tidegate_profile::fingerprint::row_hashes;
use tidegate_profile::{Profile, Profiler};
use tidegate_store::{Holding, Ledger, Piece, select};

use crate::{Error, Result, Runner};

/// One side's rows, each known by its number.
pub(super) struct Rows<'a> {
    runner: &'a Runner<'a>,
    pieces: Vec<Piece>,
    /// A batch at a time.
    hashes: Vec<Vec<Digest>>,
}

#[derive(Default)]
pub(super) struct Comparison {
    pub added: u64,
    pub removed: u64,
    pub changed: u64,
    pub unchanged: u64,
    /// For each shared column, how many of the changed rows differ in it.
    pub cells: Vec<u64>,
}

/// A row that the other side may not have.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Suspect {
    /// What it is matched by.
    key: Digest,
    hash: u64,
    row: usize,
}

pub(super) fn compare(mut old: Rows, mut new: Rows, key: &[Column], shared: &[Column]) -> Result<Comparison> {
    // One half of a hash chooses the bucket, and the other is added to it.
    let mut sums = vec![0u64; (old.count().max(new.count()) / 8).next_power_of_two()];
    let mask = sums.len() - 1;
    let bucket = |hash: &Digest| (hash.0 >> 64) as usize & mask;
    for (side, sign) in [(&old, 1), (&new, u64::MAX)] {
        for hash in side.hashes.iter().flatten() {
            sums[bucket(hash)] = sums[bucket(hash)].wrapping_add((hash.0 as u64).wrapping_mul(sign));
        }
    }
    let is_open: Vec<bool> = sums.into_iter().map(|sum| sum != 0).collect();
    let is_suspect = |hash: &Digest| is_open[bucket(hash)];
    let (before, after) = (old.suspects(key, is_suspect)?, new.suspects(key, is_suspect)?);

    let mut found = Comparison { unchanged: (old.count() - before.len()) as u64, ..Comparison::default() };
    let mut changed = Vec::new();
    for pair in merge_join_by(before, after, |before, after| before.key.cmp(&after.key)) {
        match pair {
            EitherOrBoth::Left(_) => found.removed += 1,
            EitherOrBoth::Right(_) => found.added += 1,
            EitherOrBoth::Both(before, after) if before.hash == after.hash => found.unchanged += 1,
            EitherOrBoth::Both(before, after) => changed.push((before.row, after.row)),
        }
    }
    found.changed = changed.len() as u64;
    let (was, is) = changed.into_iter().unzip();
    let (was, is) = (old.cells(was, shared)?, new.cells(is, shared)?);
    let differing = |place: usize| was.iter().zip(&is).filter(|(was, is)| was[place] != is[place]).count() as u64;
    Ok(Comparison { cells: (0..shared.len()).map(differing).collect(), ..found })
}

impl<'a> Rows<'a> {
    /// Hashes the table's rows in the `shared` columns, and profiles it in all of its own.
    pub fn look(
        runner: &'a Runner<'a>,
        ledger: &Ledger,
        shared: &[Column],
        private: &BTreeSet<String>,
    ) -> Result<(Self, Profile)> {
        let private: Vec<bool> = ledger.columns.iter().map(|column| private.contains(&column.name)).collect();
        let (pieces, profiler) =
            (ledger.pieces(&[Holding::Table]), Mutex::new(Profiler::new(&ledger.columns, &private)));
        let visit = |_: &Piece, batch: RecordBatch| {
            runner.cancel.check()?;
            let all = row_hashes(&batch);
            profiler.lock().add(&batch, &all);
            Ok::<_, Error>(if shared == ledger.columns { all } else { row_hashes(&select(&batch, shared)?) })
        };
        let hashes = runner.store.scan(&pieces, &ledger.columns, visit)?.into_iter().flatten().collect();
        Ok((Self { runner, pieces, hashes }, profiler.into_inner().finish()))
    }

    fn count(&self) -> usize {
        self.pieces.iter().map(|piece| piece.segment.rows as usize).sum()
    }

    /// In the order of their keys. It uses up the hashes.
    fn suspects(&mut self, key: &[Column], is_suspect: impl Fn(&Digest) -> bool) -> Result<Vec<Suspect>> {
        let hashes = std::mem::take(&mut self.hashes).into_iter().flatten().enumerate();
        let mut suspects = Vec::new();
        hashes
            .filter(|(_, hash)| is_suspect(hash))
            .for_each(|(row, hash)| suspects.push(Suspect { key: hash, hash: hash.0 as u64, row }));
        if !key.is_empty() {
            let rows: Vec<usize> = suspects.iter().map(|suspect| suspect.row).collect();
            let keys = self.read(&rows, key, |batch| Ok(row_hashes(batch)))?;
            suspects.iter_mut().zip(keys).for_each(|(suspect, key)| suspect.key = key);
        }
        suspects.par_sort_unstable();
        Ok(suspects)
    }

    /// A hash of each cell of these rows, in the order given.
    fn cells(&self, rows: Vec<usize>, columns: &[Column]) -> Result<Vec<Vec<u64>>> {
        let mut order: Vec<(usize, usize)> = rows.into_iter().zip(0..).collect();
        order.par_sort_unstable();
        let hash = |batch: &RecordBatch| {
            let column = |place| Ok(row_hashes(&batch.project(&[place])?));
            let columns = (0..columns.len()).map(column).collect::<Result<Vec<_>>>()?;
            Ok((0..batch.num_rows()).map(|row| columns.iter().map(|cells| cells[row].0 as u64).collect()).collect())
        };
        let (rows, places): (Vec<usize>, Vec<usize>) = order.into_iter().unzip();
        let mut cells = vec![Vec::new(); rows.len()];
        places.into_iter().zip(self.read(&rows, columns, hash)?).for_each(|(place, row)| cells[place] = row);
        Ok(cells)
    }

    /// What `make` gives for each of `rows`, which rise. A piece that has none of them is not read.
    fn read<T: Send>(
        &self,
        rows: &[usize],
        columns: &[Column],
        make: impl Fn(&RecordBatch) -> Result<Vec<T>> + Sync,
    ) -> Result<impl Iterator<Item = T>> {
        let within = |start: usize, count: usize| {
            &rows[rows.partition_point(|row| *row < start)..rows.partition_point(|row| *row < start + count)]
        };
        let (mut pieces, mut starts, mut start) = (Vec::new(), Vec::new(), 0);
        for piece in &self.pieces {
            if !within(start, piece.segment.rows as usize).is_empty() {
                pieces.push(piece.clone());
                starts.push(start);
            }
            start += piece.segment.rows as usize;
        }
        let made = self.runner.store.scan_places(&pieces, columns, |piece, first, batch| {
            self.runner.cancel.check()?;
            let start = starts[piece] + first;
            let wanted = within(start, batch.num_rows()).iter().map(|row| (row - start) as u32);
            make(&take_record_batch(&batch, &UInt32Array::from_iter_values(wanted))?)
        })?;
        Ok(made.into_iter().flatten().flatten())
    }
}
