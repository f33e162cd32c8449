//! Safe arithmetic: `/` is true division, and overflow and division by zero are errors.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Datum, Float64Array};
use arrow::compute::kernels::numeric;
use arrow::compute::{cast, try_binary};
use arrow::datatypes::{
    DataType, Float64Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, IntervalUnit,
};
use arrow::error::ArrowError;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::logical_expr::binary::BinaryTypeCoercer;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
    lit,
};
use datafusion::physical_expr_common::datum::apply;
use datafusion::sql::sqlparser::ast::BinaryOperator;

const INTERVAL: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

#[derive(Debug)]
pub(crate) struct Planner;

#[derive(Debug)]
pub(crate) struct Negation;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    DivideWhole,
    /// An int times an interval.
    Stretch,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked(Operation, Signature);

#[derive(Debug, PartialEq, Eq, Hash)]
struct IsMissing(Signature);

impl ExprPlanner for Planner {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let are = |test: fn(&DataType) -> bool| {
            [&raw.left, &raw.right]
                .iter()
                .all(|side| side.get_type(schema).is_ok_and(|kind| test(&kind) || kind.is_null()))
        };
        let is_interval = |side: &Expr| side.get_type(schema).is_ok_and(|kind| kind == INTERVAL);
        let operation = match raw.op {
            BinaryOperator::Multiply if is_interval(&raw.right) => Operation::Stretch,
            BinaryOperator::Multiply if is_interval(&raw.left) => {
                return Ok(PlannerResult::Planned(Operation::Stretch.call(raw.right, raw.left)));
            }
            BinaryOperator::Plus if are(DataType::is_integer) => Operation::Add,
            BinaryOperator::Minus if are(DataType::is_integer) => Operation::Subtract,
            BinaryOperator::Multiply if are(DataType::is_integer) => Operation::Multiply,
            BinaryOperator::Divide if are(DataType::is_numeric) => Operation::Divide,
            BinaryOperator::DuckIntegerDivide if are(DataType::is_integer) => Operation::DivideWhole,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        Ok(PlannerResult::Planned(operation.call(raw.left, raw.right)))
    }
}

pub(crate) fn operations() -> impl Iterator<Item = ScalarUDF> {
    use Operation::{Add, Divide, DivideWhole, Multiply, Stretch, Subtract};
    [Add, Subtract, Multiply, Divide, DivideWhole, Stretch].into_iter().map(Operation::function)
}

pub(crate) fn multiply(left: Expr, right: Expr) -> Expr {
    Operation::Multiply.call(left, right)
}

/// Numbers, and times as counts of their units.
pub(crate) fn as_floats(values: &ArrayRef) -> Result<Float64Array> {
    let values = if values.data_type().is_temporal() { &cast(values, &DataType::Int64)? } else { values };
    Ok(cast(values, &DataType::Float64)?.as_primitive().clone())
}

/// Rises with the number.
#[inline]
pub(crate) fn order_key(value: f64) -> u64 {
    let bits = value.to_bits();
    bits ^ ((bits.cast_signed() >> 63).cast_unsigned() | 1 << 63)
}

impl FunctionRewrite for Negation {
    fn name(&self) -> &str {
        "checked_negation"
    }

    fn rewrite(&self, expression: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        Ok(match expression {
            Expr::Negative(value) if value.get_type(schema).is_ok_and(|kind| kind == DataType::Int64) => {
                Transformed::yes(Operation::Subtract.call(lit(0_i64), *value))
            }
            other => Transformed::no(other),
        })
    }
}

impl Operation {
    /// The types of its sides and of its result. A `case` or a `union` that looked like an int while the query was
    /// planned may turn out to be a float or a decimal, so this is asked again once they are known.
    fn types(self, sides: &[DataType]) -> Result<([DataType; 2], DataType)> {
        let all = |kind: DataType| Ok(([kind.clone(), kind.clone()], kind));
        let operator = match self {
            Self::Divide => return all(DataType::Float64),
            Self::Stretch if sides[0].is_integer() || sides[0].is_null() => {
                return Ok(([DataType::Int64, INTERVAL], INTERVAL));
            }
            Self::Stretch => return plan_err!("an interval can be multiplied only by an int."),
            _ if sides.iter().all(|kind| kind.is_integer() || kind.is_null()) => return all(DataType::Int64),
            Self::Add => Operator::Plus,
            Self::Subtract => Operator::Minus,
            Self::Multiply => Operator::Multiply,
            Self::DivideWhole => return plan_err!("`//` needs ints."),
        };
        let coercer = BinaryTypeCoercer::new(&sides[0], &operator, &sides[1]);
        Ok((coercer.get_input_types()?.into(), coercer.get_result_type()?))
    }

