//! Holds a query to `memory`. DataFusion's sorts and plain aggregates spill by themselves, once they are refused room.
//! Its joins and windows cannot, and are run a part at a time.

mod feed;
mod files;
mod parts;
mod pool;
mod rule;

use std::sync::Arc;

use arrow::datatypes::Fields;
use datafusion::common::Result;
use datafusion::common::config::{ConfigNonZeroUsize, ConfigOptions};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::logical_expr::LogicalPlan;
use tidegate_core::Memory;

pub(crate) use self::rule::FitInMemory;

/// How many sorted runs are merged at once. Each keeps about three batches in memory.
const MERGED_RUNS: usize = 12;
const BATCH_BYTES: usize = 16 << 20;

pub fn runtime(memory: &Memory) -> Result<Arc<RuntimeEnv>> {
    let disk = DiskManagerBuilder::default().with_mode(DiskManagerMode::Custom(Arc::new(files::Files::new(memory))));
    RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(pool::Pool::new(memory)))
        .with_disk_manager_builder(disk.with_max_spill_merge_fan_in(MERGED_RUNS))
        .with_metadata_cache_limit(memory.allowance() / 16)
        .build_arc()
}

/// Keeps small what never spills: the batches on their way through the plan, and a join's side that all threads share.
pub(crate) fn configure(options: &mut ConfigOptions, memory: &Memory, plan: &LogicalPlan) -> Result<()> {
    let mut widest = 1;
    plan.apply(|node| {
        widest = width(node.schema().fields()).max(widest);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let bytes = (memory.allowance() / rayon::current_num_threads() / 64).min(BATCH_BYTES);
    options.execution.batch_size = ConfigNonZeroUsize::try_new((bytes / widest).clamp(1024, 32 * 1024))?;
    let shared = &mut options.optimizer.hash_join_single_partition_threshold_rows;
    *shared = (least(memory) / widest).min(*shared);
    Ok(())
}

/// A guess at the bytes of a row.
fn width(fields: &Fields) -> usize {
    fields.iter().map(|field| field.data_type().primitive_width().unwrap_or(32)).sum()
}

/// What any one piece of work may hold though no room is free, so that it gets somewhere between two spills.
pub(crate) fn least(memory: &Memory) -> usize {
    (memory.allowance() / rayon::current_num_threads() / 8).max(1 << 20)
}

/// What work that cannot spill may hold before the query fails.
fn most(memory: &Memory) -> usize {
    memory.allowance().max(64 << 20)
}
