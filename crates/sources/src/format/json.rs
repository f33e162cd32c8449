//! Reads JSON: a list of objects, or one object after another. Each is a row.
//!
//! Invariant: a number goes to its column as it was written, so none is rounded on the way.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use encoding_rs::Encoding;
use serde::Deserialize;
use serde::de::{Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::Deserializer;
use serde_json::value::RawValue;
use wide::u8x16;

use super::table::Table;
use super::text::{self, HEAD, Text};
use crate::cells::Origin;
use crate::fault::{Flaw, Place, Stop};
use crate::limits;
use crate::pass::Task;
use crate::rows::Rows;

pub fn read(mut text: Text, lines: bool, task: &Task) -> Result<(), Stop> {
    task.run(0, |rows| {
        rows.findings.headless = true;
        Ok(())
    });
    match text.head(HEAD)? {
        (head, true) if !lines && head.trim_ascii().is_empty() => {
            Err(Flaw::new("is empty").hint("an export may have failed").into())
        }
        (head, _) if head.trim_ascii().starts_with(b"[") => read_values(text, Expected::List, task),
        _ if lines => read_lines(text, task),
        _ => read_values(text, Expected::Any, task),
    }
}

fn read_lines(mut text: Text, task: &Task) -> Result<(), Stop> {
    let newline = text.newline;
    rayon::in_place_scope(|scope| {
        while let Some(stretch) = text.next(|bytes, _| Some(memchr::memrchr(newline, bytes)? + 1))? {
            task.share(scope, stretch.offset, move |rows| {
                let mut start = 0;
                let lines = memchr::memchr_iter(newline, &stretch).chain([stretch.len()]);
                let lines = lines.map(|end| stretch[std::mem::replace(&mut start, end + 1)..end].trim_ascii());
                let objects = (stretch.line..).map(Place::Line).zip(lines).filter(|(_, line)| !line.is_empty());
                parse(objects, stretch.encoding, rows)
            })?;
        }
        Ok(())
    })
}

/// One thread finds where each object ends, and any thread reads them.
fn read_values(mut text: Text, mut expected: Expected, task: &Task) -> Result<(), Stop> {
    let (newline, mut position) = (text.newline, 0);
    rayon::in_place_scope(|scope| {
        loop {
            let mut scan = Scan::default();
            let cut = |bytes: &[u8], last| {
                scan = Scan::new(bytes, last, expected);
                Some(scan.end).filter(|end| *end > 0 || scan.flaw.is_some())
            };
            let Some(stretch) = text.next(cut)? else { return Ok(()) };
            let flaw = scan.flaw.map(|(flaw, down)| {
                flaw.at(Place::Line(stretch.line + text::lines(&stretch[..scan.end], newline) + down))
            });
            let first = position;
            (expected, position) = (scan.expected, position + scan.values.len() as u64);
            task.share(scope, first, move |rows| {
                let objects = scan.values.into_iter().map(|range| &stretch[range]);
                parse((first + 1..).map(Place::Row).zip(objects), stretch.encoding, rows)
            })?;
            flaw.map_or(Ok(()), Err)?;
        }
    })
}

/// What may come next, outside any row.
#[derive(Clone, Copy, Default, PartialEq)]
enum Expected {
    /// There is no list around the rows.
    #[default]
    Any,
    List,
    First,
    Comma,
    Item,
    Nothing,
}

/// The whole values at the start of some bytes.
#[derive(Default)]
struct Scan {
    values: Vec<Range<usize>>,
    end: usize,
    expected: Expected,
    /// With how many lines below `end` it is.
    flaw: Option<(Flaw, u64)>,
}

impl Scan {
    fn new(bytes: &[u8], last: bool, expected: Expected) -> Self {
        // A number that is cut in two would look wrong rather than unfinished.
        let bytes = if last { bytes } else { &bytes[..memchr::memrchr(b'}', bytes).map_or(0, |at| at + 1)] };
        let mut scan = Self { expected, ..Self::default() };
        scan.flaw = scan.run(bytes, last).err();
        scan
    }

    fn run(&mut self, bytes: &[u8], last: bool) -> Result<(), (Flaw, u64)> {
        loop {
            let rest = bytes[self.end..].trim_ascii_start();
            self.end = bytes.len() - rest.len();
            let (len, expected) = match (self.expected, rest.first()) {
                (state, None) if !last || matches!(state, Expected::Any | Expected::Nothing) => return Ok(()),
                (_, None) => return Err((cut_off(), 0)),
                (Expected::List, _) => (1, Expected::First),
                (Expected::First | Expected::Comma, Some(b']')) => (1, Expected::Nothing),
                (Expected::Comma, Some(b',')) => (1, Expected::Item),
                (Expected::Comma, _) => return Err((not_json("expected `,` or `]`"), 0)),
                (Expected::Item, Some(b']')) => return Err((not_json("trailing comma"), 0)),
                (Expected::Nothing, _) => return Err((not_json("trailing characters"), 0)),
                (state, _) => {
                    let mut values = Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
                    match values.next() {
                        Some(Err(error)) if error.is_eof() && !last => return Ok(()),
                        Some(Err(error)) => return Err((invalid(&error), error.line().saturating_sub(1) as u64)),
                        _ => self.values.push(self.end..self.end + values.byte_offset()),
                    }
                    (values.byte_offset(), if state == Expected::Any { state } else { Expected::Comma })
                }
            };
            (self.end, self.expected) = (self.end + len, expected);
        }
    }
}

#[derive(Deserialize)]
struct Str<'a>(#[serde(borrow)] Cow<'a, str>);