    fn call(self, left: Expr, right: Expr) -> Expr {
        self.function().call(vec![left, right])
    }

    fn function(self) -> ScalarUDF {
        ScalarUDF::new_from_impl(Checked(self, Signature::user_defined(Volatility::Immutable)))
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Add => ("add", "+"),
            Self::Subtract => ("subtract", "-"),
            Self::Multiply => ("multiply", "*"),
            Self::Stretch => ("stretch", "*"),
            Self::Divide => ("divide", "/"),
            Self::DivideWhole => ("divide_whole", "//"),
        }
    }
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        self.0.names().0
    }

    /// The brackets keep `(a + b) * c` and `a + b * c` apart, since DataFusion tells expressions by their names.
    fn schema_name(&self, sides: &[Expr]) -> Result<String> {
        Ok(format!("({} {} {})", sides[0].schema_name(), self.0.names().1, sides[1].schema_name()))
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn coerce_types(&self, sides: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.0.types(sides)?.0.into())
    }

    fn return_type(&self, sides: &[DataType]) -> Result<DataType> {
        Ok(self.0.types(sides)?.1)
    }

    fn is_strict(&self) -> bool {
        true
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match self.0 {
            Operation::Stretch => return stretch(&call),
            Operation::Add => numeric::add,
            Operation::Subtract => numeric::sub,
            Operation::Multiply => numeric::mul,
            Operation::Divide => divide,
            Operation::DivideWhole => numeric::div,
        };
        apply(&call.args[0], &call.args[1], kernel)
    }
}

fn stretch(call: &ScalarFunctionArgs) -> Result<ColumnarValue> {
    let (times, lengths) = (call.args[0].to_array(call.number_rows)?, call.args[1].to_array(call.number_rows)?);
    let stretch = |times: i64, length: IntervalMonthDayNano| {
        let part = |part: i32| i32::try_from(times.checked_mul(part.into())?).ok();
        let whole = || {
            Some(IntervalMonthDayNano::new(
                part(length.months)?,
                part(length.days)?,
                times.checked_mul(length.nanoseconds)?,
            ))
        };
        whole().ok_or_else(|| ArrowError::ArithmeticOverflow("in an interval".to_owned()))
    };
    let stretched = try_binary::<_, _, _, IntervalMonthDayNanoType>(
        times.as_primitive::<Int64Type>(),
        lengths.as_primitive::<IntervalMonthDayNanoType>(),
        stretch,
    )?;
    Ok(ColumnarValue::Array(Arc::new(stretched)))
}

fn divide(dividends: &dyn Datum, divisors: &dyn Datum) -> Result<ArrayRef, ArrowError> {
    let (quotients, (divisors, is_constant)) = (numeric::div(dividends, divisors)?, divisors.get());
    let divisors = divisors.as_primitive::<Float64Type>().values();
    let by_zero = |row: usize| divisors[if is_constant { 0 } else { row }] == 0.0 && quotients.is_valid(row);
    if divisors.contains(&0.0) && (0..quotients.len()).any(by_zero) {
        Err(ArrowError::DivideByZero)
    } else {
        Ok(quotients)
    }
}

/// `is_missing(x)`: whether it is null or NaN.
pub(crate) fn is_missing() -> ScalarUDF {
    ScalarUDF::new_from_impl(IsMissing(Signature::any(1, Volatility::Immutable)))
}

impl ScalarUDFImpl for IsMissing {
    fn name(&self) -> &str {
        "is_missing"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = call.args[0].to_array(call.number_rows)?;
        let missing = match values.as_primitive_opt::<Float64Type>() {
            Some(floats) => floats.iter().map(|value| Some(value.is_none_or(f64::is_nan))).collect::<BooleanArray>(),
            None => arrow::compute::is_null(&values)?,
        };
        Ok(ColumnarValue::Array(Arc::new(missing)))
    }
}
