//! The model is the optimum, the same every time, and measured as the definitions say.

use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;
use rand::seq::SliceRandom;
use tidegate_core::learning::CLASS_METRICS;

use super::*;

fn labels(table: &RecordBatch) -> Vec<bool> {
    table["y"].as_boolean().values().iter().collect()
}

#[test]
fn without_a_penalty_a_category_predicts_its_weighted_rate() {
    // Enough rows that the fit starts from a sample's.
    let all = loans(90_000);
    let trained =
        fitted(&Recipe { algorithm: logistic(0.0), weight: Some("w".into()), ..latest(&["city"], 0.1) }, &all);
    let (predictions, labels) = (trained.model.predict(&all).unwrap(), labels(&all));
    let cities = all["city"].as_string::<i32>();
    for city in [Some("north"), Some("east"), None] {
        let rows: Vec<usize> = cities.iter().zip(0..81_000).filter(|row| row.0 == city).map(|row| row.1).collect();
        let repaid: usize = rows.iter().filter(|row| labels[**row]).map(|row| row % 3).sum();
        let rate = repaid as f64 / rows.iter().map(|row| row % 3).sum::<usize>() as f64;
        assert!((predictions[rows[0]] - rate).abs() < 1e-6, "{city:?}");
    }
}

#[test]
fn the_penalty_is_scikit_learns() {
    // Eight train rows at -1 and 1 that match their labels: the optimum has 8 (1 - p) = l2 * logit(p).
    let signs = (0..10).map(|row| if row % 2 == 0 { -1.0 } else { 1.0 });
    let all = table([("id", ints(0..10)), ("x", floats(signs)), ("y", ints((0..10).map(|row| row % 2)))]);
    let p = fitted(&Recipe { algorithm: logistic(2.0), ..latest(&["x"], 0.2) }, &all).model.predict(&all).unwrap()[1];
    assert!((8.0 * (1.0 - p) - 2.0 * (p / (1.0 - p)).ln()).abs() < 1e-8);
}

#[test]
fn order_batches_and_threads_change_no_bit() {
    let all = loans(9000);
    let mut order: Vec<u32> = (0..9000).collect();
    order.shuffle(&mut ChaCha8Rng::seed_from_u64(1));
    let shuffled = take_record_batch(&all, &UInt32Array::from(order)).unwrap();
    let pieces = [shuffled.slice(0, 17), shuffled.slice(17, 0), shuffled.slice(17, 5000), shuffled.slice(5017, 3983)];
    let keyless = Recipe { key: Vec::new(), weight: Some("w".into()), ..recipe(&["x", "city"]) };
    let boosted = Recipe { algorithm: trees(4), resample: Some(Resample::Up), ..recipe(&["x", "city"]) };
    let linear = Recipe { algorithm: LINEAR, label: "id".into(), ..recipe(&["x", "city"]) };
    for recipe in [keyless, latest(&["x", "city"], 0.3), boosted, linear] {
        let expected = fitted(&recipe, &all);
        for threads in [1, 5] {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            let found = pool.install(|| train(&recipe, &pieces, &Cancel::default())).unwrap();
            assert_eq!((json(&found.model), &found.metrics), (json(&expected.model), &expected.metrics));
        }
    }
}

