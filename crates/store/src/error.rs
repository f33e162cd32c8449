//! What can go wrong in the store, by remedy.

use std::io::ErrorKind;

use tidegate_core::{Cancelled, Type};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path} in the store: {source}")]
    Io { action: &'static str, path: String, source: std::io::Error },
    #[error("{path} in the store is damaged: {problem}")]
    Damaged { path: String, problem: String },
    #[error("the store has format {found}, and this Tidegate reads format {}; use a newer Tidegate", crate::FORMAT)]
    Format { found: u32 },
    #[error("another process wrote to the store at the same time, so this one published nothing more; run it again")]
    Conflict,
    #[error("`gc` is deleting files on another machine, or was cut short; run this again after a `gc` has finished")]
    Collecting,
    /// The store cannot be used as it is set up.
    #[error("{0}")]
    Refused(String),
    #[error("rows that `{column}` already holds do not fit `{kind}`")]
    Misfit { column: String, kind: Type },
    #[error("cannot write a checkpoint of the Delta log of `{asset}`: {problem}")]
    Checkpoint { asset: String, problem: String },
    #[error(transparent)]
    Spill(#[from] tidegate_overflow::Error),
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
    #[error(transparent)]
    Parquet(#[from] parquet::errors::ParquetError),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &str) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { action, path: path.to_owned(), source }
    }

    /// As [`Self::io`], for a first request, which is where a wrong setting or an unfit server shows.
    pub(crate) fn at_first(action: &'static str, path: &str) -> impl FnOnce(std::io::Error) -> Self {
        move |source| match source.kind() {
            ErrorKind::InvalidInput | ErrorKind::Unsupported => {
                Self::Refused(format!("cannot use the store: {source}"))
            }
            _ => Self::io(action, path)(source),
        }
    }

    pub(crate) fn damaged<E: ToString>(path: &str) -> impl FnOnce(E) -> Self {
        move |problem| Self::Damaged { path: path.to_owned(), problem: problem.to_string() }
    }

    pub fn is_missing_file(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == ErrorKind::NotFound)
    }
}
