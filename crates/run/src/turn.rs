//! One run from its start to its record, and each asset's turn in it: a look, the attempts, and what came of them.

use tidegate_core::Duration;
use tidegate_project::{Asset, Kind};
use tidegate_store::{Basis, Build, Outcome, Record, Run, RunStatus, Status};

use crate::decide::{Reason, decide, wanted};
use crate::derived::slices::{self, Backfill};
use crate::engine::Bindings;
use crate::instance::{Sources, reuse};
use crate::job::{Job, published};
use crate::live::Live;
use crate::schedule::{self, Turn};
use crate::source::{self, Supply};
use crate::{Error, Observer, Result, Runner, derived, features, gate, git, model, publish};

const LONGEST_WAIT: Duration = Duration::seconds(3600);

/// What all the assets of one run share.
#[derive(Clone, Copy)]
struct Plan<'a> {
    sources: &'a Sources<'a>,
    backfill: Option<&'a Backfill>,
    bindings: &'a Bindings,
    run: u64,
}

/// What a look at an asset found.
pub(crate) struct Look {
    wanted: Basis,
    pub reasons: Vec<Reason>,
    pub supply: Option<Supply>,
}

impl Runner<'_> {
    pub(crate) fn look(&self, asset: &Asset, sources: &Sources) -> Result<Look> {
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

    pub(crate) fn build(
        &self,
        command: &str,
        assets: &[&Asset],
        sources: &Sources,
        demand: &dyn Fn(&Asset) -> Option<Reason>,
        backfill: Option<&Backfill>,
    ) -> Result<Run> {
        let frozen = sources.begin(self, assets)?;
        crate::erase::start_clean(self.store)?;
        crate::live::record_killed(self.store)?;
        let (started, clock, run) = (self.store.now(), std::time::Instant::now(), self.store.runs() + 1);
        let (first_entry, bindings) = (self.store.last_entry(), &self.bindings());
        let live = Live::new(self, command, started, assets);
        let watched = &Runner { observer: &live, ..self.clone() };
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
                let was = if blocker.status == Status::Skipped { "was " } else { "" };
                return skipped(format!("`{}` {was}{}", blocker.name, blocker.status));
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
                None => {
                    // Other sources are asked on every run, and mostly have nothing.
                    if matches!(look, Ok(Look { supply: None | Some(Supply::Files(_)), .. })) {
                        crate::python::start_early(self, asset, assets);
                    }
                    Turn::Work(Box::new(move || watched.attempts(asset, look, demand, plan)))
                }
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
        // An asset may fail after it has published, as when the online store is away. Then it is recorded again.
        let is_unrecorded =
            |build: &&Build| build.status == Status::Failed || self.store.head(&build.name).entry <= first_entry;
        let unrecorded = report.assets.iter().filter(is_unrecorded).cloned().collect();
        self.store.record(Record::Run(Run {
            assets: unrecorded,
            command: report.command.clone(),
            instance: report.instance.clone(),
            git_commit: report.git_commit.clone(),
            ..report
        }))?;
        sources.end(self, &report.assets, frozen)?;
        Ok(report)
    }

    /// The record of a fresh asset, unless its gate has something to say or to take back.
    fn fresh(&self, asset: &Asset, sources: &Sources) -> Option<Build> {
        let head = self.store.head(&asset.name);
        let checks = gate::freshness(asset, &head, self.as_of);
        let is_quiet = !head.stopped && checks.iter().all(|check| check.outcome != Outcome::Fail);
        let mut notices = crate::served::drift::notices(self.project, self.store, &asset.name);
        notices.extend(sources.notice(self.project, asset, &head));
        is_quiet.then(|| published(Build { checks, notices, ..Build::default() }, self.project, asset, &head))
    }

    fn attempts(&self, asset: &Asset, mut look: Result<Look>, demand: Option<Reason>, plan: Plan) -> Build {
        self.observer.started(&asset.name);
        let (started, mut wait) = (std::time::Instant::now(), asset.retry.wait);
        let mut attempt = 0;
        loop {
            attempt += 1;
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
