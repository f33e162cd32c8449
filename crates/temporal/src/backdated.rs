//! Finds revisions that would leak into the past of a group with no `known_at`.
//!
//! There a row is known from its time, so of two rows with one key and one time the past can only ever see the
//! winner. That is harmless only if they agree on everything that the group uses.

use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{ArrayRef, BinaryArray, UInt32Array};
use arrow::compute::take_arrays;
use rayon::prelude::*;

use crate::keys::{Keys, bytes, without_nan};
use crate::revised::Revised;
use crate::{Error, Events, Revisions};

pub struct Backdated {
    /// Each key's are in order of time.
    revised: Revised,
    /// The entity and inputs of each batch of revisions.
    used: Vec<BinaryArray>,
    leaks: Vec<AtomicBool>,
}

#[derive(Clone, Debug)]
pub struct Leak {
    /// How many keys have such a revision.
    pub keys: u64,
    /// The least of them: one row of each column of the key.
    pub example: Vec<ArrayRef>,
}

impl Backdated {
    pub fn new(revisions: &[Revisions]) -> Result<Self, Error> {
        let revised = Revised::new(revisions, |_, times, row| times.time.value(row))?;
        let used = revisions.par_iter().map(|batch| encode(&in_use(&batch.events))).collect::<Result<_, _>>()?;
        let mut backdated = Self { revised, used, leaks: Vec::new() };
        let clash = |pair: &[(u32, u32)]| {
            backdated.time(pair[0]) == backdated.time(pair[1]) && backdated.says(pair[0]) != backdated.says(pair[1])
        };
        let leaks = |key| AtomicBool::new(backdated.revised.of(key).windows(2).any(clash));
        backdated.leaks = (0..backdated.revised.count()).into_par_iter().map(leaks).collect();
        Ok(backdated)
    }

    /// Takes the table's current rows, from any thread and in any order.
    pub fn add(&self, events: &Events) -> Result<(), Error> {
        let times = events.checked()?;
        let twin = |(row, key): (usize, usize)| {
            let revisions = self.revised.of(key);
            let place = revisions.binary_search_by_key(&times.time.value(row), |revision| self.time(*revision));
            Some((row as u32, key, revisions[place.ok()?]))
        };
        let twins: Vec<_> = self.revised.find(events, &times)?.into_iter().filter_map(twin).collect();
        let rows = UInt32Array::from_iter_values(twins.iter().map(|(row, ..)| *row));
        for (current, (_, key, revision)) in encode(&take_arrays(&in_use(events), &rows, None)?)?.iter().zip(twins) {
            if current != self.says(revision) {
                self.leaks[key].store(true, Ordering::Relaxed);
            }
        }
        Ok(())
    }

    pub fn finish(self) -> Option<Leak> {
        let leaking = (0..self.leaks.len()).filter(|key| self.leaks[*key].load(Ordering::Relaxed));
        let rows =
            leaking.clone().map(|key| self.revised.of(key)[0]).map(|(batch, row)| (batch as usize, row as usize));
        let (batch, row) = rows.min_by_key(|(batch, row)| self.revised.keys[*batch].order(*row))?;
        let example = self.revised.batches[batch].events.key.iter().map(|column| column.slice(row, 1)).collect();
        Some(Leak { keys: leaking.count() as u64, example })
    }

    fn time(&self, (batch, row): (u32, u32)) -> i64 {
        self.revised.times[batch as usize].time.value(row as usize)
    }

    /// What a revision tells the group. A delete tells it nothing.
    fn says(&self, (batch, row): (u32, u32)) -> Option<&[u8]> {
        let (batch, row) = (batch as usize, row as usize);
        (!self.revised.batches[batch].is_delete(row)).then(|| self.used[batch].value(row))
    }
}

impl Leak {
    /// With that of other keys.
    pub fn and(self, other: Self) -> Result<Self, Error> {
        let is_first = Keys::new(&self.example, None)?.order(0) < Keys::new(&other.example, None)?.order(0);
        Ok(Self { keys: self.keys + other.keys, example: if is_first { self.example } else { other.example } })
    }
}

fn in_use(events: &Events) -> Vec<ArrayRef> {
    // The time is the same in the rows that are compared, and is here so that there is always a column.
    events.entity.iter().chain(&events.inputs).chain([&events.time]).cloned().collect()
}

fn encode(columns: &[ArrayRef]) -> Result<BinaryArray, Error> {
    bytes(&columns.iter().map(without_nan).collect::<Vec<_>>())
}
