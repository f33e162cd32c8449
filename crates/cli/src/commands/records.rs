//! `log` and `show`.

use anstyle::Style;
use itertools::Itertools;
use serde_json::json;
use tidegate_core::words::{counted, figure, number, printable, quoted};
use tidegate_project::{Asset, Env};
use tidegate_run::{Metrics, Past, past_run, past_runs};
use tidegate_store::{Build, Entry, Record, Review, RunStatus, Status};

use crate::arguments::Global;
use crate::failure::{Exit, Result};
use crate::output::{self, BAD, GOOD, ODD, columns, facts, indent, report, section, time};
use crate::workspace::{Needs, Workspace};

const MOST_VERSIONS: usize = 10;

pub fn log(global: &Global, env: &Env, asset: Option<&str>, limit: usize) -> Result {
    let workspace =
        Workspace::read(global.project(if asset.is_some() { Needs::Assets } else { Needs::Settings }, env)?)?;
    let chosen = asset.map(|selector| workspace.project.choose(&[selector.to_owned()])).transpose()?;
    let chosen = chosen.as_ref();
    let touches = |past: &Past| match past {
        Past::Review(review) => chosen.is_none_or(|names| names.contains(&review.asset)),
        _ => chosen.is_none_or(|names| {
            past.assets().iter().any(|build| names.contains(&build.name) && build.status != Status::Fresh)
        }),
    };
    let past: Vec<Past> = past_runs(&workspace.store).filter_ok(touches).take(limit).try_collect()?;
    output::either(global.json, &past, |past| {
        if past.is_empty() { "nothing has run yet".to_owned() } else { columns(past.iter().map(line)) }
    });
    Ok(Exit::Fine)
}

fn line(past: &Past) -> (Style, Vec<String>) {
    let (style, status, started, seconds) = match past {
        Past::Review(review) => {
            return (
                ODD,
                vec![review.decision.to_string(), String::new(), time(review.when), String::new(), decided(review)],
            );
        }
        Past::Run(run) => (
            if run.status == RunStatus::Passed { GOOD } else { BAD },
            run.status.to_string(),
            run.started,
            format!("{:.2}s", run.seconds),
        ),
        Past::Unfinished { status, started, .. } => (ODD, (*status).to_owned(), *started, String::new()),
    };
    let by_status =
        past.assets().iter().into_group_map_by(|build| build.status).into_iter().sorted_by_key(|(status, _)| *status);
    let said = |(status, builds): (Status, Vec<&Build>)| match builds.len() {
        ..=3 if status != Status::Fresh => format!("{status} {}", builds.iter().map(|build| &build.name).join(", ")),
        count => format!("{count} {status}"),
    };
    (
        style,
        vec![
            status,
            format!("run {}", past.run().unwrap_or_default()),
            time(started),
            seconds,
            by_status.map(said).join("; "),
        ],
    )
}

fn decided(review: &Review) -> String {
    format!(
        "{} by {}{}{}",
        review.subject(),
        review.who,
        if review.reason.is_empty() { "" } else { ": " },
        review.reason
    )
}

pub fn show(global: &Global, env: &Env, what: Option<&str>) -> Result {
    let number = what.map(str::parse::<u64>);
    let workspace = Workspace::read(
        global.project(if matches!(number, Some(Err(_))) { Needs::Assets } else { Needs::Settings }, env)?,
    )?;
    let last = workspace.store.runs();
    let number = match (number, what) {
        (Some(Err(_)), Some(name)) => return show_asset(global, &workspace, workspace.project.asset(name)?),
        (number, _) => number.and_then(std::result::Result::ok).unwrap_or(last),
    };
    output::either(global.json, &past_run(&workspace.store, number)?, run_in_full);
    Ok(Exit::Fine)
}

fn run_in_full(past: &Past) -> String {
    let mut text = columns([line(past)]);
    if let Past::Run(run) = past {
        let commit = run.git_commit.as_ref().map(|hash| commit(hash, run.git_dirty));
        text += &facts([
            ("as of", Some(time(run.as_of))),
            ("commit", commit),
            ("peak memory", run.peak_memory.map(output::bytes)),
        ]);
    }
    for build in past.assets() {
        text += &format!("\n{}{}", report::assets(std::slice::from_ref(build)), build_in_full(build));
    }
    text
}

pub fn commit(hash: &str, is_dirty: Option<bool>) -> String {
    format!("{hash}{}", if is_dirty == Some(true) { ", with uncommitted changes" } else { "" })
}

fn build_in_full(build: &Build) -> String {
    let has_run = build.attempts > 0;
    let inputs = build.inputs.iter().map(|(name, version)| format!("{name}@{version}")).join(", ");
    let told = facts([
        ("fingerprint", build.fingerprint.map(|fingerprint| fingerprint.to_string())),
        ("code", build.code.map(|code| code.short())),
        ("inputs", Some(inputs)),
        ("rows in", (build.rows_in > 0).then(|| number(build.rows_in))),
        ("metrics", Some(metrics(&build.metrics))),
        ("seeds", Some(build.seeds.iter().join(", "))),
        ("took", has_run.then(|| format!("{:.3}s, {}", build.seconds, counted(build.attempts.into(), "attempt")))),
        ("peak memory", build.peak_memory.map(output::bytes)),
        ("notices", Some(build.notices.join("; "))),
        ("error", build.error.clone()),
    ]);
    if build.checks.is_empty() { told } else { told + &indent(&report::checks(&build.checks)) }
}

