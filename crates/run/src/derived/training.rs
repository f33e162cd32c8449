//! A training set: each row of its spine, with every feature as it was known at that row's time.

use std::collections::BTreeSet;
use std::ops::Range;

use arrow::array::{BooleanArray, RecordBatch};
use rayon::prelude::*;
use tidegate_core::{Column, Duration, Instant, Type, conform};
use tidegate_overflow::{Held, Holder};
use tidegate_project::{Asset, Kind, Pick, Problem, TrainingSet};
use tidegate_store::{Attached, Basis, Build, Holding};
use tidegate_temporal::{Asks, Own};

use super::Results;
use super::extended::Extended;
use super::joined;
use crate::engine::{Batches, Formula};
use crate::features::{Bound, Feeding, instants, related};
use crate::intake::{DropRule, Intake, is_true, moments};
use crate::job::{Job, column, need, need_time};
use crate::private::Lineage;
use crate::remote::Remote;
use crate::{Error, Result, Runner};

/// A spine's columns and rows.
#[derive(Clone, Copy)]
struct Spine<'a> {
    columns: &'a [Column],
    rows: &'a [Held],
    time: &'a Column,
}

/// The spine's columns, then each group's values, then the derived ones; and what makes them.
pub(super) struct Layout<'a> {
    pub columns: Vec<Column>,
    lineage: Lineage,
    /// Each with its group's entity.
    pub joins: Vec<(&'a Pick, &'a Vec<String>, Bound<'a>)>,
    pub derived: Vec<Box<dyn Formula>>,
}

/// How a spine's rows meet a group's events. Each pair is the spine's column and the group's.
pub(crate) struct Link<'a> {
    pub on: Vec<(&'a Column, &'a Column)>,
    pub own: Own,
    pub key: Vec<(&'a Column, &'a Column)>,
}

pub(crate) fn build(job: &Job, set: &TrainingSet) -> Result<Build> {
    let (table, stage, remote) = (job.store.ledger(&set.from.value)?, job.stage(), Remote::of(job));
    let time = need_time(&table.columns, &set.time, "time", &set.from.value)?;
    let (layout, pieces) = (Layout::new(job, set, &table.columns)?, table.pieces(&[Holding::Table]));
    // On a cluster, the executors read the spine.
    let rows =
        job.hold(&Holder::new(&job.project.memory), if remote.is_some() { &[] } else { &pieces }, &table.columns)?;
    let mut ledger = (*job.ledger()?).clone();
    (ledger.columns, ledger.notes.lineage) = (super::declared(job, &layout.columns)?, layout.lineage.clone());

    let (drops, mut basis) = (drops(job, &ledger.columns)?, job.wanted.clone());
    if let Some(matures) = set.matures {
        let stable = match remote {
            Some(remote) => joined::stable(remote, &pieces, time)?,
            None => same_labels(job, &rows, time, matures)?,
        };
        basis.valid =
            Some(basis.valid.map_or(stable.clone(), |valid| valid.start.max(stable.start)..valid.end.min(stable.end)));
    }
    match &set.guideline {
        Some(guideline) => stage.attach(&mut ledger, Attached::Guideline, guideline.text.as_bytes())?,
        None => drop(ledger.attachments.remove(&Attached::Guideline)),
    }
    let take = |results: &Results, intake: &Intake| {
        if let Some(remote) = remote {
            return joined::take(remote, set, &layout, results);
        }
        let joined = assemble(job, set, layout, Spine { columns: &table.columns, rows: &rows, time })?;
        let make = |lot: &[usize]| lot.iter().map(|at| joined.batch(*at)).collect();
        results.take_made(intake, &Vec::from_iter(0..rows.len()), |at| joined.rows_and_bytes(*at), make)
    };
    super::whole(job, ledger, &stage, drops, take, basis, job.report())
}

/// Those of a training set with these columns.
pub(super) fn drops(job: &Job, columns: &[Column]) -> Result<Vec<DropRule<'static>>> {
    let mut drops = job.drop_rules(&job.asset.loading.drop, columns, job.bindings)?;
    if let Kind::TrainingSet(TrainingSet { from, time, matures: Some(matures), .. }) = &job.asset.kind {
        let spine = job.store.ledger(&from.value)?;
        drops.insert(0, immature(job, need_time(&spine.columns, time, "time", &from.value)?, *matures));
    }
    Ok(drops)
}

