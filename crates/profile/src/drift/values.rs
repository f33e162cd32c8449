//! Finds a value that has taken over a column, appeared in it, or vanished from it.

use std::collections::BTreeMap;

use tidegate_core::words::excerpt;

use super::Verdict;
use super::evidence::{Evidence, Symptom, z_of_shares};
use super::history::History;
use super::usual::{Floors, KNOWN, Usual, wobble};
use crate::column::ColumnProfile;

/// As a part of the share that the value did not have.
const GAIN: Floors = Floors { notice: 0.1, subtle: 0.2, gross: 0.2 };
const NEW: Floors = Floors { notice: 0.02, subtle: 0.12, gross: 0.12 };
/// The least usual share of a category whose absence is a fault.
const COMMON: f64 = 0.07;

pub(super) fn examine(column: &History, evidence: &mut Evidence) {
    if column.now.seen < 10 || column.past.is_empty() {
        return;
    }
    if !column.now.private {
        let shares = Shares::of(column);
        respelt(column, &shares, evidence);
        if column.is_label() {
            label(column, &shares, evidence);
        } else if !column.is_restless() {
            mix(column, &shares, evidence);
        }
    }
    commonest(column, evidence);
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

    /// In how many batches the value was listed.
    fn listings(&self, value: &str) -> usize {
        self.0.get(value).map_or(0, |shares| shares.iter().filter(|share| **share > 0.0).count())
    }
}

fn listed(batch: &ColumnProfile, value: &str) -> Option<f64> {
    batch.values.iter().find(|(listed, _)| listed == value).map(|(_, share)| (*share).into())
}

fn is(value: &str) -> String {
    if value.is_empty() { "is empty text".to_owned() } else { format!("is `{}`", excerpt(value)) }
}

