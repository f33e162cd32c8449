//! Batches that are read again and again, each of which is in memory or on disk.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use tidegate_core::{Memory, Room, Scratch, Stretch, bytes_of};

use crate::{Error, Result};

/// Clones share the rows, and the last one gives back their room.
#[derive(Clone, Debug)]
pub struct Held {
    schema: SchemaRef,
    rows: usize,
    bytes: usize,
    place: Arc<Place>,
}

#[derive(Debug)]
enum Place {
    Memory {
        columns: Vec<ArrayRef>,
        _room: Option<Room>,
    },
    /// Column by column, since many passes want only one.
    Disk(Arc<Scratch>, Vec<Stretch>),
}

/// Keeps batches in at most a quarter of the allowance, which leaves room to work on them. Any thread may use it.
pub struct Holder {
    memory: Memory,
    left: Mutex<usize>,
    scratch: Mutex<Option<Arc<Scratch>>>,
}

impl Holder {
    pub fn new(memory: &Memory) -> Self {
        Self { memory: memory.clone(), left: Mutex::new(memory.allowance() / 4), scratch: Mutex::default() }
    }

    pub fn hold(&self, batch: RecordBatch) -> Result<Held> {
        let (bytes, mut room) = (bytes_of(&batch), self.memory.nothing());
        let mut left = self.left.lock();
        if bytes <= *left && room.try_grow(bytes) {
            *left -= bytes;
            return Ok(Held::new(
                &batch,
                bytes,
                Place::Memory { columns: batch.columns().to_vec(), _room: Some(room) },
            ));
        }
        drop(left);
        self.spill(&batch)
    }

    pub(crate) fn spill(&self, batch: &RecordBatch) -> Result<Held> {
        let scratch = match &mut *self.scratch.lock() {
            Some(scratch) => scratch.clone(),
            none => none.insert(Arc::new(Scratch::new(&self.memory)?)).clone(),
        };
        let write = |place: usize| {
            let column = batch.project(&[place])?;
            let mut writer =
                StreamWriter::try_new(Vec::with_capacity(bytes_of(&column) * 33 / 32 + 1024), &column.schema())?;
            writer.write(&column)?;
            Ok(scratch.add(&writer.into_inner()?)?)
        };
        let columns = (0..batch.num_columns()).map(write).collect::<Result<_>>()?;
        Ok(Held::new(batch, bytes_of(batch), Place::Disk(scratch, columns)))
    }
}

/// For rows that are few, or that the caller holds anyway.
impl From<RecordBatch> for Held {
    fn from(batch: RecordBatch) -> Self {
        Self::new(&batch, bytes_of(&batch), Place::Memory { columns: batch.columns().to_vec(), _room: None })
    }
}

impl Held {
    fn new(batch: &RecordBatch, bytes: usize, place: Place) -> Self {
        Self { schema: batch.schema(), rows: batch.num_rows(), bytes, place: Arc::new(place) }
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// What it takes once it is read.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_on_disk(&self) -> bool {
        matches!(*self.place, Place::Disk(..))
    }

    pub fn read(&self) -> Result<RecordBatch> {
        self.batch(self.schema.clone(), 0..self.schema.fields().len())
    }

    /// Those of its columns that have one of these names.
    pub fn only(&self, names: &[impl AsRef<str>]) -> Result<RecordBatch> {
        let is_named = |place: &usize| names.iter().any(|name| name.as_ref() == self.schema.field(*place).name());
        let places: Vec<usize> = (0..self.schema.fields().len()).filter(is_named).collect();
        self.batch(Arc::new(self.schema.project(&places)?), places)
    }

    fn batch(&self, schema: SchemaRef, places: impl IntoIterator<Item = usize>) -> Result<RecordBatch> {
        let columns = places.into_iter().map(|place| self.column(place)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
    }

    fn column(&self, place: usize) -> Result<ArrayRef> {
        match &*self.place {
            Place::Memory { columns, .. } => Ok(columns[place].clone()),
            Place::Disk(scratch, columns) => {
                let batch = StreamDecoder::new().decode(&mut scratch.get(columns[place])?.into())?;
                Ok(batch.ok_or(Error::Damaged)?.column(0).clone())
            }
        }
    }
}

pub fn total_rows(batches: &[Held]) -> usize {
    batches.iter().map(Held::rows).sum()
}

pub fn total_bytes(batches: &[Held]) -> usize {
    batches.iter().map(Held::bytes).sum()
}

/// Cuts a list into runs that each weigh at most `most`, or are one item.
pub fn lots<T>(mut items: &[T], most: usize, weight: impl Fn(&T) -> usize) -> Vec<&[T]> {
    let mut lots = Vec::new();
    while !items.is_empty() {
        let totals = items.iter().scan(0, |total, item| {
            *total += weight(item);
            Some(*total)
        });
        let lot;
        (lot, items) = items.split_at(totals.take_while(|total| *total <= most).count().max(1));
        lots.push(lot);
    }
    lots
}