/// Collects an object's keys and unparsed values.
struct Members<'a, 'de>(&'a mut Vec<(Str<'de>, &'de RawValue)>);

impl<'de> Visitor<'de> for Members<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some(member) = object.next_entry()? {
            self.0.push(member);
        }
        Ok(())
    }
}

fn invalid(error: &serde_json::Error) -> Flaw {
    if error.is_eof() { cut_off() } else { not_json(error.to_string().split(" at line ").next().unwrap_or_default()) }
}

fn not_json(reason: &str) -> Flaw {
    Flaw::new(format!("is not valid JSON: {reason}"))
        .hint("JSON has no comments, no NaN and no comma after a last item")
}

fn cut_off() -> Flaw {
    Flaw::new("ends in the middle of a JSON value").hint("it may be cut off, or still being written")
}

fn parse<'a>(
    objects: impl Iterator<Item = (Place, &'a [u8])>,
    encoding: &'static Encoding,
    rows: &mut Rows,
) -> Result<(), Stop> {
    let (mut table, mut members) = (Table::default(), Vec::new());
    let mut columns: HashMap<Cow<str>, Option<usize>> = HashMap::new();
    // Most objects have the keys of the one before, in the same order.
    let mut usual: Vec<(Cow<str>, Option<usize>)> = Vec::new();
    let mut form = Form::default();
    for (place, object) in objects {
        let mut add = |rows: &mut Rows| {
            let object = text::decoded(object, encoding).ok_or_else(|| text::wrong_encoding(encoding))?;
            if form.fill(object, &mut table).is_some() {
                return Ok(());
            }
            table.drop_row();
            form = Form::default();
            let (mut json, mut leads, mut end) = (Deserializer::from_str(object), Vec::new(), 0);
            if !object.starts_with('{') {
                <&RawValue>::deserialize(&mut json).map_err(|error| invalid(&error))?;
                return Err(Flaw::new("has a row that is not a JSON object")
                    .hint("a table is a list of objects, or one object a line"));
            }
            members.clear();
            json.deserialize_map(Members(&mut members)).and_then(|()| json.end()).map_err(|error| invalid(&error))?;
            for (index, (Str(key), value)) in members.drain(..).enumerate() {
                if usual.get(index).is_none_or(|(usual, _)| *usual != key) {
                    let column = match columns.get(&key) {
                        Some(column) => *column,
                        None => rows.column(&rows.task.reader.settings.name_for(&key, 0))?,
                    };
                    columns.insert(key.clone(), column);
                    usual.truncate(index);
                    usual.push((key, column));
                }
                let start = value.get().as_ptr().addr() - object.as_ptr().addr();
                leads.push((&object[std::mem::replace(&mut end, start + value.get().len())..start], usual[index].1));
                let Some(column) = usual[index].1 else { continue };
                let (text, origin) = cell(value.get()).map_err(|error| invalid(&error))?;
                if !table.set(column, &text, origin) {
                    return Err(Flaw::new("has an object with two keys for one column")
                        .value(&usual[index].0)
                        .hint("names are compared without case or punctuation"));
                }
            }
            form = Form { leads, end: Some(&object[end..]) };
            Ok(())
        };
        match add(rows) {
            Ok(()) => table.end_row(place, rows)?,
            // Every further row would cost a cell in each of the columns.
            Err(flaw) if columns.len() >= limits::COLUMNS => return Err(flaw.at(place).into()),
            Err(flaw) => {
                table.drop_row();
                rows.flaw(flaw.at(place));
            }
        }
    }
    table.flush(rows)
}

