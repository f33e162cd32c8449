//! `run`, `backfill` and `status`.

use std::collections::BTreeSet;

use tidegate_core::{Cancel, Duration, Instant};
use tidegate_project::{Asset, Kind, Project};
use tidegate_python::Workers;
use tidegate_store::{Basis, Build, Outcome, Record, Run, RunStatus, Status, Store};

use crate::decide::{Reason, decide, wanted};
use crate::derived::slices::{self, Backfill};
use crate::engine::{Bindings, Engine};
use crate::instance::{self, Sources, reuse};
use crate::job::{Job, published};
use crate::live::Live;
use crate::schedule::{self, Turn};
use crate::source::{self, Supply};
use crate::{Error, Result, derived, features, gate, git, model, publish};

const LONGEST_WAIT: Duration = Duration::seconds(3600);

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

/// What all the assets of one run share.
#[derive(Clone, Copy)]
struct Plan<'a> {
    sources: &'a Sources<'a>,
    backfill: Option<&'a Backfill>,
    bindings: &'a Bindings,
    run: u64,
}

/// What a look at an asset found.
struct Look {
    wanted: Basis,
    reasons: Vec<Reason>,
    supply: Option<Supply>,
}

impl Runner<'_> {
    /// Builds these assets and what they need, or with no names all. `force` builds the named ones even if fresh.
    pub fn run(&self, names: &[String], force: bool) -> Result<Run> {
        let is_forced = |asset: &Asset| {
            force && (names.is_empty() || names.iter().any(|name| name.eq_ignore_ascii_case(&asset.name)))
        };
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

    /// The sources of a frozen instance are all taken at one moment, whichever of them its first run needs.
    fn select(&self, names: &[String]) -> Result<Vec<&Asset>> {
        let mut assets = self.project.select(names)?;
        if self.project.instance.frozen && self.store.frozen().is_none() {
            let chosen: BTreeSet<&String> = assets.iter().map(|asset| &asset.name).collect();
            let is_wanted = |asset: &&Asset| asset.reads_outside() || chosen.contains(&asset.name);
            assets = self.project.assets.values().filter(is_wanted).collect();
        }
        Ok(assets)
    }

    /// Brings the asset's inputs up to date, and then rebuilds those of its partitions and no others.
    pub fn backfill(&self, name: &str, backfill: &Backfill) -> Result<Run> {
        let target = self.project.asset(name)?;
        slices::check_backfill(self, target, backfill)?;
        let assets = self.select(std::slice::from_ref(&target.name))?;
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
    pub fn status(&self, names: &[String]) -> Result<Vec<Build>> {
        let (mut stale, mut builds) = (BTreeSet::new(), Vec::new());
        let assets = self.select(names)?;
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
            attempt: 1,
            started,
        }
    }

    fn look(&self, asset: &Asset, sources: &Sources) -> Result<Look> {
        let head = self.store.head(&asset.name);
        let wanted = |extent| wanted(self.project, asset, &|name| self.store.head(name), extent, self.as_of);
        if let Some((wanted, reasons)) = sources.look(asset, &head, || wanted(None).checks) {
            return Ok(Look { wanted, reasons, supply: None });
        }
        let supply = match &asset.kind {
            Kind::Source(source) => Some(Supply::find(self.project, source)?),
            _ => None,
        };
        let wanted = wanted(supply.as_ref().and_then(Supply::extent));
        let mut reasons = decide(&wanted, &head, self.as_of);
        let libraries = asset.function().and_then(|_| serde_json::from_value(head.basis.libraries.clone()).ok());
        reasons.extend(libraries.filter(|libraries| !self.python.still_has(libraries)).map(|_| Reason::Libraries));
        reasons.extend(crate::online::waiting_rows(self, asset)?.map(Reason::Pushed));
        Ok(Look { reasons, wanted, supply })
    }

    fn build(
        &self,
        command: &str,
        assets: &[&Asset],
        sources: &Sources,
        demand: &dyn Fn(&Asset) -> Option<Reason>,
        backfill: Option<&Backfill>,
    ) -> Result<Run> {
        sources.check_lender(self.project, assets)?;
        let is_held = matches!(sources, Sources::Held);
        // Should the sources not all arrive, the next run goes on with them, rather than hold a mix of two moments.
        if !is_held && self.store.frozen().is_some() {
            self.store.record(Record::Freeze(None))?;
        }
        let (started, clock, run) = (self.store.now(), std::time::Instant::now(), self.store.runs() + 1);
        let (first_entry, bindings) = (self.store.last_entry(), &self.bindings());
        let live = Live::new(self.store, self.observer, command, started, assets);
        let watched = &Runner { observer: &live, cancel: self.cancel.clone(), ..*self };
        let plan = Plan { sources, backfill, bindings, run };
        let turn = |asset, upstream: Vec<&Build>| {
            let skipped = |why| {
                Turn::Done(Box::new(published(
                    Build { status: Status::Skipped, why, ..Build::default() },
                    self.project,
                    asset,
                    &self.store.head(&asset.name),
                )))
            };
            if let Some(blocker) = upstream.iter().find(|build| !build.status.is_settled()) {
                return skipped(format!(
                    "`{}` {}",
                    blocker.name,
                    if blocker.status == Status::Skipped {
                        "was skipped".to_owned()
                    } else {
                        blocker.status.to_string()
                    }
                ));
            }
            if self.cancel.check().is_err() {
                return skipped("interrupted".to_owned());
            }
            let (look, demand) = (self.look(asset, sources), demand(asset));
            match look
                .as_ref()
                .ok()
                .filter(|look| look.reasons.is_empty() && demand.is_none())
                .and_then(|_| self.fresh(asset, sources))
            {
                Some(build) => Turn::Done(build.into()),
                None => Turn::Work(Box::new(move || watched.attempts(asset, look, demand, plan))),
            }
        };
        let mut builds = schedule::each(assets, turn, |build| live.finished(build));
        crate::online::after_run(self, &mut builds);
        let git_commit = git::commit(&self.project.root);
        let report = Run {
            run,
            instance: self.store.instance().to_owned(),
            status: if self.cancel.check().is_err() { RunStatus::Failed } else { RunStatus::of(&builds) },
            command: command.to_owned(),
            started,
            as_of: self.as_of,
            git_dirty: git_commit
                .as_ref()
                .filter(|_| self.store.last_entry() > first_entry)
                .and_then(|_| git::is_dirty(&self.project.root)),
            git_commit,
            seconds: seconds(clock),
            peak_memory: peak_memory(),
            assets: builds,
        };
        let unrecorded =
            report.assets.iter().filter(|build| self.store.head(&build.name).entry <= first_entry).cloned().collect();
        let is_settled = |build: &Build| build.status.is_settled() || !self.project.assets[&build.name].reads_outside();
        let freezes = self.project.instance.frozen && !is_held && report.assets.iter().all(is_settled);
        self.store.record(Record::Run(Run {
            assets: unrecorded,
            command: report.command.clone(),
            instance: report.instance.clone(),
            git_commit: report.git_commit.clone(),
            ..report
        }))?;
        if freezes {
            self.store.record(Record::Freeze(Some(instance::frozen(&self.project.instance, self.as_of))))?;
        }
        Ok(report)
    }

    /// The record of a fresh asset, unless its gate has something to say or to take back.
    fn fresh(&self, asset: &Asset, sources: &Sources) -> Option<Build> {
        let head = self.store.head(&asset.name);
        let checks = gate::freshness(asset, &head, self.as_of);
        let is_quiet = !head.stopped && checks.iter().all(|check| check.outcome != Outcome::Fail);
        let mut notices = crate::served::drift::notices(self.store, &asset.name);
        notices.extend(sources.notice(self.project, asset, &head));
        is_quiet.then(|| published(Build { checks, notices, ..Build::default() }, self.project, asset, &head))
    }

    fn attempts(&self, asset: &Asset, mut look: Result<Look>, demand: Option<Reason>, plan: Plan) -> Build {
        self.observer.started(&asset.name);
        let (started, mut wait) = (std::time::Instant::now(), asset.retry.wait);
        for attempt in 1.. {
            let (Look { wanted, mut reasons, supply }, failure) = match look {
                Ok(look) => (look, None),
                Err(error) => (Look { wanted: Basis::default(), reasons: vec![], supply: None }, Some(error)),
            };
            reasons.extend(demand.clone());
            let job = Job { attempt, started, ..self.job(asset, plan.bindings, &wanted, &reasons, plan.run) };
            let error = match failure.map_or_else(|| work(&job, supply, plan), Err) {
                Ok(build) => return build,
                Err(error) => job.cancel.check().err().map_or(error, Error::Cancelled),
            };
            let is_final = error.is_interrupt()
                || matches!(error, Error::Wrong(_) | Error::Store(tidegate_store::Error::Conflict));
            let report = failed(&job, error);
            if is_final || attempt >= asset.retry.attempts {
                return report;
            }
            self.observer.retrying(
                &asset.name,
                report.error_detail.as_deref().or(report.error.as_deref()).unwrap_or_default(),
                wait,
            );
            if self.cancel.sleep(wait).is_err() {
                return report;
            }
            (wait, look) =
                (Duration(wait.0.saturating_mul(2)).min(LONGEST_WAIT.max(wait)), self.look(asset, plan.sources));
        }
        unreachable!("attempts are limited")
    }
}

