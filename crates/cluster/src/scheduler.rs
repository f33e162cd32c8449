//! Ballista's scheduler, able to read Tidegate's plans. It refuses a job that could not be done rightly or at all.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, OnceLock};

use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::utils::default_session_builder;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion::object_store::memory::InMemory;
use datafusion::prelude::SessionConfig;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tidegate_core::{Cancel, Memory};
use tidegate_run::Error;

use crate::codec::Codec;
use crate::failure::seal;
use crate::{MESSAGE_BYTES, label};

type Server = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

/// Serves until it is cancelled. An executor that is silent for `patience` seconds is taken for lost.
pub fn serve(listener: TcpListener, patience: u64, cancel: &Cancel) -> io::Result<()> {
    let started = Arc::new(OnceLock::new());
    let config = Arc::new(config(listener.local_addr()?, patience, started.clone()));
    listener.set_nonblocking(true)?;
    crate::runtime()?.block_on(async {
        let cluster = BallistaCluster::new_from_config(&config).await.map_err(io::Error::other)?;
        let server: Server = create_scheduler(cluster, config).await.map_err(io::Error::other)?;
        let server = started.get_or_init(|| server).clone();
        let cancelled = async {
            while cancel.check().is_ok() {
                tokio::time::sleep(std::time::Duration::from_millis(50)).await;
            }
        };
        tokio::select! {
            outcome = start_grpc_service_with_listener(tokio::net::TcpListener::from_std(listener)?, server) => {
                outcome.map_err(io::Error::other)
            }
            () = cancelled => Ok(()),
        }
    })
}

fn config(address: SocketAddr, patience: u64, started: Arc<OnceLock<Server>>) -> SchedulerConfig {
    let admit = move |config: SessionConfig| {
        let site = label::read(&config, "the scheduler").map_err(seal)?;
        // Ballista would keep the job waiting for ever.
        if !started.get().is_some_and(Server::is_ready) {
            return Err(seal(Error::cluster("the scheduler has no executors; `tidegate cluster executor` starts one")));
        }
        let state = default_session_builder(config)?;
        // Reading a plan asks for its store, but the scheduler opens no file and so needs no keys.
        label::register(state.runtime_env(), &site, Arc::new(InMemory::new()))?;
        Ok(state)
    };
    SchedulerConfig {
        bind_host: address.ip().to_string(),
        bind_port: address.port(),
        scheduling_policy: TaskSchedulingPolicy::PushStaged,
        task_distribution: TaskDistributionPolicy::RoundRobin,
        executor_timeout_seconds: patience,
        no_executors_grace_period_seconds: patience,
        expire_dead_executor_interval_seconds: 1,
        // A plan holds the values of variables, and can be large.
        finished_job_state_clean_up_interval_seconds: 300,
        grpc_server_max_decoding_message_size: MESSAGE_BYTES,
        grpc_server_max_encoding_message_size: MESSAGE_BYTES,
        grpc_client_max_message_size: MESSAGE_BYTES,
        override_session_builder: Some(Arc::new(admit)),
        override_physical_codec: Some(Arc::new(Codec::new(&Memory::default()))),
        ..SchedulerConfig::default()
    }
}
