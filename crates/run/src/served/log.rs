//! Writes a model's prediction log, and takes rows and old segments out of it.
//!
//! Invariant: a segment changes only under its file lock. A writer never waits for that lock: if its segment is being
//! rewritten, or is gone, it begins another.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::Float64Type;
use arrow::json::LineDelimitedWriter;
use parking_lot::Mutex;
use tidegate_core::{Duration, Instant};
use tidegate_store::Store;
use tidegate_store::upkeep::Collected;

use super::segment::{Header, Segment, entries, failure, paths};
use crate::Result;

pub const FOLDER: &str = "predictions";

/// A segment is read whole, and `gc` takes it whole.
const MOST_BYTES: u64 = 8 << 20;
const LONGEST: Duration = Duration::days(1);

pub(crate) struct Log {
    folder: PathBuf,
    /// One for each header in use. They differ where a request has fractions for an `int` input.
    open: Mutex<Vec<Open>>,
}

struct Open {
    header: Header,
    name: String,
    file: File,
    begun: Instant,
    rows: u64,
}

pub(super) fn folder(store: &Store, model: &str) -> PathBuf {
    store.local(&format!("{FOLDER}/{model}"))
}

impl Log {
    pub fn new(store: &Store, model: &str) -> Self {
        Self { folder: folder(store, model), open: Mutex::default() }
    }

