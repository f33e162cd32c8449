//! What the store keeps of an erasure, and how an erased past is read.
//!
//! Invariant: an erasure is written down, for all instances, before anything is removed, and an instance's journal says
//! that it is done only after the last file has gone. So one that was cut short is always known.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tidegate_core::{Digest, Instant};
use tidegate_profile::fingerprint::fingerprint;

use crate::journal::{self, entry_path};
use crate::store::create_once;
use crate::{DataFile, Entry, Error, Folder, Head, Holding, Ledger, Record, Result, Storage, Store, totals};

/// Beside the instances' folders, whose names cannot start with a dot.
const FOLDER: &str = ".erased";

/// In an instance's folder: whatever is made from its records, and can be made again.
pub const INDEX: &str = "index";

pub type Files = BTreeMap<String, Arc<DataFile>>;

/// For each source, and each list of its columns, the hashes of the values that rows may not have.
pub type Marks = BTreeMap<String, Vec<(Vec<String>, BTreeSet<u64>)>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Erasure {
    /// `ASSET.COLUMN`.
    pub column: String,
    pub who: String,
    pub when: Instant,
    pub reason: Option<String>,
    pub marks: Marks,
    /// Where each of those sources read, so that a new name for it does not let the person back in.
    pub places: BTreeMap<String, Digest>,
}

impl Store {
    /// Those of the whole store that are numbered above `after`.
    pub fn erasures(&self, after: u64) -> Result<BTreeMap<u64, Arc<Erasure>>> {
        let listed = self.root.list(FOLDER).map_err(Error::io("list", FOLDER))?;
        let number = |path: &str| path.strip_prefix(FOLDER)?.strip_prefix('/')?.strip_suffix(".json")?.parse().ok();
        // Each source's load asks, and there may be thousands.
        let mut read = self.erasures.lock();
        for number in listed.iter().filter_map(|(path, _)| number(path)).filter(|number| *number > after) {
            if !read.contains_key(&number) {
                read.extend(journal::load(&*self.root, &path(number))?.map(|(erasure, _)| (number, erasure)));
            }
        }
        Ok(read.range(after + 1..).map(|(number, erasure)| (*number, erasure.clone())).collect())
    }

    /// The file that the next erasure will be. A server that finds it there knows that it is behind.
    pub fn next_erasure(&self) -> Result<PathBuf> {
        Ok(self.root.local(&self.next_path()?))
    }

    fn next_path(&self) -> Result<String> {
        Ok(path(self.erasures(0)?.keys().last().map_or(1, |last| last + 1)))
    }

    pub fn add_erasure(&self, erasure: &Erasure) -> Result<()> {
        let path = self.next_path()?;
        self.root.create(&path, &journal::encode(erasure)).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Error::Conflict,
            _ => Error::at_first("write", &path)(error),
        })?;
        self.heed_erasures()
    }

    /// Makes the erasures in a bucket known to this machine's servers, which cannot ask it at each request.
    pub fn heed_erasures(&self) -> Result<()> {
        if !self.is_remote() {
            return Ok(());
        }
        let (last, own) = (self.erasures(0)?.into_keys().last().unwrap_or(0), Folder(self.root.local("")));
        // A store that was here before may have had more.
        own.delete(&path(last + 1)).map_err(Error::io("delete", &path(last + 1)))?;
        (1..=last).try_for_each(|number| create_once(&own, &path(number), &[]))
    }

    /// Passes every sentence in the records through `edit`, since one may quote a value. Nothing that an entry says
    /// of an asset's state can change, so this is safe beside readers.
    pub fn redact(&self, edit: &(dyn Fn(&mut String) + Sync)) -> Result<()> {
        let redact = |before: Entry| {
            let mut entry = before.clone();
            if let Record::Review(review) = &mut entry.record {
                edit(&mut review.reason);
            }
            for build in entry.record.builds_mut() {
                build.notices.iter_mut().chain(&mut build.error).for_each(edit);
                for check in &mut build.checks {
                    let observed =
                        if let serde_json::Value::String(text) = &mut check.observed { Some(text) } else { None };
                    [check.message.as_mut(), check.hint.as_mut(), Some(&mut check.expected), observed]
                        .into_iter()
                        .flatten()
                        .for_each(edit);
                }
            }
            let path = entry_path(entry.number);
            match entry == before {
                true => Ok(()),
                false => self.storage.overwrite(&path, &journal::encode(&entry)).map_err(Error::io("rewrite", &path)),
            }
        };
        self.widely(|| (1..=self.last_entry()).into_par_iter().try_for_each(|number| redact(self.entry(number)?)))?;
        Folder(self.local("")).delete_folder(INDEX).map_err(Error::io("delete", INDEX))
    }
}

fn path(number: u64) -> String {
    format!("{FOLDER}/{number:010}.json")
}

impl Ledger {
    /// What stands for a file today: itself, or the files that have the rest of its rows. None if it was discarded.
    pub fn successors(&self, path: &str, file: &Arc<DataFile>) -> Option<Files> {
        let Some(fate) = self.erased.get(path) else { return Some(Files::from([(path.to_owned(), file.clone())])) };
        let each = fate.as_ref()?.iter().map(|(path, file)| self.successors(path, file));
        Some(each.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Takes the erased rows out of an earlier state of the asset. A discarded file stays listed, and is found missing.
    pub(crate) fn amend(&self, head: &mut Arc<Head>, then: &mut Ledger) {
        if then.files.keys().any(|path| self.erased.contains_key(path)) {
            let today =
                |(path, file): (String, _)| self.successors(&path, &file).unwrap_or(Files::from([(path, file)]));
            then.files = std::mem::take(&mut then.files).into_iter().flat_map(today).collect();
            let ((rows, sum), head): ((u64, Digest), _) =
                (totals(&then.pieces(&[Holding::Table])), Arc::make_mut(head));
            (head.rows, head.fingerprint) = (rows, fingerprint(&then.columns, rows, sum));
        }
    }
}
