//! Aggregates whose state is a few words: exact sums, and what follows from them.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type, i256};
use arrow::error::ArrowError;
use datafusion::common::{Result, ScalarValue, internal_datafusion_err};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use tidegate_core::{Moments, Sum};

use super::Statistic;

/// States that take more than this are mostly not in the cache, and are fetched `FETCHED` at a time.
const CACHED_BYTES: usize = 1 << 20;
const FETCHED: usize = 1024;

pub(super) trait Fold: Copy + Default + Debug + Send + Sync + 'static {
    /// Adds each row's value to the state that `pick` gives for it, or with `sign` -1 takes it back.
    fn update(
        states: &mut [Self],
        values: &ArrayRef,
        rows: Option<&NullBuffer>,
        sign: i8,
        pick: impl Fn(usize) -> usize,
    ) -> Result<()>;
    fn merge(&mut self, other: &Self);
    /// Reads a word from each end of the state.
    fn touch(&self) -> i64;
    fn to_bytes(&self) -> Vec<u8>;
    fn from_bytes(bytes: &[u8]) -> Option<Self>;
    fn finish(states: &[Self], statistic: Statistic, input: &DataType, output: &DataType) -> Result<ArrayRef>;
}

/// Ints, decimals and durations. No number of them can overflow 256 bits.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Wholes(i64, i256);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Floats(i64, Sum);

/// One state for each group, or a single one when there are no groups.
#[derive(Debug)]
pub(super) struct Folding<F> {
    states: Vec<F>,
    statistic: Statistic,
    input: DataType,
    output: DataType,
}

#[inline]
pub(super) fn each<T: Copy>(values: &[T], rows: Option<&NullBuffer>, mut visit: impl FnMut(usize, T)) {
    match rows {
        None => values.iter().enumerate().for_each(|(row, value)| visit(row, *value)),
        Some(rows) => rows.valid_indices().for_each(|row| visit(row, values[row])),
    }
}

impl Fold for Wholes {
    fn update(
        states: &mut [Self],
        values: &ArrayRef,
        rows: Option<&NullBuffer>,
        sign: i8,
        pick: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let mut add =
            |row, value: i128| states[pick(row)].merge(&Self(sign.into(), i256::from_i128(value * i128::from(sign))));
        match values.as_primitive_opt::<Decimal128Type>() {
            Some(decimals) => each(decimals.values(), rows, add),
            None => each(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().values(), rows, |row, value| {
                add(row, value.into())
            }),
        }
        Ok(())
    }

    #[inline]
    fn merge(&mut self, other: &Self) {
        *self = Self(self.0 + other.0, self.1.wrapping_add(other.1));
    }

    fn touch(&self) -> i64 {
        self.0 ^ self.1.as_i128() as i64
    }

    fn to_bytes(&self) -> Vec<u8> {
        [&self.0.to_le_bytes()[..], &self.1.to_le_bytes()].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self(i64::from_le_bytes(*bytes.first_chunk()?), i256::from_le_bytes(*bytes.last_chunk()?)))
    }

    fn finish(states: &[Self], statistic: Statistic, input: &DataType, output: &DataType) -> Result<ArrayRef> {
        let overflow = || ArrowError::ArithmeticOverflow("in a sum".to_owned());
        let sums = states.iter().map(|Self(count, sum)| {
            (*count > 0).then(|| sum.to_i128().map(|sum| (sum, *count)).ok_or_else(overflow)).transpose()
        });
        let sums = sums.collect::<Result<Vec<_>, _>>()?.into_iter();
        Ok(match output {
            DataType::Float64 => {
                let unit = if let DataType::Decimal128(_, scale) = input { 10_f64.powi((*scale).into()) } else { 1.0 };
                Arc::new(
                    sums.map(|sum| sum.map(|(sum, count)| sum as f64 / (count as f64 * unit)))
                        .collect::<Float64Array>(),
                )
            }
            DataType::Decimal128(..) => {
                let decimals =
                    sums.map(|sum| sum.map(|(sum, _)| sum)).collect::<Decimal128Array>().with_data_type(output.clone());
                decimals.validate_decimal_precision(38).map_err(|_| overflow())?;
                Arc::new(decimals)
            }
            _ => {
                let narrow = |(sum, count): (i128, i64)| {
                    i64::try_from(if statistic == Statistic::Avg { sum / i128::from(count) } else { sum })
                        .map_err(|_| overflow())
                };
                cast(&sums.map(|sum| sum.map(narrow).transpose()).collect::<Result<Int64Array, _>>()?, output)?
            }
        })
    }
}

impl Fold for Floats {
    fn update(
        states: &mut [Self],
        values: &ArrayRef,
        rows: Option<&NullBuffer>,
        sign: i8,
        pick: impl Fn(usize) -> usize,
    ) -> Result<()> {
        each(values.as_primitive::<Float64Type>().values(), rows, |row, value| {
            let Self(count, sum) = &mut states[pick(row)];
            *count += i64::from(sign);
            if sign > 0 { sum.add(value) } else { sum.remove(value) }
        });
        Ok(())
    }

    fn merge(&mut self, other: &Self) {
        self.0 += other.0;
        self.1.merge(&other.1);
    }

    fn touch(&self) -> i64 {
        self.0 ^ self.1.touch()
    }

