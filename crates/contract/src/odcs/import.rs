//! ODCS to an asset's YAML.
//!
//! Invariant: every rule of the chosen table becomes a check or is named as unenforced.

use serde_json::{Value, json};
use tidegate_core::words::{printable, quoted};
use tidegate_core::{Column, Duration, Type};
use tidegate_project::Problem;

use super::sheet::{Sheet, Taken, listed};
use super::{Document, Element, Settings, options, quality, word};
use crate::yaml;

const PRIVATE: [&str; 6] = ["pii", "personal", "sensitive", "restricted", "confidential", "secret"];

/// Keys of the standard that demand nothing of the rows. Any other may be a misspelt rule.
#[rustfmt::skip]
const DESCRIPTIVE: [&str; 29] = [
    "id", "businessName", "authoritativeDefinitions", "dataGranularityDescription", "partitioned",
    "partitionKeyPosition", "encryptedName", "transformSourceObjects", "transformLogic", "transformDescription",
    "examples", "criticalDataElement", "version", "kind", "name", "tenant", "tags", "status", "servers", "dataProduct",
    "description", "domain", "support", "price", "team", "roles", "customProperties", "contractCreatedTs", "$schema",
];

/// One table of an ODCS contract.
#[derive(Clone, Debug)]
pub struct Imported {
    /// The table's name, spelt as an asset's is.
    pub name: String,
    /// An asset's YAML, without a `source`.
    pub yaml: String,
    /// One line for each rule that no check enforces, with the reason. The YAML has them as comments.
    pub unenforced: Vec<String>,
}

/// Reads an ODCS 3 contract. `table` picks one of its schema objects, and may be left out if it has only one.
pub fn import(text: &str, table: Option<&str>) -> Result<Imported, Problem> {
    let document = Document::read(text)?;
    let names = quoted(document.schema.iter().map(|table| printable(&table.name)));
    let table = match (table, document.schema.as_slice()) {
        (_, []) => return Err(Problem::new("this contract describes no table: its `schema` is empty")),
        (None, [only]) => only,
        (None, _) => {
            let hint = "pick one with `--table NAME`".to_owned();
            return Err(Problem::new(format!("this contract describes several tables: {names}")).hint(hint));
        }
        (Some(name), tables) => (tables.iter().find(|table| table.name == name))
            .or_else(|| tables.iter().find(|table| table.is_called(name)))
            .ok_or_else(|| Problem::new(format!("this contract has no table `{name}`, only {names}")))?,
    };
    let mut sheet = translate(&document, table)?;
    for property in &table.properties {
        name_nested(&mut sheet, &Column::name_for(&property.name), property);
    }
    sheet.asset()?;
    let unenforced = sheet.unenforced.iter().map(ToString::to_string).collect();
    Ok(Imported { name: Column::name_for(&table.name), yaml: sheet.yaml(), unenforced })
}

/// All that the contract says of a table, but for what lies inside its nested columns.
pub fn translate(document: &Document, table: &Element) -> Result<Sheet, Problem> {
    let mut sheet = Sheet::default();
    sheet.settings.extend(table.description.as_deref().map(|words| ("description".to_owned(), yaml::prose(words))));
    // Rules may mention any column, so all are listed first.
    for property in &table.properties {
        let name = Column::name_for(&property.name);
        if name.is_empty() {
            return Err(Problem::new(format!("a property of `{}` has no usable `name`", printable(&table.name))));
        }
        let kind = kind_of(property).map(|kind| ("type".to_owned(), kind.to_string().into()));
        if sheet.columns.insert(name.clone(), kind.into_iter().collect()).is_some() {
            return Err(Problem::new(format!("two properties would both be column `{name}`")));
        }
    }
    let mut key: Vec<&Element> = table.properties.iter().filter(|property| property.primary_key).collect();
    key.sort_by_key(|property| property.primary_key_position.filter(|place| *place >= 0).unwrap_or(i64::MAX));
    match key.iter().map(|property| Column::name_for(&property.name)).collect::<Vec<_>>().as_slice() {
        [] => {}
        [only] => drop(sheet.settings.insert("key".to_owned(), json!(only))),
        several => drop(sheet.settings.insert("key".to_owned(), json!(several))),
    }
    for property in &table.properties {
        let name = Column::name_for(&property.name);
        read_column(&mut sheet, &name, property);
        read_rules(&mut sheet, table, Some(&name), property);
    }
    read_rules(&mut sheet, table, None, table);
    name_unknown(&mut sheet, None, &document.rest);
    for level in &document.sla_properties {
        read_service_level(&mut sheet, document, table, level);
    }
    Ok(sheet)
}

