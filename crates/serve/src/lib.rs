//! The routes of `tidegate serve`: Feast's feature server, `/predict`, and what operators look at.
//!
//! Invariant: a request is answered from one [`edition::Edition`], which is replaced whole and off the request's path.
//! Only a small lookup in the embedded store runs on the threads that serve connections; all else may block, and does
//! so elsewhere.

mod digits;
mod edition;
mod failure;
mod lookup;
mod metrics;
mod predict;
mod push;
mod request;
mod routes;
mod service;

pub use edition::Host;
pub use routes::router;
pub use service::Service;
