//! The Open Data Contract Standard, version 3, as far as it speaks of a table's rows.

mod export;
mod import;
mod options;
mod quality;
mod query;
mod sheet;
mod sql;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};
use tidegate_core::Column;
use tidegate_project::{Problem, parse_yaml};

pub use export::export;
pub(crate) use import::translate;
pub use import::{Imported, import};
pub(crate) use sheet::Unenforced;

/// The `engine` of quality rules whose `implementation` is a piece of an asset's YAML.
const ENGINE: &str = "tidegate";

type Settings = Map<String, Value>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Document {
    api_version: String,
    #[serde(deserialize_with = "or_default")]
    pub schema: Vec<Element>,
    #[serde(deserialize_with = "or_default")]
    sla_properties: Vec<Settings>,
    sla_default_element: Option<String>,
    #[serde(flatten)]
    rest: Settings,
}

/// A table, a column or a part of a nested column, which ODCS describes in the same words.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Element {
    pub name: String,
    pub physical_name: Option<String>,
    description: Option<String>,
    pub logical_type: Option<String>,
    physical_type: Option<String>,
    #[serde(deserialize_with = "or_default")]
    logical_type_options: Settings,
    #[serde(deserialize_with = "or_default")]
    required: bool,
    #[serde(deserialize_with = "or_default")]
    unique: bool,
    #[serde(deserialize_with = "or_default")]
    primary_key: bool,
    primary_key_position: Option<i64>,
    classification: Option<String>,
    #[serde(deserialize_with = "or_default")]
    tags: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    custom_properties: Vec<Settings>,
    #[serde(deserialize_with = "or_default")]
    relationships: Vec<Settings>,
    #[serde(deserialize_with = "or_default")]
    quality: Vec<Settings>,
    #[serde(deserialize_with = "or_default")]
    pub properties: Vec<Element>,
    items: Option<Box<Element>>,
    #[serde(flatten)]
    rest: Settings,
}

/// Whether this YAML or JSON text is an ODCS contract rather than an asset's YAML.
pub fn is_odcs(text: &str) -> bool {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Marks {
        api_version: Option<IgnoredAny>,
        kind: Option<String>,
    }
    parse(text).is_ok_and(|marks: Marks| marks.api_version.is_some() || marks.kind.as_deref() == Some("DataContract"))
}

impl Document {
    pub fn read(text: &str) -> Result<Self, Problem> {
        let document: Self = parse(text)?;
        match document.api_version.trim_start_matches('v').split('.').next() {
            Some("3") => Ok(document),
            Some("") => Err(Problem::new("this is not an ODCS contract: it has no `apiVersion`")),
            _ => Err(Problem::new(format!(
                "only ODCS 3 can be read, and `apiVersion` is {}",
                crate::yaml::text(&document.api_version)
            ))),
        }
    }
}

impl Element {
    fn is_called(&self, name: &str) -> bool {
        let name = Column::name_for(name);
        std::iter::once(&self.name).chain(&self.physical_name).any(|own| Column::name_for(own) == name)
    }

    /// What a nested column holds, as a table of its own.
    pub fn inside(&self) -> Self {
        let items = self.items.iter().map(|items| Self { name: "items".to_owned(), ..(**items).clone() });
        Self { properties: self.properties.iter().cloned().chain(items).collect(), ..Self::default() }
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    parse_yaml(text).map_err(|(line, said)| line.problem(format!("this is not a valid ODCS contract: {said}")))
}

/// A key with nothing after it counts as absent.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn word<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    settings.get(key)?.as_str()
}

/// Multiplies by a power of ten in decimal, so that a share of 0.07 is 7 percent and not 7.000000000000001.
fn shifted(number: f64, places: i32) -> f64 {
    format!("{number}e{places}").parse().unwrap_or(number)
}
