//! Finds a person in every stored version of an instance's sources, and learns which values are theirs alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use foldhash::HashSet;
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::{Column, Type};
use tidegate_store::{DataFile, Holding, Marks, Piece, Store};

use super::marks::{self, Marked, hashes};
use crate::instance::links;
use crate::intake::filter;
use crate::{Error, Result, Runner};

/// A file that some version of an asset has, and that is still there.
pub(super) struct Stored {
    pub path: String,
    pub file: Arc<DataFile>,
    /// The journal entry from which on its rows were there.
    pub since: u64,
    pub is_current: bool,
}

/// A source's column in which no one else has the person's values.
#[derive(Default)]
pub(super) struct Telling {
    pub own: HashSet<u64>,
    pub others: HashSet<u64>,
    texts: BTreeSet<String>,
}

pub(super) struct Found {
    pub marked: Marked,
    /// The files that hold something of the person, each with the number of their own rows.
    pub files: Vec<(Stored, u64)>,
    /// The journal entry before which the source is known to have been free of them.
    pub since: Option<u64>,
}

#[derive(Default)]
pub(super) struct Search {
    /// With the keys of the rows that were found.
    pub marks: Marks,
    pub sources: BTreeMap<String, Found>,
    pub telling: BTreeMap<(String, String), Telling>,
}

impl Search {
    pub fn new(runner: &Runner, marks: Marks) -> Result<Self> {
        let assets =
            runner.project.assets.values().filter(|asset| asset.reads_outside()).map(|asset| asset.name.clone());
        let removed: Vec<String> =
            marks.keys().filter(|name| !runner.project.assets.contains_key(*name)).cloned().collect();
        let mut search = Self { marks, ..Self::default() };
        for source in assets.chain(removed) {
            runner.cancel.check()?;
            if !Marked::of(runner.project, &search.marks, &source).is_empty() {
                search.source(runner, &source)?;
            }
        }
        Ok(search)
    }

    /// The person's text that a message or a profile might quote.
    pub fn texts(&self) -> BTreeSet<&str> {
        self.telling.values().flat_map(|telling| &telling.texts).map(String::as_str).collect()
    }

