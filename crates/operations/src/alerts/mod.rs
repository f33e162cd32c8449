//! Tells a person of a stop, a failure or a recovery, once for each incident.
//!
//! Invariant: no crash loses an alert. Those about assets follow from the journal, and how far it has been read is
//! saved together with them. A run that is killed leaves a mark which nobody holds.

mod alert;
mod delivery;
mod incidents;
mod send;

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;

use serde::Serialize;
use tidegate_core::Clock;
use tidegate_project::Project;
use tidegate_store::{Run, Store};

pub use self::delivery::Delivery;
use self::incidents::Incidents;
pub use self::incidents::Subject;
use crate::folder::{self, OwnFolder};

const INCIDENTS: &str = "incidents.json";
const MARK: &str = "running-";

pub struct Alerts<'a> {
    /// Only its settings are looked at.
    project: &'a Project,
    /// False if `project` is only what remains of one that does not load.
    is_whole: bool,
    folder: OwnFolder,
    clock: Clock,
}

/// Shows that a run is under way. Unless [`Mark::erase`] is called, the run is taken to have been killed.
pub struct Mark {
    path: PathBuf,
    _lock: File,
}

#[derive(Debug, Serialize)]
pub struct Standing {
    /// What has been alerted and has not recovered.
    pub open: Vec<String>,
    /// Each destination, with the summaries of the alerts that it has yet to take.
    pub destinations: Vec<Backlog>,
}

#[derive(Debug, Serialize)]
pub struct Backlog {
    pub destination: String,
    pub waiting: Vec<String>,
}

impl<'a> Alerts<'a> {
    /// None if the project has no destination.
    pub fn of(project: &'a Project, clock: Clock) -> Option<Self> {
        let folder = OwnFolder::of(project, "alerts");
        (!project.alerts.is_empty()).then_some(Self { project, is_whole: true, folder, clock })
    }

    /// The same, for [`Project::remains`].
    pub fn of_remains(project: &'a Project, clock: Clock) -> Option<Self> {
        Self::of(project, clock).map(|alerts| Self { is_whole: false, ..alerts })
    }

    /// For a run without alerts, which must not be replayed if the project has some again later.
    pub fn forget(project: &Project) {
        fs::remove_dir_all(OwnFolder::of(project, "alerts").0).ok();
    }

    /// Comes before a run. Returns whether an earlier one was found killed, which is best told at once, since this
    /// one may go the same way.
    pub fn prepare(&self) -> io::Result<bool> {
        let (was_killed, is_new) = (self.find_killed(None)?, self.peek()?.read.is_none());
        // The run is about to say what is wrong with a store that cannot be opened.
        if let Some(store) = (was_killed || is_new).then(|| self.store().ok()).flatten() {
            self.follow(&store)?;
        }
        Ok(was_killed)
    }

    /// Takes in all that has happened, whoever did it. The process `excused` is one whose end is accounted for.
    pub fn look_around(&self, excused: Option<u32>) -> io::Result<()> {
        let followed = self.store().map_err(io::Error::other).and_then(|store| self.follow(&store));
        self.find_killed(excused).and(followed)
    }

    pub fn follow(&self, store: &Store) -> io::Result<()> {
        self.change(|incidents| incidents.follow(store))?.map_err(io::Error::other)
    }

    pub fn mark(&self, subject: &Subject) -> io::Result<Mark> {
        // Nobody may see the mark before it is held.
        let _turn = self.turn()?;
        let name = format!("{MARK}{}-{}", std::process::id(), self.clock.now().0);
        let mut file = self.folder.open(&name)?;
        file.lock()?;
        file.write_all(&serde_json::to_vec(subject)?)?;
        Ok(Mark { path: self.folder.0.join(name), _lock: file })
    }

    /// `problems` say why it could not be loaded or run. A run with none was killed.
    pub fn raise(&self, subject: Subject, problems: &[String]) -> io::Result<()> {
        let problems = problems.iter().map(|problem| self.project.env.redact(problem)).collect();
        self.change(|incidents| incidents.raise(subject, problems, self.clock.now()))
    }

    /// The project has no mistake in it.
    pub fn loaded(&self, project: &Project) -> io::Result<()> {
        self.change(|incidents| {
            incidents.close_gone(|name| !project.assets.contains_key(name), self.clock.now());
            incidents.close(|subject| *subject == Subject::Project, self.clock.now());
        })
    }

