//! The single values of settings, variables and tests.
//!
//! Invariant: one that came from the environment is shown as its `${NAME}`.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Literal {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
}

/// A single value. It displays as it was written, so one from the environment stays hidden.
#[derive(Clone, PartialEq, Serialize)]
pub struct Scalar {
    pub value: Literal,
    /// The text with its `${NAME}` references, if it had any.
    pub written: Option<String>,
}

impl Literal {
    /// Reads a value from the command line or the environment, where all is text. `007` stays text.
    pub fn guess(text: &str) -> Self {
        serde_json::from_str(text)
            .ok()
            .filter(|value| !matches!(value, Self::Text(_)))
            .unwrap_or_else(|| Self::Text(text.to_owned()))
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Text(value) => value.fmt(f),
        }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.written {
            Some(written) => written.fmt(f),
            None => self.value.fmt(f),
        }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
