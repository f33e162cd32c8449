//! Nothing leaks from the test rows.

use super::*;

fn train_rows(recipe: &Recipe, sides: &Sides, seed: u64) -> Result<Vec<Held>, Error> {
    tidegate_learn::train_rows(recipe, sides, seed, (&memory(1000), &Cancel::default()))
}

fn unseen(recipe: &Recipe, its_table: &[RecordBatch], rows: &[RecordBatch]) -> Result<Vec<Held>, Error> {
    tidegate_learn::unseen(recipe, &held(its_table), &held(rows), (&memory(1000), &Cancel::default()))
}

/// The values of the text input `c` that the model has seen, which are those of its train rows.
fn seen(trained: &Trained) -> Vec<String> {
    let model = serde_json::to_value(&trained.model).unwrap();
    serde_json::from_value(model["inputs"][0]["category"]["values"].clone()).unwrap()
}

fn sorted(mut values: Vec<i64>) -> Vec<i64> {
    values.sort_unstable();
    values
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
    let (train, test) = (values(&trained.sides.train, "id"), values(&trained.sides.test, "id"));
    assert!((2850..3150).contains(&test.len()));
    assert_eq!(sorted([train, test].concat()), Vec::from_iter(0..10_000));
}

#[test]
fn a_group_is_on_one_side() {
    let split = Split { test: 0.3, by: SplitBy::Group(vec!["day".into()]) };
    let trained = fitted(&Recipe { split, ..recipe(&["c"]) }, &groups(100, 6));
    assert_eq!(values(&trained.sides.train, "id").len(), 6 * seen(&trained).len());
}

#[test]
fn a_moment_is_on_one_side_and_the_latest_are_held_out() {
    for (test, days) in [(0.01, 9), (0.24, 8), (0.26, 7), (0.3, 7), (0.99, 1)] {
        let split = Split { test, by: SplitBy::Time("day".into()) };
        let trained = fitted(&Recipe { split, ..recipe(&["c"]) }, &groups(10, 10));
        assert_eq!(seen(&trained), (0..days).map(|day| format!("{day:03}")).collect::<Vec<_>>());
        assert_eq!(values(&trained.sides.train, "id").len(), days * 10);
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
    assert_eq!(json(&train(&recipe, &changed, &Cancel::default()).unwrap().model), json(&fitted(&recipe, &all).model));
}

#[test]
fn resampling_balances_the_train_rows() {
    let all =
        table([("id", ints(0..200)), ("x", ints(0..200)), ("y", ints((0..200).map(|row| i64::from(row % 10 == 0))))]);
    for (resample, each, distinct) in [(Resample::Up, 90, 100), (Resample::Down, 10, 20)] {
        let recipe = Recipe { resample: Some(resample), ..latest(&["x"], 0.5) };
        let sides = split(&recipe, from_ref(&all)).unwrap();
        assert_eq!(values(&sides.test, "id"), Vec::from_iter(100..200));
        let drawn = |seed| values(&train_rows(&recipe, &sides, seed).unwrap(), "x");
        assert_eq!(drawn(1), drawn(1));
        assert_ne!(drawn(1), drawn(2));
        let mut rows = sorted(drawn(1));
        assert_eq!((rows.iter().filter(|x| *x % 10 == 0).count(), rows.len()), (each, 2 * each));
        rows.dedup();
        assert!(rows.len() == distinct && rows.iter().all(|x| *x < 100));
    }
}

#[test]
fn unseen_rows_are_those_not_trained_on() {
    let (early, late) = (groups(20, 2), groups(30, 2));
    for key in [vec!["id".to_owned()], Vec::new()] {
        let recipe = Recipe { key, ..recipe(&["c"]) };
        let mut expected = values(&split(&recipe, from_ref(&early)).unwrap().test, "id");
        expected.extend(40..60);
        assert_eq!(values(&unseen(&recipe, from_ref(&early), from_ref(&late)).unwrap(), "id"), expected);
    }
    let widened = table([("id", floats((0..60).map(f64::from))), ("was", ints(0..60))]);
    let rows = unseen(&latest(&["c"], 0.25), &[early], &[widened]).unwrap();
    assert_eq!(values(&rows, "was"), Vec::from_iter(30..60));
}

#[test]
fn a_new_row_of_a_trained_group_is_not_unseen() {
    let recipe = Recipe { split: Split { test: 0.3, by: SplitBy::Group(vec!["day".into()]) }, ..recipe(&["c"]) };
    let mut expected = values(&split(&recipe, &[groups(20, 2)]).unwrap().test, "day");
    expected.dedup();
    expected.extend(20..25);
    let new = table([("id", ints(100..125)), ("day", ints(0..25))]);
    assert_eq!(values(&unseen(&recipe, &[groups(20, 2)], &[new]).unwrap(), "day"), expected);
}
