//! What every task of a job is told: the client's version of Tidegate, and where the store is. It travels as the job's
//! name, which Ballista hands to the scheduler and to each executor before either looks at the plan's rows.

use std::sync::Arc;

use ballista_core::config::BALLISTA_JOB_NAME;
use ballista_core::extension::SessionConfigExt;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::ObjectStore;
use datafusion::prelude::SessionConfig;
use tidegate_run::remote::Site;
use tidegate_run::{Error, Result};

const VERSION: &str = concat!("tidegate ", env!("CARGO_PKG_VERSION"));

pub(crate) fn write(config: SessionConfig, site: &Site) -> Result<SessionConfig> {
    let site = serde_json::to_string(site).map_err(Error::compute)?;
    Ok(config.with_ballista_job_name(&format!("{VERSION}\n{site}")))
}

/// Another version could compute another result, so it is refused. `reader` is "the scheduler" or "an executor".
pub(crate) fn read(config: &SessionConfig, reader: &str) -> Result<Site> {
    let ballista = config.ballista_config();
    match ballista.settings().get(BALLISTA_JOB_NAME).and_then(|name| name.split_once('\n')) {
        Some((VERSION, site)) => serde_json::from_str(site).map_err(Error::compute),
        other => Err(Error::cluster(format!(
            "{reader} runs {VERSION}, but the client is {}; use one version everywhere",
            other.map_or("not Tidegate", |(version, _)| version)
        ))),
    }
}

pub(crate) fn register(
    runtime: &RuntimeEnv,
    site: &Site,
    objects: Arc<dyn ObjectStore>,
) -> datafusion::common::Result<()> {
    runtime.register_object_store(ObjectStoreUrl::parse(site.store.origin())?.as_ref(), objects);
    Ok(())
}
