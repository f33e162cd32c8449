//! The promises of the engine, the store and the road between them, on real projects in temporary folders.
//!
//! `TIDEGATE_SEEDS=500` runs the seeded tests with that many seeds, and `TIDEGATE_SEEDS=17..18` with just those.
#![allow(clippy::unwrap_used)]

mod arithmetic;
mod edits;
mod failures;
mod histories;
mod online;
mod plans;
mod predictions;
mod pushes;
mod reach;
mod redis;
mod s3;
mod serving;
mod shortcuts;
mod site;
mod threads;
mod upkeep;
mod upserts;
mod zones;

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

/// Runs a property for each seed, and says which seed broke it.
fn for_seeds(usual: u64, property: impl Fn(u64, &mut ChaCha8Rng)) {
    let seeds = std::env::var("TIDEGATE_SEEDS").map_or(0..usual, |text| {
        let (first, end) = text.split_once("..").unwrap_or(("0", &text));
        first.parse().unwrap()..end.parse().unwrap()
    });
    for seed in seeds {
        let attempt = std::panic::AssertUnwindSafe(|| property(seed, &mut ChaCha8Rng::seed_from_u64(seed)));
        assert!(std::panic::catch_unwind(attempt).is_ok(), "it fails with TIDEGATE_SEEDS={seed}..{}", seed + 1);
    }
}
