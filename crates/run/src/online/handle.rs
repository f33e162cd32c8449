//! The online store of one instance, for as long as a server keeps it.

use std::fs::File;

use indexmap::IndexMap;
use serde_json::{Map, Value};
use tidegate_core::Instant;
use tidegate_core::words::excerpt;
use tidegate_project::{Asset, Kind, Online, Project};
use tidegate_store::Store;

use super::push::Source;
use super::route::Route;
use super::sync::{Wanted, groups};
use super::waiting::{is_upserted, takes_pushes};
use super::{Group, LOCK, Pushed, Refusal, as_served, lock, not_found, place};
use crate::model::{Retired, retired};
use crate::records::last_as_of;
use crate::{Error, Result, Runner};

/// It owns all that it needs, and may be shared by any threads. Lookups see what runs write to the store, in any
/// process, at once. Definitions are fixed when it is opened: see [`Self::is_current`].
pub struct Features {
    /// The journal as it was then, the project that is served, and the last run's time.
    pub(crate) store: Store,
    pub(crate) project: Project,
    pub(super) as_of: Instant,
    groups: IndexMap<String, Result<Group, Refusal>>,
    /// For every asset, since the refusal says why one takes no pushes.
    sources: IndexMap<String, Result<Source, Refusal>>,
}

impl Features {
    /// Brings the online store up to date, and has runs keep it so. It needs no lease, and ignores `runner.as_of`.
    ///
    /// It waits while another process writes to the online store. Any number may be open at once.
    pub fn open(runner: &Runner) -> Result<Self> {
        Self::new(runner, true)
    }

    /// The same, for a command that only looks. A server may be answering from this store, so it leaves alone, and
    /// refuses, a group with an edit that no run has built.
    pub fn inspect(runner: &Runner) -> Result<Self> {
        Self::new(runner, false)
    }

    fn new(runner: &Runner, serves: bool) -> Result<Self> {
        crate::erase::catch_up(runner.store)?;
        let is_empty = runner.store.last_entry() == 0;
        let _turn = (!is_empty).then(|| lock(&runner.store.local(LOCK))).transpose()?;
        // An older view would undo what a run has written while this waited. Without the lock, a newer one could too.
        let store = match is_empty {
            true => runner.store.rewound(&Default::default())?,
            false => runner.store.sibling(runner.store.instance())?,
        };
        let runner = &Runner { store: &store, as_of: last_as_of(&store)?, ..runner.clone() };
        let written = runner.project;
        let (groups, sources, project, as_of) = as_served(runner, |runner| {
            let runner = &Runner { project: if serves { runner.project } else { written }, ..runner.clone() };
            Ok::<_, Error>((open_groups(runner, serves)?, open_sources(runner)?, runner.project.clone(), runner.as_of))
        })?;
        Ok(Self { store, project, as_of, groups, sources })
    }

    /// False when it is time to load the project and [`Self::open`] again: the journal has moved on, or a group's
    /// store is lost, behind or redefined. Until then this one still answers what it can. Ask a few times a second.
    ///
    /// Redis being away is no reason, since opening would fail too.
    pub fn is_current(&self) -> bool {
        // While another is writing, a store may rightly be partial or behind the log.
        let turn = File::open(self.store.local(LOCK)).ok().filter(|file| file.try_lock().is_ok());
        let is_sound = |group: &Group| {
            let source = group.route.as_ref().and_then(|route| self.sources.get(&route.source)?.as_ref().ok());
            match if turn.is_some() { group.header() } else { group.lookups.header() } {
                Ok(header) => source
                    .filter(|_| turn.is_some())
                    .is_none_or(|source| source.log.end().is_ok_and(|end| end == header.pushed)),
                Err(error) => !matches!(error, tidegate_online::Error::Lost),
            }
        };
        self.groups().all(is_sound) && self.store.is_current().unwrap_or(false)
    }

    /// Whether a lookup waits for the network, and so should be kept off an async runtime's threads.
    pub fn is_remote(&self) -> bool {
        matches!(self.project.online, Some(Online::Redis(_)))
    }

    /// Fails if any group's lookups would, for want of its store.
    pub fn health(&self) -> Result<(), Refusal> {
        self.groups().try_for_each(|group| group.lookups.header().map(drop).map_err(|error| group.refusal(error)))
    }

    /// Why a champion cannot have the features that it learned from.
    pub fn lacks(&self) -> impl Iterator<Item = String> {
        let retired = self.groups.iter().filter(|(name, _)| !self.sources.contains_key(*name));
        retired.filter_map(|(_, group)| Some(group.as_ref().err()?.to_string()))
    }

