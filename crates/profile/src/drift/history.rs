//! One column of a batch beside its past, and what kind of column its behaviour shows it to be.
//!
//! Invariant: a column's name decides nothing.

use std::cell::OnceCell;

use super::evidence::{Symptom, percent, z_of_shares};
use super::usual::{Usual, median};
use crate::column::{ColumnProfile, Numbers};

pub(super) struct History<'a> {
    pub at: usize,
    pub name: &'a str,
    pub now: &'a ColumnProfile,
    /// Earlier batches with enough rows to compare, oldest first.
    pub batches: Vec<&'a ColumnProfile>,
    /// Earlier batches with enough values to compare.
    pub past: Vec<&'a ColumnProfile>,
    trusted: bool,
    stride: OnceCell<f64>,
}

impl<'a> History<'a> {
    pub fn new(at: usize, name: &'a str, now: &'a ColumnProfile, all: impl Iterator<Item = &'a ColumnProfile>) -> Self {
        let all: Vec<&ColumnProfile> = all.collect();
        // The noise of tiny batches would hide a fault in a larger one, so they count only when there is nothing else.
        let peers = |size: &dyn Fn(&ColumnProfile) -> u64| {
            let largest = all.iter().map(|past| size(past)).max().unwrap_or(0);
            let least = (size(now).min(largest) / 2).clamp(1, 30);
            all.iter().copied().filter(|past| size(past) >= least).collect()
        };
        let is_like = |past: &ColumnProfile| {
            past.form.is_some() == now.form.is_some()
                && (now.private || !past.private && past.numbers.is_some() == now.numbers.is_some())
        };
        let batches = peers(&|batch| batch.rows);
        let past = peers(&|batch| if is_like(batch) { batch.seen.into() } else { 0 });
        Self { at, name, now, batches, past, trusted: true, stride: OnceCell::new() }
    }

    /// The batch is another kind of delivery than usual, so only the rules that need no habits apply.
    pub fn distrust(&mut self) {
        self.trusted = false;
    }

    /// How many batches' worth of habit a measure with this many earlier values has.
    pub fn age_of(&self, values: usize) -> usize {
        if self.trusted { values } else { values.min(1) }
    }

    pub fn age(&self) -> usize {
        self.age_of(self.past.len())
    }

    pub fn usual(&self, measure: impl Fn(&ColumnProfile) -> Option<f64>) -> Option<Usual> {
        Usual::of(self.past.iter().filter_map(|past| measure(past)))
    }

    pub fn numbers(&self) -> impl DoubleEndedIterator<Item = &'a Numbers> + Clone {
        self.past.iter().filter_map(|past| past.numbers.as_ref())
    }

    /// How many values the past is known from.
    pub fn seen(&self) -> f64 {
        self.past.iter().map(|past| f64::from(past.seen)).sum()
    }

    /// The symptom of a share of the values that is not what it usually is.
    pub fn share_symptom(&self, share: f64, usual: f64, what: &str, guess: &str) -> Symptom {
        Symptom {
            z: z_of_shares((share, self.now.seen.into()), (usual, self.seen())),
            observed: share,
            expected: super::about(usual),
            diagnosis: format!(
                "{} of `{}` {what}, against {} usually{guess}",
                percent(share),
                self.name,
                percent(usual)
            ),
        }
    }

    /// It usually has one value in a batch: a part of the date, say, or the name of the sender.
    pub fn is_label(&self) -> bool {
        2 * self.past.iter().filter(|past| past.commonest == 1.0).count() > self.past.len()
    }

    /// The usual [`distance`] from one batch to the next.
    pub fn stride(&self) -> f64 {
        let steps = || self.past.windows(2).rev().take(9).map(|pair| distance(pair[0], pair[1]));
        *self.stride.get_or_init(|| median(steps()).unwrap_or(0.0))
    }

    /// No batch is much like the last, as with ids, clocks and the weather.
    pub fn is_restless(&self) -> bool {
        self.stride() >= 0.2
    }

    /// Its batches usually lie one beyond another.
    pub fn is_counter(&self) -> bool {
        let pairs = self.numbers().zip(self.numbers().skip(1));
        let forward = pairs.clone().filter(|(a, b)| a.spread() > 0.0 && b.quantiles[1] > a.quantiles[3]).count();
        3 * forward > 2 * pairs.count()
    }

    /// A counter has gone back to where it has been: these are corrections or late rows.
    pub fn looks_back(&self) -> bool {
        let reached = median(self.numbers().rev().take(3).map(|past| past.quantiles[4]));
        self.now.numbers.as_ref().zip(reached).is_some_and(|(now, reached)| {
            let last = self.numbers().next_back().map_or(reached, |last| last.quantiles[4]);
            now.quantiles[2] <= reached.max(last) && now.spread() > 0.0 && now.zero < 0.05 && now.negative == 0.0
        }) && self.is_counter()
    }
}

/// How unlike two columns are, from 0 to 1.
pub(super) fn distance(a: &ColumnProfile, b: &ColumnProfile) -> f64 {
    match (&a.numbers, &b.numbers) {
        (Some(a), Some(b)) => {
            let gap = (1..=3).map(|at| (a.quantiles[at] - b.quantiles[at]).abs()).sum::<f64>() / 3.0;
            if gap > 0.0 { gap / (gap + (a.spread() + b.spread()) / 2.0) } else { 0.0 }
        }
        (None, None) => {
            let listed = |column: &ColumnProfile| column.values.iter().map(|(_, share)| share).sum::<f32>();
            let share_in_b = |value: &String| b.values.iter().find(|other| other.0 == *value).map(|other| other.1);
            let shared: f32 = a.values.iter().filter_map(|(value, share)| Some(share.min(share_in_b(value)?))).sum();
            let by_values = if a.private || b.private { 0.0 } else { listed(a).max(listed(b)) - shared };
            let by_form = a.form.as_ref().zip(b.form.as_ref()).map_or(0.0, |(a, b)| {
                let by_length = (a.length - b.length).abs() / a.length.max(b.length).max(1.0);
                a.traits.iter().zip(b.traits).map(|(a, b)| (a - b).abs()).fold(by_length, f32::max)
            });
            by_values.max(by_form).into()
        }
        _ => 1.0,
    }
}
