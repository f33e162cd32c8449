//! Rows with more columns beside them, which are put together only as they are wanted.

use arrow::array::RecordBatch;
use rayon::prelude::*;
use tidegate_core::{Column, schema_of};
use tidegate_overflow::{Held, Holder, lots};
use tidegate_store::Piece;

use super::{PART_ROWS, Results};
use crate::engine::{Batches, Formula};
use crate::intake::Intake;
use crate::job::Job;
use crate::{Error, Result};

pub(crate) struct Extended {
    pub columns: Vec<Column>,
    pub rows: Vec<Held>,
    /// For each addition, a batch for each of `rows`, and how many of its first columns are added.
    pub added: Vec<(Vec<Held>, usize)>,
    /// The last columns, each of which is made from those before it.
    pub derived: Vec<Box<dyn Formula>>,
}

impl Extended {
    pub fn batch(&self, at: usize) -> Result<RecordBatch> {
        let mut arrays = self.rows[at].read()?.columns().to_vec();
        for (batches, width) in &self.added {
            arrays.extend_from_slice(&batches[at].read()?.columns()[..*width]);
        }
        for formula in &self.derived {
            let name = &self.columns[arrays.len()].name;
            let so_far = RecordBatch::try_new(schema_of(&self.columns[..arrays.len()]), arrays.clone())?;
            arrays.push(
                formula.evaluate(&so_far).map_err(|error| error.within(format_args!("the derived column `{name}`")))?,
            );
        }
        Ok(RecordBatch::try_new(schema_of(&self.columns), arrays)?)
    }

    /// Of one batch, but for its derived columns.
    pub fn rows_and_bytes(&self, at: usize) -> (usize, usize) {
        let added: usize = self.added.iter().map(|(batches, _)| batches[at].bytes()).sum();
        (self.rows[at].rows(), self.rows[at].bytes() + added)
    }

    pub fn into_batches(self) -> (Vec<Column>, Batches) {
        (self.columns.clone(), Box::new((0..self.rows.len()).map(move |at| self.batch(at))))
    }
}

impl Job<'_> {
    /// These columns of the pieces, in order, with no empty batch.
    pub(crate) fn hold(&self, holder: &Holder, pieces: &[Piece], columns: &[Column]) -> Result<Vec<Held>> {
        let held = self.store.scan(pieces, columns, |_, batch| {
            self.cancel.check()?;
            Ok::<_, Error>(holder.hold(batch)?)
        })?;
        Ok(held.into_iter().flatten().filter(|batch| batch.rows() > 0).collect())
    }
}

impl Results<'_> {
    /// Takes a whole table, whose rows `make` gives for a few neighbouring `items` at a time, on every thread.
    pub(super) fn take_made<T: Sync>(
        &self,
        intake: &Intake,
        items: &[T],
        rows_and_bytes: impl Fn(&T) -> (usize, usize) + Sync,
        make: impl Fn(&[T]) -> Result<Vec<RecordBatch>> + Sync,
    ) -> Result<()> {
        let most = self.inspector.job.project.memory.run_bytes(rayon::current_num_threads());
        let rows = |item: &T| rows_and_bytes(item).0;
        let lots = lots(items, most, |item| rows_and_bytes(item).1.max(rows(item) * most / PART_ROWS));
        let placed = lots.into_iter().scan(0, |end, lot| {
            Some((std::mem::replace(end, *end + lot.iter().map(&rows).sum::<usize>() as u64), lot))
        });
        // Unlike a parallel list, a bridge never gives a second lot to a thread that waits within its first.
        placed.par_bridge().try_for_each(|(position, lot)| {
            self.take_part(intake, None, position, make(lot)?.into_iter().map(Ok).collect())
        })
    }
}
