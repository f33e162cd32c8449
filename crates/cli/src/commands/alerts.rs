//! `alerts`, and the watch that is kept over every run.
//!
//! Invariant: whatever goes wrong with an alert is said on stderr, and changes no run's exit status.

use std::io::{self, IsTerminal};

use clap::Subcommand;
use serde_json::json;
use tidegate_core::words::counted;
use tidegate_core::{Cancel, Clock};
use tidegate_operations::alerts::{Alerts, Delivery, Standing, Subject};
use tidegate_project::{Choices, Env, Problem, Project};
use tidegate_store::Run;

use crate::arguments::Global;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, BAD, GOOD, Message, ODD, columns};
use crate::workspace::{Needs, Workspace};

#[derive(Subcommand)]
pub enum Arguments {
    /// Send a test alert to every destination
    Test,
    /// List the open incidents, and the alerts that have yet to be delivered
    Status,
}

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

pub fn run(global: &Global, env: &Env, command: &Arguments) -> Result {
    let project = Project { env: env.clone(), ..global.project(Needs::Settings, env)? };
    let alerts = Alerts::of(&project, Clock::system()).ok_or_else(|| {
        let hint =
            "add `alerts: [{ webhook: \"${ALERT_URL}\" }]` to tidegate.yaml; only the first instance inherits it";
        Problem::new(format!("the instance `{}` has no `alerts`", project.instance.name)).hint(hint.to_owned())
    })?;
    if let Arguments::Status = command {
        let standing =
            alerts.standing().map_err(|error| Failure::system(format!("cannot read the alerts: {error}")))?;
        output::either(global.json, &standing, standing_in_words);
        return Ok(Exit::Fine);
    }
    let deliveries = alerts.test(&Cancel::default());
    let row = |Delivery { destination, error, .. }: &Delivery| match error {
        None => (GOOD, vec!["sent".to_owned(), destination.clone()]),
        Some(error) => (BAD, vec!["failed".to_owned(), destination.clone(), error.clone()]),
    };
    output::either(global.json, &json!({"destinations": deliveries}), |_| columns(deliveries.iter().map(row)));
    Ok(if deliveries.iter().all(|delivery| delivery.error.is_none()) { Exit::Fine } else { Exit::Failed })
}

fn standing_in_words(Standing { open, destinations }: &Standing) -> String {
    let waiting = destinations.iter().flat_map(|backlog| {
        let row = |summary: &String| (ODD, vec!["waiting".to_owned(), backlog.destination.clone(), summary.clone()]);
        backlog.waiting.iter().map(row)
    });
    let waiting = Some(columns(waiting)).filter(|rows| !rows.is_empty());
    let open = if open.is_empty() { "no incident is open".to_owned() } else { format!("open: {}", open.join(", ")) };
    format!("{open}\n{}", waiting.as_deref().unwrap_or("no alert is waiting"))
}

/// Loads the project for a run of `assets`, and afterwards, with the lease given up, sends what there is to tell.
pub fn watched(
    global: &Global,
    env: &Env,
    assets: &[String],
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
    let mark = (caller != Caller::Person).then(|| kept(alerts.mark(assets))).flatten();
    let outcome = work(project, &|workspace, run| {
        kept(alerts.follow(&workspace.store));
        if workspace.cancel.check().is_ok() {
            kept(alerts.finished(&workspace.project, assets, run));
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
    problems.map(|problems| kept(alerts.raise(Subject::Run(assets.to_vec()), &problems)));
    mark.map(|mark| kept(mark.erase()));
    deliver(&alerts, &Cancel::default());
    outcome
}

pub fn with_schedules(project: Project) -> Result<Project> {
    project.schedules().map_err(|problems| Failure::from(problems).under(&project.root))?;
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
