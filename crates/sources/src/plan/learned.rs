//! What a source remembers from one load to the next.
//!
//! Invariant: it is stored in the journal, so it holds no cell values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate_core::{Column, Type};

/// What earlier loads taught. It holds no cell values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    pub(super) columns: Vec<LearnedColumn>,
    /// The usual words that mean "missing" in text columns too. The first load with values settles them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) nulls: Option<Vec<String>>,
    /// The decimal marks that files have shown, by their delimiter: a file saved with another has another locale.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) marks: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LearnedColumn {
    pub(super) name: String,
    /// None while it has only been empty.
    #[serde(rename = "type")]
    pub(super) kind: Option<Type>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) day_first: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) month_first: bool,
}

impl Learned {
    pub fn nulls(&self) -> &[String] {
        self.nulls.as_deref().unwrap_or_default()
    }

    /// In order. One that has only been empty is text for now.
    pub fn columns(&self) -> Vec<Column> {
        self.columns.iter().map(|column| Column::new(&column.name, column.kind.clone().unwrap_or(Type::Text))).collect()
    }
}
