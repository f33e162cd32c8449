//! `score`.

use tidegate_core::words::printable;
use tidegate_operations::score::{Area, Score, Scored};
use tidegate_project::Env;

use crate::arguments::Global;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, FAINT, GOOD, ODD};
use crate::workspace::{Needs, Workspace};

pub fn score(global: &Global, env: &Env) -> Result {
    let workspace = Workspace::look(global.project(Needs::Assets, &env.lenient())?)?;
    let score = tidegate_operations::score::score(&workspace.runner(None, &()))
        .map_err(|error| Failure::from(error).under(&workspace.project.root))?;
    output::either(global.json, &score, |Score { score, meaning, areas }| {
        let areas: String = areas.iter().map(area).collect();
        format!("{areas}ML Test Score: {score} of 7, which is the lowest area's: {meaning}")
    });
    Ok(Exit::Fine)
}

fn area(Area { name, points, tests }: &Area) -> String {
    format!("{}: {points} of 7\n{}\n", name.to_uppercase(), tests.iter().map(test).collect::<String>())
}

fn test(Scored { id, name, points, evidence, to_earn }: &Scored) -> String {
    let style = if to_earn.is_none() { GOOD } else { ODD };
    let notes = [("evidence", evidence), ("to earn", to_earn)]
        .into_iter()
        .filter_map(|(label, text)| Some(format!("       {FAINT}{label}:{FAINT:#} {}\n", printable(text.as_ref()?))));
    format!("  {style}{points:<3}{style:#}  {name} ({id})\n{}", notes.collect::<String>())
}
