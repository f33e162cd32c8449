//! An engine in whose formulas `$as_of` is the moment of each use, since a server outlives any one moment.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use tidegate_core::{Cancel, Clock, Column, Type};
use tidegate_project::Line;
use tidegate_project::sql::{Expression, Sql, TableName};

use crate::Result;
use crate::engine::{Bindings, Counts, Engine, Formula, Plan, Table};

#[derive(Clone)]
pub(super) struct Present {
    pub engine: Arc<dyn Engine>,
    pub clock: Clock,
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

pub(super) fn uses_time(sql: &Sql) -> bool {
    ["as_of", "today"].iter().any(|name| sql.variables.contains_key(*name))
}
