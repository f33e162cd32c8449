//! What stands between a table and a pushed row: its `drop` rules and its row checks.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::BooleanBuffer;
use tidegate_core::words::counted;
use tidegate_core::{Cancel, Clock, Column, Type};
use tidegate_project::sql::{Expression, TableName};
use tidegate_project::{Asset, Line};
use tidegate_store::Basis;

use crate::engine::{Bindings, Counts, Engine, Formula, Plan, Table};
use crate::gate::RowChecks;
use crate::intake::{DropRule, filter, is_true};
use crate::{Error, Result, Runner};

pub(super) struct Inlet {
    asset: String,
    drops: Vec<DropRule<'static>>,
    checks: RowChecks,
}

/// Some of a batch's rows, or what has been computed from them.
#[derive(Clone)]
pub(super) struct Kept {
    pub batch: RecordBatch,
    /// The place of each in the batch that it came from.
    pub places: Vec<usize>,
}

impl Inlet {
    pub fn new(runner: &Runner, asset: &Asset, columns: &[Column]) -> Result<Self> {
        let engine = &Present { engine: runner.engine.shared(), clock: runner.store.clock() };
        let (runner, basis) = (Runner { engine, ..runner.clone() }, Basis::default());
        let bindings = runner.bindings();
        let job = runner.job(asset, &bindings, &basis, &[], 0);
        let drops = job.drop_rules(&asset.loading.drop, columns, &bindings)?;
        Ok(Self { asset: asset.name.clone(), drops, checks: RowChecks::new(&job, columns) })
    }

    /// The rows that no rule drops.
    pub fn keep(&self, mut rows: Kept) -> Result<Kept> {
        for (reason, rule) in &self.drops {
            let holds = rule(&rows.batch).map_err(|error| error.within(format_args!("the `drop` rule `{reason}`")))?;
            rows = rows.only(!&is_true(&holds))?;
        }
        Ok(rows)
    }

    pub fn check(&self, rows: &Kept) -> Result<()> {
        let Some((check, complaint, failing)) = self.checks.broken(&rows.batch)? else { return Ok(()) };
        Err(Error::wrong(format!(
            "{} failed `{check}` of `{}`, first row {}: it refuses rows that {complaint}",
            counted(failing.len() as u64, "row"),
            self.asset,
            rows.places[failing[0]] + 1
        )))
    }
}

impl Kept {
    pub fn all(batch: &RecordBatch) -> Self {
        Self { batch: batch.clone(), places: (0..batch.num_rows()).collect() }
    }

    pub fn only(self, wanted: BooleanBuffer) -> Result<Self> {
        let places = wanted.set_indices().map(|row| self.places[row]).collect();
        Ok(Self { batch: filter(&self.batch, wanted)?, places })
    }
}

/// An engine in whose formulas `$as_of` is the moment of each use, since a server outlives any one moment.
#[derive(Clone)]
struct Present {
    engine: Arc<dyn Engine>,
    clock: Clock,
}

struct Renewed {
    present: Present,
    sql: String,
    bindings: Bindings,
    first: Box<dyn Formula>,
}

impl Engine for Present {
    fn shared(&self) -> Arc<dyn Engine> {
        Arc::new(self.clone())
    }

    fn plan(&self, query: &str, tables: BTreeMap<TableName, Table>, bindings: &Bindings) -> Result<Box<dyn Plan>> {
        self.engine.plan(query, tables, bindings)
    }

    fn formula(&self, sql: &str, columns: &[Column], bindings: &Bindings) -> Result<Box<dyn Formula>> {
        let first = self.engine.formula(sql, columns, bindings)?;
        if !uses_time(&Expression::parse(sql, Line(1))?.sql) {
            return Ok(first);
        }
        Ok(Box::new(Renewed { present: self.clone(), sql: sql.to_owned(), bindings: bindings.clone(), first }))
    }

    fn measure(
        &self,
        sql: &[&str],
        table: Table,
        counts: Counts,
        bindings: &Bindings,
        cancel: &Cancel,
    ) -> Result<Vec<ArrayRef>> {
        self.engine.measure(sql, table, counts, bindings, cancel)
    }
}

impl Formula for Renewed {
    fn columns(&self) -> &[Column] {
        self.first.columns()
    }

    fn kind(&self) -> &Type {
        self.first.kind()
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        let bindings = Bindings { as_of: self.present.clock.now(), ..self.bindings.clone() };
        self.present.engine.formula(&self.sql, self.columns(), &bindings)?.evaluate(batch)
    }
}

pub(super) fn uses_time(sql: &tidegate_project::sql::Sql) -> bool {
    ["as_of", "today"].iter().any(|name| sql.variables.contains_key(*name))
}
