//! Hands a job to the scheduler, waits for it, and fetches what it gives. Ballista's own client cannot cancel a job.
//!
//! Invariant: however the wait ends, the job is stopped and the executors are told to delete its files.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ballista_core::client::BallistaClient;
use ballista_core::extension::SessionConfigHelperExt;
use ballista_core::serde::protobuf::execute_query_params::Query;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobStatusParams, PartitionLocation,
    execute_query_result, job_status,
};
use ballista_core::utils::{GrpcClientConfig, create_grpc_client_connection};
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;
use tidegate_core::Cancel;
use tidegate_project::Endpoint;
use tidegate_run::engine::Batches;
use tidegate_run::{Error, Result};
use tokio::runtime::Runtime;
use tonic::transport::Channel;

use crate::MESSAGE_BYTES;
use crate::failure::{cause, unseal};
use crate::stages::Job;

const CONNECT_SECONDS: u64 = 5;
/// Less than the time that a command is given after Ctrl-C.
const PARTING: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Client {
    scheduler: Endpoint,
    runtime: OnceLock<std::io::Result<Arc<Runtime>>>,
}

/// A job that the scheduler has accepted.
struct Accepted {
    id: String,
    scheduler: SchedulerGrpcClient<Channel>,
    runtime: Arc<Runtime>,
    cancel: Cancel,
    has_ended: bool,
}

impl Client {
    pub fn new(scheduler: Endpoint) -> Self {
        Self { scheduler, runtime: OnceLock::new() }
    }

    /// Each part of the result, which is fetched when it is first read.
    pub fn run(&self, job: Job, config: &SessionConfig, cancel: &Cancel) -> Result<Vec<Batches>> {
        let runtime = self.runtime.get_or_init(|| crate::runtime().map(Arc::new)).as_ref().map_err(Error::compute)?;
        let mut scheduler = runtime.block_on(unless(cancel, self.connect()))?;
        let id = runtime.block_on(unless(cancel, self.submit(&mut scheduler, job.plan, config)))?;
        let mut accepted =
            Accepted { id, scheduler, runtime: runtime.clone(), cancel: cancel.clone(), has_ended: false };
        let mut parts = vec![Vec::new(); job.parts];
        for place in runtime.block_on(unless(cancel, self.wait(&mut accepted)))? {
            let part = place.partition_id.as_ref().and_then(|id| parts.get_mut(id.partition_id as usize));
            part.ok_or_else(|| Error::cluster("the cluster gave a part that was not asked for"))?.push(place);
        }
        let accepted = Arc::new(accepted);
        let part = |places: Vec<PartitionLocation>| {
            let accepted = accepted.clone();
            Box::new(places.into_iter().flat_map(move |place| {
                match accepted.runtime.block_on(unless(&accepted.cancel, fetch(place))) {
                    Ok(batches) => batches.into_iter().map(Ok).collect(),
                    Err(error) => vec![Err(error)],
                }
            })) as Batches
        };
        Ok(parts.into_iter().map(part).collect())
    }

    async fn connect(&self) -> Result<SchedulerGrpcClient<Channel>> {
        let config = GrpcClientConfig { connect_timeout_seconds: CONNECT_SECONDS, ..GrpcClientConfig::default() };
        let channel = create_grpc_client_connection(format!("http://{}", self.scheduler), &config).await;
        let channel = channel.map_err(|error| {
            Error::cluster(format!(
                "cannot reach the scheduler at {}: {}; `tidegate cluster scheduler` starts one",
                self.scheduler,
                cause(&error)
            ))
        })?;
        Ok(SchedulerGrpcClient::new(channel).max_decoding_message_size(MESSAGE_BYTES as usize))
    }

