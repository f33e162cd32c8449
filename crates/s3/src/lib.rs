//! Addresses on S3, and a client for them that blocks.
//!
//! Invariant: nothing is started or reached until a bucket is opened, and no error holds a credential.

mod address;
mod bucket;
mod settings;
mod wire;

use std::sync::LazyLock;

pub use address::{Address, Location};
pub use bucket::{Bucket, Listing, Object};
pub use settings::server;

/// Does work that mostly waits for replies on more threads than the machine has cores.
pub fn widely<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    static POOL: LazyLock<Option<rayon::ThreadPool>> =
        LazyLock::new(|| rayon::ThreadPoolBuilder::new().num_threads(16).build().ok());
    match &*POOL {
        Some(pool) => pool.install(work),
        None => work(),
    }
}
