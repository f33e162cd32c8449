//! Sorts rows by a number that is made from each: in runs that fit, which are merged if there are several.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::{concat, interleave, interleave_record_batch, take};
use arrow::datatypes::DataType;
use rayon::prelude::*;
use tidegate_core::{Cancel, Memory};

use crate::{Error, Held, Holder, Result, lots, total_rows};

/// Sorting is quickest on one word, whose other bits count the row. Hashes this long still never collide.
pub const KEY_BITS: u32 = 88;
const COUNT_BITS: u32 = u128::BITS - KEY_BITS;
const BUCKETS: usize = 256;
/// A merge holds a block of each run, so this many runs take as much room as one did.
const BLOCKS_IN_RUN: usize = 512;

/// A batch, and a row of it.
type Place = (usize, usize);

/// The rows in rising order of their keys, in batches of these `sizes`, which are above zero and add up to at least all
/// the rows. A key has [`KEY_BITS`] bits, and rows with equal keys come in any order.
pub fn sort<E: From<Error> + Send>(
    batches: Vec<Held>,
    keys: impl Fn(&RecordBatch) -> Result<Vec<u128>, E> + Sync,
    sizes: impl Iterator<Item = usize>,
    (memory, cancel): (&Memory, &Cancel),
) -> Result<Vec<Held>, E> {
    // The rows, their sorted copy, and each one's word and place.
    let need = |batch: &Held| 2 * batch.bytes() + 56 * batch.rows();
    let (room, holder) = (memory.take(batches.iter().map(need).sum()), Holder::new(memory));
    let lots = lots(&batches, room.bytes(), need);
    if lots.len() <= 1 {
        let sorted = sort_run(&batches, &keys, sizes)?;
        drop((batches, room));
        return Ok(sorted.into_iter().map(|batch| holder.hold(batch)).collect::<Result<_>>()?);
    }
    let (mut runs, blocks) = (Vec::new(), Holder::new(memory));
    for lot in lots {
        cancel.check().map_err(Error::from)?;
        let sorted = sort_run(lot, &keys, std::iter::repeat((total_rows(lot) / BLOCKS_IN_RUN).clamp(256, 8192)))?;
        runs.push(sorted.par_iter().map(|block| Held::spilled(block, &blocks)).collect::<Result<Vec<_>>>()?);
    }
    drop((batches, room));
    merge(&runs, &keys, sizes, |batch| {
        cancel.check()?;
        holder.hold(batch)
    })
}

fn sort_run<E: From<Error> + Send>(
    run: &[Held],
    keys: &(impl Fn(&RecordBatch) -> Result<Vec<u128>, E> + Sync),
    sizes: impl Iterator<Item = usize>,
) -> Result<Vec<RecordBatch>, E> {
    let batches = run.par_iter().map(Held::read).collect::<Result<Vec<_>>>()?;
    let places = in_order(batches.par_iter().map(keys).collect::<Result<_, E>>()?);
    let mut rest = places.as_slice();
    let cuts = sizes.map_while(|size| rest.split_off(..size.min(rest.len())).filter(|cut| !cut.is_empty()));
    Ok(gather(&batches, &cuts.collect::<Vec<_>>())?)
}

fn in_order(keys: Vec<Vec<u128>>) -> Vec<Place> {
    let width = keys.iter().map(Vec::len).max().unwrap_or(0).next_power_of_two().trailing_zeros();
    let rows: usize = keys.iter().map(Vec::len).sum();
    let bits = u128::BITS - keys.iter().flatten().fold(0, |all, key| all | key).leading_zeros();
    let shift = bits.saturating_sub(BUCKETS.ilog2());
    let mut buckets: Vec<Vec<u128>> = (0..BUCKETS).map(|_| Vec::with_capacity(rows / BUCKETS * 9 / 8)).collect();
    for (at, keys) in keys.into_iter().enumerate() {
        for (row, key) in keys.into_iter().enumerate() {
            buckets[(key >> shift) as usize].push(key << COUNT_BITS | (at << width | row) as u128);
        }
    }
    buckets.par_iter_mut().for_each(|bucket| bucket.sort_unstable());
    let mut places = Vec::with_capacity(rows);
    for bucket in buckets {
        let counts = bucket.into_iter().map(|word| (word & ((1 << COUNT_BITS) - 1)) as usize);
        places.extend(counts.map(|count| (count >> width, count & ((1 << width) - 1))));
    }
    places
}

