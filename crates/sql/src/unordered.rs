//! Lets rows be sorted by `abs(a - b)` or `sqrt(abs(x))`.
//!
//! DataFusion asks such a function whether it rises with its argument. It fails where that argument's range is not
//! known, and the query then fails with it. Here the answer is always that nothing is known.

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::sort_properties::ExprProperties;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Unordered(Arc<ScalarUDF>);

/// What to call in its place, if it is such a function.
pub(crate) fn substitute(call: &ScalarFunction) -> Option<Expr> {
    call.func.output_ordering(&vec![ExprProperties::new_unknown(); call.args.len()]).err()?;
    Some(wrap(call.func.clone()).call(call.args.clone()))
}

pub(crate) fn wrap(function: Arc<ScalarUDF>) -> ScalarUDF {
    ScalarUDF::new_from_impl(Unordered(function))
}

impl ScalarUDFImpl for Unordered {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        self.0.schema_name(arguments)
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        self.0.coerce_types(given)
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.0.return_type(given)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(call)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(call)
    }
}
