//! Writes the files of an asset's next state, and publishes it.
//!
//! Invariant: a staged file is deleted only if no journal entry can possibly name it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::thread::JoinHandle;

use parking_lot::Mutex;
use tidegate_core::{Cancel, Column, Digest};
use tidegate_overflow::{in_turns, total_bytes};

use crate::delta::table_folder;
use crate::parquet::encode;
use crate::piece::Place;
use crate::{Attached, Attachment, DataFile, Error, Head, Holding, Ledger, Piece, Record, Result, Segment, Store};

/// Small pieces are packed into files of up to this many rows or bytes.
pub(crate) const FILE_ROWS: u64 = 256 * 1024;
const FILE_BYTES: u64 = 64 << 20;
/// Small files are merged once this many are of a like size, so a row is rewritten only a few times in its life.
pub(crate) const MERGE_AT: usize = 16;

pub struct Stage<'a> {
    pub store: &'a Store,
    pub(crate) asset: &'a str,
    cancel: &'a Cancel,
    pub(crate) written: Mutex<BTreeSet<String>>,
    /// Files on their way to the storage, oldest first.
    going: Mutex<VecDeque<JoinHandle<Result<()>>>>,
}

impl Store {
    pub fn stage<'a>(&'a self, asset: &'a str, cancel: &'a Cancel) -> Stage<'a> {
        Stage { store: self, asset, cancel, written: Mutex::default(), going: Mutex::default() }
    }
}

impl Piece {
    /// Roughly what it takes in memory, or in its file.
    pub fn bytes(&self) -> u64 {
        match &self.place {
            Place::Loose(batches) => total_bytes(batches) as u64,
            Place::File { file, .. } => file.size / file.segments.len() as u64,
        }
    }

    /// Whether it makes a fair file by itself.
    pub fn is_large(&self) -> bool {
        self.segment.rows >= FILE_ROWS / 4 || self.bytes() >= FILE_BYTES / 4
    }
}

/// About what rows take once they are read, of which a file's size tells little: a missing value takes none of it.
fn decoded(rows: u64, size: u64, width: u64) -> u64 {
    rows * width * 8 + size
}

