//! The numbers of one large group, in memory or on disk, and an exact quantile of them.
//!
//! Invariant: they are neither copied nor sorted. Each look at them settles 16 more bits of the answer, until few are left.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::datatypes::Float64Type;
use datafusion::common::Result;
use tidegate_core::{Memory, Room, Spill};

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
    count: usize,
}

impl Values {
    pub fn new(memory: &Memory) -> Self {
        Self { memory: memory.clone(), room: memory.nothing(), held: vec![], loose: vec![], spilled: None, count: 0 }
    }

    /// Leaves out nulls and NaNs.
    pub fn add(&mut self, mut values: Float64Array) -> Result<()> {
        if values.null_count() > 0 || values.values().iter().fold(false, |any, value| any | value.is_nan()) {
            values = Float64Array::from_iter_values(values.iter().flatten().filter(|value| !value.is_nan()));
        }
        self.count += values.len();
        let fits = self.room.try_grow_past(values.len() * size_of::<f64>(), crate::memory::least(&self.memory));
        if values.len() < LEAST_HELD {
            self.loose.extend(values.values())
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

    pub fn visit(&self, mut visit: impl FnMut(&[f64])) -> Result<()> {
        for batch in self.spilled.iter().flat_map(|spill| spill.read(0)) {
            visit(batch?.column(0).as_primitive::<Float64Type>().values());
        }
        self.held.iter().for_each(|values| visit(values.values()));
        visit(&self.loose);
        Ok(())
    }

    pub fn quantile(&self, share: f64) -> Result<Option<f64>> {
        let Some(last) = self.count.checked_sub(1) else { return Ok(None) };
        let place = share * last as f64;
        // The answer's key is from `low` to `low + span`. So are those of `inside` numbers, among which it has this rank.
        let (mut low, mut span, mut inside, mut rank) = (0, u64::MAX, self.count, place as usize);
        while inside > FEW && span > 0 {
            let (shift, mut counts) = (span.count_ones() - STEP, vec![0; 1 << STEP]);
            self.visit(|values| tally(values, low, shift, &mut counts))?;
            let mut bits = 0;
            while rank >= counts[bits] {
                (rank, bits) = (rank - counts[bits], bits + 1);
            }
            (low, span, inside) = (low + ((bits as u64) << shift), span >> STEP, counts[bits]);
        }
        let mut near = Vec::with_capacity(inside.min(FEW) + 1);
        self.visit(|values| {
            let within = values.iter().filter(move |value| order_key(**value).wrapping_sub(low) <= span);
            near.extend(within.take(FEW - near.len()));
        })?;
        // Any that were left out equal those that were kept.
        let rank = rank.saturating_sub(inside - near.len());
        if rank + 1 == near.len() && place.fract() > 0.0 {
            let (mut next, is_above) = (f64::INFINITY, |value: &&f64| order_key(**value) > low + span);
            self.visit(|values| next = values.iter().filter(is_above).copied().fold(next, f64::min))?;
            near.push(next);
        }
        Ok(Some(at_place(&mut near, rank, place.fract())))
    }
}

/// Counts the values by the next bits of their keys, of those from `low` up that have the same bits before.
fn tally(values: &[f64], low: u64, shift: u32, counts: &mut [usize]) {
    for value in values {
        if let Some(count) = counts.get_mut((order_key(*value).wrapping_sub(low) >> shift) as usize) {
            *count += 1;
        }
    }
}
