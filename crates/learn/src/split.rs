//! Divides a table into train and test rows.
//!
//! Invariant: a key, a group or a moment is never on both sides. Each side is ordered by content and cut into batches
//! of one size, so every sum taken over it rounds the same way however the table was stored.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{cast, interleave};
use arrow::datatypes::{DataType, Int64Type};
use rayon::prelude::*;
use tidegate_core::settings::SplitBy;
use tidegate_core::words::counted;
use tidegate_core::{Digest, Type};
use tidegate_profile::fingerprint::{key_hashes, row_hashes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::columns::{column, kind};
use crate::{Error, Recipe};

/// Hashing again with a seed keeps the split apart from any sample that was drawn by the same key.
pub const SEED: u64 = 1;

/// Few enough that a batch's terms stay in the processor's cache.
const BATCH_ROWS: usize = 2048;

/// Only the inputs, label and weight.
pub struct Sides {
    pub train: Vec<RecordBatch>,
    pub test: Vec<RecordBatch>,
}

struct Row {
    content: Digest,
    place: (usize, usize),
}

pub fn split(recipe: &Recipe, batches: &[RecordBatch]) -> Result<Sides, Error> {
    let share = recipe.split.test;
    let held_out = match &recipe.split.by {
        SplitBy::Key => by_hash(batches, &recipe.key, share)?,
        SplitBy::Group(names) => by_hash(batches, names, share)?,
        SplitBy::Time(name) => by_time(batches, name, share)?,
    };
    let names: Vec<String> = recipe.inputs.iter().chain([&recipe.label]).chain(&recipe.weight).cloned().collect();
    let used: Vec<Vec<ArrayRef>> = batches.iter().map(|batch| select(batch, &names)).collect::<Result<_, _>>()?;

    let tested = held_out.iter().flatten().filter(|held| **held).count();
    let total: usize = held_out.iter().map(Vec::len).sum();
    let (mut train, mut test) = (Vec::with_capacity(total - tested), Vec::with_capacity(tested));
    for (batch, (columns, held_out)) in used.iter().zip(held_out).enumerate() {
        for (row, (content, held)) in key_hashes(columns).into_iter().zip(held_out).enumerate() {
            if held { &mut test } else { &mut train }.push(Row { content, place: (batch, row) });
        }
    }
    Ok(Sides { train: gather(train, &names, &used)?, test: gather(test, &names, &used)? })
}

fn select(batch: &RecordBatch, names: &[String]) -> Result<Vec<ArrayRef>, Error> {
    names.iter().map(|name| column(batch, name).cloned()).collect()
}

/// Hashes the whole row if no column is named.
fn by_hash(batches: &[RecordBatch], names: &[String], share: f64) -> Result<Vec<Vec<bool>>, Error> {
    let limit = (share * u64::MAX as f64) as u64;
    let of_batch = |batch| {
        let hashes = if names.is_empty() { row_hashes(batch) } else { key_hashes(&select(batch, names)?) };
        Ok(hashes.iter().map(|hash| xxh3_64_with_seed(&hash.0.to_le_bytes(), SEED) < limit).collect())
    };
    batches.par_iter().map(of_batch).collect()
}

fn by_time(batches: &[RecordBatch], name: &str, share: f64) -> Result<Vec<Vec<bool>>, Error> {
    let mut times = Vec::new();
    for batch in batches {
        let kind = kind(batch, name)?;
        let ticks = cast(column(batch, name)?, &DataType::Int64).ok().filter(|_| kind.is_time() || kind == Type::Int);
        let wrong = || format!("`{name}` is {kind}, and a split's `time` must be a timestamp, date or int");
        times.push(ticks.ok_or_else(|| Error::Settings(wrong()))?.as_primitive::<Int64Type>().clone());
    }
    let missing: usize = times.iter().map(Array::null_count).sum();
    if missing > 0 {
        let rows = counted(missing as u64, "row");
        let problem = format!("`{name}` is missing in {rows}, and a split by time needs it in every one");
        return Err(Error::Data { check: "split", problem });
    }

    let mut all: Vec<i64> = times.iter().flat_map(|batch| batch.values()).copied().collect();
    let wanted = all.len() as f64 * (1.0 - share);
    let place = (wanted as usize).min(all.len() - 1);
    let edge = *all.select_nth_unstable(place).1;
    // The rows at the edge go together, to the side that keeps the share closer, unless that would empty the other.
    let before = all.iter().filter(|time| **time < edge).count();
    let through = all.iter().filter(|time| **time <= edge).count();
    let hold_edge = before > 0 && (through == all.len() || wanted - before as f64 <= through as f64 - wanted);
    let is_held = |time: &i64| *time > edge || (hold_edge && *time == edge);
    Ok(times.iter().map(|batch| batch.values().iter().map(is_held).collect()).collect())
}

fn gather(mut rows: Vec<Row>, names: &[String], batches: &[Vec<ArrayRef>]) -> Result<Vec<RecordBatch>, Error> {
    rows.par_sort_unstable_by_key(|row| row.content);
    let places: Vec<(usize, usize)> = rows.into_iter().map(|row| row.place).collect();
    let failed = |error| Error::Data { check: "inputs", problem: format!("the rows cannot be gathered: {error}") };
    // The reads are scattered, and taking one column at a time keeps more of them in the cache.
    let mut columns = Vec::new();
    for index in 0..names.len() {
        let pieces: Vec<&dyn Array> = batches.iter().map(|columns| columns[index].as_ref()).collect();
        let chunks = places.par_chunks(BATCH_ROWS).map(|places| interleave(&pieces, places));
        columns.push(chunks.collect::<Result<Vec<_>, _>>().map_err(failed)?);
    }
    let batch = |at: usize| RecordBatch::try_from_iter(names.iter().zip(columns.iter().map(|all| all[at].clone())));
    (0..places.len().div_ceil(BATCH_ROWS)).map(batch).collect::<Result<_, _>>().map_err(failed)
}
