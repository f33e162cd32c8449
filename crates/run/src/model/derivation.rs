//! The steps by which a group's table was derived, and whether an edit to them has changed what the table means.
//!
//! Invariant: the rows decide, and not the code. An edit that leaves the past as it was, such as one that makes up for
//! a change in a feed, reaches the champions. One that restates it does not, until a person accepts it.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::RecordBatch;
use serde::{Deserialize, Serialize};
use tidegate_core::{Column, Digest};
use tidegate_profile::fingerprint::row_hashes;
use tidegate_project::sql::{Expression, Query, TableName};
use tidegate_project::{Asset, FeatureGroup, Kind, Line, Project, Step};
use tidegate_store::{Attached, Holding, Ledger, Stage, Store};

use super::Version;
use super::definition::restore_variables;
use crate::intake::moments;
use crate::job::{Job, column};
use crate::{Error, Result, Runner, online, tables};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Derivation {
    pub table: String,
    pub version: u64,
    /// The table's [`code`] at that version.
    pub code: Digest,
    /// The way from an upserted source to the table, if it has only SQL steps that pushed rows might pass.
    pub source: Option<String>,
    pub steps: Vec<RecordedStep>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RecordedStep {
    pub name: String,
    version: u64,
    sql: String,
    drop: Vec<(String, String)>,
    /// As [`tidegate_store::Code::variables`].
    variables: BTreeMap<String, serde_json::Value>,
}

/// A group's record: for each code that its table has had, the latest derivation that is known to mean the same.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Derivations(BTreeMap<Digest, Derivation>);

/// Of all the steps that the published table comes through. It is zero for a source.
pub(crate) fn code(store: &Store, table: &str) -> Digest {
    let (mut seen, mut next, mut code) = (BTreeSet::new(), vec![table.to_owned()], Digest(0));
    while let Some(name) = next.pop() {
        let head = store.head(&name);
        if seen.insert(name) {
            code = code + head.made_by;
            next.extend(head.basis.inputs.keys().filter_map(|input| input.rsplit('.').next()).map(str::to_owned));
        }
    }
    code
}

impl Derivations {
    pub fn load(store: &Store, group: &str) -> Result<Self> {
        let bytes = store.attachment(&*store.ledger(group)?, Attached::Derivations)?;
        bytes.map_or(Ok(Self::default()), |bytes| serde_json::from_slice(&bytes).map_err(Error::compute))
    }

    /// Adds the table as it is now to the record of the group that is being built.
    pub fn advance(job: &Job, group: &FeatureGroup, stage: &Stage, ledger: &mut Ledger) -> Result<()> {
        let now = Derivation::of(job, group);
        if now.code == Digest(0) {
            return Ok(());
        }
        let mut all = Self::load(job.store, &job.asset.name)?;
        let alike = match all.latest(&now.table) {
            Some(last) if last.code != now.code && !is_restated(job, last, &group.time)? => last.code,
            _ => now.code,
        };
        all.0
            .values_mut()
            .filter(|known| [alike, now.code].contains(&known.code))
            .for_each(|known| *known = now.clone());
        all.0.insert(now.code, now);
        all.save(stage, ledger)
    }

    /// Has the derivations that champions are kept to count as the table's latest, and says whether there were any.
    pub fn accept(&mut self, runner: &Runner, table: &str) -> bool {
        let Some(latest) = self.latest(table).cloned() else { return false };
        let kept = Vec::from_iter(super::retired(runner).into_values().filter_map(|it| Some(it.derivation?.code)));
        let is_kept =
            |known: &&mut Derivation| known.table == table && known.code != latest.code && kept.contains(&known.code);
        self.0.values_mut().filter(is_kept).map(|known| *known = latest.clone()).count() > 0
    }

    pub fn save(&self, stage: &Stage, ledger: &mut Ledger) -> Result<()> {
        Ok(stage.attach(ledger, Attached::Derivations, &serde_json::to_vec(self).map_err(Error::compute)?)?)
    }

    /// The one that the group was last built on.
    pub fn latest(&self, table: &str) -> Option<&Derivation> {
        self.0.values().filter(|known| known.table == table).max_by_key(|known| known.version)
    }

    pub fn meaning_as(&self, code: Digest) -> Option<&Derivation> {
        self.0.get(&code)
    }
}

impl Derivation {
    fn of(job: &Job, group: &FeatureGroup) -> Self {
        let (table, path) = (&group.from.value, online::path(job.runner, group).unwrap_or_default());
        let record = |step: &&Asset| {
            let Kind::Step(Step::Sql(query)) = &step.kind else { return None };
            Some(RecordedStep {
                name: step.name.clone(),
                version: job.store.head(&step.name).version,
                sql: query.sql.text.clone(),
                drop: step.loading.drop.iter().map(|(reason, sql)| (reason.clone(), sql.text.clone())).collect(),
                variables: job.variables_of(step),
            })
        };
        Self {
            table: table.clone(),
            version: job.store.head(table).version,
            code: code(job.store, table),
            source: path.first().map(|source| source.name.clone()),
            steps: path.iter().filter_map(record).collect(),
        }
    }

    /// The project and the store with the table and its steps as they were then, and all else as it is.
    pub fn restored(&self, Runner { project, store, .. }: &Runner) -> Result<(Project, Store)> {
        let steps = self.steps.iter().map(|step| (step.name.as_str(), step.version));
        let versions = BTreeMap::from_iter(steps.chain([(self.table.as_str(), self.version)]));
        let (mut project, store) = ((*project).clone(), store.rewound(&versions)?);
        for name in versions.into_keys() {
            let mut table = Asset { name: name.to_owned(), ..Asset::standalone(name, "", project.zone, &project.env)? };
            table.contract.key.clone_from(&store.ledger(name)?.notes.key);
            project.assets.insert(name.to_owned(), table);
        }
        self.steps.iter().try_for_each(|step| step.restore(&mut project))?;
        Ok((project, store))
    }
}

impl RecordedStep {
    /// Gives the project's asset of this name the code and the variables that were recorded.
    pub fn restore(&self, project: &mut Project) -> Result<()> {
        let rule = |(reason, text): &(String, String)| Ok((reason.clone(), Expression::parse(text, Line(0))?.sql));
        if let Some(asset) = project.assets.get_mut(&self.name) {
            asset.kind = Kind::Step(Step::Sql(Query::step(&self.sql)?));
            asset.loading.drop = self.drop.iter().map(rule).collect::<Result<_>>()?;
        }
        restore_variables(project, &self.variables)
    }
}

/// Whether the table's past is no longer what it was `then`, in the columns that any champion has learned from.
fn is_restated(job: &Job, then: &Derivation, time: &str) -> Result<bool> {
    let (store, table) = (job.store, &then.table);
    // A champion that cannot be read is not served either.
    let champions = store.models().into_iter().flat_map(|model| Version::load(store, &model, None));
    let champions = champions
        .filter(|version| version.method.assembly.lookups.iter().any(|lookup| lookup.definition.table() == table));
    let learned = BTreeSet::from_iter(champions.flat_map(|version| version.card.made_from));
    if learned.is_empty() {
        return Ok(false);
    }
    let old = match tables::find(store, &TableName { version: Some(then.version), ..TableName::published(table) }, None)
    {
        // It has been collected, so nothing can show that the two are alike.
        Err(Error::Wrong(_)) => return Ok(true),
        other => other?.1,
    };
    let (new, Some(time)) = (store.ledger(table)?, column(&old.columns, time)) else { return Ok(true) };
    let is_learned = |other: &&Column| *other != time && learned.contains(&format!("{table}.{}", other.name));
    let columns = Vec::from_iter([time].into_iter().chain(old.columns.iter().filter(is_learned)).cloned());
    if !columns.iter().all(|column| new.columns.contains(column)) {
        return Ok(true);
    }
    // The sum of the hashes of the rows up to a time, and the latest of their times.
    let past = |ledger: &Ledger, until: i64| {
        let sum = |_: &_, batch: RecordBatch| {
            job.cancel.check()?;
            let times = moments(batch.column(0), job.project.zone)?;
            let rows = row_hashes(&batch).into_iter().zip(&times);
            let rows = rows.filter_map(|(hash, time)| Some((hash, time.filter(|time| *time <= until)?)));
            Ok::<_, Error>(rows.fold((Digest(0), i64::MIN), merge))
        };
        let sums = store.scan(&ledger.pieces(&[Holding::Table]), &columns, sum)?;
        Ok::<_, Error>(sums.into_iter().flatten().fold((Digest(0), i64::MIN), merge))
    };
    let (sum, until) = past(&old, i64::MAX)?;
    Ok(past(&new, until)?.0 != sum)
}

fn merge((sum, latest): (Digest, i64), (hash, time): (Digest, i64)) -> (Digest, i64) {
    (sum + hash, latest.max(time))
}
