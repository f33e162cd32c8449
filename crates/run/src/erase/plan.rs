//! What an erasure would touch, found with nothing changed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{ArrayRef, BooleanArray, StringArray};
use arrow::buffer::BooleanBuffer;
use serde::Serialize;
use tidegate_core::words::{quoted, suggest};
use tidegate_core::{Column, Type, conform};
use tidegate_project::{Asset, Problem};
use tidegate_store::{Erasure, Holding, Marks, Moment};

use super::derived::{self, Verdict};
use super::marks::{self, hashes};
use super::search::Search;
use super::stored::Stored;
use crate::job::need;
use crate::review::who;
use crate::{Error, Result, Runner, online, versions};

/// One instance's part.
#[derive(Debug, Serialize)]
pub struct Plan {
    pub instance: String,
    /// Whether any stored version of a source has the person.
    pub found: bool,
    pub tables: Vec<Touched>,
    /// The model versions that learned from rows which will change, as `fraud@3`.
    pub models: Vec<String>,
    pub predictions: u64,
    pub pushed_rows: u64,
    /// Stored sources that the project no longer has, so that their `references` are not known.
    pub unsearched: Vec<String>,
    #[serde(skip)]
    marks: Marks,
}

#[derive(Debug, Serialize)]
pub struct Touched {
    pub name: String,
    /// The person's rows in the published table, and in earlier versions, revisions, and dropped and rejected rows.
    pub rows: u64,
    pub other_rows: u64,
    /// It is computed again.
    pub rebuilt: bool,
    /// Its code or settings differ from those that it was published with.
    pub edited: bool,
    /// No column shows which rows are the person's, so the versions that could hold any are deleted.
    pub loses_versions: bool,
}

/// The marks of whoever has one of `values` in `SOURCE.COLUMN`. A column that refers to another stands for that one.
pub fn person(runners: &[Runner], column: &str, values: &[String]) -> Result<Marks> {
    let project = runners[0].project;
    let (source, name) = column
        .split_once('.')
        .ok_or_else(|| Error::wrong(format!("expected SOURCE.COLUMN, as in `customers.id`, found `{column}`")))?;
    let source = source.to_lowercase();
    let sources = || project.assets.values().filter(|asset| asset.reads_outside()).map(|asset| asset.name.as_str());
    if let Some(asset) = project.assets.get(&source).filter(|asset| !asset.reads_outside()) {
        let hint = format!("`tidegate lineage {column}` shows which of {} it comes from", quoted(sources()));
        let message = format!("`{source}` is a {}, and would get the person back from its source", asset.kind.noun());
        return Err(Problem::new(message).hint(hint).into());
    }
    let ledgers = runners.iter().map(|runner| runner.store.ledger(&source)).collect::<Result<Vec<_>, _>>()?;
    let lists = ledgers.iter().flat_map(|ledger| [&ledger.columns, &ledger.notes.rejected_columns]);
    let columns: Vec<Column> = lists.flatten().cloned().collect();
    if columns.is_empty() {
        let hint = suggest(&source, sources().filter(|other| *other != source));
        return Err(Problem::new(format!("the store holds no source `{source}`")).hint(hint).into());
    }
    let column = need(&columns, name, "erase", &source)?;
    let text: ArrayRef = Arc::new(StringArray::from_iter_values(values.iter().map(|value| value.trim())));
    let typed = conform(&text, &column.kind, project.zone)
        .ok()
        .filter(|_| {
            values.iter().all(|value| !value.trim().is_empty())
                && !matches!(column.kind, Type::List(_) | Type::Struct(_) | Type::Map(..))
        })
        .ok_or_else(|| {
            Error::wrong(format!("that is not a value of `{source}.{}`, which is {}", column.name, column.kind))
        })?;
    let (mut marks, hashes) = (Marks::new(), hashes(&[typed])?);
    let mut place = (source, column.name.clone());
    for link in project.links().iter().rev() {
        if (link.child, link.column) == (&place.0, &place.1) {
            place = (link.parent.to_owned(), Column::name_for(link.target));
        }
    }
    marks::add(&mut marks, &place.0, &[place.1], hashes.into_iter().flatten());
    Ok(marks)
}

