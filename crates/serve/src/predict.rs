//! `/predict/MODEL`: the champion's prediction for each row.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tidegate_core::Cancel;
use tidegate_core::words::{excerpt, suggest};
use tidegate_http::Refusal;
use tidegate_run::online;
use tidegate_run::served::{Champion, Predicted, Unanswered};

use crate::edition::Edition;
use crate::failure::{Failure, Result};
use crate::request::{bytes, instant, parse, within_limit};
use crate::service::{LONGEST_WORK, Service, blocking};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    rows: Vec<Map<String, Value>>,
    at: Option<String>,
}

pub(crate) async fn handle(
    State(service): State<Arc<Service>>,
    Path(model): Path<String>,
    body: Body,
) -> Result<Response> {
    let (service, model, body) = (&service, &model.to_lowercase(), &bytes(body).await?);
    let answer = |edition: Arc<Edition>| async move {
        let champion = edition.champions.get(model).ok_or_else(|| unknown(&edition, model))?.clone();
        let turns = champion.is_python().then_some(&service.python_turns);
        let (service, body) = (service.clone(), body.clone());
        blocking(turns, move || predict(&service, &edition, &champion, &body)).await
    };
    Ok(tidegate_http::json(StatusCode::OK, service.answer(answer).await?))
}

fn predict(service: &Service, edition: &Edition, champion: &Champion, body: &[u8]) -> Result<String> {
    let Request { rows, at } = parse(body)?;
    within_limit(rows.len())?;
    let (at, cancel) = (instant(at.as_deref(), edition.project.zone)?, Cancel::default().within(Some(LONGEST_WORK)));
    let Predicted { predictions, ids } =
        match champion.predict((&edition.features, &service.python), &rows, at, &cancel) {
            Ok(predicted) => predicted,
            // The request named no group, so one that is missing is the server's lack.
            Err(Unanswered::Refused(online::Refusal::NotFound(why))) => {
                return Err(online::Refusal::Unavailable(why).into());
            }
            Err(Unanswered::Refused(refusal)) => return Err(refusal.into()),
            Err(Unanswered::Failed(why)) => {
                return Err(Failure::internal(format!("`{}` failed: {why}", champion.name)));
            }
        };
    service.metrics.predicted(&champion.name, champion.version(), rows.len());
    Ok(json!({"model": champion.name, "version": champion.version(), "predictions": predictions, "ids": ids})
        .to_string())
}

fn unknown(edition: &Edition, model: &str) -> Refusal {
    if edition.store.head(model).champion.is_some() {
        return Refusal::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("`{model}` could not be loaded; the server's log says why"),
        );
    }
    let hint = match edition.project.assets.contains_key(model) {
        true => Some("a model is served once `tidegate run` has trained it and it has passed its checks".to_owned()),
        false => suggest(model, edition.champions.keys().map(String::as_str)),
    };
    Refusal::new(StatusCode::NOT_FOUND, format!("there is no trained model named `{}`", excerpt(model))).hint(hint)
}
