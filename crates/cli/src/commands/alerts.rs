//! `alerts test` and `alerts status`.

use clap::Subcommand;
use serde_json::json;
use tidegate_core::{Cancel, Clock};
use tidegate_operations::alerts::{Alerts, Delivery, Standing};
use tidegate_project::{Env, Problem, Project};

use crate::arguments::Global;
use crate::failure::{Exit, Failure, Result};
use crate::output::{self, BAD, GOOD, ODD, columns};
use crate::workspace::Needs;

#[derive(Subcommand)]
pub enum Arguments {
    /// Send a test alert to every destination
    Test,
    /// List the open incidents, and the alerts that have yet to be delivered
    Status,
}

pub fn run(global: &Global, env: &Env, command: &Arguments) -> Result {
    let project = Project { env: env.clone(), ..global.project(Needs::Settings, env)? };
    let alerts = Alerts::of(&project, Clock::system()).ok_or_else(|| {
        let hint =
            "add `alerts: [{ webhook: \"${ALERT_URL}\" }]` to tidegate.yaml; only the first instance inherits it";
        Problem::new(format!("the instance `{}` has no `alerts`", project.instance.name)).hint(hint.to_owned())
    })?;
    if let Arguments::Status = command {
        let standing =
            alerts.standing().map_err(|error| Failure::system(format!("cannot read the alerts: {error}")))?;
        output::either(global.json, &standing, standing_in_words);
        return Ok(Exit::Fine);
    }
    let deliveries = alerts.test(&Cancel::default());
    let row = |Delivery { destination, error, .. }: &Delivery| match error {
        None => (GOOD, vec!["sent".to_owned(), destination.clone()]),
        Some(error) => (BAD, vec!["failed".to_owned(), destination.clone(), error.clone()]),
    };
    output::either(global.json, &json!({"destinations": deliveries}), |_| columns(deliveries.iter().map(row)));
    Ok(if deliveries.iter().all(|delivery| delivery.error.is_none()) { Exit::Fine } else { Exit::Failed })
}

fn standing_in_words(Standing { open, destinations }: &Standing) -> String {
    let waiting = destinations.iter().flat_map(|backlog| {
        let row = |summary: &String| (ODD, vec!["waiting".to_owned(), backlog.destination.clone(), summary.clone()]);
        backlog.waiting.iter().map(row)
    });
    let waiting = Some(columns(waiting)).filter(|rows| !rows.is_empty());
    let open = if open.is_empty() { "no incident is open".to_owned() } else { format!("open: {}", open.join(", ")) };
    format!("{open}\n{}", waiting.as_deref().unwrap_or("no alert is waiting"))
}
