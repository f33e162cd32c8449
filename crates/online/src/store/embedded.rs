//! Each group in an LMDB environment of its own, which any number of processes read at once.
//!
//! A group's folder holds the environment and a file that names it. Filling makes a new environment and deletes the
//! old one, since LMDB would keep old bytes in its free pages.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use arc_swap::ArcSwapOption;
use heed::types::Bytes;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, RwTxn, WithoutTls};
use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempDir};

use super::{Draft, HEADER, Place, Store, Values, Writes};
use crate::{Error, Header, Result};

const CURRENT: &str = "current";
/// Of address space. The file is only as large as its content.
const MOST_BYTES: usize = 256 << 30;
const MOST_READERS: u32 = 2048;
/// A mapped file outlives its folder, so a reader makes sure this often that the folder is still there.
const TRUSTED_MILLISECONDS: u64 = 5;

/// A process must open an environment only once.
static OPEN: Mutex<BTreeMap<PathBuf, Weak<Opened>>> = Mutex::new(BTreeMap::new());

/// The folder that holds the groups.
pub struct Embedded(pub PathBuf);

struct Group {
    folder: PathBuf,
    opened: ArcSwapOption<Opened>,
    started: Instant,
    /// In milliseconds since then.
    trusted_to: AtomicU64,
}

struct Opened {
    path: PathBuf,
    env: Env<WithoutTls>,
    map: Database<'static, Bytes, Bytes>,
}

struct Filling<'a> {
    group: &'a Group,
    opened: Opened,
    folder: TempDir,
}

impl Place for Embedded {
    fn store(&self, group: &str) -> Box<dyn Store> {
        let (folder, started) = (self.0.join(group), Instant::now());
        Box::new(Group { folder, opened: ArcSwapOption::empty(), started, trusted_to: AtomicU64::new(0) })
    }

    fn keep_only(&self, groups: &[&str]) -> Result<()> {
        remove_all_but(&self.0, groups)
    }
}

impl Group {
    /// The environment that the folder names now.
    fn follow(&self) -> Result<Arc<Opened>> {
        let found = match fs::read_to_string(self.folder.join(CURRENT)) {
            Ok(name) => match self.opened.load_full().filter(|opened| opened.path.ends_with(&name)) {
                Some(same) => Ok(same),
                None => Opened::shared(self.folder.join(name)),
            },
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::Lost),
            Err(error) => Err(error.into()),
        };
        self.opened.store(found.as_ref().ok().cloned());
        self.trusted_to.store(self.milliseconds() + TRUSTED_MILLISECONDS, Relaxed);
        found
    }

    fn milliseconds(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }
}

impl Store for Group {
    fn get(&self, keys: &[&[u8]]) -> Result<(Header, Values)> {
        let is_trusted = !keys.is_empty() && self.milliseconds() < self.trusted_to.load(Relaxed);
        let first = match &*self.opened.load() {
            Some(opened) if is_trusted => opened.get(keys),
            _ => self.follow().and_then(|opened| opened.get(keys)),
        };
        // An environment that has just been replaced has lost its header.
        if matches!(first, Err(Error::Lost)) { self.follow()?.get(keys) } else { first }
    }

    fn write(&self, before: &Header, after: &Header, writes: &Writes) -> Result<()> {
        let opened = self.follow()?;
        let mut writing = opened.env.write_txn()?;
        if opened.map.get(&writing, HEADER)? != Some(&before.bytes()) {
            return Err(Error::Lost);
        }
        opened.map.put(&mut writing, HEADER, &after.bytes())?;
        opened.commit(writing, writes)
    }

    fn draft(&self) -> Result<Box<dyn Draft + '_>> {
        fs::create_dir_all(&self.folder)?;
        let folder = tempfile::Builder::new().prefix("lmdb-").rand_bytes(12).tempdir_in(&self.folder)?;
        Ok(Box::new(Filling { group: self, opened: Opened::new(folder.path().into(), EnvFlags::NO_SYNC)?, folder }))
    }
}

