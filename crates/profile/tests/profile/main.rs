//! Profiles and the drift verdict, on generated batches.
#![allow(clippy::unwrap_used)]

mod batches;
mod faults;
mod fingerprints;
mod ordinary;
mod privacy;
mod profiler;
mod share;
