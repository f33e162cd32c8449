//! What is usual for one measure of a batch, and how grave a departure from it is.
//!
//! Invariant: no single earlier value, however wild, moves any of it far.

use super::Verdict;

/// From this many batches on, a column's habits are known and the rules that rest on them apply.
pub(super) const KNOWN: usize = 5;
/// From this many on, two of each weekday, a steady column is held to the lower floors.
pub(super) const SETTLED: usize = 14;

pub(super) struct Usual {
    /// The median.
    pub centre: f64,
    /// The median of the last three, so that a gradual change is never a jump.
    recent: f64,
    /// The second-largest distance from the centre, enlarged while few batches have had the chance to show it.
    pub wobble: f64,
}

/// The least change that is worth each verdict.
pub(super) struct Floors {
    pub notice: f64,
    /// For a fault in a column that is settled and steady.
    pub subtle: f64,
    pub gross: f64,
}

impl Usual {
    /// From a measure's earlier values, oldest first.
    pub fn of(past: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut past: Vec<f64> = past.into_iter().collect();
        let recent = median(past[past.len().saturating_sub(3)..].iter().copied())?;
        let centre = median_of(&mut past)?;
        Some(Self { centre, recent, wobble: wobble(past.iter().map(|value| (value - centre).abs())) })
    }

    /// How far `now` is above, or below, both the usual and the recent level.
    pub fn change(&self, now: f64) -> f64 {
        now - now.clamp(self.centre.min(self.recent), self.centre.max(self.recent))
    }
}

impl Floors {
    /// The verdict on a change of this size, in a measure that usually moves by `wobble`, after `age` batches.
    pub fn grade(&self, change: f64, wobble: f64, age: usize) -> Verdict {
        let passes = |floor: f64, margin: f64| change >= floor.max(margin * wobble);
        if passes(self.gross, 1.5) || age >= SETTLED && passes(self.subtle, 3.0) {
            Verdict::Fault
        } else if passes(self.notice, 1.0) {
            Verdict::Unusual
        } else {
            Verdict::Usual
        }
    }
}

/// See [`Usual::wobble`].
pub(super) fn wobble(distances: impl Iterator<Item = f64>) -> f64 {
    let (count, _, second) = distances.fold((0.0, 0.0, 0.0), |(count, first, second): (f64, f64, f64), distance| {
        (count + 1.0, first.max(distance), second.max(first.min(distance)))
    });
    second * (1.0 + 10.0 / count.max(1.0))
}

pub(super) fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    median_of(&mut values.into_iter().collect::<Vec<_>>())
}

/// Of two values it is the first, since the second may be an accepted fault.
fn median_of(values: &mut [f64]) -> Option<f64> {
    if values.len() <= 2 {
        return values.first().copied();
    }
    Some(*values.select_nth_unstable_by(values.len() / 2, f64::total_cmp).1)
}
