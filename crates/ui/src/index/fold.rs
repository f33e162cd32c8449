//! What the index keeps of the journal's entries: a line for each run, and how each asset last fared.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate_core::Instant;
use tidegate_store::{Build, Entry, Outcome, Record, RunStatus, Status};

/// A run's line names no more of the assets that stopped or failed.
const NAMED: usize = 4;

pub(super) struct Folded {
    pub latest: BTreeMap<String, Latest>,
    /// Oldest first.
    pub runs: Vec<Summary>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub run: u64,
    /// None if it is still going, or was killed.
    status: Option<RunStatus>,
    command: Option<String>,
    started: Instant,
    pub as_of: Instant,
    seconds: Option<f64>,
    counts: BTreeMap<Status, u64>,
    trouble: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Latest {
    pub run: u64,
    pub status: Status,
    /// Its error, or else why it ran or was skipped.
    pub why: String,
    /// The first of the runs that have ended this way for it, and when that was.
    pub since: (u64, Instant),
    /// When its version was published.
    pub published: Option<Instant>,
    /// How many checks its last gate found unusual.
    pub notices: usize,
    /// The notices of its last turn, such as that a model is served unlike it was trained.
    pub remarks: Vec<String>,
}

impl Summary {
    pub fn has_passed(&self) -> bool {
        self.status == Some(RunStatus::Passed)
    }
}

impl Folded {
    pub fn add(&mut self, entry: &Entry) {
        let (run, builds) = match &entry.record {
            Record::Build { run, build } => (*run, std::slice::from_ref(&**build)),
            Record::Run(run) => (run.run, run.assets.as_slice()),
            _ => return,
        };
        let started = builds.first().and_then(|build| build.started).unwrap_or(entry.at);
        let begun = self.runs.pop_if(|last| last.run == run);
        let mut summary = begun.unwrap_or_else(|| Summary { run, started, as_of: started, ..Summary::default() });
        if let Record::Run(whole) = &entry.record {
            (summary.status, summary.command) = (Some(whole.status), Some(whole.command.clone()));
            (summary.started, summary.as_of, summary.seconds) = (whole.started, whole.as_of, Some(whole.seconds));
        }
        for build in builds {
            let latest = self.latest.entry(build.name.clone()).or_default();
            // One that failed after it had published is recorded twice.
            if latest.run == run {
                summary.counts.entry(latest.status).and_modify(|count| *count -= 1);
            }
            *summary.counts.entry(build.status).or_default() += 1;
            if matches!(build.status, Status::Stopped | Status::Failed) && summary.trouble.len() < NAMED {
                summary.trouble.push(build.name.clone());
            }
            latest.add(run, entry, build);
        }
        self.runs.push(summary);
    }
}

impl Latest {
    fn add(&mut self, run: u64, entry: &Entry, build: &Build) {
        if self.run == 0 || self.status != build.status {
            self.since = (run, entry.at);
        }
        (self.run, self.status) = (run, build.status);
        self.why.clone_from(build.error.as_ref().unwrap_or(&build.why));
        self.remarks.clone_from(&build.notices);
        if entry.update.as_ref().is_some_and(|update| update.new_version) {
            self.published = Some(entry.at);
        }
        if matches!(build.status, Status::Built | Status::Unchanged) && !build.checks.is_empty() {
            let is_unusual = |check: &&tidegate_store::Checked| check.outcome == Outcome::Notice && !check.accepted;
            self.notices = build.checks.iter().filter(is_unusual).count();
        }
    }
}
