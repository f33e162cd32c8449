//! Finds where a query leaves its own result open, so that the same inputs might give another fingerprint.

use std::collections::BTreeSet;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, Dependency};
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, SortExpr, WindowFrameUnits};

const POSITIONAL: [&str; 7] = ["row_number", "ntile", "lag", "lead", "first_value", "last_value", "nth_value"];
const IN_ORDER: [&str; 6] = ["array_agg", "string_agg", "first_value", "last_value", "nth_value", "any_value"];
const INEXACT: [&str; 5] = ["approx_median", "approx_percentile", "corr", "covar", "regr_"];

pub(crate) fn of(plan: &LogicalPlan) -> Vec<String> {
    let mut cautions = BTreeSet::new();
    let open = |what: &str| {
        format!("`{what}` has no full order, so its result is arbitrary where rows tie; add a key to its `order by`")
    };
    let sorted = |order: &[SortExpr]| order.iter().map(|sort| sort.expr.clone()).collect::<Vec<_>>();
    let _ = plan.apply_with_subqueries(|node| {
        match node {
            LogicalPlan::Limit(limit) if limit.input.max_rows().is_none_or(|rows| rows > 1) => {
                let below = if let LogicalPlan::Projection(projection) = &*limit.input { &projection.input } else { &limit.input };
                let is_full = matches!(&**below, LogicalPlan::Sort(sort) if decides(&sorted(&sort.expr), sort.input.schema(), node.schema()));
                cautions.extend((!is_full).then(|| open("limit")));
            }
            LogicalPlan::Distinct(Distinct::On(distinct)) => {
                let order = [distinct.on_expr.clone(), sorted(distinct.sort_expr.as_deref().unwrap_or_default())].concat();
                cautions.extend((!decides(&order, distinct.input.schema(), node.schema())).then(|| open("distinct on")));
            }
            LogicalPlan::Window(window) => {
                for expression in &window.window_expr {
                    let Expr::WindowFunction(call) = expression.clone().unalias() else { continue };
                    let (name, frame) = (call.fun.name(), &call.params.window_frame);
                    let counts_rows = frame.units == WindowFrameUnits::Rows && !(frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded());
                    let (order, schema) = ([call.params.partition_by.clone(), sorted(&call.params.order_by)].concat(), window.input.schema());
                    cautions.extend(((POSITIONAL.contains(&name) || IN_ORDER.contains(&name) || counts_rows) && !decides(&order, schema, schema)).then(|| open(name)));
                }
            }
            LogicalPlan::Aggregate(aggregate) => {
                for expression in &aggregate.aggr_expr {
                    let Expr::AggregateFunction(call) = expression.clone().unalias() else { continue };
                    let (name, schema) = (call.func.name(), aggregate.input.schema());
                    let order = [aggregate.group_expr.clone(), sorted(&call.params.order_by)].concat();
                    let is_open = !call.params.args.first().is_some_and(|value| order.contains(value)) && !decides(&order, schema, schema);
                    cautions.extend((IN_ORDER.contains(&name) && is_open).then(|| open(name)));
                    let is_inexact = INEXACT.iter().any(|start| name.starts_with(start)) && name != "regr_count";
                    cautions.extend(is_inexact.then(|| format!("`{name}` depends on the order of its rows, so its last digits may differ from run to run")));
                }
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    });
    cautions.into_iter().collect()
}

/// Whether rows of `input` that agree in `order` are the same row, or at least alike in all that is `shown`.
fn decides(order: &[Expr], input: &DFSchema, shown: &DFSchema) -> bool {
    let columns: Vec<_> = order.iter().filter_map(Expr::try_as_col).collect();
    let places: Vec<usize> = columns.iter().filter_map(|column| input.maybe_index_of_column(column)).collect();
    let is_key = |dependency: &datafusion::common::FunctionalDependence| {
        dependency.mode == Dependency::Single && dependency.source_indices.iter().all(|place| places.contains(place))
    };
    input.functional_dependencies().iter().any(is_key)
        || shown.fields().iter().all(|field| columns.iter().any(|column| column.name == *field.name()))
}
