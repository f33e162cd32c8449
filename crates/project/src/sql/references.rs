//! Walks parsed SQL for the tables, variables and functions that it names.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::ControlFlow;

use serde::Serialize;
use sqlparser::ast::{
    self, Expr, Ident, ObjectName, Select, SetExpr, SetOperator, SetQuantifier, Statement, TableFactor, ValueWithSpan,
    Visit, Visitor,
};
use sqlparser::tokenizer::Span;

use super::parse::not_a_query;
use crate::problem::{Line, Located, Problem, Result};

/// Functions whose value changes from run to run, and what to write instead.
pub const CHANGING: &[(&[&str], &str)] = &[
    (
        &["now", "current_timestamp", "current_time", "localtimestamp", "localtime"],
        "use `$as_of`, the run's time, which `--as-of` can set",
    ),
    (&["current_date", "today"], "use `$today`, the date of `$as_of`, which `--as-of` can set"),
    (&["random", "rand", "uuid"], "derive the value from a key, as in `md5(cast(id as text))`"),
    (
        &["version", "input_file_name", "file_row_index"],
        "capture part of a source's path with `{name}`, or use a variable",
    ),
];

/// Functions that make rows from their arguments and read nothing.
const ROW_MAKERS: [&str; 3] = ["generate_series", "range", "unnest"];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct TableName {
    pub shelf: Shelf,
    /// An asset, or one of the records under `meta`.
    pub name: String,
    pub version: Option<u64>,
}

/// What comes before the dot in a table's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Shelf {
    Published,
    History,
    Dropped,
    Rejected,
    Meta,
}

const SHELVES: [(&str, Shelf); 4] =
    [("history", Shelf::History), ("dropped", Shelf::Dropped), ("rejected", Shelf::Rejected), ("meta", Shelf::Meta)];

impl TableName {
    pub fn published(name: impl Into<String>) -> Self {
        Self { shelf: Shelf::Published, name: name.into(), version: None }
    }

    /// From `orders`, `orders@3` or `history` and `orders`.
    pub fn new(shelf: Option<&str>, name: &str) -> Option<Self> {
        let shelf =
            shelf.map_or(Some(Shelf::Published), |word| Some(SHELVES.iter().find(|(name, _)| *name == word)?.1))?;
        let (name, version) = match name.split_once('@') {
            Some((name, version)) => (name, Some(version.parse().ok()?)),
            None => (name, None),
        };
        Some(Self { shelf, name: name.to_lowercase(), version })
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        SHELVES.iter().filter(|(_, shelf)| *shelf == self.shelf).try_for_each(|(word, _)| write!(f, "{word}."))?;
        f.write_str(&self.name)?;
        self.version.iter().try_for_each(|version| write!(f, "@{version}"))
    }
}

#[derive(Default)]
pub(super) struct References {
    pub tables: Vec<Located<TableName>>,
    pub variables: BTreeMap<String, Line>,
    pub names: BTreeSet<String>,
    first_line: Line,
    repeatable: bool,
    /// For each query being walked, the `with` names in scope, and those whose own queries are still to come.
    scopes: Vec<(Vec<String>, Vec<String>)>,
}

impl References {
    pub fn of(sql: &impl Visit, first_line: Line, repeatable: bool) -> Result<Self> {
        let mut found = Self { first_line, repeatable, ..Self::default() };
        sql.visit(&mut found).break_value().map_or(Ok(found), Err)
    }

    fn line(&self, span: Span) -> Line {
        Line(self.first_line.0 + (span.start.line as u32).saturating_sub(1))
    }

    fn words(&self, name: &ObjectName) -> (Vec<String>, Line) {
        let idents: Vec<&Ident> = name.0.iter().filter_map(|part| part.as_ident()).collect();
        (
            idents.iter().copied().map(folded).collect(),
            idents.first().map_or(self.first_line, |ident| self.line(ident.span)),
        )
    }
}

fn folded(ident: &Ident) -> String {
    if ident.quote_style.is_some() { ident.value.clone() } else { ident.value.to_ascii_lowercase() }
}

