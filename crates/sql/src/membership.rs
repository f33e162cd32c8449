//! Makes `x in (select …)` unknown, and not false, where a null stands in the way of an answer.
//!
//! DataFusion does so only for the plainest `not in`, and then by a join that cannot be run in parts. Elsewhere its
//! `not in` keeps or drops the wrong rows.

use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::expr_fn::bool_or;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, case, lit};
use datafusion::optimizer::AnalyzerRule;

#[derive(Debug)]
pub(crate) struct Membership;

impl AnalyzerRule for Membership {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let in_node = |node: LogicalPlan| match node {
            LogicalPlan::Filter(_) => node.map_expressions(in_condition),
            _ => Ok(Transformed::no(node)),
        };
        Ok(plan.transform_up_with_subqueries(in_node)?.data)
    }

    fn name(&self) -> &str {
        "membership"
    }
}

/// For a place where false and unknown both drop the row.
fn in_condition(condition: Expr) -> Result<Transformed<Expr>> {
    match &condition {
        Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }) => condition.map_children(in_condition),
        Expr::InSubquery(test) if !test.negated => Ok(Transformed::no(condition)),
        _ => condition.transform_up(|part| match part {
            Expr::InSubquery(test) => with_nulls(test).map(Transformed::yes),
            other => Ok(Transformed::no(other)),
        }),
    }
}

fn with_nulls(test: InSubquery) -> Result<Expr> {
    let (is_negated, is_unknown) = (test.negated, is_unknown(&test)?);
    let is_found = Expr::InSubquery(InSubquery { negated: false, subquery: members(test.subquery)?, expr: test.expr });
    // The optimiser would find the `not in` again in any other form.
    let unknown = lit(ScalarValue::Boolean(None));
    case(lit(true)).when(is_found, lit(!is_negated)).when(is_unknown, unknown).otherwise(lit(is_negated))
}

/// Each value once, as a join would visit every pair of equals. DataFusion needs a new name for a `union`'s column.
fn members(subquery: Subquery) -> Result<Subquery> {
    let rows = LogicalPlanBuilder::from(subquery.subquery.clone());
    let rows = if subquery.outer_ref_columns.is_empty() { rows.distinct()? } else { rows };
    let renamed = rows.schema().columns().into_iter().map(|value| Expr::Column(value).alias("one of the members"));
    Ok(Subquery { subquery: rows.project(renamed)?.build()?.into(), ..subquery })
}

/// Whether the value is compared with any null, or is null and compared with anything.
fn is_unknown(InSubquery { expr: value, subquery, .. }: &InSubquery) -> Result<Expr> {
    let Some(theirs) = subquery.subquery.schema().columns().pop() else { return Ok(lit(false)) };
    let (ours, theirs) = (value.clone().is_null(), Expr::Column(theirs).is_null());
    let rows = LogicalPlanBuilder::from(subquery.subquery.clone());
    let of = |rows: LogicalPlanBuilder| rows.build().map(|rows| Subquery { subquery: rows.into(), ..subquery.clone() });
    if subquery.outer_ref_columns.is_empty() {
        // One pass answers for every row. It gives null if there is nothing to compare with.
        let has_null = Expr::ScalarSubquery(of(rows.aggregate(Vec::<Expr>::new(), [bool_or(theirs)])?)?);
        return case(has_null).when(lit(true), lit(true)).when(lit(false), ours).otherwise(lit(false));
    }
    let exists = |subquery| Expr::Exists(Exists::new(subquery, false));
    Ok(exists(of(rows.filter(theirs)?)?).or(ours.and(exists(subquery.clone()))))
}
