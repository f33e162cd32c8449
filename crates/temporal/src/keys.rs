//! Turns columns of any type into words or bytes that are equal, and ordered, exactly as their values are.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Float64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Date32Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow::row::{RowConverter, SortField};
use foldhash::quality::FixedState;

use crate::Error;
use crate::batch::types_of;

/// One batch's entities, or its keys.
pub struct Keys {
    pub types: Vec<DataType>,
    pub form: Form,
    /// Null where any column is missing: such a row matches nothing.
    pub nulls: Option<NullBuffer>,
}

pub enum Form {
    Words(ScalarBuffer<i64>),
    Bytes(BinaryArray),
}

impl Keys {
    /// The rows that are null in `left_out` match nothing either.
    pub fn new(columns: &[ArrayRef], left_out: Option<&NullBuffer>) -> Result<Self, Error> {
        let columns: Vec<_> = columns.iter().map(without_nan).collect();
        let form = match columns.as_slice() {
            [] => return Err(Error::Malformed("no entity")),
            [only] if let Some(words) = words(only) => Form::Words(words),
            [only] if let Some(text) = only.as_string_opt::<i32>() => Form::Bytes(text.clone().into()),
            several => Form::Bytes(bytes(several)?),
        };
        let nulls = columns.iter().fold(left_out.cloned(), |all, one| NullBuffer::union(all.as_ref(), one.nulls()));
        Ok(Self { types: types_of(&columns), form, nulls })
    }

    /// The keys themselves if they are words, else their hashes.
    pub fn words(&self, state: &FixedState) -> ScalarBuffer<i64> {
        let hash = |bytes: &[u8]| {
            let mut hasher = state.build_hasher();
            hasher.write(bytes);
            hasher.finish().cast_signed()
        };
        match &self.form {
            Form::Words(words) => words.clone(),
            Form::Bytes(bytes) => (0..bytes.len()).map(|row| hash(bytes.value(row))).collect(),
        }
    }

    /// What a word cannot hold: nothing, if the keys are words.
    #[inline]
    pub fn bytes(&self, row: usize) -> &[u8] {
        match &self.form {
            Form::Words(_) => &[],
            Form::Bytes(bytes) => bytes.value(row),
        }
    }

    #[inline]
    pub fn is_valid(&self, row: usize) -> bool {
        self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
    }

    /// Orders as the row's key does.
    pub fn order(&self, row: usize) -> (i64, &[u8]) {
        (if let Form::Words(words) = &self.form { words[row] } else { 0 }, self.bytes(row))
    }
}

/// Makes NaN null and -0.0 zero, after which floats are equal exactly when their bits are.
pub fn without_nan(column: &ArrayRef) -> ArrayRef {
    let is_odd = |value: &f64| value.is_nan() | (value.to_bits() == (-0.0_f64).to_bits());
    match column.as_primitive_opt::<Float64Type>() {
        Some(floats) if floats.values().iter().fold(false, |any, value| any | is_odd(value)) => {
            let numbers = BooleanBuffer::collect_bool(floats.len(), |row| !floats.value(row).is_nan());
            let values = floats.values().iter().map(|value| if is_odd(value) { 0.0 } else { *value }).collect();
            Arc::new(Float64Array::new(values, NullBuffer::union(floats.nulls(), Some(&numbers.into()))))
        }
        _ => column.clone(),
    }
}

/// Turns a float's bits into a word that is ordered as the float is, and back.
#[inline]
pub fn ordered(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}

/// For the types that fit a word.
pub fn words(column: &ArrayRef) -> Option<ScalarBuffer<i64>> {
    let ordered = |value: &f64| ordered(value.to_bits().cast_signed());
    Some(match column.data_type() {
        DataType::Int64 => column.as_primitive::<Int64Type>().values().clone(),
        DataType::Timestamp(..) => column.as_primitive_opt::<TimestampMicrosecondType>()?.values().clone(),
        DataType::Float64 => column.as_primitive::<Float64Type>().values().iter().map(ordered).collect(),
        DataType::Date32 => column.as_primitive::<Date32Type>().values().iter().map(|day| i64::from(*day)).collect(),
        DataType::Boolean => column.as_boolean().values().iter().map(i64::from).collect(),
        _ => return None,
    })
}

/// Each row of one or more columns, nulls included.
pub fn bytes(columns: &[ArrayRef]) -> Result<BinaryArray, Error> {
    let converter = RowConverter::new(types_of(columns).into_iter().map(SortField::new).collect())?;
    Ok(converter.convert_columns(columns)?.try_into_binary()?)
}
