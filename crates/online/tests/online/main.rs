//! The store against the offline join, on entities large enough to be trees, and what they cost to read and write.
#![allow(clippy::unwrap_used)]

mod bounds;
mod equality;
mod rows;
