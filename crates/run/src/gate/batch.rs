//! The verdict on each batch: its row checks, its aggregates and its drift.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{Float64Type, Int64Type};
use rayon::prelude::*;
use serde_json::{Value, json};
use tidegate_core::{Column, Digest, Type, Zone, conform};
use tidegate_project::{Check, Test};
use tidegate_store::{Checked, Holding, Lot, Outcome, Piece};

use super::{Gate, Inspector, Parts, Tally, absence, counting, percent, unusable, verdict};
use crate::engine::Counts;
use crate::intake::Gathered;
use crate::job::column;
use crate::{Error, Result, remote};

/// A few pushed rows have no share to speak of, so up to this many may fail a check on one, with a notice.
const BY_CHANCE: u64 = 10;

/// Rows that pass or stop together.
#[derive(Default)]
pub(crate) struct Batch {
    pub label: String,
    pub lots: Vec<Lot>,
    /// What an acceptance is tied to. By default, the batch's rows.
    pub fingerprint: Option<Digest>,
    /// What to set aside if it is rejected.
    pub parts: BTreeSet<Digest>,
    /// Verdicts that were reached while it was read.
    pub checks: Vec<Checked>,
    /// The table's columns that it does not have.
    pub lacks: BTreeSet<String>,
    /// Whether its columns and their types are checked here.
    pub shaped: bool,
    /// Whether it is a whole of which aggregates make sense.
    pub measured: bool,
    /// Those of its lots that aggregates leave out.
    pub unmeasured: Vec<Lot>,
    /// Whether it is compared with the baseline and then joins it.
    pub drifts: bool,
    /// Its number of rows says little, as when more of its partition is still to come.
    pub partial: bool,
    /// Shares to watch over runs: what each is, its part and its whole.
    pub shares: Vec<(String, u64, u64)>,
}

/// The rows that a batch's aggregates cover.
type Whole = (Vec<Piece>, Counts);

impl Gate<'_> {
    /// Whether each batch passes. The gate takes the tallies and the rejected rows, and leaves the other pieces.
    pub fn judge(&mut self, inspector: &Inspector, batches: Vec<Batch>, gathered: &mut Gathered) -> Result<Vec<bool>> {
        let mut by_lot: BTreeMap<(Lot, Holding), Vec<Piece>> = BTreeMap::new();
        gathered
            .pieces
            .iter()
            .for_each(|piece| by_lot.entry((piece.segment.lot, piece.holds)).or_default().push(piece.clone()));
        gathered.pieces.retain(|piece| piece.holds != Holding::Rejected);
        let pieces_of = |lots: &[Lot], holds| {
            lots.iter().flat_map(|lot| by_lot.get(&(*lot, holds))).flatten().cloned().collect::<Vec<_>>()
        };
        let pieces = |batch: &Batch, holds| pieces_of(&batch.lots, holds);
        let with_tally = |batch: Batch| {
            let lots: Vec<Lot> = batch.lots.iter().filter(|lot| !batch.unmeasured.contains(lot)).copied().collect();
            let mut counts = Counts::default();
            for tally in lots.iter().filter_map(|lot| gathered.tallies.get(lot)) {
                counts.rows_in += tally.rows_in;
                counts.dropped += tally.rows_in - tally.rows;
            }
            let whole = (batch.measured && !lots.is_empty()).then(|| (pieces_of(&lots, Holding::Table), counts));
            let tallies = batch.lots.iter().filter_map(|lot| gathered.tallies.remove(lot));
            let merged = tallies.reduce(|mut merged, tally| {
                merged.merge(tally);
                merged
            });
            (batch, merged.unwrap_or_else(|| inspector.tally()), whole)
        };
        let examine = |(mut batch, mut tally, whole): (Batch, Tally, Option<Whole>)| {
            batch.checks.extend(examine(inspector, &batch, &tally, whole)?);
            let drifts = batch.drifts && tally.new_rows + tally.dropped.values().sum::<u64>() > 0;
            Ok((batch, tally.take_profile(drifts)?, tally))
        };
        let examined = batches
            .into_iter()
            .map(with_tally)
            .collect::<Vec<_>>()
            .into_par_iter()
            .map(examine)
            .collect::<Result<Vec<_>>>()?;

        let (mut verdicts, mut all_rejected) = (Vec::new(), Vec::new());
        for (mut batch, profile, tally) in examined {
            self.job.cancel.check()?;
            let fingerprint = batch.fingerprint.unwrap_or_else(|| Digest::of(&(tally.rows, tally.sum)));
            let mut checks = std::mem::take(&mut batch.checks);
            checks.extend(self.watch.judge(self.job.asset, &batch, profile.as_ref(), &tally.dropped));
            let parts: Parts = batch.parts.iter().map(|part| (*part, batch.label.clone())).collect();
            let passes = self.conclude(&batch.label, fingerprint, parts.clone(), checks);
            let rejected = pieces(&batch, Holding::Rejected);
            if passes {
                self.watch.admit(&batch, profile, &tally.dropped, self.is_new_normal(&batch.label, fingerprint));
            } else if let Some(stopped) =
                self.stopped.last().filter(|stopped| rejected.is_empty() && stopped.final_check.is_none())
            {
                let failed = Vec::from_iter(stopped.failed.iter().cloned()).join("; ");
                self.unexplained.push((failed, pieces(&batch, Holding::Table)));
            }
            all_rejected.extend(rejected);
            self.judged.push((batch.label.clone(), pieces(&batch, Holding::Table)));
            self.parts.extend(batch.lots.iter().map(|lot| (*lot, parts.clone())));
            verdicts.push(passes);
        }
        self.rejected.push(all_rejected);
        Ok(verdicts)
    }
}

