//! What can stop a join. Values are named by their place in [`crate::Group::values`].

use arrow::error::ArrowError;
use tidegate_core::settings::Aggregate;
use tidegate_core::{Cancelled, Type};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The project is wrong.
    #[error("`{}` needs {needs}, not {found}", name(*aggregate))]
    Unsuited { value: usize, aggregate: Aggregate, needs: &'static str, found: Type },
    #[error("a window's sum is too large for {kind}; cast what is summed to float")]
    Overflow { value: usize, kind: Type },
    #[error("one join can take at most {} rows of a spine, or of one entity", u32::MAX - 1)]
    TooManyRows,
    /// The caller is wrong.
    #[error("a join was given {0}")]
    Malformed(&'static str),
    /// It ends a scan, after which the join is done in parts.
    #[error("a join has outgrown its room")]
    Full,
    #[error(transparent)]
    Overflowing(#[from] tidegate_overflow::Error),
    /// What the caller's [`crate::Source`] failed with.
    #[error(transparent)]
    Source(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Overflowing(error.into())
    }
}

/// Rows are numbered in 32 bits, and the last number means "no row".
pub(crate) fn check_count(rows: usize) -> Result<(), Error> {
    if rows < u32::MAX as usize { Ok(()) } else { Err(Error::TooManyRows) }
}

fn name(aggregate: Aggregate) -> &'static str {
    match aggregate {
        Aggregate::Count => "count",
        Aggregate::CountDistinct => "count(distinct)",
        Aggregate::Sum => "sum",
        Aggregate::Avg => "avg",
        Aggregate::Min => "min",
        Aggregate::Max => "max",
        Aggregate::Stddev => "stddev",
    }
}
