//! What a stop leaves for the person who must decide: how each stopped batch differs from the rows before it.
//!
//! It holds values, so it is a side file, which the next gate replaces or removes.

use std::collections::BTreeSet;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tidegate_core::{Column, schema_of};
use tidegate_project::{Asset, Project};
use tidegate_store::{Attached, Holding, Ledger, Piece, Stage, Stopped, Store, totals};

use super::Gate;
use super::distribution::Distribution;
use crate::private::{Lineage, private_given};
use crate::{Error, Result};

/// Of more stopped batches than this, only the first are compared.
const BATCHES: usize = 8;
/// How many earlier batches stand for a table that has no drift baseline.
const EARLIER: usize = 28;
const SAMPLE: u64 = 20_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub batches: Vec<Compared>,
    /// The columns of the stopped rows whose values may not be shown.
    pub private: BTreeSet<String>,
    /// That of the stopped rows, which the ledger does not take from a stop.
    lineage: Lineage,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Compared {
    pub batch: String,
    /// The batch's rows, and the baseline's.
    pub rows: [u64; 2],
    pub columns: Vec<Distribution>,
}

/// Of the asset's last gate, without the values of any column that has become private since.
pub fn evidence(project: &Project, store: &Store, asset: &Asset) -> Result<Option<Evidence>> {
    let Some(bytes) = store.attachment(&*store.ledger(&asset.name)?, Attached::Evidence)? else { return Ok(None) };
    let mut evidence: Evidence = serde_json::from_slice(&bytes).map_err(Error::compute)?;
    evidence.private.extend(private_given(project, store, asset, &evidence.lineage)?);
    let columns = evidence.batches.iter_mut().flat_map(|batch| &mut batch.columns);
    columns.filter(|column| evidence.private.contains(&column.column)).for_each(|column| column.shape = None);
    Ok(Some(evidence))
}

impl Gate<'_> {
    pub fn keep_evidence(&self, stage: &Stage, ledger: &mut Ledger) -> Result<()> {
        if self.stopped.is_empty() || self.columns.is_empty() {
            ledger.attachments.remove(&Attached::Evidence);
            return Ok(());
        }
        let stored = self.job.ledger()?;
        let mut private = &(self.private | &stored.notes.private) | &self.suspects;
        // A column that nobody expected could be a private one under a new name.
        let is_known = |name: &String| {
            stored.columns.iter().any(|column| column.name == *name) || self.job.asset.contract.facts(name).is_some()
        };
        if self.job.asset.reads_outside() && !private.is_empty() && !stored.columns.is_empty() {
            private.extend(self.columns.iter().map(|column| column.name.clone()).filter(|name| !is_known(name)));
        }
        let batches = match self.compare(&stored, &private) {
            // The verdict stands without its pictures, as when the texts are too long to hold together.
            Err(Error::Compute { .. }) => vec![],
            other => other?,
        };
        let evidence = Evidence { batches, private, lineage: self.lineage.clone() };
        Ok(stage.attach(ledger, Attached::Evidence, &serde_json::to_vec(&evidence).map_err(Error::compute)?)?)
    }

    fn compare(&self, stored: &Ledger, private: &BTreeSet<String>) -> Result<Vec<Compared>> {
        // A check of the whole table stops all that the run brought.
        let is_whole = |label: &str| self.judged.iter().all(|(judged, _)| judged != label);
        let stopped: BTreeSet<&str> = self.stopped.iter().map(|stopped| stopped.batch.as_str()).collect();
        let pieces = |wanted: &dyn Fn(&str) -> bool| {
            self.judged.iter().filter(|(label, _)| wanted(label)).flat_map(|(_, pieces)| pieces.clone()).collect_vec()
        };
        let batches = self.stopped.iter().take(BATCHES).map(|Stopped { batch, .. }| {
            let is_whole = is_whole(batch);
            (batch, pieces(&|judged| is_whole || judged == batch))
        });
        let batches = batches.filter(|(_, pieces)| totals(pieces).0 > 0).collect_vec();
        if batches.is_empty() {
            return Ok(vec![]);
        }

        let mut earlier = stored.pieces(&[Holding::Table]);
        if !batches.iter().any(|(label, _)| is_whole(label)) {
            earlier.extend(pieces(&|judged| !stopped.contains(judged)));
        }
        let lots = earlier.chunk_by(|one, other| one.segment.lot == other.segment.lot).rev();
        let kept: usize = lots.take(self.watch.remembered().unwrap_or(EARLIER)).map(<[Piece]>::len).sum();
        let earlier = &earlier[earlier.len() - kept..];
        let (before, earlier_rows) = match self.sample(earlier) {
            // Rows of another type are nothing to compare with.
            Err(Error::Store(tidegate_store::Error::Misfit { .. })) => (self.sample(&[])?, 0),
            other => (other?, totals(earlier).0),
        };
        let compare = |(label, pieces): (&String, Vec<Piece>)| {
            let now = self.sample(&pieces)?;
            let column = |(place, column): (usize, &Column)| {
                Distribution::of(column, private.contains(&column.name), [now.column(place), before.column(place)])
            };
            let columns = self.columns.par_iter().enumerate().map(column).collect::<Result<_>>()?;
            Ok(Compared { batch: label.clone(), rows: [totals(&pieces).0, earlier_rows], columns })
        };
        batches.into_iter().map(compare).collect()
    }

    /// About [`SAMPLE`] rows. They are scattered, since every nth could fall in step with a pattern in the rows.
    fn sample(&self, pieces: &[Piece]) -> Result<RecordBatch> {
        let (share, cancel) = (SAMPLE as f64 / totals(pieces).0 as f64, &self.job.cancel);
        let taken = self.job.store.scan(pieces, self.columns, |_, batch| {
            cancel.check()?;
            let is_taken = |row: &u32| (f64::from(*row) * std::f64::consts::GOLDEN_RATIO).fract() < share;
            let rows = UInt32Array::from_iter_values((0..batch.num_rows() as u32).filter(is_taken));
            Ok::<_, Error>(take_record_batch(&batch, &rows)?)
        })?;
        Ok(concat_batches(&schema_of(self.columns), taken.iter().flatten())?)
    }
}
