//! A table with the champion's prediction beside each of its rows.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use tidegate_core::schema_of;
use tidegate_project::Predictions;
use tidegate_store::{Build, Holding, Piece};

use crate::Result;
use crate::intake::Intake;
use crate::job::Job;
use crate::model::{PREDICTION, Scoring, Version};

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
    let scoring = Scoring::new(job, &champion, &table.columns, &from.value)?;
    let columns = scoring.columns();
    let mut ledger = (*job.ledger()?).clone();
    let origin = |name: &String| (if name == PREDICTION { &model.value } else { &from.value }.clone(), name.clone());
    ledger.notes.lineage =
        columns.iter().map(|column| (column.name.clone(), BTreeSet::from([origin(&column.name)]))).collect();
    ledger.columns = super::declared(job, &columns)?;
    let (drops, mut report) = (job.drop_rules(&job.asset.loading.drop, &ledger.columns, job.bindings)?, job.report());
    report.inputs.insert(model.value.clone(), champion.number);
    let make = |lot: &[Piece]| {
        let rows = job.store.read(lot, &table.columns)?;
        let beside = |(batch, predictions): (&RecordBatch, _)| {
            Ok(RecordBatch::try_new(schema_of(&columns), [batch.columns(), &[predictions]].concat())?)
        };
        rows.iter().zip(scoring.predict(&rows)?).map(beside).collect()
    };
    // A file is packed, and its cells take at least a word each once they are read.
    let size = |piece: &Piece| {
        let rows = piece.segment.rows as usize;
        (rows, (piece.bytes() as usize).max(rows * columns.len() * 8))
    };
    let take = |results: &super::Results, intake: &Intake| {
        results.take_made(intake, &table.pieces(&[Holding::Table]), size, make)
    };
    super::whole(job, ledger, &job.stage(), drops, take, job.wanted.clone(), report)
}
