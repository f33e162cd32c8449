//! The `memory` setting: one allowance that all the work of a command shares, and a place for what does not fit.
//!
//! Invariant: no result depends on the allowance. It decides only whether work is done at once or in parts.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::{fmt, io};

use bytesize::ByteSize;
use sysinfo::System;

/// What a thread may need for the batches that pass through it, which nobody counts.
const PER_THREAD: usize = 256 * MB;
const MB: usize = 1_000_000;

/// Work that holds rows asks for room first, and spills or goes by key range if it gets less than it wanted. Clones share
/// one allowance.
#[derive(Clone, Debug)]
pub struct Memory {
    limit: usize,
    held: Arc<AtomicUsize>,
    scratch: PathBuf,
}

/// Room that is given back on drop.
#[derive(Debug)]
#[must_use]
pub struct Room {
    memory: Memory,
    bytes: usize,
}

impl Memory {
    /// With no limit, three fifths of the machine's memory, or of the container's if that is less. `scratch` is made when
    /// it is first needed, and should be on a disk: the system's temporary folder is often memory itself.
    pub fn new(limit: Option<Size>, scratch: PathBuf) -> Self {
        Self { limit: limit.map_or_else(|| *OF_MACHINE / 5 * 3, |size| size.0), held: Arc::default(), scratch }
    }

    pub fn limit(&self) -> Size {
        Size(self.limit)
    }

    /// All the room that there is. The other half of the limit is for batches on their way and the allocator's slack.
    pub fn allowance(&self) -> usize {
        self.limit / 2
    }

    /// How many threads the limit can feed.
    pub fn threads(&self) -> usize {
        (self.limit / PER_THREAD).max(2)
    }

    /// The most bytes of rows that one of `threads` threads should take in at a time. It has a few such runs in hand.
    pub fn run_bytes(&self, threads: usize) -> usize {
        (self.limit / threads / 5).clamp(64 << 10, 64 << 20)
    }

    /// No room yet, for work that learns its size as it goes.
    pub fn nothing(&self) -> Room {
        Room { memory: self.clone(), bytes: 0 }
    }

    /// As much of `wanted` as is free. It never waits, so that no two jobs can wait for each other: when others hold it
    /// all, it still gives a sixteenth.
    pub fn take(&self, wanted: usize) -> Room {
        let given = |held: usize| wanted.min(self.allowance().saturating_sub(held).max(self.allowance() / 16));
        let before = self.held.update(Ordering::Relaxed, Ordering::Relaxed, |held| held + given(held));
        Room { memory: self.clone(), bytes: given(before) }
    }

    /// The complaint of work that cannot be cut into parts. `what` would take `bytes` at the least.
    pub fn too_small(&self, what: &str, bytes: usize) -> String {
        let (needed, limit) = (Size(bytes.saturating_mul(2)), self.limit());
        format!("{what} must be held whole, which takes a `memory` of {needed} or more; it is {limit}")
    }

    /// It may not be there yet.
    pub fn scratch_folder(&self) -> &Path {
        &self.scratch
    }

    pub fn scratch(&self) -> io::Result<&Path> {
        fs::create_dir_all(&self.scratch)?;
        Ok(&self.scratch)
    }

    /// A file with no name, so that neither a crash nor an erasure leaves rows behind in it.
    pub fn spill_file(&self) -> io::Result<File> {
        self.scratch().and_then(tempfile::tempfile_in).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot spill to {}: {error}", self.scratch.display()))
        })
    }
}

impl Default for Memory {
    fn default() -> Self {
        Self::new(None, std::env::temp_dir())
    }
}

impl Room {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Into how many parts work of this size must be cut for one of them to fit.
    pub fn parts(&self, size: usize) -> usize {
        size.div_ceil(self.bytes.max(1)).max(1)
    }

    /// False, and no change, if that much is not free.
    #[must_use]
    pub fn try_grow(&mut self, more: usize) -> bool {
        let fitting = |held: usize| held.checked_add(more).filter(|held| *held <= self.memory.allowance());
        let fits = self.memory.held.try_update(Ordering::Relaxed, Ordering::Relaxed, fitting).is_ok();
        self.bytes += if fits { more } else { 0 };
        fits
    }

    /// The same, but up to `least` bytes in all are given whether or not they are free.
    #[must_use]
    pub fn try_grow_past(&mut self, more: usize, least: usize) -> bool {
        let is_owed = self.bytes + more <= least;
        self.grow(if is_owed { more } else { 0 });
        is_owed || self.try_grow(more)
    }

    /// For memory that is in use already, whether or not it was free.
    pub fn grow(&mut self, more: usize) {
        self.memory.held.fetch_add(more, Ordering::Relaxed);
        self.bytes += more;
    }

    pub fn shrink(&mut self, less: usize) {
        let less = less.min(self.bytes);
        self.memory.held.fetch_sub(less, Ordering::Relaxed);
        self.bytes -= less;
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.shrink(self.bytes);
    }
}

/// Asked once, since a command reads its settings several times and each asking reads several files.
static OF_MACHINE: LazyLock<usize> = LazyLock::new(|| {
    let mut system = System::new();
    system.refresh_memory_specifics(sysinfo::MemoryRefreshKind::nothing().with_ram());
    let bytes = system.cgroup_limits().map_or(system.total_memory(), |container| container.total_memory);
    usize::try_from(bytes).unwrap_or(usize::MAX)
});

/// A number of bytes, written as `512MB` or `4GiB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub usize);

impl std::str::FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes = text.parse().ok().map(|ByteSize(bytes)| usize::try_from(bytes).unwrap_or(usize::MAX));
        let size = bytes.filter(|bytes| *bytes >= MB).map(Self);
        size.ok_or_else(|| format!("`{text}` is not a size of 1MB or more, such as `512MB` or `4GB`"))
    }
}

/// Rounded up, so that a size which a message asks for is enough.
impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.div_ceil(MB) {
            megabytes @ ..1000 => write!(f, "{megabytes}MB"),
            megabytes => write!(f, "{}GB", megabytes.div_ceil(100) as f64 / 10.0),
        }
    }
}
