//! Works out a delimited file's delimiter and header from its first lines.
//!
//! Invariant: the answer depends only on the file's start, so every pass finds the same one.

use super::header::{self, Record};
use super::split::{self, Dialect, Splitter, unquote};
use super::text::{self, HEAD, Text};
use crate::column::broken_quotes;
use crate::fault::{Flaw, Place, Stop};
use crate::limits;
use crate::settings::Settings;

pub struct Layout {
    pub dialect: Dialect,
    /// Of each field that a row must have.
    pub names: Vec<Option<String>>,
}

/// Reads the file up to the end of its header.
pub fn read(text: &mut Text, tabs: bool, settings: &Settings) -> Result<Layout, Stop> {
    let (newline, encoding, mut delimiter) = (text.newline, text.encoding(), settings.reading.delimiter);
    let mut skip = settings.reading.skip.unwrap_or(0);
    // Excel's way to name the delimiter.
    let first = text.head(16)?.0.split(|byte| b"\r\n".contains(byte)).next().unwrap_or_default();
    if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', named] | [b'"', b's', b'e', b'p', b'=', named, b'"'] = *first
        && (named.is_ascii_punctuation() || named == b'\t')
        && named != b'"'
    {
        delimiter = delimiter.or(Some(named));
        skip = skip.max(1);
    }
    while skip > 0 {
        let (head, last) = text.head(HEAD)?;
        let end = memchr::memchr(newline, head).map(|at| at + 1);
        let len = end.unwrap_or(head.len());
        skip = if end.is_none() && last { 0 } else { skip - usize::from(end.is_some()) };
        text.skip(len);
    }
    let candidates = delimiter.map_or(if tabs { b"\t,;|".to_vec() } else { b",;\t|".to_vec() }, |byte| vec![byte]);
    let (line, mut len) = (text.line(), HEAD);
    let mut tops = loop {
        let (head, last) = text.head(len)?;
        let used = candidates.iter().enumerate().filter(|(index, byte)| *index == 0 || head.contains(byte));
        let tops: Vec<Top> =
            used.map(|(_, &delimiter)| Top::new(head, last, line, Dialect { delimiter, newline }, settings)).collect();
        let enough = if len < 1 << 20 { header::LOOK } else { 1 };
        if last || tops.iter().any(|top| top.records.len() >= enough) {
            break tops;
        } else if len > limits::RECORD {
            return Err(limits::long_record().at(Place::Line(line)).into());
        }
        len = (len * 8).min(limits::RECORD + 1);
    };
    tops.sort_by_key(|top| std::cmp::Reverse(top.score));
    let top = &tops[0];
    let (end, place) =
        top.ends.get(top.header.0).map_or((0, Place::Line(line)), |end| (*end, top.records[top.header.0].place));
    let (head, _) = text.head(end)?;
    if head.contains(&0) || text::decoded(head, encoding).is_none() {
        return Err(text::wrong_encoding(encoding).at(place).into());
    } else if let Some(flaw) = &top.flaw {
        return Err(flaw.clone().into());
    } else if tops.get(1).is_some_and(|second| second.score == top.score && top.score.0 && !tabs) {
        return Err(Flaw::new("splits as well at one delimiter as at another")
            .at(place)
            .hint("set `delimiter` under `source`")
            .into());
    }
    let is_new = top.score.1 == 0;
    if delimiter.is_none() && is_new && header::is_spaced(&top.records[top.header.0..]) {
        return Err(header::spaced().at(place).into());
    }
    let names = header::names(&top.records, top.header, settings)?;
    let len = head.len();
    text.skip(len);
    Ok(Layout { dialect: top.dialect, names })
}

/// The top of a file as one delimiter splits it.
struct Top {
    dialect: Dialect,
    records: Vec<Record>,
    /// Of each record.
    ends: Vec<usize>,
    /// Why there is no header, or none that can be read.
    flaw: Option<Flaw>,
    header: (usize, bool),
    /// Whether it splits the header, the known names in it, how well the rows agree with it, and its width.
    score: (bool, usize, usize, usize),
}

impl Top {
    fn new(head: &[u8], last: bool, first_line: u64, dialect: Dialect, settings: &Settings) -> Self {
        let head = if last { head } else { &head[..split::last_end(head, dialect).unwrap_or(0)] };
        let (mut records, mut ends, mut broken) = (Vec::new(), Vec::new(), Vec::new());
        let (mut splitter, mut line, mut after_gap) = (Splitter::new(head, dialect), first_line, false);
        while records.len() < header::LOOK && splitter.advance(1024) {
            for bounds in splitter.each() {
                let (place, end) = (Place::Line(line), head.len().min(bounds[bounds.len() - 1] as usize));
                line += text::lines(&head[bounds[0] as usize..end], dialect.newline);
                let cells = cells(head, &bounds[..bounds.len().min(limits::COLUMNS + 2)], dialect);
                if cells.iter().all(String::is_empty) {
                    after_gap = true;
                } else if records.len() < header::LOOK {
                    records.push(Record { place, cells, after_gap: std::mem::take(&mut after_gap) });
                    ends.push(end);
                    broken.push(split::fields(head, bounds).any(|field| unquote(field, dialect).is_none()));
                }
            }
        }
        let header = header::find(&records, settings);
        let flaw = match records.get(header.0) {
            Some(names) => broken[header.0].then(|| broken_quotes().at(names.place)),
            None => splitter.unclosed().map(|_| unclosed().at(Place::Line(line))),
        };
        let score = records.get(header.0).map_or((false, 0, 0, 0), |names| {
            let (width, below) = (names.width(), &records[header.0 + 1..]);
            let agreeing = below.iter().filter(|record| {
                (record.width()..=record.cells.len()).contains(&width) || record.cells.len() == names.cells.len()
            });
            // Coarse, so that one ragged row does not choose the delimiter.
            let quarters = (agreeing.count() + 1) * 4;
            if names.cells.len() > 1 {
                (quarters > below.len() + 1, names.known(settings), quarters.div_ceil(records.len()), names.cells.len())
            } else {
                (false, names.known(settings), 0, 0)
            }
        });
        Self { dialect, records, ends, flaw, header, score }
    }
}

pub fn cells(bytes: &[u8], bounds: &[u32], dialect: Dialect) -> Vec<String> {
    let text = |field| String::from_utf8_lossy(&unquote(field, dialect).unwrap_or(field.into())).trim().to_owned();
    split::fields(bytes, bounds).map(text).collect()
}

pub fn unclosed() -> Flaw {
    Flaw::new("has a quote that is never closed").hint("it may be cut off")
}
