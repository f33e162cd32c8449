//! Where a query keeps only the first few rows of each window, drops those that cannot be among them before the sort.
//!
//! Invariant: a row is dropped only if that many rows of its window come strictly before it. The window and its filter
//! still run on the rest, so they alone decide ties.

use std::fmt;
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::execution_plan::{EmissionType, replace_children_if_necessary};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, apply_expression_roots};
use futures::future::OptionFuture;
use futures::{StreamExt, TryStreamExt};
use tidegate_core::{Memory, bytes_of};

use crate::aggregate::numbering;
use crate::arithmetic::{as_floats, order_key};

/// Each window takes room for this many keys at most, however few rows it has.
const MOST_PLACES: u64 = 10;
/// Fewer waiting rows than this are not worth sifting again.
const SIFT_ROWS: usize = 256 * 1024;

/// It must run before sorts are put into the plan.
#[derive(Debug)]
pub(crate) struct KeepLeaders(pub Memory);

#[derive(Clone, Debug)]
struct Leaders {
    input: Arc<dyn ExecutionPlan>,
    windows: Vec<Arc<dyn PhysicalExpr>>,
    /// The first of the window's `order by`.
    order: PhysicalSortExpr,
    places: usize,
    properties: Arc<PlanProperties>,
    memory: Memory,
}

/// Rows that may still lead, each with its window and its key.
struct Waiting(RecordBatch, Vec<(usize, u64)>);

impl PhysicalOptimizerRule for KeepLeaders {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        let in_node = |node: Arc<dyn ExecutionPlan>| {
            let thinned = node.downcast_ref::<FilterExec>().and_then(|filter| {
                let mut limits = split_conjunction(filter.predicate()).into_iter().filter_map(limit);
                limits.find_map(|(column, places)| thin(filter.input(), column, places, &self.0))
            });
            Ok(match thinned {
                Some(input) => Transformed::yes(replace_children_if_necessary(node, vec![input])?),
                None => Transformed::no(node),
            })
        };
        Ok(plan.transform_up(in_node)?.data)
    }

    fn name(&self) -> &str {
        "keep_leaders"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// A column, and the small number that the condition does not let it exceed.
fn limit(condition: &Arc<dyn PhysicalExpr>) -> Option<(usize, usize)> {
    let test = condition.downcast_ref::<BinaryExpr>()?;
    let ScalarValue::UInt64(Some(bound)) = test.right().downcast_ref::<Literal>()?.value() else { return None };
    let places = match test.op() {
        Operator::Eq | Operator::LtEq => *bound,
        Operator::Lt => bound.checked_sub(1)?,
        _ => return None,
    };
    (1..=MOST_PLACES).contains(&places).then_some((test.left().downcast_ref::<Column>()?.index(), places as usize))
}

/// The plan with fewer rows going into its window, if this column is a rank and nothing else is computed there.
fn thin(
    plan: &Arc<dyn ExecutionPlan>,
    column: usize,
    places: usize,
    memory: &Memory,
) -> Option<Arc<dyn ExecutionPlan>> {
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let input =
            thin(projection.input(), projection.expr()[column].expr.downcast_ref::<Column>()?.index(), places, memory)?;
        return replace_children_if_necessary(plan.clone(), vec![input]).ok();
    }
    let node = plan.downcast_ref::<BoundedWindowAggExec>()?;
    let ([window], input) = (node.window_expr(), node.input().clone()) else { return None };
    let function = window.as_any().downcast_ref::<StandardWindowExpr>()?.get_standard_func_expr();
    let name = function.as_any().downcast_ref::<WindowUDFExpr>()?.fun().name();
    let (windows, order, schema) = (window.partition_by().to_vec(), window.order_by().first()?.clone(), input.schema());
    let is_number = |kind: DataType| kind.is_numeric() || matches!(kind, DataType::Timestamp(..) | DataType::Date32);
    // Whether a float's two zeros share a window is DataFusion's to say.
    let is_plain = |kind: DataType| !kind.is_floating() && !kind.is_nested() && !kind.is_null();
    let applies = matches!(name, "row_number" | "rank")
        && column == schema.fields().len()
        && !windows.is_empty()
        && windows.iter().all(|value| value.data_type(&schema).is_ok_and(is_plain))
        && order.expr.data_type(&schema).is_ok_and(is_number)
        && !windows.iter().chain([&order.expr]).any(datafusion::physical_expr_common::physical_expr::is_volatile);
    let leaders = applies.then(|| Leaders {
        properties: properties(&input),
        input,
        windows,
        order,
        places,
        memory: memory.clone(),
    })?;
    replace_children_if_necessary(plan.clone(), vec![Arc::new(leaders)]).ok()
}

