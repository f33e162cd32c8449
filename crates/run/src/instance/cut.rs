//! Which rows of the lender's sources a `sample` and an `until` keep.
//!
//! Invariant: a kept row's partners are kept, and so is every revision of its key. Keys are ranked by their hash
//! alone, so a smaller sample lies inside a larger one, whatever else the tables hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{BooleanBufferBuilder, RecordBatch};
use arrow::buffer::BooleanBuffer;
use foldhash::HashMap;
use tidegate_core::{Column, Instant, Type};
use tidegate_overflow::Holder;
use tidegate_project::{Asset, Link, Sample, Size};
use tidegate_store::keys::short_hashes;
use tidegate_store::{Holding, Ledger, Piece, Store};

use super::cover;
use super::links::{Links, files};
use super::words::{NONE, Words};
use crate::intake::moments;
use crate::job::{Job, need, need_all, need_time};
use crate::{Error, Result};

/// For each row, the least hash of the sampled keys that bring it in.
pub(super) type Ranks = Words;

/// The rank of a row that is kept for a table that stays whole.
pub(super) const ALWAYS: u64 = NONE - 1;
/// About what a row takes while a reference to its own table is followed.
const CLIMB_BYTES: usize = 80;

pub(super) struct Cut(BTreeMap<String, BooleanBuffer>);

/// One of the lender's sources, with its rows numbered as in [`files`].
pub(super) struct Table<'a> {
    pub asset: &'a Asset,
    pub ledger: Arc<Ledger>,
    store: &'a Store,
    holder: Holder,
    pieces: Vec<Piece>,
    /// The rows of each chunk of its [`Words`].
    sizes: Vec<usize>,
    /// In chunks: where the table's own rows end, those that have won an upsert, and all but the dropped.
    pub live: usize,
    winners: usize,
    revisions: usize,
    /// Hashes of the key, if some keys have several rows.
    keys: Option<Words>,
    /// The best rank that each row may have: [`NONE`] if `until` leaves it out, and else zero.
    floor: Words,
}

/// A link, with the hashes of its values on both sides.
struct Joined<'a> {
    link: &'a Link<'a>,
    values: Words,
    targets: Words,
}

struct Cutter<'a> {
    links: &'a Links<'a>,
    /// Parents first.
    tables: indexmap::IndexMap<&'a str, Table<'a>>,
    joined: Vec<Joined<'a>>,
}

impl Cut {
    pub fn new(job: &Job, store: &Store, links: &Links) -> Result<Self> {
        let tables = links.involved().map(|asset| Ok((asset.name.as_str(), Table::new(store, asset, &job.holder)?)));
        let mut cutter = Cutter { links, tables: tables.collect::<Result<_>>()?, joined: Vec::new() };
        for link in links.all.iter().filter(|link| links.cuts(link.parent)) {
            job.cancel.check()?;
            cutter.joined.push(cutter.join(link)?);
        }
        cutter.cut_by_date(job)?;
        let ranks = job.project.instance.sample.as_ref().map(|sample| cutter.sample(sample)).transpose()?;
        let kept = |(name, table): (&&str, &Table)| {
            let mut kept = BooleanBufferBuilder::new(table.floor.rows());
            for ranks in ranks.as_ref().map_or(&table.floor, |ranks| &ranks[name]).read() {
                let ranks = ranks?;
                kept.append_buffer(&BooleanBuffer::collect_bool(ranks.len(), |row| ranks[row] != NONE));
            }
            Ok(((*name).to_owned(), kept.finish()))
        };
        Ok(Self(cutter.tables.iter().map(kept).collect::<Result<_>>()?))
    }

    pub fn rows_of(&self, source: &str) -> &BooleanBuffer {
        &self.0[source]
    }
}

