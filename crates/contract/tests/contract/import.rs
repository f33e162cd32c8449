use serde_json::json;
use tidegate_contract::{Imported, import, is_odcs};
use tidegate_project::{Literal, Test};

use crate::{asset, odcs};

fn column(rest: &str) -> Imported {
    import(&odcs(&format!("{{name: t, properties: [{{name: X, {rest}}}]}}")), None).unwrap()
}

#[test]
fn a_contract_becomes_readable_yaml() {
    let text = odcs(
        "{name: Orders, properties: [
            {name: Line No, logicalType: integer, primaryKey: true, primaryKeyPosition: 2},
            {name: id, logicalType: string, primaryKey: true, primaryKeyPosition: 1, relationships: [{to: Carts.ID}]},
            {name: amount, physicalName: amt, logicalType: number, physicalType: 'NUMERIC(12, 2)', required: true},
            {name: email, quality: , required: , classification: Restricted, description: As typed},
            {name: day, logicalType: date, logicalTypeOptions: {format: dd/MM/yyyy, minimum: 2020-01-01}}],
          quality: [{metric: rowCount, mustBeGreaterThan: 10}, {type: text, description: Audited}]}",
    ) + "slaProperties: [{property: latency, value: 1.5, unit: d, element: Orders.day}]";
    let imported = import(&text, None).unwrap();
    let expected = r#"key: [id, line_no]
columns:
  line_no: { type: int }
  id: { type: text, references: carts.id }
  amount: { type: "decimal(12,2)", aliases: amt, required: true }
  email: { pii: true, description: As typed }
  day: { type: date, format: "%d/%m/%Y", min: "2020-01-01", fresh_within: "36h" }
checks:
  - { name: rowCount, expect: "count(*) > 10", scope: table }