fn properties(input: &Arc<dyn ExecutionPlan>) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::clone(input.properties()).with_emission_type(EmissionType::Final))
}

impl Leaders {
    /// A smaller key means an earlier row. Rows with the same key may still differ.
    fn keys(&self, batch: &RecordBatch) -> Result<Vec<u64>> {
        let (values, options) = (self.order.expr.evaluate(batch)?.into_array(batch.num_rows())?, self.order.options);
        let key = |value: Option<f64>| {
            let Some(value) = value else { return if options.nulls_first { 0 } else { u64::MAX } };
            let rising = order_key(if value == 0.0 { 0.0 } else { value });
            if options.descending { !rising } else { rising }
        };
        Ok(as_floats(&values)?.iter().map(key).collect())
    }

    /// The leaders of as many rows as there is room for, and the rest of the input if there may be any.
    async fn gather(
        self,
        mut input: SendableRecordBatchStream,
    ) -> Result<(Vec<RecordBatch>, Option<SendableRecordBatchStream>)> {
        let kinds = self.windows.iter().map(|value| value.data_type(&input.schema())).collect::<Result<Vec<_>>>()?;
        let (mut numbered, mut windows, places) = (numbering(kinds)?, Vec::new(), self.places);
        // For each window its smallest keys so far, in order.
        let mut best: Vec<u64> = Vec::new();
        let sift = |waiting: Vec<Waiting>, best: &[u64]| {
            let leads = |(window, key): (usize, u64)| key <= best[window * places + places - 1];
            let sift = |Waiting(batch, mut rows)| {
                let kept = BooleanArray::from(BooleanBuffer::collect_bool(rows.len(), |row| leads(rows[row])));
                rows.retain(|row| leads(*row));
                rows.shrink_to_fit();
                Ok(Waiting(filter_record_batch(&batch, &kept)?, rows))
            };
            waiting.into_iter().filter(|waiting| !waiting.1.is_empty()).map(sift).collect::<Result<Vec<_>>>()
        };
        let (mut waiting, mut count, mut sift_at) = (Vec::new(), 0, SIFT_ROWS);
        let (mut room, mut fits) = (self.memory.nothing(), true);
        while fits && let Some(batch) = input.try_next().await? {
            let width = bytes_of(&batch) / batch.num_rows().max(1) + size_of::<(usize, u64)>();
            let values = self.windows.iter().map(|value| value.evaluate(&batch)?.into_array(batch.num_rows()));
            numbered.intern(&values.collect::<Result<Vec<_>>>()?, &mut windows)?;
            best.resize(numbered.len() * places, u64::MAX);
            let rows: Vec<(usize, u64)> = windows.iter().copied().zip(self.keys(&batch)?).collect();
            for (window, mut key) in rows.iter().copied() {
                for held in &mut best[window * places..][..places] {
                    (*held, key) = (key.min(*held), key.max(*held));
                }
            }
            count += rows.len();
            waiting.push(Waiting(batch, rows));
            let needed = count * width + numbered.size() + best.capacity() * size_of::<u64>();
            fits = room.try_grow_past(needed.saturating_sub(room.bytes()), crate::memory::least(&self.memory));
            if count > sift_at {
                waiting = sift(waiting, &best)?;
                count = waiting.iter().map(|waiting| waiting.1.len()).sum();
                sift_at = 2 * count + SIFT_ROWS;
            }
        }
        Ok((sift(waiting, &best)?.into_iter().map(|waiting| waiting.0).collect(), (!fits).then_some(input)))
    }
}

impl DisplayAs for Leaders {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the first {} by {}", self.places, self.order)
    }
}

impl ExecutionPlan for Leaders {
    fn name(&self) -> &str {
        "Leaders"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.windows.iter().chain([&self.order.expr]), visit)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        let input = inputs.swap_remove(0);
        Ok(Arc::new(Self { properties: properties(&input), input, ..Self::clone(&self) }))
    }

    /// Each thread sifts its own rows, whatever their windows.
    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let leaders = self.clone();
        let next = move |input: Option<_>| {
            let gathered = input.map(|input| leaders.clone().gather(input));
            async { OptionFuture::from(gathered).await.transpose() }
        };
        let batches = futures::stream::try_unfold(Some(self.input.execute(partition, context)?), next);
        let batches = batches.map_ok(|batches| futures::stream::iter(batches).map(Ok)).try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
