//! Replaces each operator that cannot spill by one that can.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use tidegate_core::Memory;

use super::parts::in_parts;
use super::{least, width};

/// It must be the last rule, since the others know nothing of the operators inside its nodes.
#[derive(Debug)]
pub(crate) struct FitInMemory(pub Memory);

impl PhysicalOptimizerRule for FitInMemory {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, options: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let in_node = |mut operator: Arc<dyn ExecutionPlan>| {
            if options.execution.target_partitions == 1 {
                operator = unshared(operator)?;
            }
            let replacement = in_parts(&operator, &self.0).or_else(|| sorted_whole(&*operator, &self.0));
            Ok(Transformed::yes(replacement.unwrap_or(operator)))
        };
        Ok(plan.transform_up(in_node)?.data)
    }

    fn name(&self) -> &str {
        "fit_in_memory"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// On one thread, the branches of a `union` would share a join's other side whatever its size. Here they become one.
fn unshared(operator: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
    let is_shared = |join: &&HashJoinExec| {
        *join.partition_mode() == PartitionMode::CollectLeft && join.right().output_partitioning().partition_count() > 1
    };
    let Some(join) = operator.downcast_ref::<HashJoinExec>().filter(is_shared) else { return Ok(operator) };
    let right: Arc<dyn ExecutionPlan> = match join.right().output_ordering() {
        Some(order) => Arc::new(SortPreservingMergeExec::new(order.clone(), join.right().clone())),
        None => Arc::new(CoalescePartitionsExec::new(join.right().clone())),
    };
    let sides = vec![join.left().clone(), right];
    replace_children_if_necessary(operator, sides)
}

/// A sort keeps all the rows within its `limit` in memory. One with no limit spills. Texts may be far longer than
/// is guessed, so the guess gets a wide margin.
fn sorted_whole(operator: &dyn ExecutionPlan, memory: &Memory) -> Option<Arc<dyn ExecutionPlan>> {
    let sort = operator.downcast_ref::<SortExec>()?;
    let limit = sort.fetch().filter(|rows| rows.saturating_mul(width(sort.schema().fields())) > least(memory) / 16)?;
    Some(Arc::new(LocalLimitExec::new(Arc::new(sort.with_fetch(None)), limit)))
}
