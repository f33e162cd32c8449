//! Keeps one row for each key.
//!
//! Invariant: rows are ranked by what they hold and where they came from, never by when they were loaded, so every
//! order of arrival gives the same winners. A loser is kept unless it is identical to the row that beat it.

mod divide;
mod merge;
mod repeats;

use std::sync::atomic::{AtomicU64, Ordering};

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{SortOptions, filter_record_batch, interleave_record_batch};
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, Rows, SortField};
use rayon::prelude::*;
use tidegate_core::{Column, Digest, Type};
use tidegate_overflow::{Buckets, Holder, in_turns};

pub use self::merge::{Merged, merge};
use crate::keys::Keys;
use crate::piece::hashes;
use crate::{Holding, Ledger, ORIGIN, Piece, Result, Segment};

/// An origin is a delivery's id above this many bits of row number.
const ROW_BITS: u32 = 41;

pub fn origin(delivery: u32, row: u64) -> i64 {
    (u64::from(delivery) << ROW_BITS | row).cast_signed()
}

/// The delivery and row number.
pub fn split_origin(origin: i64) -> (u32, u64) {
    ((origin >> ROW_BITS) as u32, origin.cast_unsigned() & ((1 << ROW_BITS) - 1))
}

pub fn with_origin(columns: &[Column]) -> Vec<Column> {
    [columns, &[Column::new(ORIGIN, Type::Int)]].concat()
}

/// How the rows of one key are ranked.
pub struct Rule {
    pub key: Vec<String>,
    pub order_by: Vec<String>,
    pub keep_first: bool,
    /// Each delivery's place in name order, by its id. Empty for a step, whose rows have no origin.
    pub ranks: Vec<u32>,
}

/// The standing of each row of a batch: the greater wins.
pub struct Standings {
    order: Option<Rows>,
    arrival: Vec<i64>,
}

/// Rows to be upserted, and what becomes of them.
pub struct Incoming {
    pieces: Vec<Piece>,
    holder: Holder,
    /// For each piece, its rows that do not just win, each with a fate. Of several, the greatest holds.
    verdicts: Buckets,
    superseded: AtomicU64,
    /// For each piece, the best rows of keys for which nothing says which is best.
    tied: Buckets,
    first_tie: Option<Spot>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fate {
    Wins,
    Deletes,
    Loses,
    /// It lost to an identical row.
    Repeats,
    /// It won, and has been written over the row that it beat, or taken to the part of the upsert that has that row.
    Placed,
}

/// An incoming piece and a row of it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Spot(u64);

impl Fate {
    const ALL: [Self; 5] = [Self::Wins, Self::Deletes, Self::Loses, Self::Repeats, Self::Placed];

    fn has_won(self) -> bool {
        matches!(self, Self::Wins | Self::Deletes)
    }
}

impl Spot {
    fn new(piece: usize, row: usize) -> Self {
        Self((piece as u64) << 32 | row as u64)
    }

    fn piece(self) -> usize {
        (self.0 >> 32) as usize
    }

    fn row(self) -> usize {
        self.0 as u32 as usize
    }
}

impl Ledger {
    /// See [`Rule::ranks`].
    pub fn ranks(&self) -> Vec<u32> {
        let mut names: Vec<_> = self
            .deliveries
            .iter()
            .map(|(name, delivery)| (delivery.arrived_as.as_ref().unwrap_or(name), delivery.id))
            .collect();
        names.sort_unstable();
        let mut ranks = vec![0; self.notes.next_delivery as usize];
        names.into_iter().zip(0..).for_each(|((_, id), rank)| ranks[id as usize] = rank);
        ranks
    }
}

impl Rule {
    fn is_key(&self, column: &str) -> bool {
        self.key.iter().any(|name| name == column)
    }

    fn keys(&self, batch: &RecordBatch) -> Keys {
        self.key.iter().filter_map(|name| batch.column_by_name(name).cloned()).collect()
    }

    pub fn standings(&self, batch: &RecordBatch) -> Result<Standings> {
        let columns: Vec<_> = self.order_by.iter().filter_map(|name| batch.column_by_name(name).cloned()).collect();
        let options = SortOptions { descending: self.keep_first, nulls_first: true };
        let fields =
            columns.iter().map(|column| SortField::new_with_options(column.data_type().clone(), options)).collect();
        let order = (!columns.is_empty()).then(|| RowConverter::new(fields)?.convert_columns(&columns)).transpose()?;
        let arrival = |from: &i64| {
            let (delivery, row) = split_origin(*from);
            origin(self.ranks.get(delivery as usize).copied().unwrap_or(0), row) * if self.keep_first { -1 } else { 1 }
        };
        let origins = batch
            .column_by_name(ORIGIN)
            .map(|origins| origins.as_primitive::<Int64Type>().values().iter().map(arrival).collect());
        Ok(Standings { order, arrival: origins.unwrap_or_else(|| vec![0; batch.num_rows()]) })
    }
}

impl Standings {
    pub fn of(&self, row: usize) -> (&[u8], i64) {
        (self.order.as_ref().map_or(&[][..], |order| order.row(row).data()), self.arrival[row])
    }
}

impl Incoming {
    /// Settles the keys that come more than once among pieces that have one schema and are not yet in files. `deletes`
    /// says for which rows of a batch `delete_when` holds.
    pub fn new<E: From<crate::Error> + Send>(
        rule: &Rule,
        pieces: Vec<Piece>,
        holder: &Holder,
        deletes: impl Fn(&RecordBatch) -> Result<Option<BooleanArray>, E> + Sync,
    ) -> Result<Self, E> {
        let holder = holder.clone();
        let (verdicts, tied) = (Buckets::new(&holder, pieces.len()), Buckets::new(&holder, pieces.len()));
        let mut incoming = Self { pieces, holder, verdicts, superseded: AtomicU64::new(0), tied, first_tie: None };
        incoming.settle(rule, deletes)?;
        Ok(incoming)
    }

