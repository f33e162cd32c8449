//! Converts an array to a table's type.
//!
//! Invariant: no value changes or becomes null on the way, except that instants finer than a microsecond are cut.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, new_null_array};
use arrow::compute::cast;
use arrow::compute::kernels::cmp::distinct;
use arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, DecimalType, Float64Type, Int64Type, TimeUnit, TimestampMicrosecondType,
    TimestampNanosecondType,
};
use arrow::error::ArrowError;
use chrono::{DateTime, NaiveTime};

use crate::{Instant, Type, Zone};

/// The first value that does not fit. The caller decides whether the value may be shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Misfit {
    pub row: usize,
}

/// `zone` is that of dates and of times without a zone.
pub fn conform(array: &ArrayRef, kind: &Type, zone: Zone) -> Result<ArrayRef, Misfit> {
    let wanted = kind.arrow();
    if *array.data_type() == wanted {
        // Arrow's arithmetic checks that a decimal fits 128 bits, and not that it fits its digits.
        let too_wide = array.as_primitive_opt::<Decimal128Type>().and_then(|decimals| {
            let fits = |value| Decimal128Type::is_valid_decimal_precision(value, decimals.precision());
            decimals.iter().position(|value| !value.is_none_or(fits))
        });
        return too_wide.map_or_else(|| Ok(array.clone()), |row| Err(Misfit { row }));
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(&wanted, array.len()));
    }
    let nulls = array.logical_nulls();
    let present = |row: &usize| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row));
    let whole = Misfit { row: (0..array.len()).find(present).unwrap_or(0) };
    let converted = convert(array, kind, zone).map_err(|_| whole)?;
    if converted.null_count() > array.logical_null_count() {
        return Err((0..array.len())
            .filter(present)
            .find(|row| converted.is_null(*row))
            .map_or(whole, |row| Misfit { row }));
    }
    match changed_row(array, &converted, kind, zone).map_err(|_| whole)? {
        Some(row) => Err(Misfit { row }),
        None => Ok(converted),
    }
}

/// Values that do not fit come out null, as in Arrow's own cast.
fn convert(array: &ArrayRef, kind: &Type, zone: Zone) -> Result<ArrayRef, ArrowError> {
    let wanted = kind.arrow();
    let impossible = || ArrowError::CastError(format!("{} is not {kind}", array.data_type()));
    let inner = |array: &ArrayRef, kind: &Type| conform(array, kind, zone).map_err(|_| impossible());
    let zoned = DataType::Timestamp(TimeUnit::Microsecond, Some(zone.name().into()));
    match (array.data_type(), kind, &wanted) {
        (DataType::Dictionary(_, values), ..) => inner(&cast(array, values)?, kind),
        (DataType::Timestamp(unit, from), Type::Timestamp, _) => {
            let micros = match unit {
                TimeUnit::Nanosecond => {
                    array.as_primitive::<TimestampNanosecondType>().unary(|nanos| nanos.div_euclid(1000))
                }
                _ => cast(array, &DataType::Timestamp(TimeUnit::Microsecond, from.clone()))?
                    .as_primitive::<TimestampMicrosecondType>()
                    .clone(),
            };
            let instants = match from {
                None if zone != Zone::UTC => micros.unary_opt(|local| {
                    Some(Instant::from_local(DateTime::from_timestamp_micros(local)?.naive_utc(), zone).0)
                }),
                _ => micros,
            };
            Ok(Arc::new(instants.with_timezone("UTC")))
        }
        (DataType::Date32 | DataType::Date64, Type::Timestamp, _) => {
            let days = cast(array, &DataType::Date32)?;
            let midnights = days.as_primitive::<Date32Type>().unary_opt::<_, TimestampMicrosecondType>(|day| {
                Some(Instant::from_local(Date32Type::to_naive_date_opt(day)?.and_time(NaiveTime::MIN), zone).0)
            });
            Ok(Arc::new(midnights.with_timezone("UTC")))
        }
        (DataType::Timestamp(..), Type::Date, _) => cast(&cast(&inner(array, &Type::Timestamp)?, &zoned)?, &wanted),
        (from, Type::Timestamp, _) if from.is_string() => cast(&cast(array, &zoned)?, &wanted),
        // Arrow would read a number as a count of days or microseconds, and the other way round.
        (from, _, _) if from.is_numeric() && kind.is_time() || from.is_temporal() && kind.is_number() => {
            Err(impossible())
        }
        (DataType::List(_), Type::List(item), DataType::List(field)) => {
            let list = array.as_list::<i32>();
            let items = inner(list.values(), item)?;
            Ok(Arc::new(ListArray::try_new(field.clone(), list.offsets().clone(), items, list.nulls().cloned())?))
        }
        (DataType::LargeList(item) | DataType::FixedSizeList(item, _) | DataType::ListView(item), Type::List(_), _) => {
            inner(&cast(array, &DataType::List(item.clone()))?, kind)
        }
        (DataType::Struct(_), Type::Struct(columns), DataType::Struct(fields)) => {
            let record = array.as_struct();
            if record.column_names().iter().any(|name| fields.find(name).is_none()) {
                return Err(impossible());
            }
            let child = |column: &crate::Column| match record.column_by_name(&column.name) {
                Some(child) => inner(child, &column.kind),
                None => Ok(new_null_array(&column.kind.arrow(), record.len())),
            };
            let children = columns.iter().map(child).collect::<Result<_, _>>()?;
            Ok(Arc::new(StructArray::try_new(fields.clone(), children, record.nulls().cloned())?))
        }
        (DataType::Map(..), Type::Map(key, value), DataType::Map(field, _)) => {
            let (map, DataType::Struct(pair)) = (array.as_map(), field.data_type()) else { return Err(impossible()) };
            let entries =
                StructArray::try_new(pair.clone(), vec![inner(map.keys(), key)?, inner(map.values(), value)?], None)?;
            Ok(Arc::new(MapArray::try_new(field.clone(), map.offsets().clone(), entries, map.nulls().cloned(), false)?))
        }
        (from, ..) if from.is_nested() || wanted.is_nested() => Err(impossible()),
        (DataType::Int64, Type::Float, _) => {
            // A round trip cannot see this loss: the largest int saturates back to itself.
            let exact = |value: i64| Some(value as f64).filter(|float| *float as i128 == i128::from(value));
            Ok(Arc::new(array.as_primitive::<Int64Type>().unary_opt::<_, Float64Type>(exact)))
        }
        _ => cast(array, &wanted),
    }
}

