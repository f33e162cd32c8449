//! Tells other processes how a run is going, through a file that the run appends to.
//!
//! Invariant: the file counts only while its run holds the lock on it, so a killed run is not taken for a live one.
//! A run that builds nothing never touches it, and a failure to write it never fails a run.

use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};

use indexmap::IndexMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_core::{Cancelled, Duration, Instant};
use tidegate_project::Asset;
use tidegate_store::{Build, Record, Run, RunStatus, Status, Store};

use crate::{Observer, Result, Runner};

const FILE: &str = "live/progress.jsonl";

/// Counts of rows are told no more often than this.
const PAUSE: Duration = Duration::seconds(1);

/// A run that is under way. It is the file's first line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Going {
    pub run: u64,
    pub command: String,
    pub started: Instant,
    as_of: Instant,
    /// Upstream first.
    pub assets: IndexMap<String, Progress>,
}

/// Each further line is an asset's name and its progress.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// None while it waits, or if it never had to run.
    pub started: Option<Instant>,
    pub rows: u64,
    /// None until it is done.
    pub status: Option<Status>,
    pub seconds: f64,
}

/// The run that is building something in this store now, if there is one.
pub fn going(store: &Store) -> Option<Going> {
    let file = File::open(store.local(FILE)).ok()?;
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)).then(|| read(file))?
}

/// Gives the last run its record, if it was killed before it had written any. The caller holds the lease.
pub(crate) fn record_killed(store: &Store) -> Result<()> {
    let left = File::open(store.local(FILE)).ok().and_then(read).filter(|left| left.run == store.runs() + 1);
    let Some(Going { run, command, started, as_of, assets }) = left else { return Ok(()) };
    let cut_short = |(name, Progress { started, .. }): (String, Progress)| {
        let error = Some(Cancelled::Interrupted.to_string());
        started.map(|_| Build { name, status: Status::Failed, attempts: 1, started, error, ..Build::default() })
    };
    Ok(store.record(Record::Run(Run {
        run,
        instance: store.instance().to_owned(),
        status: RunStatus::Failed,
        command,
        started,
        as_of,
        seconds: 0.0,
        peak_memory: None,
        git_commit: None,
        git_dirty: None,
        assets: assets.into_iter().filter(|(_, progress)| progress.status.is_none()).filter_map(cut_short).collect(),
    }))?)
}

fn read(mut file: File) -> Option<Going> {
    let mut text = String::new();
    file.read_to_string(&mut text).ok()?;
    let mut lines = text.lines();
    let mut going: Going = serde_json::from_str(lines.next()?).ok()?;
    // The last line may be half written.
    going.assets.extend(lines.filter_map(|line| serde_json::from_str::<(String, Progress)>(line).ok()));
    Some(going)
}

/// Passes all that it hears on to another observer as well.
pub(crate) struct Live<'a> {
    store: &'a Store,
    next: &'a dyn Observer,
    state: Mutex<State>,
}

struct State {
    going: Going,
    file: Option<File>,
    counted: Instant,
}

impl<'a> Live<'a> {
    pub fn new(runner: &Runner<'a>, command: &str, started: Instant, assets: &[&Asset]) -> Self {
        let Runner { store, observer: next, as_of, .. } = *runner;
        let assets = assets.iter().map(|asset| (asset.name.clone(), Progress::default())).collect();
        let going = Going { run: store.runs() + 1, command: command.to_owned(), started, as_of, assets };
        Self { store, next, state: Mutex::new(State { going, file: None, counted: started }) }
    }

    fn create(&self, going: &Going) -> std::io::Result<File> {
        let path = self.store.local(FILE);
        path.parent().map(fs::create_dir_all).transpose()?;
        let file = File::create(path)?;
        append(&file, going)?;
        file.lock()?;
        Ok(file)
    }
}

impl State {
    fn tell(&mut self, asset: &str, change: impl FnOnce(&mut Progress)) {
        if let Some(progress) = self.going.assets.get_mut(asset) {
            change(progress);
            self.file.iter().for_each(|file| drop(append(file, &(asset, *progress))));
        }
    }
}

fn append(mut file: &File, value: &impl Serialize) -> std::io::Result<()> {
    file.write_all((serde_json::to_string(value)? + "\n").as_bytes())
}

impl Observer for Live<'_> {
    fn started(&self, asset: &str) {
        self.next.started(asset);
        let mut state = self.state.lock();
        if state.file.is_none() {
            state.file = self.create(&state.going).ok();
        }
        state.tell(asset, |progress| progress.started = Some(self.store.now()));
    }

    fn progressed(&self, asset: &str, rows: u64) {
        self.next.progressed(asset, rows);
        let (mut state, now) = (self.state.lock(), self.store.now());
        state.going.assets.get_mut(asset).into_iter().for_each(|progress| progress.rows += rows);
        if now > state.counted + PAUSE {
            state.counted = now;
            let running = state.going.assets.iter().filter(|(_, now)| now.started.is_some() && now.status.is_none());
            state.file.iter().for_each(|file| running.clone().for_each(|line| drop(append(file, &line))));
        }
    }

    fn retrying(&self, asset: &str, error: &str, wait: Duration) {
        self.next.retrying(asset, error, wait);
        self.state.lock().tell(asset, |progress| progress.rows = 0);
    }

    fn finished(&self, build: &Build) {
        self.next.finished(build);
        let done = |progress: &mut Progress| (progress.status, progress.seconds) = (Some(build.status), build.seconds);
        self.state.lock().tell(&build.name, done);
    }
}

impl Drop for Live<'_> {
    fn drop(&mut self) {
        if self.state.get_mut().file.is_some() {
            fs::remove_file(self.store.local(FILE)).ok();
        }
    }
}
