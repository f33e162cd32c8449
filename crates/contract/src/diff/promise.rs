//! What a table guarantees about its rows, and whether one guarantee implies another.
//!
//! Invariant: a guarantee is called kept only when that can be shown, so a doubt reads as a breaking change.

use std::cmp::Ordering;
use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use sqlparser::ast::{self, BinaryOperator as Op, Expr};
use tidegate_core::{Duration, Instant, Zone};
use tidegate_project::sql::{Sql, parse_expression};
use tidegate_project::{Check, Literal, Scalar, Severity, Test};

use super::table::Says;
use super::{Breaks, Changes, path};
use crate::odcs::Unenforced;

#[derive(Clone)]
pub struct Promise {
    /// The columns that it is about.
    columns: Vec<String>,
    /// Two promises with one name, about the same columns, are versions of each other.
    name: String,
    says: String,
    claim: Claim,
    /// The share of rows that may break it.
    tolerate: f64,
}

#[derive(Clone)]
enum Claim {
    Present,
    Unique,
    AtLeast(Literal),
    AtMost(Literal),
    Among(Vec<Literal>),
    Fresh(Duration),
    /// An expression lies between two numbers.
    Within(String, Edge, Edge),
    /// One that only its like implies.
    Exactly(String),
}

/// A number, and a nudge that is 1 for "just above", -1 for "just below" and 0 for the number itself.
type Edge = (f64, i8);

impl Promise {
    /// A check that only gives notice promises nothing.
    pub fn of(check: &Check) -> Vec<Self> {
        let rule = |name: &str, says: String, claim| Self {
            columns: check.test.column().map(str::to_owned).into_iter().collect(),
            name: name.to_owned(),
            says: if check.tolerate > 0.0 { format!("{says}, tolerate {}", check.tolerate) } else { says },
            claim,
            tolerate: check.tolerate,
        };
        let valued = |name: &str, value: &dyn std::fmt::Display, claim| rule(name, format!("{name} {value}"), claim);
        vec![match &check.test {
            _ if check.severity == Severity::Notice => return vec![],
            Test::Exists(_) | Test::Type(..) => return vec![],
            Test::Key(columns) => {
                let says = format!("key {}", columns.join(", "));
                let key = Self { columns: columns.clone(), ..rule("key", says, Claim::Unique) };
                return columns.iter().map(|column| Self::required(column)).chain([key]).collect();
            }
            Test::Required(_) => rule("required", "required".to_owned(), Claim::Present),
            Test::MaxNull(_, share) => {
                Self { tolerate: *share, ..rule("required", format!("max_null {share}"), Claim::Present) }
            }
            Test::Unique(_) => rule("unique", "unique".to_owned(), Claim::Unique),
            Test::Min(_, bound) => valued("min", bound, Claim::AtLeast(literal(bound))),
            Test::Max(_, bound) => valued("max", bound, Claim::AtMost(literal(bound))),
            Test::Allowed(_, values) => {
                valued("allowed", &format!("{values:?}"), Claim::Among(values.iter().map(literal).collect()))
            }
            Test::FreshWithin(_, within) => valued("fresh_within", within, Claim::Fresh(*within)),
            Test::Pattern(_, pattern) => valued("pattern", pattern, Claim::Exactly(format!("pattern {pattern}"))),
            Test::References { asset, target, .. } => {
                let says = format!("references {asset}.{target}");
                rule("references", says.clone(), Claim::Exactly(says))
            }
            Test::Row(sql) | Test::Measure { expect: sql, .. } => {
                let whole_table = matches!(check.test, Test::Measure { whole_table: true, .. });
                let scope = if whole_table { ", over the table" } else { "" };
                let (columns, subject, claim) = condition(sql, scope);
                let name = subject.filter(|_| check.name == sql.text).unwrap_or_else(|| check.name.clone());
                Self { columns, ..rule(&name, format!("{}{scope}", sql.text), claim) }
            }
        }]
    }

