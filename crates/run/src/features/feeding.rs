//! Feeds a group's table to the kernels: its rows as they are, and its past, with how long each revision stood.
//!
//! Invariant: the table is read once for each feeding. A past that outgrows its room is matched with the table by parts
//! of the keys.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use rayon::prelude::*;
use tidegate_core::{Column, Spill, schema_of};
use tidegate_overflow::{Held, Holder, total_bytes, total_rows};
use tidegate_store::upsert::{Rule, with_origin};
use tidegate_store::{Holding, Piece, totals};
use tidegate_temporal::{Backdated, Error as Kernel, Events, History, Joining, Leak, Own, Revisions, Source, Visit};

use super::{Bound, arrays};
use crate::intake::is_true;
use crate::job::Condition;
use crate::source::upsert_rule;
use crate::{Error, Result};

/// A part of the past is handed on this many rows at a time.
const BATCH_ROWS: usize = 32 * 1024;

type ToEvents<'a> = Box<dyn Fn(&Piece, RecordBatch) -> Result<Events> + Sync + 'a>;

pub(crate) struct Feeding<'a> {
    pub bound: &'a Bound<'a>,
    /// The table as it is now.
    pub pieces: Vec<Piece>,
    pub columns: Vec<Column>,
    pub events: ToEvents<'a>,
}

/// Any error as the kernels' own, since one of theirs must reach them again unchanged.
struct Halt(Kernel);

/// The rows that an upserted source no longer has, and what ranks them.
struct Past {
    rows: Vec<Held>,
    rule: Rule,
    deletes: Option<Condition>,
}

impl<'a> Feeding<'a> {
    pub fn new(bound: &'a Bound<'a>) -> Result<Self> {
        let pieces = bound.job.store.ledger(&bound.table.name)?.pieces(&[Holding::Table]);
        Ok(Self {
            bound,
            pieces,
            columns: bound.reader.columns(),
            events: Box::new(|_, batch| bound.reader.events(&batch)),
        })
    }

    /// As [`Joining::join`].
    pub fn join(&self, asks: Vec<Held>, own: Own) -> Result<Vec<Held>> {
        let (job, joining) = (self.bound.job, Joining { group: self.bound.group.clone(), own });
        joining.join(asks, self, &job.project.memory, &job.cancel).map_err(|error| self.bound.explain(error))
    }

    /// The keys that are revised without a new time.
    pub fn backdated(&self) -> Result<Option<Leak>> {
        let mut all: Option<Leak> = None;
        let finish = |backdated: Backdated, _: &[Revisions]| {
            if let Some(leak) = backdated.finish() {
                all = Some(all.take().map_or(Ok(leak.clone()), |all| all.and(leak))?);
            }
            Ok(())
        };
        let outcome = self.match_past(Backdated::new, Backdated::add, |_| Ok(()), finish);
        outcome.map_err(|Halt(error)| self.bound.explain(error))?;
        Ok(all)
    }

    fn scan_table(&self, visit: impl Fn(Events) -> Result<(), Kernel> + Sync) -> Result<(), Halt> {
        self.bound.job.store.scan(&self.pieces, &self.columns, |piece, batch| {
            self.bound.job.cancel.check().map_err(Kernel::from)?;
            Ok::<_, Halt>(visit((self.events)(piece, batch)?)?)
        })?;
        Ok(())
    }

    /// For each part of the keys: `start`s on its revisions, `add`s its current rows, and `finish`es. Each current row is
    /// also given once to `visit`.
    fn match_past<T: Sync>(
        &self,
        start: fn(&[Revisions]) -> Result<T, Kernel>,
        add: fn(&T, &Events) -> Result<(), Kernel>,
        visit: impl Fn(Events) -> Result<(), Kernel> + Sync,
        mut finish: impl FnMut(T, &[Revisions]) -> Result<(), Kernel>,
    ) -> Result<(), Halt> {
        let (bound, memory) = (self.bound, &self.bound.job.project.memory);
        let Some(past) = Past::read(bound)? else { return self.scan_table(visit) };
        // The rows, their copy in one batch, and the index of their keys.
        let need = 2 * total_bytes(&past.rows) + 112 * total_rows(&past.rows);
        let room = memory.take(need.min(memory.allowance() / 4));
        let parts = room.parts(need);
        if parts == 1 {
            let revisions = past.revisions(bound, past.rows.iter().map(|batch| Ok(batch.read()?)))?;
            let state = start(&revisions)?;
            self.scan_table(|events| add(&state, &events).and_then(|()| visit(events)))?;
            return Ok(finish(state, &revisions)?);
        }
        let spill = || Spill::new(memory, parts).map_err(Kernel::from);
        let (old, current) = (spill()?, spill()?);
        let deal = |spill: &Spill, batch: &RecordBatch, key: &[_]| {
            Ok::<_, Kernel>(spill.deal(batch, tidegate_temporal::parts_of(key, 0, parts)?)?)
        };
        past.rows.par_iter().try_for_each(|batch| {
            let batch = batch.read()?;
            deal(&old, &batch, &arrays(&batch, &bound.key))
        })?;
        self.scan_table(|events| deal(&current, &events.to_batch(None)?, &events.key).and_then(|()| visit(events)))?;
        for part in (0..parts).filter(|part| old.rows(*part) > 0) {
            bound.job.cancel.check().map_err(Kernel::from)?;
            let revisions = past.revisions(bound, old.read(part).map(|batch| Ok(batch?)))?;
            let state = start(&revisions)?;
            current.read(part).par_bridge().try_for_each(|batch| add(&state, &Events::of_batch(&batch?)?))?;
            finish(state, &revisions)?;
        }
        Ok(())
    }
}