/// The engine would take these without counting a row's copies.
fn counting_copies(body: &SetExpr) -> Option<String> {
    let SetExpr::SetOperation { left, op, set_quantifier, right } = body else { return None };
    let counts = *op != SetOperator::Union && matches!(set_quantifier, SetQuantifier::All | SetQuantifier::AllByName);
    counts.then(|| op.to_string().to_lowercase()).or_else(|| counting_copies(left)).or_else(|| counting_copies(right))
}

impl Visitor for References {
    type Break = Problem;

    fn pre_visit_statement(&mut self, _: &Statement) -> ControlFlow<Problem> {
        ControlFlow::Break(not_a_query(self.first_line))
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Problem> {
        match select.into {
            Some(_) => ControlFlow::Break(not_a_query(self.line(select.select_token.0.span))),
            None => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<Problem> {
        if matches!(*query.body, SetExpr::Table(_)) {
            return ControlFlow::Break(not_a_query(self.first_line));
        }
        if let Some(operator) = counting_copies(&query.body) {
            let problem = self.first_line.problem(format!("`{operator} all` is not supported"));
            let hint = "leave out `all`, or tell copies apart on both sides with `row_number() over (partition by …)`";
            return ControlFlow::Break(problem.hint(hint.to_owned()));
        }
        let names =
            query.with.iter().flat_map(|with| &with.cte_tables).rev().map(|table| folded(&table.alias.name)).collect();
        self.scopes.push(if query.with.as_ref().is_some_and(|with| with.recursive) {
            (names, vec![])
        } else {
            (vec![], names)
        });
        ControlFlow::Continue(())
    }

    /// In `with orders as (select * from orders)` the inner name is still the asset.
    fn post_visit_query(&mut self, _: &ast::Query) -> ControlFlow<Problem> {
        self.scopes.pop();
        if let Some((visible, coming)) = self.scopes.last_mut() {
            visible.extend(coming.pop());
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Problem> {
        let (name, called) = match table {
            TableFactor::Table { name, args, .. } => (name, args.is_some()),
            TableFactor::Function { name, .. } => (name, true),
            _ => return ControlFlow::Continue(()),
        };
        let (words, line) = self.words(name);
        let found = match words.as_slice() {
            [word] if called && ROW_MAKERS.contains(&word.as_str()) => return ControlFlow::Continue(()),
            _ if called => None,
            [word] if self.scopes.iter().any(|(visible, _)| visible.contains(word)) => return ControlFlow::Continue(()),
            [word] => TableName::new(None, word),
            [shelf, word] => TableName::new(Some(shelf), word),
            _ => None,
        };
        let Some(value) = found else {
            let hint = "SQL here reads assets and nothing else; bring outside data in as a `source`";
            return ControlFlow::Break(line.problem(format!("`{name}` is not an asset")).hint(hint.to_owned()));
        };
        self.tables.push(Located { value, line });
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<Problem> {
        match expression {
            Expr::Identifier(name) => self.names.extend([folded(name)]),
            Expr::Function(call) if call.name.to_string().eq_ignore_ascii_case("user") => {
                self.names.extend(["user".to_owned()])
            }
            Expr::CompoundIdentifier(names) => self.names.extend(names.iter().map(folded)),
            _ => {}
        }
        let (true, Expr::Function(function)) = (self.repeatable, expression) else { return ControlFlow::Continue(()) };
        let (words, line) = self.words(&function.name);
        let name = words.join(".");
        match CHANGING.iter().find(|(names, _)| names.contains(&name.as_str())) {
            Some((_, hint)) => {
                let message = format!("`{name}` changes from run to run, so the result could never be rebuilt");
                ControlFlow::Break(line.problem(message).hint((*hint).to_owned()))
            }
            None => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_value(&mut self, value: &ValueWithSpan) -> ControlFlow<Problem> {
        if let ast::Value::Placeholder(name) = &value.value {
            let line = self.line(value.span);
            self.variables.entry(name.trim_start_matches('$').to_owned()).or_insert(line);
        }
        ControlFlow::Continue(())
    }
}
