//! A project in a temporary folder, with a clock and a disk that a test controls.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::SeqCst};

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use bytes::Bytes;
use rayon::prelude::*;
use tempfile::TempDir;
use tidegate_core::{Cancel, Clock, Digest, Duration, Instant, Zone};
use tidegate_project::{Env, Project};
use tidegate_python::Workers;
use tidegate_run::{Backfill, Result, Runner, WhichCode};
use tidegate_sql::DataFusion;
use tidegate_store::{Address, Folder, Run, RunStatus, Storage, Store, upkeep};

pub const SECRET: &str = "open-sesame";

pub struct Site {
    folder: TempDir,
    zone: Zone,
    now: Arc<AtomicI64>,
    pub as_of: Instant,
    /// Whether the clock is never behind `as_of`, as lookups need.
    pub keeps_up: bool,
    pub disk: Arc<Disk>,
}

/// A folder or a bucket that counts its writes, and fails as it is told to.
pub struct Disk {
    storage: Arc<dyn Storage>,
    pub writes: AtomicUsize,
    fault: Option<(usize, Fault)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Before,
    /// The write lands, but reports an error.
    After,
    /// This write and all after it fail, though files can still be deleted.
    Full,
    /// Nothing more reaches the disk, as when the process is killed.
    Dead,
}

impl Site {
    pub fn new(zone: Zone) -> Self {
        let folder = TempDir::new().unwrap();
        let disk = Disk::new(Arc::new(Folder(folder.path().join(".tidegate"))), None);
        let site = Self { folder, zone, now: Arc::default(), as_of: Instant(0), keeps_up: false, disk };
        site.settings("");
        Self { as_of: site.time("2026-03-03"), ..site }
    }

    pub fn with(files: &[(&str, &str)]) -> Self {
        let site = Self::new(Zone::UTC);
        files.iter().for_each(|(name, text)| site.write(name, text));
        site
    }

    /// A copy of the project, and of those of its files that are `wanted`.
    pub fn copy(&self, wanted: impl Fn(&str) -> bool) -> Self {
        self.copy_to(self.is_remote(), wanted)
    }

    /// A copy whose store, like those of its own copies, is on S3.
    pub fn on_s3(&self) -> Self {
        self.copy_to(true, |_| true)
    }

    pub fn is_remote(&self) -> bool {
        self.disk.address("").is_remote()
    }

    fn copy_to(&self, is_remote: bool, wanted: impl Fn(&str) -> bool) -> Self {
        let mut copy = Self { as_of: self.as_of, keeps_up: self.keeps_up, ..Self::new(self.zone) };
        let is_uploaded = |name: &str| is_remote && name.starts_with(".tidegate/");
        if is_remote {
            let storage = crate::s3::vacant(&copy.path(".tidegate"));
            let paths = self.stored("").into_iter().filter(|path| wanted(&format!(".tidegate/{path}")));
            let upload = |path: String| storage.replace(&path, &self.disk.read(&path).unwrap()).unwrap();
            Vec::from_iter(paths).into_par_iter().for_each(upload);
            copy.disk = Disk::new(storage, None);
        }
        copy.now.store(self.now.load(SeqCst), SeqCst);
        let names = self.files("").into_iter().filter(|name| wanted(name) && !is_uploaded(name));
        names.for_each(|name| copy.write(&name, self.read(&name)));
        copy
    }

    /// The same project and data, with an empty store.
    pub fn afresh(&self) -> Self {
        self.copy(|name| !name.starts_with(".tidegate"))
    }

    pub fn settings(&self, more: &str) {
        self.write("tidegate.yaml", format!("name: site\ntimezone: {}\n{more}\n", self.zone));
    }

    pub fn time(&self, text: &str) -> Instant {
        Instant::parse(text, self.zone).unwrap()
    }

    /// Moves the store's clock, and not `as_of`.
    pub fn wait(&self, length: Duration) {
        self.now.fetch_add(length.0, SeqCst);
    }

