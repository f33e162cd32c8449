//! Where a file or a folder is: on a disk, or in a bucket.
//!
//! Invariant: an address holds no endpoint and no credential, so it may be shown, and sent to another process.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, io};

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use serde::{Deserialize, Serialize};

use crate::Bucket;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Address {
    Local(PathBuf),
    S3(Location),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub bucket: String,
    /// As it is written, with no escapes and no `/` at either end. Empty for the whole bucket.
    pub key: String,
}

impl Address {
    /// An `s3://` URL, or a path, which is relative to `root`. The error does not quote it: a URL may hold a password.
    pub fn parse(text: &str, root: &Path) -> Result<Self, &'static str> {
        let is_scheme = |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'+');
        let rest = match text.split_once("://") {
            Some(("s3", rest)) => rest,
            Some((scheme, _)) if is_scheme(scheme) => return Err("must be a path, or a URL that starts with `s3://`"),
            _ => return Ok(Self::Local(root.join(text))),
        };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        if !bucket.starts_with(|letter: char| letter.is_ascii_alphanumeric()) || !bucket.chars().all(is_plain) {
            return Err("needs a bucket's name after `s3://`; keys and the endpoint come from the `AWS_` variables");
        }
        match Key::parse(key) {
            Ok(parsed) if !key.starts_with('/') => {
                Ok(Self::S3(Location { bucket: bucket.to_owned(), key: parsed.into() }))
            }
            _ => Err("cannot have `//`, `.`, `..` or a control character in its path"),
        }
    }

    pub fn is_remote(&self) -> bool {
        matches!(self, Self::S3(_))
    }

    pub fn join(&self, path: &str) -> Self {
        match self {
            Self::Local(folder) => Self::Local(folder.join(path)),
            Self::S3(location) => Self::S3(location.join(path)),
        }
    }

    /// The URL under which a query engine knows [`Self::objects`].
    pub fn origin(&self) -> String {
        match self {
            Self::Local(_) => "file://".to_owned(),
            Self::S3(location) => format!("s3://{}", location.bucket),
        }
    }

    /// The whole disk or bucket. It may be used on any runtime that has timers.
    pub fn objects(&self) -> io::Result<Arc<dyn ObjectStore>> {
        Ok(match self {
            Self::Local(_) => Arc::new(LocalFileSystem::new()),
            Self::S3(location) => Bucket::open(&location.bucket)?.objects(),
        })
    }

    /// Its place in [`Self::objects`].
    pub fn key(&self) -> io::Result<Key> {
        match self {
            Self::Local(path) => Key::from_absolute_path(std::path::absolute(path)?),
            Self::S3(location) => Key::parse(&location.key),
        }
        .map_err(io::Error::other)
    }
}

impl Location {
    pub fn join(&self, path: &str) -> Self {
        Self { bucket: self.bucket.clone(), key: format!("{}/{path}", self.key).trim_matches('/').to_owned() }
    }

    /// What the keys under it start with.
    pub fn prefix(&self) -> String {
        if self.key.is_empty() { String::new() } else { format!("{}/", self.key) }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "s3://{}/{}", self.bucket, self.key)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::S3(location) => location.fmt(f),
        }
    }
}