impl Source for Feeding<'_> {
    /// Text may be longer, which the join then finds out from its parts.
    fn bytes(&self) -> usize {
        let Bound { group, reader, past, .. } = self.bound;
        let cells =
            1 + reader.entity.len() + group.inputs.len() + if group.has_latest() { reader.key.len() } else { 0 };
        totals(self.pieces.iter().chain(past)).0 as usize * cells * 12
    }

    fn scan(&self, visit: Visit) -> Result<(), Kernel> {
        // Keys have linked the revisions by now, and only latest values have a further use for them.
        let flat = |events: Events, stands_to| match self.bound.group.has_latest() {
            true => events.to_batch(stands_to),
            false => Events { key: vec![], ..events }.to_batch(stands_to),
        };
        let finish = |history: History, revisions: &[Revisions]| {
            revisions.iter().zip(history.stands_to()).try_for_each(|(revisions, stands_to)| {
                let all = flat(revisions.events.clone(), Some(stands_to))?;
                let starts = (0..all.num_rows()).into_par_iter().step_by(BATCH_ROWS);
                starts.try_for_each(|start| visit(all.slice(start, BATCH_ROWS.min(all.num_rows() - start))))
            })
        };
        let outcome = self.match_past(History::new, History::add, |events| visit(flat(events, None)?), finish);
        outcome.map_err(|Halt(error)| error)
    }
}

impl Past {
    fn read(bound: &Bound) -> Result<Option<Self>> {
        let Some(upsert) = bound.table.loading.upsert.as_ref().filter(|_| !bound.past.is_empty()) else {
            return Ok(None);
        };
        let (job, holder) = (bound.job, Holder::new(&bound.job.project.memory));
        let ledger = job.store.ledger(&bound.table.name)?;
        let (rule, deletes) = upsert_rule(job, upsert, &ledger.columns, bound.ranks.clone())?;
        let (used, deciding) = (bound.reader.columns(), deletes.iter().flat_map(|deletes| deletes.0.columns()));
        let is_needed = |column: &&Column| {
            used.contains(column)
                || rule.order_by.contains(&column.name)
                || deciding.clone().any(|other| other == *column)
        };
        let columns = with_origin(&ledger.columns.iter().filter(is_needed).cloned().collect::<Vec<_>>());
        let mut rows = job.hold(&holder, &bound.past, &columns)?;
        rows.extend(rows.is_empty().then(|| RecordBatch::new_empty(schema_of(&columns)).into()));
        Ok(Some(Self { rows, rule, deletes }))
    }

    /// Of at least one batch, which has all the revisions of its keys.
    fn revisions(&self, bound: &Bound, batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<[Revisions; 1]> {
        let rows = concat_batches(self.rows[0].schema(), &batches.collect::<Result<Vec<_>>>()?)?;
        let standings = self.rule.standings(&rows)?;
        let mut order: Vec<usize> = (0..rows.num_rows()).collect();
        order.par_sort_unstable_by_key(|row| standings.of(*row));
        let mut precedence = vec![0; order.len()];
        order.into_iter().zip(0..).for_each(|(row, rank)| precedence[row] = rank);
        let deleted = match &self.deletes {
            Some(deletes) => is_true(&deletes.evaluate(&rows)?),
            None => BooleanBuffer::new_unset(rows.num_rows()),
        };
        Ok([Revisions { events: bound.reader.events(&rows)?, precedence, deleted: BooleanArray::new(deleted, None) }])
    }
}

impl From<Kernel> for Halt {
    fn from(error: Kernel) -> Self {
        Self(error)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self(Kernel::Source(Box::new(error)))
    }
}

impl From<tidegate_store::Error> for Halt {
    fn from(error: tidegate_store::Error) -> Self {
        Error::from(error).into()
    }
}
