//! What every request passes through, whether Tidegate, the SQL engine or the Delta library makes it.
//!
//! Invariant: of a server's refusal only its code is kept. The rest can quote the access key and the session token.

use std::error::Error;
use std::io::{self, ErrorKind};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    SpawnedReqwestConnector,
};

#[derive(Debug)]
pub(crate) struct Connector(pub SpawnedReqwestConnector);

#[derive(Debug)]
struct Wire(HttpClient);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Wire(self.0.connect(options)?)))
    }
}

#[async_trait]
impl HttpService for Wire {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // The client repeats a conditional write only if it was never sent, but `Bucket::create` knows its own.
        let repeatable = |error| HttpError::new(HttpErrorKind::Request, error);
        let response = self.0.execute(request).await.map_err(repeatable)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let (mut head, body) = response.into_parts();
        let body = body.bytes().await.map_err(repeatable)?;
        let body = String::from_utf8_lossy(&body);
        let code =
            body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>")).map_or("", |(code, _)| code);
        let code: String = code.chars().take_while(char::is_ascii_alphanumeric).take(64).collect();
        let meant: u16 = match head.status.as_u16() {
            // Another write to that key was under way, and may yet fail. The client would take the key to exist.
            409 => 503,
            // A misspelt bucket must not pass for an empty store.
            404 if code == "NoSuchBucket" => 400,
            other => other,
        };
        head.status = meant.try_into().unwrap_or(head.status);
        Ok(HttpResponse::from_parts(head, code.into()))
    }
}

/// The failure by its first cause, without the URL and the timings that the client wraps around that.
pub(crate) fn plain(error: object_store::Error) -> io::Error {
    let causes = std::iter::successors(Some(&error as &(dyn Error + 'static)), |&error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let (kind, advice) = match error {
        object_store::Error::NotFound { .. } => (ErrorKind::NotFound, ""),
        object_store::Error::AlreadyExists { .. } => (ErrorKind::AlreadyExists, ""),
        object_store::Error::Precondition { .. } => (ErrorKind::StaleNetworkFileHandle, ""),
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
            (ErrorKind::PermissionDenied, "; check the credentials, and what they may do in this bucket")
        }
        _ if cause.ends_with("NoSuchBucket") => return io::Error::other("the bucket does not exist (NoSuchBucket)"),
        _ => (ErrorKind::Other, ""),
    };
    match cause.strip_prefix("Server returned non-2xx status code: ") {
        Some(answer) => io::Error::new(kind, format!("S3 answered {}{advice}", answer.trim_end_matches([':', ' ']))),
        None => io::Error::new(kind, format!("the request to S3 failed: {cause}")),
    }
}
