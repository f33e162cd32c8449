//! Grows gradient-boosted trees with `hessboost`.
//!
//! Invariant: the trees depend on the examples, their order and the seed, and never on the number of threads.

use std::ops::ControlFlow;

use hessboost::data::FeatureType;
use hessboost::prelude::{
    BoostedModel, DMatrix, HessboostError, Iterations, Objective, RegLoss, Trainer, TrainingParams, TreeMethod,
};
use tidegate_core::Cancel;
use tidegate_core::learning::Trees;

use crate::{Error, Task};

/// The fewest rows in a leaf of a model of numbers, as in scikit-learn.
const LEAF_ROWS: f64 = 20.0;

/// From this many train rows, every question is chosen among all the inputs.
const AMPLE_ROWS: f64 = 20_000.0;

pub struct Examples {
    pub types: Vec<FeatureType>,
    /// Row by row, with NaN for a blank.
    pub cells: Vec<f32>,
    pub labels: Vec<f32>,
    /// Empty if every row counts once.
    pub weights: Vec<f64>,
}

/// What training takes. The library needs every cell at once, as a float and then as a bin by row and by column, and for
/// each row its label, weight, score, gradients and place.
pub fn bytes(rows: usize, inputs: usize) -> usize {
    rows * (8 * inputs + 56)
}

pub fn fit(examples: Examples, task: Task, trees: &Trees, seed: u64, cancel: &Cancel) -> Result<BoostedModel, Error> {
    let Examples { types, cells, labels, weights } = examples;
    let rows = labels.len() as f64;
    let mut matrix =
        DMatrix::from_dense_vec(cells, labels.len(), types.len())?.with_feature_types(&types)?.with_labels(&labels)?;
    if !weights.is_empty() {
        // With a mean of 1, the least weight of a leaf means the same in whatever unit rows are weighed.
        let total: f64 = weights.iter().sum();
        matrix =
            matrix.with_weights(&weights.iter().map(|weight| (weight / total * rows) as f32).collect::<Vec<_>>())?;
    }
    drop((labels, weights));
    // A leaf is weighed by the curvature of the loss: 1 for a row of numbers, and at most a quarter for one of classes.
    let (objective, least_weight) = match task {
        Task::Classes => (Objective::BinaryLogistic(RegLoss::default()), 1.0_f64.min(rows / 200.0)),
        Task::Numbers => (Objective::SquaredError(RegLoss::default()), LEAF_ROWS.min(rows / 10.0)),
    };
    // With few rows the best question is often best by luck, so each is chosen among only some of the inputs.
    let inputs_share = (rows / AMPLE_ROWS).sqrt().max(0.3).max(3.0 / types.len() as f64).min(1.0);
    let params = TrainingParams::builder()
        .objective(objective)
        .tree_method(TreeMethod::Hist)
        .global_pool()
        .max_depth(trees.depth)
        .eta(trees.learning_rate)
        .lambda(trees.l2)
        .subsample(trees.sample)
        .colsample_bynode(inputs_share)
        .min_child_weight(least_weight)
        .seed(seed)
        .build()?;
    let trained = Trainer::new(&params, &matrix, trees.trees)
        .on_round(|_| if cancel.check().is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        .train()?;
    cancel.check()?;
    Ok(trained.model)
}

pub fn scores(model: &BoostedModel, cells: &[f32]) -> Result<Vec<f64>, Error> {
    Ok(model.predict_margin_rows(cells, Iterations::Best)?.as_slice().iter().map(|score| f64::from(*score)).collect())
}

impl From<HessboostError> for Error {
    fn from(error: HessboostError) -> Self {
        Self::Settings(format!("`boosted_trees` failed: {error}"))
    }
}
