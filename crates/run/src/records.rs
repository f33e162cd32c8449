//! Past runs, put together again from the journal's entries.

use rayon::prelude::*;
use serde::Serialize;
use tidegate_core::Instant;
use tidegate_project::Problem;
use tidegate_store::{Build, Entry, Record, Review, Run, Status, Store};

use crate::Result;

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Past {
    Run(Run),
    /// A run that is still going, or was killed. What it published stands.
    Unfinished {
        run: u64,
        status: &'static str,
        #[serde(skip)]
        started: Instant,
        assets: Vec<Build>,
    },
    Review(Review),
}

impl Past {
    pub fn run(&self) -> Option<u64> {
        match self {
            Self::Run(Run { run, .. }) | Self::Unfinished { run, .. } => Some(*run),
            Self::Review(_) => None,
        }
    }

    pub fn assets(&self) -> &[Build] {
        match self {
            Self::Run(Run { assets, .. }) | Self::Unfinished { assets, .. } => assets,
            Self::Review(_) => &[],
        }
    }
}

/// Newest first. It reads little more of the journal than is taken from it.
pub fn past_runs(store: &Store) -> impl Iterator<Item = Result<Past>> {
    gather(backwards(store))
}

/// One run. It reads that run's entries and few others, however long the journal is.
pub fn past_run(store: &Store, run: u64) -> Result<Past> {
    let last = store.runs();
    let numbers = if (1..=last).contains(&run) { first_after(store, run - 1)?..first_after(store, run)? } else { 0..0 };
    let entries: Vec<Result<Entry>> = numbers.into_par_iter().map(|number| Ok(store.entry(number)?)).collect();
    let found = gather(entries.into_iter().rev()).find(|past| !matches!(past, Ok(Past::Review(_))));
    let hint = if last == 0 { "nothing has run yet".to_owned() } else { format!("the last is run {last}") };
    found.unwrap_or_else(|| Err(Problem::new(format!("there is no run {run}")).hint(hint).into()))
}

/// The first entry of any later run, or the journal's end. Runs are numbered in the journal's order.
fn first_after(store: &Store, run: u64) -> Result<u64> {
    let run_at = |number: u64| -> Result<u64> {
        for number in (1..=number).rev() {
            if let Record::Build { run, .. } | Record::Run(Run { run, .. }) = store.entry(number)?.record {
                return Ok(run);
            }
        }
        Ok(0)
    };
    let (mut low, mut high) = (1, store.last_entry() + 1);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if run_at(middle)? > run { (low, middle) } else { (middle + 1, high) };
    }
    Ok(low)
}

/// Entries read together. The first few are read alone, since they may be all that is wanted.
fn chunks(last: u64) -> impl Iterator<Item = std::ops::Range<u64>> {
    std::iter::successors(Some(last + 1..last + 1), |later| {
        let length = (2 * (later.end - later.start)).clamp(1, 512);
        (later.start > 1).then(|| later.start.saturating_sub(length).max(1)..later.start)
    })
}

/// The journal, newest first, with only a part of it in memory at a time.
pub(crate) fn backwards(store: &Store) -> impl Iterator<Item = Result<Entry>> {
    let read = |numbers: std::ops::Range<u64>| -> Vec<Result<Entry>> {
        numbers.into_par_iter().map(|number| Ok(store.entry(number)?)).collect()
    };
    chunks(store.last_entry()).flat_map(move |numbers| read(numbers).into_iter().rev())
}

/// The same with only the last build of each run, which is enough to know of the run. The others are leapt over.
pub(crate) fn skimmed(store: &Store) -> impl Iterator<Item = Result<Entry>> {
    let mut next = store.last_entry();
    std::iter::from_fn(move || {
        let number = std::mem::take(&mut next);
        (number > 0).then(|| {
            let entry = store.entry(number)?;
            next = match entry.record {
                Record::Build { run, .. } => first_build(store, run, number)? - 1,
                _ => number - 1,
            };
            Ok(entry)
        })
    })
}

/// Given one of them. A run's builds lie together in the journal, so the step doubles until it overshoots.
fn first_build(store: &Store, run: u64, mut first: u64) -> Result<u64> {
    let (mut step, mut is_growing) = (1, true);
    while step > 0 {
        let is_its =
            first > step && matches!(store.entry(first - step)?.record, Record::Build { run: its, .. } if its == run);
        first -= if is_its { step } else { 0 };
        is_growing &= is_its;
        step = if is_growing { step * 2 } else { step / 2 };
    }
    Ok(first)
}

/// From entries that are newest first.
pub(crate) fn gather(entries: impl Iterator<Item = Result<Entry>>) -> impl Iterator<Item = Result<Past>> {
    let mut entries = entries.peekable();
    std::iter::from_fn(move || {
        let mut past = loop {
            match entries.next()?.map(|entry| (entry.at, entry.record)) {
                Err(error) => return Some(Err(error)),
                Ok((_, Record::Review(review))) => return Some(Ok(Past::Review(review))),
                Ok((_, Record::Run(run))) => break Past::Run(run),
                Ok((started, Record::Build { run, build })) => {
                    break Past::Unfinished { run, status: "unfinished", started, assets: vec![*build] };
                }
                Ok(_) => {}
            }
        };
        let number = past.run();
        let is_part = |entry: &Result<Entry>| matches!(entry, Ok(Entry { record: Record::Build { run, .. }, .. }) if Some(*run) == number);
        if let Past::Run(Run { assets, .. }) | Past::Unfinished { assets, .. } = &mut past {
            let failed = Vec::from_iter(
                assets.iter().filter(|build| build.status == Status::Failed).map(|build| build.name.clone()),
            );
            assets.reverse();
            while let Some(Ok(Entry { record: Record::Build { build, .. }, .. })) = entries.next_if(is_part) {
                assets.extend((!failed.contains(&build.name)).then_some(*build));
            }
            assets.reverse();
        }
        Some(Ok(past))
    })
}

/// The `$as_of` of the last run that ended.
pub(crate) fn last_as_of(store: &Store) -> Result<Instant> {
    for number in (1..=store.last_entry()).rev() {
        if let Record::Run(run) = store.entry(number)?.record {
            return Ok(run.as_of);
        }
    }
    Ok(store.now())
}
