//! One change to a group's store, or a new filling of it.
//!
//! Invariant: all of an entity's change is in one write. A small update is one write in all; a large one marks the
//! header as partial until its last, so that after a crash the store is filled again.

use foldhash::HashSet;
use itertools::Itertools;
use rayon::prelude::*;
use tidegate_core::Memory;
use tidegate_overflow::{Record, Sorter, demand};
use tidegate_temporal::Event;

use crate::revisions::{Edits, merge};
use crate::shape::key_of;
use crate::store::{Draft, FEED, NOTE, Store, Writes};
use crate::timeline::Timeline;
use crate::tree::Pages;
use crate::{Header, Item, Result, Revision, Shape};

/// Records are read, changed and written this many at a time, which keeps each command to Redis short.
const CHUNK: usize = 4096;
/// The owners that are changed side by side have about this many bytes of new rows.
const LOT_BYTES: usize = 4 << 20;
/// While an owner is changed, its new rows take this many times their own size.
const WORKING_FACTOR: usize = 3;

pub struct Update<'a> {
    store: &'a dyn Store,
    target: Target<'a>,
    after: Header,
    /// Whether what has passed out of reach is dropped from the records that change. Its cost has no bound.
    tidies: bool,
    pending: Writes,
}

enum Target<'a> {
    /// With the header that it has now.
    Store(Header),
    Draft(Box<dyn Draft + 'a>),
}

/// What becomes of the events that an entity has.
#[derive(Clone, Copy, PartialEq)]
enum Old {
    Stay,
    MayBeRevised,
    Go,
}

impl<'a> Update<'a> {
    /// Of a store whose header is `before`.
    pub fn change(store: &'a dyn Store, before: Header, after: Header) -> Self {
        Self {
            store,
            target: Target::Store(before),
            after,
            tidies: before.tables != after.tables,
            pending: Writes::new(),
        }
    }

    /// Readers keep to what the store holds until this is finished. It takes one call that adds or revises.
    pub fn fill(store: &'a dyn Store, after: Header) -> Result<Self> {
        let after = after.after(store.header()?.map_or(0, |before| before.serial));
        Ok(Self { store, target: Target::Draft(store.draft()?), after, tidies: false, pending: Writes::new() })
    }

    /// Adds the events of a table whose rows are never revised.
    pub fn add(mut self, shape: &Shape, items: impl Into<Sorter<Item>>) -> Result<Self> {
        let items: Sorter<Item> = items.into();
        // So many are a sign that the sieve has had no room for some entities, and has passed all their events.
        self.tidies |= items.has_spilled();
        self.edit(shape, items.memory().cloned(), items.finish().map(|item| Ok((item?, 1))), Old::Stay)
    }

    /// Gives these owners these events, and no others.
    pub fn replace(self, shape: &Shape, owners: HashSet<Item>, items: impl Into<Sorter<Item>>) -> Result<Self> {
        let items: Sorter<Item> = items.into();
        items.add(owners.into_iter().collect())?;
        let counted = |item: Item| {
            let is_event = !shape.split(&item).1.is_empty();
            (item, i64::from(is_event))
        };
        self.edit(shape, items.memory().cloned(), items.finish().map(|item| item.map(counted)), Old::Go)
    }

    /// Merges rows of an upserted source with those that are stored. `signs` of life are never taken back.
    pub fn revise(
        mut self,
        shape: &Shape,
        rows: impl Into<Sorter<Revision>>,
        signs: impl Into<Sorter<Item>>,
    ) -> Result<Self> {
        let (rows, signs): (Sorter<Revision>, Sorter<Item>) = (rows.into(), signs.into());
        let (memory, horizon, tidies) = (rows.memory().cloned(), self.after.horizon, self.tidies);
        let edits = memory.as_ref().map_or_else(|| Vec::new().into(), Sorter::new);
        let oldest = shape.group.oldest_needed(horizon.0, i64::MIN);
        let is_needed = &|item: &[u8]| match shape.split(item) {
            ([FEED], _) => true,
            (_, event) => Event::read(event).is_ok_and(|event| event.time >= oldest),
        };
        in_lots(rows.finish(), Revision::owner, memory.as_ref(), |keys| {
            let made = self.each(
                keys,
                |rows| rows[0].owner(),
                |pages, rows, root, made| merge(pages, root, rows, (horizon, tidies), &mut Edits { is_needed, made }),
            )?;
            Ok(edits.add(made)?)
        })?;
        for signs in &signs.finish().chunks(CHUNK) {
            edits.add(signs.map(|sign| sign.map(|sign| (sign, 1))).collect::<Result<_, _>>()?)?;
        }
        self.edit(shape, memory, edits.finish(), Old::MayBeRevised)
    }

    /// Gives the new header. `note` is for [`Store::note`] to give back.
    pub fn finish(mut self, note: Option<Vec<u8>>) -> Result<Header> {
        self.pending.extend(note.map(|note| (NOTE.to_vec(), Some(note))));
        self.flush(false)?;
        match self.target {
            Target::Draft(draft) => draft.publish(&self.after).map(|()| self.after),
            Target::Store(header) => Ok(header),
        }
    }

