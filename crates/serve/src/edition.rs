//! All that requests are answered from, as of one entry of the journal.
//!
//! Invariant: whatever cannot be loaded anew is carried over, so a broken project or model takes nothing out of service.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_core::Cancel;
use tidegate_project::{Problem, Project};
use tidegate_python::Workers;
use tidegate_run::engine::Engine;
use tidegate_run::online::Features;
use tidegate_run::served::Champion;
use tidegate_run::{Result, Runner};
use tidegate_store::Store;

/// What the server needs of the program that it runs in.
pub trait Host: Sync {
    /// Reads the project's files as they are now.
    fn project(&self) -> Result<Project, Problem>;
    fn engine(&self, project: &Project) -> Box<dyn Engine>;
    /// Tells the operator.
    fn notice(&self, text: &str);
    /// Alerts a person if a champion's inputs are skewed, or no longer are. It must not wait for the delivery.
    fn alert_of_skew(&self, project: &Arc<Project>, store: &Store);
}

pub(crate) struct Edition {
    pub project: Arc<Project>,
    pub store: Store,
    pub features: Arc<Features>,
    pub champions: BTreeMap<String, Arc<Champion>>,
    /// Why something is carried over or missing.
    pub troubles: Vec<String>,
    /// Whether `features` could not be opened again.
    pub is_cut_off: bool,
}

pub(crate) struct Loader<'a> {
    pub host: &'a dyn Host,
    pub python: &'a Workers,
    pub cancel: &'a Cancel,
}

impl Loader<'_> {
    pub fn first(&self, project: Project, store: Store) -> Result<Edition> {
        let features = self.with_runner(&project, &store, Features::open)?;
        Ok(self.finish(project.into(), store, features.into(), None, vec![]))
    }

    pub fn next(&self, before: &Edition) -> Result<Edition> {
        let (store, mut troubles) = (before.store.sibling(before.store.instance())?, Vec::new());
        let edited = self.host.project().and_then(|project| match project.instance.name == store.instance() {
            true => Ok(Arc::new(project)),
            false => Err(Problem::new(format!("its default instance is now `{}`", project.instance.name))),
        });
        let edited = edited.map_err(|problem| troubles.push(format!("the project cannot be loaded: {problem}")));
        for project in edited.iter().chain([&before.project]) {
            match self.with_runner(project, &store, Features::open) {
                Ok(features) => {
                    return Ok(self.finish(project.clone(), store, features.into(), Some(before), troubles));
                }
                Err(error) => troubles.push(format!("the online store cannot be brought up to date: {error}")),
            }
        }
        troubles.dedup();
        let edition = self.finish(before.project.clone(), store, before.features.clone(), Some(before), troubles);
        Ok(Edition { is_cut_off: true, ..edition })
    }

    fn finish(
        &self,
        project: Arc<Project>,
        store: Store,
        features: Arc<Features>,
        before: Option<&Edition>,
        mut troubles: Vec<String>,
    ) -> Edition {
        let mut champions = BTreeMap::new();
        troubles.extend(features.lacks());
        self.with_runner(&project, &store, |runner| {
            for name in store.models() {
                let earlier = before.and_then(|before| before.champions.get(&name));
                let loaded = Champion::load(runner, &features, &name, earlier.map(Arc::as_ref));
                let loaded = loaded.map_err(|error| troubles.push(format!("`{name}` cannot be loaded: {error}")));
                champions.extend(loaded.ok().map(Arc::new).or(earlier.cloned()).map(|champion| (name, champion)));
            }
        });
        let troubles = troubles.iter().map(|trouble| project.env.redact(trouble)).collect();
        Edition { project, store, features, champions, troubles, is_cut_off: false }
    }

    fn with_runner<T>(&self, project: &Project, store: &Store, work: impl FnOnce(&Runner) -> T) -> T {
        let (engine, python, cancel) = (&*self.host.engine(project), self.python, self.cancel.clone());
        work(&Runner { project, store, engine, python, observer: &(), cancel, as_of: store.now() })
    }
}