impl<'a> Cutter<'a> {
    fn join(&self, link: &'a Link<'a>) -> Result<Joined<'a>> {
        let (child, parent) = (&self.tables[link.child], &self.tables[link.parent]);
        let column = need(&child.ledger.columns, link.column, "references", link.child)?;
        let target = need(&parent.ledger.columns, link.target, "references", link.parent)?;
        let are_mixed = column.kind != target.kind && column.kind.is_number() && target.kind.is_number();
        let kind = if are_mixed { Type::Float } else { target.kind.clone() };
        let hashes = |table: &Table, column: &Column| table.hashes(&[Column::new(&column.name, kind.clone())]);
        Ok(Joined { link, values: hashes(child, column)?, targets: hashes(parent, target)? })
    }

    /// Leaves out the rows from the end on, and those that refer to them.
    fn cut_by_date(&mut self, job: &Job) -> Result<()> {
        let until = &job.project.instance.until;
        for place in 0..if until.is_empty() { 0 } else { self.tables.len() } {
            let table = &self.tables[place];
            let mut floor = table.floor.clone();
            for (by, end) in until.iter().filter(|(by, _)| by.source == table.asset.name) {
                let column = need_time(&table.ledger.columns, &by.column, "until", &by.source)?;
                let is_before = |time: Option<i64>| time.is_some_and(|time| Instant(time) < *end);
                let floors = |batch: RecordBatch| {
                    let times = moments(batch.column(0), job.project.zone)?;
                    Ok(times.iter().map(|time| if is_before(time) { 0 } else { NONE }).collect())
                };
                floor.raise(&table.read(std::slice::from_ref(column), floors)?)?;
            }
            for Joined { link, values, targets } in self.joined_to(&table.asset.name) {
                let parent = &self.tables[link.parent];
                leave_out(&mut floor, values, (&targets.first(parent.live), &parent.floor))?;
            }
            for own in self.joined_within(&table.asset.name) {
                let mut is_changed = true;
                while std::mem::take(&mut is_changed) {
                    let before = floor.clone();
                    leave_out(&mut floor, &own.values, (&own.targets.first(table.live), &before))?;
                    floor.each_with(&before, |now, before| is_changed |= now != before)?;
                }
            }
            if let Some(keys) = &table.keys {
                let before = floor.clone();
                leave_out(&mut floor, keys, (&keys.first(table.winners), &before))?;
            }
            self.tables[place].floor = floor;
        }
        Ok(())
    }

    fn sample(&self, sample: &Sample) -> Result<BTreeMap<&'a str, Ranks>> {
        let (by, table) = (&sample.by, &self.tables[sample.by.source.as_str()]);
        let column = need(&table.ledger.columns, &by.column, "by", &by.source)?;
        let mut keys = table.hashes(std::slice::from_ref(column))?;
        keys.raise(&table.floor)?;
        let last = match sample.size {
            Size::Share(share) => ((share * NONE as f64) as u64).min(ALWAYS - 1),
            Size::Keys(count) => nth_distinct(&keys.first(table.live), count)?.unwrap_or(ALWAYS - 1),
        };
        let mut covering = BTreeSet::new();
        if sample.cover {
            let ranks = self.spread(&by.source, keys.clone())?;
            for name in &self.links.sampled {
                let leading = self.links.of_child(name).filter(|link| self.links.below.contains(link.parent));
                let mut ids: Vec<&str> = leading.map(|link| link.column).collect();
                ids.extend((*name == by.source).then_some(column.name.as_str()));
                covering.extend(cover::keys(&self.tables[name], &ranks[name], &ids)?);
            }
        }
        keys.edit(|_, keys| {
            keys.iter_mut().filter(|key| **key > last && !covering.contains(key)).for_each(|key| *key = NONE);
            Ok(())
        })?;
        self.spread(&by.source, keys)
    }

    /// Hands the sampled table's ranks down to the rows that refer to it, and then up to those that they refer to.
    fn spread(&self, root: &str, keys: Ranks) -> Result<BTreeMap<&'a str, Ranks>> {
        let (mut all, mut keys) = (BTreeMap::<&str, Ranks>::new(), Some(keys));
        for (name, table) in &self.tables {
            let start = if self.links.sampled.contains(name) { NONE } else { ALWAYS };
            let mut ranks =
                keys.take_if(|_| *name == root).unwrap_or_else(|| Words::same(&table.holder, start, &table.sizes));
            for Joined { link, values, targets } in self.joined_to(name) {
                if self.links.below.contains(link.parent) {
                    lower(&mut ranks, values, (&targets.first(self.tables[link.parent].revisions), &all[link.parent]))?;
                }
            }
            table.settle(&mut ranks)?;
            all.insert(name, ranks);
        }
        for (name, table) in self.tables.iter().rev() {
            let Some(mut ranks) = all.remove(name) else { continue };
            for Joined { link, values, targets } in self.joined.iter().filter(|joined| joined.link.parent == *name) {
                if let Some(children) = all.get(link.child) {
                    lower(&mut ranks, targets, (&values.first(self.tables[link.child].revisions), children))?;
                }
            }
            table.settle(&mut ranks)?;
            for own in self.joined_within(name) {
                table.climb(&mut ranks, own)?;
                table.settle(&mut ranks)?;
            }
            all.insert(name, ranks);
        }
        Ok(all)
    }

    fn joined_within(&self, table: &str) -> impl Iterator<Item = &Joined<'a>> {
        self.joined.iter().filter(move |joined| joined.link.child == table && joined.link.parent == table)
    }

    /// A table's links to other tables.
    fn joined_to(&self, child: &str) -> impl Iterator<Item = &Joined<'a>> {
        self.joined.iter().filter(move |joined| joined.link.child == child && joined.link.parent != child)
    }
}

