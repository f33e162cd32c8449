//! Bounds on input, set above real use, so that a damaged file is refused before it exhausts the machine.

use crate::fault::Flaw;

/// Bytes in one record, and so in one field.
pub const RECORD: usize = 64 << 20;
pub const COLUMNS: usize = 20_000;
/// Levels of lists and objects within a column.
pub const NESTING: usize = 32;
/// A JSON object with more keys than this is a lookup table rather than a record, and is kept as text.
pub const KEYS: usize = 1000;

/// The most bytes that an archive of this size may unpack to.
pub fn expansion(packed: u64) -> u64 {
    packed.saturating_mul(250).saturating_add(256 << 20)
}

pub const EXPANDS: &str = "it unpacks to more than 250 times its size";

pub fn long_record() -> Flaw {
    Flaw::new(format!("has a record longer than the limit of {} MB", RECORD >> 20))
        .hint("look there for a quote that is never closed; in JSON, each row must be an object of its own")
}

pub fn many_columns() -> Flaw {
    Flaw::new(format!("has more than the limit of {} columns", tidegate_core::words::number(COLUMNS as u64)))
}

pub fn deep_nesting() -> Flaw {
    Flaw::new(format!("has a value nested deeper than the limit of {NESTING} levels"))
}
