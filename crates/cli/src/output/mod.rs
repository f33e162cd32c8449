//! Everything that is printed. Results go to stdout, and messages to stderr.
//!
//! Invariant: text from data or a project is printed with its control characters spelt out.

pub mod progress;
pub mod report;
pub mod rows;

use std::io::Write;

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use tidegate_core::Instant;
use tidegate_core::words::printable;

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const ODD: Style = AnsiColor::Yellow.on_default().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const FAINT: Style = Style::new().dimmed();
const HINT: Style = AnsiColor::Cyan.on_default().bold();

/// A headline, indented evidence, and next steps.
#[must_use]
pub struct Message(String);

impl Message {
    pub fn error(headline: impl AsRef<str>) -> Self {
        Self::new("error", BAD, headline.as_ref())
    }

    pub fn notice(headline: impl AsRef<str>) -> Self {
        Self::new("notice", ODD, headline.as_ref())
    }

    fn new(word: &str, style: Style, text: &str) -> Self {
        let mut lines = text.lines();
        Self(format!("{style}{word}:{style:#} {}\n", printable(lines.next().unwrap_or_default()))).lines(lines)
    }

    pub fn at(self, file: &str, line: Option<u32>) -> Self {
        self.lines([format!("--> {file}{}", line.map(|line| format!(":{line}")).unwrap_or_default())])
    }

    pub fn lines(mut self, lines: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        lines.into_iter().for_each(|line| self.0 += &format!("  {}\n", printable(line.as_ref())));
        self
    }

    pub fn hints(mut self, hints: impl IntoIterator<Item = String>) -> Self {
        hints.into_iter().for_each(|hint| self.0 += &format!("{HINT}hint:{HINT:#} {}\n", printable(&hint)));
        self
    }

    pub fn say(self) {
        let gap = if self.0.lines().count() > 1 { "\n" } else { "" };
        // If stderr is gone there is nowhere to say so, and the exit status still stands.
        write!(anstream::stderr().lock(), "{}{gap}", self.0).ok();
    }
}

/// A reader that has seen enough and closed the pipe is no error.
pub fn print(text: impl AsRef<str>) {
    writeln!(anstream::stdout().lock(), "{}", text.as_ref().trim_end_matches('\n')).ok();
}

pub fn json(value: &impl Serialize) {
    writeln!(std::io::stdout().lock(), "{}", serde_json::to_string(value).expect("results have text keys")).ok();
}

/// The result as JSON if that was asked for, and else in words.
pub fn either<T: Serialize>(as_json: bool, value: &T, words: impl FnOnce(&T) -> String) {
    if as_json { json(value) } else { print(words(value)) }
}

/// Lines up cells in columns, without borders. The first cell of each row has the row's style.
pub fn columns(rows: impl IntoIterator<Item = (Style, Vec<String>)>) -> String {
    let rows: Vec<(Style, Vec<String>)> =
        rows.into_iter().map(|(style, cells)| (style, cells.iter().map(|cell| printable(cell)).collect())).collect();
    let width = |place: usize| {
        rows.iter().filter_map(|(_, cells)| cells.get(place)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(|(_, cells)| cells.len()).max().unwrap_or(0)).map(width).collect();
    let line = |(style, cells): &(Style, Vec<String>)| {
        let cell = |(place, (cell, width)): (usize, (&String, &usize))| {
            // `format!` panics at a width above 65,535.
            let cell = cell.clone() + &" ".repeat(width - cell.chars().count());
            if place == 0 { format!("{style}{cell}{style:#}") } else { cell }
        };
        let cells: Vec<String> =
            cells.iter().zip(&widths).enumerate().filter(|(_, (_, width))| **width > 0).map(cell).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn heading(names: &[&str]) -> (Style, Vec<String>) {
    (Style::new(), names.iter().map(|name| name.to_uppercase()).collect())
}

/// The facts that there are, one to a line.
pub fn facts<const N: usize>(facts: [(&str, Option<String>); N]) -> String {
    let told = facts
        .into_iter()
        .filter_map(|(name, fact)| Some((FAINT, vec![name.to_owned(), fact.filter(|fact| !fact.is_empty())?])));
    indent(&columns(told))
}

/// Nothing, if there are no rows.
pub fn section(names: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let rows: Vec<_> = std::iter::once(heading(names)).chain(rows.map(|cells| (Style::new(), cells))).collect();
    if rows.len() > 1 { format!("\n{}", indent(&columns(rows))) } else { String::new() }
}

pub fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}\n")).collect()
}

/// To the second.
pub fn time(instant: Instant) -> String {
    instant.utc().format("%Y-%m-%dT%H:%M:%SZ").to_string()
}

pub fn bytes(count: u64) -> String {
    indicatif::DecimalBytes(count).to_string()
}
