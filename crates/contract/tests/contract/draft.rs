use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use tidegate_contract::Draft;
use tidegate_core::columns_of;

use crate::asset;

fn ints(rows: i64, value: impl Fn(i64) -> i64) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values((0..rows).map(value)))
}

fn orders(rows: i64) -> RecordBatch {
    let floats = |value: fn(i64) -> f64| Arc::new(Float64Array::from_iter_values((0..rows).map(value))) as ArrayRef;
    let texts = |value: fn(i64) -> Option<String>| Arc::new((0..rows).map(value).collect::<StringArray>()) as ArrayRef;
    RecordBatch::try_from_iter([
        ("order_id", ints(rows, |row| row * 7)),
        ("customer_id", ints(rows, |row| row + 5)),
        ("amount", floats(|row| row as f64 + 0.5)),
        ("temp", floats(|row| 20.0 + row as f64)),
        ("fee", ints(rows, |row| row - 1)),
        ("payment", texts(|row| Some(["card", "NO", "a, b"][row as usize % 3].to_owned()))),
        ("status", texts(|row| Some(if row == 9 { "lost" } else { "sent" }.to_owned()))),
        ("month", texts(|row| Some(["May", "June"][row as usize % 2].to_owned()))),
        ("city", texts(|row| Some(format!("city {row}")))),
        ("owner", texts(|row| Some(format!("p{}@example.com", row % 2)))),
        ("call", texts(|row| Some(format!("+91 98765 4321{}", row % 2)))),
        ("note", texts(|row| Some(if row == 1 { "a@example.com" } else { "none" }.to_owned()))),
        ("empty", texts(|_| None)),
    ])
    .unwrap()
}

fn draft(batch: &RecordBatch) -> Draft {
    let mut draft = Draft::new(&columns_of(batch.schema().fields()).unwrap());
    draft.add(batch);
    draft
}

#[test]
fn evidence_makes_rules_and_the_rest_are_comments() {
    let expected = r#"# Drafted from 300 rows. A `maybe` fits them too, but is a guess: move it in if it is a rule.
source:
  files: "data/*.csv"
key: order_id
columns:
  order_id: { type: int }
  customer_id: { type: int, required: true }
  amount: { type: float, required: true, min: 0 }
  temp: { type: float, required: true }  # maybe min: 0
  fee: { type: int, required: true }
  payment: { type: text, required: true, allowed: ["NO", "a, b", card] }
  status: { type: text, required: true }  # maybe allowed: [lost, sent]
  month: { type: text, required: true }  # maybe allowed: [June, May]
  city: { type: text, required: true }
  owner: { type: text, required: true, pii: true }
  call: { type: text, required: true, pii: true }
  note: { type: text, required: true }  # maybe pii: true
  empty: {}
"#;
    assert_eq!(draft(&orders(300)).yaml("data/*.csv"), expected);
    assert_eq!(asset(expected).contract.key, ["order_id"]);
}

#[test]
fn blanks_in_one_column_make_required_a_guess_in_the_others() {
    let wind = Float64Array::from_iter_values((0..200).map(|row| if row == 3 { f64::NAN } else { -1.0 }));
    let columns = [("wind", Arc::new(wind) as ArrayRef), ("station_id", ints(200, |_| 1)), ("temp", ints(200, |_| -1))];
    let yaml = draft(&RecordBatch::try_from_iter(columns).unwrap()).yaml("a.csv");
    let expected = "  wind: { type: float }
  station_id: { type: int, required: true }
  temp: { type: int }  # maybe required: true
";
    assert!(yaml.ends_with(expected), "{yaml}");
}

#[test]
fn a_few_rows_prove_only_types() {
    for rows in [0, 1, 30] {
        let checks = asset(&draft(&orders(rows)).yaml("a.csv")).contract.checks;
        assert!(checks.iter().all(|check| check.name.ends_with(".exists") || check.name.ends_with(".type")), "{rows}");
    }
}

#[test]
fn parts_merge_in_any_order() {
    let all = orders(300);
    for size in [1, 10, 150] {
        let mut whole = draft(&all.slice(0, 0));
        (0..300).step_by(size).rev().for_each(|start| whole.merge(draft(&all.slice(start, size))));
        assert_eq!(whole.yaml("a.csv"), draft(&all).yaml("a.csv"));
    }
}

#[test]
fn a_key_is_claimed_only_when_every_row_was_compared() {
    let ids = |values| draft(&RecordBatch::try_from_iter([("id", values)]).unwrap());
    let mut twice = ids(ints(500, |row| row));
    assert!(twice.yaml("a.csv").contains("\nkey: id"));
    twice.merge(ids(ints(1, |_| 499)));
    assert!(!twice.yaml("a.csv").contains("key"));
    assert!(ids(ints(2_200_000, |row| row)).yaml("a.csv").contains("\n# maybe key: id"));
}
