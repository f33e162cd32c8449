//! The rows that a command is given: a file, or a frame that the Python package writes to stdin.
//!
//! A load may read its rows more than once, so the package writes one Arrow stream of them after another for as long as
//! they are taken.

use std::io::{Stdin, stdin};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use parking_lot::Mutex;
use tidegate_project::Problem;
use tidegate_sources::{Batches, Found, Input};

use crate::arguments::Global;
use crate::failure::Result;

const FRAME: &str = "<frame>";

pub fn input(global: &Global, file: &Path) -> Result<Input> {
    if file == Path::new(FRAME) { Ok(frame()) } else { found(global, file).map(Input::File) }
}

/// The files that a pattern matches, as it would under `source.files`.
pub fn matching(global: &Global, pattern: &Path) -> Result<Vec<Input>> {
    let files = tidegate_sources::find(&global.here()?, &pattern.to_string_lossy());
    match files.map_err(|error| Problem::new(error.to_string()))? {
        // That says why there is none.
        none if none.is_empty() => Ok(vec![Input::File(found(global, pattern)?)]),
        files => Ok(files.into_iter().map(Input::File).collect()),
    }
}

/// A file that the user named, under that name.
fn found(global: &Global, file: &Path) -> Result<Found> {
    if file.to_string_lossy().starts_with("s3://") {
        let hint = "copy it here, or name it under `source.files` in an asset".to_owned();
        return Err(Problem::new("this command reads only local files").hint(hint).into());
    }
    let mut found = Found::at(&global.path(file)).map_err(|error| Problem::new(error.to_string()))?;
    found.name = file.display().to_string();
    Ok(found)
}

fn frame() -> Input {
    let current = Arc::new(Mutex::new(None::<StreamReader<Stdin>>));
    let open = move || {
        // The last pass may have stopped short.
        current.lock().iter_mut().flatten().try_for_each(|batch| batch.map(drop))?;
        let stream = StreamReader::try_new(stdin(), None)?;
        let empty = RecordBatch::new_empty(stream.schema());
        *current.lock() = Some(stream);
        let current = current.clone();
        let rest = std::iter::from_fn(move || Some(current.lock().as_mut()?.next()?.map_err(Into::into)));
        Ok(Box::new(std::iter::once(Ok(empty)).chain(rest)) as Batches)
    };
    Input::Stream { name: FRAME.to_owned(), open: Box::new(open) }
}
