//! How a model's inputs were put together from the rows of its table, recorded with the version.
//!
//! Invariant: it says all that serving needs, so a later edit of the training set changes nothing that a champion sees.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tidegate_core::{Column, Digest};
use tidegate_project::{Asset, Feature, FeatureGroup, Kind, Project, TrainingSet};
use tidegate_temporal::Own;

use crate::Result;
use crate::derived::training::Link;
use crate::features::Bound;
use crate::job::{Job, need_time};
use crate::private::private_columns;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Assembly {
    /// All that a request may bring: the spine's columns, and those that are added to them.
    pub columns: Vec<Column>,
    pub lookups: Vec<Lookup>,
    /// By the column that each makes.
    pub derived: BTreeMap<String, String>,
    /// Those that `derived` uses, as [`tidegate_store::Code::variables`].
    pub variables: BTreeMap<String, serde_json::Value>,
    /// The columns that say whom a row is about: the table's key, and those that lookups go by.
    pub keys: BTreeSet<String>,
    pub private: BTreeSet<String>,
}

/// What a training set took from one group. Names of columns are the training set's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lookup {
    pub group: String,
    pub time: String,
    pub on: Vec<String>,
    /// The columns that carry the key of the group's table, if that is how a row's own event is known.
    pub key: Vec<String>,
    pub same_time: bool,
    pub values: Vec<Taken>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Taken {
    pub column: String,
    pub name: String,
    pub meaning: Digest,
}

impl Assembly {
    pub fn of(job: &Job, table: &Asset) -> Result<Self> {
        let mut assembly = Self { private: private_columns(job.project, job.store, table)?, ..Self::default() };
        assembly.follow(job, table)?;
        assembly.keys.extend(job.store.ledger(&table.name)?.notes.key.iter().cloned());
        Ok(assembly)
    }

    fn follow(&mut self, job: &Job, table: &Asset) -> Result<()> {
        match &table.kind {
            Kind::TrainingSet(set) => {
                self.follow(job, job.project.asset(&set.from.value)?)?;
                self.extend(job, table, set)
            }
            _ => {
                self.columns = job.store.ledger(&table.name)?.columns.clone();
                Ok(())
            }
        }
    }

    fn extend(&mut self, job: &Job, table: &Asset, set: &TrainingSet) -> Result<()> {
        let spine = &job.store.ledger(&set.from.value)?.columns;
        let time = need_time(spine, &set.time, "time", &set.from.value)?;
        for pick in &set.features {
            let Kind::Features(group) = &job.project.asset(&pick.group.value)?.kind else {
                unreachable!("the project has checked its picks")
            };
            let bound = Bound::new(job, group, pick.of(group))?;
            let Link { on, own, key } = Link::new(job, set, pick, &group.entity, &bound, spine)?;
            let ours = |pairs: Vec<(&Column, &Column)>| pairs.iter().map(|(ours, _)| ours.name.clone()).collect();
            let mut lookup = Lookup {
                group: pick.group.value.clone(),
                time: time.name.clone(),
                on: ours(on),
                key: ours(key),
                same_time: own == Own::SameTime,
                values: vec![],
            };
            for (value, kind) in bound.values.iter().zip(bound.types()?) {
                let column = format!("{}{}", pick.prefix, value.name);
                self.columns.push(Column::new(&column, kind));
                lookup.values.push(Taken {
                    column,
                    name: value.name.clone(),
                    meaning: meaning(job.project, group, value),
                });
            }
            self.keys.extend(lookup.on.iter().chain(&lookup.key).cloned());
            self.lookups.push(lookup);
        }
        for (name, sql) in &set.derive {
            self.columns.push(Column::new(name, job.formula(sql, &self.columns)?.kind().clone()));
            self.derived.insert(name.clone(), sql.text.clone());
        }
        self.variables.extend(job.variables_of(table));
        Ok(())
    }
}

/// The same for two values that are computed alike, whatever they and their groups are named.
pub(crate) fn meaning(project: &Project, group: &FeatureGroup, value: &Feature) -> Digest {
    let used = value.input.iter().flat_map(|sql| sql.variables.keys()).cloned().collect();
    let ttl = group.ttl.filter(|_| value.window.is_none());
    let rows = (&group.from, &group.entity, &group.time, &group.known_at, group.max_lag);
    Digest::of(&(rows, ttl, &value.input, value.window, crate::decide::variables(project, &used)))
}
