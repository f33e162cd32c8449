//! The JSON Schema of each kind of YAML file, by which editors complete and check them.
//!
//! Invariant: it has exactly the keys that the parser takes, which `tests/python/test_schema.py` holds it to. It checks
//! less than the parser does, and never more.

use serde_json::{Value, json};

/// A kind of file, named as its definition in `schema.yaml` is.
pub const SCHEMAS: [&str; 3] = ["project", "asset", "test"];

pub fn schema(kind: &str) -> Value {
    let options = serde_saphyr::options! { strict_booleans: true };
    let mut definitions: Value =
        serde_saphyr::from_str_with_options(include_str!("schema.yaml"), options).expect("the tests read it too");
    complete(&mut definitions);
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": format!("Tidegate {kind}"),
        "allOf": [{"$ref": format!("#/definitions/{kind}")}],
        "definitions": definitions,
    })
}

/// Writes out what holds everywhere, and `schema.yaml` therefore leaves unsaid.
fn complete(node: &mut Value) {
    match node {
        Value::Array(items) => items.iter_mut().for_each(complete),
        Value::Object(entries) => {
            entries.values_mut().for_each(complete);
            if let Some(Value::String(name)) = entries.shift_remove("is") {
                // In this draft a `$ref` hides whatever stands beside it.
                entries.insert("allOf".to_owned(), json!([{"$ref": format!("#/definitions/{name}")}]));
            }
            if let Some(choices) = entries.shift_remove("enum") {
                entries.insert("anyOf".to_owned(), json!([{"enum": choices}, {"$ref": "#/definitions/environment"}]));
            }
            if entries.contains_key("properties") {
                entries.insert("additionalProperties".to_owned(), json!(false));
                // Between brackets, other readers of YAML make a key of the end of `decimal(12,2)`.
                entries.insert("patternProperties".to_owned(), json!({"[()]": {"type": "null"}}));
            }
        }
        _ => {}
    }
}
