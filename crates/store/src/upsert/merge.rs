//! Sets incoming rows against those already stored.
//!
//! Only files with a contested key are rewritten. A winner takes the place of the row that it beats, so within those
//! files the columns that it leaves alone are copied as bytes.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{concat_batches, filter_record_batch, interleave, interleave_record_batch, max, min};
use arrow::datatypes::Int64Type;
use rayon::prelude::*;
use tidegate_core::{Column, Digest, schema_of};
use tidegate_overflow::Holder;

use super::divide::{Part, divide};
use super::{Fate, Incoming, Rule, Spot};
use crate::keys::{At, Index};
use crate::parquet::{Opened, Regroup};
use crate::piece::{Place, hashes};
use crate::{Holding, Lot, Piece, Result, Segment, Stage, totals};

/// About what an incoming row takes in the index of their keys.
const INDEX_BYTES: usize = 80;

/// What an upsert makes of a source.
#[derive(Default)]
pub struct Merged {
    /// The stored pieces, or what has become of them.
    pub kept: Vec<Piece>,
    pub new: Vec<Piece>,
    /// The rows that lost, whether incoming or stored.
    pub superseded: u64,
}

struct Contest<'a> {
    stage: &'a Stage<'a>,
    rule: &'a Rule,
    columns: &'a [Column],
    key: &'a [Column],
    holder: &'a Holder,
    /// The incoming rows, and the fate of each so far.
    batches: Vec<RecordBatch>,
    fates: Vec<Vec<Fate>>,
    index: Index,
    /// Of the first part of the incoming keys, if it is an int.
    bounds: Option<(i64, i64)>,
}

#[derive(Default)]
struct Outcome {
    pieces: Vec<Piece>,
    fates: Vec<(At, Fate)>,
    beaten: u64,
}

/// The rows of one row group that lose, in order, and the rows that beat them.
struct Edits {
    rows: Vec<u32>,
    old: RecordBatch,
    new: RecordBatch,
    /// False where the winner belongs in another holding, so that the old row is just removed.
    in_place: Vec<bool>,
}

/// `stored` are all the source's pieces of the table and of deletes; `columns` end with the origin. `deletes` is as it
/// was for `incoming`.
pub fn merge<E: From<crate::Error> + Send>(
    stage: &Stage,
    rule: &Rule,
    columns: &[Column],
    incoming: Incoming,
    stored: Vec<Piece>,
    deletes: impl Fn(&RecordBatch) -> Result<Option<BooleanArray>, E> + Sync,
) -> Result<Merged, E> {
    let named = |name: &String| columns.iter().find(|column| column.name == *name).cloned();
    let (key, mut merged) = (&Vec::from_iter(rule.key.iter().filter_map(named)), Merged::default());
    let mut settle = |incoming: Incoming, stored: Vec<Piece>| {
        let (kept, beaten) = contest(stage, rule, (columns, key), &incoming, stored)?;
        merged.kept.extend(kept);
        merged.superseded += incoming.superseded() + beaten;
        let write = |piece: Piece| if piece.is_large() { stage.write_behind(vec![piece]) } else { Ok(vec![piece]) };
        merged.new.extend(incoming.into_pieces(write)?);
        stage.flush()
    };
    let holder = incoming.holder.clone();
    let (memory, rows) = (holder.memory(), totals(&incoming.pieces).0 as usize);
    let bytes = incoming.pieces.iter().map(Piece::bytes).sum::<u64>() as usize + rows * INDEX_BYTES;
    let wanted = if stored.is_empty() { 0 } else { bytes };
    let room = memory.take(wanted);
    if room.bytes() == wanted {
        settle(incoming, stored)?;
        return Ok(merged);
    }
    let most = rows / room.parts(wanted);
    drop(room);
    let parts = divide(stage.store, (rule, key), &incoming, stored, most)?;
    settle(incoming, vec![])?;
    let _room = memory.take(wanted / rows * most);
    for Part { stored, rows } in parts {
        settle(Incoming::new(rule, rows, &holder, &deletes)?, stored)?;
    }
    Ok(merged)
}

