//! One version of a step's code, SQL or Python, ready to run: today's, or that which built an old partition.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tidegate_core::{Calendar, Column, Digest, Instant, Type};
use tidegate_overflow::Holder;
use tidegate_project::sql::{Expression, Query, Shelf, Sql, TableName};
use tidegate_project::{Function, Line, Step};
use tidegate_store::Code;

use crate::engine::{Batches, Bindings, Plan};
use crate::job::{Job, need_time};
use crate::private::Lineage;
use crate::python::{self, Kept, Returned};
use crate::{Error, Result, decide, tables};

pub(super) struct Program {
    pub step: Step,
    pub drop: Vec<(String, Sql)>,
    pub bindings: Bindings,
    body: Body,
}

enum Body {
    Sql(Box<dyn Plan>),
    Python {
        function: Function,
        /// For each input that is sliced, a query for its slice.
        slices: BTreeMap<String, Box<dyn Plan>>,
        /// A function's columns are known only from its results, so those come first, by their partition.
        results: Mutex<BTreeMap<Option<Instant>, Kept>>,
        /// A whole table need not wait, unless its values must show which of its columns are private.
        arriving: Mutex<Option<Returned>>,
    },
}

/// The step's code as it is recorded with each partition.
pub(super) fn code(job: &Job, step: &Step) -> Code {
    let (project, asset) = (job.project, job.asset);
    let variables = decide::variables(project, &asset.variables(&project.vars));
    Code {
        digest: Digest::of(&(step, &asset.loading.drop, &variables)),
        source: match step {
            Step::Sql(query) => json!(query.sql.text),
            Step::Python(function) => json!((&function.script, &function.slice)),
        },
        drop: asset.loading.drop.iter().map(|(reason, sql)| (reason.clone(), sql.text.clone())).collect(),
        variables: job.recorded_variables(),
    }
}

impl Program {
    pub fn current(job: &Job, step: &Step) -> Result<Self> {
        Self::new(job, step.clone(), job.asset.loading.drop.clone(), job.bindings.clone())
    }

    pub fn recorded(job: &Job, code: &Code) -> Result<Self> {
        let bindings = job.recorded_bindings(&code.variables)?;
        let step = match code.source.as_str() {
            Some(sql) => Step::Sql(Query::step(sql)?),
            None => {
                let (script, slice) = serde_json::from_value(code.source.clone()).map_err(Error::compute)?;
                Step::Python(Function { script: Arc::new(script), slice })
            }
        };
        let drop = code.drop.iter().map(|(reason, text)| Ok((reason.clone(), Expression::parse(text, Line(0))?.sql)));
        Self::new(job, step, drop.collect::<Result<_>>()?, bindings)
    }

    fn new(job: &Job, step: Step, drop: Vec<(String, Sql)>, bindings: Bindings) -> Result<Self> {
        let plan = |query: &Query| {
            job.engine
                .plan(&query.sql.text, tables::resolve(job.project, job.store, query, None)?, &bindings)
                .map_err(|error| job.locate(error, &query.sql))
        };
        let slice = |(table, by): (&String, &String)| {
            let by = need_time(&job.store.ledger(table)?.columns, by, "slice", table)?.name.replace('"', "\"\"");
            Ok((
                table.clone(),
                plan(&Query::step(&format!(
                    "select * from \"{table}\" where \"{by}\" >= $start and \"{by}\" < $end"
                ))?)?,
            ))
        };
        let body = match &step {
            Step::Sql(query) => Body::Sql(plan(query)?),
            Step::Python(function) => Body::Python {
                function: function.clone(),
                slices: function.slice.iter().map(slice).collect::<Result<_>>()?,
                results: Mutex::default(),
                arriving: Mutex::default(),
            },
        };
        Ok(Self { step, drop, bindings, body })
    }

    /// The code by which an executor can run it, unless it needs this machine's Python or logs.
    pub fn portable(&self) -> Option<Code> {
        let Step::Sql(query) = &self.step else { return None };
        let code = || self.drop.iter().map(|(_, sql)| sql).chain([&query.sql]);
        let used =
            self.bindings.variables.iter().filter(|(name, _)| code().any(|sql| sql.variables.contains_key(*name)));
        query.tables.iter().all(|table| table.value.shelf != Shelf::Meta).then(|| Code {
            digest: Digest::default(),
            source: json!(query.sql.text),
            drop: self.drop.iter().map(|(reason, sql)| (reason.clone(), sql.text.clone())).collect(),
            variables: used.map(|(name, value)| (name.clone(), json!(value))).collect(),
        })
    }

