//! A text file as UTF-8, cut into stretches of whole records.

use std::io::{self, Cursor, Read};
use std::ops::Deref;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::fault::{Flaw, Place, Stop};
use crate::limits;
use crate::pass::Task;

/// Bytes in a first look at a file.
pub const HEAD: usize = 16 << 10;

pub struct Text<'a> {
    source: Box<dyn Read + 'a>,
    task: &'a Task<'a>,
    /// Read, but not yet in a stretch.
    held: Vec<u8>,
    ended: bool,
    /// No more stretches are wanted.
    done: bool,
    stretch: usize,
    offset: u64,
    line: u64,
    encoding: &'static Encoding,
    /// A line feed, unless lines end in a carriage return alone.
    pub newline: u8,
}

pub struct Stretch<'a> {
    buffer: Vec<u8>,
    len: usize,
    task: &'a Task<'a>,
    pub offset: u64,
    /// The number of its first line.
    pub line: u64,
    pub last: bool,
    pub encoding: &'static Encoding,
}

impl<'a> Text<'a> {
    /// `size` is a guess at the bytes to come.
    pub fn new(bytes: &'a mut dyn Read, size: u64, task: &'a Task<'a>) -> Result<Self, Stop> {
        let mut start = Vec::new();
        bytes.take(3).read_to_end(&mut start)?;
        let (encoding, mark) = Encoding::for_bom(&start).unwrap_or((task.reader.settings.encoding, 0));
        // UTF-8 passes through as it is, so that a bad byte is found and not replaced.
        let source = DecodeReaderBytesBuilder::new()
            .encoding(Some(encoding).filter(|encoding| *encoding != UTF_8))
            .bom_sniffing(false)
            .build(Cursor::new(start.split_off(mark)).chain(bytes));
        // Stretches of one size, with a little to spare, leave no scrap at the end.
        let most = task.reader.stretch as u64;
        let even = size / size.div_ceil(most).max(1) + (16 << 10);
        let stretch = if task.reader.is_sample() { even.min(most) } else { even } as usize;
        let mut text = Self {
            source: Box::new(source),
            task,
            held: Vec::new(),
            ended: false,
            done: false,
            stretch,
            offset: 0,
            line: 1,
            encoding,
            newline: b'\n',
        };
        let (head, _) = text.head(HEAD)?;
        if head
            .iter()
            .skip_while(|byte| !b"\r\n".contains(byte))
            .find(|byte| **byte != b'\r')
            .is_some_and(|byte| *byte != b'\n')
        {
            text.newline = b'\r';
        }
        Ok(text)
    }

    /// The next `len` bytes, and whether they are the last.
    pub fn head(&mut self, len: usize) -> io::Result<(&[u8], bool)> {
        if let Some(more) = len.checked_sub(self.held.len()).filter(|_| !self.ended) {
            self.ended = self.source.by_ref().take(more as u64).read_to_end(&mut self.held)? < more;
        }
        Ok((&self.held[..len.min(self.held.len())], self.ended && len >= self.held.len()))
    }

    /// Passes over bytes that [`Text::head`] has shown.
    pub fn skip(&mut self, len: usize) {
        self.line += lines(&self.held[..len], self.newline);
        self.offset += len as u64;
        self.held.drain(..len);
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn encoding(&self) -> &'static Encoding {
        self.encoding
    }

    /// `cut` says where the last whole record of some bytes ends, and is told if they are the last, which are all taken.
    pub fn next(&mut self, mut cut: impl FnMut(&[u8], bool) -> Option<usize>) -> Result<Option<Stretch<'a>>, Stop> {
        if self.done {
            return Ok(None);
        }
        let mut buffer = self.task.reader.buffers.lock().pop().unwrap_or_default();
        let (mut len, mut wanted) = (self.held.len(), self.stretch.max(self.held.len()));
        if buffer.len() < wanted {
            buffer = vec![0; wanted];
        }
        buffer[..len].copy_from_slice(&self.held);
        let end = loop {
            while len < wanted && !self.ended {
                let count = self.source.read(&mut buffer[len..wanted])?;
                len += count;
                self.ended = count == 0;
            }
            match cut(&buffer[..len], self.ended) {
                _ if self.ended => break len,
                Some(end) => break end,
                None if len > limits::RECORD => return Err(limits::long_record().at(Place::Line(self.line)).into()),
                None => wanted = (wanted * 2).min(limits::RECORD + 1),
            }
            buffer.resize(wanted.max(buffer.len()), 0);
        };
        self.held.clear();
        self.held.extend_from_slice(&buffer[end..len]);
        let Self { task, offset, line, ended: last, encoding, .. } = *self;
        self.offset += end as u64;
        self.line += if last { 0 } else { lines(&buffer[..end], self.newline) };
        self.done = last || task.reader.is_sample();
        // A packed file may hold far more than was guessed.
        if end < task.reader.stretch / 4 {
            self.stretch = task.reader.stretch;
        }
        Ok(Some(Stretch { buffer, len: end, task, offset, line, last, encoding }))
    }
}

impl Deref for Stretch<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.buffer[..self.len]
    }
}

impl Drop for Stretch<'_> {
    fn drop(&mut self) {
        self.task.reader.buffers.lock().push(std::mem::take(&mut self.buffer));
    }
}

pub fn lines(bytes: &[u8], newline: u8) -> u64 {
    memchr::memchr_iter(newline, bytes).count() as u64
}

/// The text, unless the file's bytes there were not of its encoding.
pub fn decoded<'a>(bytes: &'a [u8], encoding: &'static Encoding) -> Option<&'a str> {
    simdutf8::basic::from_utf8(bytes)
        .ok()
        .filter(|text| encoding == UTF_8 || !text.contains(char::REPLACEMENT_CHARACTER))
}

pub fn wrong_encoding(encoding: &'static Encoding) -> Flaw {
    Flaw::new(format!("is not {} text", encoding.name()))
        .hint("set `encoding` under `source` to the one it was saved in, such as windows-1252 or utf-16")
}
