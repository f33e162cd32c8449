//! The keys that have revisions, numbered from zero, and how long each revision stood.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicI64, Ordering};

use arrow::array::Array;
use foldhash::quality::FixedState;
use rayon::prelude::*;

use crate::batch::Times;
use crate::index::Index;
use crate::keys::Keys;
use crate::rows::FOREVER;
use crate::runs::{run, runs};
use crate::{Error, Events, Revisions};

pub struct Revised {
    pub batches: Vec<Revisions>,
    pub times: Vec<Times>,
    pub keys: Vec<Keys>,
    index: Index,
    sieve: Sieve,
    /// The number of each part's first key.
    firsts: Vec<usize>,
    /// Batch and row of each revision, by key.
    rows: Vec<(u32, u32)>,
    starts: Vec<u32>,
}

/// The past of an upserted table, or of some of its keys.
pub struct History {
    revised: Revised,
    /// For each key, the last moment before its current row is known.
    current: Vec<AtomicI64>,
}

impl Revised {
    /// Each key's revisions are put in the order of `rank`, which is given a batch, its times and a row. Those that
    /// are never known are left out.
    pub fn new<T: Ord>(batches: &[Revisions], rank: impl Fn(&Revisions, &Times, usize) -> T) -> Result<Self, Error> {
        let times = batches.iter().map(Revisions::checked).collect::<Result<Vec<_>, _>>()?;
        let keys =
            batches.par_iter().zip(&times).map(|(batch, times)| Keys::new(&batch.events.key, times.known.nulls()));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let (index, parts) = Index::new(&keys)?;
        let (mut firsts, mut rows, mut starts) = (Vec::new(), Vec::new(), vec![0]);
        for members in parts {
            firsts.push(starts.len() - 1);
            starts.extend(members.by_key.starts[1..].iter().map(|end| end + rows.len() as u32));
            rows.extend(members.by_key.order.iter().map(|place| members.rows[*place as usize]));
        }
        let rank = |(batch, row): &(u32, u32)| rank(&batches[*batch as usize], &times[*batch as usize], *row as usize);
        runs(&starts).for_each(|key| rows[key].sort_by_key(rank));
        Ok(Self {
            batches: batches.to_vec(),
            times,
            keys,
            sieve: Sieve::new(&index, starts.len()),
            index,
            firsts,
            rows,
            starts,
        })
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// Batch and row of each revision of a key. There is at least one.
    pub fn of(&self, key: usize) -> &[(u32, u32)] {
        &self.rows[run(&self.starts, key)]
    }

    /// The row and the key's number of the current rows that have revisions, and are ever known.
    pub fn find(&self, events: &Events, times: &Times) -> Result<Vec<(usize, usize)>, Error> {
        if self.rows.is_empty() || events.key.is_empty() {
            return Ok(Vec::new());
        }
        let keys = Keys::new(&events.key, times.known.nulls())?;
        let found = self.index.find(&keys, |_, word| u32::from(self.sieve.may_hold(word)))?;
        Ok(found
            .iter()
            .map(|found| (found.row as usize, self.firsts[found.part as usize] + found.id as usize))
            .collect())
    }
}

impl History {
    pub fn new(batches: &[Revisions]) -> Result<Self, Error> {
        let revised = Revised::new(batches, |batch, _, row| Reverse(batch.precedence[row]))?;
        Ok(Self { current: (0..revised.count()).map(|_| AtomicI64::new(FOREVER)).collect(), revised })
    }

    /// Takes the table's current rows, each of which beats every revision of its key, from any thread and in any order.
    pub fn add(&self, events: &Events) -> Result<(), Error> {
        let times = events.checked()?;
        for (row, key) in self.revised.find(events, &times)? {
            self.current[key].fetch_min(times.known.value(row).saturating_sub(1), Ordering::Relaxed);
        }
        Ok(())
    }

    /// For each row of each batch, the last moment before a row that beats it is known. A delete never stands.
    pub fn stands_to(&self) -> Vec<Vec<i64>> {
        let Revised { batches, times, .. } = &self.revised;
        let mut stands_to: Vec<_> = batches.iter().map(|batch| vec![i64::MIN; batch.precedence.len()]).collect();
        for (key, current) in self.current.iter().enumerate() {
            let mut last = current.load(Ordering::Relaxed);
            for (batch, row) in self.revised.of(key).iter().map(|(batch, row)| (*batch as usize, *row as usize)) {
                if !batches[batch].is_delete(row) {
                    stands_to[batch][row] = last;
                }
                last = last.min(times[batch].known.value(row).saturating_sub(1));
            }
        }
        stands_to
    }
}

/// Most keys have no revision. This tells nearly all of them so from a few bits, which stay in the cache.
struct Sieve(Vec<u64>);

impl Sieve {
    fn new(index: &Index, keys: usize) -> Self {
        let mut sieve = Self(vec![0; keys.div_ceil(4).next_power_of_two()]);
        for word in index.words() {
            let (place, bits) = sieve.bits(word);
            sieve.0[place] |= bits;
        }
        sieve
    }

    #[inline]
    fn may_hold(&self, word: i64) -> bool {
        let (place, bits) = self.bits(word);
        self.0[place] & bits == bits
    }

    #[inline]
    fn bits(&self, word: i64) -> (usize, u64) {
        let hash = FixedState::default().hash_one(word);
        ((hash >> 12) as usize & (self.0.len() - 1), 1 << (hash & 63) | 1 << (hash >> 6 & 63))
    }
}
