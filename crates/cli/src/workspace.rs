//! What a command works on: the project, its store and the SQL engine.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tidegate_cluster::Ballista;
use tidegate_core::{Cancel, Clock, Instant};
use tidegate_project::{Choices, Env, Problem, Project};
use tidegate_python::Workers;
use tidegate_run::engine::Engine;
use tidegate_run::{Observer, Runner, storage};
use tidegate_sql::DataFusion;
use tidegate_store::{Lease, Store};

use crate::arguments::Global;
use crate::failure::{Exit, Failure, Result};
use crate::output::Message;

/// After Ctrl-C, work that has not stopped by itself within this long is cut off, which is as safe as any crash.
const GRACE: std::time::Duration = std::time::Duration::from_secs(2);

pub struct Workspace {
    pub project: Project,
    pub store: Store,
    pub cancel: Cancel,
    /// The `$as_of` of an instance that is frozen or cut.
    pub fixed_time: Option<Instant>,
    engine: Box<dyn Engine>,
    python: Workers,
    _lease: Option<Lease>,
}

/// How much of the project a command needs. Those that need only settings work while an asset is being edited.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Settings,
    Assets,
}

impl Global {
    /// A path that the user typed, which is relative to `-C`.
    pub fn path(&self, typed: &Path) -> PathBuf {
        self.folder.as_ref().map_or_else(|| typed.to_owned(), |folder| folder.join(typed))
    }

    /// The same options, for another instance.
    pub fn on(&self, instance: &str) -> Self {
        Self { instance: Some(instance.to_owned()), ..self.clone() }
    }

    pub fn here(&self) -> Result<PathBuf> {
        let folder = self.folder.clone().unwrap_or_else(|| ".".into());
        Ok(dunce::canonicalize(&folder)
            .map_err(|error| Problem::new(format!("cannot open the folder {}: {error}", folder.display())))?)
    }

    pub fn project(&self, needs: Needs, env: &Env) -> Result<Project> {
        let root = Project::find(&self.here()?)?;
        let choices = Choices { instance: self.instance.clone(), vars: self.vars.clone() };
        let project = match needs {
            Needs::Settings => Project::settings(&root, &choices, env.lenient()).map_err(Failure::from),
            Needs::Assets => Project::load(&root, &choices, env.clone()).map_err(Failure::from),
        };
        project.map_err(|failure| failure.under(&root))
    }
}

impl Workspace {
    /// Changes nothing and never waits.
    pub fn look(project: Project) -> Result<Self> {
        Self::new(
            Store::open(storage(&project), &project.instance.name, Clock::system())?,
            project,
            interruptible(),
            None,
        )
        .timed()
    }

    /// The same, but finishes what a crash left between the journal and the Delta logs.
    pub fn read(project: Project) -> Result<Self> {
        let workspace = Self::look(project)?;
        // A store that cannot be written, such as a backup, can still be read.
        workspace.store.settle().ok();
        tidegate_run::erase::catch_up(&workspace.store)?;
        Ok(workspace)
    }

    /// Waits for its turn to write.
    pub fn write(project: Project, command: &str) -> Result<Self> {
        project.check_may_write()?;
        let (cancel, clock) = (interruptible(), Clock::system());
        let holder = format!(
            "`tidegate {command}` (process {}, since {})",
            std::process::id(),
            crate::output::time(clock.now())
        );
        let waiting = |other: &str| Message::notice(format!("waiting for {other} to finish")).say();
        let (store, lease) =
            Store::lease(storage(&project), &project.instance.name, clock, &holder, &cancel, &waiting)?;
        tidegate_run::erase::catch_up(&store)?;
        Self::new(store, project, cancel, Some(lease)).timed()
    }

    pub fn detached(env: &Env) -> Self {
        Self::new(Store::empty(Clock::system()), Project::detached(env.clone()), interruptible(), None)
    }

    fn new(store: Store, project: Project, cancel: Cancel, lease: Option<Lease>) -> Self {
        let local = Box::new(DataFusion::new(project.zone, &project.memory));
        Self {
            engine: match project.engine.clone() {
                Some(scheduler) => Box::new(Ballista::new(local, scheduler, &project.memory)),
                None => local,
            },
            python: Workers::new(&project.root),
            project,
            store,
            cancel,
            fixed_time: None,
            _lease: lease,
        }
    }

    fn timed(self) -> Result<Self> {
        Ok(Self { fixed_time: tidegate_run::instance::fixed_time(&self.project, &self.store, false)?, ..self })
    }

    /// ` --instance NAME`, unless a command would not need it.
    pub fn flag(&self) -> String {
        let name = &self.project.instance.name;
        let is_default = self.project.instances.get_index_of(name) == Some(0) && !self.project.store.is_remote();
        if is_default { String::new() } else { format!(" --instance {name}") }
    }

    pub fn runner<'a>(&'a self, as_of: Option<Instant>, observer: &'a dyn Observer) -> Runner<'a> {
        let Self { project, store, engine, python, cancel, .. } = self;
        Runner {
            project,
            store,
            engine: &**engine,
            python,
            observer,
            cancel: cancel.clone(),
            as_of: as_of.or(self.fixed_time).unwrap_or_else(|| store.now()),
        }
    }
}

/// A time that the user typed, in the project's zone.
pub fn instant(project: &Project, typed: Option<&String>) -> Result<Option<Instant>> {
    Ok(typed.map(|text| Instant::parse(text, project.zone).map_err(Problem::new)).transpose()?)
}

/// A process has one handler, however many workspaces it opens.
pub fn interruptible() -> Cancel {
    static CANCEL: LazyLock<Cancel> = LazyLock::new(|| {
        let handler = || {
            CANCEL.interrupt();
            std::thread::sleep(GRACE);
            std::process::exit(Exit::Interrupted as i32);
        };
        // Without a handler Ctrl-C ends the process at once, which loses nothing either.
        ctrlc::set_handler(handler).ok();
        Cancel::default()
    });
    CANCEL.clone()
}
