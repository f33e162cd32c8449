//! A flow as a physical plan. Its SQL is read, rewritten and optimised by the same code as in a local run.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use ballista_core::config::BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES;
use ballista_core::extension::SessionConfigExt;
use ballista_core::optimizer::with_ballista_optimizer_rules;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::TableType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use tidegate_core::Zone;
use tidegate_run::engine::{Data, Flow, Query};
use tidegate_run::remote::Site;
use tidegate_run::{Error, Result};
use tidegate_sql::{DataFusion, explain};

use crate::errand::Errand;
use crate::{label, stages};

type Node = Arc<dyn ExecutionPlan>;

pub(crate) struct Planner {
    pub state: SessionState,
    sql: Arc<DataFusion>,
    zone: Zone,
}

/// A flow as a table that a query can name.
#[derive(Debug)]
struct Planned(Node);

impl Planner {
    pub fn new(sql: Arc<DataFusion>, site: &Site, parts: usize) -> Result<Self> {
        let local = sql.state();
        // Which joins are broadcast is settled here, where their neighbours can be planned to suit.
        let config = (local.config().clone().upgrade_for_ballista().with_target_partitions(parts.max(2)))
            .set_u64(BALLISTA_BROADCAST_JOIN_THRESHOLD_BYTES, i64::MAX as u64);
        let state = SessionStateBuilder::new_from_existing(local.clone())
            .with_config(label::write(config, site)?)
            .with_optimizer_rules(with_ballista_optimizer_rules(local.optimizers()))
            .with_physical_optimizer_rules(stages::rules())
            .build();
        Ok(Self { state, sql, zone: site.zone })
    }

    /// None if it has a query that must not be cut into stages.
    pub fn plan(&self, flow: &Flow) -> Result<Option<Node>> {
        Ok(Some(match flow {
            Flow::Query(query) => return self.query(query),
            Flow::Shares(shares) => {
                let schema = shares.first().map(RecordBatch::schema).ok_or_else(|| Error::compute("no shares"))?;
                let parts: Vec<_> = shares.iter().map(|share| vec![share.clone()]).collect();
                MemorySourceConfig::try_new_exec(&parts, schema, None).map_err(explain)?
            }
            Flow::Hashed { input, by } => {
                let Some(input) = self.plan(input)? else { return Ok(None) };
                let keys = by.iter().map(|name| col(name, &input.schema())).collect::<Result<_, _>>();
                let parts = Partitioning::Hash(keys.map_err(explain)?, self.state.config().target_partitions());
                Arc::new(RepartitionExec::try_new(input, parts).map_err(explain)?)
            }
            Flow::Errand { order, columns, inputs } => {
                let inputs = inputs.iter().map(|input| self.plan(input)).collect::<Result<Option<_>>>()?;
                let Some(inputs) = inputs else { return Ok(None) };
                Arc::new(Errand::new(&self.sql, self.zone, order, columns.clone(), inputs))
            }
        }))
    }

    fn query(&self, query: &Query) -> Result<Option<Node>> {
        let mut query = query.clone();
        for table in query.tables.values_mut() {
            if let Data::Flow(flow) = &table.data {
                let Some(plan) = self.plan(flow)? else { return Ok(None) };
                table.data = tidegate_sql::provided(Arc::new(Planned(plan)));
            }
        }
        let plan = self.sql.read(query)?;
        if has_open_subquery(&plan) {
            return Ok(None);
        }
        // What only the cluster's way of planning cannot do is left to a local plan, which also words any error.
        let physical = async {
            let plan = self.sql.optimise(&self.state, &plan)?.transform_up(with_plain_keys)?.data;
            DefaultPhysicalPlanner::default().create_physical_plan(&plan, &self.state).await
        };
        Ok(tokio::runtime::Builder::new_current_thread().build().map_err(Error::compute)?.block_on(physical).ok())
    }
}

/// Computes what a window is partitioned by beforehand, so that its rows are shuffled by columns, as a join's are.
fn with_plain_keys(plan: LogicalPlan) -> datafusion::common::Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Window(window) = &plan else { return Ok(Transformed::no(plan)) };
    let (mut keys, mut calls) = (Vec::<Expr>::new(), Vec::new());
    let name = |place: usize| format!("__tidegate_key_{place}");
    for call in &window.window_expr {
        let mut plain = call.clone().unalias_nested().data;
        if let Expr::WindowFunction(function) = &mut plain {
            for key in function.params.partition_by.iter_mut().filter(|key| !matches!(key, Expr::Column(_))) {
                let place = keys.iter().position(|known| *known == *key).unwrap_or(keys.len());
                let computed = std::mem::replace(key, ident(name(place)));
                keys.extend((place == keys.len()).then_some(computed));
            }
        }
        calls.push(plain.alias(call.schema_name().to_string()));
    }
    if keys.is_empty() {
        return Ok(Transformed::no(plan));
    }
    let keys = keys.into_iter().enumerate().map(|(place, key)| key.alias(name(place)));
    let before = window.input.schema().columns().into_iter().map(Expr::Column).chain(keys);
    let after = window.schema.columns().into_iter().map(Expr::Column);
    let keyed = LogicalPlanBuilder::new_from_arc(window.input.clone()).project(before)?;
    keyed.window(calls)?.project(after)?.build().map(Transformed::yes)
}

/// Across stages a subquery becomes a join, which would repeat rows where a second value should be an error.
fn has_open_subquery(plan: &LogicalPlan) -> bool {
    let is_open = |part: &Expr| {
        Ok(matches!(part, Expr::ScalarSubquery(inner)
            if inner.outer_ref_columns.is_empty() && inner.subquery.max_rows().is_none_or(|rows| rows > 1)))
    };
    let mut found = false;
    let _ = plan.apply_with_subqueries(|node| {
        found |= node.expressions().iter().any(|expression| expression.exists(is_open).unwrap_or(true));
        Ok(TreeNodeRecursion::Continue)
    });
    found
}

#[async_trait]
impl TableProvider for Planned {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Node> {
        let (Some(places), schema) = (projection, self.schema()) else { return Ok(self.0.clone()) };
        let column = |place: &usize| {
            let name = schema.field(*place).name();
            Ok((col(name, &schema)?, name.clone()))
        };
        let columns = places.iter().map(column).collect::<datafusion::common::Result<Vec<_>>>()?;
        Ok(Arc::new(ProjectionExec::try_new(columns, self.0.clone())?))
    }
}
