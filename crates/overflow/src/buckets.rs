//! Sorts records of a few words into parts, so that work on all of them can be done a part at a time.
//!
//! Invariant: the words that one call adds to a part stay together, so a chunk holds whole records.

use arrow::buffer::ScalarBuffer;
use parking_lot::Mutex;
use tidegate_core::Room;

use crate::{HeldWords, Holder, Result};

pub struct Buckets {
    holder: Holder,
    parts: Vec<Mutex<Part>>,
    /// So many words of a part are gathered before they go to the holder.
    chunk: usize,
    _room: Room,
}

#[derive(Default)]
struct Part {
    chunks: Vec<HeldWords>,
    open: Vec<u64>,
}

impl Buckets {
    pub fn new(holder: &Holder, parts: usize) -> Self {
        Self::with_room(holder, parts, holder.memory().nothing())
    }

    /// With enough parts for each thread to work on one, if the work on all of them would take `bytes`.
    pub fn for_work(holder: &Holder, bytes: usize) -> Self {
        let room = holder.memory().take(bytes);
        Self::with_room(holder, room.parts(bytes) * rayon::current_num_threads(), room)
    }

    fn with_room(holder: &Holder, parts: usize, _room: Room) -> Self {
        let chunk = (holder.memory().allowance() / 32 / 8 / parts.max(1)).clamp(256, 32 << 10);
        Self { holder: holder.clone(), parts: (0..parts).map(|_| Mutex::default()).collect(), chunk, _room }
    }

    pub fn parts(&self) -> usize {
        self.parts.len()
    }

    /// Parts are ranges of hashes, in order.
    pub fn part_of(&self, hash: u64) -> usize {
        part_of(hash, self.parts.len())
    }

    /// `fill` is given a list for each part, to add records to.
    pub fn add<T>(&self, fill: impl FnOnce(&mut [Vec<u64>]) -> T) -> Result<T> {
        let mut lists = vec![Vec::new(); self.parts.len()];
        let filled = fill(&mut lists);
        for (part, words) in self.parts.iter().zip(lists).filter(|(_, words)| !words.is_empty()) {
            let mut part = part.lock();
            part.open.extend(words);
            if part.open.len() >= self.chunk {
                let chunk = self.holder.hold(std::mem::take(&mut part.open))?;
                part.chunks.push(chunk);
            }
        }
        Ok(filled)
    }

    /// A part's records, a chunk at a time and in no set order. The part is locked meanwhile, so its reader must give
    /// no work to other threads.
    pub fn read(&self, part: usize) -> impl Iterator<Item = Result<ScalarBuffer<u64>>> {
        let part = self.parts[part].lock();
        (0..=part.chunks.len())
            .map(move |chunk| part.chunks.get(chunk).map_or_else(|| Ok(part.open.clone().into()), HeldWords::words))
    }
}

pub(crate) fn part_of(hash: u64, parts: usize) -> usize {
    ((u128::from(hash) * parts as u128) >> 64) as usize
}
