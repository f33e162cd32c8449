//! An exact quantile of all the rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array};
use arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::Accumulator;

use super::lists::lists;
use super::quantile::in_type;
use super::values::Values;
use crate::arithmetic::as_floats;

#[derive(Debug)]
pub(super) struct Overall {
    pub share: f64,
    pub output: DataType,
    pub values: Values,
}

impl Accumulator for Overall {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.add(as_floats(&values[0])?)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let mut lists = states[0].as_list::<i32>().iter().flatten();
        lists.try_for_each(|list| self.values.add(list.as_primitive::<Float64Type>().clone()))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let mut values = Vec::<f64>::new();
        self.values.visit(|some| values.extend(some))?;
        let lengths = vec![values.len()];
        Ok(vec![ScalarValue::List(Arc::new(lists(Arc::new(Float64Array::from(values)), lengths)?.as_list().clone()))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let found = self.values.quantile(self.share)?;
        ScalarValue::try_from_array(&in_type(Float64Array::from(vec![found]), &self.output)?, 0)
    }

    /// The values find their own room.
    fn size(&self) -> usize {
        size_of::<Self>()
    }
}
