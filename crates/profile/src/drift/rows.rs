//! Finds a batch that has too few rows or too many, holds copies of its rows, or has come before.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use tidegate_core::words::{counted, number, printable};

use super::Verdict;
use super::evidence::{Evidence, Symptom, about, percent, z_of_counts, z_of_shares};
use super::usual::{Floors, KNOWN, SETTLED, Usual};
use crate::profile::RowsProfile;

const WEEK: usize = 7;
const DUPLICATES: Floors = Floors { notice: 0.02, subtle: 0.05, gross: 0.2 };

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Batch {
    pub name: String,
    pub rows: RowsProfile,
}

/// A batch's row count beside the usual one, as logarithms.
pub(super) struct Count {
    rows: u64,
    usual: Option<Usual>,
    age: usize,
    /// No earlier count is a quarter more than another.
    is_even: bool,
}

impl Count {
    pub fn new(rows: u64, past: &VecDeque<u64>) -> Self {
        let usual = Usual::of(past.iter().map(|rows| (*rows as f64).ln_1p()));
        let is_even = past.iter().min().zip(past.iter().max()).is_some_and(|(least, most)| most - least <= least / 4);
        Self { rows, usual, age: past.len(), is_even }
    }

    pub fn is_under(&self, share_of_usual: f64) -> bool {
        (self.rows as f64) < share_of_usual * self.usual_rows() as f64
    }

    pub fn expected(&self) -> String {
        format!("about {}", counted(self.usual_rows(), "row"))
    }

    /// A batch that `looks_back` holds corrections, which are as many as they are.
    pub fn examine(&self, looks_back: bool, evidence: &mut Evidence) {
        let Some(usual) = &self.usual else { return };
        let change = usual.change((self.rows as f64).ln_1p());
        // The second batch may be the first after a load of history, and the sixth may be the first Saturday.
        let times: Option<f64> = match self.age {
            _ if looks_back || self.usual_rows() < 20 => None,
            // Small batches may be hours, of which the night's have yet to come.
            ..24 if self.usual_rows() < 100 => None,
            ..3 => None,
            3..WEEK => (self.is_even || self.age >= KNOWN && change < 0.0).then_some(9.0),
            // Where sizes often halve or double, a large batch means nothing and a small one little.
            _ if usual.wobble >= 2f64.ln() => (change < 0.0).then_some(9.0),
            _ if change > 0.0 => Some(9.0),
            WEEK..SETTLED => Some(3.0),
            SETTLED.. => Some(1.75),
        };
        let fault = times.map_or(f64::INFINITY, f64::ln);
        let floors = Floors { notice: 1.4f64.ln(), subtle: fault, gross: fault };
        evidence.test(None, floors.grade(change.abs(), usual.wobble, self.age), || {
            let (rows, usually) = (counted(self.rows, "row"), number(self.usual_rows()));
            let guess = match change < 0.0 {
                true if looks_back => ": corrections to earlier rows?",
                true if self.age >= 3 => ": has a part not arrived?",
                _ => "",
            };
            Symptom {
                z: z_of_counts(self.rows as f64, self.usual_rows() as f64),
                observed: self.rows as f64,
                expected: self.expected(),
                diagnosis: format!("this batch has {rows}, against {usually} usually{guess}"),
            }
        });
    }

    fn usual_rows(&self) -> u64 {
        self.usual.as_ref().map_or(0, |usual| usual.centre.exp_m1().round() as u64)
    }
}

pub(super) fn duplicates(now: &RowsProfile, past: &VecDeque<Batch>, evidence: &mut Evidence) {
    // Rows are equal by chance more often in a larger batch, even if the pairs compared so far happened to show none.
    let pairs: f64 = past.iter().map(|past| past.rows.count as f64 * f64::from(past.rows.seen)).sum();
    let by_chance = |past: &Batch| {
        let unlike = f64::from(1.0 - past.rows.duplicates).powf((now.count as f64 / past.rows.count as f64).max(1.0));
        1.0 - unlike.min((-(now.count as f64) / pairs).exp())
    };
    let Some(usual) = Usual::of(past.iter().map(by_chance)) else { return };
    let share = f64::from(now.duplicates);
    let verdict = DUPLICATES.grade(usual.change(share) / (1.0 + 4.0 * usual.centre), usual.wobble, past.len());
    evidence.test(None, verdict, || {
        let seen = past.iter().map(|past| f64::from(past.rows.seen)).sum();
        let usually = Usual::of(past.iter().map(|past| past.rows.duplicates.into())).map_or(0.0, |usual| usual.centre);
        Symptom {
            z: z_of_shares((share, now.seen.into()), (usual.centre, seen)),
            observed: share,
            expected: format!("{} duplicates", about(usually)),
            diagnosis: format!(
                "{} of the rows are copies of others, against {} usually: were rows sent twice?",
                percent(share),
                percent(usually)
            ),
        }
    });
}

pub(super) fn replay(
    name: &str,
    now: &RowsProfile,
    past: &VecDeque<Batch>,
    is_harmless: bool,
    evidence: &mut Evidence,
) {
    let others = past.iter().enumerate().filter(|(_, past)| past.name != name);
    let likest = others.map(|(at, past)| (at, overlap(now, &past.rows))).max_by(|a, b| a.1.total_cmp(&b.1));
    let Some((at, share)) = likest.filter(|(_, share)| *share >= 0.5) else { return };
    // Snapshots, and tables with few possible rows, are always much like the batch before.
    let pairs = past.iter().zip(past.iter().skip(1)).filter(|(a, b)| a.name != b.name);
    let Some(usual) = Usual::of(pairs.map(|(a, b)| overlap(&b.rows, &a.rows))) else { return };
    let is_correction = past.iter().any(|past| past.name == name && overlap(now, &past.rows) >= share);
    let verdict = if is_correction || usual.centre + usual.wobble >= 0.3 {
        Verdict::Usual
    } else if share >= 0.9 && past.len() >= KNOWN && !is_harmless {
        Verdict::Fault
    } else {
        Verdict::Unusual
    };
    evidence.test(None, verdict, || {
        let which = if at + 1 == past.len() { "the last" } else { "an earlier one" };
        let (marks, earlier) = (now.marks.len() as f64, printable(&past[at].name));
        let known = past.iter().map(|past| past.rows.marks.len() as f64).sum();
        Symptom {
            z: if marks < 8.0 { 0.0 } else { z_of_shares((share, marks), (usual.centre, known)) },
            observed: share,
            expected: format!("{} of rows seen before", about(usual.centre)),
            diagnosis: format!("this batch repeats {which}: about {} of its rows were in `{earlier}`", percent(share)),
        }
    });
}

/// The share of a batch's marks that an earlier batch has too.
pub(super) fn overlap(now: &RowsProfile, earlier: &RowsProfile) -> f64 {
    let shared = now.marks.iter().filter(|mark| earlier.marks.binary_search(mark).is_ok()).count();
    shared as f64 / now.marks.len().max(1) as f64
}
