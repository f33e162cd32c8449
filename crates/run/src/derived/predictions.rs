//! A table with the champion's prediction beside each of its rows.

use std::collections::BTreeSet;

use tidegate_project::Predictions;
use tidegate_store::{Build, Holding};

use crate::Result;
use crate::job::Job;
use crate::model::{PREDICTION, Version};

pub(crate) fn build(job: &Job, Predictions { model, from }: &Predictions) -> Result<Build> {
    let (table, champion) = (job.store.ledger(&from.value)?, Version::load(job.store, &model.value, None)?);
    if table.columns.iter().any(|column| column.name == PREDICTION) {
        let message = format!("`{}` already has a column `{PREDICTION}`", from.value);
        return Err(job
            .asset
            .problem(from.line, message)
            .hint("rename it in a step between the two".to_owned())
            .into());
    }
    let rows = job.store.read(&table.pieces(&[Holding::Table]), &table.columns)?;
    let (columns, batches) = champion.beside(job, &table.columns, rows, &from.value)?;
    let mut ledger = (*job.ledger()?).clone();
    let origin = |name: &String| (if name == PREDICTION { &model.value } else { &from.value }.clone(), name.clone());
    ledger.notes.lineage =
        columns.iter().map(|column| (column.name.clone(), BTreeSet::from([origin(&column.name)]))).collect();
    ledger.columns = super::declared(job, &columns)?;
    let (drops, mut report) = (job.drop_rules(&job.asset.loading.drop, &ledger.columns, job.bindings)?, job.report());
    report.inputs.insert(model.value.clone(), champion.number);
    super::whole(job, ledger, &job.stage(), drops, Box::new(batches.into_iter().map(Ok)), job.wanted.clone(), report)
}
