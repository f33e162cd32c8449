//! The journal and the tables that follow from it.
//!
//! Invariant: one journal entry is the only act of publishing. Files are synced before the entry that names them,
//! and never change afterwards.

mod categories;
mod changes;
mod delta;
mod erasure;
mod error;
mod files;
mod format;
mod handover;
mod head;
pub mod instance;
mod journal;
pub mod keys;
mod lease;
mod ledger;
mod parquet;
mod piece;
mod record;
mod remote;
mod shared;
mod stage;
mod storage;
mod store;
pub mod upkeep;
pub mod upsert;

pub use erasure::{Erasure, Files, INDEX, Marks};
pub use error::{Error, Result};
pub use format::FORMAT;
pub use handover::Bundle;
pub use head::{Basis, Content, Head, Seen, Taken};
pub use journal::{Entry, Update};
pub use lease::Lease;
pub use ledger::*;
pub use piece::{Piece, select, totals};
pub use record::*;
pub use stage::Stage;
pub use storage::{Folder, Storage, storage_at};
pub use store::{Moment, Store};
pub use tidegate_s3::Address;
