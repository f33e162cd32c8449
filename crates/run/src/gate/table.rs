//! The verdict on the table as it would be after the load: `key`, `unique`, `references`, `fresh_within`, and checks
//! with `scope: table`.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use arrow::compute::max;
use rayon::prelude::*;
use serde_json::json;
use tidegate_core::{Column, Digest, Duration, Instant, Type};
use tidegate_project::{Asset, Check, Kind, Test};
use tidegate_store::{Checked, Head, Holding, Ledger, Outcome, Piece, totals};

use super::batch::measure;
use super::keys::{self, Offenders};
use super::{Failing, Gate, Inspector, counting, unusable, verdict};
use crate::engine::Counts;
use crate::intake::moments;
use crate::job::{column, need, need_all, need_time};
use crate::{Error, Result, remote};

const UNFOLLOWED: &str = "a sample follows only the `references` of sources, so declare this one on the source too";

impl Gate<'_> {
    /// Judges the candidate table, and gives the newest value of each column that must be fresh.
    pub fn judge_table(
        &mut self,
        pieces: &[Piece],
        dropped: u64,
        is_changed: bool,
        ledger: &Ledger,
    ) -> Result<BTreeMap<String, Option<Instant>>> {
        let (job, inspector) = (self.job, Inspector::of(self.job, self.columns, self.private, vec![]));
        let (asset, (rows, sum)) = (job.asset, totals(pieces));
        let is_step_slices = !matches!(asset.kind, Kind::Source(_)) && asset.loading.partition.is_some();
        let (mut checks, mut newest, mut blamed) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
        for check in &asset.contract.checks {
            job.cancel.check()?;
            let is_due = is_changed && !self.trusts_proofs || !ledger.notes.proven.contains(&job.proof(check));
            let about = check.test.column().and_then(|name| column(self.columns, name));
            let found = match (&check.test, about) {
                (Test::FreshWithin(name, within), Some(_)) => {
                    match need_time(self.columns, name, "fresh_within", &asset.name) {
                        Ok(about) => {
                            let latest = self.newest(pieces, about)?;
                            newest.insert(name.clone(), latest);
                            let brought = self.brought.get(&about.name).map(|micros| Instant(*micros));
                            let shown = !self.private.contains(&about.name);
                            checks.push(fresh(check, brought.or(latest), *within, job.bindings.as_of, shown));
                            continue;
                        }
                        Err(error) => Err(error),
                    }
                }
                _ if !is_due => continue,
                (Test::Measure { whole_table: true, .. }, _) => {
                    checks.push(measure(&inspector, check, pieces, Counts { rows_in: rows + dropped, dropped })?);
                    continue;
                }
                _ if remote::checks::clears(job, check, pieces, self.columns)? => {
                    checks.push(counting(&check.name, Some(check), &Failing::default(), rows, ""));
                    continue;
                }
                (Test::Key(key), _) if asset.loading.upsert.is_none() || is_step_slices => {
                    need_all(self.columns, key, "key", &asset.name).and_then(|key| self.repeats(pieces, key, true))
                }
                (Test::Unique(_), Some(about)) => self.repeats(pieces, vec![about.clone()], false),
                (Test::References { asset: other, .. }, Some(_))
                    if *other != asset.name && job.store.head(other).version == 0 =>
                {
                    let message = Some(format!("not checked, because there is no table `{other}` here"));
                    checks.push(Checked {
                        outcome: Outcome::Notice,
                        message,
                        ..verdict(&check.name, None, true, json!(null), "no failing rows")
                    });
                    continue;
                }
                (Test::References { asset: other, target, .. }, Some(about)) => {
                    self.strays(pieces, about, other, target)
                }
                _ => continue,
            };
            match found {
                Ok((about, complaint, offenders)) => {
                    let offenders = offenders.by_piece();
                    let failing = self.reject(&inspector, &check.name, pieces, &about, &offenders)?;
                    let checked = counting(&check.name, Some(check), &failing, rows, &complaint);
                    let fails = checked.outcome == Outcome::Fail;
                    blamed.extend(
                        pieces
                            .iter()
                            .zip(&offenders)
                            .filter(|(_, rows)| fails && rows.is_some())
                            .map(|(piece, _)| piece.segment.lot),
                    );
                    let is_unfollowed = matches!(check.test, Test::References { .. })
                        && !asset.reads_outside()
                        && job.project.instance.is_small(&job.project.instances);
                    let hint = (fails && is_unfollowed).then(|| UNFOLLOWED.to_owned());
                    checks.push(Checked { is_final: fails && matches!(check.test, Test::Key(_)), hint, ..checked });
                }
                Err(error @ Error::Wrong(_)) => checks.push(unusable(&check.name, Some(check), error)),
                Err(error) => return Err(error),
            }
        }
        // Where the failing rows cannot be traced to a new batch, all the new batches are suspect.
        let traced = blamed.iter().any(|lot| self.parts.contains_key(lot));
        let parts = self
            .parts
            .iter()
            .filter(|(lot, _)| !traced || blamed.contains(lot))
            .flat_map(|(_, parts)| parts.clone())
            .collect();
        self.conclude(&asset.name, Digest::of(&(rows, sum)), parts, checks);
        Ok(newest)
    }

    fn repeats(&self, pieces: &[Piece], key: Vec<Column>, is_key: bool) -> Result<(Vec<Column>, String, Offenders)> {
        let (offenders, repeats, keyless) = keys::repeats(self.job, (pieces, &key), is_key)?;
        let complaint = match (is_key, repeats, keyless) {
            (false, ..) => format!("have the same `{}` as another row", key[0].name),
            (_, _, 0) => "share a key with another row".to_owned(),
            (_, 0, _) => "have no key".to_owned(),
            _ => "have no key, or share one with another row".to_owned(),
        };
        Ok((key, complaint, offenders))
    }

    fn strays(
        &self,
        pieces: &[Piece],
        about: &Column,
        other: &str,
        target: &str,
    ) -> Result<(Vec<Column>, String, Offenders)> {
        let ledger = self.job.store.ledger(other)?;
        let (theirs, columns) = if other == self.job.asset.name {
            (pieces.to_vec(), self.columns)
        } else {
            (ledger.pieces(&[Holding::Table]), &*ledger.columns)
        };
        let target = need(columns, target, "references", other)?;
        let is_empty = || {
            let is_empty =
                |_: &Piece, batch: RecordBatch| Ok::<_, Error>(batch.column(0).null_count() == batch.num_rows());
            Ok::<_, Error>(
                !self.job.store.scan(pieces, std::slice::from_ref(about), is_empty)?.concat().contains(&false),
            )
        };
        let kind = match (&about.kind, &target.kind) {
            (ours, theirs) if ours == theirs => ours.clone(),
            (ours, theirs) if ours.is_number() && theirs.is_number() => Type::Float,
            // A column that has only been empty has no type yet.
            (_, theirs) if is_empty()? => theirs.clone(),
            (ours, theirs) => {
                return Err(Error::wrong(format!(
                    "`{}` is {ours}, but `{other}.{}` is {theirs}; give both one `type`",
                    about.name, target.name
                )));
            }
        };
        let (key, their_key) = ([Column::new(&about.name, kind.clone())], [Column::new(&target.name, kind)]);
        let offenders = keys::strays(self.job, (pieces, &key), (&theirs, &their_key))?;
        let complaint = format!("have a value of `{}` that is not in `{other}.{}`", about.name, target.name);
        Ok((vec![about.clone()], complaint, offenders))
    }

    /// Adds the offenders to the rejected rows.
    fn reject(
        &mut self,
        inspector: &Inspector,
        name: &str,
        pieces: &[Piece],
        about: &[Column],
        offenders: &[Option<BooleanBuffer>],
    ) -> Result<Failing> {
        let reject = |(piece, rows): (&Piece, &BooleanBuffer)| {
            let (mut failing, mut rejected, mut start) = (Failing::default(), Vec::new(), 0);
            for batch in self.job.store.read(std::slice::from_ref(piece), self.columns)? {
                let fails = rows.slice(start as usize, batch.num_rows());
                let place = |row: usize| (piece.segment.lot, piece.segment.position + start + row as u64);
                let example = fails.set_indices().next().map(|row| (place(row), inspector.example(&batch, row, about)));
                failing.merge(Failing { rows: fails.count_set_bits() as u64, example });
                rejected.extend(inspector.rejected(&batch, &[(name, fails)])?);
                start += batch.num_rows() as u64;
            }
            let rejected = Piece::hashed(Holding::Rejected, piece.segment.lot, piece.segment.position, rejected);
            Ok((failing, self.job.holder.hold(rejected)?))
        };
        let found = pieces
            .par_iter()
            .zip(offenders)
            .filter_map(|(piece, rows)| Some((piece, rows.as_ref()?)))
            .map(reject)
            .collect::<Result<Vec<_>>>()?;
        let (mut failing, (each, rejected)): (_, (Vec<_>, _)) = (Failing::default(), found.into_iter().unzip());
        each.into_iter().for_each(|some| failing.merge(some));
        self.rejected.push(rejected);
        Ok(failing)
    }

    fn newest(&self, pieces: &[Piece], about: &Column) -> Result<Option<Instant>> {
        let (sql, columns) = (format!("max({})", remote::checks::quoted(about)), std::slice::from_ref(about));
        if let Some(found) = remote::checks::measure(self.job, &[&sql], pieces, columns, Counts::default())? {
            return Ok(max(&moments(&found[0], self.job.project.zone)?).map(Instant));
        }
        let newest =
            |_: &Piece, batch: RecordBatch| Ok::<_, Error>(max(&moments(batch.column(0), self.job.project.zone)?));
        Ok(self
            .job
            .store
            .scan(pieces, std::slice::from_ref(about), newest)?
            .into_iter()
            .flatten()
            .flatten()
            .max()
            .map(Instant))
    }
}

