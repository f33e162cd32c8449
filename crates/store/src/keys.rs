//! Finds equal keys among many rows, for `key`, `unique`, `references` and upserts.
//!
//! Most keys have no equal. A bitmap that fits the cache rules those out, and only the rest are compared, by 128-bit
//! hash. A key with a missing part equals nothing.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::take_arrays;
use arrow::datatypes::{Float64Type, Int64Type};
use foldhash::HashMap;
use rayon::prelude::*;
use tidegate_core::Digest;
use tidegate_profile::fingerprint::key_hashes;

use crate::Result;

/// A batch and a row in it.
pub type At = (usize, usize);

/// The key columns of one batch.
pub type Keys = Vec<ArrayRef>;

/// Which rows have a value: neither null nor NaN. None means all.
pub fn present(array: &dyn Array) -> Option<NullBuffer> {
    // A branchless look for any NaN is several times quicker than making a mask of them.
    let floats = array
        .as_primitive_opt::<Float64Type>()
        .filter(|floats| floats.values().iter().fold(false, |any, value| any | value.is_nan()));
    let numbers = floats.map(|floats| BooleanArray::from_unary(floats, |value| !value.is_nan()));
    let numbers = numbers.map(|numbers| NullBuffer::new(numbers.values().clone()));
    NullBuffer::union(array.nulls(), numbers.as_ref()).filter(|present| present.null_count() > 0)
}

/// Which rows have every part of the key. None means all.
pub fn whole(keys: &[ArrayRef]) -> Option<NullBuffer> {
    keys.iter().fold(None, |whole, part| NullBuffer::union(whole.as_ref(), present(part).as_ref()))
}

/// The groups of two or more rows that share a key, each in the order of its rows.
pub fn repeated(batches: &[Keys]) -> Result<Vec<Vec<At>>> {
    let quick: Vec<Quick> = batches.par_iter().map(|keys| Quick::of(keys)).collect();
    let ends = quick.iter().filter_map(|quick| Some([*quick.hashes.first()?, *quick.hashes.last()?])).flatten();
    let rises = |quick: &Quick| quick.hashes.windows(2).fold(true, |rises, pair| rises & (pair[0] < pair[1]));
    // Ids often just count up, and then no two can be equal.
    if ends.collect::<Vec<_>>().get(1..).unwrap_or_default().chunks_exact(2).all(|gap| gap[0] < gap[1])
        && quick.par_iter().all(rises)
    {
        return Ok(Vec::new());
    }
    let rows = quick.iter().map(|quick| quick.hashes.len()).sum();
    let mut repeats = Repeats::new(rows);
    quick.iter().for_each(|batch| repeats.add(batch));
    let suspects = batches.par_iter().zip(&quick).enumerate().map(|(batch, (keys, quick))| {
        Ok(repeats
            .twice
            .pass(keys, quick)?
            .into_iter()
            .map(|(row, hash)| (hash, (batch, row as usize)))
            .collect::<Vec<_>>())
    });
    let mut suspects: Vec<(Digest, At)> = suspects.collect::<Result<Vec<_>>>()?.concat();
    suspects.par_sort_unstable();
    let groups = suspects.chunk_by(|one, other| one.0 == other.0).filter(|group| group.len() > 1);
    Ok(groups.map(|group| group.iter().map(|(_, at)| *at).collect()).collect())
}

/// Where each key is among some batches.
pub struct Index {
    sieve: Sieve,
    places: HashMap<Digest, (u32, u32)>,
}

impl Index {
    /// Of the rows for which `wanted` holds.
    pub fn new(batches: &[Keys], wanted: impl Fn(At) -> bool) -> Self {
        let hashed: Vec<_> = batches.par_iter().map(|keys| (Quick::of(keys), key_hashes(keys))).collect();
        let rows = hashed.iter().map(|(_, exact)| exact.len()).sum();
        let mut index =
            Self { sieve: Sieve::new(rows * 4), places: HashMap::with_capacity_and_hasher(rows, Default::default()) };
        for (batch, (quick, exact)) in hashed.iter().enumerate() {
            quick.for_each(|row, hash| {
                if wanted((batch, row)) {
                    index.sieve.insert(hash);
                    index.places.insert(exact[row], (batch as u32, row as u32));
                }
            });
        }
        index
    }

