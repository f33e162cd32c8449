//! Text to a tree of SQL.
//!
//! Invariant: all SQL is parsed here, so none is too long or too deep for the stack of whatever walks it.

use std::ops::ControlFlow;

use sqlparser::ast::{self, BinaryOperator, Expr, Statement, UnaryOperator, VisitMut};
use sqlparser::dialect::GenericDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Token, Tokenizer};

use crate::problem::{Line, Problem, Result};

/// Planning recurses once for each operator in a chain, so length is bounded as well as nesting.
const MOST_TOKENS: usize = 200_000;
const DEEPEST: usize = 200;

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

pub(super) fn not_a_query(line: Line) -> Problem {
    line.problem("this statement is not a query")
        .hint("write one `select`; SQL here can read assets and can write nothing".to_owned())
}

fn parse<T: VisitMut>(text: &str, first: Line, read: impl FnOnce(&mut Parser) -> Result<T, ParserError>) -> Result<T> {
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location().map_err(ParserError::from);
    let parsed = tokens.and_then(|tokens| {
        let words = tokens.iter().map(|token| &token.token).filter(|token| !matches!(token, Token::Whitespace(_)));
        let words: Vec<&Token> = words.collect();
        if words.len() > MOST_TOKENS {
            return Err(ParserError::ParserError(format!("it has more than {MOST_TOKENS} words and signs")));
        }
        if is_too_deep(&words) {
            return Err(ParserError::RecursionLimitExceeded);
        }
        let mut parser = Parser::new(&GenericDialect).with_recursion_limit(DEEPEST).with_tokens_with_locations(tokens);
        let mut tree = read(&mut parser)?;
        let _ = ast::visit_expressions_mut(&mut tree, |part| {
            regroup(part);
            ControlFlow::<()>::Continue(())
        });
        Ok(tree)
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

/// The parser counts its depth in expressions and queries, but not in types, intervals or patterns.
fn is_too_deep(words: &[&Token]) -> bool {
    let keyword = |token: &Token| if let Token::Word(word) = token { word.keyword } else { Keyword::NoKeyword };
    let (mut brackets, mut angles, mut chain) = (0_usize, 0_usize, 0);
    words.array_windows().any(|[before, token]| {
        match token {
            Token::LParen => brackets += 1,
            Token::RParen => brackets = brackets.saturating_sub(1),
            Token::Lt if matches!(keyword(before), Keyword::ARRAY | Keyword::STRUCT | Keyword::MAP) => angles += 1,
            Token::Gt => angles = angles.saturating_sub(1),
            Token::ShiftRight => angles = angles.saturating_sub(2),
            _ => {}
        }
        // As in `int[][3]` and `interval interval`.
        chain = match token {
            Token::LBracket => chain + 1,
            Token::RBracket | Token::Number(..) | Token::RParen | Token::Gt | Token::ShiftRight => chain,
            _ if keyword(token) == Keyword::INTERVAL => chain + 1,
            _ => 0,
        };
        brackets + angles + chain > DEEPEST
    })
}

/// The parser reads `a is distinct from b and c` as `a is distinct from (b and c)`. This gives `and` and `or` their
/// places again, in the comparison and in whatever has taken it for an operand. Written brackets are a node of their own.
fn regroup(tree: &mut Expr) {
    use BinaryOperator::{And, Or};
    let blank = || Expr::value(ast::Value::Null);
    let (operand, yields_to): (_, &[_]) = match tree {
        Expr::IsDistinctFrom(_, operand)
        | Expr::IsNotDistinctFrom(_, operand)
        | Expr::UnaryOp { op: UnaryOperator::Not, expr: operand } => (operand, &[And, Or]),
        Expr::BinaryOp { op: And, right, .. } => (right, &[Or]),
        _ => return,
    };
    let (left, op, right) = match &mut **operand {
        Expr::BinaryOp { left, op, right } if yields_to.contains(op) => {
            (std::mem::replace(&mut **left, blank()), op.clone(), std::mem::replace(&mut **right, blank()))
        }
        _ => return,
    };
    **operand = left;
    regroup(tree);
    *tree = Expr::BinaryOp { left: Box::new(std::mem::replace(tree, blank())), op, right: Box::new(right) };
}
