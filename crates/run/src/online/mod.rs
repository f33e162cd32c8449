//! Serves features online: fills the online store from the tables, looks values up, and takes pushed rows.
//!
//! Invariant: at any instant that it answers for, a lookup gives what a training set would, were the
//! waiting pushes in their tables. All who write to the online store or to the pushes take turns by one lock.

mod after_run;
mod backdating;
mod changes;
mod erase;
mod group;
mod handle;
mod inlet;
mod json;
mod log;
mod present;
mod push;
mod replay;
mod route;
mod sync;
mod verify;
mod waiting;

use std::fs::File;
use std::path::Path;

pub use tidegate_online::{Answer, Ask, Status};
use tidegate_online::{Embedded, Place, Redis};
use tidegate_project::{Online, Problem};
pub use tidegate_temporal::{Cell, Own};

pub(crate) use self::after_run::after_run;
pub(crate) use self::erase::destroy_embedded;
pub use self::erase::{destroy, filter_pushes};
pub use self::group::Group;
pub use self::handle::Features;
pub use self::json::{cell_of_json, column_of_json};
pub use self::push::Pushed;
pub(crate) use self::route::path;
pub use self::verify::{Difference, Verified, verify};
pub(crate) use self::waiting::{is_pushed, refuse_stranded, take_waiting, waiting_rows};
use crate::{Error, Result, Runner};

// In the instance's folder.
const EMBEDDED: &str = "online";
const PUSHES: &str = "pushes";
/// Its being there also says that the online store has been used, so that runs keep it up to date.
const LOCK: &str = "online.lock";

/// Why a lookup or a push was refused. The message quotes no value of a row.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The request is wrong, and would be again.
    #[error("{0}")]
    BadRequest(String),
    /// There is no such group, value or source.
    #[error("{0}")]
    NotFound(String),
    /// The store is away, lost or behind. Ask [`Features::is_current`], and try again.
    #[error("{0}")]
    Unavailable(String),
}

/// Waits for the turn to write, which lasts until the file is dropped.
fn lock(path: &Path) -> Result<File> {
    let take = || {
        let file = File::options().create(true).truncate(false).write(true).open(path)?;
        file.lock().map(|()| file)
    };
    take().map_err(|source| tidegate_store::Error::Io { action: "lock", path: LOCK.to_owned(), source }.into())
}

/// Does `work` as lookups are answered: by what runs have built, and never as of a time that is yet to come.
fn as_served<T>(runner: &Runner, work: impl FnOnce(&Runner) -> T) -> T {
    let (built, as_of) = (crate::model::as_built(runner), runner.as_of.min(runner.store.now()));
    work(&Runner { project: built.as_ref().unwrap_or(runner.project), as_of, ..runner.clone() })
}

fn place(runner: &Runner) -> Result<Box<dyn Place>> {
    Ok(match &runner.project.online {
        Some(Online::Redis(url)) => {
            Box::new(Redis::new(url, &runner.project.name, runner.store.instance()).map_err(|_| {
                Problem::new("`online` is not a valid Redis URL").in_file(tidegate_project::PROJECT_FILE)
            })?)
        }
        _ => Box::new(Embedded(runner.store.local(EMBEDDED))),
    })
}

/// "there is no X", with the nearest name if one is near.
fn not_found<'a>(what: String, name: &str, names: impl IntoIterator<Item = &'a str>) -> Refusal {
    let hint = tidegate_core::words::suggest(name, names).map(|hint| format!("; {hint}")).unwrap_or_default();
    Refusal::NotFound(what + &hint)
}

impl From<tidegate_online::Error> for Error {
    fn from(error: tidegate_online::Error) -> Self {
        Self::Compute { summary: error.to_string(), detail: None }
    }
}

impl From<tidegate_temporal::Error> for Error {
    fn from(error: tidegate_temporal::Error) -> Self {
        Self::compute(error)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::BadRequest(message) | Refusal::NotFound(message) => Self::wrong(message),
            Refusal::Unavailable(summary) => Self::Compute { summary, detail: None },
        }
    }
}
