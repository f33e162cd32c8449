//! Explanations match a model whose workings are known.

use std::cell::Cell;

use arrow::array::NullArray;
use tidegate_learn::{Predict, reasons};

use super::*;

fn importance(recipe: &Recipe, sides: &Sides, predict: Predict) -> Result<Vec<(String, f64)>, Error> {
    tidegate_learn::importance(recipe, sides, predict, (&memory(1000), &Cancel::default()))
}

/// The label is `10 * big - small`, and has nothing to do with `idle`.
fn sums() -> (Recipe, Trained) {
    let mut random = ChaCha8Rng::seed_from_u64(5);
    let rows: Vec<[i64; 3]> = (0..3000).map(|_| [0; 3].map(|_| random.random_range(0..=10))).collect();
    let column = |at: usize| ints(rows.iter().map(|row| row[at]));
    let y = ints(rows.iter().map(|row| 10 * row[2] - row[1]));
    let all = table([("id", ints(0..3000)), ("idle", column(0)), ("small", column(1)), ("big", column(2)), ("y", y)]);
    let recipe = Recipe { algorithm: Some(Algorithm::Linear { l2: 0.0 }), ..recipe(&["idle", "small", "big"]) };
    let trained = fitted(&recipe, &all);
    (recipe, trained)
}

fn assert_near(found: &[(String, f64)], expected: [(&str, f64, f64); 3]) {
    assert_eq!(found.len(), expected.len());
    for ((name, value), (expected_name, expected, within)) in found.iter().zip(expected) {
        assert!(name == expected_name && (value - expected).abs() < within, "{found:?}");
    }
}

#[test]
fn importance_is_the_r2_lost_by_shuffling() {
    let ((recipe, trained), calls) = (sums(), Cell::new(0));
    let predict = |batches: &[RecordBatch]| {
        calls.set(calls.get() + 1);
        assert!(batches.iter().all(|batch| batch.schema() == batches[0].schema() && batch.num_columns() == 3));
        Ok(predictions(&trained.model, batches))
    };
    // Shuffling an input loses twice its share of the variance.
    let found = importance(&recipe, &trained.sides, &predict).unwrap();
    assert_near(&found, [("big", 200.0 / 101.0, 0.15), ("small", 2.0 / 101.0, 0.003), ("idle", 0.0, 1e-9)]);
    assert_eq!(calls.get(), 1);
    let failed = importance(&recipe, &trained.sides, &|_| Err("the worker died".into())).unwrap_err();
    assert!(matches!(&failed, Error::Predict(_)) && failed.to_string() == "the worker died");
}

#[test]
fn reasons_are_each_inputs_distance_from_the_typical() {
    let (recipe, trained) = sums();
    let row = table([("big", floats([0.5])), ("small", ints([0])), ("idle", Arc::new(NullArray::new(1)))]);
    let found = reasons(&recipe, &trained.sides, &row, &|rows| Ok(predictions(&trained.model, rows))).unwrap();
    assert!((found.prediction - 5.0).abs() < 1e-6);
    assert_near(&found.contributions, [("big", -45.0, 6.0), ("small", 5.0, 0.6), ("idle", 0.0, 1e-6)]);
}

#[test]
fn the_reasons_of_trees_add_up() {
    let (recipe, all) = (Recipe { algorithm: trees(10), ..recipe(&["w", "city", "x"]) }, loans(1500));
    let (trained, row) = (fitted(&recipe, &all), all.slice(3, 1));
    let predict = |rows: &[RecordBatch]| Ok(predictions(&trained.model, rows));
    let found = reasons(&recipe, &trained.sides, &row, &predict).unwrap();
    assert_eq!([found.prediction], trained.model.predict(&row).unwrap()[..]);
    let total: f64 = found.contributions.iter().map(|(_, part)| part).sum();
    assert!((found.typical + total - found.prediction).abs() < 1e-12);
    let ranked = importance(&recipe, &trained.sides, &predict).unwrap();
    assert_eq!(ranked.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["x", "city", "w"]);
}