fn examine(inspector: &Inspector, batch: &Batch, tally: &Tally, whole: Option<Whole>) -> Result<Vec<Checked>> {
    let mut checks = Vec::new();
    let reported = |name: &str| batch.checks.iter().any(|check| check.name == name);
    let has = |name: &str| column(inspector.columns, name).is_some_and(|column| !batch.lacks.contains(&column.name));
    let ruled = |place: usize| {
        let (rule, failing) = (&inspector.rules[place], &tally.failing[place]);
        let checked = counting(&rule.name, rule.check, failing, tally.rows, &rule.complaint);
        let checked = match rule.check.map(|check| &check.test) {
            Some(Test::MaxNull(_, most)) => {
                let share = failing.rows as f64 / tally.rows.max(1) as f64;
                let graded = verdict(
                    &rule.name,
                    rule.check,
                    share <= *most,
                    json!(share),
                    format!("at most {} missing", percent(*most)),
                );
                Checked { message: checked.message.filter(|_| share > *most), ..graded }
            }
            Some(Test::Key(_)) | None => Checked { is_final: checked.outcome == Outcome::Fail, ..checked },
            _ => checked,
        };
        let is_chance = batch.lots.iter().all(|lot| batch.unmeasured.contains(lot))
            && failing.rows <= BY_CHANCE
            && rule.check.is_some_and(Check::is_about_many);
        Checked { outcome: checked.outcome.min(if is_chance { Outcome::Notice } else { Outcome::Fail }), ..checked }
    };
    let has_rows = !batch.lots.is_empty();
    let measures = inspector.checks.par_iter().map(|check| {
        let whole = whole.as_ref().filter(|_| matches!(check.test, Test::Measure { whole_table: false, .. }));
        whole.map(|(pieces, counts)| measure(inspector, check, pieces, *counts)).transpose()
    });
    for (check, measured) in inspector.checks.iter().zip(measures.collect::<Result<Vec<_>>>()?) {
        match (
            &check.test,
            inspector.rules.iter().position(|rule| rule.check.is_some_and(|own| std::ptr::eq(own, *check))),
        ) {
            (Test::Exists(name), _) if batch.shaped => {
                let checked = verdict(&check.name, Some(check), has(name), json!(has(name)), "the column to exist");
                let present = inspector.columns.iter().map(|column| column.name.as_str()).filter(|name| has(name));
                let (message, hint) = (!has(name)).then(|| absence(name, present)).unzip();
                checks.push(Checked { message, hint: hint.flatten(), ..checked });
            }
            (test, _) if test.column().is_some_and(|name| !has(name)) => {}
            (Test::Type(_, kind), _) if batch.shaped && !reported(&check.name) => {
                checks.push(verdict(&check.name, Some(check), true, json!(0), format!("every value to be {kind}")));
            }
            (Test::Measure { .. }, _) => checks.extend(measured),
            (_, Some(place)) if has_rows => checks.push(ruled(place)),
            _ => {}
        }
    }
    if !batch.lots.is_empty() {
        checks.extend((0..inspector.rules.len()).filter(|place| inspector.rules[*place].check.is_none()).map(ruled));
        checks.extend(inspector.unusable.iter().cloned());
    }
    Ok(checks)
}

