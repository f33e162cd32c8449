//! Nothing leaks from the test rows.

use super::*;

/// The values of the text input `c` that the model has seen, which are those of its train rows.
fn seen(trained: &Trained) -> Vec<String> {
    let model = serde_json::to_value(&trained.model).unwrap();
    serde_json::from_value(model["inputs"][0]["category"]["values"].clone()).unwrap()
}

/// Each value of `c` is in `size` rows, of both classes if `size` is even.
fn groups(count: i64, size: i64) -> RecordBatch {
    let rows = || 0..count * size;
    table([
        ("id", ints(rows())),
        ("day", ints(rows().map(|row| row / size))),
        ("c", texts(rows().map(|row| Some(format!("{:03}", row / size))))),
        ("y", ints(rows().map(|row| row % 2))),
    ])
}

#[test]
fn a_row_keeps_its_side_as_the_table_grows() {
    for key in [vec!["id".to_owned()], Vec::new()] {
        let recipe = Recipe { key, ..recipe(&["c"]) };
        let (early, late) = (seen(&fitted(&recipe, &groups(60, 1))), seen(&fitted(&recipe, &groups(120, 1))));
        assert_eq!(early, late.into_iter().filter(|name| name.as_str() < "060").collect::<Vec<_>>());
    }
}

#[test]
fn the_share_held_out_is_as_asked() {
    let trained = fitted(&recipe(&["x"]), &loans(10_000));
    assert_eq!(trained.train_rows + trained.test_rows, 10_000);
    assert!((2850..3150).contains(&trained.test_rows));
}

#[test]
fn a_group_is_on_one_side() {
    let split = Split { test: 0.3, by: SplitBy::Group(vec!["day".into()]) };
    let trained = fitted(&Recipe { split, ..recipe(&["c"]) }, &groups(100, 6));
    assert_eq!(trained.train_rows, 6 * seen(&trained).len() as u64);
}

#[test]
fn a_moment_is_on_one_side_and_the_latest_are_held_out() {
    for (test, days) in [(0.01, 9), (0.24, 8), (0.26, 7), (0.3, 7), (0.99, 1)] {
        let split = Split { test, by: SplitBy::Time("day".into()) };
        let trained = fitted(&Recipe { split, ..recipe(&["c"]) }, &groups(10, 10));
        assert_eq!(seen(&trained), (0..days).map(|day| format!("{day:03}")).collect::<Vec<_>>());
        assert_eq!(trained.train_rows, days * 10);
    }
}

#[test]
fn test_rows_teach_nothing() {
    let all = loans(1000);
    let mut others = all.slice(700, 300).columns().to_vec();
    others[1] = floats((0..300).map(|row| f64::from(row) * 1e9));
    others[2] = texts([Some("west"); 300]);
    let changed = [all.slice(0, 700), RecordBatch::try_new(all.schema(), others).unwrap()];
    let recipe = latest(&["x", "city"], 0.3);
    assert_eq!(train(&recipe, &changed, &Cancel::default()).unwrap().model, fitted(&recipe, &all).model);
}
