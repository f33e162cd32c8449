//! A SQL step that is computed one partition at a time, and its backfills.
//!
//! Invariant: a partition that may be stale is built again or stays in `pending`. Where it cannot be shown that a
//! change does not reach a partition, it does.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rayon::prelude::*;
use tidegate_core::{Calendar, Column, Digest, Instant};
use tidegate_project::sql::{Expression, Query, Shelf, Sql};
use tidegate_project::{Asset, Kind, Line, Literal, Partition, Problem, Project};
use tidegate_store::{Basis, Build, Code, Ledger, Status};

use super::{Results, declared, step};
use crate::decide::{self, Reason};
use crate::engine::{Bindings, Plan};
use crate::gate::{Gate, Inspector};
use crate::job::{Job, need_time};
use crate::private::private_given;
use crate::publish::{Candidate, KEPT, publish, refuse_retype, retype};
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

/// One version of the step's code, ready to run.
struct Program {
    query: Query,
    drop: Vec<(String, Sql)>,
    bindings: Bindings,
    plan: Box<dyn Plan>,
}

pub(crate) fn check_backfill(runner: &Runner, asset: &Asset, backfill: &Backfill) -> Result<()> {
    let (Kind::Step(query), Some(partition)) = (&asset.kind, &asset.loading.partition) else {
        let hint = format!("`tidegate run {} --force` builds all of it again", asset.name);
        return Err(Problem::new(format!("`{}` is not a step with partitions", asset.name)).hint(hint).into());
    };
    let calendar = Calendar { every: partition.every, zone: runner.project.zone };
    let chosen = backfill.partitions(partition, calendar, runner.as_of);
    if chosen.is_empty() {
        let hint = "a partition can be built from the step's `start` on, once it is complete at `--as-of`".to_owned();
        return Err(Problem::new(format!(
            "`{}` has no partition from {} to {}",
            asset.name,
            calendar.label(backfill.from),
            calendar.label(backfill.to)
        ))
        .hint(hint)
        .into());
    }
    let (ledger, current) = (runner.store.ledger(&asset.name)?, current_code(runner.project, asset, query));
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
            .complete(self.from.max(partition.start.unwrap_or(self.from)), as_of)
            .take_while(|start| *start <= self.to)
            .collect()
    }
}

pub(crate) fn build(job: &Job, query: &Query, partition: &Partition, backfill: Option<&Backfill>) -> Result<Build> {
    let calendar = Calendar { every: partition.every, zone: job.project.zone };
    let first = calendar.start_of(partition.start.unwrap_or_default());
    let (stored, stage) = (job.ledger()?, job.stage());
    let mut ledger = (*stored).clone();
    let current = register(&mut ledger, current_code(job.project, job.asset, query));
    let mut programs = BTreeMap::from([(current, Program::current(job, query)?)]);
    let by =
        need_time(&declared(job, programs[&current].plan.columns())?, &partition.by, "partition", &job.asset.name)?
            .name
            .clone();
    if ledger.notes.partitions.replace((by.clone(), calendar)) != Some((by, calendar)) {
        ledger.slices.clear();
    }
    ledger.slices.retain(|start, _| *start >= first);
    let survivors: BTreeSet<Instant> = ledger.slices.keys().copied().collect();

    let due: Vec<Instant> = calendar.complete(first, job.bindings.as_of).take(MOST_PARTITIONS + 1).collect();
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
    for code in codes.values() {
        Program::load(job, &ledger, *code, &mut programs)?;
    }

    // Partitions of several codes share a table, which has every column that any of them has.
    let has_survivors = survivors.iter().any(|start| !chosen.contains(start));
    let running = programs.iter().filter(|(code, _)| **code != current && codes.values().any(|used| used == *code));
    let mut columns = declared(job, programs[&current].plan.columns())?;
    let mut lineage = step::lineage(&*programs[&current].plan);
    let (others, old_lineage) =
        (has_survivors.then_some(&stored.columns[..]), has_survivors.then(|| stored.notes.lineage.clone()));
    for column in others.into_iter().chain(running.clone().map(|(_, program)| program.plan.columns())).flatten() {
        columns.extend(columns.iter().all(|known: &Column| known.name != column.name).then(|| column.clone()));
    }
    for (column, origins) in
        old_lineage.into_iter().chain(running.map(|(_, program)| step::lineage(&*program.plan))).flatten()
    {
        lineage.entry(column).or_default().extend(origins);
    }
    let private = private_given(job.project, job.store, job.asset, &lineage)?;
    if job.because(|reason| matches!(reason, Reason::Code | Reason::Settings | Reason::Variable(_))) {
        ledger.notes.shares.clear();
    }
    let (inspector, mut gate) = (Inspector::new(job, &columns, &private), Gate::new(job, &columns, &private, &ledger)?);
    let results = Results::new(&inspector, &stage);
    for (code, program) in &programs {
        let starts: Vec<Instant> = codes.iter().filter(|(_, used)| *used == code).map(|(start, _)| *start).collect();
        program.run(job, &results, &starts, calendar)?;
    }

    let labels: Vec<_> = chosen.iter().map(|start| (Some(*start), calendar.label(*start))).collect();
    let partitions = labels.iter().map(|(_, label)| label.clone()).collect();
    let mut report = Build { partitions, notices: programs[&current].plan.cautions(), ..job.report() };
    if let Some(code) = backfill.and_then(|backfill| backfill.code) {
        report.why = format!("backfill with {} code", if code == WhichCode::Current { "current" } else { "recorded" });
    }
    let judged = results.judge(&mut gate, labels, None, &ledger, &mut report)?;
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
        .chain(calendar.complete(first, Instant(i64::MAX)).find(|start| !ledger.slices.contains_key(start)))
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

/// The built partitions that are no longer what a build would give.
fn stale(
    job: &Job,
    ledger: &Ledger,
    calendar: Calendar,
    current: u32,
    programs: &mut BTreeMap<u32, Program>,
) -> Result<BTreeSet<Instant>> {
    let everything = job.because(|reason| matches!(reason, Reason::Forced | Reason::Settings));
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
        let program = Program::load(job, ledger, code, programs)?;
        for table in program.query.tables.iter().map(|table| &table.value).collect::<BTreeSet<_>>() {
            let name = table.to_string();
            let Some(seen) =
                job.head.basis.inputs.get(&name).filter(|_| job.reasons.contains(&Reason::Input(name.clone())))
            else {
                continue;
            };
            let changed = match table.shelf {
                Shelf::Published => job.store.changed_rows(&table.name, seen.entry, &program.plan.reads(table)?)?,
                _ => None,
            };
            let reached = changed
                .map_or_else(|| Ok(vec![true; slices.len()]), |rows| program.plan.reached(table, &rows, &slices))?;
            stale.extend(slices.iter().zip(reached).filter(|(_, reached)| *reached).map(|(slice, _)| slice.start));
        }
    }
    Ok(stale)
}

