//! Measures predictions against labels, by scikit-learn's definitions.
//!
//! Invariant: the order of the rows does not matter, as equal predictions are taken together and other sums are exact.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use rayon::prelude::*;
use tidegate_core::words::{counted, number};
use tidegate_core::{Moments, Sum};

use crate::columns::{all_numbers, check_label};
use crate::{Error, Recipe, Task};

/// The metrics of any model, given its prediction for each of these rows. One that is undefined is absent.
pub fn measure(
    recipe: &Recipe,
    task: Task,
    rows: &[RecordBatch],
    predictions: &[f64],
) -> Result<BTreeMap<String, f64>, Error> {
    check_label(&recipe.label, task, rows)?;
    let labels = all_numbers(rows, &recipe.label)?;
    check_predictions(predictions, labels.len())?;
    let values = match task {
        Task::Classes => of_classes(predictions, &labels, recipe.threshold).to_vec(),
        Task::Numbers => of_numbers(predictions, &labels).to_vec(),
    };
    Ok(task.metrics().iter().map(|name| name.to_string()).zip(values).filter(|(_, value)| value.is_finite()).collect())
}

/// `auc` or `r2`, which is not finite if it is undefined.
pub fn skill(task: Task, predictions: &[f64], labels: &[f64]) -> f64 {
    match task {
        Task::Classes => of_classes(predictions, labels, 0.5)[0],
        Task::Numbers => of_numbers(predictions, labels)[2],
    }
}

pub fn check_predictions(predictions: &[f64], rows: usize) -> Result<(), Error> {
    let (all, bad) = (counted(rows as u64, "row"), predictions.iter().filter(|value| !value.is_finite()).count());
    let problem = if predictions.len() != rows {
        format!("the model gave {} for {all}", counted(predictions.len() as u64, "prediction"))
    } else if bad > 0 {
        format!("the model's prediction is missing or infinite for {} of {all}", number(bad as u64))
    } else {
        return Ok(());
    };
    Err(Error::Data { check: "predictions", problem })
}

fn of_classes(predictions: &[f64], labels: &[f64], threshold: f64) -> [f64; 6] {
    let mut ranked: Vec<(f64, bool)> = predictions.iter().zip(labels).map(|(p, label)| (*p, *label == 1.0)).collect();
    ranked.par_sort_unstable_by(|a, b| b.0.total_cmp(&a.0));

    let (mut positives, mut negatives) = (0.0, 0.0);
    let (mut pairs_in_order, mut precisions, mut loss) = (0.0, 0.0, 0.0);
    let (mut flagged, mut caught) = (0.0, 0.0);
    let surprise = |rows: f64, chance: f64| match rows {
        0.0 => 0.0,
        _ if (0.0..=1.0).contains(&chance) => -rows * chance.clamp(f64::EPSILON, 1.0 - f64::EPSILON).ln(),
        // A score that is no probability still ranks rows, but has no log loss.
        _ => f64::NAN,
    };
    for tied in ranked.chunk_by(|a, b| a.0 == b.0) {
        let prediction = tied[0].0;
        let hits = tied.iter().filter(|(_, label)| *label).count() as f64;
        let misses = tied.len() as f64 - hits;
        pairs_in_order += misses * (positives + hits / 2.0);
        positives += hits;
        negatives += misses;
        precisions += hits * positives / (positives + negatives);
        loss += surprise(hits, prediction) + surprise(misses, 1.0 - prediction);
        if prediction >= threshold {
            (flagged, caught) = (positives + negatives, positives);
        }
    }

    let rows = positives + negatives;
    [
        pairs_in_order / (positives * negatives),
        precisions / positives,
        loss / rows,
        caught / flagged,
        caught / positives,
        flagged / rows,
    ]
}

fn of_numbers(predictions: &[f64], labels: &[f64]) -> [f64; 3] {
    let (mut squares, mut gaps, mut spread) = (Sum::default(), Sum::default(), Moments::default());
    for (prediction, label) in predictions.iter().zip(labels) {
        let gap = prediction - label;
        squares.add(gap * gap);
        gaps.add(gap.abs());
        spread.add(*label);
    }
    let rows = labels.len() as f64;
    let variance = spread.variance(0).filter(|_| labels.iter().any(|label| *label != labels[0]));
    let mean_square = squares.value() / rows;
    [mean_square.sqrt(), gaps.value() / rows, variance.map_or(f64::NAN, |variance| 1.0 - mean_square / variance)]
}
