//! Why a request was not answered, and the status and body that say so.

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::json;
use tidegate_core::words::number;
use tidegate_core::{Instant, Zone};
use tidegate_http::Refusal;
use tidegate_run::online;

use crate::MOST_ROWS;

pub(crate) type Result<T> = std::result::Result<T, Failure>;

pub(crate) struct Failure {
    refusal: Refusal,
    /// The class in `feast.errors` that its client is to raise.
    feast_class: Option<&'static str>,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Refusal::new(status, message).into()
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn raising(self, feast_class: Option<&'static str>) -> Self {
        Self { feast_class, ..self }
    }

    pub fn is_unavailable(&self) -> bool {
        self.refusal.status == StatusCode::SERVICE_UNAVAILABLE
    }

    /// Whether the same request might be answered after a reload.
    pub fn may_pass(&self) -> bool {
        self.is_unavailable() || self.refusal.status == StatusCode::NOT_FOUND
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, feast_class: None }
    }
}

impl From<online::Refusal> for Failure {
    fn from(refusal: online::Refusal) -> Self {
        match refusal {
            online::Refusal::BadRequest(message) => Self::invalid(message),
            online::Refusal::NotFound(message) => Self::new(StatusCode::NOT_FOUND, message),
            online::Refusal::Unavailable(message) => Self::new(StatusCode::SERVICE_UNAVAILABLE, message),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Some(class) = self.feast_class else { return self.refusal.into_response() };
        // Feast's client decodes it twice.
        let error = json!({"module": "feast.errors", "class": class, "message": self.refusal.message});
        tidegate_http::json(self.refusal.status, json!(error.to_string()).to_string())
    }
}

/// It has arrived whole and within its limit before any handler is called.
pub(crate) async fn bytes(body: Body) -> Result<Bytes> {
    axum::body::to_bytes(body, usize::MAX).await.map_err(|error| Failure::internal(error.to_string()))
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| match error.is_data() {
        true => Failure::invalid(format!("the request has the wrong form: {error}")),
        false => Failure::new(StatusCode::BAD_REQUEST, format!("the body is not JSON: {error}")),
    })
}

/// The field `at`.
pub(crate) fn instant(at: Option<&str>, zone: Zone) -> Result<Option<Instant>> {
    at.map(|at| Instant::parse(at, zone).map_err(|why| Failure::invalid(format!("in `at`: {why}")))).transpose()
}

pub(crate) fn within_limit(rows: usize) -> Result<()> {
    if rows <= MOST_ROWS {
        return Ok(());
    }
    let message =
        format!("the request has {} rows, and the limit is {}", number(rows as u64), number(MOST_ROWS as u64));
    Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, message))
}
