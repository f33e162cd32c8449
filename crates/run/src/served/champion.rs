//! A model's champion, ready to answer requests from any thread.
//!
//! Invariant: a row gets the prediction that it would get offline, and is in the log before the answer is given.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, new_null_array};
use serde_json::{Map, Value};
use tidegate_core::{Cancel, Clock, Column, Digest, Instant, Type, conform, schema_of};
use tidegate_project::Env;
use tidegate_python::Workers;

use super::inputs::{Layout, Sources};
use super::{Header, Log};
use crate::job::recorded_value;
use crate::model::Version;
use crate::online::{Features, Refusal};
use crate::private::{is_near, private_in_model};
use crate::{Error, Result, Runner};

pub struct Champion {
    pub name: String,
    /// It outlasts a reload that does not change the champion.
    kept: Arc<(Version, Log)>,
    created: Instant,
    sources: Sources,
    as_trained: Layout,
    /// With floats for all its numbers, for rows that have fractions where training had none.
    widened: Option<Layout>,
    /// What is logged of a row: the inputs, and then the other keys.
    logged: Vec<Column>,
    private: BTreeSet<String>,
    /// Whether an error's detail could quote a private value.
    is_guarded: bool,
    unlogged: crate::erase::Unlogged,
    clock: Clock,
    env: Env,
}

pub struct Predicted {
    pub predictions: Vec<f64>,
    pub ids: Vec<String>,
}

#[derive(Debug)]
pub enum Unanswered {
    Refused(Refusal),
    /// The model or its log failed.
    Failed(String),
}

impl Champion {
    /// It must be asked with these same `features`. `before` is what has served this model until now.
    pub fn load(runner: &Runner, features: &Features, name: &str, before: Option<&Self>) -> Result<Self> {
        let (project, store) = (runner.project, runner.store);
        let head = store.head(name);
        // An instance that is dropped and built again numbers its versions anew.
        let before = before.filter(|before| (head.champion, head.created) == (Some(before.version()), before.created));
        let kept = match before {
            Some(before) => before.kept.clone(),
            None => Arc::new((Version::load(store, name, None)?, Log::new(store, name))),
        };
        let (card, inputs, assembly) = (&kept.0.card, &kept.0.method.inputs, &kept.0.method.assembly);
        let mut bindings = runner.bindings();
        for (variable, recorded) in &assembly.variables {
            bindings.variables.insert(variable.clone(), recorded_value(&project.env, recorded)?);
        }
        let layout = |columns: Vec<Column>| {
            let compile =
                |(name, sql): (&String, &String)| Ok((name.clone(), runner.engine.formula(sql, &columns, &bindings)?));
            let derived = assembly.derived.iter().map(compile).collect::<Result<BTreeMap<_, _>>>()?;
            Ok::<_, Error>(Layout { columns, derived })
        };
        let widen = |column: &Column| match column.kind.is_number() && !assembly.keys.contains(&column.name) {
            true => Column::new(&column.name, Type::Float),
            false => column.clone(),
        };
        let is_input = |column: &Column| inputs.iter().any(|input| input.name == column.name);
        let keys = assembly.columns.iter().filter(|column| assembly.keys.contains(&column.name) && !is_input(column));
        let (table, mut private) = (project.assets.get(&card.data[0].asset), assembly.private.clone());
        private.extend(private_in_model(project, store, name, kept.0.number)?);
        let champion = Self {
            name: name.to_owned(),
            created: head.created,
            sources: Sources::new(features, assembly)?,
            as_trained: layout(assembly.columns.clone())?,
            widened: layout(assembly.columns.iter().map(widen).collect()).ok(),
            logged: inputs.iter().chain(keys).cloned().collect(),
            is_guarded: !private.is_empty() || table.is_none_or(|table| is_near(project, table)),
            private,
            unlogged: crate::erase::Unlogged::new(runner, &card.data[0].asset)?,
            clock: store.clock(),
            env: project.env.clone(),
            kept: kept.clone(),
        };
        if champion.is_python() && before.is_none() {
            // So that no request waits for Python to start and import. The model may well refuse a row of blanks.
            let blanks = inputs.iter().map(|input| new_null_array(&input.kind.arrow(), 1)).collect();
            champion.score(runner.python, &runner.cancel, &RecordBatch::try_new(schema_of(inputs), blanks)?).ok();
        }
        Ok(champion)
    }

    pub fn version(&self) -> u64 {
        self.kept.0.number
    }

    pub fn is_python(&self) -> bool {
        self.kept.0.method.script.is_some()
    }

    /// `at` is the time of the rows that bring none. It blocks.
    pub fn predict(
        &self,
        (features, python): (&Features, &Workers),
        rows: &[Map<String, Value>],
        at: Option<Instant>,
        cancel: &Cancel,
    ) -> Result<Predicted, Unanswered> {
        if rows.is_empty() {
            return Ok(Predicted { predictions: vec![], ids: vec![] });
        }
        let (version, log, now) = (&self.kept.0, &self.kept.1, self.clock.now());
        let inputs = version.method.inputs.len();
        let assemble = |layout| self.sources.assemble(layout, features, (&self.logged, inputs), rows, (at, now));
        let rows = match (assemble(&self.as_trained), &self.widened) {
            (Err(Refusal::BadRequest(_)), Some(widened)) => assemble(widened),
            (outcome, _) => outcome,
        };
        let rows = rows.map_err(Unanswered::Refused)?;
        let answer = || {
            let (columns, rows) = self.narrowed(&rows)?;
            let predictions = self.score(python, cancel, &rows)?;
            let header = Header { version: version.number, columns, inputs, private: self.private.clone() };
            Ok(Predicted { ids: log.append(&header, &self.unlogged.blank(rows)?, &predictions, now)?, predictions })
        };
        answer().map_err(|error| {
            Unanswered::Failed(self.env.redact(&match error {
                Error::Compute { detail: Some(detail), .. } if !self.is_guarded => detail,
                other => other.to_string(),
            }))
        })
    }

    /// Each column in the type that the model learned it in, unless a value would be lost.
    fn narrowed(&self, rows: &RecordBatch) -> Result<(Vec<Column>, RecordBatch)> {
        let column = |(column, array): (&Column, _)| match conform(array, &column.kind, self.sources.zone) {
            Ok(fitted) => (column.clone(), fitted),
            Err(_) => {
                (Column::new(&column.name, Type::of(array.data_type()).unwrap_or(Type::Float)), Arc::clone(array))
            }
        };
        let (columns, arrays): (Vec<_>, Vec<_>) = self.logged.iter().zip(rows.columns()).map(column).unzip();
        let rows = RecordBatch::try_new(schema_of(&columns), arrays)?;
        Ok((columns, rows))
    }

    fn score(&self, python: &Workers, cancel: &Cancel, rows: &RecordBatch) -> Result<Vec<f64>> {
        let Version { method, fitted, card, .. } = &self.kept.0;
        let kept_as = self.is_python().then(|| Digest::of(&(&self.name, self.created, self.version())));
        method.predict_on(python, cancel, (fitted, kept_as), card.task, std::slice::from_ref(rows))
    }
}