    pub fn required(column: &str) -> Self {
        let (name, says) = ("required".to_owned(), "required".to_owned());
        Self { columns: vec![column.to_owned()], name, says, claim: Claim::Present, tolerate: 0.0 }
    }

    /// What Tidegate cannot check is still promised to the contract's readers.
    pub fn unenforced(Unenforced { column, rule, .. }: &Unenforced) -> Self {
        let (columns, claim) = (column.iter().cloned().collect(), Claim::Exactly(rule.clone()));
        Self { columns, name: rule.clone(), says: rule.clone(), claim, tolerate: 0.0 }
    }

    pub fn requires(&self, column: &str) -> bool {
        matches!(self.claim, Claim::Present) && self.tolerate < 1.0 && self.columns == [column]
    }

    pub fn can_be_said(&self, says: Says) -> bool {
        let is_required = matches!(self.claim, Claim::Present) && self.tolerate == 0.0;
        says == Says::Everything || (says == Says::Required && is_required)
    }

    /// A key of several columns is a promise about the rest of them too.
    pub fn outlasts(&self, lasts: impl Fn(&str) -> bool) -> bool {
        self.name == "key" || self.columns.iter().all(|column| lasts(column))
    }

    pub fn renamed(&self, names: &HashMap<&str, &str>) -> Self {
        let rename = |column: &String| names.get(column.as_str()).map_or(column.clone(), |name| (*name).to_owned());
        Self { columns: self.columns.iter().map(rename).collect(), ..self.clone() }
    }

    fn implies(&self, other: &Self) -> bool {
        let at_most = |one, other| order(one, other).is_some_and(Ordering::is_le);
        self.tolerate <= other.tolerate
            && match (&self.claim, &other.claim) {
                (Claim::Unique, Claim::Unique) => self.columns.iter().all(|column| other.columns.contains(column)),
                _ if self.columns != other.columns => false,
                (Claim::Present, Claim::Present) => true,
                (Claim::AtLeast(high), Claim::AtLeast(low)) | (Claim::AtMost(low), Claim::AtMost(high)) => {
                    at_most(low, high)
                }
                (Claim::Among(few), Claim::Among(many)) => {
                    few.iter().all(|one| many.contains(one) || many.iter().any(|other| same(one, other)))
                }
                (Claim::Fresh(short), Claim::Fresh(long)) => short <= long,
                (Claim::Within(subject, low, high), Claim::Within(same, lower, higher)) => {
                    subject == same && low >= lower && high <= higher
                }
                (Claim::Exactly(one), Claim::Exactly(other)) => one == other,
                _ => false,
            }
    }

    fn is_version_of(&self, other: &Self) -> bool {
        self.name == other.name && (self.columns == other.columns || self.name == "key")
    }

    fn column(&self) -> &str {
        match self.columns.as_slice() {
            [only] if self.name != "key" => only,
            _ => "",
        }
    }
}

/// Nobody may rely on a column that was `deprecated`, so what was promised of it may lapse.
pub fn compare(old: &[Promise], new: &[Promise], deprecated: impl Fn(&str) -> bool, outer: &str, out: &mut Changes) {
    let follows = |from: &[Promise], promise: &Promise| from.iter().any(|other| other.implies(promise));
    let mut gained: Vec<&Promise> = new.iter().filter(|now| !follows(old, now)).collect();
    let mut said = Vec::new();
    for was in old {
        let lost = !follows(new, was);
        let old_readers = lost && !was.columns.iter().any(|column| deprecated(column));
        let stronger = gained.iter().position(|now| now.is_version_of(was)).map(|place| gained.remove(place));
        let what = match stronger.or_else(|| new.iter().find(|now| lost && now.is_version_of(was))) {
            Some(now) => format!("promised `{}`, and now promises `{}`", was.says, now.says),
            None if lost => format!("no longer promises `{}`", was.says),
            None => continue,
        };
        said.push((was.column(), what, Breaks { old_readers, new_readers: stronger.is_some() }));
    }
    let stricter = Breaks { old_readers: false, new_readers: true };
    said.extend(gained.iter().map(|now| (now.column(), format!("now promises `{}`", now.says), stricter)));
    // A key repeats what `required` may have said already.
    let mut seen = HashSet::new();
    for (column, what, breaks) in said {
        if seen.insert((column, what.clone())) {
            out.add(&path(outer, column), what, breaks);
        }
    }
}

