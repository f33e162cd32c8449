//! The least value that was given for each of any number of hashes.
//!
//! Each range of hashes is a table in memory if there is room. If not it is in sorted blocks on disk, and a hash costs the
//! reading of one block at most.

use foldhash::HashMap;
use rayon::prelude::*;

use crate::buckets::part_of;
use crate::{Buckets, HeldWords, Holder, Reserved, Result};

/// About what an entry takes while its table grows.
const ENTRY_BYTES: usize = 48;
const BLOCK_ENTRIES: usize = 256;

/// A [`Lookup`] in the making, to which any thread may add.
pub struct Entries {
    holder: Holder,
    buckets: Buckets,
}

pub struct Lookup(Vec<Part>);

enum Part {
    Table {
        entries: HashMap<u64, u64>,
        _room: Reserved,
    },
    /// Each with its first hash.
    Blocks(Vec<(u64, HeldWords)>),
}

impl Entries {
    /// For up to about `most` hashes.
    pub fn new(holder: &Holder, most: usize) -> Self {
        let parts =
            (most * ENTRY_BYTES).div_ceil(holder.memory().allowance() / 4).max(1) * rayon::current_num_threads();
        Self { holder: holder.clone(), buckets: Buckets::new(holder, parts) }
    }

    pub fn add(&self, entries: impl IntoIterator<Item = (u64, u64)>) -> Result<()> {
        // A column of a few values would otherwise leave an entry for each of its rows.
        let mut recent = [None; 256];
        self.buckets.add(|lists| {
            for (hash, value) in entries {
                if recent[usize::from(hash as u8)].replace((hash, value)) != Some((hash, value)) {
                    lists[self.buckets.part_of(hash)].extend([hash, value]);
                }
            }
        })
    }

    pub fn finish(&self) -> Result<Lookup> {
        let part = |part: usize| {
            let mut entries = HashMap::<u64, u64>::default();
            for chunk in self.buckets.read(part) {
                for [hash, value] in chunk?.as_chunks().0 {
                    entries.entry(*hash).and_modify(|least| *least = *value.min(least)).or_insert(*value);
                }
            }
            if let Some(_room) = self.holder.reserve(entries.capacity() * 20) {
                return Ok(Part::Table { entries, _room });
            }
            let mut sorted: Vec<[u64; 2]> = entries.into_iter().map(Into::into).collect();
            sorted.sort_unstable();
            let block = |block: &[[u64; 2]]| Ok((block[0][0], self.holder.hold(block.as_flattened().to_vec())?));
            sorted.chunks(BLOCK_ENTRIES).map(block).collect::<Result<_>>().map(Part::Blocks)
        };
        (0..self.buckets.parts()).into_par_iter().map(part).collect::<Result<_>>().map(Lookup)
    }
}

impl Lookup {
    /// Shows `found` the index and value of each of the hashes that it has, in no set order.
    pub fn find(&self, hashes: &[u64], mut found: impl FnMut(usize, u64)) -> Result<()> {
        let mut waiting = Vec::new();
        for (index, hash) in hashes.iter().enumerate() {
            let part = part_of(*hash, self.0.len());
            match &self.0[part] {
                Part::Table { entries, .. } => entries.get(hash).into_iter().for_each(|value| found(index, *value)),
                Part::Blocks(blocks) => {
                    let block = blocks.partition_point(|(first, _)| first <= hash).checked_sub(1);
                    waiting.extend(block.map(|block| (&blocks[block], index)));
                }
            }
        }
        waiting.sort_unstable_by_key(|((first, _), _)| *first);
        for together in waiting.chunk_by(|one, other| one.0.0 == other.0.0) {
            let words = together[0].0.1.words()?;
            let entries = words.as_chunks().0;
            for (_, index) in together {
                if let Ok(at) = entries.binary_search_by_key(&hashes[*index], |[hash, _]| *hash) {
                    found(*index, entries[at][1]);
                }
            }
        }
        Ok(())
    }
}
