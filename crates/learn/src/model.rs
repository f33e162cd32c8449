//! A model of a built-in algorithm: how it is fitted, and how it scores rows.
//!
//! Invariant: a row's prediction depends on that row alone, and survives a trip through JSON to the last bit.

use std::sync::Arc;

use arrow::array::RecordBatch;
use hessboost::model::BoostedModel;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tidegate_core::learning::Algorithm;
use tidegate_overflow::{Held, demand, total_rows};

use crate::columns::{held_numbers, numbers};
use crate::inputs::{Inputs, Scale};
use crate::newton::{self, Examples};
use crate::rows::{BATCH_ROWS, slices};
use crate::{Error, Limits, Recipe, Sides, Task, train_rows, trees};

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
pub fn fit(recipe: &Recipe, sides: &Sides, seed: u64, limits: Limits) -> Result<Model, Error> {
    let (memory, cancel) = limits;
    recipe.check()?;
    cancel.check()?;
    let Some(algorithm) = &recipe.algorithm else {
        return Err(Error::Settings("the model names no `algorithm`".into()));
    };
    let train = if recipe.resample.is_some() { train_rows(recipe, sides, seed, limits)? } else { sides.train.clone() };
    let (inputs, names) = (Inputs::learn(&recipe.inputs, &train, memory)?, recipe.learned_from());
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
            let _hessians =
                demand(memory, "the sums of a model with this many weights", newton::bytes(inputs.width()))?;
            let encode = |batch: &Held| {
                let batch = batch.only(&names)?;
                let (labels, weights) = targets(&batch)?;
                Ok::<_, Error>(Arc::new(Examples { terms: inputs.encode(&batch)?, labels, weights }))
            };
            // The batches that there is no room to keep encoded are encoded again on each pass.
            let size = BATCH_ROWS * (inputs.row_bytes() + 16);
            let room = memory.take(train.len() * size);
            let kept = train.par_iter().take(room.bytes() / size).map(encode).collect::<Result<Vec<_>, _>>()?;
            let fetch = |at: usize| {
                cancel.check()?;
                kept.get(at).map_or_else(|| encode(&train[at]), |examples| Ok(examples.clone()))
            };
            let total = |batch: &Held| match &recipe.weight {
                Some(name) => Ok(held_numbers(batch, name)?.iter().sum()),
                None => Ok(batch.rows() as f64),
            };
            let totals = train.iter().map(total).collect::<Result<Vec<f64>, Error>>()?;
            Scorer::Weights(newton::fit(&totals, &fetch, sides.task, inputs.width(), *l2)?)
        }
        Algorithm::BoostedTrees(settings) => {
            let (rows, width) = (total_rows(&train), recipe.inputs.len());
            let _room = demand(memory, "for `boosted_trees`, the train rows", trees::bytes(rows, width))?;
            let (cells, labels) = (Vec::with_capacity(rows * width), Vec::with_capacity(rows));
            let mut examples = trees::Examples { types: inputs.types(), cells, labels, weights: Vec::new() };
            for batch in &train {
                let batch = &batch.only(&names)?;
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
