//! Finds numbers that have changed their unit or their sign, in all of a batch or in a part.
//!
//! A unit moves the small values, the large ones and the spread together. A busy day or a counter does not.

use std::f64::consts::LN_10;

use super::Verdict;
use super::evidence::{Evidence, Symptom, factor, z_of_shares};
use super::history::{History, odds};
use super::usual::{Floors, KNOWN, SETTLED, Usual, median};
use super::values::STAND_IN;
use crate::column::{CATEGORIES, ColumnProfile, Numbers};

/// Logarithms of 1.25, 1.5 and 5.
const UNIT: Floors = Floors { notice: 0.223, subtle: 0.405, gross: 1.609 };
/// The logarithm of 80. A week's number falls 52-fold at New Year.
const UNIT_OF_LABEL: f64 = 4.382;
/// Logarithms of 5, 20 and 50.
const PART: Floors = Floors { notice: 1.609, subtle: 2.996, gross: 3.912 };
const NEGATIVE: Floors = Floors { notice: 0.02, subtle: 0.1, gross: 0.1 };
const ZERO: Floors = Floors { notice: 0.03, subtle: 0.06, gross: f64::INFINITY };

pub(super) fn examine(column: &History, evidence: &mut Evidence) {
    let Some(now) = &column.now.numbers else { return };
    if nonzero(column.now) >= 8.0 {
        unit(column, now, evidence);
        sign(column, now, evidence);
    }
    let is_measure = !column.is_label() && !column.is_counter();
    if is_measure && !now.serial {
        part(column, now, evidence);
        tail(column, now, evidence);
    }
    zeros(column, now, evidence);
    if is_measure {
        level(column, now, evidence);
    }
}

/// How many of the values seen are not zero.
fn nonzero(batch: &ColumnProfile) -> f64 {
    batch.numbers.as_ref().map_or(0.0, |numbers| f64::from(batch.seen) * f64::from(1.0 - numbers.zero))
}

/// The earlier batches that have a size.
fn sized<'a>(column: &History<'a>) -> Vec<&'a Numbers> {
    column.numbers().filter(|past| past.zero < 1.0).collect()
}

fn unit(column: &History, now: &Numbers, evidence: &mut Evidence) {
    let past = sized(column);
    let size = |numbers: &Numbers| f64::from(numbers.sizes[1] + numbers.sizes[2]) / 2.0;
    let Some(usual) = Usual::of(past.iter().map(|past| size(past))) else { return };
    let (change, age) = (usual.change(size(now)), column.age_of(past.len()));
    let moved = |measure: &dyn Fn(&Numbers) -> f64| {
        median(past.iter().map(|past| measure(past))).map_or(0.0, |usual| (measure(now) - usual) * change.signum())
    };
    let verdict = if change.abs() < UNIT.notice {
        Verdict::Usual
    } else if column.is_label() {
        // Until it has proved fixed it may number the sender, and only a power of ten is telling.
        let is_round = (change / LN_10 - (change / LN_10).round()).abs() < 0.01;
        let is_telling = usual.wobble == 0.0 && change.abs() >= UNIT_OF_LABEL && (age >= KNOWN || is_round);
        if is_telling { Verdict::Fault } else { Verdict::Usual }
    } else {
        // Where most values are equal there is no spread before or after: this is NaN, which `min` passes over.
        let spread = moved(&|numbers| numbers.spread().ln());
        let [small, middle, large] = [0, 1, 2].map(|at| moved(&|numbers| numbers.sizes[at].into()));
        let least = small.min(spread).min(middle).min(large);
        let is_even = age >= SETTLED && least >= 0.6 * change.abs() && change.abs() >= 3.0 * usual.wobble;
        match UNIT.grade(change.abs(), usual.wobble, age) {
            _ if are_ids(column, now, spread * change.signum()) => Verdict::Usual,
            // A counter's level says nothing unless its spread has moved as far, and that is very far.
            _ if column.is_counter() && least >= 2.0 * UNIT.gross && (spread - middle).abs() < 1.0 => Verdict::Fault,
            _ if column.is_counter() => Verdict::Usual,
            Verdict::Fault if least >= UNIT.gross || is_even => Verdict::Fault,
            // It may yet prove to be a counter.
            _ if age < KNOWN && spread < change.abs() / 2.0 => Verdict::Usual,
            verdict => verdict.min(Verdict::Unusual),
        }
    };
    evidence.test(Some(column.at), verdict, || {
        let width = |numbers: &Numbers| f64::from(numbers.sizes[2] - numbers.sizes[0]);
        let width = median(past.iter().map(|past| width(past))).unwrap_or(0.0).max(width(now));
        let seen: f64 = column.past.iter().map(|past| nonzero(past)).sum();
        // For a bell curve, the standard error of a median is half the width of the middle 80% over the root of n.
        let error = (width / 2.0).max(0.05) * (1.0 / nonzero(column.now) + 1.0 / seen).sqrt();
        let by = size(now) - usual.centre;
        let guess = if verdict == Verdict::Fault { ": a change of unit?" } else { "" };
        scaled(by, change.abs() / error, |times| format!("`{}` is about {times} its usual size{guess}", column.name))
    });
}

