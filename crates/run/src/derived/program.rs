//! One version of a step's code, SQL or Python, ready to run: today's, or that which built an old partition.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use serde_json::json;
use tidegate_core::{Calendar, Column, Digest, Instant, Type};
use tidegate_project::sql::{Expression, Query, Sql, TableName};
use tidegate_project::{Function, Line, Step};
use tidegate_store::{Code, select};

use crate::engine::{Batches, Bindings, Plan};
use crate::job::{Job, need_time};
use crate::private::Lineage;
use crate::python::{self, Returned};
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
        results: Mutex<BTreeMap<Option<Instant>, Returned>>,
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
            },
        };
        Ok(Self { step, drop, bindings, body })
    }

    /// Does whatever must be done for these slices before the columns can be told.
    pub fn prepare(&mut self, job: &Job, wanted: Vec<Option<Range<Instant>>>) -> Result<()> {
        let Body::Python { function, slices, results } = &mut self.body else { return Ok(()) };
        let names: Vec<String> = function.script.parameters.iter().map(|name| name.to_lowercase()).collect();
        let whole = |name: &String| {
            (!slices.contains_key(name) && !wanted.is_empty()).then(|| python::input(job, name)).transpose()
        };
        let whole = names.iter().map(whole).collect::<Result<Vec<_>>>()?;
        let (all, mut read): (Vec<_>, _) = (wanted.iter().flatten().cloned().collect(), vec![0; slices.len()]);
        for (place, slice) in wanted.into_iter().enumerate() {
            for (plan, read) in slices.values().zip(&mut read).filter(|(_, read)| **read == place) {
                *read += plan.read_ahead(&all[place..], &job.cancel);
            }
            let input = |(name, whole): (&String, &Option<tidegate_python::Frame>)| match whole {
                Some(frame) => {
                    Ok(tidegate_python::Frame { schema: frame.schema.clone(), batches: frame.batches.clone() })
                }
                None => {
                    let ledger = job.store.ledger(name)?;
                    let rows = slices[name]
                        .run(slice.clone(), &job.cancel)?
                        .map(|batch| Ok(select(&batch?, &ledger.columns)?));
                    python::in_key_order(&ledger, rows.collect::<Result<_>>()?)
                }
            };
            let (inputs, start) = (
                names.iter().zip(&whole).map(input).collect::<Result<Vec<_>>>()?,
                slice.as_ref().map(|slice| slice.start),
            );
            let returned = python::call(job, function, &inputs, &python::context(job, &self.bindings, slice, 1));
            let place = |error: Error| match start.zip(job.asset.loading.partition.as_ref()) {
                Some((start, partition)) => error.within(format_args!(
                    "partition {}",
                    Calendar { every: partition.every, zone: job.project.zone }.label(start)
                )),
                None => error,
            };
            results.get_mut().insert(start, returned.map_err(place)?);
        }
        Ok(())
    }

    /// Of a function: those of its results so far. A column's type is that of its values, where it has any.
    pub fn columns(&self) -> Vec<Column> {
        let results = match &self.body {
            Body::Sql(plan) => return plan.columns().to_vec(),
            Body::Python { results, .. } => results.lock(),
        };
        let mut columns: Vec<(Column, bool)> = Vec::new();
        for returned in results.values() {
            let known = columns.len();
            for (place, column) in returned.columns.iter().enumerate() {
                let has_values =
                    returned.batches.iter().any(|batch| batch.column(place).logical_null_count() < batch.num_rows());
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
        let has_values = |batch: &RecordBatch| {
            batch.column_by_name(column).is_some_and(|array| array.logical_null_count() < array.len())
        };
        results.lock().values().any(|returned| returned.batches.iter().any(has_values))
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
                let rows: Vec<RecordBatch> =
                    results.lock().values().flat_map(|returned| returned.batches.clone()).collect();
                python::lineage(job, function, &self.columns(), &rows)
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
            Body::Python { results, .. } => {
                let batches = results
                    .lock()
                    .remove(&slice.map(|slice| slice.start))
                    .map(|returned| returned.batches)
                    .unwrap_or_default();
                // A frame often comes back as one batch, which could not be shared among threads.
                let cut = |batch: RecordBatch| {
                    (0..batch.num_rows())
                        .step_by(1 << 16)
                        .map(move |start| Ok(batch.slice(start, (batch.num_rows() - start).min(1 << 16))))
                };
                Ok(Box::new(batches.into_iter().flat_map(cut)))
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
