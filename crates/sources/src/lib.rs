//! Files, and typed batches from elsewhere, become Arrow batches of one schema.
//!
//! Invariant: nothing is misread in silence. A value is read as its writer meant it, or it is a [`Fault`].
//!
//! A pass reads by a plan (each column's type, and how ambiguous spellings are meant) and notes what it sees. The
//! next plan follows from those notes alone. The first pass reads only samples; a later one stands if it leaves the
//! plan as it was.

mod cells;
mod column;
mod content;
mod fault;
mod fetch;
mod find;
mod format;
mod limits;
mod load;
mod pass;
mod plan;
mod rows;
mod settings;
mod value;

use arrow::array::RecordBatch;
use tidegate_core::Digest;

pub use fault::{Error, Fault};
pub use fetch::sweep_copies;
pub use find::{Found, find, find_on_s3};
pub use format::{is_guarded, is_text};
pub use load::Load;
pub use plan::Learned;

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch, Cause>> + Send>;

/// Why a stream failed.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

pub enum Input {
    File(Found),
    /// Batches of any Arrow types, at least one, perhaps empty. `open` is called once for each pass.
    Stream {
        name: String,
        open: Box<dyn Fn() -> Result<Batches, Cause> + Send + Sync>,
    },
}

/// A run of neighbouring rows of one input. It is never empty.
#[derive(Debug)]
pub struct Part {
    pub input: usize,
    /// Rises with the order of the file. Adding a row's index in the part never reaches the next part's position.
    pub position: u64,
    pub batches: Vec<RecordBatch>,
}

#[derive(Debug)]
#[must_use]
pub enum Pass {
    /// Rows beyond the sample changed a type, or a file changed while it was read. Discard all parts, then call
    /// [`Load::columns`] and [`Load::read`] again.
    Again,
    /// One for each input, in order, up to the one in which a limit was reached.
    Done(Vec<Delivered>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Delivered {
    /// As [`Found::content`], of the bytes that were parsed. Zero for a stream, and under a limit.
    pub content: Digest,
    /// Those of [`Load::columns`] that this input has.
    pub columns: Vec<String>,
    /// The first of each kind, in the order of the file. Rows with a fault are in no part.
    pub faults: Vec<Fault>,
}

/// Something that a person should know, but that stops nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub column: Option<String>,
    /// A whole sentence, which names the column and quotes no data.
    pub text: String,
}

impl Input {
    pub fn name(&self) -> &str {
        match self {
            Self::File(found) => &found.name,
            Self::Stream { name, .. } => name,
        }
    }
}
