//! Lends out warm Python processes, each for one conversation.
//!
//! Tidegate writes lines of JSON, and a worker writes JSON after its length. Raw bytes and Arrow streams follow either.
//! Invariant: a worker is used again only after the last reply of a conversation.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use arrow::error::ArrowError;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tidegate_core::Cancel;

use crate::libraries::Interpreter;
use crate::process::{Process, Replies};
use crate::{Error, Libraries};

/// The worker's modules, each after those that it imports.
const WORKER: [(&str, &str); 7] = [
    ("_context", include_str!("../../../python/tidegate/_context.py")),
    ("_frames", include_str!("../../../python/tidegate/_frames.py")),
    ("_inputs", include_str!("../../../python/tidegate/_inputs.py")),
    ("_libraries", include_str!("../../../python/tidegate/_libraries.py")),
    ("_script", include_str!("../../../python/tidegate/_script.py")),
    ("_estimators", include_str!("../../../python/tidegate/_estimators.py")),
    ("_worker", include_str!("../../../python/tidegate/_worker.py")),
];

pub(crate) struct Pool {
    pub python: Interpreter,
    idle: Mutex<Vec<Worker>>,
    first: Mutex<First>,
}

/// The first process, which may be started before it is needed.
enum First {
    Unstarted,
    Starting(Process),
    Taken,
}

struct Worker {
    process: Process,
    /// As they were when it started. It cannot import a library anew, so an upgrade retires it.
    libraries: Libraries,
    installed: BTreeMap<String, String>,
}

/// To drop it before its end is to kill its worker.
pub(crate) struct Conversation {
    pool: Arc<Pool>,
    worker: Worker,
    cancel: Cancel,
    /// The script that it is about.
    file: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reply {
    /// For each input, whether Python would read its files itself.
    Scans(Vec<bool>),
    /// An Arrow stream follows, and then the last reply.
    Rows(Libraries),
    Done {
        libraries: Libraries,
        bytes: u64,
    },
    Setup(String),
    Raised {
        summary: String,
        detail: String,
    },
}

impl Pool {
    pub fn new(python: Interpreter) -> Arc<Self> {
        Arc::new(Self { python, idle: Mutex::default(), first: Mutex::new(First::Unstarted) })
    }

    /// A failure is left for the first conversation to meet.
    pub fn start_early(&self, library: &str, cancel: &Cancel) {
        let mut first = self.first.lock();
        if matches!(*first, First::Unstarted) {
            *first = self.start(&[library], cancel).map_or(First::Taken, First::Starting);
        }
    }

    pub fn converse(self: &Arc<Self>, file: &str, cancel: &Cancel) -> Result<Conversation, Error> {
        cancel.check()?;
        let is_fit = |worker: &Worker| {
            let Worker { process, libraries, installed } = worker;
            libraries.hold_for(&self.python) && libraries.installed() == *installed && process.is_alive()
        };
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find(is_fit);
        let worker = idle.map_or_else(|| self.greet(cancel), Ok)?;
        worker.process.heed(Some(cancel));
        Ok(Conversation { pool: self.clone(), worker, cancel: cancel.clone(), file: file.to_owned() })
    }

    fn start(&self, imports: &[&str], cancel: &Cancel) -> io::Result<Process> {
        let mut process = Process::start(&self.python)?;
        process.heed(Some(cancel));
        // If it has died, its greeting tells how.
        writeln!(process.requests, "{}", json!([WORKER, imports])).and_then(|()| process.requests.flush()).ok();
        Ok(process)
    }

