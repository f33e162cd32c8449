//! A group's values for some entities, each at an instant.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tidegate_core::settings::{Aggregate, Window};
use tidegate_core::{Digest, Instant};
use tidegate_temporal::cell::split_cells;
use tidegate_temporal::{Cell, Event, Own};

use crate::shape::key_of;
use crate::store::{ENTITY, FEED, Store};
use crate::timeline::{Folds, events_of, latest, roots};
use crate::tree::{Node, Pages};
use crate::{Error, Header, Result, Shape, distinct};

/// How often a lookup starts again because a write replaced a page under it.
const ATTEMPTS: usize = 100;

pub struct Lookups {
    pub store: Box<dyn Store>,
    pub shape: Shape,
    /// What [`Header::shape`] must be.
    pub digest: Digest,
    /// The greatest serial seen.
    serial: AtomicU64,
}

/// One entity at one instant.
#[derive(Clone, Debug)]
pub struct Ask {
    /// In the order and the types of the group's entity columns. With a null among them, no row matches.
    pub entity: Vec<Cell>,
    /// By default now, or the last run's `$as_of` if that is later.
    pub at: Option<Instant>,
    /// Whether `at` is the time of an event, which may have happened before the last run and yet arrive after it.
    pub may_be_late: bool,
    /// Which event to leave out of the latest values.
    pub own: Own,
    /// Only with [`Own::Key`]: in the order and the types of the key of the group's table.
    pub key: Vec<Cell>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    pub value: Cell,
    pub status: Status,
    /// For a latest value, its row's time, if there is a row. For a window, its end.
    pub time: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The value is not null. A `count` or `sum` over no rows is present, and 0.
    Present,
    /// The latest row's value is null, or the window holds too few values for its aggregate.
    Null,
    /// The entity has no row, or none within `ttl`.
    NotFound,
    /// The whole table has been silent for longer than `max_lag`.
    Stale,
}

impl Ask {
    /// Now, with no event of its own.
    pub fn of(entity: Vec<Cell>) -> Self {
        Self { entity, at: None, may_be_late: false, own: Own::Unrelated, key: Vec::new() }
    }
}

impl Answer {
    fn of(value: Cell, time: i64) -> Self {
        Self { status: if value.is_null() { Status::Null } else { Status::Present }, value, time: Some(Instant(time)) }
    }

    fn none(status: Status) -> Self {
        Self { value: Cell::Null, status, time: None }
    }
}

impl Lookups {
    pub fn new(store: Box<dyn Store>, shape: Shape, digest: Digest) -> Self {
        Self { store, shape, digest, serial: AtomicU64::new(0) }
    }

    /// The header, if the store can be read by this shape and has not gone back.
    pub fn header(&self) -> Result<Header> {
        Ok(self.get(&[])?.0)
    }

    /// From now on, a store that is older than this header is lost.
    pub fn has_seen(&self, header: &Header) {
        self.serial.fetch_max(header.serial, Relaxed);
    }

    fn get(&self, keys: &[&[u8]]) -> Result<(Header, Vec<Option<Vec<u8>>>)> {
        let seen = self.serial.load(Relaxed);
        let (header, values) = self.store.get(keys)?;
        if header.shape != self.digest || header.serial < seen {
            return Err(Error::Lost);
        } else if header.serial > seen {
            self.has_seen(&header);
        }
        Ok((header, values))
    }

    /// For each ask in turn, an answer for each of `values`, which are places among the group's.
    pub fn look_up(&self, values: &[usize], asks: &[Ask], now: Instant) -> Result<Vec<Answer>> {
        let mut answers = Vec::with_capacity(asks.len() * values.len());
        let mut outcome = Ok(());
        for _ in 0..ATTEMPTS {
            let done = answers.len().checked_div(values.len()).unwrap_or(0);
            answers.truncate(done * values.len());
            outcome = self.attempt(values, &asks[done..], now, &mut answers);
            if !matches!(outcome, Err(Error::Moved)) {
                break;
            }
        }
        outcome.map(|()| answers)
    }

