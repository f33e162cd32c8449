//! Which values of a source's columns are the person's alone, so that copies of them show whose a row is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use foldhash::HashSet;
use parking_lot::Mutex;
use tidegate_core::{Memory, Type};
use tidegate_overflow::{Entries, Holder, Lookup};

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
    /// Every value that the column has had in the rows of others.
    others: Lookup,
    /// And in the person's.
    theirs: HashSet<u64>,
    /// The text that only the person has.
    pub texts: BTreeSet<String>,
}

/// The values of each column so far.
pub(super) struct Seen {
    holder: Holder,
    rows: usize,
    columns: Mutex<BTreeMap<String, Values>>,
}

struct Values {
    /// With its text, in a text column.
    own: BTreeMap<u64, Option<String>>,
    others: Arc<Entries>,
}

impl Telling {
    pub fn says_something(&self) -> bool {
        !self.own.is_empty() || !self.refers.is_empty()
    }

    /// Those of the values that the column has never had.
    pub fn strangers(&self, mut values: Vec<u64>) -> Result<Vec<u64>> {
        values.retain(|value| !self.own.contains(value) && !self.theirs.contains(value));
        let mut is_strange = vec![true; values.len()];
        self.others.find(&values, |place, _| is_strange[place] = false)?;
        Ok(values.into_iter().zip(is_strange).filter_map(|(value, is_strange)| is_strange.then_some(value)).collect())
    }
}

impl Seen {
    /// For about so many rows.
    pub fn new(memory: &Memory, rows: usize) -> Self {
        Self { holder: Holder::sole(memory), rows, columns: Mutex::default() }
    }

    pub fn add(&self, batch: &RecordBatch, is_own: &BooleanBuffer) -> Result<()> {
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let hashes = hashes(std::slice::from_ref(array))?;
            let own = is_own.set_indices().filter_map(|row| Some((hashes[row]?, text(array, row))));
            let others = hashes.iter().zip(is_own).filter(|(_, is_own)| !is_own).filter_map(|(hash, _)| *hash);
            let mut columns = self.columns.lock();
            let fresh = || Values { own: BTreeMap::new(), others: Entries::new(&self.holder, self.rows).into() };
            let values = columns.entry(field.name().clone()).or_insert_with(fresh);
            values.own.extend(own);
            let entries = values.others.clone();
            drop(columns);
            entries.add(others.map(|hash| (hash, 0)))?;
        }
        Ok(())
    }

    pub fn finish(self, marked: &Marked) -> impl Iterator<Item = Result<(String, Telling)>> {
        self.columns.into_inner().into_iter().map(|(column, Values { own: mut unshared, others })| {
            let (others, theirs) = (others.finish()?, Vec::from_iter(unshared.keys().copied()));
            others.find(&theirs, |place, _| drop(unshared.remove(&theirs[place])))?;
            let (certain, refers) = marked.of_column(&column);
            let is_marked = !certain.is_empty();
            let own: HashSet<u64> = if is_marked { certain } else { unshared.keys().copied().collect() };
            let is_complete = is_marked || !own.is_empty() && own.len() == theirs.len();
            let (texts, theirs) = (unshared.into_values().flatten().collect(), theirs.into_iter().collect());
            Ok((column, Telling { own, is_complete, refers, others, theirs, texts }))
        })
    }
}

fn text(array: &ArrayRef, row: usize) -> Option<String> {
    let cell =
        (Type::of(array.data_type()) == Some(Type::Text)).then(|| cast(&array.slice(row, 1), &DataType::Utf8))?;
    Some(cell.ok()?.as_string::<i32>().value(0).to_owned())
}
