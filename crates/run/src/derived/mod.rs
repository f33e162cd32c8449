//! Tables that are computed from other tables: steps, their partitions, and training sets.

pub(crate) mod extended;
pub(crate) mod joined;
pub(crate) mod predictions;
mod program;
pub(crate) mod slices;
pub(crate) mod step;
pub(crate) mod taken;
pub(crate) mod training;

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{RecordBatch, RecordBatchOptions};
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::words::excerpt;
use tidegate_core::{Column, Digest, Instant, bytes_of, conform, schema_of};
use tidegate_project::{Drift, Kind, Problem};
use tidegate_store::upsert::Incoming;
use tidegate_store::{Build, Checked, Holding, Ledger, Lot, Piece, Ruling, Stage, Status, totals};

use crate::decide::Reason;
use crate::engine::Batches;
use crate::gate::{Batch, Failing, Gate, Inspector, counting, is_profiled, refusal};
use crate::intake::{DropRule, Gathered, Intake, Keep, count_dropped};
use crate::job::{Job, column};
use crate::publish::{Candidate, KEPT, publish};
use crate::{Error, Result};

/// Rows are taken in about this many at a time, each lot of which makes a file.
const PART_ROWS: usize = 256 * 1024;

/// The results of a computation on their way to the gate.
pub(crate) struct Results<'a> {
    pub inspector: &'a Inspector<'a>,
    pub stage: &'a Stage<'a>,
    pub gathered: Mutex<Gathered>,
    /// Values that did not fit a declared type, by partition.
    pub misfits: Mutex<BTreeMap<Option<Instant>, Checked>>,
    notices: Mutex<BTreeSet<String>>,
}

/// What the gate made of the results.
pub(crate) struct Judged {
    /// Whether a result was one that a person has rejected.
    pub has_rejected: bool,
    pub new: Vec<Piece>,
    /// The partitions whose stored rows give way to new ones. A whole table's is none.
    pub replaced: BTreeSet<Option<Instant>>,
    pub stopped: BTreeSet<Option<Instant>>,
}

/// A result's columns, with the types that the contract declares.
pub(crate) fn declared(job: &Job, found: &[Column]) -> Result<Vec<Column>> {
    let mut columns = found.to_vec();
    for facts in &job.asset.contract.columns {
        if let Some((found, kind)) = column(found, &facts.declared.name).zip(facts.declared.kind.as_ref()) {
            columns.iter_mut().filter(|column| column.name == found.name).for_each(|column| column.kind = kind.clone());
        }
    }
    // An unnamed column is called after its expression, with the values of variables filled in.
    if let Some(name) = found
        .iter()
        .map(|column| &column.name)
        .find(|name| name.contains('"') && job.project.env.redact(name) != **name)
    {
        let message = format!("the name of the column `{name}` would store a value from the environment");
        return Err(Problem::new(message).hint("name it with `as`".to_owned()).into());
    }
    // Other tools do not tell columns apart by letter case.
    let mut seen = BTreeSet::new();
    match columns.iter().find(|column| !seen.insert(column.name.to_lowercase())) {
        Some(twice) => Err(Problem::new(format!("two columns are named `{}`", twice.name))
            .hint(
                if matches!(job.asset.kind, Kind::TrainingSet(_)) { "give the group a `prefix`" } else { "rename one" }
                    .to_owned(),
            )
            .into()),
        None if columns.is_empty() => Err(Error::wrong("the result has no columns")),
        None => Ok(columns),
    }
}

impl<'a> Results<'a> {
    pub fn new(inspector: &'a Inspector<'a>, stage: &'a Stage<'a>) -> Self {
        Self { inspector, stage, gathered: Mutex::default(), misfits: Mutex::default(), notices: Mutex::default() }
    }