/// Whether the gate reads a column a second time, once all the rows are in.
pub(crate) fn looks_again(asset: &Asset, about: &Column) -> bool {
    asset.contract.checks.iter().any(|check| match &check.test {
        Test::Key(key) => key.contains(&about.name),
        Test::Measure { expect, .. } => expect.names.contains(&about.name),
        Test::References { column, target, .. } => *column == about.name || *target == about.name,
        Test::Unique(column) | Test::FreshWithin(column, _) => *column == about.name,
        _ => false,
    })
}

/// `fresh_within` for a table that has not changed, from its head alone.
pub(crate) fn freshness(asset: &Asset, head: &Head, as_of: Instant) -> Vec<Checked> {
    let judge = |check: &Check| match &check.test {
        Test::FreshWithin(name, within) => {
            Some(Checked { batch: asset.name.clone(), ..fresh(check, *head.newest.get(name)?, *within, as_of, false) })
        }
        _ => None,
    };
    asset.contract.checks.iter().filter_map(judge).collect()
}

/// It observes the newest value's age in seconds.
fn fresh(check: &Check, newest: Option<Instant>, within: Duration, as_of: Instant, shown: bool) -> Checked {
    let age = newest.map(|newest| as_of.0.saturating_sub(newest.0));
    let passes = age.is_some_and(|age| age <= within.0);
    let name = check.test.column().unwrap_or_default();
    let message = (!passes).then(|| match age {
        Some(age) => format!("the newest `{name}` is {} old, which is more than {within}", Duration(age).roughly()),
        None => format!("`{name}` has no value at all"),
    });
    let example = newest.filter(|_| shown && !passes).map(|newest| format!("{name}={newest}"));
    Checked {
        message,
        example,
        ..verdict(
            &check.name,
            Some(check),
            passes,
            json!(age.map(|age| age / 1_000_000)),
            format!("at most {} seconds old", within.0 / 1_000_000),
        )
    }
}