    /// The edits are in order.
    fn edit(
        mut self,
        shape: &Shape,
        memory: Option<Memory>,
        edits: impl Iterator<Item = tidegate_overflow::Result<(Item, i64)>>,
        old: Old,
    ) -> Result<Self> {
        let (horizon, tidies) = (self.after.horizon, self.tidies);
        let change = |pages: &mut Pages, edits: &[(Item, i64)], record: &[u8], _: &mut Vec<(Item, i64)>| {
            let owner = shape.split(&edits[0].0).0;
            let events =
                edits.iter().filter(|(_, count)| *count != 0).map(|(item, count)| (&item[owner.len()..], *count));
            let mut timeline = Timeline { shape, owner, record: record.into() };
            match old {
                Old::Go => timeline.replace(pages, events.collect())?,
                _ => timeline.edit(pages, events.collect())?,
            }
            if tidies && old != Old::Go {
                timeline.prune(pages, horizon, old == Old::Stay)?;
            }
            Ok(timeline.record.into_owned())
        };
        in_lots(
            edits,
            |(item, _)| shape.split(item).0,
            memory.as_ref(),
            |owners| self.each(owners, |edits| shape.split(&edits[0].0).0, change).map(drop),
        )?;
        Ok(self)
    }

    /// Replaces each owner's record with what `change` makes of it, and gathers the edits that `change` adds.
    fn each<'t, T: Sync>(
        &mut self,
        owners: &[&'t [T]],
        owner: impl Fn(&'t [T]) -> &'t [u8] + Sync,
        change: impl Fn(&mut Pages, &[T], &[u8], &mut Vec<(Item, i64)>) -> Result<Vec<u8>> + Sync,
    ) -> Result<Vec<(Item, i64)>> {
        let store = matches!(self.target, Target::Store(_)).then_some(self.store);
        let chunk = |owners: &[&'t [T]]| {
            let keys: Vec<_> = owners.iter().map(|items| key_of(owner(items))).collect();
            let records = match store {
                Some(store) => store.get(&keys.iter().map(AsRef::as_ref).collect::<Vec<_>>())?.1,
                None => vec![None; keys.len()],
            };
            let (mut pages, mut edits, mut changed) = (Pages::new(store), Vec::new(), Vec::new());
            for ((items, key), before) in owners.iter().zip(keys).zip(records) {
                let before = before.unwrap_or_default();
                let after = change(&mut pages, items, &before, &mut edits)?;
                if after != before {
                    changed.push((key.into_owned(), Some(after).filter(|after| !after.is_empty())));
                }
            }
            // They are in order, so this is far cheaper than inserting each.
            pages.writes.append(&mut Writes::from_iter(changed));
            Ok((pages.writes, edits))
        };
        let size = owners.len().div_ceil(2 * rayon::current_num_threads()).clamp(CHUNK / 16, CHUNK);
        let mut edits = Vec::new();
        for (mut writes, more) in owners.par_chunks(size).map(chunk).collect::<Result<Vec<_>>>()? {
            let weight: usize = self.pending.values().flatten().map(Vec::len).sum();
            if self.pending.len() >= CHUNK || weight >= LOT_BYTES {
                self.flush(true)?;
            }
            self.pending.append(&mut writes);
            edits.extend(more);
        }
        Ok(edits)
    }

    fn flush(&mut self, is_partial: bool) -> Result<()> {
        let writes = std::mem::take(&mut self.pending);
        match &mut self.target {
            Target::Draft(draft) => draft.write(&writes),
            Target::Store(header) => {
                let next = Header { is_partial, ..self.after }.after(header.serial);
                self.store.write(&std::mem::replace(header, next), &next, &writes)
            }
        }
    }
}

/// Hands sorted records to `change` some owners at a time, each with all of its own.
fn in_lots<T: Record>(
    records: impl Iterator<Item = tidegate_overflow::Result<T>>,
    owner: impl for<'r> Fn(&'r T) -> &'r [u8],
    memory: Option<&Memory>,
    mut change: impl FnMut(&[&[T]]) -> Result<()>,
) -> Result<()> {
    let (mut records, mut lot, mut ends) = (records.peekable(), Vec::new(), Vec::new());
    let most = memory.map_or(usize::MAX, tidegate_overflow::most_at_once) / WORKING_FACTOR;
    let size = |record: &T| size_of::<T>() + record.owns();
    while records.peek().is_some() {
        let (mut bytes, mut largest) = (0, 0);
        while bytes < LOT_BYTES
            && let Some(first) = records.next().transpose()?
        {
            let (start, mut its) = (lot.len(), size(&first));
            lot.push(first);
            while let Some(Ok(next)) =
                records.next_if(|next| next.as_ref().is_ok_and(|next| owner(next) == owner(&lot[start])))
            {
                its += size(&next);
                // Beyond that they are only counted, for the message.
                lot.extend((its <= most).then_some(next));
            }
            (bytes, largest) = (bytes + its, its.max(largest));
            ends.push(lot.len());
        }
        let what = "in the online store, the new rows of one entity";
        let _room = memory.map(|memory| demand(memory, what, largest * WORKING_FACTOR)).transpose()?;
        change(&Vec::from_iter(ends.iter().scan(0, |start, end| Some(&lot[std::mem::replace(start, *end)..*end]))))?;
        lot.clear();
        ends.clear();
    }
    Ok(())
}
