//! The few things that the store asks of a file system.
//!
//! They are those of an object store, with durability added: object_store's local file system never syncs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use tempfile::NamedTempFile;

/// Paths are relative, with `/`.
pub trait Storage: Send + Sync {
    fn read(&self, path: &str) -> io::Result<Bytes>;
    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes>;
    fn exists(&self, path: &str) -> io::Result<bool>;
    /// Writes a whole file durably, or fails with `AlreadyExists`. After any other error it may or may not exist.
    fn create(&self, path: &str, bytes: &[u8]) -> io::Result<()>;
    /// Swaps in a whole file, without waiting for the disk. Only for what can be made again.
    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()>;
    /// Swaps in a whole file durably. Only an erasure changes a file that cannot be made again.
    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()>;
    /// Every file under a folder, with its size.
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>>;
    fn delete(&self, path: &str) -> io::Result<()>;
    /// Durably gives each file a second path without copying it, or finds that it has that path already.
    fn link(&self, pairs: &[(String, String)]) -> io::Result<()>;
    /// The names of the folders directly in a folder.
    fn folders(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Moves a whole folder in one durable step.
    fn move_folder(&self, from: &str, to: &str) -> io::Result<()>;
    fn delete_folder(&self, folder: &str) -> io::Result<()>;
    /// Where the SQL engine and other tools find a file.
    fn locate(&self, path: &str) -> PathBuf;
}

pub struct Folder(pub PathBuf);

impl Folder {
    fn draft(&self, path: &Path, bytes: &[u8]) -> io::Result<NamedTempFile> {
        let folder = path.parent().unwrap_or(&self.0);
        let open = || tempfile::Builder::new().prefix(".writing-").make_in(folder, |path| File::create_new(path));
        let mut file = match open() {
            Err(error) if error.kind() == ErrorKind::NotFound => make_folder(folder).and_then(|()| open()),
            other => other,
        }?;
        file.as_file_mut().write_all(bytes)?;
        Ok(file)
    }
}

impl Storage for Folder {
    fn read(&self, path: &str) -> io::Result<Bytes> {
        fs::read(self.locate(path)).map(Bytes::from)
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes> {
        let (mut file, length) = (File::open(self.locate(path))?, range.end - range.start);
        let mut bytes = Vec::with_capacity(length as usize);
        file.seek(SeekFrom::Start(range.start))?;
        match file.take(length).read_to_end(&mut bytes)? as u64 == length {
            true => Ok(bytes.into()),
            false => Err(ErrorKind::UnexpectedEof.into()),
        }
    }

    fn exists(&self, path: &str) -> io::Result<bool> {
        fs::exists(self.locate(path))
    }

    fn create(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.locate(path);
        let file = self.draft(&path, bytes)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(&path)?;
        sync_parent(&path)
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.locate(path);
        self.draft(&path, bytes)?.persist(&path)?;
        Ok(())
    }

    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.locate(path);
        let file = self.draft(&path, bytes)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        sync_parent(&path)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: walkdir::Result<walkdir::DirEntry>| -> io::Result<_> {
            let entry = entry?;
            let name = entry.path().strip_prefix(&self.0).unwrap_or(entry.path()).to_string_lossy().replace('\\', "/");
            Ok(if entry.file_type().is_file() { Some((name, entry.metadata()?.len())) } else { None })
        };
        let found =
            walkdir::WalkDir::new(self.locate(folder)).into_iter().filter_map(|entry| describe(entry).transpose());
        found.filter(|found| !found.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)).collect()
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        excusing(ErrorKind::NotFound, fs::remove_file(self.locate(path)))
    }

    fn link(&self, pairs: &[(String, String)]) -> io::Result<()> {
        let mut folders = BTreeMap::new();
        for (from, to) in pairs {
            let to = self.locate(to);
            let folder = to.parent().unwrap_or(&self.0);
            if folders.insert(folder.to_owned(), to.clone()).is_none() {
                make_folder(folder)?;
            }
            excusing(ErrorKind::AlreadyExists, fs::hard_link(self.locate(from), to))?;
        }
        folders.values().try_for_each(|file| sync_parent(file))
    }

    fn folders(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries: Vec<_> =
            excusing(ErrorKind::NotFound, fs::read_dir(self.locate(folder)).and_then(Iterator::collect))?;
        let folders = entries.into_iter().filter(|entry| entry.path().is_dir());
        Ok(folders.filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    fn move_folder(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.locate(from), self.locate(to))?;
        sync_parent(&self.locate(to))
    }

    fn delete_folder(&self, folder: &str) -> io::Result<()> {
        excusing(ErrorKind::NotFound, fs::remove_dir_all(self.locate(folder)))
    }

    fn locate(&self, path: &str) -> PathBuf {
        self.0.join(path)
    }
}

/// Holds nothing and takes nothing.
pub(crate) struct Nowhere;

impl Storage for Nowhere {
    fn read(&self, _: &str) -> io::Result<Bytes> {
        Err(ErrorKind::NotFound.into())
    }

    fn read_range(&self, path: &str, _: Range<u64>) -> io::Result<Bytes> {
        self.read(path)
    }

    fn exists(&self, _: &str) -> io::Result<bool> {
        Ok(false)
    }

    fn create(&self, _: &str, _: &[u8]) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.create(path, bytes)
    }

    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.create(path, bytes)
    }

    fn list(&self, _: &str) -> io::Result<Vec<(String, u64)>> {
        Ok(Vec::new())
    }

    fn delete(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn link(&self, _: &[(String, String)]) -> io::Result<()> {
        Err(ErrorKind::ReadOnlyFilesystem.into())
    }

    fn folders(&self, _: &str) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn move_folder(&self, _: &str, _: &str) -> io::Result<()> {
        Err(ErrorKind::NotFound.into())
    }

    fn delete_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn locate(&self, path: &str) -> PathBuf {
        path.into()
    }
}

/// An error of this kind means that there was nothing to do.
fn excusing<T: Default>(kind: ErrorKind, outcome: io::Result<T>) -> io::Result<T> {
    outcome.or_else(|error| if error.kind() == kind { Ok(T::default()) } else { Err(error) })
}

/// A file is only as durable as every folder above it.
fn make_folder(folder: &Path) -> io::Result<()> {
    if let Some(parent) = folder.parent().filter(|parent| !parent.exists()) {
        make_folder(parent)?;
    }
    match fs::create_dir(folder) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error),
        _ => sync_parent(folder),
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        // Windows cannot open a folder as a file, and journals its folders itself.
        Some(parent) if cfg!(unix) => File::open(parent)?.sync_all(),
        _ => Ok(()),
    }
}
