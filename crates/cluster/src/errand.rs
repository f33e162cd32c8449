//! The node by which a task calls Tidegate's own code on one part of its inputs.
//!
//! Invariant: if an input fails, so does the errand, and with the input's own error, by which Ballista knows to
//! compute a lost part again.

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::{RecordBatchReceiverStream, RecordBatchStreamAdapter};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::StreamExt;
use parking_lot::Mutex;
use tidegate_core::{Cancel, Cancelled, Column, Zone};
use tidegate_run::Error;
use tidegate_run::engine::Batches;
use tidegate_run::remote::Post;
use tidegate_sql::{DataFusion, localise};
use tokio::runtime::Handle;
use tokio::sync::mpsc::Sender;

use crate::failure::seal;

#[derive(Clone)]
pub(crate) struct Errand {
    pub order: Arc<str>,
    pub columns: Vec<Column>,
    pub zone: Zone,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
}

/// Stops the work when its task is dropped, as it is when the job is cancelled.
struct Leash(Cancel);

impl Errand {
    pub fn new(
        sql: &DataFusion,
        zone: Zone,
        order: &str,
        columns: Vec<Column>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Self {
        Self { order: order.into(), properties: properties(sql.schema(&columns), &inputs), columns, zone, inputs }
    }
}

fn properties(schema: SchemaRef, inputs: &[Arc<dyn ExecutionPlan>]) -> Arc<PlanProperties> {
    let parts = inputs.first().map_or(0, |input| input.properties().partitioning.partition_count());
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        Partitioning::UnknownPartitioning(parts),
        EmissionType::Final,
        Boundedness::Bounded,
    ))
}

impl ExecutionPlan for Errand {
    fn execute(&self, part: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let post = context.session_config().get_extension::<Post>();
        let post = post.ok_or_else(|| internal_datafusion_err!("an errand needs an executor of Tidegate's"))?;
        let mut results = RecordBatchReceiverStream::builder(self.schema(), 2);
        let (sender, broken) = (results.tx(), Arc::new(Mutex::new(None)));
        let pull = |input: &Arc<dyn ExecutionPlan>| {
            Ok(pulled(input.execute(part, context.clone())?, sender.clone(), broken.clone()))
        };
        let inputs = self.inputs.iter().map(pull).collect::<Result<Vec<_>>>()?;
        let (order, schema, zone, cancel) = (self.order.clone(), self.schema(), self.zone, Cancel::default());
        let leash = Leash(cancel.clone());
        results.spawn_blocking(move || {
            let give = |batch: RecordBatch| {
                sender.blocking_send(Ok(localise(&batch, &schema)?)).map_err(|_| Error::from(Cancelled::Interrupted))
            };
            // A part is one slot's work. In a shared pool, errands that wait for others could hold every thread.
            let pool = rayon::ThreadPoolBuilder::new().num_threads(1).stack_size(crate::STACK).build();
            let outcome = pool.map_err(Error::compute).and_then(|pool| {
                pool.install(|| post.perform(&order, inputs, &DataFusion::new(zone, post.memory()), cancel, &give))
            });
            broken.lock().take().map_or(outcome.map_err(seal), Err)
        });
        let results = results.build().inspect(move |_| {
            let _held = &leash;
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), results)))
    }

    fn name(&self) -> &str {
        "Errand"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    /// Its inputs have been cut alike, and must stay so.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self { properties: properties(self.schema(), &inputs), inputs, ..Self::clone(&self) }))
    }
}

/// The stream for code that waits. It ends early once nobody wants the results, and leaves its error in `broken`.
fn pulled(
    stream: SendableRecordBatchStream,
    results: Sender<Result<RecordBatch>>,
    broken: Arc<Mutex<Option<DataFusionError>>>,
) -> Batches {
    let (runtime, mut stream) = (Handle::current(), Some(stream));
    Box::new(std::iter::from_fn(move || {
        // Taken, so that it is never polled after its end or an error.
        let mut open = stream.take()?;
        let next = runtime.block_on(async {
            tokio::select! {
                batch = open.next() => batch,
                () = results.closed() => Some(Err(seal(Cancelled::Interrupted.into()))),
            }
        })?;
        stream = next.is_ok().then_some(open);
        Some(next.map_err(|error| {
            broken.lock().get_or_insert(error);
            Cancelled::Interrupted.into()
        }))
    }))
}

impl Drop for Leash {
    fn drop(&mut self) {
        self.0.interrupt();
    }
}

/// Without the order, which may hold values from the environment.
impl fmt::Debug for Errand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl DisplayAs for Errand {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
