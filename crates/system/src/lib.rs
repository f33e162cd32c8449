//! The few things about files and processes that the standard library does not do alike on Unix and Windows.
//!
//! Invariant: no other crate names an operating system's own API.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::io;
use std::process::{Child, Command, ExitStatus};

use tidegate_core::{Cancel, Duration};

pub use platform::{allow_open_files, ask_to_stop, is_linked, pipe, read_exact_at, stamp, sync_folder};

/// What a write to a file changes, besides its size.
pub struct Stamp {
    /// Seconds and nanoseconds since 1970.
    pub modified: (i64, i64),
    /// The same, by the clock that is hardest to set back.
    pub changed: (i64, i64),
    /// Differs for a new file under an old name.
    pub identity: u64,
}

/// A process and all that it starts. They do not hear Ctrl-C, and they end when this is dropped or Tidegate dies.
pub struct Family {
    first: Child,
    group: platform::Group,
}

impl Family {
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        platform::Group::spawn(command).map(|(first, group)| Self { first, group })
    }

    /// How the first process ended, if it has.
    pub fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        self.first.try_wait()
    }

    pub fn kill(&mut self) {
        self.group.kill();
        // It may have left the group. These fail only if there is nothing left to end.
        self.first.kill().ok();
        self.first.wait().ok();
    }

    /// Waits for the first process, and lets whatever it left behind carry on. If this is cancelled, all are killed.
    pub fn wait(mut self, cancel: &Cancel) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.try_wait()? {
                self.group.disband();
                return Ok(status);
            }
            cancel.sleep(Duration(2_000)).map_err(io::Error::other)?;
        }
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        self.kill();
    }
}
