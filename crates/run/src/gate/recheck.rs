//! Holds rows that are already published to the checks that they have not faced.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use tidegate_core::Digest;
use tidegate_project::{Check, Test};
use tidegate_store::{Holding, Ledger, Lot, Piece};

use super::{Batch, Gate, Inspector};
use crate::intake::Gathered;
use crate::{Error, Result};

impl Gate<'_> {
    /// Applies the checks that are new or changed to rows that are already published, batch by batch.
    pub fn recheck(&mut self, pieces: &[Piece], ledger: &Ledger) -> Result<()> {
        let job = self.job;
        let is_due = |check: &&Check| is_per_batch(check) && !ledger.notes.proven.contains(&job.proof(check));
        let inspector =
            Inspector::of(job, self.columns, self.private, job.asset.contract.checks.iter().filter(is_due).collect());
        let (table, dropped): (Vec<Piece>, Vec<Piece>) = pieces
            .iter()
            .filter(|piece| matches!(piece.holds, Holding::Table | Holding::Dropped))
            .cloned()
            .partition(|piece| piece.holds == Holding::Table);
        if inspector.checks.is_empty() {
            return Ok(());
        }
        let mut gathered = inspector.inspect_stored(table, &dropped)?;
        let names: BTreeMap<u32, &String> =
            ledger.deliveries.iter().map(|(name, delivery)| (delivery.id, name)).collect();
        let label = |lot: &Lot| match (
            lot.partition.zip(ledger.notes.partitions.as_ref()),
            lot.delivery.and_then(|id| names.get(&id)),
        ) {
            (Some((start, (_, calendar))), _) => calendar.label(start),
            (_, Some(name)) => (*name).clone(),
            _ => job.asset.name.clone(),
        };
        let mut batches: BTreeMap<String, Vec<Lot>> = BTreeMap::new();
        gathered.tallies.keys().for_each(|lot| batches.entry(label(lot)).or_default().push(*lot));
        if batches.is_empty() {
            batches.insert(job.asset.name.clone(), vec![Lot::default()]);
        }
        let fingerprints: BTreeMap<Lot, Digest> = gathered
            .pieces
            .iter()
            .filter(|piece| piece.holds == Holding::Table)
            .fold(BTreeMap::new(), |mut sums, piece| {
                let sum = sums.entry(piece.segment.lot).or_default();
                *sum = *sum + piece.segment.sum;
                sums
            });
        let batch = |(label, lots): (String, Vec<Lot>)| {
            let fingerprint = Some(lots.iter().filter_map(|lot| fingerprints.get(lot)).copied().sum());
            Batch { label, lots, fingerprint, shaped: true, measured: true, ..Batch::default() }
        };
        let parts = std::mem::take(&mut self.parts);
        self.judge(&inspector, batches.into_iter().map(batch).collect(), &mut gathered)?;
        self.parts = parts;
        Ok(())
    }
}

impl Inspector<'_> {
    /// Tallies rows that are already stored, as if they had just arrived.
    pub fn inspect_stored(&self, table: Vec<Piece>, dropped: &[Piece]) -> Result<Gathered> {
        let gathered = parking_lot::Mutex::new(Gathered::default());
        let inspect = |piece: &Piece, batch: RecordBatch| {
            let (mut tally, segment) = (self.tally(), piece.segment);
            self.job.cancel.check()?;
            tally.rows_in = batch.num_rows() as u64;
            let rejected = self.inspect(&batch, segment.lot, segment.position, &mut tally)?;
            tally.hold(&self.job.holder)?;
            gathered.lock().note(segment.lot, tally);
            let hold = |rows| {
                self.job.holder.hold(Piece::hashed(Holding::Rejected, segment.lot, segment.position, vec![rows]))
            };
            Ok::<_, Error>(rejected.map(hold).transpose()?)
        };
        let rejected = self.job.store.scan(&table, self.columns, inspect)?;
        let mut gathered = gathered.into_inner();
        gathered.pieces.extend(rejected.into_iter().flatten().flatten());
        for piece in dropped {
            let mut tally = self.tally();
            tally.rows_in = piece.segment.rows;
            gathered.note(piece.segment.lot, tally);
        }
        gathered.pieces.extend(table);
        Ok(gathered)
    }
}

/// Whether stored rows face the check batch by batch, and not as a table.
pub(crate) fn is_per_batch(check: &Check) -> bool {
    match check.test {
        Test::Type(..) | Test::Key(_) | Test::Unique(_) | Test::References { .. } | Test::FreshWithin(..) => false,
        Test::Measure { whole_table, .. } => !whole_table,
        _ => true,
    }
}
