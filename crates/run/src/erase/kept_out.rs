//! Remembers the keys of an erased person's rows that come later, so that rows which refer to those stay out too.
//!
//! Invariant: a key that then arrives as someone else's is forgotten, so a mistake in a feed bars nobody for good.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use foldhash::HashSet;
use parking_lot::Mutex;
use tidegate_core::Column;

use super::marks::{Marked, hashes};
use crate::Result;
use crate::job::Job;

type Hashes = BTreeSet<u64>;

/// For each of a source's columns that others refer to.
#[derive(Default)]
pub(crate) struct KeptOut(BTreeMap<String, Keys>);

struct Keys {
    /// Those that the erasures themselves keep out.
    marked: HashSet<u64>,
    before: Hashes,
    /// In this load: those of an erased person, and those from before that are someone else's.
    seen: Mutex<(Hashes, Hashes)>,
}

impl KeptOut {
    pub fn new(job: &Job, erased: &Marked) -> Result<Self> {
        let mut all = Self::default();
        for link in if erased.is_empty() { vec![] } else { job.project.links() } {
            let target = Column::name_for(link.target);
            if link.parent == job.asset.name && link.child != link.parent {
                let before = job.ledger()?.notes.kept_out.get(&target).cloned().unwrap_or_default();
                let keys = Keys { marked: erased.of_column(&target).0, before, seen: Mutex::default() };
                all.0.insert(target, keys);
            }
        }
        Ok(all)
    }

    pub fn note(&self, erased: &Marked, batch: &RecordBatch) -> Result<()> {
        for (name, Keys { marked, before, seen }) in &self.0 {
            let theirs = erased.rows(batch)?;
            let array = batch.column_by_name(name).filter(|_| theirs.count_set_bits() > 0 || !before.is_empty());
            let Some(array) = array else { continue };
            let (hashes, mut seen) = (hashes(std::slice::from_ref(array))?, seen.lock());
            for (hash, is_theirs) in hashes.into_iter().zip(&theirs) {
                match is_theirs {
                    true => seen.0.extend(hash.filter(|hash| !marked.contains(hash))),
                    false => seen.1.extend(hash.filter(|hash| before.contains(hash))),
                }
            }
        }
        Ok(())
    }

    /// Brings [`tidegate_store::Notes::kept_out`] up to date.
    pub fn record(&self, notes: &mut BTreeMap<String, Hashes>) {
        for (name, Keys { before, seen, .. }) in &self.0 {
            let (theirs, others) = &*seen.lock();
            notes.insert(name.clone(), &(before - others) | theirs);
        }
        notes.retain(|_, hashes| !hashes.is_empty());
    }
}
