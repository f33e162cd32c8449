//! Gives each SQLite column one type, although SQLite lets any cell hold anything.
//!
//! Invariant: a value that is not exactly one of its column's type is refused, and its message does not quote it.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryBuilder, BooleanBuilder, Date32Builder, Float64Builder, Int64Builder, NullArray, StringBuilder,
    TimestampMicrosecondBuilder,
};
use arrow::compute::kernels::cast_utils::string_to_datetime;
use arrow::datatypes::Date32Type;
use rusqlite::types::ValueRef;
use tidegate_core::{Instant, Zone};

pub enum Decoder {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Text(StringBuilder),
    Binary(BinaryBuilder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    /// This many nulls, in a column with no type and no value.
    Blank(usize),
}

impl Decoder {
    /// By SQLite's own rules of affinity, and the customary names for the types that it lacks.
    pub fn declared(declaration: &str) -> Option<Self> {
        let declaration = declaration.to_lowercase();
        let has = |parts: &[&str]| parts.iter().any(|part| declaration.contains(part));
        Some(match declaration.as_str() {
            "bool" | "boolean" => Self::Bool(BooleanBuilder::new()),
            "date" => Self::Date(Date32Builder::new()),
            _ if has(&["datetime", "timestamp"]) => {
                Self::Timestamp(TimestampMicrosecondBuilder::new().with_timezone("UTC"))
            }
            // These two have `int` in them by accident.
            _ if has(&["point", "interval"]) => return None,
            _ if has(&["int"]) => Self::Int(Int64Builder::new()),
            _ if has(&["char", "clob", "text"]) => Self::Text(StringBuilder::new()),
            _ if has(&["real", "floa", "doub", "decimal", "numeric"]) => Self::Float(Float64Builder::new()),
            _ => return None,
        })
    }

    /// For a column in which SQLite's `typeof` finds these classes. A mixture is refused later, at its first odd row.
    pub fn holding(classes: &str) -> Self {
        match classes {
            _ if classes.contains("real") => Self::Float(Float64Builder::new()),
            _ if classes.contains("integer") => Self::Int(Int64Builder::new()),
            _ if classes.contains("text") => Self::Text(StringBuilder::new()),
            _ if classes.contains("blob") => Self::Binary(BinaryBuilder::new()),
            _ => Self::Blank(0),
        }
    }

    pub fn push(&mut self, value: ValueRef<'_>, zone: Zone) -> Result<(), String> {
        use ValueRef::{Blob, Integer, Null, Real, Text};
        match (self, value) {
            (Self::Bool(values), Null) => values.append_null(),
            (Self::Bool(values), Integer(flag @ (0 | 1))) => values.append_value(flag == 1),
            (Self::Bool(_), _) => return Err(misfit(value, "0 or 1")),
            (Self::Int(values), Null) => values.append_null(),
            (Self::Int(values), Integer(int)) => values.append_value(int),
            (Self::Int(_), _) => return Err(misfit(value, "whole numbers")),
            (Self::Float(values), Null) => values.append_null(),
            (Self::Float(values), Real(float)) => values.append_value(float),
            (Self::Float(values), Integer(int)) if int as f64 as i128 == i128::from(int) => {
                values.append_value(int as f64);
            }
            (Self::Float(_), _) => return Err(misfit(value, "numbers that a float holds exactly")),
            (Self::Text(values), Null) => values.append_null(),
            (Self::Text(values), Text(bytes)) if let Ok(text) = str::from_utf8(bytes) => values.append_value(text),
            (Self::Text(_), _) => return Err(misfit(value, "text in UTF-8")),
            (Self::Binary(values), Null) => values.append_null(),
            (Self::Binary(values), Blob(bytes)) => values.append_value(bytes),
            (Self::Binary(_), _) => return Err(misfit(value, "blobs")),
            (Self::Date(values), _) => {
                let time = instant(value, zone)?;
                if time.is_some_and(|time| time != Instant::midnight(time.date(zone), zone)) {
                    return Err(misfit(value, "dates with no time of day"));
                }
                values.append_option(time.map(|time| Date32Type::from_naive_date(time.date(zone))));
            }
            (Self::Timestamp(values), _) => values.append_option(instant(value, zone)?.map(|time| time.0)),
            (Self::Blank(count), Null) => *count += 1,
            (Self::Blank(_), _) => return Err(misfit(value, "only nulls when it was first read")),
        }
        Ok(())
    }

    /// Takes the values so far.
    pub fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Bool(values) => Arc::new(values.finish()),
            Self::Int(values) => Arc::new(values.finish()),
            Self::Float(values) => Arc::new(values.finish()),
            Self::Text(values) => Arc::new(values.finish()),
            Self::Binary(values) => Arc::new(values.finish()),
            Self::Date(values) => Arc::new(values.finish()),
            Self::Timestamp(values) => Arc::new(values.finish()),
            Self::Blank(count) => Arc::new(NullArray::new(std::mem::take(count))),
        }
    }
}

/// A time in any of ISO 8601's usual spellings. A number is refused: it could count seconds, milliseconds or days.
pub fn instant(value: ValueRef<'_>, zone: Zone) -> Result<Option<Instant>, String> {
    if value == ValueRef::Null {
        return Ok(None);
    }
    // Arrow's parser is much the quicker, but declines times without seconds and those around a change of the clocks.
    let parse = |text| match string_to_datetime(&zone, text) {
        Ok(time) => Some(Instant(time.timestamp_micros())),
        Err(_) => Instant::parse(text, zone).ok(),
    };
    let time = value.as_str().ok().and_then(parse);
    time.map(Some).ok_or_else(|| misfit(value, "times written as 2026-03-01 or 2026-03-01 10:00:00"))
}

/// Roughly the bytes that a value takes in a batch.
pub fn size(value: ValueRef<'_>) -> usize {
    match value {
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => bytes.len(),
        _ => 8,
    }
}

fn misfit(value: ValueRef<'_>, expected: &str) -> String {
    let found = match value {
        ValueRef::Null => "null",
        ValueRef::Integer(_) => "an integer",
        ValueRef::Real(_) => "a real number",
        ValueRef::Text(_) => "some text",
        ValueRef::Blob(_) => "a blob",
    };
    format!("{found} there does not fit a column of {expected}; mend the value, or convert the column in a `query`")
}
