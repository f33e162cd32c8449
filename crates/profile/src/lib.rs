//! What Tidegate knows about rows without keeping them: their fingerprint, their profile, and whether it has drifted.

mod column;
mod drift;
pub mod fingerprint;
mod profile;
mod relations;
mod sample;

pub use drift::{Baseline, Finding, Share, Verdict};
pub use profile::{Profile, Profiler, Summary};
