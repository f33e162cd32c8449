//! One version of a model: what was fitted, and all that it was made from.
//!
//! Invariant: with the table version that it pins, this is enough to train it again without the project's files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tidegate_core::settings::SplitBy;
use tidegate_core::{Cancel, Column, Digest, Type, schema_of};
use tidegate_learn::{Recipe, Sides, Task};
use tidegate_overflow::{Held, Holder, demand, total_bytes};
use tidegate_profile::Baseline;
use tidegate_project::Problem;
use tidegate_project::sql::TableName;
use tidegate_python::{Frame, Script, Workers};
use tidegate_store::{Attached, Holding, Moment, Store, select};

use super::assembly::Assembly;
use crate::job::Job;
use crate::{Error, Result, python, tables};

pub(crate) const PREDICTION: &str = "prediction";

pub type Metrics = BTreeMap<String, f64>;

/// What `model show` tells.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Card {
    pub settings: Recipe,
    pub task: Task,
    /// The means over the seeds, their standard deviations, and each seed's own.
    pub metrics: Metrics,
    pub spread: Metrics,
    pub by_seed: Vec<Metrics>,
    pub train_rows: u64,
    pub test_rows: u64,
    /// The table that it learned from, and then all that the table was built from.
    pub data: Vec<Snapshot>,
    /// Every column that its inputs and its label are made from, as `ASSET.COLUMN`.
    pub made_from: BTreeSet<String>,
    pub guideline: Option<Guideline>,
    pub code: Digest,
    pub file: String,
    pub git_commit: Option<String>,
    pub git_dirty: Option<bool>,
    pub libraries: BTreeMap<String, String>,
    /// The digest of each lock file in the project's folder.
    pub lock_files: BTreeMap<String, Digest>,
    pub platform: String,
    pub run: u64,
    pub trained: String,
    pub as_of: String,
    pub warnings: Vec<String>,
    /// How it compared with the champion of its day.
    pub contest: Option<super::contest::Contest>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub asset: String,
    pub version: u64,
    pub fingerprint: Digest,
    pub rows: u64,
    pub code: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Guideline {
    pub asset: String,
    pub digest: Digest,
    pub text: String,
}

/// What training and serving need beside the rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Method {
    /// The inputs, with the types that they had.
    pub inputs: Vec<Column>,
    pub script: Option<Arc<Script>>,
    /// As [`tidegate_store::Code::variables`].
    pub variables: BTreeMap<String, serde_json::Value>,
    #[serde(default)]
    pub assembly: Assembly,
    /// The profile of its inputs in the train rows.
    #[serde(default)]
    pub baseline: Baseline,
}

pub(crate) enum Fitted {
    BuiltIn(tidegate_learn::Model),
    Pickled(Vec<u8>),
}

pub(crate) struct Version {
    pub number: u64,
    pub card: Card,
    pub method: Method,
    pub fitted: Fitted,
}

impl Version {
    /// By default the champion.
    pub fn load(store: &Store, model: &str, number: Option<u64>) -> Result<Self> {
        let head = store.head(model);
        let number = number.or(head.champion).ok_or_else(|| {
            Problem::new(format!("`{model}` has no version yet")).hint("`tidegate run` trains it".to_owned())
        })?;
        let ledger = match store.past(model, Moment::Version(number))? {
            Some((_, ledger)) => ledger,
            None => {
                return Err(Problem::new(format!("`{model}` has no version {number}"))
                    .hint(format!("the latest is {}", head.version))
                    .into());
            }
        };
        let attached = |kind| {
            store
                .attachment(&ledger, kind)?
                .ok_or_else(|| Error::wrong(format!("version {number} of `{model}` is not a model")))
        };
        let (card, method): (Card, Method) =
            serde_json::from_slice(&attached(Attached::Card)?).map_err(Error::compute)?;
        let bytes = attached(Attached::Model)?;
        let fitted = if method.script.is_some() {
            Fitted::Pickled(bytes.to_vec())
        } else {
            Fitted::BuiltIn(serde_json::from_slice(&bytes).map_err(Error::compute)?)
        };
        Ok(Self { number, card, method, fitted })
    }

    /// The rows that it was split, trained and tested on.
    pub fn table(&self, job: &Job) -> Result<Vec<Held>> {
        let Snapshot { asset, version, .. } = &self.card.data[0];
        let (_, ledger) =
            tables::find(job.store, &TableName { version: Some(*version), ..TableName::published(asset) }, None)?;
        read(job, &ledger, &self.card.settings, &[])
    }

    pub fn sides(&self, job: &Job) -> Result<Sides> {
        Ok(tidegate_learn::split(&self.card.settings, self.table(job)?, job.limits())?)
    }

