//! With little room the rows go to disk, and no bit of a result changes.

use super::*;

fn pieces(all: &RecordBatch) -> Vec<RecordBatch> {
    (0..all.num_rows()).step_by(3000).map(|start| all.slice(start, 3000)).collect()
}

#[test]
fn models_metrics_and_leaks_are_the_same_from_disk() {
    let (pieces, cancel) = (pieces(&loans(24_000)), Cancel::default());
    let weighted = Recipe { weight: Some("w".into()), ..latest(&["x", "city"], 0.7) };
    let balanced = Recipe { algorithm: trees(2), resample: Some(Resample::Up), ..recipe(&["x", "city"]) };
    let linear = Recipe { algorithm: LINEAR, label: "id".into(), ..recipe(&["x", "city"]) };
    for recipe in [weighted, balanced, linear] {
        let [little, much] = [1, 1000].map(|size| train_within(&recipe, &pieces, (&memory(size), &cancel)).unwrap());
        assert!(little.sides.train.iter().any(Held::is_on_disk) && !much.sides.train.iter().any(Held::is_on_disk));
        assert_eq!((json(&little.model), &little.metrics), (json(&much.model), &much.metrics));
        let typical = |trained: &Trained| tidegate_learn::typical(&recipe, &trained.sides, 50).unwrap();
        assert_eq!(typical(&little), typical(&much));
        let unseen = tidegate_learn::unseen(&recipe, &held(&pieces), &held(&pieces), (&memory(1), &cancel)).unwrap();
        assert_eq!(values(&unseen, "id"), values(&much.sides.test, "id"));
    }
}

#[test]
fn a_split_by_time_falls_at_the_same_row_however_far_apart_the_times_are() {
    let mut random = ChaCha8Rng::seed_from_u64(9);
    let times: Vec<i64> =
        (0..2998).map(|row| random.random::<i64>() >> (row % 40)).chain([i64::MIN, i64::MAX]).collect();
    let all = table([("id", ints(times.clone())), ("x", ints(0..3000)), ("y", ints((0..3000).map(|row| row % 2)))]);
    let mut expected = times;
    expected.sort_unstable();
    for (share, rows) in [(0.25, 750), (0.5, 1500), (0.875, 2625)] {
        let mut found = values(&split(&latest(&["x"], share), from_ref(&all)).unwrap().test, "id");
        found.sort_unstable();
        assert_eq!(found, expected[3000 - rows..]);
    }
}

#[test]
fn trees_that_cannot_fit_say_what_they_need() {
    let (recipe, cancel) = (Recipe { algorithm: trees(1), ..latest(&["x"], 0.1) }, Cancel::default());
    let batch = table([("id", ints(0..3000)), ("x", ints(0..3000)), ("y", ints((0..3000).map(|row| row % 2)))]);
    let sides = Sides { train: held(&vec![batch.clone(); 100]), test: held(&[batch]), task: Task::Classes };
    let refusal = tidegate_learn::fit(&recipe, &sides, 1, (&memory(20), &cancel)).unwrap_err().to_string();
    assert!(refusal.ends_with("takes a `memory` of 39MB or more; it is 20MB"), "{refusal}");
}
