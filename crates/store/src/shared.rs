//! What it takes for machines with no lease in common to share an instance.
//!
//! Invariant: put-if-absent is a lock only while no entry is deleted, and dropping an instance deletes them all. So a
//! writer first sees that the journal is still the one that it read, and a new journal begins only where none is left.

use std::io::ErrorKind;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::journal::{self, State, entry_path};
use crate::store::create_once;
use crate::{Error, Folder, Result, Storage, Store};

/// Holds a file for each `gc` that may be deleting.
pub(crate) const COLLECTING: &str = "collecting";
/// Holds what each erasure leaves for the machines that keep a prediction log.
const UNLOGGED: &str = "unlogged";

impl Store {
    /// Does work that is mostly requests to the storage.
    pub(crate) fn widely<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        if self.is_remote() { tidegate_s3::widely(work) } else { work() }
    }

    /// Makes the folder of [`Self::local`], which in a bucket no entry brings into being.
    pub fn keep_local_folder(&self) -> Result<()> {
        hide_from_git(&*self.root)?;
        std::fs::create_dir_all(self.local("")).map_err(Error::io("make", "this machine's folder"))
    }

    pub(crate) fn check_same_journal(&self, state: &State) -> Result<()> {
        let instance = self.instance();
        if state.entry == 0 {
            let cut_short = || {
                let hint = format!("`tidegate instance drop {instance} --yes` deletes the rest");
                Error::Refused(format!("the store holds part of a dropped instance `{instance}`; {hint}"))
            };
            return if self.has_remains()? { Err(cut_short()) } else { Ok(()) };
        }
        let (path, start) = (entry_path(1), format!(r#"{{"number":1,"at":{},"#, state.began.0));
        match self.storage.read_range(&path, 0..start.len() as u64) {
            Ok(found) if found == start => Ok(()),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::io("read", &path)(error)),
            _ => Err(Error::Conflict),
        }
    }

    /// Whether the instance has been dropped, and that was cut short or raced with a writer.
    pub fn has_remains(&self) -> Result<bool> {
        if !self.is_remote() {
            return Ok(false);
        }
        let entries = self.storage.list("journal").map_err(Error::io("list", "the journal"))?;
        Ok(!entries.is_empty() && entries.iter().all(|(path, _)| *path != entry_path(1)))
    }

    /// A bucket has no move. The first entry is what makes an instance, so deleting that is the one step. Before it goes
    /// only what can be made again, and what a later instance of the name would take for its own.
    pub(crate) fn delete_in_bucket(&self) -> std::io::Result<()> {
        let listed = self.storage.list("")?;
        let paths = listed.iter().map(|(path, _)| path.as_str());
        let (derived, rest): (Vec<_>, Vec<_>) =
            paths.partition(|path| path.starts_with("snapshots/") || path.contains("/_delta_log/"));
        let (entries, files): (Vec<_>, Vec<_>) = rest.into_iter().partition(|path| path.starts_with("journal/"));
        [derived, vec![&entry_path(1)], files, entries].iter().try_for_each(|paths| self.storage.delete_all(paths))
    }

    /// Deletes files that the journal has just been told are garbage, with a sign up from before that entry.
    pub(crate) fn while_collecting(&self, delete: impl FnOnce() -> Result<()>) -> Result<()> {
        if !self.is_remote() {
            return delete();
        }
        let sign = format!("{COLLECTING}/{}", uuid::Uuid::new_v4().simple());
        create_once(&*self.storage, &sign, &[])?;
        let deleted = delete();
        deleted.and(self.storage.delete(&sign).map_err(Error::io("delete", &sign)))
    }

    /// A file from another instance keeps its name. If an old copy is here, a `gc` elsewhere may be about to delete it.
    pub(crate) fn check_not_doomed(&self, paths: &[&String]) -> Result<()> {
        let signs = || self.storage.list(COLLECTING).map_err(Error::io("list", COLLECTING));
        if self.is_remote() && !paths.is_empty() && !signs()?.is_empty() {
            for path in paths {
                if self.has(path)? {
                    return Err(Error::Collecting);
                }
            }
        }
        Ok(())
    }

    /// Leaves other machines what they need to carry out the erasures up to this one. The first attempt knows most.
    pub fn leave_unlogged(&self, erasure: u64, hashes: &impl Serialize) -> Result<()> {
        create_once(&*self.storage, &format!("{UNLOGGED}/{erasure}.json"), &journal::encode(hashes))
    }

    /// What was left by the erasures after this one.
    pub fn unlogged<T: DeserializeOwned>(&self, after: u64) -> Result<Vec<T>> {
        let load = |number| journal::load(&*self.storage, &format!("{UNLOGGED}/{number}.json")).transpose();
        (after + 1..=self.erased()).filter_map(load).map(|found| Ok(found?.0)).collect()
    }
}

pub(crate) fn hide_from_git(root: &dyn Storage) -> Result<()> {
    let is_hidden = root.local(".gitignore").exists();
    if is_hidden { Ok(()) } else { create_once(&Folder(root.local("")), ".gitignore", b"*\n") }
}
