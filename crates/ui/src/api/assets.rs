//! The project as a whole: whether anything has changed, each asset's state, and what needs a person.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use tidegate_store::{Outcome, Status};

use super::Request;
use crate::error::Result;
use crate::index::Latest;
use crate::privacy::Private;
use crate::site::View;

/// A stop is told here by no more of its checks.
const TOLD: usize = 3;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum State {
    Failed,
    /// A batch waits for a person.
    Stopped,
    /// A person has decided, and no run has acted on it yet.
    Decided,
    Skipped,
    New,
    Notice,
    Published,
}

/// Asked for every second, so it reads next to nothing. A screen asks again for its own data when `stamp` changes.
pub(super) fn pulse(Request { view, site, .. }: &Request) -> Result<Value> {
    let View { project, store, .. } = view;
    let mut going = json!(tidegate_run::going(store));
    going.as_object_mut().map(|going| going.insert("now".to_owned(), json!(store.now())));
    Ok(json!({
        "stamp": format!("{} {} {}", store.instance(), store.last_entry(), view.files.short()),
        "project": site.env.redact(&project.name),
        "zone": project.zone.name(),
        "instance": store.instance(),
        "instances": Vec::from_iter(project.instances.keys()),
        "problems": view.problems,
        "runs": store.runs(),
        "going": going,
        "indexing": view.index.backlog(),
    }))
}

/// What `tidegate status` says. It lists every source's files, so no screen waits for it, and a run is spared it.
pub(super) fn stale(Request { view, site, .. }: &Request) -> Result<Value> {
    let status = || site.with_runner(&view.project, &view.store, |runner| runner.status(&[]));
    let builds =
        (view.is_runnable && tidegate_run::going(&view.store).is_none()).then(status).transpose()?.unwrap_or_default();
    let stale = builds.into_iter().filter(|build| build.status == Status::Stale);
    Ok(json!(BTreeMap::from_iter(stale.map(|build| (build.name, build.why)))))
}

pub(super) fn all(Request { view, .. }: &Request) -> Result<Value> {
    let (latest, never) = (view.index.latest(&view.store)?, Latest::default());
    let describe = |name: &String| describe(view, name, latest.get(name).unwrap_or(&never));
    let assets: Vec<Value> = view.names().iter().map(describe).collect::<Result<_>>()?;
    let last = view.index.runs(&view.store, u64::MAX, false, 1)?.pop();
    Ok(json!({"assets": assets, "last": last}))
}

pub(super) fn describe(view: &View, name: &str, latest: &Latest) -> Result<Value> {
    let (head, asset) = (view.store.head(name), view.project.assets.get(name));
    let waiting = if head.stopped { view.store.ledger(name)?.notes.stopped.clone() } else { vec![] };
    let state = match latest.status {
        Status::Failed => State::Failed,
        _ if !waiting.is_empty() => State::Stopped,
        _ if head.stopped => State::Decided,
        Status::Skipped => State::Skipped,
        _ if head.version == 0 => State::New,
        _ if latest.notices > 0 || !latest.remarks.is_empty() => State::Notice,
        _ => State::Published,
    };
    let mut failed = Vec::new();
    if let Some(mut turn) =
        (state == State::Stopped).then(|| view.index.last_stop(&view.store, name)).transpose()?.flatten()
    {
        Private::of(&view.project, &view.store, [name])?.conceal(&mut turn.build);
        let waits = |batch: &String| waiting.iter().any(|stopped| stopped.batch == *batch);
        let checks = turn.build.checks.into_iter();
        failed.extend(checks.filter(|check| check.outcome == Outcome::Fail && waits(&check.batch)));
    }
    let is_table = asset.map_or(head.champion.is_none(), tidegate_project::Asset::is_table);
    Ok(json!({
        "name": name,
        "kind": asset.map_or(if is_table { "table" } else { "model" }, |asset| asset.kind.noun()),
        "is_table": is_table,
        "upstream": view.upstream(name),
        "state": state,
        "version": head.version,
        "rows": (is_table && head.version > 0).then_some(head.rows),
        "champion": head.champion,
        "published": latest.published,
        "run": latest.run,
        "since": latest.since,
        "why": latest.why,
        "waiting": waiting.len(),
        "failures": failed.len(),
        "failed": failed[..failed.len().min(TOLD)],
    }))
}
