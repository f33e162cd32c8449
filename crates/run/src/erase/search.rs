//! Finds a person in every stored version of an instance's sources.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use arrow::array::RecordBatch;
use foldhash::HashSet;
use rayon::prelude::*;
use tidegate_core::{Column, Type};
use tidegate_project::{Asset, Kind, Test};
use tidegate_store::{Holding, Marks};

use super::marks::{self, Marked, hashes};
use super::origins::sources_of;
use super::stored::{Stored, spanning, stored};
use super::telling::{Seen, Telling};
use crate::intake::filter;
use crate::{Error, Result, Runner};

pub(super) struct Found {
    pub marked: Marked,
    /// The files that hold something of the person, each with the number of their own rows.
    pub files: Vec<(Stored, u64)>,
    /// The journal entries outside which the source is known to have been free of them.
    pub during: Option<Range<u64>>,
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
        let is_entity = |name: &String| {
            let has = |asset: &Asset| matches!(&asset.kind, Kind::Features(group) if group.entity.contains(name));
            runner.project.assets.values().any(has)
        };
        let may_tell = |Column { name, kind }: &Column| {
            *kind == Type::Text || marked.reads(name) || key == [name.as_str()] || is_entity(name)
        };
        let values = Seen::new(&runner.project.memory, files.iter().map(|stored| stored.file.rows() as usize).sum());
        let look = |batch: RecordBatch| {
            let own = marked.rows(&batch)?;
            values.add(&batch, &own)?;
            Ok((marked.without(&batch)?.is_some(), own.count_set_bits() as u64))
        };
        let count = |stored: Stored| {
            let seen = stored.scan(store, may_tell, look)?;
            Ok(seen.iter().any(|(has, _)| *has).then(|| (stored, seen.iter().map(|(_, rows)| rows).sum())))
        };
        let files: Vec<_> =
            files.into_par_iter().map(count).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        for telling in values.finish(&marked) {
            let (column, telling) = telling?;
            self.telling.insert((source.to_owned(), column), telling);
        }
        let during = files.iter().map(|(stored, _)| stored.since..u64::MAX).fold(collected, spanning);
        self.sources.insert(source.to_owned(), Found { marked, files, during });
        Ok(())
    }

    /// Marks what other rows know the person's rows by: an upsert's key, and the targets of `references`. One that is
    /// someone else's today is left alone.
    fn mark_keys(&mut self, runner: &Runner, source: &str, files: &[Stored]) -> Result<()> {
        let Runner { project, store, .. } = runner;
        let (targets, indirect) =
            (project.links().into_iter().filter(|link| link.parent == source), through_steps(runner, source)?);
        let key =
            project.assets.get(source).and_then(|asset| asset.loading.upsert.as_ref()).map(|upsert| upsert.key.clone());
        let lists: BTreeSet<Vec<String>> = targets
            .map(|link| vec![Column::name_for(link.target)])
            .chain(key)
            .chain(indirect.iter().map(|(target, ..)| vec![target.clone()]))
            .collect();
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
        let marked = Marked::of(project, &self.marks, source);
        for (target, child, column) in indirect {
            let (own, _) = marked.of_column(&target);
            if !own.is_empty() {
                marks::add(&mut self.marks, child, &[column.to_owned()], own);
            }
        }
        Ok(())
    }
}

/// The `references` of other sources to a step's column that is made from one of this source's: that column, and the
/// source and column that refer to it.
fn through_steps<'a>(runner: &Runner<'a>, source: &str) -> Result<Vec<(String, &'a str, &'a str)>> {
    let mut found = Vec::new();
    for child in runner.project.assets.values().filter(|asset| asset.reads_outside() && asset.name != source) {
        for check in &child.contract.checks {
            let Test::References { column, asset, target } = &check.test else { continue };
            let origins = Vec::from_iter(sources_of(runner, asset, target)?);
            if let [(parent, target)] = origins.as_slice()
                && parent == source
                && asset != source
            {
                found.push((target.clone(), child.name.as_str(), column.as_str()));
            }
        }
    }
    Ok(found)
}
