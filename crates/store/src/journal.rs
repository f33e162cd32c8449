//! The journal's entries, and the form in which they and their snapshots are stored.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidegate_core::{Digest, Instant};

use crate::{Change, Error, Frozen, Head, Record, Result, Storage};

/// All that one event changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub number: u64,
    pub at: Instant,
    pub record: Record,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub update: Option<Update>,
    /// Every Delta log was up to date when this was written.
    pub settled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub asset: String,
    /// The entry before this one that changed the asset, or 0, so that its past is read without the rest.
    pub previous: u64,
    pub head: Arc<Head>,
    pub change: Change,
    pub new_version: bool,
    pub delta_commit: bool,
}

/// The journal, folded up to `entry`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct State {
    pub entry: u64,
    pub at: Instant,
    /// The time of the first entry, which tells this journal from another that has had its name.
    pub began: Instant,
    pub runs: u64,
    pub erased: u64,
    pub frozen: Option<Frozen>,
    pub heads: BTreeMap<String, Arc<Head>>,
    /// The tables whose Delta log may be behind.
    pub unsettled: BTreeSet<String>,
}

impl State {
    pub fn apply(&mut self, entry: &Entry) {
        (self.entry, self.at) = (entry.number, entry.at);
        if entry.number == 1 {
            self.began = entry.at;
        }
        if let Record::Build { run, .. } | Record::Run(crate::Run { run, .. }) = &entry.record {
            self.runs = *run;
        }
        match entry.record {
            Record::Freeze(frozen) => self.frozen = frozen,
            Record::Erased(number) => self.erased = number,
            _ => {}
        }
        if entry.settled {
            self.unsettled.clear();
        }
        if let Some(update) = &entry.update {
            self.heads.insert(update.asset.clone(), update.head.clone());
            self.unsettled.extend(update.delta_commit.then(|| update.asset.clone()));
        }
    }
}

pub(crate) fn entry_path(number: u64) -> String {
    format!("journal/{number:020}.json")
}

/// Two lines of JSON: the value, and the digest of the first line, so that damage cannot pass for history.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(value).expect("records have text keys");
    let digest = Digest::of_bytes(&bytes);
    bytes.extend(format!("\n\"{digest}\"\n").as_bytes());
    bytes
}

/// The value and its size, or none if there is no such file.
pub(crate) fn load<T: DeserializeOwned>(storage: &dyn Storage, path: &str) -> Result<Option<(T, usize)>> {
    let bytes = match storage.read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        other => other.map_err(Error::io("read", path))?,
    };
    let (value, check) = bytes.split_at(bytes.len().saturating_sub("\n\"\"\n".len() + 32));
    if serde_json::from_slice::<Digest>(check).ok() != Some(Digest::of_bytes(value)) {
        return Err(Error::damaged(path)("it does not match its checksum"));
    }
    Ok(Some((serde_json::from_slice(value).map_err(Error::damaged(path))?, bytes.len())))
}
