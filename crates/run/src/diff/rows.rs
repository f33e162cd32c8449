//! Matches the rows of two tables, within `memory`.
//!
//! Most rows are usually on both sides. Files with the same rows are not matched at all. The other rows' hashes are added
//! up in slots, one side's against the other's, and only the rows of slots that do not come to zero are sorted into parts
//! by key and matched.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::array::RecordBatch;
use foldhash::HashMap;
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::{Column, Digest};
use tidegate_overflow::{Buckets, HeldWords, Holder, in_turns};
use tidegate_profile::fingerprint::row_hashes;
use tidegate_profile::{Profile, Profiler};
use tidegate_store::{DataFile, Holding, Ledger, Piece, select, totals};

use crate::{Error, Result, Runner};

const ROWS_PER_SLOT: usize = 8;
/// About what a row takes in the table by which a part is matched.
const MATCH_BYTES: usize = 100;

/// One side.
pub(super) struct Rows<'a> {
    runner: &'a Runner<'a>,
    columns: &'a [Column],
    files: Vec<File<'a>>,
    profiler: Mutex<Profiler>,
}

struct File<'a> {
    path: &'a str,
    facts: &'a Arc<DataFile>,
    /// Two words for each row, a batch at a time.
    hashes: Vec<HeldWords>,
}

#[derive(Default)]
pub(super) struct Comparison {
    pub added: u64,
    pub removed: u64,
    pub changed: u64,
    pub unchanged: u64,
    /// For each shared column, how many of the changed rows differ in it.
    pub cells: Vec<u64>,
}

/// Also profiles both sides, each in all of its own columns.
pub(super) fn compare<'a>(
    old: &mut Rows<'a>,
    new: &mut Rows<'a>,
    key: &[Column],
    shared: &[Column],
) -> Result<Comparison> {
    let (memory, all) = (&old.runner.project.memory, [old.count(), new.count()]);
    let holder = &Holder::sole(memory);
    set_twins_aside(old, new)?;
    let rows = old.count().max(new.count());
    let room = memory.take(rows / ROWS_PER_SLOT * 16);
    let slots = (room.bytes() / 16).next_power_of_two();
    // One half of a hash chooses the slot, and the other is added to it.
    let (sums, slot) = (Mutex::new(vec![0u64; slots]), |high: u64| high as usize & (slots - 1));
    for (side, sign) in [(&mut *old, 1), (&mut *new, u64::MAX)] {
        side.hash(shared, holder, |hashes| {
            let sums = &mut **sums.lock();
            hashes
                .iter()
                .for_each(|[low, high]| sums[slot(*high)] = sums[slot(*high)].wrapping_add(low.wrapping_mul(sign)));
        })?;
    }
    let is_open: Vec<bool> = sums.into_inner().into_iter().map(|sum| sum != 0).collect();
    let open = is_open.iter().filter(|is_open| **is_open).count();
    let before = Buckets::for_work(holder, open * (1 + rows / slots) * MATCH_BYTES);
    let after = Buckets::new(holder, before.parts());
    old.suspects(key, |high| is_open[slot(high)], &before)?;
    new.suspects(key, |high| is_open[slot(high)], &after)?;

    let edited = [Buckets::new(holder, old.files.len()), Buckets::new(holder, new.files.len())];
    let counts = (0..before.parts()).into_par_iter().map(|part| pair(&before, &after, part, &edited));
    let (added, changed) = counts.try_reduce(|| (0, 0), |one, other| Ok((one.0 + other.0, one.1 + other.1)))?;
    drop((before, after, is_open, room));
    let was = Buckets::for_work(holder, changed as usize * (MATCH_BYTES + 8 * shared.len()));
    let is = Buckets::new(holder, was.parts());
    old.cells(&edited[0], shared, &was)?;
    new.cells(&edited[1], shared, &is)?;
    let unchanged = all[1] as u64 - added - changed;
    let removed = all[0] as u64 - unchanged - changed;
    Ok(Comparison { added, removed, changed, unchanged, cells: differing(&was, &is, shared.len())? })
}

