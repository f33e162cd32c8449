//! The batches that a caller hands over, and the checks that let the kernels index them freely.
//!
//! Arrays have the layouts of [`tidegate_core::Type::arrow`], and times are timestamps.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, TimestampMicrosecondArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::check_count;

/// A batch of a table's rows.
#[derive(Clone, Debug)]
pub struct Events {
    pub entity: Vec<ArrayRef>,
    pub time: ArrayRef,
    /// With none, a row is known from its time.
    pub known_at: Option<ArrayRef>,
    /// Empty if the table has none, or if it cannot matter: no row here has a revision, and no value is a latest one.
    pub key: Vec<ArrayRef>,
    pub inputs: Vec<ArrayRef>,
}

/// Rows of an upserted source that are not in the table now: those that lost an upsert, and deletes.
#[derive(Clone, Debug)]
pub struct Revisions {
    pub events: Events,
    /// Among the rows of one key, the greater wins.
    pub precedence: Vec<u64>,
    /// `delete_when` held for this row.
    pub deleted: BooleanArray,
}

/// A batch of spine rows.
#[derive(Clone, Debug)]
pub struct Asks {
    pub entity: Vec<ArrayRef>,
    pub time: ArrayRef,
    /// Only with [`Own::Key`].
    pub key: Vec<ArrayRef>,
}

/// Which event is an ask's own, and so is left out of its latest values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Own {
    Unrelated,
    /// The one with the ask's key.
    Key,
    /// Those at exactly the ask's time.
    SameTime,
}

/// When the rows of a batch happened, and when they became known.
pub(crate) struct Times {
    pub time: TimestampMicrosecondArray,
    pub known: TimestampMicrosecondArray,
}

impl Times {
    /// Null for the rows that lack either time, and so are never visible.
    pub fn nulls(&self) -> Option<NullBuffer> {
        NullBuffer::union(self.time.nulls(), self.known.nulls())
    }
}

impl Events {
    pub(crate) fn checked(&self) -> Result<Times, Error> {
        let time = checked(&self.time, self.entity.iter().chain(&self.known_at).chain(&self.key).chain(&self.inputs))?;
        Ok(Times { known: self.known_at.as_ref().map_or(Ok(time.clone()), instants)?, time })
    }
}

impl Revisions {
    pub(crate) fn checked(&self) -> Result<Times, Error> {
        if self.events.key.is_empty() {
            return Err(Error::Malformed("revisions with no key"));
        }
        check_lengths(&self.events.time, [self.precedence.len(), self.deleted.len()])?;
        self.events.checked()
    }

    pub(crate) fn is_delete(&self, row: usize) -> bool {
        self.deleted.is_valid(row) && self.deleted.value(row)
    }
}

impl Asks {
    pub(crate) fn checked(&self) -> Result<TimestampMicrosecondArray, Error> {
        checked(&self.time, self.entity.iter().chain(&self.key))
    }
}

fn checked<'a>(
    time: &ArrayRef,
    columns: impl Iterator<Item = &'a ArrayRef>,
) -> Result<TimestampMicrosecondArray, Error> {
    check_count(time.len())?;
    check_lengths(time, columns.map(|column| column.len()))?;
    instants(time)
}

fn check_lengths(time: &ArrayRef, lengths: impl IntoIterator<Item = usize>) -> Result<(), Error> {
    let same = lengths.into_iter().all(|length| length == time.len());
    same.then_some(()).ok_or(Error::Malformed("columns of different lengths"))
}

fn instants(array: &ArrayRef) -> Result<TimestampMicrosecondArray, Error> {
    array.as_primitive_opt().cloned().ok_or(Error::Malformed("a time that is not a timestamp"))
}

pub(crate) fn types_of(columns: &[ArrayRef]) -> Vec<DataType> {
    columns.iter().map(|column| column.data_type().clone()).collect()
}

pub(crate) fn check_types(found: &[DataType], expected: &[DataType]) -> Result<(), Error> {
    (found == expected).then_some(()).ok_or(Error::Malformed("columns of other types than it expected"))
}
