//! A share over runs: jumps and creep are seen, and tables that grow or saturate are left alone.

use rand::Rng;
use tidegate_profile::{Finding, Share, Verdict};

use crate::batches::rng;

/// The findings of all the runs that have one.
fn watch(runs: impl IntoIterator<Item = (u64, u64)>) -> Vec<Finding> {
    let mut share = Share::default();
    let run = |(part, whole)| {
        let finding = share.judge("the share kept", part, whole);
        share.admit(part, whole);
        finding
    };
    runs.into_iter().filter_map(run).collect()
}

fn gravest(runs: impl IntoIterator<Item = (u64, u64)>) -> (Verdict, String) {
    let finding = watch(runs).into_iter().max_by_key(|finding| finding.verdict).unwrap();
    (finding.verdict, finding.diagnosis.unwrap_or_default())
}

/// Runs of about `rows` rows, each of which is in the part with the chance for its run.
fn drawn(seed: u64, rows: u64, chances: impl IntoIterator<Item = f64>) -> Vec<(u64, u64)> {
    let mut rng = rng(seed);
    let run = |chance| {
        let whole = rng.random_range(rows * 9 / 10..=rows * 11 / 10);
        ((0..whole).filter(|_| rng.random_bool(chance)).count() as u64, whole)
    };
    chances.into_iter().map(run).collect()
}

fn cumulative(runs: Vec<(u64, u64)>) -> impl Iterator<Item = (u64, u64)> {
    runs.into_iter().scan((0, 0), |sum, run| {
        *sum = (sum.0 + run.0, sum.1 + run.1);
        Some(*sum)
    })
}

#[test]
fn there_is_no_verdict_before_five_runs_or_on_no_input() {
    assert_eq!(watch([(90, 100); 5]).len(), 0);
    assert_eq!(watch([(90, 100); 6].into_iter().chain([(0, 0)])).len(), 1);
}

#[test]
fn a_jump_is_a_fault_each_time() {
    for (usual, now) in [(980, 600), (1000, 900), (20, 150), (1000, 2000), (3000, 1500), (50, 0)] {
        let found = watch([(usual, 1000); 5].into_iter().chain([(now, 1000), (now, 1000), (usual, 1000)]));
        let verdicts: Vec<_> = found.iter().map(|finding| finding.verdict).collect();
        assert_eq!(verdicts, [Verdict::Fault, Verdict::Fault, Verdict::Usual], "{usual} to {now}");
    }
    let (_, said) = gravest([(980, 1000); 5].into_iter().chain([(600, 1000)]));
    assert_eq!(said, "the share kept is 60%, against 98% usually");
    assert_eq!(gravest([(980, 1000); 5].into_iter().chain([(50, 100)])).0, Verdict::Fault);
}

#[test]
fn a_jump_in_the_new_rows_of_a_growing_table_is_a_fault() {
    for (usual, now) in [(1.0, 0.5), (0.5, 0.0), (0.9, 0.3)] {
        for days in [5, 40] {
            let runs = drawn(1, 1000, std::iter::repeat_n(usual, days).chain([now]));
            assert_eq!(gravest(cumulative(runs)).0, Verdict::Fault, "{usual} to {now} after {days}");
        }
    }
}

#[test]
fn a_creep_is_noticed() {
    for seed in 0..5 {
        let dropped = || (-7..=21).map(|day: i32| 0.02 + 0.04 * f64::from(day.max(0)) / 21.0);
        let kept = || drawn(seed, 1000, dropped().map(|share| 1.0 - share));
        for (verdict, said) in [gravest(drawn(seed, 1000, dropped())), gravest(kept()), gravest(cumulative(kept()))] {
            assert!(verdict == Verdict::Unusual && said.contains('%'), "{seed}: {verdict:?} {said}");
        }
    }
    let (_, said) = gravest((0..=21).map(|day| (200 + day * 400 / 21, 10_000)));
    assert!(said.starts_with("the share kept has crept from 2"), "{said}");
}

#[test]
fn steady_growing_and_saturating_tables_are_usual() {
    let usual = (Verdict::Usual, String::new());
    for (seed, (rows, chance)) in [(10, 0.5), (30, 0.05), (1000, 0.02), (1000, 0.5)].into_iter().enumerate() {
        let runs = drawn(seed as u64, rows, [chance; 60]);
        assert_eq!(gravest(runs.clone()), usual, "{rows} rows at {chance}");
        assert_eq!(gravest(cumulative(runs)), usual, "{rows} more rows at {chance}");
    }
    assert_eq!(gravest((1..60).map(|day| (50, day * 200))), usual);
    assert_eq!(gravest((1..60).map(|day| (day * 5, day * 200 + 5000))), usual);
    assert_eq!(gravest([1000, 1000, 1000, 1000, 1000, 1000, 300, 9000].map(|whole| (200, whole))), usual);
    for groups in [300.0, 3000.0, 30_000.0] {
        let seen = |rows: u64| (groups * (1.0 - (-(rows as f64) / groups).exp())) as u64;
        assert_eq!(gravest((1..60).map(|day| (seen(day * 1000), day * 1000))), usual, "{groups} groups");
    }
}

#[test]
fn a_share_stays_tiny() {
    let mut share = Share::default();
    (0..1000).for_each(|run| share.admit(9000 + run, 10_000 + run));
    assert!(serde_json::to_vec(&share).unwrap().len() < 320);
}
