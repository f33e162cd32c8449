//! One entity's events in order of time, and the values that they give at an instant.
//!
//! Invariant: a child's folds are of its events that nothing replaces, and stand in for it only once every other
//! event in it has been replaced. So a lookup reads the two edges of a window, and what is not yet settled.

use std::borrow::Cow;

use tidegate_core::{Duration, Instant};
use tidegate_temporal::cell::sortable;
use tidegate_temporal::{Event, Fold, earliest};

use crate::shape::is_settled;
use crate::store::FEED;
use crate::tree::{Edit, Met, Node, Pages, Then, Tree, join, put, take};
use crate::{Error, Result, Shape, distinct};

/// What a branch knows of a child's events.
#[derive(Clone, Copy)]
pub struct Summary<'a> {
    pub first: i64,
    pub last: i64,
    /// None of them stands before the one, or after the other.
    stands_from: i64,
    stands_to: i64,
    /// From here on, the events that stand are exactly those that last.
    settled: i64,
    /// How many of them last.
    pub lasting: i64,
    folds: &'a [u8],
}

/// An owner's record: the root of its events, and then two roots for each input whose distinct values are counted.
pub fn roots(mut record: &[u8]) -> Result<Vec<&[u8]>> {
    let mut roots = Vec::new();
    while !record.is_empty() {
        roots.push(take(&mut record)?);
    }
    Ok(roots)
}

pub fn events_of(mut record: &[u8]) -> Result<&[u8]> {
    if record.is_empty() { Ok(record) } else { take(&mut record) }
}

impl<'a> Summary<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let (words, folds) = bytes.split_at_checked(48).ok_or(Error::Damaged)?;
        let [first, last, stands_from, stands_to, settled, lasting] =
            std::array::from_fn(|place| i64::from_le_bytes(words.as_chunks().0[place]));
        Ok(Self { first, last, stands_from, stands_to, settled, lasting, folds })
    }

    fn of(event: &Event, count: u64) -> Self {
        let stands_from = event.time.max(event.known);
        let (settled, lasting) =
            if event.lasts() { (stands_from, count.cast_signed()) } else { (event.stands_to + 1, 0) };
        Self {
            first: event.time,
            last: event.time,
            stands_from,
            stands_to: event.stands_to,
            settled,
            lasting,
            folds: &[],
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            stands_from: self.stands_from.min(other.stands_from),
            stands_to: self.stands_to.max(other.stands_to),
            settled: self.settled.max(other.settled),
            lasting: self.lasting + other.lasting,
            folds: &[],
        }
    }

    pub fn may_stand_at(&self, at: i64) -> bool {
        (self.stands_from..=self.stands_to).contains(&at)
    }

    /// Whether the window holds all its lasting events, and no others of it.
    pub fn is_within(&self, at: i64, length: Duration) -> bool {
        self.first >= earliest(at, Some(length)) && self.last < at && self.settled <= at
    }
}

/// Some of a group's folds, by their place among all of them.
pub struct Folds<'a> {
    shape: &'a Shape,
    /// Each with its value's place in the group.
    pub each: Vec<Option<(usize, Fold<'a>)>>,
}

impl<'a> Folds<'a> {
    pub fn new(shape: &'a Shape, wanted: impl Fn(usize) -> bool) -> Self {
        Self { shape, each: shape.folds().map(|fold| wanted(fold.0).then_some(fold)).collect() }
    }

    fn add(&mut self, event: &Event, count: u64) -> Result<()> {
        for (value, fold) in self.each.iter_mut().flatten() {
            fold.add(self.shape.input(*value).map(|(place, _)| event.cell(place)), count)?;
        }
        Ok(())
    }

    fn merge(&mut self, summary: &Summary) -> Result<()> {
        let mut written = summary.folds;
        for fold in &mut self.each {
            let bytes = take(&mut written)?;
            fold.iter_mut().try_for_each(|(_, fold)| fold.merge_written(bytes))?;
        }
        Ok(())
    }

    /// Takes in the events of a window.
    pub fn gather(&mut self, pages: &Pages, root: &[u8], at: i64, length: Duration) -> Result<()> {
        let oldest = earliest(at, Some(length));
        let mut meet = |met: Met| match met {
            Met::Child(child) => match Summary::read(child.summary)? {
                summary if summary.last < oldest => Ok(Then::Stop),
                summary if summary.is_within(at, length) => self.merge(&summary).map(|()| Then::Pass),
                summary => Ok(Then::enter_if(summary.first < at && summary.may_stand_at(at))),
            },
            Met::Item(item, count) => match Event::read(item)? {
                event if event.time < oldest => Ok(Then::Stop),
                event if event.is_in_window(at, length) => self.add(&event, count).map(|()| Then::Pass),
                _ => Ok(Then::Pass),
            },
        };
        pages.walk(root, &mut meet).map(drop)
    }
}

