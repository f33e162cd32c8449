//! An asset's `upsert`, put in the store's terms and applied to a source.

use arrow::array::RecordBatch;
use tidegate_core::Column;
use tidegate_project::{Keep, Upsert};
use tidegate_store::upsert::{Incoming, Rule, merge, origin, with_origin};
use tidegate_store::{Build, Holding, Ledger, Lot, Piece, Stage};

use crate::intake::count_dropped;
use crate::job::{Condition, Job, need_all};
use crate::{Error, Result};

/// The stored pieces after the upsert, and the new ones.
pub(super) fn apply(
    job: &Job,
    stage: &Stage,
    upsert: &Upsert,
    ledger: &Ledger,
    kept: Vec<Piece>,
    mut new: Vec<Piece>,
    report: &mut Build,
) -> Result<(Vec<Piece>, Vec<Piece>)> {
    // From here on each row says where it came from, so pieces need not.
    for segment in new.iter_mut().map(|piece| &mut piece.segment) {
        (segment.position, segment.lot) =
            (origin(segment.lot.delivery.unwrap_or(0), segment.position).cast_unsigned(), Lot::default());
    }
    let (rows, mut new): (Vec<Piece>, Vec<Piece>) = new.into_iter().partition(|piece| piece.holds == Holding::Table);
    let (contested, mut kept): (Vec<Piece>, Vec<Piece>) =
        kept.into_iter().partition(|piece| matches!(piece.holds, Holding::Table | Holding::Deleted));
    let (rule, deletes) = upsert_rule(job, upsert, &ledger.columns, ledger.ranks())?;
    let deletes = |batch: &RecordBatch| deletes.as_ref().map(|deletes| deletes.evaluate(batch)).transpose();
    let incoming = Incoming::new(&rule, rows, &job.holder, deletes)?;
    count_dropped(report, "deleted", incoming.deleted()?);
    let merged = merge(stage, &rule, &with_origin(&ledger.columns), incoming, contested, deletes)?;
    count_dropped(report, "superseded", merged.superseded);
    kept.extend(merged.kept);
    new.extend(merged.new);
    Ok((kept, new))
}

pub(crate) fn upsert_rule(
    job: &Job,
    upsert: &Upsert,
    columns: &[Column],
    ranks: Vec<u32>,
) -> Result<(Rule, Option<Condition>)> {
    let names = |names, setting| {
        Ok::<_, Error>(
            need_all(columns, names, setting, &job.asset.name)?.into_iter().map(|column| column.name).collect(),
        )
    };
    let rule = Rule {
        key: names(&upsert.key, "key")?,
        order_by: names(&upsert.order_by, "order_by")?,
        keep_first: upsert.keep == Keep::First,
        ranks,
    };
    Ok((rule, upsert.delete_when.as_ref().map(|sql| job.condition(sql, columns, job.bindings)).transpose()?))
}
