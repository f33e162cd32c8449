//! The one pass that every new row takes: `drop`, its partition, the row checks, its hash and its profile, and then a
//! file, while the rows are still in the cache.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat_batches, filter_record_batch, take_record_batch};
use arrow::datatypes::{FieldRef, Int8Type, Int64Type, SchemaRef, TimestampMicrosecondType};
use parking_lot::Mutex;
use tidegate_core::{Calendar, Column, Instant, Type, Zone, conform, schema_of};
use tidegate_store::upsert::with_origin;
use tidegate_store::{Build, Holding, Lot, ORIGIN, Piece, REASON, Stage, beside, select};

use crate::erase::{ERASED, KeptOut, Marked};
use crate::gate::{Inspector, Tally};
use crate::job::Job;
use crate::{Error, Result};

/// Small pieces wait, to share a file, until they take this much.
const LOOSE_BYTES: u64 = 128 << 20;

pub(crate) type DropRule<'a> = (String, Box<dyn Fn(&RecordBatch) -> Result<BooleanArray> + Send + Sync + 'a>);

/// Where rows wait for the gate's verdict.
pub(crate) enum Keep<'a> {
    Staged(&'a Stage<'a>),
    /// An upsert must see all its rows before it can write any.
    Held,
    /// Nothing will be published, so only the columns that the gate looks at again.
    Columns(Vec<Column>),
}

pub(crate) struct Intake<'a> {
    pub job: &'a Job<'a>,
    pub inspector: &'a Inspector<'a>,
    pub drops: Vec<DropRule<'a>>,
    /// For a source, whose rows go where this column says.
    pub partitions: Option<(String, Calendar)>,
    pub keep: Keep<'a>,
    pub erased: Marked,
    pub kept_out: KeptOut,
    pub gathered: Mutex<Gathered>,
}

#[derive(Default)]
pub(crate) struct Gathered {
    pub pieces: Vec<Piece>,
    pub tallies: BTreeMap<Lot, Tally>,
    loose: Vec<Piece>,
    loose_bytes: u64,
}

impl<'a> Intake<'a> {
    pub fn new(
        job: &'a Job<'a>,
        inspector: &'a Inspector<'a>,
        drops: Vec<DropRule<'a>>,
        keep: Keep<'a>,
    ) -> Result<Self> {
        let erased = job.asset.reads_outside().then(|| Marked::load(job.project, job.store, &job.asset.name));
        let erased = erased.transpose()?.unwrap_or_default();
        let kept_out = KeptOut::new(job, &erased)?;
        Ok(Self { job, inspector, drops, partitions: None, keep, erased, kept_out, gathered: Mutex::default() })
    }

    /// Takes neighbouring rows, which have the table's columns and then perhaps their origin.
    pub fn take(&self, lot: Lot, position: u64, batches: Vec<RecordBatch>) -> Result<()> {
        self.job.cancel.check()?;
        let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        match &self.partitions {
            None => self.take_lot(lot, position, batches)?,
            Some((by, calendar)) => {
                for (partition, batches) in split(batches, by, *calendar)? {
                    self.take_lot(Lot { partition, ..lot }, position, batches)?;
                }
            }
        }
        self.job.runner.observer.progressed(&self.job.asset.name, rows);
        Ok(())
    }

    fn take_lot(&self, lot: Lot, position: u64, batches: Vec<RecordBatch>) -> Result<()> {
        let mut tally = self.inspector.tally();
        let (mut kept, mut dropped, mut rejected) = (Vec::new(), Vec::new(), Vec::new());
        for batch in batches {
            tally.rows_in += batch.num_rows() as u64;
            self.kept_out.note(&self.erased, &batch)?;
            let batch = match self.erased.without(&batch)? {
                Some(rest) => {
                    let gone = (batch.num_rows() - rest.num_rows()) as u64;
                    *tally.dropped.entry(ERASED.to_owned()).or_default() += gone;
                    rest
                }
                None => batch,
            };
            let batch = self.drop_rows(batch, &mut tally, &mut dropped)?;
            rejected.extend(self.inspector.inspect(&batch, lot, position, &mut tally)?);
            kept.push(match &self.keep {
                Keep::Columns(columns) => narrowed(&select(&batch, columns)?)?,
                _ => batch,
            });
        }
        let mut pieces = vec![Piece::new(Holding::Table, lot, position, kept, tally.sum)];
        if !matches!(self.keep, Keep::Columns(_)) {
            pieces.extend(
                [(Holding::Dropped, dropped), (Holding::Rejected, rejected)]
                    .map(|(holds, rows)| Piece::hashed(holds, lot, position, rows)),
            );
        }
        pieces.retain(|piece| piece.segment.rows > 0);
        self.hold(pieces)?;
        tally.hold(&self.job.holder)?;
        self.gathered.lock().note(lot, tally);
        Ok(())
    }

