//! Finds the files that a source names.
//!
//! Invariant: no file is opened, and each costs one `stat`. In a bucket, a pattern costs one listing.

use std::collections::HashSet;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rayon::prelude::*;
use regex::Regex;
use tidegate_core::Digest;
use tidegate_s3::{Bucket, Location, Object};
use tidegate_system::Stamp;

use crate::fetch::{Depot, Remote};
use crate::{Error, content};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    /// As the user would say it: relative to the root, if it is inside.
    pub name: String,
    /// For one on S3, its URL.
    pub path: PathBuf,
    pub size: u64,
    /// Of size, mtime, ctime and inode; on S3, of size, ETag and time.
    pub stamp: Digest,
    pub captures: Vec<(String, String)>,
    settled: bool,
    remote: Option<Arc<Remote>>,
}

impl Found {
    pub fn at(path: &Path) -> Result<Self, Error> {
        match fs::metadata(path) {
            Ok(facts) if facts.is_file() => Ok(Self::new(path, path, &facts, Vec::new())),
            Ok(_) => Err(Error::read(path.display(), "it is not a file")),
            Err(error) => Err(Error::read(path.display(), error)),
        }
    }

    /// The hash of the file's bytes and captures.
    pub fn content(&self) -> Result<Digest, Error> {
        let bytes = self.on_disk().and_then(File::open).and_then(|file| content::of_file(&file));
        Ok(self.with_captures(bytes.map_err(|error| Error::read(&self.name, error))?))
    }

    /// False if the file had changed so lately that a further write could leave the same stamp.
    pub fn settled(&self) -> bool {
        self.settled
    }

    /// Where its bytes can be read. One on S3 is fetched the first time.
    pub(crate) fn on_disk(&self) -> io::Result<PathBuf> {
        self.remote.as_ref().map_or_else(|| Ok(self.path.clone()), |remote| remote.fetch())
    }

    /// Fetches many at once, if they are so small that the wait for each would outweigh its bytes.
    pub(crate) fn fetch_small<'a>(files: impl Iterator<Item = &'a Self>) -> Result<(), Error> {
        let small = Vec::from_iter(files.filter(|file| file.remote.is_some() && file.size <= 8 << 20));
        let fetch = |file: &&Self| file.on_disk().map(drop).map_err(|error| Error::read(&file.name, error));
        if small.len() > 1 { tidegate_s3::widely(|| small.par_iter().try_for_each(fetch)) } else { Ok(()) }
    }

    /// The stamp of what [`Self::on_disk`] has now. A fetched copy never changes.
    pub(crate) fn stamp_now(&self) -> Result<Digest, Error> {
        if self.remote.is_some() { Ok(self.stamp) } else { Ok(Self::at(&self.path)?.stamp) }
    }

    pub(crate) fn with_captures(&self, bytes: Digest) -> Digest {
        Digest::of(&(bytes, &self.captures))
    }

    fn new(name: &Path, path: &Path, facts: &Metadata, captures: Vec<(String, String)>) -> Self {
        let Stamp { modified, changed, identity } = tidegate_system::stamp(facts);
        let times = [modified.0, modified.1, changed.0, changed.1];
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64();
        let age = now - changed.0 as f64 - changed.1 as f64 / 1e9;
        // A file system that keeps no fractions may count in twos of seconds.
        let tick = if changed.1 == 0 { 2.1 } else { 0.05 };
        Self {
            name: name.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/"),
            path: path.to_owned(),
            size: facts.len(),
            stamp: Digest::of(&(facts.len(), times, identity)),
            captures,
            settled: age > tick,
            remote: None,
        }
    }
}

/// The files that match a path or glob, sorted by name.
pub fn find(root: &Path, pattern: &str) -> Result<Vec<Found>, Error> {
    let mut search = Search { root, found: Vec::new() };
    // A path such as `report [final].csv` means itself, if there is such a file.
    search.visit(&root.join(pattern), &[], &[])?;
    if search.found.is_empty() && pattern.contains(WILDCARDS) {
        let steps = steps(pattern).map_err(|problem| Error::Setting(format!("`{pattern}` {problem}")))?;
        search.visit(if pattern.starts_with('/') { Path::new("/") } else { root }, &steps, &[])?;
    }
    search.found.sort_by(|a, b| a.name.cmp(&b.name));
    search.found.dedup_by(|a, b| a.path == b.path);
    Ok(search.found)
}

