//! Which slices of a partitioned step some changed rows could reach, going by the filters on each scan.
//!
//! Invariant: a filter that is not understood, or that fails, lets every row through.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, TimestampMicrosecondArray};
use arrow::compute::{concat, filter_record_batch};
use arrow::row::{RowConverter, SortField};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, TableScan, ident};
use tidegate_core::{Column, Instant, Type, schema_of};
use tidegate_project::sql::TableName;
use tidegate_run::engine::Formula;

use crate::formula::Compiled;
use crate::session::Session;
use crate::table::Stored;

/// A value of the row, and how it must compare with values of the slice.
type Comparison = (Expr, Vec<(Operator, Expr)>);

pub(crate) fn scans(plan: &LogicalPlan) -> Vec<TableScan> {
    let mut scans = Vec::new();
    let _ = plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            scans.push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    scans
}

fn scans_of(plan: &LogicalPlan, table: &TableName) -> Vec<(TableScan, Vec<Column>)> {
    let with_columns = |scan: TableScan| {
        let columns = Stored::of(&scan.source).filter(|stored| stored.name == *table)?.columns.clone();
        Some((scan, columns))
    };
    scans(plan).into_iter().filter_map(with_columns).collect()
}

/// The columns that any scan of the table returns or filters by.
pub(crate) fn columns(plan: &LogicalPlan, table: &TableName) -> Vec<Column> {
    let scans = scans_of(plan, table);
    let reads = |scan: &TableScan, name: &str| {
        scan.projected_schema.has_column_with_unqualified_name(name)
            || scan.filters.iter().any(|filter| filter.column_refs().iter().any(|used| used.name == name))
    };
    let all = scans.first().map(|(_, columns)| columns.as_slice()).unwrap_or_default();
    all.iter().filter(|column| scans.iter().any(|(scan, _)| reads(scan, &column.name))).cloned().collect()
}

pub(crate) fn slices(
    session: &Session,
    plan: &LogicalPlan,
    table: &TableName,
    rows: &[RecordBatch],
    slices: &[Range<Instant>],
) -> Vec<bool> {
    let mut reached = vec![false; slices.len()];
    for (scan, columns) in scans_of(plan, table) {
        let by_scan =
            through(session, &scan.filters, &columns, rows, slices).unwrap_or_else(|| vec![true; slices.len()]);
        reached.iter_mut().zip(by_scan).for_each(|(reached, by_scan)| *reached |= by_scan);
    }
    reached
}

fn through(
    session: &Session,
    filters: &[Expr],
    columns: &[Column],
    rows: &[RecordBatch],
    slices: &[Range<Instant>],
) -> Option<Vec<bool>> {
    let mut rows = rows.to_vec();
    for filter in filters.iter().filter(|filter| !has_slice(filter)) {
        rows = passing(session, unnormalize_col(filter.clone()), columns, &rows).unwrap_or(rows);
    }
    let (mut reached, edges) = (vec![rows.iter().any(|batch| batch.num_rows() > 0); slices.len()], edges(slices)?);
    for (value, limits) in comparisons(filters) {
        let within = within(session, (value, columns, &rows), limits, &edges);
        reached.iter_mut().zip(within.into_iter().flatten()).for_each(|(reached, within)| *reached &= within);
    }
    Some(reached)
}

fn has_slice(expression: &Expr) -> bool {
    expression.exists(|part| Ok(matches!(part, Expr::Placeholder(_)))).unwrap_or(true)
}

pub(crate) fn comparisons(filters: &[Expr]) -> Vec<Comparison> {
    let mut comparisons: Vec<Comparison> = Vec::new();
    for filter in filters.iter().filter(|filter| has_slice(filter)).cloned().map(unnormalize_col) {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = &filter else { continue };
        let sides = [Some((left, *op, right)), op.swap().map(|op| (right, op, left))].into_iter().flatten();
        for (value, op, limit) in sides.filter(|(value, _, limit)| !has_slice(value) && !limit.any_column_refs()) {
            match comparisons.iter_mut().find(|(known, _)| known == &**value) {
                Some((_, limits)) => limits.push((op, *limit.clone())),
                None => comparisons.push((*value.clone(), vec![(op, *limit.clone())])),
            }
        }
    }
    comparisons
}

