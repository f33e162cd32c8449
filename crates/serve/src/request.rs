//! Reading a request: its body, its time and its size.

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use serde::Deserialize;
use tidegate_core::words::number;
use tidegate_core::{Instant, Zone};

use crate::failure::{Failure, Result};

/// Entities in a lookup, or rows in a push or a prediction.
const MOST_ROWS: usize = 10_000;

/// It has arrived whole and within its limit before any handler is called.
pub(crate) async fn bytes(body: Body) -> Result<Bytes> {
    let body = axum::body::to_bytes(body, usize::MAX).await.map_err(|error| Failure::internal(error.to_string()))?;
    Ok(crate::digits::quoted(&body).map_or(body, Bytes::from))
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
