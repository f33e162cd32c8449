//! A source's new rows, from the end of the read to the journal: which stored rows they replace, and in which
//! batches the gate sees them.

use std::collections::{BTreeMap, BTreeSet};

use tidegate_core::{Column, Digest, Instant, Type};
use tidegate_project::Database;
use tidegate_sources::Delivered;
use tidegate_store::{Basis, Build, Holding, Ledger, Lot, Piece, Ruling, Stage, Status, totals};

use super::cursor::{self, Cursor};
use super::reading::{Reading, file_batch, part, partition_batches};
use super::upsert;
use crate::Result;
use crate::gate::{Batch, Gate, Inspector};
use crate::intake::Gathered;
use crate::job::{Job, column, need};
use crate::publish::{Candidate, KEPT, publish, refuse_retype, retype, stop};

pub(super) struct Load<'a> {
    pub job: &'a Job<'a>,
    pub inspector: &'a Inspector<'a>,
    pub ledger: Ledger,
    pub readings: Vec<(Reading, Delivered)>,
    pub gathered: Gathered,
    /// The stored pieces that give way if their batch passes, and those that stay in any case.
    pub outgoing: Vec<Piece>,
    pub kept: Vec<Piece>,
    pub report: Build,
}

impl Load<'_> {
    /// Moves a database's cursor past what has been fetched. It is published with the rows, or not at all.
    pub fn advance(&mut self, database: &Database, before: Option<Cursor>, stage: &Stage) -> Result<()> {
        let Some(name) = &database.cursor else { return Ok(()) };
        let about = need(self.inspector.columns, name, "cursor", &self.job.asset.name)?;
        if totals(&self.gathered.pieces).0 > 0 {
            cursor::check(about, database)?;
        }
        let pushed = self.pushed();
        let fetched =
            self.gathered.tallies.iter().filter(|(lot, _)| lot.delivery.is_some_and(|id| !pushed.contains(&id)));
        let Some(seen) = fetched.filter_map(|(_, tally)| Some(tally.extremes.get(name)?.1)).max() else {
            return Ok(());
        };
        let is_rejected = self
            .readings
            .iter()
            .filter(|(reading, _)| !pushed.contains(&reading.delivery.id))
            .any(|(reading, _)| self.ledger.reviews.get(&reading.delivery.content) == Some(&Ruling::Rejected));
        Cursor::advance(before, about, seen, self.job.store.now(), is_rejected).save(stage, &mut self.ledger)
    }

    /// Leaves out what has been loaded before or rejected, and finds the stored pieces that the rest would replace.
    pub fn set_aside(&mut self, stored: &Ledger, rebuilds: bool) {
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
        let live: foldhash::HashSet<u32> = ledger.deliveries.values().map(|known| known.id).collect();
        let gives_way = |piece: &Piece| {
            let lot = piece.segment.lot;
            rebuilds && lot.delivery.is_none_or(|id| !idle.contains(&id))
                || is_taken(lot).unwrap_or_else(|| lot.delivery.is_some_and(|id| !live.contains(&id)))
        };
        (self.outgoing, self.kept) = stored.pieces(&KEPT).into_iter().partition(gives_way);
        self.gathered.count(&mut self.report);
    }

    /// Whether the batches that stopped have been left out, so that the others can go ahead.
    pub fn judge(&mut self, gate: &mut Gate, rebuilds: bool, has_cursor: bool) -> Result<bool> {
        self.keep_pushes_out_of_drift();
        let spare_pushes = self.sparing_pushes();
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
            if is_readable && (reading.is_news() || expected.is_none()) {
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
            files.iter_mut().for_each(spare_pushes);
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
        batches.iter_mut().for_each(spare_pushes);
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

    pub fn publish(mut self, stage: &Stage, gate: Gate, without_stopped: bool) -> Result<Build> {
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
            (kept, new) = upsert::apply(job, stage, upsert, &ledger, kept, new, &mut self.report)?;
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
