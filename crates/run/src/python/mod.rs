//! Calls a Python function, and tells where the columns of its result come from.

mod input;
mod kept;

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::array::RecordBatch;
use tidegate_core::{Column, Instant, columns_of};
use tidegate_overflow::Holder;
use tidegate_project::{Asset, Function};
use tidegate_python::{Context, Input};
use tidegate_store::keys::{Index, whole};
use tidegate_store::{Holding, select};

use crate::engine::{Batches, Bindings};
use crate::job::Job;
use crate::private::Lineage;
use crate::{Error, Result, Runner};
pub(crate) use input::{published, sliced};
pub(crate) use kept::Kept;

/// A function's result as it arrives, with the types that a table would give its columns.
pub(crate) struct Returned {
    pub columns: Vec<Column>,
    pub batches: Batches,
}

pub(crate) fn context(job: &Job, bindings: &Bindings, slice: Option<Range<Instant>>, seed: u64) -> Context {
    let vars = bindings.variables.iter().map(|(name, value)| (name.clone(), serde_json::json!(value))).collect();
    Context { as_of: slice.is_none().then_some(bindings.as_of), slice, zone: job.project.zone, vars, seed }
}

/// `input` is given an asset's name, and whether Python would read its files.
pub(crate) fn call<'a>(
    job: &Job,
    function: &Function,
    context: &Context,
    input: impl Fn(&str, bool) -> Result<Input<'a, Error>>,
) -> Result<Returned> {
    let input = |place: usize, scans| input(&function.script.parameters[place].to_lowercase(), scans);
    let (rows, libraries) = job.runner.python.call(&function.script, input, context, &job.cancel)?;
    *job.libraries.lock() = Some(libraries);
    let columns = columns_of(rows.schema().fields()).map_err(|error| Error::wrong(error.to_string()))?;
    let mut left = job.project.instance.limit.filter(|_| job.asset.reads_outside()).unwrap_or(usize::MAX);
    let mut limit = move |batch: RecordBatch| {
        let batch = batch.slice(0, batch.num_rows().min(left));
        left -= batch.num_rows();
        batch
    };
    Ok(Returned { columns, batches: Box::new(rows.map(move |batch| Ok(limit(batch?)))) })
}

/// What a source's function returns, which a load may read more than once.
pub(crate) fn ask_source(job: &Job, function: &Function, known: &[Column]) -> Result<tidegate_sources::Input> {
    let context = context(job, job.bindings, None, 1);
    let returned = call(job, function, &context, |name, scans| published(job, name, scans))?;
    let kept = Kept::new(returned, &Holder::new(&job.project.memory))?;
    // A frame with no columns is how Python says that there is nothing.
    let schema = tidegate_core::schema_of(if kept.columns.is_empty() { known } else { &kept.columns });
    let open = move || {
        let mut batches = kept.batches().filter(|batch| !matches!(batch, Ok(batch) if batch.num_columns() == 0));
        let first = batches.next().unwrap_or_else(|| Ok(RecordBatch::new_empty(schema.clone())));
        Ok(Box::new(std::iter::once(first).chain(batches).map(|batch| Ok(batch?))) as tidegate_sources::Batches)
    };
    Ok(tidegate_sources::Input::Stream { name: "its result".to_owned(), open: Box::new(open) })
}

/// Python takes a few tenths of a second to start, which it can do while `building` is built for one of `assets`.
pub(crate) fn start_early(runner: &Runner, building: &Asset, assets: &[&Asset]) {
    let waiting = |asset: &&'_ Asset| asset.function().is_some() && asset.upstream().contains(&building.name);
    if let Some(function) = assets.iter().copied().find(waiting).and_then(Asset::function) {
        runner.python.start_early(&function.script, &runner.cancel);
    }
}

/// Python cannot be looked into. A column comes from the input columns of its name, and if there is none, from all of
/// them. Where privacy is at stake, a name is believed only if every value is one that the input has.
pub(crate) fn lineage(job: &Job, function: &Function, columns: &[Column], results: &[&Kept]) -> Result<Lineage> {
    let mut all = Vec::new();
    for asset in function.script.parameters.iter().map(|name| name.to_lowercase()) {
        all.extend(job.store.ledger(&asset)?.columns.iter().map(|column| (asset.clone(), column.name.clone())));
    }
    let is_guarded = crate::private::is_near(job.project, job.asset);
    let origins = |column: &Column| {
        let mut named: BTreeSet<_> = all.iter().filter(|(_, name)| *name == column.name).cloned().collect();
        if named.is_empty() || is_guarded && !is_passed_on(job, &named, column, results)? {
            named.extend(all.iter().cloned());
        }
        Ok((column.name.clone(), named))
    };
    columns.iter().map(origins).collect()
}

fn is_passed_on(job: &Job, inputs: &BTreeSet<(String, String)>, column: &Column, results: &[&Kept]) -> Result<bool> {
    let (column, mut known) = (std::slice::from_ref(column), Vec::new());
    for (asset, _) in inputs {
        match job.store.read(&job.store.ledger(asset)?.pieces(&[Holding::Table]), column) {
            Err(tidegate_store::Error::Misfit { .. }) => return Ok(false),
            batches => known.extend(batches?.iter().map(|batch| batch.columns().to_vec())),
        }
    }
    let index = Index::new(&known, |_| true);
    for batch in results.iter().flat_map(|kept| kept.batches()) {
        let batch = batch?;
        let Ok(values) = select(&batch, column) else { return Ok(false) };
        if index.find(values.columns())?.len()
            < batch.num_rows() - whole(values.columns()).map_or(0, |whole| whole.null_count())
        {
            return Ok(false);
        }
    }
    Ok(true)
}
