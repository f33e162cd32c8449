//! Trains a model on some of a table's rows, measures it on the rest, and explains it.
//!
//! Invariant: nothing is learned from a test row, and every result is the same to the last bit whatever the order of
//! the rows, the boundaries of the batches, the number of threads or the `memory` that it is given.

mod columns;
mod edge;
mod explain;
mod inputs;
mod leaks;
mod metrics;
mod model;
mod newton;
mod recipe;
mod rows;
mod split;
mod trees;
mod unseen;

use arrow::error::ArrowError;
use tidegate_core::{Cancel, Cancelled, Memory};

pub use crate::explain::{Predict, Reasons, importance, reasons, typical};
pub use crate::leaks::leaks;
pub use crate::metrics::measure;
pub use crate::model::{Model, fit};
pub use crate::recipe::{Recipe, Task};
pub use crate::split::{Sides, split, train_rows};
pub use crate::unseen::unseen;

/// The bounds of the work: the room that it may take, and the word to stop.
pub type Limits<'a> = (&'a Memory, &'a Cancel);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The data cannot make a model, which stops the gate. `check` is `rows`, `label`, `inputs`, `weight`, `split` or
    /// `predictions`, and `problem` quotes no cell.
    #[error("{problem}")]
    Data { check: &'static str, problem: String },
    /// The recipe does not suit the table's columns.
    #[error("{0}")]
    Settings(String),
    /// What the caller's [`Predict`] failed with.
    #[error(transparent)]
    Predict(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Overflowing(#[from] tidegate_overflow::Error),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        Self::Data { check: "rows", problem: format!("the rows cannot be gathered: {error}") }
    }
}
