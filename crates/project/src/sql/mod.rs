//! SQL as a project sees it: what it reads, which variables it uses, and whether it could give two answers.

mod expression;
mod passing;
mod references;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};
use sqlparser::ast::{self, Statement};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};
use tidegate_core::Digest;

pub use self::expression::{AGGREGATES, Expression};
use self::references::References;
pub use self::references::{CHANGING, Shelf, TableName};
use crate::problem::{Line, Located, Problem, Result};

/// Planning recurses once for each operator in a chain, so length is bounded as well as nesting.
const MOST_TOKENS: usize = 200_000;
const DEEPEST: usize = 200;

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

pub fn parse_query(text: &str) -> Result<ast::Query> {
    let mut statements = parse(text, Line(1), |parser| parser.parse_statements())?;
    let first_line = text.lines().position(|line| !line.trim().is_empty() && !line.trim_start().starts_with("--"));
    let line = Line(first_line.unwrap_or(0) as u32 + 1);
    match (statements.pop(), statements.is_empty()) {
        (Some(Statement::Query(query)), true) => Ok(*query),
        (None, _) => Err(line.problem("there is no query here")),
        (Some(_), true) => Err(not_a_query(line)),
        (Some(_), false) => Err(line
            .problem("there is more than one statement here")
            .hint("give each query a file of its own, or join them with `with`".to_owned())),
    }
}

pub fn parse_expression(text: &str, line: Line) -> Result<ast::Expr> {
    parse(text, line, |parser| {
        let expression = parser.parse_expr()?;
        parser.expect_token(&Token::EOF).map(|_| expression)
    })
}

fn not_a_query(line: Line) -> Problem {
    line.problem("this statement is not a query")
        .hint("write one `select`; SQL here can read assets and can write nothing".to_owned())
}

fn parse<T>(text: &str, first: Line, read: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location().map_err(ParserError::from);
    let parsed = tokens.and_then(|tokens| {
        if tokens.iter().filter(|token| !matches!(token.token, Token::Whitespace(_))).count() > MOST_TOKENS {
            return Err(ParserError::ParserError(format!("it has more than {MOST_TOKENS} words and signs")));
        }
        read(&mut Parser::new(&GenericDialect).with_recursion_limit(DEEPEST).with_tokens_with_locations(tokens))
    });
    parsed.map_err(|error| {
        let (ParserError::ParserError(said) | ParserError::TokenizerError(said)) = error else {
            return first.problem(format!("this SQL is nested more than {DEEPEST} deep"));
        };
        let (said, place) = said.rsplit_once(" at Line: ").unwrap_or((&said, ""));
        let line = place.split(',').next().and_then(|line| line.parse::<u32>().ok());
        let line = line.unwrap_or(text.trim_end().lines().count().max(1) as u32);
        Line(first.0 + line - 1).problem(format!(
            "this is not valid SQL: {}",
            said.replacen("Expected:", "expected", 1).replacen("found:", "found", 1)
        ))
    })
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
