//! DataFusion, set up once for a project.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::record_batch::{RecordBatch, RecordBatchOptions};
use datafusion::execution::session_state::SessionStateBuilder;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::logical_expr::planner::ExprPlanner;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionConfig;
use futures::StreamExt;
use tidegate_core::{Cancel, Column, Memory, Type, Zone};
use tidegate_run::engine::Batches;
use tidegate_run::{Error, Result};
use tokio::runtime::Runtime;

use crate::error::explain;
use crate::guard::Guard;
use crate::leaders::KeepLeaders;
use crate::membership::Membership;
use crate::memory::FitInMemory;
use crate::substitute::substitute;
use crate::zone::Local;
use crate::{aggregate, arithmetic, memory};

pub(crate) struct Session {
    pub zone: Zone,
    pub memory: Memory,
    /// Splitting a small query among threads costs more than it saves, and would shuffle its rows.
    pub serial: SessionState,
    pub planners: Vec<Arc<dyn ExprPlanner>>,
    parallel: OnceLock<SessionState>,
    runtime: OnceLock<std::io::Result<Runtime>>,
}

impl Session {
    pub fn new(zone: Zone, memory: &Memory) -> Self {
        let mut config = SessionConfig::new().with_target_partitions(1).with_create_default_catalog_and_schema(false);
        let options = config.options_mut();
        options.execution.time_zone = Some(zone.name().to_owned());
        options.sql_parser.collect_spans = true;
        options.sql_parser.map_string_types_to_utf8view = false;
        // Passing rows on as unmerged states would make each of a sum's values a whole state.
        options.execution.skip_partial_aggregation_probe_ratio_threshold = 1.0;
        // The pool never refuses a merge, so a sort need not set room aside for it.
        options.execution.sort_spill_reservation_bytes = 0;
        let mut rules = PhysicalOptimizer::new().rules;
        rules.insert(0, Arc::new(KeepLeaders(memory.clone())));
        rules.insert(0, Arc::new(aggregate::AggregateOnce));
        rules.push(Arc::new(FitInMemory(memory.clone())));
        let runtime = memory::runtime(memory).expect("a runtime with no folder of its own opens nothing");
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
        let mut state = builder.with_analyzer_rule(Arc::new(Membership)).with_physical_optimizer_rules(rules).build();
        let registered = (aggregate::functions(memory)
            .try_for_each(|function| state.register_udaf(Arc::new(function)).map(drop)))
        .and_then(|()| state.register_udf(Arc::new(arithmetic::is_missing())).map(drop))
        .and_then(|()| {
            crate::parsed::functions(&state).into_iter().try_for_each(|ours| state.register_udf(ours).map(drop))
        })
        .and_then(|()| state.register_function_rewrite(Arc::new(arithmetic::Negation)))
        .and_then(|()| state.register_function_rewrite(Arc::new(Guard)))
        .and_then(|()| state.register_function_rewrite(Arc::new(Local(timestamp(zone)))));
        registered.expect("a session accepts functions");
        let ours: [Arc<dyn ExprPlanner>; 2] = [Arc::new(arithmetic::Planner), Arc::new(Guard)];
        let planners = [&ours[..], state.expr_planners()].concat();
        Self {
            zone,
            memory: memory.clone(),
            serial: state,
            planners,
            parallel: OnceLock::new(),
            runtime: OnceLock::new(),
        }
    }

    pub fn parallel(&self) -> &SessionState {
        self.parallel.get_or_init(|| {
            let mut state = self.serial.clone();
            state.config_mut().options_mut().execution.target_partitions = rayon::current_num_threads();
            state
        })
    }

    /// `state` is a copy of the serial one or of the parallel one.
    pub fn execute(self: &Arc<Self>, mut state: SessionState, plan: &LogicalPlan, cancel: &Cancel) -> Result<Batches> {
        state.mark_start_execution();
        let start = async {
            let plan = substitute(self, state.optimize(plan)?)?;
            memory::configure(state.config_mut().options_mut(), &self.memory, &plan)?;
            execute_stream(state.query_planner().create_physical_plan(&plan, &state).await?, state.task_ctx())
        };
        let mut stream = self.runtime()?.block_on(start).map_err(explain)?;
        let (session, cancel) = (self.clone(), cancel.clone());
        let mut next = move || -> Result<Option<RecordBatch>> {
            loop {
                cancel.check()?;
                if let Ok(batch) = session
                    .runtime()?
                    .block_on(async { tokio::time::timeout(Duration::from_millis(25), stream.next()).await })
                {
                    return batch.transpose().map_err(explain);
                }
            }
        };
        // A stream must not be polled after its end or an error.
        let mut is_over = false;
        Ok(Box::new(std::iter::from_fn(move || {
            let batch = if is_over { None } else { next().transpose() };
            is_over = !matches!(batch, Some(Ok(_)));
            batch
        })))
    }

    fn runtime(&self) -> Result<&Runtime> {
        let start = || {
            tokio::runtime::Builder::new_multi_thread()
                .worker_threads(rayon::current_num_threads())
                .thread_stack_size(32 << 20)
                .enable_time()
                .build()
        };
        self.runtime.get_or_init(start).as_ref().map_err(Error::compute)
    }

    /// SQL sees instants in the project's zone, which is what makes its dates local.
    pub fn timestamp(&self) -> DataType {
        timestamp(self.zone)
    }

    pub fn schema(&self, columns: &[Column]) -> SchemaRef {
        let field = |column: &Column| {
            if column.kind == Type::Timestamp {
                Field::new(&column.name, self.timestamp(), true)
            } else {
                column.field()
            }
        };
        Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()))
    }
}

fn timestamp(zone: Zone) -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some(zone.name().into()))
}

/// The batch's columns of these names, as SQL sees them.
pub fn localise(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let array = |field: &Arc<Field>| {
        arrow::compute::cast(batch.column(batch.schema_ref().index_of(field.name())?), field.data_type())
    };
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        schema.fields().iter().map(array).collect::<Result<_, _>>()?,
        &options,
    )?)
}
