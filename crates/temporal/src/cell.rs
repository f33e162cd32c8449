//! Single values, and the bytes that they are kept as online.
//!
//! Invariant: the bytes of one type's values are ordered as the kernels order those values, with null least, and each
//! says where it ends. So cells can be written one after another and compared as one string.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, Int64Array,
    StringArray, TimestampMicrosecondArray, new_empty_array, new_null_array,
};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::compute::concat;
use arrow::datatypes::Decimal128Type;
use arrow::row::{RowConverter, SortField};
use tidegate_core::{Instant, Type};

use crate::Error;
use crate::keys::{bytes, ordered, without_nan, words};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Cell {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Its digits, and how many of them are decimal places.
    Decimal(i128, u8),
    Text(String),
    /// Days since 1970.
    Date(i32),
    Timestamp(Instant),
    /// One row of a binary, list, struct or map column.
    Other(ArrayRef),
}

const NULL: u8 = 0;
const WORD: u8 = 1;
const WIDE: u8 = 2;
const STRING: u8 = 3;

/// Writes the values of one column.
pub struct Encoder {
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Words(ScalarBuffer<i64>),
    Wide(ScalarBuffer<i128>),
    Strings(BinaryArray),
}

impl Encoder {
    pub fn new(column: &ArrayRef) -> Result<Self, Error> {
        let values = match column {
            _ if let Some(words) = words(column) => Values::Words(words),
            _ if let Some(wide) = column.as_primitive_opt::<Decimal128Type>() => Values::Wide(wide.values().clone()),
            _ if let Some(text) = column.as_string_opt::<i32>() => Values::Strings(text.clone().into()),
            _ => Values::Strings(bytes(std::slice::from_ref(column))?),
        };
        Ok(Self { nulls: column.logical_nulls(), values })
    }

    /// For a column that rows are matched by, in which NaN is missing and -0.0 is zero.
    pub fn matching(column: &ArrayRef) -> Result<Self, Error> {
        Self::new(&without_nan(column))
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    #[inline]
    pub fn write(&self, row: usize, out: &mut Vec<u8>) {
        match &self.values {
            _ if self.is_null(row) => out.push(NULL),
            Values::Words(words) => write_word(words[row], out),
            Values::Wide(wide) => write_wide(wide[row], out),
            Values::Strings(strings) => write_string(strings.value(row), out),
        }
    }
}

impl Cell {
    /// Each value of a column in a table's layout.
    pub fn all(column: &ArrayRef) -> Result<Vec<Self>, Error> {
        let kind = Type::of(column.data_type()).ok_or(Error::Malformed("a column that no table can hold"))?;
        let (encoder, mut bytes) = (Encoder::new(column)?, Vec::new());
        let cell = |row| {
            bytes.clear();
            encoder.write(row, &mut bytes);
            Self::read(&bytes, &kind)
        };
        (0..column.len()).map(cell).collect()
    }

