//! Makes writers take turns. It spares them wasted work; safety rests on the journal's put-if-absent.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::Path;

use tidegate_core::{Cancel, Duration};

use crate::{Error, Result};

/// Held until it is dropped, or its process dies.
pub struct Lease(#[expect(dead_code, reason = "the lock lasts as long as the file is open")] File);

impl Lease {
    /// If another process holds it, tells `waiting` who that is, and waits.
    pub(crate) fn take(path: &Path, holder: &str, cancel: &Cancel, waiting: &dyn Fn(&str)) -> Result<Self> {
        let failed = || Error::io("lock", "the lease");
        let mut file = File::options().create(true).truncate(false).write(true).open(path).map_err(failed())?;
        let mut told = false;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(failed()(error)),
                Err(TryLockError::WouldBlock) => cancel.sleep(Duration(10_000))?,
            }
            if !std::mem::replace(&mut told, true) {
                let other = std::fs::read_to_string(path).ok().filter(|other| !other.is_empty());
                waiting(other.as_deref().map_or("another process", str::trim_end));
            }
        }
        // Padding covers a longer name from before; cutting the file short would make some file systems flush it.
        write!(file, "{holder:<200}").map_err(failed())?;
        Ok(Self(file))
    }
}
