//! The instances of one store: a folder each, with a journal of its own.
//!
//! Invariant: nothing in an instance's folder depends on its name or on another folder. Instances share files only as
//! hard links or copies, so one is renamed, collected or dropped without a look at the rest.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::journal::entry_path;
use crate::{Address, Error, Folder, Holding, Ledger, Notes, Result, Storage, Store};

/// A dropped instance is moved here first, so that a crash cannot leave half of one.
const BIN: &str = ".dropped";

impl Store {
    /// The instances that have a past, in name order.
    pub fn instances(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for name in self.root.folders("").map_err(Error::io("list", "the instances"))? {
            let first = format!("{name}/{}", entry_path(1));
            names.extend(
                (name != BIN && self.root.exists(&first).map_err(Error::io("look for", &first))?).then_some(name),
            );
        }
        names.sort();
        Ok(names)
    }
}

impl Ledger {
    /// Another instance's rows, and what describes them, with this one's own reviews and memory of its runs.
    pub fn adopting(&self, theirs: &Self) -> Self {
        let (own, mut files) = (self.notes.clone(), theirs.files.clone());
        files.retain(|_, file| file.holds != Holding::Rejected);
        let notes = Notes {
            proven: Default::default(),
            stopped: vec![],
            rejected_columns: vec![],
            shares: own.shares,
            set_aside: own.set_aside,
            champions: own.champions,
            ..theirs.notes.clone()
        };
        Self {
            files,
            notes,
            attachments: Default::default(),
            reviews: self.reviews.clone(),
            erased: self.erased.clone(),
            ..theirs.clone()
        }
    }
}

/// Gives an instance the name of one that has no past. The caller holds both leases.
pub fn rename(store: &Store, empty: &Store) -> Result<()> {
    let (from, to) = (store.instance(), empty.instance());
    store.root.delete_folder(to).and_then(|()| store.root.move_folder(from, to)).map_err(Error::io("rename", from))
}

/// Deletes an instance and all its past. The caller holds its lease.
pub fn delete(store: &Store) -> Result<()> {
    if store.is_remote() {
        let deleted = store.delete_in_bucket().and_then(|()| Folder(store.local("")).delete_folder(""));
        return deleted.map_err(Error::io("delete", store.instance()));
    }
    empty_bin(store)?;
    store.root.move_folder(store.instance(), BIN).map_err(Error::io("delete", store.instance()))?;
    empty_bin(store)
}

pub(crate) fn empty_bin(store: &Store) -> Result<()> {
    store.root.delete_folder(BIN).map_err(Error::io("delete", BIN))
}

pub(crate) fn lease_file(root: &dyn Storage, instance: &str) -> PathBuf {
    root.local(&format!("{instance}.lease"))
}

/// One instance's folder, as a storage of its own.
pub(crate) struct Within {
    root: Arc<dyn Storage>,
    prefix: String,
}

impl Within {
    pub fn new(root: Arc<dyn Storage>, instance: &str) -> Self {
        Self { root, prefix: format!("{instance}/") }
    }

    fn full(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }
}

impl Storage for Within {
    fn read(&self, path: &str) -> io::Result<Bytes> {
        self.root.read(&self.full(path))
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes> {
        self.root.read_range(&self.full(path), range)
    }

    fn read_ranges(&self, path: &str, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        self.root.read_ranges(&self.full(path), ranges)
    }

    fn exists(&self, path: &str) -> io::Result<bool> {
        self.root.exists(&self.full(path))
    }

    fn create(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.root.create(&self.full(path), bytes)
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.root.replace(&self.full(path), bytes)
    }

    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.root.overwrite(&self.full(path), bytes)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let files = self.root.list(&self.full(folder))?.into_iter();
        Ok(files.filter_map(|(path, size)| Some((path.strip_prefix(&self.prefix)?.to_owned(), size))).collect())
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        self.root.delete(&self.full(path))
    }

    fn maybe_staged(&self, folder: &str) -> io::Result<Vec<String>> {
        let paths = self.root.maybe_staged(&self.full(folder))?;
        Ok(paths.iter().filter_map(|path| Some(path.strip_prefix(&self.prefix)?.to_owned())).collect())
    }

    fn delete_all(&self, paths: &[&str]) -> io::Result<()> {
        let paths: Vec<String> = paths.iter().map(|path| self.full(path)).collect();
        self.root.delete_all(&Vec::from_iter(paths.iter().map(String::as_str)))
    }

    fn link(&self, pairs: &[(String, String)]) -> io::Result<()> {
        self.root.link(&pairs.iter().map(|(from, to)| (self.full(from), self.full(to))).collect::<Vec<_>>())
    }

    fn folders(&self, folder: &str) -> io::Result<Vec<String>> {
        self.root.folders(&self.full(folder))
    }

    fn move_folder(&self, from: &str, to: &str) -> io::Result<()> {
        self.root.move_folder(&self.full(from), &self.full(to))
    }

    fn delete_folder(&self, folder: &str) -> io::Result<()> {
        self.root.delete_folder(&self.full(folder))
    }

    fn address(&self, path: &str) -> Address {
        self.root.address(&self.full(path))
    }

    fn local(&self, path: &str) -> PathBuf {
        self.root.local(&self.full(path))
    }
}
