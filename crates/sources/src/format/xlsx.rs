//! Reads one sheet of an Excel workbook, a row at a time.
//!
//! Invariant: a number or a date is read as it is stored, not as its format shows it.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;
use std::sync::mpsc::{SyncSender, sync_channel};

use calamine::{Cell, DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use chrono::NaiveTime;
use tidegate_core::words::{printable, quoted};

use super::decode;
use super::header::{self, Record};
use super::table::Table;
use crate::cells::Origin;
use crate::fault::{Flaw, Place, Stop};
use crate::limits;
use crate::pass::Task;
use crate::rows::Rows;

const SAMPLE_ROWS: usize = 1000;
/// Cells go from the thread that reads the XML so many at a time.
const RUN_CELLS: usize = 4096;

type Workbook = Xlsx<BufReader<File>>;

/// A row that is not empty, counted from 1.
struct Row {
    number: u64,
    cells: Vec<String>,
    origins: Vec<Origin>,
}

pub fn read(path: &Path, task: &Task) -> Result<(), Stop> {
    let file = File::open(path)?;
    let mut archive = decode(|| zip::ZipArchive::new(BufReader::new(&file)))?;
    if archive
        .decompressed_size()
        .is_some_and(|size| size > limits::expansion(file.metadata().map_or(0, |facts| facts.len())).into())
    {
        return Err(io::Error::other(limits::EXPANDS).into());
    }
    // Cells name their text by its place in one list, which the library keeps.
    let texts = archive.by_name("xl/sharedStrings.xml").map_or(0, |list| list.size());
    task.reader.admit("its text", 2 * texts, "save it as CSV")?;
    let mut workbook: Workbook = decode(|| calamine::open_workbook(path))?;
    let sheet = choose(&mut workbook, task.reader.settings.reading.sheet.as_deref())?;
    let skip = task.reader.settings.reading.skip.unwrap_or(0) as u64;
    let (workbook, (sender, runs)) = (&mut workbook, sync_channel(4));
    std::thread::scope(|scope| {
        std::thread::Builder::new().spawn_scoped(scope, move || {
            if let Err(stop) = send_cells(workbook, &sheet, skip, &sender) {
                drop(sender.send(vec![Err(stop)]));
            }
            drop(sender);
        })?;
        let mut cells = runs.into_iter().flatten();
        let sheet = sheet_rows(move || cells.next().transpose())
            .filter(|row| !row.as_ref().is_ok_and(|row| row.number <= skip));
        task.run(0, |rows| parse(sheet.take(if task.reader.is_sample() { SAMPLE_ROWS } else { usize::MAX }), rows));
        Ok(())
    })
}

/// Reading the XML is most of the work and cannot be shared out, so it has a thread to itself. It stops when nobody listens.
fn send_cells<'a>(
    workbook: &'a mut Workbook,
    sheet: &str,
    skip: u64,
    sender: &SyncSender<Vec<Result<Cell<DataRef<'a>>, Stop>>>,
) -> Result<(), Stop> {
    let mut reader = decode(move || { workbook }.worksheet_cells_reader(sheet))?;
    let mut run = Vec::new();
    while let Some(cell) = decode(|| reader.next_cell_with_formula_metadata()).transpose() {
        let cell = cell.and_then(|cell| match u64::from(cell.pos.0) + 1 {
            row if row > skip && cell.formula.is_some() && matches!(cell.value, DataRef::Empty) => {
                Err(uncalculated().at(Place::Row(row)).into())
            }
            _ => Ok(Cell::new(cell.pos, cell.value)),
        });
        let is_damaged = cell.is_err();
        run.push(cell);
        if is_damaged {
            break;
        } else if run.len() == RUN_CELLS
            && sender.send(std::mem::replace(&mut run, Vec::with_capacity(RUN_CELLS))).is_err()
        {
            return Ok(());
        }
    }
    drop(sender.send(run));
    Ok(())
}

/// Libraries such as openpyxl store a formula without its result, which would pass for a missing value.
fn uncalculated() -> Flaw {
    Flaw::new("has a formula that has never been calculated")
        .hint("open it in a spreadsheet and save it, or have the program that wrote it write values")
}

fn choose(workbook: &mut Workbook, wanted: Option<&str>) -> Result<String, Stop> {
    let sheets: Vec<_> =
        workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned().collect();
    let hint =
        format!("set `sheet` under `source` to one of {}", quoted(sheets.iter().map(|sheet| printable(&sheet.name))));
    if let Some(wanted) = wanted {
        let found = sheets.into_iter().find(|sheet| sheet.name.trim().to_lowercase() == wanted.trim().to_lowercase());
        return Ok(found.ok_or_else(|| Flaw::new(format!("has no sheet `{wanted}`")).hint(hint))?.name);
    }
    let mut filled = Vec::new();
    for sheet in sheets.into_iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        let mut cells = workbook.worksheet_cells_reader(&sheet.name).map_err(Stop::of)?;
        let top = sheet_rows(|| decode(|| cells.next_cell())).take(header::LOOK).collect::<Result<Vec<_>, _>>()?;
        let widths = top.iter().map(|row| row.cells.iter().filter(|cell| !cell.is_empty()).count());
        filled.extend(widths.max().map(|width| (sheet.name, width)));
    }
    // Beside a table, a sheet with one cell to a row is a page of notes.
    if filled.iter().any(|(_, width)| *width > 1) {
        filled.retain(|(_, width)| *width > 1);
    }
    match filled.pop() {
        Some((only, _)) if filled.is_empty() => Ok(only),
        Some(_) => Err(Flaw::new("has several sheets with data").hint(hint).into()),
        None => Err(Flaw::new("has no visible sheet with data").hint(hint).into()),
    }
}

