//! Reads a table once for many slices, where each slice's own scan would decode much that belongs to the others.
//!
//! Invariant: a slice is handed every row that could pass its scan's filters, in the order of the files. The query
//! still applies those filters. Whatever fails here is left for each slice to read, and to report, for itself.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::{BatchCoalescer, cast, take_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator, ident, lit};
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::{Cancel, Column, Instant};
use tidegate_project::sql::TableName;

use crate::formula::Compiled;
use crate::reach;
use crate::session::Session;
use crate::table::{Hand, Hands, Stored};

/// About how much is read ahead at a time, given room. If it turns out to be twice this, the attempt is given up.
const WAVE_BYTES: usize = 256 << 20;
/// Fewer slices than this gain too little.
const FEWEST: usize = 3;

/// A table that the query scans once, for the rows whose time lies between limits that follow from the slice.
struct Sliced<'a> {
    table: &'a Stored,
    columns: Vec<Column>,
    time: Expr,
    from: (Operator, Expr),
    to: (Operator, Expr),
}

/// Batches, and the rows of each that are a slice's.
type Share = Vec<(RecordBatch, UInt32Array)>;

/// Reads for the first of the slices, and tells how many of them to run before asking again. `most` is how
/// many there were at first, among which a table's rows are taken to be spread evenly.
pub(crate) fn read(
    session: &Arc<Session>,
    plan: &LogicalPlan,
    slices: &[Range<Instant>],
    most: usize,
    cancel: &Cancel,
) -> (usize, BTreeMap<Instant, Hands>) {
    let scans = reach::scans(plan);
    let tables = scans.iter().filter_map(|scan| Stored::of(&scan.source));
    let is_once = |name: &TableName| tables.clone().filter(|table| table.name == *name).count() == 1;
    let sliced: Vec<Sliced> = (scans.iter())
        .filter_map(|scan| Sliced::new(plan, Stored::of(&scan.source)?, &scan.filters))
        .filter(|sliced| is_once(&sliced.table.name))
        .collect();
    let bytes: u64 = sliced.iter().map(Sliced::bytes).sum();
    let wave_bytes = WAVE_BYTES.min(session.memory.allowance() / 4);
    let wave = slices.len().min(most.div_ceil((bytes as usize).div_ceil(wave_bytes).max(1)));
    let mut hands = BTreeMap::<Instant, Hands>::new();
    if wave < FEWEST {
        return (slices.len(), hands);
    }
    let held = Arc::new(Mutex::new(session.memory.nothing()));
    let hold = |bytes: usize| {
        let mut room = held.lock();
        room.bytes() + bytes <= 2 * wave_bytes && room.try_grow(bytes)
    };
    // One scan across a gap would read the gap too.
    for run in slices[..wave].chunk_by(|a, b| a.end == b.start).filter(|run| run.len() >= FEWEST) {
        for sliced in &sliced {
            for (slice, share) in run.iter().zip(sliced.deal(session, run, &hold, cancel).into_iter().flatten()) {
                let hand = Hand {
                    columns: sliced.columns.clone(),
                    rows: Box::new(move || gather(&share)),
                    _room: held.clone(),
                };
                hands.entry(slice.start).or_default().0.insert(sliced.table.name.clone(), hand);
            }
        }
    }
    (wave, hands)
}

fn gather(share: &Share) -> datafusion::common::Result<Vec<RecordBatch>> {
    let Some((first, _)) = share.first() else { return Ok(vec![]) };
    let mut batches =
        BatchCoalescer::new(first.schema(), share.iter().map(|(_, rows)| rows.len()).sum::<usize>().min(1 << 15))
            .with_biggest_coalesce_batch_size(Some(1 << 12));
    for (batch, rows) in share {
        let (start, end) = (rows.value(0) as usize, rows.value(rows.len() - 1) as usize + 1);
        let is_stretch = end - start == rows.len();
        batches.push_batch(if is_stretch {
            batch.slice(start, rows.len())
        } else {
            take_record_batch(batch, rows)?
        })?;
    }
    batches.finish_buffered_batch()?;
    Ok(std::iter::from_fn(|| batches.next_completed_batch()).collect())
}

