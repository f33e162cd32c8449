//! A sorted bag of byte strings, as a B-tree whose branches hold a summary of each child.
//!
//! Invariant: a page is named by its content and never changes. A root is kept by its owner, so whoever has read a
//! root sees that state of the tree, or finds a page gone.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use itertools::{EitherOrBoth, Itertools};
use tidegate_core::Digest;

use crate::store::{PAGE, Store, Writes};
use crate::{Error, Result};

const LEAF: u8 = 0;
const BRANCH: u8 = 1;
const MOST_ITEMS: usize = 64;
const MOST_CHILDREN: usize = 32;

/// An item, and how many of it to add or to take away.
pub type Edit<'a> = (&'a [u8], i64);

/// No bytes at all are an empty leaf.
pub enum Node<'a> {
    Leaf(Vec<(&'a [u8], u64)>),
    Branch(Vec<Child<'a>>),
}

#[derive(Clone, Copy)]
pub struct Child<'a> {
    /// Its least item.
    pub first: &'a [u8],
    page: &'a [u8],
    pub summary: &'a [u8],
}

/// What a walk meets.
#[derive(Clone, Copy)]
pub enum Met<'a> {
    Child(Child<'a>),
    /// With how many there are of it.
    Item(&'a [u8], u64),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    Enter,
    Pass,
    Stop,
}

/// A store's pages, under the writes that have not yet been made to it.
pub struct Pages<'a> {
    store: Option<&'a dyn Store>,
    read: RefCell<HashMap<Vec<u8>, Rc<[u8]>>>,
    pub writes: Writes,
}

/// One tree's part in naming and summarising its pages.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    /// Tells its pages from those of a tree with the same items.
    pub name: (&'a [u8], usize),
    pub summarise: &'a dyn Fn(&Node) -> Result<Vec<u8>>,
}

impl<'a> Node<'a> {
    pub fn read(bytes: &'a [u8]) -> Result<Self> {
        let (kind, mut rest) = bytes.split_first().unwrap_or((&LEAF, &[]));
        let (mut items, mut children, rest) = (Vec::new(), Vec::new(), &mut rest);
        while !rest.is_empty() {
            match *kind {
                LEAF => items.push((take(rest)?, take_number(rest)?)),
                _ => children.push(Child { first: take(rest)?, page: take(rest)?, summary: take(rest)? }),
            }
        }
        Ok(if *kind == LEAF { Self::Leaf(items) } else { Self::Branch(children) })
    }

    pub fn is_branch(bytes: &[u8]) -> bool {
        bytes.first() == Some(&BRANCH)
    }
}

impl Then {
    pub fn enter_if(wanted: bool) -> Self {
        if wanted { Self::Enter } else { Self::Pass }
    }
}

impl<'a> Pages<'a> {
    /// With no store, there are only the pages that are written here.
    pub fn new(store: Option<&'a dyn Store>) -> Self {
        Self { store, read: RefCell::default(), writes: Writes::new() }
    }

    fn page(&self, key: &[u8]) -> Result<Rc<[u8]>> {
        if let Some(page) = self.read.borrow().get(key) {
            return Ok(page.clone());
        }
        let page: Rc<[u8]> = match (self.writes.get(key), self.store) {
            (Some(Some(written)), _) => written.as_slice().into(),
            (_, Some(store)) => store.get(&[key])?.1.pop().flatten().ok_or(Error::Moved)?.into(),
            _ => return Err(Error::Moved),
        };
        self.read.borrow_mut().insert(key.to_vec(), page.clone());
        Ok(page)
    }

    /// Goes from the greatest item to the least, and says whether it was stopped.
    pub fn walk(&self, node: &[u8], meet: &mut impl FnMut(Met) -> Result<Then>) -> Result<bool> {
        match Node::read(node)? {
            Node::Leaf(items) => {
                for (item, count) in items.into_iter().rev() {
                    if meet(Met::Item(item, count))? == Then::Stop {
                        return Ok(true);
                    }
                }
            }
            Node::Branch(children) => {
                for child in children.into_iter().rev() {
                    let then = meet(Met::Child(child))?;
                    if then == Then::Stop || then == Then::Enter && self.walk(&self.page(child.page)?, meet)? {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }

    /// The items below `end`, or all of them, in order and with their counts.
    pub fn items(&self, root: &[u8], end: Option<&[u8]>) -> Result<Vec<(Vec<u8>, i64)>> {
        let (mut items, is_below) = (Vec::new(), |item: &[u8]| end.is_none_or(|end| item < end));
        self.walk(root, &mut |met| match met {
            Met::Child(child) => Ok(Then::enter_if(is_below(child.first))),
            Met::Item(item, count) => {
                items.extend(is_below(item).then(|| (item.to_vec(), count.cast_signed())));
                Ok(Then::Pass)
            }
        })?;
        items.reverse();
        Ok(items)
    }

    /// The root after these edits. Taking away what is not there does nothing.
    pub fn edit(&mut self, tree: Tree, root: &[u8], mut edits: Vec<Edit>) -> Result<Vec<u8>> {
        edits.sort_unstable();
        edits.dedup_by(|next, sum| (next.0 == sum.0).then(|| sum.1 += next.1).is_some());
        edits.retain(|(_, count)| *count != 0);
        let mut nodes = self.edit_node(tree, root, &edits)?;
        while nodes.len() > 1 {
            let children = nodes.into_iter().map(|node| self.save(tree, node)).collect::<Result<Vec<_>>>()?;
            nodes = branches(&children);
        }
        Ok(nodes.pop().unwrap_or_default())
    }

    /// The nodes that take this one's place.
    fn edit_node(&mut self, tree: Tree, node: &[u8], mut edits: &[Edit]) -> Result<Vec<Vec<u8>>> {
        match Node::read(node)? {
            Node::Leaf(items) => {
                let merged = items.into_iter().merge_join_by(edits, |(item, _), (edited, _)| item.cmp(edited));
                let counted = merged.map(|pair| match pair {
                    EitherOrBoth::Left(kept) => kept,
                    EitherOrBoth::Right((item, more)) => (*item, 0_u64.saturating_add_signed(*more)),
                    EitherOrBoth::Both((item, count), (_, more)) => (item, count.saturating_add_signed(*more)),
                });
                let items: Vec<_> = counted.filter(|(_, count)| *count > 0).collect();
                Ok(evenly(&items, MOST_ITEMS).map(leaf).collect())
            }
            Node::Branch(children) => {
                let mut written = Vec::new();
                for (place, child) in children.iter().enumerate() {
                    let is_its = |(item, _): &Edit| children.get(place + 1).is_none_or(|next| *item < next.first);
                    let its;
                    (its, edits) = edits.split_at(edits.partition_point(is_its));
                    if its.is_empty() {
                        written.push(join(&[child.first, child.page, child.summary]));
                        continue;
                    }
                    let page = self.page(child.page)?;
                    self.writes.insert(child.page.to_vec(), None);
                    for node in self.edit_node(tree, &page, its)? {
                        written.push(self.save(tree, node)?);
                    }
                }
                Ok(branches(&written))
            }
        }
    }

    /// Makes the node a page, and gives what its parent holds of it.
    fn save(&mut self, tree: Tree, bytes: Vec<u8>) -> Result<Vec<u8>> {
        let content = Digest::of_bytes(&bytes).0.to_le_bytes();
        let name = Digest::of_bytes(&[tree.name.0, &tree.name.1.to_le_bytes(), &content].concat());
        let key = [&[PAGE][..], &name.0.to_le_bytes()].concat();
        let child = join(&[take(&mut &bytes[1..])?, &key, &(tree.summarise)(&Node::read(&bytes)?)?]);
        self.writes.insert(key, Some(bytes));
        Ok(child)
    }
}

/// Of items that are in order, each with its count.
pub fn leaf(items: &[(&[u8], u64)]) -> Vec<u8> {
    let mut leaf = Vec::with_capacity(1 + items.iter().map(|(item, _)| item.len() + 3).sum::<usize>());
    leaf.push(LEAF);
    for (item, count) in items {
        put(&mut leaf, item);
        put_number(&mut leaf, *count);
    }
    leaf
}

fn branches(children: &[Vec<u8>]) -> Vec<Vec<u8>> {
    evenly(children, MOST_CHILDREN).map(|children| [vec![BRANCH], children.concat()].concat()).collect()
}

fn evenly<T>(all: &[T], most: usize) -> impl Iterator<Item = &[T]> {
    all.chunks(all.len().div_ceil(all.len().div_ceil(most).max(1)).max(1))
}

/// Strings that [`take`] gives back one by one.
pub fn join(strings: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut out = Vec::with_capacity(strings.iter().map(|string| string.as_ref().len() + 2).sum());
    strings.iter().for_each(|string| put(&mut out, string.as_ref()));
    out
}

pub fn put(out: &mut Vec<u8>, string: &[u8]) {
    put_number(out, string.len() as u64);
    out.extend_from_slice(string);
}

#[inline]
pub fn take<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let length = take_number(bytes)? as usize;
    bytes.split_off(..length).ok_or(Error::Damaged)
}

/// Seven bits to a byte, the low ones first.
fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn take_number(bytes: &mut &[u8]) -> Result<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let Some(byte) = bytes.split_off_first() else { break };
        number |= u64::from(byte & 0x7f) << shift;
        if *byte < 0x80 {
            return Ok(number);
        }
    }
    Err(Error::Damaged)
}
