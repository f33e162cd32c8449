//! Reads delimited text: one thread cuts it into stretches of whole records, and any thread parses them.
//!
//! Invariant: a record is a row only if it has a field for every heading and no value beyond them.

use std::borrow::Cow;

use super::header;
use super::layout::{self, Layout, cells, unclosed};
use super::split::{self, Dialect, Splitter, unquote};
use super::text::{self, Stretch, Text};
use crate::cells::{Cells, Origin};
use crate::column::broken_quotes;
use crate::fault::{Flaw, Place, Stop};
use crate::pass::Task;
use crate::rows::Rows;

/// Bytes that are split at a time.
const WINDOW: usize = 24 << 10;

pub fn read(mut text: Text, tabs: bool, task: &Task) -> Result<(), Stop> {
    let layout = &layout::read(&mut text, tabs, task.reader.settings)?;
    task.run(0, |rows| {
        rows.findings.evidence.delimiter = (layout.names.len() > 1).then_some(layout.dialect.delimiter);
        layout.names.iter().flatten().try_for_each(|name| rows.column(name).map(drop)).map_err(Stop::from)
    });
    let cut = |bytes: &[u8], last: bool| {
        let end = (!last).then(|| split::last_end(bytes, layout.dialect))??;
        // Empty lines are kept for the next stretch, since those that end a file are not missing values.
        let filled = bytes[..end].trim_ascii_end().len();
        Some(
            memchr::memchr(layout.dialect.newline, &bytes[filled..end])
                .filter(|_| filled > 0)
                .map_or(end, |at| filled + at + 1),
        )
    };
    rayon::in_place_scope(|scope| {
        while let Some(stretch) = text.next(cut)? {
            task.share(scope, stretch.offset, move |rows| parse(&stretch, layout, rows))?;
        }
        Ok(())
    })
}

fn parse(stretch: &Stretch, layout: &Layout, rows: &mut Rows) -> Result<(), Stop> {
    let (dialect, width) = (layout.dialect, layout.names.len());
    let filled = stretch.trim_ascii_end().len();
    let bytes = match memchr::memchr(dialect.newline, &stretch[filled..]) {
        Some(at) if stretch.last => &stretch[..if filled == 0 { 0 } else { filled + at + 1 }],
        _ => stretch,
    };
    let (mut fields, mut unread) = (Vec::new(), Vec::new());
    for (field, name) in layout.names.iter().enumerate() {
        match name.as_ref().map(|name| rows.column(name)).transpose()?.flatten() {
            Some(_) => fields.push(field),
            None => unread.push((field, name.is_some())),
        }
    }
    let mut checker = Checker {
        bytes,
        layout,
        stretch,
        unread,
        valid: text::decoded(bytes, stretch.encoding).is_some(),
        counted: (0, stretch.line),
    };
    let careful = !checker.valid || !checker.unread.is_empty();
    let (mut splitter, mut firsts, mut last) = (Splitter::new(bytes, dialect), Vec::new(), Vec::new());
    while splitter.advance(WINDOW.max(width * 256)) {
        firsts.clear();
        let room = rows.task.reader.room();
        for pair in splitter.records.windows(2) {
            if firsts.len() == room {
                break;
            }
            let (first, next) = (pair[0] as usize, pair[1] as usize);
            let is_value = |byte: &u8| *byte > b'"' && *byte != dialect.delimiter;
            let sound = match &bytes[splitter.starts[first] as usize..] {
                [b'"', byte, ..] | [byte, ..] => !careful && next - first == width && is_value(byte),
                [] => false,
            };
            if sound || checker.is_row(&splitter.starts[first..=next], rows) {
                firsts.push(pair[0]);
            }
        }
        let Some(&final_row) = firsts.last() else { continue };
        last.clear();
        last.extend_from_slice(&splitter.starts[final_row as usize..][..=width]);
        let (from, to) = (splitter.starts[0] as usize, last[width] as usize);
        let expected = bytes.len().saturating_sub(to) * firsts.len() / (to - from) * 17 / 16;
        for firsts in firsts.chunks(rows.batch_rows()) {
            let column = |index: usize| Fields {
                bytes,
                starts: &splitter.starts[fields[index]..],
                firsts,
                dialect,
                ends_line: fields[index] + 1 == width,
                line: stretch.line,
            };
            rows.extend(firsts.len(), expected, column)?;
        }
    }
    if let Some(start) = splitter.unclosed() {
        rows.flaw(unclosed().at(checker.place(start)));
    }
    if let Some(name) = header::totals(&cells(bytes, &last, dialect), &layout.names) {
        rows.findings.totals =
            Some((Place::Line(stretch.line + text::lines(&bytes[..last[0] as usize], dialect.newline)), name));
    }
    Ok(())
}