impl Draft for Filling<'_> {
    fn write(&mut self, writes: &Writes) -> Result<()> {
        self.opened.commit(self.opened.env.write_txn()?, writes)
    }

    fn publish(mut self: Box<Self>, header: &Header) -> Result<()> {
        self.write(&Writes::from([(HEADER.to_vec(), Some(header.bytes()))]))?;
        let Self { group, opened, folder } = *self;
        opened.env.force_sync()?;
        drop(opened);
        let (old, folder) = (group.follow(), folder.keep());
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let mut current = NamedTempFile::new_in(&group.folder)?;
        current.write_all(name.as_bytes())?;
        current.persist(group.folder.join(CURRENT)).map_err(io::Error::from)?;
        if let Ok(old) = old {
            old.commit(old.env.write_txn()?, &Writes::from([(HEADER.to_vec(), None)]))?;
        }
        group.follow()?;
        remove_all_but(&group.folder, &[CURRENT, &name])
    }
}

impl Opened {
    fn shared(path: PathBuf) -> Result<Arc<Self>> {
        let Ok(file) = path.join("data.mdb").canonicalize() else { return Err(Error::Lost) };
        let (path, mut open) = (file.parent().unwrap_or(&path).to_owned(), OPEN.lock());
        if let Some(opened) = open.get(&path).and_then(Weak::upgrade) {
            return Ok(opened);
        }
        // Its last user may be closing it at this moment.
        heed::env_closing_event(&path).into_iter().for_each(|closing| closing.wait());
        // A crash of the machine may undo the last write, which the header then shows, but cannot damage the file.
        let opened = Arc::new(Self::new(path.clone(), EnvFlags::NO_META_SYNC).map_err(|error| match error {
            Error::Embedded(heed::Error::Mdb(heed::MdbError::Invalid)) => Error::Lost,
            _ if !file.exists() => Error::Lost,
            other => other,
        })?);
        open.retain(|_, other| other.strong_count() > 0);
        open.insert(path, Arc::downgrade(&opened));
        Ok(opened)
    }

    fn new(path: PathBuf, syncing: EnvFlags) -> Result<Self> {
        let mut options = EnvOpenOptions::new().read_txn_without_tls();
        options.map_size(MOST_BYTES).max_readers(MOST_READERS);
        #[expect(unsafe_code, reason = "the mapped file is changed only through LMDB, under its locks")]
        let env = unsafe { options.flags(syncing).open(&path) }?;
        env.clear_stale_readers()?;
        let map = env.open_databases_and_commit(env.read_txn()?, |opener, reading| {
            Ok::<_, Error>(CommitOrAbort::<_, ()>::Commit(opener.open_database(reading, None)?.ok_or(Error::Lost)?))
        })?;
        let map = map.commit().ok_or(Error::Lost)?;
        Ok(Self { path, env, map })
    }

    fn get(&self, keys: &[&[u8]]) -> Result<(Header, Values)> {
        let reading = self.env.read_txn()?;
        let header = self.map.get(&reading, HEADER)?.and_then(Header::read).ok_or(Error::Lost)?;
        let value = |key: &&[u8]| Ok(self.map.get(&reading, key)?.map(<[u8]>::to_vec));
        Ok((header, keys.iter().map(value).collect::<Result<_>>()?))
    }

    fn commit(&self, mut writing: RwTxn, writes: &Writes) -> Result<()> {
        for (key, value) in writes {
            match value {
                Some(value) => self.map.put(&mut writing, key, value)?,
                None => drop(self.map.delete(&mut writing, key)?),
            }
        }
        Ok(writing.commit()?)
    }
}

fn remove_all_but(folder: &Path, names: &[&str]) -> Result<()> {
    if !folder.exists() {
        return Ok(());
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        match entry.file_type()?.is_dir() {
            _ if names.iter().any(|name| entry.file_name() == *name) => {}
            true => fs::remove_dir_all(entry.path())?,
            false => fs::remove_file(entry.path())?,
        }
    }
    Ok(())
}
