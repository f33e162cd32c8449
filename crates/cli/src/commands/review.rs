//! `accept` and `reject`.

use tidegate_core::words::printable;
use tidegate_project::Env;
use tidegate_store::Decision;

use crate::arguments::{Global, Review};
use crate::failure::{Exit, Result};
use crate::output;
use crate::workspace::{Needs, Workspace};

pub fn review(
    global: &Global,
    env: &Env,
    Review { asset, reason, batches, who }: &Review,
    decision: Decision,
) -> Result {
    let is_rejected = decision == Decision::Rejected;
    let workspace =
        Workspace::write(global.project(Needs::Assets, env)?, if is_rejected { "reject" } else { "accept" })?;
    let review = tidegate_run::review(&workspace.runner(None, &()), asset, decision, batches, reason, who.by.clone())?;
    let next = if is_rejected { "carries on without it" } else { "publishes it" };
    output::either(global.json, &review, |review| {
        printable(&format!("{} {decision} {}; the next run {next}", review.who, review.subject()))
    });
    Ok(Exit::Fine)
}
