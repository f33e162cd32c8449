//! Aggregates over windows, for the asks of one part.
//!
//! Invariant: a value depends only on the rows in its window. Sums are exact until one final rounding.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, Decimal256Array, Float64Array, Int64Array, UInt32Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::kernels::rank::rank;
use arrow::compute::{cast, take};
use arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Decimal128Type, DecimalType, Float64Type, Int64Type,
    i256,
};
use tidegate_core::settings::{Aggregate, Window};
use tidegate_core::{Moments, Sum, Type};

use crate::keys::{without_nan, words};
use crate::ranges::Ranges;
use crate::rows::{FOREVER, Rows};
use crate::spine::Part;
use crate::{Error, Group};

/// The asks that each row is in the window of, for every length of window in a group.
pub struct Windows {
    asks: usize,
    from: Vec<u32>,
    /// By length, from the longest down.
    to: Vec<(i64, Vec<u32>)>,
}

impl Windows {
    pub fn new(group: &Group, asks: &Part, rows: &Rows) -> Self {
        let mut lengths: Vec<i64> = group.values.iter().filter_map(|value| Some(value.window?.length.0)).collect();
        lengths.sort_unstable();
        lengths.dedup();
        let from = if lengths.is_empty() { Vec::new() } else { rows.first_seen(asks, false) };
        let (time, stands_to) = (rows.time.as_slice(), rows.stands_to.as_deref());
        let mut to: Vec<(i64, Vec<u32>)> = Vec::new();
        for length in lengths.into_iter().rev() {
            let longer = to.last().map_or(&rows.end_ask, |(_, to)| to);
            let last = |row: usize| time[row].saturating_add(length).min(stands_to.map_or(FOREVER, |to| to[row]));
            to.push((length, asks.first_after(&from, longer, last)));
        }
        Self { asks: asks.times.len(), from, to }
    }

    /// The group's value number `value`, in the order of [`Part::times`].
    pub fn aggregate(&self, value: usize, window: Window, input: Option<&ArrayRef>) -> Result<ArrayRef, Error> {
        let (_, to) = &self.to[self.to.partition_point(|(length, _)| *length > window.length.0)];
        let all = Ranges { asks: self.asks, from: &self.from, to };
        let Some(input) = input.map(without_nan) else { return Ok(Arc::new(Int64Array::from(all.counts()))) };
        // A missing value counts for no ask.
        let to: Option<Vec<u32>> = input.nulls().map(|nulls| {
            nulls.iter().zip(all.from).zip(all.to).map(|((valid, from), to)| if valid { *to } else { *from }).collect()
        });
        let ranges = Ranges { to: to.as_deref().unwrap_or(all.to), ..all };
        Ok(match window.aggregate {
            Aggregate::Count => Arc::new(Int64Array::from(ranges.counts())),
            Aggregate::CountDistinct => Arc::new(Int64Array::from(ranges.distinct_counts(&ordinals(&input)?))),
            Aggregate::Sum => sums(ranges, &input, value)?,
            Aggregate::Avg => Arc::new(means(ranges, &input)?),
            Aggregate::Min => extremes(ranges, &input, |ordinal| !ordinal)?,
            Aggregate::Max => extremes(ranges, &input, |ordinal| ordinal)?,
            Aggregate::Stddev => Arc::new(deviations(ranges, &floats(&input)?)),
        })
    }
}

/// Numbers that are ordered as the values are.
fn ordinals(input: &ArrayRef) -> Result<ScalarBuffer<i64>, Error> {
    words(input).map_or_else(|| Ok(rank(input, None)?.into_iter().map(i64::from).collect()), Ok)
}

pub fn floats(numbers: &dyn Array) -> Result<ScalarBuffer<f64>, Error> {
    Ok(cast(numbers, &DataType::Float64)?.as_primitive::<Float64Type>().values().clone())
}

fn present(asks: usize, is_present: impl Fn(usize) -> bool) -> Option<NullBuffer> {
    Some(BooleanBuffer::collect_bool(asks, is_present).into())
}

fn extremes(ranges: Ranges, input: &ArrayRef, merit: impl Fn(i64) -> i64) -> Result<ArrayRef, Error> {
    let ordinals: &[i64] = &ordinals(input)?;
    // The row rides in the low bits, where it decides only between equal values.
    let best = ranges.best(i128::MIN, |row| i128::from(merit(ordinals[row])) << 64 | (row as i128 + 1), i128::max);
    let rows = best.iter().map(|best| (*best as u32).saturating_sub(1)).collect();
    Ok(take(input, &UInt32Array::new(rows, present(best.len(), |ask| best[ask] != i128::MIN)), None)?)
}

