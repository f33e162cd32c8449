//! How a group's rows become the items that are stored, and where each is kept.

use std::borrow::Cow;

use tidegate_core::settings::Aggregate;
use tidegate_core::{Digest, Instant, Type};
use tidegate_temporal::cell::split_cells;
use tidegate_temporal::{Event, EventRows, Fold, Group, earliest};

use crate::store::{ENTITY, FEED};

/// LMDB takes keys of at most 511 bytes.
const LONGEST_KEY: usize = 256;

/// An owner, which is an entity or the feed, and then one of its events.
pub type Item = Box<[u8]>;

#[derive(Clone, Debug)]
pub struct Shape {
    pub group: Group,
    pub entity: Vec<Type>,
    /// The table's key, if the group has a latest value: it breaks ties, and tells an ask's own event.
    pub key: Vec<Type>,
}

impl Shape {
    /// A row's event. None if no ask can see it.
    pub fn event(&self, rows: &EventRows, row: usize) -> Option<Item> {
        let (times, mut item, mut cells) = (rows.times(row)?, Vec::with_capacity(96), Vec::with_capacity(64));
        item.push(ENTITY);
        rows.write_entity(row, &mut item).then_some(())?;
        rows.write_cells(row, &mut cells);
        Event { cells: &cells, ..times }.write(&mut item);
        Some(item.as_slice().into())
    }

    /// A row's proof that the table was not silent, if `max_lag` could need it at or after `horizon`.
    pub fn sign_of_life(&self, rows: &EventRows, row: usize, horizon: Instant) -> Option<Item> {
        let oldest = earliest(horizon.0, Some(self.group.max_lag?));
        let (times, mut item) = (rows.times(row).filter(|times| times.time >= oldest)?, vec![FEED]);
        times.write(&mut item);
        Some(item.into())
    }

    /// The owner and the event.
    #[inline]
    pub(crate) fn split<'i>(&self, item: &'i [u8]) -> (&'i [u8], &'i [u8]) {
        let entity = match item {
            [ENTITY, rest @ ..] => split_cells(rest, self.entity.len()).0.len(),
            _ => 0,
        };
        item.split_at((1 + entity).min(item.len()))
    }

    /// The place among an event's cells of a value's input, and its type.
    pub(crate) fn input(&self, value: usize) -> Option<(usize, &Type)> {
        self.group.values[value].input.map(|input| (self.key.len() + input, &self.group.inputs[input]))
    }

    /// The values whose folds a branch holds, each with an empty fold.
    pub(crate) fn folds(&self) -> impl Iterator<Item = (usize, Fold<'_>)> {
        self.group.values.iter().enumerate().filter_map(|(place, value)| {
            let aggregate = value.window?.aggregate;
            let kind = self.input(place).map_or(&Type::Int, |(_, kind)| kind);
            (aggregate != Aggregate::CountDistinct).then(|| (place, Fold::new(aggregate, kind)))
        })
    }

    /// The inputs whose distinct values are counted, as [`Self::input`] has them.
    pub(crate) fn distinct(&self) -> Vec<(usize, &Type)> {
        let is_distinct = |value: &usize| {
            self.group.values[*value].window.is_some_and(|window| window.aggregate == Aggregate::CountDistinct)
        };
        let mut inputs: Vec<_> =
            (0..self.group.values.len()).filter(is_distinct).flat_map(|value| self.input(value)).collect();
        inputs.sort_by_key(|(place, _)| *place);
        inputs.dedup();
        inputs
    }

    /// How many of an entity's latest events may be needed: one of them may be the ask's own.
    pub(crate) fn contenders(&self) -> usize {
        if self.key.is_empty() { 1 } else { 2 }
    }
}

/// Whether every ask at or after `horizon` can take its latest values from this event.
pub(crate) fn is_settled(event: &Event, horizon: Instant) -> bool {
    event.time < horizon.0 && event.stands_at(horizon.0) && event.lasts()
}

/// The key of an owner's record.
pub(crate) fn key_of(owner: &[u8]) -> Cow<'_, [u8]> {
    match owner.len() > LONGEST_KEY {
        true => [&[owner[0], u8::MAX][..], &Digest::of_bytes(owner).0.to_le_bytes()].concat().into(),
        false => owner.into(),
    }
}