    /// A column of cells that are null or of this type.
    pub fn column<'a>(cells: impl IntoIterator<Item = &'a Self>, kind: &Type) -> Result<ArrayRef, Error> {
        let cells: Vec<&Self> = cells.into_iter().collect();
        if !cells.iter().all(|cell| cell.suits(kind)) {
            return Err(Error::Malformed("a value of another type than it expected"));
        }
        macro_rules! gather {
            ($array:ty, $variant:pat => $value:expr) => {
                cells.iter().map(|cell| if let $variant = cell { Some($value) } else { None }).collect::<$array>()
            };
        }
        Ok(match kind {
            Type::Bool => Arc::new(gather!(BooleanArray, Self::Bool(value) => *value)),
            Type::Int => Arc::new(gather!(Int64Array, Self::Int(value) => *value)),
            Type::Float => Arc::new(gather!(Float64Array, Self::Float(value) => *value)),
            Type::Decimal(..) => {
                Arc::new(gather!(Decimal128Array, Self::Decimal(value, _) => *value).with_data_type(kind.arrow()))
            }
            Type::Text => Arc::new(gather!(StringArray, Self::Text(value) => value)),
            Type::Date => Arc::new(gather!(Date32Array, Self::Date(value) => *value)),
            Type::Timestamp => {
                Arc::new(gather!(TimestampMicrosecondArray, Self::Timestamp(value) => value.0).with_timezone("UTC"))
            }
            _ if cells.is_empty() => new_empty_array(&kind.arrow()),
            _ => {
                let null = new_null_array(&kind.arrow(), 1);
                let rows = cells.iter().map(|cell| if let Self::Other(row) = cell { row.as_ref() } else { &*null });
                concat(&rows.collect::<Vec<_>>())?
            }
        })
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn suits(&self, kind: &Type) -> bool {
        match (self, kind) {
            (Self::Decimal(_, places), Type::Decimal(_, scale)) => places == scale,
            (Self::Other(row), _) => row.len() == 1 && *row.data_type() == kind.arrow(),
            (Self::Null, _)
            | (Self::Bool(_), Type::Bool)
            | (Self::Int(_), Type::Int)
            | (Self::Float(_), Type::Float)
            | (Self::Text(_), Type::Text)
            | (Self::Date(_), Type::Date)
            | (Self::Timestamp(_), Type::Timestamp) => true,
            _ => false,
        }
    }

    /// Writes what [`Encoder::matching`] would.
    pub fn write_matching(&self, out: &mut Vec<u8>) -> Result<(), Error> {
        match self {
            Self::Float(value) if !value.is_nan() => write_word(ordered((value + 0.0).to_bits().cast_signed()), out),
            Self::Null | Self::Float(_) => out.push(NULL),
            Self::Bool(value) => write_word(i64::from(*value), out),
            Self::Int(value) | Self::Timestamp(Instant(value)) => write_word(*value, out),
            Self::Date(day) => write_word(i64::from(*day), out),
            Self::Decimal(digits, _) => write_wide(*digits, out),
            Self::Text(text) => write_string(text.as_bytes(), out),
            Self::Other(row) => Encoder::new(row)?.write(0, out),
        }
        Ok(())
    }

    /// The one cell that these bytes hold.
    pub fn read(cell: &[u8], kind: &Type) -> Result<Self, Error> {
        let damaged = || Error::Malformed("bytes that are not a value");
        Ok(match (cell, kind) {
            ([NULL], _) => Self::Null,
            ([WORD, word @ ..], _) => {
                let word = from_sortable(word.try_into().map_err(|_| damaged())?);
                match kind {
                    Type::Bool => Self::Bool(word != 0),
                    Type::Float => Self::Float(f64::from_bits(ordered(word).cast_unsigned())),
                    Type::Date => Self::Date(word as i32),
                    Type::Timestamp => Self::Timestamp(Instant(word)),
                    _ => Self::Int(word),
                }
            }
            ([WIDE, wide @ ..], Type::Decimal(_, scale)) => {
                Self::Decimal(i128::from_be_bytes(wide.try_into().map_err(|_| damaged())?) ^ i128::MIN, *scale)
            }
            ([STRING, string @ .., 0, 0], Type::Text) => {
                Self::Text(String::from_utf8(unescape(string)).map_err(|_| damaged())?)
            }
            ([STRING, string @ .., 0, 0], _) => {
                let (converter, row) = (RowConverter::new(vec![SortField::new(kind.arrow())])?, unescape(string));
                Self::Other(converter.convert_rows([converter.parser().parse(&row)])?.remove(0))
            }
            _ => return Err(damaged()),
        })
    }
}

/// The first cell of these bytes, and the rest.
#[inline]
pub fn split_cell(bytes: &[u8]) -> (&[u8], &[u8]) {
    let length = match bytes.first() {
        Some(&WORD) => 9,
        Some(&WIDE) => 17,
        Some(&STRING) => bytes.windows(2).position(|pair| pair == [0, 0]).map_or(bytes.len(), |end| end + 2),
        _ => 1,
    };
    bytes.split_at(length.min(bytes.len()))
}

/// The first `count` cells of these bytes, and the rest.
#[inline]
pub fn split_cells(bytes: &[u8], count: usize) -> (&[u8], &[u8]) {
    let rest = (0..count).fold(bytes, |rest, _| split_cell(rest).1);
    bytes.split_at(bytes.len() - rest.len())
}

#[inline]
pub(crate) fn is_null(cell: &[u8]) -> bool {
    cell == [NULL]
}

#[inline]
pub fn sortable(word: i64) -> [u8; 8] {
    (word ^ i64::MIN).to_be_bytes()
}

#[inline]
pub fn from_sortable(bytes: [u8; 8]) -> i64 {
    i64::from_be_bytes(bytes) ^ i64::MIN
}

#[inline]
fn write_word(word: i64, out: &mut Vec<u8>) {
    out.push(WORD);
    out.extend(sortable(word));
}

fn write_wide(wide: i128, out: &mut Vec<u8>) {
    out.push(WIDE);
    out.extend((wide ^ i128::MIN).to_be_bytes());
}

/// Two zeros end a string, so a zero inside it is followed by 255.
pub fn write_string(string: &[u8], out: &mut Vec<u8>) {
    out.push(STRING);
    for (place, run) in string.split(|byte| *byte == 0).enumerate() {
        out.extend_from_slice(if place > 0 { &[0, 255] } else { &[] });
        out.extend_from_slice(run);
    }
    out.extend([0, 0]);
}

fn unescape(string: &[u8]) -> Vec<u8> {
    let (mut bytes, mut follows_zero) = (string.to_vec(), false);
    bytes.retain(|byte| !std::mem::replace(&mut follows_zero, *byte == 0));
    bytes
}
