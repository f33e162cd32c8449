//! A step that is computed one partition at a time, and its backfills.
//!
//! Invariant: a partition that may be stale is built again or stays in `pending`. Where it cannot be shown that a
//! change does not reach a partition, it does.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rayon::prelude::*;
use tidegate_core::{Calendar, Column, Instant, Type};
use tidegate_project::sql::Shelf;
use tidegate_project::{Asset, Kind, Partition, Problem, Step};
use tidegate_store::{Basis, Build, Code, Ledger, Status};

use super::program::{Program, code};
use super::{Results, declared};
use crate::decide::Reason;
use crate::engine::Bindings;
use crate::gate::{Gate, Inspector};
use crate::job::{Job, need_time};
use crate::private::{Lineage, private_given};
use crate::publish::{Candidate, KEPT, publish, refuse_retype, retype};
use crate::remote::Remote;
use crate::{Error, Result, Runner};

/// More than a century of hours: past this, `start` is a slip.
const MOST_PARTITIONS: usize = 1_000_000;

/// The partitions that hold `from` and `to`, and all between.
#[derive(Clone, Copy, Debug)]
pub struct Backfill {
    pub from: Instant,
    pub to: Instant,
    pub code: Option<WhichCode>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WhichCode {
    Current,
    /// Whatever built each partition last.
    Recorded,
}

pub(crate) fn check_backfill(runner: &Runner, asset: &Asset, backfill: &Backfill) -> Result<()> {
    let (Kind::Step(step), Some(partition)) = (&asset.kind, &asset.loading.partition) else {
        let hint = format!("`tidegate run {} --force` builds all of it again", asset.name);
        return Err(Problem::new(format!("`{}` is not a step with partitions", asset.name)).hint(hint).into());
    };
    let calendar = Calendar { every: partition.every, zone: runner.project.zone };
    let chosen = backfill.partitions(partition, calendar, runner.as_of);
    if chosen.is_empty() {
        let hint = "a partition can be built from the step's `start` to any `end`, once it is complete at `--as-of`"
            .to_owned();
        return Err(Problem::new(format!(
            "`{}` has no partition from {} to {}",
            asset.name,
            calendar.label(backfill.from),
            calendar.label(backfill.to)
        ))
        .hint(hint)
        .into());
    }
    let (ledger, current) = (
        runner.store.ledger(&asset.name)?,
        code(&runner.job(asset, &runner.bindings(), &Basis::default(), &[], 0), step),
    );
    let recorded = |start: &Instant| ledger.codes.get(ledger.slices.get(start)?);
    match (backfill.code, chosen.iter().find(|start| recorded(start).is_some_and(|code| code.digest != current.digest)))
    {
        (None, Some(start)) => {
            let hint =
                "pass `--code recorded` to reproduce what was there, or `--code current` to restate it by today's code"
                    .to_owned();
            Err(Problem::new(format!(
                "the code of `{}` has changed since {} was built",
                asset.name,
                calendar.label(*start)
            ))
            .hint(hint)
            .into())
        }
        (Some(WhichCode::Recorded), _) if let Some(start) = chosen.iter().find(|start| recorded(start).is_none()) => {
            Err(Error::wrong(format!("{} has never been built, so it has no recorded code", calendar.label(*start))))
        }
        _ => Ok(()),
    }
}

impl Backfill {
    fn partitions(&self, partition: &Partition, calendar: Calendar, as_of: Instant) -> BTreeSet<Instant> {
        calendar
            .complete(self.from.max(partition.start.unwrap_or(self.from)), partition.until(calendar, as_of))
            .take_while(|start| *start <= self.to)
            .collect()
    }
}

pub(crate) fn build(job: &Job, step: &Step, partition: &Partition, backfill: Option<&Backfill>) -> Result<Build> {
    let calendar = Calendar { every: partition.every, zone: job.project.zone };
    let first = calendar.start_of(partition.start.unwrap_or_default());
    let (stored, stage) = (job.ledger()?, job.stage());
    let mut ledger = (*stored).clone();
    let current = register(&mut ledger, code(job, step));
    let mut programs = BTreeMap::from([(current, Program::current(job, step)?)]);
    let is_cut_alike = |(by, cut): &(String, Calendar)| {
        *cut == calendar && (*by == partition.by || *by == Column::name_for(&partition.by))
    };
    if !ledger.notes.partitions.as_ref().is_some_and(is_cut_alike) {
        ledger.slices.clear();
    }
    let last = partition.until(calendar, Instant(i64::MAX));
    ledger.slices.retain(|start, _| (first..last).contains(start));
    let survivors: BTreeSet<Instant> = ledger.slices.keys().copied().collect();

    let due: Vec<Instant> = calendar.complete(first, last.min(job.bindings.as_of)).take(MOST_PARTITIONS + 1).collect();
    if due.len() > MOST_PARTITIONS {
        return Err(Error::wrong(format!("`start` would make more than {MOST_PARTITIONS} partitions")));
    }
    let keeps = job.asset.loading.keep_history;
    let mut stale = stale(job, &ledger, calendar, current, &mut programs)?;
    stale.extend(due.iter().filter(|start| !ledger.slices.contains_key(start)));
    let chosen: BTreeSet<Instant> = match backfill {
        Some(backfill) => backfill.partitions(partition, calendar, job.bindings.as_of),
        None => due.iter().filter(|start| stale.contains(start)).copied().collect(),
    };
    let uses_recorded = backfill.and_then(|backfill| backfill.code).map_or(keeps, |code| code == WhichCode::Recorded);
    let codes: BTreeMap<Instant, u32> = chosen
        .iter()
        .map(|start| (*start, ledger.slices.get(start).filter(|_| uses_recorded).map_or(current, |code| *code)))
        .collect();
    let starts =
        |code: u32| codes.iter().filter(|(_, used)| **used == code).map(|(start, _)| *start).collect::<Vec<_>>();
    for code in codes.values().copied().collect::<BTreeSet<_>>() {
        let slices = starts(code).into_iter().map(|start| Some(start..calendar.end_of(start))).collect();
        load(job, &ledger, code, &mut programs)?.prepare(job, slices)?;
    }
    programs.retain(|code, _| *code == current || codes.values().any(|used| used == code));
    let has_survivors = survivors.iter().any(|start| {
        !chosen.contains(start)
            && (ledger.slices[start] != current || stale.contains(start) || matches!(step, Step::Python(_)))
    });
    let earlier = programs.iter().filter(|(code, _)| **code != current).map(|(_, program)| program);
    let (columns, lineage) =
        shape(job, std::iter::once(&programs[&current]).chain(earlier), &stored, has_survivors, &partition.by)?;
    ledger.notes.partitions =
        Some((need_time(&columns, &partition.by, "partition", &job.asset.name)?.name.clone(), calendar));
    let private = private_given(job.project, job.store, job.asset, &lineage)?;

    let (inspector, mut gate) = (Inspector::new(job, &columns, &private), Gate::new(job, &columns, &private, &ledger)?);
    let results = Results::new(&inspector, &stage);
    for (code, program) in &programs {
        match Remote::of(job).filter(|_| program.portable().is_some()) {
            Some(remote) => results.take_step(remote, program, Some((&starts(*code), calendar)))?,
            None => run(job, program, &results, &starts(*code), calendar)?,
        }
    }

    let labels: Vec<_> = chosen.iter().map(|start| (Some(*start), calendar.label(*start))).collect();
    let partitions = labels.iter().map(|(_, label)| label.clone()).collect();
    let mut report = Build { partitions, notices: programs[&current].cautions(), ..job.report() };
    if let Some(code) = backfill.and_then(|backfill| backfill.code) {
        report.why = format!("backfill with {} code", if code == WhichCode::Current { "current" } else { "recorded" });
    }
    let judged = results.judge(&mut gate, labels, &ledger, &mut report)?;
    for (start, code) in codes.iter().filter(|(start, _)| !judged.stopped.contains(&Some(**start))) {
        ledger.slices.insert(*start, *code);
        stale.remove(start);
    }
    stale.extend(ledger.slices.iter().filter(|(_, code)| !keeps && **code != current).map(|(start, _)| start));
    stale.extend(judged.stopped.iter().flatten());

    let mut kept = ledger.pieces(&KEPT);
    kept.retain(|piece| {
        piece
            .segment
            .lot
            .partition
            .is_some_and(|start| survivors.contains(&start) && !judged.replaced.contains(&Some(start)))
    });
    let kept = match retype(&stage, kept, &stored.columns, &columns, false) {
        Err(error @ tidegate_store::Error::Misfit { .. }) => return refuse_retype(job, &stage, gate, report, &error),
        other => other?,
    };
    let next = stale
        .first()
        .copied()
        .into_iter()
        .chain(
            due.iter()
                .copied()
                .chain(calendar.complete(due.last().copied().unwrap_or(first), last))
                .find(|start| !ledger.slices.contains_key(start)),
        )
        .min();
    let basis = Basis { valid: next.map(|start| Instant(i64::MIN)..calendar.end_of(start)), ..job.wanted.clone() };
    let used: BTreeSet<u32> = ledger.slices.values().copied().collect();
    ledger.codes.retain(|code, _| used.contains(code));
    stale.retain(|start| ledger.slices.contains_key(start));
    (ledger.columns, ledger.notes.lineage, ledger.notes.pending) = (columns.clone(), lineage, stale);
    // With new columns, a stopped partition's old rows could not stay as they are.
    let without_stopped = stored.columns.iter().all(|column| columns.contains(column));
    let idle = if chosen.is_empty() && !job.because(|reason| *reason == Reason::Checks) {
        Status::Fresh
    } else {
        Status::Unchanged
    };
    publish(job, &stage, gate, Candidate { ledger, basis, kept, new: judged.new, without_stopped }, report, idle)
}

/// The table's columns and their lineage. Partitions of several codes share it, so it has every column of any of them.
fn shape<'p>(
    job: &Job,
    programs: impl Iterator<Item = &'p Program>,
    stored: &Ledger,
    has_survivors: bool,
    by: &str,
) -> Result<(Vec<Column>, Lineage)> {
    let (mut columns, mut lineage) =
        (Vec::<Column>::new(), if has_survivors { stored.notes.lineage.clone() } else { Lineage::new() });
    let mut add =
        |column: Column| columns.extend(columns.iter().all(|known| known.name != column.name).then_some(column));
    for program in programs {
        for found in program.columns() {
            // A function's types follow its values, so one partition's must not narrow those of the rest.
            let is_wider = |known: &&Column| {
                !program.shows(&found.name)
                    || matches!(program.step, Step::Python(_))
                        && has_survivors
                        && (&known.kind, &found.kind) == (&Type::Float, &Type::Int)
            };
            add(stored
                .columns
                .iter()
                .find(|known| known.name == found.name)
                .filter(is_wider)
                .cloned()
                .unwrap_or(found));
        }
        program
            .lineage(job)?
            .into_iter()
            .for_each(|(column, origins)| lineage.entry(column).or_default().extend(origins));
    }
    stored.columns.iter().filter(|_| has_survivors).cloned().for_each(add);
    if columns.is_empty() {
        // A function that has returned nothing yet has not said what its columns are.
        columns =
            if stored.columns.is_empty() { vec![Column::new(by, Type::Timestamp)] } else { stored.columns.clone() };
    }
    Ok((declared(job, &columns)?, lineage))
}

