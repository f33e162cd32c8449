//! Puts functions of our own in the place of some of DataFusion's that are slow, or fail.
//!
//! Invariant: each has the name, the type and the meaning of what it replaces. It is done to a plan that has been
//! optimised, since the optimiser sees through DataFusion's own and not through these.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, WindowFrameBound};

use crate::session::Session;
use crate::{aggregate, dates, unordered};

pub(crate) fn substitute(session: &Session, plan: LogicalPlan) -> Result<LogicalPlan> {
    let in_node = |node: LogicalPlan| {
        let has_groups = match &node {
            LogicalPlan::Projection(_) | LogicalPlan::Sort(_) | LogicalPlan::Window(_) => false,
            LogicalPlan::Aggregate(aggregate) => {
                aggregate.group_expr.first().is_some_and(|group| !matches!(group, Expr::GroupingSet(_)))
            }
            // Filters keep their casts, by which parts of files are skipped.
            _ => return Ok(Transformed::no(node)),
        };
        let schema = node.inputs()[0].schema().clone();
        let replace = |part: Expr| {
            let ours = match &part {
                Expr::Cast(cast) => dates::substitute(session, cast, &schema),
                Expr::AggregateFunction(call) if has_groups => aggregate::substitute(call, &schema),
                Expr::ScalarFunction(call) => unordered::substitute(call),
                Expr::WindowFunction(call) => within_reach(call),
                _ => None,
            };
            Ok(ours.map_or(Transformed::no(part), Transformed::yes))
        };
        // The name of a call with an `order by` would otherwise tell.
        let names = NamePreserver::new(&node);
        node.map_expressions(|expression| {
            let name = names.save(&expression);
            Ok(expression.transform_up(replace)?.update_data(|expression| name.restore(expression)))
        })
    };
    Ok(plan.transform_up_with_subqueries(in_node)?.data)
}

/// DataFusion adds a frame's rows to a row's number unchecked.
fn within_reach(call: &WindowFunction) -> Option<Expr> {
    const FARTHEST: u64 = u64::MAX / 2;
    let (mut call, mut is_cut) = (call.clone(), false);
    let frame = &mut call.params.window_frame;
    for bound in [&mut frame.start_bound, &mut frame.end_bound] {
        if let WindowFrameBound::Following(ScalarValue::UInt64(Some(rows @ FARTHEST..))) = bound {
            (*rows, is_cut) = (FARTHEST, true);
        }
    }
    is_cut.then(|| call.into())
}
