//! The records as tables: `meta.runs`, `meta.builds`, `meta.checks`, `meta.reviews` and `meta.predictions`.

use arrow::json::ReaderBuilder;
use itertools::{Either, Itertools};
use rayon::prelude::*;
use serde_json::{Value, json};
use tidegate_core::words::suggest;
use tidegate_core::{Column, Instant, Type, schema_of};
use tidegate_project::{Problem, Project};
use tidegate_store::{Build, Run, Store};

use crate::Result;
use crate::engine::Table;
use crate::records::{Past, backwards, gather, skimmed};

const TABLES: [&str; 5] = ["runs", "builds", "checks", "reviews", "predictions"];

pub(crate) fn table(project: &Project, store: &Store, name: &str, at: Option<Instant>) -> Result<Table> {
    if name == "predictions" {
        return crate::served::table(project, store, at);
    }
    let columns = columns(name)
        .ok_or_else(|| Problem::new(format!("there is no record named `meta.{name}`")).hint(suggest(name, TABLES)))?;
    let entries = match (name, at) {
        ("runs", None) | ("reviews", _) => Either::Left(skimmed(store)),
        _ => Either::Right(backwards(store)),
    };
    let entries = entries.filter_ok(|entry| at.is_none_or(|at| entry.at <= at));
    let mut decoder = ReaderBuilder::new(schema_of(&columns)).with_coerce_primitive(true).build_decoder()?;
    let mut batches = Vec::new();
    // A few runs at a time, since a year of them is far larger as records than as columns.
    for chunk in &gather(entries).chunks(16) {
        let chunk: Vec<Past> = chunk.try_collect()?;
        decoder.serialize(&chunk.into_par_iter().rev().flat_map_iter(|past| rows(name, past)).collect::<Vec<_>>())?;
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

fn rows(table: &str, mut past: Past) -> Vec<Value> {
    // What a row has no column for is taken out before the row is made.
    let (started, builds) = match &mut past {
        Past::Run(Run { started, assets, .. }) | Past::Unfinished { started, assets, .. } => {
            (started.to_string(), std::mem::take(assets))
        }
        Past::Review(review) => return if table == "reviews" { vec![json!(review)] } else { vec![] },
    };
    let with = |mut row: Value, more: Value| {
        if let (Value::Object(row), Value::Object(more)) = (&mut row, more) {
            row.extend(more);
        }
        row
    };
    let about = |build: &Build| json!({"run": past.run(), "started": started, "asset": build.name});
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
        "runs" => vec![with(json!(past), json!({"started": started}))],
        "builds" => {
            let row = |build: Build| with(about(&build), json!(Build { checks: vec![], started: None, ..build }));
            builds.into_iter().map(row).collect()
        }
        "checks" => builds.iter().flat_map(checks).collect(),
        _ => vec![],
    }
}
