//! `diff`: the rows and distributions of two tables, of two versions of one, or of one in two instances.

use std::collections::BTreeSet;

use arrow::array::RecordBatch;
use itertools::{EitherOrBoth, merge_join_by};
use rayon::prelude::*;
use serde::Serialize;
use tidegate_core::{Column, Digest, Type};
use tidegate_profile::fingerprint::row_hashes;
use tidegate_profile::{Profile, Profiler, Summary};
use tidegate_project::sql::TableName;
use tidegate_store::{Holding, Ledger, Piece, select};

use crate::private::private_columns;
use crate::{Error, Result, Runner, tables};

#[derive(Debug, Serialize)]
pub struct Diff {
    pub a: Side,
    pub b: Side,
    /// The key that rows are matched by. Without one, a changed row is one removed and one added.
    pub key: Vec<String>,
    pub added: u64,
    pub removed: u64,
    pub changed: u64,
    pub unchanged: u64,
    pub columns: Vec<ColumnDiff>,
}

#[derive(Debug, Serialize)]
pub struct Side {
    pub instance: String,
    pub name: String,
    pub version: u64,
    pub rows: u64,
    pub fingerprint: Digest,
}

#[derive(Debug, Serialize)]
pub struct ColumnDiff {
    pub name: String,
    /// Its type and distribution on each side that has it.
    pub a: Option<Described>,
    pub b: Option<Described>,
    /// Of the rows that have the same key on both sides, how many differ in it.
    pub changed: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Described {
    #[serde(rename = "type")]
    pub kind: String,
    #[serde(flatten)]
    pub summary: Option<Summary>,
}

/// Rows are compared in the columns that both sides have.
pub fn diff(runner: &Runner, a: &str, b: &str) -> Result<Diff> {
    let open = |text: &str| {
        let (instance, table) = text.split_once(':').unwrap_or((runner.store.instance(), text));
        Ok::<_, Error>((runner.store.sibling(&runner.project.instance_named(instance)?.name)?, table.to_owned()))
    };
    let ((old_store, a), (new_store, b)) = (open(a)?, open(b)?);
    let (old_runner, new_runner) =
        (&Runner { store: &old_store, ..runner.clone() }, &Runner { store: &new_store, ..runner.clone() });
    let find = |runner: &Runner, text: &str| {
        let name = TableName::new(None, text).ok_or_else(|| {
            Error::wrong(format!("`{text}` is not a table or a version, as in `orders@3` or `midi:orders`"))
        })?;
        let (head, ledger) = tables::find(runner.store, &name, None)?;
        if ledger.columns.is_empty() {
            return Err(Error::wrong(format!("`{}` is not a table", name.name)));
        }
        let private = runner
            .project
            .assets
            .get(&name.name)
            .map(|asset| private_columns(runner.project, runner.store, asset))
            .transpose()?;
        Ok((
            Side {
                instance: runner.store.instance().to_owned(),
                name: name.name,
                version: head.version,
                rows: head.rows,
                fingerprint: head.fingerprint,
            },
            ledger,
            private.unwrap_or_default(),
        ))
    };
    let ((a, old, old_private), (b, new, new_private)) = (find(old_runner, &a)?, find(new_runner, &b)?);
    let shared: Vec<Column> = old
        .columns
        .iter()
        .filter_map(|column| common(column, new.columns.iter().find(|other| other.name == column.name)?))
        .collect();
    let key: Vec<Column> = shared.iter().filter(|column| new.notes.key.contains(&column.name)).cloned().collect();
    let key = if old.notes.key == new.notes.key && key.len() == new.notes.key.len() { key } else { vec![] };
    let private = &old_private | &new_private;
    let ((before, old_profile), (after, new_profile)) =
        (look(old_runner, &old, &shared, &key, &private)?, look(new_runner, &new, &shared, &key, &private)?);

    let (mut diff, mut changed) = (
        Diff {
            a,
            b,
            key: key.iter().map(|column| column.name.clone()).collect(),
            added: 0,
            removed: 0,
            changed: 0,
            unchanged: 0,
            columns: vec![],
        },
        Vec::new(),
    );
    for pair in merge_join_by(before, after, |before, after| before.0.cmp(&after.0)) {
        match pair {
            EitherOrBoth::Left(_) => diff.removed += 1,
            EitherOrBoth::Right(_) => diff.added += 1,
            EitherOrBoth::Both(before, after) if before.1 == after.1 => diff.unchanged += 1,
            EitherOrBoth::Both((key, _), _) => changed.push(key),
        }
    }
    diff.changed = changed.len() as u64;
    let (was, is) =
        (cells(old_runner, &old, &shared, &key, &changed)?, cells(new_runner, &new, &shared, &key, &changed)?);
    let mut seen = BTreeSet::new();
    for name in new.columns.iter().chain(&old.columns).map(|column| &column.name).filter(|name| seen.insert(*name)) {
        let describe = |ledger: &Ledger, profile: &Profile| {
            ledger
                .columns
                .iter()
                .find(|column| column.name == *name)
                .map(|column| Described { kind: column.kind.to_string(), summary: profile.summary(name) })
        };
        let place = shared.iter().position(|column| column.name == *name).filter(|_| !key.is_empty());
        let changed =
            place.map(|place| was.iter().zip(&is).filter(|(was, is)| was.1[place] != is.1[place]).count() as u64);
        diff.columns.push(ColumnDiff {
            name: name.clone(),
            a: describe(&old, &old_profile),
            b: describe(&new, &new_profile),
            changed,
        });
    }
    Ok(diff)
}

/// A type in which both can be compared.
fn common(old: &Column, new: &Column) -> Option<Column> {
    match (&old.kind, &new.kind) {
        (old, new_kind) if old == new_kind => Some(new.clone()),
        (old, new_kind) if old.is_number() && new_kind.is_number() => Some(Column::new(&new.name, Type::Float)),
        _ => None,
    }
}

/// For each row, sorted: what it is matched by, and its hash.
fn look(
    runner: &Runner,
    ledger: &Ledger,
    shared: &[Column],
    key: &[Column],
    private: &BTreeSet<String>,
) -> Result<(Vec<(Digest, u64)>, Profile)> {
    let private: Vec<bool> = ledger.columns.iter().map(|column| private.contains(&column.name)).collect();
    let profiler = parking_lot::Mutex::new(Profiler::new(&ledger.columns, &private));
    let visit = |_: &Piece, batch: RecordBatch| {
        runner.cancel.check()?;
        let all = row_hashes(&batch);
        profiler.lock().add(&batch, &all);
        let rows = if shared == ledger.columns { all } else { row_hashes(&select(&batch, shared)?) };
        let keys = if key.is_empty() { rows.clone() } else { row_hashes(&select(&batch, key)?) };
        Ok::<_, Error>(keys.into_iter().zip(rows).map(|(key, row)| (key, row.0 as u64)).collect::<Vec<_>>())
    };
    let mut rows: Vec<_> = runner
        .store
        .scan(&ledger.pieces(&[Holding::Table]), &ledger.columns, visit)?
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    rows.par_sort_unstable();
    Ok((rows, profiler.into_inner().finish()))
}

/// A hash of each cell of the rows with these sorted keys, in the keys' order.
fn cells(
    runner: &Runner,
    ledger: &Ledger,
    shared: &[Column],
    key: &[Column],
    wanted: &[Digest],
) -> Result<Vec<(Digest, Vec<u64>)>> {
    let visit = |_: &Piece, batch: RecordBatch| {
        let keys = row_hashes(&select(&batch, key)?);
        let is_wanted: Vec<bool> = keys.iter().map(|key| wanted.binary_search(key).is_ok()).collect();
        let rows = arrow::compute::filter_record_batch(&batch, &is_wanted.clone().into())?;
        let columns =
            (0..shared.len()).map(|place| Ok(row_hashes(&rows.project(&[place])?))).collect::<Result<Vec<_>>>()?;
        let keys = keys.into_iter().zip(is_wanted).filter(|(_, is_wanted)| *is_wanted).enumerate();
        Ok::<_, Error>(
            keys.map(|(row, (key, _))| (key, columns.iter().map(|cells| cells[row].0 as u64).collect()))
                .collect::<Vec<_>>(),
        )
    };
    let pieces = if wanted.is_empty() { vec![] } else { ledger.pieces(&[Holding::Table]) };
    let mut rows: Vec<_> = runner.store.scan(&pieces, shared, visit)?.into_iter().flatten().flatten().collect();
    rows.par_sort_unstable_by_key(|(key, _)| *key);
    Ok(rows)
}
