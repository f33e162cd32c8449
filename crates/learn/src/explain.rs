//! Explains any model by asking it about rows that are made from real ones.
//!
//! Invariant: the rows asked about are bounded however large the table is, and are the same every time.

use arrow::array::{ArrayRef, RecordBatch, new_null_array};
use arrow::compute::{cast, interleave};
use arrow::datatypes::DataType;
use serde::Serialize;

use crate::columns::{column, is_blank, is_numeric, kind, numbers, select};
use crate::metrics::{check_predictions, skill};
use crate::rows::{batch_of, by_content, gather, places, sample, shuffled, spaced};
use crate::{Error, Limits, Recipe, Sides};

/// The most cells in one call of [`Predict`], unless there are hundreds of inputs.
const MOST_CELLS: usize = 1 << 23;

/// The test rows that importance is measured on. Fewer rows are shuffled several times, up to about as many in all.
const TEST_ROWS: usize = 4096;
const MOST_SHUFFLES: usize = 10;

/// The train rows that a row is compared with.
const TYPICAL_ROWS: usize = 256;

/// Gives one prediction for each row of the batches, in order. They hold the inputs, and have one schema.
pub type Predict<'a> = &'a dyn Fn(&[RecordBatch]) -> Result<Vec<f64>, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reasons {
    pub prediction: f64,
    /// The mean prediction for a sample of the train rows.
    pub typical: f64,
    /// One for each input, largest in size first. They add up to `prediction - typical`.
    pub contributions: Vec<(String, f64)>,
}

/// For each input, the `auc` or `r2` that is lost on test rows when it is shuffled, greatest first.
pub fn importance(
    recipe: &Recipe,
    sides: &Sides,
    predict: Predict,
    limits: Limits,
) -> Result<Vec<(String, f64)>, Error> {
    let (test, inputs) = (&by_content(sides.test.clone(), &recipe.learned_from(), limits)?, &recipe.inputs);
    let chosen = sample(recipe, sides.task, test, TEST_ROWS)?;
    let rows = gather(test, &recipe.learned_from(), &chosen)?;
    let (labels, real) = (numbers(&rows, &recipe.label)?, select(&rows, inputs)?);

    // The sample may favour a rare class, so the shuffled values come from one that does not.
    let donors = spaced(places(test), chosen.len());
    let shuffles = (TEST_ROWS / chosen.len()).clamp(1, MOST_SHUFFLES);
    let shuffle = |seed| gather(test, inputs, &shuffled(donors.iter().copied(), seed));
    let donors: Vec<RecordBatch> = (0..shuffles as u64).map(shuffle).collect::<Result<_, _>>()?;
    let mut asked = vec![batch_of(inputs, real.clone())?];
    for input in 0..inputs.len() {
        for donor in &donors {
            let mut columns = real.clone();
            columns[input] = donor.column(input).clone();
            asked.push(batch_of(inputs, columns)?);
        }
    }

    let mut skills = Vec::new();
    for some in asked.chunks((MOST_CELLS / (chosen.len() * inputs.len().max(1))).max(1)) {
        skills.extend(ask(predict, some)?.chunks(chosen.len()).map(|part| skill(sides.task, part, &labels)));
    }
    if !skills.iter().all(|skill| skill.is_finite()) {
        let problem = format!("`{}` varies too little in the test rows to tell which inputs matter", recipe.label);
        return Err(Error::Data { check: "split", problem });
    }
    let lost = |shuffled: &[f64]| shuffled.iter().map(|skill| skills[0] - skill).sum::<f64>() / shuffles as f64;
    Ok(ranked(inputs, skills[1..].chunks(shuffles).map(lost), |loss| loss))
}

/// Why `row`, a batch of one, gets its prediction: sampled Shapley values. Each of some train rows is turned into it
/// one input at a time, in a random order, and each input is credited with the mean change that it makes.
pub fn reasons(recipe: &Recipe, sides: &Sides, row: &RecordBatch, predict: Predict) -> Result<Reasons, Error> {
    if row.num_rows() != 1 {
        return Err(Error::Settings(format!("reasons are for one row, and there are {}", row.num_rows())));
    }
    let (inputs, width) = (&recipe.inputs, recipe.inputs.len());
    let most = (MOST_CELLS / (width * (width + 1)).max(1)).clamp(8, TYPICAL_ROWS);
    let typical = typical(recipe, sides, most)?;
    // For each walk from a typical row, the step after which each input has the explained row's value.
    let walks: Vec<Vec<usize>> = (0..typical.num_rows()).map(|walk| shuffled(0..width, walk as u64)).collect();

    let mut columns = Vec::new();
    for (input, name) in inputs.iter().enumerate() {
        let source = |walk: usize, step| if step > walks[walk][input] { (1, 0) } else { (0, walk) };
        let places: Vec<_> =
            (0..walks.len()).flat_map(|walk| (0..=width).map(move |step| source(walk, step))).collect();
        let (usual, own) = alike(&typical, row, name)?;
        columns.push(interleave(&[&usual, &own], &places)?);
    }
    let predictions = ask(predict, &[batch_of(inputs, columns)?])?;

    let mean = |of: &dyn Fn(&[f64], &[usize]) -> f64| {
        predictions.chunks(width + 1).zip(&walks).map(|(path, steps)| of(path, steps)).sum::<f64>() / walks.len() as f64
    };
    let changes = (0..width).map(|input| mean(&|path, steps| path[steps[input] + 1] - path[steps[input]]));
    let contributions = ranked(inputs, changes, f64::abs);
    Ok(Reasons { prediction: predictions[width], typical: mean(&|path, _| path[0]), contributions })
}

/// The inputs of a fair sample of the train rows.
pub fn typical(recipe: &Recipe, sides: &Sides, most: usize) -> Result<RecordBatch, Error> {
    gather(&sides.train, &recipe.inputs, &spaced(places(&sides.train), most))
}

/// One column of both batches in one type, which is the train rows' unless a number would lose by it.
fn alike(typical: &RecordBatch, row: &RecordBatch, name: &str) -> Result<(ArrayRef, ArrayRef), Error> {
    let (usual, own) = (column(typical, name)?, column(row, name)?);
    let (was, is) = (kind(typical, name)?, kind(row, name)?);
    if is_blank(own) {
        Ok((usual.clone(), new_null_array(usual.data_type(), 1)))
    } else if was == is {
        Ok((usual.clone(), cast(own, usual.data_type())?))
    } else if is_numeric(&was) && is_numeric(&is) {
        Ok((cast(usual, &DataType::Float64)?, cast(own, &DataType::Float64)?))
    } else {
        Err(Error::Settings(format!("`{name}` is {is}, but the model takes it as {was}")))
    }
}

fn ask(predict: Predict, batches: &[RecordBatch]) -> Result<Vec<f64>, Error> {
    let predictions = predict(batches).map_err(Error::Predict)?;
    check_predictions(&predictions, batches.iter().map(RecordBatch::num_rows).sum())?;
    Ok(predictions)
}

fn ranked(inputs: &[String], values: impl Iterator<Item = f64>, size: fn(f64) -> f64) -> Vec<(String, f64)> {
    let mut named: Vec<(String, f64)> = inputs.iter().cloned().zip(values).collect();
    named.sort_by(|a, b| size(b.1).total_cmp(&size(a.1)));
    named
}
