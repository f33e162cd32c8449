//! Tests of each source, through the crate's public interface.
#![allow(clippy::unwrap_used)]

mod connections;
mod delta;
mod postgresql;
mod server;
mod sqlite;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tidegate_core::{Cancel, Instant, Zone};
use tidegate_databases::{Batches, Error, Fetch, Mark, Rows, Since, fetch};

fn query(url: &str, sql: &str) -> Fetch {
    Fetch {
        url: url.into(),
        root: ".".into(),
        rows: Rows::Query(sql.into()),
        zone: Zone::UTC,
        since: None,
        limit: None,
    }
}

fn table(url: &str, name: &str) -> Fetch {
    Fetch { rows: Rows::Table(name.into()), ..query(url, "") }
}

fn since(fetch: &Fetch, column: &str, value: Mark) -> Fetch {
    Fetch { since: Some(Since { column: column.into(), value }), ..fetch.clone() }
}

fn time(text: &str) -> Mark {
    Mark::Time(Instant::parse(text, Zone::UTC).unwrap())
}

fn gather(batches: Batches) -> Result<RecordBatch, Error> {
    let batches = batches.collect::<Result<Vec<_>, _>>().map_err(|error| *error.downcast::<Error>().unwrap())?;
    Ok(concat_batches(&batches[0].schema(), &batches).unwrap())
}

fn read(wanted: &Fetch) -> Result<RecordBatch, Error> {
    gather(fetch(wanted, &Cancel::default())?)
}

fn cells(batch: &RecordBatch, name: &str) -> Vec<String> {
    let formatter = ArrayFormatter::try_new(&batch[name], &FormatOptions::new().with_null("null")).unwrap();
    (0..batch.num_rows()).map(|row| formatter.value(row).to_string()).collect()
}

/// The column `id`, with spaces between its cells.
fn ids(wanted: &Fetch) -> String {
    cells(&read(wanted).unwrap(), "id").join(" ")
}

#[track_caller]
fn assert_refused(wanted: &Fetch, words: &str) -> Error {
    let error = read(wanted).unwrap_err();
    assert!(error.to_string().contains(words), "{wanted:?}: {error}");
    error
}

#[track_caller]
fn assert_times_out(wanted: &Fetch) {
    let cancel = Cancel::default().within("300ms".parse().ok());
    assert!(matches!(fetch(wanted, &cancel).err(), Some(Error::Cancelled(_))));
}
