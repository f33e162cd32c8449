//! The little that is asked of LMDB and of Redis: for each group, a map of bytes that is there whole or not at all.
//!
//! Writers take turns by a lock of the caller's. Each write also names the header that it builds on.

mod embedded;
mod redis;

use std::collections::BTreeMap;

pub use self::embedded::Embedded;
pub use self::redis::Redis;
use crate::{Error, Header, Result};

// The first byte of a key says what it holds.
const HEADER: &[u8] = b"h";
pub(crate) const NOTE: &[u8] = b"n";
pub(crate) const ENTITY: u8 = b'e';
/// The times of all the table's rows, for `max_lag`. They are kept as one more entity's events.
pub(crate) const FEED: u8 = b'f';
pub(crate) const REVISIONS: u8 = b'k';
pub(crate) const PAGE: u8 = b'p';

/// None deletes a key.
pub type Writes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;
pub type Values = Vec<Option<Vec<u8>>>;

/// Where one instance's groups are kept.
pub trait Place: Send + Sync {
    fn store(&self, group: &str) -> Box<dyn Store>;

    /// Destroys every group but these.
    fn keep_only(&self, groups: &[&str]) -> Result<()>;
}

pub trait Store: Send + Sync {
    /// The header and these keys' values, all at one moment.
    fn get(&self, keys: &[&[u8]]) -> Result<(Header, Values)>;

    /// Makes all the writes and sets the header, or does nothing if the header is no longer `before`.
    fn write(&self, before: &Header, after: &Header, writes: &Writes) -> Result<()>;

    /// An empty store that no reader sees yet.
    fn draft(&self) -> Result<Box<dyn Draft + '_>>;

    /// None if the store is lost.
    fn header(&self) -> Result<Option<Header>> {
        match self.get(&[]) {
            Err(Error::Lost) => Ok(None),
            other => Ok(Some(other?.0)),
        }
    }

    /// What the last update left for the next.
    fn note(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.get(&[NOTE])?.1.pop().flatten())
    }
}

pub trait Draft {
    fn write(&mut self, writes: &Writes) -> Result<()>;

    /// Puts it in the store's place at one stroke, and destroys what was there.
    fn publish(self: Box<Self>, header: &Header) -> Result<()>;
}
