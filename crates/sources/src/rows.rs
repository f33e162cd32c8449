//! Gathers one stretch of an input into batches of the plan's schema, and hands them on as parts.
//!
//! Invariant: a row with a refused value is in no batch.

use std::mem::take;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, new_null_array};
use arrow::compute::{filter_record_batch, take as repeat};
use arrow::datatypes::{Field, FieldRef, Schema};
use indexmap::IndexMap;
use tidegate_core::{Type, UnsupportedType, bytes_of};

use crate::cells::{Cells, Origin, Texts};
use crate::column::Builder;
use crate::fault::{Flaw, Flaws, Place, Stop};
use crate::pass::Task;
use crate::plan::{Basis, Evidence};
use crate::value::Refusal;
use crate::{Part, limits};

pub const BATCH_ROWS: usize = 64 << 10;
const PART_ROWS: usize = 7 * BATCH_ROWS;

/// What one stretch of an input showed.
#[derive(Debug, Default)]
pub struct Findings {
    pub evidence: Evidence,
    pub flaws: Flaws,
    pub rows: u64,
    /// The format names columns only in its rows.
    pub headless: bool,
    /// The last row's place and the column of its label, if it looks like a row of totals.
    pub totals: Option<(Place, String)>,
}

impl Findings {
    pub fn append(&mut self, later: Self) {
        self.evidence.merge(later.evidence);
        self.flaws.append(later.flaws);
        self.rows += later.rows;
        self.headless |= later.headless;
        if later.rows > 0 {
            self.totals = later.totals;
        }
    }
}

/// Neighbouring batches, and their size.
#[derive(Default)]
pub struct Run {
    pub batches: Vec<RecordBatch>,
    pub rows: usize,
    pub bytes: usize,
}

impl Run {
    pub fn push(&mut self, batch: RecordBatch) {
        self.bytes += bytes_of(&batch);
        self.rows += batch.num_rows();
        self.batches.push(batch);
    }
}

pub struct Rows<'a> {
    pub task: &'a Task<'a>,
    pub findings: Findings,
    builders: IndexMap<String, Builder<'a>>,
    /// Rows in the builders.
    pending: usize,
    part: Run,
    position: u64,
}

impl<'a> Rows<'a> {
    pub fn new(task: &'a Task<'a>, position: u64) -> Self {
        Self {
            task,
            findings: Findings::default(),
            builders: IndexMap::new(),
            pending: 0,
            part: Run::default(),
            position,
        }
    }

    pub fn flaw(&mut self, flaw: Flaw) {
        self.findings.flaws.add(flaw);
    }

    /// The number by which to fill a column that the input has. None if it is ignored.
    pub fn column(&mut self, name: &str) -> Result<Option<usize>, Flaw> {
        let reader = self.task.reader;
        if reader.settings.ignores(name) {
            return Ok(None);
        } else if let Some(index) = self.builders.get_index_of(name) {
            return Ok(Some(index));
        } else if self.builders.len() >= limits::COLUMNS {
            return Err(limits::many_columns());
        }
        // A column that is new to the plan is only watched, and its name is not needed for that.
        let planned = reader.plan.columns.get_key_value(name).map_or("", |(name, _)| name);
        let mut builder = Builder::new(reader.plan.rule(reader.settings, self.task.input, planned, reader.is_sample()));
        builder.extend(Texts::default().at(&vec![None; self.pending]));
        Ok(Some(self.builders.insert_full(name.to_owned(), builder).0))
    }

    /// The most rows to add at once. Wide tables get shorter batches.
    pub fn batch_rows(&self) -> usize {
        let reader = self.task.reader;
        (reader.part_bytes / 16 / self.builders.len().max(reader.plan.columns.len()).max(1)).clamp(1, BATCH_ROWS)
    }

    /// Adds `count` rows. `cells` gives those of each column, by its number. About `expected` rows are still to come.
    pub fn extend<C: Cells>(&mut self, count: usize, expected: usize, cells: impl Fn(usize) -> C) -> Result<(), Stop> {
        let most = self.batch_rows();
        if self.pending + count > most {
            self.end_batch()?;
        }
        for (index, builder) in self.builders.values_mut().enumerate() {
            builder.extend(cells(index));
            if self.pending == 0 {
                builder.reserve((count + expected).min(most));
            }
        }
        self.pending += count;
        self.count(count)
    }

    /// Ends the read if these rows reach its limit.
    fn count(&mut self, rows: usize) -> Result<(), Stop> {
        self.findings.rows += rows as u64;
        if self.task.reader.fill(rows) { self.flush().and(Err(Stop::Halted)) } else { Ok(()) }
    }

    /// Adds a batch from a format with types. The input has `above` rows before this stretch.
    pub fn typed(&mut self, batch: &RecordBatch, above: u64) -> Result<(), Stop> {
        let (first, batch) =
            (above + self.findings.rows + 1, &batch.slice(0, batch.num_rows().min(self.task.reader.room())));
        let (mut arrays, mut names) = (Vec::new(), IndexMap::new());
        for (index, (field, array)) in batch.schema_ref().fields().iter().zip(batch.columns()).enumerate() {
            let name = self.task.reader.settings.name_for(field.name(), index);
            if let Some(earlier) = names.insert(name.clone(), index) {
                return Err(same_name(earlier, index, &name).into());
            }
            let Some(column) = self.column(&name)? else { continue };
            if Type::of(field.data_type()).is_some_and(|kind| depth(&kind) > limits::NESTING) {
                return Err(limits::deep_nesting().into());
            }
            if Type::of(field.data_type()).is_none() {
                return Err(Flaw::new(format!(
                    "cannot be read: {}",
                    UnsupportedType { column: name, found: field.data_type().clone() }
                ))
                .into());
            }
            let may_stay_packed = self.task.reader.settings.packed.contains(&name);
            arrays.push((column, self.builders[column].convert(array, first, may_stay_packed)?));
        }
        self.assemble(arrays, batch.num_rows())?;
        self.count(batch.num_rows())
    }

