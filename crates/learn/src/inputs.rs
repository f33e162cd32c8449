//! Turns raw columns into what a model reads: the terms that it weighs, or the cells that its trees ask about.
//!
//! Invariant: it learns from train rows alone, and then encodes any row, with blanks and new categories too.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use arrow::array::RecordBatch;
use foldhash::HashMap;
use hessboost::data::FeatureType;
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tidegate_core::words::number;
use tidegate_core::{Memory, Type};
use tidegate_overflow::{Held, Sorter};

use crate::Error;
use crate::columns::{FARTHEST, held_numbers, kind, numbers, only, rows, shape, texts};

const MOST_CATEGORIES: usize = 128;
/// Batches.
const COUNTED_AT_ONCE: usize = 32;

/// Trees work in 32-bit floats, and need room beyond the last value for a bound.
const FARTHEST_CELL: f64 = 1e37;

/// Training takes memory as the square of the number of weights.
const MOST_WEIGHTS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs(Vec<Input>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Input {
    /// A blank counts as the mean. If any train row was blank, a second weight marks those that are.
    Number { name: String, scale: Scale, blanks: bool },
    /// One weight for each value, of which a blank may be one, and a last for all the rest.
    Category { name: String, values: Vec<Option<String>> },
}

/// Takes a column of numbers to mean 0 and standard deviation 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scale {
    mean: f64,
    deviation: f64,
}

/// One term for every row of a batch. `at` is the place of its first weight.
pub enum Term {
    /// Each row multiplies one weight.
    Number { at: usize, values: Vec<f64> },
    /// Each row picks one of several weights.
    Choice { at: usize, picks: Vec<u16> },
}

impl Inputs {
    pub fn learn(names: &[String], train: &[Held], memory: &Memory) -> Result<Self, Error> {
        let learn = |name: &String| match train.first().map(|batch| kind(&shape(batch), name)).transpose()? {
            Some(Type::Text) => learn_category(name, train, memory),
            _ => Scale::learn(name, train).map(|(scale, blanks)| Input::Number { name: name.clone(), scale, blanks }),
        };
        Ok(Self(names.par_iter().map(learn).collect::<Result<_, _>>()?))
    }

    pub fn check_width(&self) -> Result<(), Error> {
        if self.width() > MOST_WEIGHTS {
            let (width, most) = (number(self.width() as u64), number(MOST_WEIGHTS as u64));
            return Err(Error::Settings(format!(
                "the inputs and their categories need {width} weights, and the limit is {most}; use fewer `inputs`"
            )));
        }
        Ok(())
    }

    /// The number of weights, with the intercept.
    pub fn width(&self) -> usize {
        1 + self.0.iter().map(Input::width).sum::<usize>()
    }

    /// What [`Self::encode`] makes of one row.
    pub fn row_bytes(&self) -> usize {
        let of = |input: &Input| if matches!(input, Input::Number { .. }) { 8 * input.width() } else { 2 };
        8 + self.0.iter().map(of).sum::<usize>()
    }

    /// The terms in the order of their weights, from the intercept's.
    pub fn encode(&self, batch: &RecordBatch) -> Result<Vec<Term>, Error> {
        let mut terms = vec![Term::Number { at: 0, values: vec![1.0; batch.num_rows()] }];
        let mut at = 1;
        for input in &self.0 {
            match input {
                Input::Number { name, scale, blanks } => {
                    let values = numbers(batch, name)?;
                    terms.push(Term::Number { at, values: values.iter().map(|value| scale.apply(*value)).collect() });
                    if *blanks {
                        let values = values.iter().map(|value| f64::from(value.is_nan())).collect();
                        terms.push(Term::Number { at: at + 1, values });
                    }
                }
                Input::Category { name, values } => terms.push(Term::Choice { at, picks: picks(batch, name, values)? }),
            }
            at += input.width();
        }
        Ok(terms)
    }

    pub fn types(&self) -> Vec<FeatureType> {
        let of = |input: &Input| match input {
            Input::Number { .. } => FeatureType::Numerical,
            Input::Category { .. } => FeatureType::Categorical,
        };
        self.0.iter().map(of).collect()
    }

