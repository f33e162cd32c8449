//! An asset's contract as ODCS 3.1.
//!
//! Invariant: importing the result gives the same checks. What the standard can say exactly is said in its words, for
//! other tools to read; the rest goes into custom rules.

use indexmap::IndexMap;
use serde_json::{Value, json};
use tidegate_core::{Column, Duration, Type};
use tidegate_project::{Asset, Check, ColumnFacts, Drift, Literal, NewColumns, Scalar, Severity, Test};

use super::{ENGINE, options, shifted, sql};

/// `published` are the table's columns as built, if it has been. They fill in what the contract leaves undeclared.
pub fn export(project: &str, asset: &Asset, published: &[Column]) -> String {
    let contract = &asset.contract;
    let mut kinds: IndexMap<&str, Option<&Type>> =
        published.iter().map(|column| (column.name.as_str(), Some(&column.kind))).collect();
    for ColumnFacts { declared, .. } in &contract.columns {
        let kind = kinds.entry(&declared.name).or_default();
        *kind = declared.kind.as_ref().or(*kind);
    }
    for column in &contract.key {
        kinds.entry(column).or_default();
    }
    let mut properties: IndexMap<&str, Value> =
        kinds.iter().map(|(name, kind)| (*name, property(Some(name), *kind))).collect();
    for (column, place) in contract.key.iter().zip(1..) {
        properties[column.as_str()]["primaryKey"] = true.into();
        properties[column.as_str()]["primaryKeyPosition"] = json!(place);
    }
    for facts in &contract.columns {
        describe(&mut properties[facts.declared.name.as_str()], facts);
    }

    let mut table = json!({ "name": asset.name, "logicalType": "object", "physicalType": "table" });
    asset.description.iter().for_each(|words| table["description"] = json!(words));
    let mut levels = Vec::new();
    let mut rules = Vec::new();
    for check in &contract.checks {
        let owner = check.test.column().and_then(|column| Some((properties.get_mut(column)?, kinds[column])));
        match (owner, &check.test) {
            (_, Test::Row(sql) | Test::Measure { expect: sql, .. }) => rules.push(condition(check, &sql.text)),
            (_, Test::FreshWithin(column, within)) if grading(check).is_empty() && is_word(column) => {
                levels.push(latency(format!("{}.{column}", asset.name), *within));
            }
            (Some((property, kind)), _) => add_rule(property, kind, check),
            (None, _) => {}
        }
    }
    rules.extend(contract.drift.map(|level| custom(json!({ "drift": drift(level) }))));
    match contract.new_columns {
        NewColumns::Stop => {}
        NewColumns::Allow => rules.push(custom(json!({ "new_columns": "allow" }))),
        NewColumns::Ignore => rules.push(custom(json!({ "new_columns": "ignore" }))),
    }
    table["properties"] = properties.into_values().collect();
    rules.into_iter().for_each(|rule| push(&mut table["quality"], rule));

    let mut document = json!({
        "apiVersion": "v3.1.0",
        "kind": "DataContract",
        "id": format!("{project}.{}", asset.name),
        "name": asset.name,
        "version": "1.0.0",
        "status": "active",
        "schema": [table],
    });
    levels.into_iter().for_each(|level| push(&mut document["slaProperties"], level));
    serde_saphyr::to_string(&document).expect("any JSON value can be written as YAML")
}

fn property(name: Option<&str>, kind: Option<&Type>) -> Value {
    let mut described = name.map_or_else(|| json!({}), |name| json!({ "name": name }));
    let Some(kind) = kind else { return described };
    let logical = match kind {
        Type::Int => Some("integer"),
        Type::Float | Type::Decimal(..) => Some("number"),
        Type::Text => Some("string"),
        Type::Bool => Some("boolean"),
        Type::Date => Some("date"),
        Type::Timestamp => Some("timestamp"),
        Type::List(_) => Some("array"),
        Type::Struct(_) | Type::Map(..) => Some("object"),
        Type::Binary => None,
    };
    logical.iter().for_each(|logical| described["logicalType"] = json!(logical));
    described["physicalType"] = kind.to_string().into();
    match kind {
        Type::List(item) => described["items"] = property(None, Some(item)),
        Type::Struct(parts) => {
            described["properties"] = parts.iter().map(|part| property(Some(&part.name), Some(&part.kind))).collect();
        }
        _ => {}
    }
    described
}

fn describe(property: &mut Value, facts: &ColumnFacts) {
    facts.description.iter().for_each(|words| property["description"] = json!(words));
    if facts.pii {
        property["classification"] = "pii".into();
    }
    let flag = |is_set: bool| json!(is_set.then_some(true));
    let own =
        [("unit", json!(facts.unit)), ("added_later", flag(facts.added_later)), ("deprecated", flag(facts.deprecated))];
    for (key, value) in own {
        if !value.is_null() {
            push(&mut property["customProperties"], json!({ "property": key, "value": value }));
        }
    }
    let aliases = Some(&facts.declared.aliases).filter(|aliases| !aliases.is_empty());
    let settings = [
        ("format", json!(facts.declared.format)),
        ("aliases", json!(aliases)),
        ("drift", json!(facts.drift.map(drift))),
    ];
    for (key, value) in settings.into_iter().filter(|(_, value)| !value.is_null()) {
        push(&mut property["quality"], custom(json!({ key: value })));
    }
}

