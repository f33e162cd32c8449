//! Exact quantiles, which must keep their values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use super::fold::{chosen, each};
use super::lists::lists;
use crate::arithmetic::as_floats;

/// Interpolates between the two nearest values, and leaves out NaN as missing.
#[derive(Debug)]
pub(super) struct Quantile {
    share: f64,
    output: DataType,
    /// The values of each group, or a single list when there are no groups.
    groups: Vec<Vec<f64>>,
}

fn numbers(array: &ArrayRef, rows: Option<&NullBuffer>, mut visit: impl FnMut(usize, f64)) -> Result<()> {
    each(as_floats(array)?.values(), rows, |row, value| {
        if !value.is_nan() {
            visit(row, value);
        }
    });
    Ok(())
}

fn encode(groups: Vec<Vec<f64>>) -> Result<ArrayRef> {
    let lengths: Vec<usize> = groups.iter().map(Vec::len).collect();
    let mut groups = groups.into_iter();
    let mut values = groups.next().unwrap_or_default();
    values.reserve_exact(lengths.iter().skip(1).sum());
    groups.for_each(|group| values.extend(group));
    lists(Arc::new(Float64Array::from(values)), lengths)
}

/// The value at this place in their order, which must be within them.
pub(super) fn at_place(values: &mut [f64], place: f64) -> f64 {
    let (_, low, above) = values.select_nth_unstable_by(place as usize, f64::total_cmp);
    let high =
        (place.fract() > 0.0).then(|| above.iter().copied().fold(f64::INFINITY, f64::min)).filter(|high| high != low);
    high.map_or(
        *low,
        |high| if place.fract() == 0.5 { low.midpoint(high) } else { *low + (high - *low) * place.fract() },
    )
}

fn finish(groups: &mut [Vec<f64>], share: f64, output: &DataType) -> Result<ArrayRef> {
    let quantile =
        |values: &mut Vec<f64>| values.len().checked_sub(1).map(|last| at_place(values, share * last as f64));
    in_type(groups.iter_mut().map(quantile).collect(), output)
}

pub(super) fn in_type(values: Float64Array, output: &DataType) -> Result<ArrayRef> {
    Ok(match output {
        DataType::Float64 => Arc::new(values),
        _ => cast(&values.unary::<_, Int64Type>(|value| value as i64), output)?,
    })
}

impl Quantile {
    pub fn new(share: f64, output: &DataType) -> Self {
        Self { share, output: output.clone(), groups: Vec::new() }
    }

    fn only(&mut self) -> &mut Vec<f64> {
        self.groups.resize(1, Vec::new());
        &mut self.groups[0]
    }

    fn absorb(&mut self, states: &ArrayRef, pick: impl Fn(usize) -> usize) {
        let states = states.as_list::<i32>();
        let values = states.values().as_primitive::<Float64Type>().values();
        for (row, ends) in states.offsets().windows(2).enumerate() {
            self.groups[pick(row)].extend(&values[ends[0] as usize..ends[1] as usize]);
        }
    }
}

impl Accumulator for Quantile {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let kept = self.only();
        kept.reserve(values[0].len());
        numbers(&values[0], values[0].nulls(), |_, value| kept.push(value))
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let kept = self.only();
        numbers(&values[0], values[0].nulls(), |_, value| {
            if let Some(place) = kept.iter().position(|kept| *kept == value) {
                kept.swap_remove(place);
            }
        })
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.only();
        self.absorb(&states[0], |_| 0);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&encode(vec![std::mem::take(self.only())])?, 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.only();
        ScalarValue::try_from_array(&finish(&mut self.groups, self.share, &self.output)?, 0)
    }

    fn size(&self) -> usize {
        GroupsAccumulator::size(self)
    }
}

impl GroupsAccumulator for Quantile {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.groups.resize(total, Vec::new());
        numbers(&values[0], chosen(&values[0], filter).as_ref(), |row, value| self.groups[groups[row]].push(value))
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.groups.resize(total, Vec::new());
        self.absorb(&states[0], |row| groups[row]);
        Ok(())
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut groups = vec![Vec::new(); values[0].len()];
        numbers(&values[0], chosen(&values[0], filter).as_ref(), |row, value| groups[row].push(value))?;
        Ok(vec![encode(groups)?])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![encode(emit.take_needed(&mut self.groups))?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        finish(&mut emit.take_needed(&mut self.groups), self.share, &self.output)
    }

    /// Without the values: it is asked after each batch, and no limit on memory depends on it.
    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Vec<f64>>()
    }
}
