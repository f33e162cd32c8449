//! The way from an upserted source's rows to a group's events: straight, or through row-wise SQL steps.
//!
//! A group that has such a route is filled from the source, so that a pushed row finds the events that it replaces.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::Int64Type;
use tidegate_core::{Column, Instant, Zone, conform, schema_of};
use tidegate_online::{Item, Revision, Shape};
use tidegate_project::sql::{Shelf, TableName};
use tidegate_project::{Asset, FeatureGroup, Kind, Step};
use tidegate_store::upsert::{Rule, split_origin};
use tidegate_store::{Basis, Ledger, ORIGIN};
use tidegate_temporal::cell::{Encoder, write_string};
use tidegate_temporal::{EventRows, Events};

use super::inlet::{Inlet, Kept};
use super::present::uses_time;
use super::waiting::{AFTER_FILES, is_pushed, is_upserted, takes_pushes};
use crate::decide::wanted;
use crate::engine::{RowStep, Table};
use crate::features::Reader;
use crate::intake::is_true;
use crate::job::Condition;
use crate::source::upsert_rule;
use crate::{Error, Result, Runner};

pub(super) struct Route {
    pub source: String,
    pub columns: Vec<Column>,
    pub rule: Rule,
    pub deletes: Option<Condition>,
    steps: Vec<Passage>,
    zone: Zone,
}

/// One SQL step.
struct Passage {
    query: Vec<RowStep>,
    columns: Vec<Column>,
    inlet: Inlet,
}

/// Where rows came from, which settles ties in an upsert.
#[derive(Clone, Copy)]
pub(super) enum Arrival<'a> {
    /// As their origin says, by these [`deliveries`].
    Stored(&'a BTreeMap<u32, Vec<u8>>),
    /// The first has this number.
    Pushed(u64),
}

/// What an update is given: rows, and signs that the table is live.
pub(super) type Revised = (Vec<Revision>, Vec<Item>);

/// The assets that a route could lead through, from the source to the group's table. It plans no SQL.
pub(crate) fn path<'a>(runner: &Runner<'a>, group: &FeatureGroup) -> Option<Vec<&'a Asset>> {
    let mut path = vec![runner.project.assets.get(&group.from.value)?];
    while !is_upserted(path[0]) {
        let (step, inputs) = (path[0], path[0].inputs());
        let [TableName { shelf: Shelf::Published, name, version: None }] = [&inputs.first()?.value] else {
            return None;
        };
        let is_plain = matches!(step.kind, Kind::Step(Step::Sql(_)))
            && inputs.len() == 1
            && step.loading.upsert.is_none()
            && step.loading.partition.is_none()
            && !step.code().into_iter().any(uses_time);
        // Code that has not been run, or whose result was rejected, would give other rows than its table has.
        (is_plain && !is_edited(runner, step) && takes_pushes(runner.project)).then_some(())?;
        (!runner.store.ledger(&step.name).ok()?.notes.is_left_behind).then_some(())?;
        path.insert(0, runner.project.assets.get(name)?);
    }
    Some(path)
}

/// Whether it was built with other code, settings or variables than it has now.
pub(super) fn is_edited(runner: &Runner, asset: &Asset) -> bool {
    crate::decide::is_edited(runner.project, asset, &runner.store.head(&asset.name))
}

pub(super) fn basis(runner: &Runner, asset: &Asset) -> Basis {
    wanted(runner.project, asset, &|name| runner.store.head(name), None, runner.as_of)
}

/// For each delivery, bytes that are ordered as [`Ledger::ranks`] are, and stay so as others arrive.
pub(super) fn deliveries(ledger: &Ledger) -> BTreeMap<u32, Vec<u8>> {
    let rank = |(name, delivery): (&String, &tidegate_store::Delivery)| match is_pushed(delivery) {
        true => (delivery.id, rank(AFTER_FILES.encode_utf8(&mut [0; 4]), 0)),
        false => (delivery.id, rank(delivery.arrived_as.as_ref().unwrap_or(name), delivery.id)),
    };
    ledger.deliveries.iter().map(rank).collect()
}

