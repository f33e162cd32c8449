//! A source's pushed rows on disk, until a run has put them in its table.
//!
//! Rows are numbered on for ever. A *segment* is a file named by its first row's number. Only the last is open, and a
//! run seals it by starting the next, so what a gate has stopped stays the same until a person has decided.
//!
//! Invariant: a record is synced before its push is answered, and a record that a crash cut short is never read.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use parking_lot::Mutex;
use tidegate_core::Digest;
use tidegate_store::{Folder, Storage, Store};

use super::PUSHES;
use crate::{Error, Result};

/// A record has a checksum of the rest, the length of its rows' bytes, and the range of their numbers.
const HEAD: usize = 16 + 8 + 16;

pub(super) struct Log {
    source: String,
    folder: PathBuf,
    /// What is known of the open segment, so that it is read only once.
    open: Mutex<Tail>,
}

#[derive(Clone, Default)]
struct Tail {
    rows: Range<u64>,
    /// Where its last whole record ends.
    length: u64,
}

#[derive(Clone, Debug)]
pub(crate) struct Segment {
    pub rows: Range<u64>,
    pub is_open: bool,
}

/// The rows of one or more pushes, and their numbers. Rows that were erased leave theirs unused.
pub(super) type Record<Rows = RecordBatch> = (Range<u64>, Rows);

impl Log {
    pub fn new(store: &Store, source: &str) -> Self {
        Self { source: source.to_owned(), folder: store.local(PUSHES).join(source), open: Mutex::default() }
    }

    /// In order. The last is open, and may be empty.
    pub fn segments(&self) -> Result<Vec<Segment>> {
        let firsts = self.firsts()?;
        let sealed = firsts.windows(2).map(|pair| Segment { rows: pair[0]..pair[1], is_open: false });
        let open = firsts.last().map(|first| self.tail(*first)).transpose()?;
        Ok(sealed.chain(open.map(|tail| Segment { rows: tail.rows, is_open: true })).collect())
    }

    /// How many rows have ever been pushed.
    pub fn end(&self) -> Result<u64> {
        Ok(self.last()?.map_or(0, |open| open.rows.end))
    }

    /// Gives the rows' numbers, which start no lower than `least`. The caller holds the lock.
    pub fn append(&self, batch: &RecordBatch, least: u64) -> Result<Range<u64>> {
        let mut tail = self.last()?;
        // Numbers that the table has had must not come again, even if the folder was deleted.
        if tail.as_ref().is_none_or(|tail| tail.rows.end < least) {
            self.start(least)?;
            tail = None;
        }
        let tail = tail.unwrap_or(Tail { rows: least..least, length: 0 });
        let rows = tail.rows.end..tail.rows.end + batch.num_rows() as u64;
        let bytes = encode(&rows, batch)?;
        self.write_at(&tail, &bytes)?;
        *self.open.lock() = Tail { rows: tail.rows.start..rows.end, length: tail.length + bytes.len() as u64 };
        Ok(rows)
    }

    /// Closes the open segment, if it has rows. The caller holds the lock.
    pub fn seal(&self) -> Result<()> {
        let Some(tail) = self.last()?.filter(|tail| !tail.rows.is_empty()) else { return Ok(()) };
        self.write_at(&tail, &[])?;
        self.start(tail.rows.end)
    }

    pub fn read(&self, segment: &Segment) -> Result<Vec<Record>> {
        let bytes = fs::read(self.path(segment.rows.start)).map_err(self.failed("read"))?;
        let (records, length) = self.split(&bytes)?;
        if length < bytes.len() && !segment.is_open {
            return Err(self.damaged());
        }
        let decode = |(rows, bytes): (Range<u64>, &[u8])| {
            Ok((rows, StreamReader::try_new(bytes, None)?.next().ok_or_else(|| self.damaged())??))
        };
        records.into_iter().map(decode).collect()
    }

    /// Replaces a sealed segment's records at one stroke.
    pub fn rewrite(&self, segment: &Segment, records: &[Record]) -> Result<()> {
        let bytes = records.iter().map(|(rows, batch)| encode(rows, batch)).collect::<Result<Vec<_>>>()?.concat();
        let replace = || {
            // One name, so that a draft that a crash leaves is overwritten by the next.
            let draft = self.folder.join("draft");
            let mut file = File::create(&draft)?;
            file.write_all(&bytes)?;
            file.sync_all()?;
            fs::rename(draft, self.path(segment.rows.start))?;
            tidegate_system::sync_folder(&self.folder)
        };
        replace().map_err(self.failed("rewrite"))
    }

