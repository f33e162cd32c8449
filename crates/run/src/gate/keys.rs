//! Finds the rows of a table whose key another row has too, or another table lacks.
//!
//! Invariant: equal keys fall in the same part, so any number of parts finds the same rows.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Int64Array, RecordBatch, UInt64Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::{DataType, Int64Type, UInt64Type};
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::{Column, Room, Spill};
use tidegate_profile::fingerprint::key_hashes;
use tidegate_store::keys::{Index, Keys, repeated, whole};
use tidegate_store::{Piece, totals};

use crate::job::Job;
use crate::{Error, Result};

/// What looking for a key's equal takes at the worst.
const BYTES_PER_KEY: usize = 80;

/// Which rows of a table fail, at a bit for each.
pub(super) struct Offenders {
    /// Of each piece among the table's rows, and then the end.
    starts: Vec<usize>,
    /// Empty until a row fails.
    bits: Mutex<BooleanBufferBuilder>,
}

/// Some keys, and where their rows are in the table.
struct Placed {
    keys: Keys,
    places: Places,
}

enum Places {
    From(usize),
    Each(UInt64Array),
}

/// A table's pieces, and the columns of its key.
pub(super) type Keyed<'a> = (&'a [Piece], &'a [Column]);

impl Offenders {
    fn among(pieces: &[Piece]) -> Self {
        let ends = pieces.iter().scan(0, |end, piece| {
            *end += piece.segment.rows as usize;
            Some(*end)
        });
        Self { starts: [0].into_iter().chain(ends).collect(), bits: Mutex::new(BooleanBufferBuilder::new(0)) }
    }

    fn mark(&self, places: impl Iterator<Item = usize>) {
        let mut bits = self.bits.lock();
        for place in places {
            bits.resize(self.starts[self.starts.len() - 1]);
            bits.set_bit(place, true);
        }
    }

    /// For each piece, if any of its rows fails.
    pub fn by_piece(self) -> Vec<Option<BooleanBuffer>> {
        let bits = self.bits.into_inner().finish();
        let of_piece = |ends: &[usize]| (!bits.is_empty()).then(|| bits.slice(ends[0], ends[1] - ends[0]));
        self.starts.windows(2).map(|ends| of_piece(ends).filter(|bits| bits.count_set_bits() > 0)).collect()
    }

    fn count(&self) -> usize {
        self.bits.lock().finish_cloned().count_set_bits()
    }
}

impl Placed {
    /// Any key but an int becomes its hash, so that a long one takes no more room. A key with a missing part is null.
    fn new(batch: &RecordBatch, first: usize) -> Self {
        let keys = match batch.columns() {
            [only] if *only.data_type() == DataType::Int64 => vec![only.clone()],
            parts => {
                let (hashes, whole) = (key_hashes(parts), whole(parts));
                let half = |shift: u32| {
                    let values = hashes.iter().map(|hash| (hash.0 >> shift) as i64).collect();
                    Arc::new(Int64Array::new(values, whole.clone())) as ArrayRef
                };
                vec![half(0), half(64)]
            }
        };
        Self { keys, places: Places::From(first) }
    }

    fn place(&self, row: usize) -> usize {
        match &self.places {
            Places::From(first) => first + row,
            Places::Each(places) => places.value(row) as usize,
        }
    }

    fn missing(&self) -> impl Iterator<Item = usize> {
        let rows = if self.keys[0].null_count() == 0 { 0..0 } else { 0..self.keys[0].len() };
        rows.filter(|row| self.keys[0].is_null(*row)).map(|row| self.place(row))
    }

