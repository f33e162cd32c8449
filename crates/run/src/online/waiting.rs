//! Which pushed rows still wait for their table. The journal alone says so: a segment is consumed once the source's
//! ledger has it as a delivery.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use tidegate_core::words::counted;
use tidegate_project::{Asset, Kind, Problem, Project};
use tidegate_store::{Delivery, Ledger, Store};

use super::log::{Log, Record, Segment};
use super::{LOCK, PUSHES, lock};
use crate::{Result, Runner};

/// Ties in an upsert go by the name that a delivery arrived under, and this sorts after any file's.
pub(super) const AFTER_FILES: char = char::MAX;
/// How a segment's name starts.
pub(super) const PUSHED: &str = "pushed rows";
/// Small pushes are joined into batches of about this many.
const PUSHES_PER_BATCH: usize = 4096;

impl Segment {
    /// As a delivery and as a batch.
    pub fn name(&self) -> String {
        format!("{PUSHED} {}-{}", self.rows.start + 1, self.rows.end)
    }

    pub fn rank(&self) -> String {
        format!("{AFTER_FILES}{:020}", self.rows.start)
    }

    fn is_consumed(&self, ledger: &Ledger) -> bool {
        ledger.deliveries.get(&self.name()).is_some_and(|delivery| delivery.held.is_empty())
    }
}

pub(crate) fn is_pushed(delivery: &Delivery) -> bool {
    delivery.arrived_as.as_ref().is_some_and(|name| name.starts_with(AFTER_FILES))
}

/// Whether the asset's rows can be revised, which is what makes it safe to push to.
pub(super) fn is_upserted(asset: &Asset) -> bool {
    matches!(asset.kind, Kind::Source(_)) && asset.loading.upsert.is_some()
}

/// Whether the instance loads its own sources, and goes on doing so.
pub(super) fn takes_pushes(project: &Project) -> bool {
    project.instance.from.is_none() && !project.instance.frozen
}

/// The number after the last pushed row that the table has had.
pub(super) fn consumed(ledger: &Ledger) -> u64 {
    ledger.deliveries.values().filter(|known| is_pushed(known)).map(|known| known.rows.end).max().unwrap_or(0)
}

/// The segments that are neither consumed nor rejected.
pub(super) fn waiting(store: &Store, source: &str, log: &Log) -> Result<Vec<Segment>> {
    lacked(store, source, log, None)
}

/// The same, as far as they are still on disk, for an earlier version of the table.
pub(super) fn lacked(store: &Store, source: &str, log: &Log, table: Option<&Ledger>) -> Result<Vec<Segment>> {
    let mut segments = log.segments()?;
    segments.retain(|segment| !log.is_empty(segment));
    if !segments.is_empty() {
        let ledger = store.ledger(source)?;
        let is_rejected = |segment: &Segment| ledger.notes.set_aside.values().any(|name| *name == segment.name());
        segments.retain(|segment| !segment.is_consumed(table.unwrap_or(&ledger)) && !is_rejected(segment));
    }
    Ok(segments)
}

/// None if no row waits. It changes nothing.
pub(crate) fn waiting_rows(runner: &Runner, asset: &Asset) -> Result<Option<u64>> {
    if !is_upserted(asset) || !takes_pushes(runner.project) {
        return Ok(None);
    }
    count(runner.store, &asset.name)
}

fn count(store: &Store, source: &str) -> Result<Option<u64>> {
    let segments = waiting(store, source, &Log::new(store, source))?;
    Ok(segments.iter().map(|segment| segment.rows.end - segment.rows.start).reduce(|sum, rows| sum + rows))
}

/// Fails if rows that were acknowledged wait for a source that an edit has taken away, or made unable to load them.
pub(crate) fn refuse_stranded(Runner { project, store, .. }: &Runner) -> Result<()> {
    let folders = store.local(PUSHES).read_dir().into_iter().flatten().flatten();
    for source in folders.filter(|_| takes_pushes(project)).flat_map(|folder| folder.file_name().into_string()) {
        if !project.assets.get(&source).is_some_and(is_upserted)
            && store.head(&source).version > 0
            && let Some(rows) = count(store, &source)?
        {
            let (rows, folder) = (counted(rows, "pushed row"), store.local(PUSHES).join(&source));
            let folder = folder.strip_prefix(&project.root).unwrap_or(&folder).display();
            let hint = project.env.redact(&format!("put it back for one run, or delete {folder} to give them up"));
            let message = format!("`{source}` has {rows} waiting, and is no longer a source with an `upsert`");
            return Err(Problem::new(message).hint(hint).into());
        }
    }
    Ok(())
}

/// Seals what has been pushed so far, and reads it.
pub(crate) fn take_waiting(runner: &Runner, asset: &Asset) -> Result<Vec<(Segment, Vec<RecordBatch>)>> {
    let log = Log::new(runner.store, &asset.name);
    if waiting_rows(runner, asset)?.is_none() {
        return Ok(vec![]);
    }
    lock(&runner.store.local(LOCK)).and_then(|_turn| log.seal())?;
    let read = |segment: Segment| {
        Ok((segment.clone(), joined(&log.read(&segment)?)?.into_iter().map(|(_, rows)| rows).collect()))
    };
    waiting(runner.store, &asset.name, &log)?.into_iter().filter(|segment| !segment.is_open).map(read).collect()
}

/// Neighbouring records of the same columns, as one.
pub(super) fn joined(records: &[Record]) -> Result<Vec<Record>> {
    let alike = records.chunk_by(|one, next| one.1.schema_ref() == next.1.schema_ref());
    let join = |records: &[Record]| {
        let (first, last) = (&records[0], &records[records.len() - 1]);
        Ok((first.0.start..last.0.end, concat_batches(first.1.schema_ref(), records.iter().map(|(_, rows)| rows))?))
    };
    alike.flat_map(|records| records.chunks(PUSHES_PER_BATCH)).map(join).collect()
}

/// Deletes the rows that the table now has. Rejected ones stay, since that decision can be taken back.
pub(super) fn delete_consumed(store: &Store, source: &str) -> Result<()> {
    let (log, mut follows_kept) = (Log::new(store, source), false);
    for segment in log.segments()?.iter().filter(|segment| !segment.is_open) {
        let is_spent = log.is_empty(segment) || segment.is_consumed(&*store.ledger(source)?);
        if is_spent {
            log.delete(segment, follows_kept)?;
        }
        follows_kept = !is_spent;
    }
    Ok(())
}
