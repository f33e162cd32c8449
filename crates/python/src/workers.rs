//! Runs scripts in a pool of warm Python processes.
//!
//! A request and its reply are each a line of JSON, then `bytes` raw bytes, then `frames` Arrow streams.
//! Invariant: a worker is used again only after a whole reply.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tidegate_core::words::counted;
use tidegate_core::{Cancel, Cancelled, Digest};

use crate::libraries::Interpreter;
use crate::process::Process;
use crate::{Context, Libraries, Script};

/// The worker's modules, each after those that it imports.
const WORKER: [(&str, &str); 6] = [
    ("_context", include_str!("../../../python/tidegate/_context.py")),
    ("_frames", include_str!("../../../python/tidegate/_frames.py")),
    ("_libraries", include_str!("../../../python/tidegate/_libraries.py")),
    ("_script", include_str!("../../../python/tidegate/_script.py")),
    ("_estimators", include_str!("../../../python/tidegate/_estimators.py")),
    ("_worker", include_str!("../../../python/tidegate/_worker.py")),
];

/// Starts no process until one is needed, and then at most one for each concurrent call. Dropping it ends them.
pub struct Workers {
    python: Interpreter,
    idle: Mutex<Vec<Worker>>,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No Python, no pyarrow, or a function that returns no frame. It holds no data.
    #[error("{0}")]
    Setup(String),
    /// `summary` is the exception's type and the user's own file and line, and holds no data. `detail` is the
    /// traceback of the user's frames, with the message.
    #[error("{summary}")]
    Raised { summary: String, detail: String },
    /// A crash, with its signal or exit code.
    #[error("{0}")]
    Died(String),
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

struct Worker {
    process: Process,
    /// As they were when it started. It cannot import a library anew, so an upgrade retires it.
    libraries: Libraries,
    installed: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reply {
    Done { libraries: Libraries, bytes: u64, frames: usize },
    Setup(String),
    Raised { summary: String, detail: String },
}

struct Answer {
    libraries: Libraries,
    bytes: Vec<u8>,
    frames: Vec<Frame>,
}

impl Workers {
    /// Python is `TIDEGATE_PYTHON`, else the active virtual environment, else the project's `.venv`, else `python3`.
    /// It runs in `root`.
    pub fn new(root: &Path) -> Self {
        Self { python: Interpreter::of(root), idle: Mutex::default() }
    }

    /// With this Python, whatever the environment says.
    pub fn with_python(root: &Path, program: &Path) -> Self {
        Self { python: Interpreter::named(program.to_owned(), root), idle: Mutex::default() }
    }

    /// `inputs` are in the order of `script.parameters`. The result may have any Arrow types.
    pub fn call(
        &self,
        script: &Script,
        inputs: &[Frame],
        context: &Context,
        cancel: &Cancel,
    ) -> Result<(Frame, Libraries), Error> {
        expect_inputs(script, inputs.len())?;
        let mut answer =
            self.ask(json!({"task": "call", "script": script, "context": context}), &[], inputs, cancel)?;
        let frame = answer.frames.pop().ok_or_else(|| Error::Died("Python replied without a table".into()))?;
        Ok((frame, answer.libraries))
    }

    /// Seeds `random` and numpy with `context.seed`, calls the function with `train`, and pickles what it returns.
    pub fn fit(
        &self,
        script: &Script,
        train: &Frame,
        context: &Context,
        cancel: &Cancel,
    ) -> Result<(Vec<u8>, Libraries), Error> {
        expect_inputs(script, 1)?;
        let request = json!({"task": "fit", "script": script, "context": context});
        let answer = self.ask(request, &[], std::slice::from_ref(train), cancel)?;
        Ok((answer.bytes, answer.libraries))
    }

    /// One finite number for each of `rows`, which has only the model's inputs. With `classes` it is the probability
    /// of the true class, if the estimator has `predict_proba`.
    pub fn predict(
        &self,
        script: &Script,
        fitted: &[u8],
        rows: &Frame,
        classes: bool,
        cancel: &Cancel,
    ) -> Result<Vec<f64>, Error> {
        // Estimators refuse an empty frame.
        if rows.batches.iter().all(|batch| batch.num_rows() == 0) {
            return Ok(Vec::new());
        }
        let request = json!({"task": "predict", "script": script, "classes": classes});
        self.numbers(request, fitted, rows, cancel)
    }

    /// The same, of at least one row, for an estimator that is asked again and again. A worker keeps it unpickled and
    /// its script imported, until the script is asked with one of another name.
    pub fn predict_kept(
        &self,
        script: &Script,
        (name, fitted): (Digest, &[u8]),
        rows: &Frame,
        classes: bool,
        cancel: &Cancel,
    ) -> Result<Vec<f64>, Error> {
        let request = json!({"task": "predict", "script": script, "classes": classes, "kept_as": name.0.to_string()});
        match self.numbers(request.clone(), &[], rows, cancel)? {
            // The worker does not have it yet.
            none if none.is_empty() => self.numbers(request, fitted, rows, cancel),
            numbers => Ok(numbers),
        }
    }

