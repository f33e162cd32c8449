//! How a model's inputs were put together from the rows of its table, recorded with the version.
//!
//! Invariant: it says all that serving needs, so editing a group or the training set changes nothing that a champion sees.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tidegate_core::Column;
use tidegate_project::{Asset, Kind, Step, TrainingSet};
use tidegate_temporal::Own;

use super::definition::Definition;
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
    /// SQL, by the column that it makes.
    pub derived: BTreeMap<String, String>,
    /// Those that `derived` uses, as [`tidegate_store::Code::variables`].
    pub variables: BTreeMap<String, serde_json::Value>,
    /// The columns that say whom a row is about: the table's key, and those that lookups go by.
    pub keys: BTreeSet<String>,
    pub private: BTreeSet<String>,
}

/// What a training set took from one group. The columns are the training set's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Lookup {
    /// With only the values that the model needs.
    pub definition: Definition,
    /// What each of those values becomes.
    pub columns: Vec<String>,
    pub time: String,
    pub on: Vec<String>,
    /// Those that carry the key of the group's table, if that is how a row's own event is known.
    pub key: Vec<String>,
    pub same_time: bool,
}

/// For each column that a training set adds, those that it is made from.
type Reads = BTreeMap<String, Vec<String>>;

impl Assembly {
    pub fn of(job: &Job, table: &Asset, inputs: &[Column]) -> Result<Self> {
        let (mut assembly, mut reads) = (Self::default(), Reads::new());
        assembly.follow(job, table, &mut reads)?;
        assembly.keys.extend(job.store.ledger(&table.name)?.notes.key.iter().cloned());

        let (mut needed, mut next) = (BTreeSet::new(), Vec::from_iter(inputs.iter().map(|input| &input.name)));
        while let Some(column) = next.pop() {
            next.extend(reads.get(column).filter(|_| needed.insert(column)).into_iter().flatten());
        }
        assembly.derived.retain(|column, _| needed.contains(column));
        for Lookup { definition, columns, .. } in &mut assembly.lookups {
            definition.keep(columns.iter().map(|column| needed.contains(column)));
            columns.retain(|column| needed.contains(column));
        }
        assembly.lookups.retain(|lookup| !lookup.columns.is_empty());
        Ok(assembly)
    }

    /// Adds how `table` came by its columns.
    fn follow(&mut self, job: &Job, table: &Asset, reads: &mut Reads) -> Result<()> {
        self.private.extend(private_columns(job.project, job.store, table)?);
        let columns = &job.store.ledger(&table.name)?.columns;
        match (&table.kind, filtered(job, table)?) {
            (Kind::TrainingSet(set), _) => {
                let spine = job.project.asset(&set.from.value)?;
                self.follow(job, spine, reads)?;
                // If a name means one thing before a step and another after it, the rows must bring the spine's columns.
                let spine = &job.store.ledger(&spine.name)?.columns;
                if self.columns.iter().any(|its| !spine.contains(its) && columns.iter().any(|own| own.name == its.name))
                {
                    (self.columns, self.lookups, self.derived, *reads) =
                        (spine.clone(), vec![], BTreeMap::new(), Reads::new());
                }
                return self.extend(job, table, set, reads);
            }
            (_, Some(input)) => self.follow(job, input, reads)?,
            _ => {}
        }
        let is_new = |column: &&Column| self.columns.iter().all(|earlier| earlier.name != column.name);
        self.columns.extend(Vec::from_iter(columns.iter().filter(is_new).cloned()));
        Ok(())
    }

    fn extend(&mut self, job: &Job, table: &Asset, set: &TrainingSet, reads: &mut Reads) -> Result<()> {
        let spine = &job.store.ledger(&set.from.value)?.columns;
        let time = &need_time(spine, &set.time, "time", &set.from.value)?.name;
        for pick in &set.features {
            let asset = job.project.asset(&pick.group.value)?;
            let Kind::Features(group) = &asset.kind else { unreachable!("the project has checked its picks") };
            let bound = Bound::new(job, group, pick.of(group))?;
            let Link { on, own, key } = Link::new(job, set, pick, &group.entity, &bound, spine)?;
            let ours = |pairs: Vec<(&Column, &Column)>| pairs.iter().map(|(ours, _)| ours.name.clone()).collect();
            let lookup = Lookup {
                definition: Definition::of(job, asset, group, &bound.values)?,
                columns: bound.values.iter().map(|value| format!("{}{}", pick.prefix, value.name)).collect(),
                time: time.clone(),
                on: ours(on),
                key: ours(key),
                same_time: own == Own::SameTime,
            };
            for (column, kind) in lookup.columns.iter().zip(bound.types()?) {
                self.columns.push(Column::new(column, kind));
                reads.insert(column.clone(), lookup.on.clone());
            }
            self.keys.extend(lookup.on.iter().chain(&lookup.key).cloned());
            self.lookups.push(lookup);
        }
        for (name, sql) in &set.derive {
            let formula = job.formula(sql, &self.columns)?;
            self.columns.push(Column::new(name, formula.kind().clone()));
            reads.insert(name.clone(), formula.columns().iter().map(|column| column.name.clone()).collect());
            self.derived.insert(name.clone(), sql.text.clone());
        }
        self.variables.extend(job.variables_of(table));
        Ok(())
    }
}

/// The training set that a SQL step takes rows from, if each of its columns that the step has is passed on as it is.
fn filtered<'a>(job: &Job<'a>, table: &Asset) -> Result<Option<&'a Asset>> {
    let Kind::Step(Step::Sql(query)) = &table.kind else { return Ok(None) };
    let Some((input, computed)) = query.passes_on() else { return Ok(None) };
    let input = job.project.asset(&input.name)?;
    let is_redefined =
        job.store.ledger(&input.name)?.columns.iter().any(|column| computed.contains(&column.name.to_lowercase()));
    let has_features = matches!(input.kind, Kind::TrainingSet(_)) || filtered(job, input)?.is_some();
    Ok((has_features && !is_redefined).then_some(input))
}
