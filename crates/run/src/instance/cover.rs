//! `cover`: the few keys that bring in each category, a missing value and both extremes of every column.
//!
//! Invariant: each is the first key by hash that has the trait. A sample that has the trait therefore has that key
//! already, and covered samples nest as plain ones do.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use tidegate_core::{Column, Type, Zone};

use super::cut::{ALWAYS, Table};
use super::words::{NONE, Words};
use crate::Result;
use crate::intake::moments;

/// A column with more values than this holds names or measures, not categories.
const MOST_CATEGORIES: usize = 200;

/// `ids` are the columns that lead to the sampled keys, whose values are no categories.
pub(super) fn keys(table: &Table, ranks: &Words, ids: &[&str]) -> Result<BTreeSet<u64>> {
    let (ranks, mut keys) = (&ranks.first(table.live), BTreeSet::new());
    for column in &table.ledger.columns {
        let values = table.hashes(std::slice::from_ref(column))?;
        let mut missing = None;
        values.each_with(ranks, |value, rank| {
            if value == NONE {
                missing = Some(rank.min(missing.unwrap_or(NONE)));
            }
        })?;
        keys.extend(missing);
        if ids.contains(&column.name.as_str()) || table.ledger.notes.key == [column.name.as_str()] {
            continue;
        }
        if matches!(column.kind, Type::Text | Type::Bool | Type::Int) && is_categorical(&values.first(table.live))? {
            let mut least = BTreeMap::new();
            values.each_with(ranks, |value, rank| {
                if value != NONE && rank != NONE {
                    least.entry(value).and_modify(|least| *least = rank.min(*least)).or_insert(rank);
                }
            })?;
            keys.extend(least.into_values());
        }
        if column.kind.is_number() || column.kind.is_time() {
            keys.extend(extremes(table, column, ranks)?);
        }
    }
    Ok(keys)
}

fn is_categorical(values: &Words) -> Result<bool> {
    let (most, mut seen) = (MOST_CATEGORIES.min(values.rows() / 2), foldhash::HashSet::default());
    for chunk in values.read() {
        if !chunk?.iter().all(|value| !seen.insert(*value) || seen.len() <= most) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn extremes(table: &Table, column: &Column, ranks: &Words) -> Result<Vec<u64>> {
    let numbers = |batch: RecordBatch| {
        let array = batch.column(0);
        if column.kind.is_time() {
            return Ok(moments(array, Zone::UTC)?
                .iter()
                .map(|time| time.map_or(f64::NAN, |time| time as f64).to_bits())
                .collect());
        }
        let floats = arrow::compute::cast(array, &Type::Float.arrow())?;
        Ok(floats.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN).to_bits()).collect())
    };
    let mut ends: [Option<(f64, u64)>; 2] = [None; 2];
    table.read(std::slice::from_ref(column), numbers)?.each_with(ranks, |bits, rank| {
        let number = f64::from_bits(bits);
        for (end, number) in ends.iter_mut().zip([number, -number]).filter(|_| !number.is_nan() && rank < ALWAYS) {
            if end.is_none_or(|(best, first)| number.total_cmp(&best).then(rank.cmp(&first)).is_lt()) {
                *end = Some((number, rank));
            }
        }
    })?;
    Ok(ends.into_iter().flatten().map(|(_, rank)| rank).collect())
}
