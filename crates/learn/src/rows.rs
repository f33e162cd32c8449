//! Orders, samples and gathers rows.
//!
//! Invariant: every choice follows from the rows' content and a seed, by hashes that no upgrade changes.

use arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{interleave_record_batch, take_record_batch};
use rayon::prelude::*;
use tidegate_overflow::{Held, KEY_BITS, sort};
use tidegate_profile::fingerprint::key_hashes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::columns::{held_numbers, select};
use crate::{Error, Limits, Recipe, Task};

/// Few enough that a batch's terms stay in the processor's cache.
pub const BATCH_ROWS: usize = 2048;

/// A batch, and a row of it.
pub type Place = (usize, usize);

/// Slices of at most [`BATCH_ROWS`] rows, of which none is empty.
pub fn slices(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows).step_by(BATCH_ROWS).map(move |start| batch.slice(start, BATCH_ROWS.min(rows - start)))
}

pub fn places(batches: &[Held]) -> impl Iterator<Item = Place> + Clone {
    batches.iter().enumerate().flat_map(|(at, batch)| (0..batch.rows()).map(move |row| (at, row)))
}

/// The rows by the hash of these columns, in batches of one size. Rows that tie are alike in them, so their order is no
/// matter.
pub fn by_content(batches: Vec<Held>, names: &[String], limits: Limits) -> Result<Vec<Held>, Error> {
    let keys = |batch: &RecordBatch| {
        Ok(key_hashes(&select(batch, names)?).into_iter().map(|hash| hash.0 >> (u128::BITS - KEY_BITS)).collect())
    };
    sort(batches, keys, std::iter::repeat(BATCH_ROWS), limits)
}

/// What a shuffle orders the item at this place by.
pub fn draw(at: u64, seed: u64) -> u64 {
    xxh3_64_with_seed(&at.to_le_bytes(), seed)
}

pub fn shuffled<T>(items: impl IntoIterator<Item = T>, seed: u64) -> Vec<T> {
    let draws = (0_u64..).map(|at| draw(at, seed));
    let mut drawn: Vec<(u64, T)> = draws.zip(items).collect();
    drawn.sort_unstable_by_key(|(draw, _)| *draw);
    drawn.into_iter().map(|(_, item)| item).collect()
}

/// At most `most`, evenly spaced. Of rows in the order of their content that is a fair sample, which the first few
/// would not be: copies of a row lie together.
pub fn spaced(places: impl Iterator<Item = Place> + Clone, most: usize) -> Vec<Place> {
    let all = places.clone().count();
    let (mut kept, mut owed) = (Vec::new(), all / 2);
    places.for_each(|place| {
        owed += most.min(all);
        if owed >= all {
            owed -= all;
            kept.push(place);
        }
    });
    kept
}

/// Which rows are of the positive class.
pub fn positives(label: &str, batch: &Held) -> Result<BooleanBuffer, Error> {
    let labels = held_numbers(batch, label)?;
    Ok(BooleanBuffer::collect_bool(labels.len(), |row| labels[row] == 1.0))
}

/// At most `most` rows to judge predictions by. Each class has half of the room, so that a rare one is not lost,
/// which leaves `auc` as it was.
pub fn sample(recipe: &Recipe, task: Task, batches: &[Held], most: usize) -> Result<Vec<Place>, Error> {
    if task == Task::Numbers {
        return Ok(spaced(places(batches), most));
    }
    let marks = batches.par_iter().map(|batch| positives(&recipe.label, batch)).collect::<Result<Vec<_>, _>>()?;
    let of_class = |class| spaced(places(batches).filter(|(at, row)| marks[*at].value(*row) == class), most / 2);
    Ok([false, true].map(of_class).concat())
}

/// These columns of the few rows at `places`.
pub fn gather(batches: &[Held], names: &[String], places: &[Place]) -> Result<RecordBatch, Error> {
    if places.is_empty() {
        return Err(Error::Data { check: "rows", problem: "there are no rows to sample".into() });
    }
    let mut sorted = places.to_vec();
    sorted.sort_unstable();
    let by_batch: Vec<&[Place]> = sorted.chunk_by(|one, next| one.0 == next.0).collect();
    let take = |some: &&[Place]| {
        let rows = UInt32Array::from_iter_values(some.iter().map(|(_, row)| *row as u32));
        Ok(take_record_batch(&batch_of(names, select(&batches[some[0].0].only(names)?, names)?)?, &rows)?)
    };
    let taken = by_batch.par_iter().map(take).collect::<Result<Vec<_>, Error>>()?;
    let among_taken = |place: &Place| {
        let at = by_batch.partition_point(|some| some[0].0 < place.0);
        (at, by_batch[at].partition_point(|other| other < place))
    };
    Ok(interleave_record_batch(&Vec::from_iter(&taken), &Vec::from_iter(places.iter().map(among_taken)))?)
}

/// Every column may be null, so that batches have one schema whichever rows they hold.
pub fn batch_of(names: &[String], columns: impl IntoIterator<Item = ArrayRef>) -> Result<RecordBatch, Error> {
    Ok(RecordBatch::try_from_iter_with_nullable(names.iter().zip(columns).map(|(name, array)| (name, array, true)))?)
}