    /// Leaves out missing keys and the rows of `without`.
    fn deal(&self, spill: &Spill, without: impl Iterator<Item = usize>) -> Result<()> {
        let rows = 0..self.keys[0].len();
        let mut kept: Vec<bool> = rows.clone().map(|row| self.keys[0].is_valid(row)).collect();
        without.for_each(|row| kept[row] = false);
        let places: ArrayRef = Arc::new(UInt64Array::from_iter_values(rows.map(|row| self.place(row) as u64)));
        let batch = RecordBatch::try_from_iter([places].into_iter().chain(self.keys.clone()).map(|array| ("", array)))?;
        let batch = filter_record_batch(&batch, &BooleanArray::from(kept))?;
        let part = |key: &i64| (key.cast_unsigned().wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % spill.parts();
        Ok(spill.deal(&batch, batch.column(1).as_primitive::<Int64Type>().values().iter().map(part))?)
    }

    fn read(spill: &Spill, part: usize) -> impl Iterator<Item = Result<Self>> + Send + use<> {
        spill.read(part).map(|batch| {
            let batch = batch?;
            let places = Places::Each(batch.column(0).as_primitive::<UInt64Type>().clone());
            Ok(Self { keys: batch.columns()[1..].to_vec(), places })
        })
    }
}

fn scan<T: Send>(job: &Job, (pieces, key): Keyed, visit: impl Fn(Placed) -> Result<T> + Sync) -> Result<Vec<T>> {
    let starts = Offenders::among(pieces).starts;
    let placed = |piece: usize, first, batch| {
        job.cancel.check()?;
        visit(Placed::new(&batch, starts[piece] + first))
    };
    Ok(job.store.scan_places::<_, Error>(pieces, key, placed)?.into_iter().flatten().collect())
}

/// Room for the keys of these pieces, and how many parts they must be cut into.
fn room_for(job: &Job, pieces: &[Piece]) -> (Room, usize) {
    let bytes = totals(pieces).0 as usize * BYTES_PER_KEY;
    let room = job.project.memory.take(bytes);
    let parts = room.parts(bytes);
    (room, parts)
}

/// Deals out each batch's keys once each, so that a hot key cannot fill a part. `repeats` is told of the rest.
fn deal(job: &Job, table: Keyed, parts: usize, repeats: impl Fn(&Placed, &[usize]) + Sync) -> Result<Spill> {
    let spill = Spill::new(&job.project.memory, parts).map_err(Error::compute)?;
    scan(job, table, |batch| {
        let groups = repeated(std::slice::from_ref(&batch.keys))?;
        repeats(&batch, &Vec::from_iter(groups.iter().flatten().map(|(_, row)| *row)));
        batch.deal(&spill, groups.iter().flat_map(|group| &group[1..]).map(|(_, row)| *row))
    })?;
    Ok(spill)
}

fn keys_of(batches: &[Placed]) -> Vec<Keys> {
    batches.iter().map(|batch| batch.keys.clone()).collect()
}

/// The rows that share a key, and those with none if `needs_key`; and how many there are of each kind.
pub(super) fn repeats(job: &Job, table: Keyed, needs_key: bool) -> Result<(Offenders, usize, usize)> {
    let (offenders, keyless, (_room, parts)) = (Offenders::among(table.0), Mutex::new(0), room_for(job, table.0));
    let note_keyless = |batch: &Placed| {
        if needs_key {
            *keyless.lock() += batch.keys[0].null_count();
            offenders.mark(batch.missing());
        }
    };
    let search = |batches: Vec<Placed>| {
        let groups = repeated(&keys_of(&batches))?;
        offenders.mark(groups.into_iter().flatten().map(|(batch, row)| batches[batch].place(row)));
        Ok::<_, Error>(())
    };
    if parts == 1 {
        let batches = scan(job, table, Ok)?;
        batches.iter().for_each(note_keyless);
        search(batches)?;
    } else {
        let spill = deal(job, table, parts, |batch, rows| {
            note_keyless(batch);
            offenders.mark(rows.iter().map(|row| batch.place(*row)));
        })?;
        (0..parts).try_for_each(|part| search(Placed::read(&spill, part).collect::<Result<_>>()?))?;
    }
    let (all, keyless) = (offenders.count(), keyless.into_inner());
    Ok((offenders, all - keyless, keyless))
}

/// The rows of `ours` with a key that is not among `theirs`, which must be of the same types.
pub(super) fn strays(job: &Job, ours: Keyed, theirs: Keyed) -> Result<Offenders> {
    let (offenders, (_room, parts)) = (Offenders::among(ours.0), room_for(job, theirs.0));
    let index = |batches: Vec<Placed>| Index::new(&keys_of(&batches), |_| true);
    let search = |index: &Index, batch: Placed| {
        let mut found = index.find(&batch.keys)?.into_iter().map(|(row, _)| row as usize).peekable();
        let is_stray = |row: &usize| found.next_if_eq(row).is_none() && batch.keys[0].is_valid(*row);
        let strays: Vec<usize> = (0..batch.keys[0].len()).filter(is_stray).collect();
        offenders.mark(strays.into_iter().map(|row| batch.place(row)));
        Ok(())
    };
    if parts == 1 {
        let index = index(scan(job, theirs, Ok)?);
        scan(job, ours, |batch| search(&index, batch))?;
    } else {
        let (targets, spill) =
            (deal(job, theirs, parts, |_, _| ())?, Spill::new(&job.project.memory, parts).map_err(Error::compute)?);
        scan(job, ours, |batch| batch.deal(&spill, std::iter::empty()))?;
        for part in 0..parts {
            let index = index(Placed::read(&targets, part).collect::<Result<_>>()?);
            Placed::read(&spill, part).par_bridge().try_for_each(|batch| search(&index, batch?))?;
        }
    }
    Ok(offenders)
}
