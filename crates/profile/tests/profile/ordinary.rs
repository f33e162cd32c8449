//! Feeds that change for innocent reasons are never stopped. `Feed::of` and `Feed::and` assert it of every batch.

use std::sync::Arc;

use arrow::array::{Float64Array, RecordBatch};
use rand::Rng;
use tidegate_profile::Verdict;

use crate::batches::{Feed, ORDERS, Orders, batch, floats, ints, normal, rng, texts, with};

/// Batches of these sizes, with a column of each kind that made-up and real feeds have.
fn assorted(seed: u64, sizes: impl IntoIterator<Item = i64>) -> impl Iterator<Item = RecordBatch> {
    let (mut rng, mut next) = (rng(seed), 0);
    sizes.into_iter().zip(0i64..).map(move |(size, number)| {
        let ids = next..next + size;
        next += size;
        let day = number + 25;
        let sparse: Float64Array = ids.clone().map(|_| rng.random_bool(0.6).then(|| normal(&mut rng))).collect();
        batch([
            ("id", ints(ids.clone())),
            ("wide_id", ints(ids.clone().map(|id| (1 << 60) + id))),
            ("line", ints(0..size)),
            ("seconds", ints(ids.clone().map(|_| number * 86_400 + rng.random_range(0..86_400)))),
            ("reference", texts(ids.clone().map(|id| format!("order-{id}")))),
            ("day", ints(ids.clone().map(|_| day % 31 + 1))),
            ("month", ints(ids.clone().map(|_| (day / 31 + 11) % 12 + 1))),
            (
                "weekday",
                texts(ids.clone().map(|_| ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"][day as usize % 7])),
            ),
            ("one", ints(ids.clone().map(|_| 1))),
            ("cycle", ints(ids.clone().map(|id| id % 7))),
            ("uniform", floats(ids.clone().map(|_| rng.random()))),
            ("growing", floats(ids.clone().map(|_| normal(&mut rng).exp() * 1.04f64.powi(number as i32)))),
            ("sparse", Arc::new(sparse)),
            ("coin", ints(ids.clone().map(|_| rng.random_bool(0.5).into()))),
            ("flag", ints(ids.clone().map(|_| rng.random_bool(0.1).into()))),
            ("other_flag", ints(ids.clone().map(|_| rng.random_bool(0.1).into()))),
            ("kind", texts(ids.map(|_| ["a", "a", "b", "c", "Big one", "d-2"][rng.random_range(0..6)]))),
        ])
    })
}

#[test]
fn no_verdict_until_a_hundred_rows_and_then_one_for_everything() {
    let feed = Feed::of([Orders { rows: 99, ..ORDERS }.on(0)]);
    assert_eq!(feed.judge(&Orders { scale: 100.0, ..ORDERS }.on(1)), []);
    let found = Feed::fortnight().judge(&ORDERS.on(14));
    let checks: Vec<_> = found.iter().map(|finding| finding.column.as_deref().unwrap_or("rows")).collect();
    assert_eq!(checks, ["id", "amount", "account_age", "payment", "country", "rows"]);
    assert!(found.iter().all(|finding| finding.verdict == Verdict::Usual && finding.diagnosis.is_none()));
    assert_eq!((found[5].observed, found[5].expected.as_str()), (600.0, "about 600 rows"));
}

#[test]
fn a_small_shift_passes_and_a_larger_one_is_noticed() {
    let feed = Feed::fortnight().and((14..40).map(|day| Orders { scale: 1.05, ..ORDERS }.on(day)));
    feed.assert_notices(&Orders { scale: 1.45, ..ORDERS }.on(40), "amount", "times its usual size");
}

#[test]
fn batches_of_many_sizes_pass() {
    let mut rng = rng(1);
    Feed::of(assorted(1, [5000].into_iter().chain([40; 20])));
    Feed::of(assorted(2, [100, 3000, 120, 2500]));
    Feed::of(assorted(3, (0..60).map(|_| rng.random_range(1..12))));
    Feed::of(assorted(4, (0..40).map(|_| rng.random_range(20..300))));
    Feed::of(assorted(5, (0..30).map(|day| if day % 7 >= 5 { 60 } else { 300 })));
    Feed::of(assorted(6, (0..50).map(|hour| (80.0 + 75.0 * (f64::from(hour) / 3.82).sin()) as i64)));
}

#[test]
fn ids_and_labels_are_known_on_the_second_batch() {
    let file = |ids: Vec<i64>, shop: i64| batch([("shop", ints(ids.iter().map(|_| shop))), ("id", ints(ids))]);
    Feed::of([file((0..1000).step_by(10).collect(), 3), file((1000..20_000).step_by(10).collect(), 1041)]);
    Feed::of([file((0..2000).collect(), 73), file((0..200).step_by(5).collect(), -77)]);
}

#[test]
fn corrections_pass() {
    let mut feed = Feed::fortnight();
    let few = with(&Orders { rows: 30, ..ORDERS }.on(99), "id", ints((0..30).map(|row| row * 4000)));
    feed.assert_notices(&with(&few, "payment", texts(["card"; 30])), "rows", "corrections to earlier rows?");

    let odd = Orders { blank: 0.5, ..ORDERS }.on(14);
    feed.name = Some("14.csv");
    feed.accept(&odd);
    feed.assert_notices(&odd.slice(0, 590), "account_age", "is missing in");
    feed.name = Some("3.csv");
    feed.assert_stops(&ORDERS.on(3), &[], "");
}

#[test]
fn snapshots_and_tables_of_few_possible_rows_are_no_replay() {
    let all = Orders { rows: 900, ..ORDERS }.on(0);
    Feed::of((0..20).map(|day| all.slice(0, 500 + 10 * day)));
    let sizes = [150, 200, 180, 900, 160, 170, 400, 150];
    Feed::of(sizes.map(|size| batch([("shop", ints((0..size).map(|row| row % 20)))])));
}

#[test]
fn columns_may_come_go_and_widen() {
    let feed = Feed::of((0..7).map(|day| with(&ORDERS.on(day), "items", ints((0..600).map(|row| row % 5 + 1)))));
    let day = |day, scale: f64| {
        let widened = with(&ORDERS.on(day), "items", floats((0..600).map(|row| f64::from(row % 5 + 1) * scale)));
        with(&widened.project(&[0, 1, 3, 5]).unwrap(), "note", texts(["new"; 600]))
    };
    feed.assert_stops(&day(7, 100.0), &["items"], "100 times");
    let feed = feed.and([day(7, 1.0)]);
    assert!(!serde_json::to_string(&feed.baseline).unwrap().contains("account_age"));
}
