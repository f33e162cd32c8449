//! Finds two columns that each look like the other's past and not like their own.

use super::Verdict;
use super::evidence::{Evidence, Symptom, percent};
use super::history::{History, distance};
use super::usual::{KNOWN, median};

/// The least distance from its own past at which a column has moved.
const MOVED: f64 = 0.25;

pub(super) fn examine(columns: &[History], evidence: &mut Evidence) {
    let from = |now: &History, past: &History| {
        median(past.past.iter().rev().take(3).rev().map(|past| distance(now.now, past))).unwrap_or(1.0)
    };
    let moved: Vec<(&History, f64)> = columns
        .iter()
        .filter(|column| column.now.seen >= 20 && !column.past.is_empty())
        .map(|column| (column, from(column, column)))
        .filter(|(column, own)| *own >= MOVED && *own >= 1.5 * column.stride())
        .collect();
    for (a, own) in &moved {
        let fit = |(b, other): &(&History, f64)| {
            let (there, back) = (from(a, b), from(b, a));
            // With no habits to go by, two columns that have both moved must fit much better to be a pair.
            let most = if a.age().min(b.age()) >= KNOWN { 0.5 } else { 0.25 };
            let are_labels = a.is_label() && b.is_label() && a.now.numbers.is_some();
            (a.at != b.at && !are_labels && there <= most * own && back <= most * other).then_some(there + back)
        };
        let partner = moved.iter().filter_map(|b| Some((b.0, fit(b)?))).min_by(|a, b| a.1.total_cmp(&b.1));
        let Some((b, _)) = partner else { continue };
        evidence.test(Some(a.at), Verdict::Fault, || {
            let (first, second) = if a.at < b.at { (a.name, b.name) } else { (b.name, a.name) };
            let (own_fit, other_fit) = (percent(1.0 - own), percent(1.0 - from(a, b)));
            Symptom {
                // Sampling moves a distance by about 1 over the root of n, and two columns have moved.
                z: own * (2.0 * f64::from(a.now.seen.min(b.now.seen))).sqrt() * 1.5,
                observed: 1.0 - own,
                expected: format!("{} like its past", super::about(1.0 - a.stride())),
                diagnosis: format!(
                    "`{first}` and `{second}` look swapped: `{}` is {own_fit} like its own past and {other_fit} like that of `{}`",
                    a.name, b.name
                ),
            }
        });
    }
}
