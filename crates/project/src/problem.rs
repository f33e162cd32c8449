//! What is wrong with a project, and where.

use std::fmt;

use serde::{Serialize, Serializer};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Problem {
    pub message: String,
    /// Relative to the project's folder.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub hint: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problems(pub Vec<Problem>);

/// A line of an asset's file, from 1. It is left out of digests, because layout is not code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Line(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Located<T> {
    pub value: T,
    pub line: Line,
}

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), file: None, line: None, hint: None }
    }

    pub fn hint(self, hint: impl Into<Option<String>>) -> Self {
        Self { hint: hint.into(), ..self }
    }

    /// Unless it already has one, as a mistake in an imported module does.
    pub fn in_file(self, file: &str) -> Self {
        Self { file: self.file.or_else(|| Some(file.to_owned())), ..self }
    }
}

impl Line {
    pub fn problem(self, message: impl Into<String>) -> Problem {
        Problem { line: Some(self.0).filter(|line| *line > 0), ..Problem::new(message) }
    }
}

impl Serialize for Line {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_unit()
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: ")?,
            (Some(file), None) => write!(f, "{file}: ")?,
            _ => {}
        }
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, " ({hint})"))
    }
}