    /// Deletes a sealed segment's rows. After one that stays, an empty file must go on marking where that one ends.
    pub fn delete(&self, segment: &Segment, follows_kept: bool) -> Result<()> {
        let path = self.path(segment.rows.start);
        if follows_kept { fs::write(path, []) } else { fs::remove_file(path) }.map_err(self.failed("delete"))
    }

    pub fn is_empty(&self, segment: &Segment) -> bool {
        segment.rows.is_empty() || fs::metadata(self.path(segment.rows.start)).is_ok_and(|file| file.len() == 0)
    }

    fn firsts(&self) -> Result<Vec<u64>> {
        let entries = match fs::read_dir(&self.folder).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if error.kind() == ErrorKind::NotFound => vec![],
            other => other.map_err(self.failed("list"))?,
        };
        let first = |entry: &fs::DirEntry| entry.file_name().to_str()?.strip_suffix(".rows")?.parse().ok();
        let mut firsts: Vec<u64> = entries.iter().filter_map(first).collect();
        firsts.sort_unstable();
        Ok(firsts)
    }

    fn last(&self) -> Result<Option<Tail>> {
        self.firsts()?.last().map(|first| self.tail(*first)).transpose()
    }

    fn tail(&self, first: u64) -> Result<Tail> {
        let (mut tail, mut bytes) = (self.open.lock(), Vec::new());
        let mut read = || {
            let mut file = File::open(self.path(first))?;
            if tail.rows.start != first || file.metadata()?.len() < tail.length {
                *tail = Tail { rows: first..first, length: 0 };
            }
            file.seek(SeekFrom::Start(tail.length))?;
            file.read_to_end(&mut bytes)
        };
        match read() {
            // A run has sealed and taken it since it was listed, which only a reader without the lock can meet.
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Tail { rows: first..first, length: 0 }),
            other => other.map_err(self.failed("read"))?,
        };
        let (records, length) = self.split(&bytes)?;
        tail.length += length as u64;
        tail.rows.end = records.last().map_or(tail.rows.end, |(rows, _)| rows.end);
        Ok(tail.clone())
    }

    /// The whole records, and where they end. Only the last can have been cut short, or left as zeros.
    fn split<'b>(&self, bytes: &'b [u8]) -> Result<(Vec<Record<&'b [u8]>>, usize)> {
        let (mut records, mut rest) = (Vec::new(), bytes);
        while let Some(head) = rest.first_chunk::<HEAD>() {
            let [length, first, end] = [2, 3, 4].map(|place| u64::from_le_bytes(head.as_chunks().0[place]));
            let Some((record, after)) = rest.split_at_checked(HEAD.saturating_add(length as usize)) else { break };
            if Digest::of_bytes(&record[16..]).0.to_le_bytes() == head[..16] {
                records.push((first..end, &record[HEAD..]));
                rest = after;
            } else if after.iter().all(|byte| *byte == 0) {
                break;
            } else {
                return Err(self.damaged());
            }
        }
        Ok((records, bytes.len() - rest.len()))
    }

    /// Makes these the bytes after the last whole record.
    fn write_at(&self, tail: &Tail, bytes: &[u8]) -> Result<()> {
        let write = || {
            let mut file = File::options().append(true).open(self.path(tail.rows.start))?;
            if file.metadata()?.len() > tail.length {
                file.set_len(tail.length)?;
            }
            file.write_all(bytes)?;
            file.sync_data()
        };
        write().map_err(self.failed("write"))
    }

    fn start(&self, first: u64) -> Result<()> {
        Folder(self.folder.clone()).create(&file_name(first), &[]).map_err(self.failed("write"))
    }

    fn path(&self, first: u64) -> PathBuf {
        self.folder.join(file_name(first))
    }

    fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> Error {
        move |source| tidegate_store::Error::Io { action, path: format!("{PUSHES}/{}", self.source), source }.into()
    }

    fn damaged(&self) -> Error {
        let (path, problem) = (format!("{PUSHES}/{}", self.source), "a record does not match its checksum".to_owned());
        tidegate_store::Error::Damaged { path, problem }.into()
    }
}

fn file_name(first: u64) -> String {
    format!("{first:020}.rows")
}

fn encode(rows: &Range<u64>, batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut writer = StreamWriter::try_new(vec![0; HEAD], batch.schema_ref())?;
    writer.write(batch)?;
    let mut bytes = writer.into_inner()?;
    let words = [(bytes.len() - HEAD) as u64, rows.start, rows.end];
    bytes[16..HEAD].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    let checksum = Digest::of_bytes(&bytes[16..]);
    bytes[..16].copy_from_slice(&checksum.0.to_le_bytes());
    Ok(bytes)
}
