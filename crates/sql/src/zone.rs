//! Keeps dates and epoch seconds in the project's zone, where DataFusion would go through UTC or a zoneless time.

use arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast, lit};

/// Functions that bring all their arguments to one type.
const CHOOSERS: [&str; 6] = ["coalesce", "greatest", "least", "nullif", "nvl", "nvl2"];

/// It holds the type of an instant, and must run before types are coerced.
#[derive(Debug)]
pub(crate) struct Local(pub DataType);

impl FunctionRewrite for Local {
    fn name(&self) -> &str {
        "local_time"
    }

    fn rewrite(&self, expression: Expr, schema: &DFSchema, _: &ConfigOptions) -> Result<Transformed<Expr>> {
        let kind = |part: &Expr| part.get_type(schema).unwrap_or(DataType::Null);
        match &expression {
            Expr::ScalarFunction(call)
                if let ("from_unixtime" | "to_timestamp", [seconds]) = (call.name(), &call.args[..])
                    && kind(seconds).is_integer() =>
            {
                let micros = crate::arithmetic::multiply(seconds.clone(), lit(1_000_000_i64));
                return Ok(Transformed::yes(cast(micros, self.0.clone())));
            }
            Expr::ScalarFunction(call)
                if let ("to_unixtime", [day]) = (call.name(), &call.args[..])
                    && kind(day) == DataType::Date32 =>
            {
                return expression.map_children(|day| Ok(Transformed::yes(cast(day, self.0.clone()))));
            }
            Expr::ScalarFunction(call) if CHOOSERS.contains(&call.name()) => {}
            Expr::BinaryExpr(_) | Expr::Between(_) | Expr::InList(_) | Expr::Case(_) => {}
            _ => return Ok(Transformed::no(expression)),
        }
        // A date that meets an instant is its local midnight.
        let mut meets_instant = false;
        expression.apply_children(|part| {
            meets_instant |= matches!(kind(part), DataType::Timestamp(_, Some(_)));
            Ok(TreeNodeRecursion::Continue)
        })?;
        expression.map_children(|part| match meets_instant && kind(&part) == DataType::Date32 {
            true => Ok(Transformed::yes(cast(part, self.0.clone()))),
            false => Ok(Transformed::no(part)),
        })
    }
}

/// Whether coercion has taken an instant's zone away, as it does where one meets a date in a `union` or a `using`.
pub(crate) fn is_lost(typed: &LogicalPlan) -> bool {
    let mut is_lost = false;
    let _ = typed.apply_with_subqueries(|node| {
        let schema = merge_schema(&node.inputs());
        let loses = |part: &Expr| {
            Ok(matches!(part, Expr::Cast(cast) if matches!(cast.field.data_type(), DataType::Timestamp(_, None))
                && matches!(cast.expr.get_type(&schema), Ok(DataType::Timestamp(_, Some(_))))))
        };
        is_lost |= node.expressions().iter().any(|expression| expression.exists(loses).unwrap_or(false));
        Ok(TreeNodeRecursion::Continue)
    });
    is_lost
}