    pub fn intake(&self, drops: Vec<DropRule<'a>>) -> Result<Intake<'a>> {
        let job = self.inspector.job;
        Intake::new(
            job,
            self.inspector,
            drops,
            if job.asset.loading.upsert.is_some() { Keep::Held } else { Keep::Staged(self.stage) },
        )
    }

    /// Takes all the rows of one partition, or of the whole table.
    pub fn take(&self, intake: &Intake, partition: Option<Instant>, mut batches: Batches) -> Result<()> {
        let (mut position, most) = (0, self.inspector.job.project.memory.run_bytes(rayon::current_num_threads()));
        let is_full = |rows: usize, bytes: usize| rows >= PART_ROWS || bytes >= most;
        let mut parts = std::iter::from_fn(move || {
            let (start, mut part, mut bytes) = (position, Vec::new(), 0);
            while !is_full(position - start, bytes)
                && let Some(batch) = batches.next()
            {
                let Ok(batch) = batch.map_err(|error| part.push(Err(error))) else { break };
                (position, bytes) = (position + batch.num_rows(), bytes + bytes_of(&batch));
                part.push(Ok(batch));
            }
            (!part.is_empty()).then_some((start as u64, part, is_full(position - start, bytes)))
        });
        let take = |(position, part, _)| self.take_part(intake, partition, position, part);
        // Most results are one part, and those are not worth waking other threads for.
        match parts.next() {
            Some(first @ (.., true)) => std::iter::once(first).chain(parts).par_bridge().try_for_each(take),
            first => first.map_or(Ok(()), take),
        }
    }

    fn take_part(
        &self,
        intake: &Intake,
        partition: Option<Instant>,
        position: u64,
        part: Vec<Result<RecordBatch>>,
    ) -> Result<()> {
        let fitted =
            part.into_iter().filter_map(|batch| batch.and_then(|batch| self.fit(&batch, partition)).transpose());
        intake.take(Lot { partition, delivery: None }, position, fitted.collect::<Result<_>>()?)
    }

    /// The batch in the table's types, or none if a value does not fit.
    fn fit(&self, batch: &RecordBatch, partition: Option<Instant>) -> Result<Option<RecordBatch>> {
        let (inspector, mut arrays) = (self.inspector, Vec::new());
        for column in inspector.columns {
            let Some(array) = batch.column_by_name(&column.name) else {
                arrays.push(arrow::array::new_null_array(&column.kind.arrow(), batch.num_rows()));
                continue;
            };
            match conform(array, &column.kind, inspector.job.project.zone) {
                Ok(array) => arrays.push(array),
                Err(misfit) => {
                    let value = arrow::util::display::array_value_to_string(array, misfit.row)
                        .ok()
                        .filter(|_| !inspector.private.contains(&column.name));
                    let message = format!("`{}` has a value that does not fit {}", column.name, column.kind);
                    let check = refusal(
                        &format!("{}.type", column.name),
                        &format!("every value to be {}", column.kind),
                        message,
                        None,
                    );
                    let example = value.map(|value| format!("{}={}", column.name, excerpt(&value)));
                    self.misfits.lock().entry(partition).or_insert(Checked { example, observed: 1.into(), ..check });
                    return Ok(None);
                }
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(Some(RecordBatch::try_new_with_options(schema_of(inspector.columns), arrays, &options)?))
    }

    /// Judges each partition's result, by its label.
    pub fn judge(
        self,
        gate: &mut Gate,
        labels: Vec<(Option<Instant>, String)>,
        ledger: &Ledger,
        report: &mut Build,
    ) -> Result<Judged> {
        let (job, mut gathered, mut misfits) =
            (self.inspector.job, self.gathered.into_inner(), self.misfits.into_inner());
        gathered.count(report);
        report.notices.extend(self.notices.into_inner());
        let mut results: BTreeMap<Option<Instant>, Vec<Piece>> = BTreeMap::new();
        gathered
            .pieces
            .iter()
            .filter(|piece| piece.holds != Holding::Rejected)
            .for_each(|piece| results.entry(piece.segment.lot.partition).or_default().push(piece.clone()));
        let mut stored: BTreeMap<Option<Instant>, Vec<Piece>> = BTreeMap::new();
        let built: BTreeSet<Option<Instant>> = labels.iter().map(|(partition, _)| *partition).collect();
        for piece in ledger.pieces(&KEPT).into_iter().filter(|piece| built.contains(&piece.segment.lot.partition)) {
            stored.entry(piece.segment.lot.partition).or_default().push(piece);
        }
        // Stored rows that stay are shown to any new check, which would repeat what their twins have just been told.
        let keeps_files = job.ledger()?.columns == self.inspector.columns
            && !job.because(|reason| matches!(reason, Reason::Checks | Reason::Settings));

        let (mut batches, mut outcomes, mut has_rejected) = (Vec::new(), Vec::new(), false);
        for (partition, label) in labels {
            let lot = Lot { partition, delivery: None };
            let mut batch = Batch { label, lots: vec![lot], shaped: true, measured: true, ..Batch::default() };
            batch.checks.extend(misfits.remove(&partition));
            let pieces =
                deduplicate(self.inspector, results.remove(&partition).unwrap_or_default(), &mut batch, gate, report)?;
            let of = |pieces: &[Piece], holds| totals(pieces.iter().filter(|piece| piece.holds == holds));
            let old = stored.remove(&partition).unwrap_or_default();
            let is_same = keeps_files && KEPT.iter().all(|holds| of(&pieces, *holds) == of(&old, *holds));
            let part = Digest::of(&(&batch.label, of(&pieces, Holding::Table)));
            if ledger.reviews.get(&part) == Some(&Ruling::Rejected) {
                report.notices.push(format!("the result for {} was rejected, so it is left as it was", batch.label));
                has_rejected = true;
                continue;
            }
            batch.parts.insert(part);
            batch.drifts = !is_same && batch.checks.is_empty();
            let (tally, nothing) = (gathered.tallies.get(&lot), BTreeMap::new());
            let (rows_in, dropped) = tally.map_or((0, &nothing), |tally| (tally.rows_in, &tally.dropped));
            batch.shares = shares(job, rows_in, dropped, partition.is_none().then(|| of(&pieces, Holding::Table).0));
            batches.push(batch);
            outcomes.push((partition, pieces, is_same));
        }
        let mut judged = Judged { new: Vec::new(), replaced: BTreeSet::new(), stopped: BTreeSet::new(), has_rejected };
        for (passes, (partition, pieces, is_same)) in
            gate.judge(self.inspector, batches, &mut gathered)?.into_iter().zip(outcomes)
        {
            judged.stopped.extend((!passes).then_some(partition));
            // A whole result goes on to the table's checks even if it has stopped, so that all failures are told.
            if (passes || partition.is_none()) && !is_same {
                judged.replaced.insert(partition);
                judged.new.extend(pieces);
            }
        }
        Ok(judged)
    }
}

/// What is watched over a step's runs: what each share is, its part and its whole. `kept` is a whole table's rows.
pub(crate) fn shares(
    job: &Job,
    rows_in: u64,
    dropped: &BTreeMap<String, u64>,
    kept: Option<u64>,
) -> Vec<(String, u64, u64)> {
    // A forced run on the same input would count one observation twice.
    let is_news = job.because(|reason| !matches!(reason, Reason::Forced | Reason::Backfill | Reason::Checks));
    if !is_news || job.asset.contract.drift == Some(Drift::Off) {
        return vec![];
    }
    let rate = |(reason, _): &(String, _)| {
        (format!("the share of rows dropped as `{reason}`"), dropped.get(reason).copied().unwrap_or(0), rows_in)
    };
    let rates = job.asset.loading.drop.iter().filter(|_| rows_in > 0 && !is_profiled(job.asset)).map(rate);
    let largest = job.asset.inputs().iter().map(|input| job.store.head(&input.value.name).rows).max();
    rates
        .chain(kept.zip(largest).map(|(kept, whole)| ("the share of input rows kept".to_owned(), kept, whole)))
        .collect()
}

/// A step's `upsert` keeps one row for each key of its own result.
fn deduplicate(
    inspector: &Inspector,
    pieces: Vec<Piece>,
    batch: &mut Batch,
    gate: &mut Gate,
    report: &mut Build,
) -> Result<Vec<Piece>> {
    let Some(upsert) = inspector.job.asset.loading.upsert.as_ref().filter(|_| inspector.unusable.is_empty()) else {
        return Ok(pieces);
    };
    let (rows, mut others): (Vec<Piece>, Vec<Piece>) =
        pieces.into_iter().partition(|piece| piece.holds == Holding::Table);
    let (count, (rule, deletes)) =
        (totals(&rows).0, crate::source::upsert_rule(inspector.job, upsert, inspector.columns, vec![])?);
    let incoming = Incoming::new(&rule, rows, &inspector.job.holder, |batch| {
        deletes.as_ref().map(|deletes| deletes.evaluate(batch)).transpose()
    })?;
    count_dropped(report, "superseded", incoming.superseded());
    count_dropped(report, "deleted", incoming.deleted()?);
    if let Some((ties, first)) = incoming.ties()? {
        let failing =
            Failing { rows: totals(&ties).0, example: Some((Default::default(), inspector.example(&first, 0, &[]))) };
        let hint = Some(
            "a step's rows have no order of their own; add a column that decides to `upsert: { order_by }`".to_owned(),
        );
        batch.checks.push(Checked {
            hint,
            is_final: true,
            ..counting("key", None, &failing, count, "tie with a different row of the same key")
        });
        gate.reject_all("key", &ties)?;
    }
    others.extend(incoming.into_pieces(|piece| Ok(Vec::from_iter((piece.holds == Holding::Table).then_some(piece))))?);
    Ok(others)
}

/// The road for a table that is computed whole.
pub(crate) fn whole(
    job: &Job,
    mut ledger: Ledger,
    stage: &Stage,
    drops: Vec<DropRule>,
    take: impl FnOnce(&Results, &Intake) -> Result<()>,
    basis: tidegate_store::Basis,
    mut report: Build,
) -> Result<Build> {
    let (columns, private) = (
        ledger.columns.clone(),
        crate::private::private_given(job.project, job.store, job.asset, &ledger.notes.lineage)?,
    );

    let (inspector, mut gate) = (Inspector::new(job, &columns, &private), Gate::new(job, &columns, &private, &ledger)?);
    let results = Results::new(&inspector, stage);
    let intake = results.intake(drops)?;
    take(&results, &intake)?;
    results.gathered.lock().absorb(intake.finish()?);
    let judged = results.judge(&mut gate, vec![(None, job.asset.name.clone())], &ledger, &mut report)?;
    ledger.notes.is_left_behind = judged.has_rejected;
    let kept = if judged.replaced.is_empty() { ledger.pieces(&KEPT) } else { vec![] };
    if judged.replaced.is_empty() {
        // The result was the same, or has been rejected.
        if job.head.version == 0 {
            return Ok(job.close(
                Build { why: "its only result was rejected".to_owned(), ..report },
                Status::Skipped,
                &job.head,
            ));
        }
        ledger.columns.clone_from(&job.ledger()?.columns);
    }
    (ledger.slices, ledger.codes, ledger.notes.partitions, ledger.deliveries) = Default::default();
    publish(
        job,
        stage,
        gate,
        Candidate { ledger, basis, kept, new: judged.new, without_stopped: false },
        report,
        Status::Unchanged,
    )
}