fn rank(name: &str, id: u32) -> Vec<u8> {
    let mut bytes = Vec::new();
    write_string(name.as_bytes(), &mut bytes);
    bytes.extend(id.to_be_bytes());
    bytes
}

impl Route {
    /// None if a step on the path is not row-wise. `columns` are the source's.
    pub fn new(runner: &Runner, path: &[&Asset], columns: &[Column]) -> Result<Option<Self>> {
        let (bindings, basis, source) = (runner.bindings(), Basis::default(), path[0]);
        let mut steps: Vec<Passage> = Vec::new();
        for (input, step) in path.iter().zip(&path[1..]) {
            let Kind::Step(Step::Sql(query)) = &step.kind else { return Ok(None) };
            let table = Table::in_memory(steps.last().map_or(columns, |last| &last.columns).to_vec(), vec![]);
            let plan =
                runner.engine.plan(&query.sql.text, [(TableName::published(&input.name), table)].into(), &bindings);
            let columns = runner.store.ledger(&step.name)?.columns.clone();
            let names = |columns: &[Column]| columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
            // The source's columns may have changed since the step was built.
            let query =
                plan.ok().filter(|plan| names(plan.columns()) == names(&columns)).and_then(|plan| plan.row_wise());
            let Some(query) = query else { return Ok(None) };
            steps.push(Passage { query, inlet: Inlet::new(runner, step, &columns)?, columns });
        }
        let Some(upsert) = &source.loading.upsert else { return Ok(None) };
        let (rule, deletes) = upsert_rule(&runner.job(source, &bindings, &basis, &[], 0), upsert, columns, vec![])?;
        Ok(Some(Self {
            source: source.name.clone(),
            columns: columns.to_vec(),
            rule,
            deletes,
            steps,
            zone: runner.project.zone,
        }))
    }

    pub fn has_steps(&self) -> bool {
        !self.steps.is_empty()
    }

    /// The source's columns that matter to the group.
    pub fn needs(&self, reader: &Reader) -> Vec<Column> {
        let (read, deciding) = (reader.columns(), self.deletes.iter().flat_map(|deletes| deletes.0.columns()));
        let is_needed = |column: &&Column| {
            self.has_steps()
                || read.contains(column)
                || self.rule.key.iter().chain(&self.rule.order_by).any(|name| *name == column.name)
                || deciding.clone().any(|other| other == *column)
        };
        self.columns.iter().filter(is_needed).cloned().collect()
    }

    /// The rows as the group's table would have them. If `checks`, they must pass each step's row checks.
    pub fn through(&self, mut rows: Kept, checks: bool) -> Result<Kept> {
        for step in &self.steps {
            for part in &step.query {
                match part {
                    RowStep::Filter(condition) => {
                        let passes = is_true(condition.evaluate(&rows.batch)?.as_boolean());
                        rows = rows.only(passes)?;
                    }
                    RowStep::Compute(columns, formulas) => {
                        let arrays =
                            formulas.iter().map(|formula| formula.evaluate(&rows.batch)).collect::<Result<_>>()?;
                        rows.batch = RecordBatch::try_new(schema_of(columns), arrays)?;
                    }
                }
            }
            let fit = |(array, column): (&ArrayRef, &Column)| {
                conform(array, &column.kind, self.zone)
                    .map_err(|_| Error::wrong(format!("a value of `{}` would not fit {}", column.name, column.kind)))
            };
            let arrays = rows.batch.columns().iter().zip(&step.columns).map(fit).collect::<Result<_>>()?;
            rows = step.inlet.keep(Kept { batch: RecordBatch::try_new(schema_of(&step.columns), arrays)?, ..rows })?;
            if checks {
                step.inlet.check(&rows)?;
            }
        }
        Ok(rows)
    }

