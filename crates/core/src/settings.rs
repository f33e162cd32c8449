//! Settings that a project states and a crate below the project acts on.

use serde::{Deserialize, Serialize};

use crate::{Duration, Type};

/// How a source's files are read. What is not set is worked out from the file, or refused as ambiguous.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Reading {
    pub delimiter: Option<u8>,
    /// `.` or `,`.
    pub decimal: Option<u8>,
    /// A WHATWG label, such as `windows-1252`. The default is UTF-8, and a byte order mark overrides either.
    pub encoding: Option<String>,
    /// Lines above the header.
    pub skip: Option<usize>,
    pub sheet: Option<String>,
    /// The words that mean "missing" in every column, in place of the usual ones. An empty cell always does.
    pub nulls: Option<Vec<String>>,
    pub columns: Vec<DeclaredColumn>,
    /// Only so many rows are read, from the start of the first input on.
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct DeclaredColumn {
    pub name: String,
    pub kind: Option<Type>,
    /// A strftime pattern for a date or timestamp.
    pub format: Option<String>,
    /// Other names that the column has had, as [`crate::Column::name_for`] spells them.
    pub aliases: Vec<String>,
}

/// What a feature computes over a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aggregate {
    Count,
    CountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    Stddev,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub aggregate: Aggregate,
    pub length: Duration,
}

/// Which rows a model is tested on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    /// The share held out, above 0 and below 1.
    pub test: f64,
    pub by: SplitBy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SplitBy {
    /// A hash of the table's key, or of the whole row if it has none.
    Key,
    /// The latest rows are held out.
    Time(String),
    /// A hash of these columns, so that a group is never on both sides.
    Group(Vec<String>),
}