#[test]
fn metrics_follow_their_definitions_with_and_without_ties() {
    let all = loans(1000);
    for inputs in [&["city"][..], &["x", "city"]] {
        let trained = fitted(&Recipe { threshold: 0.6, ..latest(inputs, 0.25) }, &all);
        let test = all.slice(750, 250);
        let rows: Vec<(f64, bool)> = trained.model.predict(&test).unwrap().into_iter().zip(labels(&test)).collect();
        let class = |label| rows.iter().filter(move |row| row.1 == label).map(|row| row.0);
        let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
        let precision_at = |least| mean(rows.iter().filter(|row| row.0 >= least).map(|row| row.1.into()).collect());
        let wins = |p: f64| class(false).map(move |n| f64::from(p > n) + f64::from(p == n) / 2.0);
        let expected = [
            mean(class(true).flat_map(wins).collect()),
            mean(class(true).map(precision_at).collect()),
            mean(rows.iter().map(|(p, label)| -if *label { *p } else { 1.0 - p }.ln()).collect()),
            precision_at(0.6),
            mean(class(true).map(|p| (p >= 0.6).into()).collect()),
            mean(rows.iter().map(|row| (row.0 >= 0.6).into()).collect()),
        ];
        for (name, expected) in CLASS_METRICS.into_iter().zip(expected) {
            assert!((trained.metrics[name] - expected).abs() < 1e-12, "{name}");
        }
    }
    let strict = fitted(&Recipe { threshold: 1.0, ..recipe(&["x"]) }, &all).metrics;
    assert_eq!((strict.get("precision"), strict["recall"]), (None, 0.0));
}

#[test]
fn awkward_inputs_still_fit() {
    let x = || (0..400).map(|row| f64::from(row % 20) - 9.5);
    let all = table([
        ("id", ints(0..400)),
        ("x", floats(x())),
        ("huge_twin", floats(x().map(|x| x * 1e300))),
        ("constant", floats(x().map(|_| 0.1))),
        ("blank", floats(x().map(|_| None))),
        ("y", bools(x().map(|x| x > 0.0))),
    ]);
    for l2 in [0.0, 1.0] {
        let trained =
            fitted(&Recipe { algorithm: logistic(l2), ..recipe(&["x", "huge_twin", "constant", "blank"]) }, &all);
        assert_eq!((trained.metrics["auc"], trained.metrics["precision"], trained.metrics["recall"]), (1.0, 1.0, 1.0));
        assert!(l2 > 0.0 || trained.metrics["log_loss"] < 1e-6);
    }
    for algorithm in [logistic(0.0), Some(Algorithm::Linear { l2: 0.0 }), trees(5)] {
        let trained = fitted(&Recipe { algorithm, ..recipe(&["x", "huge_twin", "constant", "blank"]) }, &all);
        let stored: Model = serde_json::from_str(&json(&trained.model)).unwrap();
        let predictions = stored.predict(&all).unwrap();
        assert_eq!(predictions, trained.model.predict(&all).unwrap());
        assert!(predictions[0] < 0.2 && predictions[19] > 0.8);
    }
}

#[test]
fn a_blank_is_a_signal_and_nan_is_a_blank() {
    let x = (0..600).map(|row| [None, Some(f64::NAN), Some(1.0), Some(2.0), Some(3.0)][row % 5]);
    let all = table([("id", ints(0..600)), ("x", floats(x)), ("y", bools((0..600).map(|row| row % 5 < 2)))]);
    let predictions = fitted(&recipe(&["x"]), &all).model.predict(&all).unwrap();
    assert_eq!(predictions[0], predictions[1]);
    assert!(predictions[0] > 0.9 && predictions[3] < 0.1);
}

#[test]
fn categories_are_bounded_and_new_ones_count_as_rare() {
    let names = (0..3000).map(|row| Some(if row % 2 == 0 { "common".into() } else { format!("rare {row:04}") }));
    let all = table([("id", ints(0..3000)), ("c", texts(names)), ("y", ints((0..3000).map(|row| row % 2)))]);
    let model = fitted(&latest(&["c"], 0.3), &all).model;
    assert_eq!(serde_json::to_value(&model).unwrap()["scorer"]["weights"].as_array().unwrap().len(), 130);
    let asked = table([("c", texts([Some("rare 2001"), Some("new"), None, Some("common")]))]);
    let predictions = model.predict(&asked).unwrap();
    assert_eq!(predictions[..2], predictions[1..3]);
    assert!(predictions[0] > 0.9 && predictions[3] < 0.1);
}
