//! `tidegate test`: an asset is built from given rows, by the real road, in a store that is then thrown away.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::Float64Type;
use arrow::util::display::array_value_to_string;
use serde::Serialize;
use serde_json::json;
use tidegate_core::{Calendar, Clock, Column, Instant, Type, Zone, conform};
use tidegate_project::{Asset, Contract, Drift, Kind, Loading, Problem, Project, Row, StepTest, Test};
use tidegate_store::{Folder, Holding, Outcome, Store};

use crate::job::need;
use crate::{Error, Result, Runner};

/// A feature group is tested through a training set on the rows that are expected of it.
const ASKED: &str = "rows asked for";
const ANSWERED: &str = "values found";

#[derive(Debug, Default, Serialize)]
pub struct Tested {
    pub name: String,
    pub file: String,
    pub line: u32,
    pub passed: bool,
    /// Why the asset could not be built.
    pub error: Option<String>,
    /// The columns that are compared, and the rows of each side that the other lacks. A cell that is none is missing.
    pub columns: Vec<String>,
    pub missing: Vec<Vec<Option<String>>>,
    pub unexpected: Vec<Vec<Option<String>>>,
}

impl Runner<'_> {
    /// A mistake in one test fails that test, and no other.
    pub fn test(&self, test: &StepTest) -> Result<Tested> {
        let tested =
            || Tested { name: test.name.clone(), file: test.file.clone(), line: test.line.0, ..Tested::default() };
        match self.try_test(test, tested()) {
            Err(Error::Wrong(problem)) => Ok(Tested { error: Some(problem.to_string()), ..tested() }),
            other => other,
        }
    }

    fn try_test(&self, test: &StepTest, tested: Tested) -> Result<Tested> {
        let scratch = tempfile::tempdir().map_err(Error::compute)?;
        let (project, target, as_of) = self.arrange(test, scratch.path())?;
        let store = Store::open(Arc::new(Folder(scratch.path().join("store"))), "test", Clock::system())?;
        let run =
            Runner { project: &project, store: &store, observer: &(), cancel: self.cancel.clone(), as_of, ..*self }
                .run(std::slice::from_ref(&target), false)?;
        if let Some(build) = run.assets.iter().find(|build| !build.status.is_settled()) {
            let failed = build
                .checks
                .iter()
                .filter(|check| check.outcome == Outcome::Fail)
                .filter_map(|check| check.message.clone());
            let said: Vec<String> =
                build.error_detail.clone().or(build.error.clone()).into_iter().chain(failed).collect();
            return Ok(Tested {
                error: Some(format!("`{}` {}: {}", build.name, build.status, said.join("; "))),
                ..tested
            });
        }
        let ledger = store.ledger(&target)?;
        let names: indexmap::IndexSet<&String> = test.expect.iter().flat_map(Row::keys).collect();
        let columns = names
            .iter()
            .map(|name| need(&ledger.columns, name, "expect", &test.asset).cloned())
            .collect::<Result<Vec<_>>>()?;
        let columns = if names.is_empty() { ledger.columns.clone() } else { columns };
        let mut unexpected = Vec::new();
        for batch in store.read(&ledger.pieces(&[Holding::Table]), &columns)? {
            unexpected.extend(cells(&batch)?);
        }
        let mut missing: Vec<Vec<_>> = test
            .expect
            .iter()
            .map(|row| {
                names.iter().zip(&columns).map(|(name, column)| expected(row, name, column, project.zone)).collect()
            })
            .collect();
        missing.retain(|row| {
            unexpected.iter().position(|found| found == row).map(|found| unexpected.swap_remove(found)).is_none()
        });
        unexpected.sort();
        let (passed, columns) =
            (missing.is_empty() && unexpected.is_empty(), columns.into_iter().map(|column| column.name).collect());
        Ok(Tested { passed, columns, missing, unexpected, ..tested })
    }

    /// The project with the given tables as sources of their rows, the asset to build, and the time.
    fn arrange(&self, test: &StepTest, scratch: &Path) -> Result<(Project, String, Instant)> {
        let mut project = Project { vars: test.vars.clone(), online: None, ..self.project.clone() };
        let (mut target, mut as_of) = (test.asset.clone(), test.as_of.unwrap_or(self.as_of));
        for asset in project.assets.values_mut() {
            // A few made-up rows cannot meet the checks that are written for real loads.
            let Contract { columns, key, mut checks, .. } = std::mem::take(&mut asset.contract);
            checks.retain(|check| matches!(check.test, Test::Key(_)));
            let columns = columns
                .into_iter()
                .map(|facts| tidegate_project::ColumnFacts { drift: None, pii: false, ..facts })
                .collect();
            asset.contract = Contract { columns, key, checks, drift: Some(Drift::Off), ..Contract::default() };
            asset.retry.attempts = 1;
            if let Some((partition, time)) =
                asset.loading.partition.as_mut().zip(test.partition).filter(|_| matches!(asset.kind, Kind::Step(_)))
            {
                let calendar = Calendar { every: partition.every, zone: project.zone };
                if asset.name == test.asset {
                    (partition.start, as_of) = (Some(time), calendar.end_of(calendar.start_of(time)));
                }
            }
        }
        for (name, rows) in &test.given {
            let asset = &project.assets[name];
            let mut known: Vec<Column> = self.store.ledger(name)?.columns.clone();
            for column in rows
                .iter()
                .flat_map(Row::keys)
                .filter(|column| !known.is_empty() && asset.contract.facts(column).is_none())
            {
                need(&known, column, "given", name)?;
            }
            known.retain(|column| asset.contract.facts(&column.name).is_none_or(|facts| facts.declared.kind.is_none()));
            known.extend(
                asset
                    .contract
                    .columns
                    .iter()
                    .filter_map(|facts| Some(Column::new(&facts.declared.name, facts.declared.kind.clone()?))),
            );
            let source = source(&project, name, rows, &known, scratch)?;
            // A source's own `drop` and `upsert` are part of what its readers see; a step's rows are given as it ends.
            let loading = if matches!(asset.kind, Kind::Source(_)) {
                Loading { partition: None, ..asset.loading.clone() }
            } else {
                Loading::default()
            };
            project.assets[name] = Asset { kind: source.kind, loading, ..asset.clone() };
        }
        if let Kind::Features(group) = &project.assets[&test.asset].kind {
            let is_asked = |name: &String| group.entity.contains(name) || *name == group.time;
            let rows: Vec<Row> = test
                .expect
                .iter()
                .map(|row| {
                    row.iter()
                        .filter(|(name, _)| is_asked(name))
                        .map(|(name, cell)| (name.clone(), cell.clone()))
                        .collect()
                })
                .collect();
            let mut known = self.store.ledger(&group.from.value)?.columns.clone();
            known.retain(|column| is_asked(&column.name));
            let (asked, answered) = (
                source(&project, ASKED, &rows, &known, scratch)?,
                Asset::joining(ANSWERED, ASKED, &group.time, std::slice::from_ref(&test.asset), &project)?,
            );
            project.assets.extend([asked, answered].map(|asset| (asset.name.clone(), asset)));
            ANSWERED.clone_into(&mut target);
        }
        let is_outside = |asset: &&Asset| {
            matches!(asset.kind, Kind::Source(_)) && asset.name != ASKED && !test.given.contains_key(&asset.name)
        };
        match project.select(std::slice::from_ref(&target))?.into_iter().find(is_outside) {
            Some(source) => Err(Problem::new(format!("`{}` needs rows of `{}`", test.asset, source.name))
                .hint("give them, or those of a table between the two, under `given`".to_owned())
                .into()),
            None => Ok((project, target, as_of)),
        }
    }
}

