//! The checks that learn: each batch against the baseline of those before it, and a step's shares over its runs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
use tidegate_profile::{Baseline, Finding, Profile, Share, Verdict};
use tidegate_project::{Asset, Drift, Kind};
use tidegate_store::{Attached, Checked, Ledger, Outcome, Stage};

use super::Batch;
use crate::decide::Reason;
use crate::job::Job;
use crate::{Error, Result};

/// Rows by the reason for which they were dropped.
type Dropped = BTreeMap<String, u64>;

#[derive(Default)]
pub(crate) struct Watch {
    baseline: Baseline,
    changed: bool,
    pub shares: BTreeMap<String, Share>,
}

/// A source's columns are watched unless it says otherwise, and a step's only if it says so.
fn mode(asset: &Asset, column: Option<&str>) -> Drift {
    let own = column.and_then(|column| asset.contract.facts(column)?.drift);
    own.or(asset.contract.drift).unwrap_or(if matches!(asset.kind, Kind::Source(_)) {
        asset.contract.default_drift
    } else {
        Drift::Off
    })
}

pub(crate) fn is_profiled(asset: &Asset) -> bool {
    mode(asset, None) != Drift::Off
        || asset.contract.columns.iter().any(|facts| facts.drift.is_some_and(|mode| mode != Drift::Off))
}

impl Watch {
    pub fn load(job: &Job, ledger: &Ledger, private: &BTreeSet<String>) -> Result<Self> {
        let stored = job.store.attachment(ledger, Attached::Baseline)?;
        let mut baseline: Baseline = stored
            .map_or_else(|| Ok(Baseline::default()), |bytes| serde_json::from_slice(&bytes))
            .map_err(Error::compute)?;
        baseline.absorbs_replays = job.asset.loading.upsert.is_some();
        let changed = private.iter().filter(|column| baseline.conceal(column)).count() > 0;
        // What other code kept or dropped says nothing of this code.
        let is_edited = job.because(|reason| matches!(reason, Reason::Code | Reason::Settings | Reason::Variable(_)));
        Ok(Self { baseline, changed, shares: if is_edited { BTreeMap::new() } else { ledger.notes.shares.clone() } })
    }

    pub fn save(&self, stage: &Stage, ledger: &mut Ledger) -> Result<()> {
        ledger.notes.shares = self.shares.clone();
        if self.changed {
            stage.attach(ledger, Attached::Baseline, &serde_json::to_vec(&self.baseline).map_err(Error::compute)?)?;
        }
        Ok(())
    }

    /// How many batches the baseline holds, if any.
    pub(super) fn remembered(&self) -> Option<usize> {
        Some(self.baseline.batches()).filter(|batches| *batches > 0)
    }

    pub(super) fn judge(
        &self,
        asset: &Asset,
        batch: &Batch,
        profile: Option<&Profile>,
        dropped: &Dropped,
    ) -> Vec<Checked> {
        let mut findings: Vec<(Finding, Drift)> = Vec::new();
        for finding in profile.iter().flat_map(|profile| self.baseline.judge(&batch.label, profile, dropped)) {
            // A column that is absent is the business of `schema`.
            let mode = match (&finding.column, mode(asset, finding.column.as_deref())) {
                (Some(column), _) if batch.lacks.contains(column) => Drift::Off,
                (None, Drift::Stop) if batch.partial => Drift::Notice,
                (_, mode) => mode,
            };
            findings.push((finding, mode));
        }
        let shares =
            batch.shares.iter().filter_map(|(what, part, whole)| self.shares.get(what)?.judge(what, *part, *whole));
        findings.extend(
            shares
                .max_by_key(|finding| grade(finding, Drift::Stop))
                .map(|finding| (finding, asset.contract.drift.unwrap_or(asset.contract.default_drift))),
        );
        let checked = |(finding, mode): (Finding, Drift)| Checked {
            name: format!("{}.drift", finding.column.as_deref().unwrap_or("rows")),
            outcome: grade(&finding, mode),
            observed: json!(finding.observed),
            expected: finding.expected,
            message: finding.diagnosis,
            ..Checked::default()
        };
        findings.into_iter().filter(|(_, mode)| *mode != Drift::Off).map(checked).collect()
    }

    /// For a result whose rows are not seen here. False, with nothing learned, if a share is out of the ordinary.
    pub fn admit_if_usual(&mut self, asset: &Asset, shares: Vec<(String, u64, u64)>) -> bool {
        let (batch, dropped) = (Batch { shares, ..Batch::default() }, Dropped::new());
        let is_usual = self.judge(asset, &batch, None, &dropped).iter().all(|check| check.outcome == Outcome::Pass);
        if is_usual {
            self.admit(&batch, None, &dropped, false);
        }
        is_usual
    }

    pub(super) fn admit(&mut self, batch: &Batch, profile: Option<Profile>, dropped: &Dropped, is_new_normal: bool) {
        if is_new_normal && (profile.is_some() || !batch.shares.is_empty()) {
            let absorbs_replays = self.baseline.absorbs_replays;
            *self = Self { changed: true, ..Self::default() };
            self.baseline.absorbs_replays = absorbs_replays;
        }
        if let Some(profile) = profile {
            self.baseline.admit(&batch.label, profile, dropped);
            self.changed = true;
        }
        batch
            .shares
            .iter()
            .for_each(|(what, part, whole)| self.shares.entry(what.clone()).or_default().admit(*part, *whole));
    }
}

fn grade(finding: &Finding, mode: Drift) -> Outcome {
    match (finding.verdict, mode) {
        (Verdict::Usual, _) => Outcome::Pass,
        (Verdict::Fault, Drift::Stop) => Outcome::Fail,
        _ => Outcome::Notice,
    }
}
