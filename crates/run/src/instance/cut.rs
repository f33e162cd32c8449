//! Which rows of the lender's sources a `sample` and an `until` keep.
//!
//! Invariant: a kept row's partners are kept, and so is every revision of its key. Keys are ranked by their hash
//! alone, so a smaller sample lies inside a larger one, whatever else the tables hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::BooleanBuffer;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use tidegate_core::{Column, Instant, Type};
use tidegate_project::{Asset, Link, Sample, Size};
use tidegate_store::keys::short_hashes;
use tidegate_store::{Holding, Ledger, Piece, Store, totals};

use super::cover;
use super::links::{Links, files};
use crate::Result;
use crate::intake::moments;
use crate::job::{Job, need, need_all, need_time};

/// For each row, the least hash of the sampled keys that bring it in.
pub(super) type Ranks = Vec<u64>;

/// As a rank, no key brings the row in. As a value, it is missing.
pub(super) const NONE: u64 = u64::MAX;
/// The rank of a row that is kept for a table that stays whole.
pub(super) const ALWAYS: u64 = NONE - 1;

pub(super) struct Cut(BTreeMap<String, BooleanBuffer>);

/// One of the lender's sources, with its rows numbered as in [`files`].
pub(super) struct Table<'a> {
    pub asset: &'a Asset,
    pub ledger: Arc<Ledger>,
    store: &'a Store,
    pieces: Vec<Piece>,
    /// Where the table's own rows end, those that have won an upsert, and all but the dropped.
    pub live: usize,
    winners: usize,
    revisions: usize,
    /// Hashes of the key, if some keys have several rows.
    keys: Option<Vec<u64>>,
    /// Whether `until` leaves each row in.
    is_in: Vec<bool>,
}

/// A link, with the hashes of its values on both sides.
struct Joined<'a> {
    link: &'a Link<'a>,
    values: Vec<u64>,
    targets: Vec<u64>,
}

struct Cutter<'a> {
    links: &'a Links<'a>,
    /// Parents first.
    tables: indexmap::IndexMap<&'a str, Table<'a>>,
    joined: Vec<Joined<'a>>,
}

