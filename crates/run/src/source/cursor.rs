//! How far a database has been read.

use serde::{Deserialize, Serialize};
use tidegate_core::{Column, Duration, Instant, Type};
use tidegate_databases::{Fetch, Mark, Rows, Since};
use tidegate_project::{Database, Problem};
use tidegate_sources::Input;
use tidegate_store::{Attached, Ledger, Stage};

use crate::job::Job;
use crate::{Error, Result};

/// Long enough for an ordinary transaction that began before the last fetch to commit after it.
const DEFAULT_LOOKBACK: Duration = Duration::seconds(3600);

/// It is a cell's value, so it is kept in a side file. Times are in microseconds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub greatest: i64,
    is_time: bool,
    /// Rows below this were in a fetch that a person rejected, and a lookback must not bring them back.
    floor: Option<i64>,
}

impl Cursor {
    pub fn load(job: &Job, ledger: &Ledger) -> Result<Option<Self>> {
        job.store
            .attachment(ledger, Attached::Cursor)?
            .map(|bytes| serde_json::from_slice(&bytes).map_err(Error::compute))
            .transpose()
    }

    /// After a fetch whose greatest value of `column` was `seen`.
    pub fn advance(before: Option<Self>, column: &Column, seen: i64, now: Instant, is_rejected: bool) -> Self {
        let is_time = column.kind != Type::Int;
        // One row dated far ahead would otherwise hide every row until then.
        let greatest =
            if is_time { seen.min(now.0) } else { seen }.max(before.map_or(i64::MIN, |before| before.greatest));
        Self {
            greatest,
            is_time,
            floor: if is_rejected { Some(greatest.saturating_add(1)) } else { before.and_then(|before| before.floor) },
        }
    }

    pub fn save(self, stage: &Stage, ledger: &mut Ledger) -> Result<()> {
        Ok(stage.attach(ledger, Attached::Cursor, &serde_json::to_vec(&self).map_err(Error::compute)?)?)
    }

    fn since(self, lookback: Option<Duration>) -> Mark {
        let floor = self.floor.unwrap_or(i64::MIN);
        match self.is_time {
            true => Mark::Time((Instant(self.greatest) - lookback.unwrap_or(DEFAULT_LOOKBACK)).max(Instant(floor))),
            false => Mark::Int(self.greatest.max(floor)),
        }
    }
}

/// Whether this column can be a cursor.
pub(super) fn check(column: &Column, database: &Database) -> Result<()> {
    match (&column.kind, database.lookback) {
        (Type::Int, Some(_)) => {
            Err(Error::wrong(format!("`lookback` is a length of time, but the cursor `{}` is an int", column.name)))
        }
        (Type::Int | Type::Date | Type::Timestamp, _) => Ok(()),
        (other, _) => {
            let hint =
                "a cursor is an int, a date or a timestamp; declare its `type`, or cast it in a `query`".to_owned();
            Err(Problem::new(format!("the cursor `{}` is {other}", column.name)).hint(hint).into())
        }
    }
}

pub(super) fn input(job: &Job, database: &Database, cursor: Option<Cursor>) -> Input {
    let fetch = Fetch {
        url: database.url.value.to_string(),
        root: job.project.root.clone(),
        rows: if database.is_query { Rows::Query } else { Rows::Table }(database.rows.clone()),
        zone: job.project.zone,
        limit: job.project.instance.limit,
        since: database
            .cursor
            .clone()
            .zip(cursor)
            .map(|(column, cursor)| Since { column, value: cursor.since(database.lookback) }),
    };
    let cancel = job.cancel.clone();
    Input::Stream {
        name: "the database".to_owned(),
        open: Box::new(move || Ok(tidegate_databases::fetch(&fetch, &cancel)?)),
    }
}