impl Runner<'_> {
    /// Any rows, with these groups' or values' features as of each row's `time`. `source` says where they are from.
    pub fn join_features(
        &self,
        features: &[String],
        time: &str,
        columns: &[Column],
        mut rows: Vec<Held>,
        source: &str,
    ) -> Result<(Vec<Column>, Batches)> {
        let asset = Asset::joining(source, source, time, features, self.project)?;
        let Kind::TrainingSet(set) = &asset.kind else { unreachable!("it was made as one") };
        if let Some(stale) = self
            .status(&asset.upstream().into_iter().filter(|name| *name != set.from.value).collect::<Vec<_>>())?
            .iter()
            .find(|build| build.version.is_none())
        {
            return Err(Problem::new(format!("`{}` has not been built", stale.name))
                .hint("`tidegate run` builds it".to_owned())
                .into());
        }
        rows.retain(|batch| batch.rows() > 0);
        let time = crate::job::need(columns, time, "time", source)?;
        if !time.kind.is_time() {
            return Err(Problem::new(format!("`{}` of `{source}` is {}, and not a time", time.name, time.kind))
                .hint("write each of its values like 2026-03-01 or 2026-03-01T10:30:00".to_owned())
                .into());
        }
        let spine = Spine { columns, rows: &rows, time };
        let (bindings, basis) = (self.bindings(), Basis::default());
        let job = &self.job(&asset, &bindings, &basis, &[], 0);
        Ok(assemble(job, set, Layout::new(job, set, columns)?, spine)?.into_batches())
    }
}

impl<'a> Layout<'a> {
    pub fn new(job: &'a Job<'a>, set: &'a TrainingSet, spine: &[Column]) -> Result<Self> {
        let from = |asset: &str, column: &str| BTreeSet::from([(asset.to_owned(), column.to_owned())]);
        let mut lineage: Lineage =
            spine.iter().map(|column| (column.name.clone(), from(&set.from.value, &column.name))).collect();
        let (mut columns, mut joins) = (spine.to_vec(), Vec::new());
        for pick in &set.features {
            let Kind::Features(group) = &job.project.asset(&pick.group.value)?.kind else {
                unreachable!("the project has checked its picks")
            };
            let bound = Bound::new(job, group, pick.of(group))?;
            for (value, kind) in bound.values.iter().zip(bound.types()?) {
                columns.push(Column::new(format!("{}{}", pick.prefix, value.name), kind));
                lineage.insert(format!("{}{}", pick.prefix, value.name), from(&pick.group.value, &value.name));
            }
            joins.push((pick, &group.entity, bound));
        }
        super::declared(job, &columns)?;
        let mut derived = Vec::new();
        for (name, sql) in &set.derive {
            let formula = job.formula(sql, &columns)?;
            lineage.insert(
                name.clone(),
                formula.columns().iter().filter_map(|column| lineage.get(&column.name)).flatten().cloned().collect(),
            );
            columns.push(Column::new(name, formula.kind().clone()));
            derived.push(formula);
        }
        Ok(Self { columns, lineage, joins, derived })
    }
}

fn assemble(
    job: &Job,
    set: &TrainingSet,
    Layout { columns, joins, derived, .. }: Layout,
    spine: Spine,
) -> Result<Extended> {
    let mut added = Vec::new();
    for (pick, entity, bound) in &joins {
        added.push((join(job, set, pick, entity, bound, spine)?, bound.values.len()));
    }
    Ok(Extended { columns, rows: spine.rows.to_vec(), added, derived })
}

fn join(
    job: &Job,
    set: &TrainingSet,
    pick: &Pick,
    entity: &[String],
    bound: &Bound,
    spine: Spine,
) -> Result<Vec<Held>> {
    let Spine { columns: spine, rows, time } = spine;
    let link = Link::new(job, set, pick, entity, bound, spine)?;
    let read: Vec<&str> =
        link.on.iter().chain(&link.key).map(|(ours, _)| *ours).chain([time]).map(|ours| &*ours.name).collect();
    let holder = Holder::new(&job.project.memory);
    let asks = |batch: &Held| {
        let batch = batch.only(&read)?;
        Ok(holder.hold(link.asks(job, set, pick, time, &batch)?.to_batch()?)?)
    };
    Feeding::new(bound)?.join(rows.par_iter().map(asks).collect::<Result<_>>()?, link.own)
}

