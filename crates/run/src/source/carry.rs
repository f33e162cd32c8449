//! Rows that cannot be read again, because their file is gone or overwritten, are carried over when a source is
//! rebuilt. They go through the intake like any others, so today's `drop` and checks apply to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::{Int64Type, Schema};
use tidegate_core::settings::Reading;
use tidegate_core::{Column, schema_of};
use tidegate_store::upsert::{origin, split_origin, with_origin};
use tidegate_store::{Ledger, Lot, ORIGIN, select};

use crate::intake::{Intake, numbered};
use crate::publish::KEPT;
use crate::{Error, Result};

/// What a column is called now, given the `aliases`.
pub(super) fn renamed<'a>(reading: &'a Reading, name: &'a String) -> &'a String {
    reading.columns.iter().find(|column| column.aliases.contains(name)).map_or(name, |column| &column.name)
}

/// `carried` has, for each delivery, the row numbers to carry.
pub(super) fn carry(
    intake: &Intake,
    reading: &Reading,
    stored: &Ledger,
    carried: &BTreeMap<u32, std::ops::Range<u64>>,
) -> Result<()> {
    let upserts = intake.job.asset.loading.upsert.is_some();
    let old = with_origin(&stored.columns);
    let called = Arc::new(Schema::new(
        old.iter()
            .map(|column| Column::new(renamed(reading, &column.name), column.kind.clone()).field())
            .collect::<Vec<_>>(),
    ));
    let mut pieces = stored.pieces(&KEPT);
    pieces.retain(|piece| !carried.is_empty() && piece.segment.lot.delivery.is_none_or(|id| carried.contains_key(&id)));
    // A file at a time, so that row numbers can be given in order and memory stays bounded.
    for piece in pieces.chunks(1) {
        let (segment, mut batches) = (piece[0].segment, intake.job.store.read(piece, &old)?);
        if let Some(id) = segment.lot.delivery {
            let plain = batches.iter().map(|batch| select(batch, &stored.columns)).collect::<Result<_, _>>()?;
            batches = numbered(plain, &schema_of(&old), origin(id, segment.position))?;
        }
        for batch in batches {
            let mut rows: BTreeMap<Option<u32>, (u64, Vec<u32>)> = BTreeMap::new();
            let origins = batch[ORIGIN].as_primitive::<Int64Type>();
            for (row, (id, number)) in origins.values().iter().map(|origin| split_origin(*origin)).enumerate() {
                if origins.is_valid(row) && carried.get(&id).is_some_and(|numbers| numbers.contains(&number)) {
                    rows.entry((!upserts).then_some(id)).or_insert((number, Vec::new())).1.push(row as u32);
                }
            }
            let batch = RecordBatch::try_new(called.clone(), batch.columns().to_vec())?;
            let columns =
                if upserts { with_origin(intake.inspector.columns) } else { intake.inspector.columns.to_vec() };
            for (delivery, (position, rows)) in rows {
                let rows =
                    select(&take_record_batch(&batch, &UInt32Array::from(rows))?, &columns).map_err(Error::Store)?;
                intake.take(Lot { partition: None, delivery }, position, vec![rows])?;
            }
        }
    }
    Ok(())
}
