//! Hands tables to a Python function, and takes its result.

use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::{SortColumn, concat_batches, lexsort_to_indices, take_record_batch};
use tidegate_core::{Column, Instant, columns_of, schema_of};
use tidegate_project::Function;
use tidegate_python::{Context, Frame};
use tidegate_store::{Holding, Ledger};

use crate::engine::Bindings;
use crate::job::Job;
use crate::private::Lineage;
use crate::{Error, Result};

/// A function's result, with the types that a table would give its columns.
pub(crate) struct Returned {
    pub columns: Vec<Column>,
    pub batches: Vec<RecordBatch>,
}

pub(crate) fn context(job: &Job, bindings: &Bindings, slice: Option<Range<Instant>>, seed: u64) -> Context {
    let vars = bindings.variables.iter().map(|(name, value)| (name.clone(), serde_json::json!(value))).collect();
    Context { as_of: slice.is_none().then_some(bindings.as_of), slice, zone: job.project.zone, vars, seed }
}

pub(crate) fn call(job: &Job, function: &Function, inputs: &[Frame], context: &Context) -> Result<Returned> {
    let (frame, libraries) = job.runner.python.call(&function.script, inputs, context, &job.cancel)?;
    *job.libraries.lock() = Some(libraries);
    Ok(Returned {
        columns: columns_of(frame.schema.fields()).map_err(|error| Error::wrong(error.to_string()))?,
        batches: frame.batches,
    })
}

/// A whole published table.
pub(crate) fn input(job: &Job, asset: &str) -> Result<Frame> {
    let ledger = job.store.ledger(asset)?;
    in_key_order(&ledger, job.store.read(&ledger.pieces(&[Holding::Table]), &ledger.columns)?)
}

/// So that code which depends on the order of its rows gives one result, however the table's files are laid out.
pub(crate) fn in_key_order(ledger: &Ledger, batches: Vec<RecordBatch>) -> Result<Frame> {
    let schema = schema_of(&ledger.columns);
    if ledger.notes.key.is_empty() {
        return Ok(Frame { schema, batches });
    }
    let rows = concat_batches(&schema, &batches)?;
    drop(batches);
    let key: Vec<SortColumn> =
        ledger.notes.key.iter().map(|name| SortColumn { values: rows[name.as_str()].clone(), options: None }).collect();
    let order = lexsort_to_indices(&key, None)?;
    Ok(Frame {
        schema,
        batches: vec![if order.values().is_sorted() { rows } else { take_record_batch(&rows, &order)? }],
    })
}

/// Python cannot be looked into. A column is taken to come from any input column of its name, and if there is none,
/// from all of them.
pub(crate) fn lineage(job: &Job, function: &Function, columns: &[Column]) -> Result<Lineage> {
    let mut all = Vec::new();
    for asset in function.script.parameters.iter().map(|name| name.to_lowercase()) {
        all.extend(job.store.ledger(&asset)?.columns.iter().map(|column| (asset.clone(), column.name.clone())));
    }
    let origins = |column: &Column| {
        let is_named = all.iter().any(|(_, name)| *name == column.name);
        (column.name.clone(), all.iter().filter(|(_, name)| !is_named || *name == column.name).cloned().collect())
    };
    Ok(columns.iter().map(origins).collect())
}
