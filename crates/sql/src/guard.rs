//! Makes a division wait for the condition before it, as in `n <> 0 and x / n > 1`, which DataFusion does not promise.

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, Operator, binary_expr, lit, when};
use datafusion::sql::sqlparser::ast::BinaryOperator;

/// As a planner it puts the division in a `case`, and as a rewrite it keeps it there.
#[derive(Debug)]
pub(crate) struct Guard;

impl ExprPlanner for Guard {
    fn plan_binary_op(&self, raw: RawBinaryExpr, _: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let op = match raw.op {
            BinaryOperator::And if divides(&raw.right) => Operator::And,
            BinaryOperator::Or if divides(&raw.right) => Operator::Or,
            _ => return Ok(PlannerResult::Original(raw)),
        };
        let guarded = when(is_undecided(&raw.left, op)?, raw.right).end()?;
        Ok(PlannerResult::Planned(binary_expr(raw.left, op, guarded)))
    }
}

impl FunctionRewrite for Guard {
    fn name(&self) -> &str {
        "guard"
    }

    /// The optimiser turns a `case when` of conditions back into `and` and `or`. It leaves `case true when` alone.
    fn rewrite(&self, expression: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let is_condition = |case: &Expr| case.get_type(schema).is_ok_and(|kind| kind == DataType::Boolean);
        Ok(match &expression {
            Expr::Case(case @ Case { expr: None, .. }) if divides(&expression) && is_condition(&expression) => {
                Transformed::yes(Expr::Case(Case { expr: Some(Box::new(lit(true))), ..case.clone() }))
            }
            _ => Transformed::no(expression),
        })
    }
}

/// Whether it has a divisor that depends on the row.
fn divides(expression: &Expr) -> bool {
    let is_division = |part: &Expr| match part {
        Expr::ScalarFunction(call) if let [_, divisor] = &call.args[..] => {
            call.name().starts_with("divide") && divisor.any_column_refs()
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::Modulo, right, .. }) => right.any_column_refs(),
        _ => false,
    };
    expression.exists(|part| Ok(is_division(part))).unwrap_or(false)
}

/// Whether the left of an `and` or an `or` leaves the answer to its right. The guards that it has already are not copied
/// twice, or each further division would double the query.
fn is_undecided(left: &Expr, op: Operator) -> Result<Expr> {
    let is_open =
        |part: &Expr| if op == Operator::And { part.clone().is_not_false() } else { part.clone().is_not_true() };
    let (first, last) = match left {
        Expr::BinaryExpr(BinaryExpr { left: first, op: same, right }) if *same == op && divides(left) => {
            (is_undecided(first, op)?, &**right)
        }
        _ => return Ok(is_open(left)),
    };
    match last {
        Expr::Case(case)
            if let (None, [(guard, value)], None) = (&case.expr, &case.when_then_expr[..], &case.else_expr)
                && **guard == first =>
        {
            when(first, is_open(value)).otherwise(lit(false))
        }
        _ => Ok(first.and(is_open(last))),
    }
}
