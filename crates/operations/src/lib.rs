//! A project with nobody watching: when it runs, whom it tells, and how ready it is for that.

pub mod alerts;
mod folder;
pub mod schedule;
pub mod score;