fn show_asset(global: &Global, Workspace { project, store, .. }: &Workspace, asset: &Asset) -> Result {
    let (head, ledger, history) = (store.head(&asset.name), store.ledger(&asset.name)?, store.history(&asset.name, 0)?);
    let private = tidegate_run::private_columns(project, store, asset)?;
    let builds = history.iter().filter_map(|entry| {
        if let Record::Build { run, build } = &entry.record { Some((entry, *run, &**build)) } else { None }
    });
    let versions = builds
        .clone()
        .filter(|(entry, ..)| entry.update.as_ref().is_some_and(|update| update.new_version))
        .collect_vec();
    let last = builds.clone().rfind(|(.., build)| build.status != Status::Fresh);
    let reviews = history
        .iter()
        .filter_map(|entry| if let Record::Review(review) = &entry.record { Some(review) } else { None })
        .collect_vec();
    let mut described = Vec::new();
    for column in &ledger.columns {
        let facts = asset.contract.facts(&column.name).cloned().unwrap_or_default();
        let readers = facts
            .deprecated
            .then(|| tidegate_run::readers_of(project, store, &asset.name, &column.name))
            .transpose()?;
        described.push((column, private.contains(&column.name), facts, readers));
    }
    let is_published = head.version > 0;
    if global.json {
        let columns = described.iter().map(|(column, pii, facts, readers)| {
            json!({"name": column.name, "type": column.kind.to_string(), "unit": facts.unit, "description": facts.description, "pii": pii, "deprecated": facts.deprecated, "readers": readers})
        });
        let version = |(entry, run, build): &(&Entry, u64, &Build)| json!({"version": build.version, "run": run, "at": entry.at.to_string(), "rows": build.rows, "fingerprint": build.fingerprint, "why": build.why});
        output::json(&json!({
            "name": asset.name, "kind": asset.kind.noun(), "file": asset.file, "description": asset.description,
            "version": is_published.then_some(head.version), "fingerprint": is_published.then_some(head.fingerprint),
            "rows": (is_published && asset.is_table()).then_some(head.rows), "metrics": head.metrics, "inputs": asset.upstream(),
            "columns": columns.collect_vec(), "versions": versions.iter().map(version).collect_vec(), "reviews": reviews,
            "stopped": ledger.notes.stopped.iter().map(|stopped| json!({"batch": stopped.batch, "failed": stopped.failed})).collect_vec(),
            "rejected": ledger.notes.set_aside.values().unique().collect_vec(),
            "last_build": last.map(|(.., build)| build),
        }));
        return Ok(Exit::Fine);
    }
    let mut text = format!("{}, a {} in {}\n", asset.name, asset.kind.noun(), printable(&asset.file));
    text += &facts([
        ("about", asset.description.clone()),
        (
            "published",
            Some(if is_published {
                format!("version {}, {}", head.version, head.fingerprint)
            } else {
                "nothing yet".to_owned()
            }),
        ),
        ("rows", (is_published && asset.is_table()).then(|| number(head.rows))),
        ("metrics", Some(metrics(&head.metrics))),
        ("rejected", Some(ledger.notes.set_aside.values().unique().join(", "))),
        ("needs", Some(asset.upstream().join(", "))),
        (
            "stopped",
            Some(
                ledger
                    .notes
                    .stopped
                    .iter()
                    .map(|stopped| format!("{} failed {}", stopped.batch, quoted(&stopped.failed)))
                    .join("; "),
            ),
        ),
    ]);
    let columns = described.into_iter().map(|(column, pii, facts, readers)| {
        let deprecated = readers.map(|readers| {
            if readers.is_empty() {
                "deprecated, and read by nothing".to_owned()
            } else {
                format!("deprecated, still read by {}", quoted(readers))
            }
        });
        vec![
            column.name.clone(),
            column.kind.to_string(),
            [facts.unit, pii.then(|| "pii".to_owned()), deprecated, facts.description].into_iter().flatten().join("; "),
        ]
    });
    text += &section(&["column", "type"], columns);
    let version = |(entry, run, build): &(&Entry, u64, &Build)| {
        vec![
            build.version.unwrap_or_default().to_string(),
            run.to_string(),
            time(entry.at),
            build.rows.map(number).unwrap_or_default(),
            build.why.clone(),
        ]
    };
    text += &section(
        &["version", "run", "published", "rows", "why"],
        versions.iter().rev().take(MOST_VERSIONS).map(version),
    );
    text += &section(
        &["review"],
        reviews
            .iter()
            .rev()
            .take(MOST_VERSIONS)
            .map(|review| vec![review.decision.to_string(), time(review.when), decided(review)]),
    );
    if let Some((_, run, build)) = last.filter(|(.., build)| !build.checks.is_empty()) {
        text += &format!("\nits last gate, in run {run}:\n{}", indent(&report::checks(&build.checks)));
    }
    output::print(text);
    Ok(Exit::Fine)
}

fn metrics(metrics: &Metrics) -> String {
    metrics.iter().map(|(name, value)| format!("{name} {}", figure(*value))).join(", ")
}