    /// The run that was `asked` for has reached its end, whatever its gates said.
    pub fn finished(&self, project: &Project, asked: &Subject, run: &Run) -> io::Result<()> {
        let has_run = |name: &String| run.assets.iter().any(|build| build.name.eq_ignore_ascii_case(name));
        let is_over = |subject: &Subject| match subject {
            _ if subject == asked => true,
            Subject::Project | Subject::Refresh | Subject::Schedule | Subject::Served(_) => false,
            Subject::Run(assets) if assets.is_empty() => run.assets.len() == project.assets.len(),
            Subject::Run(assets) => project.choose(assets).is_ok_and(|names| names.iter().all(has_run)),
        };
        self.change(|incidents| incidents.close(is_over, self.clock.now()))
    }

    /// Compares what each champion is asked with what it learned from. `project` must have its assets, which say what
    /// is private. Only the inputs' names are kept, since a diagnosis may quote a value.
    pub fn judge_skew(&self, project: &Project, store: &Store) -> io::Result<()> {
        for model in store.models() {
            // A log that cannot be read gets a notice, and is news of neither kind.
            let Ok(inputs) = tidegate_run::served::drift::faults(project, store, &model) else { continue };
            let problem = |input| format!("`{input}` is not as in training; `tidegate model show {model}` says how");
            let problems = Vec::from_iter(inputs.iter().map(problem));
            let (subject, now) = (Subject::Served(model), self.clock.now());
            self.change(|incidents| match problems.is_empty() {
                true => incidents.close(|open| *open == subject, now),
                false => incidents.raise(subject, problems, now),
            })?;
        }
        Ok(())
    }

    /// A scheduled run has ended without holding up the next.
    pub fn on_time(&self) -> io::Result<()> {
        self.change(|incidents| incidents.close(|subject| *subject == Subject::Schedule, self.clock.now()))
    }

    pub fn standing(&self) -> io::Result<Standing> {
        let (Incidents { assets, others, waiting, .. }, store) = (self.peek()?, self.store().ok());
        let backlog = |to: &tidegate_project::Destination| Backlog {
            destination: to.to_string(),
            waiting: (waiting.iter().filter(|waiting| !waiting.delivered.contains(&to.digest())))
                .map(|waiting| alert::Alert::of(waiting, self.project, store.as_ref()).summary)
                .collect(),
        };
        Ok(Standing {
            open: assets
                .keys()
                .map(|name| format!("`{name}`"))
                .chain(others.iter().map(|(subject, _)| subject.to_string()))
                .collect(),
            destinations: self.project.alerts.iter().map(backlog).collect(),
        })
    }

    fn find_killed(&self, excused: Option<u32>) -> io::Result<bool> {
        let (_turn, mut found) = (self.turn()?, false);
        for path in self.folder.files()?.into_iter().filter(|path| folder::is_named(path, MARK)) {
            // A run that ends erases its mark and only then lets go of it.
            let Ok(file) = File::open(&path) else { continue };
            if !folder::take(&file)? || !path.exists() {
                continue;
            }
            if !excused.is_some_and(|process| folder::is_named(&path, &format!("{MARK}{process}-"))) {
                let mut incidents = self.peek()?;
                let subject = serde_json::from_reader(io::BufReader::new(file)).unwrap_or(Subject::Run(vec![]));
                incidents.raise(subject, vec![], self.clock.now());
                self.folder.save(INCIDENTS, &incidents)?;
                found = true;
            }
            fs::remove_file(path)?;
        }
        Ok(found)
    }

    fn store(&self) -> tidegate_store::Result<Store> {
        Store::open(tidegate_run::storage(self.project), &self.project.instance.name, self.clock.clone())
    }

    fn peek(&self) -> io::Result<Incidents> {
        self.folder.load(INCIDENTS)
    }

    /// It is held only while files are read and written, and never while an alert is sent.
    fn turn(&self) -> io::Result<File> {
        let file = self.folder.open("lock")?;
        file.lock().map(|()| file)
    }

    /// Entries that change nothing are only counted in the lock's file, with no wait for the disk. If that count is
    /// lost they are read again, to the same effect.
    fn change<T>(&self, change: impl FnOnce(&mut Incidents) -> T) -> io::Result<T> {
        let (mut turn, mut before, mut count) = (self.turn()?, self.peek()?, [0; 8]);
        let counted = turn.read_exact(&mut count).map_or(0, |()| u64::from_le_bytes(count));
        before.read = before.read.map(|read| read.max(counted));
        let mut after = before.clone();
        let outcome = change(&mut after);
        let has_moved = after.read != before.read;
        before.read = before.read.and(after.read);
        if after != before {
            self.folder.save(INCIDENTS, &after)?;
        }
        if has_moved {
            turn.rewind()?;
            turn.write_all(&after.read.unwrap_or_default().to_le_bytes())?;
        }
        Ok(outcome)
    }
}

impl Mark {
    pub fn erase(self) -> io::Result<()> {
        fs::remove_file(&self.path)
    }
}
