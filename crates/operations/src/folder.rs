//! The few files that the scheduler and the alerts keep in an instance's folder.
//!
//! Invariant: a file that has been saved is whole and on disk, and a lock lasts no longer than its process.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tidegate_project::Project;

/// It is found without opening the store, since a store that cannot be opened is worth an alert.
pub(crate) struct OwnFolder(pub PathBuf);

impl OwnFolder {
    pub fn of(project: &Project, name: &str) -> Self {
        Self(project.local_folder().join(&project.instance.name).join(name))
    }

    pub fn open(&self, name: &str) -> io::Result<File> {
        let open = || File::options().create(true).truncate(false).read(true).write(true).open(self.0.join(name));
        open().or_else(|_| fs::create_dir_all(&self.0).and_then(|()| open()))
    }

    /// What is damaged counts as absent: starting afresh is better than never running or alerting again.
    pub fn load<T: DeserializeOwned + Default>(&self, name: &str) -> io::Result<T> {
        match fs::read(self.0.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
            read => Ok(serde_json::from_slice(&read?).unwrap_or_default()),
        }
    }

    /// The caller holds a lock that keeps other writers out.
    pub fn save(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let mut draft = self.open("draft")?;
        draft.set_len(0)?;
        draft.write_all(&serde_json::to_vec(value)?)?;
        draft.sync_all()?;
        fs::rename(self.0.join("draft"), self.0.join(name))?;
        tidegate_system::sync_folder(&self.0)
    }

    pub fn files(&self) -> io::Result<Vec<PathBuf>> {
        fs::read_dir(&self.0)?.map(|entry| Ok(entry?.path())).collect()
    }
}

/// False if another process has the lock.
pub(crate) fn take(file: &File) -> io::Result<bool> {
    match file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(crate) fn is_named(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix))
}
