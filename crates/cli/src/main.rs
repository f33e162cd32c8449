//! The `tidegate` command: arguments in, words out, and an exit status.

mod arguments;
mod commands;
mod examples;
mod failure;
mod frame;
mod listening;
mod output;
mod scheduler;
mod watch;
mod workspace;

use std::process::ExitCode;

use clap::Parser;
use tidegate_project::Env;

use crate::arguments::{Arguments, Global};
use crate::failure::Exit;
use crate::workspace::Needs;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Parsing and planning SQL recurse once for each operator in a chain.
const STACK: usize = 256 << 20;

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !tidegate_sources::is_guarded() {
            report_panic(panic);
        }
    }));
    let command = move || {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads(&arguments.global)).stack_size(STACK);
        pool.build_global().expect("the pool is built once");
        commands::run(&arguments).unwrap_or_else(|failure| failure.tell(arguments.global.json))
    };
    let exit = std::thread::Builder::new().stack_size(STACK).spawn(command).ok().and_then(|thread| thread.join().ok());
    ExitCode::from(exit.unwrap_or(Exit::Failed) as u8)
}

/// As many as `memory` can feed, or 0 for rayon's own choice. A mistake in the settings is the command's to report.
fn threads(global: &Global) -> usize {
    let memory = global.project(Needs::Settings, &Env::of_process()).map(|project| project.memory).unwrap_or_default();
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    if memory.threads() < cores { memory.threads() } else { 0 }
}
