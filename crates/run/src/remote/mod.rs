//! Work that is sent to a cluster. A run describes it as a [`Flow`]; for each errand in it, an executor opens the store
//! and the asset, and calls what a local run would call, on its part of the rows.
//!
//! Invariant: an executor only reads and stages. Judging and publishing stay with the run.

pub(crate) mod checks;
mod post;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, StringArray};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidegate_core::{Column, Instant, Type, Zone, schema_of};
use tidegate_project::sql::Shelf;
use tidegate_project::{Kind, Literal, Parcel, Step, Test};
use tidegate_store::{Address, Bundle, Piece, totals};

pub use self::post::Post;
use crate::derived::{joined, taken};
use crate::engine::{Batches, Cluster, Flow};
use crate::job::Job;
use crate::{Error, Result};

/// Fewer rows than this are not worth cutting into parts.
pub(crate) const MANY_ROWS: u64 = 100_000;

/// Whose work a job is, and where its store is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Site {
    pub asset: String,
    pub zone: Zone,
    pub store: Address,
    instance: String,
    /// A file that is there for as long as the run waits for the job.
    mark: String,
}

#[derive(Serialize, Deserialize)]
struct Order {
    project: Parcel,
    variables: BTreeMap<String, Literal>,
    as_of: Instant,
    /// The last journal entry of each table that it may read, as the run has it.
    seen: BTreeMap<String, u64>,
    duty: Duty,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Duty {
    /// Gives these columns of a share of stored pieces. To a check, NaN is a missing value.
    Read {
        columns: Vec<Column>,
        for_check: bool,
    },
    Take(taken::Duty),
    Join(joined::Duty),
}

/// Hands on a batch of an errand's result.
pub type Give<'a> = &'a (dyn Fn(RecordBatch) -> Result<()> + Sync);

/// A job whose work goes to a cluster.
#[derive(Clone, Copy)]
pub(crate) struct Remote<'a> {
    pub job: &'a Job<'a>,
    cluster: &'a dyn Cluster,
}

impl<'a> Remote<'a> {
    /// None without a cluster, or for an asset that needs this machine: its files, its Python or its logs.
    pub fn of(job: &'a Job<'a>) -> Option<Self> {
        let can_go = matches!(job.asset.kind, Kind::Step(Step::Sql(_)) | Kind::TrainingSet(_))
            && job.asset.inputs().iter().all(|input| input.value.shelf != Shelf::Meta);
        job.engine.cluster().filter(|_| can_go).map(|cluster| Self { job, cluster })
    }

    /// Each part of the flow's result, or none if it has a query that cannot be cut into stages. It reads about `rows`.
    pub fn try_run(self, flow: &Flow, rows: u64) -> Result<Option<Vec<Batches>>> {
        let (job, stage) = (self.job, self.job.stage());
        let site = Site {
            asset: job.asset.name.clone(),
            zone: job.project.zone,
            store: job.store.root_address(),
            instance: job.store.instance().to_owned(),
            mark: stage.mark()?,
        };
        self.cluster.run(&site, flow, parts(rows), &job.cancel)
    }

    /// For a flow with no query, which can always be sent.
    pub fn run(self, flow: &Flow, rows: u64) -> Result<Vec<Batches>> {
        self.try_run(flow, rows)?
            .ok_or_else(|| Error::cluster("its work cannot be put in a form that the cluster reads"))
    }

    pub fn errand(self, duty: Duty, columns: Vec<Column>, inputs: Vec<Flow>) -> Result<Flow> {
        let Job { project, asset, store, bindings, .. } = self.job;
        let groups = asset.upstream().into_iter().filter_map(|name| project.assets.get(&name));
        let groups = Vec::from_iter(groups.filter(|other| matches!(other.kind, Kind::Features(_))));
        let assets = || groups.iter().chain([asset]);
        let checks = asset.contract.checks.iter().filter_map(|check| match &check.test {
            Test::Row(sql) => Some(sql),
            _ => None,
        });
        let tables = || assets().flat_map(|asset| asset.inputs()).map(|input| input.value.name);
        let upserts =
            tables().filter_map(|name| project.assets.get(&name)?.loading.upsert.as_ref()?.delete_when.as_ref());
        // A variable may hold a secret, so only those that are used travel.
        let code = assets().flat_map(|asset| asset.code()).chain(checks).chain(upserts);
        let used: BTreeSet<&String> = code.flat_map(|sql| sql.variables.keys()).collect();
        let mut variables = bindings.variables.clone();
        variables.retain(|name, _| used.contains(name));
        let order = Order {
            project: Parcel::of(project, asset)?,
            variables,
            as_of: bindings.as_of,
            seen: tables().map(|name| (name.clone(), store.head(&name).entry)).collect(),
            duty,
        };
        Ok(Flow::Errand { order: serde_json::to_string(&order).map_err(Error::compute)?, columns, inputs })
    }

    /// An errand that gives one message for each part.
    pub fn inquiry(self, duty: Duty, input: Flow) -> Result<Flow> {
        self.errand(duty, message_columns(), vec![input])
    }

    /// These columns of the pieces. None if any of them is only in this process.
    pub fn read(self, pieces: &[Piece], columns: &[Column], for_check: bool) -> Result<Option<Flow>> {
        let rows = totals(pieces).0;
        let Some(bundles) = Bundle::deal(pieces, rows.div_ceil(parts(rows) as u64)) else { return Ok(None) };
        let duty = Duty::Read { columns: columns.to_vec(), for_check };
        self.errand(duty, columns.to_vec(), vec![shares(&bundles)?]).map(Some)
    }
}

/// A shuffle writes a block from each part to each, so with this many its blocks hold about 10,000 rows.
pub(crate) fn parts(rows: u64) -> usize {
    (rows / 10_000).isqrt().clamp(1, 2048) as usize
}

/// A part for each of them, which [`received`] reads.
pub(crate) fn shares<T: Serialize>(each: impl IntoIterator<Item = T>) -> Result<Flow> {
    Ok(Flow::Shares(each.into_iter().map(|share| message(&share)).collect::<Result<_>>()?))
}

fn message_columns() -> Vec<Column> {
    vec![Column::new("message", Type::Text)]
}

pub(crate) fn message(value: &impl Serialize) -> Result<RecordBatch> {
    let text = StringArray::from(vec![serde_json::to_string(value).map_err(Error::compute)?]);
    Ok(RecordBatch::try_new(schema_of(&message_columns()), vec![Arc::new(text)])?)
}

/// The one message of a part. None or two would mean that rows are missing or doubled.
pub(crate) fn received<T: DeserializeOwned>(part: Batches) -> Result<T> {
    let batches = part.collect::<Result<Vec<_>>>()?;
    let texts = batches.iter().flat_map(RecordBatch::columns).filter_map(|column| column.as_string_opt::<i32>());
    match Vec::from_iter(texts.flatten().flatten())[..] {
        [text] => serde_json::from_str(text).map_err(Error::compute),
        _ => Err(Error::cluster("the cluster lost or repeated a part of the work")),
    }
}
