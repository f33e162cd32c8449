//! `ui`, and `show --html`.

use clap::Args;
use tidegate_http::Listen;
use tidegate_project::{Env, Problem};
use tidegate_sql::DataFusion;
use tidegate_ui::Site;

use crate::arguments::Global;
use crate::failure::{Exit, Failure, Result};
use crate::listening;
use crate::output;
use crate::workspace::{Needs, Workspace, interruptible};

const PORT: u16 = 6567;

#[derive(Args)]
pub struct Ui {
    #[command(flatten)]
    listen: Listen,
}

pub fn ui(global: &Global, env: &Env, Ui { listen }: &Ui) -> Result {
    let (settings, cancel) = (global.project(Needs::Settings, env)?, interruptible());
    let server = listening::bind(global, listen, PORT)?;
    let storage = tidegate_run::storage(&settings);
    let site = Site::new(settings, global.vars.clone(), env.clone(), storage, |project| {
        Box::new(DataFusion::new(project.zone, &project.memory))
    });
    listening::serve(global, server, tidegate_ui::router(site), &cancel)
}

pub fn report(global: &Global, env: &Env, run: Option<&str>) -> Result {
    let wrong = |message: &str| Problem::new(message).hint("as in `tidegate show 7 --html > run.html`".to_owned());
    if global.json {
        return Err(wrong("`--html` cannot go with `--json`").into());
    }
    let run = run.map(str::parse).transpose().map_err(|_| wrong("`--html` takes a run's number"))?;
    let Workspace { project, store, .. } = &Workspace::read(global.project(Needs::Assets, &env.lenient())?)?;
    let past = tidegate_run::past_run(store, run.unwrap_or(store.runs()))?;
    output::print(tidegate_ui::report(project, store, &past).map_err(|error| Failure::system(error.to_string()))?);
    Ok(Exit::Fine)
}
