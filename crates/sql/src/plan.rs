//! A query, planned once and run once or for each slice.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast;
use parking_lot::Mutex;
use tidegate_core::{Cancel, Column, Instant, Type, Zone, columns_of};
use tidegate_project::Problem;
use tidegate_project::sql::TableName;
use tidegate_run::Result;
use tidegate_run::engine::{Batches, Bindings, Counts, Plan, RowStep, Table};

use crate::error::explain;
use crate::rewrite::rewrite;
use crate::scope::Scope;
use crate::session::Session;
use crate::table::Hands;
use crate::{ahead, cautions, lineage, reach, table};

/// Inputs with fewer rows than this are read by one thread.
const PARALLEL_ROWS: u64 = 100_000;

pub(crate) struct QueryPlan {
    session: Arc<Session>,
    /// As written, with `$start` and `$end` still open.
    plan: LogicalPlan,
    /// The same with its filters pushed down to the scans, if that can be done.
    optimised: OnceLock<Option<LogicalPlan>>,
    columns: Vec<Column>,
    is_large: bool,
    /// By the start of their slice.
    ahead: Mutex<BTreeMap<Instant, Hands>>,
    most_slices: AtomicUsize,
}

impl QueryPlan {
    pub fn new(
        session: &Arc<Session>,
        mut query: ast::Query,
        tables: BTreeMap<TableName, Table>,
        bindings: &Bindings,
        counts: Option<Counts>,
    ) -> Result<Self> {
        rewrite(&mut query, bindings, session.zone, counts)?;
        // Checks run side by side, and sharing out their rows would copy every value that a quantile keeps.
        let is_large = counts.is_none() && tables.values().map(|table| table.rows).sum::<u64>() >= PARALLEL_ROWS;
        let tables = tables
            .into_iter()
            .map(|(name, found)| Ok((name.clone(), table::source(session, &name, found)?)))
            .collect::<Result<_>>()?;
        let scope = Scope { session, tables, may_change: bindings.is_question };
        let statement = ast::Statement::Query(Box::new(query));
        let plan = SqlToRel::new(&scope)
            .sql_statement_to_plan_with_context(statement, &mut scope.parameters())
            .map_err(explain)?;
        // Only after coercion are the types of a `union` or a `case` what they will be when it runs.
        let typed = session
            .serial
            .analyzer()
            .execute_and_check(plan.clone(), session.serial.config_options(), |_, _| {})
            .map_err(explain)?;
        if session.zone != Zone::UTC && crate::zone::is_lost(&typed) {
            let hint = "write `cast(… as timestamp)` around the date, which makes it local midnight".to_owned();
            return Err(Problem::new("a date and a timestamp are mixed here").hint(hint).into());
        }
        let fields = typed.schema().fields();
        let columns = match columns_of(fields) {
            Err(_) if bindings.is_question => fields
                .iter()
                .map(|field| Column::new(field.name(), Type::of(field.data_type()).unwrap_or(Type::Text)))
                .collect(),
            other => other.map_err(|error| {
                Problem::new(error.to_string())
                    .hint("`extract(epoch from …)` gives a length of time in seconds".to_owned())
            })?,
        };
        Ok(Self {
            session: session.clone(),
            plan,
            optimised: OnceLock::new(),
            columns,
            is_large,
            ahead: Mutex::default(),
            most_slices: 0.into(),
        })
    }

    /// With `$start` and `$end` filled in.
    pub fn bound(&self, slice: Option<Range<Instant>>) -> Result<LogicalPlan> {
        let Some(Range { start, end }) = slice else { return Ok(self.plan.clone()) };
        let instant =
            |at: Instant| ScalarValue::TimestampMicrosecond(Some(at.0), Some(self.session.zone.name().into()));
        self.plan.clone().with_param_values(vec![instant(start), instant(end)]).map_err(explain)
    }

    fn optimised(&self) -> Option<&LogicalPlan> {
        self.optimised.get_or_init(|| self.session.serial.optimize(&self.plan).ok()).as_ref()
    }
}

impl Plan for QueryPlan {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn lineage(&self) -> Vec<BTreeSet<(String, String)>> {
        lineage::origins(&self.plan)
    }

    fn cautions(&self) -> Vec<String> {
        cautions::of(&self.plan)
    }

    fn run(&self, slice: Option<Range<Instant>>, cancel: &Cancel) -> Result<Batches> {
        let session = &self.session;
        // Slices run side by side, each on one thread.
        let mut state = if self.is_large && slice.is_none() { session.parallel() } else { &session.serial }.clone();
        if let Some(hands) = slice.as_ref().and_then(|slice| self.ahead.lock().remove(&slice.start)) {
            state.config_mut().set_extension(Arc::new(hands));
        }
        session.execute(state, &self.bound(slice)?, cancel)
    }

    fn read_ahead(&self, slices: &[Range<Instant>], cancel: &Cancel) -> usize {
        let Some(plan) = self.optimised() else { return slices.len() };
        let most = self.most_slices.fetch_max(slices.len(), Relaxed).max(slices.len());
        let (count, hands) = ahead::read(&self.session, plan, slices, most, cancel);
        *self.ahead.lock() = hands;
        count
    }

    fn reads(&self, table: &TableName) -> Result<Vec<Column>> {
        Ok(reach::columns(self.optimised().unwrap_or(&self.plan), table))
    }

    fn reached(&self, table: &TableName, rows: &[RecordBatch], slices: &[Range<Instant>]) -> Result<Vec<bool>> {
        Ok(reach::slices(&self.session, self.optimised().unwrap_or(&self.plan), table, rows, slices))
    }

    fn row_wise(&self) -> Option<Vec<RowStep>> {
        crate::row_wise::steps(&self.session, &self.plan).map(|(steps, _)| steps)
    }
}
