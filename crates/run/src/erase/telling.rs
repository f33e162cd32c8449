//! Which values of a source's columns are the person's alone, so that copies of them show whose a row is.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use foldhash::HashSet;
use parking_lot::Mutex;
use tidegate_core::Type;

use super::marks::{Marked, hashes};
use crate::Result;

/// What a column's values say of a row. Each is held as its hash.
pub(super) struct Telling {
    /// The row is the person's.
    pub own: HashSet<u64>,
    /// None of their values is anyone else's too, so any other value shows that a row is not theirs.
    pub is_complete: bool,
    /// The row is someone else's, and refers to the person.
    pub refers: HashSet<u64>,
    /// Every value that the column has had.
    pub all: HashSet<u64>,
    /// The text that only the person has.
    pub texts: BTreeSet<String>,
}

/// The values of each column so far.
#[derive(Default)]
pub(super) struct Seen(Mutex<BTreeMap<String, Values>>);

#[derive(Default)]
struct Values {
    /// With its text, in a text column.
    own: BTreeMap<u64, Option<String>>,
    others: HashSet<u64>,
}

impl Telling {
    pub fn says_something(&self) -> bool {
        !self.own.is_empty() || !self.refers.is_empty()
    }
}

impl Seen {
    pub fn add(&self, batch: &RecordBatch, is_own: &BooleanBuffer) -> Result<()> {
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let hashes = hashes(std::slice::from_ref(array))?;
            let own = is_own.set_indices().filter_map(|row| Some((hashes[row]?, text(array, row))));
            let others = hashes.iter().zip(is_own).filter(|(_, is_own)| !is_own).filter_map(|(hash, _)| *hash);
            let mut columns = self.0.lock();
            let values = columns.entry(field.name().clone()).or_default();
            values.own.extend(own);
            values.others.extend(others);
        }
        Ok(())
    }

    pub fn finish(self, marked: &Marked) -> impl Iterator<Item = (String, Telling)> {
        self.0.into_inner().into_iter().map(|(column, Values { own, others })| {
            let unshared = || own.iter().filter(|(hash, _)| !others.contains(hash));
            let texts = unshared().filter_map(|(_, text)| text.clone()).collect();
            let (certain, refers) = marked.of_column(&column);
            let is_marked = !certain.is_empty();
            let theirs: HashSet<u64> = if is_marked { certain } else { unshared().map(|(hash, _)| *hash).collect() };
            let is_complete = is_marked || !theirs.is_empty() && theirs.len() == own.len();
            let mut all = others;
            all.extend(own.keys().chain(&theirs));
            (column, Telling { own: theirs, is_complete, refers, all, texts })
        })
    }
}

fn text(array: &ArrayRef, row: usize) -> Option<String> {
    let cell =
        (Type::of(array.data_type()) == Some(Type::Text)).then(|| cast(&array.slice(row, 1), &DataType::Utf8))?;
    Some(cell.ok()?.as_string::<i32>().value(0).to_owned())
}