/// The numbers are ids still, though the logarithm of their spread has moved by `spread`: they run on without gaps,
/// or are a few of the old ones, or their spread has only followed the count of rows.
fn are_ids(column: &History, now: &Numbers, spread: f64) -> bool {
    let (were_serial, are_distinct) =
        (column.numbers().any(|past| past.serial), column.now.distinct >= column.now.seen);
    let rows = median(column.past.iter().map(|past| (column.now.rows as f64 / past.rows as f64).ln())).unwrap_or(0.0);
    let follows_rows = rows.abs() >= 1.0 && (spread - rows).abs() < 0.4;
    were_serial && (now.serial || are_distinct && spread < 0.0) || are_distinct && follows_rows
}

/// The symptom of a size whose logarithm has moved `by` so much.
fn scaled(by: f64, z: f64, diagnosis: impl FnOnce(String) -> String) -> Symptom {
    let by = by.clamp(-700.0, 700.0);
    let times = if by > 0.0 { format!("{} times", factor(by.exp())) } else { format!("1/{} of", factor((-by).exp())) };
    Symptom { z, observed: by.exp(), expected: "about 1 times the usual size".to_owned(), diagnosis: diagnosis(times) }
}

/// One sender among several has changed its unit, so that one end of the sizes has moved far.
fn part(column: &History, now: &Numbers, evidence: &mut Evidence) {
    let past = sized(column);
    for (at, share, end, way) in [(2, 0.1, "largest", 1.0), (3, 0.02, "largest", 1.0), (0, 0.1, "smallest", -1.0)] {
        let values = share * nonzero(column.now);
        let Some(usual) = Usual::of(past.iter().map(|past| past.sizes[at].into())).filter(|_| values >= 3.0) else {
            continue;
        };
        let (change, age) = (way * usual.change(now.sizes[at].into()), column.age_of(past.len()));
        let verdict = PART.grade(change, usual.wobble, age);
        // Values come near zero for many innocent reasons, such as a day without the usual offset.
        let is_sure = age >= KNOWN && (way > 0.0 || change >= PART.gross && !column.may_rest());
        evidence.test(Some(column.at), if is_sure { verdict } else { verdict.min(Verdict::Unusual) }, || {
            let z = z_of_shares((share, nonzero(column.now)), (0.0, column.seen()));
            scaled(f64::from(now.sizes[at]) - usual.centre, z, |times| {
                let (name, share) = (column.name, share * 100.0);
                format!("the {end} {share}% of `{name}` are about {times} their usual size: is a part in another unit?")
            })
        });
    }
}

/// All the numbers have moved far from where they always are, whatever their spread has done: Celsius to kelvins.
fn level(column: &History, now: &Numbers, evidence: &mut Evidence) {
    let has_range = column.now.distinct as usize > CATEGORIES && column.numbers().all(|past| !past.serial);
    if !has_range || column.age() < KNOWN || column.is_restless() {
        return;
    }
    let (gap, name) = (odds(column.distance_to(column.now)), column.name);
    let is_far = gap >= 3.0 && gap >= 3.0 * column.longest_step() && now.spread() > 0.0;
    evidence.test(Some(column.at), if is_far { Verdict::Fault } else { Verdict::Usual }, || Symptom {
        z: z_of_shares((1.0, column.now.seen.into()), (0.5, column.seen())),
        observed: gap,
        expected: "a move of less than its spread".to_owned(),
        diagnosis: format!("`{name}` has moved by {} times its spread: a change of unit or origin?", factor(gap)),
    });
}

