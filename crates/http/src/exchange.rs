//! One request and its reply: the guard, the body, the handler, each within its limit.
//!
//! Invariant: every request gets a reply, and an error that the router wrote without a type of its own becomes JSON.

use std::panic::AssertUnwindSafe;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::http::header::{ALLOW, CONTENT_TYPE, EXPECT, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Request, StatusCode};
use axum::response::{IntoResponse, Response};
use futures::{FutureExt, StreamExt};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::time::timeout;

use crate::limits::{ANSWER, ARRIVAL, BODY_BYTES, CONNECTIONS, LINGER};
use crate::{Refusal, guard};

pub(crate) struct Exchange {
    pub router: TowerToHyperService<Router>,
    pub token: Option<String>,
}

impl Exchange {
    /// `has_room`: whether its connection is within the limit.
    pub async fn reply(&self, request: Request<Incoming>, has_room: bool) -> Response {
        let (head, body) = request.into_parts();
        let mut body = Body::new(body);
        let mut response = match self.receive(&head, &mut body, has_room).await {
            Ok(bytes) => self.answer(Request::from_parts(head, bytes.into())).await,
            Err(refusal) => {
                // A client that expects leave to send its body has sent none.
                if !head.headers.contains_key(EXPECT) && refusal.status != StatusCode::REQUEST_TIMEOUT {
                    let mut chunks = body.into_data_stream();
                    timeout(LINGER, async { while let Some(Ok(_)) = chunks.next().await {} }).await.ok();
                }
                refusal.into_response()
            }
        };
        if response.status() == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"Tidegate\""));
        }
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        response
    }

    async fn receive(&self, head: &Parts, body: &mut Body, has_room: bool) -> Result<Bytes, Refusal> {
        if !has_room {
            let message = format!("the server already has its limit of {CONNECTIONS} connections");
            return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        guard::admit(head, self.token.as_deref())?;
        timeout(ARRIVAL, read(body)).await.unwrap_or_else(|_| {
            let message = format!("the body did not arrive within {} s", ARRIVAL.as_secs());
            Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, message))
        })
    }

    async fn answer(&self, request: Request<Body>) -> Response {
        match timeout(ANSWER, AssertUnwindSafe(self.router.call(request)).catch_unwind()).await {
            Ok(Ok(Ok(response))) if response.status().as_u16() < 400 => response,
            Ok(Ok(Ok(response))) => in_json(response).await,
            Ok(Err(_panic)) => {
                Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "a bug in Tidegate; the server's log has the details")
                    .into_response()
            }
            Err(_) => {
                let message = format!("there was no answer within {} s", ANSWER.as_secs());
                Refusal::new(StatusCode::GATEWAY_TIMEOUT, message).into_response()
            }
        }
    }
}

async fn read(body: &mut Body) -> Result<Bytes, Refusal> {
    let mut whole = Vec::new();
    loop {
        if (whole.len() as u64).saturating_add(body.size_hint().lower()) > BODY_BYTES as u64 {
            let message = format!("the body is larger than the limit of {} MiB", BODY_BYTES >> 20);
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        let Some(frame) = std::future::poll_fn(|context| std::pin::Pin::new(&mut *body).poll_frame(context)).await
        else {
            return Ok(whole.into());
        };
        let frame = frame.map_err(|_| Refusal::new(StatusCode::BAD_REQUEST, "the body was cut short or is damaged"))?;
        whole.extend_from_slice(&frame.into_data().unwrap_or_default());
    }
}

/// The router's own errors are empty or plain text.
async fn in_json(response: Response) -> Response {
    if response.headers().get(CONTENT_TYPE).is_some_and(|kind| !kind.as_bytes().starts_with(b"text/plain")) {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let said = axum::body::to_bytes(body, BODY_BYTES).await.unwrap_or_default();
    let message = match head.status {
        _ if !said.is_empty() => String::from_utf8_lossy(&said),
        StatusCode::NOT_FOUND => "there is nothing at this path".into(),
        StatusCode::METHOD_NOT_ALLOWED => "this path does not take this method".into(),
        other => other.to_string().into(),
    };
    let mut response = Refusal::new(head.status, message).into_response();
    response.headers_mut().extend(head.headers.remove(ALLOW).map(|allowed| (ALLOW, allowed)));
    response
}
