//! Runs a join, a window or an aggregate that keeps its values on one part of its keys at a time, if all do not fit.
//!
//! Invariant: the operator is DataFusion's own, and sees all the rows of a key together and in their order. So the result
//! is the same in any number of parts.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::common::config::ConfigOptions;
use datafusion::common::hash_utils::{QualityRandomState, create_hashes};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, replace_children_if_necessary};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties, ReplaceChildrenOptions,
};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tidegate_core::{Memory, Room, Spill, bytes_of};

use super::feed::{Rows, feed};
use super::pool::Pool;
use super::{least, most};

/// A part that is still too large is cut into as many again.
const PARTS: usize = 32;
/// An operator holds its rows, a copy of them in one batch, and a table of their keys.
const COPIES: usize = 3;

/// It must be the last rule, since the others know nothing of the operators inside its nodes.
#[derive(Debug)]
pub(crate) struct FitInMemory(pub Memory);

#[derive(Clone, Debug)]
struct InParts {
    operator: Arc<dyn ExecutionPlan>,
    /// For each of its inputs. It holds the first, and only looks at the other.
    keys: Vec<Vec<Arc<dyn PhysicalExpr>>>,
    memory: Memory,
}

/// One partition of an [`InParts`], as it runs.
#[derive(Clone)]
struct Work {
    plan: Arc<InParts>,
    partition: usize,
    context: Arc<TaskContext>,
}

impl PhysicalOptimizerRule for FitInMemory {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let in_node = |operator: Arc<dyn ExecutionPlan>| {
            Ok(match keys(&*operator) {
                Some(keys) => Transformed::yes(Arc::new(InParts { operator, keys, memory: self.0.clone() }) as _),
                None => Transformed::no(operator),
            })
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

/// What its work can be divided by, if it needs to be.
fn keys(operator: &dyn ExecutionPlan) -> Option<Vec<Vec<Arc<dyn PhysicalExpr>>>> {
    if let Some(join) = operator.downcast_ref::<HashJoinExec>() {
        // A side that all threads share was chosen for being small, and `not in` must see every null.
        let is_own = *join.partition_mode() == PartitionMode::Partitioned
            || join.right().properties().partitioning.partition_count() == 1;
        let (left, right) = join.on().iter().cloned().unzip();
        return (is_own && !join.null_aware).then(|| vec![left, right]);
    }
    if let Some(window) = operator.downcast_ref::<WindowAggExec>() {
        return Some(vec![window.partition_keys()]);
    }
    let aggregate = operator.downcast_ref::<AggregateExec>()?;
    let groups = aggregate.group_expr();
    let applies = *aggregate.mode() != AggregateMode::Partial
        && *aggregate.input_order_mode() != InputOrderMode::Sorted
        && !groups.is_empty()
        && groups.is_single()
        && aggregate.aggr_expr().iter().any(|call| crate::aggregate::keeps_values(call));
    applies.then(|| vec![groups.input_exprs()])
}

impl Work {
    /// The operator's result for these inputs, which have been cut `depth` times.
    fn all(self, mut inputs: Vec<Rows>, depth: u64) -> BoxFuture<'static, Result<Rows>> {
        async move {
            let (mut room, mut held, mut fits) = (self.plan.memory.nothing(), Vec::new(), true);
            while fits && let Some(batch) = inputs[0].try_next().await? {
                fits = room.try_grow_past(COPIES * bytes_of(&batch), least(&self.plan.memory));
                held.push(Ok(batch));
            }
            let rest = inputs.remove(0);
            inputs.insert(0, if fits { stream::iter(held).boxed() } else { stream::iter(held).chain(rest).boxed() });
            if fits {
                return self.whole(inputs, room);
            }
            let (mut spills, mut is_one_key) = (Vec::new(), false);
            for (side, rows) in inputs.into_iter().enumerate() {
                let (spill, differ) = self.spill(side, rows, depth).await?;
                is_one_key |= side == 0 && !differ;
                spills.push(spill);
                room.shrink(room.bytes());
            }
            let work = self.clone();
            let parts = stream::iter(0..PARTS).then(move |part| {
                let (work, bytes) = (work.clone(), spills[0].bytes(part));
                let inputs = spills.iter().map(|spill| work.read(spill, part)).collect();
                async move { if is_one_key { work.one_key(inputs, bytes) } else { work.all(inputs, depth + 1).await } }
            });
            let parts = parts.try_flatten().boxed();
            if depth == 0 { self.in_order(parts) } else { Ok(parts) }
        }
        .boxed()
    }

