//! What models have been asked and have answered: the prediction log, and all that is read from it.

pub(crate) mod drift;
mod log;
mod segment;
mod table;

pub(crate) use self::log::{Log, find};
pub use self::log::{collect, retain_rows};
pub(crate) use self::segment::Header;
pub(crate) use self::table::table;

/// What stands for a value of a `pii` column.
pub(crate) const HIDDEN: &str = "(private)";
