//! Pushed rows join a load as deliveries of their own, so the entry that publishes them records them as consumed.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use tidegate_sources::{Batches, Input};

use super::load::Load;
use super::plan::Plan;
use super::reading::Reading;
use crate::Result;
use crate::gate::Batch;
use crate::job::Job;
use crate::online::{is_pushed, take_waiting};

impl Plan {
    pub(super) fn take_pushes(&mut self, job: &Job) -> Result<()> {
        for (segment, batches) in take_waiting(job.runner, job.asset)? {
            let (name, batches): (_, Vec<RecordBatch>) = (segment.name(), batches);
            let is_known = self.ledger.deliveries.contains_key(&name);
            let open = move || Ok(Box::new(batches.clone().into_iter().map(Ok)) as Batches);
            self.read(job, Input::Stream { name, open: Box::new(open) }, is_known);
            if let Some(Reading { delivery, .. }) = self.readings.last_mut() {
                (delivery.arrived_as, delivery.rows) = (Some(segment.rank()), segment.rows);
            }
        }
        Ok(())
    }
}

impl Reading {
    /// Whether `schema` and `drift` judge it. Pushed rows were held to the table's columns as they came.
    pub(super) fn is_news(&self) -> bool {
        !self.is_known && !is_pushed(&self.delivery)
    }
}

impl Load<'_> {
    /// The deliveries of pushed rows.
    pub(super) fn pushed(&self) -> BTreeSet<u32> {
        let deliveries = self.readings.iter().map(|(reading, _)| &reading.delivery);
        deliveries.filter(|delivery| is_pushed(delivery)).map(|delivery| delivery.id).collect()
    }

    /// Takes them out of a batch's aggregates: whatever happened to be pushed between two runs is no whole.
    pub(super) fn sparing_pushes(&self) -> impl Fn(&mut Batch) + use<> {
        let pushed = self.pushed();
        move |batch| {
            let lots = batch.lots.iter().filter(|lot| lot.delivery.is_some_and(|id| pushed.contains(&id)));
            batch.unmeasured = lots.copied().collect();
        }
    }

    /// They may share a partition, and so a batch, with rows from files.
    pub(super) fn keep_pushes_out_of_drift(&mut self) {
        let pushed = self.pushed();
        let tallies = self.gathered.tallies.iter_mut();
        for (_, tally) in tallies.filter(|(lot, _)| lot.delivery.is_some_and(|id| pushed.contains(&id))) {
            self.inspector.forget_profile(tally);
        }
    }
}
