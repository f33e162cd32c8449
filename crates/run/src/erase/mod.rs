//! `erase`: a person leaves every version of every table, and stays out.
//!
//! Invariant: each step can be done twice, and the sources' old files go last, since they are what says who the person
//! was. So an erasure that was cut short at any point is finished by doing all of it again.

mod derived;
mod marks;
mod plan;
mod rewrite;
mod search;

use std::collections::BTreeSet;

use arrow::array::{BooleanArray, RecordBatch};
use tidegate_core::Duration;
use tidegate_core::words::excerpt;
use tidegate_project::{Asset, Kind};
use tidegate_store::{Holding, Record, Run, RunStatus, upkeep};

use self::derived::{Copies, Verdict};
pub(crate) use self::marks::Marked;
pub use self::plan::{Plan, Touched, begin, person};
use self::rewrite::Rewriter;
pub use self::rewrite::Rewritten;
use self::search::Search;
use crate::intake::filter;
use crate::records::last_as_of;
use crate::{Result, Runner, online, served};

/// The reason under which an erased person's rows are counted when they come again.
pub(crate) const ERASED: &str = "erased";

/// Longer than any store has been there.
const FOREVER: Duration = Duration::days(365 * 1000);

pub enum Finished {
    /// Nothing was left to do.
    Already,
    Now,
    /// This run could not compute every table again, so the person is still in some.
    Blocked(Box<Run>),
}

pub fn is_unfinished(runner: &Runner) -> Result<bool> {
    Ok(!runner.store.erasures(runner.store.erased())?.is_empty())
}

/// Carries out, in this instance, the erasures that it has not finished.
pub fn finish(runner: &Runner, rewritten: &Rewritten) -> Result<Finished> {
    let Runner { project, store, .. } = runner;
    let erasures = store.erasures(store.erased())?;
    let Some(last) = erasures.keys().last() else { return Ok(Finished::Already) };
    let search = Search::new(runner, marks::merge(erasures.values().map(|erasure| &erasure.marks)))?;
    let (reached, rewriter) =
        (derived::reached(store, &search)?, Rewriter { runner, rewritten, texts: search.texts() });
    let sources = |current_only: bool| {
        search.sources.iter().try_for_each(|(source, found)| rewriter.source(source, found, current_only))
    };

    sources(true)?;
    let run = rebuild(runner, reached.keys())?;
    for (source, found) in &search.sources {
        online::filter_pushes(runner, source, |batch| Ok(BooleanArray::new(!&found.marked.rows(batch)?, None)))?;
    }
    if online::destroy(runner)? {
        online::Features::open(runner)?;
    }
    each_log(runner, &search, |own| !&own)?;
    if let Some(run) = run.filter(|run| run.status != RunStatus::Passed) {
        return Ok(Finished::Blocked(Box::new(run)));
    }

    redact(runner, &rewriter.texts)?;
    for (asset, since) in &reached {
        let mut fates = Vec::new();
        for (stored, verdict) in derived::judge(store, &search, asset, *since)? {
            let was_rebuilt =
                stored.is_current && stored.file.holds != Holding::Rejected && project.assets.contains_key(asset);
            match verdict {
                Verdict::Holds(_, copies) => fates.push((stored, Some(copies))),
                Verdict::Unsure if was_rebuilt => {}
                Verdict::Unsure => fates.push((stored, None)),
            }
        }
        rewriter.derived(asset, fates, |copies, batch| filter(batch, !&copies.rows(batch)?))?;
    }
    sources(false)?;
    upkeep::collect(store, FOREVER, false)?;
    store.record(Record::Erased(*last))?;
    Ok(Finished::Now)
}

/// Computes the published tables again at the last run's time, with no new data let in and no model trained.
fn rebuild<'a>(runner: &Runner, reached: impl Iterator<Item = &'a String>) -> Result<Option<Run>> {
    let is_computed = |asset: &&Asset| !asset.reads_outside() && !matches!(asset.kind, Kind::Model(_));
    let published = reached.filter(|name| runner.store.head(name).version > 0);
    let names: Vec<String> = published
        .filter_map(|name| runner.project.assets.get(name))
        .filter(is_computed)
        .map(|asset| asset.name.clone())
        .collect();
    if names.is_empty() {
        return Ok(None);
    }
    let assets: Vec<&Asset> = runner.project.select(&names)?.into_iter().filter(is_computed).collect();
    Runner { as_of: last_as_of(runner.store)?, ..runner.clone() }.compute("erase", &assets).map(Some)
}

/// Shows `keep` which of each batch of logged predictions are the person's, and keeps those that it gives back.
fn each_log(
    runner: &Runner,
    search: &Search,
    keep: impl Fn(arrow::buffer::BooleanBuffer) -> arrow::buffer::BooleanBuffer,
) -> Result<()> {
    let store = runner.store;
    for model in store.assets().iter().filter(|asset| store.head(asset).champion.is_some()) {
        for table in store.head(model).basis.inputs.keys() {
            let copies = Copies::of(store, search, table)?;
            served::retain_rows(store, model, &|batch: &RecordBatch| {
                Ok(BooleanArray::new(keep(copies.rows(batch)?), None))
            })?;
        }
    }
    Ok(())
}

/// A value of a letter or two would match by chance.
fn redact(runner: &Runner, texts: &BTreeSet<&str>) -> Result<()> {
    let forms: BTreeSet<String> =
        texts.iter().filter(|text| text.len() > 2).flat_map(|text| [(*text).to_owned(), excerpt(text)]).collect();
    let edit = |sentence: &mut String| {
        for form in &forms {
            let is_alone = |at: &usize| {
                let mut around =
                    sentence[..*at].chars().next_back().into_iter().chain(sentence[at + form.len()..].chars().next());
                !around.any(char::is_alphanumeric)
            };
            let places: Vec<usize> = sentence.match_indices(form).map(|(at, _)| at).filter(is_alone).collect();
            places.into_iter().rev().for_each(|at| sentence.replace_range(at..at + form.len(), "(erased)"));
        }
    };
    Ok(if forms.is_empty() { () } else { runner.store.redact(&edit)? })
}