/// A column that keeps to one side of zero has crossed it.
fn sign(column: &History, now: &Numbers, evidence: &mut Evidence) {
    let past = sized(column);
    let negative = |numbers: &Numbers| f64::from(numbers.negative / (1.0 - numbers.zero)).min(1.0);
    let Some(usual) = Usual::of(past.iter().map(|past| negative(past))) else { return };
    let (change, age) = (usual.change(negative(now)).abs(), column.age_of(past.len()));
    let is_one_sided = usual.centre.min(1.0 - usual.centre) + usual.wobble <= 0.02;
    // A temperature crosses zero by itself, but is small when it does.
    let size = median(past.iter().map(|past| past.sizes[1].into())).unwrap_or(0.0);
    let is_as_large = column.is_counter() || f64::from(now.sizes[1]) >= size - 1.0;
    let is_mirrored = change >= 0.9 && is_as_large && (age >= KNOWN || !column.is_label());
    let verdict = match NEGATIVE.grade(change, usual.wobble, age) {
        Verdict::Fault if is_mirrored || is_one_sided && age >= KNOWN && !column.is_restless() => Verdict::Fault,
        _ if change < 0.3 && !is_one_sided => Verdict::Usual,
        verdict => verdict.min(Verdict::Unusual),
    };
    evidence.test(Some(column.at), verdict, || {
        let guess = if is_mirrored { ": a change of sign?" } else { "" };
        let z = z_of_shares((negative(now), nonzero(column.now)), (usual.centre, column.seen()));
        Symptom { z, ..column.share_symptom(negative(now), usual.centre, "is negative", guess) }
    });
}

/// A column with both signs has its long tail on the wrong side.
fn tail(column: &History, now: &Numbers, evidence: &mut Evidence) {
    let lean = |numbers: &Numbers| {
        let [low, _, middle, _, high] = numbers.quantiles;
        (low < 0.0 && high > 0.0 && low < middle && middle < high).then(|| (high - middle).ln() - (middle - low).ln())
    };
    let Some(lean_now) = lean(now).filter(|_| column.now.seen >= 50 && column.age() >= KNOWN) else { return };
    let past: Vec<f64> = column.numbers().filter_map(lean).collect();
    let Some(usual) = median(past.iter().copied()).filter(|_| past.len() >= KNOWN) else { return };
    let strays = past.iter().filter(|lean| **lean * usual.signum() < 0.1).count();
    let is_flipped = usual.abs() >= 0.6 && strays <= past.len() / SETTLED && lean_now * usual.signum() <= -0.15;
    evidence.test(Some(column.at), if is_flipped { Verdict::Fault } else { Verdict::Usual }, || {
        let (side, other) = if lean_now < 0.0 { ("below", "above") } else { ("above", "below") };
        let (name, times) = (column.name, lean_now.abs().min(700.0).exp());
        Symptom {
            z: (lean_now - usual).abs() * f64::from(column.now.seen).sqrt() / 3.0,
            observed: times,
            expected: format!("a longer reach {other} the median"),
            diagnosis: format!(
                "`{name}` reaches {} times as far {side} its median as {other}, the reverse of usual: \
                 a change of sign?",
                factor(times)
            ),
        }
    });
}

/// Zero is what a failed lookup or conversion most often leaves, so less of it is a fault than of any other value.
fn zeros(column: &History, now: &Numbers, evidence: &mut Evidence) {
    let Some(usual) = column.usual(|past| Some(past.numbers.as_ref()?.zero.into())) else { return };
    let is_category = column.now.distinct as usize <= CATEGORIES && usual.centre > 0.0;
    if is_category || column.is_label() || usual.centre > 0.25 {
        return;
    }
    let verdict = ZERO.grade(usual.change(now.zero.into()), usual.wobble, column.age());
    // A reading that has come down to 0 by itself has small values too.
    let smallest = median(sized(column).iter().map(|past| past.sizes[0].into())).unwrap_or(0.0);
    let is_abrupt = now.zero >= 0.8 || now.zero >= 0.2 && f64::from(now.sizes[0]) >= smallest - 0.7;
    let is_sudden = is_abrupt && f64::from(now.zero) >= 15.0 * usual.wobble;
    let is_sure = is_sudden || !column.may_rest();
    evidence.test(Some(column.at), if is_sure { verdict } else { verdict.min(Verdict::Unusual) }, || {
        column.share_symptom(now.zero.into(), usual.centre, "is 0", STAND_IN)
    });
}
