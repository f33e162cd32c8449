//! What is wrong now, and which alerts have yet to arrive: a fold over the journal and over runs that left no entry.
//!
//! Invariant: this holds names, digests and the numbers of entries, and nothing that came from a row.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tidegate_core::words::counted;
use tidegate_core::{Cancelled, Digest, Instant};
use tidegate_store::{Build, Entry, Error, Outcome, Record, Run, Status, Store};

use super::alert::listed;

/// Beyond this many, the oldest alerts give way.
const MOST_WAITING: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Incidents {
    /// The last entry of the journal that has been taken into account.
    pub read: Option<u64>,
    pub assets: BTreeMap<String, Causes>,
    pub others: Vec<(Subject, BTreeSet<Digest>)>,
    /// Oldest first.
    pub waiting: Vec<Waiting>,
}

/// Each failed check or error that has been told in this incident, with the batches in which it was last seen.
type Causes = BTreeMap<Digest, BTreeSet<Digest>>;

/// What can be in trouble, beside an asset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Project,
    /// A run of these assets, or with no names of all.
    Run(Vec<String>),
    Refresh,
    /// Its runs are held up by one that does not end.
    Schedule,
    /// The rows that this model is asked about.
    Served(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Waiting {
    pub id: String,
    pub event: Event,
    pub at: Instant,
    pub about: About,
    /// The destinations that have it.
    pub delivered: BTreeSet<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Event {
    Test,
    Recovered,
    Skewed,
    Stopped,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum About {
    /// Each asset with the entry that holds its turn.
    Assets {
        run: u64,
        turns: Vec<(String, u64)>,
        skipped: Vec<String>,
    },
    Other {
        summary: String,
        problems: Vec<String>,
    },
}

impl Incidents {
    /// Takes in the entries that are new to it. At first it starts from the present, so that history is not replayed.
    pub fn follow(&mut self, store: &Store) -> tidegate_store::Result<()> {
        let (earlier, mut entries) = (self.waiting.len(), Vec::new());
        for number in *self.read.get_or_insert(store.last_entry()) + 1..=store.last_entry() {
            match store.entry(number) {
                // It will never be read, and must not silence all that follow it.
                Err(error) if error.is_missing_file() || matches!(error, Error::Damaged { .. }) => {}
                entry => entries.push(Entry { update: None, ..entry? }),
            }
        }
        let failed = BTreeSet::from_iter(entries.iter().flat_map(failures));
        for entry in &entries {
            match &entry.record {
                // It failed after it had published, so it has not recovered.
                Record::Build { run, build } if failed.contains(&(*run, &build.name)) => {}
                Record::Build { run, build } => self.turn(store, entry, *run, build, earlier),
                Record::Run(run) => {
                    run.assets.iter().for_each(|build| self.turn(store, entry, run.run, build, earlier));
                    self.name_skipped(run, earlier);
                }
                // Someone has dealt with what they were told, so whatever stops the asset next is news.
                Record::Review(review) => self.assets.get_mut(&review.asset).into_iter().for_each(Causes::clear),
                _ => {}
            }
            self.read = Some(entry.number);
        }
        self.trim();
        Ok(())
    }

    /// The assets of one run share an alert, unless that is among the `earlier` ones, which may have gone out.
    fn turn(&mut self, store: &Store, entry: &Entry, run: u64, build: &Build, earlier: usize) {
        let Some(event) = self.news(store, build) else { return };
        let is_good = |event| event == Event::Recovered;
        let turn = (build.name.clone(), entry.number);
        for waiting in &mut self.waiting[earlier..] {
            if let About::Assets { run: its, turns, .. } = &mut waiting.about
                && *its == run
                && is_good(waiting.event) == is_good(event)
            {
                waiting.event = waiting.event.max(event);
                return turns.push(turn);
            }
        }
        self.waiting.push(Waiting::new(event, entry.at, About::Assets { run, turns: vec![turn], skipped: vec![] }));
    }

    fn news(&mut self, store: &Store, build: &Build) -> Option<Event> {
        let (mut causes, error) = (Causes::new(), build.error.as_deref().unwrap_or_default());
        let event = match build.status {
            Status::Stopped => {
                for check in build.checks.iter().filter(|check| check.outcome == Outcome::Fail) {
                    causes.entry(Digest::of(&check.name)).or_default().insert(Digest::of(&check.batch));
                }
                Event::Stopped
            }
            Status::Failed if error != Cancelled::Interrupted.to_string() => {
                causes.insert(gist(error), [Digest::default()].into());
                Event::Failed
            }
            status if status.is_settled() && self.assets.contains_key(&build.name) => {
                // A backfill of other partitions leaves the bad ones still to be built.
                let is_behind = build.why.contains("backfill") && is_behind(store, &build.name);
                return (!is_behind).then(|| self.assets.remove(&build.name)).map(|_| Event::Recovered);
            }
            _ => return None,
        };
        let told = self.assets.entry(build.name.clone()).or_default();
        // More batches behind one that is stuck are no news, but the same fault in another, once that is gone, is.
        let is_new = causes.iter().any(|(cause, batches)| told.get(cause).is_none_or(|was| was.is_disjoint(batches)));
        told.extend(causes);
        is_new.then_some(event)
    }

    fn name_skipped(&mut self, run: &Run, earlier: usize) {
        for waiting in self.waiting[earlier..].iter_mut().filter(|waiting| waiting.event != Event::Recovered) {
            if let About::Assets { run: its, skipped, .. } = &mut waiting.about
                && *its == run.run
            {
                let builds = run.assets.iter().filter(|build| build.status == Status::Skipped);
                skipped.extend(builds.map(|build| build.name.clone()));
            }
        }
    }

    /// `problems` say why it could not be loaded or run. A run with none was killed.
    pub fn raise(&mut self, subject: Subject, problems: Vec<String>, now: Instant) {
        let summary = match (&subject, problems.as_slice()) {
            (Subject::Project, _) => "the project has a mistake in it".to_owned(),
            (Subject::Schedule, _) => "a scheduled run has gone on for over an hour, and holds up the next".to_owned(),
            (Subject::Served(model), _) => {
                format!("`{model}` is being asked about rows unlike those that it learned from")
            }
            (run, []) => format!("{run} was killed before it finished"),
            (run, _) => format!("{run} could not be carried out"),
        };
        let event = if matches!(subject, Subject::Served(_)) { Event::Skewed } else { Event::Failed };
        let causes =
            if problems.is_empty() { vec![gist("")] } else { problems.iter().map(|text| gist(text)).collect() };
        let place = self.others.iter().position(|(open, _)| *open == subject).unwrap_or_else(|| {
            self.others.push((subject, BTreeSet::new()));
            self.others.len() - 1
        });
        if causes.into_iter().filter(|cause| self.others[place].1.insert(*cause)).count() > 0 {
            self.waiting.push(Waiting::new(event, now, About::Other { summary, problems }));
            self.trim();
        }
    }

    pub fn close(&mut self, is_over: impl Fn(&Subject) -> bool, now: Instant) {
        for (subject, _) in Vec::from_iter(self.others.extract_if(.., |(subject, _)| is_over(subject))) {
            let summary = match subject {
                Subject::Project => "the mistake in the project has been put right".to_owned(),
                Subject::Schedule => "scheduled runs end in time again".to_owned(),
                Subject::Served(model) => format!("`{model}` is no longer asked about unusual rows"),
                run => format!("{run} has reached its end again"),
            };
            self.recover(summary, now);
        }
    }

    /// An asset that has left the project will never pass, and whoever was told of it is still waiting.
    pub fn close_gone(&mut self, is_gone: impl Fn(&str) -> bool, now: Instant) {
        let gone = Vec::from_iter(self.assets.extract_if(.., |name, _| is_gone(name)).map(|(name, _)| name));
        if !gone.is_empty() {
            self.recover(format!("the project no longer has {}", listed(&gone)), now);
        }
    }

    fn recover(&mut self, summary: String, now: Instant) {
        self.waiting.push(Waiting::new(Event::Recovered, now, About::Other { summary, problems: vec![] }));
        self.trim();
    }

    fn trim(&mut self) {
        self.waiting.drain(..self.waiting.len().saturating_sub(MOST_WAITING));
    }
}

impl Waiting {
    pub fn new(event: Event, at: Instant, about: About) -> Self {
        Self { id: Digest::of(&(event, at, &about)).short(), event, at, about, delivered: BTreeSet::new() }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Project => f.write_str("the project"),
            Self::Refresh => f.write_str("a refresh"),
            Self::Schedule => f.write_str("the schedule"),
            Self::Served(model) => write!(f, "the inputs of `{model}`"),
            Self::Run(assets) => match assets.as_slice() {
                [] => f.write_str("a run"),
                [only] => write!(f, "a run of `{only}`"),
                several => write!(f, "a run of {}", counted(several.len() as u64, "asset")),
            },
        }
    }
}

/// The assets that failed, each with the run's number, if this is a run's own entry.
fn failures(entry: &Entry) -> Vec<(u64, &String)> {
    let Record::Run(Run { run, assets, .. }) = &entry.record else { return vec![] };
    assets.iter().filter(|build| build.status == Status::Failed).map(|build| (*run, &build.name)).collect()
}

/// Whether some partition that is due has not been built.
fn is_behind(store: &Store, asset: &str) -> bool {
    store.head(asset).basis.valid.as_ref().is_some_and(|valid| valid.end <= store.now())
}

/// An error without its digits, since times, ports and line numbers change while the cause stays.
fn gist(error: &str) -> Digest {
    Digest::of(&error.replace(|letter: char| letter.is_ascii_digit(), ""))
}
