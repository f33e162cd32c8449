//! Why work could not be done, by remedy. A gate's verdict is not an error.

use tidegate_core::Cancelled;
use tidegate_project::Problem;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The command or the project is wrong, so trying again will not help.
    #[error("{0}")]
    Wrong(Problem),
    /// Computing went wrong on some row. `detail` may quote its values.
    #[error("{summary}")]
    Compute { summary: String, detail: Option<String> },
    /// The rows cannot make a model, which stops its gate.
    #[error("{problem}")]
    Unlearnable { check: &'static str, problem: String },
    #[error(transparent)]
    Store(tidegate_store::Error),
    #[error(transparent)]
    Files(tidegate_sources::Error),
    #[error(transparent)]
    Database(#[from] tidegate_databases::Error),
    #[error(transparent)]
    Spill(tidegate_overflow::Error),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

impl Error {
    pub fn wrong(message: impl Into<String>) -> Self {
        Self::Wrong(Problem::new(message))
    }

    /// Any part of a library's message may quote a value, so none of it is recorded.
    pub fn compute(message: impl ToString) -> Self {
        Self::Compute { summary: "it failed while computing".to_owned(), detail: Some(message.to_string()) }
    }

    /// Something is amiss with the cluster, and another attempt may find it well. The message quotes no value.
    pub fn cluster(message: impl Into<String>) -> Self {
        Self::Compute { summary: message.into(), detail: None }
    }

    /// Says where it happened, such as in which setting or partition.
    pub(crate) fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Wrong(problem) => {
                Self::Wrong(Problem { message: format!("in {place}: {}", problem.message), ..problem })
            }
            Self::Compute { summary, detail } => Self::Compute {
                summary: format!("in {place}: {summary}"),
                detail: detail.map(|detail| format!("in {place}: {detail}")),
            },
            other => other,
        }
    }

    pub fn is_interrupt(&self) -> bool {
        matches!(self, Self::Cancelled(Cancelled::Interrupted))
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Wrong(problem)
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::compute(error)
    }
}

impl From<tidegate_overflow::Error> for Error {
    fn from(error: tidegate_overflow::Error) -> Self {
        match error {
            tidegate_overflow::Error::TooLarge(message) => Self::wrong(message),
            tidegate_overflow::Error::Cancelled(cancelled) => Self::Cancelled(cancelled),
            tidegate_overflow::Error::Arrow(error) => Self::compute(error),
            disk => Self::Spill(disk),
        }
    }
}

impl From<tidegate_learn::Error> for Error {
    fn from(error: tidegate_learn::Error) -> Self {
        match error {
            tidegate_learn::Error::Data { check, problem } => Self::Unlearnable { check, problem },
            tidegate_learn::Error::Settings(message) => Self::wrong(message),
            tidegate_learn::Error::Predict(cause) => cause.downcast().map_or_else(Self::compute, |error| *error),
            tidegate_learn::Error::Overflowing(error) => error.into(),
            tidegate_learn::Error::Cancelled(cancelled) => Self::Cancelled(cancelled),
        }
    }
}

impl From<tidegate_python::Error> for Error {
    fn from(error: tidegate_python::Error) -> Self {
        match error {
            tidegate_python::Error::Setup(message) => Self::wrong(message),
            // These are about the code, and are raised without a look at any row.
            tidegate_python::Error::Raised { summary, detail }
                if ["ModuleNotFoundError", "ImportError"].iter().any(|kind| summary.starts_with(kind)) =>
            {
                Self::Compute { summary: detail, detail: None }
            }
            tidegate_python::Error::Raised { summary, detail } => Self::Compute { summary, detail: Some(detail) },
            tidegate_python::Error::Cancelled(cancelled) => Self::Cancelled(cancelled),
            died => Self::Compute { summary: died.to_string(), detail: None },
        }
    }
}

impl From<tidegate_store::Error> for Error {
    fn from(error: tidegate_store::Error) -> Self {
        match error {
            tidegate_store::Error::Cancelled(cancelled) => Self::Cancelled(cancelled),
            tidegate_store::Error::Spill(error) => error.into(),
            tidegate_store::Error::Refused(message) => Self::wrong(message),
            other => Self::Store(other),
        }
    }
}

impl From<tidegate_sources::Error> for Error {
    fn from(error: tidegate_sources::Error) -> Self {
        match error {
            tidegate_sources::Error::Cancelled(cancelled) => Self::Cancelled(cancelled),
            tidegate_sources::Error::Setting(message) => Self::wrong(message),
            other => Self::Files(other),
        }
    }
}
