//! A SQLite index of the journal, by which a screen reads the few entries that it shows and not a year of them.
//!
//! Invariant: it holds only what the journal does, and may be deleted at any time. One that is missing, damaged or
//! of another journal is made again; where it cannot be written, it is kept in memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rayon::prelude::*;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use serde::de::DeserializeOwned;
use tidegate_core::Instant;
use tidegate_store::{Build, Record, Review, Status, Store};

use self::fold::Folded;
pub(crate) use self::fold::{Latest, Summary};
use crate::error::{Error, Result};

mod fold;

/// The number changes with what is stored, so that an index from another release is never read.
const FILE: &str = "index/records-2.sqlite";

/// A turn is an entry's number, or else a copy of the few bytes that it takes up in its run's large entry.
const TABLES: &str = "
    pragma synchronous = normal;
    create table if not exists folded (one integer primary key, entry integer, at integer, latest text);
    create table if not exists runs (run integer primary key, passed integer, as_of integer, summary text);
    create table if not exists reviews (entry integer primary key, asset text);
    create table if not exists turns (
        asset text, run integer, stopped integer, published integer, entry integer, build text,
        primary key (asset, run)
    ) without rowid;";

/// Entries to a transaction.
const CHUNK: u64 = 16_384;

/// For another process that is indexing. To give up on it is to delete its work.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(120);

/// It must not be asked from Rayon's threads: whoever has its lock may be waiting for those.
#[derive(Default)]
pub(crate) struct Index {
    opened: Mutex<Option<Opened>>,
    left: AtomicU64,
}

struct Opened {
    connection: Connection,
    /// None if it is in memory.
    file: Option<PathBuf>,
    /// The last entry that it is known to have.
    reached: u64,
}

/// An asset's part in a run in which it did something.
pub(crate) struct Turn {
    pub run: u64,
    pub as_of: Instant,
    pub is_new_version: bool,
    pub build: Build,
}

impl Index {
    pub fn catch_up(&self, store: &Store) -> Result<()> {
        self.with(store, |_| Ok(()))
    }

    /// How many entries it has yet to read, while they are enough to keep a screen waiting. This never waits.
    pub fn backlog(&self) -> Option<u64> {
        Some(self.left.load(Relaxed)).filter(|left| *left > CHUNK)
    }

    pub fn latest(&self, store: &Store) -> Result<BTreeMap<String, Latest>> {
        Ok(self.documents(store, "select latest from folded", &[])?.pop().unwrap_or_default())
    }

    /// Newest first.
    pub fn runs(&self, store: &Store, before: u64, only_trouble: bool, most: u64) -> Result<Vec<Summary>> {
        let sql = "select summary from runs where run < ? and not (passed and ?) order by run desc limit ?";
        self.documents(store, sql, &[&signed(before), &only_trouble, &signed(most)])
    }

    /// Newest first.
    pub fn turns(&self, store: &Store, asset: &str, before: u64, most: u64) -> Result<Vec<Turn>> {
        self.find_turns(store, "run < ?2", &[&asset, &signed(before), &signed(most)])
    }

    pub fn last_stop(&self, store: &Store, asset: &str) -> Result<Option<Turn>> {
        Ok(self.find_turns(store, "stopped = ?2", &[&asset, &true, &1])?.pop())
    }

    /// Of one asset or of all, newest first.
    pub fn reviews(&self, store: &Store, asset: Option<&str>, most: u64) -> Result<Vec<Review>> {
        let sql = "select entry from reviews where asset = coalesce(?, asset) order by entry desc limit ?";
        let entries = self.select(store, sql, &[&asset, &signed(most)], |row| row.get::<_, i64>(0))?;
        let review = |entry: i64| match store.entry(entry as u64).map(|entry| entry.record) {
            Ok(Record::Review(review)) => Some(Ok(review)),
            other => other.err().map(|error| Err(error.into())),
        };
        entries.into_iter().filter_map(review).collect()
    }

    fn find_turns(&self, store: &Store, test: &str, values: &[&dyn rusqlite::ToSql]) -> Result<Vec<Turn>> {
        let sql = format!(
            "select run, as_of, published, entry, build from turns join runs using (run)
             where asset = ?1 and {test} order by run desc limit ?3"
        );
        let turn = |(run, as_of, is_new_version, entry, copy): (i64, i64, bool, i64, Option<String>)| {
            let build = match copy {
                Some(copy) => serde_json::from_str(&copy)?,
                None => match store.entry(entry as u64)?.record {
                    Record::Build { build, .. } => *build,
                    _ => return Ok(None),
                },
            };
            Ok(Some(Turn { run: run as u64, as_of: Instant(as_of), is_new_version, build }))
        };
        let found = self.select(store, &sql, values, |row| row.try_into())?;
        found.into_par_iter().filter_map(|found| turn(found).transpose()).collect()
    }

    fn documents<T: DeserializeOwned>(
        &self,
        store: &Store,
        sql: &str,
        with: &[&dyn rusqlite::ToSql],
    ) -> Result<Vec<T>> {
        let texts = self.select(store, sql, with, |row| row.get::<_, String>(0))?;
        texts.iter().map(|text| Ok(serde_json::from_str(text)?)).collect()
    }

