//! Finds the latest row for each ask of a part.
//!
//! Invariant: rows are ordered by time, `known_at`, key and then inputs, so rows that tie give the same values.

use std::cell::OnceCell;
use std::cmp::Ordering;
use std::hint::select_unpredictable;

use arrow::array::{ArrayRef, DynComparator, UInt32Array, make_comparator};
use arrow::buffer::BooleanBuffer;
use arrow::compute::SortOptions;
use tidegate_core::Duration;

use crate::ranges::Ranges;
use crate::rows::{FOREVER, Rows};
use crate::runs::runs;
use crate::spine::Part;
use crate::{Error, Own};

#[derive(Clone, Copy)]
struct Candidate {
    time: i64,
    row: u32,
}

const NONE: Candidate = Candidate { time: i64::MIN, row: u32::MAX };

/// The row that each ask takes its latest values from, in the order of [`Part::rows`], as is `own_key`.
pub fn latest(
    asks: &Part,
    rows: &Rows,
    ttl: Option<Duration>,
    own: Own,
    own_key: &[ArrayRef],
) -> Result<UInt32Array, Error> {
    let from = rows.first_seen(asks, own != Own::SameTime);
    let judge = Judge { rows, ties: OnceCell::new() };
    let candidate = |row: usize| Candidate { time: rows.time[row], row: row as u32 };
    let places = asks.places.values().iter().map(|place| *place as usize);
    let key = if own == Own::Key { rows.key()? } else { Vec::new() };
    let winners: Vec<Candidate> = if key.is_empty() {
        let best = standing(asks, rows, &from, NONE, candidate, |one, other| judge.later(one, other));
        places.clone().map(|place| best[place]).collect()
    } else {
        // One row of a key stands at a time, so if the latest is the ask's own, the next is not.
        let both = |row| [candidate(row), NONE];
        let best = standing(asks, rows, &from, [NONE; 2], both, |one, other| judge.latest_two(one, other));
        let keys = Comparison::new(&key, own_key)?;
        let is_own = |ask, row| row != NONE.row && keys.of(row as usize, ask).is_eq();
        places
            .clone()
            .enumerate()
            .map(|(ask, place)| best[place][usize::from(is_own(ask, best[place][0].row))])
            .collect()
    };
    judge.ties.into_inner().transpose()?;

    // If the latest row has expired then so have all the others.
    let oldest = |place: usize| ttl.map_or(i64::MIN, |ttl| asks.times[place].saturating_sub(ttl.0));
    let valid = BooleanBuffer::collect_bool(winners.len(), |ask| {
        (winners[ask].row != NONE.row) & (winners[ask].time >= oldest(asks.places.value(ask) as usize))
    });
    let rows = winners.iter().map(|winner| if winner.row == NONE.row { 0 } else { winner.row });
    Ok(UInt32Array::new(rows.collect(), Some(valid.into())))
}

/// For each ask, the best of the rows that it has seen and that no revision has replaced.
fn standing<T: Copy>(
    asks: &Part,
    rows: &Rows,
    from: &[u32],
    none: T,
    value: impl Fn(usize) -> T,
    better: impl Fn(T, T) -> T,
) -> Vec<T> {
    // A row that stands for ever is given to its first ask and carried forward from there.
    let mut best = vec![none; asks.times.len()];
    let lasts = |row: usize| rows.stands_to.as_ref().is_none_or(|stands_to| stands_to[row] == FOREVER);
    for (row, (from, end)) in from.iter().zip(&rows.end_ask).enumerate() {
        if from < end && lasts(row) {
            best[*from as usize] = better(best[*from as usize], value(row));
        }
    }
    for entity in runs(&asks.starts) {
        (entity.start + 1..entity.end).for_each(|ask| best[ask] = better(best[ask - 1], best[ask]));
    }
    if let Some(stands_to) = &rows.stands_to {
        let ends: Vec<u32> =
            (0..from.len()).map(|row| if lasts(row) { from[row] } else { rows.end_ask[row] }).collect();
        let to = asks.first_after(from, &ends, |row| stands_to[row]);
        let passing = Ranges { asks: best.len(), from, to: &to }.best(none, &value, &better);
        best.iter_mut().zip(passing).for_each(|(best, passing)| *best = better(*best, passing));
    }
    best
}

struct Judge<'a> {
    rows: &'a Rows<'a>,
    /// Made at the first tie, since it needs the part's keys.
    ties: OnceCell<Result<Comparison, Error>>,
}

impl Judge<'_> {
    #[inline]
    fn later(&self, one: Candidate, other: Candidate) -> Candidate {
        if (one.time == other.time) & (one.row != other.row) {
            return self.break_tie(one, other);
        }
        select_unpredictable(one.time > other.time, one, other)
    }

    #[inline]
    fn latest_two(&self, one: [Candidate; 2], other: [Candidate; 2]) -> [Candidate; 2] {
        let first = self.later(one[0], other[0]);
        let rest = |pair: [Candidate; 2]| select_unpredictable(pair[0].row == first.row, pair[1], pair[0]);
        [first, self.later(rest(one), rest(other))]
    }

    #[cold]
    fn break_tie(&self, one: Candidate, other: Candidate) -> Candidate {
        if one.row == NONE.row || other.row == NONE.row {
            return if one.row == NONE.row { other } else { one };
        }
        let ties = self.ties.get_or_init(|| {
            let columns = [self.rows.key()?, self.rows.inputs.clone()].concat();
            Comparison::new(&columns, &columns)
        });
        let (left, right, known) = (one.row as usize, other.row as usize, self.rows.known());
        let rest = || ties.as_ref().map_or(Ordering::Equal, |ties| ties.of(left, right));
        if known[left].cmp(&known[right]).then_with(rest).is_gt() { one } else { other }
    }
}

/// Compares rows of two sets of columns, column by column. Null is the least value.
struct Comparison(Vec<DynComparator>);

impl Comparison {
    fn new(left: &[ArrayRef], right: &[ArrayRef]) -> Result<Self, Error> {
        let columns = left.iter().zip(right).map(|(left, right)| make_comparator(left, right, SortOptions::default()));
        Ok(Self(columns.collect::<Result<_, _>>()?))
    }

    fn of(&self, left: usize, right: usize) -> Ordering {
        self.0.iter().map(|compare| compare(left, right)).find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    }
}
