//! Finds the fields and records of delimited text, 64 bytes at a time.
//!
//! Invariant: a quote opens a field only at its start, so `5" pipe` is text. Everything that cuts or splits text
//! goes through one [`Scanner`], and so agrees on where records end.

use std::borrow::Cow;

use wide::u8x16;

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub delimiter: u8,
    pub newline: u8,
}

struct Scanner<'a> {
    bytes: &'a [u8],
    dialect: Dialect,
    at: usize,
    /// Within quotes.
    inside: bool,
    /// A quote at `at` would open a field, or be the second of a pair.
    may_open: bool,
}

/// A bit for each byte of a block that ends a field, and for each of those that ends a record.
struct Marks {
    start: usize,
    fields: u64,
    records: u64,
}

impl<'a> Scanner<'a> {
    /// `bytes` must start at the start of a record.
    fn new(bytes: &'a [u8], dialect: Dialect) -> Self {
        Self { bytes, dialect, at: 0, inside: false, may_open: true }
    }

    #[inline(always)]
    fn next(&mut self) -> Option<Marks> {
        let (start, rest) = (self.at, self.bytes.get(self.at..).filter(|rest| !rest.is_empty())?);
        let mut padded = [0; 64];
        let block = rest.first_chunk::<64>().unwrap_or_else(|| {
            padded[..rest.len()].copy_from_slice(rest);
            &padded
        });
        let (lanes, _) = block.as_chunks::<16>();
        let find = |byte: u8| {
            let lane = |index: usize| {
                u64::from(u8x16::from_array(lanes[index]).simd_eq(u8x16::splat(byte)).to_bitmask()) << (16 * index)
            };
            lane(0) | lane(1) | lane(2) | lane(3)
        };
        let (records, mut quotes) = (find(self.dialect.newline), find(b'"'));
        let fields = records | find(self.dialect.delimiter);
        let mut quoted = 0;
        if quotes != 0 || self.inside {
            quoted = self.between(quotes);
            if quotes & quoted & !((fields | quotes) << 1 | u64::from(self.may_open)) != 0 {
                quotes = self.true_quotes(quotes);
                quoted = self.between(quotes);
            }
            self.inside = quoted >> 63 == 1;
        }
        self.may_open = (fields | quotes) >> 63 == 1;
        self.at += 64;
        Some(Marks { start, fields: fields & !quoted, records: records & !quoted })
    }

    /// The bits from each opening quote up to its closing one.
    #[inline(always)]
    fn between(&self, quotes: u64) -> u64 {
        let odd = [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, shift| bits ^ bits << shift);
        if self.inside { !odd } else { odd }
    }

    /// Leaves out the quotes that stand in the middle of an unquoted field.
    #[cold]
    fn true_quotes(&self, quotes: u64) -> u64 {
        let Dialect { delimiter, newline } = self.dialect;
        let (mut kept, mut inside) = (0u64, self.inside);
        for bit in bits(quotes) {
            let paired = if bit == 0 { self.may_open } else { kept >> (bit - 1) & 1 == 1 };
            let before = || self.bytes[..self.at + bit].iter().rfind(|byte| **byte != b' ' || delimiter == b' ');
            if inside || paired || before().is_none_or(|byte| [delimiter, newline].contains(byte)) {
                kept |= 1 << bit;
                inside = !inside;
            }
        }
        kept
    }
}

#[inline(always)]
fn bits(mut mask: u64) -> impl Iterator<Item = usize> {
    (0..mask.count_ones()).map(move |_| {
        let bit = mask.trailing_zeros();
        mask &= mask - 1;
        bit as usize
    })
}

/// Where the last whole record ends.
pub fn last_end(bytes: &[u8], dialect: Dialect) -> Option<usize> {
    // Up to the first quote, every line end is a record's.
    let plain = memchr::memchr(b'"', bytes).unwrap_or(bytes.len());
    let start = memchr::memrchr(dialect.newline, &bytes[..plain]).map_or(0, |at| at + 1);
    let (mut scanner, mut end) = (Scanner::new(&bytes[start..], dialect), 0);
    while let Some(marks) = scanner.next() {
        end = if marks.records == 0 { end } else { marks.start + 64 - marks.records.leading_zeros() as usize };
    }
    Some(start + end).filter(|end| *end > 0)
}

