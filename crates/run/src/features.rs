//! Feature groups: a definition bound to its table, and the rows that it feeds to the kernels.

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use arrow::compute::concat_batches;
use tidegate_core::words::counted;
use tidegate_core::{Column, Digest, Type, conform, schema_of};
use tidegate_project::{Asset, Feature, FeatureGroup, Kind, Project};
use tidegate_store::upsert::with_origin;
use tidegate_store::{Build, Checked, Content, Head, Holding, Piece};
use tidegate_temporal::{Backdated, Events, Group, Revisions, Value};

use crate::engine::Formula;
use crate::gate::{Gate, Inspector, refusal, verdict};
use crate::job::{Job, need_all, need_time};
use crate::private::{CHOSEN_BY, Lineage, private_columns};
use crate::publish::publish_other;
use crate::source::upsert_rule;
use crate::{Error, Result};

/// Some of a group's values, compiled for its table.
pub(crate) struct Bound<'a> {
    job: &'a Job<'a>,
    table: &'a Asset,
    pub values: Vec<&'a Feature>,
    pub group: Group,
    pub entity: Vec<Column>,
    pub key: Vec<Column>,
    time: Column,
    known_at: Option<Column>,
    inputs: Vec<Box<dyn Formula>>,
    /// The rows of an upserted source that are no longer in its table.
    past: Vec<Piece>,
}

impl<'a> Bound<'a> {
    pub fn new(job: &'a Job<'a>, definition: &FeatureGroup, values: Vec<&'a Feature>) -> Result<Self> {
        let table = job.project.asset(&definition.from.value)?;
        let (ledger, name) = (job.store.ledger(&table.name)?, &table.name);
        let (mut codes, mut inputs) = (Vec::new(), Vec::new());
        for sql in values.iter().filter_map(|value| value.input.as_ref()) {
            if !codes.contains(&sql.code) {
                inputs.push(job.formula(sql, &ledger.columns)?);
                codes.push(sql.code);
            }
        }
        let value = |value: &&Feature| Value {
            input: value.input.as_ref().and_then(|sql| codes.iter().position(|code| *code == sql.code)),
            window: value.window,
        };
        Ok(Self {
            group: Group {
                ttl: definition.ttl,
                max_lag: definition.max_lag,
                inputs: inputs.iter().map(|input| input.kind().clone()).collect(),
                values: values.iter().map(value).collect(),
            },
            entity: need_all(&ledger.columns, &definition.entity, "entity", name)?,
            key: need_all(&ledger.columns, &table.contract.key, "key", name)?,
            time: need_time(&ledger.columns, &definition.time, "time", name)?.clone(),
            known_at: definition
                .known_at
                .as_ref()
                .map(|column| need_time(&ledger.columns, column, "known_at", name).cloned())
                .transpose()?,
            past: ledger.pieces(&[Holding::Deleted, Holding::Superseded]),
            job,
            table,
            values,
            inputs,
        })
    }

    pub fn types(&self) -> Result<Vec<Type>> {
        self.group.types().map_err(|error| self.explain(error))
    }

    pub fn explain(&self, error: tidegate_temporal::Error) -> Error {
        use tidegate_temporal::Error as Kernel;
        match error {
            Kernel::Cancelled(cancelled) => cancelled.into(),
            Kernel::Unsuited { value, .. } => Error::wrong(format!("`{}`: {error}", self.values[value].name)),
            Kernel::Overflow { value, .. } => {
                Error::Compute { summary: format!("`{}`: {error}", self.values[value].name), detail: None }
            }
            other => Error::compute(other),
        }
    }

    /// Keys break ties between latest values and link revisions. Without either, they need not be read.
    fn key_in_use(&self) -> &[Column] {
        if self.past.is_empty() && self.values.iter().all(|value| value.window.is_some()) { &[] } else { &self.key }
    }

    fn columns(&self) -> Vec<Column> {
        let read = self.inputs.iter().flat_map(|input| input.columns());
        let all = self.entity.iter().chain([&self.time]).chain(&self.known_at).chain(self.key_in_use()).chain(read);
        let mut seen = BTreeSet::new();
        all.filter(|column| seen.insert(&column.name)).cloned().collect()
    }

    fn events(&self, batch: &RecordBatch) -> Result<Events> {
        let arrays = |columns: &[Column]| columns.iter().map(|column| batch[column.name.as_str()].clone()).collect();
        let time = |column: &Column| instants(self.job, &batch[column.name.as_str()]);
        Ok(Events {
            entity: arrays(&self.entity),
            time: time(&self.time)?,
            known_at: self.known_at.as_ref().map(time).transpose()?,
            key: arrays(self.key_in_use()),
            inputs: self.inputs.iter().map(|input| input.evaluate(batch)).collect::<Result<_>>()?,
        })
    }

    /// Hands the table's rows to `add`, from many threads.
    pub fn feed(&self, add: impl Fn(&Events) -> Result<(), tidegate_temporal::Error> + Sync) -> Result<()> {
        let pieces = self.job.store.ledger(&self.table.name)?.pieces(&[Holding::Table]);
        self.job.store.scan(&pieces, &self.columns(), |_, batch| {
            self.job.cancel.check()?;
            add(&self.events(&batch)?).map_err(|error| self.explain(error))
        })?;
        Ok(())
    }

