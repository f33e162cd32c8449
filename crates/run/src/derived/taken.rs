//! The intake on a cluster: each task takes its part of a result and stages it, and the run gathers what they saw.
//!
//! Invariant: tasks may be run twice, so only the files named in the summaries that came back are ever published.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tidegate_core::{Calendar, Column, Instant};
use tidegate_project::Step;
use tidegate_store::{Bundle, Checked, Code, Holding, Lot, Piece};

use super::program::Program;
use super::{Results, slices, training};
use crate::engine::{Batches, Bindings, Flow, Query};
use crate::gate::{Inspector, Sent};
use crate::intake::Gathered;
use crate::job::Job;
use crate::remote::{self, Give, MANY_ROWS, Post, Remote, message, received, shares};
use crate::{Error, Result, tables};

/// Up to this many partitions are each spread over the cluster. More are dealt out whole, as a local run deals them to
/// its threads.
const FEW_SLICES: usize = 8;
/// The most that one task is dealt. It reads their inputs in one pass.
const SLICES_PER_TASK: usize = 32;

#[derive(Serialize, Deserialize)]
pub(crate) enum Duty {
    /// Takes the rows that it is given, as the whole table or as this partition.
    Rows(Taking, Option<Range<Instant>>),
    /// Runs the step here, for the whole table or for the partitions in its share.
    Query(Taking, Option<Calendar>),
    /// Makes one file of a bundle.
    Pack,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Taking {
    columns: Vec<Column>,
    private: BTreeSet<String>,
    /// A step's, with the values of its variables.
    code: Option<Code>,
}

#[derive(Serialize, Deserialize)]
struct Summary {
    files: Bundle,
    tallies: Vec<(Option<Instant>, Sent)>,
    misfits: Vec<(Option<Instant>, Checked)>,
}

impl Results<'_> {
    /// Takes a SQL step's whole table, or these of its partitions.
    pub(super) fn take_step(
        &self,
        remote: Remote,
        program: &Program,
        sliced: Option<(&[Instant], Calendar)>,
    ) -> Result<()> {
        let (job, Step::Sql(query)) = (remote.job, &program.step) else { unreachable!("only SQL goes to a cluster") };
        let (tables, taking) = (tables::resolve(job.project, job.store, query, None)?, self.taking(Some(program)));
        let rows = tables.values().map(|table| table.rows).sum();
        let (starts, calendar) = sliced.map_or((&[][..], None), |(starts, calendar)| (starts, Some(calendar)));
        // Those of another code may not be in files yet, or may have been fetched already.
        let earlier = std::mem::take(&mut self.gathered.lock().pieces);
        let spread = |slice: Option<Range<Instant>>| {
            let (sql, bindings) = (query.sql.text.clone(), program.bindings.clone());
            let query = Query { sql, tables: tables.clone(), bindings, counts: None, slice: slice.clone() };
            let flow = remote.inquiry(remote::Duty::Take(Duty::Rows(taking.clone(), slice)), Flow::Query(query))?;
            remote.try_run(&flow, rows)?.map_or(Ok(false), |parts| self.gather(parts).map(|()| true))
        };
        let is_large = rows >= MANY_ROWS && starts.len() <= FEW_SLICES;
        let mut left = starts.to_vec();
        let is_done = match calendar {
            Some(calendar) if is_large => {
                let each = starts.par_iter().map(|start| {
                    spread(Some(*start..calendar.end_of(*start)))
                        .map(|is_done| (!is_done).then_some(*start))
                        .map_err(|error| error.within(format_args!("partition {}", calendar.label(*start))))
                });
                left = each.filter_map(Result::transpose).collect::<Result<_>>()?;
                left.is_empty()
            }
            Some(_) => starts.is_empty(),
            None => is_large && spread(None)?,
        };
        if !is_done {
            let notice = "its query cannot be cut into stages, so one executor ran it whole";
            self.notices.lock().extend(is_large.then(|| notice.to_owned()));
            let size = left.len().div_ceil(remote::parts(rows)).clamp(1, SLICES_PER_TASK);
            let each = if calendar.is_some() { shares(left.chunks(size)) } else { shares([&left]) }?;
            self.gather(remote.run(&remote.inquiry(remote::Duty::Take(Duty::Query(taking, calendar)), each)?, rows)?)?;
        }
        self.settle(remote)?;
        self.gathered.lock().pieces.extend(earlier);
        Ok(())
    }

    /// Takes a training set, of about this many rows.
    pub(super) fn take_flow(&self, remote: Remote, flow: Flow, rows: u64) -> Result<()> {
        let flow = remote.inquiry(remote::Duty::Take(Duty::Rows(self.taking(None), None)), flow)?;
        self.gather(remote.run(&flow, rows)?)?;
        self.settle(remote)
    }

