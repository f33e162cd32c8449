//! `run`, `backfill`, `refresh` and `status`: which assets each takes up.

use std::collections::BTreeSet;

use tidegate_core::{Cancel, Duration, Instant};
use tidegate_project::{Asset, Kind, Problem, Project, Selector};
use tidegate_python::Workers;
use tidegate_store::{Basis, Build, Outcome, Run, Status, Store};

use crate::decide::Reason;
use crate::derived::slices::{self, Backfill};
use crate::engine::{Bindings, Engine};
use crate::instance::{self, Sources};
use crate::job::{Job, published};
use crate::turn::Look;
use crate::{Error, Result, gate, source};

/// Hears of a run's progress, from any thread.
pub trait Observer: Sync {
    fn started(&self, _asset: &str) {}
    /// This many more rows have been read or computed.
    fn progressed(&self, _asset: &str, _rows: u64) {}
    fn retrying(&self, _asset: &str, _error: &str, _wait: Duration) {}
    fn finished(&self, _build: &Build) {}
}

impl Observer for () {}

#[derive(Clone)]
pub struct Runner<'a> {
    pub project: &'a Project,
    pub store: &'a Store,
    pub engine: &'a dyn Engine,
    pub python: &'a Workers,
    pub observer: &'a dyn Observer,
    pub cancel: Cancel,
    pub as_of: Instant,
}

