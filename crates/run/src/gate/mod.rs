//! The gate: judges each batch, and then the table as it would be.
//!
//! Invariant: every check is reported, passes too, and no value of a private column is in anything that it says.

mod batch;
pub(crate) mod distribution;
mod drift;
pub(crate) mod evidence;
mod inspect;
mod keys;
mod measured;
mod pattern;
mod pushed;
mod recheck;
mod rejected;
mod rules;
mod samples;
mod sent;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use tidegate_core::words::{counted, number};
use tidegate_core::{Column, Digest};
use tidegate_project::{Check, Severity};
use tidegate_store::{Checked, Ledger, Lot, Outcome, Piece, Ruling, Stopped};

pub(crate) use self::batch::{Batch, measured};
pub(crate) use self::drift::{Watch, is_profiled};
pub(crate) use self::inspect::{Failing, Inspector, Tally};
pub(crate) use self::measured::without_nans;
pub(crate) use self::pushed::RowChecks;
pub(crate) use self::recheck::is_per_batch;
use self::rules::absence;
pub(crate) use self::sent::Sent;
pub(crate) use self::table::{freshness, looks_again};
use crate::Error;
use crate::job::Job;

/// Why a row is in `rejected.ASSET`.
pub(crate) const FAILED_CHECKS: &str = "failed_checks";

/// Things that a person can set aside, with their names.
pub(crate) type Parts = BTreeMap<Digest, String>;

pub(crate) struct Gate<'a> {
    job: &'a Job<'a>,
    pub columns: &'a [Column],
    pub private: &'a BTreeSet<String>,
    /// Other columns, in which a stopped batch may have private values.
    suspects: BTreeSet<String>,
    pub lineage: crate::private::Lineage,
    /// Each batch's label and rows.
    judged: Vec<(String, Vec<Piece>)>,
    reviews: BTreeMap<Digest, Ruling>,
    pub watch: Watch,
    pub checks: Vec<Checked>,
    pub stopped: Vec<Stopped>,
    /// The failing rows that each look at the table found.
    rejected: Vec<Vec<Piece>>,
    /// Stopped batches with no failing row: the checks that they failed, and their pieces.
    unexplained: Vec<(String, Vec<Piece>)>,
    /// What a person would set aside to be rid of each new lot.
    parts: BTreeMap<Lot, Parts>,
    /// The greatest value of each watched column among the new rows.
    pub brought: BTreeMap<String, i64>,
    /// The rows are new here, but the ledger's `proven` checks hold for them.
    pub trusts_proofs: bool,
}

impl<'a> Gate<'a> {
    pub fn new(
        job: &'a Job<'a>,
        columns: &'a [Column],
        private: &'a BTreeSet<String>,
        ledger: &Ledger,
    ) -> crate::Result<Self> {
        let (reviews, watch) = (ledger.reviews.clone(), Watch::load(job, ledger, private)?);
        let (checks, stopped, rejected, unexplained) = Default::default();
        Ok(Self {
            job,
            columns,
            private,
            suspects: BTreeSet::new(),
            lineage: ledger.notes.lineage.clone(),
            judged: Vec::new(),
            reviews,
            watch,
            checks,
            stopped,
            rejected,
            unexplained,
            parts: BTreeMap::new(),
            brought: BTreeMap::new(),
            trusts_proofs: false,
        })
    }

    /// Records one batch's checks, excusing what a person has accepted, and says whether the batch passes.
    pub fn conclude(&mut self, batch: &str, fingerprint: Digest, parts: Parts, mut checks: Vec<Checked>) -> bool {
        let fingerprint = Digest::of(&(batch, fingerprint));
        for check in &mut checks {
            batch.clone_into(&mut check.batch);
            let excused = matches!(self.reviews.get(&fingerprint), Some(Ruling::Accepted { checks, .. }) if checks.contains(&check.name));
            if excused && check.outcome == Outcome::Fail && !check.is_final {
                (check.outcome, check.accepted) = (Outcome::Notice, true);
            }
        }
        let failed = || checks.iter().filter(|check| check.outcome == Outcome::Fail);
        let passes = failed().next().is_none();
        if !passes {
            let final_check = failed().find(|check| check.is_final).map(|check| check.name.clone());
            let failed = failed().map(|check| check.name.clone()).collect();
            self.stopped.push(Stopped { batch: batch.to_owned(), fingerprint, failed, final_check, parts });
            self.suspect(&mut checks);
        }
        self.checks.extend(checks);
        passes
    }

