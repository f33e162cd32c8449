//! The page's own files, which are part of the program.
//!
//! Invariant: the browser is told to load nothing from elsewhere, to run no other script and to refuse framing.

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_FRAME_OPTIONS};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use include_dir::{Dir, File, include_dir};
use std::sync::LazyLock;
use tidegate_core::Digest;

static PAGE: Dir = include_dir!("$CARGO_MANIFEST_DIR/page");

/// It is in each file's address, so that a browser may keep the file for good.
static EDITION: LazyLock<String> =
    LazyLock::new(|| files(&PAGE).iter().map(|file| Digest::of_bytes(file.contents())).sum::<Digest>().short());

pub(crate) fn router() -> Router {
    Router::new().route("/", get(async || index())).route("/page/{edition}/{*path}", get(async |path| file(path)))
}

/// The styles that the page and the report share, and then `more`.
pub(crate) fn styles(more: &[&str]) -> String {
    ["style/theme.css", "style/parts.css", "style/charts.css"].iter().chain(more).map(|path| text(path)).collect()
}

fn text(path: &str) -> &'static str {
    PAGE.get_file(path).and_then(File::contents_utf8).unwrap_or_default()
}

fn files(folder: &'static Dir) -> Vec<&'static File<'static>> {
    folder.files().chain(folder.dirs().flat_map(files)).collect()
}

fn index() -> Response {
    // The import map cannot be a file, and the styles are inline to save their requests.
    let nonce = uuid::Uuid::new_v4().simple().to_string();
    let policy = format!(
        "default-src 'none'; script-src 'self' 'nonce-{nonce}'; style-src 'nonce-{nonce}'; font-src 'self'; \
         img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'"
    );
    // Otherwise each module would be asked for only once the one that imports it had arrived.
    let modules = files(&PAGE).into_iter().map(|file| file.path().to_string_lossy().replace('\\', "/"));
    let preloads = modules.filter(|path| path.ends_with("js"));
    let preloads: String = preloads.map(|path| format!("<link rel=\"modulepreload\" href=\"$PAGE/{path}\">")).collect();
    let styles = styles(&["vendor/uplot/uPlot.min.css", "style/shell.css", "style/graph.css"]);
    let html = text("index.html").replace("<!-- modules -->", &preloads).replace("/* styles */", &styles);
    let html = html.replace("$PAGE", &format!("./page/{}", *EDITION)).replace("$NONCE", &nonce);
    let headers = [
        (CONTENT_SECURITY_POLICY, policy.as_str()),
        (X_FRAME_OPTIONS, "DENY"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, Html(html)).into_response()
}

fn file(Path((edition, path)): Path<(String, String)>) -> Response {
    let kind = match path.rsplit('.').next() {
        Some("js" | "mjs") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("woff2") => "font/woff2",
        _ => "text/plain; charset=utf-8",
    };
    match PAGE.get_file(&path).filter(|_| edition == *EDITION) {
        Some(file) => {
            ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "private, max-age=31536000, immutable")], file.contents())
                .into_response()
        }
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
