//! The project and the store of each instance, kept between requests and read again when they change.
//!
//! Invariant: a mistake in the project's files hides nothing of the store but its values, since which of those are
//! private cannot then be told.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_core::words::suggest;
use tidegate_core::{Cancel, Clock, Digest, Instant};
use tidegate_project::{Choices, Env, Problem, Problems, Project};
use tidegate_python::Workers;
use tidegate_run::Runner;
use tidegate_run::engine::Engine;
use tidegate_store::{Storage, Store};

use crate::error::{Error, Result};
use crate::index::Index;

pub struct Site {
    /// The settings as they were at the start.
    pub(crate) settings: Project,
    vars: Vec<(String, String)>,
    pub(crate) env: Env,
    pub(crate) storage: Arc<dyn Storage>,
    engine: fn(&Project) -> Box<dyn Engine>,
    instances: Mutex<BTreeMap<String, Arc<Mutex<Option<View>>>>>,
}

/// One instance at one moment.
#[derive(Clone)]
pub(crate) struct View {
    /// As it last loaded. If it never has, it has settings and no assets.
    pub project: Arc<Project>,
    /// What keeps the files from loading now.
    pub problems: Vec<Problem>,
    /// Whether it loaded as a run would load it, with every `${NAME}` set.
    pub is_runnable: bool,
    pub files: Digest,
    pub store: Arc<Store>,
    /// When the last entry was written, by which a journal is told from one that has taken its place.
    written: Option<Instant>,
    pub index: Arc<Index>,
}

impl Site {
    /// `settings` names the instance that is shown first, and `vars` are the `--var` arguments.
    pub fn new(
        settings: Project,
        vars: Vec<(String, String)>,
        env: Env,
        storage: Arc<dyn Storage>,
        engine: fn(&Project) -> Box<dyn Engine>,
    ) -> Self {
        Self { settings, vars, env, storage, engine, instances: Mutex::default() }
    }

    /// Starts to bring each instance's index up to date. What goes wrong here is left for the screens to tell.
    pub(crate) fn prepare(&self) {
        let views = Vec::from_iter(self.settings.instances.keys().filter_map(|name| self.view(Some(name)).ok()));
        std::thread::spawn(move || views.iter().for_each(|view| drop(view.index.catch_up(&view.store))));
    }

    pub(crate) fn view(&self, instance: Option<&str>) -> Result<View> {
        let name = instance.unwrap_or(&self.settings.instance.name);
        let known = self.instances.lock().get(name).cloned();
        let slot = known.unwrap_or_default();
        let mut kept = slot.lock();
        let files = self.settings.stamp();
        let mut view = match kept.clone() {
            Some(view) if view.files == files => view,
            Some(view) => self.loaded(View { files, ..view }),
            None => self.loaded(self.first(name, files)?),
        };
        let is_replaced = written(&view.store) != view.written;
        if is_replaced {
            view.index = Arc::default();
        }
        if is_replaced || !view.store.is_current()? {
            view.store = Arc::new(view.store.sibling(name)?);
            view.written = written(&view.store);
        }
        tidegate_run::erase::catch_up(&view.store)?;
        self.instances.lock().insert(name.to_owned(), slot.clone());
        Ok(kept.insert(view).clone())
    }

    pub(crate) fn with_runner<T>(
        &self,
        project: &Project,
        store: &Store,
        work: impl FnOnce(&Runner) -> tidegate_run::Result<T>,
    ) -> Result<T> {
        let (engine, python) = (&*(self.engine)(project), &Workers::new(&project.root));
        let as_of = tidegate_run::instance::fixed_time(project, store, false)?.unwrap_or_else(|| store.now());
        Ok(work(&Runner { project, store, engine, python, observer: &(), cancel: Cancel::default(), as_of })?)
    }

    fn choices(&self, instance: &str) -> Choices {
        Choices { instance: Some(instance.to_owned()), vars: self.vars.clone() }
    }

    fn first(&self, instance: &str, files: Digest) -> Result<View> {
        let project = Project::settings(&self.settings.root, &self.choices(instance), self.env.lenient());
        let project = Arc::new(project.map_err(Error::Missing)?);
        let store = Arc::new(Store::open(self.storage.clone(), instance, Clock::system())?);
        let written = written(&store);
        Ok(View { project, problems: vec![], is_runnable: false, files, store, written, index: Arc::default() })
    }

    fn loaded(&self, view: View) -> View {
        let load = |env| Project::load(&self.settings.root, &self.choices(view.store.instance()), env);
        // Whoever only looks need not have the database's password.
        match load(self.env.clone()).map(|project| (project, true)).or_else(|_| Ok((load(self.env.lenient())?, false)))
        {
            Ok((project, is_runnable)) => View { project: Arc::new(project), problems: vec![], is_runnable, ..view },
            Err(Problems(mut problems)) => {
                problems.iter_mut().for_each(|problem| problem.message = self.env.redact(&problem.message));
                View { problems, is_runnable: false, ..view }
            }
        }
    }
}

fn written(store: &Store) -> Option<Instant> {
    store.entry(store.last_entry()).ok().map(|entry| entry.at)
}

impl View {
    /// The project's assets, upstream first; or the store's, if the project has never loaded.
    pub fn names(&self) -> Vec<String> {
        match self.project.assets.is_empty() && !self.problems.is_empty() {
            true => self.store.assets(),
            false => self.project.assets.keys().cloned().collect(),
        }
    }

    /// An asset's records outlive its file.
    pub fn need(&self, name: &str) -> Result<()> {
        if self.project.assets.contains_key(name) || self.store.head(name).entry > 0 {
            return Ok(());
        }
        let hint = suggest(name, self.names().iter().map(String::as_str));
        Err(Error::Missing(Problem::new(format!("there is no asset named `{name}`")).hint(hint)))
    }

    pub fn upstream(&self, name: &str) -> Vec<String> {
        let recorded = || {
            let asset = |input: &String| input.rsplit('.').next().map(str::to_owned);
            self.store.head(name).basis.inputs.keys().filter_map(asset).collect()
        };
        self.project.assets.get(name).map_or_else(recorded, tidegate_project::Asset::upstream)
    }
}