/// With all the incoming rows in memory. It gives the stored pieces as they are afterwards, and how many rows were beaten.
fn contest(
    stage: &Stage,
    rule: &Rule,
    (columns, key): (&[Column], &[Column]),
    incoming: &Incoming,
    stored: Vec<Piece>,
) -> Result<(Vec<Piece>, u64)> {
    if stored.is_empty() || incoming.pieces.is_empty() {
        return Ok((stored, 0));
    }
    let (mut batches, mut fates, mut starts) = (Vec::new(), Vec::new(), Vec::new());
    for (place, piece) in incoming.pieces.iter().enumerate() {
        let (all, mut first) = (incoming.fates(place)?, 0);
        for batch in piece.loose(&|_| true)? {
            starts.push((place, first));
            fates.push(all[first..][..batch.num_rows()].to_vec());
            first += batch.num_rows();
            batches.push(batch);
        }
    }
    let keys: Vec<_> = batches.iter().map(|batch| rule.keys(batch)).collect();
    let index = Index::new(&keys, |(batch, row)| fates[batch][row].has_won());
    let ints = keys.iter().filter_map(|keys| keys.first()?.as_primitive_opt::<Int64Type>());
    let bounds = ints.clone().filter_map(min).min().zip(ints.filter_map(max).max());
    let contest = Contest { stage, rule, columns, key, holder: &incoming.holder, batches, fates, index, bounds };
    let file = |piece: Piece| {
        let Outcome { pieces, fates, beaten } = contest.file(piece)?;
        let spot = |(batch, row): At| Spot::new(starts[batch].0, starts[batch].1 + row);
        incoming.decide(fates.into_iter().map(|(at, fate)| (spot(at), fate)))?;
        Ok((pieces, beaten))
    };
    let (pieces, beaten): (Vec<_>, Vec<u64>) = stored.into_par_iter().map(file).collect::<Result<_>>()?;
    Ok((pieces.concat(), beaten.iter().sum()))
}

