//! One Python process, and the pipes to it.
//!
//! Invariant: the process and all that it starts end when this is dropped or Tidegate dies, and no read or write
//! outlasts a cancellation. The pipes arrive as stdin and stdout and the worker moves them, so user code cannot stray
//! onto them.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Write};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_core::Cancel;
use tidegate_system::{Family, pipe};

use crate::libraries::Interpreter;

const BOOT: &str = include_str!("../../../python/tidegate/_boot.py");
const TICK: Duration = Duration::from_millis(20);

/// What a worker has in its environment, unless the user says otherwise.
const DEFAULTS: [(&str, &str); 2] = [
    // The order of a set of strings is then the same in every worker.
    ("PYTHONHASHSEED", "0"),
    // Most of the time of a plain step is the kernel's, giving Polars fresh memory. Huge pages halve that.
    ("POLARS_THP", "1"),
];

pub(crate) struct Process {
    pub requests: BufWriter<File>,
    pub replies: Replies,
    watched: Arc<Mutex<Watched>>,
}

/// It has no buffer, so its clones can take turns.
#[derive(Clone)]
pub(crate) struct Replies(Arc<File>);

/// A pipe has no timeout, so a thread ends a wait on one by killing whatever is at its other end.
struct Watched {
    family: Family,
    cancel: Option<Cancel>,
}

impl Process {
    pub fn start(interpreter: &Interpreter) -> io::Result<Self> {
        let ((stdin, requests), (replies, stdout)) = (pipe()?, pipe()?);
        let family = Family::spawn(
            Command::new(&interpreter.program)
                .args(["-u", "-X", "faulthandler", "-c", BOOT])
                .envs(DEFAULTS.into_iter().filter(|(name, _)| std::env::var_os(name).is_none()))
                .current_dir(&interpreter.root)
                .stdin(stdin)
                .stdout(stdout),
        )?;
        let watched = Arc::new(Mutex::new(Watched { family, cancel: None }));
        let weak = Arc::downgrade(&watched);
        std::thread::Builder::new().spawn(move || {
            while weak.upgrade().is_some_and(|watched| watched.lock().is_alive()) {
                std::thread::sleep(TICK);
            }
        })?;
        Ok(Self { requests: BufWriter::new(requests), replies: Replies(Arc::new(replies)), watched })
    }

    /// Until the next call, the process is killed if this is cancelled.
    pub fn heed(&self, cancel: Option<&Cancel>) {
        self.watched.lock().cancel = cancel.cloned();
    }

    pub fn is_alive(&self) -> bool {
        self.watched.lock().is_alive()
    }

    /// A wrapper script or `sitecustomize` may print before the worker has its pipe, which it marks with a zero.
    pub fn pass_on_chatter(&mut self) -> io::Result<()> {
        let mut byte = [0];
        while self.replies.read_exact(&mut byte).map(|()| byte != [0])? {
            io::stderr().write_all(&byte).ok();
        }
        Ok(())
    }

    /// How Python ended, if it does within a second: its pipes close a moment earlier.
    pub fn ending(&self) -> Option<ExitStatus> {
        (0..50).find_map(|_| {
            let status = self.watched.lock().family.try_wait().ok().flatten();
            if status.is_none() {
                std::thread::sleep(TICK);
            }
            status
        })
    }
}

impl Drop for Process {
    /// First of all, since `requests` would otherwise wait to hand over what it holds.
    fn drop(&mut self) {
        self.watched.lock().family.kill();
    }
}

impl Watched {
    fn is_alive(&mut self) -> bool {
        let is_wanted = self.cancel.as_ref().is_none_or(|cancel| cancel.check().is_ok());
        let is_alive = is_wanted && matches!(self.family.try_wait(), Ok(None));
        if !is_alive {
            self.family.kill();
        }
        is_alive
    }
}

impl Read for Replies {
    /// The end of the pipe is an error, or half of an Arrow stream could pass for the whole.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(ErrorKind::BrokenPipe.into()),
            count => Ok(count),
        }
    }
}
