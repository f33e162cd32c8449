//! The events that some ask may see: set aside batch by batch, then collected one part at a time.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, UInt32Array, new_empty_array, new_null_array};
use arrow::compute::{concat, take_arrays};
use arrow::datatypes::DataType;

use crate::Error;
use crate::batch::Times;
use crate::error::check_count;
use crate::index::Found;
use crate::runs::{Runs, run};
use crate::spine::Part;

/// The last moment of a row that nothing replaces.
pub const FOREVER: i64 = i64::MAX;

/// What is kept of one batch, in order of part.
pub struct Chunk {
    starts: Vec<u32>,
    entity: Vec<u32>,
    time: Vec<i64>,
    /// None if each row is known from its time.
    known: Option<Vec<i64>>,
    /// The last moment before a revision replaces each row. None if none does.
    stands_to: Option<Vec<i64>>,
    key: Vec<ArrayRef>,
    inputs: Vec<ArrayRef>,
}

/// The events of one part, in no particular order.
pub struct Rows<'a> {
    runs: Vec<(&'a Chunk, Range<usize>)>,
    /// Where the asks of each row's entity start and end.
    pub first_ask: Vec<u32>,
    pub end_ask: Vec<u32>,
    pub time: Vec<i64>,
    known: Option<Vec<i64>>,
    pub stands_to: Option<Vec<i64>>,
    pub inputs: Vec<ArrayRef>,
}

impl Chunk {
    pub fn new(
        found: &[Found],
        parts: usize,
        times: &Times,
        stands_to: Option<&[i64]>,
        key: &[ArrayRef],
        inputs: &[ArrayRef],
    ) -> Result<Self, Error> {
        let Runs { starts, order } = Runs::new(parts, found.iter().map(|found| found.part));
        let rows = UInt32Array::from_iter_values(order.iter().map(|place| found[*place as usize].row));
        let kept = |times: &[i64]| rows.values().iter().map(|row| times[*row as usize]).collect();
        let (time, known) = (times.time.values(), times.known.values());
        Ok(Self {
            starts,
            entity: order.iter().map(|place| found[*place as usize].id).collect(),
            time: kept(time),
            known: (!known.ptr_eq(time) && known != time).then(|| kept(known)),
            stands_to: stands_to.map(kept),
            key: take_arrays(key, &rows, None)?,
            inputs: take_arrays(inputs, &rows, None)?,
        })
    }

    pub fn rows_in(&self, part: usize) -> usize {
        run(&self.starts, part).len()
    }

    pub fn bytes(&self) -> usize {
        let times = [Some(&self.time), self.known.as_ref(), self.stands_to.as_ref()].into_iter().flatten();
        let columns = self.key.iter().chain(&self.inputs).map(|column| column.get_buffer_memory_size());
        4 * (self.starts.len() + self.entity.len()) + times.map(|times| 8 * times.len()).chain(columns).sum::<usize>()
    }
}

impl<'a> Rows<'a> {
    pub fn new(chunks: &'a [Chunk], part: usize, asks: &Part, inputs: &[DataType]) -> Result<Self, Error> {
        let runs: Vec<_> =
            chunks.iter().map(|chunk| (chunk, run(&chunk.starts, part))).filter(|(_, run)| !run.is_empty()).collect();
        let count = runs.iter().map(|(_, run)| run.len()).sum();
        check_count(count)?;
        let mut rows = Self {
            first_ask: Vec::with_capacity(count),
            end_ask: Vec::with_capacity(count),
            time: Vec::with_capacity(count),
            known: runs.iter().any(|(chunk, _)| chunk.known.is_some()).then(|| Vec::with_capacity(count)),
            stands_to: runs.iter().any(|(chunk, _)| chunk.stands_to.is_some()).then(|| Vec::with_capacity(count)),
            inputs: Vec::new(),
            runs,
        };
        for (chunk, run) in &rows.runs {
            let entities = chunk.entity[run.clone()].iter().map(|entity| *entity as usize);
            rows.first_ask.extend(entities.clone().map(|entity| asks.starts[entity]));
            rows.end_ask.extend(entities.map(|entity| asks.starts[entity + 1]));
            rows.time.extend_from_slice(&chunk.time[run.clone()]);
            if let Some(known) = &mut rows.known {
                known.extend_from_slice(&chunk.known.as_ref().unwrap_or(&chunk.time)[run.clone()]);
            }
            match (&mut rows.stands_to, &chunk.stands_to) {
                (Some(all), Some(these)) => all.extend_from_slice(&these[run.clone()]),
                (Some(all), None) => all.resize(rows.time.len(), FOREVER),
                (None, _) => {}
            }
        }
        let input = |(input, kind)| rows.column(kind, |chunk| chunk.inputs.get(input));
        rows.inputs = inputs.iter().enumerate().map(input).collect::<Result<_, _>>()?;
        Ok(rows)
    }

    pub fn known(&self) -> &[i64] {
        self.known.as_ref().unwrap_or(&self.time)
    }

    /// For each row, the first ask of its entity that knows of it and is later than it, or as late if `at_once`.
    pub fn first_seen(&self, asks: &Part, at_once: bool) -> Vec<u32> {
        let (time, known, early) = (self.time.as_slice(), self.known(), i64::from(at_once));
        let unseen_to = |row: usize| time[row].saturating_sub(early).max(known[row].saturating_sub(1));
        asks.first_after(&self.first_ask, &self.end_ask, unseen_to)
    }

    /// Null for the rows that came without one.
    pub fn key(&self) -> Result<Vec<ArrayRef>, Error> {
        let columns = self.runs.iter().map(|(chunk, _)| &chunk.key).find(|key| !key.is_empty()).into_iter().flatten();
        columns.enumerate().map(|(place, first)| self.column(first.data_type(), |chunk| chunk.key.get(place))).collect()
    }

    fn column(&self, kind: &DataType, of: impl Fn(&Chunk) -> Option<&ArrayRef>) -> Result<ArrayRef, Error> {
        let slice = |(chunk, run): &(&Chunk, Range<usize>)| {
            of(chunk).map_or_else(|| new_null_array(kind, run.len()), |column| column.slice(run.start, run.len()))
        };
        let slices: Vec<ArrayRef> = self.runs.iter().map(slice).collect();
        let slices: Vec<&dyn Array> = slices.iter().map(AsRef::as_ref).collect();
        Ok(if slices.is_empty() { new_empty_array(kind) } else { concat(&slices)? })
    }
}
