//! Makes a model's inputs from a request's rows: what a row brings is taken, and what it lacks is looked up or derived.
//!
//! Invariant: a field that is absent is never taken for null. If it can be neither looked up nor derived, it is asked for.

use std::collections::BTreeMap;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::concat_batches;
use serde_json::{Map, Value};
use tidegate_core::{Column, Instant, Type, Zone, conform, schema_of};

use crate::engine::Formula;
use crate::model::{Assembly, Lookup};
use crate::online::{Ask, Cell, Features, Own, Refusal, cell_of_json};

type Result<T> = std::result::Result<T, Refusal>;

/// The types that a request's fields are read as, and `derive` compiled for them.
pub(super) struct Layout {
    pub columns: Vec<Column>,
    pub derived: BTreeMap<String, Box<dyn Formula>>,
}

pub(super) struct Sources {
    /// Each with the online group that answers it, and its values' names there.
    lookups: Vec<(Lookup, String, Vec<String>)>,
    pub zone: Zone,
}

/// Rows of a request that follow each other and have the same fields.
struct Alike<'a> {
    sources: &'a Sources,
    layout: &'a Layout,
    features: &'a Features,
    rows: &'a [Map<String, Value>],
    /// How many rows come before these.
    first: usize,
    at: Option<Instant>,
    now: Instant,
    made: BTreeMap<&'a str, ArrayRef>,
}

impl Sources {
    pub fn new(Features { project, store, .. }: &Features, assembly: &Assembly) -> crate::Result<Self> {
        let served = |lookup: &Lookup| {
            let (group, values) = lookup.definition.served_as(project, store)?;
            Ok((lookup.clone(), group, values))
        };
        Ok(Self { lookups: assembly.lookups.iter().map(served).collect::<crate::Result<_>>()?, zone: project.zone })
    }

    /// The `wanted` columns, of which the first `inputs` are needed, and the rest are null where a row lacks them.
    pub fn assemble(
        &self,
        layout: &Layout,
        features: &Features,
        (wanted, inputs): (&[Column], usize),
        rows: &[Map<String, Value>],
        (at, now): (Option<Instant>, Instant),
    ) -> Result<RecordBatch> {
        let columns: Vec<Column> =
            wanted.iter().map(|column| layout.column(&column.name).cloned()).collect::<Result<_>>()?;
        let (mut batches, mut first) = (Vec::new(), 0);
        for rows in rows.chunk_by(|a, b| a.len() == b.len() && a.keys().all(|field| b.contains_key(field))) {
            let mut alike = Alike { sources: self, layout, features, rows, first, at, now, made: BTreeMap::new() };
            let array = |(place, column): (usize, &Column)| match place < inputs || alike.brings(&column.name) {
                true => alike.array(&column.name),
                false => Ok(new_null_array(&column.kind.arrow(), rows.len())),
            };
            batches.push(batch(&columns, columns.iter().enumerate().map(array).collect::<Result<_>>()?, rows.len())?);
            first += rows.len();
        }
        concat_batches(&schema_of(&columns), &batches).map_err(bad)
    }
}

impl Layout {
    fn column(&self, name: &str) -> Result<&Column> {
        let found = self.columns.iter().find(|column| column.name == name);
        found.ok_or_else(|| bad(format!("the model has no record of `{name}`; train it again")))
    }
}

impl<'a> Alike<'a> {
    fn brings(&self, name: &str) -> bool {
        self.rows[0].contains_key(name)
    }

    fn array(&mut self, name: &str) -> Result<ArrayRef> {
        if let Some(made) = self.made.get(name) {
            return Ok(made.clone());
        }
        let (column, lookups) = (self.layout.column(name)?, &self.sources.lookups);
        let array = if self.brings(name) {
            Cell::column(&self.given(column)?, &column.kind).map_err(bad)?
        } else if let Some(formula) = self.layout.derived.get(name) {
            let arrays = formula.columns().iter().map(|read| self.array(&read.name)).collect::<Result<_>>()?;
            // An error displays without its detail, which may quote a value.
            let values = formula.evaluate(&batch(formula.columns(), arrays, self.rows.len())?);
            self.fit(&values.map_err(|error| bad(format!("in the derived column `{name}`: {error}")))?, column)?
        } else if let Some((lookup, group, values)) =
            lookups.iter().find(|(its, ..)| its.columns.contains(&column.name))
        {
            self.look_up(lookup, group, values)?;
            return self.array(name);
        } else if lookups.iter().any(|(lookup, ..)| lookup.time == name) {
            let time = self.at.unwrap_or(self.now);
            let time = if column.kind == Type::Date {
                Instant::midnight(time.date(self.sources.zone), self.sources.zone)
            } else {
                time
            };
            self.fit(
                &Cell::column(&vec![Cell::Timestamp(time); self.rows.len()], &Type::Timestamp).map_err(bad)?,
                column,
            )?
        } else {
            let row = self.first + 1;
            return Err(bad(format!("row {row} lacks `{name}`, which the model needs; send null if it is missing")));
        };
        self.made.insert(&column.name, array.clone());
        Ok(array)
    }

