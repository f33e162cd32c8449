//! Runs a [`Join`] within `memory`: at once if it fits, else by parts of the entities, and one entity by spans of time.
//!
//! Invariant: the values are those of one join of everything. The events are read from their source at most twice:
//! until they prove too many, and then to be dealt to their parts on disk.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, UInt64Array};
use arrow::compute::{concat_batches, nullif};
use arrow::datatypes::UInt64Type;
use itertools::Itertools;
use parking_lot::Mutex;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tidegate_core::{Cancel, Memory, Room, Spill};
use tidegate_overflow::{Held, Holder, demand, most_at_once, sort, stretch, total_bytes, total_rows};

use crate::feed::{Feed, Live};
use crate::flat::{PLACE, VALUE, flatten, parts_of, role, stands_to};
use crate::{Asks, Error, Events, Group, Join, Own};

/// With more, a batch would be dealt in crumbs. A part that is still too large is cut again.
const MOST_PARTS: usize = 64;
/// A part smaller than this costs more to start than to join.
const LEAST_PART_BYTES: usize = 256 << 10;
/// How often the asks of one entity are cut by time before it is taken that no cut will help.
const MOST_SPAN_ROUNDS: u32 = 3;
const BATCH_ROWS: usize = 32 * 1024;

/// All that a join needs beside its rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Joining {
    pub group: Group,
    pub own: Own,
}

pub type Visit<'a> = &'a (dyn Fn(RecordBatch) -> Result<(), Error> + Sync);

/// Events, as [`Events::to_batch`] makes them, which can be read more than once.
pub trait Source: Sync {
    /// About what they would all take in memory.
    fn bytes(&self) -> usize;

    /// Hands over every batch, in any order and from any threads. It gives back the error of `visit` as it is.
    fn scan(&self, visit: Visit) -> Result<(), Error>;
}

impl Source for Vec<Held> {
    fn bytes(&self) -> usize {
        total_bytes(self)
    }

    fn scan(&self, visit: Visit) -> Result<(), Error> {
        self.par_iter().try_for_each(|batch| visit(batch.read()?))
    }
}

/// One part of a spill.
struct Dealt<'a>(&'a Spill, usize);

impl Dealt<'_> {
    fn batches(&self) -> impl Iterator<Item = Result<RecordBatch, Error>> + Send {
        self.0.read(self.1).peekable().batching(|crumbs| {
            let mut lot = match crumbs.next()? {
                Ok(first) => vec![first],
                Err(error) => return Some(Err(error.into())),
            };
            let (schema, mut rows) = (lot[0].schema(), lot[0].num_rows());
            while rows < BATCH_ROWS
                && let Some(Ok(next)) = crumbs.next_if(|next| next.as_ref().is_ok_and(|next| next.schema() == schema))
            {
                rows += next.num_rows();
                lot.push(next);
            }
            Some(concat_batches(&schema, &lot).map_err(Error::from))
        })
    }

    fn held(&self, memory: &Memory) -> Result<Vec<Held>, Error> {
        let holder = Holder::new(memory);
        self.batches().map(|batch| Ok(holder.hold(batch?)?)).collect()
    }
}

impl Source for Dealt<'_> {
    fn bytes(&self) -> usize {
        self.0.bytes(self.1)
    }

    fn scan(&self, visit: Visit) -> Result<(), Error> {
        self.batches().par_bridge().try_for_each(|batch| visit(batch?))
    }
}

impl Joining {
    /// For each batch of `asks`, which [`Asks::to_batch`] made and none of which is empty, a batch of the group's values.
    ///
    /// The events are all those of the asks' entities. With a `max_lag` they are those of the whole table, unless the
    /// caller has taken it out of the group and applies it with [`Live::hide`].
    pub fn join(
        &self,
        asks: Vec<Held>,
        events: &dyn Source,
        memory: &Memory,
        cancel: &Cancel,
    ) -> Result<Vec<Held>, Error> {
        let work = Work { joining: self, memory, cancel, holder: &Holder::new(memory) };
        if let Some(values) = work.at_once(&asks, events, None)? {
            return Ok(values);
        }
        let sizes: Vec<usize> = asks.iter().map(Held::rows).collect();
        let places = |values: &RecordBatch| Ok::<_, Error>(places(values)?.into_iter().map(u128::from).collect());
        sort(work.by_entity(asks, events, 0)?, places, sizes.into_iter(), (memory, cancel))
    }

