//! The web page: its files, the JSON that it reads, and the one-file report of a run.
//!
//! Invariant: no value of a private column leaves here. All that could quote one passes through `privacy`.

mod api;
mod error;
mod files;
mod index;
mod privacy;
mod report;
mod site;

use std::sync::Arc;

pub use error::Error;
pub use report::report;
pub use site::Site;

/// The page and its API. Whoever serves it must guard it, as `tidegate_http::Server` does.
pub fn router(site: Site) -> axum::Router {
    site.prepare();
    axum::Router::new().nest("/api", api::router(Arc::new(site))).merge(files::router())
}