    fn decide(&self, fates: impl IntoIterator<Item = (Spot, Fate)>) -> Result<()> {
        let mut lost = 0;
        self.verdicts.add(|lists| {
            for (spot, fate) in fates {
                lists[spot.piece()].push((spot.row() as u64) << 8 | fate as u64);
                lost += u64::from(matches!(fate, Fate::Loses | Fate::Repeats));
            }
        })?;
        self.superseded.fetch_add(lost, Ordering::Relaxed);
        Ok(())
    }

    /// Of each row of a piece.
    fn fates(&self, piece: usize) -> Result<Vec<Fate>> {
        let mut fates = vec![Fate::Wins; self.pieces[piece].segment.rows as usize];
        for chunk in self.verdicts.read(piece) {
            for verdict in chunk?.iter() {
                let fate = &mut fates[(verdict >> 8) as usize];
                *fate = Fate::ALL[usize::from(*verdict as u8)].max(*fate);
            }
        }
        Ok(fates)
    }

    /// A new piece for each list of a piece's rows.
    fn pick(&self, piece: usize, holds: Holding, lists: Vec<Vec<usize>>) -> Result<Vec<Piece>> {
        let piece = &self.pieces[piece];
        let batches = if lists.is_empty() { vec![] } else { piece.loose(&|_| true)? };
        let firsts =
            Vec::from_iter(batches.iter().scan(0, |end, batch| Some(std::mem::replace(end, *end + batch.num_rows()))));
        let pick = |mut rows: Vec<usize>| {
            rows.sort_unstable();
            let place = |row: usize| {
                let batch = firsts.partition_point(|first| *first <= row) - 1;
                (batch, row - firsts[batch])
            };
            let rows =
                interleave_record_batch(&Vec::from_iter(&batches), &Vec::from_iter(rows.into_iter().map(place)))?;
            Ok(self.holder.hold(Piece::hashed(holds, piece.segment.lot, piece.segment.position, vec![rows]))?)
        };
        lists.into_iter().map(pick).collect()
    }

    /// The best rows of keys for which nothing says which is best, if there are any, and one of those rows to show.
    pub fn ties(&self) -> Result<Option<(Vec<Piece>, RecordBatch)>> {
        let Some(first) = self.first_tie else { return Ok(None) };
        let tied = |piece: usize| {
            let chunks = self.tied.read(piece).collect::<Result<Vec<_>, _>>()?;
            let rows: Vec<usize> = chunks.iter().flatten().map(|row| *row as usize).collect();
            self.pick(piece, Holding::Table, Vec::from_iter((!rows.is_empty()).then_some(rows)))
        };
        let all = (0..self.pieces.len()).into_par_iter().map(tied).collect::<Result<Vec<_>>>()?.concat();
        let example = self.pick(first.piece(), Holding::Table, vec![vec![first.row()]])?[0].loose(&|_| true)?.remove(0);
        Ok(Some((all, example)))
    }

    /// How many rows have lost so far.
    pub fn superseded(&self) -> u64 {
        self.superseded.load(Ordering::Relaxed)
    }

    pub fn deleted(&self) -> Result<u64> {
        let count = |piece| Ok(self.fates(piece)?.iter().filter(|fate| **fate == Fate::Deletes).count() as u64);
        (0..self.pieces.len()).into_par_iter().map(count).sum()
    }

    /// Each piece's winners, deletes and losers, after `finish` has had them. What it leaves in memory is held to `memory`.
    pub fn into_pieces(self, finish: impl Fn(Piece) -> Result<Vec<Piece>> + Sync) -> Result<Vec<Piece>> {
        let divide = |(place, piece): (usize, &Piece)| {
            let Segment { lot, position, sum, .. } = piece.segment;
            let (batches, fates) = (piece.loose(&|_| true)?, self.fates(place)?);
            let only = |wanted: &[Fate]| -> Result<Vec<RecordBatch>> {
                let (wanted, mut rest) = (Fate::ALL.map(|fate| wanted.contains(&fate)), fates.as_slice());
                let masks = batches.iter().map(|batch| {
                    let fates = rest.split_off(..batch.num_rows()).unwrap_or_default();
                    (batch, BooleanBuffer::collect_bool(fates.len(), |row| wanted[fates[row] as usize]))
                });
                let some = masks.filter(|(_, mask)| mask.count_set_bits() > 0);
                some.map(|(batch, mask)| Ok(filter_record_batch(batch, &BooleanArray::new(mask, None))?)).collect()
            };
            // The winners are nearly all the rows, so their sum is found from the others'.
            let others: Digest = only(&Fate::ALL[1..])?.iter().flat_map(hashes).sum();
            let divided = [
                Piece::new(Holding::Table, lot, position, only(&[Fate::Wins])?, sum - others),
                Piece::hashed(Holding::Deleted, lot, position, only(&[Fate::Deletes])?),
                Piece::hashed(Holding::Superseded, lot, position, only(&[Fate::Loses])?),
            ];
            drop(batches);
            let finished = divided.into_iter().filter(|piece| piece.segment.rows > 0).map(&finish);
            finished
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .flatten()
                .map(|piece| Ok(self.holder.hold(piece)?))
                .collect::<Result<Vec<_>>>()
        };
        Ok(in_turns(self.pieces.iter().enumerate().collect(), divide)?.concat())
    }
}