    fn hold(&self, pieces: Vec<Piece>) -> Result<()> {
        let held = |pieces: Vec<Piece>| {
            pieces.into_iter().map(|piece| self.job.holder.hold(piece)).collect::<Result<Vec<_>, _>>()
        };
        let Keep::Staged(stage) = self.keep else {
            let pieces = held(pieces)?;
            self.gathered.lock().pieces.extend(pieces);
            return Ok(());
        };
        let (mut due, small): (Vec<Piece>, Vec<Piece>) = pieces.into_iter().partition(Piece::is_large);
        let small = held(small)?;
        let bytes: u64 = small.iter().map(Piece::bytes).sum();
        let mut gathered = self.gathered.lock();
        gathered.loose.extend(small);
        gathered.loose_bytes += bytes;
        if gathered.loose_bytes > LOOSE_BYTES {
            gathered.loose_bytes = 0;
            due.append(&mut gathered.loose);
        }
        drop(gathered);
        if !due.is_empty() {
            let written = stage.write_behind(due)?;
            self.gathered.lock().pieces.extend(written);
        }
        Ok(())
    }

    /// A rule sees only the rows that earlier rules left, so it can rely on them.
    fn drop_rows(
        &self,
        mut batch: RecordBatch,
        tally: &mut Tally,
        dropped: &mut Vec<RecordBatch>,
    ) -> Result<RecordBatch> {
        for (reason, rule) in &self.drops {
            let holds =
                is_true(&rule(&batch).map_err(|error| error.within(format_args!("the `drop` rule `{reason}`")))?);
            let count = holds.count_set_bits();
            if count > 0 {
                *tally.dropped.entry(reason.clone()).or_default() += count as u64;
                let reasons = Arc::new(StringArray::new_repeated(reason, count));
                dropped.push(labelled(&filter(&batch, holds.clone())?, self.inspector.columns, REASON, reasons)?);
                batch = filter(&batch, !&holds)?;
            }
        }
        Ok(batch)
    }

    pub fn finish(self) -> Result<Gathered> {
        if let Keep::Staged(stage) = self.keep {
            stage.flush()?;
        }
        let mut gathered = self.gathered.into_inner();
        gathered.pieces.append(&mut gathered.loose);
        gathered.pieces.sort_by_key(|piece| (piece.segment.lot, piece.segment.position));
        Ok(gathered)
    }
}

impl Gathered {
    pub fn note(&mut self, lot: Lot, tally: Tally) {
        match self.tallies.get_mut(&lot) {
            Some(earlier) => earlier.merge(tally),
            None => drop(self.tallies.insert(lot, tally)),
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.pieces.extend(other.pieces);
        other.tallies.into_iter().for_each(|(lot, tally)| self.note(lot, tally));
    }

    pub fn retain(&mut self, wanted: impl Fn(Lot) -> bool) {
        self.pieces.retain(|piece| wanted(piece.segment.lot));
        self.tallies.retain(|lot, _| wanted(*lot));
    }

    /// Adds the rows that came in and were dropped to a record.
    pub fn count(&self, report: &mut Build) {
        for tally in self.tallies.values() {
            report.rows_in += tally.rows_in;
            tally.dropped.iter().for_each(|(reason, rows)| count_dropped(report, reason, *rows));
        }
    }
}

/// Flags and codes in a byte each. Reading a piece gives them their type again.
fn narrowed(batch: &RecordBatch) -> Result<RecordBatch> {
    let narrow = |(field, array): (&FieldRef, &ArrayRef)| {
        let is_small = |ints: &&Int64Array| ints.values().iter().fold(0, |bits, value| bits | value) >> 7 == 0;
        let small = array.as_primitive_opt::<Int64Type>().filter(is_small);
        let array = small.map_or(array.clone(), |ints| Arc::new(ints.unary::<_, Int8Type>(|value| value as i8)));
        (field.name().clone(), array, true)
    };
    match batch.num_columns() {
        0 => Ok(batch.clone()),
        _ => Ok(RecordBatch::try_from_iter_with_nullable(
            batch.schema().fields().iter().zip(batch.columns()).map(narrow),
        )?),
    }
}

pub(crate) fn count_dropped(report: &mut Build, reason: &str, rows: u64) {
    if rows > 0 {
        *report.dropped.entry(reason.to_owned()).or_default() += rows;
    }
}

impl Job<'_> {
    pub fn drop_rules(
        &self,
        rules: &[(String, tidegate_project::sql::Sql)],
        columns: &[Column],
        bindings: &crate::engine::Bindings,
    ) -> Result<Vec<DropRule<'static>>> {
        let compile = |(reason, sql): &(String, _)| -> Result<DropRule> {
            let condition = self.condition(sql, columns, bindings)?;
            Ok((reason.clone(), Box::new(move |batch| condition.evaluate(batch))))
        };
        rules.iter().map(compile).collect()
    }
}

