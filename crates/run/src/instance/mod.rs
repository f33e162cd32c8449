//! Where an instance's sources come from: the outside world, another instance, or nowhere while it is frozen.
//!
//! Invariant: a run writes only to its own instance, and one that is frozen or `from` another reads nothing outside.

mod borrow;
mod cover;
mod cut;
mod links;
pub(crate) mod reuse;
mod words;

use tidegate_core::words::quoted;
use tidegate_core::{Digest, Instant};
use tidegate_project::{Asset, Instance, Problem, Project};
use tidegate_store::{Basis, Build, Frozen, Head, Record, Status, Store, Taken};

pub(crate) use self::borrow::Lender;
use crate::decide::{Reason, defined, is_edited};
use crate::{Result, Runner};

pub(crate) enum Sources<'a> {
    Loaded,
    Borrowed(Box<Lender<'a>>),
    /// They stay as they are published.
    Held,
}

/// The `$as_of` of an instance whose data does not go on to the present: when it was frozen, or where it is cut.
/// With `anew`, it is about to be frozen again.
pub fn fixed_time(project: &Project, store: &Store, anew: bool) -> Result<Option<Instant>> {
    let mut times = Vec::new();
    for instance in project.descent() {
        times.extend(instance.until.iter().map(|(_, end)| *end).max().filter(|end| *end < store.now()));
        if instance.frozen && !(anew && instance.name == project.instance.name) {
            times.extend(store.sibling(&instance.name)?.frozen().map(|frozen| frozen.as_of));
        }
    }
    Ok(times.into_iter().min())
}

/// Whether an instance that others are `from` has yet to take the sources that it hands on.
pub fn is_unstarted(instance: &Instance, store: &Store) -> bool {
    if instance.frozen { store.frozen().is_none() } else { instance.from.is_some() && store.last_entry() == 0 }
}

/// Refuses to go on while the store holds a past that the project has lost sight of.
pub fn check_names(project: &Project, store: &Store) -> Result<()> {
    let held = store.instances()?;
    let Some(stray) = held.iter().find(|name| !project.instances.contains_key(*name)) else { return Ok(()) };
    let free = project.instances.keys().find(|name| !held.contains(name));
    let keep = match free {
        Some(free) => format!("`tidegate instance rename {stray} {free}` keeps its history under that name"),
        None => "name it again under `instances` to keep its history".to_owned(),
    };
    Err(Problem::new(format!("the store holds an instance `{stray}`, which the project does not name"))
        .hint(format!("{keep}; `tidegate instance drop {stray}` deletes it"))
        .into())
}

impl<'a> Sources<'a> {
    /// For a run of `assets`. With `anew`, a frozen instance takes its sources again.
    pub fn open(runner: &'a Runner<'a>, assets: &[&Asset], anew: bool) -> Result<Self> {
        let Runner { project, store, .. } = runner;
        let instance = &project.instance;
        for source in assets.iter().filter(|asset| asset.reads_outside()) {
            check_taken(instance, source, &store.head(&source.name))?;
        }
        if let Some(frozen) = store.frozen().filter(|_| instance.frozen && !anew) {
            return check_held(project, store, frozen).map(|()| Self::Held);
        }
        if let Some(frozen) = project.descent().skip(1).find(|instance| instance.frozen) {
            let held = store.sibling(&frozen.name)?;
            held.frozen().map_or(Ok(()), |frozen| check_held(project, &held, frozen))?;
        }
        Ok(match &instance.from {
            Some(from) => Self::Borrowed(Box::new(Lender::new(runner, store.sibling(from)?))),
            None => Self::Loaded,
        })
    }

    /// Before a run. While a frozen instance's sources move, it may hold a mix of two moments, and is marked so.
    pub fn begin(&self, runner: &Runner, assets: &[&Asset]) -> Result<Option<Frozen>> {
        self.check_lender(runner, assets)?;
        let before = runner.store.frozen().filter(|_| !matches!(self, Self::Held));
        if let Some(before) = before {
            let moving = runner.project.instance.frozen.then_some(Frozen { settings: None, ..before });
            runner.store.record(Record::Freeze(moving))?;
        }
        Ok(before)
    }

    /// After it: freezes the instance if all its sources have arrived, and as it was `before` if none has.
    pub fn end(
        &self,
        Runner { project, store, as_of, .. }: &Runner,
        builds: &[Build],
        before: Option<Frozen>,
    ) -> Result<()> {
        if !project.instance.frozen || matches!(self, Self::Held) {
            return Ok(());
        }
        let sources = || builds.iter().filter(|build| project.assets[&build.name].reads_outside());
        let has_moved =
            |build: &Build| matches!(build.status, Status::Built | Status::Unchanged) || !build.partitions.is_empty();
        let frozen = match sources().all(|build| build.status.is_settled()) {
            true => Some(Frozen { as_of: *as_of, settings: Some(settings(&project.instance)) }),
            false => before.filter(|_| !sources().any(has_moved)),
        };
        Ok(frozen.map_or(Ok(()), |_| store.record(Record::Freeze(frozen)))?)
    }