impl Runner<'_> {
    /// Builds these assets and what they need, or with no names all. `force` builds the named ones even if fresh.
    pub fn run(&self, selectors: &[String], force: bool) -> Result<Run> {
        let names = &self.project.choose(selectors)?;
        let is_forced = |asset: &Asset| force && (names.is_empty() || names.contains(&asset.name));
        let assets = self.select(names)?;
        let sources = Sources::open(self, &assets, false)?;
        let is_held = |asset: &Asset| asset.reads_outside() && matches!(sources, Sources::Held);
        if let Some(source) = assets.iter().find(|asset| !names.is_empty() && is_forced(asset) && is_held(asset)) {
            return Err(instance::thaw(
                self.store.instance(),
                &format!("`--force` would load `{}` again", source.name),
            ));
        }
        self.build(
            "run",
            &assets,
            &sources,
            &|asset| (is_forced(asset) && !is_held(asset)).then_some(Reason::Forced),
            None,
        )
    }

    /// Moves a frozen instance's sources, or takes those of one that is `from` another, and builds nothing else.
    pub fn refresh(&self) -> Result<Run> {
        let assets: Vec<&Asset> = self.project.assets.values().filter(|asset| asset.reads_outside()).collect();
        self.build("refresh", &assets, &Sources::open(self, &assets, true)?, &|_| None, None)
    }

    /// Builds those of these tables that are stale, from whatever their other inputs have published.
    pub(crate) fn compute(&self, command: &str, assets: &[&Asset]) -> Result<Run> {
        self.build(command, assets, &Sources::Held, &|_| None, None)
    }

    /// The sources of a frozen instance are all taken at one moment, whichever of them its first run needs.
    fn select(&self, names: &[String]) -> Result<Vec<&Asset>> {
        crate::online::refuse_stranded(self)?;
        let mut assets = self.project.select(names)?;
        assets.iter().try_for_each(|asset| self.refuse_ousting(asset))?;
        if self.project.instance.frozen && self.store.frozen().is_none() {
            let chosen: BTreeSet<&String> = assets.iter().map(|asset| &asset.name).collect();
            let is_wanted = |asset: &&Asset| asset.reads_outside() || chosen.contains(&asset.name);
            assets = self.project.assets.values().filter(is_wanted).collect();
        }
        Ok(assets)
    }

    /// Anything else of a model's name would end its service, and hide its versions and its log, from `erase` too.
    fn refuse_ousting(&self, asset: &Asset) -> Result<()> {
        if matches!(asset.kind, Kind::Model(_)) || self.store.head(&asset.name).champion.is_none() {
            return Ok(());
        }
        let message = format!("`{}` is the name of a model, whose versions outlive its file", asset.name);
        let hint = format!("give this {} another name", asset.kind.noun());
        Err(Problem::new(message).in_file(&asset.file).hint(hint).into())
    }

    /// The same as [`Self::run`], for the scheduler: an input with a schedule of its own that is not due is read as it is published.
    pub fn run_due(&self, due: &[String]) -> Result<Run> {
        let (mut assets, mut wanted) = (self.select(due)?, BTreeSet::from_iter(due.iter().cloned()));
        // Sources that are from another instance move together, or a sample would lose the partners of its rows.
        let is_lent = |asset: &Asset| self.project.instance.from.is_some() && asset.reads_outside();
        let is_held = |name: &String| {
            let asset = &self.project.assets[name];
            asset.schedule.is_some() && !is_lent(asset) && self.store.head(name).version > 0
        };
        for asset in assets.iter().rev() {
            if wanted.contains(&asset.name) {
                wanted.extend(asset.upstream().into_iter().filter(|name| !is_held(name)));
            }
        }
        let is_frozen = |asset: &Asset| self.project.instance.frozen && asset.reads_outside();
        assets.retain(|asset| due.is_empty() || wanted.contains(&asset.name) || is_frozen(asset));
        self.build("schedule", &assets, &Sources::open(self, &assets, false)?, &|_| None, None)
    }

    /// Brings the asset's inputs up to date, and then rebuilds those of its partitions and no others.
    pub fn backfill(&self, selector: &str, backfill: &Backfill) -> Result<Run> {
        let target = self.project.asset(Selector::parse(selector)?.name)?;
        slices::check_backfill(self, target, backfill)?;
        let assets = self.select(&self.project.choose(&[selector.to_owned()])?)?;
        let sources = Sources::open(self, &assets, false)?;
        if target.reads_outside() && !matches!(sources, Sources::Loaded) {
            let instance = self.store.instance();
            return Err(Error::wrong(format!("`{}` reads from outside, which `{instance}` does not do", target.name)));
        }
        self.build(
            "backfill",
            &assets,
            &sources,
            &|asset| (asset.name == target.name).then_some(Reason::Backfill),
            Some(backfill),
        )
    }

    /// What a run would build and why.
    pub fn status(&self, selectors: &[String]) -> Result<Vec<Build>> {
        let (mut stale, mut builds) = (BTreeSet::new(), Vec::new());
        let assets = self.select(&self.project.choose(selectors)?)?;
        let sources = Sources::open(self, &assets, false)?;
        for asset in assets {
            let (head, Look { reasons, supply, .. }) = (self.store.head(&asset.name), self.look(asset, &sources)?);
            let mut why = match supply {
                Some(supply) if !reasons.is_empty() => source::explain(self, asset, &reasons, supply)?,
                _ => reasons.iter().map(|reason| reason.words(asset)).collect(),
            };
            why.extend(
                asset
                    .upstream()
                    .iter()
                    .filter(|name| head.version > 0 && stale.contains(*name))
                    .map(|name| format!("`{name}` is stale")),
            );
            why.extend(
                gate::freshness(asset, &head, self.as_of)
                    .into_iter()
                    .filter(|check| check.outcome == Outcome::Fail)
                    .map(|check| format!("`{}` fails", check.name)),
            );
            why.extend((head.stopped && !why.is_empty()).then(|| "its last gate stopped it".to_owned()));
            stale.extend((!why.is_empty()).then(|| asset.name.clone()));
            let status = if why.is_empty() { Status::Fresh } else { Status::Stale };
            builds.push(published(
                Build { status, why: why.join("; "), ..Build::default() },
                self.project,
                asset,
                &head,
            ));
        }
        Ok(builds)
    }

    pub(crate) fn bindings(&self) -> Bindings {
        let variables = self.project.vars.iter().map(|(name, scalar)| (name.clone(), scalar.value.clone())).collect();
        Bindings { variables, slice: None, as_of: self.as_of, is_question: false }
    }

    pub(crate) fn job<'j>(
        &'j self,
        asset: &'j Asset,
        bindings: &'j Bindings,
        wanted: &'j Basis,
        reasons: &'j [Reason],
        run: u64,
    ) -> Job<'j> {
        let (project, store, engine) = (self.project, self.store, self.engine);
        let (cancel, head, started) =
            (self.cancel.within(asset.timeout), store.head(&asset.name), std::time::Instant::now());
        Job {
            runner: self,
            project,
            store,
            engine,
            asset,
            cancel,
            bindings,
            run,
            head,
            wanted,
            reasons,
            libraries: Default::default(),
            holder: tidegate_overflow::Holder::sole(&self.project.memory),
            attempt: 1,
            started,
        }
    }
}