/// The built partitions that are no longer what a build would give.
fn stale(
    job: &Job,
    ledger: &Ledger,
    calendar: Calendar,
    current: u32,
    programs: &mut BTreeMap<u32, Program>,
) -> Result<BTreeSet<Instant>> {
    let everything = job.because(|reason| {
        matches!(reason, Reason::Forced | Reason::Settings)
            || *reason == Reason::Libraries && !job.asset.loading.keep_history
    });
    let mut stale: BTreeSet<Instant> =
        ledger.notes.pending.iter().filter(|start| ledger.slices.contains_key(start)).copied().collect();
    let mut by_code: BTreeMap<u32, Vec<Range<Instant>>> = BTreeMap::new();
    for (start, code) in &ledger.slices {
        if everything || *code != current && !job.asset.loading.keep_history {
            stale.insert(*start);
        } else if job.because(|reason| matches!(reason, Reason::Input(_))) {
            by_code.entry(*code).or_default().push(*start..calendar.end_of(*start));
        }
    }
    for (code, slices) in by_code {
        let program = load(job, ledger, code, programs)?;
        for table in &program.step.tables().into_iter().map(|table| table.value).collect::<BTreeSet<_>>() {
            let name = table.to_string();
            let Some(seen) =
                job.head.basis.inputs.get(&name).filter(|_| job.reasons.contains(&Reason::Input(name.clone())))
            else {
                continue;
            };
            let reader = program.reader(table).filter(|_| table.shelf == Shelf::Published);
            let changed = reader
                .map(|plan| {
                    Ok::<_, Error>(job.store.changed_rows(
                        &table.name,
                        seen.entry,
                        &plan.reads(table)?,
                        &job.project.memory,
                    )?)
                })
                .transpose()?
                .flatten();
            let reached = reader
                .zip(changed)
                .map_or_else(|| Ok(vec![true; slices.len()]), |(plan, rows)| plan.reached(table, &rows, &slices))?;
            stale.extend(slices.iter().zip(reached).filter(|(_, reached)| *reached).map(|(slice, _)| slice.start));
        }
    }
    Ok(stale)
}

