//! Orders, samples and gathers rows.
//!
//! Invariant: every choice follows from the rows' content and a seed, by hashes that no upgrade changes.

use arrow::array::{Array, ArrayRef, RecordBatch, UInt64Array};
use arrow::compute::{concat, interleave, take};
use arrow::datatypes::DataType;
use rayon::prelude::*;
use tidegate_profile::fingerprint::key_hashes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::columns::{numbers, rows, select};
use crate::{Error, Recipe, Task};

/// Few enough that a batch's terms stay in the processor's cache.
pub const BATCH_ROWS: usize = 2048;

/// A batch, and a row of it.
pub type Place = (usize, usize);

/// Slices of at most [`BATCH_ROWS`] rows, of which none is empty.
pub fn slices(batch: &RecordBatch) -> impl Iterator<Item = RecordBatch> {
    let rows = batch.num_rows();
    (0..rows).step_by(BATCH_ROWS).map(move |start| batch.slice(start, BATCH_ROWS.min(rows - start)))
}

pub fn places(batches: &[RecordBatch]) -> impl Iterator<Item = Place> + Clone {
    batches.iter().enumerate().flat_map(|(at, batch)| (0..batch.num_rows()).map(move |row| (at, row)))
}

/// The places of the rows by the hash of these columns. Rows that tie are alike in them, so their order is no matter.
pub fn by_content(batches: &[RecordBatch], names: &[String]) -> Result<Vec<Place>, Error> {
    // Sorting is quickest on one word: 88 bits of the hash, which still never collide, above 40 that count the row.
    const COUNT: u128 = (1 << 40) - 1;
    const BUCKETS: usize = 256;
    let width = batches.iter().map(RecordBatch::num_rows).max().unwrap_or(0).next_power_of_two().trailing_zeros();
    let of_batch = |(at, batch): (usize, &RecordBatch)| {
        let hashes = key_hashes(&select(batch, names)?).into_iter().enumerate();
        Ok(hashes.map(|(row, hash)| hash.0 & !COUNT | (at << width | row) as u128).collect())
    };
    let words: Vec<Vec<u128>> = batches.par_iter().enumerate().map(of_batch).collect::<Result<_, Error>>()?;
    let room = words.iter().map(Vec::len).sum::<usize>() / BUCKETS * 9 / 8;
    let mut buckets: Vec<Vec<u128>> = (0..BUCKETS).map(|_| Vec::with_capacity(room)).collect();
    words.into_iter().flatten().for_each(|word| buckets[(word >> 120) as usize].push(word));
    buckets.par_iter_mut().for_each(|bucket| bucket.sort_unstable());
    let mut places = Vec::with_capacity(room * BUCKETS);
    for bucket in buckets {
        let counts = bucket.into_iter().map(|word| (word & COUNT) as usize);
        places.extend(counts.map(|count| (count >> width, count & ((1 << width) - 1))));
    }
    Ok(places)
}

pub fn shuffled<T>(items: impl IntoIterator<Item = T>, seed: u64) -> Vec<T> {
    let draws = (0_u64..).map(|at| xxh3_64_with_seed(&at.to_le_bytes(), seed));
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

/// Says whether the row at a place is of the positive class.
pub fn is_positive(label: &str, batches: &[RecordBatch]) -> Result<impl Fn(&Place) -> bool, Error> {
    let of_batch = |batch| Ok(numbers(batch, label)?.iter().map(|label| *label == 1.0).collect());
    let labels: Vec<Vec<bool>> = batches.par_iter().map(of_batch).collect::<Result<_, Error>>()?;
    Ok(move |(at, row): &Place| labels[*at][*row])
}

/// At most `most` rows to judge predictions by. Each class has half of the room, so that a rare one is not lost,
/// which leaves `auc` as it was.
pub fn sample(
    recipe: &Recipe,
    task: Task,
    batches: &[RecordBatch],
    places: impl Iterator<Item = Place> + Clone,
    most: usize,
) -> Result<Vec<Place>, Error> {
    if task == Task::Numbers {
        return Ok(spaced(places, most));
    }
    let is_positive = is_positive(&recipe.label, batches)?;
    Ok([false, true].map(|class| spaced(places.clone().filter(|place| is_positive(place) == class), most / 2)).concat())
}

/// These columns of the rows at `places`, in batches of `size` rows.
pub fn gather(
    batches: &[RecordBatch],
    names: &[String],
    places: &[Place],
    size: usize,
) -> Result<Vec<RecordBatch>, Error> {
    let arrays: Vec<Vec<ArrayRef>> = batches.iter().map(|batch| select(batch, names)).collect::<Result<_, _>>()?;
    let mut starts = vec![0];
    batches.iter().for_each(|batch| starts.push(starts[starts.len() - 1] + batch.num_rows()));
    let number = |(at, row): &Place| (starts[*at] + row) as u64;
    let numbers: Vec<UInt64Array> =
        places.par_chunks(size).map(|some| UInt64Array::from_iter_values(some.iter().map(number))).collect();
    let takes_most = places.len() as u64 > rows(batches) / 2;

    // The reads are scattered, and taking one column at a time keeps more of them in the cache.
    let mut columns: Vec<Vec<ArrayRef>> = Vec::new();
    for index in 0..names.len() {
        let pieces: Vec<&dyn Array> = arrays.iter().map(|columns| columns[index].as_ref()).collect();
        // They are quicker still from one array, but a whole column of text may not fit in one.
        let is_fixed = |piece: &&dyn Array| piece.data_type().is_primitive() || *piece.data_type() == DataType::Boolean;
        columns.push(if takes_most && pieces.iter().all(is_fixed) {
            let whole = concat(&pieces)?;
            numbers.par_iter().map(|some| take(&whole, some, None)).collect::<Result<_, _>>()?
        } else {
            places.par_chunks(size).map(|some| interleave(&pieces, some)).collect::<Result<_, _>>()?
        });
    }
    (0..places.len().div_ceil(size)).map(|at| batch_of(names, columns.iter().map(|all| all[at].clone()))).collect()
}

/// The same as one batch, for a sample.
pub fn gather_one(batches: &[RecordBatch], names: &[String], places: &[Place]) -> Result<RecordBatch, Error> {
    let none = || Error::Data { check: "rows", problem: "there are no rows to sample".into() };
    gather(batches, names, places, usize::MAX)?.pop().ok_or_else(none)
}

/// Every column may be null, so that batches have one schema whichever rows they hold.
pub fn batch_of(names: &[String], columns: impl IntoIterator<Item = ArrayRef>) -> Result<RecordBatch, Error> {
    Ok(RecordBatch::try_from_iter_with_nullable(names.iter().zip(columns).map(|(name, array)| (name, array, true)))?)
}