/// Judges the records that are not plainly rows.
struct Checker<'a> {
    bytes: &'a [u8],
    layout: &'a Layout,
    stretch: &'a Stretch<'a>,
    /// The fields that no column takes, and whether each has a heading.
    unread: Vec<(usize, bool)>,
    /// The whole stretch is in its encoding.
    valid: bool,
    /// An offset and its line, so that no line is counted twice.
    counted: (usize, u64),
}

impl Checker<'_> {
    fn is_row(&mut self, bounds: &[u32], rows: &mut Rows) -> bool {
        let (bytes, dialect, width) = (self.bytes, self.layout.dialect, self.layout.names.len());
        let (start, end) = (bounds[0] as usize, bounds[bounds.len() - 1] as usize - 1);
        let field = |index: usize| unquote(&bytes[bounds[index] as usize..bounds[index + 1] as usize - 1], dialect);
        let is_empty = |index: usize| field(index).is_some_and(|text| text.trim_ascii().is_empty());
        let count = bounds.len() - 1;
        let flaw = if (0..count).all(is_empty) {
            // With one column, nothing else can stand for a missing value.
            return width == 1;
        } else if !self.valid && text::decoded(&bytes[start..end], self.stretch.encoding).is_none() {
            text::wrong_encoding(self.stretch.encoding)
        } else if count < width && end == bytes.len() {
            Flaw::new("ends in the middle of a row").hint("it may be cut off, or still being written")
        } else if count < width {
            Flaw::new(format!("has a row with fewer fields than the header's {width}"))
                .hint("a missing value still needs its delimiter; `skip` and `delimiter` under `source` say where the header is and how it splits")
        } else if !(width..count).all(is_empty) {
            Flaw::new(format!("has a row with more fields than the header's {width}"))
                .hint("a value that holds the delimiter needs quotes; `skip` and `delimiter` under `source` say where the header is and how it splits")
        } else {
            match self
                .unread
                .iter()
                .find(|(index, named)| if *named { field(*index).is_none() } else { !is_empty(*index) })
            {
                Some((_, true)) => broken_quotes(),
                Some((_, false)) => header::unnamed(),
                None => return true,
            }
        };
        rows.flaw(flaw.at(self.place(start)));
        false
    }

    fn place(&mut self, offset: usize) -> Place {
        let (from, line) = self.counted;
        self.counted = (offset, line + text::lines(&self.bytes[from..offset], self.layout.dialect.newline));
        Place::Line(self.counted.1)
    }
}

/// One column of some records.
#[derive(Clone, Copy)]
struct Fields<'a> {
    bytes: &'a [u8],
    /// Shifted by the column's number, so that a record's first index finds this column's field.
    starts: &'a [u32],
    firsts: &'a [u32],
    dialect: Dialect,
    /// It is the last column, whose fields may end in a carriage return.
    ends_line: bool,
    /// Of the first byte.
    line: u64,
}

impl Cells for Fields<'_> {
    #[inline(always)]
    fn len(&self) -> usize {
        self.firsts.len()
    }

    #[inline(always)]
    fn raw(&self, row: usize) -> (&[u8], usize) {
        let first = self.firsts[row] as usize;
        let (next, start) = (self.starts[first + 1], self.starts[first]);
        let (tail, len) = (&self.bytes[start as usize..], (next - start - 1) as usize);
        (tail, if self.ends_line { len - usize::from(tail.get(len.wrapping_sub(1)) == Some(&b'\r')) } else { len })
    }

    #[inline(always)]
    fn within_quotes<'a>(&self, tail: &'a [u8], len: usize) -> Option<(&'a [u8], usize)> {
        (tail.first() == Some(&b'"') && len >= 2 && tail[len - 1] == b'"').then(|| (&tail[1..], len - 2))
    }

    #[inline]
    fn text(&self, row: usize) -> Option<Cow<'_, [u8]>> {
        let (tail, len) = self.raw(row);
        unquote(&tail[..len], self.dialect)
    }

    #[inline(always)]
    fn origin(&self, _: usize) -> Origin {
        Origin::Text
    }

    fn place(&self, row: usize) -> Option<Place> {
        let start = self.starts[self.firsts[row] as usize] as usize;
        Some(Place::Line(self.line + text::lines(&self.bytes[..start], self.dialect.newline)))
    }
}
