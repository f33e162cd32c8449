//! Takes a quantile's rows straight to the thread that finishes their group.
//!
//! DataFusion aggregates in each thread first and merges after. For a quantile that makes nothing smaller, and a large
//! group's values would pass between the two as one list, which cannot spill.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};

/// It must run before rows are shared out among threads.
#[derive(Debug)]
pub(crate) struct AggregateOnce;

impl PhysicalOptimizerRule for AggregateOnce {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let in_node = |node: Arc<dyn ExecutionPlan>| {
            Ok(match node.downcast_ref().and_then(at_once) {
                Some(single) => Transformed::yes(Arc::new(single?) as _),
                None => Transformed::no(node),
            })
        };
        Ok(plan.transform_up(in_node)?.data)
    }

    fn name(&self) -> &str {
        "aggregate_once"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn at_once(last: &AggregateExec) -> Option<Result<AggregateExec>> {
    let first = last.input().downcast_ref::<AggregateExec>().filter(|first| *first.mode() == AggregateMode::Partial)?;
    let mode = match last.mode() {
        AggregateMode::Final => AggregateMode::Single,
        AggregateMode::FinalPartitioned => AggregateMode::SinglePartitioned,
        _ => return None,
    };
    let (groups, calls) = (first.group_expr(), first.aggr_expr());
    (groups.is_single() && calls.iter().any(|call| super::is_quantile(call))).then(|| {
        let (filters, input) = (first.filter_expr().to_vec(), first.input().clone());
        AggregateExec::try_new(mode, groups.clone(), calls.to_vec(), filters, input, first.input_schema())
    })
}
