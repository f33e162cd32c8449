//! Data and settings that cannot make a model are named.

use arrow::array::Date32Array;
use tidegate_core::Cancelled;

use super::*;

/// Why four rows are refused, once one of their columns is replaced.
fn refusal(recipe: &Recipe, name: &str, values: ArrayRef) -> Error {
    let mut columns = [("id", ints(0..4)), ("x", ints(0..4)), ("w", ints([1; 4])), ("y", ints([0, 1, 0, 1]))];
    columns.iter_mut().find(|column| column.0 == name).unwrap().1 = values;
    train(recipe, &[table(columns)], &Cancel::default()).unwrap_err()
}

#[test]
fn bad_data_names_its_check() {
    let recipe = Recipe { weight: Some("w".into()), ..latest(&["x"], 0.5) };
    let cases = [
        ("y", ints([Some(0), None, Some(0), Some(1)]), "label", "`y` is missing in 1 of 4 rows"),
        ("y", texts([None::<&str>; 4]), "label", "`y` is missing in 4 of 4 rows"),
        ("y", floats([0.0, 1.0, 0.5, 7.0]), "label", "`y` is neither 0 nor 1 in 2 of 4 rows"),
        ("y", texts([Some("paid"); 4]), "label", "`y = 'yes' as label`"),
        ("y", ints([0, 1, 1, 1]), "split", "only one class in the 2 test rows"),
        ("y", ints([0, 0, 0, 1]), "split", "only one class in the 2 train rows"),
        ("x", floats([0.0, 1.0, 2.0, f64::INFINITY]), "inputs", "`x` is infinite in 1 of 4 rows"),
        ("id", ints([None, Some(1), Some(2), Some(3)]), "split", "`id` is missing in 1 row"),
        ("id", ints([5; 4]), "split", "no test rows"),
        ("w", ints([1, -1, 1, 1]), "weight", "negative"),
        ("w", ints([1, 0, 1, 1]), "weight", "0 in every train row of one class"),
    ];
    for (name, values, expected, words) in cases {
        let error = refusal(&recipe, name, values);
        assert!(
            matches!(&error, Error::Data { check, problem } if *check == expected && problem.contains(words)),
            "{error}"
        );
    }
    for empty in [&[][..], &[loans(0)]] {
        assert!(matches!(train(&recipe, empty, &Cancel::default()), Err(Error::Data { check: "rows", .. })));
    }
}

#[test]
fn bad_settings_say_what_to_change() {
    let good = latest(&["x"], 0.5);
    let cases = [
        (latest(&["xx"], 0.5), "x", ints(0..4), "did you mean `x`?"),
        (latest(&["y"], 0.5), "x", ints(0..4), "also in `inputs`"),
        (Recipe { algorithm: logistic(f64::NAN), ..good.clone() }, "x", ints(0..4), "`l2`"),
        (latest(&["x", "x"], 0.5), "x", ints(0..4), "twice"),
        (Recipe { algorithm: trees(0), ..good.clone() }, "x", ints(0..4), "`trees`"),
        (Recipe { seeds: Vec::new(), ..good.clone() }, "x", ints(0..4), "`seeds`"),
        (Recipe { algorithm: None, resample: Some(Resample::Up), ..good.clone() }, "y", ints(0..4), "`resample`"),
        (good.clone(), "x", Arc::new(Date32Array::from(vec![1; 4])), "extract(month from x)"),
        (good, "id", texts([Some("1"); 4]), "must be a timestamp, date or int"),
    ];
    for (recipe, name, values, words) in cases {
        let error = refusal(&recipe, name, values);
        assert!(matches!(&error, Error::Settings(problem) if problem.contains(words)), "{error}");
    }
}

#[test]
fn training_can_be_interrupted() {
    let cancel = Cancel::default();
    cancel.interrupt();
    assert!(matches!(train(&recipe(&["x"]), &[loans(100)], &cancel), Err(Error::Cancelled(Cancelled::Interrupted))));
}

#[test]
fn trees_stop_between_rounds() {
    let recipe = Recipe { algorithm: trees(10_000), ..recipe(&["x", "city"]) };
    let (sides, cancel) = (split(&recipe, &[loans(5000)]).unwrap(), Cancel::default());
    std::thread::scope(|scope| {
        let fitting = scope.spawn(|| fit(&recipe, &sides, 1, &cancel));
        std::thread::sleep(std::time::Duration::from_millis(100));
        cancel.interrupt();
        assert!(matches!(fitting.join().unwrap(), Err(Error::Cancelled(Cancelled::Interrupted))));
    });
}

#[test]
fn bad_predictions_are_refused() {
    let rows = [table([("y", ints([0, 1]))])];
    for (predictions, words) in [(&[0.5][..], "1 prediction for 2 rows"), (&[0.5, f64::NAN], "for 1 of 2 rows")] {
        let error = measure(&recipe(&["x"]), Task::Classes, &rows, predictions).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
    let scores = measure(&recipe(&["x"]), Task::Classes, &rows, &[-3.0, 2.0]).unwrap();
    assert_eq!((scores["auc"], scores.get("log_loss")), (1.0, None));
}