fn edge_columns() -> [Column; 2] {
    ["$1", "$2"].map(|name| Column::new(name, Type::Timestamp))
}

/// A row for each slice, on which to evaluate a [`limit`].
pub(crate) fn edges(slices: &[Range<Instant>]) -> Option<RecordBatch> {
    let edge = |of: fn(&Range<Instant>) -> i64| {
        Arc::new(TimestampMicrosecondArray::from_iter_values(slices.iter().map(of)).with_timezone("UTC")) as ArrayRef
    };
    RecordBatch::try_new(schema_of(&edge_columns()), vec![edge(|slice| slice.start.0), edge(|slice| slice.end.0)]).ok()
}

pub(crate) fn limit(session: &Session, limit: Expr) -> Option<Compiled> {
    let as_column = |part: Expr| {
        Ok(if let Expr::Placeholder(edge) = &part { Transformed::yes(ident(&edge.id)) } else { Transformed::no(part) })
    };
    Compiled::new(session, limit.transform(as_column).ok()?.data, &edge_columns()).ok()
}

fn passing(session: &Session, filter: Expr, columns: &[Column], rows: &[RecordBatch]) -> Option<Vec<RecordBatch>> {
    let filter = Compiled::new(session, filter, columns).ok()?;
    rows.iter().map(|batch| filter_record_batch(batch, filter.evaluate(batch).ok()?.as_boolean_opt()?).ok()).collect()
}

/// For each slice, whether some row's value lies within all its limits.
fn within(
    session: &Session,
    (value, columns, rows): (Expr, &[Column], &[RecordBatch]),
    limits: Vec<(Operator, Expr)>,
    slices: &RecordBatch,
) -> Option<Vec<bool>> {
    let value = Compiled::new(session, value, columns).ok()?;
    let values = rows.iter().map(|batch| value.evaluate(batch).ok()).collect::<Option<Vec<_>>>()?;
    let values = concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>()).ok()?;
    let converter = RowConverter::new(vec![SortField::new(value.kind().arrow())]).ok()?;
    let encoded = converter.convert_columns(std::slice::from_ref(&values)).ok()?;
    let mut sorted: Vec<_> =
        (0..values.len()).filter(|row| values.is_valid(*row)).map(|row| encoded.row(row)).collect();
    sorted.sort_unstable();

    let are_cut = rows.iter().any(|batch| value.cuts(batch));
    let mut spans = vec![0..sorted.len(); slices.num_rows()];
    for (op, limit) in limits {
        let limit = self::limit(session, limit)?;
        let (limits, is_cut) = (converter.convert_columns(&[limit.evaluate(slices).ok()?]).ok()?, limit.cuts(slices));
        for (span, limit) in spans.iter_mut().zip(&limits) {
            let (below, up_to) =
                (sorted.partition_point(|value| *value < limit), sorted.partition_point(|value| *value <= limit));
            let allowed = match op {
                // A limit finer than a microsecond has been cut down, and may then equal a value that lies below it.
                Operator::Lt if is_cut => 0..up_to,
                Operator::Gt if are_cut => below..sorted.len(),
                Operator::Lt => 0..below,
                Operator::LtEq => 0..up_to,
                Operator::Gt => up_to..sorted.len(),
                Operator::GtEq => below..sorted.len(),
                Operator::Eq => below..up_to,
                // Others may hold for a null, which has been left out of the values.
                _ => return None,
            };
            *span = span.start.max(allowed.start)..span.end.min(allowed.end);
        }
    }
    Some(spans.into_iter().map(|span| !span.is_empty()).collect())
}
