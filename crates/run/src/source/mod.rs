//! Loads a source: what is new is read, gated and merged with what is stored.
//!
//! Invariant: a delivery is recorded in the same journal entry as its rows, so it is loaded exactly once.

mod carry;
mod cursor;
mod plan;
mod reading;
pub(crate) mod standalone;
mod supply;

use std::collections::{BTreeMap, BTreeSet};

use tidegate_core::{Column, Digest, Instant, Type};
use tidegate_project::{Asset, Gone, Keep, Kind, Origin, Source, Upsert};
use tidegate_sources::{Delivered, Input, Learned};
use tidegate_store::upsert::{Incoming, Rule, merge, origin, with_origin};
use tidegate_store::{Basis, Build, Holding, Ledger, Lot, Notes, Piece, Ruling, Stage, Status, totals};

use self::cursor::Cursor;
use self::plan::Plan;
use self::reading::{Read, Reader, Reading, file_batch, part, partition_batches};
use self::supply::Arrivals;
pub(crate) use self::supply::Supply;
use crate::decide::Reason;
use crate::gate::{Batch, Gate, Inspector};
use crate::intake::{Gathered, count_dropped};
use crate::job::{Condition, Job, column, need, need_all};
use crate::publish::{Candidate, KEPT, publish, recheck, refuse_retype, retype, stop};
use crate::{Error, Result, Runner};

/// A load between the reading of its rows and the gate.
struct Load<'a> {
    job: &'a Job<'a>,
    inspector: &'a Inspector<'a>,
    ledger: Ledger,
    readings: Vec<(Reading, Delivered)>,
    gathered: Gathered,
    /// The stored pieces that give way if their batch passes, and those that stay in any case.
    outgoing: Vec<Piece>,
    kept: Vec<Piece>,
    report: Build,
}

