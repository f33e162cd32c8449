//! A model of a built-in algorithm: how it is fitted, and how it scores rows.
//!
//! Invariant: a row's prediction depends on that row alone, and survives a trip through JSON to the last bit.

use arrow::array::RecordBatch;
use hessboost::model::BoostedModel;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tidegate_core::Cancel;
use tidegate_core::learning::Algorithm;

use crate::columns::numbers;
use crate::inputs::{Inputs, Scale};
use crate::newton::{self, Examples};
use crate::rows::slices;
use crate::{Error, Recipe, Sides, Task, train_rows, trees};

/// All that is needed to score raw rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    inputs: Inputs,
    /// A label of numbers is learned in its own standard deviations. A model of classes has none, and scores log odds.
    label: Option<Scale>,
    scorer: Scorer,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Scorer {
    /// The intercept, and then each input's weights in turn.
    Weights(Vec<f64>),
    Trees(Box<BoostedModel>),
}

/// Fits the recipe's algorithm to the sides that [`crate::split`] made for it.
pub fn fit(recipe: &Recipe, sides: &Sides, seed: u64, cancel: &Cancel) -> Result<Model, Error> {
    recipe.check()?;
    cancel.check()?;
    let Some(algorithm) = &recipe.algorithm else {
        return Err(Error::Settings("the model names no `algorithm`".into()));
    };
    let train = if recipe.resample.is_some() { train_rows(recipe, sides, seed)? } else { sides.train.clone() };
    let inputs = Inputs::learn(&recipe.inputs, &train)?;
    let label = (sides.task == Task::Numbers).then(|| Scale::learn(&recipe.label, &train)).transpose()?;
    let label = label.map(|(scale, _)| scale);
    let targets = |batch: &RecordBatch| {
        let mut labels = numbers(batch, &recipe.label)?;
        if let Some(scale) = label {
            labels = labels.iter().map(|value| scale.apply(*value)).collect();
        }
        Ok::<_, Error>((labels, recipe.weight.as_ref().map(|name| numbers(batch, name)).transpose()?))
    };

    let scorer = match algorithm {
        Algorithm::Logistic { l2 } | Algorithm::Linear { l2 } => {
            inputs.check_width()?;
            let of_batch = |batch| {
                let (labels, weights) = targets(batch)?;
                Ok(Examples { terms: inputs.encode(batch)?, labels, weights })
            };
            let examples: Vec<Examples> = train.par_iter().map(of_batch).collect::<Result<_, Error>>()?;
            Scorer::Weights(newton::fit(&examples, sides.task, inputs.width(), *l2, cancel)?)
        }
        Algorithm::BoostedTrees(settings) => {
            let mut examples = trees::Examples { types: inputs.types(), ..Default::default() };
            for batch in &train {
                let (labels, weights) = targets(batch)?;
                examples.cells.extend(inputs.cells(batch)?);
                examples.labels.extend(labels.iter().map(|label| *label as f32));
                examples.weights.extend(weights.iter().flatten());
            }
            Scorer::Trees(Box::new(trees::fit(examples, sides.task, settings, seed, cancel)?))
        }
    };
    Ok(Model { inputs, label, scorer })
}

impl Model {
    /// For each row, the probability that its label is true, or for a label of numbers its estimate.
    pub fn predict(&self, batch: &RecordBatch) -> Result<Vec<f64>, Error> {
        let slices: Vec<RecordBatch> = slices(batch).collect();
        let parts = slices.par_iter().map(|slice| self.predict_slice(slice));
        Ok(parts.collect::<Result<Vec<_>, _>>()?.concat())
    }

    fn predict_slice(&self, batch: &RecordBatch) -> Result<Vec<f64>, Error> {
        let scores = match &self.scorer {
            Scorer::Weights(weights) if weights.len() != self.inputs.width() => Vec::new(),
            Scorer::Weights(weights) => newton::scores(&self.inputs.encode(batch)?, batch.num_rows(), weights),
            Scorer::Trees(model) => trees::scores(model, &self.inputs.cells(batch)?)?,
        };
        if scores.len() != batch.num_rows() {
            return Err(Error::Settings("the stored model is damaged: it does not match its inputs".into()));
        }
        let prediction =
            |score: f64| self.label.map_or_else(|| 1.0 / (1.0 + (-score).exp()), |scale| scale.undo(score));
        Ok(scores.into_iter().map(prediction).collect())
    }
}
