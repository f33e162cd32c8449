//! Sorts records that any thread adds. When they fill their room they go to disk as a sorted run, and runs are merged.

use itertools::{Either, Itertools};
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::{Memory, Room, Stretch};

use crate::{Error, Holder, Result, stretch};

/// A merge holds a block of each run, so this many runs take as much room as one did.
const BLOCKS_IN_RUN: usize = 1024;
/// What the allocator adds to a small allocation.
const SLACK: usize = 16;

pub trait Record: Ord + Send + Sized + 'static {
    /// Kept beside it while it is sorted, so that most comparisons follow no pointer. A lesser head is a lesser record.
    type Head: Ord + Send;

    fn head(&self) -> Self::Head;
    /// How many bytes it has outside itself.
    fn owns(&self) -> usize;
    fn write(&self, out: &mut Vec<u8>);
    /// From exactly what was written.
    fn read(bytes: &[u8]) -> Option<Self>;
}

pub struct Sorter<T: Record> {
    /// None if the records are known to be few.
    holder: Option<Holder>,
    open: Mutex<Open<T>>,
    runs: Mutex<Vec<Vec<Stretch>>>,
}

/// The records that are in no run yet.
struct Open<T: Record> {
    records: Vec<(T::Head, T)>,
    bytes: usize,
    room: Option<Room>,
}

impl<T: Record> Default for Open<T> {
    fn default() -> Self {
        Self { records: Vec::new(), bytes: 0, room: None }
    }
}

/// For records that are few, such as those of one request. They stay in memory.
impl<T: Record> From<Vec<T>> for Sorter<T> {
    fn from(records: Vec<T>) -> Self {
        let open = Mutex::new(Open { records: with_heads(records), ..Open::default() });
        Self { holder: None, open, runs: Mutex::default() }
    }
}

impl<T: Record> Sorter<T> {
    pub fn new(memory: &Memory) -> Self {
        Self { holder: Some(Holder::new(memory)), ..Vec::new().into() }
    }

    pub fn memory(&self) -> Option<&Memory> {
        self.holder.as_ref().map(Holder::memory)
    }

    pub fn has_spilled(&self) -> bool {
        !self.runs.lock().is_empty()
    }

    pub fn add(&self, records: Vec<T>) -> Result<()> {
        // A list that grows has up to twice the places that it uses.
        let owned: usize = records.iter().map(|record| record.owns().next_multiple_of(SLACK)).sum();
        let mut records = with_heads(records);
        let mut open = self.open.lock();
        open.bytes += owned + 2 * size_of::<(T::Head, T)>() * records.len();
        open.records.append(&mut records);
        let (Some(holder), Open { bytes, room, .. }) = (&self.holder, &mut *open) else { return Ok(()) };
        let memory = holder.memory();
        // Half is left for whatever is made of the records.
        if *bytes <= memory.allowance() / 2 && stretch(room.get_or_insert_with(|| memory.nothing()), memory, *bytes) {
            return Ok(());
        }
        let full = std::mem::take(&mut *open);
        drop(open);
        self.spill(holder, full)
    }

    /// On one thread, which would otherwise take up more of its caller's work while it waits, and with no room left.
    fn spill(&self, holder: &Holder, Open { mut records, bytes, room: _room }: Open<T>) -> Result<()> {
        let scratch = holder.scratch()?;
        records.sort_unstable();
        let (mut run, mut block, mut records) = (Vec::new(), Vec::new(), records.into_iter().peekable());
        while let Some((_, record)) = records.next() {
            let start = block.len();
            block.extend([0; 4]);
            record.write(&mut block);
            let length = u32::try_from(block.len() - start - 4).map_err(|_| Error::Damaged)?;
            block[start..start + 4].copy_from_slice(&length.to_le_bytes());
            if block.len() >= (bytes / BLOCKS_IN_RUN).clamp(1 << 12, 1 << 17) || records.peek().is_none() {
                run.push(scratch.add(&block)?);
                block.clear();
            }
        }
        self.runs.lock().push(run);
        Ok(())
    }

    /// All the records, from the least.
    pub fn finish(self) -> impl Iterator<Item = Result<T>> + use<T> {
        let Open { mut records, room, .. } = self.open.into_inner();
        records.par_sort_unstable();
        let last = records.into_iter().map(move |(_, record)| {
            let _until_the_end = &room;
            Ok(record)
        });
        let runs = self.runs.into_inner();
        let Some(holder) = self.holder.filter(|_| !runs.is_empty()) else { return Either::Left(last) };
        let run =
            |blocks: Vec<Stretch>| Run { holder: holder.clone(), blocks: blocks.into_iter(), block: vec![], at: 0 };
        let is_less = |one: &Result<T>, other: &Result<T>| match (one, other) {
            (Ok(one), Ok(other)) => one < other,
            _ => one.is_err(),
        };
        let runs = runs.into_iter().map(run);
        let runs = runs.map(|mut run| Either::Left(std::iter::from_fn(move || run.next().transpose())));
        Either::Right(runs.chain([Either::Right(last)]).collect::<Vec<_>>().into_iter().kmerge_by(is_less))
    }
}

fn with_heads<T: Record>(records: Vec<T>) -> Vec<(T::Head, T)> {
    records.into_iter().map(|record| (record.head(), record)).collect()
}

struct Run {
    holder: Holder,
    blocks: std::vec::IntoIter<Stretch>,
    block: Vec<u8>,
    at: usize,
}

impl Run {
    fn next<T: Record>(&mut self) -> Result<Option<T>> {
        if self.at == self.block.len() {
            let Some(block) = self.blocks.next() else { return Ok(None) };
            (self.block, self.at) = (self.holder.scratch()?.get(block)?, 0);
        }
        let (length, rest) = self.block[self.at..].split_first_chunk().ok_or(Error::Damaged)?;
        let bytes = rest.get(..u32::from_le_bytes(*length) as usize).ok_or(Error::Damaged)?;
        self.at += 4 + bytes.len();
        T::read(bytes).ok_or(Error::Damaged).map(Some)
    }
}

impl Record for u128 {
    type Head = ();

    fn head(&self) {}

    fn owns(&self) -> usize {
        0
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.to_le_bytes());
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self::from_le_bytes)
    }
}

impl Record for Box<[u8]> {
    type Head = [u64; 2];

    fn head(&self) -> [u64; 2] {
        let (mut first, length) = ([[0; 8]; 2], self.len().min(16));
        first.as_flattened_mut()[..length].copy_from_slice(&self[..length]);
        first.map(u64::from_be_bytes)
    }

    fn owns(&self) -> usize {
        self.len()
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        Some(bytes.into())
    }
}

/// A record and its count.
impl<T: Record> Record for (T, i64) {
    type Head = T::Head;

    fn head(&self) -> T::Head {
        self.0.head()
    }

    fn owns(&self) -> usize {
        self.0.owns()
    }

    fn write(&self, out: &mut Vec<u8>) {
        self.0.write(out);
        out.extend(self.1.to_le_bytes());
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let (record, count) = bytes.split_last_chunk()?;
        Some((T::read(record)?, i64::from_le_bytes(*count)))
    }
}
