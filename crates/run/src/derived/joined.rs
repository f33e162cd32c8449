//! A training set on a cluster. For each group in turn, the spine and the events are shuffled by entity, and each task
//! joins its part as a local run joins the whole.
//!
//! Invariant: only two things depend on other entities' rows, and both are settled before the join: how long each
//! revision stood, by a shuffle of the keys, and when the table was live.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::compute::{filter_record_batch, is_not_null, is_null};
use serde::{Deserialize, Serialize};
use tidegate_core::{Column, Digest, Instant, Type, columns_of, schema_of};
use tidegate_overflow::{Held, Holder};
use tidegate_project::{Kind, TrainingSet};
use tidegate_store::upsert::with_origin;
use tidegate_store::{Holding, Lot, Piece, select, totals};
use tidegate_temporal::{Events, Feed, Group, Joining, Live, Own, STANDS_TO, Source, parts_of};

use super::Results;
use super::extended::Extended;
use super::training::{Layout, Link, same_labels};
use crate::engine::{Batches, Flow};
use crate::features::{Bound, Feeding};
use crate::job::{Job, need_time};
use crate::remote::{self, Give, Remote, message, received};
use crate::{Error, Result};

/// The column by which rows are shuffled. It is the kernels' own hash, so rows that they would match always meet.
const ROUTE: &str = "__tidegate_route";
/// Far from the rounds by which a join cuts its part again.
const ROUND: u32 = 1 << 16;

/// A number is a place among the set's `features`.
#[derive(Serialize, Deserialize)]
pub(crate) enum Duty {
    /// Routes a table's rows by these columns.
    ByKey(Vec<String>),
    /// Makes events of a table's rows and, if it is given, of their past, and routes them by entity.
    Events(usize),
    /// Tells when these events keep their table live.
    Live(usize),
    /// Routes the spine by entity.
    Asks(usize),
    Join(usize, Own, Option<Live>),
    Derive,
    /// Tells for how long the same labels are mature.
    Ripe,
}

pub(super) fn take(remote: Remote, set: &TrainingSet, layout: &Layout, results: &Results) -> Result<()> {
    let (job, spine) = (remote.job, remote.job.store.ledger(&set.from.value)?);
    let (pieces, mut width) = (spine.pieces(&[Holding::Table]), spine.columns.len());
    let (mut flow, mut rows) = (read(remote, &pieces, &spine.columns)?, totals(&pieces).0);
    for (place, (pick, entity, bound)) in layout.joins.iter().enumerate() {
        let own = Link::new(job, set, pick, entity, bound, &spine.columns)?.own;
        let size = totals(Feeding::new(bound)?.pieces.iter().chain(&bound.past)).0;
        let (events, mut live) = (events(remote, place, bound)?, None);
        if bound.group.max_lag.is_some() {
            let parts = remote.run(&remote.inquiry(remote::Duty::Join(Duty::Live(place)), events.clone())?, size)?;
            live = Some(parts.into_iter().map(received::<Live>).collect::<Result<_>>()?);
        }
        let asks = errand(remote, Duty::Asks(place), routed(&layout.columns[..width]), vec![flow])?;
        (width, rows) = (width + bound.values.len(), rows.max(size));
        let inputs = vec![shuffled(asks), shuffled(events)];
        flow = errand(remote, Duty::Join(place, own, live), layout.columns[..width].to_vec(), inputs)?;
    }
    if !layout.derived.is_empty() {
        flow = errand(remote, Duty::Derive, layout.columns.clone(), vec![flow])?;
    }
    results.take_flow(remote, flow, rows)
}

/// As [`same_labels`], of a whole spine.
pub(super) fn stable(remote: Remote, spine: &[Piece], time: &Column) -> Result<Range<Instant>> {
    let flow = remote.inquiry(remote::Duty::Join(Duty::Ripe), read(remote, spine, std::slice::from_ref(time))?)?;
    let mut each = remote.run(&flow, 0)?.into_iter().map(received::<Range<Instant>>);
    each.try_fold(Instant(i64::MIN)..Instant(i64::MAX), |all, part| {
        part.map(|part| all.start.max(part.start)..all.end.min(part.end))
    })
}

