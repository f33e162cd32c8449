//! SQL as a project sees it: what it reads, which variables it uses, and whether it could give two answers.

mod expression;
mod parse;
mod passing;
mod references;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};
use sqlparser::dialect::GenericDialect;
use sqlparser::tokenizer::{Token, Tokenizer};
use tidegate_core::Digest;

pub use self::expression::{AGGREGATES, Expression};
pub use self::parse::{parse_expression, parse_query};
use self::references::References;
pub use self::references::{CHANGING, Shelf, TableName};
use crate::problem::{Line, Located, Result};

/// A piece of SQL. It serialises as a digest of its words, because comments, layout and letter case are not code.
#[derive(Clone, Debug, PartialEq)]
pub struct Sql {
    pub text: String,
    pub line: Line,
    pub code: Digest,
    /// Without their `$`, with the line of their first use.
    pub variables: BTreeMap<String, Line>,
    /// Every name in it that could be a column's.
    pub names: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Query {
    pub sql: Sql,
    #[serde(skip)]
    pub tables: Vec<Located<TableName>>,
}

impl Query {
    /// A step's query, which must give the same rows whenever it is run.
    pub fn step(text: &str) -> Result<Self> {
        Self::read(text, true)
    }

    /// A query that a person types, which may look at the clock.
    pub fn question(text: &str) -> Result<Self> {
        Self::read(text, false)
    }

    fn read(text: &str, repeatable: bool) -> Result<Self> {
        let found = References::of(&parse_query(text)?, Line(1), repeatable)?;
        let sql = Sql {
            text: text.to_owned(),
            line: Line(1),
            code: code(text),
            variables: found.variables,
            names: found.names,
        };
        Ok(Self { sql, tables: found.tables })
    }
}

fn code(text: &str) -> Digest {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize().unwrap_or_default();
    let word = |token: Token| match token {
        Token::Whitespace(_) | Token::SemiColon => None,
        Token::Word(word) if word.quote_style.is_none() => Some(word.value.to_ascii_lowercase()),
        other => Some(other.to_string()),
    };
    Digest::of(&tokens.into_iter().filter_map(word).collect::<Vec<_>>())
}

impl Serialize for Sql {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.code.serialize(serializer)
    }
}
