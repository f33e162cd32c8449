//! What a cluster needs of the engine: a query as it is read and optimised here, and every function that it may call.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::execution::SessionState;
use datafusion::functions_aggregate::all_default_aggregate_functions;
use datafusion::logical_expr::{AggregateUDF, LogicalPlan, ScalarUDF};
use tidegate_core::Column;
use tidegate_project::sql::parse_query;
use tidegate_run::Result;
use tidegate_run::engine::{Data, Query};

use crate::plan::QueryPlan;
use crate::substitute::substitute;
use crate::{DataFusion, aggregate, arithmetic, dates, unordered};

/// A table that its provider reads.
pub fn provided(provider: Arc<dyn TableProvider>) -> Data {
    Data::Provided(Arc::new(provider))
}

impl DataFusion {
    pub fn state(&self) -> &SessionState {
        &self.session().serial
    }

    /// The columns as SQL sees them.
    pub fn schema(&self, columns: &[Column]) -> SchemaRef {
        self.session().schema(columns)
    }

    pub fn read(&self, Query { sql, tables, bindings, counts, slice }: Query) -> Result<LogicalPlan> {
        QueryPlan::new(self.session(), parse_query(&sql)?, tables, &bindings, counts)?.bound(slice)
    }

    pub fn optimise(&self, state: &SessionState, plan: &LogicalPlan) -> datafusion::common::Result<LogicalPlan> {
        substitute(self.session(), state.optimize(plan)?)
    }

    /// Every function of this name that a plan may hold, in an order that is the same in every process.
    pub fn scalars_named(&self, name: &str) -> Vec<Arc<ScalarUDF>> {
        let known = self.state().scalar_functions().get(name).cloned();
        let ours =
            arithmetic::operations().chain([dates::date_of(self.zone)]).chain(known.clone().map(unordered::wrap));
        known.into_iter().chain(ours.filter(|function| function.name() == name).map(Arc::new)).collect()
    }

    /// As [`Self::scalars_named`]. DataFusion's own rewrites call its own aggregates.
    pub fn aggregates_named(&self, name: &str) -> Vec<Arc<AggregateUDF>> {
        let known = self.state().aggregate_functions().get(name).cloned();
        let theirs = all_default_aggregate_functions().into_iter().filter(|function| function.name() == name);
        known.clone().into_iter().chain(known.map(aggregate::ordered)).chain(theirs).collect()
    }
}