    /// Those that have been built, in the project's order.
    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().flatten()
    }

    pub fn group(&self, name: &str) -> Result<&Group, Refusal> {
        named(&self.groups, name, "feature group")
    }

    /// Takes rows for a source: `frame` has a list of values for each of its columns. When this returns, they are on
    /// disk and count in every lookup. After [`Refusal::Unavailable`] they may be; sending them again is safe.
    ///
    /// It blocks. Pushes that are made at the same time share one sync.
    pub fn push(&self, source: &str, frame: &Map<String, Value>) -> Result<Pushed, Refusal> {
        let (target, name) = (named(&self.sources, source, "source")?, source.to_lowercase());
        let routed = self.groups().filter_map(|group| Some((group, group.route.as_deref()?)));
        let reached: Vec<(&Group, &Route)> = routed.filter(|(_, route)| route.source == name).collect();
        target.push(&self.store, &reached, frame)
    }
}

fn unbuilt(asset: &Asset) -> Refusal {
    Refusal::NotFound(format!("`{}` has not been built; `tidegate run` builds it", asset.name))
}

fn open_groups(runner: &Runner, serves: bool) -> Result<IndexMap<String, Result<Group, Refusal>>> {
    let (project, place) = (runner.project, &*place(runner)?);
    let defined = project.assets.values().filter(|asset| matches!(asset.kind, Kind::Features(_)));
    let mut all: IndexMap<_, _> = defined.map(|asset| (asset.name.clone(), Err(unbuilt(asset)))).collect();
    // Runs leave these to the server. They come first, since a champion is served by the old store until that is replaced.
    let open = |(name, retired): (String, Retired)| {
        let gone = |error| format!("the champion needs `{name}`, which can no longer be computed: {error}");
        let group = Wanted::retired(runner, &retired, |runner, group| group.sync(runner, place, false));
        (name.clone(), group.map_err(|error| Refusal::NotFound(project.env.redact(&gone(error)))))
    };
    let retired = Vec::from_iter(if serves { retired(runner) } else { Default::default() }.into_iter().map(open));
    for group in groups(runner) {
        let edited = if serves { None } else { group.unbuilt_edit(runner, place)? };
        let outcome = match edited {
            Some(name) => Err(Refusal::BadRequest(format!(
                "`{name}` was built with other code, settings or variables; `tidegate run` builds it again"
            ))),
            None => Ok(group.sync(runner, place, false)?),
        };
        all.insert(group.asset.name.clone(), outcome);
    }
    all.extend(retired);
    Ok(all)
}

fn open_sources(runner: &Runner) -> Result<IndexMap<String, Result<Source, Refusal>>> {
    let open = |asset: &Asset| {
        let source = match why_no_pushes(runner.project, asset) {
            Some(why) => Err(Refusal::BadRequest(why)),
            None if runner.store.head(&asset.name).version == 0 => Err(unbuilt(asset)),
            None => Ok(Source::new(runner, asset)?),
        };
        Ok((asset.name.clone(), source))
    };
    runner.project.assets.values().map(open).collect()
}

fn named<'a, T>(all: &'a IndexMap<String, Result<T, Refusal>>, name: &str, noun: &str) -> Result<&'a T, Refusal> {
    match all.get(name).or_else(|| all.get(&name.to_lowercase())) {
        Some(found) => found.as_ref().map_err(Refusal::clone),
        None => Err(not_found(
            format!("there is no {noun} named `{}`", excerpt(name)),
            name,
            all.iter().filter(|(_, found)| found.is_ok()).map(|(name, _)| name.as_str()),
        )),
    }
}

fn why_no_pushes(project: &Project, asset: &Asset) -> Option<String> {
    let (name, instance) = (&asset.name, &project.instance.name);
    match &asset.kind {
        _ if !takes_pushes(project) => Some(format!(
            "the instance `{instance}` is frozen or takes its sources from another, so it takes no pushes"
        )),
        // Each machine would number its pushes from the same start, and hold them where no other's run could see.
        _ if project.store.is_remote() => Some(
            "a store on S3 takes no pushes, since they would wait on this machine alone; write the rows to a file that \
             the source reads"
                .to_owned(),
        ),
        _ if is_upserted(asset) => None,
        Kind::Source(_) => {
            Some(format!("`{name}` needs `key` and `upsert` to take pushes, so that no row counts twice"))
        }
        other => Some(format!("`{name}` is a {}, and only a source takes pushes", other.noun())),
    }
}
