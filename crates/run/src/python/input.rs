//! A table on its way to a Python function.
//!
//! Invariant: a few pieces of it are held at a time. Python sorts a table that has a key, so that code which depends on
//! the order of its rows gives one result, however the table's files are laid out.

use arrow::array::RecordBatch;
use arrow::compute::{LexicographicalComparator, SortColumn, concat_batches};
use tidegate_core::{Column, schema_of};
use tidegate_overflow::lots;
use tidegate_python::Input;
use tidegate_store::{Holding, Ledger, Piece, select};

use crate::engine::Batches;
use crate::job::{Job, column};
use crate::{Error, Result};

/// Each thread decodes about this many bytes before their rows are sent.
const WAVE_BYTES: usize = 32 << 20;

pub(crate) fn published<'a>(job: &'a Job, asset: &str, scans: bool) -> Result<Input<'a, Error>> {
    let ledger = job.store.ledger(asset)?;
    let pieces = ledger.pieces(&[Holding::Table]);
    let sort_by = if is_in_key_order(job, &ledger, &pieces)? { vec![] } else { ledger.notes.key.clone() };
    // Polars has its own reading of some nested types.
    let scans = scans && ledger.columns.iter().all(|column| !column.kind.arrow().is_nested());
    let files = if scans { job.store.local_files(&pieces, &ledger.columns)? } else { None };
    // JSON has no way to give a path that is not text.
    let files: Option<Vec<String>> =
        files.and_then(|files| files.iter().map(|file| file.to_str().map(str::to_owned)).collect());
    let (schema, waves) =
        (schema_of(&ledger.columns), if files.is_some() { vec![] } else { waves(&pieces, ledger.columns.len()) });
    let read = move |wave: Vec<Piece>| match job.store.read(&wave, &ledger.columns) {
        Ok(batches) => batches.into_iter().map(Ok).collect(),
        Err(error) => vec![Err(error.into())],
    };
    Ok(Input { schema, sort_by, files: files.unwrap_or_default(), batches: Box::new(waves.into_iter().flat_map(read)) })
}

/// Some rows of a published table.
pub(crate) fn sliced(job: &Job, asset: &str, rows: Batches) -> Result<Input<'static, Error>> {
    let ledger = job.store.ledger(asset)?;
    let (schema, sort_by) = (schema_of(&ledger.columns), ledger.notes.key.clone());
    let batches = Box::new(rows.map(move |batch| Ok(select(&batch?, &ledger.columns)?)));
    Ok(Input { schema, sort_by, files: vec![], batches })
}

fn waves(pieces: &[Piece], columns: usize) -> Vec<Vec<Piece>> {
    // Numbers may be stored in far less than they take, and text in not much less.
    let size = |piece: &Piece| piece.segment.rows as usize * columns * 8 + piece.bytes() as usize;
    let lots = lots(pieces, WAVE_BYTES * rayon::current_num_threads(), size);
    lots.into_iter().map(<[Piece]>::to_vec).collect()
}

fn is_in_key_order(job: &Job, ledger: &Ledger, pieces: &[Piece]) -> Result<bool> {
    let key: Vec<Column> = ledger.notes.key.iter().filter_map(|name| column(&ledger.columns, name)).cloned().collect();
    if key.is_empty() {
        return Ok(true);
    }
    let schema = schema_of(&key);
    // A batch that is in order leaves its first and last row, to be held against those of its neighbours.
    let ends = |_: &Piece, batch: RecordBatch| -> Result<_> {
        let ends = [batch.slice(0, 1), batch.slice(batch.num_rows() - 1, 1)];
        Ok(is_sorted(&batch)?.then(|| concat_batches(&schema, &ends)).transpose()?)
    };
    let ends: Option<Vec<RecordBatch>> = job.store.scan(pieces, &key, ends)?.into_iter().flatten().collect();
    ends.map_or(Ok(false), |ends| is_sorted(&concat_batches(&schema, &ends)?))
}

fn is_sorted(batch: &RecordBatch) -> Result<bool> {
    let columns: Vec<_> =
        batch.columns().iter().map(|values| SortColumn { values: values.clone(), options: None }).collect();
    let order = LexicographicalComparator::try_new(&columns)?;
    Ok((1..batch.num_rows()).all(|row| order.compare(row - 1, row).is_le()))
}
