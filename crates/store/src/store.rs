//! One view of the journal, and the one way to add to it.
//!
//! Invariant: an entry is written only directly after the last that this view has seen. Snapshots are caches: if
//! one is missing or damaged, the journal gives the same answer.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::{Clock, Digest, Instant};

use crate::format::check_format;
use crate::instance::Within;
use crate::journal::{self, State, entry_path};
use crate::storage::Nowhere;
use crate::{Attached, Entry, Error, Head, Holding, Ledger, Record, Result, Storage, Update, delta};

/// A snapshot is written once opening would replay this many entries or bytes; in a bucket, where each is a request, any.
const REPLAY_LIMIT: (usize, usize) = (16, 64 << 10);

/// One instance's part of the store.
pub struct Store {
    pub(crate) root: Arc<dyn Storage>,
    instance: String,
    /// The instance's folder, which every path in its journal is relative to.
    pub(crate) storage: Arc<dyn Storage>,
    clock: Clock,
    view: Mutex<View>,
    pub(crate) erasures: Mutex<BTreeMap<u64, Arc<crate::Erasure>>>,
}

#[derive(Default)]
struct View {
    state: State,
    replayed: Replayed,
    ledgers: BTreeMap<String, (Arc<Ledger>, Replayed)>,
}

/// Entries and bytes since a snapshot.
#[derive(Clone, Copy, Default)]
struct Replayed(usize, usize);

/// A point in an asset's past.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Version(u64),
    Time(Instant),
}

impl Replayed {
    fn add(&mut self, bytes: usize) {
        *self = Self(self.0 + 1, self.1 + bytes);
    }

    /// Whether a snapshot is due; if so, the count starts again.
    fn take_if_due(&mut self, is_remote: bool) -> bool {
        let due = self.0 >= if is_remote { 1 } else { REPLAY_LIMIT.0 } || self.1 >= REPLAY_LIMIT.1;
        if due {
            *self = Self::default();
        }
        due
    }
}

impl Store {
    /// Opens for reading. It never waits and writes nothing; a store that does not exist is empty.
    pub fn open(root: Arc<dyn Storage>, instance: &str, clock: Clock) -> Result<Self> {
        check_format(&*root)?;
        Self::load(root, instance, clock)
    }

    pub(crate) fn load(root: Arc<dyn Storage>, instance: &str, clock: Clock) -> Result<Self> {
        let storage: Arc<dyn Storage> = Arc::new(Within::new(root.clone(), instance));
        let snapshot = journal::load(&*storage, &snapshot_path(None)).ok().flatten();
        let mut view = View { state: snapshot.map(|(state, _)| state).unwrap_or_default(), ..View::default() };
        while let Some((entry, size)) = journal::load(&*storage, &entry_path(view.state.entry + 1))? {
            view.state.apply(&entry);
            view.replayed.add(size);
        }
        Ok(Self {
            root,
            instance: instance.to_owned(),
            storage,
            clock,
            view: Mutex::new(view),
            erasures: Mutex::default(),
        })
    }

    /// Opens another instance of the same store for reading, or this one as it is now.
    pub fn sibling(&self, instance: &str) -> Result<Self> {
        Self::open(self.root.clone(), instance, self.clock.clone())
    }

    /// A store with nothing in it and no place on disk, for gating files without a project.
    pub fn empty(clock: Clock) -> Self {
        Self {
            root: Arc::new(Nowhere),
            instance: String::new(),
            storage: Arc::new(Nowhere),
            clock,
            view: Mutex::default(),
            erasures: Mutex::default(),
        }
    }

    /// Whether it is in a bucket, where other machines may be writing, and the lease is only this one's.
    pub fn is_remote(&self) -> bool {
        self.root.address("").is_remote()
    }

    pub fn began(&self) -> Instant {
        self.view.lock().state.began
    }

    pub fn instance(&self) -> &str {
        &self.instance
    }

    /// Whether the journal has no entry that this view lacks.
    pub fn is_current(&self) -> Result<bool> {
        Ok(!self.has(&entry_path(self.last_entry() + 1))?)
    }

    pub fn clock(&self) -> Clock {
        self.clock.clone()
    }

    pub fn now(&self) -> Instant {
        self.clock.now()
    }

    /// Of a stored file. That of `""` is the instance's folder, which [`crate::storage_at`] opens in any process.
    pub fn address(&self, path: &str) -> crate::Address {
        self.storage.address(path)
    }

    /// A place on this machine for what belongs to the instance and is not shared.
    pub fn local(&self, path: &str) -> std::path::PathBuf {
        self.storage.local(path)
    }

    /// The number of the last run.
    pub fn runs(&self) -> u64 {
        self.view.lock().state.runs
    }

    pub fn frozen(&self) -> Option<crate::Frozen> {
        self.view.lock().state.frozen
    }

    /// The number of the last erasure that has been finished here.
    pub fn erased(&self) -> u64 {
        self.view.lock().state.erased
    }

