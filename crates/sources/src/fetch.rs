//! Source files on S3. One that must be read is first copied to a disk, once, so every format reads it as any file.
//!
//! Invariant: a copy is of one version of its object, and lasts only as long as the load that needs it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};
use tidegate_s3::{Bucket, Object};

/// An object may be replaced under this many attempts to copy it.
const PATIENCE: usize = 5;
const COPIES: &str = "fetched";

/// Where the files of one search are from, and where their copies go.
pub(crate) struct Depot {
    bucket: Bucket,
    scratch: PathBuf,
    /// Shared by all who have copies there.
    lock: Mutex<Option<File>>,
}

pub(crate) struct Remote {
    object: Object,
    copy: Mutex<Option<TempPath>>,
    depot: Arc<Depot>,
}

impl Depot {
    pub fn new(bucket: Bucket, scratch: &Path) -> Arc<Self> {
        Arc::new(Self { bucket, scratch: scratch.to_owned(), lock: Mutex::default() })
    }

    fn new_file(&self) -> io::Result<NamedTempFile> {
        let mut held = self.lock.lock();
        if held.is_none() {
            fs::create_dir_all(&self.scratch)?;
            sweep_copies(&self.scratch)?;
            held.insert(lock_file(&self.scratch)?).lock_shared()?;
            fs::create_dir_all(self.scratch.join(COPIES))?;
        }
        NamedTempFile::new_in(self.scratch.join(COPIES))
    }
}

/// Deletes the copies that a killed process has left, unless a living one has some there too.
pub fn sweep_copies(scratch: &Path) -> io::Result<()> {
    let folder = scratch.join(COPIES);
    let alone = folder.exists().then(|| lock_file(scratch)).transpose()?.filter(|lock| lock.try_lock().is_ok());
    if alone.is_some() && folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}

fn lock_file(scratch: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).write(true).open(scratch.join("fetched.lock"))
}

impl Remote {
    pub fn new(object: Object, depot: &Arc<Depot>) -> Self {
        Self { object, copy: Mutex::default(), depot: depot.clone() }
    }

    /// The path of the copy. If the object is no longer the one that was listed, it is of the one that is there now.
    pub fn fetch(&self) -> io::Result<PathBuf> {
        let mut copy = self.copy.lock();
        if let Some(path) = &*copy {
            return Ok(path.to_path_buf());
        }
        let (bucket, mut object) = (&self.depot.bucket, self.object.clone());
        for _ in 0..PATIENCE {
            let (file, path) = self.depot.new_file()?.into_parts();
            if bucket.download(&object, file)? {
                return Ok(copy.insert(path).to_path_buf());
            }
            object = bucket.head(&object.key)?.ok_or(io::ErrorKind::NotFound)?;
        }
        Err(io::Error::other("it keeps being replaced while it is read"))
    }
}

impl PartialEq for Remote {
    fn eq(&self, other: &Self) -> bool {
        self.object == other.object
    }
}

impl Eq for Remote {}

impl std::fmt::Debug for Remote {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.object.fmt(f)
    }
}