pub(crate) fn build(job: &Job, source: &Source, supply: Supply) -> Result<Build> {
    let (stage, stored) = (job.stage(), job.ledger()?);
    let Plan { mut ledger, inputs, readings, rebuilds, carried, forgets, cursor, refusal, why } =
        Plan::new(job, source, supply)?;
    let mut report = Build { why: words(job.asset, job.reasons, why).join("; "), ..job.report() };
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
        let gathered = intake.finish();
        (report.notices, ledger.notes.learned) = (notices, serde_json::to_value(learned).map_err(Error::compute)?);
        ledger.notes.partitions = partitions.filter(|_| job.asset.loading.partition.is_some());
        let finish = |((reading, delivered), (input, end)): ((&Reading, Delivered), (&Input, u64))| {
            let mut reading = reading.clone();
            let rows = gathered.pieces.iter().filter(|piece| piece.holds != Holding::Rejected);
            reading.delivery.content = if matches!(input, Input::File(_)) {
                delivered.content
            } else {
                content(rows, reading.delivery.id, &delivered)
            };
            reading.delivery.rows.end = end.max(reading.delivery.rows.end);
            (reading, delivered)
        };
        let readings: Vec<_> = readings.iter().zip(delivered).zip(inputs.iter().zip(ends)).map(finish).collect();
        if let Some((name, database)) = watched.zip(database) {
            let seen = gathered
                .tallies
                .iter()
                .filter(|(lot, _)| lot.delivery.is_some())
                .filter_map(|(_, tally)| Some(tally.extremes.get(name)?.1))
                .max();
            let about = need(inspector.columns, name, "cursor", &job.asset.name)?;
            if totals(&gathered.pieces).0 > 0 {
                cursor::check(about, database)?;
            }
            let is_rejected = readings
                .iter()
                .any(|(reading, _)| ledger.reviews.get(&reading.delivery.content) == Some(&Ruling::Rejected));
            seen.iter().try_for_each(|seen| {
                Cursor::advance(cursor, about, *seen, job.store.now(), is_rejected).save(&stage, &mut ledger)
            })?;
        }
        let mut load = Load { job, inspector, ledger, readings, gathered, outgoing: vec![], kept: vec![], report };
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

impl Load<'_> {
    /// Leaves out what has been loaded before or rejected, and finds the stored pieces that the rest would replace.
    fn set_aside(&mut self, stored: &Ledger, rebuilds: bool) {
        let ledger = &mut self.ledger;
        let is_rejected = |ledger: &Ledger, part: Digest| ledger.reviews.get(&part) == Some(&Ruling::Rejected);
        let mut idle = BTreeSet::new();
        self.readings.retain_mut(|(reading, _)| {
            let same = ledger
                .deliveries
                .get_mut(&reading.name)
                .filter(|known| known.content == reading.delivery.content && !reading.is_known);
            let is_repeat = match same {
                Some(known) if !rebuilds && known.held.is_empty() => {
                    known.stamp = reading.delivery.stamp;
                    true
                }
                Some(known) => {
                    (reading.is_known, reading.only) = (true, Some(known.held.clone()).filter(|_| !rebuilds));
                    false
                }
                None => false,
            };
            let is_idle = is_repeat || !reading.is_known && is_rejected(ledger, reading.delivery.content);
            idle.extend(is_idle.then_some(reading.delivery.id));
            !is_idle
        });
        let readings: BTreeMap<u32, &Reading> =
            self.readings.iter().map(|(reading, _)| (reading.delivery.id, reading)).collect();
        let is_taken = |lot: Lot| {
            let reading = readings.get(&lot.delivery?)?;
            let is_due =
                reading.only.as_ref().is_none_or(|only| lot.partition.is_none_or(|start| only.contains(&start)));
            Some(is_due && !is_rejected(ledger, part(reading, lot)))
        };
        self.gathered.retain(|lot| is_taken(lot).unwrap_or_else(|| lot.delivery.is_none_or(|id| !idle.contains(&id))));
        let live: BTreeSet<u32> = ledger.deliveries.values().map(|known| known.id).collect();
        let gives_way = |piece: &Piece| {
            let lot = piece.segment.lot;
            rebuilds && lot.delivery.is_none_or(|id| !idle.contains(&id))
                || is_taken(lot).unwrap_or_else(|| lot.delivery.is_some_and(|id| !live.contains(&id)))
        };
        (self.outgoing, self.kept) = stored.pieces(&KEPT).into_iter().partition(gives_way);
        self.gathered.count(&mut self.report);
    }

    /// Whether the batches that stopped have been left out, so that the others can go ahead.
    fn judge(&mut self, gate: &mut Gate, rebuilds: bool, has_cursor: bool) -> Result<bool> {
        let (inspector, notes) = (self.inspector, &mut self.ledger.notes);
        let is_partitioned = notes.partitions.is_some();
        for (name, span) in self.gathered.tallies.values().flat_map(|tally| &tally.extremes).filter(|_| !rebuilds) {
            gate.brought.entry(name.clone()).and_modify(|newest| *newest = span.1.max(*newest)).or_insert(span.1);
        }
        let mut files = Vec::new();
        let mut expected = notes.shapes.get(notes.shape).cloned();
        for (reading, delivered) in &mut self.readings {
            let mut batch = file_batch(inspector, reading, delivered, expected.as_ref());
            let is_readable = delivered.faults.iter().all(|fault| fault.column.is_some());
            let lot = Lot { partition: None, delivery: Some(reading.delivery.id) };
            batch.lots.extend((is_readable && !is_partitioned).then_some(lot));
            // A fetch is as large as the time since the last, and one with nothing new has nothing to be measured.
            batch.partial = has_cursor;
            batch.measured = !has_cursor || self.gathered.tallies.get(&lot).is_some_and(|tally| tally.new_rows > 0);
            let shape: BTreeSet<String> = delivered.columns.iter().cloned().collect();
            reading.delivery.shape =
                notes.shapes.iter().position(|known| *known == shape).unwrap_or(notes.shapes.len());
            notes.shapes.extend((reading.delivery.shape == notes.shapes.len()).then(|| shape.clone()));
            // A change of columns is put to a person once: the files after it are held to the new columns.
            if is_readable && (!reading.is_known || expected.is_none()) {
                (expected, notes.shape) = (Some(shape), reading.delivery.shape);
            }
            files.push(batch);
        }
        let Some(partitions) = notes.partitions.clone() else {
            let read: BTreeSet<Option<u32>> =
                self.readings.iter().map(|(reading, _)| Some(reading.delivery.id)).collect();
            let carried: Vec<Lot> =
                self.gathered.tallies.keys().filter(|lot| !read.contains(&lot.delivery)).copied().collect();
            files.extend((!carried.is_empty()).then(|| Batch {
                label: "earlier deliveries".to_owned(),
                lots: carried,
                ..Batch::default()
            }));
            gate.judge(inspector, files, &mut self.gathered)?;
            return Ok(false);
        };

        let files_pass = gate.judge(inspector, files, &mut Gathered::default())?.into_iter().all(|passes| passes);
        let new = self.gathered.pieces.iter().filter(|piece| piece.holds != Holding::Rejected).cloned().collect();
        let touched: BTreeSet<Option<Instant>> = self
            .gathered
            .tallies
            .keys()
            .chain(self.outgoing.iter().map(|piece| &piece.segment.lot))
            .map(|lot| lot.partition)
            .collect();
        // A partition is judged whole, so the rows that stay in it are seen again.
        let staying = |holds| {
            self.kept
                .iter()
                .filter(|piece| {
                    piece.holds == holds
                        && piece.segment.lot.partition.is_some()
                        && touched.contains(&piece.segment.lot.partition)
                })
                .cloned()
                .collect::<Vec<_>>()
        };
        self.gathered.absorb(inspector.inspect_stored(staying(Holding::Table), &staying(Holding::Dropped))?);
        let readings: Vec<Reading> = self.readings.iter().map(|(reading, _)| reading.clone()).collect();
        let is_instant = column(inspector.columns, &partitions.0).is_some_and(|by| by.kind == Type::Timestamp);
        let mut batches = partition_batches(&self.gathered, &partitions, &readings, is_instant);
        batches
            .iter_mut()
            .for_each(|batch| batch.partial |= has_cursor || self.job.asset.loading.upsert.is_some() && !rebuilds);
        let starts: Vec<Option<Instant>> = batches.iter().map(|batch| batch.lots[0].partition).collect();
        let verdicts = gate.judge(inspector, batches, &mut self.gathered)?;
        self.gathered.pieces = new;
        self.report.partitions = touched.iter().flatten().map(|start| partitions.1.label(*start)).collect();

        let stopped: BTreeSet<Option<Instant>> =
            starts.into_iter().zip(verdicts).filter(|(_, passes)| !passes).map(|(start, _)| start).collect();
        // Rows cannot wait under old settings, in no partition, or behind a cursor that moves on.
        if !files_pass || stopped.contains(&None) || has_cursor || rebuilds && self.job.head.version > 0 {
            return Ok(false);
        }
        let is_held = |piece: &mut Piece| stopped.contains(&piece.segment.lot.partition);
        let staying: Vec<Piece> = self.outgoing.extract_if(.., is_held).collect();
        let waiting = self.gathered.pieces.extract_if(.., is_held).chain(staying.iter().cloned());
        let waiting: BTreeSet<(Option<u32>, Option<Instant>)> =
            waiting.map(|piece| (piece.segment.lot.delivery, piece.segment.lot.partition)).collect();
        for (reading, _) in &mut self.readings {
            let id = Some(reading.delivery.id);
            reading.delivery.held =
                waiting.range((id, None)..=(id, Some(Instant(i64::MAX)))).filter_map(|(_, start)| *start).collect();
        }
        self.kept.extend(staying);
        Ok(true)
    }

    fn publish(mut self, stage: &Stage, gate: Gate, without_stopped: bool) -> Result<Build> {
        let (job, mut ledger) = (self.job, self.ledger);
        let is_broken = gate.stopped.iter().any(|stopped| stopped.final_check.is_some()) && !without_stopped;
        let is_unreadable =
            self.readings.iter().flat_map(|(_, delivered)| &delivered.faults).any(|fault| fault.column.is_none());
        if is_unreadable || is_broken && job.asset.loading.upsert.is_some() {
            return stop(job, stage, gate, self.report);
        }
        ledger.deliveries.extend(self.readings.into_iter().map(|(reading, _)| (reading.name, reading.delivery)));
        // A column leaves the table with the last delivery that has it.
        let shapes: BTreeSet<usize> = ledger.deliveries.values().map(|known| known.shape).collect();
        let is_present = |column: &&Column| {
            shapes.iter().any(|shape| ledger.notes.shapes.get(*shape).is_none_or(|shape| shape.contains(&column.name)))
        };
        let keeps_all = job.asset.loading.upsert.is_some() || shapes.is_empty();
        ledger.columns =
            self.inspector.columns.iter().filter(|column| keeps_all || is_present(column)).cloned().collect();
        (ledger.slices, ledger.codes, ledger.notes.lineage) = Default::default();
        let mut kept =
            match retype(stage, self.kept, &job.ledger()?.columns, &ledger.columns, job.asset.loading.upsert.is_some())
            {
                Err(error @ tidegate_store::Error::Misfit { .. }) => {
                    return refuse_retype(job, stage, gate, self.report, &error);
                }
                other => other?,
            };
        let mut new = self.gathered.pieces;
        if let Some(upsert) = &job.asset.loading.upsert {
            (kept, new) = apply_upsert(job, stage, upsert, &ledger, kept, new, &mut self.report)?;
            ledger.notes.partitions = None;
        }
        let is_whole = gate.stopped.is_empty();
        let basis = Basis { extent: job.wanted.extent.filter(|_| is_whole), ..job.wanted.clone() };
        publish(
            job,
            stage,
            gate,
            Candidate { ledger, basis, kept, new, without_stopped },
            self.report,
            Status::Unchanged,
        )
    }
}