fn register(ledger: &mut Ledger, code: Code) -> u32 {
    let known = ledger.codes.iter().find(|(_, known)| known.digest == code.digest).map(|(key, _)| *key);
    let key = known.unwrap_or_else(|| ledger.codes.keys().next_back().map_or(0, |last| last + 1));
    ledger.codes.entry(key).or_insert(code);
    key
}

fn load<'p>(job: &Job, ledger: &Ledger, key: u32, programs: &'p mut BTreeMap<u32, Program>) -> Result<&'p mut Program> {
    Ok(match programs.entry(key) {
        Entry::Occupied(loaded) => loaded.into_mut(),
        Entry::Vacant(place) => place.insert(
            Program::recorded(job, &ledger.codes[&key])
                .map_err(|error| error.within("the recorded code of an earlier partition"))?,
        ),
    })
}

pub(super) fn run(
    job: &Job,
    program: &Program,
    results: &Results,
    starts: &[Instant],
    calendar: Calendar,
) -> Result<()> {
    let is_sliced =
        program.drop.iter().any(|(_, sql)| sql.variables.contains_key("start") || sql.variables.contains_key("end"));
    let slices: Vec<_> = starts.iter().map(|start| *start..calendar.end_of(*start)).collect();
    let mut read = 0;
    // Rules that use the slice are compiled for each; otherwise all slices share one intake, and so their files.
    let size = if is_sliced { 1 } else { slices.len().max(1) };
    for first in (0..slices.len()).step_by(size) {
        let bindings = Bindings { slice: Some(slices[first].clone()), ..program.bindings.clone() };
        let intake = results.intake(job.drop_rules(&program.drop, results.inspector.columns, &bindings)?)?;
        let mut done = first;
        while done < first + size {
            if done == read {
                read += program.read_ahead(job, &slices[read..]);
            }
            let wave = &slices[done..read.min(first + size)];
            wave.par_iter().try_for_each(|slice| {
                let batches = program.rows(job, Some(slice.clone()));
                batches
                    .and_then(|batches| results.take(&intake, Some(slice.start), batches))
                    .map_err(|error| error.within(format_args!("partition {}", calendar.label(slice.start))))
            })?;
            done += wave.len();
        }
        results.gathered.lock().absorb(intake.finish()?);
    }
    Ok(())
}