    pub fn revisions(&self) -> Result<Vec<Revisions>> {
        let Some(upsert) = self.table.loading.upsert.as_ref().filter(|_| !self.past.is_empty()) else {
            return Ok(vec![]);
        };
        let ledger = self.job.store.ledger(&self.table.name)?;
        let (rule, deletes) = upsert_rule(self.job, upsert, &ledger.columns, ledger.ranks())?;
        let (used, deciding) = (self.columns(), deletes.iter().flat_map(|deletes| deletes.0.columns()));
        let is_needed = |column: &&Column| {
            used.contains(column)
                || rule.order_by.contains(&column.name)
                || deciding.clone().any(|other| other == *column)
        };
        let columns = with_origin(&ledger.columns.iter().filter(is_needed).cloned().collect::<Vec<_>>());
        let rows = concat_batches(&schema_of(&columns), &self.job.store.read(&self.past, &columns)?)?;
        let standings = rule.standings(&rows)?;
        let mut order: Vec<usize> = (0..rows.num_rows()).collect();
        rayon::slice::ParallelSliceMut::par_sort_unstable_by_key(&mut order[..], |row| standings.of(*row));
        let mut precedence = vec![0; order.len()];
        order.into_iter().zip(0..).for_each(|(row, rank)| precedence[row] = rank);
        let deleted = match &deletes {
            Some(deletes) => crate::intake::is_true(&deletes.evaluate(&rows)?),
            None => arrow::buffer::BooleanBuffer::new_unset(rows.num_rows()),
        };
        Ok(vec![Revisions { events: self.events(&rows)?, precedence, deleted: BooleanArray::new(deleted, None) }])
    }

    fn lineage(&self) -> Lineage {
        let origins = |value: &Value| {
            value
                .input
                .iter()
                .flat_map(|input| self.inputs[*input].columns())
                .map(|column| (self.table.name.clone(), column.name.clone()))
                .collect()
        };
        let choosing = self
            .entity
            .iter()
            .chain([&self.time])
            .chain(&self.known_at)
            .map(|column| (self.table.name.clone(), column.name.clone()));
        let values = self.values.iter().map(|value| value.name.clone()).zip(self.group.values.iter().map(origins));
        values.chain([(CHOSEN_BY.to_owned(), choosing.collect())]).collect()
    }

    /// With no `known_at`, a correction would be seen from before it was made.
    fn check_revisions(&self) -> Result<Checked> {
        let expected = "every revision to have a time of its own";
        let backdated = Backdated::new(&self.revisions()?).map_err(|error| self.explain(error))?;
        self.feed(|events| backdated.add(events))?;
        let Some(leak) = backdated.finish() else { return Ok(verdict("known_at", None, true, 0.into(), expected)) };
        let (table, time) = (&self.table.name, &self.time.name);
        let message = format!(
            "`{table}` revises {} without a new `{time}`, so the past would see corrections that were made later",
            counted(leak.keys, "key")
        );
        let hint = format!(
            "set `known_at` to the column that says when each revision arrived, or `known_at: {time}` if corrections count as always known"
        );
        let private = private_columns(self.job.project, self.job.store, self.table)?;
        let key = RecordBatch::try_new(schema_of(&self.key), leak.example)?;
        let example = Some(Inspector::of(self.job, &self.key, &private, vec![]).example(&key, 0, &self.key));
        Ok(Checked { observed: leak.keys.into(), example, ..refusal("known_at", expected, message, Some(hint)) })
    }
}

/// A group stores nothing: building it proves that its definition suits its table.
pub(crate) fn build(job: &Job, definition: &FeatureGroup) -> Result<Build> {
    let bound = Bound::new(job, definition, definition.values.iter().collect())?;
    bound.types()?;
    let (mut ledger, private) = ((*job.ledger()?).clone(), BTreeSet::new());
    let mut gate = Gate::new(job, &[], &private, &ledger)?;
    if bound.known_at.is_none() && !bound.past.is_empty() {
        gate.conclude(&bound.table.name, Digest(0), Default::default(), vec![bound.check_revisions()?]);
    }
    ledger.notes.lineage = bound.lineage();
    let (basis, contents) = (job.wanted, job.wanted.inputs.values().map(|seen| seen.content).collect::<Vec<_>>());
    let fingerprint = Digest::of(&(basis.settings, &basis.variables, &basis.valid, contents));
    publish_other(
        job,
        &job.stage(),
        gate,
        ledger,
        Head { fingerprint, content: Content { table: fingerprint, ..Content::default() }, ..Head::default() },
        job.report(),
    )
}

pub(crate) fn instants(job: &Job, array: &ArrayRef) -> Result<ArrayRef> {
    conform(array, &Type::Timestamp, job.project.zone).map_err(|_| Error::compute("a date lies beyond any calendar"))
}

/// Whether a spine and a group's table come from one table, so that a spine row may be one of the group's events.
pub(crate) fn related(project: &Project, spine: &str, group: &str) -> bool {
    let ancestors = |name: &str| {
        let (mut found, mut next) = (BTreeSet::new(), vec![name.to_owned()]);
        while let Some(asset) = next.pop().and_then(|name| project.assets.get(&name)) {
            if found.insert(&asset.name) {
                // A training set's rows are those of its spine; its groups only add columns.
                let rows_from =
                    if matches!(asset.kind, Kind::TrainingSet(_) | Kind::Predictions(_)) { 1 } else { usize::MAX };
                next.extend(asset.inputs().into_iter().take(rows_from).map(|input| input.value.name));
            }
        }
        found
    };
    !ancestors(spine).is_disjoint(&ancestors(group))
}
