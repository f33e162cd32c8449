//! Tells when a table was live, for `max_lag`: when some known row was at most that old.

use std::ops::RangeInclusive;

use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tidegate_core::Duration;

use crate::{Error, Events};

pub struct Feed {
    max_lag: Duration,
    spans: Mutex<Vec<RangeInclusive<i64>>>,
}

/// Spans of time, in order and apart.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Live(Vec<RangeInclusive<i64>>);

impl Feed {
    pub fn new(max_lag: Duration) -> Self {
        Self { max_lag, spans: Mutex::default() }
    }

    pub fn add(&self, events: &Events) -> Result<(), Error> {
        let times = events.checked()?;
        let span = |(time, known): (Option<i64>, Option<i64>)| {
            Some(time?.max(known?)..=time?.saturating_add(self.max_lag.0)).filter(|span| !span.is_empty())
        };
        let mut spans: Vec<_> = times.time.iter().zip(&times.known).filter_map(span).collect();
        spans.sort_unstable_by_key(|span| *span.start());
        spans.dedup_by(absorb);
        let mut all = self.spans.lock();
        // Batches that are not in order of time each leave gaps, which the others fill.
        if all.len() + spans.len() > all.capacity() {
            all.sort_by_key(|span| *span.start());
            all.dedup_by(absorb);
            let kept = all.len();
            all.reserve(kept + spans.len());
        }
        all.extend(spans);
        Ok(())
    }

    pub fn finish(self) -> Live {
        let mut spans = self.spans.into_inner();
        spans.par_sort_unstable_by_key(|span| *span.start());
        spans.dedup_by(absorb);
        Live(spans)
    }
}

impl Live {
    pub fn at(&self, time: i64) -> bool {
        self.0.get(self.0.partition_point(|span| *span.end() < time)).is_some_and(|span| span.contains(&time))
    }
}

/// A table is live whenever any part of it is.
impl FromIterator<Self> for Live {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        Feed { max_lag: Duration(0), spans: Mutex::new(parts.into_iter().flat_map(|part| part.0).collect()) }.finish()
    }
}

fn absorb(next: &mut RangeInclusive<i64>, span: &mut RangeInclusive<i64>) -> bool {
    let overlaps = next.start() <= span.end();
    if overlaps {
        *span = *span.start()..=*span.end().max(next.end());
    }
    overlaps
}
