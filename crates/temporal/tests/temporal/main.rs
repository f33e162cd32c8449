//! Holds the kernels to the rules of a feature group.
#![allow(clippy::unwrap_used)]

mod edges;
mod properties;
mod rules;
mod table;
