//! Ballista's executor, with Tidegate's functions, errands and store.
//!
//! Invariant: no task starts until it has been shown that this process sees the client's very store.

use std::fmt;
use std::io;
use std::net::{IpAddr, TcpListener};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use ballista_core::JobId;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::ShuffleWritePartition;
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_endpoint};
use ballista_executor::execution_engine::{DefaultExecutionEngine, ExecutionEngine, QueryStageExecutor};
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::metrics::ExecutorMetricCollectionPolicy;
use datafusion::common::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::DefaultObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::memory::InMemory;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;
use tidegate_core::{Memory, Size, Zone};
use tidegate_project::Endpoint;
use tidegate_run::remote::{Post, Site};
use tidegate_sql::DataFusion;

use crate::codec::Codec;
use crate::failure::{of_task, seal};
use crate::{MESSAGE_BYTES, label};

/// Seconds between an executor's signs of life.
pub const HEARTBEAT: u64 = 2;

pub struct Settings {
    pub scheduler: Endpoint,
    pub host: IpAddr,
    /// The name by which others reach it, if not the address that the scheduler sees.
    pub advertise: Option<String>,
    /// For the rows that it has computed, and for the tasks that it is sent. 0 picks a free one.
    pub ports: [u16; 2],
    pub slots: Option<NonZeroUsize>,
    pub memory: Option<Size>,
    pub scratch: PathBuf,
}

/// What an executor has to tell. None of it holds a value from a table.
pub enum Event<'a> {
    Joined { ports: [u16; 2], slots: usize, memory: Size },
    Task { asset: &'a str, stage: usize, outcome: &'static str, took: Duration },
}

type Listener = Arc<dyn Fn(Event) + Send + Sync>;

/// Serves until Ctrl-C or SIGTERM, or until the scheduler has been away for a while.
pub fn serve(settings: Settings, tell: impl Fn(Event) + Send + Sync + 'static) -> io::Result<()> {
    let Settings { scheduler, host, advertise, ports, slots, memory, scratch } = settings;
    let scratch = private_folder(&scratch)
        .map_err(|error| io::Error::other(format!("cannot write in {}: {error}", scratch.display())))?;
    let (tell, memory): (Listener, _) = (Arc::new(tell), Memory::new(memory, scratch.path().join("spills")));
    let (ports, work) = (free(host, ports)?, scratch.path().join("shuffles"));
    std::fs::create_dir(&work)?;
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let slots = slots.map_or_else(|| cores.min(memory.threads()), usize::from);
    // All tasks share one pool, so that together they keep to the bound.
    let shared = DataFusion::new(Zone::UTC, &memory).state().runtime_env().clone();
    let tasks = Arc::new(Tasks { memory: memory.clone(), runtime: shared, tell: tell.clone() });
    let url = format!("http://{scheduler}");
    let config = ExecutorProcessConfig {
        bind_host: bracketed(host),
        external_host: advertise.or_else(|| (!host.is_unspecified()).then(|| bracketed(host))),
        port: ports[0],
        grpc_port: ports[1],
        scheduler_host: scheduler.host.clone(),
        scheduler_port: scheduler.port,
        vcores: slots,
        task_scheduling_policy: TaskSchedulingPolicy::PushStaged,
        work_dir: Some(work.to_string_lossy().into_owned()),
        grpc_max_decoding_message_size: MESSAGE_BYTES,
        grpc_max_encoding_message_size: MESSAGE_BYTES,
        // For what a task wrote after its job had been cleaned up.
        job_data_clean_up_interval_seconds: 3600,
        job_data_ttl_seconds: 24 * 3600,
        executor_heartbeat_interval_seconds: HEARTBEAT,
        metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
        memory_pool_size: Some(0),
        override_physical_codec: Some(Arc::new(Codec::new(&memory))),
        override_execution_engine: Some(tasks.clone()),
        override_runtime_producer: Some(Arc::new(move |config: &SessionConfig| tasks.runtime_for(config))),
        // Else it would report to whatever name the scheduler has for itself.
        override_create_grpc_client_endpoint: Some(Arc::new(move |_| {
            Ok(create_grpc_client_endpoint(url.clone(), Some(&GrpcClientConfig::default()))?)
        })),
        ..ExecutorProcessConfig::default()
    };
    let (runtime, health, parting) = (crate::runtime()?, config.health.clone(), config.health.clone());
    runtime.spawn(async move {
        while !health.is_ready() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        tell(Event::Joined { ports, slots, memory: memory.limit() });
    });
    let outcome = runtime.block_on(start_executor_process(Arc::new(config)));
    runtime.shutdown_background();
    outcome.map_err(|error| match error {
        BallistaError::GrpcConnectionError(_) => io::Error::other(format!("cannot reach the scheduler at {scheduler}")),
        other => io::Error::other(other),
    })?;
    if parting.is_ready() { Ok(()) } else { Err(io::Error::other(format!("lost the scheduler at {scheduler}"))) }
}