fn work(job: &Job, supply: Option<Supply>, Plan { sources, backfill, .. }: Plan) -> Result<Build> {
    let only_checks = !job.because(|reason| *reason != Reason::Checks);
    match (&job.asset.kind, supply) {
        (Kind::Model(model), _) => model::build(job, model, only_checks),
        (Kind::Features(group), _) => features::build(job, group),
        _ if only_checks => {
            publish::recheck(job, &job.stage(), job.report(), (*job.ledger()?).clone(), job.head.basis.extent)
        }
        _ if let Sources::Borrowed(lender) = sources
            && job.asset.reads_outside() =>
        {
            lender.build(job)
        }
        _ if let Some(build) = reuse::table(job)? => Ok(build),
        (Kind::Source(source), supply) => {
            source::build(job, source, supply.map_or_else(|| Supply::find(job.project, source), Ok)?)
        }
        (Kind::Step(step), _) => match &job.asset.loading.partition {
            Some(partition) => slices::build(
                job,
                step,
                partition,
                backfill.filter(|_| job.because(|reason| *reason == Reason::Backfill)),
            ),
            None => derived::step::build(job, step),
        },
        (Kind::Predictions(predictions), _) => derived::predictions::build(job, predictions),
        (Kind::TrainingSet(set), _) => derived::training::build(job, set),
    }
}

fn failed(job: &Job, error: Error) -> Build {
    let (error, error_detail) = match error {
        Error::Wrong(problem) if problem.file.is_none() && !problem.message.contains(&job.asset.file) => {
            (problem.in_file(&job.asset.file).to_string(), None)
        }
        Error::Compute { summary, detail: Some(_) } if crate::private::is_near(job.project, job.asset) => {
            (format!("{summary} (the rest is not shown, because it could quote a private column)"), None)
        }
        Error::Compute { summary, detail } => (summary, detail),
        other => (other.to_string(), None),
    };
    job.close(Build { error: Some(error), error_detail, ..job.report() }, Status::Failed, &job.head)
}

pub(crate) fn crashed(asset: &Asset) -> Build {
    let error = Some("Tidegate itself went wrong here, which is a bug; the message above says where".to_owned());
    Build { name: asset.name.clone(), status: Status::Failed, attempts: 1, error, ..Build::default() }
}

pub(crate) fn seconds(since: std::time::Instant) -> f64 {
    since.elapsed().as_micros() as f64 / 1e6
}

/// In bytes, where the system tells it.
pub(crate) fn peak_memory() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}
