//! The end of the road: the gate's last look at a candidate table, and the one journal entry that follows.
//!
//! Invariant: a stop changes nothing that a reader of the table sees, and nothing that a later run would skip.

use std::collections::BTreeMap;

use tidegate_core::{Column, Digest};
use tidegate_profile::fingerprint::fingerprint;
use tidegate_project::{Kind, Origin};
use tidegate_store::upsert::with_origin;
use tidegate_store::{Basis, Build, Content, Head, Holding, Ledger, Piece, REASON, Stage, Status, beside, totals};

use crate::Result;
use crate::gate::{FAILED_CHECKS, Gate, refusal};
use crate::job::Job;
use crate::private::private_given;

/// Everything but the rejected rows, which each gate replaces.
pub(crate) const KEPT: [Holding; 4] = [Holding::Table, Holding::Deleted, Holding::Superseded, Holding::Dropped];

/// An asset's next state, if its gate agrees.
pub(crate) struct Candidate {
    /// All but its files.
    pub ledger: Ledger,
    pub basis: Basis,
    /// The published pieces that stay, in the ledger's types, or what an upsert has made of them.
    pub kept: Vec<Piece>,
    pub new: Vec<Piece>,
    /// Its stopped batches have been left out, so the rest can go ahead.
    pub without_stopped: bool,
}

pub(crate) fn publish(
    job: &Job,
    stage: &Stage,
    mut gate: Gate,
    candidate: Candidate,
    mut report: Build,
    idle: Status,
) -> Result<Build> {
    let Candidate { mut ledger, basis, kept, new, without_stopped } = candidate;
    gate.lineage.clone_from(&ledger.notes.lineage);
    let left_out = if without_stopped { gate.stopped.len() } else { 0 };
    let holding = |holds| kept.iter().chain(&new).filter(move |piece| piece.holds == holds);
    let (rows, print, content) = measure(&ledger.columns, kept.iter().chain(&new));
    let is_changed = job.head.version == 0 || content.table != job.head.content.table;

    if !kept.is_empty() || new.is_empty() && gate.checks.is_empty() {
        gate.recheck(&kept, &ledger)?;
    }
    let table: Vec<Piece> = holding(Holding::Table).cloned().collect();
    let newest = gate.judge_table(&table, totals(holding(Holding::Dropped)).0, is_changed, &ledger)?;
    if gate.stopped.len() > left_out || job.head.version == 0 && rows == 0 && left_out > 0 {
        return stop(job, stage, gate, report);
    }

    let mut pieces: Vec<Piece> = kept.into_iter().chain(new).collect();
    // A run that looked at no row leaves the last gate's rejected rows as they are.
    let looked =
        gate.checks.iter().any(|check| !check.name.ends_with(".fresh_within")) || is_changed || job.head.stopped;
    pieces.extend(if looked {
        rejected(stage, &mut gate, &mut ledger, &mut report)?
    } else {
        ledger.pieces(&[Holding::Rejected])
    });
    ledger.files = stage.seal(pieces, false)?;
    ledger.notes.proven = job.asset.contract.checks.iter().map(|check| job.proof(check)).collect();
    ledger.notes.key = job
        .asset
        .contract
        .key
        .iter()
        .filter_map(|name| crate::job::column(&ledger.columns, name))
        .map(|key| key.name.clone())
        .collect();
    ledger.notes.private.clone_from(gate.private);
    gate.watch.save(stage, &mut ledger)?;
    let (version, stopped) = (job.head.version + u64::from(is_changed), !gate.stopped.is_empty());
    let code = |basis: &Basis| Digest::of(&(basis.code, basis.settings, &basis.variables));
    // A rejected result leaves the old rows under the new code's name.
    let is_edited = code(&basis) != code(&job.head.basis) || job.ledger()?.notes.is_left_behind;
    let head = Head {
        made_by: if is_changed && is_edited && !job.asset.reads_outside() { code(&basis) } else { job.head.made_by },
        version,
        fingerprint: print,
        rows,
        content,
        basis,
        newest,
        metrics: BTreeMap::new(),
        spread: BTreeMap::new(),
        champion: None,
        stopped,
        ..*job.head
    };
    let status = if stopped {
        Status::Stopped
    } else if is_changed {
        Status::Built
    } else {
        idle
    };
    (report.checks, ledger.notes.stopped) = (gate.checks, gate.stopped);
    job.commit(stage, report, status, head, ledger)
}

/// The rows, fingerprint and content of a table that has these pieces.
pub(crate) fn measure<'a>(
    columns: &[Column],
    pieces: impl IntoIterator<Item = &'a Piece> + Clone,
) -> (u64, Digest, Content) {
    let of = |holds| totals(pieces.clone().into_iter().filter(|piece| piece.holds == holds));
    let (rows, sum) = of(Holding::Table);
    let print = fingerprint(columns, rows, sum);
    let table = Digest::of(&(print, columns));
    let history = Digest::of(&(table, of(Holding::Deleted), of(Holding::Superseded)));
    (rows, print, Content { table, history, dropped: Digest::of(&(columns, of(Holding::Dropped))) })
}

