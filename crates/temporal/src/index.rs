//! Splits a set of keys into parts by hash, numbers the keys of each part, and finds other rows' keys among them.
//!
//! Invariant: keys match only if they are equal. No two in an index share a word, and a word that is only a hash is
//! confirmed by the bytes.

use std::hash::BuildHasher;

use arrow::buffer::ScalarBuffer;
use arrow::datatypes::DataType;
use foldhash::HashMap;
use foldhash::quality::FixedState;
use rayon::prelude::*;

use crate::Error;
use crate::batch::check_types;
use crate::error::check_count;
use crate::keys::{Form, Keys};
use crate::runs::Runs;

/// Few enough that what is worked out for a part stays in a core's cache.
const ROWS_PER_PART: usize = 16_384;
/// How many rows are looked up side by side.
const BLOCK: usize = 512;

pub struct Index {
    types: Vec<DataType>,
    state: FixedState,
    pub tables: Vec<Table>,
}

/// The keys of one part. Probing is linear and never wraps round: the last slot is empty.
pub struct Table {
    slots: Vec<Slot>,
    /// How many of the slots a search can start at.
    homes: u64,
    /// For keys that are bytes: each one's id and length, and then its bytes, so that one read from memory gets all.
    entries: Vec<[u8; 8]>,
}

#[derive(Clone, Copy, Default)]
struct Slot {
    word: i64,
    /// The key's id, or the place of its entry if it has one.
    id: u32,
    /// None are set in an empty slot.
    marks: u32,
}

/// The rows that a part was made from.
pub struct Members {
    /// Batch and row, in that order.
    pub rows: Vec<(u32, u32)>,
    /// Places in `rows`, by the id of their key.
    pub by_key: Runs,
}

#[derive(Clone, Copy, Default)]
pub struct Found {
    pub row: u32,
    pub part: u32,
    pub id: u32,
}

#[derive(Clone, Copy, Default)]
struct Probe {
    row: u32,
    part: u32,
    slot: u32,
    marks: u32,
}

impl Index {
    pub fn new(batches: &[Keys]) -> Result<(Self, Vec<Members>), Error> {
        let types = batches.first().map(|keys| keys.types.clone()).unwrap_or_default();
        batches.iter().try_for_each(|keys| check_types(&keys.types, &types))?;
        let mut seed = 0;
        loop {
            let state = FixedState::with_seed(seed);
            let words: Vec<_> = batches.par_iter().map(|keys| keys.words(&state)).collect();
            let rows = words.iter().map(|words| words.len()).sum();
            check_count(rows)?;
            let parts = (rows / ROWS_PER_PART).clamp(16, 1024);
            let split = |(keys, words): (&Keys, &ScalarBuffer<i64>)| {
                let part = |(row, word)| if keys.is_valid(row) { part_of(state.hash_one(word), parts) } else { parts };
                let groups: Vec<u32> = words.iter().enumerate().map(|row| part(row) as u32).collect();
                Runs::new(parts + 1, groups.iter().copied())
            };
            let runs: Vec<Runs> = batches.par_iter().zip(&words).map(split).collect();
            let build = |part| {
                let mut rows = Vec::with_capacity(runs.iter().map(|runs| runs.rows(part).len()).sum());
                for (batch, runs) in (0..).zip(&runs) {
                    rows.extend(runs.rows(part).iter().map(|row| (batch, *row)));
                }
                Table::new(batches, &words, rows, &state)
            };
            match (0..parts).into_par_iter().map(build).collect::<Result<_, _>>()? {
                Some((tables, members)) => return Ok((Self { types, state, tables }, members)),
                None => seed += 1,
            }
        }
    }

    /// The word of every key.
    pub fn words(&self) -> impl Iterator<Item = i64> {
        self.tables.iter().flat_map(|table| &table.slots).filter(|slot| slot.marks != 0).map(|slot| slot.word)
    }