    /// Refuses a run that would find a source missing, or freeze one that the project has redefined.
    fn check_lender(&self, Runner { project, store, .. }: &Runner, assets: &[&Asset]) -> Result<()> {
        let Self::Borrowed(lender) = self else { return Ok(()) };
        let from = lender.store.instance();
        let erased = if store.last_entry() == 0 { u64::MAX } else { store.erased() };
        if lender.store.last_entry() > 0
            && lender.store.erasures(lender.store.erased())?.keys().any(|number| *number <= erased)
        {
            return Err(Problem::new(format!("`{from}` still holds a person who has been erased"))
                .hint(format!("first, `tidegate run --instance {from}` finishes that"))
                .into());
        }
        let is_lacking = |source: &&&Asset| {
            let head = lender.store.head(&source.name);
            head.version == 0 || project.instance.frozen && is_redefined(project, source, &head)
        };
        let lacking: Vec<_> = lender.needs(assets).iter().filter(is_lacking).map(|source| &source.name).collect();
        if lacking.is_empty() {
            return lender.check_columns(&project.instance);
        }
        let message = format!("`{}` takes its sources from `{from}`, which has yet to load", project.instance.name);
        Err(Problem::new(format!("{message} {} as now defined", quoted(lacking)))
            .hint(format!("first, `tidegate run --instance {from}`"))
            .into())
    }

    /// For a source that is not loaded here: what it would be taken from, and why it is stale.
    pub fn look(&self, asset: &Asset, head: &Head, checks: impl Fn() -> Digest) -> Option<(Basis, Vec<Reason>)> {
        let (basis, moved) = match self {
            _ if !asset.reads_outside() => return None,
            Self::Loaded => return None,
            Self::Held => (head.basis.clone(), None),
            Self::Borrowed(lender) => {
                let basis = lender.basis(asset);
                let has_moved = Basis { checks: head.basis.checks, ..basis.clone() } != head.basis;
                (basis, has_moved.then(|| Reason::Lender(lender.store.instance().to_owned())))
            }
        };
        let wanted = Basis { checks: checks(), ..basis };
        let rechecks = (wanted.checks != head.basis.checks).then_some(Reason::Checks);
        Some((wanted, if head.version == 0 { vec![Reason::New] } else { Vec::from_iter(moved.or(rechecks)) }))
    }

    /// Says so if the source's rows are not those that the project's files would now load.
    pub fn notice(&self, project: &Project, source: &Asset, head: &Head) -> Option<String> {
        (source.reads_outside()
            && !matches!(self, Self::Loaded)
            && (is_edited(project, source, head) || is_redefined(project, source, head)))
        .then(|| {
            let loader = &project.descent().last().unwrap_or(&project.instance).name;
            format!("these rows are as `{loader}` loaded them, with other settings or variables than today's")
        })
    }
}

/// What decides which rows an instance takes.
fn settings(instance: &Instance) -> Digest {
    Digest::of(&(&instance.sample, &instance.until, instance.limit))
}

fn is_redefined(project: &Project, source: &Asset, head: &Head) -> bool {
    let now = defined(project, source);
    (now.code, now.settings, now.place) != (head.basis.code, head.basis.settings, head.basis.place)
}

/// A frozen instance could meet a new or changed source only by letting fresh data in.
fn check_held(project: &Project, held: &Store, frozen: Frozen) -> Result<()> {
    match frozen.settings {
        None => return Err(thaw(held.instance(), "its last refresh did not finish")),
        Some(then) if then != settings(&project.instances[held.instance()]) => {
            return Err(thaw(held.instance(), "its settings in tidegate.yaml have changed since"));
        }
        Some(_) => {}
    }
    for source in project.assets.values().filter(|asset| asset.reads_outside()) {
        let head = held.head(&source.name);
        if head.version == 0 || is_redefined(project, source, &head) {
            let change = if head.version == 0 { "been added" } else { "changed" };
            return Err(thaw(held.instance(), &format!("the source `{}` has {change} since", source.name)));
        }
    }
    Ok(())
}

pub(crate) fn thaw(instance: &str, cause: &str) -> crate::Error {
    Problem::new(format!("`{instance}` is frozen, and {cause}"))
        .hint(format!("`tidegate refresh {instance}` moves it to today's sources"))
        .into()
}

/// A source remembers rows whose files are long gone, so a slip in tidegate.yaml must not replace it with another's
/// rows or a few of its own; nor may those pass for the whole.
fn check_taken(instance: &Instance, source: &Asset, head: &Head) -> Result<()> {
    let (name, source) = (&instance.name, &source.name);
    let how = match (head.basis.taken, &instance.from, instance.limit) {
        _ if head.version == 0 => return Ok(()),
        (Taken::Whole, None, None) | (Taken::Limited, None, Some(_)) | (Taken::Borrowed(_), Some(_), _) => {
            return Ok(());
        }
        (Taken::Whole, ..) => "with no `from` or `limit`",
        (Taken::Limited, ..) => "with a `limit`",
        (Taken::Borrowed(_), ..) => "`from` another instance",
    };
    Err(Problem::new(format!("`{name}` took `{source}` {how}, and its new settings would replace that history"))
        .hint(format!("give the new settings another name, or start afresh with `tidegate instance drop {name}`"))
        .into())
}
