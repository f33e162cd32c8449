//! A run of one column's cells, as text, whatever format they came from.

use std::borrow::Cow;

use crate::fault::Place;

/// What the format says about a cell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Text,
    /// Part of a path, which is never a word for a missing value.
    Path,
    /// A number or a time that the format holds as such, written as a program would.
    Typed,
    /// A JSON list or object.
    Nested,
}

pub trait Cells: Copy {
    fn len(&self) -> usize;

    /// The bytes from the cell's start on, and how many of them are the cell, with any quotes and padding.
    fn raw(&self, row: usize) -> (&[u8], usize);

    /// What a [raw](Cells::raw) cell has between its outer quotes, if the format has quotes and the cell has them.
    fn within_quotes<'a>(&self, _tail: &'a [u8], _len: usize) -> Option<(&'a [u8], usize)> {
        None
    }

    /// The cell without its quotes and padding, in UTF-8. None if its quotes are broken.
    fn text(&self, row: usize) -> Option<Cow<'_, [u8]>>;

    fn origin(&self, row: usize) -> Origin;

    fn place(&self, row: usize) -> Option<Place>;
}

/// Cells gathered one at a time. Rows that are passed over are empty.
#[derive(Default)]
pub struct Texts {
    bytes: Vec<u8>,
    cells: Vec<(usize, usize, Origin)>,
}

impl Texts {
    /// False if that row already has its cell.
    pub fn set(&mut self, row: usize, text: &str, origin: Origin) -> bool {
        if row < self.cells.len() {
            return false;
        }
        self.cells.resize(row, (self.bytes.len(), 0, Origin::Text));
        self.cells.push((self.bytes.len(), text.len(), origin));
        self.bytes.extend_from_slice(text.as_bytes());
        true
    }

    pub fn truncate(&mut self, rows: usize) {
        self.cells.truncate(rows);
        self.bytes.truncate(self.cells.last().map_or(0, |(start, len, _)| start + len));
    }

    /// One cell for each place.
    pub fn at<'a>(&'a self, places: &'a [Option<Place>]) -> impl Cells + 'a {
        Placed { texts: self, places }
    }
}

#[derive(Clone, Copy)]
struct Placed<'a> {
    texts: &'a Texts,
    places: &'a [Option<Place>],
}

impl Cells for Placed<'_> {
    fn len(&self) -> usize {
        self.places.len()
    }

    fn raw(&self, row: usize) -> (&[u8], usize) {
        self.texts.cells.get(row).map_or((&[], 0), |(start, len, _)| (&self.texts.bytes[*start..], *len))
    }

    fn text(&self, row: usize) -> Option<Cow<'_, [u8]>> {
        let (tail, len) = self.raw(row);
        Some(Cow::Borrowed(&tail[..len]))
    }

    fn origin(&self, row: usize) -> Origin {
        self.texts.cells.get(row).map_or(Origin::Text, |(.., origin)| *origin)
    }

    fn place(&self, row: usize) -> Option<Place> {
        self.places[row]
    }
}