    pub fn last_entry(&self) -> u64 {
        self.view.lock().state.entry
    }

    pub fn head(&self, asset: &str) -> Arc<Head> {
        self.view.lock().state.heads.get(asset).cloned().unwrap_or_default()
    }

    pub fn assets(&self) -> Vec<String> {
        self.view.lock().state.heads.keys().cloned().collect()
    }

    /// The assets that have a champion.
    pub fn models(&self) -> Vec<String> {
        let heads = &self.view.lock().state.heads;
        heads.iter().filter(|(_, head)| head.champion.is_some()).map(|(name, _)| name.clone()).collect()
    }

    pub fn ledger(&self, asset: &str) -> Result<Arc<Ledger>> {
        if let Some((ledger, _)) = self.view.lock().ledgers.get(asset) {
            return Ok(ledger.clone());
        }
        let last = self.head(asset).entry;
        let load = || journal::load::<(u64, Ledger)>(&*self.storage, &snapshot_path(Some(asset))).ok().flatten();
        let snapshot = (last > 0).then(load).flatten();
        // A writer may have replaced the snapshot with one from after this view.
        let (since, mut ledger) = snapshot.map(|(found, _)| found).filter(|(at, _)| *at <= last).unwrap_or_default();
        let mut replayed = Replayed::default();
        for (entry, size) in self.chain(last, since)? {
            entry.update.iter().for_each(|update| ledger.apply(&update.change));
            replayed.add(size);
        }
        let mut view = self.view.lock();
        Ok(view.ledgers.entry(asset.to_owned()).or_insert((Arc::new(ledger), replayed)).0.clone())
    }

    /// The asset as it stood, or none if it did not exist then.
    pub fn past(&self, asset: &str, moment: Moment) -> Result<Option<(Arc<Head>, Ledger)>> {
        let (mut head, mut ledger) = (Arc::default(), Ledger::default());
        for Entry { at, update, .. } in self.history(asset, 0)? {
            let Some(update) = update else { continue };
            match moment {
                Moment::Version(version) if update.head.version > version => break,
                Moment::Time(time) if at > time => break,
                _ => ledger.apply(&update.change),
            }
            head = update.head;
        }
        let found = head.version > 0 && !matches!(moment, Moment::Version(version) if version != head.version);
        self.ledger(asset)?.amend(&mut head, &mut ledger);
        Ok(found.then_some((head, ledger)))
    }

    /// This view with some assets at earlier versions, for reading.
    pub fn rewound(&self, versions: &BTreeMap<&str, u64>) -> Result<Self> {
        let mut view = View { state: self.view.lock().state.clone(), ..View::default() };
        for (asset, version) in versions {
            if let Some((head, ledger)) = self.past(asset, Moment::Version(*version))? {
                view.state.heads.insert((*asset).to_owned(), head);
                view.ledgers.insert((*asset).to_owned(), (Arc::new(ledger), Replayed::default()));
            }
        }
        Ok(Self { view: Mutex::new(view), ..self.sibling(&self.instance)? })
    }

    /// The entries after number `since` that changed the asset, oldest first.
    pub fn history(&self, asset: &str, since: u64) -> Result<Vec<Entry>> {
        Ok(self.chain(self.head(asset).entry, since)?.into_iter().map(|(entry, _)| entry).collect())
    }

    fn chain(&self, mut number: u64, since: u64) -> Result<Vec<(Entry, usize)>> {
        let mut entries = Vec::new();
        while number > since {
            let (entry, size) = self.sized_entry(number)?;
            number = entry.update.as_ref().map_or(0, |update| update.previous);
            entries.push((entry, size));
        }
        entries.reverse();
        Ok(entries)
    }

    pub fn entry(&self, number: u64) -> Result<Entry> {
        Ok(self.sized_entry(number)?.0)
    }

    fn sized_entry(&self, number: u64) -> Result<(Entry, usize)> {
        let path = entry_path(number);
        let (mut entry, size): (Entry, _) =
            journal::load(&*self.storage, &path)?.ok_or_else(|| Error::damaged(&path)("it is missing"))?;
        // The instance may have been renamed since.
        if let Record::Run(run) = &mut entry.record {
            run.instance.clone_from(&self.instance);
        }
        Ok((entry, size))
    }

    pub fn entries(&self) -> Result<Vec<Entry>> {
        self.widely(|| (1..=self.last_entry()).into_par_iter().map(|number| self.entry(number)).collect())
    }

    pub fn has(&self, path: &str) -> Result<bool> {
        self.storage.exists(path).map_err(Error::io("look for", path))
    }

    pub fn attachment(&self, ledger: &Ledger, kind: Attached) -> Result<Option<Bytes>> {
        ledger.attachments.get(&kind).map(|found| self.checked_bytes(&found.path, found.checksum)).transpose()
    }

