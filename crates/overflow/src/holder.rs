//! Holds what grows with the data: in memory while there is room, and after that on disk.
//!
//! Invariant: what comes back is what was put in, wherever it has been.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tidegate_core::{Memory, Room, Scratch, Spill};

use crate::Result;

/// Each further file has twice as many, so the files are few.
const FIRST_PARTS: usize = 1024;

/// Any thread may use it. Clones share its room and its files, and a file goes when the last thing in it does.
#[derive(Clone, Debug)]
pub struct Holder(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    memory: Memory,
    most: usize,
    room: Mutex<Room>,
    scratch: OnceLock<Scratch>,
    /// The newest file of batches, and how many of its parts are taken.
    spill: Mutex<Option<(Arc<Spill>, usize)>>,
}

/// What a [`Holder`] can hold.
pub trait Hold {
    type Held;

    fn held_by(self, holder: &Holder) -> Result<Self::Held>;
}

/// Some of a holder's room, which is given back on drop.
#[derive(Debug)]
pub struct Reserved {
    holder: Holder,
    bytes: usize,
}

impl Holder {
    /// One of several that some work has at once. It keeps at most a quarter of the allowance in memory.
    pub fn new(memory: &Memory) -> Self {
        Self::within(memory, memory.allowance() / 4)
    }

    /// One for all that some work holds. It leaves half of the allowance for the work itself.
    pub fn sole(memory: &Memory) -> Self {
        Self::within(memory, memory.allowance() / 2)
    }

    fn within(memory: &Memory, most: usize) -> Self {
        let (room, memory) = (Mutex::new(memory.nothing()), memory.clone());
        Self(Arc::new(Shared { memory, most, room, scratch: OnceLock::new(), spill: Mutex::default() }))
    }

    pub fn memory(&self) -> &Memory {
        &self.0.memory
    }

    /// Counts it against `memory`, or moves it to disk.
    pub fn hold<T: Hold>(&self, what: T) -> Result<T::Held> {
        what.held_by(self)
    }

    /// None if there is no room.
    pub fn reserve(&self, bytes: usize) -> Option<Reserved> {
        let mut room = self.0.room.lock();
        let fits = room.bytes() + bytes <= self.0.most && room.try_grow(bytes);
        fits.then(|| Reserved { holder: self.clone(), bytes })
    }

    pub(crate) fn scratch(&self) -> Result<&Scratch> {
        Ok(match self.0.scratch.get() {
            Some(scratch) => scratch,
            None => Scratch::new(&self.0.memory).map(|scratch| self.0.scratch.get_or_init(|| scratch))?,
        })
    }

    /// A spill, and the first of `count` parts of it that are the caller's alone.
    pub(crate) fn parts(&self, count: usize) -> Result<(Arc<Spill>, usize)> {
        let mut newest = self.0.spill.lock();
        let (spill, first) = match newest.clone() {
            Some((spill, taken)) if taken + count <= spill.parts() => (spill, taken),
            full => {
                let parts = full.map_or(FIRST_PARTS, |(spill, _)| 2 * spill.parts());
                (Arc::new(Spill::new(&self.0.memory, parts.max(count))?), 0)
            }
        };
        *newest = Some((spill.clone(), first + count));
        Ok((spill, first))
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.holder.0.room.lock().shrink(self.bytes);
    }
}
