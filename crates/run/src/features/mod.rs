//! Feature groups: a definition bound to its table, and the rows that it feeds to the kernels.

mod feeding;

use std::collections::BTreeSet;

use arrow::array::{ArrayRef, RecordBatch};
use itertools::Itertools;
use tidegate_core::words::counted;
use tidegate_core::{Column, Digest, Type, Zone, conform, schema_of};
use tidegate_project::{Asset, Feature, FeatureGroup, Kind, Project};
use tidegate_store::{Attached, Build, Checked, Content, Head, Holding, Piece};
use tidegate_temporal::{Events, Group, Value};

pub(crate) use self::feeding::Feeding;
use crate::engine::Formula;
use crate::gate::{Gate, Inspector, refusal, verdict};
use crate::job::{Job, need_all, need_time};
use crate::model::Definition;
use crate::model::derivation::Derivations;
use crate::private::{CHOSEN_BY, Lineage, private_columns};
use crate::publish::publish_other;
use crate::{Error, Result};

/// Some of a group's values, compiled for its table.
pub(crate) struct Bound<'a> {
    job: &'a Job<'a>,
    pub table: &'a Asset,
    pub values: Vec<&'a Feature>,
    pub group: Group,
    pub entity: Vec<Column>,
    pub key: Vec<Column>,
    pub reader: Reader,
    /// The rows of an upserted source that are no longer in its table, and its deliveries' ranks.
    pub past: Vec<Piece>,
    ranks: Vec<u32>,
}

/// Takes a table's rows as a group's events.
pub(crate) struct Reader {
    pub entity: Vec<Column>,
    /// Keys break ties between latest values and link revisions. Without either, they are not read.
    pub key: Vec<Column>,
    pub time: Column,
    known_at: Option<Column>,
    inputs: Vec<Box<dyn Formula>>,
    zone: Zone,
}

impl Reader {
    pub fn columns(&self) -> Vec<Column> {
        let read = self.key.iter().chain(self.inputs.iter().flat_map(|input| input.columns()));
        self.placing().into_iter().chain(read.cloned()).unique_by(|column| column.name.clone()).collect()
    }

    /// The columns that say whose a row is, and when.
    pub fn placing(&self) -> Vec<Column> {
        self.entity.iter().chain([&self.time]).chain(&self.known_at).unique_by(|column| &column.name).cloned().collect()
    }

    pub fn events(&self, batch: &RecordBatch) -> Result<Events> {
        let inputs = self.inputs.iter().map(|input| input.evaluate(batch)).collect::<Result<_>>()?;
        Ok(Events { key: arrays(batch, &self.key), inputs, ..self.places(batch)? })
    }

    /// The events without their keys and inputs, for which [`Self::placing`] is enough.
    pub fn places(&self, batch: &RecordBatch) -> Result<Events> {
        let time = |column: &Column| instants_in(self.zone, &batch[column.name.as_str()]);
        Ok(Events {
            entity: arrays(batch, &self.entity),
            time: time(&self.time)?,
            known_at: self.known_at.as_ref().map(time).transpose()?,
            key: vec![],
            inputs: vec![],
        })
    }
}

fn arrays(batch: &RecordBatch, columns: &[Column]) -> Vec<ArrayRef> {
    columns.iter().map(|column| batch[column.name.as_str()].clone()).collect()
}

impl<'a> Bound<'a> {
    /// With no past.
    pub fn compile(job: &'a Job<'a>, definition: &FeatureGroup, values: Vec<&'a Feature>) -> Result<Self> {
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
        let group = Group {
            ttl: definition.ttl,
            max_lag: definition.max_lag,
            inputs: inputs.iter().map(|input| input.kind().clone()).collect(),
            values: values.iter().map(value).collect(),
        };
        let entity = need_all(&ledger.columns, &definition.entity, "entity", name)?;
        let key = need_all(&ledger.columns, &table.contract.key, "key", name)?;
        let time = |column, setting| need_time(&ledger.columns, column, setting, name).cloned();
        let reader = Reader {
            entity: entity.clone(),
            key: if group.has_latest() { key.clone() } else { vec![] },
            time: time(&definition.time, "time")?,
            known_at: definition.known_at.as_ref().map(|column| time(column, "known_at")).transpose()?,
            inputs,
            zone: job.project.zone,
        };
        Ok(Self { job, table, values, group, entity, key, reader, past: vec![], ranks: vec![] })
    }

