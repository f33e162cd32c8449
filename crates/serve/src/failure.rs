//! Why a request was not answered, and the status and body that say so.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;
use tidegate_http::Refusal;
use tidegate_run::online;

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
