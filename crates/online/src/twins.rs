//! Finds twins that differ: revisions of one key that are known from the same moment, and give other events.

use std::borrow::Cow;
use std::collections::BTreeMap;

use crate::revisions::Row;
use crate::shape::key_of;
use crate::tree::{Met, Pages, Then};
use crate::{Result, Revision, Store};

/// By owner and moment, the items of the revisions that are stored or have been added.
#[derive(Default)]
pub struct Twins<'a>(BTreeMap<(&'a [u8], i64), Cow<'a, [u8]>>);

impl<'a> Twins<'a> {
    /// With the stored twins of these. No one may write to the store meanwhile.
    pub fn new(store: &dyn Store, revisions: impl IntoIterator<Item = &'a Revision>) -> Result<Self> {
        let (mut twins, mut earliest) = (Self::default(), BTreeMap::new());
        for revision in revisions {
            let known = revision.row().known;
            earliest.entry(revision.owner()).and_modify(|earliest| *earliest = known.min(*earliest)).or_insert(known);
        }
        if earliest.is_empty() {
            return Ok(twins);
        }
        let keys: Vec<_> = earliest.keys().map(|owner| key_of(owner)).collect();
        let (pages, roots) = (Pages::new(Some(store)), store.get(&Vec::from_iter(keys.iter().map(AsRef::as_ref)))?.1);
        for ((owner, earliest), root) in earliest.into_iter().zip(roots) {
            pages.walk(&root.unwrap_or_default(), &mut |met| {
                let Met::Item(item, _) = met else { return Ok(Then::Enter) };
                let row = Row::read(item)?;
                twins.0.insert((owner, row.known), row.items.to_vec().into());
                // Each stored row is known before it is replaced, and those below it are replaced no later.
                Ok(if row.stands_to < earliest { Then::Stop } else { Then::Pass })
            })?;
        }
        Ok(twins)
    }

    /// The place of the first that differs from a twin, here or among those before it.
    pub fn first_unlike(&self, revisions: &[Revision]) -> Option<usize> {
        let mut earlier = BTreeMap::new();
        revisions.iter().position(|revision| {
            let Row { known, items, .. } = revision.row();
            let name = (revision.owner(), known);
            *earlier.entry(name).or_insert(items) != items || self.0.get(&name).is_some_and(|twin| **twin != *items)
        })
    }

    pub fn add(&mut self, revisions: &'a [Revision]) {
        let entry = |revision: &'a Revision| ((revision.owner(), revision.row().known), revision.row().items.into());
        self.0.extend(revisions.iter().map(entry));
    }
}
