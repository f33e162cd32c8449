//! A result that must wait, or be read twice: in memory while there is room, and then on disk.

use arrow::array::RecordBatch;
use tidegate_core::Column;
use tidegate_overflow::{Held, Holder};

use super::Returned;
use crate::Result;

pub(crate) struct Kept {
    pub columns: Vec<Column>,
    /// For each column, whether any row has a value in it.
    pub has_values: Vec<bool>,
    held: Vec<Held>,
}

impl Kept {
    pub fn new(Returned { columns, batches }: Returned, holder: &Holder) -> Result<Self> {
        let (mut has_values, mut held) = (vec![false; columns.len()], Vec::new());
        for batch in batches {
            let batch = batch?;
            for (has_values, array) in has_values.iter_mut().zip(batch.columns()) {
                *has_values |= array.logical_null_count() < array.len();
            }
            held.push(holder.hold(batch)?);
        }
        Ok(Self { columns, has_values, held })
    }

    pub fn batches(&self) -> impl Iterator<Item = tidegate_overflow::Result<RecordBatch>> + Send + use<> {
        self.held.clone().into_iter().map(|held| held.read())
    }
}