    /// Also tells whether the rows have more than one key, without which no cut would divide them.
    async fn spill(&self, side: usize, mut rows: Rows, depth: u64) -> Result<(Spill, bool)> {
        let (spill, mut first, mut differ) = (Spill::new(&self.plan.memory, PARTS)?, None, false);
        while let Some(batch) = rows.try_next().await? {
            let values = self.plan.keys[side].iter().map(|key| key.evaluate(&batch)?.into_array(batch.num_rows()));
            let mut hashes = vec![0; batch.num_rows()];
            create_hashes(&values.collect::<Result<Vec<_>>>()?, &QualityRandomState::with_seed(depth), &mut hashes)?;
            differ = differ || hashes.iter().any(|hash| hash != first.get_or_insert(*hash));
            spill.deal(&batch, hashes.into_iter().map(|hash| hash as usize % PARTS))?;
        }
        Ok((spill, differ))
    }

    /// In batches as large as those that were dealt out.
    fn read(&self, spill: &Spill, part: usize) -> Rows {
        let join = |small: Vec<Result<RecordBatch, _>>| {
            let small = small.into_iter().collect::<Result<Vec<_>, _>>()?;
            Ok(concat_batches(small[0].schema_ref(), &small)?)
        };
        // A part of one key has large batches already.
        let each = spill.rows(part).div_ceil(spill.batches(part).max(1)).max(1);
        stream::iter(spill.read(part))
            .chunks(self.context.session_config().batch_size().div_ceil(each))
            .map(join)
            .boxed()
    }

    /// A join or an aggregate says for itself if it runs out. A window counts nothing.
    fn one_key(&self, inputs: Vec<Rows>, bytes: usize) -> Result<Rows> {
        let (memory, needed) = (&self.plan.memory, COPIES * bytes);
        if self.plan.operator.is::<WindowAggExec>() && needed > most(memory) {
            let what = "each window of a function that looks to its end, such as `sum(x) over ()`,";
            return Err(DataFusionError::ResourcesExhausted(memory.too_small(what, needed)));
        }
        self.whole(inputs, memory.take(needed))
    }

    /// `room` stands for what the operator reserves, which so is counted apart.
    fn whole(&self, inputs: Vec<Rows>, room: Room) -> Result<Rows> {
        let operator = self.plan.operator.clone();
        let feeds = operator.children().into_iter().zip(inputs).map(|(was, rows)| feed(was.properties().clone(), rows));
        let keep = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
        let operator = operator.clone().replace_children(feeds.collect(), keep)?.reset_state()?;
        let runtime = RuntimeEnvBuilder::from_runtime_env(&self.context.runtime_env())
            .with_memory_pool(Arc::new(Pool::new(&self.plan.memory.apart())))
            .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled));
        let context = TaskContext::default().with_session_config(self.context.session_config().clone());
        let rows = operator.execute(self.partition, Arc::new(context.with_runtime(runtime.build_arc()?)))?;
        // Whoever reads the rows may keep the stream long after its end.
        let next = |(mut rows, room): (SendableRecordBatchStream, Room)| async {
            Ok(rows.try_next().await?.map(|batch| (batch, (rows, room))))
        };
        Ok(stream::try_unfold((rows, room), next).boxed())
    }

    /// The plan above may count on the order that the operator would have given.
    fn in_order(&self, rows: Rows) -> Result<Rows> {
        let promised = self.plan.properties();
        let Some(order) = promised.output_ordering() else { return Ok(rows) };
        let unordered = PlanProperties::new(
            EquivalenceProperties::new(self.plan.schema()),
            Partitioning::UnknownPartitioning(1),
            promised.emission_type,
            promised.boundedness,
        );
        Ok(SortExec::new(order.clone(), feed(Arc::new(unordered), rows)).execute(0, self.context.clone())?.boxed())
    }
}

impl DisplayAs for InParts {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.operator.fmt_as(format, f)
    }
}

impl ExecutionPlan for InParts {
    fn name(&self) -> &str {
        "InParts"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.operator.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.operator.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.operator.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            operator: replace_children_if_necessary(self.operator.clone(), inputs)?,
            ..Self::clone(&self)
        }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let start = |input: &&Arc<dyn ExecutionPlan>| Ok(input.execute(partition, context.clone())?.boxed());
        let inputs = self.children().iter().map(start).collect::<Result<_>>()?;
        let rows = Work { plan: Arc::new(self.clone()), partition, context }.all(inputs, 0);
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(rows).try_flatten())))
    }
}
