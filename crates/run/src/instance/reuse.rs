//! Takes a result that another instance has already made from the same code and the same input.
//!
//! Invariant: only the computing is saved. The result faces this instance's checks and its memory of earlier runs, and
//! nothing that a person decided elsewhere counts here.

use tidegate_store::{Attached, Basis, Build, Record, Status, Store};

use crate::Result;
use crate::decide::{Reason, decide};
use crate::derived::shares;
use crate::gate::{Gate, is_per_batch, is_profiled};
use crate::job::Job;
use crate::private::private_given;
use crate::publish::{Candidate, KEPT, publish};

/// Another instance that has published what the job would make. One that cannot be read is passed over.
pub(crate) fn twin(job: &Job) -> Option<Store> {
    let (name, is_demanded) =
        (&job.asset.name, job.because(|reason| matches!(reason, Reason::Forced | Reason::Backfill)));
    // With `history: keep`, a table depends on its own past.
    if is_demanded || job.asset.reads_outside() || job.asset.loading.keep_history || job.head.stopped {
        return None;
    }
    let is_twin = |other: &Store| {
        let head = other.head(name);
        let libraries = || job.asset.function().and_then(|_| serde_json::from_value(head.basis.libraries.clone()).ok());
        let is_same = !head.stopped
            && decide(job.wanted, &head, job.bindings.as_of).iter().all(|reason| *reason == Reason::Checks)
            && libraries().is_none_or(|libraries| job.runner.python.still_has(&libraries))
            && other.ledger(name).is_ok_and(|ledger| {
                ledger.notes.pending.is_empty()
                    && !ledger.has_rejection()
                    && ledger.built_until().is_none_or(|end| end <= job.bindings.as_of)
            });
        if is_same {
            *job.libraries.lock() = libraries();
        }
        is_same
    };
    let others = job.project.instances.keys().filter(|other| *other != job.store.instance());
    others.filter_map(|other| job.store.sibling(other).ok()).find(is_twin)
}

/// None if the table must be computed after all.
pub(crate) fn table(job: &Job) -> Result<Option<Build>> {
    // Drift needs the profile that is made as the rows are computed.
    let Some(twin) = (!is_profiled(job.asset)).then(|| twin(job)).flatten() else { return Ok(None) };
    let (name, own) = (&job.asset.name, job.ledger()?);
    let (head, theirs, stage) = (twin.head(name), twin.ledger(name)?, job.stage());
    if own.has_rejection() || own.built_until() > theirs.built_until() {
        return Ok(None);
    }
    let made = last_computed(&twin, name)?;
    let mut ledger = own.adopting(&theirs);
    let private = private_given(job.project, job.store, job.asset, &ledger.notes.lineage)?;
    let mut gate = Gate::new(job, &theirs.columns, &private, &ledger)?;
    let is_usual = match job.asset.loading.partition {
        Some(_) => gate.watch.shares.is_empty(),
        None => gate.watch.admit_if_usual(job.asset, shares(job, made.rows_in, &made.dropped, Some(head.rows))),
    };
    if !is_usual {
        return Ok(None);
    }
    let linked = stage.link(twin.instance(), ledger.files.keys()).and_then(|()| {
        let guideline = twin.attachment(&theirs, Attached::Guideline)?;
        guideline.map_or(Ok(()), |bytes| stage.attach(&mut ledger, Attached::Guideline, &bytes))
    });
    match linked {
        // The other instance has moved on, and `gc` has been there.
        Err(error) if error.is_missing_file() => return Ok(None),
        other => other?,
    }
    if head.basis.checks == job.wanted.checks && theirs.reviews.is_empty() {
        (gate.trusts_proofs, ledger.notes.proven) = (true, theirs.notes.proven.clone());
        let is_settled = |name: &str| !name.ends_with(".drift") && !name.ends_with(".fresh_within");
        gate.checks.extend(made.checks.into_iter().filter(|check| is_settled(&check.name)));
    } else {
        gate.recheck(&ledger.pieces(&KEPT), &ledger)?;
        // A person reviews the batch that this instance computes, so that is the one to stop.
        if !gate.stopped.is_empty() {
            return Ok(None);
        }
        let passed = job.asset.contract.checks.iter().filter(|check| is_per_batch(check));
        ledger.notes.proven = passed.map(|check| job.proof(check)).collect();
    }
    let report = Build {
        rows_in: made.rows_in,
        dropped: made.dropped,
        notices: made.notices,
        reused: Some(twin.instance().to_owned()),
        ..job.report()
    };
    let basis = Basis { valid: head.basis.valid.clone(), ..job.wanted.clone() };
    let candidate = Candidate { kept: ledger.pieces(&KEPT), new: vec![], ledger, basis, without_stopped: false };
    publish(job, &stage, gate, candidate, report, Status::Unchanged).map(Some)
}

/// The record of the build that made the rows, which later entries may only have checked again or compacted.
fn last_computed(store: &Store, asset: &str) -> Result<Build> {
    let mut number = store.head(asset).entry;
    while number > 0 {
        let entry = store.entry(number)?;
        match (entry.record, entry.update) {
            (Record::Build { build, .. }, Some(update))
                if build.status.is_settled() && (build.rows_in > 0 || update.new_version) =>
            {
                return Ok(*build);
            }
            (_, update) => number = update.map_or(0, |update| update.previous),
        }
    }
    Ok(Build::default())
}
