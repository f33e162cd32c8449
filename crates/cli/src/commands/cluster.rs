//! `cluster scheduler` and `cluster executor`.

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Subcommand;
use serde_json::json;
use tidegate_cluster::executor::{self, Event, HEARTBEAT, Settings};
use tidegate_cluster::scheduler;
use tidegate_core::{Duration, Size};
use tidegate_project::{Endpoint, Problem};

use crate::arguments::Global;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, Message};
use crate::workspace::interruptible;

#[derive(Subcommand)]
pub enum Cluster {
    /// Start the scheduler, which `engine: ballista://HOST:PORT` names
    Scheduler {
        /// The address to listen on. Nothing is authenticated, so give any but loopback only on a private network
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
        host: IpAddr,
        /// The port to listen on; 0 picks a free one
        #[arg(long, default_value_t = 50050)]
        port: u16,
        /// How long an executor may be silent before its tasks go to others
        #[arg(long, value_name = "DURATION", default_value = "30s")]
        patience: Duration,
    },
    /// Start an executor, which does the scheduler's tasks
    Executor {
        /// Where the scheduler listens
        #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:50050")]
        scheduler: Endpoint,
        /// The address to listen on. Nothing is authenticated, so give any but loopback only on a private network
        #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1")]
        host: IpAddr,
        /// The name by which others reach it. By default, the address that it listens on or connects from
        #[arg(long, value_name = "HOST")]
        advertise: Option<String>,
        /// The port from which clients and other executors fetch its results; 0 picks a free one
        #[arg(long, default_value_t = 0)]
        port: u16,
        /// The port on which the scheduler sends it tasks; 0 picks a free one
        #[arg(long, value_name = "PORT", default_value_t = 0)]
        task_port: u16,
        /// How many parts it works on at once. By default one for each core, if its memory can feed so many
        #[arg(long, value_name = "COUNT")]
        slots: Option<NonZeroUsize>,
        /// Its bound on memory, such as 8GB. By default three fifths of the machine's or the container's
        #[arg(long, value_name = "SIZE")]
        memory: Option<Size>,
        /// A folder on a disk, for shuffled and spilled rows. By default the system's temporary folder
        #[arg(long, value_name = "DIR")]
        scratch: Option<PathBuf>,
    },
}

pub fn run(global: &Global, command: &Cluster) -> Result {
    let (Cluster::Scheduler { host, .. } | Cluster::Executor { host, .. }) = command;
    if !host.is_loopback() {
        Message::notice(format!("whoever can reach {host} can read and write all that the executors can"))
            .hints(["the cluster has no authentication or encryption, so keep it on a private network".to_owned()])
            .say();
    }
    let json = global.json;
    let outcome = match command {
        Cluster::Scheduler { port, patience, .. } => {
            let (seconds, least) = (std::time::Duration::from(*patience).as_secs(), 2 * HEARTBEAT);
            if seconds < least {
                return Err(Problem::new(format!("`--patience` must be at least {least}s")).into());
            }
            let (address, cancel) = (SocketAddr::new(*host, *port), interruptible());
            let listener = TcpListener::bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
            let (address, listener) =
                listener.map_err(|error| Problem::new(format!("cannot listen on {address}: {error}")))?;
            let url = format!("ballista://{address}");
            output::either(json, &json!({"url": url}), |_| format!("listening on {url}"));
            scheduler::serve(listener, seconds, &cancel)
        }
        Cluster::Executor { scheduler, advertise, port, task_port, slots, memory, scratch, .. } => {
            let settings = Settings {
                scheduler: scheduler.clone(),
                host: *host,
                advertise: advertise.clone(),
                ports: [*port, *task_port],
                slots: *slots,
                memory: *memory,
                scratch: scratch.as_ref().map_or_else(std::env::temp_dir, |typed| global.path(typed)),
            };
            executor::serve(settings, move |event| tell(json, event))
        }
    };
    outcome.map_err(|error| Failure::system(error.to_string()))?;
    Ok(Exit::Fine)
}

fn tell(json: bool, event: Event) {
    match event {
        Event::Joined { ports: [port, task_port], slots, memory } => {
            let facts = json!({"port": port, "task_port": task_port, "slots": slots, "memory": memory.0});
            output::either(json, &facts, |_| {
                format!("joined, on ports {port} and {task_port}; slots: {slots}, memory: {memory}")
            });
        }
        Event::Task { asset, stage, outcome, took } => {
            let seconds = took.as_secs_f64();
            let facts = json!({"asset": asset, "stage": stage, "outcome": outcome, "seconds": seconds});
            output::either(json, &facts, |_| {
                format!("{asset}: a task of stage {stage}, {outcome} after {seconds:.2}s")
            });
        }
    }
}
