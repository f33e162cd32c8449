//! Tells a table's header from a title above it, and its last row from a row of totals.
//!
//! Invariant: lines are passed over only where they cannot be the header of the rows below. In doubt, `skip` decides.

use std::collections::HashMap;

use crate::fault::{Flaw, Place};
use crate::limits;
use crate::rows::same_name;
use crate::settings::Settings;
use crate::value::Value;
use crate::value::seen::null_word;

/// How many records that are not empty are looked at.
pub const LOOK: usize = 40;
const SKIP: &str = "set `skip` under `source` to the number of lines above the header";

/// A record near the top of a file that is not empty.
pub struct Record {
    pub place: Place,
    pub cells: Vec<String>,
    pub after_gap: bool,
}

impl Record {
    fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str).filter(|cell| !cell.is_empty())
    }

    fn indent(&self) -> usize {
        self.cells.iter().take_while(|cell| cell.is_empty()).count()
    }

    /// Up to its last cell that is not empty.
    pub fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    pub fn known(&self, settings: &Settings) -> usize {
        self.filled().filter(|cell| settings.knows(&settings.name_for(cell, 0))).count()
    }
}

fn is_value(cell: &str) -> bool {
    !matches!(Value::of(cell, None), Value::Text) || null_word(cell.as_bytes()) != 0
}

/// Which record is the header, and whether it is only a guess.
pub fn find(records: &[Record], settings: &Settings) -> (usize, bool) {
    let Some(first) = records.first().filter(|_| settings.reading.skip.is_none()) else { return (0, false) };
    let (mut widest, mut known) = (first.filled().count(), first.known(settings));
    let mut guess = None;
    for (index, record) in records.iter().enumerate().skip(1) {
        let (filled, below) = (record.filled().count(), records.get(index + 1));
        let names = !record.filled().any(|cell| is_value(cell) || cell.contains('"'));
        if names && filled >= widest && below.is_none_or(|below| below.width() <= record.cells.len()) {
            let over_values = below.is_some_and(|below| below.filled().any(is_value));
            let under_title = widest == 1 && first.indent() <= record.indent() && over_values;
            let familiar =
                record.known(settings) > known && (record.after_gap || filled > widest && record.known(settings) > 1);
            if familiar
                || filled > widest
                    && (record.after_gap && (over_values || filled > widest + 1 || widest == 1) || under_title)
            {
                return (index, false);
            }
            if record.after_gap
                && index == 1
                && over_values
                && known == 0
                && below.is_some_and(|below| !below.after_gap)
            {
                guess = Some(index);
            }
        }
        widest = widest.max(filled);
        known = known.max(record.known(settings));
    }
    (guess.unwrap_or(0), guess.is_some())
}

/// The name of each column, from the header that [`find`] chose. A column without one must stay empty.
pub fn names(
    records: &[Record],
    (index, guessed): (usize, bool),
    settings: &Settings,
) -> Result<Vec<Option<String>>, Flaw> {
    let Some(header) = records.get(index) else {
        return Err(match settings.reading.skip {
            Some(1..) => Flaw::new("has nothing below the lines that `skip` passes over").hint(SKIP),
            _ => Flaw::new("is empty, without even a header").hint("an export may have failed"),
        });
    };
    if guessed {
        return Err(Flaw::new("has two lines that could be its header").at(header.place).hint(SKIP));
    } else if header.width() > limits::COLUMNS {
        return Err(limits::many_columns().at(header.place));
    }
    let is_data = |cell: &str| {
        matches!(Value::of(cell, None), Value::Number { .. } | Value::Time { .. })
            && cell.contains(|letter: char| letter.is_ascii_digit())
    };
    if settings.reading.skip.is_none()
        && header.known(settings) == 0
        && header.cells.first().is_some_and(|cell| is_data(cell))
    {
        let hint = "add a line of column names, or set `skip: 0` under `source` if these are the names";
        return Err(Flaw::new("starts with values where its header should be").at(header.place).hint(hint));
    }
    // pandas and R give the column of row labels no heading.
    let labelled = records[index + 1..].iter().any(|record| record.indent() == 0) || settings.knows("column_1");
    let (mut names, mut taken) = (Vec::new(), HashMap::new());
    for (column, cell) in header.cells[..header.width()].iter().enumerate() {
        let name = (!cell.is_empty() || column == 0 && labelled).then(|| settings.name_for(cell, column));
        if let Some((earlier, name)) = name.as_ref().and_then(|name| Some((taken.insert(name.clone(), column)?, name)))
        {
            return Err(same_name(earlier, column, name).at(header.place));
        }
        names.push(name);
    }
    Ok(names)
}

/// Whether records of one cell each are a table with spaces between its columns. Names and addresses have spaces too,
/// so every row must have a word for each heading, and numbers or dates that stand apart.
pub fn is_spaced(records: &[Record]) -> bool {
    let [header, rows @ ..] = records else { return false };
    let width = header.filled().flat_map(str::split_whitespace).count();
    let is_row = |row: &Record| {
        let [cell] = row.cells.as_slice() else { return false };
        let values = cell.split_whitespace().filter(|word| is_value(word)).count();
        cell.split_whitespace().count() == width && !is_value(cell) && values > usize::from(!cell.contains("  "))
    };
    header.cells.len() == 1 && width > 1 && !rows.is_empty() && rows.iter().all(is_row)
}

pub fn spaced() -> Flaw {
    Flaw::new("has spaces between its columns").hint(
        "save it as CSV, or set `delimiter` under `source`: \" \" if it is always one space, or \",\" to keep lines whole",
    )
}

pub fn unnamed() -> Flaw {
    Flaw::new("has a value in a column without a heading").hint(format!("give the column a heading, or {SKIP}"))
}

/// The column of the label, if the cells are a word for "total" and then only numbers.
pub fn totals(cells: &[String], names: &[Option<String>]) -> Option<String> {
    const WORDS: [&str; 10] =
        ["total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt", "gesamtsumme", "totale", "totaal"];
    let mut filled = cells.iter().zip(names).filter(|(cell, _)| !cell.is_empty()).peekable();
    let (label, name) = filled.next()?;
    let is_totals = WORDS.contains(&label.trim_end_matches(':').to_lowercase().as_str())
        && filled.peek().is_some()
        && filled.all(|(cell, _)| matches!(Value::of(cell, None), Value::Number { .. }));
    name.clone().filter(|_| is_totals)
}
