//! What an asset has published and what it was built from: all that a run with nothing to do reads.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use tidegate_core::{Digest, Instant};

use crate::ledger::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Head {
    /// 0 until something is published.
    pub version: u64,
    pub fingerprint: Digest,
    pub rows: u64,
    pub content: Content,
    pub basis: Basis,
    /// Of a derived table: its code, settings and variables as of the last edit that changed its rows.
    #[serde(skip_serializing_if = "is_default")]
    pub made_by: Digest,
    /// The latest value of each column with `fresh_within`.
    #[serde(skip_serializing_if = "is_default")]
    pub newest: BTreeMap<String, Option<Instant>>,
    #[serde(skip_serializing_if = "is_default")]
    pub metrics: BTreeMap<String, f64>,
    #[serde(skip_serializing_if = "is_default")]
    pub spread: BTreeMap<String, f64>,
    /// The version of a model that serves.
    #[serde(skip_serializing_if = "is_default")]
    pub champion: Option<u64>,
    /// Whether the last gate stopped something.
    #[serde(skip_serializing_if = "is_default")]
    pub stopped: bool,
    /// The journal entry that last changed the asset. The store sets this and the next two.
    pub entry: u64,
    pub delta_commits: u64,
    pub created: Instant,
}

/// What readers of `ASSET`, `history.ASSET` and `dropped.ASSET` would see, column order included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub table: Digest,
    pub history: Digest,
    pub dropped: Digest,
}

/// What an asset was built from. It is stale when any of this would now be different.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Basis {
    pub code: Digest,
    pub settings: Digest,
    #[serde(skip_serializing_if = "is_default")]
    pub variables: BTreeMap<String, Digest>,
    pub inputs: BTreeMap<String, Seen>,
    /// A source's list of files, or a step's first partition. None means that only reading can tell.
    pub extent: Option<Digest>,
    pub checks: Digest,
    /// The Python libraries that its code ran on, in the workers' own terms.
    #[serde(skip_serializing_if = "is_default")]
    pub libraries: serde_json::Value,
    /// The values of `$as_of` that would give the same result, if not all of them.
    #[serde(skip_serializing_if = "is_default")]
    pub valid: Option<Range<Instant>>,
    /// A source's paths or function. They say where deliveries come from, so a change rebuilds nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub place: Option<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub taken: Taken,
}

/// How an instance came by a source's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Taken {
    #[default]
    Whole,
    Limited,
    /// From this version of the instance that loaded it.
    Borrowed(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub content: Digest,
    pub version: u64,
    pub entry: u64,
}
