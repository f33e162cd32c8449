//! Past runs, put together again from the journal's entries.

use serde::Serialize;
use tidegate_core::Instant;
use tidegate_store::{Build, Entry, Record, Review, Run, Store};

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

/// Newest first. It reads no more of the journal than is taken from it.
pub fn past_runs(store: &Store) -> impl Iterator<Item = Result<Past>> {
    gather((1..=store.last_entry()).rev().map(|number| Ok(store.entry(number)?)))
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
            while let Some(Ok(Entry { record: Record::Build { build, .. }, .. })) = entries.next_if(is_part) {
                assets.insert(0, *build);
            }
        }
        Some(Ok(past))
    })
}
