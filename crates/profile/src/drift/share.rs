//! A share watched over runs. A jump is a fault or a notice by its size, and a creep is a notice.
//!
//! Invariant: it holds twenty pairs of counts at most.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::evidence::{Evidence, Finding, Symptom, Verdict, about, percent, z_of_counts, z_of_shares};
use super::push;
use super::usual::{KNOWN, SETTLED, Usual, median};

/// Of the observations that are no longer recent, every fifth is kept, to a total of six.
const THINNING: u64 = 5;
const OLDER: usize = 6;

/// A share watched over runs, such as the share of its input rows that a step keeps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Share {
    recent: VecDeque<Counts>,
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    older: VecDeque<Counts>,
    runs: u64,
}

/// A part and its whole, which is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Counts(u64, u64);

impl Share {
    /// The verdict on `what`, which is `part` of `whole` in this run. `None` before five observations, or if `whole`
    /// is 0. `part` may be the greater, as after a join that multiplies rows.
    pub fn judge(&self, what: &str, part: u64, whole: u64) -> Option<Finding> {
        let usual =
            median(self.recent.iter().map(Counts::share)).filter(|_| self.recent.len() >= KNOWN && whole > 0)?;
        let mut evidence = Evidence::default();
        self.examine(what, part, whole, &mut evidence);
        let found = evidence.weigh().remove(&None);
        Some(found.unwrap_or_else(|| Finding::usual(Counts(part, whole).share(), about(usual))))
    }

    /// Takes in a run that passed, or that a person accepted.
    pub fn admit(&mut self, part: u64, whole: u64) {
        if whole == 0 {
            return;
        }
        if self.recent.len() >= SETTLED && (self.runs - SETTLED as u64).is_multiple_of(THINNING) {
            push(&mut self.older, self.recent[0], OLDER);
        }
        push(&mut self.recent, Counts(part, whole), SETTLED);
        self.runs += 1;
    }

    pub(super) fn examine(&self, what: &str, part: u64, whole: u64, evidence: &mut Evidence) {
        if self.recent.len() < KNOWN || whole == 0 {
            return;
        }
        let all: Vec<Counts> = self.older.iter().chain(&self.recent).copied().chain([Counts(part, whole)]).collect();
        jump(what, &all, evidence);
        creep(what, &all, evidence);
        // In a table that only grows, the past dilutes whatever happens to the new rows.
        if let Some(added) = growth(&all) {
            let what = format!("among the new rows, {what}");
            jump(&what, &added, evidence);
            creep(&what, &added, evidence);
        }
    }
}

impl Counts {
    fn share(&self) -> f64 {
        self.0 as f64 / self.1 as f64
    }

    fn total(counts: &[Self]) -> Self {
        counts.iter().fold(Self(0, 0), |sum, more| Self(sum.0.saturating_add(more.0), sum.1.saturating_add(more.1)))
    }

    /// The standard errors between this share and one known from `rows` rows.
    fn z(&self, usual: f64, rows: u64) -> f64 {
        let (share, whole) = (self.share(), self.1 as f64);
        if share <= 1.0 && usual <= 1.0 {
            z_of_shares((share, whole), (usual, rows as f64))
        } else {
            // A row's partners come together, so the chance events are the rows of the input.
            z_of_counts(share / usual.max(1.0) * whole, usual.min(1.0) * whole)
        }
    }

    /// The whole has moved and the part has followed only some of the way, if at all, as an aggregate's does.
    fn lags(&self, part: f64, whole: f64) -> bool {
        let (proportional, slack) = (part * self.1 as f64 / whole, 2.0 * part.sqrt());
        let is_between = (proportional.min(part - slack)..=proportional.max(part + slack)).contains(&(self.0 as f64));
        is_between && (self.1 as f64 / whole).ln().abs() > 0.05
    }
}

