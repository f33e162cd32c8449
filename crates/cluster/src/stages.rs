//! Makes a plan one that Ballista can cut into stages without changing its result, and proves that it can.
//!
//! Invariant: no node relies on the order of rows that have crossed a shuffle, nor on what another task has seen.

use std::sync::Arc;

use ballista_core::JobId;
use ballista_scheduler::planner::{DefaultDistributedPlanner, DistributedPlanner};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{JoinType, Result};
use datafusion::execution::SessionState;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec, PartitionMode, SortMergeJoinExec};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::statistics::StatisticsContext;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, Partitioning, StatisticsArgs, replace_children_if_necessary,
};
use datafusion_proto::physical_plan::AsExecutionPlan;
use datafusion_proto::protobuf::PhysicalPlanNode;

use crate::codec::Codec;

type Node = Arc<dyn ExecutionPlan>;

/// A side of a join with no more rows than this is sent whole to every task, which saves shuffling the other.
const BROADCAST_ROWS: usize = 100_000;

pub(crate) struct Job {
    pub plan: Vec<u8>,
    /// Of its result.
    pub parts: usize,
}

#[derive(Debug)]
struct Rule(&'static str, fn(&Node) -> Result<Option<Node>>);

/// DataFusion's own, without those that Tidegate adds for one machine.
pub(crate) fn rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    let selection = rules.iter().position(|rule| rule.name() == "join_selection").map_or(0, |place| place + 1);
    rules.insert(selection, Arc::new(Rule("broadcast", broadcast)));
    rules.push(Arc::new(Rule("stand_alone", stand_alone)));
    rules
}

/// Goes through all that the scheduler and the executors will do to the plan. None if any of it fails or is unsound.
pub(crate) fn rehearse(plan: Node, state: &SessionState, codec: &Codec) -> Option<Job> {
    let send = |plan: Node| {
        let mut bytes = Vec::new();
        PhysicalPlanNode::try_from_physical_plan(plan, codec)?.try_encode(&mut bytes)?;
        let received = PhysicalPlanNode::try_decode(&bytes)?.try_into_physical_plan(&state.task_ctx(), codec)?;
        Result::<_>::Ok((bytes, received))
    };
    // Such a join decides each row by all the rows of its other side.
    let is_aware = |node: &Node| node.downcast_ref::<HashJoinExec>().is_some_and(|join| join.null_aware);
    if has(&plan, is_aware) || has(&plan, shuffles_by_call) || has(&plan, loses_window) {
        return None;
    }
    let (plan, received) = send(plan).ok()?;
    let job: JobId = String::new().into();
    let stages = DefaultDistributedPlanner::new().plan_query_stages(&job, received, state.config_options()).ok()?;
    // Neither is in our plans, so they show that Ballista has cut rows anew, in a way that a task cannot do alone.
    let is_replanned = |node: &Node| {
        node.is::<RepartitionExec>()
            || node.downcast_ref::<HashJoinExec>().is_some_and(|join| join.mode != PartitionMode::CollectLeft)
    };
    let mut parts = 0;
    for body in stages.iter().flat_map(|stage| stage.children()) {
        send(body.clone()).ok().filter(|_| !has(body, is_replanned) && !has(body, loses_window))?;
        parts = body.output_partitioning().partition_count();
    }
    Some(Job { plan, parts })
}

/// Ballista sends the keys of a shuffle without our codec, so a function in one could arrive as another.
fn shuffles_by_call(node: &Node) -> bool {
    let Some(Partitioning::Hash(keys, _)) = node.downcast_ref::<RepartitionExec>().map(RepartitionExec::partitioning)
    else {
        return false;
    };
    keys.iter().any(|key| key.exists(|part| Ok(part.downcast_ref::<ScalarFunctionExpr>().is_some())).unwrap_or(true))
}

