//! Exact quantiles, which must keep their values.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Float64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};

use tidegate_core::Memory;

use super::fold::{chosen, each};
use super::lists::lists;
use super::values::Values;
use crate::arithmetic::as_floats;

/// A group hands its values on in lots of this many, to where they can spill.
const LARGE: usize = 1 << 15;

/// Interpolates between the two nearest values, and leaves out NaN as missing.
#[derive(Debug)]
pub(super) struct Quantile {
    share: f64,
    output: DataType,
    /// The values of each group, or a single list when there are no groups.
    groups: Vec<Vec<f64>>,
    /// How many values those hold.
    held: usize,
    /// The rest of the values of the large groups.
    large: BTreeMap<usize, Values>,
    memory: Memory,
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

/// The value of this rank, which must be within them, and a `fraction` of the way from it to the next.
pub(super) fn at_place(values: &mut [f64], rank: usize, fraction: f64) -> f64 {
    let (_, low, above) = values.select_nth_unstable_by(rank, f64::total_cmp);
    let high = (fraction > 0.0).then(|| above.iter().copied().fold(f64::INFINITY, f64::min)).filter(|high| high != low);
    match high {
        None => *low,
        Some(high) if fraction == 0.5 => low.midpoint(high),
        Some(high) if (high - *low).is_finite() => *low + (high - *low) * fraction,
        Some(high) => *low * (1.0 - fraction) + high * fraction,
    }
}

fn quantile(values: &mut [f64], share: f64) -> Option<f64> {
    let place = share * values.len().checked_sub(1)? as f64;
    Some(at_place(values, place as usize, place.fract()))
}

pub(super) fn in_type(values: Float64Array, output: &DataType) -> Result<ArrayRef> {
    Ok(match output {
        DataType::Float64 => Arc::new(values),
        _ => cast(&values.unary::<_, Int64Type>(|value| value as i64), output)?,
    })
}

impl Quantile {
    pub fn new(share: f64, output: &DataType, memory: &Memory) -> Self {
        let (output, memory) = (output.clone(), memory.clone());
        Self { share, output, groups: Vec::new(), held: 0, large: BTreeMap::new(), memory }
    }

    fn hand_on(&mut self, group: usize) -> Result<()> {
        if self.groups[group].len() < LARGE {
            return Ok(());
        }
        let values = std::mem::take(&mut self.groups[group]);
        self.held -= values.len();
        self.large.entry(group).or_insert_with(|| Values::new(&self.memory)).add(values.into())
    }

    /// Gives up the first groups.
    fn remove(&mut self, emit: EmitTo) -> impl Iterator<Item = (Vec<f64>, Option<Values>)> {
        let going = emit.take_needed(&mut self.groups);
        self.held -= going.iter().map(Vec::len).sum::<usize>();
        let staying = self.large.split_off(&going.len()).into_iter();
        let staying = staying.map(|(group, values)| (group - going.len(), values)).collect();
        let mut large = std::mem::replace(&mut self.large, staying);
        going.into_iter().enumerate().map(move |(group, values)| (values, large.remove(&group)))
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
            self.held += (ends[1] - ends[0]) as usize;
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
        let share = self.share;
        ScalarValue::try_from_array(&in_type(vec![quantile(self.only(), share)].into(), &self.output)?, 0)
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
        let mut full = Vec::new();
        numbers(&values[0], chosen(&values[0], filter).as_ref(), |row, value| {
            let kept = &mut self.groups[groups[row]];
            kept.push(value);
            self.held += 1;
            if kept.len() == LARGE {
                full.push(groups[row]);
            }
        })?;
        full.into_iter().try_for_each(|group| self.hand_on(group))
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.groups.resize(total, Vec::new());
        self.absorb(&states[0], |row| groups[row]);
        groups.iter().try_for_each(|group| self.hand_on(*group))
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut groups = vec![Vec::new(); values[0].len()];
        numbers(&values[0], chosen(&values[0], filter).as_ref(), |row, value| groups[row].push(value))?;
        Ok(vec![encode(groups)?])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let whole = |(mut values, large): (Vec<f64>, Option<Values>)| {
            large.map_or(Ok(()), |large| large.visit(|some| values.extend(some))).map(|()| values)
        };
        Ok(vec![encode(self.remove(emit).map(whole).collect::<Result<_>>()?)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let share = self.share;
        let finish = |(mut values, large): (Vec<f64>, Option<Values>)| match large {
            Some(mut large) => large.add(values.into()).and_then(|()| large.quantile(share)),
            None => Ok(quantile(&mut values, share)),
        };
        in_type(self.remove(emit).map(finish).collect::<Result<_>>()?, &self.output)
    }

    /// A list that grows is up to half empty. The large groups find their own room.
    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Vec<f64>>() + self.held * size_of::<f64>() * 3 / 2
    }
}
