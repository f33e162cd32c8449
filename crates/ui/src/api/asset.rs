//! One asset: what it is, its past, its checks over time and its rows.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tidegate_core::Column;
use tidegate_store::{Build, Holding};

use super::Request;
use super::assets::describe;
use crate::error::{Error, Result};
use crate::index::Turn;
use crate::privacy::Private;

/// The most runs that one screen shows of an asset, and the most batches of one check.
const TURNS: usize = 400;
const REVIEWS: u64 = 50;

pub(super) fn one(Request { view, name, site, .. }: &Request) -> Result<Value> {
    view.need(name)?;
    let (asset, ledger, private) = (view.project.assets.get(name), view.store.ledger(name)?, view.private(name)?);
    let redacted = |text: Option<&String>| text.map(|text| site.env.redact(text));
    let column = |Column { name, kind }: &Column| {
        let facts = asset.and_then(|asset| asset.contract.facts(name));
        json!({
            "name": name,
            "type": kind.to_string(),
            "unit": redacted(facts.and_then(|facts| facts.unit.as_ref())),
            "description": redacted(facts.and_then(|facts| facts.description.as_ref())),
            "deprecated": facts.is_some_and(|facts| facts.deprecated),
            "key": ledger.notes.key.contains(name),
            "pii": private.contains(name),
            "origins": ledger.notes.lineage.get(name),
        })
    };
    // A feature group has values, and no columns.
    let value = |(name, origins)| json!({"name": name, "pii": private.contains(name), "origins": origins});
    let columns: Vec<Value> = match ledger.columns.as_slice() {
        [] => ledger.notes.lineage.iter().filter(|(name, _)| !name.is_empty()).map(value).collect(),
        columns => columns.iter().map(column).collect(),
    };
    let latest = view.index.latest(&view.store)?.remove(name).unwrap_or_default();
    let mut said = Build { name: name.clone(), notices: latest.remarks.clone(), ..Build::default() };
    Private::of(&view.project, &view.store, [name.as_str()])?.conceal(&mut said);
    Ok(json!({
        "notices": said.notices,
        "asset": describe(view, name, &latest)?,
        "file": asset.map(|asset| &asset.file),
        "description": redacted(asset.and_then(|asset| asset.description.as_ref())),
        "fingerprint": view.store.head(name).fingerprint.short(),
        "columns": columns,
    }))
}

fn turns(request @ Request { view, name, .. }: &Request) -> Result<(Vec<Turn>, Option<u64>)> {
    view.need(name)?;
    let mut turns = view.index.turns(&view.store, name, request.before(), TURNS as u64 + 1)?;
    let older = (turns.len() > TURNS).then(|| turns[TURNS - 1].run);
    turns.truncate(TURNS);
    turns.reverse();
    Ok((turns, older))
}

/// Oldest first.
pub(super) fn history(request @ Request { view, name, .. }: &Request) -> Result<Value> {
    let (turns, older) = turns(request)?;
    let turn = |Turn { run, as_of, is_new_version, build }: Turn| {
        let Build { status, why, version, rows, rows_in, dropped, started, seconds, peak_memory, inputs, .. } = build;
        json!({
            "run": run, "as_of": as_of, "started": started, "status": status, "why": why, "error": build.error,
            "version": version, "is_new_version": is_new_version, "fingerprint": build.fingerprint.map(|all| all.short()),
            "rows": rows, "rows_in": rows_in, "dropped": dropped, "seconds": seconds, "peak_memory": peak_memory,
            "inputs": inputs,
        })
    };
    let turns = Vec::from_iter(turns.into_iter().filter(|turn| turn.build.attempts > 0).map(turn));
    Ok(json!({"turns": turns, "older": older, "reviews": view.index.reviews(&view.store, Some(name), REVIEWS)?}))
}

/// For each check, its verdict on each batch, oldest first. A year of them is large, so each is a list.
pub(super) fn checks(request @ Request { view, name, .. }: &Request) -> Result<Value> {
    let (private, (turns, older)) = (Private::of(&view.project, &view.store, [name.as_str()])?, turns(request)?);
    let mut series: BTreeMap<String, Vec<Value>> = BTreeMap::new();
    for Turn { run, as_of, mut build, .. } in turns.into_iter().rev() {
        private.conceal(&mut build);
        for check in build.checks.into_iter().rev() {
            let points = series.entry(check.name).or_default();
            if points.len() < TURNS {
                let outcome = if check.accepted { json!("accepted") } else { json!(check.outcome) };
                points.push(json!([run, as_of, check.batch, outcome, check.observed, check.expected, check.message]));
            }
        }
    }
    series.values_mut().for_each(|points| points.reverse());
    Ok(Value::from_iter([("checks", Value::from_iter(series)), ("older", json!(older))]))
}

pub(super) fn rows(Request { view, name, asked, .. }: &Request) -> Result<Value> {
    view.need(name)?;
    match asked.holding.unwrap_or(Holding::Table) {
        holding @ (Holding::Table | Holding::Dropped | Holding::Rejected) => view.rows(name, holding),
        other => Err(Error::Missing(tidegate_project::Problem::new(format!("{other} rows are not shown here")))),
    }
}