fn current_code(project: &Project, asset: &Asset, query: &Query) -> Code {
    let variables = decide::variables(project, &asset.code());
    let recorded = |name: &String| {
        let scalar = &project.vars[name];
        (
            name.clone(),
            scalar
                .written
                .as_ref()
                .map_or_else(|| serde_json::json!(scalar.value), |written| serde_json::json!({"environment": written})),
        )
    };
    Code {
        digest: Digest::of(&(query, &asset.loading.drop, &variables)),
        query: query.sql.text.clone(),
        drop: asset.loading.drop.iter().map(|(reason, sql)| (reason.clone(), sql.text.clone())).collect(),
        variables: variables.keys().map(recorded).collect(),
    }
}

fn register(ledger: &mut Ledger, code: Code) -> u32 {
    let known = ledger.codes.iter().find(|(_, known)| known.digest == code.digest).map(|(key, _)| *key);
    let key = known.unwrap_or_else(|| ledger.codes.keys().next_back().map_or(0, |last| last + 1));
    ledger.codes.entry(key).or_insert(code);
    key
}

impl Program {
    fn current(job: &Job, query: &Query) -> Result<Self> {
        let (drop, bindings) = (job.asset.loading.drop.clone(), job.bindings.clone());
        Ok(Self { plan: step::plan(job, query, &bindings)?, query: query.clone(), drop, bindings })
    }

    fn load<'p>(job: &Job, ledger: &Ledger, key: u32, programs: &'p mut BTreeMap<u32, Self>) -> Result<&'p Self> {
        if let std::collections::btree_map::Entry::Vacant(place) = programs.entry(key) {
            place.insert(
                Self::recorded(job, &ledger.codes[&key])
                    .map_err(|error| error.within("the recorded code of an earlier partition"))?,
            );
        }
        Ok(&programs[&key])
    }

    fn recorded(job: &Job, code: &Code) -> Result<Self> {
        let mut bindings = job.bindings.clone();
        for (name, value) in &code.variables {
            let value = match value["environment"].as_str() {
                Some(written) => {
                    Literal::guess(&job.project.env.expand(written).map_err(Error::wrong)?.unwrap_or_default())
                }
                None => serde_json::from_value(value.clone()).map_err(Error::compute)?,
            };
            bindings.variables.insert(name.clone(), value);
        }
        let query = Query::step(&code.query)?;
        let drop = code
            .drop
            .iter()
            .map(|(reason, text)| Ok((reason.clone(), Expression::parse(text, Line(0))?.sql)))
            .collect::<Result<_>>()?;
        Ok(Self { plan: step::plan(job, &query, &bindings)?, query, drop, bindings })
    }

    fn run(&self, job: &Job, results: &Results, starts: &[Instant], calendar: Calendar) -> Result<()> {
        let is_sliced =
            self.drop.iter().any(|(_, sql)| sql.variables.contains_key("start") || sql.variables.contains_key("end"));
        // Rules that use the slice are compiled for each; otherwise all slices share one intake, and so their files.
        for starts in starts.chunks(if is_sliced { 1 } else { usize::MAX }) {
            let bindings = Bindings { slice: Some(starts[0]..calendar.end_of(starts[0])), ..self.bindings.clone() };
            let intake = results.intake(job.drop_rules(&self.drop, results.inspector.columns, &bindings)?);
            starts.par_iter().try_for_each(|start| {
                let batches = self.plan.run(Some(*start..calendar.end_of(*start)), &job.cancel);
                batches
                    .and_then(|batches| results.take(&intake, Some(*start), batches))
                    .map_err(|error| error.within(format_args!("partition {}", calendar.label(*start))))
            })?;
            results.gathered.lock().absorb(intake.finish());
        }
        Ok(())
    }
}