fn sheet_rows<'a>(
    mut next: impl FnMut() -> Result<Option<Cell<DataRef<'a>>>, Stop>,
) -> impl Iterator<Item = Result<Row, Stop>> {
    let (mut row, mut ended) = (None::<Row>, false);
    let mut advance = move || {
        if ended {
            return Ok(None);
        }
        while let Some(cell) = next()? {
            let (text, origin) = text(cell.get_value());
            let (number, column) = (u64::from(cell.get_position().0) + 1, cell.get_position().1 as usize);
            if text.is_empty() {
                continue;
            } else if column >= limits::COLUMNS {
                return Err(limits::many_columns().at(Place::Row(number)).into());
            }
            let done = row.take_if(|row| row.number != number);
            let row = row.get_or_insert_with(|| Row { number, cells: Vec::new(), origins: Vec::new() });
            if column < row.cells.len() || done.as_ref().is_some_and(|done| done.number > number) {
                return Err(io::Error::other("its cells are out of order").into());
            }
            row.cells.resize(column, String::new());
            row.origins.resize(column, Origin::Text);
            row.cells.push(text);
            row.origins.push(origin);
            if done.is_some() {
                return Ok(done);
            }
        }
        ended = true;
        Ok(row.take())
    };
    std::iter::from_fn(move || advance().transpose())
}

fn text(value: &DataRef) -> (String, Origin) {
    match value {
        DataRef::Empty => (String::new(), Origin::Text),
        DataRef::String(text) | DataRef::DurationIso(text) => (text.trim().to_owned(), Origin::Text),
        DataRef::SharedString(text) => (text.trim().to_owned(), Origin::Text),
        DataRef::Error(error) => (error.to_string(), Origin::Text),
        DataRef::Int(int) => (int.to_string(), Origin::Typed),
        // Past this size a sheet has already lost digits, so the number must not pass for an exact int.
        DataRef::Float(float) if float.abs() >= 9e15 => (format!("{float:e}"), Origin::Typed),
        DataRef::Float(float) => (float.to_string(), Origin::Typed),
        DataRef::Bool(truth) => (truth.to_string(), Origin::Typed),
        DataRef::DateTimeIso(text) => (text.clone(), Origin::Typed),
        DataRef::DateTime(time) => (time_text(time), Origin::Typed),
    }
}

fn time_text(time: &ExcelDateTime) -> String {
    let days = time.as_f64();
    if time.is_duration() || (0.0..1.0).contains(&days) {
        let (sign, seconds) = (if days < 0.0 { "-" } else { "" }, (days.abs() * 86_400.0).round() as u64);
        return format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    }
    match (1.0..3e6).contains(&days).then(|| time.as_datetime()).flatten() {
        Some(time) if time.time() == NaiveTime::MIN => time.date().to_string(),
        Some(time) => time.to_string(),
        None => days.to_string(),
    }
}

fn parse(mut sheet: impl Iterator<Item = Result<Row, Stop>>, rows: &mut Rows) -> Result<(), Stop> {
    let settings = rows.task.reader.settings;
    let top = sheet.by_ref().take(header::LOOK).collect::<Result<Vec<_>, _>>()?;
    let record = |(index, row): (usize, &Row)| Record {
        place: Place::Row(row.number),
        cells: row.cells.clone(),
        after_gap: index > 0 && top[index - 1].number + 1 < row.number,
    };
    let records: Vec<Record> = top.iter().enumerate().map(record).collect();
    let found = header::find(&records, settings);
    let names = header::names(&records, found, settings)?;
    let columns = names.iter().map(|name| name.as_ref().map_or(Ok(None), |name| rows.column(name)));
    let columns = columns.collect::<Result<Vec<_>, _>>()?;
    let (mut table, mut previous, single) =
        (Table::default(), top[found.0].number, names.iter().flatten().count() == 1);
    let mut last = None;
    for row in top.into_iter().skip(found.0 + 1).map(Ok).chain(sheet) {
        let row = row?;
        // With one column, an empty row is a missing value. No sheet has more rows than this.
        for number in (previous + 1..row.number.min(1 << 20)).take_while(|_| single) {
            table.end_row(Place::Row(number), rows)?;
        }
        previous = row.number;
        if row
            .cells
            .iter()
            .enumerate()
            .any(|(index, cell)| !cell.is_empty() && names.get(index).is_none_or(Option::is_none))
        {
            rows.flaw(header::unnamed().at(Place::Row(row.number)));
            continue;
        }
        for ((cell, origin), column) in row.cells.iter().zip(&row.origins).zip(&columns) {
            if let Some(column) = column {
                table.set(*column, cell, *origin);
            }
        }
        table.end_row(Place::Row(row.number), rows)?;
        last = Some(row);
    }
    rows.findings.totals = last.and_then(|row| Some((Place::Row(row.number), header::totals(&row.cells, &names)?)));
    table.flush(rows)
}
