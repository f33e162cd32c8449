//! What a feature group computes, and the type of each of its values.

use arrow::datatypes::DECIMAL128_MAX_PRECISION;
use serde::{Deserialize, Serialize};
use tidegate_core::settings::{Aggregate, Window};
use tidegate_core::{Duration, Type};

use crate::Error;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// A latest value comes from a row in `[t - ttl, t]`.
    pub ttl: Option<Duration>,
    /// Every value is null when the whole table has no known row in `[t - max_lag, t]`.
    pub max_lag: Option<Duration>,
    /// The types of [`crate::Events::inputs`].
    pub inputs: Vec<Type>,
    pub values: Vec<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value {
    /// A place in [`Group::inputs`]. Only `count(*)` has none.
    pub input: Option<usize>,
    /// Over the rows in `[t - length, t)`. With none, this is the latest value.
    pub window: Option<Window>,
}

impl Group {
    /// The type of each value.
    pub fn types(&self) -> Result<Vec<Type>, Error> {
        (0..self.values.len()).map(|value| self.type_of(value)).collect()
    }

    pub(crate) fn type_of(&self, value: usize) -> Result<Type, Error> {
        let Value { input, window } = self.values[value];
        let aggregate = window.map(|window| window.aggregate);
        if input.is_none() && aggregate == Some(Aggregate::Count) {
            return Ok(Type::Int);
        }
        let found = input.and_then(|input| self.inputs.get(input)).ok_or(Error::Malformed("a value with no input"))?;
        let Some(aggregate) = aggregate else { return Ok(found.clone()) };
        let unsuited = |needs| Err(Error::Unsuited { value, aggregate, needs, found: found.clone() });
        match (aggregate, found) {
            (Aggregate::Count, _) => Ok(Type::Int),
            (Aggregate::Sum | Aggregate::Avg | Aggregate::Stddev, _) if !found.is_number() => unsuited("a number"),
            (_, Type::List(_) | Type::Struct(_) | Type::Map(..)) => unsuited("a single value"),
            (Aggregate::CountDistinct, _) => Ok(Type::Int),
            (Aggregate::Avg | Aggregate::Stddev, _) => Ok(Type::Float),
            (Aggregate::Sum, Type::Decimal(_, scale)) => Ok(Type::Decimal(DECIMAL128_MAX_PRECISION, *scale)),
            (Aggregate::Sum | Aggregate::Min | Aggregate::Max, _) => Ok(found.clone()),
        }
    }

    pub fn has_latest(&self) -> bool {
        self.values.iter().any(|value| value.window.is_none())
    }

    pub(crate) fn longest_window(&self) -> i64 {
        self.values.iter().filter_map(|value| Some(value.window?.length.0)).fold(0, i64::max)
    }

    /// How many microseconds back from an ask any value looks.
    pub(crate) fn reach(&self) -> u64 {
        let reach = |value: &Value| value.window.map(|window| window.length).or(self.ttl);
        self.values
            .iter()
            .map(|value| reach(value).map_or(u64::MAX, |length| length.0.unsigned_abs()))
            .fold(0, u64::max)
    }
}
