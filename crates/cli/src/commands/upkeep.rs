//! `compact`, `gc` and `verify`.

use serde_json::json;
use tidegate_core::words::{counted, suggest};
use tidegate_project::{Env, Problem, Project, Selector};
use tidegate_store::upkeep::{self, Collected, Compacted, Verified};

use super::instance::leased;
use crate::arguments::Global;
use crate::failure::{Exit, Result};
use crate::output::{self, Message};
use crate::workspace::{Needs, Workspace};

pub fn compact(global: &Global, env: &Env, assets: &[String]) -> Result {
    let needs = if assets.iter().any(|word| Selector::has_plus(word)) { Needs::Assets } else { Needs::Settings };
    let Workspace { project, store, cancel, .. } = &Workspace::write(global.project(needs, env)?, "compact")?;
    let stored = store.assets();
    let assets = project.expand(assets, |asset| stored.contains(&asset.name))?;
    if let Some(unknown) = assets.iter().find(|name| !stored.contains(name)) {
        return Err(Problem::new(format!("there is no published table `{unknown}`"))
            .hint(suggest(unknown, stored.iter().map(String::as_str)))
            .into());
    }
    let chosen = stored.iter().filter(|name| assets.is_empty() || assets.contains(name));
    let mut done =
        chosen.map(|asset| upkeep::compact(store, asset, cancel)).collect::<tidegate_store::Result<Vec<_>>>()?;
    store.settle()?;
    done.retain(|done| done.files_after < done.files_before);
    let line = |done: &Compacted| {
        format!("`{}`: {} became {}\n", done.asset, counted(done.files_before as u64, "file"), done.files_after)
    };
    output::either(global.json, &json!({"compacted": done}), |_| {
        if done.is_empty() { "nothing to merge".to_owned() } else { done.iter().map(line).collect() }
    });
    Ok(Exit::Fine)
}

pub fn gc(global: &Global, env: &Env, dry_run: bool) -> Result {
    let (project, mut all) = (global.project(Needs::Settings, env)?, Collected::default());
    if !dry_run {
        project.check_may_write()?;
    }
    for name in chosen(global, &project, &stored(&project)?) {
        let Workspace { store, .. } = &leased(&project, &name, "gc")?;
        let tables = upkeep::collect(store, project.retain, dry_run)?;
        for Collected { files, bytes } in [tables, tidegate_run::served::collect(store, project.retain, dry_run)?] {
            all = Collected { files: all.files + files, bytes: all.bytes + bytes };
        }
    }
    output::either(global.json, &all, |collected| {
        let verb = if dry_run { "would delete" } else { "deleted" };
        format!(
            "{verb} {} ({}); versions of the last {} are kept",
            counted(collected.files, "file"),
            output::bytes(collected.bytes),
            project.retain
        )
    });
    Ok(Exit::Fine)
}

pub fn verify(global: &Global, env: &Env) -> Result {
    let (project, mut verified) = (global.project(Needs::Settings, env)?, Verified::default());
    let stored = stored(&project)?;
    let mut names = chosen(global, &project, &stored);
    names.retain(|name| stored.contains(name));
    if names.is_empty() {
        let what = if stored.is_empty() { "the store".to_owned() } else { format!("`{}`", project.instance.name) };
        let hint = "if it should have some, check `store` in tidegate.yaml".to_owned();
        return Err(Problem::new(format!("there is nothing to verify: {what} has no records")).hint(hint).into());
    }
    for name in &names {
        // The lease keeps a run's new files and entries from looking like damage.
        let Verified { entries, files, problems } = upkeep::verify(&leased(&project, name, "verify")?.store)?;
        (verified.entries, verified.files) = (verified.entries + entries, verified.files + files);
        let placed = |problem| if names.len() > 1 { format!("in `{name}`, {problem}") } else { problem };
        verified.problems.extend(problems.into_iter().map(placed));
    }
    verified.problems.iter().for_each(|problem| Message::error(problem).say());
    if !verified.problems.is_empty() {
        Message::notice(
            "restore these from a backup, or build a damaged table again with `tidegate run ASSET --force`",
        )
        .say();
    }
    output::either(global.json, &verified, |verified| {
        let found = if verified.problems.is_empty() {
            "all is whole".to_owned()
        } else {
            counted(verified.problems.len() as u64, "problem")
        };
        format!("read {} and {}: {found}", counted(verified.files, "file"), counted(verified.entries, "journal record"))
    });
    Ok(if verified.problems.is_empty() { Exit::Fine } else { Exit::Failed })
}

fn stored(project: &Project) -> Result<Vec<String>> {
    Ok(Workspace::look(project.clone())?.store.instances()?)
}

/// The project's instance, and then the other stored ones unless one is asked for.
fn chosen(global: &Global, project: &Project, stored: &[String]) -> Vec<String> {
    let others = stored.iter().filter(|name| global.instance.is_none() && **name != project.instance.name);
    [&project.instance.name].into_iter().chain(others).cloned().collect()
}
