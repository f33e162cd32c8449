//! The batches that wait for a person, and the person's decision.
//!
//! Invariant: a decision is about the very rows that the page showed, and never waits for a run.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tidegate_core::{Cancel, Clock, Digest, Duration};
use tidegate_project::Problem;
use tidegate_store::{Decision, Outcome, Stopped, Store};

use super::Request;
use crate::error::{Error, Result};
use crate::privacy::Private;

/// Long enough for another review, or a run with nothing to do.
const PATIENCE: Duration = Duration::seconds(1);
const LONGEST_REASON: usize = 2000;
const LONGEST_NAME: usize = 200;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Ruling {
    decision: Decision,
    /// Each with the fingerprint that it had when it was shown.
    batches: BTreeMap<String, Digest>,
    reason: String,
    who: Option<String>,
}

pub(super) fn stop(Request { view, name, .. }: &Request) -> Result<Value> {
    view.need(name)?;
    let (ledger, is_stopped) = (view.store.ledger(name)?, view.store.head(name).stopped);
    let mut turn = is_stopped.then(|| view.index.last_stop(&view.store, name)).transpose()?.flatten();
    let private = Private::of(&view.project, &view.store, [name.as_str()])?;
    turn.iter_mut().for_each(|turn| private.conceal(&mut turn.build));
    let evidence = view.evidence(name)?.unwrap_or_default();
    let batch = |Stopped { batch, fingerprint, final_check, parts, .. }: &Stopped| {
        let checks = turn.iter().flat_map(|turn| &turn.build.checks).filter(|check| check.batch == *batch);
        let (passed, others): (Vec<_>, Vec<_>) = checks.partition(|check| check.outcome == Outcome::Pass);
        json!({
            "batch": batch,
            "fingerprint": fingerprint,
            "final_check": final_check,
            "can_reject": !parts.is_empty(),
            "passed": passed.len(),
            "checks": others,
            "compared": evidence.batches.iter().find(|compared| compared.batch == *batch),
        })
    };
    Ok(json!({
        "batches": Vec::from_iter(ledger.notes.stopped.iter().map(batch)),
        "run": turn.as_ref().map(|turn| turn.run),
        "private": evidence.private,
        "review": view.index.reviews(&view.store, Some(name), 1)?.pop(),
    }))
}

pub(super) fn review(Request { view, name, site, .. }: &Request, ruling: Ruling) -> Result<Value> {
    let (reason, who) = (ruling.reason.trim(), ruling.who.as_deref().map(str::trim).filter(|who| !who.is_empty()));
    let wrong = match ruling.decision {
        Decision::Promoted | Decision::RolledBack => Some("a batch is accepted, rebaselined or rejected".to_owned()),
        _ if ruling.batches.is_empty() => Some("name the batches that the decision is about".to_owned()),
        _ if reason.is_empty() => Some("give a reason, which is kept with the decision".to_owned()),
        _ if reason.chars().count() > LONGEST_REASON || who.is_some_and(|who| who.chars().count() > LONGEST_NAME) => {
            Some(format!("a reason may have {LONGEST_REASON} characters, and a name {LONGEST_NAME}"))
        }
        _ => None,
    };
    wrong.map_or(Ok(()), |message| Err(tidegate_run::Error::wrong(message)))?;
    view.need(name)?;
    if let Some(problem) = view.problems.first() {
        return Err(Error::NotNow(Problem::new(format!("the project must be put right first: {problem}"))));
    }
    let still_wait = |store: &Store| {
        let stopped = store.ledger(name)?.notes.stopped.clone();
        let waits = |(batch, shown): &(&String, &Digest)| {
            stopped.iter().any(|stopped| stopped.batch == **batch && stopped.fingerprint == **shown)
        };
        ruling.batches.iter().find(|batch| !waits(batch)).map_or(Ok(()), |(batch, _)| {
            let message = format!("{batch} has changed, or been decided, since this page showed it");
            Err(Error::NotNow(Problem::new(message).hint("nothing was recorded; look at it again".to_owned())))
        })
    };
    still_wait(&view.store)?;
    site.settings.check_may_write().map_err(Error::NotNow)?;

    let (us, other) = (format!("`tidegate ui` (process {})", std::process::id()), Mutex::new(String::new()));
    let (patience, waiting) =
        (Cancel::default().within(Some(PATIENCE)), |holder: &str| holder.clone_into(&mut other.lock()));
    let (store, _lease) =
        match Store::lease(site.storage.clone(), view.store.instance(), Clock::system(), &us, &patience, &waiting) {
            Err(tidegate_store::Error::Cancelled(_)) => {
                let problem = Problem::new(format!("{} is writing to the store", other.lock()));
                return Err(Error::NotNow(
                    problem.hint("nothing was recorded; try again when it has finished".to_owned()),
                ));
            }
            leased => leased?,
        };
    still_wait(&store)?;
    // To name a batch is also to take back any earlier rejection under its name, so it is named only if need be.
    let is_some = ruling.batches.len() < store.ledger(name)?.notes.stopped.len();
    let batches = Vec::from_iter(ruling.batches.keys().filter(|_| is_some).cloned());
    let review = site.with_runner(&view.project, &store, |runner| {
        tidegate_run::review(runner, name, ruling.decision, &batches, reason, who.map(str::to_owned))
    });
    Ok(json!(review?))
}
