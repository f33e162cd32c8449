//! Finds the tables that a query names.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_core::words::suggest;
use tidegate_core::{Column, Instant};
use tidegate_project::sql::{Query, Shelf, TableName};
use tidegate_project::{Problem, Project};
use tidegate_store::{DataFile, Head, Holding, Ledger, Moment, Store};

use crate::engine::{Batches, Bindings, Data, File, Table};
use crate::{Result, Runner, meta};

/// Runs a person's query on the published tables, as they are now or were `at` a time.
pub fn query(runner: &Runner, sql: &str, at: Option<Instant>) -> Result<(Vec<Column>, Batches)> {
    let query = Query::question(sql)?;
    let plan = runner.engine.plan(
        sql,
        resolve(runner.project, runner.store, &query, at)?,
        &Bindings { is_question: true, ..runner.bindings() },
    )?;
    if plan.columns().is_empty() {
        return Err(crate::Error::wrong("the query has no columns; start it with `select *`"));
    }
    Ok((plan.columns().to_vec(), plan.run(None, &runner.cancel)?))
}

pub(crate) fn resolve(
    project: &Project,
    store: &Store,
    query: &Query,
    at: Option<Instant>,
) -> Result<BTreeMap<TableName, Table>> {
    let mut tables = BTreeMap::new();
    for name in query.tables.iter().map(|table| &table.value) {
        if !tables.contains_key(name) {
            tables.insert(name.clone(), table(project, store, name, at)?);
        }
    }
    Ok(tables)
}

/// The asset as the name and the time have it.
pub(crate) fn find(store: &Store, name: &TableName, at: Option<Instant>) -> Result<(Arc<Head>, Arc<Ledger>)> {
    let (asset, head) = (&name.name, store.head(&name.name));
    if head.entry == 0 || head.version == 0 && name.shelf != Shelf::Rejected {
        let assets = store.assets();
        let near = suggest(
            asset,
            assets.iter().map(String::as_str).filter(|other| other != asset && store.head(other).version > 0),
        );
        let hint = near
            .filter(|_| head.entry == 0)
            .unwrap_or_else(|| "`tidegate run` builds what is not yet published".to_owned());
        return Err(Problem::new(format!("there is no published table `{asset}`")).hint(hint).into());
    }
    let moment = match (name.version, at) {
        (Some(version), _) if version != head.version => Moment::Version(version),
        (None, Some(time)) => Moment::Time(time),
        _ => return Ok((head, store.ledger(asset)?)),
    };
    let Some((then, ledger)) = store.past(asset, moment)? else {
        return Err(match moment {
            Moment::Version(version) => Problem::new(format!("`{asset}` has no version {version}"))
                .hint(format!("the latest is {}", head.version)),
            Moment::Time(time) => Problem::new(format!("`{asset}` had not been published at {time}")),
        }
        .into());
    };
    for (path, _) in ledger.files.iter().filter(|(_, file)| holdings(name.shelf).contains(&file.holds)) {
        if !store.has(path)? {
            let hint = "`retain` in tidegate.yaml says how long old versions are kept".to_owned();
            return Err(Problem::new(format!(
                "version {} of `{asset}` has been deleted, by `gc` or `erase`",
                then.version
            ))
            .hint(hint)
            .into());
        }
    }
    Ok((then, Arc::new(ledger)))
}

fn holdings(shelf: Shelf) -> &'static [Holding] {
    match shelf {
        Shelf::History => &[Holding::Table, Holding::Deleted, Holding::Superseded],
        Shelf::Dropped => &[Holding::Dropped],
        Shelf::Rejected => &[Holding::Rejected],
        Shelf::Published | Shelf::Meta => &[Holding::Table],
    }
}

fn table(project: &Project, store: &Store, name: &TableName, at: Option<Instant>) -> Result<Table> {
    if name.shelf == Shelf::Meta {
        return meta::table(project, store, &name.name, at);
    }
    let (ledger, holdings) = (find(store, name, at)?.1, holdings(name.shelf));
    let columns = match ledger.columns_of(holdings[0]) {
        none if none.is_empty() && name.shelf == Shelf::Rejected => {
            tidegate_store::beside(&ledger.columns, crate::gate::FAILED_CHECKS)
        }
        none if none.is_empty() && !ledger.deliveries.is_empty() => {
            return Err(crate::Error::wrong(format!("`{}` has no columns, since it has had no rows", name.name)));
        }
        none if none.is_empty() => {
            return Err(crate::Error::wrong(format!("`{}` is a model or a feature group, not a table", name.name)));
        }
        columns => columns,
    };
    let partitions = ledger.notes.partitions.as_ref().filter(|_| name.shelf == Shelf::Published);
    let file = |(path, file): (&String, &Arc<DataFile>)| {
        let starts = || file.segments.iter().map(|segment| segment.lot.partition);
        let span = partitions.and_then(|(_, calendar)| Some(starts().min()??..calendar.end_of(starts().max()??)));
        File { address: store.address(path), size: file.size, rows: file.rows(), span }
    };
    let mut files: Vec<_> = ledger.files.iter().filter(|(_, file)| holdings.contains(&file.holds)).collect();
    files.sort_by_key(|(_, file)| file.segments.first().map(|segment| (segment.lot, segment.position)));
    let files: Vec<File> = files.into_iter().map(file).collect();
    Ok(Table {
        columns,
        key: if name.shelf == Shelf::Published { ledger.notes.key.clone() } else { vec![] },
        rows: files.iter().map(|file| file.rows).sum(),
        data: Data::Files { files, by: partitions.map(|(by, _)| by.clone()), distinct: name.shelf == Shelf::History },
    })
}
