//! One attempt at one asset: what it may look at, and the record that it fills in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tidegate_core::words::suggest;
use tidegate_core::{Cancel, Column, Digest, Type};
use tidegate_overflow::Holder;
use tidegate_project::sql::Sql;
use tidegate_project::{Asset, Check, Env, Literal, Problem, Project};
use tidegate_python::Libraries;
use tidegate_store::{Basis, Build, Head, Ledger, Record, Stage, Status, Store, Taken};

use crate::decide::{self, Reason};
use crate::engine::{Bindings, Engine, Formula};
use crate::{Error, Result, Runner};

pub(crate) struct Job<'a> {
    pub runner: &'a Runner<'a>,
    pub project: &'a Project,
    pub store: &'a Store,
    pub engine: &'a dyn Engine,
    pub asset: &'a Asset,
    pub cancel: Cancel,
    pub bindings: &'a Bindings,
    pub run: u64,
    /// The asset as it is published.
    pub head: Arc<Head>,
    pub wanted: &'a Basis,
    pub reasons: &'a [Reason],
    /// Those that its Python last ran on, in this attempt.
    pub libraries: Mutex<Option<Libraries>>,
    /// For rows that wait until it ends.
    pub holder: Holder,
    pub attempt: u32,
    pub started: std::time::Instant,
}

impl<'a> Job<'a> {
    pub fn ledger(&self) -> Result<Arc<Ledger>> {
        Ok(self.store.ledger(&self.asset.name)?)
    }

    pub fn stage(&self) -> Stage<'_> {
        self.store.stage(&self.asset.name, &self.cancel)
    }

    pub fn limits(&self) -> tidegate_learn::Limits<'_> {
        (&self.project.memory, &self.cancel)
    }

    pub fn because(&self, test: impl Fn(&Reason) -> bool) -> bool {
        self.reasons.iter().any(test)
    }

    pub fn proof(&self, check: &Check) -> Digest {
        decide::proof(self.project, self.asset, check, &|name| self.store.head(name), self.bindings.as_of)
    }

    pub fn formula(&self, sql: &Sql, columns: &[Column]) -> Result<Box<dyn Formula>> {
        self.engine.formula(&sql.text, columns, self.bindings).map_err(|error| self.locate(error, sql))
    }

    pub fn condition(&self, sql: &Sql, columns: &[Column], bindings: &Bindings) -> Result<Condition> {
        let formula = self.engine.formula(&sql.text, columns, bindings).map_err(|error| self.locate(error, sql))?;
        match formula.kind() {
            Type::Bool => Ok(Condition(formula)),
            other => Err(self
                .asset
                .problem(sql.line, format!("`{}` must be true or false, but it is {other}", sql.text))
                .into()),
        }
    }

    /// The variables that the asset's code uses, for the record. Those from the environment stay `${NAME}`.
    pub fn recorded_variables(&self) -> BTreeMap<String, Value> {
        self.variables_of(self.asset)
    }

    pub fn variables_of(&self, asset: &Asset) -> BTreeMap<String, Value> {
        let used = asset.variables(&self.project.vars);
        let recorded = |scalar: &tidegate_project::Scalar| {
            scalar.written.as_ref().map_or_else(|| json!(scalar.value), |written| json!({"environment": written}))
        };
        self.project
            .vars
            .iter()
            .filter(|(name, _)| used.contains(*name))
            .map(|(name, scalar)| (name.clone(), recorded(scalar)))
            .collect()
    }

    pub fn recorded_bindings(&self, variables: &BTreeMap<String, Value>) -> Result<Bindings> {
        let mut bindings = self.bindings.clone();
        for (name, value) in variables {
            bindings.variables.insert(name.clone(), recorded_value(&self.project.env, value)?);
        }
        Ok(bindings)
    }

    /// Gives an error in a piece of SQL its place in the asset's file.
    pub fn locate(&self, error: Error, sql: &Sql) -> Error {
        match error {
            Error::Wrong(problem) => {
                let line = Some(sql.line.0 + problem.line.unwrap_or(1) - 1).filter(|line| *line > 0);
                Error::Wrong(Problem { line, ..problem }.in_file(&self.asset.file))
            }
            other => other,
        }
    }

    /// The record so far: why it ran, and on what.
    pub fn report(&self) -> Build {
        let why: BTreeSet<String> = self.reasons.iter().map(|reason| reason.words(self.asset)).collect();
        Build {
            name: self.asset.name.clone(),
            why: Vec::from_iter(why).join("; "),
            code: Some(Digest::of(&(self.wanted.code, self.wanted.settings))),
            inputs: self.wanted.inputs.iter().map(|(name, seen)| (name.clone(), seen.version)).collect(),
            ..Build::default()
        }
    }

    /// Fills in what is published, and what the attempt cost.
    pub fn close(&self, mut report: Build, status: Status, head: &Head) -> Build {
        let redact = |text: &mut String| *text = self.project.env.redact(text);
        report.notices.iter_mut().chain(&mut report.error).chain(&mut report.error_detail).for_each(redact);
        report
            .checks
            .iter_mut()
            .flat_map(|check| [&mut check.message, &mut check.example, &mut check.hint])
            .flatten()
            .for_each(redact);
        let seconds = crate::turn::seconds(self.started);
        report.started = Some(self.store.now() - tidegate_core::Duration((seconds * 1e6) as i64));
        published(
            Build { status, attempts: self.attempt, seconds, peak_memory: crate::turn::peak_memory(), ..report },
            self.project,
            self.asset,
            head,
        )
    }

    pub fn commit(
        &self,
        stage: &Stage,
        report: Build,
        status: Status,
        mut head: Head,
        ledger: Ledger,
    ) -> Result<Build> {
        if self.asset.function().is_some() {
            // Libraries count as seen only if what ran on them is being published.
            let ran = self.libraries.lock().take().filter(|_| head.basis != self.head.basis || !head.stopped);
            head.basis.libraries = ran.map_or_else(|| self.head.basis.libraries.clone(), |libraries| json!(libraries));
        }

        let report = self.close(report, status, &head);
        stage.commit(Record::Build { run: self.run, build: Box::new(report.clone()) }, head, ledger)?;
        Ok(report)
    }
}