    fn to_bytes(&self) -> Vec<u8> {
        [&self.0.to_le_bytes()[..], &self.1.to_bytes()].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Some(Self(i64::from_le_bytes(*bytes.first_chunk()?), Sum::from_bytes(bytes.last_chunk()?)))
    }

    fn finish(states: &[Self], statistic: Statistic, _: &DataType, _: &DataType) -> Result<ArrayRef> {
        let value = |Self(count, sum): &Self| {
            (*count > 0).then(|| sum.value() / if statistic == Statistic::Avg { *count as f64 } else { 1.0 })
        };
        Ok(Arc::new(states.iter().map(value).collect::<Float64Array>()))
    }
}

impl Fold for Moments {
    fn update(
        states: &mut [Self],
        values: &ArrayRef,
        rows: Option<&NullBuffer>,
        sign: i8,
        pick: impl Fn(usize) -> usize,
    ) -> Result<()> {
        let values = values.as_primitive::<Float64Type>().values();
        each(
            values,
            rows,
            |row, value| if sign > 0 { states[pick(row)].add(value) } else { states[pick(row)].remove(value) },
        );
        Ok(())
    }

    fn merge(&mut self, other: &Self) {
        Self::merge(self, other);
    }

    fn touch(&self) -> i64 {
        self.count ^ self.sum.touch() ^ self.squares.touch()
    }

    fn to_bytes(&self) -> Vec<u8> {
        [Floats(self.count, self.sum).to_bytes(), self.squares.to_bytes().to_vec()].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (first, squares) = bytes.split_last_chunk()?;
        Floats::from_bytes(first).map(|Floats(count, sum)| Self { count, sum, squares: Sum::from_bytes(squares) })
    }

    fn finish(states: &[Self], statistic: Statistic, _: &DataType, _: &DataType) -> Result<ArrayRef> {
        let value = |moments: &Self| match statistic {
            Statistic::Deviation(lost) => moments.variance(lost).map(f64::sqrt),
            Statistic::Variance(lost) => moments.variance(lost),
            _ => None,
        };
        Ok(Arc::new(states.iter().map(value).collect::<Float64Array>()))
    }
}

impl<F: Fold> Folding<F> {
    pub fn new(statistic: Statistic, input: &DataType, output: &DataType) -> Self {
        Self { states: Vec::new(), statistic, input: input.clone(), output: output.clone() }
    }

    fn only(&mut self) -> &mut [F] {
        self.states.resize(1, F::default());
        &mut self.states
    }

    fn absorb(&mut self, states: &ArrayRef, pick: impl Fn(usize) -> usize) -> Result<()> {
        for (row, bytes) in states.as_binary::<i32>().iter().enumerate().filter_map(|(row, bytes)| Some((row, bytes?)))
        {
            self.states[pick(row)].merge(
                &F::from_bytes(bytes).ok_or_else(|| internal_datafusion_err!("an aggregate's state is cut short"))?,
            );
        }
        Ok(())
    }
}

pub(super) fn passing(filter: &BooleanArray) -> NullBuffer {
    NullBuffer::new(filter.nulls().map_or_else(|| filter.values().clone(), |known| filter.values() & known.inner()))
}

pub(super) fn chosen(values: &ArrayRef, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    NullBuffer::union(values.nulls(), filter.map(passing).as_ref())
}

fn encode<F: Fold>(states: &[F]) -> Vec<ArrayRef> {
    vec![Arc::new(BinaryArray::from_iter_values(states.iter().map(F::to_bytes)))]
}

impl<F: Fold> Accumulator for Folding<F> {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        F::update(self.only(), &values[0], values[0].nulls(), 1, |_| 0)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        F::update(self.only(), &values[0], values[0].nulls(), -1, |_| 0)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.only();
        self.absorb(&states[0], |_| 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::Binary(Some(self.only()[0].to_bytes()))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.only();
        ScalarValue::try_from_array(&F::finish(&self.states, self.statistic, &self.input, &self.output)?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + size_of::<F>()
    }
}

impl<F: Fold> GroupsAccumulator for Folding<F> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.states.resize(total, F::default());
        let rows = chosen(&values[0], filter);
        if size_of_val(&self.states[..]) < CACHED_BYTES {
            return F::update(&mut self.states, &values[0], rows.as_ref(), 1, |row| groups[row]);
        }
        for (first, groups) in (0..).step_by(FETCHED).zip(groups.chunks(FETCHED)) {
            // An exact addition is so long that the processor would wait for one state at a time. Here it fetches many.
            std::hint::black_box(groups.iter().fold(0, |seen, group| seen ^ self.states[*group].touch()));
            let (values, rows) =
                (values[0].slice(first, groups.len()), rows.as_ref().map(|rows| rows.slice(first, groups.len())));
            F::update(&mut self.states, &values, rows.as_ref(), 1, |row| groups[row])?;
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        self.states.resize(total, F::default());
        self.absorb(&states[0], |row| groups[row])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let mut states = vec![F::default(); values[0].len()];
        F::update(&mut states, &values[0], chosen(&values[0], filter).as_ref(), 1, |row| row)?;
        Ok(encode(&states))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(encode(&emit.take_needed(&mut self.states)))
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        F::finish(&emit.take_needed(&mut self.states), self.statistic, &self.input, &self.output)
    }

    fn size(&self) -> usize {
        self.states.capacity() * size_of::<F>()
    }
}
