//! Why a screen cannot be shown, by remedy.

use axum::http::StatusCode;
use tidegate_http::Refusal;
use tidegate_project::{Env, Problem};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The link leads nowhere.
    #[error("{0}")]
    Missing(Problem),
    /// It cannot be done as things stand, but perhaps later.
    #[error("{0}")]
    NotNow(Problem),
    #[error("cannot use the index of the records: {0}")]
    Index(#[from] rusqlite::Error),
    #[error("cannot use the index of the records: {0}")]
    Indexed(#[from] serde_json::Error),
    #[error(transparent)]
    Run(#[from] tidegate_run::Error),
}

impl From<tidegate_store::Error> for Error {
    fn from(error: tidegate_store::Error) -> Self {
        Self::Run(error.into())
    }
}

impl Error {
    pub(crate) fn refusal(self, env: &Env) -> Refusal {
        let (status, problem) = match self {
            Self::Missing(problem) => (StatusCode::NOT_FOUND, problem),
            Self::NotNow(problem) => (StatusCode::CONFLICT, problem),
            Self::Run(tidegate_run::Error::Wrong(problem)) => (StatusCode::BAD_REQUEST, problem),
            other => (StatusCode::INTERNAL_SERVER_ERROR, Problem::new(other.to_string())),
        };
        Refusal::new(status, env.redact(&problem.message)).hint(problem.hint)
    }
}