/// What each run added, if the part has grown in step with a growing whole.
fn growth(all: &[Counts]) -> Option<Vec<Counts>> {
    let step = |pair: &[Counts]| Some(Counts(pair[1].0.checked_sub(pair[0].0)?, pair[1].1.checked_sub(pair[0].1)?));
    let mut added: Vec<Counts> = all.windows(2).map(step).collect::<Option<_>>()?;
    let is_new = added.last()?.1 > 0;
    added.retain(|added| added.1 > 0);
    let (past, level) = (&added[..added.len().checked_sub(1)?], all[all.len() - 2].share());
    let is_in_step = median(past.iter().rev().take(3).map(Counts::share))? >= level - (0.05 * level).max(0.01);
    (is_new && is_in_step && past.len() + 1 >= KNOWN).then_some(added)
}

/// How grave a move from one share to another is, by its size alone.
fn grade(from: f64, to: f64) -> Verdict {
    let points = (to - from).abs() / from.max(1.0);
    // Near 0 or 1 a few points multiply the rows that are kept, or those that are lost.
    let odds = |share: f64| share / (1.0 - share);
    let times = if from.max(to) <= 1.0 { (odds(to) / odds(from)).ln().abs().exp() } else { 1.0 };
    if points >= 0.15 || points >= 0.05 && times >= 4.0 || to < from / 10.0 {
        Verdict::Fault
    } else if points >= 0.05 || points >= 0.015 && times >= 1.7 {
        Verdict::Unusual
    } else {
        Verdict::Usual
    }
}

/// The last of `all` against the recent ones before it.
fn jump(what: &str, all: &[Counts], evidence: &mut Evidence) {
    let Some((now, past)) = all[all.len().saturating_sub(SETTLED + 1)..].split_last() else { return };
    let Some(usual) = Usual::of(past.iter().map(Counts::share)) else { return };
    let typical = |count: fn(&Counts) -> u64| median(past.iter().rev().take(3).map(|past| count(past) as f64));
    let Some((part, whole)) = typical(|past| past.0).zip(typical(|past| past.1)) else { return };
    let change = usual.change(now.share());
    let most = match change.abs() {
        _ if now.lags(part, whole) => Verdict::Usual,
        change if change > 2.0 * usual.wobble => Verdict::Fault,
        change if change > usual.wobble => Verdict::Unusual,
        _ => Verdict::Usual,
    };
    evidence.test(None, grade(now.share() - change, now.share()).min(most), || Symptom {
        z: now.z(usual.centre, Counts::total(past).1),
        observed: now.share(),
        expected: about(usual.centre),
        diagnosis: format!("{what} is {}, against {} usually", percent(now.share()), percent(usual.centre)),
    });
}

/// The last three of `all` against the first three.
fn creep(what: &str, all: &[Counts], evidence: &mut Evidence) {
    if all.len() < 2 * KNOWN {
        return;
    }
    let (early, late) = (&all[..3], &all[all.len() - 3..]);
    let level = |counts: &[Counts]| median(counts.iter().map(Counts::share)).unwrap_or(0.0);
    let (from, to, now) = (level(early), level(late), late[2].share());
    let (early, late) = (Counts::total(early), Counts::total(late));
    // A creep is many small steps one way: far more than any one of them, and all that lies between is on the way.
    let step = median(all.windows(2).map(|pair| (pair[1].share() - pair[0].share()).abs())).unwrap_or(0.0);
    let half = all.len() / 2;
    let is_steady = (level(&all[half..]) - level(&all[..half])) / (to - from) >= 0.2 && (to - from).abs() >= 4.0 * step;
    // Groups fill up as rows come, so an aggregate's share sinks. What kept nearly all of a like input is a filter.
    let is_filter = (0.9..=1.0).contains(&from) && late.1 / 2 < early.1;
    let is_aggregate = late.lags(early.0 as f64, early.1 as f64) && !is_filter;
    let verdict = if is_steady && !is_aggregate { grade(from, to).min(grade(from, now)) } else { Verdict::Usual };
    evidence.test(None, verdict.min(Verdict::Unusual), || Symptom {
        z: late.z(early.share(), early.1),
        observed: now,
        expected: about(from),
        diagnosis: format!("{what} has crept from {} to {}", percent(from), percent(now)),
    });
}
