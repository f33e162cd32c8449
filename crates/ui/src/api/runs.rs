//! Past runs, and one of them in full.

use serde_json::{Value, json};
use tidegate_project::Problem;
use tidegate_run::{Past, going, past_run};
use tidegate_store::{Build, Outcome, Status, Stopped};

use super::Request;
use crate::error::{Error, Result};
use crate::privacy::Private;

const RUNS: usize = 90;
const REVIEWS: u64 = 10;
/// Of one asset's checks that did not pass.
const CHECKS: usize = 30;

pub(super) fn all(request @ Request { view, asked, .. }: &Request) -> Result<Value> {
    let mut runs = view.index.runs(&view.store, request.before(), asked.trouble, RUNS as u64 + 1)?;
    let older = (runs.len() > RUNS).then(|| runs[RUNS - 1].run);
    runs.truncate(RUNS);
    Ok(json!({"runs": runs, "older": older, "reviews": view.index.reviews(&view.store, None, REVIEWS)?}))
}

pub(super) fn one(Request { view, name, .. }: &Request) -> Result<Value> {
    let number = name.parse().map_err(|_| Error::Missing(Problem::new(format!("`{name}` is not a run's number"))))?;
    let (mut run, mut builds) = match past_run(&view.store, number) {
        Ok(Past::Run(mut run)) => {
            let builds = std::mem::take(&mut run.assets);
            (json!(run), builds)
        }
        Ok(Past::Unfinished { started, assets, .. }) => {
            let started = assets.iter().filter_map(|build| build.started).min().unwrap_or(started);
            (json!({"run": number, "started": started}), assets)
        }
        Err(tidegate_run::Error::Wrong(problem)) => match going(&view.store).filter(|going| going.run == number) {
            Some(going) => (json!({"run": number, "started": going.started}), vec![]),
            None => return Err(Error::Missing(problem)),
        },
        other => (json!(other?), vec![]),
    };
    let has_words = |build: &&Build| build.checks.iter().any(|check| check.outcome != Outcome::Pass);
    let private = Private::of(&view.project, &view.store, builds.iter().filter(has_words).map(|build| &*build.name))?;
    let describe = |build: &mut Build| {
        let checked = build.checks.len();
        build.checks.retain(|check| check.outcome != Outcome::Pass);
        let passed = checked - build.checks.len();
        build.checks.sort_by_key(|check| std::cmp::Reverse(check.outcome));
        build.checks.truncate(CHECKS);
        private.conceal(build);
        let waiting = (build.status == Status::Stopped).then(|| view.store.ledger(&build.name)).transpose()?;
        let waits = |stopped: &Stopped| build.checks.iter().any(|check| check.batch == stopped.batch);
        let mut described = json!(build);
        described["waits"] = json!(waiting.is_some_and(|ledger| ledger.notes.stopped.iter().any(waits)));
        (described["checked"], described["passed"]) = (json!(checked), json!(passed));
        Ok(described)
    };
    run["assets"] = builds.iter_mut().map(describe).collect::<Result<_>>()?;
    Ok(run)
}
