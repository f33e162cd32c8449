//! The rows of `rejected.ASSET`: each failing row once, with the names of all the checks that it failed.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray, UInt32Array};
use arrow::compute::take_record_batch;
use foldhash::HashMap;
use tidegate_core::Digest;
use tidegate_profile::fingerprint::row_hashes;
use tidegate_store::{Holding, Lot, Piece, beside, select};

use super::{FAILED_CHECKS, Gate};
use crate::intake::{filter, labelled};
use crate::{Error, Result};

/// About what it takes to note which checks a row has failed.
const NAMES_BYTES: usize = 250;
/// Every batch is cut once for each part, so smaller parts would cost far more time than they save room.
const LEAST_PART: usize = 4 << 20;

impl Gate<'_> {
    /// Adds rows that failed a check which is not one of the intake's.
    pub fn reject_all(&mut self, name: &str, pieces: &[Piece]) -> Result<()> {
        self.rejected.push(self.failing(name, pieces)?);
        Ok(())
    }

    pub fn take_rejected(&mut self) -> Result<Vec<Piece>> {
        let mut looks = std::mem::take(&mut self.rejected);
        looks.retain(|pieces| !pieces.is_empty());
        match looks.len() {
            0 => self.whole_batches(),
            1 => Ok(looks.concat()),
            _ => self.merge_in_parts(looks),
        }
    }

    /// When batches stop and no row is to blame, all their rows are there to be seen.
    fn whole_batches(&self) -> Result<Vec<Piece>> {
        let each = self.unexplained.iter().map(|(failed, pieces)| self.failing(failed, pieces));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }

    /// All the rows of the pieces, as having `failed`.
    fn failing(&self, failed: &str, pieces: &[Piece]) -> Result<Vec<Piece>> {
        let holder = &self.job.holder;
        let label = |piece: &Piece, batch: RecordBatch| {
            let names = Arc::new(StringArray::new_repeated(failed, batch.num_rows()));
            let rows = vec![labelled(&batch, self.columns, FAILED_CHECKS, names)?];
            Ok::<_, Error>(holder.hold(Piece::hashed(
                Holding::Rejected,
                piece.segment.lot,
                piece.segment.position,
                rows,
            ))?)
        };
        Ok(self.job.store.scan(pieces, self.columns, label)?.concat())
    }

    /// Rows go to a part by their hash, so that identical ones meet.
    fn merge_in_parts(&self, looks: Vec<Vec<Piece>>) -> Result<Vec<Piece>> {
        let size = |piece: &Piece| {
            2 * piece.bytes() as usize + piece.segment.rows as usize * (8 * self.columns.len() + NAMES_BYTES)
        };
        let (memory, wanted) = (&self.job.project.memory, looks.iter().flatten().map(size).sum());
        let (room, holder) = (memory.take(wanted), &self.job.holder);
        let count = room.parts(wanted).min(wanted.div_ceil(LEAST_PART).max(1));
        let divide = |_: &Piece, batch: RecordBatch| {
            let mut rows = vec![Vec::new(); count];
            for (hash, row) in row_hashes(&select(&batch, self.columns)?).into_iter().zip(0..) {
                rows[hash.0 as usize % count].push(row);
            }
            let take = |(part, rows): (usize, Vec<u32>)| {
                let rows = vec![take_record_batch(&batch, &UInt32Array::from(rows))?];
                Ok((part, holder.hold(Piece::new(Holding::Rejected, Lot::default(), 0, rows, Digest(0)))?))
            };
            rows.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()).map(take).collect::<Result<Vec<_>>>()
        };
        let mut parts = vec![vec![Vec::new(); looks.len()]; count];
        for (look, pieces) in looks.iter().enumerate() {
            let divided = self.job.store.scan(pieces, &beside(self.columns, FAILED_CHECKS), divide)?;
            divided.into_iter().flatten().flatten().for_each(|(part, piece)| parts[part][look].push(piece));
        }
        parts.into_iter().map(|looks| Ok(holder.hold(self.merge(&looks)?)?)).collect()
    }

    /// Identical rows fail alike, so the nth copy of a row that one look found is the nth copy that another did.
    fn merge(&self, looks: &[Vec<Piece>]) -> Result<Piece> {
        let (mut names, mut firsts) = (HashMap::<(Digest, u64), Vec<String>>::default(), Vec::new());
        for pieces in looks {
            let mut copies = HashMap::<Digest, u64>::default();
            for batch in self.job.store.read(pieces, &beside(self.columns, FAILED_CHECKS))? {
                let (rows, failed) =
                    (select(&batch, self.columns)?, batch.column(self.columns.len()).as_string::<i32>());
                let (mut is_first, mut identities) = (Vec::new(), Vec::new());
                for (hash, failed) in row_hashes(&rows).into_iter().zip(failed) {
                    let identity = (hash, *copies.entry(hash).and_modify(|copy| *copy += 1).or_default());
                    let names = names.entry(identity).or_default();
                    is_first.push(names.is_empty());
                    identities.extend(names.is_empty().then_some(identity));
                    names.extend(failed.map(str::to_owned));
                }
                firsts.push((filter(&rows, is_first.into())?, identities));
            }
        }
        let label = |(rows, identities): (RecordBatch, Vec<(Digest, u64)>)| {
            let failed = StringArray::from_iter_values(identities.iter().map(|identity| names[identity].join("; ")));
            labelled(&rows, self.columns, FAILED_CHECKS, Arc::new(failed))
        };
        Ok(Piece::hashed(Holding::Rejected, Lot::default(), 0, firsts.into_iter().map(label).collect::<Result<_>>()?))
    }
}
