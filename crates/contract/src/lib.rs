//! Contracts in other people's formats: ODCS in and out, breaking changes, and a first contract for a file.
//!
//! Invariant: text from a contract or a data file stays text. It cannot alter the YAML or SQL around it, nor read the
//! environment.

mod diff;
mod draft;
mod odcs;
mod yaml;

pub use diff::{Change, Mode, diff};
pub use draft::Draft;
pub use odcs::{Imported, export, import, is_odcs};
