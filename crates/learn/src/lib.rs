//! Trains a model on some of a table's rows and measures it on the rest.
//!
//! Invariant: nothing is learned from a test row, and the model is the same to the last bit whatever the order of the
//! rows, the boundaries of the batches or the number of threads.

mod columns;
mod inputs;
mod logistic;
mod metrics;
mod split;

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tidegate_core::{Cancel, Cancelled, settings};

use crate::inputs::Inputs;
use crate::logistic::Examples;
pub use crate::metrics::METRICS;

/// How to make a model from a table.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Recipe {
    pub label: String,
    pub inputs: Vec<String>,
    /// The table's key, which may be empty.
    pub key: Vec<String>,
    pub split: settings::Split,
    /// The penalty on squared weights: scikit-learn's `1 / C`.
    pub l2: f64,
    /// The least probability that the metrics count as a positive prediction.
    pub threshold: f64,
    /// The column that says how much each train row counts.
    pub weight: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Trained {
    pub model: Model,
    /// Measured on the test rows. One that is undefined is absent.
    pub metrics: BTreeMap<String, f64>,
    pub train_rows: u64,
    pub test_rows: u64,
    /// The seed of the split's hash.
    pub seed: u64,
}

/// A logistic regression, with all that it needs to score raw rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    inputs: Inputs,
    /// The intercept, and then each input's weights in turn.
    weights: Vec<f64>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The data cannot make a model, which stops the gate. `check` is `rows`, `label`, `inputs`, `weight` or `split`,
    /// and `problem` quotes no cell.
    #[error("{problem}")]
    Data { check: &'static str, problem: String },
    /// The recipe does not suit the table's columns.
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

/// `batches` have a table's layouts and hold the columns that the recipe names. If the split is by key and there is
/// no key, they hold all the table's columns.
pub fn train(recipe: &Recipe, batches: &[RecordBatch], cancel: &Cancel) -> Result<Trained, Error> {
    recipe.check()?;
    columns::check(recipe, batches)?;
    cancel.check()?;
    let split::Sides { train, test } = split::split(recipe, batches)?;
    let train_labels = columns::labels_of_side(recipe, &train, "train")?;
    let test_labels = columns::labels_of_side(recipe, &test, "test")?.concat();
    let row_weights = columns::row_weights(recipe, &train, &train_labels)?;
    let train_rows = columns::rows(&train);

    cancel.check()?;
    let inputs = Inputs::learn(&recipe.inputs, &train)?;
    let examples: Vec<Examples> = (train.into_par_iter().zip(train_labels).zip(row_weights))
        .map(|((batch, labels), weights)| Ok(Examples { terms: inputs.encode(&batch)?, labels, weights }))
        .collect::<Result<_, Error>>()?;
    let weights = logistic::fit(&examples, inputs.width(), recipe.l2, cancel)?;
    drop(examples);

    let model = Model { inputs, weights };
    let predictions: Vec<Vec<f64>> = test.par_iter().map(|batch| model.predict(batch)).collect::<Result<_, _>>()?;
    let metrics = metrics::measure(&predictions.concat(), &test_labels, recipe.threshold);
    Ok(Trained { model, metrics, train_rows, test_rows: columns::rows(&test), seed: split::SEED })
}

impl Model {
    /// For each row, the probability that its label is true.
    pub fn predict(&self, batch: &RecordBatch) -> Result<Vec<f64>, Error> {
        if self.weights.len() != self.inputs.width() {
            return Err(Error::Settings("the stored model is damaged: its weights do not match its inputs".into()));
        }
        Ok(logistic::predict(&self.inputs.encode(batch)?, batch.num_rows(), &self.weights))
    }
}

impl Recipe {
    fn check(&self) -> Result<(), Error> {
        let problem = if self.inputs.is_empty() {
            "a model needs at least one column in `inputs`"
        } else if self.inputs.contains(&self.label) {
            "the label is also in `inputs`, so the model would be told the answer; take it out"
        } else if !(self.l2 >= 0.0 && self.l2.is_finite()) {
            "`l2` must be 0 or more"
        } else if !(0.0..=1.0).contains(&self.threshold) {
            "`threshold` must be between 0 and 1"
        } else if !(self.split.test > 0.0 && self.split.test < 1.0) {
            "the split's `test` must be above 0 and below 1"
        } else {
            return Ok(());
        };
        Err(Error::Settings(problem.into()))
    }
}