/// Files that have the same rows on both sides are read once, for both profiles.
fn set_twins_aside(old: &mut Rows, new: &mut Rows) -> Result<()> {
    if old.columns != new.columns {
        return Ok(());
    }
    let mut unmatched = HashMap::<_, Vec<&str>>::default();
    new.files.iter().for_each(|file| unmatched.entry(totals(&file.pieces())).or_default().push(file.path));
    let (mut twins, mut pieces) = (BTreeSet::new(), Vec::new());
    old.files.retain(|file| {
        let twin = unmatched.get_mut(&totals(&file.pieces())).and_then(Vec::pop);
        twins.extend(twin);
        pieces.extend(twin.iter().flat_map(|_| file.pieces()));
        twin.is_none()
    });
    new.files.retain(|file| !twins.contains(file.path));
    old.runner.store.scan(&pieces, old.columns, |_, batch| {
        let hashes = old.profile(&batch)?;
        new.profiler.lock().add(&batch, &hashes);
        Ok::<_, Error>(())
    })?;
    Ok(())
}

/// Matches a part of the suspects, and gives how many were added and changed. For each side, `edited` gets the changed
/// rows of each file, with a number that both sides know them by.
fn pair(before: &Buckets, after: &Buckets, part: usize, edited: &[Buckets; 2]) -> Result<(u64, u64)> {
    // Without a key, a row may be there many times.
    let mut known = HashMap::<[u64; 2], (u64, u64, u64)>::default();
    for chunk in before.read(part) {
        for [low, high, hash, place] in chunk?.as_chunks().0 {
            known.entry([*low, *high]).or_insert((*hash, *place, 0)).2 += 1;
        }
    }
    let (mut added, mut changed) = (0, 0);
    for chunk in after.read(part) {
        let mut pairs = Vec::new();
        for [low, high, hash, place] in chunk?.as_chunks().0 {
            let Some((old_hash, old_place, copies @ 1..)) = known.get_mut(&[*low, *high]) else {
                added += 1;
                continue;
            };
            *copies -= 1;
            pairs.extend((old_hash != hash).then_some(([*old_place, *place], *low)));
        }
        changed += pairs.len() as u64;
        for (side, edited) in edited.iter().enumerate() {
            let each = pairs.iter().map(|(places, number)| (places[side], *number));
            edited.add(|lists| {
                each.for_each(|(place, number)| lists[(place >> 32) as usize].extend([place & 0xffff_ffff, number]))
            })?;
        }
    }
    Ok((added, changed))
}

/// For each column, how many rows differ in it.
fn differing(was: &Buckets, is: &Buckets, columns: usize) -> Result<Vec<u64>> {
    let counts = Mutex::new(vec![0; columns]);
    (0..was.parts()).into_par_iter().try_for_each(|part| {
        let chunks = was.read(part).collect::<Result<Vec<_>, _>>()?;
        let old: HashMap<u64, &[u64]> =
            chunks.iter().flat_map(|chunk| chunk.chunks(1 + columns)).map(|row| (row[0], row)).collect();
        for chunk in is.read(part) {
            let (chunk, mut counts) = (chunk?, counts.lock());
            for row in chunk.chunks(1 + columns) {
                let cells = old[&row[0]].iter().zip(row).skip(1);
                counts.iter_mut().zip(cells).for_each(|(count, (was, is))| *count += u64::from(was != is));
            }
        }
        Ok::<_, Error>(())
    })?;
    Ok(counts.into_inner())
}

impl File<'_> {
    fn pieces(&self) -> Vec<Piece> {
        Piece::of_file(self.path, self.facts).collect()
    }
}

impl<'a> Rows<'a> {
    pub fn new(runner: &'a Runner<'a>, ledger: &'a Ledger, private: &BTreeSet<String>) -> Self {
        let private: Vec<bool> = ledger.columns.iter().map(|column| private.contains(&column.name)).collect();
        let files = ledger.files.iter().filter(|(_, file)| file.holds == Holding::Table);
        let files = files.map(|(path, facts)| File { path, facts, hashes: Vec::new() }).collect();
        Self { runner, columns: &ledger.columns, files, profiler: Mutex::new(Profiler::new(&ledger.columns, &private)) }
    }

    pub fn into_profile(self) -> Profile {
        self.profiler.into_inner().finish()
    }

