use serde_json::{Value, json};
use tidegate_contract::{export, import};
use tidegate_core::{Column, Type, Zone};
use tidegate_project::{Asset, ColumnFacts, Env, Line};

use crate::{asset, verdict};

const EVERY_RULE: &str = include_str!("every_rule.yaml");

#[test]
fn import_gives_back_what_was_exported() {
    let before = asset(EVERY_RULE);
    let exported = export("shop", &before, &[]);
    let imported = import(&exported, None).unwrap();
    assert_eq!(imported.unenforced, [""; 0]);
    let whole = |asset: Asset| {
        let contract = asset.contract;
        let checks: Vec<_> = contract.checks.iter().map(|check| json!([check, check.why])).collect();
        let columns: Vec<_> = contract.columns.into_iter().map(|one| ColumnFacts { line: Line(0), ..one }).collect();
        (checks, format!("{:?}", (asset.description, columns, contract.drift, contract.new_columns)))
    };
    assert_eq!(whole(asset(&imported.yaml)), whole(before));
    assert_eq!(verdict(&[("orders.yaml", EVERY_RULE), ("orders.odcs.yaml", &exported)]), "same");
}

#[test]
fn other_tools_get_the_standards_words_and_the_published_types() {
    let orders = asset("key: id\ncolumns: {amount: {min: 0, max_null: 0.07}}");
    let kinds = [("id", Type::Int), ("amount", Type::Float), ("tags", Type::List(Type::Text.into()))];
    let exported = export("shop", &orders, &kinds.map(|(name, kind)| Column::new(name, kind)));
    let document: Value = serde_saphyr::from_str(&exported).unwrap();
    let expected = json!([
        {"name": "id", "logicalType": "integer", "physicalType": "int", "primaryKey": true, "primaryKeyPosition": 1},
        {"name": "amount", "logicalType": "number", "physicalType": "float", "logicalTypeOptions": {"minimum": 0},
         "quality": [{"metric": "nullValues", "mustBeLessOrEqualTo": 7.0, "unit": "percent"}]},
        {"name": "tags", "logicalType": "array", "physicalType": "list<text>",
         "items": {"logicalType": "string", "physicalType": "text"}},
    ]);
    assert_eq!(document["schema"][0]["properties"], expected);
}

#[test]
fn values_from_the_environment_stay_there() {
    let env = Env::new([("HIDDEN".to_owned(), "4711".to_owned())]);
    let yaml = "source: {database: '${HIDDEN}', table: t}\n\
                columns: {a: {type: int, min: '${HIDDEN}'}, b: {type: text, allowed: [x, 'y${HIDDEN}']}}";
    let exported = export("shop", &Asset::standalone("t.yaml", yaml, Zone::UTC, &env).unwrap(), &[]);
    assert!(!exported.contains("4711") && exported.matches("${HIDDEN}").count() == 2, "{exported}");
    assert_eq!(import(&exported, None).unwrap().unenforced.len(), 2);
}
