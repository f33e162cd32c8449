//! The numbers of one large group, in memory or on disk, and an exact quantile of them.
//!
//! Invariant: they are neither copied nor sorted. Each look at them settles 16 more bits of the answer, until few are left.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::datatypes::Float64Type;
use datafusion::common::Result;
use tidegate_core::{Memory, Room, Spill};

use super::fold::each;
use super::quantile::at_place;
use crate::arithmetic::order_key;

/// Shorter batches are copied, as a window that grows by a row at a time would make very many.
const LEAST_HELD: usize = 1024;
/// So many are gathered and put in order.
const FEW: usize = 1 << 20;
const STEP: u32 = 16;

#[derive(Debug)]
pub(super) struct Values {
    memory: Memory,
    room: Room,
    held: Vec<Float64Array>,
    loose: Vec<f64>,
    spilled: Option<Spill>,
    /// With the missing ones.
    slots: usize,
}

impl Values {
    pub fn new(memory: &Memory) -> Self {
        Self { memory: memory.clone(), room: memory.nothing(), held: vec![], loose: vec![], spilled: None, slots: 0 }
    }

    pub fn add(&mut self, values: Float64Array) -> Result<()> {
        self.slots += values.len();
        let fits = self.room.try_grow_past(values.len() * size_of::<f64>(), crate::memory::least(&self.memory));
        if values.len() < LEAST_HELD {
            self.loose.extend(values.iter().flatten())
        } else {
            self.held.push(values)
        }
        if !fits {
            let spill = match &mut self.spilled {
                Some(spill) => spill,
                none => none.insert(Spill::new(&self.memory, 1)?),
            };
            for values in self.held.drain(..).chain([std::mem::take(&mut self.loose).into()]) {
                spill.push(0, &RecordBatch::try_from_iter([("", Arc::new(values) as ArrayRef)])?)?;
            }
            self.room.shrink(self.room.bytes());
        }
        Ok(())
    }

    /// NaN is missing.
    pub fn visit(&self, mut visit: impl FnMut(f64)) -> Result<()> {
        let mut number = |_, value: f64| {
            if !value.is_nan() {
                visit(value);
            }
        };
        let spilled = self.spilled.iter().flat_map(|spill| spill.read(0));
        let spilled = spilled.map(|batch| batch.map(|batch| batch.column(0).as_primitive::<Float64Type>().clone()));
        for values in spilled.chain(self.held.iter().cloned().map(Ok)) {
            let values = values?;
            each(values.values(), values.nulls(), &mut number);
        }
        each(&self.loose, None, number);
        Ok(())
    }

    pub fn quantile(&self, share: f64) -> Result<Option<f64>> {
        // The answer's key is from `low` to `low + span`. So are those of `inside` numbers, and `below` have less.
        let (mut low, mut span, mut inside, mut below) = (0, u64::MAX, self.slots, 0);
        let mut place = None;
        let place_among = |count: usize| share * count.saturating_sub(1) as f64;
        while inside > FEW && span > 0 {
            let (shift, mut counts) = (span.count_ones() - STEP, vec![0_usize; 1 << STEP]);
            self.visit(|value| {
                if let Some(count) = counts.get_mut((order_key(value).wrapping_sub(low) >> shift) as usize) {
                    *count += 1;
                }
            })?;
            let rank = *place.get_or_insert_with(|| place_among(counts.iter().sum())) as usize;
            let ends = counts.iter().scan(below, |end, count| {
                *end += count;
                Some(*end)
            });
            let Some((bits, end)) = ends.enumerate().find(|(_, end)| *end > rank) else { return Ok(None) };
            (low, span) = (low + ((bits as u64) << shift), span >> STEP);
            (inside, below) = (counts[bits], end - counts[bits]);
        }
        let (mut near, mut next) = (Vec::with_capacity(inside.min(FEW) + 1), f64::INFINITY);
        let high = low + span;
        self.visit(|value| {
            let key = order_key(value);
            let above = if key > high { value } else { f64::INFINITY };
            next = if above < next { above } else { next };
            if key.wrapping_sub(low) <= span && near.len() < FEW {
                near.push(value);
            }
        })?;
        if near.is_empty() {
            return Ok(None);
        }
        let place = place.unwrap_or_else(|| place_among(near.len()));
        // Those that were left out equal those that were kept.
        let left_out = inside.saturating_sub(FEW);
        let rank = (place as usize - below).saturating_sub(left_out);
        near.push(next);
        Ok(Some(at_place(&mut near, rank, place.fract())))
    }
}
