//! The rows that a check's aggregate is over, in memory as far as there is room and on disk beyond.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::Float64Type;
use tidegate_core::Column;
use tidegate_overflow::{Held, Holder};
use tidegate_store::keys::present;
use tidegate_store::{Piece, select, totals};

use crate::Result;
use crate::engine::{Batches, Data, Stream, Table};
use crate::job::Job;

#[derive(Debug)]
struct Rows {
    columns: Vec<Column>,
    /// They may have other columns too, and narrower types.
    held: Vec<Held>,
}

pub(super) fn table(job: &Job, columns: Vec<Column>, pieces: &[Piece]) -> Result<Table> {
    let stored: Vec<Piece> = pieces.iter().filter(|piece| piece.held().is_none()).cloned().collect();
    let mut held = job.hold(&Holder::sole(&job.project.memory), &stored, &columns)?;
    held.extend(pieces.iter().filter_map(Piece::held).flatten().cloned());
    let rows = Rows { columns: columns.clone(), held };
    Ok(Table { columns, key: Vec::new(), rows: totals(pieces).0, data: Data::Stream(Arc::new(rows)) })
}

impl Stream for Rows {
    fn batches(self: Arc<Self>) -> Batches {
        Box::new((0..self.held.len()).map(move |at| {
            let batch = self.held[at].at_least(&|name| self.columns.iter().any(|column| column.name == name))?;
            without_nans(select(&batch, &self.columns)?)
        }))
    }
}

/// To a check, NaN is a missing value, which an aggregate skips.
pub(crate) fn without_nans(batch: RecordBatch) -> Result<RecordBatch> {
    let array = |array: &ArrayRef| match array.as_primitive_opt::<Float64Type>() {
        Some(floats) => Arc::new(Float64Array::new(floats.values().clone(), present(floats))),
        None => array.clone(),
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), batch.columns().iter().map(array).collect(), &options)?)
}
