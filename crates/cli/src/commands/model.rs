//! `model list`, `show`, `promote`, `rollback`, `reproduce`, `explain` and `predict`.

use itertools::Itertools;
use serde_json::json;
use tidegate_core::words::{counted, excerpt, figure, number};
use tidegate_project::Env;
use tidegate_run::{Card, Claim, Explained, Listed, ModelName, Reproduced, Subject, versions};

use super::extend::{Addition, extend};
use crate::arguments::{Global, Model, Promotion};
use crate::failure::{Exit, Result};
use crate::output::{self, facts, report, section};
use crate::workspace::{Needs, Workspace, instant};

const MOST_REASONS: usize = 10;

pub fn run(global: &Global, env: &Env, command: &Model) -> Result {
    // The record answers for a model even when today's assets are broken or gone.
    let read =
        || Workspace::read(global.project(Needs::Assets, env).or_else(|_| global.project(Needs::Settings, env))?);
    match command {
        Model::List { name } => {
            output::either(global.json, &list(&read()?, name.as_deref())?, |listed| listing(listed))
        }
        Model::Show { model, at } => {
            let workspace = read()?;
            output::either(
                global.json,
                &workspace.runner(None, &()).show_model(model, instant(&workspace.project, at.as_ref())?)?,
                card,
            );
        }
        Model::Promote(promotion) => promote(global, env, promotion, false)?,
        Model::Rollback(promotion) => promote(global, env, promotion, true)?,
        Model::Reproduce { model } => {
            let reproduced = read()?.runner(None, &()).reproduce(model)?;
            output::either(global.json, &reproduced, reproduction);
            return Ok(if reproduced.claim == Claim::Different { Exit::Failed } else { Exit::Fine });
        }
        Model::Explain { model, row, from, prediction } => {
            let subject = match (row, prediction) {
                (Some(condition), _) => Subject::Row { condition, table: from.as_deref() },
                (_, Some(id)) => Subject::Prediction(id),
                _ => Subject::Model,
            };
            // Only the assets say which values are private.
            let workspace = if matches!(subject, Subject::Model) {
                read()?
            } else {
                Workspace::read(global.project(Needs::Assets, env)?)?
            };
            output::either(global.json, &workspace.runner(None, &()).explain(model, subject)?, explanation);
        }
        Model::Predict { model, file, format, only } => {
            return extend(global, env, file, Addition::Prediction(model), *format, *only);
        }
    }
    Ok(Exit::Fine)
}

fn list(workspace: &Workspace, name: Option<&str>) -> Result<Vec<Listed>> {
    let store = &workspace.store;
    let names = match name {
        Some(name) => vec![
            workspace.runner(None, &()).show_model(&ModelName { name: name.to_lowercase(), version: None }, None)?.name,
        ],
        None => store.models(),
    };
    Ok(names.iter().map(|name| versions(store, name)).flatten_ok().try_collect::<_, _, tidegate_run::Error>()?)
}

fn listing(listed: &[Listed]) -> String {
    let row = |Listed { name, version, champion, card, .. }: &Listed| {
        let metrics = ["auc", "r2", "rmse"]
            .iter()
            .filter_map(|name| report::metric(name, &card.metrics, &card.spread))
            .join(", ");
        let champion = if *champion { "champion" } else { "" }.to_owned();
        vec![
            format!("{name}@{version}"),
            champion,
            second(&card.trained),
            format!("{}@{}", card.data[0].asset, card.data[0].version),
            metrics,
        ]
    };
    let table = section(&["model", "", "trained", "from", "metrics"], listed.iter().map(row));
    if table.is_empty() {
        "no model has been trained yet".to_owned()
    } else {
        table.lines().skip(1).map(|line| &line[2..]).join("\n")
    }
}