fn events(remote: Remote, place: usize, bound: &Bound) -> Result<Flow> {
    let Feeding { pieces, columns, .. } = Feeding::new(bound)?;
    let by_key = |pieces: &[Piece], columns: &[Column]| {
        let key = bound.key.iter().map(|part| part.name.clone()).collect();
        errand(remote, Duty::ByKey(key), routed(columns), vec![read(remote, pieces, columns)?]).map(shuffled)
    };
    let inputs = match bound.past.is_empty() {
        true => vec![read(remote, &pieces, &columns)?],
        false => {
            let stored = with_origin(&remote.job.store.ledger(&bound.table.name)?.columns);
            vec![by_key(&pieces, &columns)?, by_key(&bound.past, &stored)?]
        }
    };
    errand(remote, Duty::Events(place), routed(&event_columns(bound)?), inputs)
}

/// Those of a revision. A row of the table has them all, with no value for how long it stood.
fn event_columns(bound: &Bound) -> Result<Vec<Column>> {
    let mut none = bound.reader.events(&RecordBatch::new_empty(schema_of(&bound.reader.columns())))?;
    none.key.retain(|_| bound.group.has_latest());
    columns_of(none.to_batch(Some(vec![])).map_err(Error::compute)?.schema().fields()).map_err(Error::compute)
}

fn errand(remote: Remote, duty: Duty, columns: Vec<Column>, inputs: Vec<Flow>) -> Result<Flow> {
    remote.errand(remote::Duty::Join(duty), columns, inputs)
}

fn read(remote: Remote, pieces: &[Piece], columns: &[Column]) -> Result<Flow> {
    remote.read(pieces, columns, false)?.ok_or_else(|| Error::compute("a published table is not in files"))
}

fn routed(columns: &[Column]) -> Vec<Column> {
    [columns, &[Column::new(ROUTE, Type::Int)]].concat()
}

fn shuffled(flow: Flow) -> Flow {
    Flow::Hashed { input: Box::new(flow), by: vec![ROUTE.to_owned()] }
}

pub(crate) fn perform(job: &Job, duty: Duty, rows: Batches, other: Option<Batches>, give: Give) -> Result<()> {
    let Kind::TrainingSet(set) = &job.asset.kind else { return Err(Error::compute("only a training set joins")) };
    let (spine, mut rows) = (job.store.ledger(&set.from.value)?, tidy(rows));
    let time = need_time(&spine.columns, &set.time, "time", &set.from.value)?;
    let mut layout = Layout::new(job, set, &spine.columns)?;
    let (holder, memory) = (Holder::new(&job.project.memory), &job.project.memory);
    let hold = |batch: Result<RecordBatch>| Ok::<_, Error>(holder.hold(batch?)?);
    let asks = |place: usize, batch: &RecordBatch| {
        let (pick, entity, bound) = &layout.joins[place];
        Link::new(job, set, pick, entity, bound, &spine.columns)?.asks(job, set, pick, time, batch)
    };
    match duty {
        Duty::ByKey(key) => rows.try_for_each(|batch| {
            let batch = batch?;
            give(route(&batch, &Vec::from_iter(key.iter().map(|name| batch[name.as_str()].clone())))?)
        }),
        Duty::Events(place) => feed(job, layout.joins.swap_remove(place).2, rows, other.map(tidy), give),
        Duty::Live(place) => {
            let feed = Feed::new(layout.joins[place].2.group.max_lag.ok_or_else(|| Error::compute("no `max_lag`"))?);
            for batch in rows {
                Events::of_batch(&batch?).and_then(|events| feed.add(&events)).map_err(Error::compute)?;
            }
            give(message(&feed.finish())?)
        }
        Duty::Asks(place) => rows.try_for_each(|batch| {
            let batch = batch?;
            give(route(&batch, &asks(place, &batch)?.entity)?)
        }),
        Duty::Join(place, own, live) => {
            let (bound, rows) = (&layout.joins[place].2, rows.map(hold).collect::<Result<Vec<Held>>>()?);
            let ask = |batch: &Held| {
                let mut asks = asks(place, &batch.read()?)?;
                live.iter().try_for_each(|live| live.hide(&mut asks)).map_err(Error::compute)?;
                hold(asks.to_batch().map_err(Error::compute))
            };
            let mut events = Vec::new();
            for batch in other.map(tidy).into_iter().flatten() {
                for batch in by_standing(&batch?)? {
                    events.extend((batch.num_rows() > 0).then(|| hold(Ok(batch))).transpose()?);
                }
            }
            let joining = Joining { group: Group { max_lag: None, ..bound.group.clone() }, own };
            let values = joining.join(rows.iter().map(ask).collect::<Result<_>>()?, &events, memory, &job.cancel);
            let added = vec![(values.map_err(|error| bound.explain(error))?, bound.values.len())];
            let width =
                spine.columns.len() + layout.joins[..=place].iter().map(|join| join.2.values.len()).sum::<usize>();
            let joined = Extended { columns: layout.columns[..width].to_vec(), rows, added, derived: vec![] };
            joined.into_batches().1.try_for_each(|batch| give(batch?))
        }
        Duty::Derive => {
            let mut all = Extended { columns: layout.columns, rows: vec![], added: vec![], derived: layout.derived };
            rows.try_for_each(|batch| {
                all.rows = vec![batch?.into()];
                give(all.batch(0)?)
            })
        }
        Duty::Ripe => {
            let matures = set.matures.ok_or_else(|| Error::compute("no `matures`"))?;
            give(message(&same_labels(job, &rows.map(hold).collect::<Result<Vec<_>>>()?, time, matures)?)?)
        }
    }
}

