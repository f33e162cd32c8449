//! Reads the columns that a recipe names, and says why they cannot make a model.
//!
//! Invariant: a message counts rows and never quotes a cell, which may be personal.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::buffer::ScalarBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use rayon::prelude::*;
use tidegate_core::Type;
use tidegate_core::learning::Algorithm;
use tidegate_core::words::{counted, number, suggest};
use tidegate_overflow::{Held, total_rows};

use crate::{Error, Recipe, Task};

/// Sums of squares of numbers within this do not overflow.
pub const FARTHEST: f64 = 1e100;

/// Looks at every row, so that the verdict does not depend on the side that a bad one falls on.
pub fn check(recipe: &Recipe, batches: &[Held]) -> Result<Task, Error> {
    let Some(first) = batches.first().filter(|_| rows(batches) > 0) else {
        return Err(Error::Data { check: "rows", problem: "there are no rows to train on".into() });
    };
    let first = &shape(first);
    for name in &recipe.inputs {
        match kind(first, name)? {
            Type::Float => {
                refuse("inputs", batches, name, f64::is_infinite, "infinite", "make those values null or finite")?;
            }
            Type::Int | Type::Decimal(..) | Type::Bool | Type::Text => {}
            _ if recipe.algorithm.is_none() => {}
            other => {
                let example = format!(", such as `extract(month from {name})`");
                return Err(Error::Settings(format!(
                    "`{name}` is {other}, and an input must be a number, bool or text; make one from it in a step{}",
                    if other.is_time() { &example } else { "" }
                )));
            }
        }
    }

    let task = match recipe.algorithm {
        Some(Algorithm::Logistic { .. }) => Task::Classes,
        Some(Algorithm::Linear { .. }) => Task::Numbers,
        _ if is_numeric(&kind(first, &recipe.label)?) && count(batches, &recipe.label, is_no_class)? > 0 => {
            Task::Numbers
        }
        _ => Task::Classes,
    };
    check_label(&recipe.label, task, batches)?;
    if task == Task::Numbers && recipe.resample.is_some() {
        let label = &recipe.label;
        return Err(Error::Settings(format!(
            "`resample` balances two classes, but `{label}` is predicted as a number"
        )));
    }
    if let Some(name) = &recipe.weight {
        let is_bad = |value: f64| !(value >= 0.0 && value.is_finite());
        refuse("weight", batches, name, is_bad, "missing, negative or infinite", "a weight is 0 or more")?;
    }
    Ok(task)
}

pub fn check_label(label: &str, task: Task, batches: &[Held]) -> Result<(), Error> {
    let make_one = |test| {
        format!("a label of classes is a bool, or 0 and 1, so make one in a step, as in `{label} {test} as label`")
    };
    for batch in batches {
        let batch = &only(batch, label)?;
        let kind = kind(batch, label)?;
        if !is_numeric(&kind) && !is_blank(column(batch, label)?) {
            let remedy = if task == Task::Classes { make_one("= 'yes'") } else { "cast it to a number".into() };
            return Err(Error::Data { check: "label", problem: format!("`{label}` is {kind}; {remedy}") });
        }
    }
    refuse("label", batches, label, f64::is_nan, "missing", "mend the labels, or remove those rows with `drop`")?;
    match task {
        Task::Classes => refuse("label", batches, label, is_no_class, "neither 0 nor 1", &make_one("> 0")),
        Task::Numbers => {
            let is_huge = |value: f64| value.abs() > FARTHEST;
            refuse("label", batches, label, is_huge, "infinite or beyond 1e100", "mend the labels")
        }
    }
}

/// A side must have rows. Its labels must differ too, except among the test rows of a model of numbers.
pub fn check_side(label: &str, task: Task, batches: &[Held], side: &str) -> Result<(), Error> {
    let mut first = None;
    for batch in batches {
        if held_numbers(batch, label)?.iter().any(|value| value != first.get_or_insert(*value)) {
            return Ok(());
        }
    }
    let these = counted(rows(batches), &format!("{side} row"));
    let found = match (first, task) {
        (None, _) => format!("the split leaves no {side} rows"),
        (_, Task::Classes) => format!("`{label}` has only one class in the {these}, and both sides need both"),
        (_, Task::Numbers) if side == "train" => format!("`{label}` has only one value in the {these}"),
        (_, Task::Numbers) => return Ok(()),
    };
    Err(Error::Data { check: "split", problem: format!("{found}; look at the labels, add rows or change `split`") })
}

pub fn check_weights(recipe: &Recipe, task: Task, train: &[Held]) -> Result<(), Error> {
    let Some(name) = &recipe.weight else { return Ok(()) };
    let mut totals = [0.0; 2];
    for batch in train {
        for (weight, label) in held_numbers(batch, name)?.iter().zip(&held_numbers(batch, &recipe.label)?) {
            totals[usize::from(*label == 1.0)] += weight;
        }
    }
    let problem = if totals == [0.0; 2] {
        format!("`{name}` is 0 in every train row")
    } else if task == Task::Classes && totals.contains(&0.0) {
        format!("`{name}` is 0 in every train row of one class")
    } else if totals.iter().any(|total| *total > 1e200) {
        format!("`{name}` is too large to add up; divide it by a constant")
    } else {
        return Ok(());
    };
    Err(Error::Data { check: "weight", problem })
}

