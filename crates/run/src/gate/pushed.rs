//! The part of a gate that a pushed row must pass on its own, before it is taken.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use tidegate_core::Column;
use tidegate_project::{Check, Severity, Test};
use tidegate_store::Lot;

use super::rules::Rule;
use super::{Inspector, Tally};
use crate::Result;
use crate::job::Job;

/// The rules that one failing row is enough to stop. Shares and the table's checks wait for the run.
pub(crate) struct RowChecks(Vec<Rule<'static>>);

impl RowChecks {
    pub fn new(job: &Job, columns: &[Column]) -> Self {
        let is_strict = |check: &Check| {
            check.severity == Severity::Stop && check.tolerate == 0.0 && !matches!(check.test, Test::MaxNull(..))
        };
        let private = BTreeSet::new();
        let rules =
            Inspector::new(job, columns, &private).rules.into_iter().filter(|rule| rule.check.is_none_or(is_strict));
        Self(
            rules
                .map(|Rule { name, columns, complaint, test, .. }| Rule { name, check: None, columns, complaint, test })
                .collect(),
        )
    }

    /// The first rule that a row breaks: its name, what such rows do, and which they are.
    pub fn broken(&self, batch: &RecordBatch) -> Result<Option<(&str, &str, Vec<usize>)>> {
        for rule in &self.0 {
            if let Some(fails) = rule.failures(batch, Lot::default())? {
                return Ok(Some((&rule.name, &rule.complaint, fails.set_indices().collect())));
            }
        }
        Ok(None)
    }
}

impl Inspector<'_> {
    pub fn forget_profile(&self, tally: &mut Tally) {
        (tally.profiler, tally.samples) = (self.tally().profiler, Default::default());
    }
}
