//! Reads the columns that a recipe names, and says why they cannot make a model.
//!
//! Invariant: a message counts rows and never quotes a cell, which may be personal.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use rayon::prelude::*;
use tidegate_core::Type;
use tidegate_core::words::{counted, number, suggest};

use crate::{Error, Recipe};

/// Looks at every row, so that the verdict does not depend on the side that a bad one falls on.
pub fn check(recipe: &Recipe, batches: &[RecordBatch]) -> Result<(), Error> {
    let total = rows(batches);
    let Some(first) = batches.first().filter(|_| total > 0) else {
        return Err(Error::Data { check: "rows", problem: "there are no rows to train on".into() });
    };
    let refuse = |check, name: &str, is_bad: fn(f64) -> bool, what: &str, remedy: &str| {
        let in_batch = |batch| Ok(numbers(batch, name)?.into_iter().filter(|value| is_bad(*value)).count() as u64);
        match batches.par_iter().map(in_batch).sum::<Result<u64, Error>>()? {
            0 => Ok(()),
            bad => {
                let problem = format!("`{name}` is {what} in {} of {}; {remedy}", number(bad), counted(total, "row"));
                Err(Error::Data { check, problem })
            }
        }
    };

    for name in &recipe.inputs {
        match kind(first, name)? {
            Type::Float => refuse("inputs", name, f64::is_infinite, "infinite", "make those values null or finite")?,
            Type::Int | Type::Decimal(..) | Type::Bool | Type::Text => {}
            other => {
                let example = format!(", such as `extract(month from {name})`");
                return Err(Error::Settings(format!(
                    "`{name}` is {other}, and an input must be a number, bool or text; make one from it in a step{}",
                    if other.is_time() { &example } else { "" }
                )));
            }
        }
    }

    let label = &recipe.label;
    let label_kind = kind(first, label)?;
    let make_one =
        |test| format!("a label is a bool, or 0 and 1, so make one in a step, as in `{label} {test} as label`");
    let is_blank = batches.iter().all(|batch| column(batch, label).is_ok_and(|all| all.null_count() == all.len()));
    if !is_numeric(&label_kind) && !is_blank {
        let problem = format!("`{label}` is {label_kind}; {}", make_one("= 'yes'"));
        return Err(Error::Data { check: "label", problem });
    }
    refuse("label", label, f64::is_nan, "missing", "mend the labels, or remove those rows with `drop`")?;
    refuse("label", label, |value| value != 0.0 && value != 1.0, "neither 0 nor 1", &make_one("> 0"))?;

    if let Some(name) = &recipe.weight {
        let is_bad = |value: f64| !(value >= 0.0 && value.is_finite());
        refuse("weight", name, is_bad, "missing, negative or infinite", "a weight is 0 or more")?;
    }
    Ok(())
}

/// The labels of each batch on one side of the split, which must hold both classes.
pub fn labels_of_side(recipe: &Recipe, batches: &[RecordBatch], side: &str) -> Result<Vec<Vec<bool>>, Error> {
    let of_batch = |batch| Ok(numbers(batch, &recipe.label)?.into_iter().map(|label| label == 1.0).collect());
    let labels: Vec<Vec<bool>> = batches.par_iter().map(of_batch).collect::<Result<_, Error>>()?;
    if [false, true].iter().all(|class| labels.iter().any(|batch| batch.contains(class))) {
        return Ok(labels);
    }
    let found = match rows(batches) {
        0 => format!("the split leaves no {side} rows"),
        rows => format!("`{}` has only one class in the {}", recipe.label, counted(rows, &format!("{side} row"))),
    };
    let problem = format!("{found}; both sides need both classes, so look at the labels, add rows or change `split`");
    Err(Error::Data { check: "split", problem })
}

/// How much each train row counts.
pub fn row_weights(recipe: &Recipe, train: &[RecordBatch], labels: &[Vec<bool>]) -> Result<Vec<Vec<f64>>, Error> {
    let Some(name) = &recipe.weight else {
        return Ok(train.iter().map(|batch| vec![1.0; batch.num_rows()]).collect());
    };
    let weights: Vec<Vec<f64>> = train.iter().map(|batch| numbers(batch, name)).collect::<Result<_, _>>()?;
    let mut totals = [0.0; 2];
    for (weight, label) in weights.iter().flatten().zip(labels.iter().flatten()) {
        totals[usize::from(*label)] += weight;
    }
    let problem = if totals.contains(&0.0) {
        format!("`{name}` is 0 in every train row of one class")
    } else if totals.iter().any(|total| *total > 1e200) {
        format!("`{name}` is too large to add up; divide it by a constant")
    } else {
        return Ok(weights);
    };
    Err(Error::Data { check: "weight", problem })
}

pub fn rows(batches: &[RecordBatch]) -> u64 {
    batches.iter().map(|batch| batch.num_rows() as u64).sum()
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
pub fn numbers(batch: &RecordBatch, name: &str) -> Result<Vec<f64>, Error> {
    let (array, kind) = (column(batch, name)?, kind(batch, name)?);
    if array.logical_null_count() == array.len() {
        return Ok(vec![f64::NAN; array.len()]);
    }
    let floats = cast(array, &DataType::Float64).ok().filter(|_| is_numeric(&kind));
    let floats = floats.ok_or_else(|| Error::Settings(format!("`{name}` is {kind}, but must be a number")))?;
    let mut values = floats.as_primitive::<Float64Type>().values().to_vec();
    if let Some(nulls) = floats.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| values[row] = f64::NAN);
    }
    Ok(values)
}

fn is_numeric(kind: &Type) -> bool {
    kind.is_number() || *kind == Type::Bool
}
