//! `linear` and `boosted_trees` learn what they should.

use super::*;

#[test]
fn the_label_decides_the_task_unless_the_algorithm_does() {
    let task = |algorithm, label: &str| {
        split(&Recipe { algorithm, label: label.into(), ..recipe(&["x"]) }, &[loans(100)]).unwrap().task
    };
    assert_eq!([task(trees(1), "y"), task(None, "y")], [Task::Classes; 2]);
    assert_eq!([task(trees(1), "w"), task(None, "w"), task(LINEAR, "y")], [Task::Numbers; 3]);
}

#[test]
fn linear_is_scikit_learns_ridge() {
    // Eight train rows at -1 and 1 with a slope of 30, which a penalty of 2 shrinks by 8 / (8 + 2).
    let x = || (0..10).map(|row| row % 2 * 2 - 1);
    let all = table([("id", ints(0..10)), ("x", ints(x())), ("y", ints(x().map(|x| 500 + 30 * x)))]);
    let trained = fitted(&Recipe { algorithm: Some(Algorithm::Linear { l2: 2.0 }), ..latest(&["x"], 0.2) }, &all);
    let between = trained.model.predict(&table([("x", floats([Some(0.5), None]))])).unwrap();
    let found = [between[0], between[1], trained.metrics["rmse"], trained.metrics["mae"], trained.metrics["r2"]];
    for (found, expected) in found.into_iter().zip([512.0, 500.0, 6.0, 6.0, 0.96]) {
        assert!((found - expected).abs() < 1e-7, "{found} is not {expected}");
    }
}

#[test]
fn metrics_of_numbers_follow_their_definitions() {
    let of = |labels: [i64; 2]| measure(&recipe(&["x"]), Task::Numbers, &[table([("y", ints(labels))])], &[1.0, 17.0]);
    let expected = [("mae", 4.0), ("r2", 0.0), ("rmse", 5.0)].map(|(name, value)| (name.to_owned(), value));
    assert_eq!(of([0, 10]).unwrap(), expected.into());
    assert_eq!(of([3, 3]).unwrap().get("r2"), None);
}

#[test]
fn trees_learn_an_interaction_in_either_task() {
    let (x, c) = (|row: i64| row * 37 % 100, |row: i64| row / 100 % 6);
    let holds = || (0..1800).map(|row| (x(row) < 30) == (c(row) % 3 == 0));
    let all = table([
        ("id", ints(0..1800)),
        ("x", ints((0..1800).map(x))),
        ("c", texts((0..1800).map(|row| Some(c(row).to_string())))),
        ("y", bools(holds())),
        ("price", floats(holds().map(|holds| 1e12 + f64::from(holds)))),
    ]);
    let recipe = Recipe { algorithm: trees(15), ..recipe(&["x", "c"]) };
    assert!(fitted(&recipe, &all).metrics["auc"] > 0.999);
    let trained = fitted(&Recipe { label: "price".into(), ..recipe }, &all);
    assert!(trained.metrics["r2"] > 0.99);
    let strange = table([("x", floats([None, Some(f64::INFINITY)])), ("c", texts([Some("new"), None]))]);
    assert!(trained.model.predict(&strange).unwrap().iter().all(|price| (price - 1e12).abs() < 2.0));
    assert!(trained.model.predict(&all.slice(0, 0)).unwrap().is_empty());
}

#[test]
fn the_seed_changes_trees_and_not_a_regression() {
    let all = loans(600);
    for (algorithm, differs) in [(trees(3), true), (logistic(1.0), false)] {
        let of = |seed| {
            let recipe = Recipe { algorithm: algorithm.clone(), seeds: vec![seed], ..recipe(&["x"]) };
            fitted(&recipe, &all).model.predict(&all).unwrap()
        };
        assert_eq!(of(1) != of(u64::MAX), differs);
    }
}

#[test]
fn trees_heed_weights_in_any_unit() {
    for unit in [1e-60, 1e60] {
        let weights = floats((0..1000).map(|row| if row % 2 == 0 { unit } else { 4.0 * unit }));
        let all = table([
            ("id", ints(0..1000)),
            ("x", ints([1; 1000])),
            ("w", weights),
            ("y", ints((0..1000).map(|row| row % 2))),
        ]);
        let trained = fitted(&Recipe { algorithm: trees(5), weight: Some("w".into()), ..latest(&["x"], 0.2) }, &all);
        assert!((trained.model.predict(&all).unwrap()[0] - 0.8).abs() < 0.03);
    }
}

#[test]
fn the_smallest_table_and_the_extremes_of_params_still_fit() {
    let all = table([
        ("id", ints(0..4)),
        ("x", floats([None::<f64>; 4])),
        ("c", texts([Some("a"), None, None, None])),
        ("y", ints([0, 1, 0, 1])),
    ]);
    for (l2, sample) in [(0.0, 1e-9), (0.0, 1.0), (1e30, 0.5)] {
        let settings = Trees { trees: 30, depth: 16, learning_rate: 1.0, l2, sample };
        for algorithm in [Algorithm::BoostedTrees(settings), Algorithm::Linear { l2 }, Algorithm::Logistic { l2 }] {
            let trained = fitted(&Recipe { algorithm: Some(algorithm), ..latest(&["x", "c"], 0.5) }, &all);
            let stored: Model = serde_json::from_str(&json(&trained.model)).unwrap();
            assert!(stored.predict(&all).unwrap().iter().all(|prediction| prediction.is_finite()));
        }
    }
}
