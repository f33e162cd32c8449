//! Measures predictions against labels, by scikit-learn's definitions.
//!
//! Invariant: the order of the rows does not matter, as equal predictions are taken together and other sums are exact.

use std::collections::BTreeMap;

use itertools::Itertools;
use tidegate_core::words::{counted, number};
use tidegate_core::{Moments, Sum};
use tidegate_overflow::{Held, Sorter, lots, total_rows};

use crate::columns::{check_label, numbers};
use crate::{Error, Limits, Predict, Recipe, Task};

/// How much of the rows is predicted at once.
const LOT_BYTES: usize = 16 << 20;

/// The metrics of any model on these rows, all of whose columns `predict` is given. One that is undefined is absent.
pub fn measure(
    recipe: &Recipe,
    task: Task,
    rows: &[Held],
    predict: Predict,
    (memory, cancel): Limits,
) -> Result<BTreeMap<String, f64>, Error> {
    check_label(&recipe.label, task, rows)?;
    let (ranking, mut gaps, mut bad) = (Sorter::new(memory), Gaps::default(), 0);
    for lot in lots(rows, LOT_BYTES, Held::bytes) {
        cancel.check()?;
        let batches = lot.iter().map(Held::read).collect::<Result<Vec<_>, _>>()?;
        let predictions = predict(&batches).map_err(Error::Predict)?;
        check_count(&predictions, total_rows(lot))?;
        bad += count_bad(&predictions);
        let labels = batches.iter().map(|batch| numbers(batch, &recipe.label)).collect::<Result<Vec<_>, _>>()?;
        let pairs = predictions.iter().zip(labels.iter().flatten());
        match task {
            Task::Classes => ranking.add(pairs.map(rank).collect())?,
            Task::Numbers => gaps.add(pairs),
        }
    }
    check_bad(bad, total_rows(rows))?;
    let values = match task {
        Task::Classes => ranking.finish().process_results(|ranks| of_classes(ranks, recipe.threshold))?.to_vec(),
        Task::Numbers => gaps.metrics().to_vec(),
    };
    Ok(task.metrics().iter().map(|name| name.to_string()).zip(values).filter(|(_, value)| value.is_finite()).collect())
}

/// `auc` or `r2`, which is not finite if it is undefined.
pub fn skill(task: Task, predictions: &[f64], labels: &[f64]) -> f64 {
    let (pairs, mut gaps) = (predictions.iter().zip(labels), Gaps::default());
    if task == Task::Classes {
        return of_classes(pairs.map(rank).sorted_unstable(), 0.5)[0];
    }
    gaps.add(pairs);
    gaps.metrics()[2]
}

pub fn check_predictions(predictions: &[f64], rows: usize) -> Result<(), Error> {
    check_count(predictions, rows)?;
    check_bad(count_bad(predictions), rows)
}

fn check_count(predictions: &[f64], rows: usize) -> Result<(), Error> {
    if predictions.len() == rows {
        return Ok(());
    }
    let (given, all) = (counted(predictions.len() as u64, "prediction"), counted(rows as u64, "row"));
    Err(Error::Data { check: "predictions", problem: format!("the model gave {given} for {all}") })
}

fn count_bad(predictions: &[f64]) -> usize {
    predictions.iter().filter(|value| !value.is_finite()).count()
}

fn check_bad(bad: usize, rows: usize) -> Result<(), Error> {
    if bad == 0 {
        return Ok(());
    }
    let (bad, all) = (number(bad as u64), counted(rows as u64, "row"));
    let problem = format!("the model's prediction is missing or infinite for {bad} of {all}");
    Err(Error::Data { check: "predictions", problem })
}

/// Turns a float's bits into a word that falls as the float rises, and back.
fn falling(bits: u64) -> u64 {
    if bits >> 63 == 0 { bits ^ u64::MAX >> 1 } else { bits }
}

/// A row as one word, which is the less the greater its prediction. The last bit is its label.
fn rank((prediction, label): (&f64, &f64)) -> u128 {
    u128::from(falling((prediction + 0.0).to_bits())) << 1 | u128::from(*label == 1.0)
}

/// Of the rows' [`rank`]s, in order.
fn of_classes(ranks: impl Iterator<Item = u128>, threshold: f64) -> [f64; 6] {
    let (mut positives, mut negatives) = (0.0, 0.0);
    let (mut pairs_in_order, mut precisions, mut loss) = (0.0, 0.0, 0.0);
    let (mut flagged, mut caught) = (0.0, 0.0);
    let surprise = |rows: f64, chance: f64| match rows {
        0.0 => 0.0,
        _ if (0.0..=1.0).contains(&chance) => -rows * chance.clamp(f64::EPSILON, 1.0 - f64::EPSILON).ln(),
        // A score that is no probability still ranks rows, but has no log loss.
        _ => f64::NAN,
    };
    let rows = ranks.map(|rank| ((rank >> 1) as u64, (rank & 1) as f64, (!rank & 1) as f64));
    let tie = |one: (u64, f64, f64), next: (u64, f64, f64)| {
        if one.0 == next.0 { Ok((one.0, one.1 + next.1, one.2 + next.2)) } else { Err((one, next)) }
    };
    for (word, hits, misses) in rows.coalesce(tie) {
        let prediction = f64::from_bits(falling(word));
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

/// The sums that a model of numbers is measured by.
#[derive(Default)]
struct Gaps {
    squares: Sum,
    sizes: Sum,
    labels: Moments,
    rows: usize,
    first: Option<f64>,
    varies: bool,
}

impl Gaps {
    fn add<'a>(&mut self, pairs: impl Iterator<Item = (&'a f64, &'a f64)>) {
        for (prediction, label) in pairs {
            let gap = prediction - label;
            self.squares.add(gap * gap);
            self.sizes.add(gap.abs());
            self.labels.add(*label);
            self.rows += 1;
            self.varies |= label != self.first.get_or_insert(*label);
        }
    }

    fn metrics(&self) -> [f64; 3] {
        let (rows, variance) = (self.rows as f64, self.labels.variance(0).filter(|_| self.varies));
        let mean_square = self.squares.value() / rows;
        [
            mean_square.sqrt(),
            self.sizes.value() / rows,
            variance.map_or(f64::NAN, |variance| 1.0 - mean_square / variance),
        ]
    }
}