/// Records the gate's verdict and its rejected rows, and leaves all else as it is published.
pub(crate) fn stop(job: &Job, stage: &Stage, mut gate: Gate, mut report: Build) -> Result<Build> {
    let mut ledger = (*job.ledger()?).clone();
    let rejected = rejected(stage, &mut gate, &mut ledger, &mut report)?;
    ledger.files.retain(|_, file| file.holds != Holding::Rejected);
    ledger.files.extend(stage.seal(rejected, false)?);
    (report.checks, ledger.notes.stopped) = (gate.checks, gate.stopped);
    job.commit(stage, report, Status::Stopped, Head { stopped: true, ..(*job.head).clone() }, ledger)
}

pub(crate) fn refuse_retype(
    job: &Job,
    stage: &Stage,
    mut gate: Gate,
    report: Build,
    error: &tidegate_store::Error,
) -> Result<Build> {
    let hint = "choose a type that holds them, or load the new type as a new column".to_owned();
    let check = refusal("schema", "types that hold the stored rows", error.to_string(), Some(hint));
    gate.conclude(&job.asset.name, Digest(0), Default::default(), vec![check]);
    stop(job, stage, gate, report)
}

/// Gates the published table again, with whatever `ledger` and `extent` have to say of deliveries.
pub(crate) fn recheck(
    job: &Job,
    stage: &Stage,
    report: Build,
    ledger: Ledger,
    extent: Option<Digest>,
) -> Result<Build> {
    let (columns, private) =
        (ledger.columns.clone(), private_given(job.project, job.store, job.asset, &ledger.notes.lineage)?);
    let gate = Gate::new(job, &columns, &private, &ledger)?;
    let basis = Basis { checks: job.wanted.checks, extent, place: job.wanted.place, ..job.head.basis.clone() };
    let is_fetched = matches!(&job.asset.kind, Kind::Source(source) if matches!(source.origin, Origin::Database(_) | Origin::Python(_)));
    let idle = if basis.checks == job.head.basis.checks && !is_fetched { Status::Fresh } else { Status::Unchanged };
    let candidate = Candidate { kept: ledger.pieces(&KEPT), new: vec![], ledger, basis, without_stopped: false };
    publish(job, stage, gate, candidate, report, idle)
}

/// Publishes a model or a feature group. A new fingerprint in `head` makes a new version.
pub(crate) fn publish_other(
    job: &Job,
    stage: &Stage,
    gate: Gate,
    mut ledger: Ledger,
    head: Head,
    mut report: Build,
) -> Result<Build> {
    if !gate.stopped.is_empty() {
        return stop(job, stage, gate, report);
    }
    let is_changed = job.head.version == 0 || head.fingerprint != job.head.fingerprint;
    let head =
        Head { version: job.head.version + u64::from(is_changed), basis: job.wanted.clone(), stopped: false, ..head };
    // The asset may once have been a table.
    (ledger.columns, ledger.files, ledger.deliveries, ledger.slices, ledger.codes) = Default::default();
    gate.keep_evidence(stage, &mut ledger)?;
    (report.checks, ledger.notes.stopped) = (gate.checks, vec![]);
    let idle = if job.reasons.is_empty() { Status::Fresh } else { Status::Unchanged };
    job.commit(stage, report, if is_changed { Status::Built } else { idle }, head, ledger)
}

/// The gate's rejected rows; or the stored ones if they are the same, as they are each time a stop is repeated.
fn rejected(stage: &Stage, gate: &mut Gate, ledger: &mut Ledger, report: &mut Build) -> Result<Vec<Piece>> {
    gate.keep_evidence(stage, ledger)?;
    report.private.clone_from(gate.private);
    let (stored, new) = (ledger.pieces(&[Holding::Rejected]), gate.take_rejected()?);
    let columns = beside(gate.columns, FAILED_CHECKS);
    let is_same = totals(&stored) == totals(&new) && columns == ledger.notes.rejected_columns;
    report.rejected = totals(&new).0;
    ledger.notes.rejected_columns = if report.rejected > 0 || !gate.stopped.is_empty() { columns } else { vec![] };
    Ok(if is_same { stored } else { new })
}

/// Rewrites stored rows if a column that they have has changed its type or left the table, since other tools read
/// the files as they are, and the fingerprint is made of their hashes.
pub(crate) fn retype(
    stage: &Stage,
    kept: Vec<Piece>,
    before: &[Column],
    after: &[Column],
    has_origins: bool,
) -> tidegate_store::Result<Vec<Piece>> {
    if before.iter().all(|column| after.contains(column)) {
        return Ok(kept);
    }
    let (dropped, rows): (Vec<Piece>, Vec<Piece>) = kept.into_iter().partition(|piece| piece.holds == Holding::Dropped);
    let stored = |columns: &[Column]| if has_origins { with_origin(columns) } else { columns.to_vec() };
    Ok([stage.retype(&rows, &stored(after))?, stage.retype(&dropped, &stored(&beside(after, REASON)))?].concat())
}
