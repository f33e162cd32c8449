//! The definition that a model's features had when it learned from them.
//!
//! Invariant: a champion is served values that are computed by that definition, from a table that means what it did. If
//! the project no longer has both, they live on in the online store as a retired group, while a champion needs it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate_core::settings::Window;
use tidegate_core::{Digest, Duration};
use tidegate_project::sql::Expression;
use tidegate_project::{Asset, Feature, FeatureGroup, Kind, Line, Located, Project, Scalar};
use tidegate_store::{Attached, Store};

use super::Version;
use super::derivation::{self, Derivation, Derivations};
use crate::decide::is_edited;
use crate::job::{Job, recorded_value};
use crate::{Result, Runner};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Definition {
    group: String,
    from: String,
    entity: Vec<String>,
    time: String,
    known_at: Option<String>,
    ttl: Option<Duration>,
    max_lag: Option<Duration>,
    values: Vec<Value>,
    /// As [`tidegate_store::Code::variables`].
    variables: BTreeMap<String, serde_json::Value>,
    /// The [`derivation::code`] of its table.
    #[serde(default)]
    derived_by: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Value {
    name: String,
    input: Option<String>,
    window: Option<Window>,
    meaning: Digest,
}

/// A group that champions need and the project no longer has.
pub(crate) struct Retired {
    /// No asset can have it.
    pub name: String,
    pub definition: Definition,
    /// Of its table, if that has gone or may mean something else now.
    pub derivation: Option<Derivation>,
    /// False until a run has built a group on the table as it is now, and so compared the two.
    pub is_judged: bool,
    pub models: Vec<String>,
}

/// Where a definition's values are served.
enum Served {
    /// By this group of the project, under these names.
    Today(String, Vec<String>),
    Retired(Box<Retired>),
}

/// By their names.
pub(crate) fn retired(runner: &Runner) -> BTreeMap<String, Retired> {
    let mut all = BTreeMap::new();
    for model in runner.store.models() {
        // A champion that cannot be read is not served either, and the server says why.
        let champion = Version::load(runner.store, &model, None).into_iter();
        for lookup in champion.flat_map(|version| version.method.assembly.lookups) {
            if let Ok(Served::Retired(retired)) = lookup.definition.served(runner.project, runner.store) {
                all.entry(retired.name.clone()).or_insert(*retired).models.push(model.clone());
            }
        }
    }
    all
}

/// The project with each group, and each step that pushed rows pass, as a run last built it; if any has been edited
/// since. An edit that has faced no gate must not go into service because a server restarts.
pub(crate) fn as_built(Runner { project, store, .. }: &Runner) -> Option<Project> {
    let is_unbuilt = |project: &Project, name: &str| {
        project.assets.get(name).is_some_and(|asset| is_edited(project, asset, &store.head(name)))
    };
    let mut built = Cow::Borrowed(*project);
    for name in project.assets.values().filter(|asset| matches!(asset.kind, Kind::Features(_))).map(|asset| &asset.name)
    {
        let restore = |project: &Project| {
            let bytes = store.attachment(&*store.ledger(name).ok()?, Attached::Definition).ok()??;
            serde_json::from_slice::<Definition>(&bytes).ok()?.restored(project, name).ok()
        };
        // One that has never been built, or whose table has gone, has no earlier form to serve.
        if let Some(restored) = is_unbuilt(project, name).then(|| restore(&built)).flatten() {
            built = Cow::Owned(restored);
        }
        let Kind::Features(group) = &built.assets[name].kind else { continue };
        let derivations = Derivations::load(store, name).unwrap_or_default();
        for step in derivations.latest(&group.from.value).into_iter().flat_map(|latest| &latest.steps) {
            if is_unbuilt(&built, &step.name) {
                let mut restored = built.clone().into_owned();
                if step.restore(&mut restored).is_ok() && !is_unbuilt(&restored, &step.name) {
                    built = Cow::Owned(restored);
                }
            }
        }
    }
    if let Cow::Owned(built) = built { Some(built) } else { None }
}

impl Definition {
    pub fn of(job: &Job, asset: &Asset, group: &FeatureGroup, values: &[&Feature]) -> Result<Self> {
        let value = |value: &&Feature| Value {
            name: value.name.clone(),
            input: value.input.as_ref().map(|sql| sql.text.clone()),
            window: value.window,
            meaning: meaning(job.project, group, value),
        };
        let derivations = Derivations::load(job.store, &asset.name)?;
        Ok(Self {
            group: asset.name.clone(),
            from: group.from.value.clone(),
            entity: group.entity.clone(),
            time: group.time.clone(),
            known_at: group.known_at.clone(),
            ttl: group.ttl,
            max_lag: group.max_lag,
            values: values.iter().map(value).collect(),
            variables: job.variables_of(asset),
            derived_by: derivations.latest(&group.from.value).map(|latest| latest.code).unwrap_or_default(),
        })
    }

    pub fn group(&self) -> &str {
        &self.group
    }

    pub fn table(&self) -> &str {
        &self.from
    }

    /// Keeps the values whose turn in `marks` is true.
    pub fn keep(&mut self, mut marks: impl Iterator<Item = bool>) {
        self.values.retain(|_| marks.next().unwrap_or(false));
    }

    /// The online group that has its values, and their names there.
    pub fn served_as(&self, project: &Project, store: &Store) -> Result<(String, Vec<String>)> {
        Ok(match self.served(project, store)? {
            Served::Today(group, names) => (group, names),
            Served::Retired(retired) => (retired.name, self.values.iter().map(|value| value.name.clone()).collect()),
        })
    }

    fn served(&self, project: &Project, store: &Store) -> Result<Served> {
        let groups = project.assets.values().filter(|asset| store.head(&asset.name).version > 0);
        let groups = Vec::from_iter(groups.filter_map(|asset| match &asset.kind {
            Kind::Features(group) if group.from.value == self.from => Some((&asset.name, group)),
            _ => None,
        }));
        let now = project.assets.contains_key(&self.from).then(|| derivation::code(store, &self.from));
        let (mut derivation, mut is_judged) = (None, groups.is_empty());
        if now != Some(self.derived_by) {
            let names = groups.iter().map(|(name, _)| *name).chain([&self.group]);
            let records = names.map(|name| Derivations::load(store, name)).collect::<Result<Vec<_>>>()?;
            let alike = records.iter().filter_map(|record| record.meaning_as(self.derived_by));
            derivation = alike.max_by_key(|known| known.version).filter(|known| Some(known.code) != now).cloned();
            is_judged |= records.iter().filter_map(|record| record.latest(&self.from)).any(|it| Some(it.code) == now);
        }
        let today = |(asset, group): &(&String, &FeatureGroup)| {
            let name = |then: &Value| {
                let now = group.values.iter().find(|now| meaning(project, group, now) == then.meaning)?;
                Some(now.name.clone())
            };
            Some(Served::Today((*asset).clone(), self.values.iter().map(name).collect::<Option<_>>()?))
        };
        Ok(groups.iter().filter(|_| derivation.is_none()).find_map(today).unwrap_or_else(|| {
            let digest = Digest::of(&(&self.values, derivation.as_ref().map(|then| then.code)));
            let name = format!("{}@{}", self.group, digest.short());
            Served::Retired(Box::new(Retired { name, definition: self.clone(), derivation, is_judged, models: vec![] }))
        }))
    }

    /// The project with this group in it under `name`, and the variables that the group had.
    pub fn restored(&self, project: &Project, name: &str) -> Result<Project> {
        let feature = |value: &Value| {
            let input = value.input.as_ref().map(|text| Expression::parse(text, Line(0))).transpose()?;
            Ok(Feature { name: value.name.clone(), input: input.map(|input| input.sql), window: value.window })
        };
        let group = FeatureGroup {
            from: Located { value: project.asset(&self.from)?.name.clone(), line: Line(0) },
            entity: self.entity.clone(),
            time: self.time.clone(),
            known_at: self.known_at.clone(),
            ttl: self.ttl,
            max_lag: self.max_lag,
            values: self.values.iter().map(feature).collect::<Result<_>>()?,
        };
        let mut project = project.clone();
        restore_variables(&mut project, &self.variables)?;
        let blank = || Asset::standalone(name, "", project.zone, &project.env);
        let asset = project.assets.get(name).cloned().map_or_else(blank, Ok)?;
        project.assets.insert(name.to_owned(), Asset { name: name.to_owned(), kind: Kind::Features(group), ..asset });
        Ok(project)
    }
}

pub(super) fn restore_variables(project: &mut Project, variables: &BTreeMap<String, serde_json::Value>) -> Result<()> {
    for (name, recorded) in variables {
        let (value, written) = (recorded_value(&project.env, recorded)?, recorded["environment"].as_str());
        project.vars.insert(name.clone(), Scalar { value, written: written.map(Into::into) });
    }
    Ok(())
}

/// The same for two values that are computed alike, whatever they and their groups are named.
fn meaning(project: &Project, group: &FeatureGroup, value: &Feature) -> Digest {
    let used = value.input.iter().flat_map(|sql| sql.variables.keys()).cloned().collect();
    let ttl = group.ttl.filter(|_| value.window.is_none());
    let rows = (&group.from, &group.entity, &group.time, &group.known_at, group.max_lag);
    Digest::of(&(rows, ttl, &value.input, value.window, crate::decide::variables(project, &used)))
}
