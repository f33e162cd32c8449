//! Rows that wait on disk, in numbered parts, for work that does one part at a time.
//!
//! Invariant: a part's rows come back in the order in which they were added. All parts share one file with no name.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::error::ArrowError;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;

use crate::Memory;

/// Bytes in a file with no name, which any thread may add to or read.
#[derive(Debug)]
pub struct Scratch(Mutex<File>);

/// Where some bytes are in a [`Scratch`].
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    start: u64,
    pub length: usize,
}

/// Any thread may add to it. The batches need not share a schema.
#[derive(Debug)]
pub struct Spill {
    scratch: Arc<Scratch>,
    parts: Vec<Mutex<Vec<(Stretch, usize)>>>,
}

impl Scratch {
    pub fn new(memory: &Memory) -> io::Result<Self> {
        memory.spill_file().map(|file| Self(Mutex::new(file)))
    }

    pub fn add(&self, bytes: &[u8]) -> io::Result<Stretch> {
        let mut file = self.0.lock();
        let start = file.seek(SeekFrom::End(0))?;
        file.write_all(bytes)
            .map_err(|error| io::Error::new(error.kind(), format!("cannot spill to disk: {error}")))?;
        Ok(Stretch { start, length: bytes.len() })
    }

    pub fn get(&self, stretch: Stretch) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (self.0.lock(), vec![0; stretch.length]);
        file.seek(SeekFrom::Start(stretch.start))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

impl Spill {
    pub fn new(memory: &Memory, parts: usize) -> io::Result<Self> {
        Ok(Self { scratch: Arc::new(Scratch::new(memory)?), parts: (0..parts).map(|_| Mutex::default()).collect() })
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    pub fn push(&self, part: usize, batch: &RecordBatch) -> Result<(), ArrowError> {
        // A few views would take along every text that their buffers hold.
        let compact = |array: &ArrayRef| match (array.as_string_view_opt(), array.as_binary_view_opt()) {
            (Some(views), _) => Arc::new(views.gc()) as ArrayRef,
            (_, Some(views)) => Arc::new(views.gc()),
            _ => array.clone(),
        };
        let (arrays, rows) = (batch.columns().iter().map(compact).collect(), batch.num_rows());
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        writer.write(&RecordBatch::try_new_with_options(batch.schema(), arrays, &options)?)?;
        let stretch = self.scratch.add(&writer.into_inner()?)?;
        self.parts[part].lock().push((stretch, rows));
        Ok(())
    }

    /// Adds each row to the part that is given for it.
    pub fn deal(&self, batch: &RecordBatch, parts: impl IntoIterator<Item = usize>) -> Result<(), ArrowError> {
        let mut rows = vec![Vec::new(); self.parts.len()];
        parts.into_iter().zip(0..).for_each(|(part, row)| rows[part].push(row));
        let mut dealt = rows.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
        dealt.try_for_each(|(part, rows)| self.push(part, &take_record_batch(batch, &UInt32Array::from(rows))?))
    }

    pub fn rows(&self, part: usize) -> usize {
        self.parts[part].lock().iter().map(|(_, rows)| rows).sum()
    }

    pub fn batches(&self, part: usize) -> usize {
        self.parts[part].lock().len()
    }

    /// About what the part takes in memory.
    pub fn bytes(&self, part: usize) -> usize {
        self.parts[part].lock().iter().map(|(stretch, _)| stretch.length).sum()
    }

    /// A part can be read any number of times.
    pub fn read(&self, part: usize) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> + Send + use<> {
        let (scratch, stretches) = (self.scratch.clone(), self.parts[part].lock().clone());
        stretches.into_iter().map(move |(stretch, _)| {
            let batch = StreamReader::try_new(&scratch.get(stretch)?[..], None)?.next();
            batch.unwrap_or_else(|| Err(ArrowError::IpcError("a spilled batch is cut short".to_owned())))
        })
    }
}

/// About what its rows take in memory. A slice counts only its own.
pub fn bytes_of(batch: &RecordBatch) -> usize {
    let bytes = |array: &ArrayRef| {
        let texts = array.as_string_view_opt().map_or(0, |views| views.total_buffer_bytes_used());
        texts + array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_array_memory_size())
    };
    batch.columns().iter().map(bytes).sum()
}
