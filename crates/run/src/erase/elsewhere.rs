//! Carries an erasure to the other machines that share a store. Each has its own prediction log, embedded online store
//! and index, which the machine that erases cannot reach.
//!
//! Invariant: a machine does this before it reads or adds to any of those, and notes it as done only afterwards.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};

use arrow::array::{BooleanArray, RecordBatch};
use serde::{Deserialize, Serialize};
use tidegate_core::Instant;
use tidegate_store::{Folder, Storage, Store};

use super::derived::{Copies, among};
use super::search::Search;
use crate::{Result, Runner, online, served};

const SEEN: &str = "seen.json";

/// A model, a column of its log, and the hashes of the values that erased people had in it.
type Hashes = Vec<(String, String, BTreeSet<u64>)>;

/// The journal that this machine's folder for an instance goes with, and the last erasure that it has been through.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
struct Seen {
    began: Instant,
    erased: u64,
}

/// While the sources' old files still say who the person was.
pub(super) fn leave_word(runner: &Runner, search: &Search, erasure: u64) -> Result<()> {
    let (store, mut hashes) = (runner.store, Hashes::new());
    if !store.is_remote() {
        return Ok(());
    }
    for model in store.models() {
        for table in store.head(&model).basis.inputs.keys() {
            let copies = Copies::in_log(runner, search, table)?;
            hashes.extend(
                copies.own().map(|(column, own)| (model.clone(), column.clone(), own.iter().copied().collect())),
            );
        }
    }
    Ok(store.leave_unlogged(erasure, &hashes)?)
}

/// Does here what other machines have done to the instance: erased people from it, or dropped it and begun it again.
/// It makes no request unless they have.
pub fn catch_up(store: &Store) -> Result<()> {
    if !store.is_remote() || store.last_entry() == 0 {
        return Ok(());
    }
    let (own, now) = (Folder(store.local("")), Seen { began: store.began(), erased: store.erased() });
    let failed = |source: io::Error| tidegate_store::Error::Io { action: "update", path: SEEN.to_owned(), source };
    let seen: Option<Seen> = match own.read(SEEN) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        read => serde_json::from_slice(&read.map_err(failed)?).ok(),
    };
    if seen.is_some_and(|seen| seen >= now) {
        return Ok(());
    }
    store.keep_local_folder()?;
    let is_reborn = seen.is_some_and(|seen| seen.began != now.began);
    if is_reborn || now.erased > 0 {
        store.heed_erasures()?;
        online::destroy_embedded(store)?;
        own.delete_folder(tidegate_store::INDEX).map_err(failed)?;
    }
    if is_reborn {
        own.delete_folder(served::LOGS).map_err(failed)?;
    } else if own.exists(served::LOGS).map_err(failed)? {
        for (model, column, theirs) in
            store.unlogged::<Hashes>(seen.map_or(0, |seen| seen.erased))?.into_iter().flatten()
        {
            let theirs = theirs.into_iter().collect();
            let keep = |rows: &RecordBatch| Ok(BooleanArray::new(!&among(rows, &column, &theirs)?, None));
            served::retain_rows(store, &model, &keep)?;
        }
    }
    Ok(own.overwrite(SEEN, serde_json::json!(now).to_string().as_bytes()).map_err(failed)?)
}
