//! Finds a column that has lost values.
//!
//! A storm cancels flights and blanks five columns of each, as every cancellation does. So a rise is no fault while
//! the gaps keep their usual company.

use super::Verdict;
use super::evidence::{Evidence, Symptom, about, percent, z_of_shares};
use super::history::History;
use super::usual::{Floors, KNOWN, Usual, median};
use crate::column::ColumnProfile;

const RISE: Floors = Floors { notice: 0.02, subtle: 0.035, gross: 0.07 };

pub(super) fn examine(column: &History, evidence: &mut Evidence) {
    let Some(usual) = Usual::of(column.batches.iter().map(|past| past.missing_share())) else { return };
    let (share, age) = (column.now.missing_share(), column.age_of(column.batches.len()));
    let change = usual.change(share);
    let mut verdict = RISE.grade(change.abs(), usual.wobble, age).min(Verdict::Unusual);
    if change >= RISE.subtle {
        let company = |at: usize| median(column.batches.iter().filter_map(|past| Some(past.company?[at].into())));
        let (with, without) = company(0).zip(company(1)).unwrap_or_default();
        let is_explained = |batch: &ColumnProfile| {
            let keeps_company = |now: [f32; 2]| f64::from(now[0]) - without >= 0.7 * (with - without);
            with - without >= 0.5 && batch.company.is_some_and(keeps_company) && batch.missing_share() < 0.9
        };
        let unexplained = |batch: &&ColumnProfile| match is_explained(batch) {
            true => batch.missing_share().min(usual.centre),
            false => batch.missing_share(),
        };
        // The share that a column often lacks moves with the mix of rows, and most of all near a half.
        let room = 1.0 + if age < KNOWN { 8.0 } else { 4.0 } * usual.centre * (1.0 - usual.centre);
        // An instrument that has gaps at all has them in spells.
        let has_spells = column.in_series && column.batches.iter().any(|past| past.missing > 0);
        let room = if has_spells { 6.0 * room } else { room };
        if let Some(alone) = Usual::of(column.batches.iter().map(unexplained)) {
            verdict = verdict.max(RISE.grade(alone.change(unexplained(&column.now)) / room, alone.wobble / room, age));
        }
    }
    evidence.test(Some(column.at), verdict, || {
        let rows = column.batches.iter().map(|past| past.rows as f64).sum();
        let (name, now, usually) = (column.name, percent(share), percent(usual.centre));
        Symptom {
            z: z_of_shares((share, column.now.rows as f64), (usual.centre, rows)),
            observed: share,
            expected: expected(column),
            diagnosis: format!("`{name}` is missing in {now} of rows, against {usually} usually"),
        }
    });
}

pub(super) fn expected(column: &History) -> String {
    match median(column.batches.iter().map(|past| past.missing_share())) {
        Some(usual) => format!("{} missing", about(usual)),
        None => "anything, since the column is new".to_owned(),
    }
}
