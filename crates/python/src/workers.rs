//! Runs scripts in warm Python processes.
//!
//! Invariant: a step's tables pass through here a batch at a time, in both directions.

use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use serde_json::{Value, json};
use tidegate_core::words::counted;
use tidegate_core::{Cancel, Cancelled, Digest};

use crate::libraries::Interpreter;
use crate::pool::{Conversation, Pool, Reply};
use crate::process::Replies;
use crate::{Context, Libraries, Script};

/// Starts no process until one is needed, and then at most one for each concurrent call. Dropping it ends them.
pub struct Workers(Arc<Pool>);

/// A table for a step: its files, or else its batches.
pub struct Input<'a, E> {
    pub schema: SchemaRef,
    /// Parquet, with at least the schema's columns.
    pub files: Vec<String>,
    pub batches: Box<dyn Iterator<Item = Result<RecordBatch, E>> + 'a>,
    /// The columns that Python is to sort it by.
    pub sort_by: Vec<String>,
}

/// What a step returns, in any Arrow types. A lazy frame is computed as it is read, so it can fail at any batch.
pub struct Rows {
    stream: StreamReader<Replies>,
    conversation: Option<Conversation>,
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

impl Workers {
    /// Python is `TIDEGATE_PYTHON`, else the active virtual environment, else the project's `.venv`, else `python3`.
    /// It runs in `root`.
    pub fn new(root: &Path) -> Self {
        Self(Pool::new(Interpreter::of(root)))
    }

    /// With this Python, whatever the environment says.
    pub fn with_python(root: &Path, program: &Path) -> Self {
        Self(Pool::new(Interpreter::named(program.to_owned(), root)))
    }

    /// If no Python has started yet, starts one and lets it import the script's frame library, without waiting for it.
    pub fn start_early(&self, script: &Script, cancel: &Cancel) {
        let library = if script.sources.imports.contains("polars") { "polars" } else { "pandas" };
        self.0.start_early(library, cancel);
    }

    /// `input` is given a place in `script.parameters`, and whether Python would read files for it.
    pub fn call<'a, E: From<Error>>(
        &self,
        script: &Script,
        input: impl Fn(usize, bool) -> Result<Input<'a, E>, E>,
        context: &Context,
        cancel: &Cancel,
    ) -> Result<(Rows, Libraries), E> {
        let mut conversation = self.0.converse(&script.file, cancel)?;
        conversation.say(&json!({"task": "call", "script": script, "context": context}), &[])?;
        let scans = match conversation.hear()? {
            Reply::Scans(scans) => scans,
            other => return Err(conversation.fail(other).into()),
        };
        for (place, scans) in (0..script.parameters.len()).zip(scans) {
            let Input { schema, files, batches, sort_by } = input(place, scans)?;
            conversation.say(&json!({"files": files, "sort_by": sort_by}), &[])?;
            conversation.send(&schema, batches)?;
        }
        let libraries = match conversation.hear()? {
            Reply::Rows(libraries) => libraries,
            other => return Err(conversation.fail(other).into()),
        };
        let stream = StreamReader::try_new(conversation.replies(), None).map_err(|error| conversation.broken(error))?;
        Ok((Rows { stream, conversation: Some(conversation) }, libraries))
    }

    /// Seeds `random` and numpy with `context.seed`, calls the function with `train`, and pickles what it returns.
    pub fn fit(
        &self,
        script: &Script,
        train: &Frame,
        context: &Context,
        cancel: &Cancel,
    ) -> Result<(Vec<u8>, Libraries), Error> {
        if script.parameters.len() != 1 {
            let takes = counted(script.parameters.len() as u64, "table");
            let Script { function, file, .. } = script;
            return Err(Error::Setup(format!("`{function}` in {file} takes {takes}, but is given 1 table")));
        }
        self.ask(json!({"task": "fit", "script": script, "context": context}), &[], train, cancel)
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
        let (bytes, _) = self.ask(request, fitted, rows, cancel)?;
        Ok(bytes.as_chunks().0.iter().copied().map(f64::from_ne_bytes).collect())
    }

    /// Whether the same interpreter would run, with these same library versions. It starts no Python.
    pub fn still_has(&self, libraries: &Libraries) -> bool {
        libraries.hold_for(&self.0.python)
    }

    fn ask(
        &self,
        mut request: Value,
        bytes: &[u8],
        rows: &Frame,
        cancel: &Cancel,
    ) -> Result<(Vec<u8>, Libraries), Error> {
        request["bytes"] = bytes.len().into();
        let mut conversation = self.0.converse(request["script"]["file"].as_str().unwrap_or_default(), cancel)?;
        conversation.say(&request, bytes)?;
        conversation.send(&rows.schema, rows.batches.iter().cloned().map(Ok::<_, Error>))?;
        conversation.finish()
    }
}

impl Rows {
    pub fn schema(&self) -> SchemaRef {
        self.stream.schema()
    }
}

impl Iterator for Rows {
    type Item = Result<RecordBatch, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let conversation = self.conversation.take()?;
        match self.stream.next() {
            Some(Ok(batch)) => {
                self.conversation = Some(conversation);
                Some(Ok(batch))
            }
            Some(Err(error)) => Some(Err(conversation.broken(error))),
            None => conversation.finish().err().map(Err),
        }
    }
}