pub(crate) fn is_true(answers: &BooleanArray) -> BooleanBuffer {
    answers.nulls().map_or_else(|| answers.values().clone(), |known| answers.values() & known.inner())
}

pub(crate) fn filter(batch: &RecordBatch, rows: BooleanBuffer) -> Result<RecordBatch> {
    Ok(filter_record_batch(batch, &BooleanArray::new(rows, None))?)
}

/// The rows with a text column of Tidegate's own after the table's, and before their origin if they have one.
pub(crate) fn labelled(batch: &RecordBatch, columns: &[Column], name: &str, labels: ArrayRef) -> Result<RecordBatch> {
    let (mut arrays, columns) = (batch.columns().to_vec(), beside(columns, name));
    arrays.insert(columns.len() - 1, labels);
    Ok(RecordBatch::try_new(
        schema_of(&if arrays.len() > columns.len() { with_origin(&columns) } else { columns }),
        arrays,
    )?)
}

/// The rows with their origins, which count up from `first`.
pub(crate) fn numbered(batches: Vec<RecordBatch>, schema: &SchemaRef, mut first: i64) -> Result<Vec<RecordBatch>> {
    debug_assert!(schema.index_of(ORIGIN).is_ok());
    let number = |batch: RecordBatch| {
        let origins = first..first + batch.num_rows() as i64;
        first = origins.end;
        Ok(RecordBatch::try_new(
            schema.clone(),
            [batch.columns(), &[Arc::new(Int64Array::from_iter_values(origins))]].concat(),
        )?)
    };
    batches.into_iter().map(number).collect()
}

/// A date or timestamp column in microseconds, or an int column as it is.
pub(crate) fn moments(array: &ArrayRef, zone: Zone) -> Result<Int64Array> {
    if let Some(ints) = array.as_primitive_opt::<Int64Type>() {
        return Ok(ints.clone());
    }
    let instants =
        conform(array, &Type::Timestamp, zone).map_err(|_| Error::compute("a date lies beyond any calendar"))?;
    Ok(instants.as_primitive::<TimestampMicrosecondType>().reinterpret_cast())
}

/// Rows with no time belong to no partition.
fn split(batches: Vec<RecordBatch>, by: &str, calendar: Calendar) -> Result<Vec<(Option<Instant>, Vec<RecordBatch>)>> {
    let mut rows: BTreeMap<Option<Instant>, Vec<u32>> = BTreeMap::new();
    // Cutting a calendar is slow, so each partition is worked out once, and a run of rows is placed together.
    let mut ends: BTreeMap<i64, i64> = BTreeMap::new();
    let mut next = 0;
    for batch in &batches {
        let times = moments(&batch[by], calendar.zone)?;
        let mut row = 0;
        while row < times.len() {
            let time = times.is_valid(row).then(|| times.value(row));
            let span = time.map(|time| match ends.range(..=time).next_back().filter(|(_, end)| time < **end) {
                Some((start, end)) => *start..*end,
                None => {
                    let start = calendar.start_of(Instant(time));
                    start.0..*ends.entry(start.0).or_insert(calendar.end_of(start).0)
                }
            });
            let inside = |row: &usize| {
                span.as_ref().is_some_and(|span| times.is_valid(*row) && span.contains(&times.value(*row)))
            };
            let run = 1 + (row + 1..times.len()).take_while(inside).count();
            rows.entry(span.map(|span| Instant(span.start))).or_default().extend(next..next + run as u32);
            (row, next) = (row + run, next + run as u32);
        }
    }
    let Some(first) = batches.first().filter(|_| rows.len() > 1) else {
        return Ok(rows.into_keys().map(|partition| (partition, batches.clone())).collect());
    };
    let all = concat_batches(first.schema_ref(), &batches)?;
    rows.into_iter()
        .map(|(partition, rows)| Ok((partition, vec![take_record_batch(&all, &UInt32Array::from(rows))?])))
        .collect()
}
