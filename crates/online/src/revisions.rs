//! The rows of each key of an upserted source, by which a new one finds the events that it replaces.
//!
//! Invariant: merging rows gives the same events in any order and however often, so a retry counts for nothing. A row
//! is forgotten only once it can never stand again, and by then it can change no other's fate.

use tidegate_core::Instant;
use tidegate_overflow::Record;
use tidegate_temporal::FOREVER;
use tidegate_temporal::cell::{from_sortable, sortable};

use crate::store::REVISIONS;
use crate::tree::{Met, Pages, Then, Tree, leaf, put, take};
use crate::{Error, Item, Result};

/// One row of an upserted source. Revisions sort by key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Revision {
    /// The owner, and then the row as its key's tree holds it.
    bytes: Box<[u8]>,
    owner: u32,
}

/// A row as it is stored: its standing, its items, the standing's length, when it is known, and when it is replaced.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    /// All but the last.
    fixed: &'a [u8],
    standing: &'a [u8],
    pub items: &'a [u8],
    pub known: i64,
    pub stands_to: i64,
}

/// What becomes of the events that can still count.
pub(crate) struct Edits<'a> {
    pub is_needed: &'a dyn Fn(&[u8]) -> bool,
    pub made: &'a mut Vec<(Item, i64)>,
}

impl Revision {
    /// The greater `standing` wins, and replaces the others from `known`. No standing may be the start of another. A
    /// delete has no items.
    pub fn new(key: &[u8], standing: &[u8], known: i64, items: impl IntoIterator<Item = Item>) -> Self {
        let mut bytes = Vec::with_capacity(256);
        bytes.push(REVISIONS);
        bytes.extend_from_slice(key);
        let owner = bytes.len() as u32;
        bytes.extend_from_slice(standing);
        items.into_iter().for_each(|item| put(&mut bytes, &item));
        bytes.extend_from_slice(&(standing.len() as u32).to_le_bytes());
        bytes.extend_from_slice(&sortable(known));
        bytes.extend_from_slice(&sortable(FOREVER));
        Self { bytes: bytes.as_slice().into(), owner }
    }

    pub(crate) fn owner(&self) -> &[u8] {
        &self.bytes[..self.owner as usize]
    }

    fn stored(&self) -> &[u8] {
        &self.bytes[self.owner as usize..]
    }

    pub(crate) fn row(&self) -> Row<'_> {
        Row::read(self.stored()).expect("`new` wrote it")
    }
}

impl Record for Revision {
    type Head = <Item as Record>::Head;

    fn head(&self) -> Self::Head {
        self.bytes.head()
    }

    fn owns(&self) -> usize {
        self.bytes.len()
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.bytes);
        out.extend(self.owner.to_le_bytes());
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let (bytes, owner) = bytes.split_last_chunk()?;
        let owner = u32::from_le_bytes(*owner);
        Row::read(bytes.get(owner as usize..)?).ok().map(|_| Self { bytes: bytes.into(), owner })
    }
}

impl<'a> Row<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let parts = || {
            let (fixed, stands_to) = bytes.split_last_chunk()?;
            let (rest, known) = fixed.split_last_chunk()?;
            let (rest, length) = rest.split_last_chunk()?;
            let (standing, items) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some(Self { fixed, standing, items, known: from_sortable(*known), stands_to: from_sortable(*stands_to) })
        };
        parts().ok_or(Error::Damaged)
    }

    /// Notes that it is to be added or taken away, and its items with it.
    fn count(self, sign: i64, rows: &mut Vec<(Vec<u8>, i64)>, edits: &mut Edits) -> Result<()> {
        rows.push(([self.fixed, &sortable(self.stands_to)].concat(), sign));
        self.count_items(sign, edits)
    }

    fn count_items(mut self, sign: i64, edits: &mut Edits) -> Result<()> {
        while !self.items.is_empty() {
            let item = take(&mut self.items)?;
            if (edits.is_needed)(item) {
                let mut item = Item::from(item);
                *item.last_chunk_mut().ok_or(Error::Damaged)? = sortable(self.stands_to);
                edits.made.push((item, sign));
            }
        }
        Ok(())
    }
}

/// A key's root after these rows of it, which are in order.
///
/// It reads only the rows that the new ones can affect, unless it `tidies` away all those that are past.
pub(crate) fn merge(
    pages: &mut Pages,
    root: &[u8],
    incoming: &[Revision],
    (horizon, tidies): (Instant, bool),
    edits: &mut Edits,
) -> Result<Vec<u8>> {
    // Most keys have only ever one row.
    if let ([], [only]) = (root, incoming) {
        only.row().count_items(1, edits)?;
        return Ok(leaf(&[(only.stored(), 1)]));
    }
    let new: Vec<Row> = incoming.iter().map(Revision::row).collect();
    let (lowest, earliest) = (new[0].standing, new.iter().map(|row| row.known).min().unwrap_or(FOREVER));
    let mut stored = Vec::new();
    pages.walk(root, &mut |met| {
        if let Met::Item(item, _) = met {
            let row = Row::read(item)?;
            if !tidies && row.standing < lowest && row.stands_to < earliest {
                return Ok(Then::Stop);
            }
            stored.push(item.to_vec());
        }
        Ok(Then::Enter)
    })?;
    let mut all = stored.iter().map(|row| Ok((Row::read(row)?, true))).collect::<Result<Vec<_>>>()?;
    all.extend(new.iter().map(|row| (*row, false)));
    // A pushed row comes again from the table, whose word is the last.
    all.sort_by_key(|(row, is_stored)| std::cmp::Reverse((row.standing, !is_stored)));

    let (mut rows, mut last) = (Vec::new(), FOREVER);
    for (row, is_stored) in all {
        let stands = last >= row.known.max(horizon.0);
        let is_same = is_stored && stands && row.stands_to == last;
        if is_stored && !is_same {
            row.count(-1, &mut rows, edits)?;
        }
        if stands && !is_same {
            Row { stands_to: last, ..row }.count(1, &mut rows, edits)?;
        }
        last = last.min(row.known.saturating_sub(1));
    }
    let tree = Tree { name: (incoming[0].owner(), 0), summarise: &|_| Ok(vec![]) };
    pages.edit(tree, root, crate::timeline::borrowed(&rows, 1))
}
