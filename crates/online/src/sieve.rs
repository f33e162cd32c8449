//! Picks out of a table's rows the few that the store needs, before any is copied.
//!
//! Both sieves take batches from many threads at once, and hold only something small for each entity.

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tidegate_core::{Digest, Instant, Memory, Room};
use tidegate_temporal::EventRows;

use crate::shape::is_settled;
use crate::store::ENTITY;
use crate::{Item, Shape};

/// Enough that threads seldom meet, and that one fits a core's cache.
const SHARDS: usize = 64;
/// What a map takes for each entity that it can hold.
const NOTE_BYTES: usize = 38;

/// For a table whose rows stay: it [notes](Self::note) every row, and then [passes](Self::pass) those that can count.
pub struct Sieve<'a> {
    shape: &'a Shape,
    horizon: Instant,
    /// If there are any, the only owners that are wanted.
    only: Option<&'a HashSet<Item>>,
    /// By a digest of the entity, the times of its two latest settled events.
    latest: Vec<Mutex<HashMap<u128, [i64; 2]>>>,
    /// For those, and the most that it may grow to. An entity that finds no room has all its events passed.
    room: Mutex<Room>,
    most: usize,
}

/// Finds the owners whose events differ between rows that have gone and rows that have come.
pub struct Differences<'a> {
    shape: &'a Shape,
    horizon: Instant,
    sums: Mutex<HashMap<Item, Digest>>,
}

impl<'a> Sieve<'a> {
    pub fn new(shape: &'a Shape, horizon: Instant, only: Option<&'a HashSet<Item>>, memory: &Memory) -> Self {
        let latest = (0..SHARDS).map(|_| Mutex::default()).collect();
        Self { shape, horizon, only, latest, room: Mutex::new(memory.nothing()), most: memory.allowance() / 2 }
    }

    /// Whether the rows must be noted first. That needs only their entities and times.
    pub fn takes_notes(&self) -> bool {
        self.shape.group.has_latest()
    }

    pub fn note(&self, rows: &EventRows) {
        let is_settled = |row| rows.times(row).is_some_and(|times| is_settled(&times, self.horizon));
        for (shard, found) in self.latest.iter().zip(self.by_shard(rows, is_settled)) {
            let mut shard = shard.lock();
            let mut may_grow = true;
            for (entity, time, _) in found {
                if shard.len() == shard.capacity() && !shard.contains_key(&entity) {
                    may_grow = may_grow && self.make_room(shard.capacity().max(4));
                    if !may_grow {
                        continue;
                    }
                }
                let [first, second] = shard.entry(entity).or_insert([i64::MIN; 2]);
                (*first, *second) = (time.max(*first), time.min(*first).max(*second));
            }
        }
    }

    fn make_room(&self, entities: usize) -> bool {
        let (mut room, bytes) = (self.room.lock(), entities * NOTE_BYTES);
        room.bytes() + bytes <= self.most && room.try_grow(bytes)
    }

    pub fn pass(&self, rows: &EventRows) -> Vec<Item> {
        let (shape, horizon, mut passed) = (self.shape, self.horizon, Vec::new());
        // What a window needs is needed whichever event is the latest.
        let (in_window, last) = (shape.group.oldest_needed(horizon.0, i64::MAX), shape.contenders() - 1);
        for (shard, found) in self.latest.iter().zip(self.by_shard(rows, |_| true)) {
            let shard = shard.lock();
            let is_needed = |(entity, time, _): &(u128, i64, u32)| {
                *time >= in_window || shard.get(entity).is_none_or(|latest| *time >= latest[last])
            };
            passed.extend(found.into_iter().filter(is_needed).map(|(.., row)| row as usize));
        }
        let mut items: Vec<Item> = passed.into_iter().filter_map(|row| shape.event(rows, row)).collect();
        let signs = (0..rows.count()).filter_map(|row| shape.sign_of_life(rows, row, horizon));
        items.extend(signs.filter(|sign| self.only.is_none_or(|only| only.contains(shape.split(sign).0))));
        items
    }

    /// The entity, time and place of the wanted rows that are within the group's reach.
    fn by_shard(&self, rows: &EventRows, is_wanted: impl Fn(usize) -> bool) -> Vec<Vec<(u128, i64, u32)>> {
        let (oldest, mut owner) = (self.shape.group.oldest_needed(self.horizon.0, i64::MIN), vec![ENTITY]);
        let mut shards: Vec<_> = (0..SHARDS).map(|_| Vec::with_capacity(rows.count() / SHARDS * 5 / 4)).collect();
        for row in (0..rows.count()).filter(|row| is_wanted(*row)) {
            let Some(times) = rows.times(row).filter(|times| times.time >= oldest) else { continue };
            owner.truncate(1);
            if rows.write_entity(row, &mut owner) && self.only.is_none_or(|only| only.contains(owner.as_slice())) {
                let entity = Digest::of_bytes(&owner).0;
                shards[(entity >> 64) as usize % SHARDS].push((entity, times.time, row as u32));
            }
        }
        shards
    }
}

impl<'a> Differences<'a> {
    pub fn new(shape: &'a Shape, horizon: Instant) -> Self {
        Self { shape, horizon, sums: Mutex::default() }
    }

    pub fn add(&self, rows: &EventRows, have_gone: bool) {
        let items = |row| [self.shape.event(rows, row), self.shape.sign_of_life(rows, row, self.horizon)];
        let hashed = (0..rows.count()).flat_map(items).flatten().map(|item| (Digest::of_bytes(&item), item));
        let (hashed, mut sums) = (hashed.collect::<Vec<_>>(), self.sums.lock());
        for (hash, item) in hashed {
            let (owner, hash) = (self.shape.split(&item).0, if have_gone { Digest(0) - hash } else { hash });
            match sums.get_mut(owner) {
                Some(sum) => *sum = *sum + hash,
                None => drop(sums.insert(owner.into(), hash)),
            }
        }
    }

    pub fn owners(self) -> HashSet<Item> {
        self.sums.into_inner().into_iter().filter(|(_, sum)| sum.0 != 0).map(|(owner, _)| owner).collect()
    }
}
