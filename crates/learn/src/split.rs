//! Divides a table into train and test rows.
//!
//! Invariant: a key, a group or a moment is never on both sides, and no model's seed moves a row to the other.

use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch, UInt32Array, UInt64Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter_record_batch, take_record_batch};
use arrow::datatypes::UInt64Type;
use itertools::Itertools;
use rayon::prelude::*;
use tidegate_core::learning::Resample;
use tidegate_core::settings::SplitBy;
use tidegate_overflow::{Held, Holder, sort};
use tidegate_profile::fingerprint::{key_hashes, row_hashes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::columns::{self, select};
use crate::edge::{first_held, ticks};
use crate::rows::{BATCH_ROWS, batch_of, by_content, draw, positives};
use crate::{Error, Limits, Recipe, Task};

/// Hashing again with a seed keeps the split apart from any sample that was drawn by the same key.
const SEED: u64 = 1;

/// Both sides have all the table's columns, and at least one row.
#[derive(Clone, Debug)]
pub struct Sides {
    /// Ordered by content and cut into batches of one size, so that every sum taken over them rounds the same way
    /// however the table was stored.
    pub train: Vec<Held>,
    /// In the table's order.
    pub test: Vec<Held>,
    pub task: Task,
}

/// Checks the data and splits it. `batches` have a table's layouts and hold the columns that the recipe names. If the
/// split is by key and there is no key, they hold all the table's columns.
pub fn split(recipe: &Recipe, batches: Vec<Held>, limits: Limits) -> Result<Sides, Error> {
    recipe.check()?;
    let (memory, cancel) = limits;
    let (task, divide) = (columns::check(recipe, &batches)?, divider(recipe, &batches)?);
    let holders = [Holder::new(memory), Holder::new(memory)];
    let sides = |batch: Held| {
        cancel.check()?;
        let batch = batch.read()?;
        let held_out = divide(&batch)?;
        Ok((holders[0].hold(filter(&batch, !&held_out)?)?, holders[1].hold(filter(&batch, held_out)?)?))
    };
    let (mut train, mut test): (Vec<Held>, Vec<Held>) =
        batches.into_par_iter().map(sides).collect::<Result<_, Error>>()?;
    [&mut train, &mut test].into_iter().for_each(|side| side.retain(|batch| batch.rows() > 0));
    columns::check_side(&recipe.label, task, &train, "train")?;
    columns::check_side(&recipe.label, task, &test, "test")?;
    let train = by_content(train, &recipe.learned_from(), limits)?;
    columns::check_weights(recipe, task, &train)?;
    Ok(Sides { train, test, task })
}

/// The inputs, label and weight of the train rows for one seed: resampled if asked, and shuffled.
pub fn train_rows(recipe: &Recipe, sides: &Sides, seed: u64, limits: Limits) -> Result<Vec<Held>, Error> {
    let (names, mut next) = (recipe.learned_from(), 0..);
    let in_turn = |batch: &Held| Ok(Vec::from_iter((0..batch.rows() as u32).zip(&mut next)).into_iter());
    let mut train = shuffle(&sides.train, &names, in_turn, seed, limits)?;
    if let Some(resample) = recipe.resample {
        let count = |batch| Ok(positives(&recipe.label, batch)?.count_set_bits() as u64);
        let positive = train.iter().map(count).sum::<Result<u64, Error>>()?;
        let sizes = [columns::rows(&train) - positive, positive];
        let (each, mut seen) =
            (if resample == Resample::Up { sizes[0].max(sizes[1]) } else { sizes[0].min(sizes[1]) }, [0; 2]);
        // Each class is gone through, again and again if need be, until it has given `each` rows.
        let repeated = |batch: &Held| {
            let number = |class: bool| {
                seen[usize::from(class)] += 1;
                (usize::from(class), seen[usize::from(class)] - 1)
            };
            let numbered = Vec::from_iter(positives(&recipe.label, batch)?.iter().map(number));
            Ok(numbered.into_iter().zip(0..).flat_map(move |((class, first), row)| {
                (first..each).step_by(sizes[class] as usize).map(move |at| (row, class as u64 * each + at))
            }))
        };
        train = shuffle(&train, &names, repeated, !seed, limits)?;
    }
    columns::check_weights(recipe, sides.task, &train)?;
    Ok(train)
}

/// Shuffles a list of rows. For each batch in turn, `listed` gives its rows that are in the list, each with its place.
fn shuffle<I: Iterator<Item = (u32, u64)>>(
    batches: &[Held],
    names: &[String],
    mut listed: impl FnMut(&Held) -> Result<I, Error>,
    seed: u64,
    limits: Limits,
) -> Result<Vec<Held>, Error> {
    let (holder, with_draw, mut drawn) = (Holder::new(limits.0), [names, &[String::new()]].concat(), Vec::new());
    for batch in batches {
        let rows = batch_of(names, select(&batch.only(names)?, names)?)?;
        for some in &listed(batch)?.chunks(BATCH_ROWS) {
            limits.1.check()?;
            let (places, draws): (Vec<u32>, Vec<u64>) = some.map(|(row, at)| (row, draw(at, seed))).unzip();
            let mut columns = take_record_batch(&rows, &UInt32Array::from(places))?.columns().to_vec();
            columns.push(Arc::new(UInt64Array::from(draws)));
            drawn.push(holder.hold(batch_of(&with_draw, columns)?)?);
        }
    }
    let keys = |batch: &RecordBatch| {
        let draws = batch.column(names.len()).as_primitive::<UInt64Type>().values();
        Ok::<_, Error>(draws.iter().copied().map(u128::from).collect())
    };
    let (sorted, holder) = (sort(drawn, keys, std::iter::repeat(BATCH_ROWS), limits)?, Holder::new(limits.0));
    sorted.into_iter().map(|batch| Ok(holder.hold(batch.only(names)?)?)).collect()
}

pub fn filter(batch: &RecordBatch, marks: BooleanBuffer) -> Result<RecordBatch, Error> {
    Ok(filter_record_batch(batch, &BooleanArray::new(marks, None))?)
}

/// Tells which rows of one of these batches are held out.
pub fn divider<'a>(
    recipe: &'a Recipe,
    batches: &[Held],
) -> Result<impl Fn(&RecordBatch) -> Result<BooleanBuffer, Error> + Sync + use<'a>, Error> {
    let share = recipe.split.test;
    let first = if let SplitBy::Time(name) = &recipe.split.by { first_held(batches, name, share)? } else { 0 };
    Ok(move |batch: &RecordBatch| match &recipe.split.by {
        SplitBy::Key => by_hash(batch, &recipe.key, share),
        SplitBy::Group(names) => by_hash(batch, names, share),
        SplitBy::Time(name) => {
            let times = ticks(batch, name)?;
            Ok(BooleanBuffer::collect_bool(times.len(), |row| i128::from(times.value(row)) >= first))
        }
    })
}

/// Hashes the whole row if no column is named.
fn by_hash(batch: &RecordBatch, names: &[String], share: f64) -> Result<BooleanBuffer, Error> {
    let limit = (share * u64::MAX as f64) as u64;
    let hashes = if names.is_empty() { row_hashes(batch) } else { key_hashes(&select(batch, names)?) };
    Ok(BooleanBuffer::collect_bool(hashes.len(), |row| xxh3_64_with_seed(&hashes[row].0.to_le_bytes(), SEED) < limit))
}
