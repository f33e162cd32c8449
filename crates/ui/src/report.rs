//! One run as one HTML file, to attach to a ticket.
//!
//! Invariant: it has no script, loads nothing, and holds no row. Whatever comes from data is escaped by the template.

use itertools::Itertools;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde_json::Value;
use tidegate_core::Instant;
use tidegate_core::words::{counted, figure, number};
use tidegate_project::Project;
use tidegate_run::{Compared, Distribution, Past, Scale, Shape, evidence};
use tidegate_store::{Build, Checked, Outcome, Record, Status, Store};

use crate::error::Result;
use crate::files;
use crate::privacy::Private;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// `project` must have its assets, which say what is private.
pub fn report(project: &Project, store: &Store, past: &Past) -> Result<String> {
    let mut builds = past.assets().to_vec();
    let private = Private::of(project, store, past.assets().iter().map(|build| build.name.as_str()))?;
    builds.iter_mut().for_each(|build| private.conceal(build));
    builds.sort_by_key(|build| (build.started.is_none(), build.started));
    let (run, name) = (past.run().unwrap_or_default(), project.env.redact(&project.name));
    let (status, whole) = match past {
        Past::Run(run) => (run.status.to_string(), Some(run)),
        _ => ("unfinished".to_owned(), None),
    };
    let is_trouble = |build: &&Build| matches!(build.status, Status::Stopped | Status::Failed);
    let trouble = |build| Ok::<_, crate::Error>(trouble(build, &compared(project, store, run, build)?));
    let troubles: Vec<Markup> = builds.iter().filter(is_trouble).map(trouble).try_collect()?;
    let time = |at: Instant| at.utc().with_timezone(&project.zone).format("%-d %b %Y, %H:%M:%S %Z").to_string();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Run " (run) " " (status) " · " (name) }
                style { (PreEscaped(files::styles(&["style/report.css"]))) }
            }
            body { main.page {
                header.heading { h1 { "Run " (run) } (badge(&status)) span.quiet { (name) " · " (store.instance()) } }
                @if let Some(run) = whole {
                    dl.facts {
                        div { dt { "Started" } dd { (time(run.started)) } }
                        div { dt { "As of" } dd { (time(run.as_of)) } }
                        div { dt { "Took" } dd { (format!("{:.2} s", run.seconds)) } }
                        @if let Some(commit) = &run.git_commit {
                            @let changes = if run.git_dirty == Some(true) { ", with changes" } else { "" };
                            div { dt { "Commit" } dd { code { (commit) } (changes) } }
                        }
                    }
                }
                @for trouble in troubles { (trouble) }
                (timeline(&builds))
                @for build in builds.iter().filter(|build| !build.checks.is_empty()) {
                    details.card {
                        summary { b { (build.name) } span.quiet { " " (counted(build.checks.len() as u64, "check")) } }
                        (checks(&build.checks))
                    }
                }
            } }
        }
    };
    Ok(page.into_string())
}

/// The store keeps a stop's distributions only until the asset's next gate.
fn compared(project: &Project, store: &Store, run: u64, build: &Build) -> Result<Vec<Compared>> {
    let Some(asset) = project.assets.get(&build.name).filter(|_| build.status == Status::Stopped) else {
        return Ok(vec![]);
    };
    let mut number = store.head(&asset.name).entry;
    while number > 0 {
        let entry = store.entry(number)?;
        if let Record::Build { run: last, .. } = entry.record {
            let evidence = (last == run).then(|| evidence(project, store, asset)).transpose()?.flatten();
            return Ok(evidence.unwrap_or_default().batches);
        }
        number = entry.update.map_or(0, |update| update.previous);
    }
    Ok(vec![])
}

fn badge(state: &str) -> Markup {
    html! { span class={ "badge " (state) } { (state) } }
}

/// Tidegate's sentences put names between backquotes.
fn sentence(text: &str) -> Markup {
    html! { @for (place, part) in text.split('`').enumerate() { @if place % 2 == 1 { code { (part) } } @else { (part) } } }
}

fn trouble(build: &Build, compared: &[Compared]) -> Markup {
    let failed = build.checks.iter().filter(|check| check.outcome == Outcome::Fail).collect_vec();
    let is_blamed = |batch: &str, column: &Distribution| {
        let names =
            |check: &Checked| crate::privacy::mentions(&format!("{} {:?}", check.name, check.message), &column.column);
        failed.iter().any(|check| check.batch == batch && names(check))
    };
    html! { section.card {
        header { h2 { (build.name) } (badge(&build.status.to_string())) span.quiet {
            @match build.version {
                Some(version) => { "version " (version) " is published" }
                None => "nothing is published",
            }
            @if build.rejected > 0 { "; " (counted(build.rejected, "row")) " rejected" }
        } }
        @if let Some(error) = &build.error { pre.error { (error) } }
        ul.findings { @for check in &failed {
            li.fail {
                p { (sentence(check.message.as_ref().unwrap_or(&check.expected))) }
                p.quiet { code { (check.name) } " in " (check.batch) @if let Some(why) = &check.why { " · " (why) } }
                @if let Some(hint) = &check.hint { p.quiet { (sentence(hint)) } }
            }
        } }
        @for Compared { batch, rows, columns } in compared {
            @let blamed = columns.iter().filter(|column| is_blamed(batch, column)).collect_vec();
            @if !blamed.is_empty() {
                p.legend.body {
                    span.batch { (batch) ", " (counted(rows[0], "row")) }
                    span.baseline { "baseline, " (counted(rows[1], "row")) }
                }
                div.grid.body { @for column in blamed { (distribution(column)) } }
            }
        }
    } }
}

