//! What stands between a table and a pushed row: its `drop` rules and its row checks.

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use tidegate_core::Column;
use tidegate_core::words::counted;
use tidegate_project::Asset;
use tidegate_store::Basis;

use super::present::Present;
use crate::gate::RowChecks;
use crate::intake::{DropRule, filter, is_true};
use crate::{Error, Result, Runner};

pub(super) struct Inlet {
    asset: String,
    drops: Vec<DropRule<'static>>,
    checks: RowChecks,
}

/// Some of a batch's rows, or what has been computed from them.
#[derive(Clone)]
pub(super) struct Kept {
    pub batch: RecordBatch,
    /// The place of each in the batch that it came from.
    pub places: Vec<usize>,
}

impl Inlet {
    pub fn new(runner: &Runner, asset: &Asset, columns: &[Column]) -> Result<Self> {
        let engine = &Present { engine: runner.engine.shared(), clock: runner.store.clock() };
        let (runner, basis) = (Runner { engine, ..runner.clone() }, Basis::default());
        let bindings = runner.bindings();
        let job = runner.job(asset, &bindings, &basis, &[], 0);
        let drops = job.drop_rules(&asset.loading.drop, columns, &bindings)?;
        Ok(Self { asset: asset.name.clone(), drops, checks: RowChecks::new(&job, columns) })
    }

    /// The rows that no rule drops.
    pub fn keep(&self, mut rows: Kept) -> Result<Kept> {
        for (reason, rule) in &self.drops {
            let holds = rule(&rows.batch).map_err(|error| error.within(format_args!("the `drop` rule `{reason}`")))?;
            rows = rows.only(!&is_true(&holds))?;
        }
        Ok(rows)
    }

    pub fn check(&self, rows: &Kept) -> Result<()> {
        let Some((check, complaint, failing)) = self.checks.broken(&rows.batch)? else { return Ok(()) };
        Err(Error::wrong(format!(
            "{} failed `{check}` of `{}`, first row {}: it refuses rows that {complaint}",
            counted(failing.len() as u64, "row"),
            self.asset,
            rows.places[failing[0]] + 1
        )))
    }
}

impl Kept {
    pub fn all(batch: &RecordBatch) -> Self {
        Self { batch: batch.clone(), places: (0..batch.num_rows()).collect() }
    }

    pub fn only(self, wanted: BooleanBuffer) -> Result<Self> {
        let places = wanted.set_indices().map(|row| self.places[row]).collect();
        Ok(Self { batch: filter(&self.batch, wanted)?, places })
    }
}