fn add_rule(property: &mut Value, kind: Option<&Type>, check: &Check) {
    let (key, value) = match &check.test {
        Test::Required(_) => ("required", json!(true)),
        Test::Unique(_) => ("unique", json!(true)),
        Test::MaxNull(_, share) => ("max_null", json!(share)),
        Test::Min(_, bound) => ("min", written(bound)),
        Test::Max(_, bound) => ("max", written(bound)),
        Test::Allowed(_, values) => ("allowed", values.iter().map(written).collect()),
        Test::Pattern(_, pattern) => ("pattern", json!(pattern)),
        Test::References { asset, target, .. } => ("references", json!(format!("{asset}.{target}"))),
        Test::FreshWithin(_, within) => ("fresh_within", json!(within.to_string())),
        Test::Exists(_) | Test::Type(..) | Test::Key(_) | Test::Row(_) | Test::Measure { .. } => return,
    };
    let grading = grading(check);
    if !grading.is_empty() {
        let long: Value = [("value", value)].into_iter().chain(grading).collect();
        return push(&mut property["quality"], custom(json!({ key: long })));
    }
    let invalid = |arguments| json!({ "metric": "invalidValues", "arguments": arguments, "mustBe": 0 });
    let is_literal = |values: &Vec<Value>| sql::possible(values, kind) == *values;
    match &check.test {
        Test::Required(_) | Test::Unique(_) => property[key] = value,
        Test::Min(..) | Test::Max(..) if kind.is_some() && options::bound(kind, &value).is_ok() => {
            property["logicalTypeOptions"][format!("{key}imum")] = value;
        }
        Test::Pattern(_, pattern) if kind == Some(&Type::Text) => {
            property["logicalTypeOptions"][key] = format!("^(?:{pattern})$").into();
        }
        Test::Pattern(_, pattern) => {
            push(&mut property["quality"], invalid(json!({ "pattern": format!("^(?:{pattern})$") })));
        }
        Test::Allowed(_, values)
            if values.iter().all(|value| value.written.is_none()) && value.as_array().is_some_and(is_literal) =>
        {
            push(&mut property["quality"], invalid(json!({ "validValues": value })));
        }
        Test::MaxNull(_, share) if shifted(shifted(*share, 2), -2) == *share => {
            let rule = json!({ "metric": "nullValues", "mustBeLessOrEqualTo": shifted(*share, 2), "unit": "percent" });
            push(&mut property["quality"], rule);
        }
        Test::References { asset, target, .. } if is_word(asset) && is_word(target) => {
            push(&mut property["relationships"], json!({ "type": "foreignKey", "to": value }));
        }
        _ => push(&mut property["quality"], custom(json!({ key: value }))),
    }
}

fn condition(check: &Check, sql: &str) -> Value {
    let name = (check.name != sql).then(|| ("name", json!(check.name)));
    let scope = matches!(check.test, Test::Measure { whole_table: true, .. }).then(|| ("scope", json!("table")));
    custom(name.into_iter().chain([("expect", json!(sql))]).chain(scope).chain(grading(check)).collect())
}

fn latency(element: String, within: Duration) -> Value {
    let units = [("d", Duration::days(1)), ("h", Duration::seconds(3600)), ("s", Duration::seconds(1))];
    let (value, unit) = match units.iter().find(|(_, length)| within.0 % length.0 == 0) {
        Some((unit, length)) => (json!(within.0 / length.0), *unit),
        None => (json!(within.0 as f64 / 1e6), "s"),
    };
    json!({ "property": "latency", "value": value, "unit": unit, "element": element })
}

fn grading(check: &Check) -> Vec<(&'static str, Value)> {
    let tolerate = (check.tolerate > 0.0).then(|| ("tolerate", json!(check.tolerate)));
    let severity = (check.severity == Severity::Notice).then(|| ("severity", json!("notice")));
    [tolerate, severity, check.why.as_ref().map(|why| ("why", json!(why)))].into_iter().flatten().collect()
}

/// A value from the environment stays as its `${NAME}`.
fn written(scalar: &Scalar) -> Value {
    match (&scalar.written, &scalar.value) {
        (Some(written), _) => json!(written),
        (None, Literal::Float(number)) if !number.is_finite() => json!(number.to_string()),
        (None, literal) => json!(literal),
    }
}

fn drift(level: Drift) -> &'static str {
    match level {
        Drift::Off => "off",
        Drift::Notice => "notice",
        Drift::Stop => "stop",
    }
}

/// Whether a name can stand in the standard's `table.column` references.
fn is_word(name: &str) -> bool {
    name.starts_with(|letter: char| !letter.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '_')
}

fn custom(implementation: Value) -> Value {
    json!({ "type": "custom", "engine": ENGINE, "implementation": implementation })
}

/// Adds to a list that may not exist yet.
fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}
