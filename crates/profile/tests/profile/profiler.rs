//! What a profile promises: one result for the same rows, right numbers, and JSON that reads back.

use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, UInt32Array};
use arrow::compute::take_record_batch;
use rand::Rng;
use rand::seq::SliceRandom;
use tidegate_profile::fingerprint::row_hashes;
use tidegate_profile::{Baseline, Verdict};

use crate::batches::{Feed, ORDERS, Orders, batch, floats, ints, profile, profiler, rng, texts};

#[test]
fn order_splits_and_merges_change_nothing() {
    let (mut rng, distinct) = (rng(1), Orders { rows: 12_000, blank: 0.1, ..ORDERS }.on(0));
    let mut rows: Vec<u32> = (0..12_000).chain(0..4000).collect();
    let take = |rows: &[u32]| take_record_batch(&distinct, &UInt32Array::from(rows.to_vec())).unwrap();
    let whole = profile(&take(&rows));
    for (parts, longest) in [(1, 300), (3, 5000), (40, 300)] {
        rows.shuffle(&mut rng);
        let (shuffled, mut done) = (take(&rows), 0);
        let mut profilers: Vec<_> = (0..parts).map(|_| profiler(&shuffled.slice(0, 0), &[])).collect();
        while done < rows.len() {
            let piece = shuffled.slice(done, rng.random_range(0..longest).min(rows.len() - done));
            profilers[rng.random_range(0..parts)].add(&piece, &row_hashes(&piece));
            done += piece.num_rows();
        }
        while profilers.len() > 1 {
            let other = profilers.pop().unwrap();
            let into = rng.random_range(0..profilers.len());
            profilers[into].merge(other);
        }
        assert_eq!(profilers.pop().unwrap().finish(), whole);
    }
}

#[test]
fn a_summary_is_exact_for_a_small_table_and_close_for_a_large_one() {
    let price = Decimal128Array::from_iter_values((1..=10).map(|units| units * 150)).with_precision_and_scale(9, 2);
    let small = profile(&batch([
        ("price", Arc::new(price.unwrap()) as ArrayRef),
        ("paid", Arc::new(BooleanArray::from_iter((0..10).map(|row| (row < 8).then_some(row < 6))))),
        ("size", texts((0..10).map(|row| if row < 3 { "S" } else { "M" }))),
    ]));
    let json = |name| serde_json::to_string(&small.summary(name)).unwrap();
    assert_eq!(json("price"), r#"{"missing":0.0,"p10":1.5,"median":7.5,"p90":13.5}"#);
    assert_eq!(json("paid"), r#"{"missing":0.2,"top":[["true",0.75],["false",0.25]]}"#);
    assert_eq!(json("size"), r#"{"missing":0.0,"top":[["M",0.7],["S",0.3]]}"#);
    assert_eq!(json("absent"), "null");

    let values = (0..50_000).map(|row| if row % 1000 == 0 { f64::NAN } else { f64::from(row) });
    let large = profile(&batch([("id", ints(0..50_000)), ("x", floats(values))])).summary("x").unwrap();
    assert_eq!(large.missing, 0.001);
    assert!((large.median.unwrap() - 25_000.0).abs() < 2000.0, "{large:?}");
}

#[test]
fn extreme_values_survive_json_and_give_finite_findings() {
    let extremes = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, f64::MIN_POSITIVE, -0.0, 1.0, -5e-324];
    let (mut rng, mut feed) = (rng(2), Feed::default());
    let long = "é".repeat(500);
    for number in 0..200 {
        let rows = 0..[0, 1, 2, 40, 120][rng.random_range(0..5)];
        // Long calm spells let every rule come of age before the next wild batch.
        let (first, kinds) =
            if number % 20 == 19 { (rng.random_range(0..8), rng.random_range(1..4)) } else { (number / 20, 2) };
        let mut pick = || (first + rng.random_range(0..kinds)) % 8;
        let rows = batch([
            ("x", floats(rows.clone().map(|_| extremes[pick()]))),
            ("n", ints(rows.clone().map(|_| [i64::MIN, i64::MAX, 0, 1][pick() % 4]))),
            ("text", texts(rows.clone().map(|_| ["", " ", "\u{1b}[2J", &long][pick() % 4]))),
            ("empty", Arc::new(Float64Array::new_null(rows.len()))),
            ("day", Arc::new(Date32Array::from_iter_values(rows.clone()))),
            ("blob", Arc::new(BinaryArray::from_iter_values(rows.map(|_| b"x")))),
        ]);
        for finding in feed.accept(&rows) {
            let words = format!("{} {}", finding.expected, finding.diagnosis.as_deref().unwrap_or_default());
            assert!(
                finding.observed.is_finite() && !words.contains(['\u{1b}']) && !words.contains("NaN"),
                "{finding:?}"
            );
            assert_eq!(finding.diagnosis.is_some(), finding.verdict != Verdict::Usual);
        }
        if number % 20 == 19 {
            let json = serde_json::to_string(&feed.baseline).unwrap();
            assert!(!json.contains("null"));
            assert_eq!(serde_json::to_string(&serde_json::from_str::<Baseline>(&json).unwrap()).unwrap(), json);
        }
    }
}

#[test]
fn a_baseline_stops_growing() {
    let feed = Feed::of((0..100).map(|day| Orders { rows: 100, ..ORDERS }.on(day)));
    assert!(serde_json::to_vec(&feed.baseline).unwrap().len() < 35_000);
}
