//! `schedule`: lists the next runs, or starts the scheduler.

use clap::Args;
use itertools::Itertools;
use serde_json::json;
use tidegate_core::{Clock, Instant};
use tidegate_operations::schedule::Plan;
use tidegate_project::{Env, PROJECT_FILE, Problem, Project};

use crate::arguments::{AsOf, Global};
use crate::failure::{Exit, Result};
use crate::output::{self, Message, columns};
use crate::scheduler::{Scheduler, in_words, local, named};
use crate::watch::{self, Caller};
use crate::workspace::{Needs, instant};

#[derive(Args)]
pub struct Arguments {
    /// Only list the next runs: this many, or 10
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "10")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
    next: Option<u16>,
    /// List those after this time; by default now
    #[arg(long, value_name = "TIME", requires = "next")]
    after: Option<String>,
    /// How the scheduler starts one run, of these assets or with none of all
    #[arg(long, hide = true, num_args = 0.., conflicts_with = "next")]
    due: Option<Vec<String>>,
}

pub fn run(global: &Global, env: &Env, Arguments { next, after, due }: &Arguments) -> Result {
    if let Some(assets) = due {
        return super::run::run_for(Caller::Scheduler, global, env, assets, &AsOf { as_of: None }, false);
    }
    let project = global.project(Needs::Assets, env).and_then(watch::with_schedules).inspect_err(|failure| {
        if next.is_none() && Caller::of_process() != Caller::Person {
            watch::tell_of_mistake(global, env, failure);
        }
    })?;
    let (plan, clock) = (Plan::of(&project)?, Clock::system());
    if plan.slots.is_empty() {
        let hint = format!("add `schedule: \"0 2 * * *\"` to {PROJECT_FILE} or to an asset");
        return Err(Problem::new("nothing has a schedule").hint(hint).into());
    }
    if let left_out @ [_, ..] = plan.left_out(&project).as_slice() {
        Message::notice(format!("no schedule builds {}", in_words(left_out))).say();
    }
    match next {
        Some(count) => {
            let after = instant(&project, after.as_ref())?.unwrap_or(clock.now());
            list(global, &project, &plan, after, (*count).into());
        }
        None => {
            project.check_may_write()?;
            Scheduler::new(global, env, project, plan, clock)?.serve()
        }
    }
    Ok(Exit::Fine)
}

fn list(global: &Global, project: &Project, plan: &Plan, after: Instant, count: usize) {
    let runs = plan.upcoming(after).take(count).collect_vec();
    let entry = |(at, assets): &(Instant, _)| json!({"time": output::time(*at), "assets": assets});
    let whole = json!({"timezone": plan.zone, "next": runs.iter().map(entry).collect_vec()});
    let row = |(at, assets): &(Instant, _)| {
        (anstyle::Style::new(), vec![local(*at, plan.zone), in_words(&named(project, assets))])
    };
    output::either(global.json, &whole, |_| columns(runs.iter().map(row)));
}
