use tidegate_contract::Mode;

use crate::{assert_verdicts, compare, odcs, said, verdict};

#[test]
fn columns_come_and_go() {
    let cases = [
        ("a: {}", "a: {}, b: {type: text}", "safe"),
        ("a: {}", "a: {}, b: {required: true, min: 1}", "backward"),
        ("a: {}, b: {}", "a: {}", "forward"),
        ("a: {}, b: {deprecated: true, required: true}", "a: {}", "safe"),
        ("a: {}", "b: {}", "forward"),
        ("a: {min: 1}", "b: {aliases: a, min: 1}", "forward"),
        ("a: {min: 1}", "b: {aliases: a, min: 2}", "both"),
        ("a: {required: true, deprecated: true}", "a: {deprecated: true}", "safe"),
    ];
    assert_verdicts("yaml", |columns| format!("columns: {{{columns}}}"), &cases);
}

#[test]
fn a_columns_promises_weaken_and_strengthen() {
    let cases = [
        ("type: int", "type: float", "forward"),
        ("type: float", "type: int", "backward"),
        ("type: int", "type: text", "both"),
        ("type: int", "", "forward"),
        ("type: decimal(10,2)", "type: decimal(12,2)", "forward"),
        ("type: decimal(10,2)", "type: decimal(10,4)", "both"),
        ("unit: INR", "unit: paise", "both"),
        ("", "unit: INR, pii: true, description: Paid", "safe"),
        ("required: true", "max_null: 0.1", "forward"),
        ("required: true", "max_null: 0", "same"),
        ("required: true", "required: {value: true, severity: notice}", "forward"),
        ("min: 0", "min: {value: 0, tolerate: 0.1}", "forward"),
        ("min: 0", "min: 0.0", "same"),
        ("min: 9", "min: 10", "backward"),
        ("max: 9", "max: 10", "forward"),
        ("max: 2026-01-01", "max: 2025-12-31T10:00:00Z", "backward"),
        ("allowed: [a, b]", "allowed: [b, a]", "same"),
        ("allowed: [a, b]", "allowed: [a, b, c]", "forward"),
        ("allowed: [a, b]", "allowed: [a, c]", "both"),
        ("pattern: a+", "pattern: b+", "both"),
        ("fresh_within: 1d", "fresh_within: 36h", "forward"),
        ("unique: true, references: t.id", "unique: true", "forward"),
    ];
    assert_verdicts("yaml", |rules| format!("columns: {{a: {{{rules}}}}}"), &cases);
}

#[test]
fn keys_and_checks_are_promises() {
    let cases = [
        ("key: a", "key: [a, b]", "both"),
        ("key: [a, b]", "key: [b, a]", "same"),
        ("key: a", "", "forward"),
        ("checks: [count(*) >= 10]", "checks: [COUNT(*) > 20]", "backward"),
        ("checks: [a > 0 and a < 9]", "checks: [a between 1 and 8]", "backward"),
        ("checks: [a >= 0]", "checks: [a > 0]", "backward"),
        ("checks: [avg(a) between 1 and 5]", "checks: [avg(a) between 1 and 6]", "forward"),
        ("checks: [a < b]", "checks: [{name: ordered, expect: A<B}]", "same"),
        ("checks: [a < b]", "checks: [a <= b]", "both"),
    ];
    assert_verdicts("yaml", |rest| format!("columns: {{a: {{}}, b: {{}}}}\n{rest}"), &cases);
}

#[test]
fn a_deprecated_column_leaves_with_its_checks() {
    let (before, during) = ("columns: {a: {}, b: {}}", "columns: {a: {}, b: {deprecated: true}}\nchecks: [b < a]");
    let changes = compare(&[("1.yaml", before), ("2.yaml", during)], Mode::default()).unwrap();
    let deprecated: Vec<_> = changes.iter().filter(|change| change.deprecated).map(|one| one.column.clone()).collect();
    assert_eq!(deprecated, [Some("b".to_owned())]);
    assert!(changes.iter().all(|change| !change.breaking));
    assert_eq!(verdict(&[("2.yaml", during), ("3.sql", "/*---\ncolumns: {a: {}}\n---*/ select 1 as a")]), "safe");
}

#[test]
fn changes_read_as_sentences_and_hide_the_environment() {
    let old = "key: id\ncolumns: {id: {required: true}, a: {type: int, unit: INR, min: '${FLOOR}'}, b: {}}";
    let new = "columns: {id: {}, a: {type: float, unit: paise, min: 0}, c: {}}";
    let expected = [
        "a changed type from int to float",
        "a changed unit from INR to paise",
        "b was removed",
        "c was added",
        "id no longer promises `required`",
        "a promised `min ${FLOOR}`, and now promises `min 0`",
        "no longer promises `key id`",
    ];
    assert_eq!(said(&[("old.yaml", old), ("new.yaml", new)]), expected);
}

#[test]
fn odcs_compares_table_by_table_and_inside_nested_columns() {
    let nested = |parts| format!("{{name: t, properties: [{{name: o, logicalType: object, properties: [{parts}]}}]}}");
    let (one, two) = (nested("{name: x}"), nested("{name: x}, {name: y}"));
    let soda = "{name: t, quality: [{type: custom, engine: soda, implementation: x, description: Old}]}";
    let cases = [
        ("{name: t}, {name: u}", "{name: u}, {name: t}", "same"),
        ("{name: t}, {name: u}", "{name: u}", "forward"),
        ("", "{name: t}", "safe"),
        ("{name: t}", "{name: u}", "forward"),
        (&one, &two, "safe"),
        (&two, &one, "forward"),
        (soda, "{name: t}", "forward"),
        (soda, &soda.replace("Old", "New"), "same"),
        ("{name: t, properties: [{name: a}]}", "{name: t, properties: [{name: a, physicalName: b}]}", "both"),
    ];
    assert_verdicts("yaml", odcs, &cases);
    assert_eq!(said(&[("old.yaml", &odcs(&two)), ("new.yaml", &odcs(&one))]), ["t o.y was removed"]);
}

#[test]
fn an_asset_is_compared_with_the_table_of_its_name() {
    let contract = odcs("{name: users}, {name: Orders, properties: [{name: Amount, logicalType: number}]}");
    assert_eq!(verdict(&[("c.yaml", &contract), ("orders.yaml", "columns: {amount: {type: float}}")]), "same");
    let problem = compare(&[("c.yaml", &contract), ("other.yaml", "columns: {}")], Mode::Full).unwrap_err();
    assert!(problem.to_string().contains("`users`, `Orders`"), "{problem}");
}

#[test]
fn a_bad_file_is_named() {
    let bad = [("b.yaml", "colums: {}"), ("b.avsc", "{\"type\": \"nope\"}"), ("b.proto", "\nmessage {")];
    for file in bad {
        let problem = compare(&[("a.yaml", "columns: {}"), file], Mode::Full).unwrap_err();
        assert!(problem.file.unwrap().ends_with(file.0));
    }
}
