//! Holds what grows with the data: in memory while there is room, and after that on disk.
//!
//! Invariant: what comes back is what was put in, wherever it has been.

use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::buffer::{Buffer, ScalarBuffer};
use arrow::datatypes::{SchemaRef, ToByteSlice};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::{Memory, Room, Scratch, Stretch, bytes_of};

use crate::piece::Place;
use crate::{Error, Piece, Result};

/// Clones share one file, which goes when the last thing in it does.
#[derive(Clone)]
pub struct Holder(Arc<Shared>);

struct Shared {
    memory: Memory,
    room: Mutex<Room>,
    scratch: OnceLock<Scratch>,
}

/// Room that is given back on drop.
#[derive(Debug)]
pub struct Claim {
    holder: Holder,
    bytes: usize,
}

/// Some words.
pub struct Held(Words);

enum Words {
    Memory { words: ScalarBuffer<u64>, _claim: Claim },
    Spilled(Holder, Stretch),
}

/// A batch in the file. Each column is by itself, so that one can be read without the others.
#[derive(Debug)]
pub(crate) struct Spilled {
    holder: Holder,
    pub schema: SchemaRef,
    pub rows: usize,
    pub bytes: u64,
    columns: Vec<Stretch>,
}

impl Holder {
    pub fn new(memory: &Memory) -> Self {
        Self(Arc::new(Shared { memory: memory.clone(), room: Mutex::new(memory.nothing()), scratch: OnceLock::new() }))
    }

    pub fn memory(&self) -> &Memory {
        &self.0.memory
    }

    /// None if there is no room. Half of the allowance is left for the work that is done on what is held.
    pub fn claim(&self, bytes: usize) -> Option<Claim> {
        let mut room = self.0.room.lock();
        let fits = room.bytes() + bytes <= self.0.memory.allowance() / 2 && room.try_grow(bytes);
        fits.then(|| Claim { holder: self.clone(), bytes })
    }

    /// The same piece, with its rows counted against `memory` or moved out of it.
    pub fn hold(&self, piece: Piece) -> Result<Piece> {
        let Place::Memory(batches, None) = &piece.place else { return Ok(piece) };
        let place = match self.claim(piece.bytes() as usize) {
            Some(claim) => Place::Memory(batches.clone(), Some(Arc::new(claim))),
            None => Place::Spilled(batches.iter().map(|batch| self.put_batch(batch)).collect::<Result<_>>()?),
        };
        Ok(Piece { place, ..piece })
    }

    pub fn keep(&self, mut words: Vec<u64>) -> Result<Held> {
        Ok(Held(match self.claim(size_of_val(&*words)) {
            Some(_claim) => {
                words.shrink_to_fit();
                Words::Memory { words: words.into(), _claim }
            }
            None => Words::Spilled(self.clone(), self.put(words.to_byte_slice())?),
        }))
    }

    fn put_batch(&self, batch: &RecordBatch) -> Result<Spilled> {
        let mut bytes = Vec::new();
        let put = |place: usize| {
            let column = batch.project(&[place])?;
            bytes.clear();
            StreamWriter::try_new(&mut bytes, column.schema_ref())?.write(&column)?;
            self.put(&bytes)
        };
        let columns = (0..batch.num_columns()).map(put).collect::<Result<_>>()?;
        Ok(Spilled {
            holder: self.clone(),
            schema: batch.schema(),
            rows: batch.num_rows(),
            bytes: bytes_of(batch) as u64,
            columns,
        })
    }

    fn scratch(&self) -> io::Result<&Scratch> {
        match self.0.scratch.get() {
            Some(scratch) => Ok(scratch),
            None => Scratch::new(&self.0.memory).map(|scratch| self.0.scratch.get_or_init(|| scratch)),
        }
    }

    fn put(&self, bytes: &[u8]) -> Result<Stretch> {
        self.scratch().and_then(|scratch| scratch.add(bytes)).map_err(Error::Spill)
    }

    fn get(&self, stretch: Stretch) -> Result<Vec<u8>> {
        self.scratch().and_then(|scratch| scratch.get(stretch)).map_err(Error::Spill)
    }
}

impl fmt::Debug for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Holder")
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.holder.0.room.lock().shrink(self.bytes);
    }
}

impl Held {
    pub fn words(&self) -> Result<ScalarBuffer<u64>> {
        Ok(match &self.0 {
            Words::Memory { words, .. } => words.clone(),
            Words::Spilled(holder, stretch) => {
                holder.get(*stretch)?.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect()
            }
        })
    }
}

impl Spilled {
    pub fn read(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<RecordBatch> {
        let places =
            Vec::from_iter((0..self.columns.len()).filter(|place| is_wanted(self.schema.field(*place).name())));
        let read = |place: &usize| -> Result<ArrayRef> {
            let column = StreamDecoder::new().decode(&mut Buffer::from(self.holder.get(self.columns[*place])?))?;
            let empty = || arrow::array::new_empty_array(self.schema.field(*place).data_type());
            Ok(column.map_or_else(empty, |column| column.column(0).clone()))
        };
        let (arrays, options) = (
            places.iter().map(read).collect::<Result<_>>()?,
            RecordBatchOptions::new().with_row_count(Some(self.rows)),
        );
        Ok(RecordBatch::try_new_with_options(self.schema.project(&places)?.into(), arrays, &options)?)
    }
}

/// What `work` makes of each item, in order, with one item in hand for each thread. A plain parallel iterator starts on
/// another item whenever a thread waits within one, and so may have any number in memory.
pub fn in_turns<I: Send, T: Send, E: Send>(
    items: Vec<I>,
    work: impl Fn(I) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    if items.len() < 2 {
        return items.into_iter().map(work).collect();
    }
    let each = items.into_iter().enumerate().par_bridge().map(|(place, item)| Ok((place, work(item)?)));
    let mut made: Vec<(usize, T)> = each.collect::<Result<_, E>>()?;
    made.sort_unstable_by_key(|(place, _)| *place);
    Ok(made.into_iter().map(|(_, made)| made).collect())
}
