//! A tally on its way from the executor that made it to the run that will judge it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate_core::Digest;
use tidegate_store::Lot;

use super::{Failing, Inspector, Tally};
use crate::Result;

#[derive(Serialize, Deserialize)]
pub(crate) struct Sent {
    rows_in: u64,
    dropped: BTreeMap<String, u64>,
    rows: u64,
    new_rows: u64,
    sum: Digest,
    extremes: BTreeMap<String, (i64, i64)>,
    /// For each rule: how many rows fail it, and the first one's position and example.
    failing: Vec<(u64, Option<(u64, String)>)>,
    profiler: Option<Vec<u64>>,
}

impl Tally {
    pub fn send(mut self) -> Result<Sent> {
        let profiler = self.take_profiler()?.map(tidegate_profile::Profiler::pack);
        let Self { rows_in, dropped, rows, new_rows, sum, extremes, failing, .. } = self;
        let failing = failing.into_iter().map(|some| (some.rows, some.example.map(|((_, at), text)| (at, text))));
        Ok(Sent { rows_in, dropped, rows, new_rows, sum, extremes, failing: failing.collect(), profiler })
    }
}

impl Inspector<'_> {
    /// From an inspector of the same asset and columns, which saw rows that come after `before` others.
    pub fn receive(&self, sent: Sent, lot: Lot, before: u64) -> Tally {
        let Sent { rows_in, dropped, rows, new_rows, sum, extremes, failing, profiler } = sent;
        let placed = |(rows, example): (u64, Option<(u64, String)>)| Failing {
            rows,
            example: example.map(|(at, text)| ((lot, before + at), text)),
        };
        let failing = failing.into_iter().map(placed).collect();
        let mut tally = Tally { rows_in, dropped, rows, new_rows, sum, extremes, failing, ..self.tally() };
        tally.profiler.iter_mut().zip(profiler).for_each(|(profiler, words)| profiler.unpack(&words));
        tally
    }
}
