//! The table of routes, and those that only describe the server.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use serde_json::{Map, Value, json};

use crate::failure::Result;
use crate::service::{Service, blocking};
use crate::{lookup, predict, push};

pub(crate) const PREDICT: &str = "/predict/{model}";

/// A test holds `openapi.json` to this, by way of `/`.
pub(crate) fn table() -> [(&'static str, &'static str, MethodRouter<Arc<Service>>); 8] {
    [
        ("POST", "/get-online-features", post(lookup::handle)),
        ("POST", PREDICT, post(predict::handle)),
        ("POST", "/push", post(push::push)),
        ("POST", "/write-to-online-store", post(push::write)),
        ("GET", "/health", get(health)),
        ("GET", "/metrics", get(metrics)),
        ("GET", "/openapi.json", get(async || tidegate_http::json(StatusCode::OK, include_str!("openapi.json")))),
        ("GET", "/", get(index)),
    ]
}

pub fn router(service: Arc<Service>) -> Router {
    table()
        .into_iter()
        .fold(Router::new(), |router, (_, path, handler)| router.route(path, handler))
        .with_state(service)
}

/// It needs no token, so it names nothing of the project.
async fn health(State(service): State<Arc<Service>>) -> Result<Response> {
    let edition = service.edition.load_full();
    let is_stale = !edition.troubles.is_empty();
    let away =
        |_| tidegate_http::Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "the online store is unavailable").into();
    blocking(None, move || edition.features.health().map_err(away)).await?;
    Ok(tidegate_http::json(StatusCode::OK, json!({"status": "ok", "stale": is_stale}).to_string()))
}

async fn metrics(State(service): State<Arc<Service>>) -> Response {
    let text = service.metrics.text(&service.edition.load());
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
}

async fn index(State(service): State<Arc<Service>>) -> Response {
    let edition = service.edition.load();
    let groups = edition.features.groups().filter(|group| edition.project.assets.contains_key(&group.name));
    let groups = groups.map(|group| (group.name.clone(), json!({"entity": group.entity, "values": group.values})));
    let models =
        edition.champions.iter().map(|(name, champion)| (name.clone(), json!({"version": champion.version()})));
    let index = json!({
        "project": edition.project.name,
        "instance": edition.store.instance(),
        "groups": groups.collect::<Map<String, Value>>(),
        "models": models.collect::<Map<String, Value>>(),
        "troubles": edition.troubles,
        "routes": table().map(|(method, path, _)| format!("{method} {path}")),
    });
    tidegate_http::json(StatusCode::OK, index.to_string())
}
