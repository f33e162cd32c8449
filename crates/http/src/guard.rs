//! Decides from its headers whether a request may reach a handler.
//!
//! Invariant: a page from another site, open in the user's browser, can neither read a reply nor change anything.

use std::net::IpAddr;

use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use crate::Refusal;

static FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");
static FETCH_DEST: HeaderName = HeaderName::from_static("sec-fetch-dest");

pub(crate) fn admit(request: &Parts, token: Option<&str>) -> Result<(), Refusal> {
    let header = |name: &HeaderName| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let forbidden = |message: &str| Refusal::new(StatusCode::FORBIDDEN, message);
    let (host, only_reads) = (header(&HOST), matches!(request.method, Method::GET | Method::HEAD));

    // A site can point its own name at loopback, and the browser then takes this server for that site.
    if token.is_none() && !host.is_none_or(is_loopback) {
        let hint = "to serve under another name, as behind a proxy, set TIDEGATE_TOKEN".to_owned();
        return Err(forbidden("the `Host` of the request is not this machine's loopback").hint(hint));
    }
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, origin)| Some(origin) == host);
    let is_foreign =
        !header(&ORIGIN).is_none_or(is_own) || !matches!(header(&FETCH_SITE), None | Some("same-origin" | "none"));
    // Following a link shows the reply to the user, and not to the page that had the link.
    if is_foreign && !(only_reads && header(&FETCH_DEST) == Some("document")) {
        return Err(forbidden("requests from the pages of other sites are refused"));
    }
    // Load balancers probe without credentials.
    if let Some(token) = token
        && !(only_reads && request.uri.path() == "/health")
        && !request.headers.get(AUTHORIZATION).and_then(presented).is_some_and(|given| is_same(&given, token))
    {
        let hint = "send `Authorization: Bearer TOKEN`; in a browser, give it as the password".to_owned();
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong").hint(hint));
    }
    // A browser sends this type to another site only with that site's leave, which is never given.
    if request.method == Method::POST && !header(&CONTENT_TYPE).is_some_and(is_json) {
        let message = "the body must be sent with `Content-Type: application/json`";
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
    }
    Ok(())
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}

fn is_json(content_type: &str) -> bool {
    content_type.split(';').next().is_some_and(|essence| essence.trim().eq_ignore_ascii_case("application/json"))
}

/// A bearer token, or the password of Basic authentication, for which a browser asks its user.
fn presented(authorization: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, credentials) = authorization.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = BASE64_STANDARD.decode(credentials.trim()).ok()?;
        return pair.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| credentials.trim().into())
}

fn is_same(given: &[u8], token: &str) -> bool {
    given.ct_eq(token.as_bytes()).into()
}