/// It will hold rows.
fn private_folder(within: &Path) -> io::Result<tempfile::TempDir> {
    let mut folder = tempfile::Builder::new();
    #[cfg(unix)]
    folder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    folder.prefix("tidegate-executor-").tempdir_in(within)
}

/// Ballista binds its ports itself, and would announce a 0 as it is.
fn free(host: IpAddr, ports: [u16; 2]) -> io::Result<[u16; 2]> {
    let bind = |port| {
        TcpListener::bind((host, port))
            .map_err(|error| io::Error::other(format!("cannot listen on {host}:{port}: {error}")))
    };
    let (rows, tasks) = (bind(ports[0])?, bind(ports[1])?);
    Ok([rows.local_addr()?.port(), tasks.local_addr()?.port()])
}

fn bracketed(host: IpAddr) -> String {
    if host.is_ipv6() { format!("[{host}]") } else { host.to_string() }
}

#[derive(Clone)]
struct Tasks {
    memory: Memory,
    runtime: Arc<RuntimeEnv>,
    tell: Listener,
}

struct Task {
    inner: Arc<dyn QueryStageExecutor>,
    site: Site,
    stage: usize,
    tasks: Tasks,
}

/// Tells of a task's end, even if that is by being dropped.
struct Ending<'a>(&'a Task, Instant, &'static str);

impl Tasks {
    /// A plan cannot be read without its store. An error here would be taken for a lost executor, so a job that is
    /// amiss gets an empty store, and its task says why before it reads anything.
    fn runtime_for(&self, config: &SessionConfig) -> Result<Arc<RuntimeEnv>> {
        let stores = Arc::new(DefaultObjectStoreRegistry::new());
        let runtime = RuntimeEnv { object_store_registry: stores, ..RuntimeEnv::clone(&self.runtime) };
        if let Ok(site) = label::read(config, "an executor") {
            label::register(&runtime, &site, site.store.objects().unwrap_or_else(|_| Arc::new(InMemory::new())))?;
        }
        Ok(Arc::new(runtime))
    }
}

impl ExecutionEngine for Tasks {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        parts: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        folder: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let site = label::read(config, "an executor").map_err(seal)?;
        let inner =
            DefaultExecutionEngine::new().create_query_stage_exec(job, stage, task, parts, plan, folder, config)?;
        Ok(Arc::new(Task { inner, site, stage, tasks: self.clone() }))
    }
}

impl Task {
    async fn run(&self, task: usize, context: &TaskContext) -> Result<Vec<ShuffleWritePartition>> {
        let (site, memory) = (self.site.clone(), self.tasks.memory.clone());
        let post = tokio::task::spawn_blocking(|| Post::open(site, memory)).await.map_err(io::Error::other)?;
        let post = Arc::new(post.map_err(seal)?);
        let context = TaskContext::new(
            context.task_id(),
            context.session_id(),
            context.session_config().clone().with_extension(post),
            context.scalar_functions().clone(),
            context.higher_order_functions().clone(),
            context.aggregate_functions().clone(),
            context.window_functions().clone(),
            self.tasks.runtime_for(context.session_config())?,
        );
        self.inner.execute_query_stage(task, Arc::new(context)).await.map_err(of_task)
    }
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(&self, task: usize, context: Arc<TaskContext>) -> Result<Vec<ShuffleWritePartition>> {
        let mut ending = Ending(self, Instant::now(), "cancelled");
        let outcome = self.run(task, &context).await;
        ending.2 = if outcome.is_ok() { "done" } else { "failed" };
        outcome
    }

    /// The scheduler never ends a stage whose tasks differ in their number of these, as those of a `union` may.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        Vec::new()
    }
}

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        let Self(task, started, outcome) = self;
        (task.tasks.tell)(Event::Task { asset: &task.site.asset, stage: task.stage, outcome, took: started.elapsed() });
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "stage {} of {}", self.stage, self.site.asset)
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
