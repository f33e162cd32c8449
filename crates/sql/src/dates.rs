//! Casts instants to dates with one look at the zone's rules for each day, where Arrow has one for each row.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date32Array, TimestampMicrosecondArray};
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Date32Type, Field, FieldRef, TimestampMicrosecondType};
use chrono::{DateTime, Offset, TimeZone};
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use tidegate_core::{Instant, Zone};

use crate::session::Session;

const DAY: i64 = 86_400_000_000;

#[derive(Debug, PartialEq, Eq, Hash)]
struct DateOf(Zone, Signature);

/// What to call in the place of a cast, if that is of an instant to a date.
pub(crate) fn substitute(session: &Session, cast: &Cast, schema: &DFSchema) -> Option<Expr> {
    let applies =
        *cast.field.data_type() == DataType::Date32 && cast.expr.get_type(schema).ok()? == session.timestamp();
    applies.then(|| date_of(session.zone).call(vec![*cast.expr.clone()]))
}

pub(crate) fn date_of(zone: Zone) -> ScalarUDF {
    ScalarUDF::new_from_impl(DateOf(zone, Signature::any(1, Volatility::Immutable)))
}

/// None if there are more days than rows, or a time is beyond the calendar.
fn dates(times: &TimestampMicrosecondArray, zone: Zone) -> Option<Date32Array> {
    let (first, last) = (min(times)?.div_euclid(DAY), max(times)?.div_euclid(DAY));
    if last - first > times.len() as i64 || first.abs().max(last.abs()) > 1_000_000 {
        return None;
    }
    let offset = |day: i64| {
        let midnight = DateTime::from_timestamp_micros(day * DAY)?.naive_utc();
        Some(i64::from(zone.offset_from_utc_datetime(&midnight).fix().local_minus_utc()) * 1_000_000)
    };
    let offsets = (first..=last + 1).map(offset).collect::<Option<Vec<i64>>>()?;
    Some(times.unary(|time| {
        // No zone has changed its clocks and changed them back within a day. What lies under a null may be any day.
        match offsets.get((time.div_euclid(DAY) - first) as usize..) {
            Some([before, after, ..]) if before == after => (time + before).div_euclid(DAY) as i32,
            Some([_, _, ..]) => Date32Type::from_naive_date(Instant(time).date(zone)),
            _ => 0,
        }
    }))
}

impl ScalarUDFImpl for DateOf {
    fn name(&self) -> &str {
        "date_of"
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        Ok(arguments[0].schema_name().to_string())
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Date32)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(self.name(), DataType::Date32, call.arg_fields[0].is_nullable())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let quickly = match &call.args[0] {
            ColumnarValue::Array(times) => times.as_primitive_opt::<TimestampMicrosecondType>(),
            ColumnarValue::Scalar(_) => None,
        };
        match quickly.and_then(|times| dates(times, self.0)) {
            Some(dates) => Ok((Arc::new(dates) as ArrayRef).into()),
            None => call.args[0].cast_to(&DataType::Date32, Some(&DEFAULT_CAST_OPTIONS)),
        }
    }
}
