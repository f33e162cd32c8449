//! A run in words: a line for each asset, and evidence, consequence and next step for each stop.

use anstyle::Style;
use itertools::Itertools;
use tidegate_core::words::{counted, figure, number, quoted};
use tidegate_run::Metrics;
use tidegate_store::{Build, Checked, Outcome, Status};

use super::{BAD, FAINT, GOOD, Message, ODD, columns, heading};

/// Past these many, the rest are counted and `show` has them.
const MOST_FRESH: usize = 12;
const MOST_CHECKS: usize = 8;

/// Where a message may point.
pub struct Setting<'a> {
    pub file: Option<&'a str>,
    /// The assets that were skipped because of this one. None where nothing is published, as in `check`.
    pub skipped: Option<Vec<&'a str>>,
    /// What a command in a hint needs so as to act on the same instance.
    pub flag: String,
}

pub fn style(status: Status) -> Style {
    match status {
        Status::Built | Status::Passed => GOOD,
        Status::Stopped | Status::Failed => BAD,
        Status::Stale | Status::Skipped => ODD,
        Status::Fresh | Status::Unchanged => FAINT,
    }
}

pub fn assets(builds: &[Build]) -> String {
    let fresh = builds.iter().filter(|build| build.status == Status::Fresh).count();
    let row = |build: &Build| {
        let version = build.version.map(|version| format!("v{version}")).unwrap_or_default();
        let rows = build.rows.map(|rows| counted(rows, "row")).unwrap_or_default();
        (
            style(build.status),
            vec![build.status.to_string(), build.name.clone(), version, rows, facts(build).join("; ")],
        )
    };
    let listed = builds.iter().filter(|build| fresh <= MOST_FRESH || build.status != Status::Fresh).map(row);
    columns(
        listed.chain((fresh > MOST_FRESH).then(|| (FAINT, vec!["fresh".to_owned(), counted(fresh as u64, "asset")]))),
    )
}

fn facts(build: &Build) -> Vec<String> {
    let mut facts = Vec::from_iter(Some(build.why.clone()).filter(|why| !why.is_empty()));
    facts.extend(build.origin.as_ref().map(|origin| format!("from {origin}")));
    facts.extend(build.reused.as_ref().map(|instance| format!("already computed in `{instance}`")));
    facts.extend(match build.partitions.as_slice() {
        [] => None,
        [only] => Some(format!("partition {only}")),
        few @ ([_, _] | [_, _, _]) => Some(format!("partitions {}", few.join(", "))),
        [first, .., last] => {
            Some(format!("{}, {first} to {last}", counted(build.partitions.len() as u64, "partition")))
        }
    });
    facts.extend(build.dropped.iter().map(|(reason, rows)| format!("{} {reason}", number(*rows))));
    facts.extend(["auc", "r2"].iter().filter_map(|name| metric(name, &build.metrics, &build.spread)));
    facts.extend(build.promotion.clone().or_else(|| {
        build
            .champion
            .filter(|_| build.champion != build.version)
            .map(|champion| format!("version {champion} is champion"))
    }));
    let passed = build.checks.iter().filter(|check| check.outcome != Outcome::Fail).count() as u64;
    facts.extend(match build.checks.len() as u64 {
        0 => None,
        all if all == passed => Some(format!("{} passed", counted(all, "check"))),
        all => Some(format!("{} of {} failed", number(all - passed), counted(all, "check"))),
    });
    facts
}

/// "auc 0.812", with its spread over the seeds if there were several.
pub fn metric(name: &str, metrics: &Metrics, spread: &Metrics) -> Option<String> {
    Some(format!(
        "{name} {:.3}{}",
        metrics.get(name)?,
        spread.get(name).map(|spread| format!(" ± {spread:.3}")).unwrap_or_default()
    ))
}

/// Every check of one asset's turn.
pub fn checks(checks: &[Checked]) -> String {
    let row = |check: &Checked| {
        let style = match check.outcome {
            Outcome::Pass => GOOD,
            Outcome::Notice => ODD,
            Outcome::Fail => BAD,
        };
        let observed = match &check.observed {
            serde_json::Value::Null => "-".to_owned(),
            serde_json::Value::String(text) => text.clone(),
            other => other.as_f64().filter(|_| other.is_f64()).map_or_else(|| other.to_string(), figure),
        };
        let outcome = if check.accepted { "accepted".to_owned() } else { check.outcome.to_string() };
        (
            style,
            vec![
                outcome,
                check.name.clone(),
                check.batch.clone(),
                observed,
                check.expected.clone(),
                check.message.clone().unwrap_or_default(),
            ],
        )
    };
    columns(
        std::iter::once(heading(&["outcome", "check", "batch", "observed", "expected"])).chain(checks.iter().map(row)),
    )
}

