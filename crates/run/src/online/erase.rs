//! What erasing a person needs of the online store and of the pushes. Both work while a server runs.

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use tidegate_online::{Embedded, Place};

use super::log::Log;
use super::{EMBEDDED, LOCK, lock, place};
use crate::{Result, Runner};

/// Deletes the instance's online store from disk and from Redis, and says whether it was in use. If so,
/// [`super::Features::open`] or the next run fills it again; lookups are unavailable until then.
pub fn destroy(runner: &Runner) -> Result<bool> {
    let path = runner.store.local(LOCK);
    if !path.exists() && (runner.project.online.is_none() || runner.store.last_entry() == 0) {
        return Ok(false);
    }
    let _turn = lock(&path)?;
    Embedded(runner.store.local(EMBEDDED)).keep_only(&[])?;
    place(runner)?.keep_only(&[])?;
    Ok(true)
}

/// The same for only what is on this machine.
pub(crate) fn destroy_embedded(store: &tidegate_store::Store) -> Result<()> {
    if store.local(LOCK).exists() {
        let _turn = lock(&store.local(LOCK))?;
        Embedded(store.local(EMBEDDED)).keep_only(&[])?;
    }
    Ok(())
}

/// Rewrites a source's pushed rows that are on disk with only those for which `keep` is true, and counts the
/// others. A batch has the columns that the table had when it was pushed. Call [`destroy`] after this, not before.
pub fn filter_pushes(
    runner: &Runner,
    source: &str,
    keep: impl Fn(&RecordBatch) -> Result<BooleanArray>,
) -> Result<u64> {
    let (log, mut removed) = (Log::new(runner.store, source), 0);
    if log.segments()?.is_empty() {
        return Ok(0);
    }
    let _turn = lock(&runner.store.local(LOCK))?;
    log.seal()?;
    for segment in log.segments()?.iter().filter(|segment| !segment.is_open) {
        let (mut records, before) = (log.read(segment)?, removed);
        for (_, batch) in &mut records {
            let kept = filter_record_batch(batch, &keep(batch)?)?;
            removed += (batch.num_rows() - kept.num_rows()) as u64;
            *batch = kept;
        }
        records.retain(|(_, batch)| batch.num_rows() > 0);
        if removed > before {
            log.rewrite(segment, &records)?;
        }
    }
    Ok(removed)
}
