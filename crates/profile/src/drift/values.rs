//! Finds a value that has taken over a column, appeared in it, or vanished from it.

use std::collections::BTreeMap;

use tidegate_core::words::excerpt;

use super::Verdict;
use super::evidence::{Evidence, Symptom, z_of_shares};
use super::history::History;
use super::usual::{Floors, KNOWN, SETTLED, Usual, wobble};
use crate::column::{CATEGORIES, ColumnProfile};

const GAIN: Floors = Floors { notice: 0.1, subtle: 0.2, gross: 0.2 };
const NEW: Floors = Floors { notice: 0.02, subtle: 0.12, gross: 0.12 };
/// The least usual share of a category whose absence is a fault.
const COMMON: f64 = 0.07;
/// Fewer values than this have no shares worth the name.
const LEAST_SEEN: u32 = 10;
pub(super) const STAND_IN: &str = ": a stand-in for missing values?";

pub(super) fn examine(column: &History, evidence: &mut Evidence) {
    if column.now.seen < LEAST_SEEN || column.past.is_empty() {
        return;
    }
    if !column.now.private {
        let shares = Shares::of(column);
        respelt(column, &shares, evidence);
        alien(column, evidence);
        if column.is_label() {
            label(column, &shares, evidence);
        } else if !column.is_restless()
            && !column.is_counter()
            && let Some(mix) = Mix::of(column, &shares)
        {
            mix.examine(column, evidence);
        }
    }
    if !column.may_rest() && (column.now.commonest < 1.0 || column.age() >= KNOWN) {
        let most = if column.age() >= KNOWN { Verdict::Fault } else { Verdict::Unusual };
        commonest(column, STAND_IN, evidence, |gain, usual| {
            grade_gain(gain, usual.centre, usual.wobble, column.age()).min(most)
        });
    }
}

/// The share of each listed value in each earlier batch; 0 where it was not listed.
struct Shares<'a>(BTreeMap<&'a str, Vec<f64>>);

impl<'a> Shares<'a> {
    fn of(column: &History<'a>) -> Self {
        let mut shares: foldhash::HashMap<&str, Vec<f64>> = foldhash::HashMap::default();
        for (at, past) in column.past.iter().enumerate() {
            for (value, share) in &past.values {
                shares.entry(value).or_insert_with(|| vec![0.0; column.past.len()])[at] = (*share).into();
            }
        }
        Self(shares.into_iter().collect())
    }

    /// Once there are habits, a value that one batch had is still new: that batch may be an accepted fault.
    fn is_known(&self, value: &str) -> bool {
        self.0.get(value).is_some_and(|shares| self.listings(value) > usize::from(shares.len() >= KNOWN))
    }

    /// In how many batches the value was listed.
    fn listings(&self, value: &str) -> usize {
        self.0.get(value).map_or(0, |shares| shares.iter().filter(|share| **share > 0.0).count())
    }
}

fn is(value: &str) -> String {
    if value.is_empty() { "is empty text".to_owned() } else { format!("is `{}`", excerpt(value)) }
}

/// A known category in other letter case, padding or punctuation. This needs no habits, so it never waits.
fn respelt(column: &History, shares: &Shares, evidence: &mut Evidence) {
    let letters = |value: &str| value.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
    let is_new = |(value, _): &&(String, f32)| column.now.form.is_some() && !shares.is_known(value);
    for (value, share) in column.now.values.iter().filter(is_new) {
        let (share, plain) = (f64::from(*share), letters(value));
        // `A-` beside `A+` is another grade, and `-5` is not `5` respelt.
        let is_grade = |old: &str| value.ends_with(['+', '-']) && column.now.share_of(old).is_some();
        let is_same = |old: &&&str| shares.is_known(old) && letters(old) == plain && !is_grade(old);
        if share >= NEW.gross
            && plain.contains(char::is_alphabetic)
            && let Some(old) = shares.0.keys().find(is_same)
        {
            evidence.test(Some(column.at), Verdict::Fault, || {
                column.share_symptom(share, 0.0, &is(value), &format!(": a new spelling of `{}`?", excerpt(old)))
            });
        }
    }
}

