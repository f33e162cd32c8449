//! Models as they are served: the champion that answers, the log of its predictions, and all that is read from that.

mod champion;
pub mod drift;
mod inputs;
mod log;
mod segment;
mod table;

pub use self::champion::{Champion, Predicted, Unanswered};
pub use self::log::{FOLDER as LOGS, collect, retain_rows};
pub(crate) use self::log::{Log, find};
pub(crate) use self::segment::Header;
pub(crate) use self::table::table;

/// What stands for a value of a `pii` column.
pub(crate) const HIDDEN: &str = "(private)";