    fn given(&self, column: &Column) -> Result<Vec<Cell>> {
        let cell = |(row, fields): (usize, &Map<String, Value>)| {
            cell_of_json(&fields[&column.name], column, self.sources.zone)
                .map_err(|why| bad(format!("in row {row}, {why}")))
        };
        (self.first + 1..).zip(self.rows).map(cell).collect()
    }

    fn fit(&self, array: &ArrayRef, column: &Column) -> Result<ArrayRef> {
        conform(array, &column.kind, self.sources.zone).map_err(|misfit| {
            bad(format!("in row {}, `{}` does not fit {}", self.first + misfit.row + 1, column.name, column.kind))
        })
    }

    /// For each row, the cells of `ours` in the types of `theirs`.
    fn cells(&mut self, ours: &[String], theirs: &[Column]) -> Result<Vec<Vec<Cell>>> {
        let mut rows = vec![Vec::new(); self.rows.len()];
        for (name, theirs) in ours.iter().zip(theirs) {
            let array = self.array(name)?;
            let cells = Cell::all(&self.fit(&array, &Column::new(name, theirs.kind.clone()))?).map_err(bad)?;
            rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
        }
        Ok(rows)
    }

    /// Makes all of the lookup's columns that the rows do not bring.
    fn look_up(&mut self, lookup: &'a Lookup, group: &str, values: &[String]) -> Result<()> {
        let group = self.features.group(group)?;
        let lacked: Vec<_> = lookup.columns.iter().zip(values).filter(|(column, _)| !self.brings(column)).collect();
        let places = lacked.iter().map(|(_, value)| group.value(value)).collect::<Result<Vec<_>>>()?;
        let mut asks: Vec<Ask> = self.cells(&lookup.on, &group.entity)?.into_iter().map(Ask::of).collect();
        asks.iter_mut().for_each(|ask| ask.at = self.at);
        // Training saw a date's features as of its midnight, so today's are taken from then too.
        let is_date = self.layout.column(&lookup.time).is_ok_and(|time| time.kind == Type::Date);
        if self.brings(&lookup.time) || is_date {
            let times = self.cells(std::slice::from_ref(&lookup.time), &[Column::new("", Type::Timestamp)])?;
            for (ask, time) in asks.iter_mut().zip(times) {
                let [Cell::Timestamp(time)] = time[..] else {
                    return Err(bad(format!("`{}` is null; leave it out to mean now", lookup.time)));
                };
                (ask.at, ask.may_be_late) = (Some(time), true);
            }
        }
        if !lookup.key.is_empty() && lookup.key.iter().all(|name| self.brings(name)) {
            let keys = self.cells(&lookup.key, &group.key)?;
            asks.iter_mut().zip(keys).for_each(|(ask, key)| (ask.own, ask.key) = (Own::Key, key));
        } else if lookup.same_time || !lookup.key.is_empty() {
            asks.iter_mut().for_each(|ask| ask.own = Own::SameTime);
        }
        let answers = group.look_up(&places, &asks)?;
        for (index, ((name, _), place)) in lacked.iter().zip(&places).enumerate() {
            let cells = answers.iter().skip(index).step_by(places.len()).map(|answer| &answer.value);
            let array = Cell::column(cells, &group.values[*place].kind).map_err(bad)?;
            self.made.insert(name, self.fit(&array, self.layout.column(name)?)?);
        }
        Ok(())
    }
}

fn batch(columns: &[Column], arrays: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    RecordBatch::try_new_with_options(schema_of(columns), arrays, &options).map_err(bad)
}

fn bad(why: impl ToString) -> Refusal {
    Refusal::BadRequest(why.to_string())
}