/// A source of these rows. Columns that are `known` keep their types, and are null where a row leaves them out.
fn source(project: &Project, name: &str, rows: &[Row], known: &[Column], scratch: &Path) -> Result<Asset> {
    let known: Vec<&Column> =
        known.iter().filter(|column| !column.kind.arrow().is_nested() && column.kind != Type::Binary).collect();
    let names: indexmap::IndexSet<&String> =
        known.iter().map(|column| &column.name).chain(rows.iter().flat_map(Row::keys)).collect();
    let line = |row: &Row| {
        format!("{}\n", json!(names.iter().map(|name| (name, row.get(*name))).collect::<indexmap::IndexMap<_, _>>()))
    };
    let (path, text) = match rows {
        [] if names.is_empty() => {
            return Err(Error::wrong(format!(
                "`{name}` is given no rows, and its columns are not known; declare them under `columns`, or run it once"
            )));
        }
        [] => (
            scratch.join(format!("{name}.csv")),
            names.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(",") + "\n",
        ),
        _ => (scratch.join(format!("{name}.jsonl")), rows.iter().map(line).collect()),
    };
    std::fs::write(&path, text).map_err(Error::compute)?;
    let columns: BTreeMap<_, _> =
        known.iter().map(|column| (&column.name, json!({"type": column.kind.to_string()}))).collect();
    let settings = json!({"source": {"files": path, "nulls": []}, "columns": columns, "drift": "off"}).to_string();
    Ok(Asset { name: name.to_owned(), ..Asset::standalone(name, &settings, project.zone, &project.env)? })
}

fn cells(batch: &RecordBatch) -> Result<Vec<Vec<Option<String>>>> {
    (0..batch.num_rows()).map(|row| batch.columns().iter().map(|array| cell(array, row)).collect()).collect()
}

/// Floats are compared to ten significant digits, so that 0.1 + 0.2 is 0.3.
fn cell(array: &ArrayRef, row: usize) -> Result<Option<String>> {
    Ok(match array.as_primitive_opt::<Float64Type>() {
        _ if array.is_null(row) => None,
        Some(floats) => Some(format!("{:.9e}", floats.value(row) + 0.0).parse::<f64>().unwrap_or(f64::NAN).to_string()),
        None => Some(array_value_to_string(array, row)?),
    })
}

/// The expected cell, spelt as the column's own are. One that is not of its type stays as it was written.
fn expected(row: &Row, name: &str, about: &Column, zone: Zone) -> Option<String> {
    let written = row.get(name)?.as_ref()?.to_string();
    if let Some(instant) = Instant::parse(&written, zone).ok().filter(|_| about.kind == Type::Timestamp) {
        return Some(instant.to_string());
    }
    let whole = written.strip_suffix(".0").filter(|_| about.kind == Type::Int).unwrap_or(&written);
    let typed = conform(&(Arc::new(StringArray::from(vec![whole])) as ArrayRef), &about.kind, zone).ok();
    typed.and_then(|typed| cell(&typed, 0).ok()?).or(Some(written))
}