    /// When a private column is not as it was, its values may be in another of its type that is at fault too.
    fn suspect(&mut self, checks: &mut [Checked]) {
        let is_odd = |prefix: String| {
            checks.iter().any(|check| check.outcome != Outcome::Pass && check.name.starts_with(&prefix))
        };
        let (private, public): (Vec<&Column>, Vec<_>) =
            self.columns.iter().partition(|column| self.private.contains(&column.name));
        let moved = Vec::from_iter(private.into_iter().filter(|column| is_odd(format!("{}.drift", column.name))));
        let is_suspect = |column: &&Column| {
            moved.iter().any(|moved| moved.kind == column.kind) && is_odd(format!("{}.", column.name))
        };
        for Column { name, .. } in Vec::from_iter(public.into_iter().filter(is_suspect)) {
            for check in checks.iter_mut().filter(|check| check.outcome != Outcome::Pass) {
                check.example.take_if(|example| example.contains(&format!("{name}=")));
                // A diagnosis may quote new values, but that of a swap names only the columns.
                let is_swap = |said: &String| moved.iter().any(|moved| said.contains(&format!("`{}`", moved.name)));
                if check.name == format!("{name}.drift") && !check.message.as_ref().is_some_and(is_swap) {
                    check.message =
                        Some(format!("`{name}` is not as usual, and may hold the values of `{}`", moved[0].name));
                }
            }
            self.suspects.insert(name.clone());
        }
    }

    fn is_new_normal(&self, batch: &str, fingerprint: Digest) -> bool {
        matches!(self.reviews.get(&Digest::of(&(batch, fingerprint))), Some(Ruling::Accepted { rebaseline: true, .. }))
    }
}

/// A verdict, graded by the check's severity. One with no check of the contract behind it always stops.
pub(crate) fn verdict(
    name: &str,
    check: Option<&Check>,
    passes: bool,
    observed: serde_json::Value,
    expected: impl Into<String>,
) -> Checked {
    let outcome = match check.map(|check| check.severity) {
        _ if passes => Outcome::Pass,
        Some(Severity::Notice) => Outcome::Notice,
        _ => Outcome::Fail,
    };
    let about = check.filter(|_| !passes);
    let (why, line) = (about.and_then(|check| check.why.clone()), about.map(|check| check.line.0));
    Checked { name: name.to_owned(), outcome, observed, expected: expected.into(), why, line, ..Checked::default() }
}

/// A failure that no person can waive.
pub(crate) fn refusal(name: &str, expected: &str, message: String, hint: Option<String>) -> Checked {
    Checked { message: Some(message), hint, is_final: true, ..verdict(name, None, false, json!(null), expected) }
}

/// The verdict of a check that counts failing rows.
pub(crate) fn counting(name: &str, check: Option<&Check>, failing: &Failing, rows: u64, complaint: &str) -> Checked {
    let tolerate = check.map_or(0.0, |check| check.tolerate);
    let expected = if tolerate > 0.0 {
        format!("at most {} of rows failing", percent(tolerate))
    } else {
        "no failing rows".to_owned()
    };
    let checked = verdict(
        name,
        check,
        failing.rows == 0 || failing.rows as f64 / rows as f64 <= tolerate,
        json!(failing.rows),
        expected,
    );
    let (verb, rest) = complaint.split_once(' ').unwrap_or((complaint, ""));
    let verb = match verb {
        "have" if failing.rows == 1 => "has".to_owned(),
        _ if failing.rows == 1 => format!("{verb}s"),
        _ => verb.to_owned(),
    };
    let message =
        (failing.rows > 0).then(|| format!("{} of {} {verb} {rest}", number(failing.rows), counted(rows, "row")));
    Checked {
        message,
        example: failing.example.clone().map(|(_, example)| example).filter(|example| !example.is_empty()),
        ..checked
    }
}

/// A check that cannot be applied has not been passed.
pub(crate) fn unusable(name: &str, check: Option<&Check>, error: Error) -> Checked {
    let (message, hint) = match error {
        Error::Wrong(problem) => (problem.message, problem.hint),
        other => (other.to_string(), None),
    };
    Checked {
        line: check.map(|check| check.line.0),
        ..refusal(name, "a rule that suits the table's columns", message, hint)
    }
}

pub(crate) fn percent(share: f64) -> String {
    format!("{}%", (share * 1e6).round() / 1e4)
}