    async fn submit(
        &self,
        scheduler: &mut SchedulerGrpcClient<Channel>,
        plan: Vec<u8>,
        config: &SessionConfig,
    ) -> Result<String> {
        let mut request = tonic::Request::new(ExecuteQueryParams {
            query: Some(Query::PhysicalPlan(plan)),
            settings: config.to_key_value_pairs(),
            session_id: "tidegate".to_owned(),
            operation_id: String::new(),
        });
        ballista_core::version::insert_version_header(request.metadata_mut());
        match scheduler.execute_query(request).await.map_err(|status| self.lost(&status))?.into_inner().result {
            Some(execute_query_result::Result::Success(job)) => Ok(job.job_id),
            _ => Err(Error::cluster(format!(
                "the scheduler at {} cannot read the job; start it with this version's `tidegate cluster scheduler`",
                self.scheduler
            ))),
        }
    }

    async fn wait(&self, job: &mut Accepted) -> Result<Vec<PartitionLocation>> {
        let started = std::time::Instant::now();
        loop {
            tokio::time::sleep((started.elapsed() / 10).clamp(Duration::from_millis(3), LONGEST_PAUSE)).await;
            let answer = job.scheduler.get_job_status(GetJobStatusParams { job_id: job.id.clone() }).await;
            let outcome = match answer.map_err(|status| self.lost(&status))?.into_inner().status.map(|job| job.status) {
                Some(Some(job_status::Status::Successful(done))) => Ok(done.partition_location),
                Some(Some(job_status::Status::Failed(failed))) => {
                    Err(unseal(&failed.error).unwrap_or_else(|| broken("the cluster gave up the job", failed.error)))
                }
                // A job is unknown for a moment after it is accepted, and for ever after a restart.
                None if started.elapsed().as_secs() > 60 => {
                    Err(Error::cluster(format!("the scheduler at {} has lost the job", self.scheduler)))
                }
                _ => continue,
            };
            job.has_ended = true;
            return outcome;
        }
    }

    fn lost(&self, status: &tonic::Status) -> Error {
        unseal(status.message()).unwrap_or_else(|| {
            let why = std::error::Error::source(status).map_or_else(|| status.message().to_owned(), cause);
            Error::cluster(format!("the scheduler at {} did not answer as one should: {why}", self.scheduler))
        })
    }
}

async fn fetch(place: PartitionLocation) -> Result<Vec<arrow::array::RecordBatch>> {
    let layout = place.layout();
    let Some((executor, id)) = place.executor_meta.zip(place.partition_id) else {
        return Err(Error::cluster("the scheduler did not say where a result is"));
    };
    let (host, port) = (&executor.host, executor.port as u16);
    let batches = async {
        let mut client = BallistaClient::try_new(host, port, MESSAGE_BYTES as usize, false, None, 1, 0, 0, 0).await?;
        Ok(client.fetch_partition(&executor.id, &id.into(), place.file_id, layout, false).await?.try_collect().await?)
    };
    batches.await.map_err(|error: ballista_core::error::BallistaError| {
        broken(&format!("cannot fetch a result from the executor at {host}:{port}"), error.to_string())
    })
}

/// Ballista's words could quote a value.
fn broken(summary: &str, why: String) -> Error {
    Error::Compute { summary: summary.to_owned(), detail: Some(format!("{summary}: {why}")) }
}

async fn unless<T>(cancel: &Cancel, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = std::pin::pin!(work);
    loop {
        cancel.check()?;
        if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(25), &mut work).await {
            return outcome;
        }
    }
}

impl Drop for Accepted {
    fn drop(&mut self) {
        let Self { id, scheduler, runtime, has_ended, .. } = self;
        // A scheduler that cannot be told deletes the files by itself, a little later.
        let part = async {
            if !*has_ended {
                scheduler.cancel_job(CancelJobParams { job_id: id.clone() }).await?;
            }
            scheduler.clean_job_data(CleanJobDataParams { job_id: id.clone(), remove_stage_ids: vec![] }).await
        };
        runtime.block_on(async { tokio::time::timeout(PARTING, part).await }).ok();
    }
}
