//! Rows on stdout, in each of `query`'s formats.

use std::collections::BTreeSet;
use std::io::{BufWriter, IsTerminal, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::datatypes::Field;
use arrow::error::ArrowError;
use arrow::json::writer::{EncoderOptions, JsonArray, make_encoder};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use comfy_table::{Cell, CellAlignment, Table};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tidegate_core::words::{counted, printable};
use tidegate_core::{Column, Type, Zone, conform, schema_of};
use tidegate_project::Problem;
use tidegate_run::Error;
use tidegate_run::engine::Batches;

use crate::arguments::Format;
use crate::failure::{Failure, Result};

/// A terminal gets no more rows of a table than this.
const MOST_SHOWN: usize = 200;

type Rows<'a> = &'a mut dyn Iterator<Item = Result<RecordBatch>>;

pub fn write(columns: &[Column], batches: Batches, format: Format, zone: Zone) -> Result<()> {
    if matches!(format, Format::Parquet | Format::Arrow) && std::io::stdout().is_terminal() {
        return Err(Problem::new("this format is not text")
            .hint("send it to a file, as in `> rows.parquet`".to_owned())
            .into());
    }
    let columns = distinct_names(columns);
    let schema = schema_of(&columns);
    let fit = |batch: tidegate_run::Result<RecordBatch>| {
        let array = |(array, column): (&ArrayRef, &Column)| {
            conform(array, &column.kind, zone)
                .map_err(|_| Error::compute(format!("a value of `{}` does not fit {}", column.name, column.kind)))
        };
        let arrays = batch?.columns().iter().zip(&columns).map(array).collect::<tidegate_run::Result<_>>()?;
        Ok(RecordBatch::try_new(schema.clone(), arrays).map_err(Error::from)?)
    };
    // An error that comes before the first row leaves stdout empty.
    let mut rows = batches.map(fit);
    let first = rows.next().transpose()?.unwrap_or_else(|| RecordBatch::new_empty(schema.clone()));
    let rows: Rows = &mut std::iter::once(Ok(first)).chain(rows);
    let mut out = Pipe { out: BufWriter::with_capacity(256 << 10, std::io::stdout()), is_closed: false };
    let written = match format {
        Format::Table => table(&columns, rows, &mut out),
        Format::Csv => csv(&columns, rows, &mut out),
        Format::Json => json(rows, &mut out),
        Format::Arrow => arrow::ipc::writer::StreamWriter::try_new(&mut out, &schema)
            .map_err(failed)
            .and_then(|writer| each(writer, rows)),
        Format::Parquet => {
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            ArrowWriter::try_new(&mut out, schema.clone(), Some(properties))
                .map_err(failed)
                .and_then(|writer| each(writer, rows))
        }
    };
    written
        .and_then(|()| out.flush().map_err(failed))
        .or_else(|failure| if out.is_closed { Ok(()) } else { Err(failure) })
}

fn each(mut writer: impl arrow::record_batch::RecordBatchWriter, rows: Rows) -> Result<()> {
    for batch in rows {
        writer.write(&batch?).map_err(failed)?;
    }
    writer.close().map_err(failed)
}

fn json(rows: Rows, out: &mut Pipe) -> Result<()> {
    each(arrow::json::WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(&mut *out), rows)?;
    out.write_all(b"\n").map_err(failed)
}

fn csv(columns: &[Column], rows: Rows, out: &mut Pipe) -> Result<()> {
    let flat = |column: &Column| {
        Column::new(inert(&column.name), if column.kind.arrow().is_nested() { Type::Text } else { column.kind.clone() })
    };
    let schema = schema_of(&columns.iter().map(flat).collect::<Vec<_>>());
    let array = |array: &ArrayRef| -> std::result::Result<ArrayRef, ArrowError> {
        Ok(match array.as_string_opt::<i32>() {
            Some(texts) => Arc::new(texts.iter().map(|text| text.map(inert)).collect::<StringArray>()),
            None if array.data_type().is_nested() => {
                let (field, options) = (
                    Arc::new(Field::new("", array.data_type().clone(), true)),
                    EncoderOptions::default().with_explicit_nulls(true),
                );
                let mut encoder = make_encoder(&field, array, &options)?;
                let mut json = |row| {
                    let mut bytes = Vec::new();
                    encoder.encode(row, &mut bytes);
                    String::from_utf8_lossy(&bytes).into_owned()
                };
                Arc::new((0..array.len()).map(|row| array.is_valid(row).then(|| json(row))).collect::<StringArray>())
            }
            None => array.clone(),
        })
    };
    let safe = |batch: Result<RecordBatch>| {
        batch?
            .columns()
            .iter()
            .map(array)
            .collect::<std::result::Result<_, _>>()
            .and_then(|arrays| RecordBatch::try_new(schema.clone(), arrays))
            .map_err(failed)
    };
    each(arrow::csv::Writer::new(out), &mut rows.map(safe))
}

/// A spreadsheet would run text that starts so as a formula; an apostrophe keeps it text.
fn inert(text: &str) -> std::borrow::Cow<'_, str> {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}

fn table(columns: &[Column], rows: Rows, out: &mut Pipe) -> Result<()> {
    let most = if std::io::stdout().is_terminal() { MOST_SHOWN } else { usize::MAX };
    let (mut table, mut count, options) = (Table::new(), 0, FormatOptions::new());
    table
        .load_preset(comfy_table::presets::NOTHING)
        .set_style(comfy_table::TableComponent::HeaderLines, '-')
        .set_header(columns.iter().map(|column| printable(&column.name)));
    for batch in rows {
        let batch = batch?;
        let shown = batch
            .columns()
            .iter()
            .map(|array| ArrayFormatter::try_new(array, &options))
            .collect::<std::result::Result<Vec<_>, _>>()
            .map_err(failed)?;
        table.add_rows(
            (0..batch.num_rows().min(most.saturating_sub(count)))
                .map(|row| shown.iter().map(move |shown| Cell::new(printable(&shown.value(row).to_string())))),
        );
        count += batch.num_rows();
    }
    for (shown, column) in table.column_iter_mut().zip(columns) {
        shown.set_padding((0, 2)).set_cell_alignment(if column.kind.is_number() {
            CellAlignment::Right
        } else {
            CellAlignment::Left
        });
    }
    let cut = if count > most {
        format!(", of which the first {most} are shown; `--format csv` gives all")
    } else {
        String::new()
    };
    writeln!(out, "{}\n({}{cut})", table.trim_fmt().replacen("--\n", "\n", 1), counted(count as u64, "row"))
        .map_err(failed)
}

/// A join can give two columns one name, and JSON would then lose the first.
pub fn distinct_names(columns: &[Column]) -> Vec<Column> {
    let mut taken: BTreeSet<String> = BTreeSet::new();
    let rename = |column: &Column| {
        let names = std::iter::once(column.name.clone()).chain(
            (2..)
                .map(|count| format!("{}_{count}", column.name))
                .filter(|name| columns.iter().all(|other| other.name != *name)),
        );
        Column::new({ names }.find(|name| taken.insert(name.clone())).unwrap_or_default(), column.kind.clone())
    };
    columns.iter().map(rename).collect()
}

fn failed(error: impl std::fmt::Display) -> Failure {
    Failure::system(format!("cannot write the rows: {error}"))
}

/// Stdout, remembering whether its reader has gone, which the writers' own errors do not all tell.
struct Pipe {
    out: BufWriter<std::io::Stdout>,
    is_closed: bool,
}

impl Pipe {
    fn noting<T>(&mut self, outcome: std::io::Result<T>) -> std::io::Result<T> {
        outcome.inspect_err(|error| self.is_closed |= error.kind() == std::io::ErrorKind::BrokenPipe)
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let outcome = self.out.write(bytes);
        self.noting(outcome)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        let outcome = self.out.flush();
        self.noting(outcome)
    }
}
