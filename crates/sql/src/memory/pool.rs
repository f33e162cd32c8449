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
    account: Mutex<Account>,
}

#[derive(Debug)]
struct Account {
    /// For what is `used`, or for what was `paid` beforehand if that is more.
    room: Room,
    used: usize,
    paid: usize,
    /// What an operator that runs on one part may hold though no room is free.
    ceiling: Option<usize>,
}

impl Pool {
    pub fn new(memory: &Memory) -> Self {
        let account = Account { room: memory.nothing(), used: 0, paid: 0, ceiling: None };
        Self { memory: memory.clone(), account: account.into() }
    }

    /// For one operator that cannot spill, and the room that has been taken for it.
    pub fn of_part(memory: &Memory, room: Room) -> Self {
        let account = Account { paid: room.bytes(), room, used: 0, ceiling: Some(most(memory)) };
        Self { memory: memory.clone(), account: account.into() }
    }

    pub fn refuse_past(&self, bytes: usize) {
        self.account.lock().ceiling = Some(bytes);
    }
}

impl Account {
    fn lacking(&self, more: usize) -> usize {
        self.used.saturating_add(more).saturating_sub(self.room.bytes())
    }

    fn grow(&mut self, more: usize) {
        self.room.grow(self.lacking(more));
        self.used += more;
    }
}

/// What an operator holds, in the words of the query.
fn held_by(operator: &str) -> &'static str {
    let kinds = [
        ("Join", "one side of a join (all of it if the join has no `=`, or else the rows of one key)"),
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
        self.account.lock().grow(more);
    }

    fn shrink(&self, _: &MemoryReservation, less: usize) {
        let Account { room, used, paid, .. } = &mut *self.account.lock();
        *used = used.saturating_sub(less);
        room.shrink(room.bytes().saturating_sub(*used.max(paid)));
    }

    fn try_grow(&self, reservation: &MemoryReservation, more: usize) -> Result<()> {
        let (mut account, held, consumer) = (self.account.lock(), reservation.size(), reservation.consumer());
        let (lacking, wanted) = (account.lacking(more), held.saturating_add(more));
        let is_owed = match account.ceiling {
            None if consumer.can_spill() => held <= least(&self.memory),
            ceiling => wanted <= ceiling.unwrap_or(most(&self.memory)),
        };
        if lacking > 0 && !is_owed && !account.room.try_grow(lacking) {
            return Err(DataFusionError::ResourcesExhausted(self.memory.too_small(held_by(consumer.name()), wanted)));
        }
        account.grow(more);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.account.lock().used
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "memory: {}", self.memory.limit())
    }
}
