//! Opens a file by its extension, unpacks it, and hands it to its format's reader.

mod avro;
mod csv;
mod header;
mod ipc;
mod json;
mod layout;
mod split;
mod table;
mod text;
pub mod typed;
mod xlsx;

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use tidegate_core::Digest;
use zip::ZipArchive;

use crate::content::{self, Hashing};
use crate::fault::{Flaw, Stop};
use crate::pass::Task;
use crate::{Found, limits};
use text::Text;

#[derive(Clone, Copy)]
enum Packing {
    Gzip,
    Zstd,
    Zip,
}

#[derive(Clone, Copy)]
enum Format {
    Delimited {
        tabs: bool,
    },
    Json {
        lines: bool,
    },
    Avro,
    /// These are read out of order, so they need a file of their own.
    Seeking(fn(&Path, &Task) -> Result<(), Stop>),
}

fn recognise(name: &str) -> (Option<Packing>, Result<Format, Flaw>) {
    let name = name.to_ascii_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    let packing = match extension {
        "gz" | "gzip" => Some(Packing::Gzip),
        "zst" | "zstd" => Some(Packing::Zstd),
        "zip" => Some(Packing::Zip),
        _ => None,
    };
    let extension = if packing.is_some() { stem.rsplit_once('.').map_or("", |(_, inner)| inner) } else { extension };
    let format = match extension {
        "parquet" | "parq" | "pq" => Ok(Format::Seeking(typed::parquet)),
        "arrow" | "arrows" | "feather" | "ipc" => Ok(Format::Seeking(ipc::read)),
        "xlsx" | "xlsm" => Ok(Format::Seeking(xlsx::read)),
        "avro" => Ok(Format::Avro),
        "json" => Ok(Format::Json { lines: false }),
        "jsonl" | "ndjson" => Ok(Format::Json { lines: true }),
        "xls" | "xlsb" | "ods" | "numbers" | "orc" | "xml" | "html" | "pdf" | "tar" | "tgz" | "bz2" | "xz" | "7z"
        | "rar" => Err(Flaw::new(format!("is a .{extension} file, which Tidegate does not read"))
            .hint("save it as CSV, Parquet, JSON, Arrow, Avro or xlsx, plain or in gzip, zstd or zip")),
        other => Ok(Format::Delimited { tabs: matches!(other, "tsv" | "tab") }),
    };
    (packing, format)
}

/// Whether the file's values are written as text, in which some words stand for a missing one.
pub fn is_text(name: &str) -> bool {
    matches!(recognise(name).1, Ok(Format::Delimited { .. } | Format::Json { .. }))
}

/// A guess at how many bytes there are to parse.
pub fn text_size(found: &Found) -> u64 {
    found.size * if recognise(&found.path.to_string_lossy()).0.is_some() { 4 } else { 1 }
}

/// Sets `content` even if the file is faulty, unless only a sample is read or there is a limit.
pub fn read(found: &Found, task: &Task, content: &mut Digest) -> Result<(), Stop> {
    let path = found.on_disk().map_err(|error| Stop::System(error.into()))?;
    let (file, whole) = (File::open(&path)?, !task.reader.is_sample() && !task.reader.is_limited());
    let (packing, format) = recognise(&found.path.to_string_lossy());
    let (size, most) = (text_size(found), limits::expansion(file.metadata()?.len()));
    if matches!((packing, &format), (Some(Packing::Zip), _) | (None, Ok(Format::Seeking(_)))) {
        if whole {
            *content = found.with_captures(content::of_file(&file)?);
        }
        return match format {
            Ok(Format::Seeking(read)) if packing.is_none() => read(&path, task),
            _ => unzip(file, most, task),
        };
    }
    let mut bytes = Hashing::new(file);
    let outcome = format.map_err(Stop::from).and_then(|format| match packing {
        Some(Packing::Gzip) => {
            parse(format, &mut Bounded(flate2::read::MultiGzDecoder::new(&mut bytes), most), size, task)
        }
        Some(_) => parse(format, &mut Bounded(zstd::Decoder::new(&mut bytes)?, most), size, task),
        None => parse(format, &mut bytes, size, task),
    });
    if whole && !matches!(outcome, Err(Stop::Halted | Stop::System(_))) {
        *content = found.with_captures(bytes.finish()?);
    }
    outcome
}

fn parse(format: Format, bytes: &mut dyn Read, size: u64, task: &Task) -> Result<(), Stop> {
    match format {
        Format::Delimited { tabs } => csv::read(Text::new(bytes, size, task)?, tabs, task),
        Format::Json { lines } => json::read(Text::new(bytes, size, task)?, lines, task),
        Format::Avro => avro::read(bytes, task),
        Format::Seeking(read) => {
            let mut unpacked = tempfile::NamedTempFile::new()?;
            io::copy(bytes, &mut unpacked)?;
            read(unpacked.path(), task)
        }
    }
}

fn unzip(file: File, most: u64, task: &Task) -> Result<(), Stop> {
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(Stop::of)?;
    let mut files = Vec::new();
    for (index, name) in archive.file_names().enumerate() {
        let name = name.map_err(Stop::of)?;
        if !name.ends_with('/')
            && !name.split('/').any(|step| step.starts_with('.') && step != "." || step == "__MACOSX")
        {
            files.push((index, name.into_owned()));
        }
    }
    let [(index, name)] = files.as_slice() else {
        return Err(Flaw::new(format!("holds {} files, and not one", files.len()))
            .hint("unpack it, and name the files in `files`")
            .into());
    };
    let (None, format) = recognise(name) else {
        return Err(Flaw::new("holds another archive").hint("unpack it").into());
    };
    let entry = archive.by_index(*index).map_err(Stop::of)?;
    let size = entry.size();
    parse(format?, &mut Bounded(entry, if size > most { 0 } else { most }), size, task)
}

/// Fails once more than so many bytes have been read.
struct Bounded<R>(R, u64);

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1 = self.1.checked_sub(count as u64).ok_or_else(|| io::Error::other(limits::EXPANDS))?;
        Ok(count)
    }
}

thread_local! {
    static IS_GUARDED: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Whether a panic on this thread would become a file's fault, so that a panic hook need not report it.
pub fn is_guarded() -> bool {
    IS_GUARDED.get()
}

/// Calls a library that decodes a binary format. Some of them panic at damage that they did not foresee.
fn decode<T, E: std::error::Error + Send + Sync + 'static>(call: impl FnOnce() -> Result<T, E>) -> Result<T, Stop> {
    let was_guarded = IS_GUARDED.replace(true);
    let outcome = catch_unwind(AssertUnwindSafe(call));
    IS_GUARDED.set(was_guarded);
    match outcome {
        Ok(result) => result.map_err(Stop::of),
        Err(_) => Err(io::Error::other("its structure is broken").into()),
    }
}
