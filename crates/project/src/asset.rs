//! One file under `assets/`: a source, a step, a feature group, a training set, a model or its predictions.

use std::collections::BTreeSet;

use serde::Serialize;
use tidegate_core::Duration;

use crate::problem::{Line, Located, Problem};
use crate::sql::{Sql, TableName};
use crate::{Contract, FeatureGroup, Function, Loading, Model, Predictions, Source, Step, Test, TrainingSet, Vars};

#[derive(Clone, Debug)]
pub struct Asset {
    pub name: String,
    /// Relative to the project's folder.
    pub file: String,
    /// The file as it was read.
    pub text: std::sync::Arc<str>,
    pub description: Option<String>,
    pub kind: Kind,
    pub loading: Loading,
    pub contract: Contract,
    pub retry: Retry,
    pub timeout: Option<Duration>,
    pub schedule: crate::Scheduled,
}

#[derive(Clone, Debug, Serialize)]
pub enum Kind {
    Source(Source),
    Step(Step),
    Features(FeatureGroup),
    TrainingSet(TrainingSet),
    Model(Model),
    Predictions(Predictions),
}

#[derive(Clone, Copy, Debug)]
pub struct Retry {
    pub attempts: u32,
    /// Before the second attempt; it doubles after each.
    pub wait: Duration,
}

impl Asset {
    pub fn is_table(&self) -> bool {
        !matches!(self.kind, Kind::Features(_) | Kind::Model(_))
    }

    /// Whether it is a step that is built a partition at a time.
    pub fn is_sliced(&self) -> bool {
        matches!(self.kind, Kind::Step(_)) && self.loading.partition.is_some()
    }

    /// Whether its rows come from outside the project: a source, or partitions of a function that names no asset.
    pub fn reads_outside(&self) -> bool {
        matches!(self.kind, Kind::Source(_)) || self.function().is_some() && self.inputs().is_empty()
    }

    /// What it is built from.
    pub fn inputs(&self) -> Vec<Located<TableName>> {
        let named = |name: &Located<String>| Located { value: TableName::published(&name.value), line: name.line };
        match &self.kind {
            Kind::Source(_) => vec![],
            Kind::Step(step) => step.tables(),
            Kind::Predictions(predictions) => vec![named(&predictions.from), named(&predictions.model)],
            Kind::Features(group) => vec![named(&group.from)],
            Kind::TrainingSet(set) => {
                std::iter::once(&set.from).chain(set.features.iter().map(|pick| &pick.group)).map(named).collect()
            }
            Kind::Model(model) => vec![named(&model.from)],
        }
    }

    /// The other assets that its `references` rules look at.
    pub fn referenced(&self) -> impl Iterator<Item = Located<&str>> {
        self.contract.checks.iter().filter_map(|check| match &check.test {
            Test::References { asset, .. } if *asset != self.name => {
                Some(Located { value: asset.as_str(), line: check.line })
            }
            _ => None,
        })
    }

    /// The assets that must be settled before it is built.
    pub fn upstream(&self) -> Vec<String> {
        let inputs = self.inputs().into_iter().map(|input| input.value.name);
        let mut names: Vec<String> = inputs.chain(self.referenced().map(|other| other.value.to_owned())).collect();
        names.sort();
        names.dedup();
        names
    }

    /// All the SQL that decides its rows.
    pub fn code(&self) -> Vec<&Sql> {
        let own: Vec<&Sql> = match &self.kind {
            Kind::Step(Step::Sql(query)) => vec![&query.sql],
            Kind::Model(model) => model.promote_if.iter().collect(),
            Kind::Features(group) => group.values.iter().filter_map(|value| value.input.as_ref()).collect(),
            Kind::TrainingSet(set) => set.derive.iter().map(|(_, sql)| sql).collect(),
            Kind::Source(_) | Kind::Step(_) | Kind::Predictions(_) => vec![],
        };
        let deletes = self.loading.upsert.iter().filter_map(|upsert| upsert.delete_when.as_ref());
        own.into_iter().chain(self.loading.drop.iter().map(|(_, sql)| sql)).chain(deletes).collect()
    }

    /// The Python function whose code decides its result.
    pub fn function(&self) -> Option<&Function> {
        match &self.kind {
            Kind::Step(Step::Python(function)) => Some(function),
            Kind::Model(model) => model.function.as_ref(),
            _ => None,
        }
    }

    /// The variables that its code uses, Tidegate's own among them.
    pub fn variables(&self, vars: &Vars) -> BTreeSet<String> {
        let in_sql = self.code().into_iter().flat_map(|sql| sql.variables.keys().cloned());
        in_sql.chain(self.function().into_iter().flat_map(|function| function.variables(vars))).collect()
    }

    pub fn problem(&self, line: Line, message: impl Into<String>) -> Problem {
        line.problem(message).in_file(&self.file)
    }
}

impl Kind {
    pub fn noun(&self) -> &'static str {
        match self {
            Self::Source(_) => "source",
            Self::Step(_) => "step",
            Self::Features(_) => "feature group",
            Self::TrainingSet(_) => "training set",
            Self::Model(_) => "model",
            Self::Predictions(_) => "table of predictions",
        }
    }
}
