//! Feast's two ways to send rows: `/push`, and `/write-to-online-store`, which its client's `push` calls.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidegate_core::{Duration, Instant, Type, Zone};
use tidegate_project::Kind;
use tidegate_run::online::{Pushed, Refusal};

use crate::edition::Edition;
use crate::failure::{Failure, Result};
use crate::request::{bytes, parse, within_limit};
use crate::service::{Service, blocking};

type Frame = Map<String, Value>;

/// Finds the source's name and its rows in a body.
type Read = fn(&Edition, &[u8]) -> Result<(String, Frame)>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Push {
    push_source_name: String,
    df: Frame,
    to: Option<String>,
    // There is no registry to cache, and no transformation to skip, so either value of these holds.
    #[serde(default, rename = "allow_registry_cache")]
    _allow_registry_cache: bool,
    #[serde(default, rename = "transform_on_write")]
    _transform_on_write: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Write {
    feature_view_name: String,
    df: Frame,
    #[serde(default, rename = "allow_registry_cache")]
    _allow_registry_cache: bool,
    #[serde(default, rename = "transform_on_write")]
    _transform_on_write: bool,
}

pub(crate) async fn push(State(service): State<Arc<Service>>, body: Body) -> Result<Response> {
    take(&service, body, |_, body| {
        let Push { push_source_name, df, to, .. } = parse(body)?;
        match to.as_deref() {
            None | Some("online" | "online_and_offline") => Ok((push_source_name, df)),
            Some(_) => {
                Err(Failure::invalid("`to` must be `online` or `online_and_offline`; a push always goes to both"))
            }
        }
    })
    .await
}

/// The view is named as a source, or as a group over one. Feast renames its time columns, and sends them in UTC.
pub(crate) async fn write(State(service): State<Arc<Service>>, body: Body) -> Result<Response> {
    take(&service, body, |edition, body| {
        let Write { feature_view_name: view, mut df, .. } = parse(body)?;
        let source = match edition.project.asset(&view).map(|asset| &asset.kind) {
            Ok(Kind::Features(group)) => group.from.value.clone(),
            _ => view,
        };
        // The push says what is wrong with any other name.
        if !edition.project.assets.contains_key(&source) {
            return Ok((source, df));
        }
        let ledger = edition.store.ledger(&source).map_err(|error| Failure::internal(error.to_string()))?;
        let (times, others): (Vec<_>, Vec<_>) = ledger
            .columns
            .iter()
            .filter(|column| column.kind.is_time())
            .partition(|column| !df.contains_key(&column.name));
        for column in others.iter().filter(|column| column.kind == Type::Timestamp) {
            df[&column.name].as_array_mut().into_iter().flatten().for_each(in_utc);
        }
        let has = |name: &str| ledger.columns.iter().any(|column| column.name == name);
        if let Some(mut time) = (!has("event_timestamp")).then(|| df.shift_remove("event_timestamp")).flatten() {
            time.as_array_mut().into_iter().flatten().for_each(in_utc);
            // With several, it is not known which is meant, and the push is told that it lacks them.
            df.extend(times.first().filter(|_| times.len() == 1).map(|column| (column.name.clone(), time)));
        }
        df.retain(|name, _| name != "created" || has(name));
        Ok((source, df))
    })
    .await
}

/// Feast writes an instant as seconds since 1970, or as text with no zone.
fn in_utc(time: &mut Value) {
    let instant = match &*time {
        Value::String(text) => Instant::parse(text, Zone::UTC).ok(),
        other => other.as_i64().and_then(|seconds| seconds.checked_mul(Duration::seconds(1).0)).map(Instant),
    };
    if let Some(instant) = instant {
        *time = instant.to_string().into();
    }
}

async fn take(service: &Service, body: Body, read: Read) -> Result<Response> {
    let body = bytes(body).await?;
    let answer = |edition: Arc<Edition>| {
        let body = body.clone();
        blocking(Some(&service.push_turns), move || {
            let (source, frame) = read(&edition, &body)?;
            within_limit(frame.values().filter_map(Value::as_array).map(Vec::len).max().unwrap_or(0))?;
            edition.features.push(&source, &frame).map_err(|refusal| match refusal {
                // As Feast answers for a source that it does not know.
                Refusal::NotFound(message) => Failure::invalid(message),
                other => other.into(),
            })
        })
    };
    let Pushed { rows, dropped } = service.answer(answer).await?;
    service.metrics.pushed(rows);
    Ok(tidegate_http::json(StatusCode::OK, json!({"rows": rows, "dropped": dropped}).to_string()))
}
