//! `erase`: a person leaves every version of every table, and stays out.
//!
//! Invariant: each step can be done twice, and the sources' old files go last, since they are what says who the person
//! was. So an erasure that was cut short at any point is finished by doing all of it again.

mod derived;
mod elsewhere;
mod kept_out;
mod marks;
mod origins;
mod plan;
mod rewrite;
mod search;
mod stored;
mod telling;
mod unlogged;

use std::collections::BTreeSet;

use arrow::array::{BooleanArray, RecordBatch};
use tidegate_core::Duration;
use tidegate_core::words::excerpt;
use tidegate_project::{Asset, Kind};
use tidegate_store::{Holding, Record, Ruling, Run, RunStatus, Store, upkeep};

use self::derived::Copies;
pub use self::elsewhere::catch_up;
pub(crate) use self::kept_out::KeptOut;
pub(crate) use self::marks::Marked;
pub use self::plan::{Plan, Touched, begin, person};
use self::rewrite::Rewriter;
pub use self::rewrite::Rewritten;
use self::search::Search;
use self::stored::Stored;
pub(crate) use self::unlogged::Unlogged;
use crate::records::last_as_of;
use crate::{Result, Runner, online, served};

/// The reason under which an erased person's rows are counted when they come again.
pub(crate) const ERASED: &str = "erased";

/// Longer than any store has been there.
const FOREVER: Duration = Duration::days(365 * 1000);

pub enum Finished {
    Done,
    /// This run could not compute every table again, so the person is still in some.
    Blocked(Box<Run>),
}

pub fn is_unfinished(store: &Store) -> Result<bool> {
    Ok(store.last_entry() > 0 && !store.erasures(store.erased())?.is_empty())
}

/// The instances that still hold an erased person.
pub fn unfinished(store: &Store) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for name in if store.erasures(0)?.is_empty() { vec![] } else { store.instances()? } {
        names.extend(is_unfinished(&store.sibling(&name)?)?.then_some(name));
    }
    Ok(names)
}

/// A new instance has nobody to erase, since its loads keep them out from the first.
pub(crate) fn start_clean(store: &Store) -> Result<()> {
    let erasures = if store.last_entry() == 0 { store.erasures(0)? } else { Default::default() };
    Ok(erasures.keys().last().map_or(Ok(()), |last| store.record(Record::Erased(*last)))?)
}

/// Carries out, in this instance, the erasures that it has not finished.
pub fn finish(runner: &Runner, rewritten: &Rewritten) -> Result<Finished> {
    let Runner { project, store, .. } = runner;
    let erasures = store.erasures(store.erased())?;
    let Some(last) = erasures.keys().last() else { return Ok(Finished::Done) };
    let search = Search::new(runner, marks::of_erasures(project, &erasures))?;
    let (reached, rewriter) =
        (derived::reached(store, &search)?, Rewriter { runner, rewritten, texts: search.texts() });
    let sources = |current_only: bool| {
        search.sources.iter().try_for_each(|(source, found)| rewriter.source(source, found, current_only))
    };

    elsewhere::leave_word(runner, &search, *last)?;
    sources(true)?;
    let run = rebuild(runner, reached.keys())?;
    for (source, found) in &search.sources {
        online::filter_pushes(runner, source, |batch| Ok(BooleanArray::new(!&found.marked.rows(batch)?, None)))?;
    }
    refill(runner)?;
    each_log(runner, &search, |own| !&own)?;
    if let Some(run) = run.filter(|run| run.status != RunStatus::Passed) {
        return Ok(Finished::Blocked(Box::new(run)));
    }

    redact(runner, &rewriter.texts)?;
    for (asset, during) in &reached {
        let was_rebuilt = |stored: &Stored| {
            stored.is_current && stored.file.holds != Holding::Rejected && project.assets.contains_key(asset)
        };
        rewriter.derived(asset, derived::judge(runner, &search, (asset, during), |stored| !was_rebuilt(stored))?)?;
    }
    sources(false)?;
    // A champion's store may have been filled from an earlier version, which has only now lost the person.
    if crate::model::retired(runner).values().any(|retired| retired.derivation.is_some()) {
        refill(runner)?;
    }
    upkeep::purge(store, FOREVER)?;
    tidegate_sources::sweep_copies(project.memory.scratch_folder()).map_err(crate::Error::compute)?;
    store.record(Record::Erased(*last))?;
    Ok(Finished::Done)
}

fn refill(runner: &Runner) -> Result<()> {
    if online::destroy(runner)? { online::Features::open(runner).map(drop) } else { Ok(()) }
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
    let mut as_of = last_as_of(runner.store)?;
    for name in &names {
        let (mut head, mut ledger) = ((*runner.store.head(name)).clone(), (*runner.store.ledger(name)?).clone());
        as_of = as_of.max(ledger.built_until().unwrap_or(as_of));
        // A rejected result would leave the table as it was, with the person in it.
        if ledger.has_rejection() {
            ledger.reviews.retain(|_, ruling| *ruling != Ruling::Rejected);
            (ledger.notes.set_aside, head.basis.settings) = Default::default();
            runner.store.stage(name, &runner.cancel).commit(Record::Erase, head, ledger)?;
        }
    }
    Runner { as_of, ..runner.clone() }.compute("erase", &assets).map(Some)
}

/// Shows `keep` which of each batch of logged predictions are the person's, and keeps those that it gives back.
fn each_log(
    runner: &Runner,
    search: &Search,
    keep: impl Fn(arrow::buffer::BooleanBuffer) -> arrow::buffer::BooleanBuffer,
) -> Result<()> {
    let store = runner.store;
    for model in &store.models() {
        for table in store.head(model).basis.inputs.keys() {
            let copies = Copies::in_log(runner, search, table)?;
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
    if !forms.is_empty() {
        runner.store.redact(&edit)?;
    }
    Ok(())
}
