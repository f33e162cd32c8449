//! Each kind of fault stops the checks that it concerns and no others, and is named.

use std::sync::Arc;

use arrow::array::{AsArray, Float64Array, RecordBatch};
use arrow::compute::concat_batches;
use arrow::datatypes::Float64Type;
use rand::Rng;

use crate::batches::{Feed, ORDERS, Orders, batch, floats, ints, normal, rng, texts, with};

fn amounts(rows: &RecordBatch, change: impl Fn(usize, f64) -> f64) -> RecordBatch {
    let values = rows["amount"].as_primitive::<Float64Type>().values().iter().enumerate();
    with(rows, "amount", floats(values.map(|(row, value)| change(row, *value))))
}

fn rewrite(rows: &RecordBatch, name: &str, change: impl Fn(usize, &str) -> String) -> RecordBatch {
    let values = rows[name].as_string::<i32>().iter().flatten().enumerate();
    with(rows, name, texts(values.map(|(row, value)| change(row, value))))
}

fn joined(a: &RecordBatch, b: &RecordBatch) -> RecordBatch {
    concat_batches(a.schema_ref(), [a, b]).unwrap()
}

#[test]
fn a_fault_is_stopped_with_no_checks_written() {
    let orders = Orders { rows: 2000, ..ORDERS };
    let feed = Feed::of((0..14).map(|day| orders.on(day)));
    let unit = "`amount` is about 100 times its usual size: a change of unit?";
    feed.assert_stops(&Orders { scale: 100.0, ..orders }.on(14), &["amount"], unit);
    feed.assert_stops(&Orders { blank: 0.12, ..orders }.on(14), &["account_age"], "is missing in 1");
    feed.assert_stops(&Orders { rows: 100, ..orders }.on(14), &["rows"], "100 rows, against 2,000");
}

#[test]
fn paise_is_caught_on_the_second_batch_ever() {
    let feed = Feed::of([ORDERS.on(0)]);
    feed.assert_stops(&Orders { scale: 100.0, ..ORDERS }.on(1), &["amount"], "100 times");
    feed.assert_stops(&Orders { scale: 0.01, ..ORDERS }.on(1), &["amount"], "1/100 of");
    let fee = |fee: i64| batch([("id", ints(0..200)), ("fee", ints([fee; 200]))]);
    Feed::of([fee(5)]).assert_stops(&fee(500), &["fee"], "100 times");
}

#[test]
fn an_accepted_fault_excuses_nothing() {
    let paise = Orders { scale: 100.0, ..ORDERS };
    for (fault, check) in [(paise, "amount"), (Orders { blank: 0.5, ..ORDERS }, "account_age")] {
        for days in [1, 2, 14] {
            let mut feed = Feed::of((0..days).map(|day| ORDERS.on(day)));
            feed.accept(&fault.on(days));
            feed.assert_stops(&fault.on(days + 1), &[check], "");
            feed.assert_stops(&paise.on(days + 1), &["amount"], "100 times");
            feed.assert_stops(&ORDERS.on(days + 1), &[], "");
        }
    }
}

#[test]
fn numbers_go_wrong_in_many_ways() {
    let (feed, day) = (Feed::fortnight(), ORDERS.on(14));
    let stops =
        |change: &dyn Fn(usize, f64) -> f64, words| feed.assert_stops(&amounts(&day, change), &["amount"], words);
    stops(&|_, amount| amount * 2.2, "a change of unit?");
    stops(&|_, amount| amount + 50_000.0, "a change of unit or origin?");
    stops(&|_, amount| -amount, "a change of sign?");
    stops(&|row, amount| if row % 20 == 0 { amount * 1000.0 } else { amount }, "is a part in another unit?");
    stops(&|row, amount| if row % 10 == 0 { 0.0 } else { amount }, "10% of `amount` is 0");
    stops(&|row, amount| if row % 4 == 0 { 999.0 } else { amount }, "25% of `amount` is `999`");
    stops(&|row, amount| if row % 5 == 0 { f64::NAN } else { amount }, "missing in 20%");
    stops(&|_, _| 1500.0, "100% of `amount`");
}

#[test]
fn text_goes_wrong_in_many_ways() {
    let day =
        |day| with(&ORDERS.on(day), "email", texts((0..600).map(|row| format!("user{}@example.com", day * 600 + row))));
    let (feed, day) = (Feed::of((0..7).map(day)), day(7));
    let stops = |name, change: &dyn Fn(usize, &str) -> String, words| {
        feed.assert_stops(&rewrite(&day, name, change), &[name], words);
    };
    stops("payment", &|_, text| text.to_uppercase(), "a new spelling of `card`?");
    stops("payment", &|row, text| if row % 5 == 0 { "bnpl" } else { text }.into(), "20% of `payment` is `bnpl`");
    stops("payment", &|row, text| if text == "wallet" { ["card", "upi"][row % 2] } else { text }.into(), "`wallet`");
    stops("country", &|_, text| format!("{text} "), "a new spelling of `IN`?");
    stops("country", &|row, text| if row % 4 == 0 { "N/A" } else { text }.into(), "25% of `country` is `N/A`");
    stops("email", &|_, text| text.to_uppercase(), "a change of format?");
    stops("email", &|_, text| text.replace("user", "user-"), "3.0 punctuation marks");
    stops("email", &|_, text| format!("{}@e.c", &text[4..8]), "bytes a value");
}