    /// The rows whose key is here and has one of the `marks` given for that row and word, in no particular order.
    ///
    /// The tables outgrow the cache, so each step is a loop with no branch on what it reads: the reads overlap.
    pub fn find(&self, keys: &Keys, marks: impl Fn(usize, i64) -> u32) -> Result<Vec<Found>, Error> {
        if self.types.is_empty() {
            return Ok(Vec::new());
        }
        check_types(&keys.types, &self.types)?;
        let words: &[i64] = &keys.words(&self.state);
        let mut found = Vec::with_capacity(words.len());
        let (mut probes, mut slots, mut hits) =
            ([Probe::default(); BLOCK], [Slot::default(); BLOCK], [Found::default(); BLOCK]);
        for (block, first) in words.chunks(BLOCK).zip((0..).step_by(BLOCK)) {
            let (mut open, mut hit) = (0, 0);
            for (row, word) in (first..).zip(block) {
                let marks = marks(row, *word);
                if marks != 0 && keys.is_valid(row) {
                    let hash = self.state.hash_one(word);
                    let part = part_of(hash, self.tables.len());
                    let slot = home(hash, self.tables[part].homes) as u32;
                    probes[open] = Probe { row: row as u32, part: part as u32, slot, marks };
                    open += 1;
                }
            }
            while open > 0 {
                for (slot, probe) in slots.iter_mut().zip(&probes[..open]) {
                    *slot = self.tables[probe.part as usize].slots[probe.slot as usize];
                }
                for place in 0..std::mem::take(&mut open) {
                    let (probe, slot) = (probes[place], slots[place]);
                    let same = slot.word == words[probe.row as usize];
                    hits[hit] = Found { row: probe.row, part: probe.part, id: slot.id };
                    hit += usize::from(same & (slot.marks & probe.marks != 0));
                    probes[open] = Probe { slot: probe.slot + 1, ..probe };
                    open += usize::from(!same & (slot.marks != 0));
                }
            }
            match &keys.form {
                Form::Words(_) => found.extend_from_slice(&hits[..hit]),
                Form::Bytes(bytes) => {
                    let entry = |hit: &Found| self.tables[hit.part as usize].entry(hit.id);
                    let entries: Vec<_> = hits[..hit].iter().map(entry).collect();
                    let equal =
                        hits.iter().zip(entries).filter(|(hit, (_, key))| bytes.value(hit.row as usize) == *key);
                    found.extend(equal.map(|(hit, (id, _))| Found { id, ..*hit }));
                }
            }
        }
        Ok(found)
    }
}

impl Table {
    /// None if two keys have one hash.
    fn new(
        batches: &[Keys],
        words: &[ScalarBuffer<i64>],
        rows: Vec<(u32, u32)>,
        state: &FixedState,
    ) -> Result<Option<(Self, Members)>, Error> {
        let words: Vec<i64> = rows.iter().map(|(batch, row)| words[*batch as usize][*row as usize]).collect();
        let mut id_of = HashMap::with_capacity_and_hasher(rows.len().min(ROWS_PER_PART / 2), Default::default());
        let number = |word: &i64| {
            let next = id_of.len() as u32;
            *id_of.entry(*word).or_insert(next)
        };
        let ids: Vec<u32> = words.iter().map(number).collect();

        let homes = (id_of.len() as u64 * 2).min(1 << 31);
        let slots = vec![Slot::default(); homes as usize + 1];
        let mut table = Self { slots, homes, entries: Vec::new() };
        let mut places = Vec::new();
        if let Some(Keys { form: Form::Bytes(_), .. }) = batches.first() {
            let keys: Vec<_> = rows.iter().map(|(batch, row)| batches[*batch as usize].bytes(*row as usize)).collect();
            // Copied together first, so that the scattered reads overlap.
            let mut copied: &[u8] = &keys.concat();
            for (key, id) in keys.iter().filter_map(|key| copied.split_off(..key.len())).zip(&ids) {
                match places.get(*id as usize) {
                    None => places.push(table.push_entry(*id, key)?),
                    Some(place) if table.entry(*place).1 != key => return Ok(None),
                    Some(_) => {}
                }
            }
        }
        for (word, id) in &id_of {
            let id = *places.get(*id as usize).unwrap_or(id);
            table.insert(state.hash_one(word), Slot { word: *word, id, marks: u32::MAX });
        }
        Ok(Some((table, Members { rows, by_key: Runs::new(id_of.len(), ids.iter().copied()) })))
    }

    fn insert(&mut self, hash: u64, slot: Slot) {
        let mut place = home(hash, self.homes);
        while self.slots[place].marks != 0 {
            place += 1;
        }
        self.slots[place] = slot;
        if place + 1 == self.slots.len() {
            self.slots.push(Slot::default());
        }
    }

    fn push_entry(&mut self, id: u32, key: &[u8]) -> Result<u32, Error> {
        let place = self.entries.len();
        check_count(place)?;
        self.entries.push((u64::from(id) << 32 | key.len() as u64).to_le_bytes());
        self.entries.resize(place + 1 + key.len().div_ceil(8), [0; 8]);
        self.entries[place + 1..].as_flattened_mut()[..key.len()].copy_from_slice(key);
        Ok(place as u32)
    }

    /// A key's id and bytes.
    #[inline]
    fn entry(&self, place: u32) -> (u32, &[u8]) {
        let head = u64::from_le_bytes(self.entries[place as usize]);
        ((head >> 32) as u32, &self.entries[place as usize + 1..].as_flattened()[..head as u32 as usize])
    }

    /// Gives each key, by id, the marks that it is found by in place of all of them. Each needs at least one.
    pub fn mark(&mut self, marks: &[u32]) {
        if !marks.is_empty() {
            for place in 0..self.slots.len() {
                let id = self.slots[place].id;
                self.slots[place].marks &= marks[if self.entries.is_empty() { id } else { self.entry(id).0 } as usize];
            }
        }
    }
}

#[inline]
fn part_of(hash: u64, parts: usize) -> usize {
    (((hash >> 32) * parts as u64) >> 32) as usize
}

#[inline]
fn home(hash: u64, homes: u64) -> usize {
    ((u64::from(hash as u32) * homes) >> 32) as usize
}
