//! Loads a source: what is new is read, gated and merged with what is stored.
//!
//! Invariant: a delivery is recorded in the same journal entry as its rows, so it is loaded exactly once.

mod carry;
mod cursor;
mod load;
mod plan;
mod pushed;
mod reading;
pub(crate) mod standalone;
mod supply;
mod upsert;

use std::collections::BTreeSet;

use tidegate_core::Digest;
use tidegate_project::{Asset, Gone, Kind, Origin, Source};
use tidegate_sources::{Delivered, Input, Learned};
use tidegate_store::{Build, Holding, Ledger, Notes, Piece, Status, totals};

use self::load::Load;
use self::plan::Plan;
use self::reading::{Read, Reader, Reading};
use self::supply::Arrivals;
pub(crate) use self::supply::Supply;
pub(crate) use self::upsert::upsert_rule;
use crate::decide::Reason;
use crate::gate::Gate;
use crate::job::Job;
use crate::publish::{recheck, refuse_retype, stop};
use crate::{Error, Result, Runner};

pub(crate) fn build(job: &Job, source: &Source, supply: Supply) -> Result<Build> {
    let (stage, stored) = (job.stage(), job.ledger()?);
    let Plan { mut ledger, inputs, readings, rebuilds, carried, forgets, cursor, refusal, why, notices } =
        Plan::new(job, source, supply)?;
    let mut report = Build { why: words(job.asset, job.reasons, why).join("; "), notices, ..job.report() };
    let no_columns = BTreeSet::new();
    if let Some(check) = refusal {
        let mut gate = Gate::new(job, &stored.columns, &no_columns, &stored)?;
        gate.conclude(&job.asset.name, Digest(0), Default::default(), vec![check]);
        return stop(job, &stage, gate, report);
    }
    if inputs.is_empty() && job.head.version == 0 {
        return Ok(job.close(
            Build { why: "all its files were rejected".to_owned(), ..report },
            Status::Skipped,
            &job.head,
        ));
    }
    if inputs.is_empty() && !rebuilds && !forgets {
        return recheck(job, &stage, report, ledger, job.wanted.extent);
    }
    let learned: Learned = serde_json::from_value(ledger.notes.learned.clone()).unwrap_or_default();
    let database = if let Origin::Database(database) = &source.origin { Some(database) } else { None };
    let watched = database.and_then(|database| database.cursor.as_deref());
    let reader = Reader {
        job,
        source,
        stage: Some(&stage),
        cursor: watched.map(|name| (name, cursor.map(|cursor| cursor.greatest))),
    };
    reader.read(&inputs, &readings, &learned, |Read { intake, delivered, ends, learned, notices }| {
        let (inspector, partitions) = (intake.inspector, intake.partitions.clone());
        let mut gate = Gate::new(job, inspector.columns, inspector.private, &ledger)?;
        match carry::carry(&intake, &source.reading, &stored, &carried) {
            Err(Error::Store(error @ tidegate_store::Error::Misfit { .. })) => {
                return refuse_retype(job, &stage, gate, report, &error);
            }
            other => other?,
        }
        intake.kept_out.record(&mut ledger.notes.kept_out);
        let gathered = intake.finish()?;
        report.notices.extend(notices);
        ledger.notes.learned = serde_json::to_value(learned).map_err(Error::compute)?;
        ledger.notes.partitions = partitions;
        let finish = |((reading, delivered), (input, end)): ((&Reading, Delivered), (&Input, u64))| {
            let mut reading = reading.clone();
            let rows = gathered.pieces.iter().filter(|piece| piece.holds != Holding::Rejected);
            reading.delivery.content = if matches!(input, Input::File(_)) && source.reading.limit.is_none() {
                delivered.content
            } else if crate::online::is_pushed(&reading.delivery) {
                Digest::of(&(&reading.name, content(rows, reading.delivery.id, &delivered)))
            } else {
                content(rows, reading.delivery.id, &delivered)
            };
            reading.delivery.rows.end = end.max(reading.delivery.rows.end);
            (reading, delivered)
        };
        let readings: Vec<_> = readings.iter().zip(delivered).zip(inputs.iter().zip(ends)).map(finish).collect();
        let mut load = Load { job, inspector, ledger, readings, gathered, outgoing: vec![], kept: vec![], report };
        database.iter().try_for_each(|database| load.advance(database, cursor, &stage))?;
        load.set_aside(&stored, rebuilds);
        if load.readings.is_empty() && !rebuilds && !forgets {
            let learned = stored.notes.learned.clone();
            let ledger = Ledger {
                notes: Notes { learned, partitions: stored.notes.partitions.clone(), ..load.ledger.notes },
                ..load.ledger
            };
            return recheck(job, &stage, load.report, ledger, job.wanted.extent);
        }
        let without_stopped = load.judge(&mut gate, rebuilds, watched.is_some())?;
        load.publish(&stage, gate, without_stopped)
    })
}

/// A stream has no bytes to hash, so it is known by its rows.
fn content<'a>(pieces: impl Iterator<Item = &'a Piece>, id: u32, delivered: &Delivered) -> Digest {
    let faults: Vec<_> = delivered.faults.iter().map(|fault| (&fault.column, fault.count)).collect();
    Digest::of(&(totals(pieces.filter(|piece| piece.segment.lot.delivery == Some(id))), &delivered.columns, faults))
}

/// Why a source would be loaded. Nothing, if its files have only been touched or renamed.
pub(crate) fn explain(runner: &Runner, asset: &Asset, reasons: &[Reason], supply: Supply) -> Result<Vec<String>> {
    let arrivals = match supply {
        Supply::Files(files) => {
            let mut ledger = (*runner.store.ledger(&asset.name)?).clone();
            let keeps =
                matches!(&asset.kind, Kind::Source(Source { origin: Origin::Files { gone: Gone::Keep, .. }, .. }));
            Arrivals::sort(files, &mut ledger, !keeps)?.words(runner.project, &ledger)
        }
        other => Vec::from_iter(other.occasion()),
    };
    Ok(words(asset, reasons, arrivals))
}

fn words(asset: &Asset, reasons: &[Reason], arrivals: Vec<String>) -> Vec<String> {
    let is_new = reasons.contains(&Reason::New);
    let arrivals = arrivals
        .into_iter()
        .filter(|said| reasons.contains(&Reason::Extent) || said.starts_with(|first: char| first.is_ascii_digit()));
    let mut words: Vec<String> = arrivals.collect();
    if words.is_empty() || !is_new {
        words.extend(reasons.iter().filter(|reason| **reason != Reason::Extent).map(|reason| reason.words(asset)));
    }
    words
}
