//! Folds rows into the asks that they count for, where each row counts for one range of asks.
//!
//! Invariant: the work for a row does not grow with the length of its range.

use arrow::datatypes::ArrowNativeTypeOp;

#[derive(Clone, Copy)]
pub struct Ranges<'a> {
    pub asks: usize,
    /// Row `n` counts for the asks `from[n]..to[n]`.
    pub from: &'a [u32],
    pub to: &'a [u32],
}

impl Ranges<'_> {
    fn iter(&self) -> impl Iterator<Item = (usize, usize)> {
        self.from.iter().zip(self.to).map(|(from, to)| (*from as usize, *to as usize))
    }

    /// For integers: a row is added where its range starts, and taken away where it ends.
    pub fn totals<T: ArrowNativeTypeOp>(&self, values: impl Iterator<Item = T>) -> Vec<T> {
        let mut totals = vec![T::ZERO; self.asks + 1];
        for ((from, to), value) in self.iter().zip(values) {
            totals[from] = totals[from].add_wrapping(value);
            totals[to] = totals[to].sub_wrapping(value);
        }
        totals.pop();
        let mut running = T::ZERO;
        for total in &mut totals {
            running = running.add_wrapping(*total);
            *total = running;
        }
        totals
    }

    pub fn counts(&self) -> Vec<i64> {
        self.totals(std::iter::repeat(1))
    }

    /// The ranges of equal values are joined, so that they count once where they overlap.
    pub fn distinct_counts(&self, values: &[i64]) -> Vec<i64> {
        let rows = values.iter().zip(self.from).zip(self.to).map(|((value, from), to)| (*value, *from, *to));
        let mut rows: Vec<_> = rows.filter(|(_, from, to)| from < to).collect();
        rows.sort_unstable_by_key(|(value, from, _)| i128::from(*value) << 32 | i128::from(*from));
        rows.dedup_by(|next, joined| {
            let overlaps = next.0 == joined.0 && next.1 <= joined.2;
            if overlaps {
                joined.2 = joined.2.max(next.2);
            }
            overlaps
        });
        let (from, to): (Vec<_>, Vec<_>) = rows.into_iter().map(|(_, from, to)| (from, to)).unzip();
        Ranges { asks: self.asks, from: &from, to: &to }.counts()
    }

    /// For a choice that may be offered a row twice. A range is covered by two blocks whose length is a power of
    /// two, and blocks are halved, from the longest down, until each is one ask.
    pub fn best<T: Copy>(&self, none: T, value: impl Fn(usize) -> T, better: impl Fn(T, T) -> T) -> Vec<T> {
        let mut by_level: [Vec<u32>; 33] = std::array::from_fn(|_| Vec::new());
        for (row, (from, to)) in self.from.iter().zip(self.to).enumerate() {
            by_level[(u32::BITS - (to - from).leading_zeros()) as usize].push(row as u32);
        }
        let mut best = vec![none; self.asks];
        for (level, rows) in by_level[1..].iter().enumerate().rev().skip_while(|(_, rows)| rows.is_empty()) {
            let length = 1 << level;
            for row in rows.iter().map(|row| *row as usize) {
                let value = value(row);
                for block in [self.from[row] as usize, self.to[row] as usize - length] {
                    best[block] = better(best[block], value);
                }
            }
            if level > 0 {
                for block in (0..=self.asks - length).rev() {
                    best[block + length / 2] = better(best[block + length / 2], best[block]);
                }
            }
        }
        best
    }

    /// For a state that a row cannot be taken out of. A range is cut in two at a multiple of the greatest power of two
    /// that fits in it, and the pieces on one side of a cut are gathered in one sweep towards it.
    pub fn merged<T: Clone + Default>(&self, add: impl Fn(&mut T, usize), merge: impl Fn(&mut T, &T)) -> Vec<T> {
        let mut states = vec![T::default(); self.asks];
        for before in [true, false] {
            let piece = |(row, (from, to)): (usize, (usize, usize))| {
                let level = (to - from).checked_ilog2()?;
                let cut = to >> level << level;
                let length = if before { cut - from } else { to - cut };
                (length > 0).then_some((cut as u32, length as u32, row as u32))
            };
            let mut pieces: Vec<_> = self.iter().enumerate().filter_map(piece).collect();
            pieces.sort_unstable_by_key(|(cut, length, _)| u64::from(*cut) << 32 | u64::from(!*length));
            for pieces in pieces.chunk_by(|one, next| one.0 == next.0) {
                let (cut, longest, _) = pieces[0];
                let (mut pieces, mut state) = (pieces.iter().peekable(), T::default());
                for distance in (1..=longest).rev() {
                    while let Some((.., row)) = pieces.next_if(|(_, length, _)| *length == distance) {
                        add(&mut state, *row as usize);
                    }
                    merge(&mut states[if before { cut - distance } else { cut + distance - 1 } as usize], &state);
                }
            }
        }
        states
    }
}