/// Says on stderr whatever about an asset's turn needs a person's eye.
pub fn tell(build: &Build, setting: &Setting) {
    let (name, flag) = (&build.name, &setting.flag);
    let place =
        |check: &Checked| if check.batch == *name { format!("`{name}`") } else { format!("`{name}`, {}", check.batch) };
    build.notices.iter().for_each(|notice| Message::notice(format!("`{name}`: {notice}")).say());
    let notices: Vec<&Checked> = build.checks.iter().filter(|check| check.outcome == Outcome::Notice).collect();
    for check in notices.iter().rev().take(MOST_CHECKS).rev() {
        let accepted = if check.accepted { ", accepted" } else { "" };
        Message::notice(format!(
            "{}: {} (`{}`{accepted})",
            place(check),
            check.message.as_deref().unwrap_or(&check.expected),
            check.name
        ))
        .say();
    }
    if notices.len() > MOST_CHECKS {
        Message::notice(format!(
            "`{name}`: {} more; `tidegate show{flag}` lists them",
            number((notices.len() - MOST_CHECKS) as u64)
        ))
        .say();
    }
    if let Some(error) = build.error_detail.as_ref().or(build.error.as_ref()) {
        let attempts = if build.attempts > 1 { format!(" after {} attempts", build.attempts) } else { String::new() };
        Message::error(format!("`{name}` failed{attempts}"))
            .lines(error.lines())
            .lines(consequence(build, setting))
            .say();
    }
    if build.status == Status::Stopped {
        stop(build, setting).say();
    }
}

fn stop(build: &Build, setting: &Setting) -> Message {
    let (name, failed) =
        (&build.name, build.checks.iter().filter(|check| check.outcome == Outcome::Fail).collect_vec());
    let flag = &setting.flag;
    let mut message = Message::error(format!("the gate stopped `{name}`"));
    for check in failed.iter().take(MOST_CHECKS) {
        let batch = if check.batch == *name { String::new() } else { format!(" in {}", check.batch) };
        let place = setting.file.zip(check.line).map(|(file, line)| format!(" ({file}:{line})")).unwrap_or_default();
        let notes = [("", &check.message), ("example: ", &check.example), ("why: ", &check.why)];
        let notes = notes.into_iter().filter_map(|(label, text)| Some(format!("  {label}{}", text.as_ref()?)));
        message = message.lines([format!("`{}` failed{batch}{place}", check.name)]).lines(notes);
    }
    let more = failed.len().saturating_sub(MOST_CHECKS) as u64;
    let rest = || {
        format!(
            "and {} more: {}",
            number(more),
            quoted(failed[MOST_CHECKS..].iter().map(|check| &check.name).unique().take(20))
        )
    };
    let mut hints = failed.iter().filter_map(|check| check.hint.clone()).unique().take(MOST_CHECKS).collect_vec();
    if setting.skipped.is_some() {
        hints.extend((build.rejected > 0).then(|| {
            format!(
                "see the {} with `tidegate query \"select * from rejected.{name}\"{flag}`",
                counted(build.rejected, "row")
            )
        }));
        // A rule that could not be applied has observed nothing, and setting data aside would not mend it.
        let is_batch = |check: &&Checked| {
            (check.batch != *name || build.rows_in > 0) && !(check.is_final && check.observed.is_null())
        };
        let choices = [
            failed
                .iter()
                .all(|check| !check.is_final)
                .then(|| format!("`tidegate accept {name}{flag} --reason …` lets it through")),
            (build.rows.is_some() && failed.iter().any(is_batch))
                .then(|| format!("`tidegate reject {name}{flag} --reason …` sets it aside")),
        ];
        let choices = choices.into_iter().flatten().join("; ");
        hints.extend((!choices.is_empty()).then(|| format!("if it cannot be corrected: {choices}")));
    }
    message.lines((more > 0).then(rest)).lines(consequence(build, setting)).hints(hints)
}

fn consequence(build: &Build, setting: &Setting) -> Option<String> {
    let stopped =
        build.checks.iter().filter(|check| check.outcome == Outcome::Fail).map(|check| &check.batch).unique().count();
    let published = match build.version {
        Some(version) if (1..build.partitions.len()).contains(&stopped) => {
            format!("version {version} is published, with the stopped partitions as they were")
        }
        Some(version) => format!("version {version} remains published"),
        None => "nothing is published".to_owned(),
    };
    Some(match setting.skipped.as_deref()? {
        [] => published,
        skipped if skipped.len() <= MOST_CHECKS => format!("{published}; skipped: {}", quoted(skipped)),
        skipped => format!("{published}; skipped: {}", counted(skipped.len() as u64, "asset")),
    })
}
