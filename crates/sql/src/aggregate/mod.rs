//! `count`, `sum`, `avg`, the variances and the quantiles, in place of DataFusion's.
//!
//! Invariant: each gives the same bits whatever the order of its rows and however they are shared among threads.

mod count;
mod distinct;
mod fold;
mod lists;
mod once;
mod ordered;
mod overall;
mod quantile;
mod values;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, GroupsAccumulator, ReversedUDAF, Signature, Volatility,
};
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::udaf::AggregateFunctionExpr;
use tidegate_core::{Memory, Moments};

pub(crate) use self::distinct::numbering;
use self::distinct::{Distinct, Distincts};
use self::fold::{Floats, Folding, Wholes};
pub(crate) use self::once::AggregateOnce;
pub(crate) use self::ordered::{ordered, substitute};
use self::quantile::Quantile;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Statistic {
    Sum,
    Avg,
    /// With the degrees of freedom that it loses.
    Variance(i64),
    Deviation(i64),
    Median,
    Quantile,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Exact {
    statistic: Statistic,
    /// Its name, and then its aliases.
    names: Vec<String>,
    signature: Signature,
    memory: Unseen,
}

/// Two functions are equal whatever their memory.
#[derive(Debug)]
struct Unseen(Memory);

impl PartialEq for Unseen {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Unseen {}

impl std::hash::Hash for Unseen {
    fn hash<H: std::hash::Hasher>(&self, _: &mut H) {}
}

fn is_quantile(call: &AggregateFunctionExpr) -> bool {
    call.fun().inner().downcast_ref::<Exact>().is_some_and(Exact::collects)
}

/// Whether its state grows with the rows of a group.
pub(crate) fn keeps_values(call: &AggregateFunctionExpr) -> bool {
    call.is_distinct() || is_quantile(call) || matches!(call.fun().name(), "array_agg" | "string_agg")
}

pub(crate) fn functions(memory: &Memory) -> impl Iterator<Item = AggregateUDF> {
    let all: [(Statistic, &[&str]); 8] = [
        (Statistic::Sum, &["sum"]),
        (Statistic::Avg, &["avg", "mean"]),
        (Statistic::Variance(1), &["var", "var_samp", "var_sample", "variance"]),
        (Statistic::Variance(0), &["var_pop", "var_population"]),
        (Statistic::Deviation(1), &["stddev", "stddev_samp"]),
        (Statistic::Deviation(0), &["stddev_pop"]),
        (Statistic::Median, &["median"]),
        (Statistic::Quantile, &["quantile", "quantile_cont", "percentile_cont"]),
    ];
    let exact = all.into_iter().map(|(statistic, names)| {
        let names = names.iter().map(ToString::to_string).collect();
        AggregateUDF::new_from_impl(Exact {
            statistic,
            names,
            signature: Signature::user_defined(Volatility::Immutable),
            memory: Unseen(memory.clone()),
        })
    });
    exact.chain([AggregateUDF::new_from_impl(count::Count::default())])
}

/// Serves a query with groups or one without.
trait Folds: Accumulator + GroupsAccumulator {}

impl<T: Accumulator + GroupsAccumulator> Folds for T {}

impl Exact {
    fn collects(&self) -> bool {
        matches!(self.statistic, Statistic::Median | Statistic::Quantile)
    }

    /// What it does with each value that it is shown, distinct or not.
    fn folding(&self, call: &AccumulatorArgs) -> Result<Box<dyn Folds>> {
        let (input, output) = (call.expr_fields[0].data_type(), call.return_type());
        Ok(match (self.statistic, input) {
            _ if self.collects() => Box::new(Quantile::new(share(call)?, output, &self.memory.0)),
            (Statistic::Variance(_) | Statistic::Deviation(_), _) => {
                Box::new(Folding::<Moments>::new(self.statistic, input, output))
            }
            (_, DataType::Float64) => Box::new(Folding::<Floats>::new(self.statistic, input, output)),
            _ => Box::new(Folding::<Wholes>::new(self.statistic, input, output)),
        })
    }
}

fn share(call: &AccumulatorArgs) -> Result<f64> {
    let share = match call.exprs.get(1).map(|share| share.downcast_ref::<Literal>().map(Literal::value)) {
        None => 0.5,
        Some(Some(ScalarValue::Float64(Some(share)))) if (0.0..=1.0).contains(share) => *share,
        Some(_) => return plan_err!("a quantile is a constant from 0 to 1, as in `quantile(x, 0.99)`"),
    };
    Ok(if call.order_bys.first().is_some_and(|order| order.options.descending) { 1.0 - share } else { share })
}

impl AggregateUDFImpl for Exact {
    fn name(&self) -> &str {
        &self.names[0]
    }

    fn aliases(&self) -> &[String] {
        &self.names[1..]
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let arguments = 1 + usize::from(self.statistic == Statistic::Quantile);
        let adds = matches!(self.statistic, Statistic::Sum | Statistic::Avg);
        let value = match given.first().filter(|_| given.len() == arguments) {
            Some(kind @ DataType::Decimal128(..)) if adds => kind.clone(),
            Some(kind @ DataType::Duration(_)) if adds || self.collects() => kind.clone(),
            Some(kind) if adds && (kind.is_integer() || *kind == DataType::Boolean) => DataType::Int64,
            Some(kind) if kind.is_numeric() || kind.is_null() => DataType::Float64,
            Some(kind) => {
                return plan_err!(
                    "`{}` needs numbers, not {kind}; a column that has had no values is text until its `type` is declared",
                    self.name()
                );
            }
            None => return plan_err!("`{}` takes {arguments} argument(s).", self.name()),
        };
        Ok([value, DataType::Float64][..arguments].to_vec())
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(match (self.statistic, self.coerce_types(given)?.swap_remove(0)) {
            (Statistic::Sum, DataType::Decimal128(_, scale)) => DataType::Decimal128(38, scale),
            (Statistic::Sum, kind) | (_, kind @ DataType::Duration(_)) => kind,
            _ => DataType::Float64,
        })
    }

    fn state_fields(&self, call: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let kind = match (call.is_distinct, self.collects()) {
            (true, _) => DataType::new_list(call.input_fields[0].data_type().clone(), true),
            (_, true) => DataType::new_list(DataType::Float64, true),
            _ => DataType::Binary,
        };
        Ok(vec![Arc::new(Field::new(format!("{}[state]", call.name), kind, true))])
    }

    fn accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        match self.collects() && !call.is_distinct {
            true => Ok(Box::new(overall::Overall {
                share: share(&call)?,
                output: call.return_type().clone(),
                values: values::Values::new(&self.memory.0),
            })),
            false => self.create_sliding_accumulator(call),
        }
    }

    fn create_sliding_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let inner = self.folding(&call)?;
        Ok(if call.is_distinct { Box::new(Distinct::new(inner, call.expr_fields[0].data_type())?) } else { inner })
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, call: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        let inner = self.folding(&call)?;
        Ok(if call.is_distinct { Box::new(Distincts::new(inner, call.expr_fields[0].data_type())?) } else { inner })
    }

    fn supports_within_group_clause(&self) -> bool {
        self.statistic == Statistic::Quantile
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn reverse_expr(&self) -> ReversedUDAF {
        if self.collects() { ReversedUDAF::NotSupported } else { ReversedUDAF::Identical }
    }
}
