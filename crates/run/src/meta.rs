//! The records as tables: `meta.runs`, `meta.builds`, `meta.checks`, `meta.reviews` and `meta.predictions`.

use arrow::json::ReaderBuilder;
use itertools::Itertools;
use rayon::prelude::*;
use serde_json::{Value, json};
use tidegate_core::words::suggest;
use tidegate_core::{Column, Instant, Type, schema_of};
use tidegate_project::{Problem, Project};
use tidegate_store::{Build, Store};

use crate::Result;
use crate::engine::Table;
use crate::records::{Past, backwards, gather};

const TABLES: [&str; 5] = ["runs", "builds", "checks", "reviews", "predictions"];

pub(crate) fn table(project: &Project, store: &Store, name: &str, at: Option<Instant>) -> Result<Table> {
    if name == "predictions" {
        return crate::served::table(project, store, at);
    }
    let columns = columns(name)
        .ok_or_else(|| Problem::new(format!("there is no record named `meta.{name}`")).hint(suggest(name, TABLES)))?;
    let entries = backwards(store).filter_ok(|entry| at.is_none_or(|at| entry.at <= at));
    let mut decoder = ReaderBuilder::new(schema_of(&columns)).with_coerce_primitive(true).build_decoder()?;
    let mut batches = Vec::new();
    // A few runs at a time, since a year of them is far larger as records than as columns.
    for chunk in &gather(entries).chunks(16) {
        let chunk: Vec<Past> = chunk.try_collect()?;
        decoder.serialize(&chunk.par_iter().rev().flat_map_iter(|past| rows(name, past)).collect::<Vec<_>>())?;
        batches.extend(decoder.flush()?);
    }
    batches.reverse();
    Ok(Table::in_memory(columns, batches))
}

fn columns(table: &str) -> Option<Vec<Column>> {
    use Type::{Bool, Float, Int, Text, Timestamp};
    let by_name = |kind| Type::Map(Box::new(Text), Box::new(kind));
    let columns = match table {
        "runs" => vec![
            ("run", Int),
            ("instance", Text),
            ("command", Text),
            ("status", Text),
            ("started", Timestamp),
            ("as_of", Timestamp),
            ("seconds", Float),
            ("peak_memory", Int),
            ("git_commit", Text),
            ("git_dirty", Bool),
        ],
        "builds" => vec![
            ("run", Int),
            ("started", Timestamp),
            ("asset", Text),
            ("status", Text),
            ("why", Text),
            ("version", Int),
            ("fingerprint", Text),
            ("rows", Int),
            ("rows_in", Int),
            ("dropped", by_name(Int)),
            ("partitions", Type::List(Box::new(Text))),
            ("attempts", Int),
            ("seconds", Float),
            ("peak_memory", Int),
            ("metrics", by_name(Float)),
            ("code", Text),
            ("inputs", by_name(Int)),
            ("seeds", Type::List(Box::new(Text))),
            ("error", Text),
        ],
        "checks" => vec![
            ("run", Int),
            ("started", Timestamp),
            ("asset", Text),
            ("name", Text),
            ("batch", Text),
            ("outcome", Text),
            ("observed", Float),
            ("observed_text", Text),
            ("expected", Text),
            ("message", Text),
            ("accepted", Bool),
        ],
        "reviews" => vec![
            ("asset", Text),
            ("decision", Text),
            ("batches", Type::List(Box::new(Text))),
            ("who", Text),
            ("when", Timestamp),
            ("reason", Text),
        ],
        _ => return None,
    };
    Some(columns.into_iter().map(|(name, kind)| Column::new(name, kind)).collect())
}

fn rows(table: &str, past: &Past) -> Vec<Value> {
    let started = match past {
        Past::Run(run) => run.started,
        Past::Unfinished { started, .. } => *started,
        Past::Review(review) => return if table == "reviews" { vec![json!(review)] } else { vec![] },
    };
    let with = |mut row: Value, more: Value| {
        row.as_object_mut().zip(more.as_object()).into_iter().for_each(|(row, more)| row.extend(more.clone()));
        row
    };
    let about = |build: &Build| json!({"run": past.run(), "started": started.to_string(), "asset": build.name});
    let checks = |build: &Build| {
        let row = |check: &tidegate_store::Checked| {
            let text = Some(&check.observed).filter(|value| value.is_string() || value.is_boolean());
            with(
                with(json!(check), about(build)),
                json!({"observed": check.observed.as_f64(), "observed_text": text, "accepted": check.accepted}),
            )
        };
        build.checks.iter().map(row).collect::<Vec<_>>()
    };
    match table {
        "runs" => vec![with(json!(past), json!({"started": started.to_string()}))],
        "builds" => past.assets().iter().map(|build| with(json!(build), about(build))).collect(),
        "checks" => past.assets().iter().flat_map(checks).collect(),
        _ => vec![],
    }
}