/// The stored pieces after the upsert, and the new ones.
fn apply_upsert(
    job: &Job,
    stage: &Stage,
    upsert: &Upsert,
    ledger: &Ledger,
    kept: Vec<Piece>,
    mut new: Vec<Piece>,
    report: &mut Build,
) -> Result<(Vec<Piece>, Vec<Piece>)> {
    // From here on each row says where it came from, so pieces need not.
    for segment in new.iter_mut().map(|piece| &mut piece.segment) {
        (segment.position, segment.lot) =
            (origin(segment.lot.delivery.unwrap_or(0), segment.position).cast_unsigned(), Lot::default());
    }
    let (rows, mut new): (Vec<Piece>, Vec<Piece>) = new.into_iter().partition(|piece| piece.holds == Holding::Table);
    let (contested, mut kept): (Vec<Piece>, Vec<Piece>) =
        kept.into_iter().partition(|piece| matches!(piece.holds, Holding::Table | Holding::Deleted));
    let (rule, deletes) = upsert_rule(job, upsert, &ledger.columns, ledger.ranks())?;
    let mut incoming =
        Incoming::new(&rule, rows, |batch| deletes.as_ref().map(|deletes| deletes.evaluate(batch)).transpose())?;
    let deleted = incoming.deleted();
    let (merged, beaten) = merge(stage, &rule, &with_origin(&ledger.columns), &mut incoming, contested)?;
    count_dropped(report, "superseded", incoming.superseded() + beaten);
    count_dropped(report, "deleted", deleted);
    kept.extend(merged);
    new.extend(
        incoming.into_pieces(|piece| if piece.is_large() { stage.write(vec![piece]) } else { Ok(vec![piece]) })?,
    );
    Ok((kept, new))
}