/// A known category in other letter case, padding or punctuation. This needs no habits, so it never waits.
fn respelt(column: &History, shares: &Shares, evidence: &mut Evidence) {
    let letters = |value: &str| value.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
    let is_known = |value: &str| shares.listings(value) > usize::from(column.past.len() >= KNOWN);
    for (value, share) in column.now.values.iter().filter(|(value, _)| column.now.form.is_some() && !is_known(value)) {
        let (share, plain) = (f64::from(*share), letters(value));
        // `A-` is not `A+` respelt: the old spelling must have made way, and digits move their point with meaning.
        let has_made_way = |old: &str| listed(column.now, old).is_none() || !value.ends_with(['+', '-']);
        let is_same = |old: &&&str| is_known(old) && letters(old) == plain && has_made_way(old);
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

/// A label may take any new value, as a month does. One that has never changed should not be mixed with another.
fn label(column: &History, shares: &Shares, evidence: &mut Evidence) {
    let fixed = shares.0.iter().find(|(_, shares)| shares.iter().filter(|share| **share < 0.98).count() <= 1);
    let Some((fixed, _)) = fixed.filter(|_| column.age() >= KNOWN) else { return };
    let Some((value, share)) = column.now.values.iter().find(|(value, _)| value != fixed) else { return };
    // A batch that spans midnight holds two days, or months or years. The later is never 0 or less, nor without digits.
    let is_calendar = |value: &str| match &column.now.numbers {
        Some(_) => value != "0" && !value.starts_with('-') || *fixed == "0" || *fixed == "23",
        None => value.contains(|letter: char| letter.is_ascii_digit()),
    };
    let is_mixed = listed(column.now, fixed).is_some();
    let verdict = NEW.grade((*share).into(), 0.0, column.age());
    let most = if is_mixed && !is_calendar(value) { Verdict::Fault } else { Verdict::Unusual };
    evidence.test(Some(column.at), verdict.min(most), || column.share_symptom((*share).into(), 0.0, &is(value), ""));
}

/// The shares of the values of a column whose batches are alike.
fn mix(column: &History, shares: &Shares, evidence: &mut Evidence) {
    let (now, age) = (column.now, column.age());
    let most = if age >= KNOWN { Verdict::Fault } else { Verdict::Unusual };
    // Where one value's share has swung, any other's may.
    let mut swings = vec![0.0; column.past.len()];
    let mut usuals = BTreeMap::new();
    for (value, shares) in &shares.0 {
        let at_most = || shares.iter().zip(&column.past).map(|(share, past)| share.max(past.unlisted.into()));
        let Some(usual) = Usual::of(at_most()) else { continue };
        swings.iter_mut().zip(at_most()).for_each(|(swing, share)| *swing = (share - usual.centre).abs().max(*swing));
        usuals.insert(*value, usual);
    }
    let swing = wobble(swings.into_iter());
    let Some(unlisted) = column.usual(|past| Some(past.unlisted.into())) else { return };

    for (value, share) in &now.values {
        let (share, usual) = (f64::from(*share), usuals.get(value.as_str()).unwrap_or(&unlisted));
        let (gain, room) = (usual.change(share), (1.0 - usual.centre).max(0.5));
        let is_new = shares.listings(value) <= usize::from(age >= KNOWN) && usual.centre < 0.03;
        let mut verdict = GAIN.grade(gain / room, swing / room, age);
        if is_new && now.numbers.is_none() {
            verdict = verdict.max(NEW.grade(gain, swing, age));
        }
        if gain >= (0.6 * usual.centre).max(usual.wobble).max(0.005) {
            verdict = verdict.max(Verdict::Unusual);
        }
        evidence.test(Some(column.at), verdict.min(most), || {
            let guess = if is_new { ": a new category, or a stand-in for missing values?" } else { "" };
            column
                .share_symptom(share, if is_new { 0.0 } else { usual.centre }, &is(value), guess)
                .no_surer_than(z_of_shares((share, now.seen.into()), (usual.centre, column.seen())))
        });
    }
    for (value, usual) in usuals.iter().filter(|(value, _)| 2 * shares.listings(value) > column.past.len()) {
        let share = listed(now, value).unwrap_or(now.unlisted.into());
        let loss = -usual.change(share);
        let lows = shares.0[value].iter().filter(|share| **share < usual.centre / 3.0).count();
        let is_gone = listed(now, value).is_none() && share <= usual.centre / 4.0 && usual.centre >= COMMON;
        let verdict = if is_gone && lows <= column.past.len() / 14 && now.numbers.is_none() {
            most
        } else if loss >= (usual.centre / 2.0).max(usual.wobble).max(0.02) {
            Verdict::Unusual
        } else {
            Verdict::Usual
        };
        evidence.test(Some(column.at), verdict, || {
            let mut symptom = column.share_symptom(share, usual.centre, &is(value), ": has a part not arrived?");
            if share > 0.0 && listed(now, value).is_none() {
                symptom.diagnosis.insert_str(0, "at most ");
            }
            symptom
        });
    }
}

/// One value, whichever it is, fills the column. This needs no values, so it guards private columns and ids too.
fn commonest(column: &History, evidence: &mut Evidence) {
    // The first of a value is no repeat, which matters in a small batch.
    let repeats = |batch: &ColumnProfile| {
        let seen = f64::from(batch.seen);
        (seen > 1.0).then(|| ((f64::from(batch.commonest) * seen - 1.0) / (seen - 1.0)).max(0.0))
    };
    let Some((now, usual)) = repeats(column.now).zip(column.usual(repeats)) else { return };
    let (gain, room) = (usual.change(now), (1.0 - usual.centre).max(0.5));
    let is_stuck = now == 1.0 && gain >= (1.5 * usual.wobble).max(0.07);
    let verdict = match column.age() {
        ..KNOWN => Verdict::Usual,
        _ if is_stuck => Verdict::Fault,
        age => GAIN.grade(gain / room, usual.wobble / room, age),
    };
    evidence.test(Some(column.at), verdict, || {
        let value = column.now.values.first().map_or(String::new(), |(value, _)| format!(", `{}`", excerpt(value)));
        let guess = if is_stuck { ": is it stuck?" } else { ": a stand-in for missing values?" };
        column
            .share_symptom(column.now.commonest.into(), usual.centre, &format!("is its commonest value{value}"), guess)
            .no_surer_than(z_of_shares((now, f64::from(column.now.seen) - 1.0), (usual.centre, column.seen())))
    });
}

impl Symptom {
    fn no_surer_than(self, z: f64) -> Self {
        Self { z: self.z.min(z), ..self }
    }
}