/// The same in a bucket. Those that are read are copied into `scratch`.
pub fn find_on_s3(pattern: &Location, scratch: &Path) -> Result<Vec<Found>, Error> {
    let failed = |error: io::Error| match error.kind() {
        ErrorKind::InvalidInput => Error::Setting(error.to_string()),
        _ => Error::read(pattern, error),
    };
    let (key, bucket) = (&pattern.key, Bucket::open(&pattern.bucket).map_err(failed)?);
    let listed = match key.find(WILDCARDS) {
        None if key.is_empty() => vec![],
        None => Vec::from_iter(bucket.head(key).map_err(failed)?),
        Some(at) => bucket.list(&key[..at], key[at..].contains('/') || key.contains("**")).map_err(failed)?.objects,
    };
    let depot = Depot::new(bucket, scratch);
    let found = |object: Object, captures| {
        let name = format!("s3://{}/{}", pattern.bucket, object.key);
        // With the time, an object that is replaced as it is fetched, and later put back, is still seen to have changed.
        let time = object.modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let stamp = Digest::of(&(object.size, object.etag.as_ref().map(|tag| tag.trim_matches('"')), time));
        let (size, settled, remote) = (object.size, object.etag.is_some(), Some(Arc::new(Remote::new(object, &depot))));
        Found { path: name.clone().into(), name, size, stamp, captures, settled, remote }
    };
    if let Some(itself) = listed.iter().find(|object| object.key == *key) {
        return Ok(vec![found(itself.clone(), vec![])]);
    }
    let steps = steps(key).map_err(|problem| Error::Setting(format!("`{pattern}` {problem}")))?;
    // Consoles mark a folder with an empty object, and the client drops the `/` that would tell it from a file.
    let folders: HashSet<&str> =
        listed.iter().flat_map(|object| object.key.match_indices('/').map(|(at, _)| &object.key[..at])).collect();
    let is_file = |Object { key, size, .. }: &&Object| {
        *size > 0 || !folders.contains(key.as_str()) && Path::new(key).extension().is_some()
    };
    let matching =
        |object: &Object| Some(found(object.clone(), captures(&steps, &Vec::from_iter(object.key.split('/')))?));
    let mut files: Vec<Found> = listed.iter().filter(is_file).filter_map(matching).collect();
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

/// What the steps capture of a path, if they match it.
fn captures(steps: &[Step], names: &[&str]) -> Option<Vec<(String, String)>> {
    match (steps, names) {
        ([], []) => Some(vec![]),
        ([Step::Exactly(exact), rest @ ..], [name, below @ ..]) if exact == name => captures(rest, below),
        ([Step::Folders, rest @ ..], [name, below @ ..]) => {
            captures(rest, names).or_else(|| captures(steps, below).filter(|_| !is_clutter(name, "**")))
        }
        ([step @ Step::Like { written, .. }, rest @ ..], [name, below @ ..]) if !is_clutter(name, written) => {
            Some([step.capture(name)?, captures(rest, below)?].concat())
        }
        _ => None,
    }
}

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// What lies between two slashes.
enum Step<'a> {
    Exactly(&'a str),
    Folders,
    Like { written: &'a str, regex: Regex, captures: Vec<&'a str> },
}

impl Step<'_> {
    fn capture(&self, name: &str) -> Option<Vec<(String, String)>> {
        let Self::Like { regex, captures, .. } = self else { return None };
        let groups = regex.captures(name)?;
        let values = groups.iter().skip(1).flatten().map(|group| group.as_str().to_owned());
        Some(captures.iter().map(|name| name.to_string()).zip(values).collect())
    }
}

fn steps(pattern: &str) -> Result<Vec<Step<'_>>, String> {
    let (mut steps, mut captured) = (Vec::new(), Vec::new());
    let last = pattern.ends_with("/**") || pattern == "**";
    for written in pattern.split('/').filter(|step| !matches!(*step, "" | ".")).chain(last.then_some("*")) {
        steps.push(match written {
            "**" => Step::Folders,
            _ if written.contains(WILDCARDS) => like(written, &mut captured)?,
            _ => Step::Exactly(written),
        });
    }
    steps.dedup_by(|a, b| matches!((a, b), (Step::Folders, Step::Folders)));
    Ok(steps)
}

