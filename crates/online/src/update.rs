//! One change to a group's store, or a new filling of it.
//!
//! Invariant: all of an entity's change is in one write. A small update is one write in all; a large one marks the
//! header as partial until its last, so that after a crash the store is filled again.

use foldhash::HashSet;
use rayon::prelude::*;
use tidegate_temporal::Event;

use crate::revisions::{Edits, merge};
use crate::shape::key_of;
use crate::store::{Draft, FEED, NOTE, Store, Writes};
use crate::timeline::Timeline;
use crate::tree::Pages;
use crate::{Header, Item, Result, Revision, Shape};

/// Records are read, changed and written this many at a time, which keeps each command to Redis short.
const CHUNK: usize = 4096;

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
    pub fn add(self, shape: &Shape, items: Vec<Item>) -> Result<Self> {
        self.edit(shape, items.into_iter().map(|item| (item, 1)).collect(), Old::Stay)
    }

    /// Gives these owners these events, and no others.
    pub fn replace(self, shape: &Shape, owners: HashSet<Item>, items: Vec<Item>) -> Result<Self> {
        let edits = items.into_iter().map(|item| (item, 1)).chain(owners.into_iter().map(|owner| (owner, 0)));
        self.edit(shape, edits.collect(), Old::Go)
    }

    /// Merges rows of an upserted source with those that are stored. `signs` of life are never taken back.
    pub fn revise(mut self, shape: &Shape, mut rows: Vec<Revision>, signs: Vec<Item>) -> Result<Self> {
        rows.par_sort_unstable();
        let keys: Vec<&[Revision]> = rows.chunk_by(|one, next| one.owner() == next.owner()).collect();
        let (horizon, tidies) = (self.after.horizon, self.tidies);
        let oldest = shape.group.oldest_needed(horizon.0, i64::MIN);
        let is_needed = &|item: &[u8]| match shape.split(item) {
            ([FEED], _) => true,
            (_, event) => Event::read(event).is_ok_and(|event| event.time >= oldest),
        };
        let mut edits = self.each(
            &keys,
            |rows| rows[0].owner(),
            |pages, rows, root, made| merge(pages, root, rows, (horizon, tidies), &mut Edits { is_needed, made }),
        )?;
        drop(rows);
        edits.extend(signs.into_iter().map(|sign| (sign, 1)));
        self.edit(shape, edits, Old::MayBeRevised)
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

    fn edit(mut self, shape: &Shape, mut edits: Vec<(Item, i64)>, old: Old) -> Result<Self> {
        edits.par_sort_unstable();
        let owners: Vec<_> = edits.chunk_by(|one, next| next.0.starts_with(shape.split(&one.0).0)).collect();
        let (horizon, tidies) = (self.after.horizon, self.tidies);
        self.each(
            &owners,
            |edits| shape.split(&edits[0].0).0,
            |pages, edits, record, _| {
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
            },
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
        let mut edits = Vec::new();
        for owners in owners.chunks(CHUNK * 2 * rayon::current_num_threads()) {
            for (mut writes, more) in owners.par_chunks(CHUNK).map(chunk).collect::<Result<Vec<_>>>()? {
                if self.pending.len() >= CHUNK {
                    self.flush(true)?;
                }
                self.pending.append(&mut writes);
                edits.extend(more);
            }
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
