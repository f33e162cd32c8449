//! The watch that is kept over every run, so that what goes wrong with it reaches a person.
//!
//! Invariant: whatever goes wrong with an alert is said on stderr, and changes no run's exit status.

use std::io::{self, IsTerminal};

use tidegate_core::words::counted;
use tidegate_core::{Cancel, Clock};
use tidegate_operations::alerts::{Alerts, Delivery, Subject};
use tidegate_project::{Choices, Env, Project};
use tidegate_store::Run;

use crate::arguments::Global;
use crate::failure::{Exit, Failure, Result};
use crate::output::Message;
use crate::workspace::{Needs, Workspace};

/// Who started a run, which decides who hears that it could not start or was cut short.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// Sees it at the terminal.
    Person,
    Program,
    /// Knows whether it interrupted the run itself, and keeps its own watch on the schedules.
    Scheduler,
}

/// Is shown a run that has reached its end.
pub type Ended<'a> = &'a dyn Fn(&Workspace, &Run);

impl Caller {
    pub fn of_process() -> Self {
        if io::stderr().is_terminal() { Self::Person } else { Self::Program }
    }
}

/// Loads the project for the run that is `asked` for, and afterwards, with the lease given up, sends what there is to tell.
pub fn watched(
    global: &Global,
    env: &Env,
    asked: Subject,
    caller: Caller,
    work: impl FnOnce(Project, Ended) -> Result,
) -> Result {
    let loaded = match caller {
        Caller::Scheduler => global.project(Needs::Assets, env),
        _ => global.project(Needs::Assets, env).and_then(with_schedules),
    };
    let mut project = loaded.inspect_err(|failure| {
        if caller != Caller::Person {
            tell_of_mistake(global, env, failure);
        }
    })?;
    let all = std::mem::take(&mut project.assets);
    let settings = project.clone();
    project.assets = all;
    let Some(alerts) = Alerts::of(&settings, Clock::system()) else {
        Alerts::forget(&project);
        return work(project, &|_, _| ());
    };

    if kept(alerts.prepare()) == Some(true) {
        deliver(&alerts, &Cancel::default());
    }
    if project.schedules().is_ok() {
        kept(alerts.loaded(&project));
    }
    let mark = (caller != Caller::Person).then(|| kept(alerts.mark(&asked))).flatten();
    let outcome = work(project, &|workspace, run| {
        kept(alerts.follow(&workspace.store));
        if workspace.cancel.check().is_ok() {
            kept(alerts.finished(&workspace.project, &asked, run));
            kept(alerts.judge_skew(&workspace.project, &workspace.store));
        }
    });
    let exit = outcome.as_ref().map_or_else(Failure::exit, |exit| *exit);
    let problems = match (&outcome, exit, caller) {
        (_, Exit::Interrupted, Caller::Scheduler) => return outcome,
        (_, _, Caller::Person) => None,
        (_, Exit::Interrupted, _) => Some(vec![]),
        (outcome, ..) => outcome.as_ref().err().map(Failure::sentences),
    };
    if outcome.is_err() {
        // If it is the store that failed, the run is about to say so.
        alerts.look_around(None).ok();
    }
    problems.map(|problems| kept(alerts.raise(asked, &problems)));
    mark.map(|mark| kept(mark.erase()));
    deliver(&alerts, &Cancel::default());
    outcome
}

pub fn with_schedules(project: Project) -> Result<Project> {
    let project = with_alerts(project)?;
    project.schedules().map_err(|problems| Failure::from(problems).under(&project.root))?;
    Ok(project)
}

pub fn with_alerts(project: Project) -> Result<Project> {
    project.check_alerts().map_err(|problem| Failure::from(problem).under(&project.root))?;
    Ok(project)
}

/// Alerts whoever can still be found in a project that does not load.
pub fn tell_of_mistake(global: &Global, env: &Env, failure: &Failure) {
    let Some(root) = global.here().ok().and_then(|here| Project::find(&here).ok()) else { return };
    let remains = Project::remains(&root, &Choices { instance: global.instance.clone(), vars: vec![] }, env);
    if let Some(alerts) = Alerts::of_remains(&remains, Clock::system()) {
        kept(alerts.raise(Subject::Project, &failure.sentences()));
        deliver(&alerts, &Cancel::default());
    }
}

pub fn deliver(alerts: &Alerts, cancel: &Cancel) {
    for Delivery { destination, sent, waiting, error } in kept(alerts.deliver(cancel)).unwrap_or_default() {
        sent.iter().for_each(|summary| Message::notice(format!("alerted {destination}: {summary}")).say());
        if let Some(error) = error {
            Message::notice(format!("could not alert {destination}: {error}"))
                .lines([format!("{} will be tried again", counted(waiting as u64, "alert"))])
                .say();
        }
    }
}

pub fn kept<T>(outcome: io::Result<T>) -> Option<T> {
    outcome.inspect_err(|error| Message::notice(format!("cannot keep track of alerts: {error}")).say()).ok()
}