    /// With the table's past as it is published.
    pub fn new(job: &'a Job<'a>, definition: &FeatureGroup, values: Vec<&'a Feature>) -> Result<Self> {
        let ledger = job.store.ledger(&definition.from.value)?;
        let past = ledger.pieces(&[Holding::Deleted, Holding::Superseded]);
        Ok(Self::compile(job, definition, values)?.with_past(past, ledger.ranks()))
    }

    pub fn with_past(mut self, past: Vec<Piece>, ranks: Vec<u32>) -> Self {
        if !past.is_empty() {
            self.reader.key.clone_from(&self.key);
        }
        Self { past, ranks, ..self }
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
            Kernel::Source(cause) => cause.downcast().map_or_else(Error::compute, |error| *error),
            Kernel::Overflowing(error) => {
                Error::from(error).within(format_args!("the join with `{}`", self.table.name))
            }
            Kernel::Arrow(error) => tidegate_overflow::Error::from(error).into(),
            other => Error::compute(other),
        }
    }

    fn lineage(&self) -> Lineage {
        let origins = |value: &Value| {
            value
                .input
                .iter()
                .flat_map(|input| self.reader.inputs[*input].columns())
                .map(|column| (self.table.name.clone(), column.name.clone()))
                .collect()
        };
        let choosing = self.reader.placing().into_iter().map(|column| (self.table.name.clone(), column.name));
        let values = self.values.iter().map(|value| value.name.clone()).zip(self.group.values.iter().map(origins));
        values.chain([(CHOSEN_BY.to_owned(), choosing.collect())]).collect()
    }

    /// With no `known_at`, a correction would be seen from before it was made.
    fn check_revisions(&self) -> Result<Checked> {
        let expected = "every revision to have a time of its own";
        let Some(leak) = Feeding::new(self)?.backdated()? else {
            return Ok(verdict("known_at", None, true, 0.into(), expected));
        };
        let (table, time) = (&self.table.name, &self.reader.time.name);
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
    if bound.reader.known_at.is_none() && !bound.past.is_empty() {
        gate.conclude(&bound.table.name, Digest(0), Default::default(), vec![bound.check_revisions()?]);
    }
    ledger.notes.lineage = bound.lineage();
    let (stage, built) = (job.stage(), Definition::of(job, job.asset, definition, &bound.values)?);
    stage.attach(&mut ledger, Attached::Definition, &serde_json::to_vec(&built).map_err(Error::compute)?)?;
    Derivations::advance(job, definition, &stage, &mut ledger)?;
    let (basis, contents) = (job.wanted, job.wanted.inputs.values().map(|seen| seen.content).collect::<Vec<_>>());
    let fingerprint = Digest::of(&(basis.settings, &basis.variables, &basis.valid, contents));
    publish_other(
        job,
        &stage,
        gate,
        ledger,
        Head { fingerprint, content: Content { table: fingerprint, ..Content::default() }, ..Head::default() },
        job.report(),
    )
}

pub(crate) fn instants(job: &Job, array: &ArrayRef) -> Result<ArrayRef> {
    instants_in(job.project.zone, array)
}

fn instants_in(zone: Zone, array: &ArrayRef) -> Result<ArrayRef> {
    conform(array, &Type::Timestamp, zone).map_err(|_| Error::compute("a date lies beyond any calendar"))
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