/// A node's summary, with the folds of this group if there is one.
pub fn summarise(node: &Node, shape: Option<&Shape>) -> Result<Vec<u8>> {
    let (mut parts, mut folds) = (Vec::new(), shape.map(|shape| Folds::new(shape, |_| true)));
    match node {
        Node::Leaf(items) => {
            for (item, count) in items {
                let event = Event::read(item)?;
                folds.iter_mut().filter(|_| event.lasts()).try_for_each(|folds| folds.add(&event, *count))?;
                parts.push(Summary::of(&event, *count));
            }
        }
        Node::Branch(children) => {
            for child in children {
                let summary = Summary::read(child.summary)?;
                folds.iter_mut().try_for_each(|folds| folds.merge(&summary))?;
                parts.push(summary);
            }
        }
    }
    let all = parts.into_iter().reduce(Summary::and).ok_or(Error::Damaged)?;
    let words = [all.first, all.last, all.stands_from, all.stands_to, all.settled, all.lasting];
    let mut bytes = words.map(i64::to_le_bytes).concat();
    for (_, fold) in folds.iter().flat_map(|folds| folds.each.iter().flatten()) {
        let mut written = Vec::new();
        fold.write(&mut written);
        put(&mut bytes, &written);
    }
    Ok(bytes)
}

/// What `pick` makes of the latest event that stands at `at`, is no older than `within`, and suits it.
pub fn latest<T>(
    pages: &Pages,
    root: &[u8],
    at: i64,
    within: Option<Duration>,
    mut pick: impl FnMut(&Event) -> Option<T>,
) -> Result<Option<T>> {
    let (oldest, mut found) = (earliest(at, within), None);
    pages.walk(root, &mut |met| match met {
        Met::Child(child) => match Summary::read(child.summary)? {
            summary if summary.last < oldest => Ok(Then::Stop),
            summary => Ok(Then::enter_if(summary.may_stand_at(at))),
        },
        Met::Item(item, _) => {
            let event = Event::read(item)?;
            if event.time >= oldest && event.stands_at(at) {
                found = pick(&event);
            }
            Ok(if event.time < oldest || found.is_some() { Then::Stop } else { Then::Pass })
        }
    })?;
    Ok(found)
}

/// One owner's record, as it is being changed.
pub struct Timeline<'a> {
    pub shape: &'a Shape,
    pub owner: &'a [u8],
    pub record: Cow<'a, [u8]>,
}

impl Timeline<'_> {
    pub fn edit(&mut self, pages: &mut Pages, edits: Vec<Edit>) -> Result<()> {
        if edits.is_empty() {
            return Ok(());
        }
        let (shape, before) = ((self.owner != [FEED]).then_some(self.shape), roots(&self.record)?);
        let inputs = shape.map(Shape::distinct).unwrap_or_default();
        let tree = Tree { name: (self.owner, 0), summarise: &|node| summarise(node, shape) };
        let root = |place: usize| before.get(place).copied().unwrap_or_default();
        let repeated = if inputs.is_empty() { vec![] } else { edits.clone() };
        let mut after = vec![pages.edit(tree, root(0), edits)?];
        // The values of a leaf are counted as they are read, so only a larger timeline has them indexed.
        let is_indexed = Node::is_branch(root(0));
        if !inputs.is_empty() && (is_indexed || Node::is_branch(&after[0])) {
            let all = if is_indexed { vec![] } else { pages.items(&after[0], None)? };
            let edits = if is_indexed { repeated } else { borrowed(&all, 1) };
            for input in inputs {
                let place = after.len();
                after.extend(distinct::edit(
                    pages,
                    (self.owner, place),
                    [root(place), root(place + 1)],
                    input,
                    &edits,
                )?);
            }
        }
        self.record = if after.iter().all(Vec::is_empty) { vec![] } else { join(&after) }.into();
        Ok(())
    }

    /// Makes these its only events.
    pub fn replace(&mut self, pages: &mut Pages, events: Vec<Edit>) -> Result<()> {
        let old = pages.items(events_of(&self.record)?, None)?;
        self.edit(pages, [borrowed(&old, -1), events].concat())
    }

    /// Drops the events that no ask at or after `horizon` can see. If events are never taken away, that includes those
    /// that a later one has beaten for good.
    pub fn prune(&mut self, pages: &mut Pages, horizon: Instant, only_grows: bool) -> Result<()> {
        let (root, group) = (events_of(&self.record)?, &self.shape.group);
        let oldest = if self.owner == [FEED] {
            earliest(horizon.0, group.max_lag)
        } else if only_grows && group.has_latest() {
            let mut wanted = self.shape.contenders();
            let last = latest(pages, root, horizon.0, group.ttl, |event| {
                wanted -= usize::from(is_settled(event, horizon));
                (wanted == 0).then_some(event.time)
            })?;
            group.oldest_needed(horizon.0, last.unwrap_or(i64::MIN))
        } else {
            group.oldest_needed(horizon.0, i64::MIN)
        };
        let old = pages.items(root, Some(&sortable(oldest)))?;
        self.edit(pages, borrowed(&old, -1))
    }
}

pub fn borrowed(items: &[(Vec<u8>, i64)], sign: i64) -> Vec<Edit<'_>> {
    items.iter().map(|(item, count)| (item.as_slice(), sign * count)).collect()
}
