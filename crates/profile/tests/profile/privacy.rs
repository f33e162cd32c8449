//! A private column is still watched, and none of its values is kept or said.

use arrow::array::RecordBatch;

use crate::batches::{Feed, ORDERS, batch, ints, profiler, texts, with};

fn day(day: i64) -> RecordBatch {
    let with_illness =
        with(&ORDERS.on(day), "illness", texts((0..600).map(|row| ["gout", "mumps", "shingles"][row % 3])));
    with(&with_illness, "salary", ints((0..600).map(|row| 987_654_000 + row % 7)))
}

fn holds_a_secret(text: &str) -> bool {
    ["gout", "mumps", "shingles", "987654"].iter().any(|secret| text.contains(secret))
}

#[test]
fn a_profile_is_the_same_whatever_the_private_values_are() {
    let profile = |pin: i64, name: &str| {
        let rows = batch([("id", ints(0..9)), ("pin", ints([pin; 9])), ("name", texts([name; 9]))]);
        profiler(&rows, &["pin", "name"]).finish()
    };
    assert_eq!(profile(1234, "asha"), profile(-98_765, "ravi"));
    let summary = serde_json::to_string(&profile(1234, "asha").summary("pin")).unwrap();
    assert_eq!(summary, r#"{"missing":0.0}"#);
}

#[test]
fn a_private_column_is_watched_without_being_quoted() {
    let mut feed = Feed::default();
    feed.private = vec!["illness", "salary"];
    let feed = feed.and((0..7).map(day));
    let stuck = with(&day(7), "illness", texts(["gout"; 600]));
    feed.assert_stops(&stuck, &["illness"], "is it stuck?");
    feed.assert_stops(&day(6), &["rows"], "repeats the last");
    assert!(!holds_a_secret(&format!("{:?}", feed.judge(&stuck))));
    assert!(!holds_a_secret(&serde_json::to_string(&feed.baseline).unwrap()));
}

#[test]
fn a_column_that_becomes_private_is_forgotten() {
    let mut feed = Feed::of((0..7).map(day));
    assert!(holds_a_secret(&serde_json::to_string(&feed.baseline).unwrap()));
    feed.private = vec!["illness", "salary"];
    assert!(!holds_a_secret(&format!("{:?}", feed.judge(&with(&day(7), "illness", texts(["flu"; 600]))))));
    assert_eq!(["illness", "illness", "absent"].map(|name| feed.baseline.conceal(name)), [true, false, false]);
    let mut feed = feed.and([day(7)]);
    assert!(!holds_a_secret(&serde_json::to_string(&feed.baseline).unwrap()));
    feed.private.clear();
    feed.and((8..11).map(day));
}
