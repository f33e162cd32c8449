//! `query`.

use tidegate_project::Env;
use tidegate_project::sql::{Query, Shelf};

use crate::arguments::{Format, Global};
use crate::failure::{Exit, Result};
use crate::output::{self, Message};
use crate::workspace::{Needs, Workspace, instant};

pub fn query(global: &Global, env: &Env, sql: &str, format: Option<Format>, at: Option<&String>) -> Result {
    let format = global.format(format)?;
    let (mut project, question) = (global.project(Needs::Settings, env)?, Query::question(sql)?);
    let tables = || question.tables.iter().map(|table| &table.value);
    // Only the assets say which logged values are private.
    if tables().any(|table| table.shelf == Shelf::Meta && table.name == "predictions") {
        project = global.project(Needs::Assets, &env.lenient())?;
        if project.store.is_remote() {
            Message::notice("`meta.predictions` has only what this machine has served").say();
        }
    }
    let workspace = Workspace::read(project)?;
    let at = instant(&workspace.project, at)?;
    let (columns, batches) = tidegate_run::query(&workspace.runner(at, &()), sql, at)?;
    for table in tables().filter(|table| table.shelf != Shelf::Meta) {
        if !workspace.project.has_file_for(&table.name) {
            Message::notice(format!("`{}` is no longer an asset of the project, so no run updates it", table.name))
                .say();
        }
    }
    output::rows::write(&columns, batches, format, workspace.project.zone)?;
    Ok(Exit::Fine)
}