/// A number far outside all that has been seen fills many rows, as -999 does. The rest are as they were.
fn alien(column: &History, evidence: &mut Evidence) {
    let Some(now) = column.now.numbers.as_ref().filter(|_| column.age() >= KNOWN && !column.is_label()) else { return };
    let second = |mut ends: Vec<f64>| *ends.select_nth_unstable_by(1, f64::total_cmp).1;
    let low = second(column.numbers().map(|past| past.quantiles[0]).collect());
    let high = -second(column.numbers().map(|past| -past.quantiles[4]).collect());
    let is_far = |number: f64| high > low && (low - number).max(number - high) > 2.0 * (high - low);
    let is_alien = |(value, share): &&(String, f32)| f64::from(*share) >= NEW.gross && value.parse().is_ok_and(is_far);
    let rest_is_usual = !now.quantiles.into_iter().all(is_far);
    if let Some((value, share)) = column.now.values.iter().find(is_alien).filter(|_| rest_is_usual) {
        let symptom = || column.share_symptom((*share).into(), 0.0, &is(value), STAND_IN);
        evidence.test(Some(column.at), Verdict::Fault, symptom);
    }
}

/// A label may take any new value. One that has never changed should not be mixed with another.
fn label(column: &History, shares: &Shares, evidence: &mut Evidence) {
    let lapses = |shares: &[f64]| shares.iter().filter(|share| **share < 0.98).count();
    let fixed = shares.0.iter().find(|(_, shares)| lapses(shares) <= usize::from(shares.len() >= KNOWN));
    let Some((fixed, _)) = fixed else { return };
    let Some((value, share)) = column.now.values.iter().find(|(value, _)| value != fixed) else { return };
    // The parts of a date change by themselves, and a batch that spans midnight holds two of each.
    let is_calendar = match (value.parse::<f64>(), fixed.parse::<f64>()) {
        (Ok(new), Ok(old)) if column.now.numbers.is_some() => old >= 1.0 && new >= 1.0 && (new > old || new == 1.0),
        _ => [value, *fixed].iter().all(|text| text.contains(|letter: char| letter.is_ascii_digit())),
    };
    let most = match (column.now.share_of(fixed).is_some(), column.age() >= KNOWN) {
        _ if is_calendar => Verdict::Usual,
        (true, true) => Verdict::Fault,
        (false, false) => Verdict::Usual,
        _ => Verdict::Unusual,
    };
    let verdict = NEW.grade((*share).into(), 0.0, column.age()).min(most);
    evidence.test(Some(column.at), verdict, || column.share_symptom((*share).into(), 0.0, &is(value), ""));
}

/// What is usual for the share of each value, in a column whose batches are alike.
struct Mix<'a> {
    shares: &'a Shares<'a>,
    /// Of the values that are often listed, and of any other.
    usuals: BTreeMap<&'a str, Usual>,
    unlisted: Usual,
    /// The wobble of whichever share moved most in each batch: where one value's has swung, any other's may.
    swing: f64,
    /// The wobble of the largest share that a newcomer took in each batch.
    arrival: f64,
    /// The gravest verdict that the column's habits can support.
    most: Verdict,
}

impl<'a> Mix<'a> {
    fn of(column: &History, shares: &'a Shares<'a>) -> Option<Self> {
        let unlisted = column.usual(|past| Some(past.unlisted.into()))?;
        let (mut swings, mut arrivals) = (vec![0.0; column.past.len()], vec![0.0; column.past.len()]);
        let mut usuals = BTreeMap::new();
        for (value, past) in &shares.0 {
            let at_most = || past.iter().zip(&column.past).map(|(share, past)| share.max(past.unlisted.into()));
            let usual = if 3 * shares.listings(value) >= past.len() { Usual::of(at_most()) } else { None };
            let centre = usual.as_ref().unwrap_or(&unlisted).centre;
            swings.iter_mut().zip(at_most()).for_each(|(swing, share)| *swing = (share - centre).abs().max(*swing));
            if let Some(first @ 1..) = past.iter().position(|share| *share > 0.0) {
                arrivals[first] = past[first].max(arrivals[first]);
            }
            usuals.extend(usual.map(|usual| (*value, usual)));
        }
        let (swing, arrival) = (wobble(swings.into_iter()), wobble(arrivals.into_iter()));
        let most = if column.age() >= KNOWN && !column.may_rest() { Verdict::Fault } else { Verdict::Unusual };
        Some(Self { shares, usuals, unlisted, swing, arrival, most })
    }

    /// A newcomer explains a loss, and a loss explains the gains of the rest.
    fn examine(&self, column: &History, evidence: &mut Evidence) {
        let is_new = |(value, _): &&(String, f32)| !self.shares.is_known(value);
        let (new, known): (Vec<_>, Vec<_>) = column.now.values.iter().partition(is_new);
        new.into_iter().for_each(|(value, share)| self.gain(column, value, (*share).into(), evidence));
        self.usuals.iter().for_each(|(value, usual)| self.loss(column, value, usual, evidence));
        known.into_iter().for_each(|(value, share)| self.gain(column, value, (*share).into(), evidence));
    }

