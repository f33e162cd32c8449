//! The asks, split into parts by entity and sorted by entity and time within each.
//!
//! Invariant: an event that [`Spine::find`] leaves out can change no ask's value.

use std::hint::select_unpredictable;

use arrow::array::{Array, ArrayRef, TimestampMicrosecondArray, UInt32Array};
use arrow::compute::{max, min};
use rayon::prelude::*;

use crate::batch::Times;
use crate::index::{Found, Index, Members, Table};
use crate::keys::Keys;
use crate::runs::{Runs, runs};
use crate::{Asks, Error};

pub struct Spine {
    index: Index,
    periods: Periods,
    pub parts: Vec<Part>,
    /// Of each batch.
    pub times: Vec<TimestampMicrosecondArray>,
}

pub struct Part {
    /// Batch and row of each ask, in the spine's order.
    pub rows: Vec<(u32, u32)>,
    /// For each of `rows`, its place in `times`.
    pub places: UInt32Array,
    pub times: Vec<i64>,
    /// Where each entity starts in `times`, and then where the last one ends.
    pub starts: Vec<u32>,
}

/// Cuts the spine's span of time in 32. An entity is marked with the periods that its asks look into, so that most
/// events that no ask sees are dropped by the lookup that they need anyway.
struct Periods {
    first: i64,
    last: i64,
    /// Periods to a microsecond, as a fraction of 2^64.
    rate: u64,
    reach: u64,
}

impl Spine {
    pub fn new(asks: &[Asks], reach: u64) -> Result<Self, Error> {
        let times = asks.iter().map(Asks::checked).collect::<Result<Vec<_>, _>>()?;
        let entities = asks.par_iter().map(|asks| Keys::new(&asks.entity, asks.time.nulls()));
        let (mut index, members) = Index::new(&entities.collect::<Result<Vec<_>, _>>()?)?;
        let periods = Periods::new(&times, reach);
        let sort = |(table, members): (&mut Table, Members)| {
            let part = Part::new(members, &times);
            let marks = |asks: &[i64]| asks.iter().fold(0, |marks, time| marks | periods.seen_from(*time));
            table.mark(&runs(&part.starts).map(|asks| marks(&part.times[asks])).collect::<Vec<_>>());
            part
        };
        let parts = index.tables.par_iter_mut().zip(members).map(sort).collect();
        Ok(Self { index, periods, parts, times })
    }

    /// The events that some ask may see.
    pub fn find(&self, entity: &[ArrayRef], times: &Times) -> Result<Vec<Found>, Error> {
        let time: &[i64] = times.time.values();
        self.index.find(&Keys::new(entity, times.nulls().as_ref())?, |row, _| self.periods.holding(time[row]))
    }
}

impl Part {
    fn new(Members { rows, by_key: Runs { starts, mut order } }: Members, times: &[TimestampMicrosecondArray]) -> Self {
        let times: Vec<i64> = rows.iter().map(|(batch, row)| times[*batch as usize].value(*row as usize)).collect();
        if !times.is_sorted() {
            runs(&starts).for_each(|asks| order[asks].sort_unstable_by_key(|ask| times[*ask as usize]));
        }
        let mut places = vec![0; order.len()];
        (0..).zip(&order).for_each(|(place, ask)| places[*ask as usize] = place);
        Self { rows, places: places.into(), times: order.iter().map(|ask| times[*ask as usize]).collect(), starts }
    }

    /// For each row, the first ask in `from..to` that is later than the row's `time`, or else `to`.
    ///
    /// Rows are searched in step with each other, because a lone search spends its time on mispredicted branches.
    pub fn first_after(&self, from: &[u32], to: &[u32], time: impl Fn(usize) -> i64 + Sync) -> Vec<u32> {
        const LANES: usize = 16;
        let (mut places, asked) = (from.to_vec(), self.times.as_slice());
        let search = |(block, (places, ends)): (usize, (&mut [u32], &[u32]))| {
            let (mut times, mut widths) = ([0; LANES], 0);
            for (lane, ((slot, place), end)) in times.iter_mut().zip(&*places).zip(ends).enumerate() {
                *slot = time(block * LANES + lane);
                widths |= end - place;
            }
            for bit in (0..u32::BITS - widths.leading_zeros()).rev() {
                for ((place, end), time) in places.iter_mut().zip(ends).zip(&times) {
                    let probe = (*place as usize + (1 << bit)).min(*end as usize);
                    if let Some(asked) = asked.get(probe.wrapping_sub(1)) {
                        *place = select_unpredictable(asked <= time, probe as u32, *place);
                    }
                }
            }
        };
        places.par_chunks_mut(LANES).zip(to.par_chunks(LANES)).enumerate().with_min_len(8192).for_each(search);
        places
    }
}

impl Periods {
    fn new(times: &[TimestampMicrosecondArray], reach: u64) -> Self {
        let first = times.par_iter().filter_map(min).min().unwrap_or(0);
        let last = times.par_iter().filter_map(max).max().unwrap_or(0);
        let rate = (32 << 64) / (u128::from(last.abs_diff(first).max(32)) + 1);
        Self { first, last, rate: rate as u64, reach }
    }

    /// Times outside the span are in the period nearest to them.
    #[inline]
    fn of(&self, time: i64) -> u32 {
        let since = time.min(self.last).max(self.first).wrapping_sub(self.first).cast_unsigned();
        ((u128::from(since) * u128::from(self.rate)) >> 64) as u32
    }

    fn seen_from(&self, time: i64) -> u32 {
        u32::MAX << self.of(time.saturating_sub_unsigned(self.reach)) & u32::MAX >> (31 - self.of(time))
    }

    #[inline]
    fn holding(&self, time: i64) -> u32 {
        u32::from((time <= self.last) & (time >= self.first.saturating_sub_unsigned(self.reach))) << self.of(time)
    }
}