impl<'a> Sliced<'a> {
    fn new(plan: &LogicalPlan, table: &'a Stored, filters: &[Expr]) -> Option<Self> {
        reach::comparisons(filters).into_iter().find_map(|(time, limits)| {
            let side = |kinds: [Operator; 3]| limits.iter().find(|(op, _)| kinds.contains(op)).cloned();
            let from = side([Operator::Gt, Operator::GtEq, Operator::Eq])?;
            let to = side([Operator::Lt, Operator::LtEq, Operator::Eq])?;
            Some(Self { table, columns: reach::columns(plan, &table.name), time, from, to })
        })
    }

    /// A guess at the size in memory of these columns of the whole table.
    fn bytes(&self) -> u64 {
        let width: usize = self.columns.iter().map(|column| column.kind.arrow().primitive_width().unwrap_or(24)).sum();
        self.table.rows() * (width + size_of::<u32>()) as u64
    }

    /// Each slice's share of the table.
    fn deal(
        &self,
        session: &Arc<Session>,
        slices: &[Range<Instant>],
        hold: &(dyn Fn(usize) -> bool + Sync),
        cancel: &Cancel,
    ) -> Option<Vec<Share>> {
        let (time, edges) = (Compiled::new(session, self.time.clone(), &self.columns).ok()?, reach::edges(slices)?);
        let limits = |(_, limit): &(Operator, Expr)| reach::limit(session, limit.clone())?.raw(&edges).ok();
        let (from, to) = (limits(&self.from)?, limits(&self.to)?);
        let kind = Some(from.data_type()).filter(|kind| matches!(kind, DataType::Timestamp(..) | DataType::Date32))?;
        let ticks = |times: &ArrayRef| {
            let ticks = cast(times, &DataType::Int64).ok().filter(|_| times.data_type() == kind)?;
            Some(ticks.as_primitive::<Int64Type>().clone())
        };
        let inclusive = |limits: &ArrayRef, step: i64| {
            let limits: Option<Vec<i64>> = ticks(limits)?.iter().map(|limit| limit?.checked_add(step)).collect();
            limits.filter(|limits| limits.is_sorted())
        };
        let firsts = inclusive(&from, (self.from.0 == Operator::Gt).into())?;
        let lasts = inclusive(&to, -i64::from(self.to.0 == Operator::Lt))?;
        let edge = |limits: &ArrayRef, place: usize| ScalarValue::try_from_array(limits, place).ok().map(lit);
        let within_any = self.time.clone().between(edge(&from, 0)?, edge(&to, slices.len() - 1)?);

        let read = |part| {
            let names = self.columns.iter().map(|column| ident(&column.name));
            let scan = LogicalPlanBuilder::scan("part", part, None)
                .and_then(|scan| scan.filter(within_any.clone())?.project(names)?.build());
            let mut shares = vec![Share::new(); slices.len()];
            for batch in session.execute(session.serial.clone(), &scan.ok()?, cancel).ok()? {
                let (batch, mut rows) = (batch.ok()?, vec![Vec::new(); slices.len()]);
                // The slices of one time are those of the next, as long as that lies in `steady`.
                let (mut owners, mut steady) = (0..0, 0..0);
                for (row, tick) in ticks(&time.raw(&batch).ok()?)?.values().iter().enumerate() {
                    if !steady.contains(tick) {
                        owners =
                            lasts.partition_point(|last| last < tick)..firsts.partition_point(|first| first <= tick);
                        let next = [lasts.get(owners.start), firsts.get(owners.end)].into_iter().flatten().min();
                        steady = *tick..*next.unwrap_or(tick);
                    }
                    owners.clone().for_each(|slice| rows[slice].push(row as u32));
                }
                let bytes =
                    batch.get_array_memory_size() + rows.iter().map(|rows| size_of_val(&rows[..])).sum::<usize>();
                if !hold(bytes) {
                    return None;
                }
                for (share, mut rows) in shares.iter_mut().zip(rows).filter(|(_, rows)| !rows.is_empty()) {
                    rows.shrink_to_fit();
                    share.push((batch.clone(), rows.into()));
                }
            }
            Some(shares)
        };
        let parts: Vec<Vec<Share>> =
            self.table.parts(2 * rayon::current_num_threads()).into_par_iter().map(read).collect::<Option<_>>()?;
        let mut shares = vec![Share::new(); slices.len()];
        for part in parts {
            shares.iter_mut().zip(part).for_each(|(share, more)| share.extend(more));
        }
        Some(shares)
    }
}