    /// Gives each row its id. One write hands them to the system, so they outlive this process, and none waits for the disk.
    pub fn append(
        &self,
        header: &Header,
        rows: &RecordBatch,
        predictions: &[f64],
        now: Instant,
    ) -> Result<Vec<String>> {
        let mut writer = LineDelimitedWriter::new(Vec::new());
        writer.write(&RecordBatch::try_new(rows.schema(), rows.columns().iter().map(finite).collect())?)?;
        let (encoded, time) = (writer.into_inner(), now.to_string());

        let mut open = self.open.lock();
        let held = open.iter().position(|open| open.header == *header).map(|place| open.swap_remove(place));
        let write = || {
            let mut segment = held.filter(|held| held.claim(now)).map_or_else(|| self.begin(header, now), Ok)?;
            let (mut lines, mut ids) = (Vec::with_capacity(encoded.len() + 128 * predictions.len()), Vec::new());
            for (row, prediction) in encoded.split(|byte| *byte == b'\n').zip(predictions) {
                segment.rows += 1;
                let (id, prediction) = (format!("{}-{}", segment.name, segment.rows), serde_json::json!(prediction));
                write!(lines, r#"{{"id":"{id}","time":"{time}","prediction":{prediction},"row":"#)?;
                lines.extend(row.iter().chain(b"}\n"));
                ids.push(id);
            }
            segment.file.write_all(&lines)?;
            segment.file.unlock()?;
            Ok((segment, ids))
        };
        let (segment, ids) = write().map_err(failure("write", &self.folder))?;
        open.push(segment);
        Ok(ids)
    }

    /// A new segment, locked. Names sort by time, and differ between servers.
    fn begin(&self, header: &Header, now: Instant) -> io::Result<Open> {
        // Not the folders above, which would bring back an instance that has been renamed or dropped.
        for folder in self.folder.parent().into_iter().chain([self.folder.as_path()]) {
            fs::create_dir(folder)
                .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?;
        }
        let name = format!("{:011x}{:08x}", now.0 / 1000, uuid::Uuid::new_v4().as_fields().0);
        let mut file = File::create_new(self.folder.join(format!("{name}.jsonl")))?;
        file.lock()?;
        file.write_all(&header.line())?;
        Ok(Open { header: header.clone(), name, file, begun: now, rows: 0 })
    }
}

impl Open {
    /// Takes its lock, and says whether it may be added to.
    fn claim(&self, now: Instant) -> bool {
        now < self.begun + LONGEST
            && self.file.try_lock().is_ok()
            && tidegate_system::is_linked(&self.file)
            && self.file.metadata().is_ok_and(|file| file.len() < MOST_BYTES)
    }
}

/// JSON would make an infinity null, and to a model the largest float is nearer to it than a blank is.
fn finite(array: &ArrayRef) -> ArrayRef {
    match array
        .as_primitive_opt::<Float64Type>()
        .filter(|floats| floats.values().iter().any(|value| value.is_infinite()))
    {
        Some(floats) => Arc::new(floats.unary::<_, Float64Type>(|value| value.clamp(f64::MIN, f64::MAX))),
        None => array.clone(),
    }
}

/// The row that got this prediction.
pub(crate) fn find(store: &Store, model: &str, id: &str) -> Result<Option<(Header, RecordBatch)>> {
    let name =
        id.split_once('-').map(|(name, _)| name).filter(|name| name.bytes().all(|byte| byte.is_ascii_hexdigit()));
    let segment = name.map(|name| Segment::read(&folder(store, model).join(format!("{name}.jsonl")))).transpose()?;
    let Some(segment) = segment.flatten() else { return Ok(None) };
    let start = format!(r#"{{"id":"{id}","#);
    let line = segment.lines().find(|line| line.starts_with(start.as_bytes()));
    line.map(|line| Ok((segment.header.clone(), segment.decode(&[line])?.rows))).transpose()
}

/// Rewrites a model's log with only the rows that `keep` marks true, and counts the others. `keep` is given the
/// inputs, entities and keys, under the names that they have in the model's table. Servers may be writing meanwhile.
pub fn retain_rows(store: &Store, model: &str, keep: &dyn Fn(&RecordBatch) -> Result<BooleanArray>) -> Result<u64> {
    let (folder, mut removed) = (folder(store, model), 0);
    for path in paths(&folder)? {
        let held = lock(&path).map_err(failure("lock", &path))?;
        let Some(segment) = Segment::read(&path)? else { continue };
        let lines: Vec<&[u8]> = segment.lines().collect();
        let marks = crate::intake::is_true(&keep(&segment.decode(&lines)?.rows)?);
        let mut kept = segment.header.line();
        marks.set_indices().for_each(|line| kept.extend_from_slice(lines[line]));
        removed += (lines.len() - marks.count_set_bits()) as u64;
        // A line that a kill cut short cannot be judged, so it goes too.
        let replace = || {
            let was = held.metadata()?;
            if was.len() != kept.len() as u64 {
                let mut draft = tempfile::Builder::new().prefix(".writing-").tempfile_in(&folder)?;
                draft.write_all(&kept)?;
                draft.as_file().set_permissions(was.permissions())?;
                draft.as_file().set_modified(was.modified()?)?;
                draft.as_file().sync_all()?;
                draft.persist(&path)?;
                tidegate_system::sync_folder(&folder)?;
            }
            Ok(())
        };
        replace().map_err(failure("rewrite", &path))?;
    }
    super::drift::forget(&folder);
    Ok(removed)
}

/// Deletes the segments whose newest prediction is older than `retain`.
pub fn collect(store: &Store, retain: Duration, dry_run: bool) -> Result<Collected> {
    let (oldest, mut collected) = (SystemTime::from((store.now() - retain).utc()), Collected::default());
    for folder in entries(&store.local(FOLDER))? {
        for path in paths(&folder)? {
            let mut take = || {
                let held = lock(&path)?;
                let file = held.metadata()?;
                if file.modified()? < oldest {
                    (collected.files, collected.bytes) = (collected.files + 1, collected.bytes + file.len());
                    if !dry_run {
                        fs::remove_file(&path)?;
                        super::drift::forget(&folder);
                    }
                }
                Ok(())
            };
            take().map_err(failure("delete", &path))?;
        }
    }
    Ok(collected)
}

/// Keeps servers out. It is shared, since on Windows a sole lock would keep this process from reading the file too.
fn lock(path: &Path) -> io::Result<File> {
    File::open(path).and_then(|file| file.lock_shared().map(|()| file))
}
