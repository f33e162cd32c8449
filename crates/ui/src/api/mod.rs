//! The JSON that the page reads, one function for each path. It is the page's own, and no promise to other clients.

mod asset;
mod assets;
mod models;
mod runs;
mod stop;

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::Value;
use tidegate_store::Holding;

use crate::error::Result;
use crate::site::{Site, View};

#[derive(Deserialize)]
struct Asked {
    instance: Option<String>,
    /// Only runs before this one.
    before: Option<u64>,
    #[serde(default)]
    trouble: bool,
    version: Option<u64>,
    holding: Option<Holding>,
}

struct Request<'a> {
    site: &'a Site,
    view: View,
    asked: Asked,
    /// The asset or the run that the path names, if it names one.
    name: String,
}

pub(crate) fn router(site: Arc<Site>) -> Router {
    let review = async |State(site), Path(name), Query(asked), Json(ruling)| {
        answer(site, asked, name, move |request| stop::review(request, ruling)).await
    };
    Router::new()
        .route("/pulse", reads(assets::pulse))
        .route("/stale", reads(assets::stale))
        .route("/assets", reads(assets::all))
        .route("/assets/{name}", reads(asset::one))
        .route("/assets/{name}/history", reads(asset::history))
        .route("/assets/{name}/checks", reads(asset::checks))
        .route("/assets/{name}/rows", reads(asset::rows))
        .route("/assets/{name}/stop", reads(stop::stop))
        .route("/assets/{name}/review", post(review))
        .route("/runs", reads(runs::all))
        .route("/runs/{name}", reads(runs::one))
        .route("/models", reads(models::all))
        .route("/models/{name}", reads(models::one))
        .with_state(site)
}

fn reads(work: fn(&Request) -> Result<Value>) -> MethodRouter<Arc<Site>> {
    get(move |State(site), name: Option<Path<String>>, Query(asked)| {
        answer(site, asked, name.map(|name| name.0).unwrap_or_default(), work)
    })
}

async fn answer(
    site: Arc<Site>,
    asked: Asked,
    name: String,
    work: impl FnOnce(&Request) -> Result<Value> + Send + 'static,
) -> Response {
    let blocking = move || {
        let view = site.view(asked.instance.as_deref());
        match view.and_then(|view| work(&Request { site: &site, view, asked, name })) {
            Ok(value) => tidegate_http::json(StatusCode::OK, value.to_string()),
            Err(error) => error.refusal(&site.env).into_response(),
        }
    };
    let done = tokio::task::spawn_blocking(blocking).await;
    let mut response = done.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response());
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

impl Request<'_> {
    fn before(&self) -> u64 {
        self.asked.before.unwrap_or(u64::MAX)
    }
}