pub(super) fn measure(inspector: &Inspector, check: &Check, pieces: &[Piece], counts: Counts) -> Result<Checked> {
    let (job, Test::Measure { expect, observed, .. }) = (inspector.job, &check.test) else {
        unreachable!("only a measure is measured")
    };
    let columns: Vec<Column> =
        inspector.columns.iter().filter(|column| expect.names.contains(&column.name)).cloned().collect();
    let counts_only = ["count(", "null_share("].iter().any(|call| observed.to_lowercase().starts_with(call))
        && observed.matches('(').count() == 1;
    let hidden = !counts_only && columns.iter().any(|column| inspector.private.contains(&column.name));
    let evaluate = |columns: Vec<Column>, pieces: &[Piece]| {
        if let Some(values) = remote::checks::measure(job, &[&expect.text, observed], pieces, &columns, counts)? {
            return Ok(values);
        }
        let table = super::measured::table(job, columns, pieces)?;
        job.engine.measure(&[&expect.text, observed], table, counts, job.bindings, &job.cancel)
    };
    match evaluate(columns, pieces) {
        Ok(values) => Ok(measured(check, &values[0], (!hidden).then(|| &values[1]))),
        // Asked again with every column, the engine can say which was meant.
        Err(error @ Error::Wrong(_)) => {
            Ok(unusable(&check.name, Some(check), evaluate(inspector.columns.to_vec(), &[]).err().unwrap_or(error)))
        }
        Err(error) => Err(error.within(format_args!("the check `{}`", check.name))),
    }
}

/// The verdict of a measure, from its condition's value and, unless it is private, the value observed.
pub(crate) fn measured(check: &Check, holds: &ArrayRef, value: Option<&ArrayRef>) -> Checked {
    let Test::Measure { expect, observed, expected, .. } = &check.test else {
        unreachable!("only a measure is measured")
    };
    let Some(holds) = holds.as_boolean_opt() else {
        return unusable(&check.name, Some(check), Error::wrong(format!("`{}` must be true or false", expect.text)));
    };
    let passes = holds.is_valid(0) && holds.value(0);
    let value = value.map_or(json!("(private)"), to_json);
    let shown = match &value {
        Value::Null => "undefined".to_owned(),
        Value::String(text) => tidegate_core::words::excerpt(text),
        Value::Number(number) => {
            number.as_f64().filter(|_| number.is_f64()).map_or(number.to_string(), tidegate_core::words::figure)
        }
        other => other.to_string(),
    };
    let message = (!passes).then(|| format!("`{observed}` is {shown}, and should be {expected}"));
    Checked { message, ..verdict(&check.name, Some(check), passes, value, expected) }
}

fn to_json(array: &ArrayRef) -> Value {
    let as_type = |kind: Type| conform(array, &kind, Zone::UTC).ok();
    match Type::of(array.data_type()) {
        _ if array.logical_null_count() > 0 => None,
        Some(Type::Bool) => Some(json!(array.as_boolean().value(0))),
        Some(Type::Int) => as_type(Type::Int).map(|ints| json!(ints.as_primitive::<Int64Type>().value(0))),
        Some(kind) if kind.is_number() => {
            as_type(Type::Float).map(|floats| json!(floats.as_primitive::<Float64Type>().value(0)))
        }
        kind => arrow::util::display::array_value_to_string(&kind.and_then(as_type).unwrap_or(array.clone()), 0)
            .ok()
            .map(Value::String),
    }
    .unwrap_or(Value::Null)
}
