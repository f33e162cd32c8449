//! `run`, `backfill`, `refresh` and `status`.

use std::collections::BTreeSet;

use serde_json::json;
use tidegate_core::Instant;
use tidegate_core::words::counted;
use tidegate_operations::alerts::Subject;
use tidegate_project::{Env, Problem, Project};
use tidegate_run::{Backfill, Runner, WhichCode, instance};
use tidegate_store::{Run, Status};

use crate::arguments::{AsOf, Code, Global};
use crate::failure::{Exit, Result};
use crate::output::progress::Progress;
use crate::output::report::{self, Setting};
use crate::output::{self, Message};
use crate::watch::{Caller, Ended, watched, with_schedules};
use crate::workspace::{Needs, Workspace, instant};

pub fn run(global: &Global, env: &Env, assets: &[String], time: &AsOf, force: bool) -> Result {
    run_for(Caller::of_process(), global, env, assets, time, force)
}

pub fn run_for(caller: Caller, global: &Global, env: &Env, assets: &[String], time: &AsOf, force: bool) -> Result {
    watched(global, env, Subject::Run(assets.to_vec()), caller, |project, ended| {
        if project.choose(assets)?.is_empty() && project.assets.is_empty() {
            Message::notice("there are no assets yet")
                .hints(["`tidegate add FILE` writes a source for a file".to_owned()])
                .say();
        }
        build(global, project, "run", time, ended, |runner| match caller {
            Caller::Scheduler => runner.run_due(assets),
            _ => runner.run(assets, force),
        })
    })
}

pub fn backfill(
    global: &Global,
    env: &Env,
    asset: &str,
    [from, to]: [&String; 2],
    code: Option<Code>,
    time: &AsOf,
) -> Result {
    watched(global, env, Subject::Run(vec![asset.to_owned()]), Caller::of_process(), |project, ended| {
        let backfill = partitions(&project, from, to, code)?;
        build(global, project, "backfill", time, ended, |runner| runner.backfill(asset, &backfill))
    })
}

fn partitions(project: &Project, from: &str, to: &str, code: Option<Code>) -> Result<Backfill> {
    let parse = |text: &str| Instant::parse(text, project.zone).map_err(Problem::new);
    // A bare date ends at its own midnight, so that all its hours are included.
    let last = to
        .trim()
        .parse::<chrono::NaiveDate>()
        .ok()
        .and_then(|date| date.succ_opt())
        .map(|next| Instant(Instant::midnight(next, project.zone).0 - 1));
    let code = code.map(|code| if matches!(code, Code::Current) { WhichCode::Current } else { WhichCode::Recorded });
    let backfill = Backfill { from: parse(from)?, to: last.map_or_else(|| parse(to), Ok)?, code };
    if backfill.from > backfill.to {
        return Err(Problem::new("`--from` is after `--to`").into());
    }
    Ok(backfill)
}

pub fn refresh(global: &Global, env: &Env, name: &str, time: &AsOf) -> Result {
    if let Some(other) = global.instance.as_ref().filter(|other| *other != name) {
        Message::notice(format!("this refreshes `{name}`, and not `{other}`")).say();
    }
    let global = &global.on(name);
    watched(global, env, Subject::Refresh, Caller::of_process(), |project, ended| {
        let time = AsOf { as_of: Some(freezing_time(&project, time)?) };
        build(global, project, "refresh", &time, ended, |runner| runner.refresh())
    })
}

fn freezing_time(project: &Project, time: &AsOf) -> Result<String> {
    if !project.instance.frozen {
        let hint = match project.descent().find(|instance| instance.frozen) {
            Some(frozen) => format!("it follows `{0}`: `tidegate refresh {0}` moves them both", frozen.name),
            None => "each of its runs takes the sources as they are".to_owned(),
        };
        return Err(Problem::new(format!("`{}` is not frozen", project.instance.name)).hint(hint).into());
    }
    Ok(match &time.as_of {
        Some(typed) => typed.clone(),
        None => {
            let store = Workspace::look(project.clone())?.store;
            instance::fixed_time(project, &store, true)?.unwrap_or(store.now()).to_string()
        }
    })
}

fn build(
    global: &Global,
    project: Project,
    command: &str,
    time: &AsOf,
    ended: Ended,
    work: impl FnOnce(&Runner) -> tidegate_run::Result<Run>,
) -> Result {
    let as_of = instant(&project, time.as_of.as_ref())?;
    project.check_may_write()?;
    super::instance::start_lenders(global, &project, as_of)?;
    let (workspace, progress) = (Workspace::write(project, command)?, Progress::default());
    instance::check_names(&workspace.project, &workspace.store)?;
    let run = work(&workspace.runner(as_of, &progress))?;
    ended(&workspace, &run);
    output::either(global.json, &run, |run| {
        format!("{}\nrun {} {} in {:.2}s", report::assets(&run.assets), run.run, run.status, run.seconds)
            .trim_start()
            .to_owned()
    });
    if workspace.cancel.check().is_err() {
        Message::error("interrupted; what was published stands, and the next run carries on").say();
        return Ok(Exit::Interrupted);
    }
    for build in &run.assets {
        let file = workspace.project.assets.get(&build.name).map(|asset| asset.file.as_str());
        let skipped = if build.status.is_settled() { vec![] } else { skipped(&workspace.project, &run, &build.name) };
        report::tell(build, &Setting { file, skipped: Some(skipped), flag: workspace.flag() });
    }
    super::erase::resume(&workspace, run.status)
}

/// The assets downstream of `cause` that the run left alone.
fn skipped<'a>(project: &Project, run: &'a Run, cause: &'a str) -> Vec<&'a str> {
    let mut reached = BTreeSet::from([cause]);
    let is_reached = |name: &&'a str| {
        project
            .assets
            .get(*name)
            .is_some_and(|asset| asset.upstream().iter().any(|input| reached.contains(input.as_str())))
            && reached.insert(*name)
    };
    run.assets
        .iter()
        .filter(|build| build.status == Status::Skipped)
        .map(|build| build.name.as_str())
        .filter(is_reached)
        .collect()
}

pub fn status(global: &Global, env: &Env, assets: &[String], time: &AsOf) -> Result {
    let workspace = Workspace::look(with_schedules(global.project(Needs::Assets, env)?)?)?;
    instance::check_names(&workspace.project, &workspace.store)?;
    super::erase::tell_unfinished(&workspace)?;
    let builds = workspace.runner(instant(&workspace.project, time.as_of.as_ref())?, &()).status(assets)?;
    let stale = builds.iter().filter(|build| build.status == Status::Stale).count() as u64;
    let fixed = workspace.fixed_time;
    let whole = json!({"instance": workspace.store.instance(), "as_of": fixed.map(|time| time.to_string()), "status": if stale > 0 { Status::Stale } else { Status::Fresh }, "assets": builds});
    let verdict = if stale > 0 {
        format!("a run would look at {}", counted(stale, "asset"))
    } else {
        "a run would do nothing".to_owned()
    };
    let verdict = fixed.map_or(verdict.clone(), |time| format!("{verdict}; `$as_of` stands at {}", output::time(time)));
    output::either(global.json, &whole, |_| format!("{}\n{verdict}", report::assets(&builds)).trim_start().to_owned());
    Ok(Exit::Fine)
}
