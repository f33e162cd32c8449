//! A quality rule's SQL query, as one aggregate over the table.
//!
//! The query is in the dialect of somebody else's server, so only what every dialect reads alike is taken.

use std::ops::ControlFlow;

use sqlparser::ast::{self, BinaryOperator as Op, Expr, SelectItem, SetExpr, Value};
use tidegate_project::Line;
use tidegate_project::sql::{parse_expression, parse_query};

use super::import::column_called;
use super::sheet::Taken;
use super::{Element, sql};

const AGGREGATES: [&str; 5] = ["count", "sum", "avg", "min", "max"];
const FUNCTIONS: [&str; 6] = ["abs", "coalesce", "length", "lower", "nullif", "upper"];
#[rustfmt::skip]
const OPERATORS: [Op; 11] =
    [Op::Eq, Op::NotEq, Op::Lt, Op::LtEq, Op::Gt, Op::GtEq, Op::And, Op::Or, Op::Plus, Op::Minus, Op::Multiply];

pub fn aggregate(query: &str, table: &Element, column: Option<&str>) -> Taken<String> {
    let query = query.replace("${", "{").replace("{object}", "this").replace("{table}", "this");
    let own = sql::name(column.unwrap_or_default());
    let query = query.replace("{property}", &own).replace("{column}", &own);
    translate(&query, table)
        .ok_or_else(|| "only `select AGGREGATE from THIS_TABLE [where ...]` in plain SQL can be checked".to_owned())
}

fn translate(query: &str, table: &Element) -> Option<String> {
    let query = parse_query(query).ok()?;
    let SetExpr::Select(select) = &*query.body else { return None };
    let ([item], [from]) = (select.projection.as_slice(), select.from.as_slice()) else { return None };
    let (SelectItem::UnnamedExpr(measure) | SelectItem::ExprWithAlias { expr: measure, .. }) = item else {
        return None;
    };
    let Expr::Function(function) = measure else { return None };
    let filter = select.selection.as_ref().map(|condition| format!(" WHERE {condition}")).unwrap_or_default();
    let from = from.to_string();
    // Printing it again shows that it has no other clause.
    let plain = query.to_string() == format!("SELECT {item} FROM {from}{filter}")
        && (from == "this" || table.is_called(&from))
        && AGGREGATES.contains(&function.name.to_string().to_lowercase().as_str());
    let mut whole =
        Expr::Function(ast::Function { filter: select.selection.clone().map(Box::new), ..function.clone() });
    let portable = ast::visit_expressions_mut(&mut whole, |part| match localise(part, table) {
        Some(true) => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    });
    (plain && function.filter.is_none() && portable.is_continue()).then(|| whole.to_string())
}

/// Spells a column as the asset does, and says whether this part of an expression is portable.
fn localise(part: &mut Expr, table: &Element) -> Option<bool> {
    Some(match part {
        Expr::Identifier(name) => {
            *part = parse_expression(&sql::name(&column_called(table, &name.value).ok()?), Line(1)).ok()?;
            true
        }
        Expr::Value(literal) => match &literal.value {
            Value::SingleQuotedString(text) => !text.contains(['\\', '\'', '{']),
            other => matches!(other, Value::Number(..) | Value::Boolean(_) | Value::Null),
        },
        Expr::Function(function) => {
            let name = function.name.to_string().to_lowercase();
            AGGREGATES.iter().chain(&FUNCTIONS).any(|known| *known == name)
        }
        Expr::BinaryOp { op, .. } => OPERATORS.contains(op),
        Expr::UnaryOp { .. } | Expr::Nested(_) | Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::Case { .. } => true,
        other => matches!(other, Expr::Between { .. } | Expr::InList { .. } | Expr::Like { .. }),
    })
}