    /// Does whatever must be done for these slices before the columns can be told.
    pub fn prepare(&mut self, job: &Job, wanted: Vec<Option<Range<Instant>>>) -> Result<()> {
        let Body::Python { function, slices, results, arriving } = &mut self.body else { return Ok(()) };
        let holder = Holder::new(&job.project.memory);
        let (all, mut read): (Vec<_>, _) = (wanted.iter().flatten().cloned().collect(), vec![0; slices.len()]);
        for (place, slice) in wanted.into_iter().enumerate() {
            for (plan, read) in slices.values().zip(&mut read).filter(|(_, read)| **read == place) {
                *read += plan.read_ahead(&all[place..], &job.cancel);
            }
            let input = |name: &str, scans| match slices.get(name) {
                Some(plan) => python::sliced(job, name, plan.run(slice.clone(), &job.cancel)?),
                None => python::published(job, name, scans),
            };
            let start = slice.as_ref().map(|slice| slice.start);
            let returned = python::call(job, function, &python::context(job, &self.bindings, slice.clone(), 1), input);
            let place = |error: Error| match start.zip(job.asset.loading.partition.as_ref()) {
                Some((start, partition)) => error.within(format_args!(
                    "partition {}",
                    Calendar { every: partition.every, zone: job.project.zone }.label(start)
                )),
                None => error,
            };
            if start.is_none() && !crate::private::is_near(job.project, job.asset) {
                *arriving.get_mut() = Some(returned?);
            } else {
                results
                    .get_mut()
                    .insert(start, returned.and_then(|returned| Kept::new(returned, &holder)).map_err(place)?);
            }
        }
        Ok(())
    }

    /// Of a function: those of its results so far. A column's type is that of its values, where it has any.
    pub fn columns(&self) -> Vec<Column> {
        let results = match &self.body {
            Body::Sql(plan) => return plan.columns().to_vec(),
            Body::Python { results, arriving, .. } => match &*arriving.lock() {
                Some(returned) => return returned.columns.clone(),
                None => results.lock(),
            },
        };
        let mut columns: Vec<(Column, bool)> = Vec::new();
        for kept in results.values() {
            let known = columns.len();
            for (column, &has_values) in kept.columns.iter().zip(&kept.has_values) {
                match columns[..known].iter_mut().find(|(known, _)| known.name == column.name) {
                    Some(known)
                        if has_values && (!known.1 || (&known.0.kind, &column.kind) == (&Type::Int, &Type::Float)) =>
                    {
                        *known = (column.clone(), true)
                    }
                    Some(_) => {}
                    None => columns.push((column.clone(), has_values)),
                }
            }
        }
        columns.into_iter().map(|(column, _)| column).collect()
    }

    /// Whether a result shows the column's type. One that a function left empty could be of any.
    pub fn shows(&self, column: &str) -> bool {
        let Body::Python { results, .. } = &self.body else { return true };
        let shows =
            |kept: &Kept| kept.columns.iter().zip(&kept.has_values).any(|(own, has)| own.name == column && *has);
        results.lock().values().any(shows)
    }

    pub fn lineage(&self, job: &Job) -> Result<Lineage> {
        match &self.body {
            Body::Sql(plan) => Ok(plan
                .columns()
                .iter()
                .map(|column| column.name.clone())
                .zip(plan.lineage())
                .filter(|(_, origins)| !origins.is_empty())
                .collect()),
            Body::Python { function, results, .. } => {
                let columns = self.columns();
                python::lineage(job, function, &columns, &Vec::from_iter(results.lock().values()))
            }
        }
    }

    pub fn cautions(&self) -> Vec<String> {
        if let Body::Sql(plan) = &self.body { plan.cautions() } else { vec![] }
    }

    /// How many of these slices to ask for next.
    pub fn read_ahead(&self, job: &Job, slices: &[Range<Instant>]) -> usize {
        if let Body::Sql(plan) = &self.body { plan.read_ahead(slices, &job.cancel) } else { slices.len() }
    }

    pub fn rows(&self, job: &Job, slice: Option<Range<Instant>>) -> Result<Batches> {
        match &self.body {
            Body::Sql(plan) => plan.run(slice, &job.cancel),
            Body::Python { results, arriving, .. } => {
                let kept = results.lock().remove(&slice.map(|slice| slice.start));
                let kept = kept.into_iter().flat_map(|kept| kept.batches()).map(|batch| Ok(batch?));
                Ok(arriving.lock().take().map_or_else(|| Box::new(kept) as Batches, |returned| returned.batches))
            }
        }
    }

    /// The query by whose filters rows of this table reach a slice, if there is one.
    pub fn reader(&self, table: &TableName) -> Option<&dyn Plan> {
        match &self.body {
            Body::Sql(plan) => Some(&**plan),
            Body::Python { slices, .. } => slices.get(&table.name).map(|plan| &**plan),
        }
    }
}
