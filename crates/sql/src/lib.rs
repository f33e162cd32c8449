//! Plans and runs SQL on DataFusion, with safe arithmetic and sums that do not depend on the order of addition.
//!
//! Invariant: SQL can reach the tables that it is handed and nothing else. There is no catalog to find more in.

mod aggregate;
mod ahead;
mod arithmetic;
mod cautions;
mod dates;
mod error;
mod formula;
mod guard;
mod leaders;
mod lineage;
mod membership;
mod memory;
mod parsed;
mod plan;
mod portable;
mod reach;
mod rewrite;
mod row_wise;
mod scope;
mod session;
mod stream;
mod substitute;
mod table;
mod unordered;
mod zone;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use arrow::array::ArrayRef;
use tidegate_core::{Cancel, Column, Memory, Zone};
use tidegate_project::sql::{TableName, parse_query};
use tidegate_run::engine::{Bindings, Counts, Engine, Formula, Plan, Table, measuring};
use tidegate_run::{Error, Result};

pub use crate::error::{computing, explain, explain_borrowed};
use crate::plan::QueryPlan;
pub use crate::portable::provided;
use crate::session::Session;
pub use crate::session::localise;

/// DataFusion is started on first use, so a run with nothing to do never pays for it.
pub struct DataFusion {
    zone: Zone,
    memory: Memory,
    session: OnceLock<Arc<Session>>,
}

impl DataFusion {
    pub fn new(zone: Zone, memory: &Memory) -> Self {
        Self { zone, memory: memory.clone(), session: OnceLock::new() }
    }

    fn session(&self) -> &Arc<Session> {
        self.session.get_or_init(|| Arc::new(Session::new(self.zone, &self.memory)))
    }

    /// The names of the aggregate functions, and of the functions whose value can change from run to run.
    pub fn special_functions(&self) -> (Vec<String>, Vec<String>) {
        let state = &self.session().serial;
        let changing = state.scalar_functions().iter().filter(|(_, function)| scope::is_changing(function));
        (state.aggregate_functions().keys().cloned().collect(), changing.map(|(name, _)| name.clone()).collect())
    }
}

impl Engine for DataFusion {
    fn shared(&self) -> Arc<dyn Engine> {
        Arc::new(Self { zone: self.zone, memory: self.memory.clone(), session: self.session().clone().into() })
    }

    fn plan(&self, query: &str, tables: BTreeMap<TableName, Table>, bindings: &Bindings) -> Result<Box<dyn Plan>> {
        Ok(Box::new(QueryPlan::new(self.session(), parse_query(query)?, tables, bindings, None)?))
    }

    fn formula(&self, sql: &str, columns: &[Column], bindings: &Bindings) -> Result<Box<dyn Formula>> {
        Ok(Box::new(formula::compile(self.session(), sql, columns, bindings)?))
    }

    fn measure(
        &self,
        sql: &[&str],
        table: Table,
        counts: Counts,
        bindings: &Bindings,
        cancel: &Cancel,
    ) -> Result<Vec<ArrayRef>> {
        let (query, tables) = (parse_query(&measuring(sql))?, [(TableName::published("batch"), table)]);
        let bindings = Bindings { is_question: true, ..bindings.clone() };
        let plan = QueryPlan::new(self.session(), query, tables.into(), &bindings, Some(counts))?;
        let rows = plan.run(None, cancel)?.find(|batch| batch.as_ref().map_or(true, |batch| batch.num_rows() > 0));
        Ok(rows.ok_or_else(|| Error::compute("an aggregate gave no row"))??.columns()[..sql.len()].to_vec())
    }
}