impl Cut {
    pub fn new(job: &Job, store: &Store, links: &Links) -> Result<Self> {
        let tables = links.involved().map(|asset| Ok((asset.name.as_str(), Table::new(store, asset)?)));
        let mut cutter = Cutter { links, tables: tables.collect::<Result<_>>()?, joined: Vec::new() };
        for link in links.all.iter().filter(|link| links.cuts(link.parent)) {
            job.cancel.check()?;
            cutter.joined.push(cutter.join(link)?);
        }
        cutter.cut_by_date(job)?;
        let ranks = job.project.instance.sample.as_ref().map(|sample| cutter.sample(sample)).transpose()?;
        let kept = |(name, table): (&&str, &Table)| {
            let ranks = ranks.as_ref().map(|ranks| &ranks[name]);
            let is_kept = |row: usize| ranks.map_or(table.is_in[row], |ranks| ranks[row] != NONE);
            ((*name).to_owned(), BooleanBuffer::collect_bool(table.is_in.len(), is_kept))
        };
        Ok(Self(cutter.tables.iter().map(kept).collect()))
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
            let mut is_in = table.is_in.clone();
            for (by, end) in until.iter().filter(|(by, _)| by.source == table.asset.name) {
                let column = need_time(&table.ledger.columns, &by.column, "until", &by.source)?;
                let is_before = |batch: RecordBatch| {
                    let times = moments(batch.column(0), job.project.zone)?;
                    Ok(times.iter().map(|time| time.is_some_and(|time| Instant(time) < *end)).collect())
                };
                let before: Vec<bool> = table.read(std::slice::from_ref(column), is_before)?;
                is_in.iter_mut().zip(before).for_each(|(is_in, before)| *is_in &= before);
            }
            for Joined { link, values, targets } in self.joined_to(&table.asset.name) {
                let parent = &self.tables[link.parent];
                leave_out(&mut is_in, values, &gone(&targets[..parent.live], &parent.is_in));
            }
            for own in self.joined_within(&table.asset.name) {
                let mut before = Vec::new();
                while before != is_in {
                    before.clone_from(&is_in);
                    leave_out(&mut is_in, &own.values, &gone(&own.targets[..table.live], &before));
                }
            }
            if let Some(keys) = &table.keys {
                let gone = gone(&keys[..table.winners], &is_in);
                leave_out(&mut is_in, keys, &gone);
            }
            self.tables[place].is_in = is_in;
        }
        Ok(())
    }

    fn sample(&self, sample: &Sample) -> Result<BTreeMap<&'a str, Ranks>> {
        let (by, table) = (&sample.by, &self.tables[sample.by.source.as_str()]);
        let column = need(&table.ledger.columns, &by.column, "by", &by.source)?;
        let mut keys = table.hashes(std::slice::from_ref(column))?;
        table.limit(&mut keys);
        let last = match sample.size {
            Size::Share(share) => ((share * NONE as f64) as u64).min(ALWAYS - 1),
            Size::Keys(count) => {
                let mut distinct: Vec<u64> = keys[..table.live].iter().copied().filter(|key| *key != NONE).collect();
                distinct.par_sort_unstable();
                distinct.dedup();
                distinct.get(count - 1).copied().unwrap_or(ALWAYS - 1)
            }
        };
        let mut covering = BTreeSet::new();
        if sample.cover {
            let ranks = self.spread(&by.source, keys.clone());
            for name in &self.links.sampled {
                let leading = self.links.of_child(name).filter(|link| self.links.below.contains(link.parent));
                let mut ids: Vec<&str> = leading.map(|link| link.column).collect();
                ids.extend((*name == by.source).then_some(column.name.as_str()));
                covering.extend(cover::keys(&self.tables[name], &ranks[name], &ids)?);
            }
        }
        keys.par_iter_mut().filter(|key| **key > last && !covering.contains(key)).for_each(|key| *key = NONE);
        Ok(self.spread(&by.source, keys))
    }

    /// Hands the sampled table's ranks down to the rows that refer to it, and then up to those that they refer to.
    fn spread(&self, root: &str, mut keys: Ranks) -> BTreeMap<&'a str, Ranks> {
        let mut all = BTreeMap::<&str, Ranks>::new();
        for (name, table) in &self.tables {
            let start = if self.links.sampled.contains(name) { NONE } else { ALWAYS };
            let mut ranks = if *name == root { std::mem::take(&mut keys) } else { vec![start; table.is_in.len()] };
            for Joined { link, values, targets } in self.joined_to(name) {
                if self.links.below.contains(link.parent) {
                    let parents = &targets[..self.tables[link.parent].revisions];
                    lower(&mut ranks, values, &least(parents, &all[link.parent]));
                }
            }
            table.settle(&mut ranks);
            all.insert(name, ranks);
        }
        for (name, table) in self.tables.iter().rev() {
            let mut ranks = all.remove(name).unwrap_or_default();
            for Joined { link, values, targets } in self.joined.iter().filter(|joined| joined.link.parent == *name) {
                if let Some(children) = all.get(link.child) {
                    lower(&mut ranks, targets, &least(&values[..self.tables[link.child].revisions], children));
                }
            }
            table.settle(&mut ranks);
            for own in self.joined_within(name) {
                climb(&mut ranks, &own.values, &own.targets[..table.live]);
                table.settle(&mut ranks);
            }
            all.insert(name, ranks);
        }
        all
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
    fn new(store: &'a Store, asset: &'a Asset) -> Result<Self> {
        let ledger = store.ledger(&asset.name)?;
        let pieces: Vec<Piece> = files(&ledger).into_iter().flat_map(|(_, pieces)| pieces).collect();
        let through = |last| totals(pieces.iter().filter(|piece| piece.holds <= last)).0 as usize;
        let (live, winners, revisions) =
            (through(Holding::Table), through(Holding::Deleted), through(Holding::Superseded));
        let is_in = vec![true; through(Holding::Dropped)];
        let mut table = Self { asset, ledger, store, pieces, live, winners, revisions, keys: None, is_in };
        if revisions > winners {
            table.keys =
                Some(table.hashes(&need_all(&table.ledger.columns, &table.ledger.notes.key, "key", &asset.name)?)?);
        }
        Ok(table)
    }

    /// What `each` makes of every row, in order.
    pub fn read<T: Send>(
        &self,
        columns: &[Column],
        each: impl Fn(RecordBatch) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        Ok(self.store.scan(&self.pieces, columns, |_, batch| each(batch))?.into_iter().flatten().flatten().collect())
    }

    pub fn hashes(&self, columns: &[Column]) -> Result<Vec<u64>> {
        self.read(columns, |batch| Ok(short_hashes(batch.columns()).iter().map(|hash| hash.unwrap_or(NONE)).collect()))
    }

    /// The revisions of a key come in together, since the past is made of all of them.
    fn settle(&self, ranks: &mut Ranks) {
        self.limit(ranks);
        if let Some(keys) = &self.keys {
            let least = least(&keys[..self.revisions], ranks);
            lower(ranks, keys, &least);
            self.limit(ranks);
        }
    }

    fn limit(&self, ranks: &mut Ranks) {
        ranks.iter_mut().zip(&self.is_in).filter(|(_, is_in)| !**is_in).for_each(|(rank, _)| *rank = NONE);
    }
}

/// For each value, the least rank of its rows.
pub(super) fn least(values: &[u64], ranks: &[u64]) -> HashMap<u64, u64> {
    let mut least = HashMap::default();
    for (value, rank) in values.iter().zip(ranks).filter(|(value, rank)| **value != NONE && **rank != NONE) {
        least.entry(*value).and_modify(|least| *least = *rank.min(least)).or_insert(*rank);
    }
    least
}

fn lower(ranks: &mut [u64], values: &[u64], to: &HashMap<u64, u64>) {
    ranks.par_iter_mut().zip(values).for_each(|(rank, value)| *rank = to.get(value).map_or(*rank, |to| *to.min(rank)));
}

/// Follows a table's reference to itself, as from an employee to each manager above. The best rank goes first, so
/// that no row is passed twice.
fn climb(ranks: &mut [u64], values: &[u64], targets: &[u64]) {
    let rows: HashMap<u64, usize> = targets.iter().copied().zip(0..).filter(|(target, _)| *target != NONE).collect();
    let mut starts: Vec<usize> = (0..ranks.len()).filter(|row| ranks[*row] != NONE).collect();
    starts.sort_unstable_by_key(|row| ranks[*row]);
    for mut row in starts {
        while let Some(above) = rows.get(&values[row]).copied().filter(|above| ranks[*above] > ranks[row]) {
            (ranks[above], row) = (ranks[row], above);
        }
    }
}

/// The values that only rows left out have.
fn gone(values: &[u64], is_in: &[bool]) -> HashSet<u64> {
    let of = |wanted| values.iter().zip(is_in).filter(move |(_, is_in)| **is_in == wanted).map(|(value, _)| *value);
    let mut gone: HashSet<u64> = of(false).filter(|value| *value != NONE).collect();
    for value in of(true) {
        gone.remove(&value);
    }
    gone
}

fn leave_out(is_in: &mut [bool], values: &[u64], gone: &HashSet<u64>) {
    is_in.par_iter_mut().zip(values).for_each(|(is_in, value)| *is_in &= !gone.contains(value));
}