/// Splits a few records at a time, so that their bytes stay in the processor's cache while each column is read.
pub struct Splitter<'a> {
    scanner: Scanner<'a>,
    /// Where each field starts, which is one past the end of the field before.
    pub starts: Vec<u32>,
    /// For each record, the index in `starts` of its first field, and at last that of the next record's.
    pub records: Vec<u32>,
}

impl<'a> Splitter<'a> {
    pub fn new(bytes: &'a [u8], dialect: Dialect) -> Self {
        Self { scanner: Scanner::new(bytes, dialect), starts: vec![0], records: vec![0] }
    }

    /// Moves on to the records in about the next `len` bytes. False if there are none.
    pub fn advance(&mut self, len: usize) -> bool {
        let Self { scanner, starts, records } = self;
        starts.drain(..records.last().map_or(0, |first| *first as usize));
        records.clear();
        records.push(0);
        let until = scanner.at + len;
        while scanner.at < until || records.len() == 1 {
            let Some(Marks { start, mut fields, records: mut ends }) = scanner.next() else {
                let (len, next) = (scanner.bytes.len() as u32, records[records.len() - 1] as usize);
                if !scanner.inside && starts[next] < len {
                    records.push(starts.len() as u32);
                    starts.push(len + 1);
                }
                break;
            };
            let (before, all) = (starts.len(), fields);
            let after = before + fields.count_ones() as usize;
            // Eight at a time, wanted or not: a loop that stopped at the last would be mispredicted.
            while fields != 0 {
                starts.extend_from_slice(&std::array::from_fn::<u32, 8, _>(|_| {
                    let bit = fields.trailing_zeros();
                    fields &= fields.wrapping_sub(1);
                    start as u32 + bit + 1
                }));
            }
            starts.truncate(after);
            while ends != 0 {
                records.push(before as u32 + (all & (ends - 1) & !ends).count_ones());
                ends &= ends - 1;
            }
        }
        records.len() > 1
    }

    /// Once there are no more records: where the one starts whose quote is never closed.
    pub fn unclosed(&self) -> Option<usize> {
        self.scanner.inside.then(|| self.starts[0] as usize)
    }

    /// The bounds of each record's fields, which are one more than the fields.
    pub fn each(&self) -> impl Iterator<Item = &[u32]> {
        self.records.windows(2).map(|pair| &self.starts[pair[0] as usize..=pair[1] as usize])
    }
}

pub fn fields<'a>(bytes: &'a [u8], bounds: &'a [u32]) -> impl Iterator<Item = &'a [u8]> {
    bounds.windows(2).map(|pair| &bytes[pair[0] as usize..pair[1] as usize - 1])
}

/// A field without its padding and quotes. None if it goes on after its closing quote.
#[inline]
pub fn unquote(field: &[u8], dialect: Dialect) -> Option<Cow<'_, [u8]>> {
    let field = field.trim_ascii();
    let Some(rest) = field.strip_prefix(b"\"") else { return Some(field.into()) };
    let undoubled = rest.strip_suffix(b"\"").and_then(|inner| {
        if !inner.contains(&b'"') {
            return Some(inner.into());
        }
        let (mut text, mut bytes) = (Vec::with_capacity(inner.len()), inner.iter());
        while let Some(byte) = bytes.next() {
            if *byte == b'"' && bytes.next() != Some(byte) {
                return None;
            }
            text.push(*byte);
        }
        Some(text.into())
    });
    // Many writers of tab-separated text never quote, so there a field may well start with a quotation.
    let literal = || dialect.delimiter == b'\t' && !field.iter().any(|byte| b"\t\r\n".contains(byte));
    undoubled.or_else(|| literal().then_some(field.into()))
}