    /// The values in a batch that [`Self::join`] gave.
    pub fn values(batch: &RecordBatch) -> Vec<ArrayRef> {
        role(batch, VALUE)
    }
}

/// Once asks are dealt, they and their values carry their place in the spine.
#[derive(Clone, Copy)]
struct Work<'a> {
    joining: &'a Joining,
    memory: &'a Memory,
    cancel: &'a Cancel,
    /// For the values.
    holder: &'a Holder,
}

impl Work<'_> {
    /// The asks, their index, and their values both by part and in order.
    fn for_asks(&self, asks: &[Held]) -> usize {
        total_bytes(asks) + total_rows(asks) * (56 + 18 * self.joining.group.values.len())
    }

    fn count_parts(&self, asks: &[Held], events: &dyn Source) -> usize {
        let room = self.memory.take(self.memory.allowance() / 2);
        room.parts(self.for_asks(asks) + events.bytes()).clamp(2, MOST_PARTS)
    }

    /// None if it outgrows the room that is free, or else the `most` that is given.
    fn at_once(&self, asks: &[Held], events: &dyn Source, most: Option<usize>) -> Result<Option<Vec<Held>>, Error> {
        if asks.is_empty() {
            return Ok(Some(Vec::new()));
        }
        let (room, for_asks) = (Mutex::new(self.memory.nothing()), self.for_asks(asks));
        let fit = |more: usize| {
            let (room, bytes): (&mut Room, _) = (&mut room.lock(), for_asks + more);
            let is_granted = most.is_some_and(|most| bytes <= most);
            room.grow(if is_granted { bytes.saturating_sub(room.bytes()) } else { 0 });
            if stretch(room, self.memory, bytes) { Ok(()) } else { Err(Error::Full) }
        };
        let attempt = || {
            fit(0)?;
            let batches = asks.iter().map(Held::read).collect::<Result<Vec<_>, _>>()?;
            let asked = batches.iter().map(Asks::of_batch).collect::<Result<Vec<_>, _>>()?;
            let join = Join::new(&self.joining.group, &asked, self.joining.own)?;
            events.scan(&|batch| {
                self.cancel.check()?;
                let stands_to = stands_to(&batch)?;
                join.add(&Events::of_batch(&batch)?, stands_to.as_ref().map(|moments| &moments.values()[..]))?;
                fit(join.kept_bytes())
            })?;
            fit(join.kept_bytes() + join.working_bytes())?;
            let batch = |(values, asks): (Vec<_>, _)| flatten(&[(VALUE, &values), (PLACE, &role(asks, PLACE))]);
            join.finish(self.cancel)?.into_iter().zip(&batches).map(batch).collect::<Result<Vec<_>, _>>()
        };
        let outcome = attempt();
        drop(room);
        match outcome {
            Err(Error::Full) => Ok(None),
            values => Ok(Some(values?.into_iter().map(|batch| self.holder.hold(batch)).collect::<Result<_, _>>()?)),
        }
    }

    fn by_entity(&self, asks: Vec<Held>, events: &dyn Source, round: u32) -> Result<Vec<Held>, Error> {
        // A part that is cut again most likely has a hot entity, and the more parts, the fewer others stay with it.
        let many = if round == 0 { 0 } else { (events.bytes() / LEAST_PART_BYTES).min(MOST_PARTS) };
        let parts = self.count_parts(&asks, events).max(many);
        let (dealt_events, dealt_asks) = (Spill::new(self.memory, parts)?, Spill::new(self.memory, parts)?);
        // Whether the table was live is the one thing that other entities' events decide.
        let feed = self.joining.group.max_lag.map(Feed::new);
        events.scan(&|batch| {
            self.cancel.check()?;
            let events = Events::of_batch(&batch)?;
            feed.iter().try_for_each(|feed| feed.add(&events))?;
            Ok(dealt_events.deal(&batch, parts_of(&events.entity, round, parts)?)?)
        })?;
        let live = feed.map(Feed::finish);
        let firsts = asks.iter().scan(0, |end, batch| Some(std::mem::replace(end, *end + batch.rows() as u64)));
        firsts.collect::<Vec<_>>().into_par_iter().zip(asks).try_for_each(|(first, batch)| {
            self.cancel.check()?;
            let batch = batch.read()?;
            let (mut asks, mut places) = (Asks::of_batch(&batch)?, role(&batch, PLACE));
            if places.is_empty() {
                places.push(Arc::new(UInt64Array::from_iter_values(first..first + batch.num_rows() as u64)));
            }
            live.iter().try_for_each(|live| live.hide(&mut asks))?;
            Ok::<_, Error>(dealt_asks.deal(&asks.with_places(&places)?, parts_of(&asks.entity, round, parts)?)?)
        })?;

        let group = Group { max_lag: None, ..self.joining.group.clone() };
        let (work, mut values) = (Work { joining: &Joining { group, own: self.joining.own }, ..*self }, Vec::new());
        let rows = |part| dealt_asks.rows(part) + dealt_events.rows(part);
        let nearly_all = (0..parts).map(rows).sum::<usize>() * 9 / 10;
        for part in 0..parts {
            let (asks, events) = (Dealt(&dealt_asks, part).held(self.memory)?, &Dealt(&dealt_events, part));
            values.extend(match work.at_once(&asks, events, None)? {
                Some(values) => values,
                None if round > 0 && rows(part) > nearly_all => work.by_time(asks, events, 0)?,
                None => work.by_entity(asks, events, round + 1)?,
            });
        }
        Ok(values)
    }

    /// For rows that are nearly all one entity's. A span of its asks keeps only the events that it can see.
    fn by_time(&self, asks: Vec<Held>, events: &dyn Source, round: u32) -> Result<Vec<Held>, Error> {
        let most = most_at_once(self.memory);
        if let Some(values) = self.at_once(&asks, events, Some(most))? {
            return Ok(values);
        }
        let need = self.for_asks(&asks) + Join::most_bytes(events.bytes());
        if round == MOST_SPAN_ROUNDS || total_rows(&asks) == 1 {
            let _room = demand(self.memory, "the rows of one entity that a window or a `ttl` reaches", need)?;
            return self.at_once(&asks, events, Some(usize::MAX))?.ok_or(Error::Full);
        }
        let moments = |batch: &RecordBatch| {
            let times = Asks::of_batch(batch)?.checked()?;
            Ok::<Vec<_>, Error>(times.iter().zip(places(batch)?).collect())
        };
        let (mut sample, every) = (Vec::new(), total_rows(&asks).div_ceil(16 * MOST_PARTS));
        for batch in &asks {
            sample.extend(moments(&batch.read()?)?.into_iter().step_by(every));
        }
        sample.sort_unstable();
        let spans = need.div_ceil(most).clamp(2, MOST_PARTS);
        let edges: Vec<_> = (1..spans).map(|span| sample[span * sample.len() / spans]).collect();
        let (dealt, mut values) = (Spill::new(self.memory, spans)?, Vec::new());
        for batch in asks {
            let batch = batch.read()?;
            dealt.deal(&batch, moments(&batch)?.iter().map(|moment| edges.partition_point(|edge| edge <= moment)))?;
        }
        // The latest asks see the most, so a join that must fail does so at once.
        for span in (0..spans).rev() {
            values.extend(self.by_time(Dealt(&dealt, span).held(self.memory)?, events, round + 1)?);
        }
        Ok(values)
    }
}

impl Live {
    /// Takes away the time of each ask at which the table was silent, which makes all its values null.
    pub fn hide(&self, asks: &mut Asks) -> Result<(), Error> {
        let is_silent = BooleanArray::from_unary(&asks.checked()?, |time| !self.at(time));
        asks.time = nullif(&asks.time, &is_silent)?;
        Ok(())
    }
}

fn places(batch: &RecordBatch) -> Result<Vec<u64>, Error> {
    let places =
        role(batch, PLACE).pop().and_then(|places| Some(places.as_primitive_opt::<UInt64Type>()?.values().to_vec()));
    places.ok_or(Error::Malformed("rows with no place"))
}
