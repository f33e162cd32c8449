//! A store in a bucket, which many machines may share.
//!
//! Invariant: nothing is written until the server has been seen to refuse a conditional write, since that refusal is
//! the only lock between machines.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use rayon::prelude::*;
use tidegate_s3::{Address, Bucket, Location, Object};

use crate::Storage;

const PROBE: &str = ".conditional";

/// No build is taken to stage files for longer. One that does is still safe: it finds its place in the journal taken.
const LONGEST_BUILD: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct Remote {
    root: Location,
    local: PathBuf,
    is_admitted: OnceLock<()>,
}

impl Remote {
    pub fn new(root: Location, local: PathBuf) -> Self {
        Self { root, local, is_admitted: OnceLock::new() }
    }

    fn bucket(&self) -> io::Result<Bucket> {
        Bucket::open(&self.root.bucket)
    }

    fn writable(&self) -> io::Result<Bucket> {
        self.admit_writer().and_then(|()| self.bucket())
    }

    fn key(&self, path: &str) -> String {
        self.root.join(path).key
    }

    /// By their paths in the store.
    fn objects(&self, folder: &str) -> io::Result<impl Iterator<Item = (String, Object)>> {
        let (listing, root) = (self.bucket()?.list(&self.root.join(folder).prefix(), true)?, self.root.prefix());
        Ok(listing
            .objects
            .into_iter()
            .filter_map(move |found| Some((found.key.strip_prefix(&root)?.to_owned(), found))))
    }
}

impl Storage for Remote {
    fn read(&self, path: &str) -> io::Result<Bytes> {
        self.bucket()?.read(&self.key(path))
    }

    fn read_range(&self, path: &str, range: Range<u64>) -> io::Result<Bytes> {
        Ok(self.read_ranges(path, &[range])?.pop().unwrap_or_default())
    }

    fn read_ranges(&self, path: &str, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
        self.bucket()?.read_ranges(&self.key(path), ranges)
    }

    fn exists(&self, path: &str) -> io::Result<bool> {
        Ok(self.bucket()?.head(&self.key(path))?.is_some())
    }

    fn create(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        // A write in parts has no condition. Only records are contended for: rows and models get names drawn by lot.
        match Bucket::is_large(bytes) && !path.ends_with(".json") {
            true => self.replace(path, bytes),
            false => self.writable()?.create(&self.key(path), bytes),
        }
    }

    fn replace(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.writable()?.put(&self.key(path), bytes)
    }

    fn overwrite(&self, path: &str, bytes: &[u8]) -> io::Result<()> {
        self.replace(path, bytes)
    }

    fn list(&self, folder: &str) -> io::Result<Vec<(String, u64)>> {
        Ok(self.objects(folder)?.map(|(path, object)| (path, object.size)).collect())
    }

    fn maybe_staged(&self, folder: &str) -> io::Result<Vec<String>> {
        let since = SystemTime::now() - LONGEST_BUILD;
        Ok(self.objects(folder)?.filter(|(_, object)| object.modified > since).map(|(path, _)| path).collect())
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        self.delete_all(&[path])
    }

    fn delete_all(&self, paths: &[&str]) -> io::Result<()> {
        self.bucket()?.delete(paths.iter().map(|path| self.key(path)))
    }

    fn link(&self, pairs: &[(String, String)]) -> io::Result<()> {
        let bucket = self.writable()?;
        tidegate_s3::widely(|| pairs.par_iter().try_for_each(|(from, to)| bucket.copy(&self.key(from), &self.key(to))))
    }

    fn folders(&self, folder: &str) -> io::Result<Vec<String>> {
        let prefix = self.root.join(folder).prefix();
        let folders = self.bucket()?.list(&prefix, false)?.folders;
        Ok(folders.iter().filter_map(|folder| Some(folder.strip_prefix(&prefix)?.to_owned())).collect())
    }

    fn move_folder(&self, _: &str, _: &str) -> io::Result<()> {
        Err(io::Error::new(ErrorKind::Unsupported, "S3 cannot move a folder in one step"))
    }

    fn delete_folder(&self, folder: &str) -> io::Result<()> {
        self.bucket()?.delete(self.objects(folder)?.map(|(_, object)| object.key))
    }

    fn admit_writer(&self) -> io::Result<()> {
        if self.is_admitted.get().is_none() && !self.bucket()?.honours_conditions(&self.key(PROBE))? {
            let why =
                "the server ignores conditional writes (`If-None-Match`), so two writers could overwrite each other";
            return Err(io::Error::new(ErrorKind::Unsupported, why));
        }
        self.is_admitted.get_or_init(|| ());
        Ok(())
    }

    fn address(&self, path: &str) -> Address {
        Address::S3(self.root.join(path))
    }

    fn local(&self, path: &str) -> PathBuf {
        self.local.join(path)
    }
}