impl Contest<'_> {
    /// An upserted source's rows have no lots, so each of its files is one piece.
    fn file(&self, piece: Piece) -> Result<Outcome> {
        let Place::File { path, file, .. } = &piece.place else { unreachable!("stored pieces are in files") };
        let opened = Opened::new(&self.stage.store.storage, path, file.size)?;
        let (mut outcome, mut segment) = (Outcome::default(), piece.segment);
        let edits =
            (0..opened.groups().len()).map(|group| self.group(&opened, group, piece.holds, &mut segment, &mut outcome));
        let edits = edits.collect::<Result<Vec<_>>>()?;
        let Some(sample) = edits.iter().flatten().next() else {
            outcome.pieces.push(piece);
            return Ok(outcome);
        };
        if segment.rows > 0 {
            let same_columns = opened.schema().fields() == sample.old.schema_ref().fields();
            let regroup = |group: usize| self.regroup(&opened, group, edits[group].as_ref(), same_columns);
            outcome.pieces.extend(self.stage.put_behind(
                piece.holds,
                opened.copy(&sample.old, regroup)?,
                vec![segment],
            )?);
        }
        Ok(outcome)
    }

    fn group(
        &self,
        file: &Opened,
        group: usize,
        holds: Holding,
        segment: &mut Segment,
        outcome: &mut Outcome,
    ) -> Result<Option<Edits>> {
        let apart = |((low, high), (least, greatest)): ((i64, i64), (i64, i64))| high < least || low > greatest;
        if self.bounds.zip(file.bounds(group, &self.rule.key[0])).is_some_and(apart) {
            return Ok(None);
        }
        let (mut rows, mut places, mut start) = (Vec::new(), Vec::new(), 0);
        for batch in file.read(group, self.key, None)? {
            for (row, place) in self.index.find(batch.columns())? {
                rows.push(start + row);
                places.push(place);
            }
            start += batch.num_rows() as u32;
        }
        if rows.is_empty() {
            return Ok(None);
        }
        let old = concat_batches(&schema_of(self.columns), &file.read(group, self.columns, Some(&rows))?)?;
        let new = interleave_record_batch(&Vec::from_iter(&self.batches), &places)?;
        let (old_standing, new_standing) = (self.rule.standings(&old)?, self.rule.standings(&new)?);
        let (old_hashes, new_hashes) = (hashes(&old), hashes(&new));
        let beats: Vec<bool> = (0..rows.len()).map(|row| new_standing.of(row) > old_standing.of(row)).collect();
        let mut in_place = Vec::new();
        for (row, place) in places.iter().enumerate() {
            if !beats[row] {
                outcome
                    .fates
                    .push((*place, if old_hashes[row] == new_hashes[row] { Fate::Repeats } else { Fate::Loses }));
                continue;
            }
            let stays = (self.fates[place.0][place.1] == Fate::Deletes) == (holds == Holding::Deleted);
            outcome.beaten += u64::from(holds == Holding::Table);
            outcome.fates.extend(stays.then_some((*place, Fate::Placed)));
            segment.sum = segment.sum - old_hashes[row] + if stays { new_hashes[row] } else { Digest(0) };
            segment.rows -= u64::from(!stays);
            in_place.push(stays);
        }
        if in_place.is_empty() {
            return Ok(None);
        }
        let revised: Vec<bool> = (0..rows.len()).map(|row| beats[row] && old_hashes[row] != new_hashes[row]).collect();
        let losers = filter_record_batch(&old, &revised.into())?;
        let losers = Piece::hashed(Holding::Superseded, Lot::default(), segment.position, vec![losers]);
        outcome.pieces.push(self.holder.hold(losers)?);
        let rows = rows.into_iter().zip(&beats).filter(|(_, beats)| **beats).map(|(row, _)| row).collect();
        let beats = BooleanArray::from(beats);
        Ok(Some(Edits {
            rows,
            old: filter_record_batch(&old, &beats)?,
            new: filter_record_batch(&new, &beats)?,
            in_place,
        }))
    }

    fn regroup(&self, file: &Opened, group: usize, edits: Option<&Edits>, same_columns: bool) -> Result<Regroup> {
        let Some(edits) = edits else {
            return Ok(if same_columns {
                Regroup::Patch(vec![])
            } else {
                Regroup::Replace(file.read(group, self.columns, None)?)
            });
        };
        let whole = !same_columns || edits.in_place.contains(&false);
        let places: Vec<usize> = (0..self.columns.len())
            .filter(|place| whole || edits.old.column(*place) != edits.new.column(*place))
            .collect();
        let columns: Vec<Column> = places.iter().map(|place| self.columns[*place].clone()).collect();
        let (mut edited, mut start, mut pending) = (Vec::new(), 0, edits.rows.iter().enumerate().peekable());
        for batch in file.read(group, &columns, None)? {
            let pick = |row: usize| match pending.next_if(|(_, at)| **at as usize == start + row) {
                Some((edit, _)) => edits.in_place[edit].then_some((1, edit)),
                None => Some((0, row)),
            };
            let picks: Vec<(usize, usize)> = (0..batch.num_rows()).filter_map(pick).collect();
            let mix =
                |(old, place): (&ArrayRef, &usize)| interleave(&[old as &dyn Array, edits.new.column(*place)], &picks);
            edited.push(RecordBatch::try_new(
                batch.schema(),
                batch.columns().iter().zip(&places).map(mix).collect::<Result<_, _>>()?,
            )?);
            start += batch.num_rows();
        }
        let column = |(place, column): (usize, Column)| {
            (column.name, edited.iter().map(|batch| batch.column(place).clone()).collect())
        };
        Ok(if whole {
            Regroup::Replace(edited)
        } else {
            Regroup::Patch(columns.into_iter().enumerate().map(column).collect())
        })
    }
}