    fn taking(&self, program: Option<&Program>) -> Taking {
        let Inspector { columns, private, .. } = self.inspector;
        Taking { columns: columns.to_vec(), private: (*private).clone(), code: program.and_then(Program::portable) }
    }

    fn gather(&self, parts: Vec<Batches>) -> Result<()> {
        let (job, mut before) = (self.inspector.job, 0);
        for part in parts {
            let Summary { mut files, tallies, misfits } = received(part)?;
            files.shift(before);
            let mut gathered = Gathered::default();
            gathered.pieces = self.stage.adopt(&files);
            let start = before;
            for (partition, sent) in tallies {
                let lot = Lot { partition, delivery: None };
                let mut tally = self.inspector.receive(sent, lot, start);
                tally.hold(&job.holder)?;
                before += tally.rows_in;
                gathered.note(lot, tally);
            }
            job.runner.observer.progressed(&job.asset.name, before - start);
            self.gathered.lock().absorb(gathered);
            let mut known = self.misfits.lock();
            for (partition, misfit) in misfits {
                known.entry(partition).or_insert(misfit);
            }
        }
        Ok(())
    }

    /// Has the executors merge the small files that many tasks leave, which would otherwise be done here.
    fn settle(&self, remote: Remote) -> Result<()> {
        let (job, mut pieces) = (remote.job, std::mem::take(&mut self.gathered.lock().pieces));
        if job.asset.loading.upsert.is_some() {
            pieces = self.fetch(pieces)?;
        } else if let small @ [_, ..] = &Bundle::take_small(&mut pieces)[..] {
            for part in remote.run(&remote.inquiry(remote::Duty::Take(Duty::Pack), shares(small)?)?, 0)? {
                pieces.extend(self.stage.adopt(&received(part)?));
            }
        }
        pieces.sort_by_key(|piece| (piece.segment.lot, piece.segment.position));
        self.gathered.lock().pieces = pieces;
        Ok(())
    }

    /// An `upsert` ranks all the rows of a key together, which is done here.
    fn fetch(&self, pieces: Vec<Piece>) -> Result<Vec<Piece>> {
        let Inspector { job, columns, .. } = self.inspector;
        let fetch = |piece: Piece| match piece.holds {
            Holding::Table => {
                let (rows, segment) = (job.store.read(std::slice::from_ref(&piece), columns)?, piece.segment);
                job.cancel.check()?;
                Ok(job.holder.hold(Piece::new(piece.holds, segment.lot, segment.position, rows, segment.sum))?)
            }
            _ => Ok(piece),
        };
        pieces.into_iter().map(fetch).collect()
    }
}

pub(crate) fn perform(job: &Job, post: &Post, duty: Duty, input: Batches, give: Give) -> Result<()> {
    let stage = job.stage();
    // A run that has gone will adopt nothing, so the files are better deleted.
    let hand_over = |pieces| post.check_awaited().and_then(|()| Ok(stage.hand_over(pieces)?));
    let (Duty::Rows(taking, _) | Duty::Query(taking, _)) = &duty else {
        return give(message(&hand_over(stage.write(received::<Bundle>(input)?.pieces())?)?)?);
    };
    let inspector = Inspector::new(job, &taking.columns, &taking.private);
    let results = Results::new(&inspector, &stage);
    let program = taking.code.as_ref().map(|code| Program::recorded(job, code)).transpose()?;
    let take = |rows, slice: Option<Range<Instant>>| {
        let drops = match &program {
            Some(Program { drop, bindings, .. }) => {
                job.drop_rules(drop, &taking.columns, &Bindings { slice: slice.clone(), ..bindings.clone() })?
            }
            None => training::drops(job, &taking.columns)?,
        };
        let intake = results.intake(drops)?;
        results.take(&intake, slice.map(|slice| slice.start), rows)?;
        results.gathered.lock().absorb(intake.finish()?);
        Ok::<_, Error>(())
    };
    match (&duty, &program) {
        (Duty::Query(_, Some(calendar)), Some(program)) => {
            slices::run(job, program, &results, &received::<Vec<Instant>>(input)?, *calendar)?;
        }
        (Duty::Query(_, None), Some(program)) => take(program.rows(job, None)?, None)?,
        (Duty::Rows(_, slice), _) => take(input, slice.clone())?,
        _ => return Err(Error::compute("an errand lacks its query")),
    }
    let (gathered, misfits): (_, BTreeMap<_, _>) = (results.gathered.into_inner(), results.misfits.into_inner());
    let tallies = gathered.tallies.into_iter().map(|(lot, tally)| Ok((lot.partition, tally.send()?)));
    let (tallies, misfits) = (tallies.collect::<Result<_>>()?, misfits.into_iter().collect());
    give(message(&Summary { tallies, misfits, files: hand_over(gathered.pieces)? })?)
}
