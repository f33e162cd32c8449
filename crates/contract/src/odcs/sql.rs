//! Names and values from a contract, as SQL that means just that name or value.

use serde_json::Value;
use sqlparser::keywords::ALL_KEYWORDS;
use tidegate_core::Type;

pub fn name(column: &str) -> String {
    let plain = column.starts_with(|letter: char| letter.is_ascii_lowercase())
        && column.chars().all(|letter| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '_')
        && ALL_KEYWORDS.binary_search(&column.to_uppercase().as_str()).is_err();
    if plain { column.to_owned() } else { format!("\"{}\"", column.replace('"', "\"\"")) }
}

/// The text is cut in two inside `${`, which would read the environment, and inside `\'` and `''`, which sqlparser
/// takes to be escaped already when it prints an expression again.
pub fn text(value: &str) -> String {
    let (mut literal, mut last) = ("'".to_owned(), ' ');
    for letter in value.chars() {
        if matches!((last, letter), ('$', '{') | ('\\' | '\'', '\'')) {
            literal += "' || '";
        }
        literal.extend(std::iter::repeat_n(letter, if letter == '\'' { 2 } else { 1 }));
        last = letter;
    }
    literal + "'"
}

pub fn as_text(column: &str, kind: Option<&Type>) -> String {
    if kind == Some(&Type::Text) { name(column) } else { format!("cast({} as varchar)", name(column)) }
}

/// The values of a list that a column of this type could hold.
pub fn possible(values: &[Value], kind: Option<&Type>) -> Vec<Value> {
    let is_number = |value: &Value| spelt(value).parse::<serde_json::Number>().is_ok();
    let fits = |value: &&Value| !value.is_null() && (!kind.is_some_and(Type::is_number) || is_number(value));
    values.iter().filter(fits).cloned().collect()
}

/// Whether the column's value is one of these. It is null where the value is.
pub fn among(column: &str, kind: Option<&Type>, values: &[Value]) -> String {
    let values = possible(values, kind);
    let spellings = values.iter().map(spelt);
    let (subject, literals): (_, Vec<_>) = match kind.is_some_and(Type::is_number) {
        true => (name(column), spellings.collect()),
        false => (as_text(column, kind), spellings.map(|value| text(&value)).collect()),
    };
    if literals.is_empty() {
        format!("{subject} <> {subject}")
    } else {
        format!("{subject} in ({})", literals.join(", "))
    }
}

fn spelt(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
