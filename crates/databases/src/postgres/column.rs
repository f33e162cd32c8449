//! Decodes PostgreSQL's binary values into Arrow columns.
//!
//! Invariant: a value arrives exactly or is refused. A type with no exact counterpart is asked for as text, and a
//! column's type never depends on its values.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float64Builder, Int64Builder, ListArray,
    NullBufferBuilder, StringBuilder, TimestampMicrosecondBuilder,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field};
use tokio_postgres::types::{Kind, Type};
use uuid::Uuid;

/// PostgreSQL counts time from the year 2000.
const EPOCH_DAYS: i32 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS as i64 * 86_400_000_000;

const ENDLESS: Fault = Fault::Unfit(
    "holds `infinity`, `-infinity` or a time too distant for a table; in a `query`, replace it with `nullif` or cast the column to text",
);
const NOT_A_NUMBER: Fault = Fault::Unfit(
    "holds NaN, which a decimal cannot; in a `query`, replace it with `nullif` or cast the column to `float8`",
);
const NOT_A_LIST: Fault = Fault::Unfit(
    "holds an array that has several dimensions or does not start at 1; in a `query`, cast the column to text",
);

pub enum Decoder {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Decimal { values: Decimal128Builder, scale: i32 },
    Text(StringBuilder),
    Uuid(StringBuilder),
    Binary(BinaryBuilder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    List { items: Box<Decoder>, lengths: Vec<usize>, nulls: NullBufferBuilder },
}

pub enum Fault {
    Garbled,
    /// What the column holds, and what to do about it.
    Unfit(&'static str),
}

/// The bytes that are still to be read.
pub struct Wire<'a>(pub &'a [u8]);

impl Decoder {
    /// The decoder for a column, and the cast with which the column must be selected.
    pub fn new(kind: &Type, modifier: i32) -> (Self, &'static str) {
        let text = || Self::Text(StringBuilder::new());
        let list = |items| Self::List { items: Box::new(items), lengths: Vec::new(), nulls: NullBufferBuilder::new(0) };
        match kind.kind() {
            // The catalogue's two vector types are arrays that start at 0.
            Kind::Array(item) if ![Type::INT2_VECTOR, Type::OID_VECTOR].contains(kind) => {
                Self::scalar(item, modifier).map_or_else(|| (list(text()), "::text[]"), |items| (list(items), ""))
            }
            _ => Self::scalar(kind, modifier).map_or_else(|| (text(), "::text"), |decoder| (decoder, "")),
        }
    }

    fn scalar(kind: &Type, modifier: i32) -> Option<Self> {
        Some(match *kind {
            Type::BOOL => Self::Bool(BooleanBuilder::new()),
            Type::INT2 | Type::INT4 | Type::INT8 => Self::Int(Int64Builder::new()),
            Type::FLOAT4 | Type::FLOAT8 => Self::Float(Float64Builder::new()),
            Type::NUMERIC => {
                // With no precision the modifier is -1, and a negative scale reads as a large one.
                let digits = modifier.checked_sub(4)?;
                let (precision, scale) = (digits >> 16, digits & 0xffff);
                let fits = (1..=38).contains(&precision) && scale <= precision;
                let layout = fits.then_some(DataType::Decimal128(precision as u8, scale as i8))?;
                Self::Decimal { values: Decimal128Builder::new().with_data_type(layout), scale }
            }
            Type::TEXT | Type::VARCHAR | Type::BPCHAR => Self::Text(StringBuilder::new()),
            Type::UUID => Self::Uuid(StringBuilder::new()),
            Type::BYTEA => Self::Binary(BinaryBuilder::new()),
            Type::DATE => Self::Date(Date32Builder::new()),
            Type::TIMESTAMP => Self::Timestamp(TimestampMicrosecondBuilder::new()),
            Type::TIMESTAMPTZ => Self::Timestamp(TimestampMicrosecondBuilder::new().with_timezone("UTC")),
            _ => match kind.kind() {
                Kind::Domain(base) => Self::scalar(base, modifier)?,
                _ => return None,
            },
        })
    }

    pub fn push(&mut self, cell: Option<&[u8]>) -> Result<(), Fault> {
        match self {
            Self::Bool(values) => values.append_option(cell.map(exactly).transpose()?.map(|[byte]| byte != 0)),
            Self::Int(values) => values.append_option(cell.map(int).transpose()?),
            Self::Float(values) => values.append_option(cell.map(float).transpose()?),
            Self::Decimal { values, scale } => {
                values.append_option(cell.map(|cell| decimal(cell, *scale)).transpose()?)
            }
            Self::Text(values) => values.append_option(cell.map(str::from_utf8).transpose().or(Err(Fault::Garbled))?),
            Self::Uuid(values) => {
                let mut buffer = Uuid::encode_buffer();
                let id = cell.map(exactly).transpose()?.map(Uuid::from_bytes);
                values.append_option(id.map(|id| &*id.hyphenated().encode_lower(&mut buffer)));
            }
            Self::Binary(values) => values.append_option(cell),
            Self::Date(values) => values.append_option(cell.map(date).transpose()?),
            Self::Timestamp(values) => values.append_option(cell.map(timestamp).transpose()?),
            Self::List { items, lengths, nulls } => {
                lengths.push(cell.map_or(Ok(0), |cell| items.push_array(cell))?);
                nulls.append(cell.is_some());
            }
        }
        Ok(())
    }