    /// `rows` have its inputs by name, in any types that hold their values.
    pub fn predict(&self, job: &Job, rows: &[RecordBatch]) -> Result<Vec<f64>> {
        self.method.predict(job, &self.fitted, self.card.task, rows)
    }
}

impl Method {
    pub fn fit(&self, job: &Job, recipe: &Recipe, sides: &Sides, seed: u64) -> Result<Fitted> {
        let Some(script) = &self.script else {
            return Ok(Fitted::BuiltIn(tidegate_learn::fit(recipe, sides, seed, job.limits())?));
        };
        let rows = tidegate_learn::train_rows(recipe, sides, seed, job.limits())?;
        let _room = demand(&job.project.memory, "for a Python model, the train rows", total_bytes(&rows))?;
        let batches = rows.into_iter().map(|batch| batch.read()).collect::<Result<Vec<_>, _>>()?;
        let train = Frame {
            schema: batches
                .first()
                .map(RecordBatch::schema)
                .ok_or_else(|| Error::compute("there are no train rows"))?,
            batches,
        };
        let context = python::context(job, &job.recorded_bindings(&self.variables)?, None, seed);
        let (pickled, libraries) = job.runner.python.fit(script, &train, &context, &job.cancel)?;
        *job.libraries.lock() = Some(libraries);
        Ok(Fitted::Pickled(pickled))
    }

    pub fn predict(&self, job: &Job, fitted: &Fitted, task: Task, rows: &[RecordBatch]) -> Result<Vec<f64>> {
        self.predict_on(job.runner.python, &job.cancel, (fitted, None), task, rows)
    }

    pub fn predict_on(
        &self,
        python: &Workers,
        cancel: &Cancel,
        (fitted, kept_as): (&Fitted, Option<Digest>),
        task: Task,
        rows: &[RecordBatch],
    ) -> Result<Vec<f64>> {
        let inputs = widened(&self.inputs, rows);
        let fit = |batch| {
            select(batch, &inputs).map_err(|error| match error {
                tidegate_store::Error::Misfit { column, kind } => Error::wrong(format!(
                    "the model learned from `{column}` as {kind}, and these rows have something else"
                )),
                other => other.into(),
            })
        };
        let batches = rows.iter().map(fit).collect::<Result<Vec<_>>>()?;
        match (fitted, &self.script) {
            (Fitted::BuiltIn(model), _) => {
                Ok(batches.par_iter().map(|batch| model.predict(batch)).collect::<Result<Vec<_>, _>>()?.concat())
            }
            (Fitted::Pickled(pickled), Some(script)) => {
                let (rows, classes) = (&Frame { schema: schema_of(&inputs), batches }, task == Task::Classes);
                Ok(match kept_as {
                    Some(name) => python.predict_kept(script, (name, pickled), rows, classes, cancel)?,
                    None => python.predict(script, pickled, rows, classes, cancel)?,
                })
            }
            (Fitted::Pickled(_), None) => unreachable!("only a script pickles a model"),
        }
    }
}

impl Fitted {
    pub fn bytes(&self) -> Result<Vec<u8>> {
        match self {
            Self::BuiltIn(model) => serde_json::to_vec(model).map_err(Error::compute),
            Self::Pickled(bytes) => Ok(bytes.clone()),
        }
    }
}

/// A model that learned from whole numbers can still be asked about fractions.
pub(crate) fn widened(inputs: &[Column], rows: &[RecordBatch]) -> Vec<Column> {
    let widen = |input: &Column| {
        let has_floats = rows
            .iter()
            .any(|batch| batch.column_by_name(&input.name).is_some_and(|array| array.data_type().is_floating()));
        if has_floats && input.kind.is_number() { Column::new(&input.name, Type::Float) } else { input.clone() }
    };
    inputs.iter().map(widen).collect()
}

/// The columns of a table that the recipe needs, and `also`, in one batch at least.
pub(super) fn read(job: &Job, table: &tidegate_store::Ledger, recipe: &Recipe, also: &[&Recipe]) -> Result<Vec<Held>> {
    let reads = |recipe: &Recipe, name: &String| {
        let splits = match &recipe.split.by {
            SplitBy::Key => recipe.key.is_empty(),
            SplitBy::Time(time) => time == name,
            SplitBy::Group(names) => names.contains(name),
        };
        splits
            || recipe.key.contains(name)
            || recipe.inputs.contains(name)
            || recipe.label == *name
            || recipe.weight.as_ref() == Some(name)
    };
    let columns: Vec<Column> = table
        .columns
        .iter()
        .filter(|column| also.iter().chain([&recipe]).any(|recipe| reads(recipe, &column.name)))
        .cloned()
        .collect();
    let mut batches = job.hold(&Holder::new(&job.project.memory), &table.pieces(&[Holding::Table]), &columns)?;
    batches.extend(batches.is_empty().then(|| RecordBatch::new_empty(schema_of(&columns)).into()));
    Ok(batches)
}
