//! `to_timestamp` and its kin. Given a column of text, DataFusion's read the right instants but leave off the zone that
//! their type promises, which fails the query.

use std::sync::Arc;

use arrow::array::make_array;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature};

#[derive(Debug, PartialEq, Eq, Hash)]
struct Zoned(Arc<ScalarUDF>);

pub(crate) fn functions(state: &SessionState) -> Vec<Arc<ScalarUDF>> {
    let theirs = state.scalar_functions().values().filter(|function| function.name().starts_with("to_timestamp"));
    theirs.map(|function| Arc::new(Zoned(function.clone()).into())).collect()
}

impl ScalarUDFImpl for Zoned {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        self.0.return_type(given)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let promised = call.return_type().clone();
        Ok(match self.0.inner().invoke_with_args(call)? {
            ColumnarValue::Array(instants) => {
                make_array(instants.to_data().into_builder().data_type(promised).build()?).into()
            }
            scalar => scalar,
        })
    }
}
