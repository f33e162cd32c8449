//! One event at a time: when it counts, for a store that is asked about one entity at one instant.
//!
//! Invariant: these are the rules that [`crate::Join`] applies to whole columns, and events' bytes are ordered as it
//! orders rows for a latest value: by time, `known_at`, key and inputs.

use arrow::array::Array;
use tidegate_core::Duration;

use crate::batch::Times;
use crate::cell::{Encoder, from_sortable, sortable, split_cell, split_cells};
use crate::rows::FOREVER;
use crate::{Error, Events, Group};

#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    pub time: i64,
    pub known: i64,
    /// Its key and then its inputs.
    pub cells: &'a [u8],
    /// The last moment before a revision replaces it.
    pub stands_to: i64,
}

/// A batch of rows, ready to be written one by one.
pub struct EventRows {
    times: Times,
    entity: Vec<Encoder>,
    cells: Vec<Encoder>,
}

impl<'a> Event<'a> {
    #[inline]
    pub fn read(bytes: &'a [u8]) -> Result<Self, Error> {
        let parts = || {
            let ((time, rest), word) = (bytes.split_first_chunk()?, |bytes: &[u8; 8]| from_sortable(*bytes));
            let (known, rest) = rest.split_first_chunk()?;
            let (cells, stands_to) = rest.split_last_chunk()?;
            Some(Self { time: word(time), known: word(known), cells, stands_to: word(stands_to) })
        };
        parts().ok_or(Error::Malformed("bytes that are not an event"))
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(sortable(self.time));
        out.extend(sortable(self.known));
        out.extend_from_slice(self.cells);
        out.extend(sortable(self.stands_to));
    }

    /// The cell at this place among its key and inputs.
    #[inline]
    pub fn cell(&self, place: usize) -> &'a [u8] {
        split_cell(split_cells(self.cells, place).1).0
    }

    /// Whether nothing replaces it.
    #[inline]
    pub fn lasts(&self) -> bool {
        self.stands_to == FOREVER
    }

    /// Whether it has happened, is known and has not been replaced.
    #[inline]
    pub fn stands_at(&self, at: i64) -> bool {
        self.time.max(self.known) <= at && at <= self.stands_to
    }

    #[inline]
    pub fn is_in_window(&self, at: i64, length: Duration) -> bool {
        self.stands_at(at) && (earliest(at, Some(length))..at).contains(&self.time)
    }
}

/// The time of the oldest event that a window, a `ttl` or a `max_lag` of this length lets in.
#[inline]
pub fn earliest(at: i64, length: Option<Duration>) -> i64 {
    length.map_or(i64::MIN, |length| at.saturating_sub(length.0))
}

impl Group {
    /// The time of the oldest event that can count at or after `at`. No event before `beaten` can be the latest.
    pub fn oldest_needed(&self, at: i64, beaten: i64) -> i64 {
        let oldest = |value: &crate::Value| match value.window {
            Some(window) => earliest(at, Some(window.length)),
            None => earliest(at, self.ttl).max(beaten),
        };
        self.values.iter().map(oldest).min().unwrap_or(i64::MAX)
    }
}

impl EventRows {
    pub fn new(events: &Events) -> Result<Self, Error> {
        let (key, inputs) = (events.key.iter().map(Encoder::new), events.inputs.iter().map(Encoder::new));
        Ok(Self {
            times: events.checked()?,
            entity: events.entity.iter().map(Encoder::matching).collect::<Result<_, _>>()?,
            cells: key.chain(inputs).collect::<Result<_, _>>()?,
        })
    }

    pub fn count(&self) -> usize {
        self.times.time.len()
    }

    /// When a row is known, and so replaces the revisions that it beats. None if it never is.
    #[inline]
    pub fn known(&self, row: usize) -> Option<i64> {
        self.times.known.is_valid(row).then(|| self.times.known.value(row))
    }

    /// A row's times, with no cells. None if it lacks one, and so is never seen.
    #[inline]
    pub fn times(&self, row: usize) -> Option<Event<'static>> {
        let time = self.times.time.is_valid(row).then(|| self.times.time.value(row))?;
        Some(Event { time, known: self.known(row)?, cells: &[], stands_to: FOREVER })
    }

    /// False if part of the entity is missing, so that the row matches no ask.
    #[inline]
    pub fn write_entity(&self, row: usize, out: &mut Vec<u8>) -> bool {
        self.entity.iter().for_each(|column| column.write(row, out));
        self.entity.iter().all(|column| !column.is_null(row))
    }

    pub fn write_cells(&self, row: usize, out: &mut Vec<u8>) {
        self.cells.iter().for_each(|column| column.write(row, out));
    }
}