impl<'a> Link<'a> {
    pub fn new(
        job: &Job,
        set: &TrainingSet,
        pick: &Pick,
        entity: &[String],
        bound: &'a Bound,
        spine: &'a [Column],
    ) -> Result<Self> {
        let group = &pick.group.value;
        let mut on = Vec::new();
        for (name, theirs) in entity.iter().zip(&bound.entity) {
            let ours =
                need(spine, pick.on.get(name).unwrap_or(name), "entity", &set.from.value).map_err(
                    |error| match error {
                        Error::Wrong(problem) => problem
                            .hint(format!(
                                "say which column it is, as in `{{ group: {group}, on: {{ {name}: COLUMN }} }}`"
                            ))
                            .into(),
                        other => other,
                    },
                )?;
            on.push((ours, theirs));
        }
        let carried: Option<Vec<_>> = bound
            .key
            .iter()
            .map(|theirs| Some((column(spine, &theirs.name).filter(|ours| compares(ours, theirs))?, theirs)))
            .collect();
        let is_entity =
            bound.key.len() == bound.entity.len() && bound.key.iter().all(|part| bound.entity.contains(part));
        let has_latest = bound.values.iter().any(|value| value.window.is_none());
        let (own, key) = match carried.filter(|key| !key.is_empty() && !is_entity && has_latest) {
            Some(key) => (Own::Key, key),
            None if related(job.project, &set.from.value, group) => (Own::SameTime, vec![]),
            None => (Own::Unrelated, vec![]),
        };
        Ok(Self { on, own, key })
    }

    /// What these rows of the spine ask of the group.
    pub fn asks(&self, job: &Job, set: &TrainingSet, pick: &Pick, time: &Column, batch: &RecordBatch) -> Result<Asks> {
        let group = &pick.group.value;
        let array = |(ours, theirs): &(&Column, &Column)| {
            let array = &batch[ours.name.as_str()];
            let fitted = conform(array, &theirs.kind, job.project.zone).ok();
            fitted.filter(|_| compares(ours, theirs) || array.null_count() == array.len()).ok_or_else(|| {
                let message = format!(
                    "`{}` is {} in `{}`, but `{}` is {} in `{group}`",
                    ours.name, ours.kind, set.from.value, theirs.name, theirs.kind
                );
                Error::from(Problem::new(message).hint("declare one `type` for both".to_owned()))
            })
        };
        let arrays = |pairs: &[(&Column, &Column)]| pairs.iter().map(array).collect::<Result<_>>();
        Ok(Asks {
            entity: arrays(&self.on)?,
            time: instants(job, &batch[time.name.as_str()])?,
            key: arrays(&self.key)?,
        })
    }
}

/// Text is never matched with numbers, since `007` would meet 7.
fn compares(ours: &Column, theirs: &Column) -> bool {
    ours.kind == theirs.kind
        || ours.kind.is_number() && theirs.kind.is_number()
        || (&ours.kind, &theirs.kind) == (&Type::Date, &Type::Timestamp)
}

/// A row with no time cannot be shown to be old enough.
fn immature(job: &Job, time: &Column, matures: Duration) -> DropRule<'static> {
    let (name, zone, latest) = (time.name.clone(), job.project.zone, (job.bindings.as_of - matures).0);
    let rule = move |batch: &RecordBatch| {
        let is_mature = BooleanArray::from_unary(&moments(&batch[name.as_str()], zone)?, |time| time <= latest);
        Ok(BooleanArray::new(!&is_true(&is_mature), None))
    };
    ("label not mature".to_owned(), Box::new(rule))
}

/// The values of `$as_of` at which exactly the same rows are mature.
pub(super) fn same_labels(job: &Job, rows: &[Held], time: &Column, matures: Duration) -> Result<Range<Instant>> {
    let mut stable = Instant(i64::MIN)..Instant(i64::MAX);
    for batch in rows {
        let batch = batch.only(&[&time.name])?;
        for ripe in
            moments(&batch[time.name.as_str()], job.project.zone)?.iter().flatten().map(|time| Instant(time) + matures)
        {
            if ripe <= job.bindings.as_of {
                stable.start = stable.start.max(ripe)
            } else {
                stable.end = stable.end.min(ripe)
            }
        }
    }
    Ok(stable)
}
