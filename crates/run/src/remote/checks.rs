//! The checks that look at a candidate's rows together, as SQL on the cluster over its staged files.
//!
//! Invariant: the cluster only ever clears a check of keys. If it finds a fault, or cannot say, the gate looks for
//! itself, so which rows fail is decided in one place.

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::Int64Type;
use itertools::Itertools;
use tidegate_core::{Column, Type};
use tidegate_project::sql::TableName;
use tidegate_project::{Check, Test};
use tidegate_store::{Holding, Piece, totals};

use super::{MANY_ROWS, Remote};
use crate::Result;
use crate::engine::{Bindings, Counts, Data, Flow, Query, Table, measuring};
use crate::job::{Job, column};

/// A name in a query, and the columns of the pieces that it stands for.
type Named<'a> = (&'a str, &'a [Piece], &'a [Column]);

/// As [`Engine::measure`](crate::engine::Engine::measure). None if it is for this process to do.
pub(crate) fn measure(
    job: &Job,
    sql: &[&str],
    pieces: &[Piece],
    columns: &[Column],
    counts: Counts,
) -> Result<Option<Vec<ArrayRef>>> {
    ask(job, measuring(sql), &[("batch", pieces, columns)], counts)
}

/// Whether the cluster has shown that no row fails this `key`, `unique` or `references`.
pub(crate) fn clears(job: &Job, check: &Check, pieces: &[Piece], columns: &[Column]) -> Result<bool> {
    let sought = |name: &str| comparable(columns, name);
    let none = |sql: String, tables: &[Named]| {
        let found = ask(job, format!("select count(*) from ({sql})"), tables, Counts::default())?;
        Ok(found.is_some_and(|row| row[0].as_primitive_opt::<Int64Type>().is_some_and(|count| count.value(0) == 0)))
    };
    match &check.test {
        _ if Remote::of(job).is_none() => Ok(false),
        Test::Key(names) if job.asset.loading.upsert.is_none() => {
            let Some(key) = names.iter().map(|name| sought(name)).collect::<Option<Vec<_>>>() else { return Ok(false) };
            let (all, absent) = (key.iter().map(quoted).join(", "), key.iter().map(quoted).join(" is null or "));
            let sql = format!("select 1 from batch group by {all} having count(*) > 1 or {absent} is null");
            none(sql, &[("batch", pieces, &key)])
        }
        Test::Unique(name) if let Some(about) = sought(name) => {
            let sql =
                format!("select 1 from batch where {0} is not null group by {0} having count(*) > 1", quoted(&about));
            none(sql, &[("batch", pieces, &[about])])
        }
        Test::References { column, asset, target } if let Some(about) = sought(column) => {
            let ledger = job.store.ledger(asset)?;
            let (theirs, columns) = match *asset == job.asset.name {
                true => (pieces.to_vec(), columns),
                false => (ledger.pieces(&[Holding::Table]), &*ledger.columns),
            };
            let Some(target) = comparable(columns, target).filter(|target| target.kind == about.kind) else {
                return Ok(false);
            };
            let sql = format!(
                "select 1 from (select distinct {0} from batch where {0} is not null) as ours
                 where not exists (select 1 from other where other.{1} = ours.{0})",
                quoted(&about),
                quoted(&target)
            );
            none(sql, &[("batch", pieces, &[about]), ("other", &theirs, &[target])])
        }
        _ => Ok(false),
    }
}

pub(crate) fn quoted(column: &Column) -> String {
    format!("\"{}\"", column.name.replace('"', "\"\""))
}

/// The column, if SQL and the gate are sure to agree on which of its values are equal.
fn comparable(columns: &[Column], name: &str) -> Option<Column> {
    column(columns, name).filter(|found| found.kind != Type::Float && !found.kind.arrow().is_nested()).cloned()
}

/// The one row of a query.
fn ask(job: &Job, sql: String, named: &[Named], counts: Counts) -> Result<Option<Vec<ArrayRef>>> {
    let rows = named.iter().map(|(_, pieces, _)| totals(*pieces).0).sum();
    let is_worth_it = rows >= MANY_ROWS && named.iter().all(|(.., columns)| !columns.is_empty());
    let Some(remote) = Remote::of(job).filter(|_| is_worth_it) else { return Ok(None) };
    let bindings = Bindings { is_question: true, ..job.bindings.clone() };
    let mut query = Query { sql, tables: Default::default(), bindings, counts: Some(counts), slice: None };
    for (name, pieces, columns) in named {
        let Some(flow) = remote.read(pieces, columns, true)? else { return Ok(None) };
        let table =
            Table { columns: columns.to_vec(), key: vec![], rows: totals(*pieces).0, data: Data::Flow(flow.into()) };
        query.tables.insert(TableName::published(*name), table);
    }
    let parts = remote.try_run(&Flow::Query(query), rows)?;
    let row =
        parts.into_iter().flatten().flatten().find(|batch| batch.as_ref().map_or(true, |batch| batch.num_rows() > 0));
    Ok(row.transpose()?.map(|row| row.columns().to_vec()))
}
