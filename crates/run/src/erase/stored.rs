//! The files of every version of an asset.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use tidegate_core::Column;
use tidegate_store::{DataFile, Piece, Store};

use crate::Result;

/// A file that some version of an asset has, and that is still there.
pub(super) struct Stored {
    pub path: String,
    pub file: Arc<DataFile>,
    /// The journal entry from which on its rows were there.
    pub since: u64,
    pub is_current: bool,
}

impl Stored {
    pub fn pieces(&self) -> Vec<Piece> {
        Piece::of_file(&self.path, &self.file).collect()
    }

    /// Reads the wanted ones of the columns that the file has, which need not be today's.
    pub fn scan<T: Send>(
        &self,
        store: &Store,
        is_wanted: impl Fn(&Column) -> bool,
        visit: impl Fn(RecordBatch) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let pieces = self.pieces();
        let columns: Vec<Column> = store.columns_in(&pieces)?.into_iter().filter(is_wanted).collect();
        let pieces = if columns.is_empty() { vec![] } else { pieces };
        Ok(store.scan(&pieces, &columns, |_, batch| visit(batch))?.into_iter().flatten().collect())
    }
}

/// An asset's files, and the entries during which it had others, which `gc` has since taken.
pub(super) fn stored(store: &Store, asset: &str) -> Result<(Vec<Stored>, Option<Range<u64>>)> {
    let (ledger, mut all) = (store.ledger(asset)?, BTreeMap::<String, (Arc<DataFile>, u64)>::new());
    let mut removals = BTreeMap::new();
    for entry in store.history(asset, 0)? {
        let Some(update) = entry.update else { continue };
        for (path, file) in update.change.added {
            let today = ledger.successors(&path, &file).unwrap_or_default();
            let linked_again = ledger.files.contains_key(&path).then_some((path, file));
            for (path, file) in today.into_iter().chain(linked_again) {
                all.entry(path).or_insert((file, entry.number));
            }
        }
        removals.extend(update.change.removed.into_keys().map(|path| (path, entry.number)));
    }
    let (mut files, mut collected) = (Vec::new(), None);
    for (path, (file, since)) in all {
        match store.has(&path)? {
            true => files.push(Stored { is_current: ledger.files.contains_key(&path), path, file, since }),
            false => collected = spanning(collected, since..removals.get(&path).copied().unwrap_or(u64::MAX)),
        }
    }
    Ok((files, collected))
}

pub(super) fn spanning(known: Option<Range<u64>>, more: Range<u64>) -> Option<Range<u64>> {
    Some(known.map_or(more.clone(), |known| known.start.min(more.start)..known.end.max(more.end)))
}
