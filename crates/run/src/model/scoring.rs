//! Scores a table's rows with one version of a model, some batches at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use tidegate_core::{Column, Digest, Type, schema_of};
use tidegate_overflow::{Held, Holder, lots};

use super::version::{Fitted, PREDICTION, Version};
use crate::Result;
use crate::derived::extended::Extended;
use crate::job::{Job, need};

/// How much of rows that are held is scored at once.
pub(super) const LOT_BYTES: usize = 32 << 20;

pub(crate) struct Scoring<'a> {
    job: &'a Job<'a>,
    version: &'a Version,
    columns: &'a [Column],
    /// The table's column for each input.
    found: Vec<&'a Column>,
    /// The name under which Python's workers keep it from one lot to the next.
    kept_as: Option<Digest>,
}

impl<'a> Scoring<'a> {
    pub fn new(job: &'a Job<'a>, version: &'a Version, columns: &'a [Column], table: &str) -> Result<Self> {
        let found = version.method.inputs.iter().map(|input| need(columns, &input.name, "inputs", table));
        let kept_as = match &version.fitted {
            Fitted::Pickled(bytes) => Some(Digest::of(&(Digest::of_bytes(bytes), version.card.code))),
            Fitted::BuiltIn(_) => None,
        };
        Ok(Self { job, version, columns, found: found.collect::<Result<_>>()?, kept_as })
    }

    /// The table's, and then `prediction`.
    pub fn columns(&self) -> Vec<Column> {
        [self.columns, &[Column::new(PREDICTION, Type::Float)]].concat()
    }

    /// An array for each batch.
    pub fn predict(&self, rows: &[RecordBatch]) -> Result<Vec<ArrayRef>> {
        let (job, Version { method, fitted, card, .. }) = (self.job, self.version);
        let name = |(found, input): (&&Column, &Column)| Column::new(&input.name, found.kind.clone());
        let schema = schema_of(&Vec::from_iter(self.found.iter().zip(&method.inputs).map(name)));
        let inputs = |batch: &RecordBatch| {
            let arrays = self.found.iter().map(|column| batch[column.name.as_str()].clone());
            RecordBatch::try_new(schema.clone(), arrays.collect())
        };
        let inputs = rows.iter().map(inputs).collect::<Result<Vec<_>, _>>()?;
        let kept_as = self.kept_as.filter(|_| rows.iter().any(|batch| batch.num_rows() > 0));
        let all = method.predict_on(job.runner.python, &job.cancel, (fitted, kept_as), card.task, &inputs)?;
        let (all, mut start) = (Float64Array::from(all), 0);
        let cut = |batch: &RecordBatch| {
            start += batch.num_rows();
            Arc::new(all.slice(start - batch.num_rows(), batch.num_rows())) as ArrayRef
        };
        Ok(rows.iter().map(cut).collect())
    }

    pub fn beside(&self, rows: Vec<Held>) -> Result<Extended> {
        let (holder, mut predictions) = (Holder::new(&self.job.project.memory), Vec::new());
        let names: Vec<&str> = self.found.iter().map(|column| &*column.name).collect();
        for lot in lots(&rows, LOT_BYTES, Held::bytes) {
            self.job.cancel.check()?;
            for array in self.predict(&lot.iter().map(|batch| batch.only(&names)).collect::<Result<Vec<_>, _>>()?)? {
                predictions.push(holder.hold(RecordBatch::try_from_iter([(PREDICTION, array)])?)?);
            }
        }
        Ok(Extended { columns: self.columns(), rows, added: vec![(predictions, 1)], derived: vec![] })
    }
}
