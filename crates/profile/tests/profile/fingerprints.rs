//! The fingerprint is part of the store's format. If a value here changes, so must `FORMAT` and `docs/store.md`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::json::ReaderBuilder;
use tidegate_core::{Column, Digest, Type, columns_of, schema_of};
use tidegate_profile::fingerprint::{fingerprint, row_hashes};

/// A type, five values of it as JSON, and the fingerprint of a table that has them in a column named `value`.
fn golden() -> Vec<(Type, &'static str, &'static str)> {
    let list = |item| Type::List(Box::new(item));
    let point = Type::Struct(vec![Column::new("x", Type::Int), Column::new("tag", Type::Text)]);
    vec![
        (Type::Int, "[0, -1, null, 9223372036854775807, -9223372036854775808]", "01d3038959305eef42ca4ff28df04138"),
        (Type::Float, r#"[1.5, -0.0, null, "NaN", "-inf"]"#, "761a9928bd0ca6d9a293bf24960e7b6a"),
        (
            Type::Decimal(12, 2),
            r#"["0.00", "-1.25", null, "9999999999.99", "3.00"]"#,
            "975d8c6b4036733df1c991951b144da9",
        ),
        (
            Type::Text,
            r#"["", "a", null, "मूल्य", "more than sixteen bytes of text"]"#,
            "46997069941fea01a39dc31767950ff7",
        ),
        (Type::Bool, "[true, false, null, true, true]", "7ce16534b8c82f0eb813cb35f09dedaf"),
        (
            Type::Date,
            r#"["1970-01-01", "1969-12-31", null, "2026-03-01", "9999-12-31"]"#,
            "1f35e30fc28905df09c29c787c9cf21f",
        ),
        (
            Type::Timestamp,
            r#"[0, -1, null, "2026-03-01T10:00:00.000001Z", "2026-03-01T10:00:00+05:30"]"#,
            "c577e7dd25cc751354124af259545c24",
        ),
        (Type::Binary, r#"["", "00", null, "ff00", "61"]"#, "595168acdb2e51b6e41eae0318255f9c"),
        (list(Type::Int), "[[1, 2], [], null, [null], [2, 1]]", "05c6c3d3fa690794545574c13abeba5c"),
        (
            point.clone(),
            r#"[{"x": 1, "tag": "a"}, {}, null, {"x": 2}, {"tag": ""}]"#,
            "7d93d6e9c8c8b9fc1d29342f4fa886bc",
        ),
        (
            Type::Map(Box::new(Type::Text), Box::new(Type::Int)),
            r#"[{"a": 1, "b": null}, {}, null, {"b": 2}, {"a": 1}]"#,
            "b107af3056319769da9ac12a7a663bdc",
        ),
        (
            list(list(point)),
            r#"[[[{"x": 1}], []], [[null, {}]], null, [null], [[{"tag": "z"}]]]"#,
            "515c62b36bcca371d1607a08a7072e31",
        ),
    ]
}

fn column(name: &str, kind: &Type, values: &str) -> RecordBatch {
    let values: Vec<serde_json::Value> = serde_json::from_str(values).unwrap();
    let mut decoder = ReaderBuilder::new(schema_of(&[Column::new(name, kind.clone())])).build_decoder().unwrap();
    values.iter().for_each(|value| _ = decoder.decode(format!("{{\"{name}\": {value}}}").as_bytes()).unwrap());
    decoder.flush().unwrap().unwrap()
}

fn beside(columns: impl IntoIterator<Item = RecordBatch>) -> RecordBatch {
    let named = |batch: RecordBatch| (batch.schema().field(0).name().clone(), batch.column(0).clone());
    RecordBatch::try_from_iter(columns.into_iter().map(named)).unwrap()
}

/// Every type side by side, in columns `c0`, `c1` and so on.
fn wide() -> RecordBatch {
    beside(golden().iter().enumerate().map(|(place, (kind, values, _))| column(&format!("c{place}"), kind, values)))
}

fn of(batch: &RecordBatch) -> Digest {
    let columns = columns_of(batch.schema_ref().fields()).unwrap();
    fingerprint(&columns, batch.num_rows() as u64, row_hashes(batch).into_iter().sum())
}

#[test]
fn every_type_has_its_golden_fingerprint() {
    for (kind, values, expected) in golden() {
        assert_eq!(of(&column("value", &kind, values)).to_string(), expected, "{kind}");
    }
    assert_eq!(of(&wide()).to_string(), "8c49d07bc148bf5ba010e19811476d3b");
    assert_eq!(of(&wide().slice(0, 0)).to_string(), "c2be70d932094a32c74068352055dec1");
}

#[test]
fn the_example_in_the_docs_is_right() {
    let table = beside([column("id", &Type::Int, "[1, 2]"), column("name", &Type::Text, r#"["a", null]"#)]);
    assert_eq!(of(&table).to_string(), "8c61904148cc39c5a7d185ffa5ee06b9");
}

#[test]
fn the_order_of_rows_and_columns_does_not_count() {
    let table = wide();
    assert_eq!(of(&take_record_batch(&table, &UInt32Array::from(vec![3, 0, 4, 2, 1])).unwrap()), of(&table));
    assert_eq!(of(&table.project(&Vec::from_iter((0..table.num_columns()).rev())).unwrap()), of(&table));
}

#[test]
fn a_row_hashes_alike_in_any_slice() {
    let (table, hashes) = (wide(), row_hashes(&wide()));
    for (start, end) in (0..=5).flat_map(|start| (start..=5).map(move |end| (start, end))) {
        assert_eq!(row_hashes(&table.slice(start, end - start)), hashes[start..end]);
    }
}

#[test]
fn every_nan_is_one_value_and_so_are_both_zeros() {
    let floats = |values: [f64; 2]| {
        of(&RecordBatch::try_from_iter([("x", Arc::new(Float64Array::from(values.to_vec())) as ArrayRef)]).unwrap())
    };
    assert_eq!(floats([f64::NAN, 0.0]), floats([f64::from_bits(0xfff8_0000_0000_0001), -0.0]));
}

#[test]
fn a_column_of_nulls_leaves_row_hashes_as_they_were() {
    let ids = column("id", &Type::Int, "[1, 2]");
    let wider = beside([ids.clone(), column("new", &Type::Text, "[null, null]")]);
    assert_eq!(row_hashes(&wider), row_hashes(&ids));
    assert_ne!(of(&wider), of(&ids));
}

#[test]
fn tables_that_differ_have_different_fingerprints() {
    let pair = |a, b| beside([column("a", &Type::Int, a), column("b", &Type::Int, b)]);
    let tables = [
        pair("[1, 2]", "[3, 4]"),
        pair("[1, 2]", "[4, 3]"),
        pair("[3, 4]", "[1, 2]"),
        // Two equal rows would cancel under XOR.
        pair("[1, 1]", "[3, 3]"),
        pair("[2, 2]", "[4, 4]"),
        pair("[1]", "[3]"),
        pair("[1, null]", "[3, null]"),
        pair("[1, 0]", "[3, 0]"),
        column("a", &Type::Int, "[1]"),
        column("b", &Type::Int, "[1]"),
        column("a", &Type::Float, "[1]"),
        column("a", &Type::Timestamp, "[1]"),
        column("a", &Type::Float, "[null]"),
        column("a", &Type::Float, r#"["NaN"]"#),
        wide(),
        concat_batches(&wide().schema(), [&wide(), &wide()]).unwrap(),
    ];
    assert_eq!(tables.iter().map(of).collect::<std::collections::BTreeSet<_>>().len(), tables.len());
}
