//! SQL inside a setting: a check, a `drop` rule, a feature's value or a derived column.

use std::ops::ControlFlow;

use sqlparser::ast::{self, BinaryOperator, DuplicateTreatment, Expr, FunctionArg, FunctionArgExpr, FunctionArguments};
use tidegate_core::settings::Aggregate;
use tidegate_core::words::quoted;

use super::references::References;
use super::{Sql, code, parse_expression};
use crate::problem::{Line, Result};
use crate::yaml::Node;

/// Every aggregate function of the SQL engine. One of its tests holds this list to the truth.
#[rustfmt::skip]
pub const AGGREGATES: &[&str] = &[
    "any_value", "approx_distinct", "approx_median", "approx_percentile_cont", "approx_percentile_cont_with_weight",
    "array_agg", "avg", "bit_and", "bit_or", "bit_xor", "bool_and", "bool_or", "corr", "count", "covar", "covar_pop",
    "covar_samp", "dropped_share", "first_value", "grouping", "last_value", "max", "mean", "median", "min", "nth_value",
    "null_share", "percentile_cont", "quantile", "quantile_cont", "regr_avgx", "regr_avgy", "regr_count",
    "regr_intercept", "regr_r2", "regr_slope", "regr_sxx", "regr_sxy", "regr_syy", "rows_in", "stddev", "stddev_pop",
    "stddev_samp", "string_agg", "sum", "var", "var_pop", "var_population", "var_samp", "var_sample", "variance",
];

const WINDOW_AGGREGATES: [(&str, Aggregate); 6] = [
    ("count", Aggregate::Count),
    ("sum", Aggregate::Sum),
    ("avg", Aggregate::Avg),
    ("min", Aggregate::Min),
    ("max", Aggregate::Max),
    ("stddev", Aggregate::Stddev),
];

/// An expression over the rows of one table.
pub struct Expression {
    pub sql: Sql,
    tree: Expr,
}

impl Expression {
    pub(crate) fn read(node: &Node) -> Result<Self> {
        let scalar = node.scalar()?;
        if scalar.written.is_some() {
            let hint = "set a variable from the environment under `vars`, and use it here as `$name`";
            return Err(node.line.problem("SQL cannot read the environment").hint(hint.to_owned()));
        }
        Self::parse(scalar.value.to_string().trim(), node.line)
    }

    pub fn parse(text: &str, line: Line) -> Result<Self> {
        let tree = parse_expression(text, line)?;
        let found = References::of(&tree, line, true)?;
        let looks_around = |part: &Expr| match part {
            Expr::Function(function) => function.over.is_some(),
            other => matches!(other, Expr::Subquery(_) | Expr::InSubquery { .. } | Expr::Exists { .. }),
        };
        if !found.tables.is_empty() || holds(&tree, looks_around) {
            let hint = "compute it in a SQL step, or use `references` or `unique` on the column";
            return Err(line.problem("a subquery or window function cannot be used here").hint(hint.to_owned()));
        }
        Ok(Self {
            sql: Sql { text: text.to_owned(), line, code: code(text), variables: found.variables, names: found.names },
            tree,
        })
    }

    /// SQL that looks at one row at a time.
    pub(crate) fn row_wise(self) -> Result<Sql> {
        match self.has_aggregate() {
            true => Err(self
                .sql
                .line
                .problem(format!("`{}` must look at one row at a time, without an aggregate", self.sql.text))),
            false => Ok(self.sql),
        }
    }

    pub(crate) fn has_aggregate(&self) -> bool {
        holds(&self.tree, is_aggregate)
    }

    /// Whether it names a column outside every aggregate.
    pub(crate) fn has_bare_column(&self) -> bool {
        let mut tree = self.tree.clone();
        let _ = ast::visit_expressions_mut(&mut tree, |part| {
            if is_aggregate(part) {
                *part = Expr::value(ast::Value::Null);
            }
            ControlFlow::<()>::Continue(())
        });
        holds(&tree, |part| matches!(part, Expr::Identifier(_) | Expr::CompoundIdentifier(_)))
    }

    /// Splits a condition into the side that is measured and what is expected of it, as far as its form allows.
    pub(crate) fn sides(&self) -> (String, String) {
        use BinaryOperator as Op;
        let measured = |side: &Expr| {
            if self.has_aggregate() {
                holds(side, is_aggregate)
            } else {
                holds(side, |part| matches!(part, Expr::Identifier(_)))
            }
        };
        let mut tree = &self.tree;
        while let Expr::Nested(inner) = tree {
            tree = inner;
        }
        let not = |negated: &bool| if *negated { "not " } else { "" };
        match tree {
            Expr::Between { expr, negated, low, high } if measured(expr) => {
                (expr.to_string(), format!("{}between {low} and {high}", not(negated)))
            }
            Expr::InList { expr, list, negated } if measured(expr) => {
                let items: Vec<String> = list.iter().map(Expr::to_string).collect();
                (expr.to_string(), format!("{}in ({})", not(negated), items.join(", ")))
            }
            Expr::BinaryOp { left, op: op @ (Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq), right } => {
                let mirrored = match op {
                    Op::Lt => &Op::Gt,
                    Op::LtEq => &Op::GtEq,
                    Op::Gt => &Op::Lt,
                    Op::GtEq => &Op::LtEq,
                    same => same,
                };
                match measured(left) {
                    true => (left.to_string(), format!("{op} {right}")),
                    false => (right.to_string(), format!("{mirrored} {left}")),
                }
            }
            other => (other.to_string(), "true".to_owned()),
        }
    }

    /// Reads `sum(x) filter (where y)` as the aggregate and its row-wise input, which is null where the filter fails.
    pub(crate) fn aggregate(&self) -> Result<(Aggregate, Option<Sql>)> {
        let line = self.sql.line;
        let wrong = || {
            let hint = format!(
                "a window takes one call of {} or `count(distinct x)`; combine values with `derive`",
                quoted(WINDOW_AGGREGATES.map(|(name, _)| name))
            );
            line.problem(format!("`{}` cannot be computed over a window", self.sql.text)).hint(hint)
        };
        let Expr::Function(function @ ast::Function { args: FunctionArguments::List(list), .. }) = &self.tree else {
            return Err(wrong());
        };
        let name = function.name.to_string().to_lowercase();
        let aggregate = WINDOW_AGGREGATES.iter().find(|(known, _)| *known == name).ok_or_else(wrong)?.1;
        let aggregate = match (aggregate, list.duplicate_treatment) {
            (Aggregate::Count, Some(DuplicateTreatment::Distinct)) => Aggregate::CountDistinct,
            (_, Some(DuplicateTreatment::Distinct)) => return Err(wrong()),
            _ => aggregate,
        };
        let argument = match (list.args.as_slice(), list.clauses.is_empty()) {
            ([FunctionArg::Unnamed(FunctionArgExpr::Wildcard)], true) if aggregate == Aggregate::Count => None,
            ([FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))], true) => Some(argument.to_string()),
            _ => return Err(wrong()),
        };
        let input = match &function.filter {
            Some(filter) => Some(format!("case when {filter} then {} end", argument.as_deref().unwrap_or("true"))),
            None => argument,
        };
        Ok((aggregate, input.map(|text| Self::parse(&text, line)?.row_wise()).transpose()?))
    }
}

fn is_aggregate(part: &Expr) -> bool {
    matches!(part, Expr::Function(function) if AGGREGATES.contains(&function.name.to_string().to_lowercase().as_str()))
}

fn holds(tree: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    ast::visit_expressions(tree, |part| if test(part) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}