# The contract also has these rules, which are not enforced:
# - { description: Audited, type: text }: it is written for people to read
"#;
    assert_eq!((imported.name.as_str(), imported.yaml.as_str()), ("orders", expected));
    assert_eq!(imported.unenforced.len(), 1);
    assert!(is_odcs(&text) && is_odcs(r#"{"kind": "DataContract"}"#) && !is_odcs(&imported.yaml) && !is_odcs("["));
}

#[test]
fn quality_rules_keep_their_operators_and_units() {
    let cases = [
        ("metric: nullValues, mustBe: 0", "required: true"),
        ("metric: nullValues, mustBe: 0, severity: warning", "required: { value: true, severity: notice }"),
        ("metric: nullValues, mustBeLessOrEqualTo: 7, unit: percent", "max_null: 0.07"),
        (
            "metric: nullValues, mustBeLessThan: 1, unit: percent",
            "100.0 * (count(*) - count(x)) / greatest(count(*), 1) < 1",
        ),
        ("metric: nullValues, mustBeBetween: [1, 5], unit: percent", "1) > 1 and 100.0 * ("),
        ("metric: duplicateValues, mustBeLessThan: 1", "unique: true"),
        ("metric: duplicateValues, mustNotBeBetween: [1, 5]", "count(x) - count(distinct x) not between 2 and 4"),
        (
            "metric: missingValues, arguments: {missingValues: [null, N/A]}, mustBe: 0",
            "where x is null or x in ('N/A')) = 0",
        ),
        ("metric: invalidValues, arguments: {validValues: [a, null, NO]}, mustBe: 0", r#"allowed: [a, "NO"]"#),
        (
            "metric: invalidValues, arguments: {validValues: [a]}, mustBeLessOrEqualTo: 5, unit: percent",
            "allowed: { value: [a], tolerate: 0.05 }",
        ),
        ("metric: invalidValues, arguments: {pattern: '^a+$'}, mustBeLessThan: 3", "not regexp_like(x, '^a+$')) < 3"),
        (
            "type: sql, query: \"SELECT COUNT(*) FROM {object} WHERE {property} = 'a'\", mustBe: 0",
            "COUNT(*) FILTER (WHERE x = 'a') = 0",
        ),
    ];
    for (rule, expected) in cases {
        let imported = column(&format!("logicalType: string, quality: [{{{rule}}}]"));
        assert!(imported.yaml.contains(expected) && imported.unenforced.is_empty(), "{rule}\n{}", imported.yaml);
    }
}

#[test]
fn options_become_checks() {
    let cases = [
        ("integer", "exclusiveMaximum: 100", "x < 100"),
        ("integer", "minimum: 1, exclusiveMinimum: true", "x > 1"),
        ("integer", "multipleOf: 5", "x % 5 = 0"),
        ("integer", "format: u8", "x between 0 and 255"),
        ("string", "maxLength: 3", "length(x) <= 3"),
        ("string", "format: email, pattern: com$", "regexp_like(x, 'com$')"),
        ("date", "exclusiveMinimum: 2020-01-01", "x > cast('2020-01-01' as date)"),
        ("date", "format: \"yyyy-MM-dd'T'HH:mm:ssXXX\"", r#"type: timestamp, format: "%Y-%m-%dT%H:%M:%S%#z""#),
    ];
    for (kind, options, expected) in cases {
        let imported = column(&format!("logicalType: {kind}, logicalTypeOptions: {{{options}}}"));
        assert!(imported.yaml.contains(expected) && imported.unenforced.is_empty(), "{options}\n{}", imported.yaml);
    }
}

#[test]
fn a_pattern_matches_what_it_matched_in_the_contract() {
    for pattern in ["b+", "^a", "^a|b$", "^ab$", "^(?:a)|(?:b)$", "^(?:a|ab)$", r"^a\$"] {
        let yaml = column(&format!("logicalTypeOptions: {{pattern: '{pattern}'}}")).yaml;
        let Test::Pattern(_, whole) = &asset(&yaml).contract.checks[1].test else { panic!("{yaml}") };
        let (theirs, ours) =
            (regex::Regex::new(pattern).unwrap(), regex::Regex::new(&format!("^(?:{whole})$")).unwrap());
        for value in ["a", "ab", "abc", "cb", "c\nb", "a$c", "c"] {
            assert_eq!(ours.is_match(value), theirs.is_match(value), "{pattern} on {value}");
        }
    }
}

#[test]
fn what_cannot_be_enforced_is_named() {
    let cases = [
        ("requried: true", "requried"),
        ("logicalType: array", "array"),
        ("properties: [{name: zip, required: true}]", "zip"),
        ("logicalTypeOptions: {pattern: '(?=a)'}", "look-around"),
        ("logicalType: date, logicalTypeOptions: {minimum: soon}", "soon"),
        ("relationships: [{to: other.yaml#/schema/t}]", "other.yaml"),
        ("quality: [{type: custom, engine: soda, implementation: x}]", "another engine"),
        ("quality: [{metric: nullValues}]", "no operator"),
        ("quality: [{metric: nullValues, mustBe: 0 or true}]", "needs a number"),
        ("quality: [{metric: nullValues, mustBe: 0, unit: bytes}]", "bytes"),
        ("quality: [{metric: entropy, mustBe: 0}]", "entropy"),
        ("quality: [{type: sql, query: select count(*) from other, mustBe: 0}]", "other"),
        ("quality: [{type: sql, query: select count(*) from t group by x, mustBe: 0}]", "group by"),
        ("quality: [{type: sql, query: select count(*) from t where x > getdate(), mustBe: 0}]", "getdate"),
        ("quality: [{type: custom, engine: tidegate, implementation: {min: '${HOME}'}}]", "environment"),
    ];
    for (rest, expected) in cases {
        let Imported { yaml, unenforced, .. } = column(rest);
        assert!(matches!(&unenforced[..], [only] if only.contains(expected) && yaml.contains(only)), "{rest}\n{yaml}");
        assert!(
            asset(&yaml).contract.checks.iter().all(|check| matches!(check.test, Test::Exists(_) | Test::Type(..)))
        );
    }
}

#[test]
fn a_contract_cannot_choose_the_source() {
    let rule = "{type: custom, engine: tidegate, implementation: {source: {files: a.csv}}}";
    let imported = import(&odcs(&format!("{{name: t, quality: [{rule}]}}")), None).unwrap();
    assert!(
        imported.unenforced.len() == 1 && !imported.yaml.contains("\nsource") && imported.yaml.starts_with("columns")
    );
}

/// The text that a SQL expression of literals and `||` stands for.
fn spelt(sql: &sqlparser::ast::Expr) -> String {
    let mut text = String::new();
    let _ = sqlparser::ast::visit_expressions(sql, |part| {
        if let sqlparser::ast::Expr::Value(value) = part {
            text.extend(value.clone().into_string());
        }
        std::ops::ControlFlow::<()>::Continue(())
    });
    text
}

#[test]
fn awkward_text_stays_text() {
    let awkward = [
        "O'Brien",
        "a''b",
        r"a\'b",
        "\"",
        "a\nkey: b",
        "a, b",
        "# c",
        "a (b",
        "${HOME}",
        "$${HOME}",
        "true",
        "007",
        "null",
        "~",
        "1e3",
        "*a",
        "é\u{85}\u{2028}\u{7f}\u{0}",
        " a ",
    ];
    for text in awkward {
        let values = |limit| json!({"metric": "invalidValues", "arguments": {"validValues": [text]}, "mustBe": limit});
        let mut counted = values(3);
        counted["name"] = json!(text);
        let quality = json!([values(0), counted, {"type": "text", "description": text}]);
        let property =
            json!({"name": format!("x{text}"), "logicalType": "string", "description": text, "quality": quality});
        let table = json!({"name": "t", "properties": [property]}).to_string();
        let table = table.replace('\u{85}', "\\u0085").replace('\u{7f}', "\\u007f");
        let imported = import(&odcs(&table), None).unwrap();
        assert_eq!(imported.unenforced.len(), 1, "{}", imported.yaml);
        let contract = asset(&imported.yaml).contract;
        assert!(contract.key.is_empty() && contract.columns.len() == 1 && contract.checks.len() == 4, "{text}");
        for check in &contract.checks[2..] {
            match &check.test {
                Test::Allowed(_, values) => assert_eq!(values[0].value, Literal::Text(text.to_owned())),
                Test::Measure { observed, .. } => {
                    assert_eq!(spelt(&tidegate_project::sql::parse_expression(observed, check.line).unwrap()), text);
                }
                other => panic!("{other:?}"),
            }
        }
    }
}

#[test]
fn mistakes_are_explained() {
    let two = odcs("{name: orders}, {name: Users, physicalName: users_v2}");
    assert_eq!(import(&two, Some("users_v2")).unwrap().name, "users");
    let cases = [
        (two.clone(), None, "several tables: `orders`, `Users`"),
        (two.clone(), Some("carts"), "no table `carts`"),
        (odcs(""), None, "no table"),
        (two.replace("v3.1.0", "v2.2.2"), None, "only ODCS 3"),
        (odcs("{name: t, properties: [{name: A b}, {name: a_b}]}"), None, "both be column `a_b`"),
        (odcs("{name: t, properties: [{name: a, required: perhaps}]}"), None, "not a valid ODCS contract"),
    ];
    for (text, table, expected) in cases {
        let problem = import(&text, table).unwrap_err();
        assert!(problem.message.contains(expected), "{problem}");
    }
}
