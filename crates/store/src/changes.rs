//! Finds the rows by which a table has changed, within `memory`.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use arrow::compute::filter_record_batch;
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::{Column, Digest, Memory, bytes_of};
use tidegate_overflow::{Buckets, Entries, Holder, Lookup};
use tidegate_profile::fingerprint::row_hashes;

use crate::parquet::Opened;
use crate::piece::each_loose;
use crate::{Error, Holding, Lot, Piece, Result, Store, totals};

/// About what a row takes in the table of their counts.
const COUNT_BYTES: usize = 40;
/// So many bytes of changed rows are given whatever the `memory`.
const LEAST_BYTES: usize = 16 << 20;

impl Store {
    /// `columns` of the rows that were added to a table or removed from it after journal entry `since`. None if that
    /// cannot be told, because its columns have changed, `gc` has taken a file, or there are too many to hold.
    pub fn changed_rows(
        &self,
        asset: &str,
        since: u64,
        columns: &[Column],
        memory: &Memory,
    ) -> Result<Option<Vec<RecordBatch>>> {
        let mut files: BTreeMap<String, (u64, i64)> = BTreeMap::new();
        for update in
            self.history(asset, since)?.into_iter().filter_map(|entry| entry.update).filter(|update| update.new_version)
        {
            if update.change.columns.is_some() {
                return Ok(None);
            }
            let added = update.change.added.into_iter().map(|(path, file)| (path, (file.holds, file.size), 1));
            let removed = update.change.removed.into_iter().map(|(path, file)| (path, file, -1));
            for (path, (_, size), sign) in added.chain(removed).filter(|(_, (holds, _), _)| *holds == Holding::Table) {
                files.entry(path).or_insert((size, 0)).1 += sign;
            }
        }
        let holder = Holder::sole(memory);
        let read = |(path, (size, sign)): (&String, &(u64, i64))| {
            let file = Opened::new(&self.storage, path, *size)?;
            let piece = |group| {
                file.read(group, columns, None)
                    .map(|rows| Piece::new(Holding::Table, Lot::default(), 0, rows, Digest(0)))
            };
            (0..file.groups().len()).map(|group| Ok((*sign, holder.hold(piece(group)?)?))).collect::<Result<Vec<_>>>()
        };
        let (signs, pieces): (Vec<i64>, Vec<Piece>) =
            match files.par_iter().filter(|(_, (_, sign))| *sign != 0).map(read).collect::<Result<Vec<_>>>() {
                Err(error) if error.is_missing_file() => return Ok(None),
                other => other?.into_iter().flatten().unzip(),
            };
        let uneven = signs.iter().any(|sign| *sign < 0).then(|| uneven(&pieces, &signs, &holder)).transpose()?;
        let left = Mutex::new(Some(LEAST_BYTES.max(memory.allowance() / 2)));
        let changed = each_loose(&pieces, &|_| true, |_, _, mut batch| {
            if let Some(uneven) = &uneven {
                let mut is_changed = vec![false; batch.num_rows()];
                uneven.find(&short_hashes(&batch), |row, _| is_changed[row] = true)?;
                batch = filter_record_batch(&batch, &is_changed.into())?;
            }
            let mut left = left.lock();
            *left = left.and_then(|left| left.checked_sub(bytes_of(&batch)));
            Ok::<_, Error>(left.map(|_| batch))
        })?;
        Ok(changed.into_iter().flatten().collect())
    }
}

/// The rows that are not added as often as they are removed. A rewritten file repeats most rows of the one that it
/// replaces, and those cancel.
fn uneven(pieces: &[Piece], signs: &[i64], holder: &Holder) -> Result<Lookup> {
    let rows = totals(pieces).0 as usize;
    let (counts, uneven) = (Buckets::for_work(holder, rows * COUNT_BYTES), Entries::new(holder, rows));
    each_loose(pieces, &|_| true, |piece, _, batch| {
        let hashes = short_hashes(&batch).into_iter();
        counts.add(|lists| {
            hashes.for_each(|hash| lists[counts.part_of(hash)].extend([hash, signs[piece].cast_unsigned()]))
        })?;
        Ok::<_, Error>(())
    })?;
    (0..counts.parts()).into_par_iter().try_for_each(|part| {
        let mut net = foldhash::HashMap::<u64, i64>::default();
        for chunk in counts.read(part) {
            chunk?.as_chunks().0.iter().for_each(|[hash, sign]| *net.entry(*hash).or_default() += sign.cast_signed());
        }
        uneven.add(net.into_iter().filter(|(_, net)| *net != 0).map(|(hash, _)| (hash, 0)))
    })?;
    Ok(uneven.finish()?)
}

fn short_hashes(batch: &RecordBatch) -> Vec<u64> {
    row_hashes(batch).into_iter().map(|hash| hash.0 as u64).collect()
}