fn sums(ranges: Ranges, input: &ArrayRef, value: usize) -> Result<ArrayRef, Error> {
    Ok(match *input.data_type() {
        DataType::Int64 => {
            let sums = int_sums(ranges, input).into_iter().map(|sum| int_total(sum, value));
            Arc::new(Int64Array::from(sums.collect::<Result<Vec<_>, _>>()?))
        }
        DataType::Decimal128(_, scale) => Arc::new(decimal_totals(&decimal_sums(ranges, input), scale, value)?),
        _ => Arc::new(Float64Array::from(float_sums(ranges, &floats(input)?))),
    })
}

fn means(ranges: Ranges, input: &ArrayRef) -> Result<Float64Array, Error> {
    let sums: ScalarBuffer<f64> = match *input.data_type() {
        DataType::Int64 => int_sums(ranges, input).into_iter().map(|sum| sum as f64).collect(),
        DataType::Decimal128(_, scale) => decimal_floats(decimal_sums(ranges, input), scale)?,
        _ => float_sums(ranges, &floats(input)?).into(),
    };
    let counts = ranges.counts();
    let means = sums.iter().zip(&counts).map(|(sum, count)| sum / (*count).max(1) as f64).collect();
    Ok(Float64Array::new(means, present(counts.len(), |ask| counts[ask] > 0)))
}

fn deviations(ranges: Ranges, values: &[f64]) -> Float64Array {
    let moments = ranges.merged(|moments: &mut Moments, row| moments.add(values[row]), Moments::merge);
    moments.iter().map(deviation).collect()
}

pub fn deviation(moments: &Moments) -> Option<f64> {
    moments.variance(1).map(f64::sqrt)
}

#[inline]
pub fn int_total(sum: i128, value: usize) -> Result<i64, Error> {
    i64::try_from(sum).map_err(|_| Error::Overflow { value, kind: Type::Int })
}

pub fn decimal_totals(sums: &[i256], scale: i8, value: usize) -> Result<Decimal128Array, Error> {
    let kind = Type::Decimal(DECIMAL128_MAX_PRECISION, scale.cast_unsigned());
    let fits = |sum: &i128| Decimal128Type::is_valid_decimal_precision(*sum, DECIMAL128_MAX_PRECISION);
    let (sums, layout) = (sums.iter().map(|sum| sum.to_i128().filter(fits)).collect::<Option<Vec<_>>>(), kind.arrow());
    Ok(Decimal128Array::from(sums.ok_or(Error::Overflow { value, kind })?).with_data_type(layout))
}

pub fn decimal_floats(sums: Vec<i256>, scale: i8) -> Result<ScalarBuffer<f64>, Error> {
    floats(&Decimal256Array::from(sums).with_precision_and_scale(DECIMAL256_MAX_PRECISION, scale)?)
}

fn int_sums(ranges: Ranges, input: &ArrayRef) -> Vec<i128> {
    ranges.totals(input.as_primitive::<Int64Type>().values().iter().map(|value| i128::from(*value)))
}

fn decimal_sums(ranges: Ranges, input: &ArrayRef) -> Vec<i256> {
    ranges.totals(input.as_primitive::<Decimal128Type>().values().iter().map(|value| i256::from_i128(*value)))
}

/// Floats of like size are whole multiples of the least one's last bit, and are added as integers. That is exact,
/// so it gives what [`Sum`] would.
fn float_sums(ranges: Ranges, values: &[f64]) -> Vec<f64> {
    const FRACTION: u32 = f64::MANTISSA_DIGITS - 1;
    let exponent = |value: f64| (value.abs().to_bits() >> FRACTION) as u32;
    let (least, greatest) = values.iter().fold((0x7fe, 0), |(least, greatest), value| {
        (if *value == 0.0 { least } else { exponent(*value).min(least) }, exponent(*value).max(greatest))
    });
    let bits = greatest.saturating_sub(least) + f64::MANTISSA_DIGITS + (usize::BITS - values.len().leading_zeros());
    // Infinities, and floats whose last bit is subnormal, go the long way too.
    if bits >= i128::BITS || greatest == 0x7ff || least <= FRACTION {
        let sums = ranges.merged(|sum: &mut Sum, row| sum.add(values[row]), Sum::merge);
        return sums.iter().map(Sum::value).collect();
    }
    let multiple = |value: &f64| {
        let mantissa = (value.to_bits() & ((1 << FRACTION) - 1) | u64::from(*value != 0.0) << FRACTION).cast_signed();
        i128::from(if value.is_sign_negative() { -mantissa } else { mantissa })
            << exponent(*value).saturating_sub(least)
    };
    let unit = f64::from_bits(u64::from(least - FRACTION) << FRACTION);
    ranges.totals(values.iter().map(multiple)).into_iter().map(|sum| sum as f64 * unit).collect()
}