    pub(crate) fn checked_bytes(&self, path: &str, checksum: Digest) -> Result<Bytes> {
        let bytes = self.storage.read(path).map_err(Error::io("read", path))?;
        if Digest::of_bytes(&bytes) == checksum {
            Ok(bytes)
        } else {
            Err(Error::damaged(path)("it does not match its checksum"))
        }
    }

    /// Records an event that changes no asset.
    pub fn record(&self, record: Record) -> Result<()> {
        let settled = self.settle();
        self.append(record, None, settled.is_ok())?;
        self.write_snapshots();
        settled
    }

    /// Publishes an asset's next state. Only a [`crate::Stage`] calls this, since it knows which files are new.
    pub(crate) fn commit(&self, record: Record, asset: &str, mut head: Head, ledger: Ledger) -> Result<()> {
        let before = self.head(asset);
        let change = self.ledger(asset)?.change_to(&ledger);
        let in_table =
            change.added.values().map(|file| file.holds).chain(change.removed.values().map(|(holds, _)| *holds));
        let delta_commit = !ledger.columns.is_empty()
            && (change.columns.is_some() || { in_table }.any(|holds| holds == Holding::Table));
        head.delta_commits = before.delta_commits + u64::from(delta_commit);
        head.created = if before.entry == 0 { self.now() } else { before.created };
        let new_version = head.version > before.version;
        let update = Update {
            asset: asset.to_owned(),
            previous: before.entry,
            head: Arc::new(head),
            change,
            new_version,
            delta_commit,
        };
        let entry = self.append(record, Some((update, ledger)), false)?;
        // The asset is published. If its Delta log cannot follow now, `settle` tries again and reports why.
        if delta_commit && delta::catch_up(self, entry).is_ok() {
            self.view.lock().state.unsettled.remove(asset);
        }
        Ok(())
    }

    fn append(&self, mut record: Record, update: Option<(Update, Ledger)>, settled: bool) -> Result<Entry> {
        for build in record.builds_mut() {
            build.error_detail = None;
            build.checks.iter_mut().for_each(|check| check.example = None);
        }

        let mut view = self.view.lock();
        if self.is_remote() {
            self.check_same_journal(&view.state)?;
        }
        let (mut update, ledger) = update.unzip();
        let number = view.state.entry + 1;
        update.iter_mut().for_each(|update| Arc::make_mut(&mut update.head).entry = number);
        // Time travel needs times that never go back, whatever the host's clock does.
        let entry = Entry { number, at: self.now().max(view.state.at), record, update, settled };
        let (path, bytes) = (entry_path(number), journal::encode(&entry));
        self.storage.create(&path, &bytes).map_err(|error| match error.kind() {
            ErrorKind::AlreadyExists => Error::Conflict,
            _ => Error::io("write", &path)(error),
        })?;
        view.state.apply(&entry);
        view.replayed.add(bytes.len());
        if let Some((update, ledger)) = entry.update.as_ref().zip(ledger) {
            let cached = view.ledgers.entry(update.asset.clone()).or_default();
            cached.0 = Arc::new(ledger);
            cached.1.add(bytes.len());
        }
        Ok(entry)
    }

    /// Brings every Delta log up to the journal, as after a crash between the two. It needs no lease, because
    /// whoever writes a commit writes the same bytes.
    pub fn settle(&self) -> Result<()> {
        let unsettled = self.view.lock().state.unsettled.clone();
        for asset in unsettled {
            delta::catch_up(self, self.entry(self.head(&asset).entry)?)?;
            self.view.lock().state.unsettled.remove(&asset);
        }
        Ok(())
    }

    fn write_snapshots(&self) {
        let (mut view, is_remote, mut due) = (self.view.lock(), self.is_remote(), Vec::new());
        let View { state, replayed, ledgers } = &mut *view;
        let mut write = |asset: Option<&str>, bytes: Vec<u8>| due.push((snapshot_path(asset), bytes));
        for (asset, (ledger, replayed)) in ledgers {
            if let Some(head) = state.heads.get(asset).filter(|_| replayed.take_if_due(is_remote)) {
                write(Some(asset), journal::encode(&(head.entry, &*ledger)));
            }
        }
        if replayed.take_if_due(is_remote) {
            write(None, journal::encode(state));
        }
        drop(view);
        self.widely(|| due.par_iter().for_each(|(path, bytes)| drop(self.storage.replace(path, bytes))));
    }
}

fn snapshot_path(asset: Option<&str>) -> String {
    asset.map_or_else(|| "snapshots/heads.json".to_owned(), |asset| format!("snapshots/ledgers/{asset}.json"))
}

/// For a file whose content is the same whoever writes it.
pub(crate) fn create_once(storage: &dyn Storage, path: &str, bytes: &[u8]) -> Result<()> {
    match storage.create(path, bytes) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(Error::io("write", path)(error)),
        _ => Ok(()),
    }
}
