//! Carries an error from an executor or the scheduler to the client. Ballista passes on only its debug text, so the
//! error is sealed in a word that no quoting changes.
//!
//! Invariant: what may quote a value stays in `detail`, which a run hides near a private column.

use ballista_core::error::BallistaError;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use datafusion::common::DataFusionError;
use serde::{Deserialize, Serialize};
use tidegate_project::Problem;
use tidegate_run::Error;

const OPEN: &str = "<tidegate:";

#[derive(Serialize, Deserialize)]
enum Sealed {
    Wrong { message: String, hint: Option<String> },
    Compute { summary: String, detail: Option<String> },
}

pub(crate) fn seal(error: Error) -> DataFusionError {
    let sealed = match error {
        Error::Wrong(Problem { message, hint, .. }) => Sealed::Wrong { message, hint },
        Error::Compute { summary, detail } => Sealed::Compute { summary, detail },
        other => Sealed::Compute { summary: format!("on an executor: {other}"), detail: None },
    };
    DataFusionError::Execution(format!("{OPEN}{}>", STANDARD.encode(serde_json::json!(sealed).to_string())))
}

/// A task's error in a local run's words, unless it is one that Ballista must see in order to try again.
pub(crate) fn of_task(error: DataFusionError) -> DataFusionError {
    worded(&error).map_or(error, seal)
}

fn worded(error: &DataFusionError) -> Option<Error> {
    match error.find_root() {
        DataFusionError::IoError(_) => None,
        DataFusionError::External(cause) if let Some(cause) = cause.downcast_ref::<BallistaError>() => match cause {
            BallistaError::ArrowError(cause) => Some(tidegate_sql::computing(cause)),
            BallistaError::DataFusionError(cause) => worded(cause),
            _ => None,
        },
        DataFusionError::Execution(message) if message.starts_with(OPEN) => None,
        DataFusionError::ResourcesExhausted(complaint) => {
            Some(Error::cluster(format!("on an executor, whose `--memory` counts there: {complaint}")))
        }
        _ => Some(tidegate_sql::explain_borrowed(error)),
    }
}

/// The error that is sealed somewhere in a message.
pub(crate) fn unseal(message: &str) -> Option<Error> {
    let (word, _) = message.split_once(OPEN)?.1.split_once('>')?;
    Some(match serde_json::from_slice(&STANDARD.decode(word).ok()?).ok()? {
        Sealed::Wrong { message, hint } => Problem::new(message).hint(hint).into(),
        Sealed::Compute { summary, detail } => Error::Compute { summary, detail },
    })
}

/// The deepest cause, which is the only one that says what happened to a connection.
pub(crate) fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
