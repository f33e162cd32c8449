//! Keeps the values of private columns out of rows and of recorded checks.
//!
//! Invariant: a private column's values are never read, and no rows are read unless the project loads.

use std::collections::{BTreeMap, BTreeSet};

use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde_json::{Value, json};
use tidegate_core::Column;
use tidegate_core::words::printable;
use tidegate_project::{Asset, Project, Test};
use tidegate_run::{Evidence, evidence, private_among, private_in_version};
use tidegate_store::{Build, Checked, Holding, Store, totals};

use crate::error::{Error, Result};
use crate::site::View;

const ROWS: u64 = 100;
const LETTERS: usize = 300;

/// The private columns of some assets, as the project has them now, or else as their last gate did.
pub(crate) struct Private<'a> {
    project: &'a Project,
    columns: BTreeMap<String, BTreeSet<String>>,
}

impl<'a> Private<'a> {
    pub fn of<'n>(project: &'a Project, store: &Store, assets: impl IntoIterator<Item = &'n str>) -> Result<Self> {
        let (declared, gone): (Vec<_>, Vec<_>) =
            assets.into_iter().map(str::to_owned).partition(|name| project.assets.contains_key(name));
        let known = private_among(project, store, &declared)?;
        let mut columns = BTreeMap::from_iter(known.into_iter().map(|(name, private)| (name.to_owned(), private)));
        for name in gone {
            columns.insert(name.clone(), store.ledger(&name)?.notes.private.clone());
        }
        Ok(Self { project, columns })
    }

    /// A gate quotes no column that it knows to be private. This covers those that were marked after it had spoken.
    pub fn conceal(&self, build: &mut Build) {
        let private = self.columns.get(build.name.as_str()).into_iter().flatten();
        let contract = self.project.assets.get(&build.name).map(|asset| &asset.contract);
        for column in private.filter(|column| !build.private.contains(*column)) {
            let is_about = |check: &&mut Checked| {
                let mut rules = contract.iter().flat_map(|contract| &contract.checks);
                let measures = match rules.find(|rule| rule.name == check.name).map(|rule| &rule.test) {
                    Some(test) => matches!(test, Test::Measure { expect, .. } if expect.names.contains(column)),
                    // A rule that has gone may have measured any column.
                    None => {
                        !(check.name.ends_with(".drift") || check.observed.is_boolean() || check.observed.is_null())
                    }
                };
                measures
                    || [Some(&check.name), check.message.as_ref()]
                        .into_iter()
                        .flatten()
                        .any(|text| mentions(text, column))
            };
            build.notices.retain(|notice| !mentions(notice, column));
            for check in build.checks.iter_mut().filter(is_about) {
                (check.observed, check.message, check.hint) = (json!("(private)"), None, None);
                if check.name.ends_with(".drift") {
                    check.expected.clear();
                }
            }
        }
    }
}

pub(crate) fn mentions(text: &str, column: &str) -> bool {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let (text, column) = (text.to_lowercase(), column.to_lowercase());
    text.match_indices(&column)
        .any(|(at, _)| !text[..at].ends_with(is_word) && !text[at + column.len()..].starts_with(is_word))
}

impl View {
    /// The asset, if its private columns can be told; or else why they cannot.
    fn vouched(&self, name: &str) -> Result<&Asset, &'static str> {
        match self.project.assets.get(name) {
            _ if !self.problems.is_empty() => Err("Values are hidden until the project's files are put right."),
            None => Err("Values are hidden, because the asset's file is gone and with it which columns are private."),
            Some(asset) => Ok(asset),
        }
    }

    pub fn evidence(&self, name: &str) -> Result<Option<Evidence>> {
        Ok(self.vouched(name).ok().map(|asset| evidence(&self.project, &self.store, asset)).transpose()?.flatten())
    }

    /// Of the published rows.
    pub fn private(&self, name: &str) -> Result<BTreeSet<String>> {
        let ledger = self.store.ledger(name)?;
        Ok(private_in_version(&self.project, &self.store, name, &ledger)?)
    }

    /// The first rows of a holding, as text.
    pub fn rows(&self, name: &str, holding: Holding) -> Result<Value> {
        let ledger = self.store.ledger(name)?;
        let (columns, mut pieces) = (ledger.columns_of(holding), ledger.pieces(&[holding]));
        let total = totals(&pieces).0;
        if let Err(why) = self.vouched(name) {
            return Ok(json!({"total": total, "withheld": why}));
        }
        let mut private = self.private(name)?;
        if holding == Holding::Rejected {
            private.extend(self.evidence(name)?.into_iter().flat_map(|evidence| evidence.private));
        }
        let mut left = ROWS;
        pieces.retain_mut(|piece| {
            piece.segment.rows = piece.segment.rows.min(left);
            left -= piece.segment.rows;
            piece.segment.rows > 0
        });
        let public: Vec<Column> = columns.iter().filter(|column| !private.contains(&column.name)).cloned().collect();
        let mut rows: Vec<Vec<Option<String>>> = Vec::new();
        for batch in if public.is_empty() { vec![] } else { self.store.read(&pieces, &public)? } {
            let first = rows.len();
            rows.resize(first + batch.num_rows(), vec![None; columns.len()]);
            for (place, column) in columns.iter().enumerate() {
                let Some(array) = batch.column_by_name(&column.name) else { continue };
                let shown =
                    ArrayFormatter::try_new(array, &FormatOptions::new()).map_err(|error| Error::Run(error.into()))?;
                for row in (0..array.len()).filter(|row| array.is_valid(*row)) {
                    rows[first + row][place] = Some(
                        shown
                            .value(row)
                            .try_to_string()
                            .map_or_else(|_| "(out of range)".to_owned(), |text| cut(&text)),
                    );
                }
            }
        }
        let column = |column: &Column| {
            let (name, kind) = (&column.name, &column.kind);
            json!({"name": name, "type": kind.to_string(), "number": kind.is_number(), "pii": private.contains(name)})
        };
        Ok(json!({"total": total, "columns": Vec::from_iter(columns.iter().map(column)), "rows": rows}))
    }
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(LETTERS) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}