/// The first row that a narrowing conversion rounded.
fn changed_row(from: &ArrayRef, to: &ArrayRef, kind: &Type, zone: Zone) -> Result<Option<usize>, ArrowError> {
    let source = from.data_type();
    let (before, after) = match kind {
        Type::Int if source.is_integer() => return Ok(None),
        // Adding zero makes -0.0 equal to the 0 that it became.
        Type::Int | Type::Decimal(..) | Type::Bool if source.is_floating() => {
            let floats =
                cast(from, &DataType::Float64)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(|x| x + 0.0);
            (Arc::new(floats) as ArrayRef, cast(to, &DataType::Float64)?)
        }
        Type::Int | Type::Decimal(..) | Type::Bool if source.is_numeric() => (from.clone(), cast(to, source)?),
        Type::Decimal(_, scale) if source.is_string() => {
            let texts = cast(from, &DataType::Utf8)?;
            let places =
                |text: &str| text.split_once('.').map_or(0, |(_, part)| part.trim().trim_end_matches('0').len());
            let rounded = |text: Option<&str>| text.is_some_and(|text| places(text) > usize::from(*scale));
            return Ok(texts.as_string::<i32>().iter().position(rounded));
        }
        Type::Date if matches!(source, DataType::Timestamp(..)) => {
            (convert(from, &Type::Timestamp, zone)?, convert(to, &Type::Timestamp, zone)?)
        }
        _ => return Ok(None),
    };
    Ok(distinct(&before, &after)?.values().set_indices().next())
}

#[cfg(test)]
mod tests {
    use arrow::array::{Float64Array, Int64Array, StringArray, TimestampSecondArray, UInt64Array};

    use super::*;

    fn misfit(array: impl Array + 'static, kind: Type) -> Option<usize> {
        conform(&(Arc::new(array) as ArrayRef), &kind, Zone::UTC).err().map(|misfit| misfit.row)
    }

    #[test]
    fn a_value_that_would_change_is_found() {
        assert_eq!(misfit(Float64Array::from(vec![3.0, -0.0]), Type::Int), None);
        assert_eq!(misfit(Float64Array::from(vec![3.0, 3.5]), Type::Int), Some(1));
        assert_eq!(misfit(Float64Array::from(vec![0.1, 0.125]), Type::Decimal(6, 2)), Some(1));
        assert_eq!(misfit(Int64Array::from(vec![1, (1 << 53) + 1]), Type::Float), Some(1));
        assert_eq!(misfit(Int64Array::from(vec![0, 1, 2]), Type::Bool), Some(2));
        assert_eq!(misfit(UInt64Array::from(vec![None, Some(u64::MAX)]), Type::Int), Some(1));
        assert_eq!(misfit(StringArray::from(vec!["1", "one"]), Type::Int), Some(1));
        assert_eq!(misfit(StringArray::from(vec!["1.500", "1.005"]), Type::Decimal(6, 2)), Some(1));
        assert_eq!(misfit(TimestampSecondArray::from(vec![86_400, 60]), Type::Date), Some(1));
        assert_eq!(misfit(Int64Array::from(vec![None, Some(5)]), Type::Timestamp), Some(1));
    }

    #[test]
    fn a_time_without_a_zone_is_in_the_projects() {
        let local: ArrayRef = Arc::new(TimestampSecondArray::from(vec![19_800]));
        let instants = conform(&local, &Type::Timestamp, Zone::Asia__Kolkata).unwrap();
        assert_eq!(instants.as_primitive::<TimestampMicrosecondType>().value(0), 0);
    }
}