    fn count(&self) -> usize {
        self.files.iter().map(|file| file.facts.rows() as usize).sum()
    }

    /// Gives the batch's row hashes.
    fn profile(&self, batch: &RecordBatch) -> Result<Vec<Digest>> {
        self.runner.cancel.check()?;
        let hashes = row_hashes(batch);
        self.profiler.lock().add(batch, &hashes);
        Ok(hashes)
    }

    /// Profiles the rows, and keeps their hashes in the `shared` columns, which `note` is shown.
    fn hash(&mut self, shared: &[Column], holder: &Holder, note: impl Fn(&[[u64; 2]]) + Sync) -> Result<()> {
        let visit = |_: &Piece, batch: RecordBatch| {
            let all = self.profile(&batch)?;
            let hashes = if shared == self.columns { all } else { row_hashes(&select(&batch, shared)?) };
            let words: Vec<[u64; 2]> = hashes.into_iter().map(Digest::words).collect();
            note(&words);
            Ok::<_, Error>(holder.hold(words.into_flattened())?)
        };
        let pieces: Vec<Piece> = self.files.iter().flat_map(File::pieces).collect();
        let mut hashes = self.runner.store.scan(&pieces, self.columns, visit)?.into_iter();
        for file in &mut self.files {
            file.hashes = hashes.by_ref().take(file.facts.segments.len()).flatten().collect();
        }
        Ok(())
    }

    /// Adds the key, hash and place of each row that the other side may not have. It uses up the hashes.
    fn suspects(&mut self, key: &[Column], is_suspect: impl Fn(u64) -> bool + Sync, into: &Buckets) -> Result<()> {
        let runner = self.runner;
        let add = |(place, file): (usize, &mut File)| {
            runner.cancel.check()?;
            let (mut rows, mut hashes, mut first) = (Vec::new(), Vec::new(), 0);
            for held in std::mem::take(&mut file.hashes) {
                let words = held.words()?;
                for (hash, row) in
                    words.as_chunks::<2>().0.iter().zip(first..).filter(|([_, high], _)| is_suspect(*high))
                {
                    rows.push(row);
                    hashes.push(*hash);
                }
                first += words.len() as u32 / 2;
            }
            let keys = match key {
                [] => hashes.clone(),
                _ => runner
                    .store
                    .pick(file.path, file.facts, key, &rows)?
                    .iter()
                    .flat_map(row_hashes)
                    .map(Digest::words)
                    .collect(),
            };
            let each = keys.into_iter().zip(hashes).zip(rows);
            Ok::<_, Error>(into.add(|lists| {
                for (([low, high], [hash, _]), row) in each {
                    lists[into.part_of(low)].extend([low, high, hash, (place as u64) << 32 | u64::from(row)]);
                }
            })?)
        };
        in_turns(self.files.iter_mut().enumerate().collect(), add).map(drop)
    }

    /// Adds the number of each edited row, and a hash of each of its cells.
    fn cells(&self, edited: &Buckets, columns: &[Column], into: &Buckets) -> Result<()> {
        let add = |(place, file): (usize, &File)| {
            self.runner.cancel.check()?;
            let mut wanted = Vec::<[u64; 2]>::new();
            edited.read(place).try_for_each(|chunk| chunk.map(|chunk| wanted.extend(chunk.as_chunks::<2>().0)))?;
            wanted.sort_unstable();
            let (rows, mut numbers) =
                (Vec::from_iter(wanted.iter().map(|[row, _]| *row as u32)), wanted.iter().map(|[_, number]| *number));
            for batch in self.runner.store.pick(file.path, file.facts, columns, &rows)? {
                let column = |place| Ok(row_hashes(&batch.project(&[place])?));
                let cells = (0..columns.len()).map(column).collect::<Result<Vec<_>>>()?;
                into.add(|lists| {
                    for (row, number) in (0..batch.num_rows()).zip(&mut numbers) {
                        let list = &mut lists[into.part_of(number)];
                        list.push(number);
                        list.extend(cells.iter().map(|cells| cells[row].0 as u64));
                    }
                })?;
            }
            Ok::<_, Error>(())
        };
        in_turns(self.files.iter().enumerate().collect(), add).map(drop)
    }
}
