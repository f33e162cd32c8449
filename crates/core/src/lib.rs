//! The words that every other crate shares: types, time, digests and the settings that cross crate boundaries.

mod cancel;
mod conform;
mod digest;
pub mod learning;
mod memory;
pub mod settings;
mod spill;
mod sum;
mod time;
mod types;
pub mod words;

pub use cancel::{Cancel, Cancelled};
pub use chrono_tz::Tz as Zone;
pub use conform::{Misfit, conform};
pub use digest::Digest;
pub use memory::{Memory, Room, Size};
pub use spill::{Scratch, Spill, Stretch, bytes_of};
pub use sum::{Moments, Sum};
pub use time::{Calendar, Clock, Duration, Every, Instant};
pub use types::{Column, Type, UnsupportedType, columns_of, schema_of};
