//! The hashes by which an erased person's rows are known, and the filter that keeps them out.
//!
//! Invariant: a hash is of a value's text, so it outlives a change of the column's type. No value is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, nullif};
use arrow::datatypes::DataType;
use foldhash::HashSet;
use tidegate_core::{Column, Digest, Type, Zone, conform};
use tidegate_project::{Asset, Kind, Origin, Project};
use tidegate_store::keys::short_hashes;
use tidegate_store::{Erasure, Marks, Store};

use crate::Result;
use crate::intake::filter;

/// One source's marks.
#[derive(Default)]
pub(crate) struct Marked {
    lists: Vec<Mark>,
    /// Columns by which another person's row in the same table refers to them. That row stays, without the reference.
    blanks: Vec<Mark>,
}

struct Mark {
    /// For each column its names, present and past.
    columns: Vec<Vec<String>>,
    hashes: BTreeSet<u64>,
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

/// Their marks, which also hold for any source that reads the same place under another name.
pub(super) fn of_erasures(project: &Project, erasures: &BTreeMap<u64, Arc<Erasure>>) -> Marks {
    let mut marks = merge(erasures.values().map(|erasure| &erasure.marks));
    let places: BTreeSet<_> = erasures.values().flat_map(|erasure| &erasure.places).collect();
    for asset in project.assets.values().filter(|_| !places.is_empty()) {
        let here = place_of(asset);
        for (name, _) in places.iter().filter(|(name, place)| Some(**place) == here && **name != asset.name) {
            for (columns, hashes) in marks.get(*name).cloned().unwrap_or_default() {
                add(&mut marks, &asset.name, &columns, hashes);
            }
        }
    }
    marks
}

/// Where a source reads, whatever it is called and however it reads there.
pub(super) fn place_of(asset: &Asset) -> Option<Digest> {
    let Kind::Source(source) = &asset.kind else { return None };
    Some(match &source.origin {
        Origin::Files { patterns, .. } => Digest::of(&Vec::from_iter(patterns.iter().map(ToString::to_string))),
        Origin::Database(database) => Digest::of(&(database.url.to_string(), &database.rows)),
        Origin::Delta(path) => Digest::of(&path.to_string()),
        Origin::Python(_) => return None,
    })
}

impl Marked {
    /// Of everyone who has been erased from the store.
    pub fn load(project: &Project, store: &Store, source: &str) -> Result<Self> {
        let mut marks = of_erasures(project, &store.erasures(0)?);
        for link in if marks.is_empty() { vec![] } else { project.links() } {
            if link.child == source
                && link.parent != source
                && let Some(hashes) = store.ledger(link.parent)?.notes.kept_out.get(&Column::name_for(link.target))
            {
                add(&mut marks, source, &[link.column.to_owned()], hashes.iter().copied());
            }
        }
        Ok(Self::of(project, &marks, source))
    }

    /// A column that `references` a marked one is marked too, even if its source was added later.
    pub(super) fn of(project: &Project, marks: &Marks, source: &str) -> Self {
        let (mut marks, mut blanks) = (marks.clone(), Vec::new());
        for link in if marks.is_empty() { vec![] } else { project.links() } {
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
            lists
                .into_iter()
                .map(|(columns, hashes)| Mark { columns: columns.into_iter().map(names).collect(), hashes })
                .collect()
        };
        Self { lists: named(marks.remove(source).unwrap_or_default()), blanks: named(blanks) }
    }

    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    pub(super) fn reads(&self, column: &str) -> bool {
        self.lists.iter().chain(&self.blanks).flat_map(|mark| &mark.columns).flatten().any(|name| name == column)
    }

    /// The values of a column by itself that make a row the person's, and those by which it refers to them.
    pub(super) fn of_column(&self, column: &str) -> (HashSet<u64>, HashSet<u64>) {
        let is_it = |mark: &&Mark| matches!(&*mark.columns, [names] if names.iter().any(|name| name == column));
        let of = |marks: &[Mark]| marks.iter().filter(is_it).flat_map(|mark| &mark.hashes).copied().collect();
        (of(&self.lists), of(&self.blanks))
    }

    /// The person's own rows.
    pub(super) fn rows(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let none = BooleanBuffer::new_unset(batch.num_rows());
        self.lists.iter().try_fold(none, |rows, mark| Ok(&rows | &matching(batch, mark)?))
    }

    /// None if there is nothing of the person in it.
    pub fn without(&self, batch: &RecordBatch) -> Result<Option<RecordBatch>> {
        if self.is_empty() {
            return Ok(None);
        }
        let (rows, mut arrays) = (self.rows(batch)?, batch.columns().to_vec());
        let mut is_changed = rows.count_set_bits() > 0;
        for mark in &self.blanks {
            let refers = matching(batch, mark)?;
            if let Some(place) = place(batch, &mark.columns[0]).filter(|_| refers.count_set_bits() > 0) {
                (arrays[place], is_changed) = (nullif(&arrays[place], &BooleanArray::new(refers, None))?, true);
            }
        }
        is_changed.then(|| filter(&RecordBatch::try_new(batch.schema(), arrays)?, !&rows)).transpose()
    }
}

fn place(batch: &RecordBatch, names: &[String]) -> Option<usize> {
    names.iter().find_map(|name| batch.schema_ref().index_of(name).ok())
}

fn matching(batch: &RecordBatch, Mark { columns, hashes: marked }: &Mark) -> Result<BooleanBuffer> {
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
    Ok(short_hashes(&arrays.iter().map(text).collect::<Result<Vec<_>>>()?))
}

/// An id reads the same as an int, as the float that an int may widen to, and as text.
fn text(array: &ArrayRef) -> Result<ArrayRef> {
    let text = cast(array, &DataType::Utf8)?;
    let text = match array.data_type() {
        DataType::Float64 => {
            let whole =
                text.as_string::<i32>().iter().map(|text| text.map(|text| text.strip_suffix(".0").unwrap_or(text)));
            Arc::new(whole.collect::<arrow::array::StringArray>())
        }
        _ => text,
    };
    conform(&text, &Type::Text, Zone::UTC).map_err(|_| crate::Error::compute("a value has no text"))
}