    fn select<T>(
        &self,
        store: &Store,
        sql: &str,
        values: &[&dyn rusqlite::ToSql],
        read: impl Fn(&rusqlite::Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.with(store, |opened| {
            Ok(opened.connection.prepare(sql)?.query_map(values, &read)?.collect::<rusqlite::Result<_>>()?)
        })
    }

    /// Tries the index that there is, then a new one, and then one in memory. `work` finds it up to date.
    fn with<T>(&self, store: &Store, work: impl Fn(&mut Opened) -> Result<T>) -> Result<T> {
        let (mut kept, path) = (self.opened.lock(), store.local(FILE));
        // Looking at an instance that has never run must not bring its folder into being.
        if store.last_entry() == 0 {
            return work(&mut Opened::new(None)?);
        }
        let mut attempt = |file: Option<&Path>| {
            let still_there = kept.take().filter(|opened| opened.file.as_ref().is_none_or(|file| file.exists()));
            let mut opened = still_there.map_or_else(|| Opened::new(file), Ok)?;
            let outcome = opened.catch_up(store, &self.left).and_then(|()| work(&mut opened));
            self.left.store(0, Relaxed);
            *kept = (!is_its_fault(&outcome)).then_some(opened);
            outcome
        };
        let mut outcome = attempt(Some(&path));
        for file in [Some(path.as_path()), None] {
            if is_its_fault(&outcome) {
                std::fs::remove_file(&path).ok();
                outcome = attempt(file);
            }
        }
        outcome
    }
}

fn is_its_fault<T>(outcome: &Result<T>) -> bool {
    matches!(outcome, Err(Error::Index(_) | Error::Indexed(_)))
}

impl Opened {
    fn new(file: Option<&Path>) -> Result<Self> {
        // If the folder cannot be made, opening the file says so.
        file.and_then(Path::parent).map(std::fs::create_dir);
        let connection = file.map_or_else(Connection::open_in_memory, Connection::open)?;
        connection.busy_timeout(PATIENCE)?;
        connection.execute_batch(TABLES)?;
        Ok(Self { connection, file: file.map(Path::to_owned), reached: 0 })
    }

    fn catch_up(&mut self, store: &Store, left: &AtomicU64) -> Result<()> {
        if self.reached < store.last_entry() {
            self.reached = reached(&self.connection, store)?;
        }
        while self.reached < store.last_entry() {
            left.store(store.last_entry() - self.reached, Relaxed);
            let change = self.connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            // Another process may have moved it on meanwhile.
            let done = reached(&change, store)?;
            if done == 0 {
                change.execute_batch("delete from folded; delete from runs; delete from reviews; delete from turns")?;
            }
            let last = (done + CHUNK).min(store.last_entry()).max(done);
            add(&change, store, done + 1..last + 1)?;
            change.commit()?;
            self.reached = last;
        }
        Ok(())
    }
}

/// The last entry that the index has, if this journal has that very entry too.
fn reached(connection: &Connection, store: &Store) -> Result<u64> {
    let mark = connection.query_row("select entry, at from folded", [], |row| row.try_into()).optional()?;
    let is_ours = |(entry, at): &(i64, i64)| store.entry(*entry as u64).is_ok_and(|entry| entry.at.0 == *at);
    Ok(mark.filter(is_ours).map_or(0, |(entry, _)| entry as u64))
}

fn add(change: &Connection, store: &Store, numbers: std::ops::Range<u64>) -> Result<()> {
    let last = |sql| change.query_row(sql, [], |row| row.get::<_, String>(0)).optional();
    let (latest, run) = (last("select latest from folded")?, last("select summary from runs order by run desc")?);
    let mut folded = Folded {
        latest: latest.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default(),
        runs: Vec::from_iter(run.as_deref().map(serde_json::from_str).transpose()?),
    };
    let mut add_turn = change
        .prepare("insert into turns values (?, ?, ?, ?, ?, ?) on conflict do update set build = excluded.build")?;
    let mut mark = None;
    for part in Vec::from_iter(numbers).chunks(512) {
        for entry in part.par_iter().map(|number| store.entry(*number)).collect::<Result<Vec<_>, _>>()? {
            let is_new_version = entry.update.as_ref().is_some_and(|update| update.new_version);
            let mut turn = |run: u64, build: &Build, copy: Option<String>| {
                let stopped = build.status == Status::Stopped;
                add_turn.execute(params![build.name, signed(run), stopped, is_new_version, signed(entry.number), copy])
            };
            match &entry.record {
                Record::Build { run, build } => drop(turn(*run, build, None)?),
                Record::Run(run) => {
                    for build in run.assets.iter().filter(|build| build.attempts > 0 || !build.checks.is_empty()) {
                        turn(run.run, build, Some(serde_json::to_string(build)?))?;
                    }
                }
                Record::Review(review) => {
                    change
                        .execute("replace into reviews values (?, ?)", params![signed(entry.number), review.asset])?;
                }
                _ => {}
            }
            folded.add(&entry);
            mark = Some((signed(entry.number), entry.at.0));
        }
    }
    for run in &folded.runs {
        let row = params![signed(run.run), run.has_passed(), run.as_of.0, serde_json::to_string(run)?];
        change.execute("replace into runs values (?, ?, ?, ?)", row)?;
    }
    if let Some((entry, at)) = mark {
        let row = params![entry, at, serde_json::to_string(&folded.latest)?];
        change.execute("replace into folded values (1, ?, ?, ?)", row)?;
    }
    Ok(())
}

/// SQLite has no unsigned numbers.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