/// The events of some keys. With a past, all their revisions must be at hand together.
fn feed(job: &Job, bound: Bound, mut rows: Batches, past: Option<Batches>, give: Give) -> Result<()> {
    let (columns, holder) = (event_columns(&bound)?, &job.holder);
    let piece = |batch: Result<RecordBatch>| {
        Ok::<_, Error>(Piece::new(Holding::Table, Lot::default(), 0, vec![batch?], Digest(0)))
    };
    let hold = |batch| Ok::<_, Error>(holder.hold(piece(batch)?)?);
    let send = |bound: &Bound, pieces: Vec<Piece>| {
        let visit = |events: RecordBatch| {
            let entity = Events::of_batch(&events)?.entity;
            let sent = select(&events, &columns).map_err(Error::from).and_then(|events| give(route(&events, &entity)?));
            sent.map_err(|error| tidegate_temporal::Error::Source(Box::new(error)))
        };
        Feeding { pieces, ..Feeding::new(bound)? }.scan(&visit).map_err(|error| bound.explain(error))
    };
    match past {
        None => rows.try_for_each(|batch| send(&bound, vec![piece(batch)?])),
        Some(past) => {
            let (past, ranks) = (past.map(hold).collect::<Result<_>>()?, job.store.ledger(&bound.table.name)?.ranks());
            send(&bound.with_past(past, ranks), rows.map(hold).collect::<Result<_>>()?)
        }
    }
}

/// The rows of the table and the revisions among these events, each as a join expects them.
fn by_standing(events: &RecordBatch) -> Result<[RecordBatch; 2]> {
    let found = events.schema_ref().fields().iter().position(|field| field.name().starts_with(STANDS_TO));
    let place = found.ok_or_else(|| Error::compute("events have lost their standing"))?;
    let mut current = filter_record_batch(events, &is_null(events.column(place))?)?;
    current.remove_column(place);
    Ok([current, filter_record_batch(events, &is_not_null(events.column(place))?)?])
}

fn route(batch: &RecordBatch, key: &[ArrayRef]) -> Result<RecordBatch> {
    let routes = parts_of(key, ROUND, u32::MAX as usize).map_err(Error::compute)?.map(|route| route as i64);
    let columns = routed(&columns_of(batch.schema_ref().fields()).map_err(Error::compute)?);
    let arrays = [batch.columns(), &[Arc::new(Int64Array::from_iter_values(routes))]].concat();
    Ok(RecordBatch::try_new(schema_of(&columns), arrays)?)
}

/// In a table's layouts, with no route and no empty batch.
fn tidy(batches: Batches) -> Batches {
    let tidy = |batch: RecordBatch| {
        let mut columns = columns_of(batch.schema_ref().fields()).map_err(Error::compute)?;
        columns.retain(|column| column.name != ROUTE);
        Ok(select(&batch, &columns)?)
    };
    let filled = batches.filter(|batch| batch.as_ref().map_or(true, |batch| batch.num_rows() > 0));
    Box::new(filled.map(move |batch| tidy(batch?)))
}