/// The column of this table that a rule means by this name.
pub fn column_called(table: &Element, name: &str) -> Taken<String> {
    let exact = table.properties.iter().find(|property| property.name == name);
    let found = exact.or_else(|| table.properties.iter().find(|property| property.is_called(name)));
    found.map(|property| Column::name_for(&property.name)).ok_or_else(|| format!("the table has no column `{name}`"))
}

fn kind_of(property: &Element) -> Option<Type> {
    let physical = property.physical_type.as_deref().unwrap_or_default().to_lowercase();
    let (family, size) = physical.split_at(physical.find(['(', ' ']).unwrap_or(physical.len()));
    let stored = match family {
        "decimal" | "numeric" | "number" => format!("decimal{size}").parse().ok(),
        "int" | "integer" | "bigint" | "smallint" | "tinyint" | "long" | "int32" | "int64" => Some(Type::Int),
        "float" | "double" | "real" | "float32" | "float64" => Some(Type::Float),
        "text" | "string" | "varchar" | "nvarchar" | "char" | "character" | "uuid" => Some(Type::Text),
        "bool" | "boolean" => Some(Type::Bool),
        "date" => Some(Type::Date),
        _ => (family.starts_with("timestamp") || family.starts_with("datetime")).then_some(Type::Timestamp),
    };
    // Before 3.1 the standard had no `timestamp`, and called every instant a `date`.
    let has_hours = word(&property.logical_type_options, "format").is_some_and(|format| format.contains(['H', 'h']));
    match property.logical_type.as_deref() {
        None => stored,
        Some("string" | "time") => Some(Type::Text),
        Some("integer") => Some(Type::Int),
        Some("number") => stored.filter(Type::is_number).or(Some(Type::Float)),
        Some("boolean") => Some(Type::Bool),
        Some("date") if !has_hours && stored != Some(Type::Timestamp) => Some(Type::Date),
        Some("date" | "timestamp") => Some(Type::Timestamp),
        Some(_) => None,
    }
}

fn read_column(sheet: &mut Sheet, name: &str, property: &Element) {
    if let Some(kind) = property.logical_type.as_deref().filter(|kind| *kind == "time" || sheet.kind(name).is_none()) {
        sheet.account(Some(name), &json!({ "logicalType": kind }), Err("no such type can be declared".to_owned()));
    }
    let custom = |wanted| {
        let found = property.custom_properties.iter().find(|custom| word(custom, "property") == Some(wanted));
        found.and_then(|custom| custom.get("value")).cloned()
    };
    let mut labels = property.classification.iter().chain(&property.tags);
    let private = labels.any(|label| PRIVATE.iter().any(|private| label.to_lowercase().starts_with(private)));
    let alias = property.physical_name.as_deref().map(Column::name_for);
    let alias = alias.filter(|alias| !alias.is_empty() && !sheet.columns.contains_key(alias));
    let facts = [
        ("aliases", alias.map(Value::from)),
        ("unit", custom("unit").map(|unit| unit.as_str().map_or(unit.clone(), yaml::prose))),
        ("required", property.required.then_some(true.into())),
        ("unique", property.unique.then_some(true.into())),
        ("pii", private.then_some(true.into())),
        ("added_later", custom("added_later")),
        ("deprecated", custom("deprecated")),
        ("description", property.description.as_deref().map(yaml::prose)),
    ];
    for (key, value) in facts.into_iter().filter_map(|(key, value)| Some((key, value?))) {
        let taken = sheet.set(Some(name), key, value.clone());
        sheet.account(Some(name), &json!({ key: value }), taken);
    }
    options::read(sheet, name, &property.logical_type_options);
}

