//! Tests of training, through the crate's public interface.
#![allow(clippy::unwrap_used)]

mod algorithms;
mod explain;
mod fit;
mod leaks;
mod memory;
mod refusals;
mod split;

use std::collections::BTreeMap;
use std::slice::from_ref;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tidegate_core::learning::{Algorithm, Resample, Trees};
use tidegate_core::settings::{Split, SplitBy};
use tidegate_core::{Cancel, Memory, Size};
use tidegate_learn::{Error, Model, Recipe, Sides, Task};
use tidegate_overflow::Held;

const LINEAR: Option<Algorithm> = Some(Algorithm::Linear { l2: 1.0 });

#[derive(Debug)]
struct Trained {
    model: Model,
    metrics: BTreeMap<String, f64>,
    sides: Sides,
}

fn memory(megabytes: usize) -> Memory {
    Memory::new(Some(Size(megabytes * 1_000_000)), std::env::temp_dir())
}

fn held(batches: &[RecordBatch]) -> Vec<Held> {
    batches.iter().cloned().map(Held::from).collect()
}

fn split(recipe: &Recipe, batches: &[RecordBatch]) -> Result<Sides, Error> {
    tidegate_learn::split(recipe, held(batches), (&memory(1000), &Cancel::default()))
}

fn fit(recipe: &Recipe, sides: &Sides, seed: u64, cancel: &Cancel) -> Result<Model, Error> {
    tidegate_learn::fit(recipe, sides, seed, (&memory(1000), cancel))
}

fn measure(recipe: &Recipe, task: Task, rows: &[RecordBatch], given: &[f64]) -> Result<BTreeMap<String, f64>, Error> {
    tidegate_learn::measure(recipe, task, &held(rows), &|_| Ok(given.to_vec()), (&memory(1000), &Cancel::default()))
}

fn train(recipe: &Recipe, batches: &[RecordBatch], cancel: &Cancel) -> Result<Trained, Error> {
    train_within(recipe, batches, (&memory(1000), cancel))
}

fn train_within(recipe: &Recipe, batches: &[RecordBatch], limits: tidegate_learn::Limits) -> Result<Trained, Error> {
    let sides = tidegate_learn::split(recipe, held(batches), limits)?;
    let model = tidegate_learn::fit(recipe, &sides, recipe.seeds[0], limits)?;
    let metrics =
        tidegate_learn::measure(recipe, sides.task, &sides.test, &|rows| Ok(predictions(&model, rows)), limits)?;
    Ok(Trained { model, metrics, sides })
}

fn predictions(model: &Model, batches: &[RecordBatch]) -> Vec<f64> {
    batches.iter().flat_map(|batch| model.predict(batch).unwrap()).collect()
}

fn json(model: &Model) -> String {
    serde_json::to_string(model).unwrap()
}

fn values(batches: &[Held], name: &str) -> Vec<i64> {
    batches.iter().flat_map(|batch| batch.read().unwrap()[name].as_primitive::<Int64Type>().values().to_vec()).collect()
}

fn logistic(l2: f64) -> Option<Algorithm> {
    Some(Algorithm::Logistic { l2 })
}

fn trees(trees: usize) -> Option<Algorithm> {
    Some(Algorithm::BoostedTrees(Trees { trees, depth: 4, learning_rate: 0.3, ..Trees::default() }))
}

fn recipe(inputs: &[&str]) -> Recipe {
    Recipe {
        label: "y".into(),
        inputs: inputs.iter().map(|name| name.to_string()).collect(),
        key: vec!["id".into()],
        split: Split { test: 0.3, by: SplitBy::Key },
        algorithm: logistic(1.0),
        resample: None,
        seeds: vec![1],
        threshold: 0.5,
        weight: None,
    }
}

/// Holds out the rows with the greatest `id`.
fn latest(inputs: &[&str], test: f64) -> Recipe {
    Recipe { split: Split { test, by: SplitBy::Time("id".into()) }, ..recipe(inputs) }
}

fn fitted(recipe: &Recipe, table: &RecordBatch) -> Trained {
    train(recipe, from_ref(table), &Cancel::default()).unwrap()
}

fn table<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

fn ints<T: Into<Option<i64>>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Int64Array>())
}

fn floats<T: Into<Option<f64>>>(values: impl IntoIterator<Item = T>) -> ArrayRef {
    Arc::new(values.into_iter().map(Into::into).collect::<Float64Array>())
}

fn texts<T: AsRef<str>>(values: impl IntoIterator<Item = Option<T>>) -> ArrayRef {
    Arc::new(values.into_iter().collect::<StringArray>())
}

fn bools(values: impl IntoIterator<Item = bool>) -> ArrayRef {
    Arc::new(values.into_iter().map(Some).collect::<BooleanArray>())
}

/// `id`, a number `x` with blanks, a category `city` with blanks, a weight `w`, and a label `y` that follows them.
fn loans(rows: i64) -> RecordBatch {
    let mut random = ChaCha8Rng::seed_from_u64(7);
    let (mut xs, mut cities, mut ys) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..rows {
        let (x, city): (f64, usize) = (random.random_range(-2.0..2.0), random.random_range(0..4));
        ys.push(random.random_bool(1.0 / (1.0 + (1.5 - 2.0 * x - city as f64).exp())));
        xs.push(random.random_bool(0.95).then_some(50_000.0 + 10_000.0 * x));
        cities.push([Some("north"), Some("south"), Some("east"), None][city]);
    }
    let weights = ints((0..rows).map(|row| row % 3));
    table([("id", ints(0..rows)), ("x", floats(xs)), ("city", texts(cities)), ("w", weights), ("y", bools(ys))])
}
