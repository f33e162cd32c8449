//! `erase`: says what a person's erasure would touch, and carries it out in every instance.

use anstyle::Style;
use clap::Args;
use serde_json::json;
use tidegate_core::words::{counted, number, quoted};
use tidegate_project::{Env, Problem};
use tidegate_run::erase::{self, Finished, Plan, Rewritten, Touched};
use tidegate_run::instance::check_names;
use tidegate_store::RunStatus;

use crate::arguments::{Global, Who};
use crate::failure::{Exit, Result};
use crate::output::report::{self, Setting};
use crate::output::{self, Message};
use crate::workspace::{Needs, Workspace};

#[derive(Args)]
pub struct Arguments {
    /// The source's column that identifies the person
    #[arg(value_name = "SOURCE.COLUMN")]
    column: String,
    /// Their value in it; several people are erased faster together than in turn
    #[arg(value_name = "VALUE", required = true, allow_negative_numbers = true)]
    values: Vec<String>,
    /// Do it; without this, the command only says what it would touch
    #[arg(long)]
    yes: bool,
    /// Only say what it would touch, and exit 0
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Why, for the record, such as a request's number
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    who: Who,
}

pub fn run(global: &Global, env: &Env, Arguments { column, values, yes, dry_run, reason, who }: &Arguments) -> Result {
    if global.instance.is_some() {
        Message::notice("a person is erased from every instance, whichever is named").say();
    }
    if reason.as_ref().is_some_and(|reason| values.iter().any(|value| value.len() > 2 && reason.contains(value))) {
        return Err(Problem::new("`--reason` is stored, so it must not hold the value that is being erased").into());
    }
    let first = Workspace::look(global.project(Needs::Assets, env)?)?;
    check_names(&first.project, &first.store)?;
    let mut names = first.store.instances()?;
    // An instance that is from another could otherwise take the person back from it.
    names.sort_by_key(|name| first.project.instances[name].descent(&first.project.instances).count());
    let project = |name: &String| global.on(name).project(Needs::Assets, env);
    let workspaces = names.iter().map(|name| Workspace::look(project(name)?)).collect::<Result<Vec<_>>>()?;
    let runners: Vec<_> = workspaces.iter().map(|workspace| workspace.runner(None, &())).collect();
    let alone = [first.runner(None, &())];
    let person = erase::person(if runners.is_empty() { &alone } else { &runners }, column, values)?;
    let plans = runners.iter().map(|runner| Plan::new(runner, &person)).collect::<tidegate_run::Result<Vec<_>>>()?;
    if !global.json {
        output::either(false, &(), |()| words(&plans));
    }
    let conclude = |status: &str, sentence: &str| {
        output::either(global.json, &json!({"status": status, "instances": plans}), |_| format!("\n{sentence}"));
    };
    if !yes {
        conclude("planned", "nothing has been erased");
        if !dry_run {
            Message::error("erasing cannot be undone").hints(["add `--yes` to go ahead".to_owned()]).say();
        }
        return Ok(if *dry_run { Exit::Fine } else { Exit::Wrong });
    }

    erase::begin(&alone[0], &plans, column, who.by.clone(), reason.clone())?;
    let (rewritten, mut exit) = (Rewritten::default(), Exit::Fine);
    for name in &names {
        // Trouble in one instance, such as its Redis being away, must not leave the person in the others.
        let outcome = Workspace::write(project(name)?, "erase").and_then(|workspace| finish(&workspace, &rewritten));
        let outcome = outcome.unwrap_or_else(|failure| failure.redacted(env).tell(false));
        exit = if exit == Exit::Fine { outcome } else { exit };
    }
    tell_unfinished(&first)?;
    if first.store.is_remote() {
        Message::notice(
            "another machine keeps the person in its prediction log and online store until it next uses each instance",
        )
        .hints(["run `tidegate log --instance NAME` there, unless `tidegate serve` is running".to_owned()])
        .say();
        Message::notice(
            "a bucket with versioning or replication keeps the deleted files until its own rules remove them",
        )
        .say();
    }
    match exit {
        Exit::Fine if plans.iter().all(|plan| !plan.found) => {
            conclude("absent", "check the value, since nobody was found; rows that have it are now kept out")
        }
        Exit::Fine => conclude("erased", "erased; later loads and pushes leave their rows out"),
        _ => conclude("unfinished", "the erasure is unfinished; do it again once that is settled"),
    }
    Ok(exit)
}

/// Finishes, after a run, an erasure that a crash or a stop has cut short.
pub fn resume(workspace: &Workspace, status: RunStatus) -> Result {
    let is_due = status == RunStatus::Passed && erase::is_unfinished(&workspace.store)?;
    let exit = if is_due { finish(workspace, &Rewritten::default())? } else { status.into() };
    tell_unfinished(workspace)?;
    Ok(exit)
}

fn finish(workspace: &Workspace, rewritten: &Rewritten) -> Result {
    let Finished::Blocked(run) = erase::finish(&workspace.runner(None, &()), rewritten)? else { return Ok(Exit::Fine) };
    for build in &run.assets {
        let file = workspace.project.assets.get(&build.name).map(|asset| asset.file.as_str());
        report::tell(build, &Setting { file, skipped: Some(vec![]), flag: workspace.flag() });
    }
    Ok(run.status.into())
}

pub fn tell_unfinished(workspace: &Workspace) -> Result<()> {
    let names = erase::unfinished(&workspace.store)?;
    if let Some(first) = names.first() {
        Message::notice(format!("an erased person is still in some tables of {}", quoted(&names)))
            .hints([format!("a run that passes finishes the erasure there, as with `tidegate run --instance {first}`")])
            .say();
    }
    Ok(())
}

fn words(plans: &[Plan]) -> String {
    let mut lines = vec![output::heading(&["instance", "table", "rows", "in its past", ""])];
    let mut notes = Vec::new();
    for Plan { instance, tables, models, predictions, pushed_rows, unsearched, .. } in plans {
        for Touched { name, rows, other_rows, rebuilt, edited, loses_versions } in tables {
            let facts = [
                (*rebuilt && !edited, "computed again"),
                (*edited, "computed again, with code or variables that have changed since it was published"),
                (*loses_versions, "old versions are deleted, as no column says which rows are theirs"),
            ];
            let facts: Vec<&str> = facts.into_iter().filter(|(holds, _)| *holds).map(|(_, fact)| fact).collect();
            let count = |rows: &u64| if *loses_versions && *rows == 0 { "?".to_owned() } else { number(*rows) };
            lines.push((
                Style::new(),
                vec![instance.clone(), name.clone(), count(rows), count(other_rows), facts.join("; ")],
            ));
        }
        let said = [
            (*predictions > 0, format!("the log loses {}", counted(*predictions, "prediction"))),
            (*pushed_rows > 0, format!("{} will not be loaded", counted(*pushed_rows, "pushed row"))),
            (
                !models.is_empty(),
                format!("{} can no longer be rebuilt exactly, and will keep what was learned", quoted(models)),
            ),
            (
                !unsearched.is_empty(),
                format!("{} left the project, and must be named in an `erase` of its own", quoted(unsearched)),
            ),
        ];
        notes.extend(said.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| format!("in `{instance}`, {note}")));
    }
    let absent =
        plans.iter().all(|plan| !plan.found).then(|| "no stored version of a source has that value".to_owned());
    absent
        .into_iter()
        .chain((lines.len() > 1).then(|| output::columns(lines)))
        .chain(notes)
        .collect::<Vec<_>>()
        .join("\n")
}
