//! Finds text that is written in a new way: other letter case, padding or punctuation, or cut short.
//!
//! Copies of one value share its form, so the evidence is counted in distinct values.

use super::Verdict;
use super::evidence::{Evidence, Symptom, z_of_shares};
use super::history::History;
use super::usual::{Floors, KNOWN};
use crate::column::{ColumnProfile, Form, TRAITS};

/// For a trait that all values have had, or none.
const BROKEN_RULE: Floors = Floors { notice: 0.03, subtle: 0.1, gross: 0.1 };
const SHIFT: Floors = Floors { notice: 0.2, subtle: 0.4, gross: 0.6 };
const GUESS: &str = ": a change of format?";

pub(super) fn examine(column: &History, evidence: &mut Evidence) {
    let Some(now) = &column.now.form else { return };
    let usual = |measure: &dyn Fn(&Form) -> f32| column.usual(|past| Some(measure(past.form.as_ref()?).into()));
    let distinct = f64::from(column.now.distinct);
    let known: f64 = column.past.iter().map(|past| f64::from(past.distinct)).sum();
    let age = column.age();
    for (at, name) in TRAITS.iter().enumerate() {
        let Some(usual) = usual(&|form| form.traits[at]) else { return };
        let share = f64::from(now.traits[at]);
        let is_rule = usual.centre.min(1.0 - usual.centre) <= 0.01 && age >= KNOWN;
        let verdict = if is_rule { BROKEN_RULE } else { SHIFT }.grade(usual.change(share).abs(), usual.wobble, age);
        evidence.test(Some(column.at), verdict, || Symptom {
            z: z_of_shares((share, distinct), (usual.centre, known)),
            ..column.share_symptom(share, usual.centre, &format!("has {name}"), GUESS)
        });
    }

    let mut mean = |what: &str, measure: &dyn Fn(&Form) -> f32, is_fault: &dyn Fn(f64, f64) -> bool| {
        let Some(usual) = usual(measure).filter(|_| age >= KNOWN) else { return };
        let (now, name) = (f64::from(measure(now)), column.name);
        let change = usual.change(now);
        let is_fault = is_fault(change, usual.centre) && change.abs() >= 4.0 * usual.wobble;
        evidence.test(Some(column.at), if is_fault { Verdict::Fault } else { Verdict::Usual }, || Symptom {
            z: z_of_shares((1.0, distinct), (0.0, known)).min(distinct.sqrt() * 1.5),
            observed: now,
            expected: format!("about {:.1} {what}", usual.centre),
            diagnosis: format!("`{name}` has {now:.1} {what} a value, against {:.1} usually{GUESS}", usual.centre),
        });
    };
    mean("punctuation marks", &|form| form.punctuation, &|change, usual| change.abs() >= (usual / 6.0).max(0.8));
    // Numbers of one width, such as postcodes, need only lose a little: a spreadsheet takes their leading zeros.
    let width = |past: &&ColumnProfile| past.form.as_ref().filter(|form| form.is_number()).map(|form| form.length);
    let first = column.past.first().and_then(width).filter(|first| first.fract() == 0.0);
    let is_code = first.is_some() && column.past.iter().all(|past| width(past) == first);
    // Longer text is no fault: `order-999` is followed by `order-1000`.
    mean("bytes", &|form| form.length, &|change, usual| -change >= if is_code { 0.1 } else { (0.4 * usual).max(1.0) });
}
