//! One file of a prediction log: a line of JSON that describes it, and then a line for each prediction.
//!
//! Invariant: only whole lines count, so a file can be read while it grows, or after its writer was killed.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use arrow::array::{AsArray, RecordBatch};
use arrow::json::ReaderBuilder;
use serde::{Deserialize, Serialize};
use tidegate_core::{Column, Type, schema_of};

use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Header {
    pub version: u64,
    /// The model's inputs, and then the entity and key columns that are not among them.
    pub columns: Vec<Column>,
    pub inputs: usize,
    pub private: BTreeSet<String>,
}

pub(super) struct Segment {
    pub header: Header,
    bytes: Vec<u8>,
}

/// Some lines of a segment.
pub(super) struct Logged {
    /// `id`, `time` and `prediction`.
    pub answers: RecordBatch,
    /// The header's columns.
    pub rows: RecordBatch,
}

impl Segment {
    /// None if `gc` has just taken it, or its first line is not yet whole.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        Self::of(path, std::fs::read(path))
    }

    fn of(path: &Path, read: io::Result<Vec<u8>>) -> Result<Option<Self>> {
        let mut bytes = match read {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(failure("read", path))?,
        };
        // After a power cut, zeros may stand where the last writes would have been.
        let written = memchr::memchr(0, &bytes).unwrap_or(bytes.len());
        bytes.truncate(memchr::memrchr(b'\n', &bytes[..written]).map_or(0, |last| last + 1));
        let Some(end) = memchr::memchr(b'\n', &bytes) else { return Ok(None) };
        let header = serde_json::from_slice(&bytes[..end]).map_err(|error| failure("read", path)(error.into()))?;
        Ok(Some(Self { header, bytes }))
    }

    /// Those of its predictions, oldest first, each with its line break.
    pub fn lines(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        let mut lines = self.bytes.split_inclusive(|byte| *byte == b'\n');
        lines.next();
        lines
    }

    pub fn decode(&self, lines: &[&[u8]]) -> Result<Logged> {
        let columns = [
            Column::new("id", Type::Text),
            Column::new("time", Type::Timestamp),
            Column::new("prediction", Type::Float),
            Column::new("row", Type::Struct(self.header.columns.clone())),
        ];
        let schema = schema_of(&columns);
        let mut decoder = ReaderBuilder::new(schema.clone()).with_batch_size(lines.len() + 1).build_decoder()?;
        lines.iter().try_for_each(|line| decoder.decode(line).map(drop))?;
        let batch = decoder.flush()?.unwrap_or_else(|| RecordBatch::new_empty(schema));
        Ok(Logged { answers: batch.project(&[0, 1, 2])?, rows: batch.column(3).as_struct().into() })
    }
}

impl Header {
    /// As [`Segment::read`], but it reads only the first line.
    pub(super) fn read(path: &Path) -> Result<Option<Self>> {
        let mut line = Vec::new();
        let read = File::open(path).and_then(|file| BufReader::new(file).read_until(b'\n', &mut line));
        Ok(Segment::of(path, read.map(|_| line))?.map(|segment| segment.header))
    }

    pub fn line(&self) -> Vec<u8> {
        format!("{}\n", serde_json::json!(self)).into_bytes()
    }
}

/// A model's segments, in the order in which they were begun.
pub(super) fn paths(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = entries(folder)?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
    Ok(paths)
}

pub(super) fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = match folder.read_dir() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => vec![],
        entries => entries
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(failure("list", folder))?,
    };
    paths.sort();
    Ok(paths)
}

pub(super) fn failure(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    let name = |path: &Path| format!("the prediction log `{}`", path.file_name().unwrap_or_default().display());
    move |source| tidegate_store::Error::Io { action, path: name(path), source }.into()
}
