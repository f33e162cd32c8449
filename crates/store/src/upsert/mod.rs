//! Keeps one row for each key.
//!
//! Invariant: rows are ranked by what they hold and where they came from, never by when they were loaded, so every
//! order of arrival gives the same winners. A loser is kept unless it is identical to the row that beat it.

mod merge;

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{SortOptions, filter_record_batch, interleave_record_batch};
use arrow::datatypes::Int64Type;
use arrow::row::{RowConverter, Rows, SortField};
use rayon::prelude::*;
use tidegate_core::{Column, Digest, Type};

pub use self::merge::merge;
use crate::keys::{At, Keys, repeated};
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
    batches: Vec<RecordBatch>,
    /// Each piece, and how many of the batches are its.
    pieces: Vec<(Segment, usize)>,
    fates: Vec<Vec<Fate>>,
    /// The best rows of keys for which nothing says which is best.
    pub ties: Vec<RecordBatch>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Wins,
    Deletes,
    Loses,
    /// It lost to an identical row.
    Repeats,
    /// It won, and has been written over the row that it beat.
    Placed,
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
    /// Settles the keys that come more than once among pieces that are in memory and have one schema. `deletes` says
    /// for which rows of a batch `delete_when` holds.
    pub fn new<E: From<crate::Error> + Send>(
        rule: &Rule,
        pieces: Vec<Piece>,
        deletes: impl Fn(&RecordBatch) -> Result<Option<BooleanArray>, E> + Sync,
    ) -> Result<Self, E> {
        let batches: Vec<RecordBatch> =
            pieces.iter().flat_map(|piece| piece.in_memory().unwrap_or_default()).cloned().collect();
        let outline = |piece: &Piece| (piece.segment, piece.in_memory().map_or(0, <[_]>::len));
        let fates = |batch: &RecordBatch| {
            Ok(match deletes(batch)? {
                Some(deletes) => {
                    deletes.iter().map(|holds| if holds == Some(true) { Fate::Deletes } else { Fate::Wins }).collect()
                }
                None => vec![Fate::Wins; batch.num_rows()],
            })
        };
        let fates = batches.par_iter().map(fates).collect::<Result<_, E>>()?;
        let mut incoming = Self { pieces: pieces.iter().map(outline).collect(), batches, fates, ties: Vec::new() };
        incoming.settle_repeats(rule)?;
        Ok(incoming)
    }

    fn settle_repeats(&mut self, rule: &Rule) -> Result<()> {
        let groups = repeated(&self.batches.iter().map(|batch| rule.keys(batch)).collect::<Vec<_>>())?;
        let judge = |groups: &[Vec<At>]| -> Result<_> {
            let places = groups.concat();
            let rows = self.gather(&places)?;
            let (standings, hashes) = (rule.standings(&rows)?, hashes(&rows));
            let (mut losers, mut ties, mut end) = (Vec::new(), Vec::new(), 0);
            for group in groups {
                let members = end..end + group.len();
                end = members.end;
                let best = members.clone().max_by_key(|row| standings.of(*row)).unwrap_or(members.start);
                let tied = members.clone().filter(|row| standings.of(*row) == standings.of(best));
                if tied.clone().any(|row| hashes[row] != hashes[best]) {
                    ties.extend(tied.map(|row| places[row]));
                }
                let fate =
                    |row: usize| (places[row], if hashes[row] == hashes[best] { Fate::Repeats } else { Fate::Loses });
                losers.extend(members.filter(|row| *row != best).map(fate));
            }
            Ok((losers, ties))
        };
        for (losers, ties) in groups.par_chunks(8192).map(judge).collect::<Result<Vec<_>>>()? {
            losers.into_iter().for_each(|((batch, row), fate)| self.fates[batch][row] = fate);
            if !ties.is_empty() {
                self.ties.push(self.gather(&ties)?);
            }
        }
        Ok(())
    }

    fn gather(&self, places: &[At]) -> Result<RecordBatch> {
        Ok(interleave_record_batch(&self.batches.iter().collect::<Vec<_>>(), places)?)
    }

    /// How many rows have lost so far.
    pub fn superseded(&self) -> u64 {
        self.count(|fate| matches!(fate, Fate::Loses | Fate::Repeats))
    }

    pub fn deleted(&self) -> u64 {
        self.count(|fate| fate == Fate::Deletes)
    }

    fn count(&self, wanted: impl Fn(Fate) -> bool) -> u64 {
        self.fates.iter().map(|fates| fates.iter().filter(|fate| wanted(**fate)).count() as u64).sum()
    }

    /// Each piece's winners, deletes and losers, after `finish` has had them.
    pub fn into_pieces(self, finish: impl Fn(Piece) -> Result<Vec<Piece>> + Sync) -> Result<Vec<Piece>> {
        let mut rest = self.batches.into_iter().zip(self.fates);
        let pieces: Vec<_> = self
            .pieces
            .into_iter()
            .map(|(segment, count)| (segment, rest.by_ref().take(count).collect::<Vec<_>>()))
            .collect();
        let divide = |(Segment { lot, position, sum, .. }, batches): (Segment, Vec<(RecordBatch, Vec<Fate>)>)| {
            let only = |wanted: &dyn Fn(Fate) -> bool| -> Result<Vec<RecordBatch>> {
                let some = batches.iter().filter(|(_, fates)| fates.iter().any(|fate| wanted(*fate)));
                let mask = |fates: &[Fate]| {
                    BooleanArray::new(
                        arrow::buffer::BooleanBuffer::collect_bool(fates.len(), |row| wanted(fates[row])),
                        None,
                    )
                };
                some.map(|(batch, fates)| Ok(filter_record_batch(batch, &mask(fates))?)).collect()
            };
            // The winners are nearly all the rows, so their sum is found from the others'.
            let others: Digest = only(&|fate| fate != Fate::Wins)?.iter().flat_map(hashes).sum();
            let divided = [
                Piece::new(Holding::Table, lot, position, only(&|fate| fate == Fate::Wins)?, sum - others),
                Piece::hashed(Holding::Deleted, lot, position, only(&|fate| fate == Fate::Deletes)?),
                Piece::hashed(Holding::Superseded, lot, position, only(&|fate| fate == Fate::Loses)?),
            ];
            drop(batches);
            divided.into_iter().filter(|piece| piece.segment.rows > 0).map(&finish).collect::<Result<Vec<_>>>()
        };
        Ok(pieces.into_par_iter().map(divide).collect::<Result<Vec<_>>>()?.into_iter().flatten().flatten().collect())
    }
}
