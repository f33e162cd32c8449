//! `from`: an instance takes another's published sources, whole or cut.
//!
//! Invariant: a file whose rows are all taken is linked, never copied.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use parking_lot::Mutex;
use tidegate_core::Digest;
use tidegate_overflow::in_turns;
use tidegate_project::{Asset, Instance, PROJECT_FILE, Problem};
use tidegate_store::{Basis, Build, Ledger, Piece, Stage, Status, Store, Taken};

use super::cut::Cut;
use super::links::{Links, files};
use crate::gate::Gate;
use crate::intake::filter;
use crate::job::{Job, need, need_time};
use crate::private::private_given;
use crate::publish::{Candidate, KEPT, publish};
use crate::{Error, Result, Runner, decide};

pub(crate) struct Lender<'a> {
    pub store: Store,
    links: Links<'a>,
    /// All that decides the rows of the sources that are cut.
    cut_from: Digest,
    /// Worked out once for all of them, by the first that needs it.
    cut: Mutex<Option<Arc<Cut>>>,
}

impl<'a> Lender<'a> {
    pub(super) fn new(runner: &Runner<'a>, store: Store) -> Self {
        let (instance, links) = (&runner.project.instance, Links::of(runner.project));
        let contents: Vec<_> =
            links.involved().map(|source| (&source.name, store.head(&source.name).content)).collect();
        let cut_from = Digest::of(&(super::settings(instance), &links.all, contents));
        Self { store, links, cut_from, cut: Mutex::default() }
    }

    /// The sources that it must have for a run of these assets.
    pub(super) fn needs<'s>(&'s self, assets: &[&'s Asset]) -> Vec<&'s Asset> {
        let cuts = assets.iter().any(|asset| self.links.cuts(&asset.name));
        let (own, mut seen) = (assets.iter().copied().filter(|asset| asset.reads_outside()), BTreeSet::new());
        own.chain(self.links.involved().filter(|_| cuts)).filter(|source| seen.insert(&source.name)).collect()
    }

    /// The columns that the instance cuts by must be there, and `until` needs times.
    pub(super) fn check_columns(&self, instance: &Instance) -> Result<()> {
        let sampled = instance.sample.iter().map(|sample| (&sample.by, "by"));
        for (by, setting) in sampled.chain(instance.until.iter().map(|(by, _)| (by, "until"))) {
            let (ledger, need) = (self.store.ledger(&by.source)?, if setting == "by" { need } else { need_time });
            match need(&ledger.columns, &by.column, setting, &by.source) {
                Err(Error::Wrong(problem)) if !ledger.columns.is_empty() => {
                    return Err(Problem { line: Some(by.line.0), ..problem }.in_file(PROJECT_FILE).into());
                }
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn basis(&self, source: &Asset) -> Basis {
        let head = self.store.head(&source.name);
        let first = if let Taken::Borrowed(version) = head.basis.taken { version } else { head.version };
        Basis {
            extent: Some(Digest::of(&(head.content, first, self.links.cuts(&source.name).then_some(self.cut_from)))),
            taken: Taken::Borrowed(first),
            libraries: serde_json::Value::Null,
            valid: None,
            ..head.basis.clone()
        }
    }

    pub fn build(&self, job: &Job) -> Result<Build> {
        let (stage, theirs) = (job.stage(), self.store.ledger(&job.asset.name)?);
        let mut ledger = job.ledger()?.adopting(&theirs);
        let mut pieces = Vec::new();
        if self.links.cuts(&job.asset.name) {
            pieces = self.take(job, &stage, &mut ledger)?;
        }
        stage.link(self.store.instance(), ledger.files.keys())?;
        pieces.extend(ledger.pieces(&KEPT));
        // What the lender has passed, or a person there has accepted, is not put to anyone again.
        let their_proof =
            |check| decide::proof(job.project, job.asset, check, &|name| self.store.head(name), job.bindings.as_of);
        let passed = job.asset.contract.checks.iter().filter(|check| theirs.notes.proven.contains(&their_proof(check)));
        ledger.notes.proven = passed.map(|check| job.proof(check)).collect();

        let private = private_given(job.project, job.store, job.asset, &ledger.notes.lineage)?;
        let mut gate = Gate::new(job, &theirs.columns, &private, &ledger)?;
        gate.trusts_proofs = true;
        let is_root = job.project.instance.sample.as_ref().is_some_and(|sample| sample.by.source == job.asset.name);
        let notices =
            Vec::from_iter((is_root && pieces.is_empty()).then(|| "the sample picks none of its keys".to_owned()));
        let report = Build { rows_in: self.store.head(&job.asset.name).rows, notices, ..job.report() };
        let candidate =
            Candidate { ledger, basis: job.wanted.clone(), kept: pieces, new: vec![], without_stopped: false };
        publish(job, &stage, gate, candidate, report, Status::Unchanged)
    }

    /// Leaves in the ledger the files that are kept whole, and gives what is kept of the others.
    fn take(&self, job: &Job, stage: &Stage, ledger: &mut Ledger) -> Result<Vec<Piece>> {
        let cut = match &mut *self.cut.lock() {
            Some(cut) => cut.clone(),
            none => none.insert(Arc::new(Cut::new(job, &self.store, &self.links)?)).clone(),
        };
        let (kept, mut start) = (cut.rows_of(&job.asset.name), 0);
        let mut parted = Vec::new();
        for (path, pieces) in files(ledger) {
            let rows = kept.slice(start, ledger.files[&path].rows() as usize);
            start += rows.len();
            if rows.count_set_bits() < rows.len() {
                ledger.files.remove(&path);
                parted.extend((rows.count_set_bits() > 0).then_some((pieces, rows)));
            }
        }
        let take = |(pieces, rows): (Vec<Piece>, BooleanBuffer)| {
            job.cancel.check()?;
            let mut start = 0;
            let taken = self.store.sift(&pieces, |batch: RecordBatch| {
                start += batch.num_rows();
                filter(&batch, rows.slice(start - batch.num_rows(), batch.num_rows()))
            })?;
            if taken.iter().any(Piece::is_large) {
                return Ok::<_, Error>(stage.write(taken)?);
            }
            taken.into_iter().map(|piece| Ok(job.holder.hold(piece)?)).collect()
        };
        Ok(in_turns(parted, take)?.concat())
    }
}
