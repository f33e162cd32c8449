//! A query that treats each row by itself, as formulas, so that a pushed row can pass through it with no planning.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, LogicalPlan};
use tidegate_core::{Column, Type, columns_of};
use tidegate_run::engine::{Formula, RowStep};

use crate::formula::Compiled;
use crate::session::Session;

/// The steps, and the columns that they end in. None if a row's result could depend on another row.
pub(crate) fn steps(session: &Session, plan: &LogicalPlan) -> Option<(Vec<RowStep>, Vec<Column>)> {
    let compile = |expression: &Expr, columns: &[Column]| -> Option<Box<dyn Formula>> {
        let is_query = |part: &Expr| matches!(part, Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_));
        let expression = (!expression.exists(|part| Ok(is_query(part))).ok()?).then(|| expression.clone().unalias())?;
        Some(Box::new(Compiled::new(session, unnormalize_col(expression), columns).ok()?))
    };
    match plan {
        LogicalPlan::TableScan(scan) => Some((vec![], columns_of(scan.projected_schema.fields()).ok()?)),
        LogicalPlan::SubqueryAlias(alias) => steps(session, &alias.input),
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => steps(session, &sort.input),
        LogicalPlan::Filter(filter) => {
            let (mut steps, columns) = steps(session, &filter.input)?;
            let condition = compile(&filter.predicate, &columns).filter(|condition| *condition.kind() == Type::Bool)?;
            steps.push(RowStep::Filter(condition));
            Some((steps, columns))
        }
        LogicalPlan::Projection(projection) => {
            let (mut steps, before) = steps(session, &projection.input)?;
            let formulas = projection.expr.iter().map(|value| compile(value, &before)).collect::<Option<Vec<_>>>()?;
            let named = projection.schema.fields().iter().zip(&formulas);
            let columns: Vec<_> = named.map(|(field, value)| Column::new(field.name(), value.kind().clone())).collect();
            steps.push(RowStep::Compute(columns.clone(), formulas));
            Some((steps, columns))
        }
        _ => None,
    }
}
