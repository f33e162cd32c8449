//! JSON values as a table's types.
//!
//! Invariant: a value is taken as it is written or refused. A number is never text.

use std::sync::Arc;

use arrow::array::{ArrayRef, ListArray, MapArray, StructArray};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::DataType;
use serde_json::Value;
use tidegate_core::{Column, Instant, Type, Zone, conform};
use tidegate_temporal::Cell;

use super::Refusal;

/// A value of this column. `zone` is that of times without one.
pub fn cell_of_json(value: &Value, column: &Column, zone: Zone) -> Result<Cell, Refusal> {
    cell(value, &column.kind, zone).ok_or_else(|| {
        Refusal::BadRequest(format!("`{}` is {}, and was given {}", column.name, column.kind, misfit(value)))
    })
}

/// The values of this column, one for each row.
pub fn column_of_json<'a>(
    values: impl IntoIterator<Item = &'a Value>,
    column: &Column,
    zone: Zone,
) -> Result<ArrayRef, Refusal> {
    let cell = |(row, value)| {
        cell_of_json(value, column, zone)
            .map_err(|refusal| Refusal::BadRequest(format!("in row {}, {refusal}", row + 1)))
    };
    let cells = (0_usize..).zip(values).map(cell).collect::<Result<Vec<_>, _>>()?;
    Cell::column(&cells, &column.kind).map_err(|error| Refusal::BadRequest(error.to_string()))
}

fn misfit(value: &Value) -> &'static str {
    match value {
        Value::Number(_) => "a number that does not fit",
        Value::String(_) => "text that does not fit",
        Value::Array(_) => "a list that does not fit",
        Value::Object(_) => "an object that does not fit",
        Value::Bool(_) | Value::Null => "true or false",
    }
}

fn cell(value: &Value, kind: &Type, zone: Zone) -> Option<Cell> {
    let written = |plain: Cell, as_written: &Type| {
        Cell::all(&conform(&Cell::column([&plain], as_written).ok()?, kind, zone).ok()?).ok()?.pop()
    };
    match (value, kind) {
        (Value::Null, _) => Some(Cell::Null),
        (Value::Bool(value), Type::Bool) => Some(Cell::Bool(*value)),
        (Value::String(text), Type::Text) => Some(Cell::Text(text.clone())),
        (Value::String(text), Type::Timestamp) => Instant::parse(text, zone).ok().map(Cell::Timestamp),
        (Value::String(text), Type::Date) => {
            written(Cell::Timestamp(Instant::parse(text, zone).ok()?), &Type::Timestamp)
        }
        (Value::String(text), Type::Bool) => text.parse().ok().map(Cell::Bool),
        (Value::String(text), _) if kind.is_number() => written(Cell::Text(text.clone()), &Type::Text),
        (Value::Number(number), Type::Int) if let Some(value) = number.as_i64() => Some(Cell::Int(value)),
        (Value::Number(number), Type::Float) if number.is_f64() => number.as_f64().map(Cell::Float),
        // The digits that were written, and not the binary fraction that is nearest to them.
        (Value::Number(number), Type::Decimal(..)) if number.is_f64() => {
            written(Cell::Text(number.as_f64()?.to_string()), &Type::Text)
        }
        (Value::Number(number), _) if kind.is_number() => match number.as_i64() {
            Some(value) => written(Cell::Int(value), &Type::Int),
            None => written(Cell::Float(number.as_f64().filter(|_| number.is_f64())?), &Type::Float),
        },
        _ => nested(value, kind, zone).map(Cell::Other),
    }
}

fn nested(value: &Value, kind: &Type, zone: Zone) -> Option<ArrayRef> {
    let column = |values: Vec<&Value>, kind: &Type| {
        Cell::column(&values.iter().map(|value| cell(value, kind, zone)).collect::<Option<Vec<_>>>()?, kind).ok()
    };
    Some(match (value, kind, kind.arrow()) {
        (Value::Array(items), Type::List(item), DataType::List(field)) => {
            let (ends, items) = (OffsetBuffer::from_lengths([items.len()]), column(items.iter().collect(), item)?);
            Arc::new(ListArray::try_new(field, ends, items, None).ok()?)
        }
        (Value::Object(object), Type::Struct(columns), DataType::Struct(fields)) => {
            object.keys().all(|name| fields.find(name).is_some()).then_some(())?;
            let field = |field: &Column| column(vec![object.get(&field.name).unwrap_or(&Value::Null)], &field.kind);
            Arc::new(StructArray::try_new(fields, columns.iter().map(field).collect::<Option<_>>()?, None).ok()?)
        }
        (Value::Object(object), Type::Map(key, item), DataType::Map(field, _)) => {
            let DataType::Struct(pair) = field.data_type().clone() else { return None };
            let keys: Vec<Value> = object.keys().cloned().map(Value::String).collect();
            let arrays = vec![column(keys.iter().collect(), key)?, column(object.values().collect(), item)?];
            let (ends, entries) =
                (OffsetBuffer::from_lengths([keys.len()]), StructArray::try_new(pair, arrays, None).ok()?);
            Arc::new(MapArray::try_new(field, ends, entries, None, false).ok()?)
        }
        _ => return None,
    })
}