/// DataFusion sends a window's call without its `filter`, its `ignore nulls`, or the fact that it runs backwards over rows
/// sorted for another. Only its debug text tells all three.
fn loses_window(node: &Node) -> bool {
    let bounded = node.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    let calls = bounded.or(node.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr));
    calls.map(|calls| format!("{calls:?}")).is_some_and(|text| {
        ["filter: Some(", "ignore_nulls: true", "is_reversed: true"].iter().any(|lost| text.contains(lost))
    })
}

fn has(plan: &Node, test: impl Fn(&Node) -> bool) -> bool {
    plan.exists(|node| Ok(test(node))).unwrap_or(true)
}

/// Whether each row of a join's result comes from one row of its right side, so that tasks can share those out.
fn follows_right(kind: JoinType) -> bool {
    matches!(kind, JoinType::Inner | JoinType::Right | JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark)
}

/// Joins are planned as merges, which spill. One with a small side is better as a hash join.
fn broadcast(node: &Node) -> Result<Option<Node>> {
    let Some(merge) = node.downcast_ref::<SortMergeJoinExec>() else { return Ok(None) };
    let (kind, mode) = (merge.join_type(), PartitionMode::CollectLeft);
    let (left, right, on) = (merge.left().clone(), merge.right().clone(), merge.on().to_vec());
    let join = HashJoinExec::try_new(
        left,
        right,
        on,
        merge.filter().clone(),
        &kind,
        None,
        mode,
        merge.null_equality(),
        false,
    )?;
    Ok(if follows_right(kind) && is_small(merge.left()) {
        Some(Arc::new(join))
    } else if kind.supports_swap() && follows_right(kind.swap()) && is_small(merge.right()) {
        Some(join.swap_inputs(mode)?)
    } else {
        None
    })
}

/// By all the rows that it reads, since an estimate of those that it keeps can be far out.
fn is_small(plan: &Node) -> bool {
    let rows = StatisticsContext::new().compute(&**plan, &StatisticsArgs::new());
    rows.is_ok_and(|known| known.num_rows.get_value().is_some_and(|rows| (1..=BROADCAST_ROWS).contains(rows)))
        && plan.children().into_iter().all(is_small)
}

fn stand_alone(node: &Node) -> Result<Option<Node>> {
    // The scheduler forgets that a stage's parts are in order, and may then plan a merge of them away.
    if let Some(merge) = node.downcast_ref::<SortPreservingMergeExec>() {
        let sort = merge.input().downcast_ref::<SortExec>().filter(|sort| sort.fetch().is_none());
        let all = Arc::new(CoalescePartitionsExec::new(sort.map_or(merge.input(), SortExec::input).clone()));
        return Ok(Some(Arc::new(SortExec::new(merge.expr().clone(), all).with_fetch(merge.fetch()))));
    }
    if let Some((shuffle, order)) = node.downcast_ref::<RepartitionExec>().zip(node.output_ordering()) {
        let shuffle = Arc::new(RepartitionExec::try_new(shuffle.input().clone(), shuffle.partitioning().clone())?);
        return Ok(Some(Arc::new(SortExec::new(order.clone(), shuffle).with_preserve_partitioning(true))));
    }
    // Only a task that has seen the whole right side can tell that a left row has no partner.
    match node.downcast_ref::<NestedLoopJoinExec>().filter(|join| !follows_right(*join.join_type())) {
        Some(join) => {
            let whole = RepartitionExec::try_new(join.right().clone(), Partitioning::Hash(vec![lit(0)], 1))?;
            replace_children_if_necessary(node.clone(), vec![join.left().clone(), Arc::new(whole)]).map(Some)
        }
        None => Ok(None),
    }
}

impl PhysicalOptimizerRule for Rule {
    fn optimize(&self, plan: Node, _: &ConfigOptions) -> Result<Node> {
        Ok(plan.transform_up(|node| Ok(self.1(&node)?.map_or(Transformed::no(node), Transformed::yes)))?.data)
    }

    fn name(&self) -> &str {
        self.0
    }

    fn schema_check(&self) -> bool {
        true
    }
}