    fn source(&mut self, runner: &Runner, source: &str) -> Result<()> {
        let (store, (files, collected)) = (runner.store, stored(runner.store, source)?);
        self.mark_keys(runner, source, &files)?;
        let (marked, key) = (Marked::of(runner.project, &self.marks, source), store.ledger(source)?.notes.key.clone());
        let may_tell =
            |column: &Column| column.kind == Type::Text || marked.reads(&column.name) || key == [column.name.as_str()];
        let telling = Mutex::new(BTreeMap::<String, Telling>::new());
        let look = |batch: RecordBatch| {
            let own = marked.rows(&batch)?;
            for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                let (values, texts) = (
                    hashes(std::slice::from_ref(array))?,
                    filter(&batch.project(&[batch.schema_ref().index_of(field.name())?])?, own.clone())?,
                );
                let mut telling = telling.lock();
                let Telling { own: theirs, others, texts: quotable } = telling.entry(field.name().clone()).or_default();
                for (value, is_own) in values.into_iter().zip(&own) {
                    if is_own { &mut *theirs } else { &mut *others }.extend(value);
                }
                if Type::of(field.data_type()) == Some(Type::Text) {
                    quotable.extend(
                        cast(texts.column(0), &DataType::Utf8)?.as_string::<i32>().iter().flatten().map(str::to_owned),
                    );
                }
            }
            Ok((marked.without(&batch)?.is_some(), own.count_set_bits() as u64))
        };
        let count = |stored: Stored| {
            let seen = stored.scan(store, may_tell, look)?;
            Ok(seen.iter().any(|(has, _)| *has).then(|| (stored, seen.iter().map(|(_, rows)| rows).sum())))
        };
        let files: Vec<_> =
            files.into_par_iter().map(count).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        for (column, mut telling) in telling.into_inner() {
            let certain: HashSet<u64> = marked.of_column(&column).collect();
            let is_shared = |text: &String| {
                let array: arrow::array::ArrayRef = Arc::new(arrow::array::StringArray::from(vec![text.as_str()]));
                hashes(&[array]).map_or(true, |hash| hash[0].is_some_and(|hash| telling.others.contains(&hash)))
            };
            let texts = telling.texts.iter().filter(|text| !is_shared(text)).cloned().collect();
            // A column that tells only in part says what to redact, but not which rows are theirs.
            if !certain.is_empty() || !telling.own.is_disjoint(&telling.others) {
                let shared = std::mem::replace(&mut telling.own, certain);
                telling.others.extend(shared);
            }
            self.telling.insert((source.to_owned(), column), Telling { texts, ..telling });
        }
        let since = files.iter().map(|(stored, _)| stored.since).chain(collected).min();
        self.sources.insert(source.to_owned(), Found { marked, files, since });
        Ok(())
    }

    /// Marks what other rows know the person's rows by: an upsert's key, and the targets of `references`. One that is
    /// someone else's today is left alone.
    fn mark_keys(&mut self, runner: &Runner, source: &str, files: &[Stored]) -> Result<()> {
        let Runner { project, store, .. } = runner;
        let targets = links::between_sources(project).into_iter().filter(|link| link.parent == source);
        let key =
            project.assets.get(source).and_then(|asset| asset.loading.upsert.as_ref()).map(|upsert| upsert.key.clone());
        let lists: BTreeSet<Vec<String>> = targets.map(|link| vec![Column::name_for(link.target)]).chain(key).collect();
        for columns in lists {
            let marked = Marked::of(project, &self.marks, source);
            let values = |stored: &Stored, of_own: bool| {
                let pick = |batch: RecordBatch| {
                    let own = marked.rows(&batch)?;
                    let rows = filter(&batch, if of_own { own } else { !&own })?;
                    let arrays: Option<Vec<_>> =
                        columns.iter().map(|name| rows.column_by_name(name).cloned()).collect();
                    arrays.map_or(Ok(vec![]), |arrays| hashes(&arrays))
                };
                let is_read = |column: &Column| columns.contains(&column.name) || marked.reads(&column.name);
                Ok::<Vec<u64>, Error>(stored.scan(store, is_read, pick)?.into_iter().flatten().flatten().collect())
            };
            let own = files.par_iter().map(|stored| values(stored, true)).collect::<Result<Vec<_>>>()?;
            let mut own: HashSet<u64> = own.into_iter().flatten().collect();
            for stored in files.iter().filter(|stored| stored.is_current && stored.file.holds == Holding::Table) {
                for value in if own.is_empty() { vec![] } else { values(stored, false)? } {
                    own.remove(&value);
                }
            }
            if !own.is_empty() {
                marks::add(&mut self.marks, source, &columns, own);
            }
        }
        Ok(())
    }
}

impl Stored {
    pub fn pieces(&self) -> Vec<Piece> {
        Piece::of_file(&self.path, &self.file).collect()
    }

    /// Reads the wanted ones of the columns that the file has, which need not be today's.
    pub fn scan<T: Send>(
        &self,
        store: &Store,
        is_wanted: impl Fn(&Column) -> bool,
        visit: impl Fn(RecordBatch) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let pieces = self.pieces();
        let columns: Vec<Column> = store.columns_in(&pieces)?.into_iter().filter(is_wanted).collect();
        let pieces = if columns.is_empty() { vec![] } else { pieces };
        Ok(store.scan(&pieces, &columns, |_, batch| visit(batch))?.into_iter().flatten().collect())
    }
}

/// An asset's files, and the first entry that added one which `gc` has since taken.
pub(super) fn stored(store: &Store, asset: &str) -> Result<(Vec<Stored>, Option<u64>)> {
    let (ledger, mut all) = (store.ledger(asset)?, BTreeMap::<String, (Arc<DataFile>, u64)>::new());
    for entry in store.history(asset, 0)? {
        for (path, file) in entry.update.into_iter().flat_map(|update| update.change.added) {
            let today = ledger.successors(&path, &file).unwrap_or_default();
            let linked_again = ledger.files.contains_key(&path).then_some((path, file));
            for (path, file) in today.into_iter().chain(linked_again) {
                all.entry(path).or_insert((file, entry.number));
            }
        }
    }
    let (mut files, mut collected) = (Vec::new(), Vec::new());
    for (path, (file, since)) in all {
        match store.has(&path)? {
            true => files.push(Stored { is_current: ledger.files.contains_key(&path), path, file, since }),
            false => collected.push(since),
        }
    }
    Ok((files, collected.into_iter().min()))
}