impl Plan {
    pub fn new(runner: &Runner, person: &Marks) -> Result<Self> {
        let (Runner { project, store, .. }, search) = (runner, Search::new(runner, person.clone())?);
        let (mut tables, mut changing) = (Vec::new(), BTreeSet::new());
        let mut touch = |name: &String, files: Vec<(&Stored, Option<u64>)>, asset: Option<&Asset>| {
            let is_published = |stored: &Stored| stored.is_current && stored.file.holds == Holding::Table;
            let rows = |wanted| {
                files.iter().filter(|(stored, _)| is_published(stored) == wanted).filter_map(|(_, rows)| *rows).sum()
            };
            changing.extend(files.iter().map(|(stored, _)| stored.path.clone()));
            tables.push(Touched {
                name: name.clone(),
                rows: rows(true),
                other_rows: rows(false),
                rebuilt: asset.is_some(),
                edited: asset.is_some_and(|asset| crate::decide::is_edited(project, asset, &store.head(name))),
                loses_versions: files.iter().any(|(_, rows)| rows.is_none()),
            });
        };
        for (source, found) in search.sources.iter().filter(|(_, found)| !found.files.is_empty()) {
            touch(source, found.files.iter().map(|(stored, rows)| (stored, Some(*rows))).collect(), None);
        }
        for (name, during) in derived::reached(store, &search)? {
            let judged = derived::judge(runner, &search, (&name, &during), |_| true)?;
            let rows = |verdict: &Verdict| if let Verdict::Holds(rows, _) = verdict { Some(*rows) } else { None };
            let asset = project.assets.get(&name).filter(|asset| asset.is_table() && store.head(&name).version > 0);
            if !judged.is_empty() || asset.is_some() {
                touch(&name, judged.iter().map(|(stored, verdict)| (stored, rows(verdict))).collect(), asset);
            }
        }
        let mut models = Vec::new();
        for model in &store.models() {
            for listed in versions(store, model)? {
                let table = &listed.card.data[0];
                let then = store.past(&table.asset, Moment::Version(table.version))?;
                let changes = then.is_some_and(|(_, ledger)| {
                    ledger.files.iter().any(|(path, file)| file.holds == Holding::Table && changing.contains(path))
                });
                models.extend(changes.then(|| format!("{model}@{}", listed.version)));
            }
        }
        let (predictions, pushed) = (AtomicU64::new(0), AtomicU64::new(0));
        let count = |total: &AtomicU64, own: BooleanBuffer| {
            total.fetch_add(own.count_set_bits() as u64, Relaxed);
            BooleanBuffer::new_set(own.len())
        };
        super::each_log(runner, &search, |own| count(&predictions, own))?;
        for (source, found) in &search.sources {
            online::filter_pushes(runner, source, |batch| {
                Ok(BooleanArray::new(count(&pushed, found.marked.rows(batch)?), None))
            })?;
        }
        let is_unsearched = |name: &String| {
            let head = store.head(name);
            head.rows > 0
                && head.basis.inputs.is_empty()
                && !project.assets.contains_key(name)
                && !search.sources.contains_key(name)
        };
        Ok(Self {
            instance: store.instance().to_owned(),
            found: search.sources.values().any(|found| !found.files.is_empty()),
            unsearched: store.assets().into_iter().filter(is_unsearched).collect(),
            predictions: predictions.into_inner(),
            pushed_rows: pushed.into_inner(),
            marks: search.marks,
            tables,
            models,
        })
    }
}

/// Writes the erasure down. From here on no load lets the person in, and [`super::finish`] has work to do.
pub fn begin(runner: &Runner, plans: &[Plan], column: &str, by: Option<String>, reason: Option<String>) -> Result<()> {
    let (who, marks) = (who(runner.project, by), marks::merge(plans.iter().map(|plan| &plan.marks)));
    let place = |name: &String| Some((name.clone(), marks::place_of(runner.project.assets.get(name)?)?));
    let places = marks.keys().filter_map(place).collect();
    Ok(runner.store.add_erasure(&Erasure {
        column: column.to_owned(),
        who,
        when: runner.store.now(),
        reason,
        marks,
        places,
    })?)
}
