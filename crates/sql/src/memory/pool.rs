//! DataFusion's reservations, taken from the command's allowance.
//!
//! Invariant: work that can spill is refused only when it holds enough to be worth spilling, since DataFusion fails a
//! query whose operator is refused with empty hands.

use std::fmt;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::memory_pool::{MemoryPool, MemoryReservation};
use parking_lot::Mutex;
use tidegate_core::{Memory, Room};

use super::{least, most};

#[derive(Debug)]
pub(super) struct Pool {
    memory: Memory,
    room: Mutex<Room>,
}

impl Pool {
    pub fn new(memory: &Memory) -> Self {
        Self { memory: memory.clone(), room: Mutex::new(memory.nothing()) }
    }
}

/// What an operator holds, in the words of the query.
fn held_by(operator: &str) -> &'static str {
    let kinds = [
        ("Join", "one side of a join (all of it for `not in` or a join with no `=`, or else the rows of one key)"),
        ("Aggregate", "what an aggregate keeps of one group, such as its distinct values,"),
        ("TopK", "the rows within a `limit`"),
    ];
    kinds.into_iter().find(|(name, _)| operator.contains(name)).map_or("a part of this query", |(_, what)| what)
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        "memory"
    }

    fn grow(&self, _: &MemoryReservation, more: usize) {
        self.room.lock().grow(more);
    }

    fn shrink(&self, _: &MemoryReservation, less: usize) {
        self.room.lock().shrink(less);
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let (mut room, held, consumer) = (self.room.lock(), reservation.size(), reservation.consumer());
        if room.try_grow(more) {
            return Ok(());
        }
        if if consumer.can_spill() { held > least(&self.memory) } else { held + more > most(&self.memory) } {
            let complaint = self.memory.too_small(held_by(consumer.name()), held + more);
            return Err(DataFusionError::ResourcesExhausted(complaint));
        }
        room.grow(more);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.room.lock().bytes()
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "memory: {}", self.memory.limit())
    }
}