    /// Row by row, one cell for each input. Numbers are not scaled, since one wild value would crowd the rest together.
    pub fn cells(&self, batch: &RecordBatch) -> Result<Vec<f32>, Error> {
        let mut cells = vec![0.0; batch.num_rows() * self.0.len()];
        for (at, input) in self.0.iter().enumerate() {
            let column = cells.iter_mut().skip(at).step_by(self.0.len());
            match input {
                Input::Number { name, .. } => {
                    // Adding 0 makes the two zeros one, as the order of the rows takes them to be.
                    let narrow = |value: f64| value.clamp(-FARTHEST_CELL, FARTHEST_CELL) as f32 + 0.0;
                    column.zip(&numbers(batch, name)?).for_each(|(cell, value)| *cell = narrow(*value));
                }
                Input::Category { name, values } => {
                    column.zip(picks(batch, name, values)?).for_each(|(cell, pick)| *cell = pick.into());
                }
            }
        }
        Ok(cells)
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

impl Scale {
    /// Also says whether any row is blank.
    pub fn learn(name: &str, train: &[Held]) -> Result<(Self, bool), Error> {
        let parts: Vec<Spread> =
            train.par_iter().map(|batch| Ok(Spread::of(&held_numbers(batch, name)?))).collect::<Result<_, Error>>()?;
        let total = |of: &dyn Fn(&Spread) -> f64| parts.iter().map(of).sum::<f64>();
        let (rows, known) = (rows(train) as f64, total(&|part| part.known));
        let least = parts.iter().map(|part| part.least).fold(f64::INFINITY, f64::min);
        let most = parts.iter().map(|part| part.most).fold(f64::NEG_INFINITY, f64::max);
        // Rounding would give a constant a tiny spread, which scaling would then blow up.
        if least >= most {
            return Ok((Self { mean: if known > 0.0 { least + 0.0 } else { 0.0 }, deviation: 1.0 }, known < rows));
        }
        let unit = parts.iter().map(|part| part.unit).fold(0.0, f64::max);
        let mean = total(&|part| part.known * part.mean * (part.unit / unit)) / known;
        let squares = total(&|part| {
            let (ratio, gap) = (part.unit / unit, part.mean * (part.unit / unit) - mean);
            part.squares * ratio * ratio + part.known * gap * gap
        });
        let deviation = ((squares / rows).sqrt() * unit).clamp(f64::MIN_POSITIVE, f64::MAX);
        Ok((Self { mean: mean * unit, deviation }, known < rows))
    }

    /// A blank counts as the mean.
    pub fn apply(self, value: f64) -> f64 {
        if value.is_nan() { 0.0 } else { ((value - self.mean) / self.deviation).clamp(-FARTHEST, FARTHEST) }
    }

    pub fn undo(self, scaled: f64) -> f64 {
        self.mean + scaled * self.deviation
    }
}

/// The numbers of one batch. `mean` and `squares` are in units of the largest, in which no square overflows.
struct Spread {
    known: f64,
    least: f64,
    most: f64,
    unit: f64,
    mean: f64,
    squares: f64,
}

impl Spread {
    fn of(values: &[f64]) -> Self {
        let (mut least, mut most, mut known) = (f64::INFINITY, f64::NEG_INFINITY, 0_usize);
        for value in values.iter().copied() {
            least = if value < least { value } else { least };
            most = if value > most { value } else { most };
            known += usize::from(!value.is_nan());
        }
        let (known, unit) = (known as f64, (-least).max(most).max(f64::MIN_POSITIVE));
        let in_units = || values.iter().filter(|value| !value.is_nan()).map(|value| value * unit.recip());
        let mean = in_units().sum::<f64>() / known.max(1.0);
        Self { known, least, most, unit, mean, squares: in_units().map(|value| (value - mean) * (value - mean)).sum() }
    }
}

/// The commonest values. They are counted by sorting, since there may be as many as rows.
fn learn_category(name: &str, train: &[Held], memory: &Memory) -> Result<Input, Error> {
    let counts = Sorter::<(Box<[u8]>, i64)>::new(memory);
    for lot in train.chunks(COUNTED_AT_ONCE) {
        let columns = lot.iter().map(|batch| texts(&only(batch, name)?, name)).collect::<Result<Vec<_>, _>>()?;
        let mut some: HashMap<Option<&str>, i64> = HashMap::default();
        columns.iter().flatten().for_each(|value| *some.entry(value).or_default() += 1);
        // A first byte tells empty text from a blank, which is less than any text.
        let bytes = |value: Option<&str>| value.map_or(Vec::new(), |text| [&[0], text.as_bytes()].concat()).into();
        counts.add(some.into_iter().map(|(value, count)| (bytes(value), count)).collect())?;
    }
    let mut commonest = BinaryHeap::new();
    counts.finish().process_results(|counts| {
        let add = |one: (_, i64), next: (_, i64)| {
            if one.0 == next.0 { Ok((one.0, one.1 + next.1)) } else { Err((one, next)) }
        };
        for (value, count) in counts.coalesce(add) {
            commonest.push((Reverse(count), value));
            if commonest.len() > MOST_CATEGORIES {
                commonest.pop();
            }
        }
    })?;
    let text = |(_, bytes): (_, Box<[u8]>)| Some(String::from_utf8_lossy(bytes.split_first()?.1).into_owned());
    Ok(Input::Category { name: name.to_owned(), values: commonest.into_sorted_vec().into_iter().map(text).collect() })
}

/// The place of each row's value among `values`, or the place after them all.
fn picks(batch: &RecordBatch, name: &str, values: &[Option<String>]) -> Result<Vec<u16>, Error> {
    let places: HashMap<_, u16> = values.iter().map(Option::as_deref).zip(0..u16::MAX).collect();
    Ok(texts(batch, name)?.iter().map(|value| places.get(&value).copied().unwrap_or(values.len() as u16)).collect())
}
