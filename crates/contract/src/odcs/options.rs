//! A property's `logicalTypeOptions`, as rules of its column or as conditions on each row.

use regex::Regex;
use serde_json::{Value, json};
use tidegate_core::{Instant, Type, Zone};

use super::sheet::{Sheet, Taken};
use super::{Settings, sql, word};

#[rustfmt::skip]
const JAVA_FIELDS: [(&str, &str); 24] = [
    ("yyyy", "%Y"), ("uuuu", "%Y"), ("yy", "%y"), ("MMMM", "%B"), ("MMM", "%b"), ("MM", "%m"), ("M", "%m"),
    ("dd", "%d"), ("d", "%d"), ("HH", "%H"), ("H", "%H"), ("hh", "%I"), ("h", "%I"), ("mm", "%M"), ("ss", "%S"),
    ("SSS", "%3f"), ("SSSSSS", "%6f"), ("SSSSSSSSS", "%9f"), ("a", "%p"), ("T", "T"),
    ("Z", "%#z"), ("X", "%#z"), ("XX", "%#z"), ("XXX", "%#z"),
];

pub fn read(sheet: &mut Sheet, column: &str, options: &Settings) {
    for (option, value) in options {
        let taken = read_one(sheet, column, option, value, options);
        sheet.account(Some(column), &json!({ option: value }), taken);
    }
}

fn read_one(sheet: &mut Sheet, column: &str, option: &str, value: &Value, options: &Settings) -> Taken {
    let kind = sheet.kind(column);
    let (kind, name) = (kind.as_ref(), sql::name(column));
    let count = || value.as_u64().ok_or("it is not a whole number");
    let condition = match (option, value) {
        ("uniqueItems" | "timezone" | "exclusiveMinimum" | "exclusiveMaximum", Value::Bool(false)) => return Ok(()),
        ("minimum" | "maximum", _) => {
            bound(kind, value)?;
            return sheet.set(Some(column), &option[..3], value.clone());
        }
        ("exclusiveMinimum" | "exclusiveMaximum", _) => {
            let (sign, inclusive) = if option == "exclusiveMinimum" { (">", "minimum") } else { ("<", "maximum") };
            // In 3.0 these were flags on the other bound.
            let limit = options.get(inclusive).filter(|_| value.is_boolean()).unwrap_or(value);
            format!("{name} {sign} {}", bound(kind, limit)?)
        }
        ("pattern", Value::String(pattern)) => return matches(sheet, column, option, pattern),
        ("minLength", _) => format!("length({}) >= {}", sql::as_text(column, kind), count()?),
        ("maxLength", _) => format!("length({}) <= {}", sql::as_text(column, kind), count()?),
        ("minItems", _) => format!("array_length({name}) >= {}", count()?),
        ("maxItems", _) => format!("array_length({name}) <= {}", count()?),
        ("uniqueItems", Value::Bool(true)) => format!("array_length(array_distinct({name})) = array_length({name})"),
        ("multipleOf", Value::Number(step)) if step.as_f64() > Some(0.0) && kind.is_some_and(Type::is_number) => {
            match kind == Some(&Type::Int) && step.is_i64() {
                true => format!("{name} % {step} = 0"),
                // Few decimal steps are exact in binary, and the error grows with the number of steps.
                false => {
                    format!("abs({name} / {step} - round({name} / {step})) <= 1e-9 + 1e-15 * abs({name} / {step})")
                }
            }
        }
        ("format", Value::String(format)) => match (kind, format.as_str()) {
            (Some(Type::Date | Type::Timestamp), _) => {
                return sheet.set(Some(column), option, strftime(format)?.into());
            }
            (Some(Type::Text), "email") => return matches(sheet, column, option, r"^[^@\s]+@[^@\s]+$"),
            (Some(Type::Text), "uuid") => {
                return matches(sheet, column, option, "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$");
            }
            (Some(kind), _) if kind.is_number() => match format.as_str() {
                "i64" | "i128" | "f32" | "f64" => return Ok(()),
                "u64" | "u128" => format!("{name} >= 0"),
                "i8" => format!("{name} between {} and {}", i8::MIN, i8::MAX),
                "i16" => format!("{name} between {} and {}", i16::MIN, i16::MAX),
                "i32" => format!("{name} between {} and {}", i32::MIN, i32::MAX),
                "u8" => format!("{name} between 0 and {}", u8::MAX),
                "u16" => format!("{name} between 0 and {}", u16::MAX),
                "u32" => format!("{name} between 0 and {}", u32::MAX),
                _ => return Err("it is not a format of numbers".to_owned()),
            },
            _ => return Err("there is no check for this format".to_owned()),
        },
        ("timezone", _) if word(options, "format").is_some_and(|format| format.ends_with(['Z', 'X'])) => return Ok(()),
        ("timezone" | "defaultTimezone", _) => {
            return Err("a time without an offset is read in the project's `timezone`".to_owned());
        }
        _ => return Err("there is no check for this option".to_owned()),
    };
    each_row(sheet, column, option, condition)
}