    /// The rows of `keys` that are in the index, in order, with their places.
    pub fn find(&self, keys: &[ArrayRef]) -> Result<Vec<(u32, At)>> {
        let suspects = self.sieve.pass(keys, &Quick::of(keys))?.into_iter();
        Ok(suspects
            .filter_map(|(row, hash)| self.places.get(&hash).map(|(batch, at)| (row, (*batch as usize, *at as usize))))
            .collect())
    }
}

/// Which keys may have come twice.
pub(crate) struct Repeats {
    once: Sieve,
    pub twice: Sieve,
    /// How many rows may have had the key of an earlier one.
    pub count: usize,
}

impl Repeats {
    pub const BYTES_PER_ROW: usize = 2 * Sieve::BYTES_PER_ROW;

    pub fn new(rows: usize) -> Self {
        Self { once: Sieve::new(rows), twice: Sieve::new(rows), count: 0 }
    }

    pub fn add(&mut self, keys: &Quick) {
        keys.for_each(|_, hash| {
            if self.once.insert(hash) {
                self.twice.insert(hash);
                self.count += 1;
            }
        });
    }
}

pub(crate) struct Quick {
    hashes: arrow::buffer::ScalarBuffer<i64>,
    whole: Option<NullBuffer>,
}

impl Quick {
    pub fn of(keys: &[ArrayRef]) -> Self {
        let hashes = match keys {
            // Ids tend to be dense and in order, so as their own hashes they neither collide nor miss the cache.
            [only] if let Some(ints) = only.as_primitive_opt::<Int64Type>() => ints.values().clone(),
            _ => key_hashes(keys).into_iter().map(|hash| hash.0 as i64).collect(),
        };
        Self { hashes, whole: whole(keys) }
    }

    #[inline]
    pub fn for_each(&self, mut visit: impl FnMut(usize, i64)) {
        match &self.whole {
            None => self.hashes.iter().enumerate().for_each(|(row, hash)| visit(row, *hash)),
            Some(whole) => whole.valid_indices().for_each(|row| visit(row, self.hashes[row])),
        }
    }
}

/// Given more rows than it was made for, it only lets more keys pass.
pub(crate) struct Sieve {
    words: Vec<u64>,
    bits: u32,
}

impl Sieve {
    /// At most.
    pub const BYTES_PER_ROW: usize = 2;

    pub fn new(rows: usize) -> Self {
        let bits = (rows.max(8) * 8).next_power_of_two().ilog2();
        Self { words: vec![0; 1 << (bits - 6)], bits }
    }

    #[inline]
    fn slot(&self, hash: i64) -> (usize, u64) {
        let hash = hash.cast_unsigned();
        let high = (hash >> self.bits).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - self.bits);
        let bit = (hash ^ high) & ((1 << self.bits) - 1);
        ((bit >> 6) as usize, 1 << (bit & 63))
    }

    /// Whether it may have been there already.
    #[inline]
    fn insert(&mut self, hash: i64) -> bool {
        let (word, bit) = self.slot(hash);
        let word = &mut self.words[word];
        std::mem::replace(word, *word | bit) & bit != 0
    }

    pub fn add(&mut self, keys: &Quick) {
        keys.for_each(|_, hash| _ = self.insert(hash));
    }

    /// The rows that may be in it, with their exact hashes.
    pub fn pass(&self, keys: &[ArrayRef], quick: &Quick) -> Result<Vec<(u32, Digest)>> {
        let mut rows = Vec::new();
        quick.for_each(|row, hash| {
            let (word, bit) = self.slot(hash);
            if self.words[word] & bit != 0 {
                rows.push(row as u32);
            }
        });
        let exact = key_hashes(&take_arrays(keys, &UInt32Array::from(rows.clone()), None)?);
        Ok(rows.into_iter().zip(exact).collect())
    }
}

/// For each row, a hash of its key that no release changes, unless part of the key is missing.
pub fn short_hashes(keys: &[ArrayRef]) -> Vec<Option<u64>> {
    let (hashes, whole) = (tidegate_profile::fingerprint::key_hashes(keys), whole(keys));
    let is_whole = |row| whole.as_ref().is_none_or(|whole| whole.is_valid(row));
    hashes.iter().enumerate().map(|(row, hash)| is_whole(row).then_some(hash.0 as u64)).collect()
}
