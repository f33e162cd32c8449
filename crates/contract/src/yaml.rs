//! Writes an asset's YAML as a person would: one line for each column or check, with comments.
//!
//! Invariant: whatever text goes in reads back as that text, and takes one line.

use serde_json::Value;
use tidegate_project::Env;

/// Words that some version of YAML reads as something other than text.
const RESERVED: [&str; 12] = ["true", "false", "null", "yes", "no", "on", "off", "y", "n", "nan", "inf", "infinity"];

pub fn inline(value: &Value) -> String {
    match value {
        Value::String(words) => text(words),
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) if !entries.is_empty() => {
            let entries: Vec<_> = entries.iter().map(|(key, value)| entry(key, value)).collect();
            format!("{{ {} }}", entries.join(", "))
        }
        other => other.to_string(),
    }
}

pub fn entry(key: &str, value: &Value) -> String {
    format!("{}: {}", text(key), inline(value))
}

pub fn text(words: &str) -> String {
    let plain = words.starts_with(|letter: char| letter.is_alphabetic() || letter == '_')
        && !words.ends_with(' ')
        && words.chars().all(|letter| letter.is_alphanumeric() || " _-./".contains(letter))
        && !RESERVED.contains(&words.to_lowercase().as_str());
    if plain { words.to_owned() } else { one_line(&Value::from(words).to_string()) }
}

pub fn comment(words: &str) -> String {
    format!("# {}", one_line(words))
}

/// Spells out what could end a line or move a terminal's cursor.
pub fn one_line(words: &str) -> String {
    let mut line = String::with_capacity(words.len());
    for letter in words.chars() {
        if letter.is_control() || matches!(letter, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}') {
            line += &format!("\\u{:04x}", u32::from(letter));
        } else {
            line.push(letter);
        }
    }
    line
}

/// No quoting hides a `${NAME}` from an asset's reader, so such text cannot be written as it is.
pub fn reads_environment(words: &str) -> bool {
    Env::default().expand(words).is_err()
}

/// Words for people, in which a space does no harm.
pub fn prose(words: &str) -> Value {
    words.trim().replace("${", "$ {").into()
}