    fn deleted(&self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let holds = self.deletes.as_ref().map(|deletes| deletes.evaluate(batch)).transpose()?;
        Ok(holds.as_ref().map_or_else(|| BooleanBuffer::new_unset(batch.num_rows()), is_true))
    }

    /// The events of pushed rows. It fails if they cannot be computed or, if `checks`, would stop a step's gate.
    pub fn events(&self, reader: &Reader, rows: Kept, checks: bool) -> Result<Events> {
        let stays = !&self.deleted(&rows.batch)?;
        reader.events(&if self.has_steps() { self.through(rows.only(stays)?, checks)? } else { rows }.batch)
    }

    pub fn revisions(
        &self,
        (reader, shape): (&Reader, &Shape),
        rows: &Kept,
        arrival: Arrival,
        horizon: Instant,
    ) -> Result<Revised> {
        let (batch, deleted) = (&rows.batch, self.deleted(&rows.batch)?);
        let (write_standing, keys) = (self.standings(rows, arrival)?, self.keys(batch)?);
        let (mut key, mut standing) = (Vec::new(), Vec::new());
        let mut revision = |row: usize, known, items: [Option<Item>; 2]| {
            key.clear();
            keys.iter().for_each(|part| part.write(row, &mut key));
            write_standing(row, &mut standing);
            Revision::new(&key, &standing, known, items.into_iter().flatten())
        };
        if !self.has_steps() {
            let events = EventRows::new(&reader.events(batch)?)?;
            let items = |row| [shape.event(&events, row).filter(|_| !deleted.value(row)), None];
            let revisions = (0..events.count()).filter_map(|row| Some(revision(row, events.known(row)?, items(row))));
            let signs = (0..events.count()).filter_map(|row| shape.sign_of_life(&events, row, horizon));
            return Ok((revisions.collect(), signs.collect()));
        }
        // A step sees only each key's winner, so there a revision replaces the others for all time.
        let passed = self.through(Kept::all(batch).only(!&deleted)?, false)?;
        let (events, mut places) =
            (EventRows::new(&reader.events(&passed.batch)?)?, passed.places.iter().enumerate().peekable());
        let mut items = |row| match places.next_if(|(_, place)| **place == row) {
            Some((row, _)) => [shape.event(&events, row), shape.sign_of_life(&events, row, horizon)],
            None => [None, None],
        };
        Ok(((0..batch.num_rows()).map(|row| revision(row, i64::MIN, items(row))).collect(), vec![]))
    }

    fn keys(&self, batch: &RecordBatch) -> Result<Vec<Encoder>> {
        self.rule.key.iter().map(|name| Ok(Encoder::matching(&batch[name.as_str()])?)).collect()
    }

    /// Makes the bytes a row's standing, which the table's own upsert would order alike.
    fn standings<'a>(&'a self, rows: &'a Kept, arrival: Arrival<'a>) -> Result<impl Fn(usize, &mut Vec<u8>) + 'a> {
        let (standings, pushed) = (self.rule.standings(&rows.batch)?, rank(AFTER_FILES.encode_utf8(&mut [0; 4]), 0));
        let origins = rows.batch.column_by_name(ORIGIN).cloned();
        Ok(move |row: usize, bytes: &mut Vec<u8>| {
            let (delivery, number) = match (arrival, &origins) {
                (Arrival::Pushed(first), _) => (Some(&pushed), first + rows.places[row] as u64),
                (Arrival::Stored(deliveries), Some(origins)) => {
                    let (id, number) = split_origin(origins.as_primitive::<Int64Type>().value(row));
                    (deliveries.get(&id), number)
                }
                (Arrival::Stored(_), None) => (None, 0),
            };
            let order = standings.of(row).0;
            bytes.clear();
            bytes.extend_from_slice(order);
            bytes.extend_from_slice(delivery.map_or(&[][..], Vec::as_slice));
            bytes.extend_from_slice(&number.to_be_bytes());
            if self.rule.keep_first {
                bytes[order.len()..].iter_mut().for_each(|byte| *byte = !*byte);
            }
        })
    }
}
