//! Aggregates that must keep their values: exact quantiles, and any aggregate of distinct values.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

/// Interpolates between the two nearest values, and leaves out NaN as missing.
#[derive(Debug)]
pub(super) struct Quantile {
    share: f64,
    output: DataType,
    values: Vec<f64>,
}

#[derive(Debug)]
pub(super) struct Distinct {
    inner: Box<dyn Accumulator>,
    input: DataType,
    seen: HashSet<ScalarValue>,
}

impl Quantile {
    pub fn new(share: f64, output: DataType) -> Self {
        Self { share, output, values: Vec::new() }
    }
}

fn numbers(array: &ArrayRef, mut visit: impl FnMut(f64)) -> Result<()> {
    let array =
        if matches!(array.data_type(), DataType::Duration(_)) { &cast(array, &DataType::Int64)? } else { array };
    let floats = cast(array, &DataType::Float64)?;
    let floats = floats.as_primitive::<Float64Type>();
    let present = |value: &f64| !value.is_nan();
    match floats.null_count() {
        0 => floats.values().iter().copied().filter(present).for_each(&mut visit),
        _ => floats.iter().flatten().filter(present).for_each(&mut visit),
    }
    Ok(())
}

impl Accumulator for Quantile {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.reserve(values[0].len());
        numbers(&values[0], |value| self.values.push(value))
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        numbers(&values[0], |value| {
            self.values
                .iter()
                .position(|kept| *kept == value)
                .into_iter()
                .for_each(|place| _ = self.values.swap_remove(place))
        })
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![
            SingleRowListArrayBuilder::new(Arc::new(Float64Array::from(std::mem::take(&mut self.values))))
                .build_list_scalar(),
        ])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let Some(last) = self.values.len().checked_sub(1) else { return ScalarValue::try_from(&self.output) };
        let place = self.share * last as f64;
        let (_, low, above) = self.values.select_nth_unstable_by(place as usize, f64::total_cmp);
        let high = (place.fract() > 0.0)
            .then(|| above.iter().copied().fold(f64::INFINITY, f64::min))
            .filter(|high| high != low);
        let value = high.map_or(*low, |high| {
            if place.fract() == 0.5 { low.midpoint(high) } else { *low + (high - *low) * place.fract() }
        });
        match self.output {
            DataType::Float64 => Ok(value.into()),
            _ => ScalarValue::from(value as i64).cast_to(&self.output),
        }
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.values.capacity() * size_of::<f64>()
    }
}

impl Distinct {
    pub fn new(inner: Box<dyn Accumulator>, input: DataType) -> Self {
        Self { inner, input, seen: HashSet::new() }
    }
}

impl Accumulator for Distinct {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let is_new = (0..values[0].len())
            .map(|row| Ok(self.seen.insert(ScalarValue::try_from_array(&values[0], row)?)))
            .collect::<Result<Vec<_>>>()?;
        self.inner.update_batch(&[arrow::compute::filter(&values[0], &is_new.into())?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::List(ScalarValue::new_list_nullable(
            &Vec::from_iter(self.seen.iter().cloned()),
            &self.input,
        ))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.inner.evaluate()
    }

    fn size(&self) -> usize {
        self.inner.size() + self.seen.capacity() * size_of::<ScalarValue>()
    }
}