    pub fn fail(&mut self, fault: Option<(usize, Fault)>) {
        self.disk = Disk::new(self.disk.storage.clone(), fault);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn remove(&self, name: &str) {
        std::fs::remove_file(self.path(name)).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        std::fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// The files under a folder, in name order.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let listed = Folder(self.folder.path().to_owned()).list(folder).unwrap();
        let mut names: Vec<String> = listed.into_iter().map(|(name, _)| name).collect();
        names.sort();
        names
    }

    /// The files under a folder of the store.
    pub fn stored(&self, folder: &str) -> Vec<String> {
        self.disk.list(folder).unwrap().into_iter().map(|(path, _)| path).collect()
    }

    /// A new view, as each command has.
    pub fn store(&self) -> Store {
        let (now, least) = (self.now.clone(), if self.keeps_up { self.as_of.0 } else { 0 });
        Store::open(self.disk.clone(), "default", Clock::new(move || Instant(now.load(SeqCst).max(least)))).unwrap()
    }

    pub fn runner<T>(&self, store: &Store, work: impl FnOnce(&Runner) -> T) -> T {
        let env = Env::new([("TOKEN".to_owned(), SECRET.to_owned())]);
        let project = &Project::load(self.folder.path(), &Default::default(), env).unwrap();
        let (engine, cancel, as_of) = (&DataFusion::new(project.zone, &project.memory), Cancel::default(), self.as_of);
        work(&Runner { project, store, engine, python: &Workers::new(&project.root), observer: &(), cancel, as_of })
    }

    pub fn try_run(&self) -> Result<Run> {
        self.runner(&self.store(), |runner| runner.run(&[], false))
    }

    #[track_caller]
    pub fn run(&self) -> Run {
        passed(self.try_run())
    }

    /// Of the partition that holds `time`.
    pub fn backfill(&self, asset: &str, time: Instant, code: WhichCode) -> Result<Run> {
        self.runner(&self.store(), |runner| {
            runner.backfill(asset, &Backfill { from: time, to: time, code: Some(code) })
        })
    }

    pub fn compact(&self) -> tidegate_store::Result<()> {
        let store = self.store();
        store.assets().iter().try_for_each(|asset| upkeep::compact(&store, asset, &Cancel::default()).map(drop))
    }

    pub fn collect(&self, retain: Duration) -> tidegate_store::Result<u64> {
        Ok(upkeep::collect(&self.store(), retain, false)?.files)
    }

    pub fn try_query(&self, sql: &str) -> Result<Vec<String>> {
        self.runner(&self.store(), |runner| lines(tidegate_run::query(runner, sql, None)?.1))
    }

    #[track_caller]
    pub fn query(&self, sql: &str) -> Vec<String> {
        self.try_query(sql).unwrap_or_else(|error| panic!("{sql}: {error:?}"))
    }

    /// Of each published table.
    pub fn fingerprints(&self) -> BTreeMap<String, Digest> {
        let store = self.store();
        let tables = store.assets().into_iter().filter(|asset| !store.ledger(asset).unwrap().columns.is_empty());
        tables.map(|asset| (asset.clone(), store.head(&asset).fingerprint)).collect()
    }

    /// Every file is whole, every table matches its fingerprint, and no Delta log was behind.
    #[track_caller]
    pub fn verify(&self) {
        let writes = self.disk.writes.load(SeqCst);
        assert_eq!(upkeep::verify(&self.store()).unwrap().problems, [""; 0]);
        assert_eq!(self.disk.writes.load(SeqCst), writes, "a Delta log was behind the journal");
    }

    #[track_caller]
    pub fn assert_matches(&self, other: &Self) {
        let (ours, theirs) = (self.fingerprints(), other.fingerprints());
        for asset in theirs.keys().filter(|asset| ours.get(*asset) != theirs.get(*asset)) {
            let all = format!("select * from {asset}");
            assert_eq!(self.query(&all), other.query(&all), "the rows of `{asset}`");
        }
        assert_eq!(ours, theirs);
    }
}

#[track_caller]
pub fn passed(run: Result<Run>) -> Run {
    let run = run.unwrap();
    let unsettled: Vec<_> = run.assets.iter().filter(|build| !build.status.is_settled()).collect();
    assert_eq!(run.status, RunStatus::Passed, "{unsettled:?}");
    run
}

/// Each row with commas between its values, sorted.
pub fn lines(batches: impl Iterator<Item = Result<RecordBatch>>) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for batch in batches {
        let batch = batch?;
        let cells = |row| batch.columns().iter().map(move |array| array_value_to_string(array, row).unwrap());
        lines.extend((0..batch.num_rows()).map(|row| Vec::from_iter(cells(row)).join(",")));
    }
    lines.sort();
    Ok(lines)
}

/// A step with a partition for each day from 1 March 2026.
pub fn daily(by: &str, more: &str, query: &str) -> String {
    format!("/*---\npartition: {{ by: {by}, every: day, start: 2026-03-01 }}\ndrift: off\n{more}\n---*/\n{query}")
}

impl Disk {
    fn new(storage: Arc<dyn Storage>, fault: Option<(usize, Fault)>) -> Arc<Self> {
        Arc::new(Self { storage, writes: AtomicUsize::new(0), fault })
    }

    fn write(&self, needs_room: bool, write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let (number, error) = (self.writes.fetch_add(1, SeqCst), Err(ErrorKind::StorageFull.into()));
        match self.fault {
            Some((at, Fault::Before)) if number == at => error,
            Some((at, Fault::After)) if number == at => write().and(error),
            Some((at, Fault::Full)) if number >= at && needs_room => error,
            Some((at, Fault::Dead)) if number >= at => error,
            _ => write(),
        }
    }
}

impl Storage for Disk {
    fn read(&self, path: &str) -> io::Result<Bytes> {
        self.storage.read(path)
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes> {
        self.storage.read_range(path, range)
    }

    fn exists(&self, path: &str) -> io::Result<bool> {
        self.storage.exists(path)
    }

    fn create(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.write(true, || self.storage.create(path, bytes))
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.write(true, || self.storage.replace(path, bytes))
    }

    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.write(true, || self.storage.overwrite(path, bytes))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        self.storage.list(folder)
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        self.write(false, || self.storage.delete(path))
    }

    fn link(&self, pairs: &[(String, String)]) -> io::Result<()> {
        self.write(true, || self.storage.link(pairs))
    }

    fn folders(&self, folder: &str) -> io::Result<Vec<String>> {
        self.storage.folders(folder)
    }

    fn move_folder(&self, from: &str, to: &str) -> io::Result<()> {
        self.write(false, || self.storage.move_folder(from, to))
    }

    fn delete_folder(&self, folder: &str) -> io::Result<()> {
        self.write(false, || self.storage.delete_folder(folder))
    }

    fn maybe_staged(&self, folder: &str) -> io::Result<Vec<String>> {
        self.storage.maybe_staged(folder)
    }

    fn address(&self, path: &str) -> Address {
        self.storage.address(path)
    }

    fn local(&self, path: &str) -> PathBuf {
        self.storage.local(path)
    }
}
