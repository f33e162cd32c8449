//! `serve`.

use std::sync::Arc;

use clap::Args;
use tidegate_core::Cancel;
use tidegate_http::Listen;
use tidegate_operations::alerts::Alerts;
use tidegate_project::{Env, Problem, Project};
use tidegate_run::engine::Engine;
use tidegate_serve::{Host, Service};
use tidegate_sql::DataFusion;
use tidegate_store::Store;

use crate::arguments::Global;
use crate::failure::{Failure, Result};
use crate::listening;
use crate::output::Message;
use crate::watch::{deliver, kept};
use crate::workspace::{Needs, Workspace};

/// Feast's.
const PORT: u16 = 6566;

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    listen: Listen,
}

struct Program<'a> {
    global: &'a Global,
    env: &'a Env,
}

impl Host for Program<'_> {
    fn project(&self) -> std::result::Result<Project, Problem> {
        self.global.project(Needs::Assets, self.env).map_err(Failure::into_problem)
    }

    fn engine(&self, project: &Project) -> Box<dyn Engine> {
        Box::new(DataFusion::new(project.zone, &project.memory))
    }

    fn notice(&self, text: &str) {
        Message::notice(self.env.redact(text)).say();
    }

    fn alert_of_skew(&self, project: &Arc<Project>, store: &Store) {
        // Without its variables a server leaves the alerts to the runs, which judge the same log.
        if let Some(alerts) = Alerts::of(project, store.clock()).filter(|_| project.check_alerts().is_ok()) {
            kept(alerts.judge_skew(project, store));
            let (project, clock) = (project.clone(), store.clock());
            std::thread::spawn(move || Alerts::of(&project, clock).map(|alerts| deliver(&alerts, &Cancel::default())));
        }
    }
}

pub fn serve(global: &Global, env: &Env, Serve { listen }: &Serve) -> Result {
    let Workspace { project, store, cancel, .. } = Workspace::read(global.project(Needs::Assets, env)?)?;
    let (server, program) = (listening::bind(global, listen, PORT)?, Program { global, env });
    if store.last_entry() == 0 {
        program.notice("nothing has been built yet; what `tidegate run` builds will be served");
    }
    if store.is_remote() {
        let folder = store.local(tidegate_run::served::LOGS);
        program.notice(&format!("predictions are logged on this machine, in {}, and not on S3", folder.display()));
    }
    let service = Service::open(&program, project, store, &cancel)?;
    let (routes, counted) = (tidegate_serve::router(service.clone()), service.clone());
    let server = server.observed(move |uri, status, took| counted.observe(uri, status, took));
    std::thread::scope(|scope| {
        let watcher = std::thread::Builder::new().stack_size(crate::STACK);
        let watcher = watcher.spawn_scoped(scope, || {
            // Without the watch, the server would go on answering from the past.
            let watched = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| service.watch(&program, &cancel)));
            cancel.interrupt();
            watched
        });
        let watcher = watcher.map_err(|error| Failure::system(format!("cannot start a thread: {error}")))?;
        let served = listening::serve(global, server, routes, &cancel);
        cancel.interrupt();
        watcher
            .join()
            .flatten()
            .map_err(|_| Failure::system("the server stopped because of a bug in Tidegate"))
            .and(served)
    })
}
