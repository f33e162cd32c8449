//! The rows that a check's aggregate is over, in memory as far as there is room and on disk beyond.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::Float64Type;
use parking_lot::Mutex;
use tidegate_core::{Column, Room, Spill, bytes_of};
use tidegate_store::keys::present;
use tidegate_store::{Piece, select, totals};

use crate::engine::{Batches, Data, Stream, Table};
use crate::job::Job;
use crate::{Error, Result};

#[derive(Debug)]
struct Rows {
    columns: Vec<Column>,
    /// They may have other columns too, and narrower types.
    held: Vec<RecordBatch>,
    spill: Option<Spill>,
    _room: Room,
}

pub(super) fn table(job: &Job, columns: Vec<Column>, pieces: &[Piece]) -> Result<Table> {
    let memory = &job.project.memory;
    let (room, spill) = (Mutex::new(memory.nothing()), OnceLock::new());
    let keep = |_: &Piece, batch| {
        // Half is left for what the aggregate keeps.
        if room.lock().try_grow(2 * bytes_of(&batch)) {
            return Ok(Some(batch));
        }
        let spill = spill.get_or_init(|| Spill::new(memory, 1)).as_ref().map_err(Error::compute)?;
        Ok::<_, Error>(spill.push(0, &batch).map(|()| None)?)
    };
    let stored: Vec<Piece> = pieces.iter().filter(|piece| piece.in_memory().is_none()).cloned().collect();
    let read = job.store.scan(&stored, &columns, keep)?.into_iter().flatten().flatten();
    let held = read.chain(pieces.iter().filter_map(Piece::in_memory).flatten().cloned()).collect();
    let mut room = room.into_inner();
    room.shrink(room.bytes() / 2);
    let rows = Rows { columns: columns.clone(), held, spill: spill.into_inner().and_then(Result::ok), _room: room };
    Ok(Table { columns, key: Vec::new(), rows: totals(pieces).0, data: Data::Stream(Arc::new(rows)) })
}

impl Stream for Rows {
    fn batches(self: Arc<Self>) -> Batches {
        let spilled = self.spill.as_ref().map(|spill| spill.read(0)).into_iter().flatten();
        let batches = self.held.clone().into_iter().map(Ok).chain(spilled);
        Box::new(batches.map(move |batch| without_nans(select(&batch?, &self.columns)?)))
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
