//! `instance list`, `rename` and `drop`, and what other commands do across instances.

use anstyle::Style;
use clap::Subcommand;
use serde_json::json;
use tidegate_core::Instant;
use tidegate_core::words::{counted, quoted, suggest};
use tidegate_project::{Env, Instance, Problem, Project};
use tidegate_run::Runner;
use tidegate_run::instance::{check_names, is_unstarted};
use tidegate_store::{Head, RunStatus, Store};

use crate::arguments::Global;
use crate::failure::{Exit, Result};
use crate::output::{self, Message};
use crate::workspace::{Needs, Workspace};

#[derive(Subcommand)]
pub enum Command {
    /// List the project's instances and those that the store holds
    List,
    /// Give an instance's tables, models and history another name
    Rename { old: String, new: String },
    /// Delete an instance's tables, models and history
    Drop {
        name: String,
        /// Do it; without this, the command only says what would be lost
        #[arg(long)]
        yes: bool,
    },
}

pub fn run(global: &Global, env: &Env, command: &Command) -> Result {
    let Workspace { project, store, .. } = &Workspace::look(global.project(Needs::Settings, env)?)?;
    match command {
        Command::List => list(global, project, store),
        Command::Rename { old, new } => {
            Instance::check_name(new)?;
            check_held(store, old)?;
            if store.is_remote() {
                let (from, to) = (project.store.join(old), project.store.join(new));
                return Err(Problem::new(
                    "S3 cannot move a folder in one step, and other machines may be writing to it",
                )
                .hint(env.redact(&format!("stop them, and then run `aws s3 mv --recursive {from}/ {to}/`")))
                .into());
            }
            let taken = || {
                let hint = format!("`tidegate instance drop {new}` deletes it");
                Problem::new(format!("the store already holds an instance `{new}`")).hint(hint)
            };
            if store.instances()?.contains(new) {
                return Err(taken().into());
            }
            let (from, to) = (leased(project, old, "instance rename")?, leased(project, new, "instance rename")?);
            if to.store.last_entry() > 0 {
                return Err(taken().into());
            }
            empty_online(global, env, &from);
            tidegate_store::instance::rename(&from.store, &to.store)?;
            if !project.instances.contains_key(new) {
                Message::notice(format!("runs are refused until tidegate.yaml names `{new}` under `instances`")).say();
            }
            output::either(global.json, &json!({"old": old, "new": new}), |_| format!("renamed `{old}` to `{new}`"));
            Ok(Exit::Fine)
        }
        Command::Drop { name, yes } => {
            if Instance::check_name(name).is_err() || !store.sibling(name)?.has_remains()? {
                check_held(store, name)?;
            }
            let doomed = leased(project, name, "instance drop")?;
            let holds = holdings(&doomed.store);
            if !yes {
                return Err(Problem::new(format!("`{name}` holds {holds}, and dropping it cannot be undone"))
                    .hint(format!("`tidegate instance drop {name} --yes` goes ahead"))
                    .into());
            }
            empty_online(global, env, &doomed);
            tidegate_store::instance::delete(&doomed.store)?;
            output::either(global.json, &json!({"dropped": name}), |_| format!("dropped `{name}`, with {holds}"));
            Ok(Exit::Fine)
        }
    }
}

/// Keys in Redis carry the instance's name, so they would be left behind.
fn empty_online(global: &Global, env: &Env, workspace: &Workspace) {
    let (runner, name) = (workspace.runner(None, &()), workspace.store.instance());
    let own = global.on(name).project(Needs::Settings, env).ok();
    if let Err(error) =
        tidegate_run::online::destroy(&Runner { project: own.as_ref().unwrap_or(runner.project), ..runner })
    {
        Message::notice(env.redact(&format!("the online keys of `{name}` are left: {error}"))).say();
    }
}

/// The right to write to an instance, whether or not the project names it.
pub fn leased(project: &Project, name: &str, command: &str) -> Result<Workspace> {
    Workspace::write(Project { instance: Instance::named(name), is_instance_named: true, ..project.clone() }, command)
}

