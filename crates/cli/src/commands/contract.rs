//! `contract export`, `import` and `diff`.

use std::path::Path;

use serde_json::json;
use tidegate_contract::{Change, Mode};
use tidegate_core::words::{counted, quoted};
use tidegate_project::{Env, Problem, read_text};

use crate::arguments::{Contract, Global};
use crate::failure::{Exit, Result};
use crate::output::{self, BAD, FAINT, Message};
use crate::workspace::{Needs, Workspace};

pub fn run(global: &Global, env: &Env, command: &Contract) -> Result {
    match command {
        Contract::Export { asset } => {
            let Workspace { project, store, .. } = &Workspace::look(global.project(Needs::Assets, env)?)?;
            let asset = project.asset(asset)?;
            if !asset.is_table() {
                return Err(Problem::new(format!(
                    "`{}` is a {}, and only a table has a contract",
                    asset.name,
                    asset.kind.noun()
                ))
                .into());
            }
            let odcs =
                env.redact(&tidegate_contract::export(&project.name, asset, &store.ledger(&asset.name)?.columns));
            output::either(global.json, &json!({"odcs": odcs}), |_| odcs.clone());
        }
        Contract::Import { file, table } => {
            let imported =
                read_text(&global.path(file)).and_then(|text| tidegate_contract::import(&text, table.as_deref()));
            let imported = imported.map_err(|problem| problem.in_file(&file.display().to_string()))?;
            let whole = json!({"name": imported.name, "yaml": imported.yaml, "unenforced": imported.unenforced});
            output::either(global.json, &whole, |_| imported.yaml.clone());
            imported.unenforced.iter().for_each(|rule| Message::notice(format!("not enforced: {rule}")).say());
        }
        Contract::Diff { old, new, mode } => return diff(global, env, old, new, *mode),
    }
    Ok(Exit::Fine)
}

fn diff(global: &Global, env: &Env, old: &Path, new: &Path, mode: Mode) -> Result {
    let changes = tidegate_contract::diff(&global.path(old), &global.path(new), mode, env)?;
    let breaking = changes.iter().filter(|change| change.breaking).count() as u64;
    let readers: Vec<Vec<String>> =
        changes.iter().map(|change| readers(global, env, new, change).unwrap_or_default()).collect();
    let row = |(change, readers): (&Change, &Vec<String>)| {
        let subject: Vec<&str> = change.table.iter().chain(&change.column).map(String::as_str).collect();
        let readers = if readers.is_empty() { String::new() } else { format!("; still read by {}", quoted(readers)) };
        let (style, word) = if change.breaking { (BAD, "breaking") } else { (FAINT, "safe") };
        (style, vec![word.to_owned(), subject.join("."), format!("{}{readers}", change.what)])
    };
    let listed: Vec<_> = changes.iter().zip(&readers).map(|(change, readers)| json!({"table": change.table, "column": change.column, "what": change.what, "breaking": change.breaking, "readers": readers})).collect();
    output::either(global.json, &json!({"mode": mode, "compatible": breaking == 0, "changes": listed}), |_| {
        format!(
            "{}{}, {breaking} breaking",
            output::columns(changes.iter().zip(&readers).map(row)),
            counted(changes.len() as u64, "change")
        )
    });
    Ok(if breaking > 0 { Exit::Stopped } else { Exit::Fine })
}

/// If the new contract is one of this project's assets: who reads a column that is deprecated or broken.
fn readers(global: &Global, env: &Env, contract: &Path, change: &Change) -> Option<Vec<String>> {
    let column = change.column.as_ref().filter(|_| change.deprecated || change.breaking)?;
    let workspace = Workspace::look(global.project(Needs::Assets, env).ok()?).ok()?;
    let asset = workspace.project.asset(contract.file_stem()?.to_str()?).ok()?;
    tidegate_run::readers_of(&workspace.project, &workspace.store, &asset.name, column).ok()
}
