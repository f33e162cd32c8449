//! A model asset: trained, measured, gated on its metrics, and stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use tidegate_core::settings::{METRICS, Split, SplitBy};
use tidegate_core::words::quoted;
use tidegate_core::{Column, Digest, Type, schema_of};
use tidegate_learn::Recipe;
use tidegate_project::sql::Sql;
use tidegate_project::{Model, Problem, Test};
use tidegate_store::{Attached, Build, Checked, Holding};

use crate::gate::{Gate, measured, refusal};
use crate::job::{Job, need, need_all};
use crate::private::private_columns;
use crate::publish::publish_other;
use crate::{Error, Result};

/// With `only_checks`, the published model faces its new checks and is not trained again.
pub(crate) fn build(job: &Job, model: &Model, only_checks: bool) -> Result<Build> {
    let (mut ledger, stage, no_columns) = ((*job.ledger()?).clone(), job.stage(), BTreeSet::new());
    let mut gate = Gate::new(job, &[], &no_columns, &ledger)?;
    let (table, mut report) = (job.store.ledger(&model.from.value)?, job.report());
    let recipe = recipe(job, model, &table.columns)?;
    let mut fingerprint = job.head.fingerprint;
    report.metrics = job.head.metrics.clone();
    if !only_checks {
        let columns: Vec<Column> =
            table.columns.iter().filter(|column| reads(&recipe, &column.name)).cloned().collect();
        let mut batches = job.store.read(&table.pieces(&[Holding::Table]), &columns)?;
        batches.extend(batches.is_empty().then(|| RecordBatch::new_empty(schema_of(&columns))));
        let trained = match tidegate_learn::split(&recipe, &batches).and_then(|sides| {
            let model = tidegate_learn::fit(&recipe, &sides, 1, &job.cancel)?;
            let p: Vec<f64> = sides.test.iter().map(|b| model.predict(b)).collect::<Result<Vec<_>, _>>()?.concat();
            Ok((tidegate_learn::measure(&recipe, sides.task, &sides.test, &p)?, model))
        }) {
            Ok(trained) => trained,
            Err(tidegate_learn::Error::Data { check, problem }) => {
                gate.conclude(
                    &model.from.value,
                    Digest(0),
                    BTreeSet::new(),
                    vec![refusal(check, "rows that a model can learn from", problem, None)],
                );
                return publish_other(job, &stage, gate, ledger, fingerprint, report);
            }
            Err(tidegate_learn::Error::Settings(message)) => return Err(Error::wrong(message)),
            Err(tidegate_learn::Error::Cancelled(cancelled)) => return Err(cancelled.into()),
            Err(other) => return Err(Error::compute(other)),
        };
        let stored = serde_json::json!({"recipe": recipe, "model": trained.1, "metrics": trained.0}).to_string();
        stage.attach(&mut ledger, Attached::Model, stored.as_bytes())?;
        fingerprint = Digest::of_bytes(stored.as_bytes());
        (report.rows_in, report.seeds, report.metrics) = (0, vec![1], trained.0);
    }
    gate.conclude(&job.asset.name, fingerprint, BTreeSet::new(), check_metrics(job, &report.metrics)?);
    publish_other(job, &stage, gate, ledger, fingerprint, report)
}

fn recipe(job: &Job, model: &Model, columns: &[Column]) -> Result<Recipe> {
    let table = job.project.asset(&model.from.value)?;
    let one = |name: &String, setting| Ok::<_, Error>(need(columns, name, setting, &table.name)?.name.clone());
    let all = |names, setting| {
        Ok::<Vec<_>, Error>(
            need_all(columns, names, setting, &table.name)?.into_iter().map(|column| column.name).collect(),
        )
    };
    let by = match &model.split.by {
        SplitBy::Key => SplitBy::Key,
        SplitBy::Time(name) => SplitBy::Time(one(name, "split")?),
        SplitBy::Group(names) => SplitBy::Group(all(names, "split")?),
    };
    let recipe = Recipe {
        label: one(&model.label, "label")?,
        inputs: all(&model.inputs, "inputs")?,
        key: all(&table.contract.key, "key")?,
        split: Split { test: model.split.test, by },
        algorithm: Some(tidegate_core::learning::Algorithm::Logistic { l2: model.l2 }),
        resample: None,
        seeds: vec![1],
        threshold: model.threshold,
        weight: model.weight.as_ref().map(|name| one(name, "weight")).transpose()?,
    };
    let (private, allowed) = (private_columns(job.project, job.store, table)?, all(&model.allow_pii, "allow_pii")?);
    let barred: Vec<&String> =
        recipe.inputs.iter().filter(|input| private.contains(*input) && !allowed.contains(input)).collect();
    if barred.is_empty() {
        return Ok(recipe);
    }
    let hint = "take it out of `inputs`, or list it under `allow_pii`".to_owned();
    Err(Problem::new(format!("the input {} is `pii`, or is made from a column that is", quoted(barred)))
        .hint(hint)
        .into())
}

fn reads(recipe: &Recipe, name: &String) -> bool {
    let splits = match &recipe.split.by {
        SplitBy::Key => recipe.key.is_empty() || recipe.key.contains(name),
        SplitBy::Time(time) => time == name,
        SplitBy::Group(names) => names.contains(name),
    };
    splits || recipe.inputs.contains(name) || recipe.label == *name || recipe.weight.as_ref() == Some(name)
}

fn check_metrics(job: &Job, metrics: &BTreeMap<String, f64>) -> Result<Vec<Checked>> {
    let columns = METRICS.map(|name| Column::new(name, Type::Float));
    let values = METRICS.map(|name| Arc::new(Float64Array::from(vec![metrics.get(name).copied()])) as ArrayRef);
    let row = RecordBatch::try_new(schema_of(&columns), values.to_vec())?;
    let mut checks = Vec::new();
    for check in &job.asset.contract.checks {
        let Test::Measure { expect, observed, .. } = &check.test else { continue };
        let value = job.formula(&Sql { text: observed.clone(), ..expect.clone() }, &columns)?.evaluate(&row)?;
        checks.push(measured(check, &job.formula(expect, &columns)?.evaluate(&row)?, Some(&value)));
    }
    Ok(checks)
}