impl<'a> Table<'a> {
    fn new(store: &'a Store, asset: &'a Asset, holder: &Holder) -> Result<Self> {
        let (ledger, holder) = (store.ledger(&asset.name)?, holder.clone());
        let pieces: Vec<Piece> = files(&ledger).into_iter().flat_map(|(_, pieces)| pieces).collect();
        let chunks = store.scan(&pieces, &[], |piece, batch| Ok::<_, Error>((piece.holds, batch.num_rows())))?.concat();
        let through = |last| chunks.partition_point(|(holds, _)| *holds <= last);
        let (live, winners, revisions) =
            (through(Holding::Table), through(Holding::Deleted), through(Holding::Superseded));
        let sizes: Vec<usize> = chunks.iter().map(|(_, rows)| *rows).collect();
        let floor = Words::same(&holder, 0, &sizes);
        let mut table =
            Self { asset, ledger, store, holder, pieces, sizes, live, winners, revisions, keys: None, floor };
        if revisions > winners {
            table.keys =
                Some(table.hashes(&need_all(&table.ledger.columns, &table.ledger.notes.key, "key", &asset.name)?)?);
        }
        Ok(table)
    }

    /// What `each` makes of every row.
    pub fn read(&self, columns: &[Column], each: impl Fn(RecordBatch) -> Result<Vec<u64>> + Sync) -> Result<Words> {
        let chunks =
            self.store.scan(&self.pieces, columns, |_, batch| Ok::<_, Error>(self.holder.hold(each(batch)?)?))?;
        Ok(Words::new(&self.holder, chunks.into_iter().flatten().zip(self.sizes.iter().copied())))
    }

    pub fn hashes(&self, columns: &[Column]) -> Result<Words> {
        self.read(columns, |batch| Ok(short_hashes(batch.columns()).iter().map(|hash| hash.unwrap_or(NONE)).collect()))
    }

    /// The revisions of a key come in together, since the past is made of all of them.
    fn settle(&self, ranks: &mut Ranks) -> Result<()> {
        ranks.raise(&self.floor)?;
        if let Some(keys) = &self.keys {
            lower(ranks, keys, (&keys.first(self.revisions), &ranks.clone()))?;
            ranks.raise(&self.floor)?;
        }
        Ok(())
    }

    /// Follows the table's reference to itself, as from an employee to each manager above. The best rank goes first, so
    /// that no row is passed twice. A chain may lead anywhere, so this cannot be done in parts.
    fn climb(&self, all: &mut Ranks, own: &Joined) -> Result<()> {
        let (memory, bytes) = (self.holder.memory(), all.rows() * CLIMB_BYTES);
        if bytes > memory.allowance() {
            let what = format!("for a sample, the references of `{}` to itself", self.asset.name);
            return Err(Error::wrong(memory.too_small(&what, bytes)));
        }
        let _room = memory.take(bytes);
        let whole = |words: &Words| {
            Ok::<Vec<u64>, Error>(words.read().collect::<Result<Vec<_>>>()?.iter().flatten().copied().collect())
        };
        let (mut ranks, values, targets) = (whole(all)?, whole(&own.values)?, whole(&own.targets.first(self.live))?);
        let rows: HashMap<u64, usize> = targets.into_iter().zip(0..).filter(|(target, _)| *target != NONE).collect();
        let mut starts: Vec<usize> = (0..ranks.len()).filter(|row| ranks[*row] != NONE).collect();
        starts.sort_unstable_by_key(|row| ranks[*row]);
        for mut row in starts {
            while let Some(above) = rows.get(&values[row]).copied().filter(|above| ranks[*above] > ranks[row]) {
                (ranks[above], row) = (ranks[row], above);
            }
        }
        let firsts = Vec::from_iter(self.sizes.iter().scan(0, |end, rows| Some(std::mem::replace(end, *end + rows))));
        all.edit(|chunk, words| {
            words.copy_from_slice(&ranks[firsts[chunk]..][..words.len()]);
            Ok(())
        })
    }
}

/// Gives each row the least rank of the `other` rows that have its value, if that is lower than its own.
fn lower(ranks: &mut Ranks, values: &Words, other: (&Words, &Ranks)) -> Result<()> {
    ranks.meet(values, &other.0.least(other.1, |rank| rank != NONE)?, u64::min)
}

/// Leaves out each row whose value some of the `other` rows have, all of which are left out.
fn leave_out(floor: &mut Words, values: &Words, other: (&Words, &Words)) -> Result<()> {
    floor.meet(values, &other.0.least(other.1, |_| true)?, u64::max)
}

/// Counting from 1 and from the least, of the keys that are not missing.
fn nth_distinct(keys: &Words, count: usize) -> Result<Option<u64>> {
    let (mut least, mut limit) = (Vec::new(), NONE);
    let trim = |least: &mut Vec<u64>| {
        least.sort_unstable();
        least.dedup();
        least.truncate(count);
        least.get(count - 1).copied()
    };
    for chunk in keys.read() {
        least.extend(chunk?.iter().filter(|key| **key < limit));
        if least.len() / 2 > count {
            limit = trim(&mut least).unwrap_or(NONE);
        }
    }
    Ok(trim(&mut least))
}
