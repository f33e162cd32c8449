//! Results that must wait, or be read twice: in memory while there is room, and then on disk.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::error::ArrowError;
use tidegate_core::{Column, Memory, Room, Spill};

use super::Returned;
use crate::job::Job;
use crate::{Error, Result};

/// The results that one keeper takes share a file.
pub(crate) struct Keeper<'a> {
    memory: &'a Memory,
    spill: Option<Arc<Spill>>,
    places: std::ops::Range<usize>,
}

pub(crate) struct Kept {
    pub columns: Vec<Column>,
    /// For each column, whether any row has a value in it.
    pub has_values: Vec<bool>,
    held: Vec<RecordBatch>,
    room: Room,
    /// The rows after those that are held.
    spilled: Option<(Arc<Spill>, usize)>,
}

impl<'a> Keeper<'a> {
    /// For at most this many results.
    pub fn new(job: &'a Job, results: usize) -> Self {
        Self { memory: &job.project.memory, spill: None, places: 0..results }
    }

    pub fn keep(&mut self, Returned { columns, batches }: Returned) -> Result<Kept> {
        let (has_values, room) = (vec![false; columns.len()], self.memory.nothing());
        let mut kept = Kept { columns, has_values, held: Vec::new(), room, spilled: None };
        for batch in batches {
            let (batch, mut bytes) = (batch?, 0);
            for (has_values, array) in kept.has_values.iter_mut().zip(batch.columns()) {
                *has_values |= array.logical_null_count() < array.len();
                bytes += array.to_data().get_slice_memory_size()?;
            }
            if kept.spilled.is_none() && !kept.room.try_grow(bytes) {
                kept.spilled = Some(self.next_place()?);
            }
            match &kept.spilled {
                Some((spill, place)) => spill.push(*place, &batch)?,
                None => kept.held.push(batch),
            }
        }
        Ok(kept)
    }

    fn next_place(&mut self) -> Result<(Arc<Spill>, usize)> {
        let spill = match &self.spill {
            Some(spill) => spill,
            None => self.spill.insert(Arc::new(Spill::new(self.memory, self.places.end).map_err(Error::compute)?)),
        };
        Ok((spill.clone(), self.places.next().expect("the keeper was told how many results there are")))
    }
}

impl Kept {
    pub fn batches(&self) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> + Send + use<> {
        let spilled = self.spilled.as_ref().map(|(spill, place)| spill.read(*place));
        self.held.clone().into_iter().map(Ok).chain(spilled.into_iter().flatten())
    }
}
