//! Hands tables to a Python function, and takes its result.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::compute::{SortColumn, concat_batches, lexsort_to_indices, take_record_batch};
use tidegate_core::{Column, Instant, columns_of, schema_of};
use tidegate_project::Function;
use tidegate_python::{Context, Frame};
use tidegate_store::keys::{Index, whole};
use tidegate_store::{Holding, Ledger, select};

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
    let (mut frame, libraries) = job.runner.python.call(&function.script, inputs, context, &job.cancel)?;
    if let Some(mut room) = job.project.instance.limit.filter(|_| job.asset.reads_outside()) {
        for batch in &mut frame.batches {
            *batch = batch.slice(0, batch.num_rows().min(room));
            room -= batch.num_rows();
        }
    }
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

/// Python cannot be looked into. A column comes from the input columns of its name, and if there is none, from all of
/// them. Where privacy is at stake, a name is believed only if every value is one that the input has.
pub(crate) fn lineage(job: &Job, function: &Function, columns: &[Column], rows: &[RecordBatch]) -> Result<Lineage> {
    let mut all = Vec::new();
    for asset in function.script.parameters.iter().map(|name| name.to_lowercase()) {
        all.extend(job.store.ledger(&asset)?.columns.iter().map(|column| (asset.clone(), column.name.clone())));
    }
    let is_guarded = crate::private::is_near(job.project, job.asset);
    let origins = |column: &Column| {
        let mut named: BTreeSet<_> = all.iter().filter(|(_, name)| *name == column.name).cloned().collect();
        if named.is_empty() || is_guarded && !is_passed_on(job, &named, column, rows)? {
            named.extend(all.iter().cloned());
        }
        Ok((column.name.clone(), named))
    };
    columns.iter().map(origins).collect()
}

fn is_passed_on(job: &Job, inputs: &BTreeSet<(String, String)>, column: &Column, rows: &[RecordBatch]) -> Result<bool> {
    let (column, mut known) = (std::slice::from_ref(column), Vec::new());
    for (asset, _) in inputs {
        match job.store.read(&job.store.ledger(asset)?.pieces(&[Holding::Table]), column) {
            Err(tidegate_store::Error::Misfit { .. }) => return Ok(false),
            batches => known.extend(batches?.iter().map(|batch| batch.columns().to_vec())),
        }
    }
    let index = Index::new(&known, |_| true);
    for batch in rows {
        let Ok(values) = select(batch, column) else { return Ok(false) };
        if index.find(values.columns())?.len()
            < batch.num_rows() - whole(values.columns()).map_or(0, |whole| whole.null_count())
        {
            return Ok(false);
        }
    }
    Ok(true)
}
