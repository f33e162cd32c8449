//! An exact quantile of all the rows, found without copying them.
//!
//! Invariant: a sample only narrows where to look. If it misleads, everything is looked at.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

use super::fold::each;
use super::lists::lists;
use super::quantile::{at_place, in_type};
use crate::arithmetic::as_floats;

/// Shorter batches are copied, as a window that grows by a row at a time would make very many.
const LEAST_HELD: usize = 1024;
const SAMPLE: usize = 16_384;
/// Places in the sample on either side of the quantile's: six standard deviations at the least.
const MARGIN: usize = 384;

#[derive(Debug)]
pub(super) struct Overall {
    share: f64,
    output: DataType,
    held: Vec<Float64Array>,
    loose: Vec<f64>,
}

impl Overall {
    pub fn new(share: f64, output: &DataType) -> Self {
        Self { share, output: output.clone(), held: Vec::new(), loose: Vec::new() }
    }

    fn add(&mut self, values: Float64Array) {
        if values.len() < LEAST_HELD { self.loose.extend(values.iter().flatten()) } else { self.held.push(values) }
    }

    /// NaN is missing.
    fn visit(&self, mut visit: impl FnMut(f64)) {
        let mut number = |_, value: f64| {
            if !value.is_nan() {
                visit(value);
            }
        };
        self.held.iter().for_each(|values| each(values.values(), values.nulls(), &mut number));
        each(&self.loose, None, number);
    }

    fn slots(&self) -> usize {
        self.held.iter().map(Array::len).sum::<usize>() + self.loose.len()
    }

    /// Bounds that very likely have the quantile between them.
    fn bracket(&self) -> Option<(f64, f64)> {
        let step = Some(self.slots() / SAMPLE).filter(|step| *step > 1)?;
        let picked = self.held.iter().flat_map(|values| {
            (0..values.len()).step_by(step).filter(|row| values.is_valid(*row)).map(|row| values.value(row))
        });
        let mut sample: Vec<f64> = picked.filter(|value| !value.is_nan()).collect();
        sample.sort_unstable_by(f64::total_cmp);
        let place = (self.share * sample.len() as f64) as usize;
        let low = place.checked_sub(MARGIN).map_or(f64::NEG_INFINITY, |place| sample[place]);
        Some((low, sample.get(place + MARGIN).copied().unwrap_or(f64::INFINITY)))
    }

    /// None if there are no values, or the quantile is not between the bounds.
    fn between(&self, (low, high): (f64, f64)) -> Option<f64> {
        let (mut count, mut below, mut near) = (0_usize, 0, Vec::new());
        self.visit(|value| {
            (count, below) = (count + 1, below + usize::from(value < low));
            if (value >= low) & (value <= high) {
                near.push(value);
            }
        });
        let place = self.share * count.checked_sub(1)? as f64 - below as f64;
        (place >= 0.0 && (place.ceil() as usize) < near.len()).then(|| at_place(&mut near, place))
    }
}

impl Accumulator for Overall {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(as_floats(&values[0])?);
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0]
            .as_list::<i32>()
            .iter()
            .flatten()
            .for_each(|list| self.add(list.as_primitive::<Float64Type>().clone()));
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let mut values = Vec::with_capacity(self.slots());
        self.visit(|value| values.push(value));
        let lengths = vec![values.len()];
        Ok(vec![ScalarValue::List(Arc::new(lists(Arc::new(Float64Array::from(values)), lengths)?.as_list().clone()))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let found = self.bracket().and_then(|bounds| self.between(bounds));
        let found = found.or_else(|| self.between((f64::NEG_INFINITY, f64::INFINITY)));
        ScalarValue::try_from_array(&in_type(Float64Array::from(vec![found]), &self.output)?, 0)
    }

    /// Without the values: it is asked after each batch, and no limit on memory depends on it.
    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
