//! Divides a table into train and test rows.
//!
//! Invariant: a key, a group or a moment is never on both sides, and no model's seed moves a row to the other.

use arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use arrow::compute::{cast, filter_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use foldhash::HashSet;
use rayon::prelude::*;
use tidegate_core::learning::Resample;
use tidegate_core::settings::SplitBy;
use tidegate_core::words::counted;
use tidegate_core::{Digest, Type};
use tidegate_profile::fingerprint::{key_hashes, row_hashes};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::columns::{self, column, kind, select};
use crate::rows::{BATCH_ROWS, by_content, gather, is_positive, places, shuffled};
use crate::{Error, Recipe, Task};

/// Hashing again with a seed keeps the split apart from any sample that was drawn by the same key.
const SEED: u64 = 1;

/// Both sides have all the table's columns, and at least one row.
#[derive(Clone, Debug)]
pub struct Sides {
    /// Ordered by content and cut into batches of one size, so that every sum taken over them rounds the same way
    /// however the table was stored.
    pub train: Vec<RecordBatch>,
    /// In the table's order.
    pub test: Vec<RecordBatch>,
    pub task: Task,
}

/// Checks the data and splits it. `batches` have a table's layouts and hold the columns that the recipe names. If the
/// split is by key and there is no key, they hold all the table's columns.
pub fn split(recipe: &Recipe, batches: &[RecordBatch]) -> Result<Sides, Error> {
    recipe.check()?;
    let task = columns::check(recipe, batches)?;
    let held_out = held_out(recipe, batches)?;
    let (train, test) = (side(batches, &held_out, false)?, side(batches, &held_out, true)?);
    columns::check_side(&recipe.label, task, &train, "train")?;
    columns::check_side(&recipe.label, task, &test, "test")?;
    let names: Vec<String> = batches[0].schema_ref().fields().iter().map(|field| field.name().clone()).collect();
    let train = gather(&train, &names, &by_content(&train, &recipe.learned_from())?, BATCH_ROWS)?;
    columns::check_weights(recipe, task, &train)?;
    Ok(Sides { train, test, task })
}

/// The inputs, label and weight of the train rows for one seed: resampled if asked, and shuffled.
pub fn train_rows(recipe: &Recipe, sides: &Sides, seed: u64) -> Result<Vec<RecordBatch>, Error> {
    let mut chosen = shuffled(places(&sides.train), seed);
    if let Some(resample) = recipe.resample {
        let (positive, negative): (Vec<_>, Vec<_>) =
            chosen.into_iter().partition(is_positive(&recipe.label, &sides.train)?);
        let each = match resample {
            Resample::Up => negative.len().max(positive.len()),
            Resample::Down => negative.len().min(positive.len()),
        };
        let balanced = [negative, positive].into_iter().flat_map(|class| class.into_iter().cycle().take(each));
        chosen = shuffled(balanced, !seed);
    }
    let train = gather(&sides.train, &recipe.learned_from(), &chosen, BATCH_ROWS)?;
    columns::check_weights(recipe, sides.task, &train)?;
    Ok(train)
}

/// Those of `rows` that a model made by `recipe` from `its_table` did not train on, nor on their group if it split by
/// groups. Rows are matched by key, or else by those of the recipe's columns that `rows` have. `its_table` has the
/// columns that [`split`] was given.
pub fn unseen(recipe: &Recipe, its_table: &[RecordBatch], rows: &[RecordBatch]) -> Result<Vec<RecordBatch>, Error> {
    let Some(first) = rows.first().filter(|_| columns::rows(its_table) > 0) else { return Ok(rows.to_vec()) };
    let trained = side(its_table, &held_out(recipe, its_table)?, false)?;
    let has = |name: &String| first.column_by_name(name).is_some();
    let (mut identity, mut identities) = (recipe.learned_from(), Vec::new());
    match &recipe.split.by {
        SplitBy::Key => {}
        SplitBy::Time(name) => identity.push(name.clone()),
        SplitBy::Group(names) => {
            identity.extend(names.clone());
            identities.push(names.clone());
        }
    }
    identity.retain(|name| has(name) || *name == recipe.label);
    identities.push(if !recipe.key.is_empty() && recipe.key.iter().all(has) { recipe.key.clone() } else { identity });

    let mut is_seen: Vec<Vec<bool>> = rows.iter().map(|batch| vec![false; batch.num_rows()]).collect();
    for names in identities {
        // A hash depends on the type, and a column's type may have changed since.
        let now = select(first, &names)?;
        let hashes = |batch: &RecordBatch| {
            let columns = select(batch, &names)?.into_iter().zip(&now).map(|(was, now)| cast(&was, now.data_type()));
            Ok::<_, Error>(key_hashes(&columns.collect::<Result<Vec<_>, _>>()?))
        };
        let mut seen: HashSet<Digest> = HashSet::default();
        for batch in &trained {
            seen.extend(hashes(batch)?);
        }
        for (batch, marks) in rows.iter().zip(&mut is_seen) {
            marks.iter_mut().zip(hashes(batch)?).for_each(|(mark, hash)| *mark |= seen.contains(&hash));
        }
    }
    side(rows, &is_seen, false)
}

/// The rows whose mark is `wanted`, with no empty batch.
fn side(batches: &[RecordBatch], marks: &[Vec<bool>], wanted: bool) -> Result<Vec<RecordBatch>, Error> {
    let of_batch = |(batch, marks): (&RecordBatch, &Vec<bool>)| {
        filter_record_batch(batch, &BooleanArray::new(marks.iter().map(|mark| *mark == wanted).collect(), None))
    };
    let mut kept: Vec<RecordBatch> = batches.par_iter().zip(marks).map(of_batch).collect::<Result<_, _>>()?;
    kept.retain(|batch| batch.num_rows() > 0);
    Ok(kept)
}

fn held_out(recipe: &Recipe, batches: &[RecordBatch]) -> Result<Vec<Vec<bool>>, Error> {
    let share = recipe.split.test;
    match &recipe.split.by {
        SplitBy::Key => by_hash(batches, &recipe.key, share),
        SplitBy::Group(names) => by_hash(batches, names, share),
        SplitBy::Time(name) => by_time(batches, name, share),
    }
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
