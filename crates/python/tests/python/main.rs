//! Python assets, read and run. These need a Python with pyarrow, pandas, Polars and scikit-learn: see `TIDEGATE_PYTHON`.
#![allow(clippy::unwrap_used)]

mod failures;
mod libraries;
mod models;
mod reading;
mod steps;
mod values;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use arrow::array::{ArrayRef, RecordBatch};
use arrow::util::display::array_value_to_string;
use tempfile::TempDir;
use tidegate_core::{Cancel, Zone};
use tidegate_python::{Context, Error, Frame, Input, Libraries, Script, ScriptError, Workers};

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn root(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, file: &str, text: &str) -> PathBuf {
        let path = self.root().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, text).unwrap();
        path
    }

    fn read(&self, text: &str) -> Result<Script, ScriptError> {
        Script::read(self.root(), "assets/shop/step.py", text)
    }
}

fn script(text: &str) -> Script {
    Folder::new().read(text).unwrap()
}

/// One worker for most tests: importing pandas is slow, and sharing shows that nothing leaks.
fn warm() -> MutexGuard<'static, Workers> {
    static WORKERS: OnceLock<Mutex<Workers>> = OnceLock::new();
    WORKERS.get_or_init(|| Mutex::new(cold())).lock().unwrap_or_else(PoisonError::into_inner)
}

fn cold() -> Workers {
    Workers::new(Path::new(env!("CARGO_TARGET_TMPDIR")))
}

fn context() -> Context {
    Context { slice: None, as_of: None, zone: Zone::Asia__Kolkata, vars: Default::default(), seed: 7 }
}

fn call(workers: &Workers, script: &Script, inputs: &[Frame]) -> Result<Frame, Error> {
    call_with(workers, script, inputs, &context(), &Cancel::default()).map(|(frame, _)| frame)
}

fn call_with(
    workers: &Workers,
    script: &Script,
    inputs: &[Frame],
    context: &Context,
    cancel: &Cancel,
) -> Result<(Frame, Libraries), Error> {
    let input = |place: usize, _| {
        let Frame { schema, batches } = inputs[place].clone();
        Ok::<_, Error>(Input { schema, files: vec![], batches: Box::new(batches.into_iter().map(Ok)), sort_by: vec![] })
    };
    let (rows, libraries) = workers.call(script, input, context, cancel)?;
    Ok((Frame { schema: rows.schema(), batches: rows.collect::<Result<_, _>>()? }, libraries))
}

fn run(text: &str, inputs: &[Frame]) -> Frame {
    call(&warm(), &script(text), inputs).unwrap()
}

fn frame<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> Frame {
    let columns = columns.into_iter().map(|(name, array)| (name, array, true));
    let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    Frame { schema: batch.schema(), batches: vec![batch] }
}

fn whole(frame: &Frame) -> RecordBatch {
    arrow::compute::concat_batches(&frame.schema, &frame.batches).unwrap()
}

/// As in `a=1,2 b=x,y`.
fn shown(frame: &Frame) -> String {
    let batch = whole(frame);
    let columns = frame.schema.fields().iter().zip(batch.columns()).map(|(field, column)| {
        let cells: Vec<_> = (0..column.len()).map(|row| array_value_to_string(column, row).unwrap()).collect();
        format!("{}={}", field.name(), cells.join(","))
    });
    columns.collect::<Vec<_>>().join(" ")
}
