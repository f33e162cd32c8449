//! An asset's YAML while it is being put together from a contract.
//!
//! Invariant: each piece is tried on the asset reader, with an empty environment, before it is taken. What the reader
//! refuses is named as unenforced, so one bad rule neither spoils the rest nor vanishes.

use std::collections::HashSet;
use std::fmt;

use indexmap::IndexMap;
use serde_json::{Value, json};
use tidegate_core::{Type, Zone};
use tidegate_project::{Asset, Env, Problem};

use super::Settings;
use crate::yaml;

/// Keys that explain a rule or say when to run it, without changing what it demands.
#[rustfmt::skip]
const REMARKS: [&str; 13] = [
    "id", "name", "description", "dimension", "method", "businessImpact", "schedule", "scheduler", "tags",
    "authoritativeDefinitions", "customProperties", "driver", "severity",
];

#[rustfmt::skip]
const COLUMN_CHECKS: [&str; 11] = [
    "exists", "type", "required", "max_null", "min", "max", "allowed", "pattern", "unique", "references", "fresh_within",
];

/// Whether a rule was taken, or else why not.
pub type Taken<T = ()> = Result<T, String>;

#[derive(Default)]
pub struct Sheet {
    pub settings: Settings,
    pub columns: IndexMap<String, Settings>,
    checks: Vec<Value>,
    names: HashSet<String>,
    pub unenforced: Vec<Unenforced>,
}

pub struct Unenforced {
    pub column: Option<String>,
    /// What it demands, in the contract's words.
    pub rule: String,
    why: String,
}

impl Sheet {
    pub fn kind(&self, column: &str) -> Option<Type> {
        self.columns.get(column)?.get("type")?.as_str()?.parse().ok()
    }

    /// Gives a column, or else the table, a setting.
    pub fn set(&mut self, column: Option<&str>, key: &str, value: Value) -> Taken {
        let setting = json!({ key: value });
        accepted(&column.map_or_else(|| setting.clone(), |column| json!({ "columns": { column: setting } })))?;
        let settings = match column {
            Some(column) => self.columns.entry(column.to_owned()).or_default(),
            None => &mut self.settings,
        };
        match *settings.entry(key).or_insert_with(|| value.clone()) == value {
            true => Ok(()),
            false => Err(format!("`{key}` is already set to something else")),
        }
    }

    /// Adds an item to `checks`, under a name that no other check has.
    pub fn check(&mut self, mut check: Settings) -> Taken {
        let asset = accepted(&json!({ "checks": [check] }))?;
        let wanted = asset.contract.checks.first().map(|check| check.name.clone()).unwrap_or_default();
        let of_a_column = wanted
            .split_once('.')
            .is_some_and(|(column, rule)| self.columns.contains_key(column) && COLUMN_CHECKS.contains(&rule));
        if of_a_column || wanted == "key" || !self.names.insert(wanted.clone()) {
            let mut numbered = (2..).map(|number| format!("{wanted} {number}"));
            check.insert("name".to_owned(), numbered.find(|name| self.names.insert(name.clone())).into());
        }
        self.checks.push(check.into());
        Ok(())
    }

    /// Names the rule as unenforced if it was not taken.
    pub fn account(&mut self, column: Option<&str>, rule: &Value, taken: Taken) {
        let Err(why) = taken else { return };
        let mut demand = rule.clone();
        // A rule in prose has nothing but its description to be known by.
        if let Some(keys) = demand.as_object_mut() {
            let in_prose = keys.keys().all(|key| key == "type" || REMARKS.contains(&key.as_str()));
            keys.retain(|key, _| !REMARKS.contains(&key.as_str()) || (in_prose && key == "description"));
            keys.sort_keys();
        }
        let (column, rule) = (column.map(str::to_owned), yaml::inline(&demand));
        self.unenforced.push(Unenforced { column, rule, why: yaml::one_line(&why) });
    }

    pub fn yaml(&self) -> String {
        let mut lines: Vec<String> = self.settings.iter().map(|(key, value)| yaml::entry(key, value)).collect();
        lines.push("columns:".to_owned());
        let key = self.settings.get("key").map_or(&[][..], |key| listed(key));
        for (name, settings) in &self.columns {
            if !settings.is_empty() || !key.iter().any(|column| column == name) {
                lines.push(format!("  {}", yaml::entry(name, &settings.clone().into())));
            }
        }
        if !self.checks.is_empty() {
            lines.push("checks:".to_owned());
            lines.extend(self.checks.iter().map(|check| format!("  - {}", yaml::inline(check))));
        }
        if !self.unenforced.is_empty() {
            lines.push("\n# The contract also has these rules, which are not enforced:".to_owned());
            lines.extend(self.unenforced.iter().map(|rule| yaml::comment(&format!("- {rule}"))));
        }
        lines.join("\n") + "\n"
    }

    pub fn asset(&self) -> Result<Asset, Problem> {
        // The reader's lines are those of YAML that the user has not seen.
        read(&self.yaml()).map_err(|problem| Problem { line: None, ..problem })
    }
}

impl fmt::Display for Unenforced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.column.iter().try_for_each(|column| write!(f, "`{column}` "))?;
        write!(f, "{}: {}", self.rule, self.why)
    }
}

/// A list's items, or a bare item as a list of one.
pub fn listed(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn accepted(piece: &Value) -> Taken<Asset> {
    let text = yaml::inline(piece);
    if yaml::reads_environment(&text) {
        return Err("an imported contract may not read the environment".to_owned());
    }
    read(&text).map_err(|problem| problem.message)
}

fn read(text: &str) -> Result<Asset, Problem> {
    Asset::standalone("contract.yaml", text, Zone::UTC, &Env::default())
}