/// One of [`Job::recorded_variables`].
pub(crate) fn recorded_value(env: &Env, recorded: &Value) -> Result<Literal> {
    match recorded["environment"].as_str() {
        Some(written) => Ok(Literal::guess(&env.expand(written).map_err(Error::wrong)?.unwrap_or_default())),
        None => serde_json::from_value(recorded.clone()).map_err(Error::compute),
    }
}

pub(crate) fn published(report: Build, project: &Project, asset: &Asset, head: &Head) -> Build {
    let exists = head.version > 0;
    Build {
        name: asset.name.clone(),
        version: exists.then_some(head.version),
        champion: head.champion,
        origin: match (head.basis.taken, project.descent().last()) {
            (Taken::Borrowed(version), Some(loader)) => Some(format!("{}@{version}", loader.name)),
            _ => None,
        },
        fingerprint: exists.then_some(head.fingerprint),
        rows: (exists && asset.is_table()).then_some(head.rows),
        spread: if report.metrics.is_empty() { head.spread.clone() } else { report.spread },
        metrics: if report.metrics.is_empty() { head.metrics.clone() } else { report.metrics },
        ..report
    }
}

/// A formula that is true, false or null.
pub(crate) struct Condition(pub Box<dyn Formula>);

impl Condition {
    pub fn evaluate(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        Ok(self.0.evaluate(batch)?.as_boolean().clone())
    }
}

/// The column that a setting names: as it is written, or else as a heading would be spelt.
pub(crate) fn column<'c>(columns: &'c [Column], name: &str) -> Option<&'c Column> {
    let named = |name: &str| columns.iter().find(|column| column.name == name);
    named(name).or_else(|| named(&Column::name_for(name)))
}

/// `setting` is the one that names it, and `table` the one that should have it.
pub(crate) fn need<'c>(columns: &'c [Column], name: &str, setting: &str, table: &str) -> Result<&'c Column> {
    column(columns, name).ok_or_else(|| {
        let message = format!("`{setting}` names `{name}`, which is not a column of `{table}`");
        Problem::new(message).hint(suggest(name, columns.iter().map(|column| column.name.as_str()))).into()
    })
}

pub(crate) fn need_all(columns: &[Column], names: &[String], setting: &str, table: &str) -> Result<Vec<Column>> {
    names.iter().map(|name| need(columns, name, setting, table).cloned()).collect()
}

pub(crate) fn need_time<'c>(columns: &'c [Column], name: &str, setting: &str, table: &str) -> Result<&'c Column> {
    let column = need(columns, name, setting, table)?;
    if column.kind.is_time() {
        return Ok(column);
    }
    let message =
        format!("`{setting}` needs a date or a timestamp, but `{}` of `{table}` is {}", column.name, column.kind);
    Err(Problem::new(message)
        .hint(format!("declare it under `columns` in `{table}`, as `{{ type: timestamp }}`"))
        .into())
}
