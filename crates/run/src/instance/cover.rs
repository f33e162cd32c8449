//! `cover`: the few keys that bring in each category, a missing value and both extremes of every column.
//!
//! Invariant: each is the first key by hash that has the trait. A sample that has the trait therefore has that key
//! already, and covered samples nest as plain ones do.

use std::collections::BTreeSet;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use tidegate_core::{Column, Type, Zone};

use super::cut::{ALWAYS, NONE, Table, least};
use crate::Result;
use crate::intake::moments;

/// A column with more values than this holds names or measures, not categories.
const MOST_CATEGORIES: usize = 200;

/// `ids` are the columns that lead to the sampled keys, whose values are no categories.
pub(super) fn keys(table: &Table, ranks: &[u64], ids: &[&str]) -> Result<BTreeSet<u64>> {
    let (ranks, mut keys) = (&ranks[..table.live], BTreeSet::new());
    for column in &table.ledger.columns {
        let values = table.hashes(std::slice::from_ref(column))?;
        keys.extend(ranks.iter().zip(&values).filter(|(_, value)| **value == NONE).map(|(rank, _)| *rank).min());
        if ids.contains(&column.name.as_str()) || table.ledger.notes.key == [column.name.as_str()] {
            continue;
        }
        if matches!(column.kind, Type::Text | Type::Bool | Type::Int) && is_categorical(&values[..table.live]) {
            keys.extend(least(&values, ranks).into_values());
        }
        if column.kind.is_number() || column.kind.is_time() {
            keys.extend(extremes(table, column, ranks)?);
        }
    }
    Ok(keys)
}

fn is_categorical(values: &[u64]) -> bool {
    let (most, mut seen) = (MOST_CATEGORIES.min(values.len() / 2), foldhash::HashSet::default());
    values.iter().all(|value| !seen.insert(value) || seen.len() <= most)
}

fn extremes(table: &Table, column: &Column, ranks: &[u64]) -> Result<Vec<u64>> {
    let numbers = |batch: RecordBatch| {
        let array = batch.column(0);
        if column.kind.is_time() {
            return Ok(moments(array, Zone::UTC)?
                .iter()
                .map(|time| time.map_or(f64::NAN, |time| time as f64))
                .collect());
        }
        let floats = arrow::compute::cast(array, &Type::Float.arrow())?;
        Ok(floats.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect())
    };
    let numbers: Vec<f64> = table.read(std::slice::from_ref(column), numbers)?;
    let first = |sign: f64| {
        let reachable = numbers.iter().zip(ranks).filter(|(number, rank)| !number.is_nan() && **rank < ALWAYS);
        let order = |a: &(&f64, &u64), b: &(&f64, &u64)| (sign * a.0).total_cmp(&(sign * b.0)).then(a.1.cmp(b.1));
        reachable.min_by(order).map(|(_, rank)| *rank)
    };
    Ok(first(1.0).into_iter().chain(first(-1.0)).collect())
}
