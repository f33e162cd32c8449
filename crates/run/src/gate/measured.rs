//! The rows that a check's aggregate is over, in memory as far as there is room and on disk beyond.

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::Float64Type;
use parking_lot::Mutex;
use tidegate_core::{Column, Room, Spill, bytes_of};
use tidegate_store::keys::present;
use tidegate_store::{Piece, totals};

use crate::engine::{Batches, Data, Stream, Table};
use crate::job::Job;
use crate::{Error, Result};

#[derive(Debug)]
struct Overflowing {
    held: Vec<RecordBatch>,
    spill: Spill,
}

/// The table is good for as long as the room is kept.
pub(super) fn table(job: &Job, columns: Vec<Column>, pieces: &[Piece]) -> Result<(Table, Room)> {
    let memory = &job.project.memory;
    let (room, spill) = (Mutex::new(memory.nothing()), OnceLock::new());
    let keep = |piece: &Piece, batch| {
        let batch = without_nans(batch)?;
        // Half is left for what the aggregate keeps.
        if piece.in_memory().is_some() || room.lock().try_grow(2 * bytes_of(&batch)) {
            return Ok(Some(batch));
        }
        let spill = spill.get_or_init(|| Spill::new(memory, 1)).as_ref().map_err(Error::compute)?;
        Ok::<_, Error>(spill.push(0, &batch).map(|()| None)?)
    };
    let held = job.store.scan(pieces, &columns, keep)?.into_iter().flatten().flatten().collect();
    let mut room = room.into_inner();
    room.shrink(room.bytes() / 2);
    let data = match spill.into_inner() {
        Some(Ok(spill)) => Data::Stream(Arc::new(Overflowing { held, spill })),
        _ => Data::Memory(held),
    };
    Ok((Table { columns, key: Vec::new(), rows: totals(pieces).0, data }, room))
}

impl Stream for Overflowing {
    fn batches(self: Arc<Self>) -> Batches {
        Box::new(self.held.clone().into_iter().map(Ok).chain(self.spill.read(0).map(|batch| Ok(batch?))))
    }
}

/// To a check, NaN is a missing value, which an aggregate skips.
fn without_nans(batch: RecordBatch) -> Result<RecordBatch> {
    let array = |array: &ArrayRef| match array.as_primitive_opt::<Float64Type>() {
        Some(floats) => Arc::new(Float64Array::new(floats.values().clone(), present(floats))),
        None => array.clone(),
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(batch.schema(), batch.columns().iter().map(array).collect(), &options)?)
}
