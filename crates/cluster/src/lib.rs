//! Runs a table's work on a Ballista cluster, and starts the processes of one.
//!
//! The client plans, as it does for a local run. Ballista cuts the plan into stages and schedules them, and what is not
//! SQL, such as the intake, runs inside its tasks as an errand.

mod client;
mod codec;
mod errand;
pub mod executor;
mod failure;
mod label;
mod plan;
pub mod scheduler;
mod stages;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use tidegate_core::{Cancel, Column, Memory};
use tidegate_project::Endpoint;
use tidegate_project::sql::TableName;
use tidegate_run::Result;
use tidegate_run::engine::{Batches, Bindings, Cluster, Counts, Engine, Flow, Formula, Plan, Table};
use tidegate_run::remote::Site;

use crate::client::Client;
use crate::codec::Codec;

/// The most that one message may hold. A plan names every file that it reads.
const MESSAGE_BYTES: u32 = 1 << 30;
/// Planning SQL, and encoding a plan, recurse once for each operator in a chain.
const STACK: usize = 256 << 20;

/// An engine with a cluster beside it. Nothing is connected until there is work for the cluster.
pub struct Ballista {
    local: Box<dyn Engine>,
    client: Client,
    codec: Codec,
}

impl Ballista {
    pub fn new(local: Box<dyn Engine>, scheduler: Endpoint, memory: &Memory) -> Self {
        Self { local, client: Client::new(scheduler), codec: Codec::new(memory) }
    }
}

impl Cluster for Ballista {
    fn run(&self, site: &Site, flow: &Flow, parts: usize, cancel: &Cancel) -> Result<Option<Vec<Batches>>> {
        let planner = plan::Planner::new(self.codec.sql(site.zone), site, parts)?;
        let Some(plan) = planner.plan(flow)? else { return Ok(None) };
        let Some(job) = stages::rehearse(plan, &planner.state, &self.codec) else { return Ok(None) };
        self.client.run(job, planner.state.config(), cancel).map(Some)
    }
}

impl Engine for Ballista {
    fn cluster(&self) -> Option<&dyn Cluster> {
        Some(self)
    }

    fn shared(&self) -> Arc<dyn Engine> {
        self.local.shared()
    }

    fn plan(&self, query: &str, tables: BTreeMap<TableName, Table>, bindings: &Bindings) -> Result<Box<dyn Plan>> {
        self.local.plan(query, tables, bindings)
    }

    fn formula(&self, sql: &str, columns: &[Column], bindings: &Bindings) -> Result<Box<dyn Formula>> {
        self.local.formula(sql, columns, bindings)
    }

    fn measure(
        &self,
        sql: &[&str],
        table: Table,
        counts: Counts,
        bindings: &Bindings,
        cancel: &Cancel,
    ) -> Result<Vec<ArrayRef>> {
        self.local.measure(sql, table, counts, bindings, cancel)
    }
}

fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK).enable_all().build()
}