fn distribution(Distribution { column, missing, shape }: &Distribution) -> Markup {
    let pair = |name: &str, shares: &[f64; 2]| {
        html! { div.pair {
            span { (name) }
            span.bars { @for (side, share) in ["batch", "baseline"].iter().zip(shares) {
                i class=(side) style=(format!("width:{:.1}%", share * 100.0)) {}
            } }
            span.number { (format!("{:.1}%", shares[0] * 100.0)) }
            span.number.quiet { (format!("{:.1}%", shares[1] * 100.0)) }
        } }
    };
    html! { figure {
        figcaption { h3 { (column) } }
        @match shape {
            Some(Shape::Bins { edges, scale, shares, .. }) => (histogram(edges, *scale, shares)),
            Some(Shape::Categories { shares }) => @for (name, shares) in shares {
                (pair(name.as_deref().unwrap_or("(others)"), shares))
            },
            None => {}
        }
        @if *missing != [0.0; 2] { (pair("(missing)", missing)) }
    } }
}

fn histogram(edges: &[f64], scale: Scale, shares: &[[f64; 2]]) -> Markup {
    let top = shares.iter().flatten().copied().fold(f64::MIN_POSITIVE, f64::max);
    let outline = |side: usize| {
        let steps = shares.iter().map(|pair| format!("V{:.1}h1", 100.0 - 98.0 * pair[side] / top));
        format!("M0 100{}V100", String::from_iter(steps))
    };
    let label = |at: usize| match (edges.get(at), scale) {
        (Some(millis), Scale::Time) => Instant((millis * 1e3) as i64).utc().format("%-d %b %Y").to_string(),
        (edge, _) => edge.copied().map(figure).unwrap_or_default(),
    };
    html! {
        svg.histogram viewBox=(format!("0 0 {} 100", shares.len())) preserveAspectRatio="none" {
            path.baseline d=(outline(1)) {}
            path.batch d=(outline(0)) {}
        }
        p.ends.quiet {
            span { (label(0)) }
            @if scale == Scale::Logarithmic { span { "logarithmic" } }
            span { (label(shares.len())) }
        }
    }
}

fn timeline(builds: &[Build]) -> Markup {
    let first = builds.iter().filter_map(|build| build.started).min().unwrap_or_default();
    let offset = |build: &Build| build.started.map(|started| (started.0 - first.0) as f64 / 1e6);
    let length = builds.iter().filter_map(|build| Some(offset(build)? + build.seconds)).fold(1e-6, f64::max);
    let (fresh, others): (Vec<&Build>, Vec<&Build>) =
        builds.iter().partition(|build| build.status == Status::Fresh && build.notices.is_empty());
    html! { section.card {
        header { h2 { "Assets" } @if !fresh.is_empty() { span.quiet { (number(fresh.len() as u64)) " more were fresh" } } }
        div.scroll { table {
            thead { tr {
                th { "Asset" } th { "Status" } th.track { "Timeline" }
                th.number { "Took" } th.number { "Rows" } th { "Why" }
            } }
            tbody { @for build in others { tr {
                td { b { (build.name) } @if let Some(version) = build.version { span.quiet { " v" (version) } } }
                td { (badge(&build.status.to_string())) }
                td.track { @if let Some(offset) = offset(build) {
                    @let [left, width] = [offset, build.seconds].map(|seconds| 100.0 * seconds / length);
                    i class={ "span " (build.status) } style=(format!("margin-left:{left:.2}%;width:{width:.2}%")) {}
                } }
                td.number { @if build.attempts > 0 { (format!("{:.3} s", build.seconds)) } }
                td.number { (build.rows.map(number).unwrap_or_default()) }
                td.wraps { (sentence(&told(build))) }
            } } }
        } }
    } }
}

fn told(build: &Build) -> String {
    let dropped = build.dropped.iter().map(|(reason, rows)| format!("{} {reason}", number(*rows)));
    let metrics = build.metrics.iter().filter(|_| build.attempts > 0).map(|(name, value)| format!("{name} {value:.3}"));
    let facts = [build.why.clone()].into_iter().chain(dropped).chain(metrics).chain(build.promotion.clone());
    facts.chain(build.notices.clone()).filter(|fact| !fact.is_empty()).join("; ")
}

fn checks(checks: &[Checked]) -> Markup {
    let observed = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.as_f64().filter(|_| other.is_f64()).map_or_else(|| other.to_string(), figure),
    };
    html! { div.scroll { table {
        thead { tr { th { "Outcome" } th { "Check" } th { "Batch" } th.number { "Observed" } th { "Expected" } } }
        tbody { @for check in checks { tr {
            td { (badge(&if check.accepted { "accepted".to_owned() } else { check.outcome.to_string() })) }
            td { code { (check.name) } }
            td { (check.batch) }
            td.number { (observed(&check.observed)) }
            td.wraps { (check.expected) @if let Some(message) = &check.message { p.quiet { (sentence(message)) } } }
        } } }
    } } }
}
