//! One column of a stopped batch beside the same column of earlier rows, in bins that both share.
//!
//! Invariant: of a private column only the share of missing values is kept.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tidegate_core::words::excerpt;
use tidegate_core::{Column, Type};
use tidegate_store::keys::present;

use crate::Result;

const BINS: usize = 40;
const CATEGORIES: usize = 10;
/// In milliseconds.
const DAY: f64 = 86_400_000.0;

/// Each pair is the batch's and then the baseline's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Distribution {
    pub column: String,
    pub missing: [f64; 2],
    /// None for a private column, and for one whose values neither repeat nor have an order.
    pub shape: Option<Shape>,
}

/// Shares are of the values present.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Shape {
    /// The first and the last bin also hold the few values beyond them.
    Bins { edges: Vec<f64>, scale: Scale, shares: Vec<[f64; 2]>, medians: [Option<f64>; 2] },
    /// A name of none stands for all the other values.
    Categories { shares: Vec<(Option<String>, [f64; 2])> },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scale {
    Linear,
    Logarithmic,
    /// Milliseconds since 1970.
    Time,
}

impl Distribution {
    pub(super) fn of(column: &Column, is_private: bool, sides: [&ArrayRef; 2]) -> Result<Self> {
        let missing = sides.map(|side| share(present(side).map_or(0, |present| present.null_count()), side.len()));
        let shape = match &column.kind {
            _ if is_private => None,
            Type::Text | Type::Bool => categories(sides)?,
            kind if kind.is_time() => {
                let unit = if *kind == Type::Date { DAY } else { 1e-3 };
                let counts = |side| numbers(&cast(side, &DataType::Int64)?);
                let counts = [counts(sides[0])?, counts(sides[1])?];
                bins(counts.map(|side| side.iter().map(|count| count * unit).collect()), kind)
            }
            kind if kind.is_number() => {
                let values = [numbers(sides[0])?, numbers(sides[1])?];
                let is_few = values.iter().kmerge().dedup().nth(CATEGORIES / 2).is_none();
                if is_few { categories(sides)? } else { bins(values, kind) }
            }
            _ => None,
        };
        Ok(Self { column: column.name.clone(), missing, shape })
    }
}

fn share(part: usize, whole: usize) -> f64 {
    part as f64 / whole.max(1) as f64
}

/// The finite ones, sorted.
fn numbers(array: &ArrayRef) -> Result<Vec<f64>> {
    let floats = cast(array, &DataType::Float64)?;
    let finite = floats.as_primitive::<Float64Type>().iter().flatten().filter(|value| value.is_finite());
    Ok(finite.sorted_by(f64::total_cmp).collect())
}

fn bins(sides: [Vec<f64>; 2], kind: &Type) -> Option<Shape> {
    let quantiles = |at: f64| sides.each_ref().map(|side| side.get((side.len() as f64 * at) as usize).copied());
    let low = quantiles(0.002).into_iter().flatten().reduce(f64::min)?;
    let high = quantiles(0.998).into_iter().flatten().reduce(f64::max)?;
    // After a change of unit, an even scale would squeeze one side into a few bins.
    let scale = match kind.is_time() {
        true => Scale::Time,
        false if low > 0.0 && quantiles(0.9).into_iter().flatten().any(|most| most - low < (high - low) / 10.0) => {
            Scale::Logarithmic
        }
        false => Scale::Linear,
    };
    // Bins that held unequal numbers of whole steps would make smooth data look like a comb.
    let step = match kind {
        Type::Int => Some(1.0),
        Type::Date => Some(DAY),
        _ => None,
    };
    let edges: Vec<f64> = match (scale, step) {
        (Scale::Logarithmic, _) => (0..=BINS).map(|bin| low * (high / low).powf(share(bin, BINS))).collect(),
        (_, Some(step)) => {
            let width = ((high - low + step) / step / BINS as f64).ceil() * step;
            (0..=((high - low + step) / width).ceil() as usize).map(|bin| low + width * bin as f64).collect()
        }
        (_, None) => (0..=BINS).map(|bin| low + (high - low).max(f64::EPSILON) * share(bin, BINS)).collect(),
    };
    let last = edges.len().checked_sub(1).filter(|_| edges.iter().all(|edge| edge.is_finite()))?;
    let below = |side: &Vec<f64>, edge: usize| match edge {
        0 => 0,
        _ if edge == last => side.len(),
        _ => side.partition_point(|value| *value < edges[edge]),
    };
    let shares =
        |bin| sides.each_ref().map(|side| share(below(side, bin + 1).saturating_sub(below(side, bin)), side.len()));
    Some(Shape::Bins { shares: (0..last).map(shares).collect(), scale, medians: quantiles(0.5), edges })
}

fn categories(sides: [&ArrayRef; 2]) -> Result<Option<Shape>> {
    let texts = [cast(sides[0], &DataType::Utf8)?, cast(sides[1], &DataType::Utf8)?];
    let (mut counts, mut totals) = (BTreeMap::<&str, [usize; 2]>::new(), [0; 2]);
    for (side, texts) in texts.iter().enumerate() {
        let present = present(sides[side]);
        for row in (0..texts.len()).filter(|row| present.as_ref().is_none_or(|present| present.is_valid(*row))) {
            let text = texts.as_string::<i32>().value(row);
            counts.entry(text).or_default()[side] += 1;
            totals[side] += 1;
        }
    }
    let shares = |counts: [usize; 2]| [0, 1].map(|side| share(counts[side], totals[side]));
    let is_common = |counts: &[usize; 2]| (0..2).any(|side| counts[side] >= 2.max(totals[side] / 100));
    let are_few = counts.len() <= CATEGORIES;
    let mut listed = counts.into_iter().filter(|(_, counts)| are_few || is_common(counts)).collect_vec();
    listed.sort_by_key(|(_, counts)| Reverse(shares(*counts).map(f64::to_bits).into_iter().max()));
    listed.truncate(CATEGORIES);
    let others = [0, 1].map(|side| totals[side] - listed.iter().map(|(_, counts)| counts[side]).sum::<usize>());
    let named = listed.iter().map(|(text, counts)| (Some(excerpt(text)), shares(*counts)));
    let shares = named.chain((others != [0, 0]).then(|| (None, shares(others)))).collect();
    Ok((!listed.is_empty()).then_some(Shape::Categories { shares }))
}
