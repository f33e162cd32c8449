//! What happened, as `run`, `log`, `show` and `meta.*` tell it. These shapes are also the `--json` output.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};
use tidegate_core::{Digest, Instant};

use crate::ledger::is_default;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    /// An asset's turn in a run that did something. The other assets' turns are in the run's own record.
    Build {
        run: u64,
        build: Box<Build>,
    },
    Run(Run),
    Review(Review),
    /// The instance holds its sources still from here on, or with none, lets them move again.
    Freeze(Option<Frozen>),
    /// A person has been taken out of an asset's files.
    Erase,
    /// The store's erasures up to this number are finished here.
    Erased(u64),
    Compact,
    Collect,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frozen {
    pub as_of: Instant,
    /// The instance's settings that chose its rows. None from the start of a refresh until it has finished.
    pub settings: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub run: u64,
    pub instance: String,
    pub status: RunStatus,
    pub command: String,
    #[serde(with = "as_text")]
    pub started: Instant,
    #[serde(with = "as_text")]
    pub as_of: Instant,
    pub seconds: f64,
    pub peak_memory: Option<u64>,
    pub git_commit: Option<String>,
    /// Whether the project's files differed from that commit. Only a run that builds something looks.
    pub git_dirty: Option<bool>,
    pub assets: Vec<Build>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunStatus {
    Passed,
    Stopped,
    Failed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    pub name: String,
    pub status: Status,
    pub why: String,
    /// This and the next two describe what is published after the run.
    pub version: Option<u64>,
    pub fingerprint: Option<Digest>,
    pub rows: Option<u64>,
    /// Rows read or computed, before `drop` and `upsert`.
    pub rows_in: u64,
    pub dropped: BTreeMap<String, u64>,
    pub partitions: Vec<String>,
    pub attempts: u32,
    /// When its first attempt began.
    #[serde(skip_serializing_if = "is_default", with = "as_text::optional")]
    pub started: Option<Instant>,
    pub seconds: f64,
    /// The most memory that the process had used by the time this asset was done.
    pub peak_memory: Option<u64>,
    pub metrics: BTreeMap<String, f64>,
    pub checks: Vec<Checked>,
    /// The standard deviation of each metric over a model's seeds.
    #[serde(skip_serializing_if = "is_default")]
    pub spread: BTreeMap<String, f64>,
    /// The version of a model that serves after the run, and how the new one compared with the champion.
    #[serde(skip_serializing_if = "is_default")]
    pub champion: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub promotion: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub code: Option<Digest>,
    /// Of a source that was taken from another instance: where it was loaded and its version there, as `full_fresh@3`.
    #[serde(skip_serializing_if = "is_default")]
    pub origin: Option<String>,
    /// The instance that had already computed this result.
    #[serde(skip_serializing_if = "is_default")]
    pub reused: Option<String>,
    /// The version of each input.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub seeds: Vec<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub notices: Vec<String>,
    /// The columns that its gate knew to be private, and whose values its checks therefore do not quote.
    #[serde(skip_serializing_if = "is_default")]
    pub private: BTreeSet<String>,
    /// How many rows are in `rejected.ASSET`.
    #[serde(skip_serializing_if = "is_default")]
    pub rejected: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// The rest of the error, which may quote values. It is shown by the run and never written to the journal.
    #[serde(skip_serializing_if = "is_default")]
    pub error_detail: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Built,
    Unchanged,
    #[default]
    Fresh,
    /// Only `tidegate status` says this.
    Stale,
    /// Only `tidegate check` says this.
    Passed,
    Stopped,
    Failed,
    Skipped,
}

/// One check's verdict on one batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checked {
    pub name: String,
    pub batch: String,
    pub outcome: Outcome,
    pub observed: serde_json::Value,
    pub expected: String,
    /// The evidence, in a sentence.
    #[serde(skip_serializing_if = "is_default")]
    pub message: Option<String>,
    /// Values from a failing row. It is shown by the run and never written to the journal.
    #[serde(skip_serializing_if = "is_default")]
    pub example: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub hint: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub why: Option<String>,
    /// Of the rule, in the asset's file.
    #[serde(skip_serializing_if = "is_default")]
    pub line: Option<u32>,
    /// It failed, and a person let the batch through.
    #[serde(skip_serializing_if = "is_default")]
    pub accepted: bool,
    /// No person can let this failure through.
    #[serde(rename = "final", skip_serializing_if = "is_default")]
    pub is_final: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Pass,
    Notice,
    Fail,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Review {
    pub asset: String,
    pub decision: Decision,
    pub batches: Vec<String>,
    pub who: String,
    #[serde(with = "as_text")]
    pub when: Instant,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Accepted,
    /// Accepted as the new normal.
    Rebaselined,
    Rejected,
    Promoted,
    RolledBack,
}

impl Record {
    pub(crate) fn builds_mut(&mut self) -> &mut [Build] {
        match self {
            Self::Build { build, .. } => std::slice::from_mut(&mut **build),
            Self::Run(run) => &mut run.assets,
            _ => &mut [],
        }
    }
}

impl Review {
    /// "data/3.csv of `orders`".
    pub fn subject(&self) -> String {
        match self.batches.as_slice() {
            [only] if *only == self.asset => format!("`{only}`"),
            batches => format!("{} of `{}`", batches.join(", "), self.asset),
        }
    }
}

impl Status {
    /// Whether assets downstream may be built.
    pub fn is_settled(self) -> bool {
        matches!(self, Self::Built | Self::Unchanged | Self::Fresh)
    }
}

impl RunStatus {
    pub fn of(assets: &[Build]) -> Self {
        let any = |status| assets.iter().any(|asset| asset.status == status);
        match (any(Status::Failed), any(Status::Stopped)) {
            (true, _) => Self::Failed,
            (_, true) => Self::Stopped,
            _ => Self::Passed,
        }
    }
}

/// These display as they are written in JSON.
macro_rules! display_as_json {
    ($($word:ty),*) => {$(
        impl fmt::Display for $word {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}
display_as_json!(Status, RunStatus, Outcome, Decision, crate::Holding, crate::Attached);

mod as_text {
    use serde::{Deserialize, Deserializer, Serializer, de};
    use tidegate_core::{Instant, Zone};

    pub fn serialize<S: Serializer>(instant: &Instant, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(instant)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Instant, D::Error> {
        Instant::parse(&String::deserialize(deserializer)?, Zone::UTC).map_err(de::Error::custom)
    }

    /// For a field that is left out when it is none.
    pub mod optional {
        use super::{Deserializer, Instant, Serializer};

        pub fn serialize<S: Serializer>(instant: &Option<Instant>, serializer: S) -> Result<S::Ok, S::Error> {
            super::serialize(&instant.unwrap_or_default(), serializer)
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Instant>, D::Error> {
            super::deserialize(deserializer).map(Some)
        }
    }
}
