//! Runs a join, a window or an aggregate that keeps its values on one part of its keys at a time, if all do not fit.
//!
//! Invariant: the operator is DataFusion's own, and sees all the rows of a key together and in their order. So the result
//! is the same in any number of parts.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use arrow::compute::concat_batches;
use datafusion::common::hash_utils::{QualityRandomState, create_hashes};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, NullEquality, Result};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, replace_children_if_necessary};
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties, ReplaceChildrenOptions,
};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tidegate_core::{Memory, Spill, bytes_of};

use super::feed::{Rows, feed};
use super::pool::Pool;
use super::{least, most};

/// A part that is still too large is cut into as many again.
const PARTS: usize = 32;
/// An operator holds its rows, a copy of them in one batch, and a table of their keys.
const COPIES: usize = 3;
/// A join's table takes this much for a row, however narrow.
const ENTRY_BYTES: usize = 48;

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

/// What to run in the place of an operator that may need parts.
pub(super) fn in_parts(operator: &Arc<dyn ExecutionPlan>, memory: &Memory) -> Option<Arc<dyn ExecutionPlan>> {
    Some(Arc::new(InParts { keys: keys(&**operator)?, operator: operator.clone(), memory: memory.clone() }))
}

/// What its work can be divided by, if it needs to be.
fn keys(operator: &dyn ExecutionPlan) -> Option<Vec<Vec<Arc<dyn PhysicalExpr>>>> {
    if let Some(join) = operator.downcast_ref::<HashJoinExec>() {
        // A side that all threads share was chosen for being small, and a join that minds nulls must see them all.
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
                fits = room.try_grow_past(self.needs(bytes_of(&batch), batch.num_rows()), least(&self.plan.memory));
                held.push(batch);
            }
            let replay = |held: Vec<RecordBatch>| stream::iter(held).map(Ok).boxed();
            if fits && !self.may_outgrow(&held) {
                inputs[0] = replay(held);
                return self.whole(inputs, Arc::new(Pool::of_part(&self.plan.memory, room)));
            }
            if fits {
                let pool = Pool::of_part(&self.plan.memory, std::mem::replace(&mut room, self.plan.memory.nothing()));
                if let Some(rows) = self.attempt(replay(held.clone()), Arc::new(pool)).await? {
                    return Ok(rows);
                }
                inputs[0] = stream::empty().boxed();
            }
            let rest = inputs.remove(0);
            inputs.insert(0, replay(held).chain(rest).boxed());
            let (mut spills, mut is_one_key) = (Vec::new(), false);
            for (side, rows) in inputs.into_iter().enumerate() {
                let (spill, differ) = self.spill(side, rows, depth).await?;
                is_one_key |= side == 0 && !differ;
                spills.push(spill);
                room.shrink(room.bytes());
            }
            let work = self.clone();
            let parts = stream::iter(0..PARTS).then(move |part| {
                let (work, needed) = (work.clone(), work.needs(spills[0].bytes(part), spills[0].rows(part)));
                let inputs = spills.iter().map(|spill| work.read(spill, part)).collect();
                async move { if is_one_key { work.one_key(inputs, needed) } else { work.all(inputs, depth + 1).await } }
            });
            let parts = parts.try_flatten().boxed();
            if depth == 0 { self.as_promised(parts) } else { Ok(parts) }
        }
        .boxed()
    }

    /// About what the operator takes to hold so many bytes of rows.
    fn needs(&self, bytes: usize, rows: usize) -> usize {
        let table = if self.plan.operator.is::<HashJoinExec>() { rows * ENTRY_BYTES } else { 0 };
        (COPIES - 1) * bytes + table.max(bytes)
    }

    /// An aggregate's state for a group can be many times the size of a row, and its groups are not known beforehand.
    fn may_outgrow(&self, held: &[RecordBatch]) -> bool {
        let aggregate = self.plan.operator.downcast_ref::<AggregateExec>();
        aggregate.is_some_and(|aggregate| *aggregate.input_order_mode() == InputOrderMode::Linear)
            && held.iter().map(RecordBatch::num_rows).sum::<usize>() > self.context.session_config().batch_size()
    }

    /// None if the aggregate runs out of room. It has seen all its rows by the time that it gives any.
    async fn attempt(&self, input: Rows, pool: Arc<Pool>) -> Result<Option<Rows>> {
        pool.refuse_past(least(&self.plan.memory));
        let mut rows = self.whole(vec![input], pool.clone())?;
        let first = rows.try_next().await;
        pool.refuse_past(most(&self.plan.memory));
        Ok(match first {
            Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => None,
            first => Some(stream::iter(first?.map(Ok)).chain(rows).boxed()),
        })
    }

    /// Also tells whether the rows have more than one key, without which no cut would divide them.
    async fn spill(&self, side: usize, mut rows: Rows, depth: u64) -> Result<(Spill, bool)> {
        let (spill, mut first, mut differ) = (Spill::new(&self.plan.memory, PARTS)?, None, false);
        let join = self.plan.operator.downcast_ref::<HashJoinExec>();
        let nulls_meet = join.is_none_or(|join| join.null_equality() == NullEquality::NullEqualsNull);
        let mut turns = 0..;
        while let Some(batch) = rows.try_next().await? {
            let values = self.plan.keys[side].iter().map(|key| key.evaluate(&batch)?.into_array(batch.num_rows()));
            let (values, mut hashes) = (values.collect::<Result<Vec<_>>>()?, vec![0; batch.num_rows()]);
            create_hashes(&values, &QualityRandomState::with_seed(depth), &mut hashes)?;
            // A row that can have no partner may go to any part, and there are often too many for one.
            for nulls in values.iter().filter(|_| !nulls_meet).filter_map(|key| key.logical_nulls()) {
                (!nulls.inner()).set_indices().zip(&mut turns).for_each(|(row, turn)| hashes[row] = turn);
            }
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
    fn one_key(&self, inputs: Vec<Rows>, needed: usize) -> Result<Rows> {
        let memory = &self.plan.memory;
        if self.plan.operator.is::<WindowAggExec>() && needed > most(memory) {
            let what = "each window of a function that looks to its end, such as `sum(x) over ()`,";
            return Err(DataFusionError::ResourcesExhausted(memory.too_small(what, needed)));
        }
        self.whole(inputs, Arc::new(Pool::of_part(memory, memory.take(needed))))
    }

    fn whole(&self, inputs: Vec<Rows>, pool: Arc<Pool>) -> Result<Rows> {
        let operator = self.plan.operator.clone();
        let feeds = operator.children().into_iter().zip(inputs).map(|(was, rows)| feed(was.properties().clone(), rows));
        let keep = ReplaceChildrenOptions::new(ChildrenPropertiesMode::Keep);
        let operator = operator.clone().replace_children(feeds.collect(), keep)?.reset_state()?;
        let runtime = RuntimeEnvBuilder::from_runtime_env(&self.context.runtime_env())
            .with_memory_pool(pool.clone())
            .with_disk_manager_builder(DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled));
        let context = TaskContext::default().with_session_config(self.context.session_config().clone());
        let rows = operator.execute(self.partition, Arc::new(context.with_runtime(runtime.build_arc()?)))?;
        // Whoever reads the rows may keep the stream long after its end.
        let next = |(mut rows, pool): (SendableRecordBatchStream, Arc<Pool>)| async {
            Ok(rows.try_next().await?.map(|batch| (batch, (rows, pool))))
        };
        Ok(stream::try_unfold((rows, pool), next).boxed())
    }

    /// The plan above may count on the order that the operator would have given, and on a `limit` that it had taken on.
    fn as_promised(&self, rows: Rows) -> Result<Rows> {
        let promised = self.plan.properties();
        let unordered = PlanProperties::new(
            EquivalenceProperties::new(self.plan.schema()),
            Partitioning::UnknownPartitioning(1),
            promised.emission_type,
            promised.boundedness,
        );
        let mut plan = feed(Arc::new(unordered), rows);
        if let Some(order) = promised.output_ordering() {
            plan = Arc::new(SortExec::new(order.clone(), plan));
        }
        if let Some(limit) = self.plan.operator.fetch() {
            plan = Arc::new(LocalLimitExec::new(plan, limit));
        }
        Ok(plan.execute(0, self.context.clone())?.boxed())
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
