//! `features get` and `features verify`.

use anstyle::Style;
use arrow::array::RecordBatch;
use clap::Args;
use serde_json::Value;
use tidegate_core::words::{counted, number, quoted};
use tidegate_core::{Column, schema_of};
use tidegate_project::{Env, Kind, Problem};
use tidegate_run::Error;
use tidegate_run::online::{self, Ask, Cell, Features, Verified};

use crate::arguments::{Format, Global, assignment};
use crate::failure::{Exit, Result};
use crate::output::{self, Message};
use crate::workspace::{Needs, Workspace, instant};

#[derive(Args)]
pub struct Get {
    group: String,
    /// One for each column of the group's entity
    #[arg(value_name = "KEY=VALUE", value_parser = assignment, required = true)]
    keys: Vec<(String, String)>,
    /// By default now; it cannot be before the last run's `$as_of`
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    #[arg(long, value_enum)]
    format: Option<Format>,
}

#[derive(Args)]
pub struct Verify {
    /// Only these groups, or those among `+fraud` or `orders+`
    groups: Vec<String>,
    /// Compare at most this many entities of each group, chosen by hash
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    keys: u32,
}

pub fn get(global: &Global, env: &Env, Get { group, keys, at, format }: &Get) -> Result {
    let (format, workspace) = (global.format(*format)?, Workspace::read(global.project(Needs::Assets, env)?)?);
    let (at, features) = (instant(&workspace.project, at.as_ref())?, Features::inspect(&workspace.runner(None, &()))?);
    let group = features.group(group).map_err(Error::from)?;
    let given =
        |column: &Column| keys.iter().find(|(name, _)| Column::name_for(name) == Column::name_for(&column.name));
    let typed: Vec<_> = group.entity.iter().filter_map(given).map(|(_, text)| Value::from(text.as_str())).collect();
    if typed.len() != group.entity.len() || typed.len() != keys.len() {
        let names = || group.entity.iter().map(|column| &column.name);
        let example = Vec::from_iter(names().map(|name| format!("{name}=VALUE"))).join(" ");
        return Err(Problem::new(format!("the entity of `{}` is {}", group.name, quoted(names())))
            .hint(format!("write `tidegate features get {} {example}`", group.name))
            .into());
    }
    let ask = Ask { at, ..Ask::of(group.entity_of_json(&typed).map_err(Error::from)?) };
    let answers =
        group.look_up(&Vec::from_iter(0..group.values.len()), std::slice::from_ref(&ask)).map_err(Error::from)?;
    let (columns, cells) = (
        [&group.entity[..], &group.values].concat(),
        ask.entity.iter().chain(answers.iter().map(|answer| &answer.value)),
    );
    let arrays = cells.zip(&columns).map(|(cell, column)| Cell::column([cell], &column.kind));
    let arrays = arrays.collect::<std::result::Result<_, _>>().map_err(Error::from)?;
    let row = RecordBatch::try_new(schema_of(&columns), arrays).map_err(Error::from);
    output::rows::write(&columns, Box::new(std::iter::once(row)), format, workspace.project.zone)?;
    Ok(Exit::Fine)
}

pub fn verify(global: &Global, env: &Env, Verify { groups, keys }: &Verify) -> Result {
    let workspace = Workspace::read(global.project(Needs::Assets, env)?)?;
    let groups = workspace.project.expand(groups, |asset| matches!(asset.kind, Kind::Features(_)))?;
    let groups = online::verify(&workspace.runner(None, &()), &groups, *keys as usize)?;
    if groups.is_empty() {
        let hint = "define one, and build it with `tidegate run`".to_owned();
        return Err(Problem::new("there is no feature group to verify").hint(hint).into());
    }
    let is_proved = groups.iter().all(|group| group.differing == 0 && group.skipped.is_none());
    let report = serde_json::json!({"equal": is_proved, "groups": groups});
    output::either(global.json, &report, |_| Vec::from_iter(groups.iter().map(words)).join("\n"));
    if groups.iter().any(|group| group.differing > 0) {
        let hint = "delete the online store, and the next command fills it again from the tables".to_owned();
        Message::error("online differs from offline").hints([hint]).say();
    }
    Ok(if is_proved { Exit::Fine } else { Exit::Stopped })
}

fn words(verified: &Verified) -> String {
    let Verified { group, keys, rows, differing, .. } = verified;
    let sample = if verified.is_sample { "a sample of " } else { "" };
    let scope = format!("{} of {sample}{}", counted(*rows as u64, "lookup"), counted(*keys as u64, "key"));
    match &verified.skipped {
        Some(why) => format!("{group}: not compared, because {why}"),
        None if *differing == 0 => format!("{group}: online equals offline in {scope}"),
        None => {
            let rows = verified.differences.iter().map(|row| {
                (
                    Style::new(),
                    [&row.entity, &row.at, &row.value, &row.online, &row.offline].map(String::clone).to_vec(),
                )
            });
            let table = std::iter::once(output::heading(&["entity", "at", "value", "online", "offline"])).chain(rows);
            format!("{group}: online differs in {} of {scope}\n{}", number(*differing as u64), output::columns(table))
        }
    }
}