    /// Returns the number of items.
    fn push_array(&mut self, cell: &[u8]) -> Result<usize, Fault> {
        let mut wire = Wire(cell);
        let (dimensions, _flags, _item_type) = (wire.word()?, wire.word()?, wire.word()?);
        if dimensions == 0 {
            return Ok(0);
        }
        let (length, first) = (wire.word()?, wire.word()?);
        if (dimensions, first) != (1, 1) {
            return Err(NOT_A_LIST);
        }
        let length = usize::try_from(length).or(Err(Fault::Garbled))?;
        (0..length).try_for_each(|_| self.push(wire.cell()?))?;
        Ok(length)
    }

    /// Takes the values so far.
    pub fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Bool(values) => Arc::new(values.finish()),
            Self::Int(values) => Arc::new(values.finish()),
            Self::Float(values) => Arc::new(values.finish()),
            Self::Decimal { values, .. } => Arc::new(values.finish()),
            Self::Text(values) | Self::Uuid(values) => Arc::new(values.finish()),
            Self::Binary(values) => Arc::new(values.finish()),
            Self::Date(values) => Arc::new(values.finish()),
            Self::Timestamp(values) => Arc::new(values.finish()),
            Self::List { items, lengths, nulls } => {
                let items = items.finish();
                let field = Arc::new(Field::new("element", items.data_type().clone(), true));
                Arc::new(ListArray::new(field, OffsetBuffer::from_lengths(lengths.drain(..)), items, nulls.finish()))
            }
        }
    }
}

impl<'a> Wire<'a> {
    pub fn take<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (taken, rest) = self.0.split_first_chunk().ok_or(Fault::Garbled)?;
        self.0 = rest;
        Ok(*taken)
    }

    fn word(&mut self) -> Result<i32, Fault> {
        self.take().map(i32::from_be_bytes)
    }

    /// A value that follows its length, or null.
    pub fn cell(&mut self) -> Result<Option<&'a [u8]>, Fault> {
        let Ok(length) = usize::try_from(self.word()?) else { return Ok(None) };
        self.0.split_off(..length).map(Some).ok_or(Fault::Garbled)
    }
}

fn exactly<const N: usize>(cell: &[u8]) -> Result<[u8; N], Fault> {
    cell.try_into().or(Err(Fault::Garbled))
}

fn int(cell: &[u8]) -> Result<i64, Fault> {
    Ok(match cell.len() {
        2 => i16::from_be_bytes(exactly(cell)?).into(),
        4 => i32::from_be_bytes(exactly(cell)?).into(),
        _ => i64::from_be_bytes(exactly(cell)?),
    })
}

fn float(cell: &[u8]) -> Result<f64, Fault> {
    Ok(if cell.len() == 4 { f32::from_be_bytes(exactly(cell)?).into() } else { f64::from_be_bytes(exactly(cell)?) })
}

/// The least and greatest values stand for the infinities, here and in a timestamp.
fn date(cell: &[u8]) -> Result<i32, Fault> {
    let days = i32::from_be_bytes(exactly(cell)?);
    days.checked_add(EPOCH_DAYS).filter(|_| days != i32::MIN).ok_or(ENDLESS)
}

fn timestamp(cell: &[u8]) -> Result<i64, Fault> {
    let micros = i64::from_be_bytes(exactly(cell)?);
    micros.checked_add(EPOCH_MICROS).filter(|_| micros != i64::MIN).ok_or(ENDLESS)
}

/// A numeric is a sign and digits in base 10,000, of which the first is worth 10,000 to the power of `weight`.
fn decimal(cell: &[u8], scale: i32) -> Result<i128, Fault> {
    let mut wire = Wire(cell);
    let mut half = || wire.take().map(i16::from_be_bytes);
    let (count, weight, sign, _shown_scale) = (half()?, half()?, half()?, half()?);
    let sign = match sign {
        0 => 1,
        0x4000 => -1,
        _ => return Err(NOT_A_NUMBER),
    };
    let mut total: u128 = 0;
    for place in 0..count {
        let digit = half()?.cast_unsigned();
        let power = 4 * (i32::from(weight) - i32::from(place)) + scale;
        let worth = match u32::try_from(power) {
            Ok(power) => 10u128.checked_pow(power).and_then(|unit| unit.checked_mul(digit.into())),
            Err(_) => (10u16.checked_pow(power.unsigned_abs()))
                .filter(|unit| digit.is_multiple_of(*unit))
                .map(|unit| (digit / unit).into()),
        };
        total = worth.and_then(|worth| total.checked_add(worth)).ok_or(Fault::Garbled)?;
    }
    Ok(sign * i128::try_from(total).or(Err(Fault::Garbled))?)
}
