//! The input columns that each column of a query is made from.
//!
//! Invariant: it errs towards too many, because `pii` follows it. Columns that only choose, group or order rows are
//! not among them.

use std::collections::BTreeSet;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use crate::table::Stored;

type Origins = BTreeSet<(String, String)>;

/// The columns in reach of an expression: those of its node's inputs, and then those of any query around it.
type Reach<'a> = Vec<(&'a DFSchema, &'a [Origins])>;

pub(crate) fn origins(plan: &LogicalPlan) -> Vec<Origins> {
    of_plan(plan, &Vec::new())
}

fn of_plan(plan: &LogicalPlan, outer: &Reach) -> Vec<Origins> {
    let inputs = plan.inputs();
    let found: Vec<Vec<Origins>> = inputs.iter().map(|input| of_plan(input, outer)).collect();
    let reach: Reach = inputs
        .iter()
        .zip(&found)
        .map(|(input, found)| (&**input.schema(), found.as_slice()))
        .chain(outer.iter().copied())
        .collect();
    let each = |expressions: &[Expr]| {
        expressions.iter().map(|expression| of_expression(expression, &reach)).collect::<Vec<_>>()
    };
    let (width, everything) =
        (plan.schema().fields().len(), || found.iter().flatten().flatten().cloned().collect::<Origins>());
    let origins = match plan {
        LogicalPlan::TableScan(scan) => match (Stored::of(&scan.source), scan.source.get_logical_plan()) {
            (Some(stored), _) => plan
                .schema()
                .fields()
                .iter()
                .map(|field| Origins::from([(stored.name.name.clone(), field.name().clone())]))
                .collect(),
            (_, Some(view)) => of_plan(&view, outer),
            _ => vec![Origins::new(); width],
        },
        LogicalPlan::Projection(projection) => each(&projection.expr),
        LogicalPlan::Distinct(Distinct::On(distinct)) => each(&distinct.select_expr),
        LogicalPlan::Aggregate(aggregate) => [each(&aggregate.group_expr), each(&aggregate.aggr_expr)].concat(),
        LogicalPlan::Window(window) => [found[0].clone(), each(&window.window_expr)].concat(),
        LogicalPlan::SubqueryAlias(_) => found[0].clone(),
        LogicalPlan::Subquery(subquery) => of_plan(&subquery.subquery, outer),
        LogicalPlan::Union(_) => (0..width)
            .map(|place| found.iter().filter_map(|input| input.get(place)).flatten().cloned().collect())
            .collect(),
        LogicalPlan::RecursiveQuery(_) => vec![],
        _ => plan
            .schema()
            .columns()
            .iter()
            .map(|column| of_column(column, &reach).cloned().unwrap_or_else(everything))
            .collect(),
    };
    if origins.len() == width { origins } else { vec![everything(); width] }
}

fn of_column<'a>(column: &datafusion::common::Column, reach: &Reach<'a>) -> Option<&'a Origins> {
    reach.iter().find_map(|(schema, origins)| origins.get(schema.maybe_index_of_column(column)?))
}

fn of_expression(expression: &Expr, reach: &Reach) -> Origins {
    let mut origins = Origins::new();
    let _ = expression.apply(|part| {
        let arguments = match part {
            Expr::WindowFunction(call) => &call.params.args,
            Expr::AggregateFunction(call) => &call.params.args,
            Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => {
                match of_column(column, reach) {
                    Some(found) => origins.extend(found.iter().cloned()),
                    None => origins.extend(reach.iter().flat_map(|(_, all)| *all).flatten().cloned()),
                }
                return Ok(TreeNodeRecursion::Continue);
            }
            Expr::ScalarSubquery(subquery) => {
                origins.extend(of_plan(&subquery.subquery, reach).into_iter().flatten());
                return Ok(TreeNodeRecursion::Continue);
            }
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        origins.extend(arguments.iter().flat_map(|argument| of_expression(argument, reach)));
        Ok(TreeNodeRecursion::Jump)
    });
    origins
}
