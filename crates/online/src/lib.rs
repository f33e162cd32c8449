//! The online store: for each feature group, the events that can still count, kept by entity.
//!
//! Values are folded from events when they are asked for, so windows slide and values expire with no write. An entity
//! with few events is one record. One with many is a tree whose branches hold their events' folds.
//!
//! Invariant: a lookup sees one whole state of each entity, or fails. It never takes a lost store for an empty one.

mod distinct;
mod error;
mod header;
mod lookup;
mod revisions;
mod shape;
mod sieve;
mod store;
mod timeline;
mod tree;
mod twins;
mod update;

pub use error::{Error, Result};
pub use header::Header;
pub use lookup::{Answer, Ask, Lookups, Status};
pub use revisions::Revision;
pub use shape::{Item, Shape};
pub use sieve::{Differences, Sieve};
pub use store::{Draft, Embedded, Place, Redis, Store, Values, Writes};
pub use twins::Twins;
pub use update::Update;
