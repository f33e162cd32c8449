//! One column of a batch beside its past, and what kind of column its behaviour shows it to be.
//!
//! Invariant: a column's name decides nothing.

use std::cell::OnceCell;

use super::evidence::{Symptom, about, percent, z_of_shares};
use super::usual::{Usual, median, wobble};
use crate::column::{ColumnProfile, Numbers};

pub(super) struct History<'a> {
    pub at: usize,
    pub name: &'a str,
    pub now: &'a ColumnProfile,
    /// Earlier batches with enough rows to compare, oldest first.
    pub batches: Vec<&'a ColumnProfile>,
    /// Earlier batches with enough values to compare.
    pub past: Vec<&'a ColumnProfile>,
    /// The batch is another kind of delivery than usual, so only the rules that need no habits apply.
    pub is_apart: bool,
    /// See [`is_series`].
    pub in_series: bool,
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
        Self { at, name, now, batches, past, is_apart: false, in_series: false, stride: OnceCell::new() }
    }

    /// How many batches' worth of habit a measure with this many earlier values has.
    pub fn age_of(&self, values: usize) -> usize {
        if self.is_apart { values.min(1) } else { values }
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
            expected: about(usual),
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

    /// The [`distance`] from each batch to the next, latest first.
    fn steps(&self) -> impl Iterator<Item = f64> {
        self.past.windows(2).rev().map(|pair| distance(pair[0], pair[1]))
    }

    /// The [`wobble`] of the steps, as [`odds`].
    pub fn longest_step(&self) -> f64 {
        wobble(self.steps().map(odds))
    }

    /// The [`distance`] from the latest batches to some column of this one.
    pub fn distance_to(&self, column: &ColumnProfile) -> f64 {
        median(self.past[self.past.len().saturating_sub(3)..].iter().map(|past| distance(column, past))).unwrap_or(0.0)
    }

    /// The usual step, of late.
    pub fn stride(&self) -> f64 {
        *self.stride.get_or_init(|| median(self.steps().take(9)).unwrap_or(0.0))
    }

    /// Its numbers wander from batch to batch, as the weather does, though it is no counter or label.
    pub fn is_restless(&self) -> bool {
        self.now.numbers.is_some() && self.stride() >= 0.2 && !self.is_counter() && !self.is_label()
    }

    /// It is a reading, which may rest on one value for hours by itself.
    pub fn may_rest(&self) -> bool {
        self.is_restless() || self.in_series && self.now.numbers.is_some()
    }

    /// Its batches usually lie one beyond another.
    pub fn is_counter(&self) -> bool {
        let pairs = self.numbers().zip(self.numbers().skip(1));
        let forward = pairs.clone().filter(|(a, b)| a.spread() > 0.0 && b.quantiles[1] > a.quantiles[3]).count();
        3 * forward > 2 * pairs.count()
    }

    /// A counter has gone back to where it has been: these are corrections or late rows.
    pub fn looks_back(&self) -> bool {
        let Some(now) = self.now.numbers.as_ref().filter(|_| self.is_counter()) else { return false };
        let mut ends: Vec<f64> = self.numbers().map(|past| past.quantiles[4]).collect();
        ends.sort_by(|a, b| b.total_cmp(a));
        let reached = match ends[..] {
            // One wild batch, accepted, does not put all later ones in the past.
            [first, second, third, ..] if first - second > 10.0 * (second - third) => second,
            _ => ends[0],
        };
        now.quantiles[2] <= reached
    }
}

/// A third or more of the numbers are restless, so the rows are successive readings rather than separate events.
/// One spell of fog then changes many rows together, and a share of them tells little.
pub(super) fn is_series(columns: &[History]) -> bool {
    let measures = columns.iter().filter(|column| column.now.numbers.is_some() && !column.is_label());
    let restless = measures.clone().filter(|column| column.is_restless()).count();
    restless >= 2 && 3 * restless >= measures.count()
}

/// A distance without its upper bound: for numbers, the gap as a multiple of the spread.
pub(super) fn odds(distance: f64) -> f64 {
    distance / (1.001 - distance)
}

/// How unlike two columns are, from 0 to 1.
fn distance(a: &ColumnProfile, b: &ColumnProfile) -> f64 {
    match (&a.numbers, &b.numbers) {
        // The quantiles of a flag leap when its share passes a tenth or a half, so a few numbers count as categories.
        (Some(_), Some(_)) if a.distinct.max(b.distinct) <= 3 && a.unlisted + b.unlisted == 0.0 => {
            by_values(a, b).into()
        }
        (Some(a), Some(b)) => {
            let gap = (1..=3).map(|at| (a.quantiles[at] - b.quantiles[at]).abs()).sum::<f64>() / 3.0;
            if gap > 0.0 { gap / (gap + (a.spread() + b.spread()) / 2.0) } else { 0.0 }
        }
        (None, None) => {
            let by_form = a.form.as_ref().zip(b.form.as_ref()).map_or(0.0, |(a, b)| {
                let by_length = (a.length - b.length).abs() / a.length.max(b.length).max(1.0);
                a.traits.iter().zip(b.traits).map(|(a, b)| (a - b).abs()).fold(by_length, f32::max)
            });
            by_values(a, b).max(by_form).into()
        }
        _ => 1.0,
    }
}

/// The share of the listed values that two columns do not have in common.
fn by_values(a: &ColumnProfile, b: &ColumnProfile) -> f32 {
    let listed = |column: &ColumnProfile| column.values.iter().map(|(_, share)| share).sum::<f32>();
    let shared: f32 = a.values.iter().filter_map(|(value, share)| Some(share.min(b.share_of(value)? as f32))).sum();
    if a.private || b.private { 0.0 } else { (listed(a).max(listed(b)) - shared).clamp(0.0, 1.0) }
}
