//! Fills in variables and Tidegate's own functions. It works on parsed SQL, so a value can never become code.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, ExactNumberInfo, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, Ident, ObjectName,
    TimezoneInfo, Value, VisitMut, visit_expressions_mut,
};
use tidegate_core::{Instant, Zone};
use tidegate_project::{Line, Literal};
use tidegate_run::Result;
use tidegate_run::engine::{Bindings, Counts};

pub(crate) fn rewrite(sql: &mut impl VisitMut, bindings: &Bindings, zone: Zone, counts: Option<Counts>) -> Result<()> {
    let outcome = visit_expressions_mut(sql, |expression| {
        match expression {
            Expr::Value(found) if let Value::Placeholder(name) = &found.value => {
                match variable(name.trim_start_matches('$'), bindings, zone) {
                    Some(value) => *expression = value,
                    None => {
                        return ControlFlow::Break(
                            Line(found.span.start.line as u32).problem(format!("there is no variable `{name}` here")),
                        );
                    }
                }
            }
            // DataFusion would read a whole number beyond 64 bits as a float.
            Expr::Value(found)
                if let Value::Number(digits, _) = &found.value
                    && digits.parse::<u64>().is_err()
                    && digits.len() <= 38
                    && digits.parse::<u128>().is_ok() =>
            {
                *expression = cast(
                    constant(Value::SingleQuotedString(digits.clone())),
                    DataType::Decimal(ExactNumberInfo::PrecisionAndScale(38, 0)),
                );
            }
            Expr::Function(function) => {
                match (function.name.to_string().to_lowercase().as_str(), &mut function.args, counts) {
                    // The parser takes this common name of a column for a function.
                    ("user", FunctionArguments::None, _) => *expression = Expr::Identifier(Ident::new("user")),
                    ("rows_in", _, Some(counts)) => {
                        *expression = constant(Value::Number(counts.rows_in.to_string(), false))
                    }
                    ("dropped_share", _, Some(counts)) => {
                        *expression = float(counts.dropped as f64 / counts.rows_in.max(1) as f64)
                    }
                    ("null_share", FunctionArguments::List(list), _) if list.args.len() == 1 => {
                        let mut is_missing = function.clone();
                        (is_missing.name, is_missing.filter, is_missing.over) = (named("is_missing"), None, None);
                        function.name = named("avg");
                        if let FunctionArguments::List(list) = &mut function.args {
                            list.args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(cast(
                                Expr::Function(is_missing),
                                DataType::Int(None),
                            )))];
                        }
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    });
    outcome.break_value().map_or(Ok(()), |problem| Err(problem.into()))
}

fn variable(name: &str, bindings: &Bindings, zone: Zone) -> Option<Expr> {
    let text = |text: String| constant(Value::SingleQuotedString(text));
    let instant = |instant: Instant| cast(text(instant.to_string()), DataType::Timestamp(None, TimezoneInfo::None));
    Some(match (name, &bindings.slice) {
        ("as_of", _) => instant(bindings.as_of),
        ("today", _) => cast(text(bindings.as_of.date(zone).to_string()), DataType::Date),
        ("start", Some(slice)) => instant(slice.start),
        ("end", Some(slice)) => instant(slice.end),
        ("start" | "end", None) if !bindings.is_question => {
            constant(Value::Placeholder(if name == "start" { "$1" } else { "$2" }.to_owned()))
        }
        _ => match bindings.variables.get(name)? {
            Literal::Bool(value) => constant(Value::Boolean(*value)),
            Literal::Int(value) => constant(Value::Number(value.to_string(), false)),
            Literal::Float(value) => float(*value),
            Literal::Text(value) => text(value.clone()),
        },
    })
}

fn constant(value: Value) -> Expr {
    Expr::value(value)
}

fn float(value: f64) -> Expr {
    constant(Value::Number(format!("{value:?}"), false))
}

fn cast(value: Expr, data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(value), data_type, array: false, format: None }
}

fn named(name: &str) -> ObjectName {
    ObjectName::from(Ident::new(name))
}
