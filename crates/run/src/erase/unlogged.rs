//! Keeps an erased person out of the prediction log, should a model be asked about them again.

use std::path::PathBuf;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::nullif;
use foldhash::HashSet;

use super::Marked;
use super::derived::among;
use super::origins::sources_of;
use crate::{Result, Runner};

pub(crate) struct Unlogged {
    /// Columns of a model's table, each with the values that erased people had in it.
    columns: Vec<(String, HashSet<u64>)>,
    next_erasure: PathBuf,
}

impl Unlogged {
    pub fn new(runner: &Runner, table: &str) -> Result<Self> {
        let next_erasure = runner.store.next_erasure()?;
        let (mut columns, has_erasures) = (Vec::new(), !runner.store.erasures(0)?.is_empty());
        for column in runner.store.ledger(table)?.columns.iter().filter(|_| has_erasures) {
            for (source, origin) in sources_of(runner, table, &column.name)? {
                let (own, _) = Marked::load(runner.project, runner.store, &source)?.of_column(&origin);
                let is_copy = origin == column.name || column.kind == tidegate_core::Type::Text;
                columns.extend((is_copy && !own.is_empty()).then(|| (column.name.clone(), own)));
            }
        }
        Ok(Self { columns, next_erasure })
    }

    /// The rows, with nothing left in those that are about such a person.
    pub fn blank(&self, rows: RecordBatch) -> Result<RecordBatch> {
        // Until the server has caught up with an erasure that has just begun, any row could be theirs.
        let start = if self.next_erasure.exists() { BooleanBuffer::new_set } else { BooleanBuffer::new_unset };
        let theirs = self.columns.iter().try_fold(start(rows.num_rows()), |found, (name, own)| {
            among(&rows, name, own).map(|more| &found | &more)
        })?;
        if theirs.count_set_bits() == 0 {
            return Ok(rows);
        }
        let theirs = BooleanArray::new(theirs, None);
        let arrays = rows.columns().iter().map(|array| nullif(array, &theirs)).collect::<Result<_, _>>()?;
        Ok(RecordBatch::try_new(rows.schema(), arrays)?)
    }
}