fn is_no_class(value: f64) -> bool {
    value != 0.0 && value != 1.0
}

fn count(batches: &[Held], name: &str, is_bad: impl Fn(f64) -> bool + Sync) -> Result<u64, Error> {
    batches
        .par_iter()
        .map(|batch| Ok(held_numbers(batch, name)?.iter().filter(|value| is_bad(**value)).count() as u64))
        .sum()
}

fn refuse(
    check: &'static str,
    batches: &[Held],
    name: &str,
    is_bad: impl Fn(f64) -> bool + Sync,
    what: &str,
    remedy: &str,
) -> Result<(), Error> {
    match count(batches, name, is_bad)? {
        0 => Ok(()),
        bad => {
            let (bad, all) = (number(bad), counted(rows(batches), "row"));
            Err(Error::Data { check, problem: format!("`{name}` is {what} in {bad} of {all}; {remedy}") })
        }
    }
}

pub fn rows(batches: &[Held]) -> u64 {
    total_rows(batches) as u64
}

/// Its columns, with no rows.
pub fn shape(batch: &Held) -> RecordBatch {
    RecordBatch::new_empty(batch.schema().clone())
}

/// A batch with just this column.
pub fn only(batch: &Held, name: &str) -> Result<RecordBatch, Error> {
    // Without it, the other columns are there for the message to suggest.
    Ok(if batch.schema().column_with_name(name).is_some() { batch.only(&[name])? } else { shape(batch) })
}

pub fn held_numbers(batch: &Held, name: &str) -> Result<ScalarBuffer<f64>, Error> {
    numbers(&only(batch, name)?, name)
}

pub fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a ArrayRef, Error> {
    batch.column_by_name(name).ok_or_else(|| {
        let hint = suggest(name, batch.schema_ref().fields().iter().map(|field| field.name().as_str()));
        Error::Settings(format!(
            "there is no column `{name}`{}",
            hint.map_or(String::new(), |hint| format!("; {hint}"))
        ))
    })
}

pub fn kind(batch: &RecordBatch, name: &str) -> Result<Type, Error> {
    let found = column(batch, name)?.data_type();
    Type::of(found).ok_or_else(|| Error::Settings(format!("`{name}` is {found}, which a table cannot hold")))
}

/// A column of numbers or bools, with NaN for a blank.
pub fn numbers(batch: &RecordBatch, name: &str) -> Result<ScalarBuffer<f64>, Error> {
    let (array, kind) = (column(batch, name)?, kind(batch, name)?);
    if is_blank(array) {
        return Ok(vec![f64::NAN; array.len()].into());
    }
    // Arrow's casts of these two are several times slower.
    if let Some(bools) = array.as_boolean_opt().filter(|bools| bools.null_count() == 0) {
        return Ok((0..bools.len()).map(|row| f64::from(bools.values().value(row))).collect());
    }
    if let Some(ints) = array.as_primitive_opt::<Int64Type>().filter(|ints| ints.null_count() == 0) {
        return Ok(ints.values().iter().map(|value| *value as f64).collect());
    }
    let floats = cast(array, &DataType::Float64).ok().filter(|_| is_numeric(&kind));
    let floats = floats.ok_or_else(|| Error::Settings(format!("`{name}` is {kind}, but must be a number")))?;
    let values = floats.as_primitive::<Float64Type>().values();
    let Some(nulls) = floats.nulls().filter(|nulls| nulls.null_count() > 0) else { return Ok(values.clone()) };
    let mut values = values.to_vec();
    (!nulls.inner()).set_indices().for_each(|row| values[row] = f64::NAN);
    Ok(values.into())
}

pub fn texts(batch: &RecordBatch, name: &str) -> Result<StringArray, Error> {
    let (array, kind) = (column(batch, name)?, kind(batch, name)?);
    if is_blank(array) {
        return Ok(StringArray::new_null(array.len()));
    }
    if kind != Type::Text {
        return Err(Error::Settings(format!("`{name}` is {kind}, but the model takes it as text")));
    }
    Ok(cast(array, &DataType::Utf8)?.as_string().clone())
}

pub fn select(batch: &RecordBatch, names: &[String]) -> Result<Vec<ArrayRef>, Error> {
    names.iter().map(|name| column(batch, name).cloned()).collect()
}

/// A column with no value at all may have any type.
pub fn is_blank(array: &ArrayRef) -> bool {
    array.logical_null_count() == array.len()
}

pub fn is_numeric(kind: &Type) -> bool {
    kind.is_number() || *kind == Type::Bool
}
