//! Holds and sorts what may outgrow `memory`: in memory while there is room, and on disk beyond that.
//!
//! A [`Holder`] decides what stays in memory. [`Buckets`], [`Lookup`], [`Sorter`] and [`sort`] are built on it.
//!
//! Invariant: what comes out never depends on how much room there was.

mod buckets;
mod held;
mod holder;
mod lookup;
mod order;
mod sorter;
mod turns;
mod words;

use arrow::error::ArrowError;
use tidegate_core::{Cancelled, Memory, Room};

pub use crate::buckets::Buckets;
pub use crate::held::{Held, total_bytes, total_rows};
pub use crate::holder::{Hold, Holder, Reserved};
pub use crate::lookup::{Entries, Lookup};
pub use crate::order::{KEY_BITS, sort};
pub use crate::sorter::{Record, Sorter};
pub use crate::turns::{in_turns, lots};
pub use crate::words::HeldWords;

/// Work this small is like a batch on its way, and is never refused.
const SLIGHT: usize = 16_000_000;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// No message quotes a value.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] std::io::Error),
    #[error("cannot set rows aside: {0}")]
    Arrow(ArrowError),
    #[error("what was spilled to disk has been damaged")]
    Damaged,
    #[error("{0}")]
    TooLarge(String),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// A full disk is told as such, whatever was being written.
impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, error) => Self::Disk(error),
            other => Self::Arrow(other),
        }
    }
}

/// The most that work may take if it cannot be cut into parts. It does not go by what is free at the moment, so whether
/// such work fails does not depend on what runs beside it.
pub fn most_at_once(memory: &Memory) -> usize {
    memory.allowance().max(SLIGHT)
}

/// Room for work that cannot be cut into parts, or else an error that says which `memory` would do.
pub fn demand(memory: &Memory, what: &str, bytes: usize) -> Result<Room> {
    if bytes > most_at_once(memory) {
        return Err(Error::TooLarge(memory.too_small(what, bytes)));
    }
    let mut room = memory.nothing();
    room.grow(bytes);
    Ok(room)
}

/// Makes the room `bytes` large if that much is free, or is the little that work gets even when nothing is.
pub fn stretch(room: &mut Room, memory: &Memory, bytes: usize) -> bool {
    let more = bytes.saturating_sub(room.bytes());
    more == 0 || room.try_grow_past(more, memory.allowance() / 16)
}
