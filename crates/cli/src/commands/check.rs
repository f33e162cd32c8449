//! `check`: the gate of a run, for files that no project has to know.

use std::path::{Path, PathBuf};

use serde_json::json;
use tidegate_project::{Asset, Env, Problem, Project, read_text};
use tidegate_store::RunStatus;

use crate::arguments::{AsOf, Global};
use crate::failure::{Failure, Result};
use crate::output::report::{self, Setting};
use crate::output::{self, Message};
use crate::workspace::{Needs, Workspace, instant};

pub fn check(
    global: &Global,
    env: &Env,
    files: &[PathBuf],
    against: Option<&Path>,
    table: Option<&str>,
    time: &AsOf,
) -> Result {
    // Inside a project, its zone and variables apply, and `references` can be checked.
    let here = global.here()?;
    let workspace = if Project::find(&here).is_ok() {
        Workspace::look(global.project(Needs::Settings, env)?)?
    } else {
        Workspace::detached(env)
    };
    let (file, mut text) = match against {
        Some(path) => (
            path.display().to_string(),
            read_text(&global.path(path)).map_err(|problem| problem.in_file(&path.display().to_string()))?,
        ),
        None => (files[0].display().to_string() + ".yaml", String::new()),
    };
    let (is_odcs, mut name, mut unenforced) = (tidegate_contract::is_odcs(&text), None, Vec::new());
    if is_odcs {
        let imported = tidegate_contract::import(&text, table).map_err(|problem| problem.in_file(&file))?;
        (text, name, unenforced) = (imported.yaml, Some(imported.name), imported.unenforced);
    } else if table.is_some() {
        return Err(Problem::new("`--table` goes with an ODCS contract").into());
    }
    let asset = Asset::standalone(&file, &text, workspace.project.zone, env)
        .map_err(|problem| Failure::from(problem.in_file(&file)).under(&here))?;
    let asset = Asset { name: name.unwrap_or_else(|| asset.name.clone()), ..asset };
    let inputs = files.iter().map(|file| crate::frame::input(global, file)).collect::<Result<_>>()?;
    let mut build = tidegate_run::check_files(
        &workspace.runner(instant(&workspace.project, time.as_of.as_ref())?, &()),
        &asset,
        inputs,
    )?;
    build.notices.extend(unenforced.iter().map(|rule| format!("not enforced: {rule}")));
    let status = RunStatus::of(std::slice::from_ref(&build));
    let whole =
        json!({"run": null, "instance": tidegate_project::DEFAULT_INSTANCE, "status": status, "assets": [&build]});
    output::either(global.json, &whole, |_| report::assets(std::slice::from_ref(&build)));
    // The lines of an imported contract are not those of the user's file.
    report::tell(
        &build,
        &Setting { file: Some(file.as_str()).filter(|_| !is_odcs), skipped: None, flag: String::new() },
    );
    if against.is_none() && !global.json {
        Message::notice("with no `--against`, only the files' form was checked").say();
    }
    Ok(status.into())
}
