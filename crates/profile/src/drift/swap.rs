//! Finds values in the wrong place: two columns that look like each other's past, or one that has left its rows.

use super::Verdict;
use super::evidence::{Evidence, Symptom, about, percent, z_of_shares};
use super::history::{History, odds};
use super::usual::{KNOWN, SETTLED};
use crate::relations::BOND_ROWS;

/// The least distance from its own past at which a column has moved, once its habits are known.
const MOVED: f64 = 0.25;

pub(super) fn examine(columns: &[History], evidence: &mut Evidence) {
    let from = |now: &History, past: &History| past.distance_to(now.now);
    let far = |column: &History| if column.age() >= KNOWN { MOVED } else { 2.0 * MOVED };
    let moved: Vec<(&History, f64)> = columns
        .iter()
        .filter(|column| column.now.seen >= 20 && !column.past.is_empty())
        .map(|column| (column, from(column, column)))
        .filter(|(column, own)| *own >= far(column) && odds(*own) >= column.longest_step())
        .collect();
    for (a, own) in &moved {
        let fit = |(b, other): &(&History, f64)| {
            let (there, back) = (from(a, b), from(b, a));
            // Parts of a date pass through each other's values, and a young label may be one.
            let are_dates = match (a.is_label(), b.is_label()) {
                (true, true) => a.now.numbers.is_some(),
                (true, _) | (_, true) => a.now.numbers.is_some() && a.age().min(b.age()) < KNOWN,
                _ => false,
            };
            (a.at != b.at && !are_dates && fits(b, there, *own) && fits(a, back, *other)).then_some(there + back)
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
                expected: format!("{} like its past", about(1.0 - a.stride())),
                diagnosis: format!(
                    "`{first}` and `{second}` look swapped: `{}` is {own_fit} like its own past \
                     and {other_fit} like that of `{}`",
                    a.name, b.name
                ),
            }
        });
    }
}

/// Whether values that are `away` from their own column's past are at home, at `distance`, in that of `host`.
fn fits(host: &History, distance: f64, away: f64) -> bool {
    let is_steady = host.age() >= KNOWN && !host.is_restless() && !host.is_counter();
    // Numbers that wander are never close even to their own past, so it is enough to be much closer.
    let margin = if host.is_counter() { 1.5 } else { 10.0 };
    let farthest = if host.now.numbers.is_some() { 3.0 * odds(host.stride()).max(1.0) } else { 0.3 };
    is_steady && distance <= away / 2.0 || odds(distance) <= farthest.min(odds(away) / margin)
}

/// A column that has always moved with another no longer does, as when one is sorted or shifted by itself.
pub(super) fn shuffled(column: &History, evidence: &mut Evidence) {
    let bonds = column.past.iter().filter(|past| past.bond.is_some()).count();
    let Some(now) = column.now.bond.filter(|_| column.age_of(bonds) >= SETTLED) else { return };
    let Some(usual) = column.usual(|past| past.bond.map(f64::from)) else { return };
    let (now, name) = (f64::from(now), column.name);
    // A correlation of r means that two columns agree in (1 + r) / 2 of the rows.
    let (agreeing, rows) = (|r: f64| (1.0 + r) / 2.0, column.now.seen.min(BOND_ROWS as u32));
    let is_broken = usual.centre >= 0.5 && -usual.change(now) >= (0.6 * usual.centre).max(2.0 * usual.wobble);
    evidence.test(Some(column.at), if is_broken { Verdict::Fault } else { Verdict::Usual }, || Symptom {
        z: z_of_shares((agreeing(now), rows.into()), (agreeing(usual.centre), column.seen())),
        observed: now,
        expected: format!("a correlation of about {:.2}", usual.centre),
        diagnosis: format!(
            "`{name}` has a correlation of {now:.2} at most with other columns, against {:.2} usually: \
             is one out of step with its rows?",
            usual.centre
        ),
    });
}
