//! Finds inputs that alone all but predict the label, which usually means that they were made from it.
//!
//! An input's values are put in cells, and each row is predicted by the mean label of the other half of the sample in
//! its cell. Invariant: no row predicts itself, so an id scores no better than chance. A sentence quotes no cell.

use arrow::array::RecordBatch;
use foldhash::HashMap;
use rayon::prelude::*;
use tidegate_core::Type;

use crate::columns::{is_numeric, kind, numbers, texts};
use crate::metrics::skill;
use crate::rows::{gather, sample};
use crate::{Error, Recipe, Sides, Task};

const SAMPLE: usize = 8192;

/// With fewer rows than this, in all or in one class, luck looks like a leak.
const FEWEST_ROWS: usize = 10;

/// A text value in fewer rows than this is taken for an id, whose rows may be copies of one another.
const FEWEST_IN_CATEGORY: usize = 5;

/// One sentence for each input that leaks, judged on a sample of the train rows.
pub fn leaks(recipe: &Recipe, sides: &Sides) -> Result<Vec<String>, Error> {
    let chosen = sample(recipe, sides.task, &sides.train, SAMPLE)?;
    let rows = gather(&sides.train, &recipe.learned_from(), &chosen)?;
    let labels = numbers(&rows, &recipe.label)?;
    let positives = labels.iter().filter(|label| **label == 1.0).count();
    let (labels, fewest, metric, least) = match sides.task {
        Task::Classes => (labels.to_vec(), positives.min(labels.len() - positives), "auc", 0.98),
        // Ranks keep a long tail from hiding a leak.
        Task::Numbers => (ranks(&labels), labels.len(), "r2 of ranks", 0.95),
    };
    if fewest < FEWEST_ROWS {
        return Ok(Vec::new());
    }
    let judge = |name: &String| {
        let Some(cells) = cells(&rows, name)? else { return Ok(None) };
        let score = skill(sides.task, &predict_by_cell(&cells, &labels), &labels);
        Ok((score >= least).then(|| {
            format!(
                "`{name}` alone all but predicts `{}` ({metric} {score:.3}); if it is known only after the outcome, \
                 take it out of `inputs`",
                recipe.label
            )
        }))
    };
    recipe.inputs.par_iter().filter_map(|name| judge(name).transpose()).collect()
}

/// A cell for each row, numbered up to the number of rows.
fn cells(rows: &RecordBatch, name: &str) -> Result<Option<Vec<usize>>, Error> {
    Ok(match kind(rows, name)? {
        Type::Text => {
            let values = texts(rows, name)?;
            let mut seen: HashMap<Option<&str>, (usize, usize)> = HashMap::default();
            values.iter().enumerate().for_each(|(row, value)| seen.entry(value).or_insert((row + 1, 0)).1 += 1);
            let cell = |(cell, count)| if count < FEWEST_IN_CATEGORY { 0 } else { cell };
            Some(values.iter().map(|value| cell(seen[&value])).collect())
        }
        kind if is_numeric(&kind) => Some(ranges(&numbers(rows, name)?)),
        _ => None,
    })
}

/// Blanks have cell 0, a common value has its own, and other values share one with their neighbours.
fn ranges(values: &[f64]) -> Vec<usize> {
    let size = values.len().isqrt();
    let (mut cells, mut cell, mut filled) = (vec![0; values.len()], 0, size);
    for tied in ascending(values).chunk_by(|a, b| a.0 == b.0) {
        if filled >= size || tied.len() >= size {
            (cell, filled) = (cell + 1, 0);
        }
        filled += tied.len();
        tied.iter().for_each(|(_, row)| cells[*row] = cell);
    }
    cells
}

fn ranks(values: &[f64]) -> Vec<f64> {
    let (mut ranks, mut below) = (vec![0.0; values.len()], 0);
    for tied in ascending(values).chunk_by(|a, b| a.0 == b.0) {
        tied.iter().for_each(|(_, row)| ranks[*row] = below as f64 + tied.len() as f64 / 2.0);
        below += tied.len();
    }
    ranks
}

/// The values that are not blank, each with its row.
fn ascending(values: &[f64]) -> Vec<(f64, usize)> {
    let mut known: Vec<(f64, usize)> = values.iter().copied().zip(0..).filter(|(value, _)| !value.is_nan()).collect();
    known.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    known
}

fn predict_by_cell(cells: &[usize], labels: &[f64]) -> Vec<f64> {
    let overall = labels.iter().sum::<f64>() / labels.len() as f64;
    // The rows of each cell go to the two halves in turn.
    let mut halves = vec![[(0.0, 0); 2]; labels.len() + 1];
    let mut others = Vec::with_capacity(labels.len());
    for (cell, label) in cells.iter().zip(labels) {
        let pair = &mut halves[*cell];
        let half = usize::from(pair[0].1 > pair[1].1);
        pair[half] = (pair[half].0 + label, pair[half].1 + 1);
        others.push(1 - half);
    }
    let mean = |(sum, count): (f64, u32)| if count == 0 { overall } else { sum / f64::from(count) };
    cells.iter().zip(others).map(|(cell, other)| mean(halves[*cell][other])).collect()
}