/// Lets each instance that this one is `from` take its sources, if it never has, so that `mini` can be run first.
pub fn start_lenders(global: &Global, project: &Project, as_of: Option<Instant>) -> Result<()> {
    if project.instance.from.is_none() {
        return Ok(());
    }
    let own = Workspace::look(project.clone())?.store;
    // An instance that already has sources must not be moved to others unasked.
    if own.last_entry() > 0 {
        return Ok(());
    }
    for lender in Vec::from_iter(project.descent().skip(1)).into_iter().rev() {
        if !is_unstarted(lender, &own.sibling(&lender.name)?) {
            continue;
        }
        let workspace = Workspace::write(global.on(&lender.name).project(Needs::Assets, &project.env)?, "refresh")?;
        check_names(project, &workspace.store)?;
        if is_unstarted(lender, &workspace.store) {
            if workspace.runner(as_of, &()).refresh()?.status != RunStatus::Passed {
                return Err(Problem::new(format!("`{}` could not take its sources", lender.name))
                    .hint(format!("`tidegate show --instance {}` says why", lender.name))
                    .into());
            }
            Message::notice(format!("`{}` had no sources yet, and has now taken them", lender.name)).say();
        }
    }
    Ok(())
}

/// Which assets differ between two instances.
pub fn diff(global: &Global, Workspace { project, store, .. }: &Workspace, a: &str, b: &str) -> Result {
    let stores = [store.sibling(a)?, store.sibling(b)?];
    let (mut assets, mut lines) = (Vec::new(), vec![output::heading(&["", "asset", a, b])]);
    for asset in project.assets.values() {
        let heads = stores.each_ref().map(|store| Some(store.head(&asset.name)).filter(|head| head.version > 0));
        let [old, new] = heads.each_ref().map(|head| head.as_ref().map(|head| head.fingerprint));
        let facts = |head: &Head| json!({"version": head.version, "rows": head.rows, "fingerprint": head.fingerprint});
        let [in_a, in_b] = heads.each_ref().map(|head| head.as_deref().map(facts));
        assets.push(json!({"name": asset.name, "same": old == new, "a": in_a, "b": in_b}));
        let words = heads.map(|head| match head {
            Some(head) if asset.is_table() => format!("v{}, {}", head.version, counted(head.rows, "row")),
            Some(head) => format!("v{}", head.version),
            None => "not built".to_owned(),
        });
        let (style, verdict) = if old == new { (output::FAINT, "same") } else { (output::ODD, "differs") };
        lines.push((style, [verdict.to_owned(), asset.name.clone()].into_iter().chain(words).collect()));
    }
    output::either(global.json, &json!({"a": a, "b": b, "assets": assets}), |_| output::columns(lines.clone()));
    Ok(Exit::Fine)
}

fn list(global: &Global, project: &Project, store: &Store) -> Result {
    let strays = store.instances()?.into_iter().filter(|name| !project.instances.contains_key(name));
    let (mut instances, mut lines) = (Vec::new(), vec![output::heading(&["instance", "sources", "holds"])]);
    for name in project.instances.keys().cloned().chain(strays) {
        let (instance, store) = (project.instances.get(&name), store.sibling(&name)?);
        let frozen = store.frozen().map(|frozen| frozen.as_of);
        let sources = instance.map_or_else(|| "not named in tidegate.yaml".to_owned(), |named| sources(named, frozen));
        instances.push(json!({
            "name": name,
            "in_project": instance.is_some(),
            "from": instance.and_then(|instance| instance.from.as_ref()),
            "frozen_at": frozen.map(|time| time.to_string()),
            "assets": store.assets().len(),
            "runs": store.runs(),
        }));
        lines.push((Style::new(), vec![name, sources, holdings(&store)]));
    }
    output::either(global.json, &json!({"instances": instances}), |_| output::columns(lines.clone()));
    Ok(Exit::Fine)
}

fn sources(instance: &Instance, frozen: Option<Instant>) -> String {
    let mut words = vec![instance.from.as_ref().map_or_else(|| "loaded".to_owned(), |from| format!("from {from}"))];
    words.extend(instance.limit.map(|rows| format!("{} each", counted(rows as u64, "row"))));
    words
        .extend(instance.sample.as_ref().map(|sample| format!("sampled by {}.{}", sample.by.source, sample.by.column)));
    words.extend(
        instance.until.iter().map(|(by, end)| format!("{}.{} until {}", by.source, by.column, output::time(*end))),
    );
    words.extend(frozen.map(|time| format!("frozen at {}", output::time(time))));
    words.join(", ")
}

fn holdings(store: &Store) -> String {
    match store.assets().len() as u64 {
        0 if store.runs() == 0 => "nothing".to_owned(),
        assets => format!("{} and {}", counted(assets, "asset"), counted(store.runs(), "run")),
    }
}

fn check_held(store: &Store, name: &str) -> Result<()> {
    let held = store.instances()?;
    if held.iter().any(|held| held == name) {
        return Ok(());
    }
    let all = (!held.is_empty()).then(|| format!("it holds {}", quoted(&held)));
    let hint = suggest(name, held.iter().map(String::as_str)).or(all);
    Err(Problem::new(format!("the store holds no instance `{name}`")).hint(hint).into())
}