/// What tables and columns both have.
fn read_rules(sheet: &mut Sheet, table: &Element, column: Option<&str>, element: &Element) {
    for rule in &element.quality {
        let taken = quality::read(sheet, table, column, rule);
        sheet.account(column, &rule.clone().into(), taken);
    }
    for link in &element.relationships {
        let taken = read_relationship(sheet, table, column, link);
        sheet.account(column, &link.clone().into(), taken);
    }
    name_unknown(sheet, column, &element.rest);
}

fn read_relationship(sheet: &mut Sheet, table: &Element, column: Option<&str>, link: &Settings) -> Taken {
    let end = |key| {
        let only = link.get(key).map(listed).filter(|ends| ends.len() == 1).and_then(|ends| ends[0].as_str());
        let parts = only.and_then(|end| end.split_once('.')).filter(|(_, column)| !column.contains(['.', '/', '#']));
        parts.ok_or("only a reference from one column to one `table.column` can be checked")
    };
    let (asset, target) = end("to")?;
    let column = column.map_or_else(|| column_called(table, end("from")?.1), |column| Ok(column.to_owned()))?;
    sheet.set(Some(&column), "references", format!("{}.{}", Column::name_for(asset), Column::name_for(target)).into())
}

fn read_service_level(sheet: &mut Sheet, document: &Document, table: &Element, level: &Settings) {
    let elements = word(level, "element").or(document.sla_default_element.as_deref()).unwrap_or_default();
    for element in elements.split(',').map(str::trim) {
        let (owner, column) = element.rsplit_once('.').unwrap_or((element, ""));
        let ours = table.is_called(owner);
        if !ours && document.schema.iter().any(|other| other.is_called(owner)) {
            continue;
        }
        let taken = latency(level).and_then(|within| {
            let column = column_called(table, if ours { column } else { element }).ok();
            let column = column.filter(|column| sheet.kind(column).is_none_or(|kind| kind.is_time()));
            let column = column.ok_or("its `element` is not a date or timestamp column of this table")?;
            sheet.set(Some(&column), "fresh_within", within.to_string().into())
        });
        sheet.account(None, &level.clone().into(), taken);
    }
}

fn latency(level: &Settings) -> Taken<Duration> {
    if !matches!(word(level, "property"), Some("latency" | "ly" | "freshness")) {
        return Err("of the service levels, only `latency` can be seen in the rows".to_owned());
    }
    let unit = match word(level, "unit").unwrap_or_default().to_lowercase().as_str() {
        "s" | "sec" | "second" | "seconds" => Duration::seconds(1),
        "m" | "min" | "minute" | "minutes" => Duration::seconds(60),
        "h" | "hr" | "hour" | "hours" => Duration::seconds(3600),
        "d" | "day" | "days" => Duration::days(1),
        "w" | "week" | "weeks" => Duration::days(7),
        "y" | "yr" | "year" | "years" => Duration::days(365),
        _ => return Err("its `unit` is not a fixed length of time".to_owned()),
    };
    let count = level.get("value").and_then(|value| value.as_f64().or_else(|| value.as_str()?.parse().ok()));
    let count = count.filter(|count| (0.0..1e9).contains(count)).ok_or("its `value` is not a length of time")?;
    Ok(Duration(((count * unit.0 as f64 / 1e3).round() as i64).saturating_mul(1000)))
}

fn name_unknown(sheet: &mut Sheet, column: Option<&str>, rest: &Settings) {
    for (key, value) in rest.iter().filter(|(key, _)| !DESCRIPTIVE.contains(&key.as_str())) {
        sheet.account(column, &json!({ key: value }), Err("ODCS has no such key here".to_owned()));
    }
}

fn name_nested(sheet: &mut Sheet, column: &str, property: &Element) {
    for part in property.inside().properties {
        let why = "rules inside a nested column are not checked".to_owned();
        sheet.account(Some(column), &json!({ "property": part.name }), Err(why));
    }
}
