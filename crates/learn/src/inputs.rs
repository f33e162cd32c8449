//! Turns raw columns into the terms that a model weighs: scaled numbers, marks for blanks, and categories.
//!
//! Invariant: it learns from train rows alone, and then encodes any row, with blanks and new categories too.

use arrow::array::{AsArray, RecordBatch, StringArray};
use foldhash::HashMap;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tidegate_core::Type;
use tidegate_core::words::number;

use crate::Error;
use crate::columns::{column, kind, numbers};

const MOST_CATEGORIES: usize = 128;

/// Training takes memory as the square of the number of weights.
const MOST_WEIGHTS: usize = 4096;

/// A scaled number is held within this, so that no sum of terms overflows.
const FARTHEST: f64 = 1e100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs(Vec<Input>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Input {
    /// A blank counts as the mean. If any train row was blank, a second weight marks those that are.
    Number { name: String, mean: f64, scale: f64, blanks: bool },
    /// One weight for each value, of which a blank may be one, and a last for all the rest.
    Category { name: String, values: Vec<Option<String>> },
}

/// One term for every row of a batch. `at` is the place of its first weight.
pub enum Term {
    /// Each row multiplies one weight.
    Number { at: usize, values: Vec<f64> },
    /// Each row picks one of several weights.
    Choice { at: usize, picks: Vec<u16> },
}

impl Inputs {
    pub fn learn(names: &[String], train: &[RecordBatch]) -> Result<Self, Error> {
        let learn = |name: &String| match train.first().map(|batch| kind(batch, name)).transpose()? {
            Some(Type::Text) => learn_category(name, train),
            _ => learn_number(name, train),
        };
        let inputs = Self(names.par_iter().map(learn).collect::<Result<_, _>>()?);
        if inputs.width() > MOST_WEIGHTS {
            let (width, most) = (number(inputs.width() as u64), number(MOST_WEIGHTS as u64));
            return Err(Error::Settings(format!(
                "the inputs and their categories need {width} weights, and the limit is {most}; use fewer `inputs`"
            )));
        }
        Ok(inputs)
    }

    /// The number of weights, with the intercept.
    pub fn width(&self) -> usize {
        1 + self.0.iter().map(Input::width).sum::<usize>()
    }

    /// The terms in the order of their weights, from the intercept's.
    pub fn encode(&self, batch: &RecordBatch) -> Result<Vec<Term>, Error> {
        let mut terms = vec![Term::Number { at: 0, values: vec![1.0; batch.num_rows()] }];
        let mut at = 1;
        for input in &self.0 {
            match input {
                Input::Number { name, mean, scale, blanks } => {
                    let mut values = numbers(batch, name)?;
                    let marks = blanks.then(|| values.iter().map(|value| f64::from(value.is_nan())).collect());
                    for value in &mut values {
                        let scaled = if value.is_nan() { 0.0 } else { (*value - mean) / scale };
                        *value = scaled.clamp(-FARTHEST, FARTHEST);
                    }
                    terms.push(Term::Number { at, values });
                    terms.extend(marks.map(|values| Term::Number { at: at + 1, values }));
                }
                Input::Category { name, values } => {
                    let places: HashMap<_, u16> = values.iter().map(Option::as_deref).zip(0..u16::MAX).collect();
                    let pick = |value| places.get(&value).copied().unwrap_or(values.len() as u16);
                    terms.push(Term::Choice { at, picks: texts(batch, name)?.iter().map(pick).collect() });
                }
            }
            at += input.width();
        }
        Ok(terms)
    }
}

impl Input {
    fn width(&self) -> usize {
        match self {
            Self::Number { blanks, .. } => 1 + usize::from(*blanks),
            Self::Category { values, .. } => values.len() + 1,
        }
    }
}

fn learn_number(name: &str, train: &[RecordBatch]) -> Result<Input, Error> {
    let mut known = Vec::with_capacity(train.iter().map(RecordBatch::num_rows).sum());
    let mut rows = 0;
    for batch in train {
        known.extend(numbers(batch, name)?.into_iter().filter(|value| !value.is_nan()));
        rows += batch.num_rows();
    }
    let (name, blanks) = (name.to_owned(), known.len() < rows);
    let first = known.first().map_or(0.0, |first| first + 0.0);
    // Rounding would give a constant a tiny spread, which scaling would then blow up.
    if known.iter().all(|value| *value == first) {
        return Ok(Input::Number { name, mean: first, scale: 1.0, blanks });
    }
    // In units of the largest value, no square overflows.
    let unit = known.iter().fold(0.0, |unit, value| if value.abs() > unit { value.abs() } else { unit });
    let mean = known.iter().map(|value| value / unit).sum::<f64>() / known.len() as f64;
    let squares: f64 = known.iter().map(|value| value / unit - mean).map(|gap| gap * gap).sum();
    let scale = ((squares / rows as f64).sqrt() * unit).clamp(f64::MIN_POSITIVE, f64::MAX);
    Ok(Input::Number { name, mean: mean * unit, scale, blanks })
}

fn learn_category(name: &str, train: &[RecordBatch]) -> Result<Input, Error> {
    let mut counts: HashMap<Option<&str>, u64> = HashMap::default();
    for batch in train {
        texts(batch, name)?.iter().for_each(|value| *counts.entry(value).or_default() += 1);
    }
    let mut ranked: Vec<_> = counts.into_iter().map(|(value, count)| (std::cmp::Reverse(count), value)).collect();
    ranked.sort_unstable();
    let values = ranked.iter().take(MOST_CATEGORIES).map(|(_, value)| value.map(str::to_owned)).collect();
    Ok(Input::Category { name: name.to_owned(), values })
}

fn texts<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a StringArray, Error> {
    let (array, kind) = (column(batch, name)?, kind(batch, name)?);
    array.as_string_opt().ok_or_else(|| Error::Settings(format!("`{name}` is {kind}, but the model takes it as text")))
}