    fn greet(&self, cancel: &Cancel) -> Result<Worker, Error> {
        let unstarted = |cause: String| {
            let program = self.python.program.display();
            Error::Setup(format!(
                "`{program}` did not start ({cause}); set TIDEGATE_PYTHON to a Python, 3.9 or later, that has pyarrow"
            ))
        };
        let first = std::mem::replace(&mut *self.first.lock(), First::Taken);
        let mut process = match first {
            First::Starting(process) if process.is_alive() => process,
            _ => self.start(&[], cancel).map_err(|error| unstarted(error.to_string()))?,
        };
        process.heed(Some(cancel));
        match process.pass_on_chatter().and_then(|()| read(&mut process.replies)) {
            Ok(Reply::Done { libraries, .. }) => {
                let libraries = libraries.under(&self.python);
                Ok(Worker { process, installed: libraries.installed(), libraries })
            }
            Ok(other) => Err(other.into()),
            Err(error) => {
                cancel.check()?;
                Err(unstarted(cause(&process, &error.into())))
            }
        }
    }
}

impl Conversation {
    pub fn say(&mut self, line: &Value, bytes: &[u8]) -> Result<(), Error> {
        let requests = &mut self.worker.process.requests;
        writeln!(requests, "{line}").and_then(|()| requests.write_all(bytes)).map_err(|error| self.broken(error))
    }

    pub fn send<E: From<Error>>(
        &mut self,
        schema: &Schema,
        batches: impl Iterator<Item = Result<RecordBatch, E>>,
    ) -> Result<(), E> {
        let send = || {
            let mut stream = StreamWriter::try_new(&mut self.worker.process.requests, schema)?;
            for batch in batches {
                match batch {
                    Ok(batch) => stream.write(&batch)?,
                    Err(error) => return Ok(Err(error)),
                }
            }
            stream.finish().map(Ok)
        };
        send().map_err(|error| self.broken(error))?
    }

    pub fn hear(&mut self) -> Result<Reply, Error> {
        let Process { requests, replies, .. } = &mut self.worker.process;
        match requests.flush().and_then(|()| read(replies)).map_err(|error| self.broken(error))? {
            Reply::Rows(libraries) => Ok(Reply::Rows(libraries.under(&self.pool.python))),
            other => Ok(other),
        }
    }

    pub fn replies(&self) -> Replies {
        self.worker.process.replies.clone()
    }

    /// Hears the last reply, and the bytes that follow it.
    pub fn finish(mut self) -> Result<(Vec<u8>, Libraries), Error> {
        match self.hear()? {
            Reply::Done { libraries, bytes } => {
                let mut data = Vec::new();
                self.replies().take(bytes).read_to_end(&mut data).map_err(|error| self.broken(error))?;
                let libraries = libraries.under(&self.pool.python);
                self.give_back();
                Ok((data, libraries))
            }
            other => Err(self.fail(other)),
        }
    }

    /// Ends with a reply that was not the one hoped for.
    pub fn fail(self, reply: Reply) -> Error {
        if matches!(reply, Reply::Setup(_) | Reply::Raised { .. }) {
            self.give_back();
        }
        reply.into()
    }

    /// Why a pipe failed.
    pub fn broken(&self, error: impl Into<ArrowError>) -> Error {
        let died = || format!("Python died in {} ({})", self.file, cause(&self.worker.process, &error.into()));
        self.cancel.check().map_or_else(Error::from, |()| Error::Died(died()))
    }

    fn give_back(self) {
        self.worker.process.heed(None);
        self.pool.idle.lock().push(self.worker);
    }
}

impl From<Reply> for Error {
    fn from(reply: Reply) -> Self {
        match reply {
            Reply::Setup(message) => Self::Setup(message),
            Reply::Raised { summary, detail } => Self::Raised { summary, detail },
            _ => Self::Died("Python replied out of turn".into()),
        }
    }
}

fn read(replies: &mut Replies) -> io::Result<Reply> {
    let (mut length, mut text) = ([0; 4], Vec::with_capacity(4096));
    replies.read_exact(&mut length)?;
    replies.take(u32::from_le_bytes(length).into()).read_to_end(&mut text)?;
    Ok(serde_json::from_slice(&text)?)
}

fn cause(process: &Process, error: &ArrowError) -> String {
    process.ending().map_or_else(|| format!("its reply cannot be read: {error}"), |status| status.to_string())
}
