//! Asks and events as plain batches, which can be spilled or sent to another machine, and the part of each row.
//!
//! A column is named for its role and its place in it, as in `entity 0`, so a batch needs no other description.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::Int64Type;
use foldhash::quality::FixedState;

use crate::keys::Keys;
use crate::{Asks, Error, Events};

const ENTITY: &str = "entity";
const TIME: &str = "time";
const KNOWN_AT: &str = "known_at";
const KEY: &str = "key";
const INPUT: &str = "input";
pub const STANDS_TO: &str = "stands_to";
pub(crate) const PLACE: &str = "place";
pub(crate) const VALUE: &str = "value";

impl Asks {
    pub fn to_batch(&self) -> Result<RecordBatch, Error> {
        self.with_places(&[])
    }

    pub(crate) fn with_places(&self, places: &[ArrayRef]) -> Result<RecordBatch, Error> {
        let time = std::slice::from_ref(&self.time);
        flatten(&[(ENTITY, &self.entity), (TIME, time), (KEY, &self.key), (PLACE, places)])
    }

    /// Other columns are ignored.
    pub fn of_batch(batch: &RecordBatch) -> Result<Self, Error> {
        Ok(Self { entity: role(batch, ENTITY), time: time(batch)?, key: role(batch, KEY) })
    }
}

impl Events {
    /// Rows that have been replaced say until when they stood, as [`crate::History`] tells.
    pub fn to_batch(&self, stands_to: Option<Vec<i64>>) -> Result<RecordBatch, Error> {
        let stands_to = stands_to.map(|moments| Arc::new(Int64Array::from(moments)) as ArrayRef);
        flatten(&[
            (ENTITY, &self.entity),
            (TIME, std::slice::from_ref(&self.time)),
            (KNOWN_AT, self.known_at.as_slice()),
            (KEY, &self.key),
            (INPUT, &self.inputs),
            (STANDS_TO, stands_to.as_slice()),
        ])
    }

    pub fn of_batch(batch: &RecordBatch) -> Result<Self, Error> {
        let (entity, key, inputs) = (role(batch, ENTITY), role(batch, KEY), role(batch, INPUT));
        Ok(Self { entity, time: time(batch)?, known_at: role(batch, KNOWN_AT).pop(), key, inputs })
    }
}

pub(crate) fn stands_to(events: &RecordBatch) -> Result<Option<Int64Array>, Error> {
    let moments = |column: ArrayRef| column.as_primitive_opt::<Int64Type>().cloned();
    role(events, STANDS_TO).pop().map(|column| moments(column).ok_or(Error::Malformed("an odd past"))).transpose()
}

pub(crate) fn flatten(roles: &[(&str, &[ArrayRef])]) -> Result<RecordBatch, Error> {
    let named = roles.iter().flat_map(|(role, columns)| {
        columns.iter().enumerate().map(move |(place, column)| (format!("{role} {place}"), column.clone(), true))
    });
    Ok(RecordBatch::try_from_iter_with_nullable(named)?)
}

pub(crate) fn role(batch: &RecordBatch, role: &str) -> Vec<ArrayRef> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let has_role = |name: &str| name.split_once(' ').is_some_and(|(its, _)| its == role);
    columns.filter(|(field, _)| has_role(field.name())).map(|(_, column)| column.clone()).collect()
}

fn time(batch: &RecordBatch) -> Result<ArrayRef, Error> {
    role(batch, TIME).pop().ok_or(Error::Malformed("rows with no time"))
}

/// The part of each row, out of `parts`, by its entity or its key. Rows that match nothing are spread evenly. Each
/// `round` deals anew, so that a part can be cut again.
pub fn parts_of(key: &[ArrayRef], round: u32, parts: usize) -> Result<impl Iterator<Item = usize> + use<>, Error> {
    // The seeds of an index count up from zero, and its parts must not follow these.
    let (keys, state) = (Keys::new(key, None)?, FixedState::with_seed(!u64::from(round)));
    let words = keys.words(&state);
    Ok((0..words.len()).map(move |row| match keys.is_valid(row) {
        true => ((u128::from(state.hash_one(words[row])) * parts as u128) >> 64) as usize,
        false => row % parts,
    }))
}
