//! A batch that is read again and again, and is in memory or on disk.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use tidegate_core::{Spill, bytes_of};

use crate::{Error, Hold, Holder, Reserved, Result};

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
    Memory(RecordBatch, Option<Reserved>),
    /// A part for each column from this part on, since many passes want only one.
    Disk(Arc<Spill>, usize),
}

/// Not counted against `memory`: for rows that are few, that the caller holds anyway, or that a holder gets later.
impl From<RecordBatch> for Held {
    fn from(batch: RecordBatch) -> Self {
        let (schema, rows, bytes) = (batch.schema(), batch.num_rows(), bytes_of(&batch));
        Self { schema, rows, bytes, place: Arc::new(Place::Memory(batch, None)) }
    }
}

impl Hold for RecordBatch {
    type Held = Held;

    fn held_by(self, holder: &Holder) -> Result<Held> {
        Held::from(self).held_by(holder)
    }
}

impl Hold for Held {
    type Held = Self;

    fn held_by(self, holder: &Holder) -> Result<Self> {
        let Place::Memory(batch, None) = &*self.place else { return Ok(self) };
        let Some(room) = holder.reserve(self.bytes) else { return Self::spilled(batch, holder) };
        let place = Arc::new(Place::Memory(batch.clone(), Some(room)));
        Ok(Self { place, ..self })
    }
}

impl Held {
    pub(crate) fn spilled(batch: &RecordBatch, holder: &Holder) -> Result<Self> {
        let (spill, first) = holder.parts(batch.num_columns())?;
        (0..batch.num_columns()).try_for_each(|place| spill.push(first + place, &batch.project(&[place])?))?;
        let place = Arc::new(Place::Disk(spill, first));
        Ok(Self { schema: batch.schema(), rows: batch.num_rows(), bytes: bytes_of(batch), place })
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
        self.at_least(&|_| true)
    }

    /// The wanted columns, and any others that cost nothing to read.
    pub fn at_least(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<RecordBatch> {
        match &*self.place {
            Place::Memory(batch, _) => Ok(batch.clone()),
            Place::Disk(..) => self.exactly(is_wanted),
        }
    }

    /// Those of its columns that have one of these names.
    pub fn only(&self, names: &[impl AsRef<str>]) -> Result<RecordBatch> {
        self.exactly(&|column| names.iter().any(|name| name.as_ref() == column))
    }

    fn exactly(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<RecordBatch> {
        let fields = self.schema.fields();
        let places: Vec<usize> = (0..fields.len()).filter(|place| is_wanted(fields[*place].name())).collect();
        let column = |place: &usize| match &*self.place {
            Place::Memory(batch, _) => Ok(batch.column(*place).clone()),
            Place::Disk(spill, first) => Ok(spill.read(first + place).next().ok_or(Error::Damaged)??.column(0).clone()),
        };
        let columns = places.iter().map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        Ok(RecordBatch::try_new_with_options(Arc::new(self.schema.project(&places)?), columns, &options)?)
    }
}

pub fn total_rows(batches: &[Held]) -> usize {
    batches.iter().map(Held::rows).sum()
}

pub fn total_bytes(batches: &[Held]) -> usize {
    batches.iter().map(Held::bytes).sum()
}