/// A batch for each cut.
fn gather(batches: &[RecordBatch], cuts: &[&[Place]]) -> Result<Vec<RecordBatch>> {
    let Some(first) = batches.first() else { return Ok(Vec::new()) };
    let mut starts = vec![0];
    batches.iter().for_each(|batch| starts.push(starts[starts.len() - 1] + batch.num_rows()));
    let number = |(at, row): &Place| (starts[*at] + row) as u64;
    let numbers: Vec<_> = cuts.par_iter().map(|cut| UInt64Array::from_iter_values(cut.iter().map(number))).collect();

    // The reads are scattered, and taking one column at a time keeps more of them in the cache.
    let mut columns: Vec<Vec<ArrayRef>> = Vec::new();
    for (index, field) in first.schema_ref().fields().iter().enumerate() {
        let pieces: Vec<&dyn Array> = batches.iter().map(|batch| batch.column(index).as_ref()).collect();
        // They are quicker still from one array, but a whole column of text may not fit in one.
        columns.push(if field.data_type().is_primitive() || *field.data_type() == DataType::Boolean {
            let whole = concat(&pieces)?;
            numbers.par_iter().map(|cut| take(&whole, cut, None)).collect::<Result<_, _>>()?
        } else {
            cuts.par_iter().map(|cut| interleave(&pieces, cut)).collect::<Result<_, _>>()?
        });
    }
    let batch = |at: usize| RecordBatch::try_new(first.schema(), columns.iter().map(|all| all[at].clone()).collect());
    Ok((0..cuts.len()).map(batch).collect::<Result<_, _>>()?)
}

/// How far a merge has come in one run.
struct Cursor<'a> {
    later: &'a [Held],
    keys: Vec<u128>,
    /// Among the open blocks.
    next: Place,
}

impl Cursor<'_> {
    /// The key of its next row, for which it may have to open a block.
    fn key<E: From<Error>>(
        &mut self,
        open: &mut Vec<RecordBatch>,
        keys: impl Fn(&RecordBatch) -> Result<Vec<u128>, E>,
    ) -> Result<Option<u128>, E> {
        if self.next.1 == self.keys.len()
            && let Some(block) = self.later.split_off_first()
        {
            let block = block.read()?;
            (self.keys, self.next) = (keys(&block)?, (open.len(), 0));
            open.push(block);
        }
        Ok(self.keys.get(self.next.1).copied())
    }
}

fn merge<E: From<Error>>(
    runs: &[Vec<Held>],
    keys: &impl Fn(&RecordBatch) -> Result<Vec<u128>, E>,
    sizes: impl Iterator<Item = usize>,
    hold: impl Fn(RecordBatch) -> Result<Held>,
) -> Result<Vec<Held>, E> {
    let mut cursors: Vec<_> = runs.iter().map(|run| Cursor { later: run, keys: Vec::new(), next: (0, 0) }).collect();
    let (mut open, mut heap, mut merged) = (Vec::new(), BinaryHeap::new(), Vec::new());
    for (run, cursor) in cursors.iter_mut().enumerate() {
        heap.extend(cursor.key(&mut open, keys)?.map(|key| Reverse(key << COUNT_BITS | run as u128)));
    }
    let run_of = |word: &Reverse<u128>| (word.0 & ((1 << COUNT_BITS) - 1)) as usize;
    for size in sizes {
        let mut places = Vec::new();
        while places.len() < size
            && let Some(mut least) = heap.peek_mut()
        {
            let run = run_of(&least);
            places.push(cursors[run].next);
            cursors[run].next.1 += 1;
            match cursors[run].key(&mut open, keys)? {
                Some(key) => least.0 = key << COUNT_BITS | run as u128,
                None => drop(PeekMut::pop(least)),
            }
        }
        if places.is_empty() {
            break;
        }
        merged.push(hold(interleave_record_batch(&Vec::from_iter(&open), &places).map_err(Error::from)?)?);
        let before = std::mem::take(&mut open);
        for run in heap.iter().map(run_of) {
            open.push(before[cursors[run].next.0].clone());
            cursors[run].next.0 = open.len() - 1;
        }
    }
    Ok(merged)
}