    /// The parts of a file's path, as arrays of one value each.
    pub fn captures(&mut self, captures: &[(String, String)]) -> Result<Vec<(String, ArrayRef)>, Stop> {
        let mut arrays = Vec::new();
        for (index, (name, value)) in captures.iter().enumerate() {
            let name = self.task.reader.settings.name_for(name, index);
            let Some(column) = self.column(&name)? else { continue };
            let mut texts = Texts::default();
            texts.set(0, value, Origin::Path);
            self.builders[column].extend(texts.at(&[None]));
            arrays.push((name, self.builders[column].finish()?));
        }
        Ok(arrays)
    }

    fn end_batch(&mut self) -> Result<(), Stop> {
        let arrays =
            self.builders.values_mut().map(Builder::finish).enumerate().map(|(index, array)| Ok((index, array?)));
        let (arrays, count) = (arrays.collect::<Result<_, Stop>>()?, take(&mut self.pending));
        self.assemble(arrays, count)
    }

    fn assemble(&mut self, arrays: Vec<(usize, ArrayRef)>, count: usize) -> Result<(), Stop> {
        let reader = self.task.reader;
        reader.check()?;
        let mut refused = Vec::new();
        for notes in self.builders.values_mut().map(|builder| &mut builder.notes) {
            refused.append(&mut notes.refused);
            if notes.rule.basis == Basis::Inferred && notes.flaws.iter().any(|(why, _)| *why == Refusal::Misfit) {
                reader.expect_again();
            }
        }
        if count == 0 || !reader.wants_rows() {
            return Ok(());
        }
        let mut columns: Vec<Option<ArrayRef>> = vec![None; reader.plan.columns.len()];
        let mut place =
            |name: &str, array| reader.plan.columns.get_index_of(name).map(|index| columns[index] = Some(array));
        for (name, value) in self.task.captured() {
            place(name, repeat(value, &UInt32Array::from(vec![0; count]), None).map_err(Stop::of)?);
        }
        for (index, array) in arrays {
            self.builders.get_index(index).and_then(|(name, _)| place(name, array));
        }
        let filled = columns.into_iter().zip(reader.schema.fields());
        let columns: Vec<ArrayRef> =
            filled.map(|(array, field)| array.unwrap_or_else(|| new_null_array(field.data_type(), count))).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let as_it_is =
            |(field, array): (&FieldRef, &ArrayRef)| Field::clone(field).with_data_type(array.data_type().clone());
        let schema = match reader.settings.packed.is_empty() {
            true => reader.schema.clone(),
            false => Schema::new(Vec::from_iter(reader.schema.fields().iter().zip(&columns).map(as_it_is))).into(),
        };
        let mut batch = RecordBatch::try_new_with_options(schema, columns, &options).map_err(Stop::of)?;
        if !refused.is_empty() {
            let mut sound = vec![true; count];
            refused.into_iter().for_each(|row| sound[row] = false);
            batch = filter_record_batch(&batch, &BooleanArray::from(sound)).map_err(Stop::of)?;
        }
        if batch.num_rows() > 0 {
            self.part.push(batch);
        }
        let is_full = self.part.bytes >= reader.part_bytes || self.part.rows >= PART_ROWS;
        if is_full || reader.settings.is_prompt { self.end_part() } else { Ok(()) }
    }

    fn end_part(&mut self) -> Result<(), Stop> {
        let (position, Run { batches, rows, .. }) = (self.position, take(&mut self.part));
        self.position += rows as u64;
        if rows == 0 { Ok(()) } else { self.task.reader.deliver(Part { input: self.task.input, position, batches }) }
    }

    /// Hands on the rows that are left.
    pub fn flush(&mut self) -> Result<(), Stop> {
        if self.pending > 0 {
            self.end_batch()?;
        }
        self.end_part()
    }

    pub fn into_findings(mut self) -> Findings {
        for (name, Builder { notes, .. }) in self.builders {
            notes.flaws.into_iter().for_each(|(_, flaw)| self.findings.flaws.add(flaw));
            self.findings.evidence.columns.insert(name, notes.seen);
        }
        self.findings
    }
}

pub fn same_name(first: usize, second: usize, name: &str) -> Flaw {
    Flaw::new(format!("gives columns {} and {} the same name", first + 1, second + 1))
        .value(name)
        .hint("names are compared without case or punctuation; if that is not the header, set `skip` under `source`")
}

/// Levels of lists and records.
fn depth(kind: &Type) -> usize {
    match kind {
        Type::List(inner) | Type::Map(_, inner) => 1 + depth(inner),
        Type::Struct(columns) => 1 + columns.iter().map(|column| depth(&column.kind)).max().unwrap_or(0),
        _ => 0,
    }
}
