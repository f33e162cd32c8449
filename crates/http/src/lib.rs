//! What `tidegate serve` and `tidegate ui` share: binding, the guard, the limits and a clean stop.
//!
//! A command binds a [`Server`], prints its [`Server::url`] and hands it an axum `Router`. Handlers see only requests
//! that have passed the guard and arrived whole, and every error leaves as JSON.

mod exchange;
mod guard;
pub mod limits;
mod listen;
mod refusal;
mod server;

pub use listen::{Listen, ListenError};
pub use refusal::{Refusal, json};
pub use server::Server;