/// The columns in a condition, what it bounds if it is a comparison with numbers, and its claim.
fn condition(sql: &Sql, scope: &str) -> (Vec<String>, Option<String>, Claim) {
    let exactly = Claim::Exactly(format!("{:?}{scope}", sql.code));
    let Ok(mut tree) = parse_expression(&sql.text, sql.line) else { return (vec![], None, exactly) };
    let mut columns = Vec::new();
    let _ = ast::visit_expressions_mut(&mut tree, |part| {
        match part {
            Expr::Identifier(name) => {
                *name = name.value.to_lowercase().as_str().into();
                columns.push(name.value.clone());
            }
            Expr::Function(call) => call.name = vec![call.name.to_string().to_lowercase().as_str().into()].into(),
            _ => {}
        }
        ControlFlow::<()>::Continue(())
    });
    columns.sort();
    columns.dedup();
    match range(&tree) {
        Some((subject, low, high)) => {
            (columns, Some(subject.to_string()), Claim::Within(format!("{subject}{scope}"), low, high))
        }
        None => (columns, None, exactly),
    }
}

fn range(tree: &Expr) -> Option<(&Expr, Edge, Edge)> {
    // Beyond 2^53 two different limits could read as the same.
    let number = |side: &Expr| side.to_string().parse::<f64>().ok().filter(|number| number.abs() < 9e15);
    let (bottom, top) = ((f64::NEG_INFINITY, 0), (f64::INFINITY, 0));
    match tree {
        Expr::Between { expr, negated: false, low, high } => Some((expr, (number(low)?, 0), (number(high)?, 0))),
        Expr::BinaryOp { left, op: Op::And, right } => match (range(left)?, range(right)?) {
            ((subject, low, above), (same, below, high)) if subject == same && (below, above) == (bottom, top) => {
                Some((subject, low, high))
            }
            _ => None,
        },
        Expr::BinaryOp { left, op, right } => match (op, number(right)?) {
            (Op::Eq, limit) => Some((left, (limit, 0), (limit, 0))),
            (Op::GtEq, limit) => Some((left, (limit, 0), top)),
            (Op::Gt, limit) => Some((left, (limit, 1), top)),
            (Op::LtEq, limit) => Some((left, bottom, (limit, 0))),
            (Op::Lt, limit) => Some((left, bottom, (limit, -1))),
            _ => None,
        },
        _ => None,
    }
}

fn literal(scalar: &Scalar) -> Literal {
    if scalar.written.is_some() { Literal::guess(&scalar.value.to_string()) } else { scalar.value.clone() }
}

fn same(one: &Literal, other: &Literal) -> bool {
    match (one, other) {
        (Literal::Text(_), Literal::Text(_)) => one == other,
        _ => order(one, other) == Some(Ordering::Equal) || one.to_string() == other.to_string(),
    }
}

fn order(one: &Literal, other: &Literal) -> Option<Ordering> {
    match (one, other) {
        (Literal::Int(one), Literal::Int(other)) => Some(one.cmp(other)),
        (Literal::Int(one), Literal::Float(other)) => (*one as f64).partial_cmp(other),
        (Literal::Float(one), Literal::Int(other)) => one.partial_cmp(&(*other as f64)),
        (Literal::Float(one), Literal::Float(other)) => Some(one.total_cmp(other)),
        (Literal::Text(one), Literal::Text(other)) => {
            match (Instant::parse(one, Zone::UTC), Instant::parse(other, Zone::UTC)) {
                (Ok(one), Ok(other)) => Some(one.cmp(&other)),
                _ => (one == other).then_some(Ordering::Equal),
            }
        }
        _ => (one == other).then_some(Ordering::Equal),
    }
}
