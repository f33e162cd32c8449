//! Reads PostgreSQL, SQLite and other tools' Delta tables as streams of Arrow batches.
//!
//! Invariant: nothing here writes to a source, changes a value in silence, or puts any part of a URL in an error.

mod delta;
mod postgres;
mod sqlite;
mod stream;

use std::fmt;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use tidegate_core::words::suggest;
use tidegate_core::{Cancel, Cancelled, Column, Instant, Zone};

pub use crate::delta::Delta;

/// At least one batch, perhaps empty, with the source's own column names. Every error in it is an [`Error`].
pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch, Box<dyn std::error::Error + Send + Sync>>> + Send>;

/// What to read from a database.
#[derive(Clone)]
pub struct Fetch {
    /// `postgres://`, `postgresql://`, `sqlite:PATH`, `sqlite:///PATH` or the path of a SQLite file.
    pub url: String,
    /// Where relative paths start.
    pub root: PathBuf,
    pub rows: Rows,
    /// The zone of dates and of times without one.
    pub zone: Zone,
    pub since: Option<Since>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rows {
    /// `table` or `schema.table`.
    Table(String),
    Query(String),
}

/// Only the rows whose cursor column is at or after `value`, or is null.
#[derive(Clone, Debug, PartialEq)]
pub struct Since {
    /// As [`tidegate_core::Column::name_for`] spells it.
    pub column: String,
    pub value: Mark,
}

/// A value of a cursor column.
#[derive(Clone, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
pub enum Mark {
    Int(i64),
    /// A timestamp with or without a zone, or the midnight of a date.
    Time(Instant),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The source's settings are wrong, so trying again will not help.
    #[error("{0}")]
    Settings(String),
    /// A column holds a value that no table can hold exactly. `problem` quotes no cell.
    #[error("column `{column}` {problem}")]
    Value { column: String, problem: String },
    /// The source could not be reached or read, and may be next time.
    #[error("{0}")]
    Failed(String),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// Starts to read from one snapshot of the database, and waits for the first batch.
pub fn fetch(fetch: &Fetch, cancel: &Cancel) -> Result<Batches, Error> {
    let read = match fetch.url.split_once("://") {
        Some(("postgres" | "postgresql", _)) => postgres::read,
        Some(("sqlite", _)) | None => sqlite::read,
        Some(_) => {
            let forms = "`postgres://USER:PASSWORD@HOST/DATABASE`, `sqlite:PATH` or the path of a SQLite file";
            return Err(Error::Settings(format!("`database` must be {forms}")));
        }
    };
    let fetch = fetch.clone();
    stream::spawn(cancel, move |sink| read(&fetch, sink))
}

impl Fetch {
    /// What follows the rows' `from`, so that the database does no more work than is wanted.
    fn limit_clause(&self) -> String {
        self.limit.map(|rows| format!(" limit {rows}")).unwrap_or_default()
    }
}

impl Rows {
    /// A statement that can stand alone or between brackets, even if it ends in a comment.
    fn statement(&self) -> String {
        match self {
            Self::Table(name) => {
                let parts: Vec<_> =
                    name.splitn(2, '.').map(|part| format!("\"{}\"", part.replace('"', "\"\""))).collect();
                format!("select * from {}", parts.join("."))
            }
            Self::Query(query) => {
                format!("{}\n", query.trim_end_matches(|letter: char| letter == ';' || letter.is_whitespace()))
            }
        }
    }
}

/// `c0, c1, c2`: columns are renamed by place, since a query's own names may repeat.
fn aliases(count: usize) -> String {
    (0..count).map(|place| format!("c{place}")).collect::<Vec<_>>().join(", ")
}

impl Since {
    /// The cursor's place among the source's own column names.
    fn place(&self, names: &[String]) -> Result<usize, Error> {
        let names: Vec<String> = names.iter().map(|name| Column::name_for(name)).collect();
        names.iter().position(|name| *name == self.column).ok_or_else(|| {
            let hint = suggest(&self.column, names.iter().map(String::as_str));
            let hint = hint.map_or(String::new(), |hint| format!("; {hint}"));
            Error::Settings(format!("the cursor `{}` is not one of the source's columns{hint}", self.column))
        })
    }

    fn wrong_type(&self) -> Error {
        let wanted = match self.value {
            Mark::Int(_) => "whole numbers",
            Mark::Time(_) => "dates or timestamps",
        };
        Error::Settings(format!(
            "the cursor `{}` must hold {wanted} in the database; cast it in a `query`",
            self.column
        ))
    }
}

impl Error {
    fn not_a_query() -> Self {
        Self::Settings("`query` must be one `select` that returns columns and has no parameters".into())
    }
}

/// Leaves out the URL.
impl fmt::Debug for Fetch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Fetch").field("rows", &self.rows).field("since", &self.since).finish_non_exhaustive()
    }
}
