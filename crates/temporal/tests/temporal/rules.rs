//! The rules, read one ask at a time with no regard for speed.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};
use tidegate_core::settings::Aggregate;
use tidegate_core::{Duration, Moments, Type};
use tidegate_temporal::{Group, Own, Value};

use crate::table::{Ask, Row, Table, column};

enum Cell {
    Number(Option<i64>),
    Float(Option<f64>),
}

pub fn expected(table: &Table, group: &Group, asks: &[Ask], own: Own) -> Vec<ArrayRef> {
    let seen: Vec<_> = asks.iter().map(|ask| visible(table, group, ask)).collect();
    let array = |(value, kind): (&Value, Type)| -> ArrayRef {
        let (mut numbers, mut floats) = (Vec::new(), Vec::new());
        for (ask, rows) in asks.iter().zip(&seen) {
            let (number, float) = match rows.as_ref().map(|rows| cell(table, group, value, ask, own, rows)) {
                Some(Cell::Number(number)) => (number, None),
                Some(Cell::Float(float)) => (None, float),
                None => (None, None),
            };
            numbers.push(number);
            floats.push(float);
        }
        if kind == Type::Float { Arc::new(Float64Array::from(floats)) } else { column(&kind, numbers) }
    };
    group.values.iter().zip(group.types().unwrap()).map(array).collect()
}

/// The keys with two rows of one time that differ in what a group uses.
pub fn backdated(table: &Table) -> BTreeSet<i64> {
    let says = |row: &Row| (!row.deleted).then_some((row.entity, row.number, row.float.filter(|x| !x.is_nan())));
    let clash = |a: &Row, b: &Row| a.key == b.key && a.time.is_some() && a.time == b.time && says(a) != says(b);
    table.rows.iter().filter(|a| table.rows.iter().any(|b| clash(a, b))).map(|row| row.key).collect()
}

fn known(table: &Table, row: &Row) -> Option<i64> {
    if table.has_known_at { row.known } else { row.time }
}

fn within(row: &Row, length: Option<Duration>, t: i64) -> bool {
    row.time.is_some_and(|time| time <= t && length.is_none_or(|length| t - length.0 <= time))
}

/// The entity's rows as the table stood, or none if every value is null.
fn visible(table: &Table, group: &Group, ask: &Ask) -> Option<Vec<Row>> {
    let t = ask.time?;
    let rows: Vec<&Row> = table.rows.iter().filter(|row| known(table, row).is_some_and(|known| known <= t)).collect();
    if group.max_lag.is_some() && !rows.iter().any(|row| within(row, group.max_lag, t)) {
        return None;
    }
    let stands = |row: &Row| !row.deleted && !rows.iter().any(|by| by.key == row.key && by.precedence > row.precedence);
    Some(
        rows.iter()
            .filter(|row| row.entity.is_some() && row.entity == ask.entity && stands(row))
            .map(|row| **row)
            .collect(),
    )
}

fn cell(table: &Table, group: &Group, value: &Value, ask: &Ask, own: Own, rows: &[Row]) -> Cell {
    let (t, kind) = (ask.time.unwrap(), value.input.map(|input| &group.inputs[input]));
    let Some(window) = value.window else {
        let is_own = |row: &Row| match own {
            Own::Unrelated => false,
            Own::Key => ask.key == Some(row.key),
            Own::SameTime => row.time == ask.time,
        };
        let order = |row: &Row| (row.time, known(table, row), table.key.first().map(|_| row.key), row.number);
        let floats = |a: &Row, b: &Row| match (a.float, b.float) {
            (Some(a), Some(b)) => a.total_cmp(&b),
            (a, b) => a.is_some().cmp(&b.is_some()),
        };
        let candidates = rows.iter().filter(|row| within(row, group.ttl, t) && !is_own(row));
        let latest = candidates.max_by(|a, b| order(a).cmp(&order(b)).then(floats(a, b)));
        return match kind {
            Some(Type::Float) => Cell::Float(latest.and_then(|row| row.float)),
            _ => Cell::Number(latest.and_then(|row| row.number)),
        };
    };
    let rows = rows.iter().filter(|row| within(row, Some(window.length), t) && row.time != ask.time);
    let mut values: Vec<f64> = match kind {
        None => rows.map(|_| 0.0).collect(),
        Some(Type::Float) => rows.filter_map(|row| row.float).filter(|x| !x.is_nan()).map(|x| x + 0.0).collect(),
        Some(_) => rows.filter_map(|row| row.number).map(|number| number as f64).collect(),
    };
    values.sort_by(f64::total_cmp);
    let like_input = |x: Option<f64>| match kind {
        Some(Type::Float) => Cell::Float(x),
        _ => Cell::Number(x.map(|x| x as i64)),
    };
    let moments = |unit: f64| {
        let mut moments = Moments::default();
        values.iter().for_each(|x| moments.add(x / unit));
        moments
    };
    let unit = if let Some(Type::Decimal(..)) = kind { 100.0 } else { 1.0 };
    match window.aggregate {
        Aggregate::Count => Cell::Number(Some(values.len() as i64)),
        Aggregate::CountDistinct => Cell::Number(Some(values.chunk_by(|a, b| a == b).count() as i64)),
        Aggregate::Sum => like_input(Some(moments(1.0).sum.value())),
        Aggregate::Min => like_input(values.first().copied()),
        Aggregate::Max => like_input(values.last().copied()),
        Aggregate::Avg => Cell::Float(values.first().map(|_| moments(1.0).sum.value() / unit / values.len() as f64)),
        Aggregate::Stddev => Cell::Float(moments(unit).variance(1).map(f64::sqrt)),
    }
}
