//! `diff`: the rows and distributions of two tables, of two versions of one, or of one in two instances.

mod rows;

use std::collections::BTreeSet;

use serde::Serialize;
use tidegate_core::{Column, Digest, Type};
use tidegate_profile::{Profile, Summary};
use tidegate_project::sql::TableName;
use tidegate_store::Ledger;

use self::rows::{Comparison, Rows, compare};
use crate::private::private_in_version;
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
        let private = private_in_version(runner.project, runner.store, &name.name, &ledger)?;
        Ok((
            Side {
                instance: runner.store.instance().to_owned(),
                name: name.name,
                version: head.version,
                rows: head.rows,
                fingerprint: head.fingerprint,
            },
            ledger,
            private,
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
    let (mut before, mut after) = (Rows::new(old_runner, &old, &private), Rows::new(new_runner, &new, &private));
    let Comparison { added, removed, changed, unchanged, cells } = compare(&mut before, &mut after, &key, &shared)?;
    // In no columns, any two rows are alike.
    let (added, removed, unchanged) = if shared.is_empty() { (b.rows, a.rows, 0) } else { (added, removed, unchanged) };
    let (old_profile, new_profile) = (before.into_profile(), after.into_profile());
    let key_names = key.iter().map(|column| column.name.clone()).collect();
    let mut diff = Diff { a, b, key: key_names, added, removed, changed, unchanged, columns: vec![] };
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
        let changed = place.map(|place| cells[place]);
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
    let has_text = |kind: &Type| *kind != Type::Binary && !kind.arrow().is_nested();
    match (&old.kind, &new.kind) {
        (old, new_kind) if old == new_kind => Some(new.clone()),
        (old, new_kind) if old.is_number() && new_kind.is_number() => Some(Column::new(&new.name, Type::Float)),
        (old, new_kind) => (has_text(old) && has_text(new_kind)).then(|| Column::new(&new.name, Type::Text)),
    }
}
