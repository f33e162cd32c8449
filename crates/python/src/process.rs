//! One Python process, and the socket to it.
//!
//! Invariant: the process and all that it starts end when this is dropped or Tidegate dies, and no read or write
//! outlasts a cancellation. The socket arrives as stdin and the worker moves it, so user code cannot stray onto it.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tidegate_core::Cancel;

use crate::libraries::Interpreter;

const BOOT: &str = include_str!("../../../python/tidegate/_boot.py");
const TICK: Duration = Duration::from_millis(20);

pub(crate) struct Process {
    python: Child,
    socket: UnixStream,
    /// Leads the process group, and kills it when the pipe from Tidegate closes. A thread in Python could not, while
    /// compiled code holds the interpreter's lock.
    keeper: Child,
}

/// The socket, for the length of one call.
pub(crate) struct Line<'a> {
    process: &'a mut Process,
    cancel: &'a Cancel,
}

impl Process {
    pub fn start(interpreter: &Interpreter) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TICK))?;
        socket.set_write_timeout(Some(TICK))?;
        let mut keeper = Command::new("/bin/sh")
            .args(["-c", "read _; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        let python = Command::new(&interpreter.program)
            .args(["-u", "-X", "faulthandler", "-c", BOOT])
            // The order of a set of strings is then the same in every worker.
            .env("PYTHONHASHSEED", std::env::var_os("PYTHONHASHSEED").unwrap_or_else(|| "0".into()))
            .current_dir(&interpreter.root)
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            .process_group(keeper.id().cast_signed())
            .spawn();
        match python {
            Ok(python) => Ok(Self { python, socket, keeper }),
            // Waiting closes the keeper's pipe, which ends it.
            Err(error) => keeper.wait().and(Err(error)),
        }
    }

    pub fn line<'a>(&'a mut self, cancel: &'a Cancel) -> Line<'a> {
        Line { process: self, cancel }
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.python.try_wait(), Ok(None))
    }

    /// How Python ended, if it does within a second: its socket closes a moment earlier.
    pub fn ending(&mut self) -> Option<ExitStatus> {
        (0..50).find_map(|_| {
            let status = self.python.try_wait().ok().flatten();
            if status.is_none() {
                std::thread::sleep(TICK);
            }
            status
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Each fails only if there is nothing left to end. Python is named too, since it may have left the group.
        let _ = kill_process_group(Pid::from_child(&self.keeper), Signal::KILL);
        let _ = self.python.kill();
        let _ = self.python.wait();
        let _ = self.keeper.wait();
    }
}

impl Line<'_> {
    fn patiently(&mut self, mut transfer: impl FnMut(&UnixStream) -> io::Result<usize>) -> io::Result<usize> {
        loop {
            self.cancel.check().map_err(io::Error::other)?;
            match transfer(&self.process.socket) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                    if !self.process.is_alive() {
                        return Err(ErrorKind::BrokenPipe.into());
                    }
                }
                result => return result,
            }
        }
    }
}

impl Read for Line<'_> {
    /// The end of the socket is an error, or half of an Arrow stream could pass for the whole.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.patiently(|mut socket| socket.read(buffer))? {
            0 if !buffer.is_empty() => Err(ErrorKind::BrokenPipe.into()),
            count => Ok(count),
        }
    }
}

impl Write for Line<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.patiently(|mut socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