fn like<'a>(written: &'a str, captured: &mut Vec<&'a str>) -> Result<Step<'a>, String> {
    let (mut regex, mut rest, before) = (String::from("(?s)^"), written, captured.len());
    while let Some(at) = rest.find(WILDCARDS) {
        let wildcard = rest.as_bytes()[at];
        regex += &regex::escape(&rest[..at]);
        rest = &rest[at + 1..];
        match wildcard {
            b'*' => regex += ".*",
            b'?' => regex += ".",
            b'[' => {
                let (set, after) = rest.split_once(']').ok_or("has a `[` that is never closed")?;
                let (not, set) = set.strip_prefix(['!', '^']).map_or(("", set), |set| ("^", set));
                regex += &format!("[{not}{}]", regex::escape(set).replace("\\-", "-"));
                rest = after;
            }
            _ => {
                let (name, after) = rest.split_once('}').ok_or("has a `{` that is never closed")?;
                if name.is_empty() || !name.chars().all(|letter| letter.is_alphanumeric() || letter == '_') {
                    return Err("needs a column's name between `{` and `}`".into());
                } else if captured.contains(&name) {
                    return Err(format!("captures `{name}` twice"));
                }
                captured.push(name);
                regex += "(.+?)";
                rest = after;
            }
        }
    }
    // `*.csv` must not pass over `MARCH.CSV` in silence.
    let (stem, extension) = rest.split_at(rest.find('.').unwrap_or(rest.len()));
    regex += &format!("{}(?i-u:{})$", regex::escape(stem), regex::escape(extension));
    let regex = Regex::new(&regex).map_err(|_| "has a `[..]` that is not a set of letters")?;
    Ok(Step::Like { written, regex, captures: captured[before..].to_vec() })
}

/// Whether a name is a by-product that the pattern does not ask for in so many words.
fn is_clutter(name: &str, written: &str) -> bool {
    let ends = |text: &str, end: &str| text.rsplit_once('.').is_some_and(|(_, last)| last.eq_ignore_ascii_case(end));
    [".", "~$", "_SUCCESS", "_temporary"].iter().any(|start| name.starts_with(start) && !written.starts_with(start))
        || ["tmp", "part", "crdownload"].iter().any(|end| ends(name, end) && !ends(written, end))
}

struct Search<'a> {
    root: &'a Path,
    found: Vec<Found>,
}

impl Search<'_> {
    fn visit(&mut self, path: &Path, steps: &[Step], captured: &[(String, String)]) -> Result<(), Error> {
        match steps {
            [] => {
                if let Some(facts) = present(path, fs::metadata(path))?.filter(Metadata::is_file) {
                    let name: PathBuf = path.strip_prefix(self.root).unwrap_or(path).components().collect();
                    self.found.push(Found::new(&name, path, &facts, captured.to_vec()));
                }
            }
            [Step::Exactly(name), rest @ ..] => self.visit(&path.join(name), rest, captured)?,
            [Step::Folders, rest @ ..] => {
                self.visit(path, rest, captured)?;
                for (_, entry) in entries(path, "**")? {
                    // Links to folders are not followed here, since they can form a loop.
                    if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                        self.visit(&entry.path(), steps, captured)?;
                    }
                }
            }
            [step @ Step::Like { written, .. }, rest @ ..] => {
                for (name, entry) in entries(path, written)? {
                    let Some(here) = step.capture(&name) else { continue };
                    self.visit(&entry.path(), rest, &captured.iter().cloned().chain(here).collect::<Vec<_>>())?;
                }
            }
        }
        Ok(())
    }
}

fn entries(folder: &Path, written: &str) -> Result<Vec<(String, fs::DirEntry)>, Error> {
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let listed: Option<Vec<_>> = present(folder, fs::read_dir(folder).and_then(Iterator::collect))?;
    let named = listed.into_iter().flatten().map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry));
    Ok(named.filter(|(name, _)| !is_clutter(name, written)).collect())
}

/// A path that leads nowhere matches nothing, but one that may not be read is an error.
fn present<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some).map_err(|error| Error::read(path.display(), error)),
    }
}
