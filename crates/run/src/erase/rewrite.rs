//! Writes an asset's files again without a person, and puts them in the place of the old ones in every version.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use tidegate_overflow::in_turns;
use tidegate_profile::Baseline;
use tidegate_store::{Attached, Files, Head, Ledger, Record, Stage};

use super::derived::Verdict;
use super::search::Found;
use super::stored::Stored;
use crate::publish::{KEPT, measure};
use crate::{Error, Result, Runner};

/// For each file of a source that has been rewritten: where, and into what. Instances that shared it share those.
#[derive(Default)]
pub struct Rewritten(Mutex<BTreeMap<String, (String, Files)>>);

pub(super) struct Rewriter<'a> {
    pub runner: &'a Runner<'a>,
    pub rewritten: &'a Rewritten,
    /// The person's values that a profile might list.
    pub texts: BTreeSet<&'a str>,
}

impl Rewriter<'_> {
    /// With `current_only`, it makes a new version and leaves the past as it is.
    pub fn source(&self, source: &str, found: &Found, current_only: bool) -> Result<()> {
        let Runner { store, cancel, .. } = self.runner;
        let stage = store.stage(source, cancel);
        let rewrite = |(stored, _): &(Stored, u64)| {
            let known = self.rewritten.0.lock().get(&stored.path).cloned();
            let files = match known {
                Some((instance, files)) => stage.link(&instance, files.keys()).map(|()| files)?,
                None => {
                    rewrite(&stage, stored, |batch| Ok(found.marked.without(batch)?.unwrap_or_else(|| batch.clone())))?
                }
            };
            Ok::<_, Error>((stored.path.clone(), Some(files)))
        };
        let chosen = found.files.iter().filter(|(stored, _)| stored.is_current || !current_only);
        let fates: BTreeMap<_, _> = in_turns(chosen.collect(), rewrite)?.into_iter().collect();
        self.commit(source, &stage, &fates, !current_only)?;
        let made = fates.into_iter().filter_map(|(path, files)| Some((path, (store.instance().to_owned(), files?))));
        self.rewritten.0.lock().extend(made);
        Ok(())
    }

    /// A file that has nothing to tell its rows by is discarded.
    pub fn derived(&self, asset: &str, files: Vec<(Stored, Verdict)>) -> Result<()> {
        let stage = self.runner.store.stage(asset, &self.runner.cancel);
        let fate = |(stored, verdict): &(Stored, Verdict)| {
            let files = match verdict {
                Verdict::Holds(_, copies) => Some(rewrite(&stage, stored, |batch| copies.without(batch))?),
                Verdict::Unsure => None,
            };
            Ok::<_, Error>((stored.path.clone(), files))
        };
        self.commit(asset, &stage, &in_turns(files.iter().collect(), fate)?.into_iter().collect(), true)
    }

    fn commit(
        &self,
        asset: &str,
        stage: &Stage,
        fates: &BTreeMap<String, Option<Files>>,
        for_good: bool,
    ) -> Result<()> {
        let store = self.runner.store;
        let (before, was) = (store.ledger(asset)?, store.head(asset));
        let mut ledger = Ledger::clone(&before);
        for (path, fate) in fates {
            if ledger.files.remove(path).is_some() {
                ledger.files.extend(fate.clone().unwrap_or_default());
            }
        }
        ledger.erased.extend(fates.clone().into_iter().filter(|_| for_good));
        if !fates.is_empty() || !self.texts.is_empty() {
            ledger.attachments.remove(&Attached::Evidence);
        }
        if let Some(bytes) = store.attachment(&ledger, Attached::Baseline)? {
            let mut baseline: Baseline = serde_json::from_slice(&bytes).map_err(Error::compute)?;
            if baseline.forget(&self.texts) {
                stage.attach(
                    &mut ledger,
                    Attached::Baseline,
                    &serde_json::to_vec(&baseline).map_err(Error::compute)?,
                )?;
            }
        }
        if ledger == *before {
            return Ok(());
        }
        let mut head = Head::clone(&was);
        if was.version > 0 && ledger.files != before.files {
            (head.rows, head.fingerprint, head.content) = measure(&ledger.columns, &ledger.pieces(&KEPT));
            head.version += u64::from(head.content.table != was.content.table);
        }
        Ok(stage.commit(Record::Erase, head, ledger)?)
    }
}

fn rewrite(stage: &Stage, stored: &Stored, without: impl Fn(&RecordBatch) -> Result<RecordBatch>) -> Result<Files> {
    Ok(stage.seal(stage.store.sift(&stored.pieces(), |batch| without(&batch))?, false)?)
}
