//! Each table's Delta log, which lets Polars, DuckDB and Spark read it.
//!
//! Invariant: a commit is a pure function of its journal entry. So it is written without reading the log, at a cost
//! that does not grow with the table's past, and a missing one can always be written again.

use std::sync::Arc;

use deltalake_core::DeltaTableBuilder;
use deltalake_core::checkpoints::create_checkpoint;
use deltalake_core::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake_core::kernel::{Action, Add, Remove, StructType};
use object_store::prefix::PrefixStore;
use serde_json::json;
use tidegate_core::{Digest, schema_of};

use crate::store::create_once;
use crate::{Address, Entry, Error, Holding, Result, Store, Update};

const CHECKPOINT_EVERY: u64 = 100;

pub(crate) fn table_folder(asset: &str) -> String {
    format!("tables/{asset}")
}

/// Of the table's `count`th commit.
pub(crate) fn commit_path(asset: &str, count: u64) -> String {
    format!("{}/_delta_log/{:020}.json", table_folder(asset), count - 1)
}

/// Writes the commits that are missing, up to that of `last`.
pub(crate) fn catch_up(store: &Store, last: Entry) -> Result<()> {
    let mut missing = Vec::new();
    let mut next = Some(last);
    while let Some(Entry { at, update: Some(update), .. }) = next.take() {
        let count = update.head.delta_commits;
        let is_first_missing =
            update.delta_commit && (count == 1 || store.has(&commit_path(&update.asset, count - 1))?);
        if !is_first_missing && update.previous > 0 {
            next = Some(store.entry(update.previous)?);
        }
        missing.extend(update.delta_commit.then_some((at, update)));
    }
    for (at, update) in missing.iter().rev() {
        create_once(
            &*store.storage,
            &commit_path(&update.asset, update.head.delta_commits),
            &commit(update, at.0 / 1000)?,
        )?;
    }
    match missing.iter().find(|(_, update)| update.head.delta_commits % CHECKPOINT_EVERY == 0) {
        Some((_, update)) => checkpoint(store, update),
        None => Ok(()),
    }
}

pub(crate) fn commit(update: &Update, millis: i64) -> Result<Vec<u8>> {
    let Update { asset, head, change, .. } = update;
    let operation = if update.new_version { "WRITE" } else { "OPTIMIZE" };
    let mut lines = vec![json!({"commitInfo": {
        "timestamp": millis,
        "operation": operation,
        "tidegate": {"version": head.version, "fingerprint": head.fingerprint},
    }})];
    if head.delta_commits == 1 {
        lines.push(json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}));
    }
    if let Some(columns) = &change.columns {
        let schema: StructType = schema_of(columns).as_ref().try_into_kernel()?;
        lines.push(json!({"metaData": {
            "id": uuid::Uuid::from_u128(Digest::of(&(asset, head.created)).0).to_string(),
            "name": asset,
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json!(schema).to_string(),
            "partitionColumns": [],
            "configuration": {"delta.enableExpiredLogCleanup": "false"},
            "createdTime": head.created.0 / 1000,
        }}));
    }
    let name = |path: &str| path.rsplit('/').next().unwrap_or(path).to_owned();
    let data_change = update.new_version;
    for (path, _) in change.removed.iter().filter(|(_, (holds, _))| *holds == Holding::Table) {
        lines.push(json!(Action::Remove(Remove {
            path: name(path),
            data_change,
            deletion_timestamp: Some(millis),
            ..Remove::default()
        })));
    }
    for (path, file) in change.added.iter().filter(|(_, file)| file.holds == Holding::Table) {
        let (size, stats) = (file.size.cast_signed(), Some(json!({"numRecords": file.rows()}).to_string()));
        lines.push(json!(Action::Add(Add {
            path: name(path),
            size,
            modification_time: millis,
            data_change,
            stats,
            ..Add::default()
        })));
    }
    Ok(lines.iter().flat_map(|line| format!("{line}\n").into_bytes()).collect())
}

/// Keeps other tools quick to open a table with a long past.
fn checkpoint(store: &Store, update: &Update) -> Result<()> {
    let (folder, version) = (store.address(&table_folder(&update.asset)), update.head.delta_commits - 1);
    let write = || -> Result<(), Box<dyn std::error::Error>> {
        let table = match &folder {
            // The library sorts a listing only under this scheme, and a folder's comes in any order.
            Address::Local(path) => DeltaTableBuilder::from_url(
                url::Url::from_directory_path(std::path::absolute(path)?).map_err(|()| "its folder has no URL")?,
            )?,
            // Under this one it uses the objects that it is given, and makes no client of its own.
            Address::S3(_) => {
                let (objects, url) =
                    (PrefixStore::new(folder.objects()?, folder.key()?), url::Url::parse("memory:///")?);
                DeltaTableBuilder::from_url(url.clone())?.with_storage_backend(Arc::new(objects), url)
            }
        };
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        runtime.block_on(async { create_checkpoint(&table.with_version(version).load().await?, None).await })?;
        // The library does not sync what it writes, and a torn checkpoint would hide the table.
        if let Address::Local(folder) = &folder {
            for name in [format!("{version:020}.checkpoint.parquet"), "_last_checkpoint".to_owned()] {
                std::fs::File::options().write(true).open(folder.join("_delta_log").join(name))?.sync_all()?;
            }
        }
        Ok(())
    };
    write().map_err(|error| Error::Checkpoint { asset: update.asset.clone(), problem: error.to_string() })
}
