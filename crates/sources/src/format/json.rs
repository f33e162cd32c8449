//! Reads JSON: a list of objects, or one object after another. Each is a row.
//!
//! Invariant: a number goes to its column as it was written, so none is rounded on the way.

use std::borrow::Cow;
use std::cell::Cell;
use std::collections::HashMap;
use std::fmt;
use std::io::{self, BufReader, Read};

use encoding_rs::Encoding;
use serde::Deserialize;
use serde::de::{self, Deserializer as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, error::Category};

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
        (head, _) if head.trim_ascii().starts_with(b"[") => read_values(text, true, task),
        _ if lines => read_lines(text, task),
        _ => read_values(text, false, task),
    }
}

fn read_lines(mut text: Text, task: &Task) -> Result<(), Stop> {
    let newline = text.newline;
    rayon::in_place_scope(|scope| {
        while let Some(stretch) = text.next(|bytes| Some(memchr::memrchr(newline, bytes)? + 1))? {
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
fn read_values(text: Text, listed: bool, task: &Task) -> Result<(), Stop> {
    let (encoding, allowance) = (text.encoding(), Cell::new(limits::RECORD));
    let mut json =
        Deserializer::from_reader(BufReader::with_capacity(64 << 10, Metered(text.into_reader(), &allowance)));
    rayon::in_place_scope(|scope| {
        let (mut bytes, mut ends, mut position, mut stopped) = (Vec::new(), Vec::new(), 0, None);
        let mut share = |bytes: Vec<u8>, ends: Vec<usize>| {
            let first = position;
            position += ends.len() as u64;
            task.share(scope, first, move |rows| {
                let objects = std::iter::once(&0).chain(&ends).zip(&ends).map(|(start, end)| &bytes[*start..*end]);
                parse((first + 1..).map(Place::Row).zip(objects), encoding, rows)
            })
        };
        let mut each = Each(|value: Box<RawValue>| {
            allowance.set(limits::RECORD);
            bytes.extend_from_slice(value.get().as_bytes());
            ends.push(bytes.len());
            if bytes.len() >= task.reader.stretch {
                let shared = share(std::mem::take(&mut bytes), std::mem::take(&mut ends));
                stopped = (shared.is_err() || task.reader.is_sample()).then_some(shared);
            }
            stopped.is_none()
        });
        let read = match listed {
            true => json.deserialize_seq(&mut each).and_then(|()| json.end()),
            false => json.into_iter().try_for_each(|value| each.give(value?)),
        };
        if let Some(outcome) = stopped {
            return outcome;
        }
        share(bytes, ends)?;
        read.map_err(|error| match error.classify() {
            Category::Io if allowance.get() == 0 => {
                Flaw { fault: limits::long_record().fault, place: Some(Place::Row(position + 1)) }
                    .hint("a table is a list of objects, or one object a line")
                    .into()
            }
            Category::Io => io::Error::from(error).into(),
            _ => invalid(&error, encoding).at(Place::Line(error.line() as u64)).into(),
        })
    })
}

/// Fails when the allowance of bytes has run out.
struct Metered<'a, R>(R, &'a Cell<usize>);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.set(self.1.get().saturating_sub(count));
        if self.1.get() == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(count) }
    }
}

/// Gives each value of a list to a function, until that returns false.
struct Each<F>(F);

impl<F: FnMut(Box<RawValue>) -> bool> Each<F> {
    fn give<E: de::Error>(&mut self, value: Box<RawValue>) -> Result<(), E> {
        if self.0(value) { Ok(()) } else { Err(E::custom("stopped")) }
    }
}

impl<'de, F: FnMut(Box<RawValue>) -> bool> Visitor<'de> for &mut Each<F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(value) = list.next_element()? {
            self.give(value)?;
        }
        Ok(())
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

fn invalid(error: &serde_json::Error, encoding: &'static Encoding) -> Flaw {
    let message = error.to_string();
    match message.split(" at line ").next().unwrap_or_default() {
        "invalid unicode code point" => text::wrong_encoding(encoding),
        _ if error.is_eof() => {
            Flaw::new("ends in the middle of a JSON value").hint("it may be cut off, or still being written")
        }
        reason => Flaw::new(format!("is not valid JSON: {reason}"))
            .hint("JSON has no comments, no NaN and no comma after a last item"),
    }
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
    for (place, object) in objects {
        let mut add = |rows: &mut Rows| {
            let object = text::decoded(object, encoding).ok_or_else(|| text::wrong_encoding(encoding))?;
            let mut json = Deserializer::from_str(object);
            if !object.starts_with('{') {
                <&RawValue>::deserialize(&mut json).map_err(|error| invalid(&error, encoding))?;
                return Err(Flaw::new("has a row that is not a JSON object")
                    .hint("a table is a list of objects, or one object a line"));
            }
            members.clear();
            json.deserialize_map(Members(&mut members))
                .and_then(|()| json.end())
                .map_err(|error| invalid(&error, encoding))?;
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
                let Some(column) = usual[index].1 else { continue };
                let (text, origin) = cell(value.get()).map_err(|error| invalid(&error, encoding))?;
                if !table.set(column, &text, origin) {
                    return Err(Flaw::new("has an object with two keys for one column")
                        .value(&usual[index].0)
                        .hint("names are compared without case or punctuation"));
                }
            }
            Ok(())
        };
        match add(rows) {
            Ok(()) => table.end_row(place, rows)?,
            Err(flaw) => {
                table.drop_row();
                rows.flaw(flaw.at(place));
            }
        }
    }
    table.flush(rows)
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
