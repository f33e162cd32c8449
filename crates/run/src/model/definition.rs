//! The definition that a model's features had when it learned from them.
//!
//! Invariant: a champion is served values that are computed by that definition. If the project no longer has it, it
//! lives on in the online store as a retired group, for as long as a champion needs it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tidegate_core::settings::Window;
use tidegate_core::{Digest, Duration};
use tidegate_project::sql::Expression;
use tidegate_project::{Asset, Feature, FeatureGroup, Kind, Line, Located, Project, Scalar};
use tidegate_store::Attached;

use super::Version;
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Value {
    name: String,
    input: Option<String>,
    window: Option<Window>,
    meaning: Digest,
}

/// The groups that champions need and the project no longer has.
pub(crate) fn retired(runner: &Runner) -> BTreeMap<String, Definition> {
    // A champion that cannot be read is not served either, and the server says why.
    let champions = runner.store.models().into_iter();
    let champions = champions.flat_map(|name| Version::load(runner.store, &name, None));
    let definitions = champions.flat_map(|version| version.method.assembly.lookups).map(|lookup| lookup.definition);
    definitions.filter(|its| its.today(runner).is_none()).map(|its| (its.retired_name(), its)).collect()
}

/// The project with each group as a run last built it, if any has been edited since. An edit that has faced no gate
/// must not go into service because a server restarts.
pub(crate) fn as_built(runner: &Runner) -> Option<Project> {
    let mut built: Option<Project> = None;
    for asset in runner.project.assets.values().filter(|asset| matches!(asset.kind, Kind::Features(_))) {
        if !crate::decide::is_edited(runner.project, asset, &runner.store.head(&asset.name)) {
            continue;
        }
        let restore = || {
            let bytes =
                runner.store.attachment(&*runner.store.ledger(&asset.name).ok()?, Attached::Definition).ok()??;
            serde_json::from_slice::<Definition>(&bytes).ok()?.restored(built.as_ref().unwrap_or(runner.project)).ok()
        };
        // One that has never been built, or whose table has gone, has no earlier form to serve.
        if let Some((mut project, name)) = restore() {
            let kind = project.assets.shift_remove(&name)?.kind;
            project.assets[&asset.name].kind = kind;
            built = Some(project);
        }
    }
    built
}

impl Definition {
    pub fn of(job: &Job, asset: &Asset, group: &FeatureGroup, values: &[&Feature]) -> Self {
        let value = |value: &&Feature| Value {
            name: value.name.clone(),
            input: value.input.as_ref().map(|sql| sql.text.clone()),
            window: value.window,
            meaning: meaning(job.project, group, value),
        };
        Self {
            group: asset.name.clone(),
            from: group.from.value.clone(),
            entity: group.entity.clone(),
            time: group.time.clone(),
            known_at: group.known_at.clone(),
            ttl: group.ttl,
            max_lag: group.max_lag,
            values: values.iter().map(value).collect(),
            variables: job.variables_of(asset),
        }
    }

    /// Keeps the values whose turn in `marks` is true.
    pub fn keep(&mut self, mut marks: impl Iterator<Item = bool>) {
        self.values.retain(|_| marks.next().unwrap_or(false));
    }

    /// The online group that has its values, and their names there.
    pub fn served_as(&self, runner: &Runner) -> (String, Vec<String>) {
        let own = || (self.retired_name(), self.values.iter().map(|value| value.name.clone()).collect());
        self.today(runner).unwrap_or_else(own)
    }

    fn today(&self, runner: &Runner) -> Option<(String, Vec<String>)> {
        let mut built = runner.project.assets.values().filter(|asset| runner.store.head(&asset.name).version > 0);
        built.find_map(|asset| {
            let Kind::Features(group) = &asset.kind else { return None };
            let name = |then: &Value| {
                let now = group.values.iter().find(|now| meaning(runner.project, group, now) == then.meaning)?;
                Some(now.name.clone())
            };
            Some((asset.name.clone(), self.values.iter().map(name).collect::<Option<_>>()?))
        })
    }

    /// No asset can have this name.
    fn retired_name(&self) -> String {
        format!("{}@{}", self.group, Digest::of(&self.values).short())
    }

    /// The project with this group in it and the variables that the group had, and the group's name there.
    pub fn restored(&self, project: &Project) -> Result<(Project, String)> {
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
        let (mut project, name) = (project.clone(), self.retired_name());
        for (variable, recorded) in &self.variables {
            let value = recorded_value(&project.env, recorded)?;
            project
                .vars
                .insert(variable.clone(), Scalar { value, written: recorded["environment"].as_str().map(Into::into) });
        }
        let blank = Asset::standalone(&name, "", project.zone, &project.env)?;
        project.assets.insert(name.clone(), Asset { name: name.clone(), kind: Kind::Features(group), ..blank });
        Ok((project, name))
    }
}

/// The same for two values that are computed alike, whatever they and their groups are named.
fn meaning(project: &Project, group: &FeatureGroup, value: &Feature) -> Digest {
    let used = value.input.iter().flat_map(|sql| sql.variables.keys()).cloned().collect();
    let ttl = group.ttl.filter(|_| value.window.is_none());
    let rows = (&group.from, &group.entity, &group.time, &group.known_at, group.max_lag);
    Digest::of(&(rows, ttl, &value.input, value.window, crate::decide::variables(project, &used)))
}