    fn attempt(&self, values: &[usize], asks: &[Ask], now: Instant, answers: &mut Vec<Answer>) -> Result<()> {
        let key = |ask: &Ask| {
            let mut owner = Vec::with_capacity(32);
            owner.push(ENTITY);
            ask.entity.iter().try_for_each(|cell| cell.write_matching(&mut owner))?;
            Ok(owner)
        };
        let mut owners = asks.iter().map(key).collect::<Result<Vec<_>>>()?;
        let max_lag = self.shape.group.max_lag;
        owners.extend(max_lag.map(|_| vec![FEED]));
        let keys: Vec<_> = owners.iter().map(|owner| key_of(owner)).collect();
        let (Header { as_of, horizon, .. }, records) = self.get(&keys.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let (pages, record) = (Pages::new(Some(&*self.store)), |place: usize| records.get(place)?.as_deref());
        let feed = events_of(record(asks.len()).unwrap_or_default())?;
        for (place, ask) in asks.iter().enumerate() {
            let at = ask.at.unwrap_or(now.max(as_of));
            if at < as_of && !ask.may_be_late {
                return Err(Error::Early { at, as_of });
            } else if at < horizon {
                return Err(Error::Forgotten { horizon });
            } else if max_lag.is_some() && latest(&pages, feed, at.0, max_lag, |_| Some(()))?.is_none() {
                answers.extend(values.iter().map(|_| Answer::none(Status::Stale)));
            } else {
                answers.extend(self.answer(&pages, record(place).unwrap_or_default(), values, ask, at.0)?);
            }
        }
        Ok(())
    }

    fn answer(&self, pages: &Pages, record: &[u8], values: &[usize], ask: &Ask, at: i64) -> Result<Vec<Answer>> {
        let (shape, events) = (&self.shape, events_of(record)?);
        let window = |value: usize| shape.group.values[value].window;
        let mut answers = vec![Answer::none(Status::NotFound); values.len()];
        if values.iter().any(|value| window(*value).is_none()) {
            let mut own_key = Vec::new();
            ask.key.iter().try_for_each(|cell| cell.write_matching(&mut own_key))?;
            let is_own = |event: &Event| match ask.own {
                Own::Unrelated => false,
                Own::Key => !own_key.is_empty() && split_cells(event.cells, shape.key.len()).0 == own_key,
                Own::SameTime => event.time == at,
            };
            let mut take = |event: &Event| -> Result<()> {
                for (answer, value) in answers.iter_mut().zip(values).filter(|(_, value)| window(**value).is_none()) {
                    let (place, kind) = shape.input(*value).ok_or(Error::Damaged)?;
                    *answer = Answer::of(Cell::read(event.cell(place), kind)?, event.time);
                }
                Ok(())
            };
            latest(pages, events, at, shape.group.ttl, |event| (!is_own(event)).then(|| take(event)))?.transpose()?;
        }
        for (place, value) in values.iter().enumerate() {
            match window(*value).filter(|_| answers[place].status == Status::NotFound) {
                Some(Window { aggregate: Aggregate::CountDistinct, length }) => {
                    let input = shape.input(*value).ok_or(Error::Damaged)?;
                    let count = if Node::is_branch(events) {
                        let index = shape.distinct().iter().position(|other| *other == input).unwrap_or(0);
                        let trees = roots(record)?.get(1 + 2 * index..).and_then(<[_]>::first_chunk).copied();
                        distinct::count(pages, trees.ok_or(Error::Damaged)?, at, length)?
                    } else {
                        distinct::count_few(pages, events, input, at, length)?
                    };
                    answers[place] = Answer::of(Cell::Int(count), at);
                }
                // One walk serves all the windows of a length.
                Some(Window { length, .. }) => {
                    let is_alike =
                        |other| values.contains(&other) && window(other).is_some_and(|its| its.length == length);
                    let mut folds = Folds::new(shape, is_alike);
                    folds.gather(pages, events, at, length)?;
                    for (done, fold) in folds.each.iter().flatten() {
                        let answer = Answer::of(fold.finish(*done)?, at);
                        let asked = answers.iter_mut().zip(values).filter(|(_, value)| *value == done);
                        asked.for_each(|(slot, _)| slot.clone_from(&answer));
                    }
                }
                None => {}
            }
        }
        Ok(answers)
    }
}
