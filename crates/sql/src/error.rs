//! DataFusion's errors, sorted by remedy and put in the user's words.

use datafusion::arrow::error::ArrowError;
use datafusion::common::{DataFusionError, SchemaError};
use tidegate_core::words::suggest;
use tidegate_project::Problem;
use tidegate_run::Error;

/// What DataFusion puts before a function's own complaint about its arguments.
const COERCION: &str = "user-defined coercion failed with: ";

pub fn explain(error: DataFusionError) -> Error {
    explain_borrowed(&error)
}

pub fn explain_borrowed(error: &DataFusionError) -> Error {
    let line = error
        .diagnostic()
        .and_then(|diagnostic| diagnostic.span)
        .map(|span| span.start.line as u32)
        .filter(|line| *line > 0);
    let problem = match error.find_root() {
        DataFusionError::SchemaError(cause, _) => match &**cause {
            SchemaError::FieldNotFound { field, valid_fields } => {
                let mut names: Vec<&str> = valid_fields.iter().map(|valid| valid.name.as_str()).collect();
                names.sort_unstable();
                names.dedup();
                let hint =
                    match names.iter().find(|name| name.eq_ignore_ascii_case(&field.name) && **name != field.name) {
                        Some(name) => Some(format!("a name with capitals needs quotes: \"{name}\"")),
                        None => suggest(&field.name, names.into_iter().filter(|name| *name != field.name)),
                    };
                Problem::new(format!("there is no column `{}`", field.flat_name())).hint(hint)
            }
            other => Problem::new(other.to_string()),
        },
        DataFusionError::NotImplemented(message) if message.contains("subquery: <subquery>") => Problem::new(
            "`exists` and `in (select …)` can be used only in `where` and `having`",
        )
        .hint("for a column, compare a count: `(select count(*) from … where …) > 0`, or use a `left join`".to_owned()),
        DataFusionError::Plan(message) | DataFusionError::NotImplemented(message) => Problem::new(plain(message)),
        DataFusionError::SQL(cause, _) => Problem::new(cause.to_string()),
        DataFusionError::ArrowError(cause, _) => return computing(cause),
        cause if cause.to_string().contains("Error performing GET") => {
            let summary = "a file of the store cannot be fetched from S3".to_owned();
            return Error::Compute { detail: Some(format!("{summary}\n{cause}")), summary };
        }
        cause @ (DataFusionError::ParquetError(_) | DataFusionError::ObjectStore(_)) => {
            let summary = "a file of the store cannot be read; `tidegate verify` says which, and `tidegate run --force` builds its table again".to_owned();
            return Error::Compute { detail: Some(format!("{summary}\n{cause}")), summary };
        }
        DataFusionError::ResourcesExhausted(message) => return Error::compute(message),
        DataFusionError::Execution(message) if message.contains(COERCION) => Problem::new(plain(message)),
        DataFusionError::Execution(message) => return Error::compute(message),
        other => return Error::compute(other.strip_backtrace()),
    };
    Error::Wrong(Problem { line, ..problem })
}

pub fn computing(error: &ArrowError) -> Error {
    match error {
        ArrowError::DivideByZero => Error::Compute {
            summary: "division by zero; write `nullif(divisor, 0)` to get a missing value instead".to_owned(),
            detail: None,
        },
        ArrowError::ArithmeticOverflow(detail) => {
            let summary = "integer overflow; an int holds 18 digits, a decimal 38, and a float more".to_owned();
            Error::Compute {
                detail: Some(format!("{summary} ({})", detail.trim_start_matches("Overflow happened on: "))),
                summary,
            }
        }
        ArrowError::CastError(message) | ArrowError::ParseError(message) => Error::compute(plain(message)),
        other => Error::compute(other),
    }
}

/// Without DataFusion's request for a bug report, or its long lists of candidate signatures, and with types as a project names them.
fn plain(message: &str) -> String {
    let message = message.split_once(COERCION).map_or(message, |(_, complaint)| complaint);
    let ends = ["\n\tCandidate", "\nThis issue was likely caused", " No function matches"];
    let end = ends.iter().filter_map(|end| message.find(end)).filter(|end| *end > 0).min().unwrap_or(message.len());
    let words = [
        ("\n", " "),
        ("Internal error: ", ""),
        ("Error during planning: ", ""),
        ("Int64", "int"),
        ("Float64", "float"),
        ("Utf8", "text"),
        ("Date32", "date"),
        ("Boolean", "bool"),
    ];
    words.iter().fold(message[..end].to_owned(), |message, (theirs, ours)| message.replace(theirs, ours))
}
