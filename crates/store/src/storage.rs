//! The few things that the store asks of a file system.
//!
//! They are those of an object store, with durability added: object_store's local file system never syncs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use rayon::prelude::*;
use tempfile::NamedTempFile;
use tidegate_s3::Address;

use crate::remote::Remote;

/// Paths are relative, with `/`.
pub trait Storage: Send + Sync {
    fn read(&self, path: &str) -> io::Result<Bytes>;
    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes>;
    /// Several parts of one file, which a bucket fetches together.
    fn read_ranges(&self, path: &str, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        ranges.iter().map(|range| self.read_range(path, range.clone())).collect()
    }
    fn exists(&self, path: &str) -> io::Result<bool>;
    /// Writes a whole file durably, or fails with `AlreadyExists`. After any other error it may or may not exist.
    fn create(&self, path: &str, bytes: &[u8]) -> io::Result<()>;
    /// Swaps in a whole file, without waiting for the disk. Only for what can be made again.
    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()>;
    /// Swaps in a whole file durably. Only an erasure changes a file that cannot be made again.
    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()>;
    /// Every file under a folder, with its size.
    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>>;
    /// The files under a folder that are so new that a writer on another machine may be about to publish them.
    fn maybe_staged(&self, _folder: &str) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }
    fn delete(&self, path: &str) -> io::Result<()>;
    fn delete_all(&self, paths: &[&str]) -> io::Result<()> {
        paths.par_iter().try_for_each(|path| self.delete(path))
    }
    /// Durably gives each file a second path, or finds that it has that path already. Only a bucket copies it.
    fn link(&self, pairs: &[(String, String)]) -> io::Result<()>;
    /// The names of the folders directly in a folder.
    fn folders(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Moves a whole folder in one durable step.
    fn move_folder(&self, from: &str, to: &str) -> io::Result<()>;
    fn delete_folder(&self, folder: &str) -> io::Result<()>;
    /// Fails if [`Self::create`] could not be trusted here.
    fn admit_writer(&self) -> io::Result<()> {
        Ok(())
    }
    /// Where the SQL engine, other processes and other tools find a stored file.
    fn address(&self, path: &str) -> Address {
        Address::Local(self.local(path))
    }
    /// A place on this machine, for locks and for what is not shared. A store in a folder keeps those beside the rest.
    fn local(&self, path: &str) -> PathBuf;
}

/// The storage whose [`Storage::address`] this is. It reaches nothing until it is used. `local` is for the
/// [`Storage::local`] of one in a bucket, and a process that only reads and stages files never uses it.
pub fn storage_at(address: &Address, local: &Path) -> Arc<dyn Storage> {
    match address {
        Address::Local(folder) => Arc::new(Folder(folder.clone())),
        Address::S3(root) => Arc::new(Remote::new(root.clone(), local.to_owned())),
    }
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
        fs::read(self.local(path)).map(Bytes::from)
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes> {
        let (mut file, length) = (File::open(self.local(path))?, range.end - range.start);
        let mut bytes = Vec::with_capacity(length as usize);
        file.seek(SeekFrom::Start(range.start))?;
        match file.take(length).read_to_end(&mut bytes)? as u64 == length {
            true => Ok(bytes.into()),
            false => Err(ErrorKind::UnexpectedEof.into()),
        }
    }

    fn exists(&self, path: &str) -> io::Result<bool> {
        fs::exists(self.local(path))
    }

    fn create(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.local(path);
        let file = self.draft(&path, bytes)?;
        file.as_file().sync_all()?;
        file.persist_noclobber(&path)?;
        sync_parent(&path)
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.local(path);
        self.draft(&path, bytes)?.persist(&path)?;
        Ok(())
    }

    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        let path = self.local(path);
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
            walkdir::WalkDir::new(self.local(folder)).into_iter().filter_map(|entry| describe(entry).transpose());
        found.filter(|found| !found.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)).collect()
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        excusing(ErrorKind::NotFound, fs::remove_file(self.local(path)))
    }

    fn link(&self, pairs: &[(String, String)]) -> io::Result<()> {
        let mut folders = BTreeMap::new();
        for (from, to) in pairs {
            let to = self.local(to);
            let folder = to.parent().unwrap_or(&self.0);
            if folders.insert(folder.to_owned(), to.clone()).is_none() {
                make_folder(folder)?;
            }
            excusing(ErrorKind::AlreadyExists, fs::hard_link(self.local(from), to))?;
        }
        folders.values().try_for_each(|file| sync_parent(file))
    }

    fn folders(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries: Vec<_> =
            excusing(ErrorKind::NotFound, fs::read_dir(self.local(folder)).and_then(Iterator::collect))?;
        let folders = entries.into_iter().filter(|entry| entry.path().is_dir());
        Ok(folders.filter_map(|entry| entry.file_name().into_string().ok()).collect())
    }

    fn move_folder(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.local(from), self.local(to))?;
        sync_parent(&self.local(to))
    }

    fn delete_folder(&self, folder: &str) -> io::Result<()> {
        excusing(ErrorKind::NotFound, fs::remove_dir_all(self.local(folder)))
    }

    fn local(&self, path: &str) -> PathBuf {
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

    fn local(&self, path: &str) -> PathBuf {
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