pub(crate) fn upsert_rule(
    job: &Job,
    upsert: &Upsert,
    columns: &[Column],
    ranks: Vec<u32>,
) -> Result<(Rule, Option<Condition>)> {
    let names = |names, setting| {
        Ok::<_, Error>(
            need_all(columns, names, setting, &job.asset.name)?.into_iter().map(|column| column.name).collect(),
        )
    };
    let rule = Rule {
        key: names(&upsert.key, "key")?,
        order_by: names(&upsert.order_by, "order_by")?,
        keep_first: upsert.keep == Keep::First,
        ranks,
    };
    Ok((rule, upsert.delete_when.as_ref().map(|sql| job.condition(sql, columns, job.bindings)).transpose()?))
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
            Arrivals::sort(files, &mut ledger)?.words(&ledger, !keeps)
        }
        other => Vec::from_iter(other.occasion()),
    };
    Ok(words(asset, reasons, arrivals))
}

fn words(asset: &Asset, reasons: &[Reason], arrivals: Vec<String>) -> Vec<String> {
    let is_new = reasons.contains(&Reason::New);
    let arrivals = arrivals.into_iter().filter(|said| {
        reasons.contains(&Reason::Extent) || is_new && said.starts_with(|first: char| first.is_ascii_digit())
    });
    let mut words: Vec<String> = arrivals.collect();
    if words.is_empty() || !is_new {
        words.extend(reasons.iter().filter(|reason| **reason != Reason::Extent).map(|reason| reason.words(asset)));
    }
    words
}
