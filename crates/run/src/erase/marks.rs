//! The hashes by which an erased person's rows are known, and the filter that keeps them out.
//!
//! Invariant: a hash is of a value's text, so it outlives a change of the column's type. No value is stored.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, nullif};
use arrow::datatypes::DataType;
use tidegate_core::{Column, Type, Zone, conform};
use tidegate_profile::fingerprint::key_hashes;
use tidegate_project::Project;
use tidegate_store::keys::whole;
use tidegate_store::{Erasure, Marks, Store};

use crate::Result;
use crate::instance::links;
use crate::intake::filter;

/// One source's marks.
#[derive(Default)]
pub(crate) struct Marked {
    /// Each column's names, present and past.
    lists: Vec<(Vec<Vec<String>>, BTreeSet<u64>)>,
    /// Columns by which another person's row in the same table refers to them. That row stays, without the reference.
    blanks: Vec<(Vec<Vec<String>>, BTreeSet<u64>)>,
}

pub(super) fn add(marks: &mut Marks, source: &str, columns: &[String], hashes: impl IntoIterator<Item = u64>) {
    let lists = marks.entry(source.to_owned()).or_default();
    match lists.iter_mut().find(|(known, _)| known == columns) {
        Some((_, known)) => known.extend(hashes),
        None => lists.push((columns.to_vec(), hashes.into_iter().collect())),
    }
}

pub(super) fn merge<'a>(all: impl IntoIterator<Item = &'a Marks>) -> Marks {
    let mut merged = Marks::new();
    for (source, lists) in all.into_iter().flatten() {
        lists.iter().for_each(|(columns, hashes)| add(&mut merged, source, columns, hashes.iter().copied()));
    }
    merged
}

impl Marked {
    /// Of everyone who has been erased from the store.
    pub fn load(project: &Project, store: &Store, source: &str) -> Result<Self> {
        let erasures = store.erasures(0)?;
        Ok(Self::of(project, &merge(erasures.values().map(|Erasure { marks, .. }| marks)), source))
    }

    /// A column that `references` a marked one is marked too, even if its source was added later.
    pub(super) fn of(project: &Project, marks: &Marks, source: &str) -> Self {
        let (mut marks, mut blanks) = (marks.clone(), Vec::new());
        for link in if marks.is_empty() { vec![] } else { links::between_sources(project) } {
            let target = [Column::name_for(link.target)];
            let marked = marks.get(link.parent).and_then(|lists| lists.iter().find(|(columns, _)| *columns == target));
            match marked.map(|(_, hashes)| hashes.clone()) {
                Some(hashes) if link.child != link.parent => {
                    add(&mut marks, link.child, &[link.column.to_owned()], hashes)
                }
                Some(hashes) if link.child == source => blanks.push((vec![link.column.to_owned()], hashes)),
                _ => {}
            }
        }
        let declared = || project.assets.get(source).into_iter().flat_map(|asset| &asset.contract.columns);
        let names = |name: String| {
            let all =
                declared().map(|facts| [std::slice::from_ref(&facts.declared.name), &facts.declared.aliases].concat());
            all.into_iter().find(|names| names.contains(&name)).unwrap_or(vec![name])
        };
        let named = |lists: Vec<(Vec<String>, _)>| {
            lists.into_iter().map(|(columns, hashes)| (columns.into_iter().map(names).collect(), hashes)).collect()
        };
        Self { lists: named(marks.remove(source).unwrap_or_default()), blanks: named(blanks) }
    }

    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    pub(super) fn reads(&self, column: &str) -> bool {
        self.lists.iter().chain(&self.blanks).flat_map(|(columns, _)| columns).flatten().any(|name| name == column)
    }

    /// The values that are the person's in a column by itself.
    pub(super) fn of_column(&self, column: &str) -> impl Iterator<Item = u64> {
        let is_it =
            move |columns: &[Vec<String>]| matches!(columns, [names] if names.iter().any(|name| name == column));
        self.lists
            .iter()
            .chain(&self.blanks)
            .filter(move |(columns, _)| is_it(columns))
            .flat_map(|(_, hashes)| hashes.iter().copied())
    }

    /// The person's own rows.
    pub(super) fn rows(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let none = BooleanBuffer::new_unset(batch.num_rows());
        self.lists.iter().try_fold(none, |rows, (columns, hashes)| Ok(&rows | &matching(batch, columns, hashes)?))
    }

    /// None if there is nothing of the person in it.
    pub fn without(&self, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        if self.is_empty() {
            return Ok(None);
        }
        let (rows, mut arrays) = (self.rows(batch)?, batch.columns().to_vec());
        let mut is_changed = rows.count_set_bits() > 0;
        for (columns, hashes) in &self.blanks {
            let refers = matching(batch, columns, hashes)?;
            if let Some(place) = place(batch, &columns[0]).filter(|_| refers.count_set_bits() > 0) {
                (arrays[place], is_changed) = (nullif(&arrays[place], &BooleanArray::new(refers, None))?, true);
            }
        }
        is_changed.then(|| filter(&RecordBatch::try_new(batch.schema(), arrays)?, !&rows)).transpose()
    }
}

fn place(batch: &RecordBatch, names: &[String]) -> Option<usize> {
    names.iter().find_map(|name| batch.schema_ref().index_of(name).ok())
}

fn matching(batch: &RecordBatch, columns: &[Vec<String>], marked: &BTreeSet<u64>) -> Result<BooleanBuffer> {
    let arrays = columns.iter().map(|names| Some(batch.column(place(batch, names)?).clone()));
    Ok(match arrays.collect::<Option<Vec<_>>>() {
        Some(arrays) => {
            hashes(&arrays)?.into_iter().map(|hash| hash.is_some_and(|hash| marked.contains(&hash))).collect()
        }
        None => BooleanBuffer::new_unset(batch.num_rows()),
    })
}

/// For each row, the hash of its values in these columns, unless one is missing.
pub(super) fn hashes(arrays: &[ArrayRef]) -> Result<Vec<Option<u64>>> {
    let texts = arrays.iter().map(text).collect::<Result<Vec<_>>>()?;
    let present = whole(&texts);
    let is_present = |row| present.as_ref().is_none_or(|present| present.is_valid(row));
    Ok(key_hashes(&texts).into_iter().enumerate().map(|(row, hash)| is_present(row).then_some(hash.0 as u64)).collect())
}

/// An id reads the same as an int, as the float that an int may widen to, and as text.
fn text(array: &ArrayRef) -> Result<ArrayRef> {
    let text = cast(array, &DataType::Utf8)?;
    let text = match array.data_type() {
        DataType::Float64 => {
            let whole =
                text.as_string::<i32>().iter().map(|text| text.map(|text| text.strip_suffix(".0").unwrap_or(text)));
            std::sync::Arc::new(whole.collect::<arrow::array::StringArray>())
        }
        _ => text,
    };
    conform(&text, &Type::Text, Zone::UTC).map_err(|_| crate::Error::compute("a value has no text"))
}
