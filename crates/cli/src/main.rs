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

use crate::arguments::Arguments;
use crate::failure::Exit;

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
    rayon::ThreadPoolBuilder::new().stack_size(STACK).build_global().expect("the pool is built once");
    let command = move || commands::run(&arguments).unwrap_or_else(|failure| failure.tell(arguments.global.json));
    let exit = std::thread::Builder::new().stack_size(STACK).spawn(command).ok().and_then(|thread| thread.join().ok());
    ExitCode::from(exit.unwrap_or(Exit::Failed) as u8)
}