fn card(Listed { name, version, fingerprint, champion, served, drift, card }: &Listed) -> String {
    let Card { settings, .. } = card;
    let served = served
        .iter()
        .map(|(from, until)| format!("{} to {}", second(from), until.as_deref().map_or("now".to_owned(), second)))
        .join("; ");
    let pairs = |pairs: Vec<String>| Some(pairs.join(", "));
    let told = facts([
        ("fingerprint", Some(fingerprint.to_string())),
        ("trained", Some(format!("{}, in run {}", second(&card.trained), card.run))),
        ("served", Some(if served.is_empty() { "never".to_owned() } else { served })),
        ("label", Some(settings.label.clone())),
        ("inputs", Some(settings.inputs.join(", "))),
        (
            "algorithm",
            Some(settings.algorithm.as_ref().map_or_else(
                || "a Python function".to_owned(),
                |algorithm| {
                    json!(algorithm).to_string().replace(['"', '{', '}'], "").replace(':', " ").replace(',', ", ")
                },
            )),
        ),
        ("rows", Some(format!("{} to train, {} to test", number(card.train_rows), number(card.test_rows)))),
        ("seeds", Some(settings.seeds.iter().join(", "))),
        (
            "metrics",
            pairs(
                card.task
                    .metrics()
                    .iter()
                    .filter_map(|name| report::metric(name, &card.metrics, &card.spread))
                    .collect(),
            ),
        ),
        ("when new", card.contest.as_ref().map(|contest| contest.verdict.clone())),
        ("warnings", Some(card.warnings.join("; "))),
        ("code", Some(format!("{}, {}", card.file, card.code.short()))),
        ("commit", card.git_commit.as_ref().map(|commit| super::records::commit(commit, card.git_dirty))),
        (
            "guideline",
            card.guideline.as_ref().map(|guideline| {
                format!("of {}, {}; `--json` has its text", guideline.asset, guideline.digest.short())
            }),
        ),
        ("libraries", pairs(card.libraries.iter().map(|(name, version)| format!("{name} {version}")).collect())),
        (
            "lock files",
            pairs(card.lock_files.iter().map(|(name, digest)| format!("{name} {}", digest.short())).collect()),
        ),
        ("platform", Some(card.platform.clone())),
    ]);
    let drift = section(&["drift"], drift.iter().map(|notice| vec![notice.clone()]));
    let data = card.data.iter().map(|table| {
        vec![
            format!("{}@{}", table.asset, table.version),
            number(table.rows),
            table.fingerprint.to_string(),
            table.code.short(),
        ]
    });
    format!(
        "{name}@{version}{}\n{told}{}{drift}",
        if *champion { ", the champion" } else { "" },
        section(&["made from", "rows", "fingerprint", "code"], data)
    )
}

fn promote(global: &Global, env: &Env, Promotion { model, reason, who }: &Promotion, back: bool) -> Result<()> {
    let workspace = Workspace::write(global.project(Needs::Settings, env)?, "model")?;
    let review =
        workspace.runner(None, &()).promote(model, back, reason.as_deref().unwrap_or_default(), who.by.clone())?;
    output::either(global.json, &review, |review| {
        format!(
            "{} of `{}` is the champion; the next run brings its predictions up to date",
            review.batches.join(", "),
            review.asset
        )
    });
    Ok(())
}

fn reproduction(Reproduced { name, version, claim, recorded, reproduced, differences }: &Reproduced) -> String {
    let claim = match claim {
        Claim::BitIdentical => "bit-identical",
        Claim::WithinSeedSpread => "not bit-identical, but within the seed spread",
        Claim::Different => "different, by more than the seed spread",
    };
    let rows = recorded.iter().map(|(metric, then)| {
        vec![metric.clone(), figure(*then), reproduced.get(metric).copied().map(figure).unwrap_or_default()]
    });
    format!(
        "{name}@{version}, trained again from its record, is {claim}\n{}{}",
        facts([("since then", Some(differences.join("; ")))]),
        section(&["metric", "then", "now"], rows)
    )
}

fn explanation(Explained { name, version, metric, importance, reasons, values }: &Explained) -> String {
    let Some(reasons) = reasons else {
        let rows = importance.iter().flatten().map(|(input, loss)| vec![input.clone(), format!("{loss:.4}")]);
        return format!(
            "{name}@{version}: the {metric} that is lost on test rows when an input is shuffled\n{}",
            section(&["input", "loss"], rows)
        );
    };
    let value = |input: &String| {
        values.get(input).filter(|value| !value.is_empty()).map_or("(missing)".to_owned(), |value| excerpt(value))
    };
    let rows = reasons
        .contributions
        .iter()
        .take(MOST_REASONS)
        .map(|(input, effect)| vec![input.clone(), value(input), format!("{effect:+.4}")]);
    let rest = reasons
        .contributions
        .len()
        .checked_sub(MOST_REASONS)
        .filter(|rest| *rest > 0)
        .map(|rest| format!("  and {} of less effect", counted(rest as u64, "input")));
    let (prediction, typical) = (figure(reasons.prediction), figure(reasons.typical));
    format!(
        "{name}@{version} predicts {prediction}, where a typical row gets {typical}\n{}{}",
        section(&["input", "value", "effect"], rows),
        rest.unwrap_or_default()
    )
}

/// A recorded instant, without its fraction of a second.
fn second(instant: &str) -> String {
    instant.split_once('.').map_or(instant.to_owned(), |(whole, _)| format!("{whole}Z"))
}
