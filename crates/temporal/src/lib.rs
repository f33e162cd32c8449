//! The as-of and window kernels: the one meaning of a feature.
//!
//! The asks are sorted by entity and time, and the events never are. An event counts for one unbroken range of its
//! entity's asks, from when it is known until it is revised or leaves the window, so every value is a fold of rows
//! over ranges of asks. No fold depends on the order of the rows.
//!
//! [`Joining`] runs a join within `memory`, in parts if need be.
//! The online store asks about one entity at a time, with [`Event`] and [`Fold`].

mod backdated;
mod batch;
pub mod cell;
mod error;
mod event;
mod feed;
mod flat;
mod fold;
mod group;
mod hot;
mod index;
mod join;
mod keys;
mod latest;
mod parts;
mod ranges;
mod revised;
mod rows;
mod runs;
mod spine;
mod window;

pub use backdated::{Backdated, Leak};
pub use batch::{Asks, Events, Own, Revisions};
pub use cell::Cell;
pub use error::Error;
pub use event::{Event, EventRows, earliest};
pub use feed::{Feed, Live};
pub use flat::{STANDS_TO, parts_of};
pub use fold::{Fold, windowed};
pub use group::{Group, Value};
pub use join::Join;
pub use parts::{Joining, Source, Visit};
pub use revised::History;
pub use rows::FOREVER;