#[test]
fn swapped_columns_are_named_together() {
    let swap = |a, b| {
        let day = ORDERS.on(14);
        with(&with(&day, a, day[b].clone()), b, day[a].clone())
    };
    let feed = Feed::fortnight();
    feed.assert_stops(&swap("payment", "country"), &["country", "payment"], "`payment` and `country` look swapped");
    feed.assert_stops(&swap("id", "account_age"), &["account_age", "id"], "`id` and `account_age` look swapped");
}

#[test]
fn rows_that_come_twice_or_not_at_all() {
    let (feed, day) = (Feed::fortnight(), ORDERS.on(14));
    feed.assert_stops(&joined(&day, &day), &["rows"], "50% of the rows are copies");
    feed.assert_stops(&joined(&day, &day.slice(0, 60)), &["rows"], "9.1% of the rows are copies");
    feed.assert_stops(
        &joined(&ORDERS.on(13).slice(0, 599), &day.slice(0, 1)),
        &["rows"],
        "this batch repeats the last",
    );
    feed.assert_stops(&ORDERS.on(5), &["rows"], "`5.csv`");
    feed.assert_stops(&day.slice(0, 300), &["rows"], "300 rows, against 600");
    feed.assert_stops(&day.slice(0, 0), &["rows"], "0 rows, against 600");
}

#[test]
fn a_file_that_is_overwritten_is_judged_against_its_earlier_contents() {
    let mut feed = Feed::default();
    feed.name = Some("orders.csv");
    let feed = feed.and((0..14).map(|day| ORDERS.on(day)));
    feed.assert_stops(&Orders { scale: 100.0, ..ORDERS }.on(14), &["amount"], "100 times");
    feed.assert_stops(&ORDERS.on(13).slice(0, 50), &["rows"], "50 rows");
    let damaged = rewrite(&ORDERS.on(13), "payment", |row, text| if row % 5 == 0 { "?" } else { text }.into());
    feed.assert_stops(&damaged, &["payment"], "20%");
}

#[test]
fn a_category_that_doubles_gets_a_look() {
    for usual in [0.02, 0.1, 0.3] {
        let day = |day: i64, share: f64| {
            let (mut rng, rows) = (rng(day as u64), 0..2000);
            let kind = texts(rows.clone().map(|_| if rng.random_bool(share) { "refund" } else { "sale" }));
            batch([("id", ints(rows.map(|row| day * 2000 + row))), ("kind", kind)])
        };
        let found = Feed::of((0..7).map(|number| day(number, usual))).judge(&day(7, 2.0 * usual));
        assert!(found[1].diagnosis.as_ref().is_some_and(|said| said.contains("`refund`")), "{usual}: {found:#?}");
    }
}

#[test]
fn gaps_that_keep_their_usual_company_are_only_unusual() {
    let day = |day: u64, cancelled: [f64; 3]| {
        let mut rng = rng(day);
        let fates: Vec<f64> = (0..600).map(|_| rng.random()).collect();
        let times = batch(["departed", "arrived", "air_time"].into_iter().zip(cancelled).map(|(name, share)| {
            let values: Float64Array = fates.iter().map(|fate| (*fate >= share).then(|| rng.random())).collect();
            (name, Arc::new(values) as _)
        }));
        with(&times, "flight", floats(fates))
    };
    let feed = Feed::of((0..7).map(|number| day(number, [0.01; 3])));
    feed.assert_notices(&day(7, [0.5; 3]), "departed", "is missing in");
    feed.assert_stops(&day(7, [0.3, 0.3, 0.01]), &["arrived", "departed"], "is missing in");
}

#[test]
fn a_column_out_of_step_or_mirrored_is_caught() {
    let day = |day: u64, shift: usize, sign: f64| {
        let mut rng = rng(day);
        let miles: Vec<f64> = (0..400).map(|_| rng.random_range(100.0..900.0)).collect();
        let minutes = floats((0..400).map(|row| miles[(row + shift) % 400] / 8.0 + rng.random_range(0.0..20.0)));
        let delay = floats((0..400).map(|_| sign * (10.0 * normal(&mut rng).exp() - 10.0)));
        batch([("miles", floats(miles)), ("minutes", minutes), ("delay", delay)])
    };
    let feed = Feed::of((0..14).map(|number| day(number, 0, 1.0)));
    feed.assert_stops(&day(14, 1, 1.0), &["miles", "minutes"], "out of step");
    feed.assert_stops(&day(14, 0, -1.0), &["delay"], "a change of sign?");
}

#[test]
fn a_drop_rate_that_jumps_is_a_fault_of_the_rows() {
    let mut feed = Feed::default();
    feed.dropped.insert("test order".into(), 12);
    let mut feed = feed.and((0..7).map(|day| ORDERS.on(day)));
    feed.dropped.insert("test order".into(), 306);
    feed.assert_stops(&Orders { rows: 306, ..ORDERS }.on(7), &["rows"], "dropped as `test order` is 50%, against 2%");
}
