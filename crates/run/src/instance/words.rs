//! A word for each row of a table, held within `memory`.
//!
//! Invariant: all the lists of one table are cut into chunks at the same rows.

use arrow::buffer::ScalarBuffer;
use rayon::prelude::*;
use tidegate_overflow::{Entries, HeldWords, Holder, Lookup};

use crate::{Error, Result};

/// As a rank, no key brings the row in. As a value, it is missing.
pub(super) const NONE: u64 = u64::MAX;

#[derive(Clone)]
pub(super) struct Words {
    holder: Holder,
    chunks: Vec<Chunk>,
}

#[derive(Clone)]
enum Chunk {
    /// One word, so many times.
    Same(u64, usize),
    Held(std::sync::Arc<HeldWords>, usize),
}

impl Words {
    pub fn new(holder: &Holder, chunks: impl IntoIterator<Item = (HeldWords, usize)>) -> Self {
        let chunks = chunks.into_iter().map(|(held, rows)| Chunk::Held(held.into(), rows)).collect();
        Self { holder: holder.clone(), chunks }
    }

    pub fn same(holder: &Holder, word: u64, sizes: &[usize]) -> Self {
        Self { holder: holder.clone(), chunks: sizes.iter().map(|rows| Chunk::Same(word, *rows)).collect() }
    }

    /// Those of its first chunks.
    pub fn first(&self, chunks: usize) -> Self {
        Self { holder: self.holder.clone(), chunks: self.chunks[..chunks].to_vec() }
    }

    pub fn rows(&self) -> usize {
        self.chunks.iter().map(|(Chunk::Same(_, rows) | Chunk::Held(_, rows))| rows).sum()
    }

    /// A chunk at a time.
    pub fn read(&self) -> impl Iterator<Item = Result<ScalarBuffer<u64>>> {
        self.chunks.iter().map(Chunk::read)
    }

    /// Shows `visit` each row's word here and in `other`, as far as both go.
    pub fn each_with(&self, other: &Self, mut visit: impl FnMut(u64, u64)) -> Result<()> {
        for (ours, theirs) in self.read().zip(other.read()) {
            ours?.iter().zip(theirs?.iter()).for_each(|(ours, theirs)| visit(*ours, *theirs));
        }
        Ok(())
    }

    /// Lets `edit` change each chunk, which it is given with its number.
    pub fn edit(&mut self, edit: impl Fn(usize, &mut [u64]) -> Result<()> + Sync) -> Result<()> {
        let holder = &self.holder;
        self.chunks.par_iter_mut().enumerate().try_for_each(|(place, chunk)| {
            let before = chunk.read()?;
            let mut words = before.to_vec();
            edit(place, &mut words)?;
            if *before != *words {
                *chunk = Chunk::Held(holder.hold(words)?.into(), before.len());
            }
            Ok(())
        })
    }

    /// Raises each word to at least that of `floor`.
    pub fn raise(&mut self, floor: &Self) -> Result<()> {
        if floor.chunks.iter().all(|chunk| matches!(chunk, Chunk::Same(0, _))) {
            return Ok(());
        }
        self.edit(|place, words| {
            words.iter_mut().zip(floor.chunks[place].read()?.iter()).for_each(|(word, floor)| *word = *floor.max(word));
            Ok(())
        })
    }

    /// Puts each word together with the one that `lookup` has for the row's value, if it has one.
    pub fn meet(&mut self, values: &Self, lookup: &Lookup, together: impl Fn(u64, u64) -> u64 + Sync) -> Result<()> {
        self.edit(|place, words| {
            Ok(lookup.find(&values.chunks[place].read()?, |row, found| words[row] = together(words[row], found))?)
        })
    }

    /// For each of these values that is not missing, the least of the `words` of its rows that are `wanted`.
    pub fn least(&self, words: &Self, wanted: impl Fn(u64) -> bool + Sync) -> Result<Lookup> {
        let entries = Entries::new(&self.holder, self.rows());
        self.chunks.par_iter().zip(&words.chunks).try_for_each(|(values, words)| {
            let (values, words) = (values.read()?, words.read()?);
            let pairs = values.iter().copied().zip(words.iter().copied());
            Ok::<_, Error>(entries.add(pairs.filter(|(value, word)| *value != NONE && wanted(*word)))?)
        })?;
        Ok(entries.finish()?)
    }
}

impl Chunk {
    fn read(&self) -> Result<ScalarBuffer<u64>> {
        Ok(match self {
            Self::Same(word, rows) => vec![*word; *rows].into(),
            Self::Held(held, _) => held.words()?,
        })
    }
}