    fn numbers(&self, request: Value, fitted: &[u8], rows: &Frame, cancel: &Cancel) -> Result<Vec<f64>, Error> {
        let answer = self.ask(request, fitted, std::slice::from_ref(rows), cancel)?;
        Ok(answer.bytes.as_chunks().0.iter().copied().map(f64::from_ne_bytes).collect())
    }

    /// Whether the same interpreter would run, with these same library versions. It starts no Python.
    pub fn still_has(&self, libraries: &Libraries) -> bool {
        libraries.hold_for(&self.python)
    }

    fn ask(&self, mut request: Value, bytes: &[u8], frames: &[Frame], cancel: &Cancel) -> Result<Answer, Error> {
        cancel.check()?;
        (request["bytes"], request["frames"]) = (bytes.len().into(), frames.len().into());
        let mut worker = self.take(cancel)?;
        match exchange(&mut worker.process, &request, bytes, frames, cancel) {
            Ok(answer) => {
                self.idle.lock().push(worker);
                answer.map(|answer| Answer { libraries: answer.libraries.under(&self.python), ..answer })
            }
            Err(error) => {
                cancel.check()?;
                let file = request["script"]["file"].as_str().unwrap_or_default();
                Err(Error::Died(format!("Python died in {file} ({})", cause(&mut worker.process, &error))))
            }
        }
    }

    fn take(&self, cancel: &Cancel) -> Result<Worker, Error> {
        loop {
            let Some(mut worker) = self.idle.lock().pop() else { return self.start(cancel) };
            let is_current = self.still_has(&worker.libraries) && worker.libraries.installed() == worker.installed;
            if is_current && worker.process.is_alive() {
                return Ok(worker);
            }
        }
    }

    fn start(&self, cancel: &Cancel) -> Result<Worker, Error> {
        let unstarted = |cause: String| {
            let program = self.python.program.display();
            Error::Setup(format!(
                "`{program}` did not start ({cause}); set TIDEGATE_PYTHON to a Python, 3.9 or later, that has pyarrow"
            ))
        };
        let mut process = Process::start(&self.python).map_err(|error| unstarted(error.to_string()))?;
        match exchange(&mut process, &json!(WORKER), &[], &[], cancel) {
            Ok(greeting) => {
                let libraries = greeting?.libraries.under(&self.python);
                Ok(Worker { process, installed: libraries.installed(), libraries })
            }
            Err(error) => {
                cancel.check()?;
                Err(unstarted(cause(&mut process, &error)))
            }
        }
    }
}

fn expect_inputs(script: &Script, given: usize) -> Result<(), Error> {
    if script.parameters.len() == given {
        return Ok(());
    }
    let (takes, given) = (counted(script.parameters.len() as u64, "table"), counted(given as u64, "table"));
    Err(Error::Setup(format!("`{}` in {} takes {takes}, but is given {given}", script.function, script.file)))
}

fn cause(process: &mut Process, error: &ArrowError) -> String {
    process.ending().map_or_else(|| format!("its reply cannot be read: {error}"), |status| status.to_string())
}

/// The outer error is the conversation's, and the inner one the script's.
fn exchange(
    process: &mut Process,
    request: &Value,
    bytes: &[u8],
    frames: &[Frame],
    cancel: &Cancel,
) -> Result<Result<Answer, Error>, ArrowError> {
    let mut output = BufWriter::new(process.line(cancel));
    writeln!(output, "{request}")?;
    output.write_all(bytes)?;
    for frame in frames {
        let mut stream = StreamWriter::try_new(&mut output, &frame.schema)?;
        frame.batches.iter().try_for_each(|batch| stream.write(batch))?;
        stream.finish()?;
    }
    output.flush()?;
    drop(output);

    let (mut input, mut line) = (BufReader::new(process.line(cancel)), String::new());
    input.read_line(&mut line)?;
    Ok(match serde_json::from_str(&line).map_err(std::io::Error::from)? {
        Reply::Setup(message) => Err(Error::Setup(message)),
        Reply::Raised { summary, detail } => Err(Error::Raised { summary, detail }),
        Reply::Done { libraries, bytes, frames } => {
            let mut answer = Answer { libraries, bytes: Vec::new(), frames: Vec::new() };
            input.by_ref().take(bytes).read_to_end(&mut answer.bytes)?;
            for _ in 0..frames {
                let stream = StreamReader::try_new(&mut input, None)?;
                answer.frames.push(Frame { schema: stream.schema(), batches: stream.collect::<Result<_, _>>()? });
            }
            Ok(answer)
        }
    })
}