/// All of the last object that the library read, but for its values. Most objects differ from it in nothing else, and
/// have values so plain that finding their ends is all the parsing that they need.
#[derive(Default)]
struct Form<'a> {
    /// What comes before each value, and the value's column.
    leads: Vec<(&'a str, Option<usize>)>,
    end: Option<&'a str>,
}

impl Form<'_> {
    /// None if the object is not such a one, and then some of its cells may have been set.
    fn fill(&self, mut rest: &str, table: &mut Table) -> Option<()> {
        for (lead, column) in &self.leads {
            let (text, origin);
            (text, origin, rest) = plain_value(rest.strip_prefix(lead)?)?;
            if let Some(column) = column {
                table.set(*column, text, origin);
            }
        }
        (Some(rest) == self.end).then_some(())
    }
}

/// A string without escapes, a number without an exponent, or a word; and what follows it.
fn plain_value(json: &str) -> Option<(&str, Origin, &str)> {
    let bytes = json.as_bytes();
    let digits = |from: usize| from + bytes[from..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let word = |word: &str| json.starts_with(word).then_some(word.len());
    let end = match *bytes.first()? {
        b'"' => {
            let end = 1 + plain_length(&bytes[1..]);
            return Some((&json[1..end], Origin::Text, json[end..].strip_prefix('"')?));
        }
        b'n' => return Some(("", Origin::Text, json.strip_prefix("null")?)),
        b't' => word("true")?,
        b'f' => word("false")?,
        first => {
            let start = usize::from(first == b'-');
            let whole = if bytes.get(start) == Some(&b'0') {
                start + 1
            } else {
                Some(digits(start)).filter(|end| *end > start)?
            };
            if bytes.get(whole) == Some(&b'.') {
                Some(digits(whole + 1)).filter(|end| *end > whole + 1)?
            } else {
                whole
            }
        }
    };
    Some((&json[..end], Origin::Typed, &json[end..]))
}

/// How many bytes come before the first quote, backslash or control character.
fn plain_length(bytes: &[u8]) -> usize {
    let (blocks, rest) = bytes.as_chunks::<16>();
    for (place, block) in blocks.iter().enumerate() {
        let (block, like) = (u8x16::from_array(*block), u8x16::splat);
        let stops = block.simd_eq(like(b'"')) | block.simd_eq(like(b'\\')) | block.min(like(0x1f)).simd_eq(block);
        if let stops @ 1.. = stops.to_bitmask() {
            return 16 * place + stops.trailing_zeros() as usize;
        }
    }
    16 * blocks.len() + rest.iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..0x20)).count()
}

fn cell(json: &str) -> serde_json::Result<(Cow<'_, str>, Origin)> {
    Ok(match json.as_bytes() {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => (json[1..json.len() - 1].into(), Origin::Text),
        [b'"', ..] => (serde_json::from_str::<String>(json)?.into(), Origin::Text),
        [b'[' | b'{', ..] => (json.into(), Origin::Nested),
        b"null" => ("".into(), Origin::Text),
        _ => (json.into(), Origin::Typed),
    })
}