impl Stage<'_> {
    /// Writes the pieces to new files, and gives them back as pieces of those files.
    pub fn write(&self, pieces: Vec<Piece>) -> Result<Vec<Piece>> {
        self.pack(pieces, |holds, bytes, segments| self.put_file(holds, &bytes, segments))
    }

    /// As [`Stage::write`], but the thread goes on to other work while the disk or the network is busy. The pieces cannot
    /// be read before [`Stage::flush`].
    pub fn write_behind(&self, pieces: Vec<Piece>) -> Result<Vec<Piece>> {
        self.pack(pieces, |holds, bytes, segments| self.put_behind(holds, bytes, segments))
    }

    /// Waits until all that has been written behind is durable. No thread may be writing behind meanwhile.
    pub fn flush(&self) -> Result<()> {
        let going = std::mem::take(&mut *self.going.lock());
        Vec::from_iter(going.into_iter().map(arrival)).into_iter().collect()
    }

    fn pack(
        &self,
        mut pieces: Vec<Piece>,
        put: impl Fn(Holding, Vec<u8>, Vec<Segment>) -> Result<Vec<Piece>> + Sync,
    ) -> Result<Vec<Piece>> {
        pieces.retain(|piece| piece.segment.rows > 0);
        pieces.sort_by_key(Piece::order);
        let (mut packs, mut rows, mut bytes) = (Vec::<Vec<Piece>>::new(), 0, 0);
        let width = self.width(&pieces)?;
        for piece in pieces {
            let size =
                if piece.path().is_some() { decoded(piece.segment.rows, piece.bytes(), width) } else { piece.bytes() };
            (rows, bytes) = (rows + piece.segment.rows, bytes + size);
            match packs
                .last_mut()
                .filter(|pack| pack[0].holds == piece.holds && rows <= FILE_ROWS && bytes <= FILE_BYTES)
            {
                Some(pack) => pack.push(piece),
                None => {
                    (rows, bytes) = (piece.segment.rows, size);
                    packs.push(vec![piece]);
                }
            }
        }
        Ok(in_turns(packs, |pack| {
            self.encode(&pack)?.map_or(Ok(vec![]), |(bytes, segments)| put(pack[0].holds, bytes, segments))
        })?
        .concat())
    }

    /// How many columns the pieces in files have, going by the last.
    fn width(&self, pieces: &[Piece]) -> Result<u64> {
        let last = pieces.iter().rfind(|piece| piece.path().is_some());
        Ok(self.store.columns_in(last.map_or(&[], std::slice::from_ref))?.len() as u64)
    }

    fn encode(&self, pack: &[Piece]) -> Result<Option<(Vec<u8>, Vec<Segment>)>> {
        self.cancel.check()?;
        let columns = self.store.columns_in(pack)?;
        let runs = self.store.scan(pack, &columns, |_, batch| Ok::<_, Error>(batch))?;
        let Some(sample) = runs.iter().flatten().max_by_key(|batch| batch.num_rows()) else { return Ok(None) };
        let mut segments: Vec<Segment> = Vec::new();
        for Piece { segment, .. } in pack {
            match segments.last_mut().filter(|last| last.lot == segment.lot) {
                Some(last) => (last.rows, last.sum) = (last.rows + segment.rows, last.sum + segment.sum),
                None => segments.push(*segment),
            }
        }
        Ok(Some((encode(&runs, sample)?, segments)))
    }

    fn put_file(&self, holds: Holding, bytes: &[u8], segments: Vec<Segment>) -> Result<Vec<Piece>> {
        let (path, pieces) = self.name(holds, bytes, segments);
        self.put(&path, bytes).map(|()| pieces)
    }

    pub(crate) fn put_behind(&self, holds: Holding, bytes: Vec<u8>, segments: Vec<Segment>) -> Result<Vec<Piece>> {
        self.cancel.check()?;
        let ((path, pieces), storage) = (self.name(holds, &bytes, segments), self.store.storage.clone());
        self.written.lock().insert(path.clone());
        let put = move || storage.create(&path, &bytes).map_err(Error::io("write", &path));
        let thread = std::thread::Builder::new().spawn(put).map_err(Error::io("write the files of", self.asset))?;
        let mut going = self.going.lock();
        going.push_back(thread);
        let oldest = if going.len() > rayon::current_num_threads() { going.pop_front() } else { None };
        drop(going);
        oldest.map_or(Ok(()), arrival).map(|()| pieces)
    }

    /// A new path, and the pieces of a file there.
    fn name(&self, holds: Holding, bytes: &[u8], segments: Vec<Segment>) -> (String, Vec<Piece>) {
        let name = uuid::Uuid::new_v4().simple();
        let path = match holds {
            Holding::Table => format!("{}/part-{name}.parquet", table_folder(self.asset)),
            _ => format!("side/{}/{holds}-{name}.parquet", self.asset),
        };
        let file = DataFile { holds, size: bytes.len() as u64, checksum: Digest::of_bytes(bytes), segments };
        let pieces = Piece::of_file(&path, &Arc::new(file)).collect();
        (path, pieces)
    }

    pub fn attach(&self, ledger: &mut Ledger, kind: Attached, bytes: &[u8]) -> Result<()> {
        if ledger.attachments.get(&kind).is_none_or(|old| old.checksum != Digest::of_bytes(bytes)) {
            let path = format!("side/{}/{kind}-{}", self.asset, uuid::Uuid::new_v4().simple());
            self.put(&path, bytes)?;
            ledger.attachments.insert(kind, Attachment { checksum: Digest::of_bytes(bytes), path });
        }
        Ok(())
    }

    /// Brings in, without reading them, those of another instance's files that this one lacks. They are left for `gc` if
    /// they are not published, since an older version here may name them too.
    pub fn link<'p>(&self, instance: &str, paths: impl Iterator<Item = &'p String>) -> Result<()> {
        let own = self.store.ledger(self.asset)?;
        let pair = |path| (format!("{instance}/{path}"), format!("{}/{path}", self.store.instance()));
        let paths: Vec<_> = paths.filter(|path| !own.files.contains_key(*path)).collect();
        self.store.check_not_doomed(&paths)?;
        let pairs: Vec<_> = paths.into_iter().map(pair).collect();
        self.store.root.link(&pairs).map_err(Error::io("link the files of", self.asset))
    }

    pub(crate) fn put(&self, path: &str, bytes: &[u8]) -> Result<()> {
        self.cancel.check()?;
        self.written.lock().insert(path.to_owned());
        self.store.storage.create(path, bytes).map_err(Error::io("write", path))
    }

    /// Rewrites the pieces with these columns, for a change of type. Their hashes change with it.
    pub fn retype(&self, pieces: &[Piece], columns: &[Column]) -> Result<Vec<Piece>> {
        let same_file = |one: &Piece, other: &Piece| one.path() == other.path();
        let rewrite = |pieces: &[Piece]| {
            let runs = self.store.scan(pieces, columns, |_, batch| Ok::<_, Error>(batch))?;
            let hashed =
                |(piece, run): (&Piece, _)| Piece::hashed(piece.holds, piece.segment.lot, piece.segment.position, run);
            self.write(pieces.iter().zip(runs).map(hashed).collect())
        };
        Ok(in_turns(pieces.chunk_by(same_file).collect(), rewrite)?.concat())
    }

    /// The files that hold exactly these pieces. A file that is wholly among them is kept as it is, unless it is
    /// small and due to be merged; `compact` merges all the small ones.
    pub fn seal(&self, pieces: Vec<Piece>, compact: bool) -> Result<BTreeMap<String, Arc<DataFile>>> {
        let mut counts = foldhash::HashMap::<&str, (&Arc<DataFile>, usize)>::default();
        for piece in &pieces {
            if let Place::File { path, file, .. } = &piece.place {
                counts.entry(path).or_insert((file, 0)).1 += 1;
            }
        }
        let whole = counts.into_iter().filter(|(_, (file, count))| *count == file.segments.len());
        let mut files: BTreeMap<String, _> = whole.map(|(path, (file, _))| (path.to_owned(), file.clone())).collect();

        let mut tiers: BTreeMap<_, Vec<String>> = BTreeMap::new();
        for (path, file) in &files {
            let rows = file.rows();
            if rows < FILE_ROWS / 2 && file.size < FILE_BYTES / 2 {
                tiers
                    .entry((file.holds, if compact { 0 } else { rows.max(1).ilog(MERGE_AT as u64) }))
                    .or_default()
                    .push(path.clone());
            }
        }
        let enough = if compact { 2 } else { MERGE_AT };
        for mut due in tiers.into_values().filter(|paths| paths.len() >= enough) {
            let width = self.width(&Vec::from_iter(Piece::of_file(&due[0], &files[&due[0]]).take(1)))?;
            due.retain(|path| decoded(files[path].rows(), files[path].size, width) < FILE_BYTES / 2);
            due.iter().filter(|_| due.len() >= enough).for_each(|path| drop(files.remove(path)));
        }

        let staying: foldhash::HashSet<&str> = files.keys().map(String::as_str).collect();
        let loose =
            pieces.into_iter().filter(|piece| piece.path().is_none_or(|path| !staying.contains(path))).collect();
        for piece in self.write(loose)? {
            if let Place::File { path, file, offset: 0 } = piece.place {
                files.insert(path.to_string(), file);
            }
        }
        Ok(files)
    }

    /// Publishes the asset's next state in one journal entry.
    pub fn commit(&self, record: Record, head: Head, ledger: Ledger) -> Result<()> {
        self.cancel.check()?;
        self.flush()?;
        let attached = |ledger: &Ledger, kind| ledger.attachments.get(&kind).map(|found| found.path.clone());
        let before = self.store.ledger(self.asset)?;
        let stale = Attached::TRANSIENT
            .map(|kind| attached(&before, kind).filter(|old| Some(old) != attached(&ledger, kind).as_ref()));
        // An entry can land even though writing it reports an error, so from here on its files are kept.
        let named = |path: &String| {
            ledger.files.contains_key(path)
                || ledger.attachments.values().any(|found| found.path == *path)
                || ledger.erased.values().flatten().any(|files| files.contains_key(path))
        };
        self.written.lock().retain(|path| !named(path));
        self.store.commit(record, self.asset, head, ledger)?;
        self.written.lock().extend(stale.into_iter().flatten());
        Ok(())
    }
}

fn arrival(writer: JoinHandle<Result<()>>) -> Result<()> {
    writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        drop(self.flush());
        // Whatever cannot be deleted now is left for `gc`.
        self.store.storage.delete_all(&Vec::from_iter(self.written.get_mut().iter().map(String::as_str))).ok();
    }
}
