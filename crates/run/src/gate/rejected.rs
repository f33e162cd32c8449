//! The rows of `rejected.ASSET`: each failing row once, with the names of all the checks that it failed.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use foldhash::HashMap;
use tidegate_core::Digest;
use tidegate_profile::fingerprint::row_hashes;
use tidegate_store::{Holding, Lot, Piece, beside, select};

use super::{FAILED_CHECKS, Gate, Inspector};
use crate::intake::{filter, labelled};
use crate::{Error, Result};

impl Gate<'_> {
    /// Adds rows that failed a check which is not one of the intake's.
    pub fn reject_all(&mut self, inspector: &Inspector, name: &str, batches: &[RecordBatch]) -> Result<()> {
        let rejected = batches.iter().filter_map(|batch| {
            inspector.rejected(batch, &[(name, BooleanBuffer::new_set(batch.num_rows()))]).transpose()
        });
        self.rejected.push(vec![Piece::hashed(Holding::Rejected, Lot::default(), 0, rejected.collect::<Result<_>>()?)]);
        Ok(())
    }

    pub fn take_rejected(&mut self) -> Result<Vec<Piece>> {
        let mut looks = std::mem::take(&mut self.rejected);
        looks.retain(|pieces| !pieces.is_empty());
        match looks.len() {
            0 => self.whole_batches(),
            1 => Ok(looks.concat()),
            _ => self.merge(&looks),
        }
    }

    /// When batches stop and no row is to blame, all their rows are there to be seen.
    fn whole_batches(&self) -> Result<Vec<Piece>> {
        let mut rejected = Vec::new();
        for (failed, pieces) in &self.unexplained {
            let whole = self.job.store.scan(pieces, self.columns, |piece, batch| {
                let rows = labelled(
                    &batch,
                    self.columns,
                    FAILED_CHECKS,
                    Arc::new(StringArray::new_repeated(failed, batch.num_rows())),
                )?;
                Ok::<_, Error>(Piece::hashed(Holding::Rejected, piece.segment.lot, piece.segment.position, vec![rows]))
            })?;
            rejected.extend(whole.into_iter().flatten());
        }
        Ok(rejected)
    }

    /// Identical rows fail alike, so the nth copy of a row that one look found is the nth copy that another did.
    fn merge(&self, looks: &[Vec<Piece>]) -> Result<Vec<Piece>> {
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
        Ok(vec![Piece::hashed(
            Holding::Rejected,
            Lot::default(),
            0,
            firsts.into_iter().map(label).collect::<Result<_>>()?,
        )])
    }
}