    fn gain(&self, column: &History, value: &str, share: f64, evidence: &mut Evidence) {
        let (now, age) = (column.now, column.age());
        let (usual, wobble) =
            self.usuals.get(value).map_or((&self.unlisted, self.arrival), |usual| (usual, usual.wobble));
        let gain = usual.change(share);
        let is_new = now.numbers.is_none() && !self.shares.is_known(value) && share >= 4.0 * usual.centre;
        let mut verdict = grade_gain(gain, usual.centre, self.swing, age);
        if is_new {
            verdict = verdict.max(NEW.grade(gain, self.arrival.max(self.swing / 2.0), age));
        }
        // A share that has doubled is often measured at less.
        let is_category = now.numbers.is_none() || now.distinct as usize <= CATEGORIES && !column.may_rest();
        if is_category && gain >= (0.6 * usual.centre).max(wobble).max(0.005) {
            verdict = verdict.max(Verdict::Unusual);
        }
        evidence.test(Some(column.at), verdict.min(self.most), || {
            let symptom = column.share_symptom(share, usual.centre, &is(value), "");
            let guess = ": a new category, or a stand-in for missing values?";
            if is_new {
                Symptom { z: symptom.z, ..column.share_symptom(share, 0.0, &is(value), guess) }
            } else {
                symptom
            }
        });
    }

    fn loss(&self, column: &History, value: &str, usual: &Usual, evidence: &mut Evidence) {
        let (listed, batches) = (column.now.share_of(value), column.past.len());
        if 2 * self.shares.listings(value) <= batches {
            return;
        }
        let share = listed.unwrap_or(column.now.unlisted.into());
        let lapses = self.shares.0[value].iter().filter(|share| **share < usual.centre / 3.0).count();
        let is_gone = listed.is_none() && share <= usual.centre / 4.0 && usual.centre >= COMMON;
        let verdict = if is_gone && lapses <= batches / SETTLED && column.now.numbers.is_none() {
            self.most
        } else if -usual.change(share) >= (usual.centre / 2.0).max(usual.wobble).max(0.02) {
            Verdict::Unusual
        } else {
            Verdict::Usual
        };
        evidence.test(Some(column.at), verdict, || {
            let guess = if is_gone { ": has a part not arrived?" } else { "" };
            let mut symptom = column.share_symptom(share, usual.centre, &is(value), guess);
            if share > 0.0 && listed.is_none() {
                symptom.diagnosis.insert_str(0, "at most ");
            }
            symptom
        });
    }
}

/// A gain counts as a part of the share that the value did not have, but is a fault only from 16 points.
fn grade_gain(gain: f64, usual: f64, wobble: f64, age: usize) -> Verdict {
    let room = (1.0 - usual).max(0.8);
    GAIN.grade(gain / room, wobble / room, age)
}

/// Every value is the same. It waits, since after a load of history the first daily batch has one day in it.
pub(super) fn stuck(column: &History, evidence: &mut Evidence) {
    if column.now.commonest == 1.0 && column.age() >= KNOWN {
        commonest(column, ": is it stuck?", evidence, |gain, usual| {
            if gain >= (1.5 * usual.wobble).max(0.07) { Verdict::Fault } else { Verdict::Usual }
        });
    }
}

/// Tests the share of the commonest value, whichever it is. This needs no values, so it guards private columns too.
fn commonest(column: &History, guess: &str, evidence: &mut Evidence, grade: impl Fn(f64, &Usual) -> Verdict) {
    // The first of a value is no repeat, which matters in a small batch.
    let repeats = |batch: &ColumnProfile| {
        let seen = f64::from(batch.seen);
        (seen > 1.0).then(|| ((f64::from(batch.commonest) * seen - 1.0) / (seen - 1.0)).max(0.0))
    };
    let Some((now, usual)) = repeats(column.now).zip(column.usual(repeats)) else { return };
    let verdict = if column.now.seen >= LEAST_SEEN { grade(usual.change(now), &usual) } else { Verdict::Usual };
    evidence.test(Some(column.at), verdict, || {
        let value = column.now.values.first().map_or(String::new(), |(value, _)| format!(", `{}`", excerpt(value)));
        let what = format!("is its commonest value{value}");
        Symptom {
            z: z_of_shares((now, f64::from(column.now.seen) - 1.0), (usual.centre, column.seen())),
            ..column.share_symptom(column.now.commonest.into(), usual.centre, &what, guess)
        }
    });
}
