//! DataFusion's `count`, but for distinct values: of anything but ints it would keep a table of many kilobytes for
//! each group, and it would tell a float's two zeros apart.

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::functions_aggregate::count;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, SetMonotonicity, Signature, StatisticsArgs,
};

use super::distinct::{Distinct, Distincts};

#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Count(count::Count);

/// The type whose distinct values are counted, if that is not left to DataFusion.
fn distinct<'a>(call: &'a AccumulatorArgs) -> Option<&'a DataType> {
    let [value] = call.expr_fields else { return None };
    let is_ours = |kind: &&DataType| !kind.is_integer() && !matches!(kind, DataType::Null | DataType::Dictionary(..));
    Some(value.data_type()).filter(is_ours).filter(|_| call.is_distinct)
}

impl AggregateUDFImpl for Count {
    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match distinct(&call).filter(|kind| kind.is_floating()) {
            Some(kind) => {
                let inner = self.0.accumulator(AccumulatorArgs { is_distinct: false, ..call.clone() })?;
                Ok(Box::new(Distinct::new(inner, kind)?))
            }
            None => self.0.accumulator(call),
        }
    }

    fn groups_accumulator_supported(&self, call: AccumulatorArgs) -> bool {
        distinct(&call).is_some() || self.0.groups_accumulator_supported(call)
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let Some(kind) = distinct(&call) else { return self.0.create_groups_accumulator(call) };
        let inner = self.0.create_groups_accumulator(AccumulatorArgs { is_distinct: false, ..call.clone() })?;
        Ok(Box::new(Distincts::new(inner, kind)?))
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        self.0.create_sliding_accumulator(call)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.0.return_type(given)
    }

    fn is_nullable(&self) -> bool {
        self.0.is_nullable()
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.0.state_fields(call)
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        self.0.reverse_expr()
    }

    fn default_value(&self, kind: &DataType) -> Result<ScalarValue> {
        self.0.default_value(kind)
    }

    fn value_from_stats(&self, known: &StatisticsArgs) -> Option<ScalarValue> {
        self.0.value_from_stats(known)
    }

    fn set_monotonicity(&self, kind: &DataType) -> SetMonotonicity {
        self.0.set_monotonicity(kind)
    }
}
