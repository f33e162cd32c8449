//! Python assets: reads them without starting Python, and runs them in warm worker processes.
//!
//! Invariant: a worker runs the sources that a [`Script`] holds and hashed, never the files on disk.

mod context;
mod header;
mod libraries;
mod modules;
mod pool;
mod process;
mod script;
mod syntax;
mod workers;

pub use context::Context;
pub use header::header;
pub use libraries::Libraries;
pub use script::{Script, ScriptError};
pub use workers::{Error, Frame, Input, Rows, Workers};
