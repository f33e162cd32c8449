//! Decides what is stale, builds it, gates it and publishes it.
//!
//! Every table takes one road: its rows go through an [`intake::Intake`], the candidate is judged by a
//! [`gate::Gate`], and [`publish`] writes one journal entry, for a pass or a stop alike.

mod decide;
mod derived;
mod diff;
pub mod engine;
pub mod erase;
mod error;
mod features;
mod gate;
mod git;
pub mod instance;
mod intake;
mod job;
mod lineage;
mod live;
mod meta;
mod model;
mod needs;
pub mod online;
mod private;
mod publish;
mod python;
mod records;
pub mod remote;
mod review;
mod runner;
mod schedule;
pub mod served;
mod source;
mod step_test;
mod tables;
mod turn;

pub use derived::slices::{Backfill, WhichCode};
pub use diff::{ColumnDiff, Described, Diff, Side, diff};
pub use error::{Error, Result};
pub use gate::distribution::{Distribution, Scale, Shape};
pub use gate::evidence::{Compared, Evidence, evidence};
pub use lineage::{Traced, Trained, trace};
pub use live::{Going, Progress, going};
pub use model::registry::{Claim, Explained, Listed, ModelName, Reproduced, Subject, versions};
pub use model::{Card, Contest, Metrics};
pub use private::{private_among, private_columns, private_in_version, readers_of};
pub use records::{Past, past_run, past_runs};
pub use review::review;
pub use runner::{Observer, Runner};
pub use source::standalone::{check_files, read_files};
pub use step_test::Tested;
pub use tables::query;
pub use tidegate_overflow::{Held, Holder};

/// Where the project's store is. Nothing is reached until it is used.
pub fn storage(project: &tidegate_project::Project) -> std::sync::Arc<dyn tidegate_store::Storage> {
    tidegate_store::storage_at(&project.store, &project.local_folder())
}