/// A bound as SQL, if it is one that a column of this type can have.
pub fn bound(kind: Option<&Type>, value: &Value) -> Taken<String> {
    match (kind, value) {
        (None | Some(Type::Int | Type::Float | Type::Decimal(..)), Value::Number(number)) => Ok(number.to_string()),
        (Some(kind @ (Type::Date | Type::Timestamp)), Value::String(time)) => {
            Instant::parse(time, Zone::UTC)?;
            Ok(format!("cast({} as {})", sql::text(time), if *kind == Type::Date { "date" } else { "timestamptz" }))
        }
        _ => Err("a bound must be a number, date or timestamp, like its column".to_owned()),
    }
}

/// An ODCS pattern may match any part of a value, where a column's `pattern` must match all of it.
pub fn whole(pattern: &str) -> Taken<String> {
    let anchored = pattern.strip_prefix("^(?:").and_then(|rest| rest.strip_suffix(")$"));
    if let Some(inner) = anchored.filter(|inner| Regex::new(inner).is_ok()) {
        return Ok(inner.to_owned());
    }
    Regex::new(pattern).map_err(|_| "the pattern is invalid, or uses look-around or a back-reference")?;
    let is_whole =
        pattern.starts_with('^') && pattern.ends_with('$') && !pattern.ends_with("\\$") && !pattern.contains('|');
    Ok(if is_whole { pattern.to_owned() } else { format!("(?s:.*)(?:{pattern})(?s:.*)") })
}

fn matches(sheet: &mut Sheet, column: &str, option: &str, pattern: &str) -> Taken {
    sheet.set(Some(column), "pattern", whole(pattern)?.into()).or_else(|_| {
        let subject = sql::as_text(column, sheet.kind(column).as_ref());
        each_row(sheet, column, option, format!("regexp_like({subject}, {})", sql::text(pattern)))
    })
}

fn each_row(sheet: &mut Sheet, column: &str, option: &str, condition: String) -> Taken {
    let check = [("name", format!("{column}.{option}")), ("expect", condition)];
    sheet.check(check.into_iter().map(|(key, text)| (key.to_owned(), text.into())).collect())
}

/// ODCS spells formats as Java's `DateTimeFormatter` does.
fn strftime(java: &str) -> Taken<String> {
    let mut format = String::new();
    for (index, piece) in java.split('\'').enumerate() {
        let letters: Vec<char> = piece.chars().collect();
        for run in letters.chunk_by(|one, next| one == next).map(String::from_iter) {
            let is_quoted = index % 2 == 1;
            if is_quoted || !run.starts_with(|letter: char| letter.is_ascii_alphabetic() || letter == '[') {
                format += &run.replace('%', "%%");
            } else {
                let field = JAVA_FIELDS.iter().find(|(java, _)| *java == run);
                format += field.ok_or_else(|| format!("`{run}` has no counterpart in a column's `format`"))?.1;
            }
        }
    }
    Ok(format)
}
