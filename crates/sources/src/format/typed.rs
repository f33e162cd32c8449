//! Reads Parquet, and shares out batches that come with their types from any reader.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchReader};
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Encoding, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use tidegate_core::Type;

use super::decode;
use crate::fault::Stop;
use crate::pass::{Opened, Task};
use crate::rows::{BATCH_ROWS, Run};
use crate::settings::Settings;
use crate::{Batches, Cause};

pub const STRETCH_ROWS: usize = 4 * BATCH_ROWS;
/// Writers end a page, and a dictionary, at about a megabyte each.
const PAGE_BYTES: usize = 2 << 20;

pub fn parquet(path: &Path, task: &Task) -> Result<(), Stop> {
    let file = File::open(path)?;
    let metadata = &decode(|| describe(&file))?;
    let groups = metadata.metadata().row_groups();
    let rows_of = |group: usize| groups[group].num_rows().clamp(0, 1 << 40) as usize;
    let open = |chosen: Vec<usize>| -> Result<ParquetRecordBatchReader, Stop> {
        let widest = chosen.iter().map(|group| decoded_bytes(&groups[*group]) / rows_of(*group).max(1)).max();
        // Each reader has a file of its own, since clones of one share an offset.
        let metadata = decode(|| with_text_layouts(metadata, &chosen, task.reader.settings))?;
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(path)?, metadata.clone());
        let batch_rows =
            (task.reader.part_bytes / 4 / widest.unwrap_or(0).max(8 * metadata.schema().fields().len()).max(1))
                .clamp(1, BATCH_ROWS);
        decode(|| builder.with_row_groups(chosen).with_batch_size(batch_rows).build())
    };
    let total = (0..groups.len()).map(rows_of).fold(0, usize::saturating_add);
    // A reader holds a page of each column, which in a wide table is much.
    let pages = |group: &RowGroupMetaData| {
        group.columns().iter().map(|chunk| (chunk.uncompressed_size().max(0) as usize).min(PAGE_BYTES)).sum::<usize>()
    };
    let (pages, threads) = (groups.iter().map(pages).max().unwrap_or(0), rayon::current_num_threads());
    task.reader.admit("a page of each of its columns", pages as u64, "write it with smaller row groups")?;
    let room = task.reader.settings.memory.take(pages * threads);
    // Too few row groups to busy every thread, or no room for their pages: one decodes, and the others take its batches.
    if task.reader.is_sample()
        || task.reader.is_limited()
        || groups.len() < threads.max(2)
        || room.bytes() < pages * threads
    {
        return library(open((0..groups.len()).collect())?, stretch_rows(total), task);
    }
    rayon::in_place_scope(|scope| {
        let (mut chosen, mut position, mut count) = (Vec::new(), 0, 0);
        for group in 0..groups.len() {
            chosen.push(group);
            count += rows_of(group);
            if count >= stretch_rows(total) * 3 / 4 || group + 1 == groups.len() {
                let (chosen, open, empty) =
                    (std::mem::take(&mut chosen), &open, RecordBatch::new_empty(metadata.schema().clone()));
                task.share(scope, position, move |rows| {
                    rows.typed(&empty, position)?;
                    // Dictionaries can be kept only by a reader of one row group, and small groups are better joined.
                    let joins = task.reader.settings.packed.is_empty();
                    for together in chosen.chunk_by(|group, _| joins || rows_of(*group) < BATCH_ROWS / 2) {
                        let mut reader = open(together.to_vec())?;
                        while let Some(batch) = decode(|| reader.next().transpose())? {
                            rows.typed(&batch, position)?;
                        }
                    }
                    Ok(())
                })?;
                position += std::mem::take(&mut count) as u64;
            }
        }
        Ok(())
    })
}

/// As the file states it, which is good enough to choose the size of a batch.
fn decoded_bytes(group: &RowGroupMetaData) -> usize {
    let text = group.columns().iter().filter_map(|chunk| chunk.unencoded_byte_array_data_bytes());
    text.fold(group.total_byte_size(), i64::saturating_add).max(0) as usize
}

fn stretch_rows(total: usize) -> usize {
    total.div_ceil(rayon::current_num_threads()).clamp(BATCH_ROWS, STRETCH_ROWS)
}

/// Spark's old timestamps are instants, and would wrap outside the years 1677 to 2262 if read as nanoseconds.
fn describe(file: &File) -> Result<ArrowReaderMetadata, ParquetError> {
    let plain = ArrowReaderMetadata::load(file, ArrowReaderOptions::new())?;
    let stored = plain.parquet_schema().root_schema().get_fields();
    let is_old = |column: &parquet::schema::types::TypePtr| {
        column.is_primitive() && column.get_physical_type() == Physical::INT96
    };
    if !stored.iter().any(is_old) {
        return Ok(plain);
    }
    let fields = plain.schema().fields().iter().zip(stored).map(|(field, column)| match is_old(column) {
        true => Arc::new(field.as_ref().clone().with_data_type(Type::Timestamp.arrow())),
        false => field.clone(),
    });
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
    ArrowReaderMetadata::try_new(plain.metadata().clone(), options)
}

/// Has the text of these row groups decoded straight into the layout that it will be used in.
fn with_text_layouts(
    plain: &ArrowReaderMetadata,
    groups: &[usize],
    settings: &Settings,
) -> Result<ArrowReaderMetadata, ParquetError> {
    // A batch that met a second dictionary, or a page without one, would have its values hashed into a new one.
    let has_one_dictionary = |name: &str| {
        let [group] = groups else { return false };
        let mut chunks = plain.metadata().row_group(*group).columns().iter();
        chunks.find(|chunk| chunk.column_path().parts() == [name]).is_some_and(|chunk| {
            chunk.page_encoding_stats_mask().map_or(chunk.encodings_mask().is_set(Encoding::RLE_DICTIONARY), |pages| {
                pages.is_only(Encoding::RLE_DICTIONARY) || pages.is_only(Encoding::PLAIN_DICTIONARY)
            })
        })
    };
    let lay_out = |(index, field): (usize, &FieldRef)| {
        let layout = match field.data_type() {
            other if !other.is_string() => other.clone(),
            _ if !settings.packed.contains(&settings.name_for(field.name(), index)) => DataType::Utf8,
            _ if has_one_dictionary(field.name()) => {
                DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
            }
            _ => DataType::Utf8View,
        };
        Field::clone(field).with_data_type(layout)
    };
    let schema = Schema::new(Vec::from_iter(plain.schema().fields().iter().enumerate().map(lay_out)));
    if schema.fields() == plain.schema().fields() {
        return Ok(plain.clone());
    }
    ArrowReaderMetadata::try_new(plain.metadata().clone(), ArrowReaderOptions::new().with_schema(schema.into()))
}

pub fn stream(open: &dyn Fn() -> Result<Batches, Cause>, opened: &Opened, task: &Task) -> Result<(), Stop> {
    let kept = opened.lock().take();
    let mut batches = kept.map_or_else(open, Ok).map_err(Stop::System)?;
    if !task.reader.is_sample() {
        return share(batches.map(|batch| batch.map_err(Stop::System)), STRETCH_ROWS, task);
    }
    let first = batches.next().transpose().map_err(Stop::System)?;
    let sample = first.as_ref().map(|batch| Ok(batch.slice(0, 0)));
    *opened.lock() = Some(Box::new(first.into_iter().map(Ok).chain(batches)));
    share(sample.into_iter(), STRETCH_ROWS, task)
}

/// The sample of a file with types is its schema.
pub fn library(mut reader: impl RecordBatchReader, stretch_rows: usize, task: &Task) -> Result<(), Stop> {
    let schema = decode(|| Ok::<_, ParquetError>(RecordBatch::new_empty(reader.schema())));
    let batches = std::iter::from_fn(|| decode(|| reader.next().transpose()).transpose());
    share(
        std::iter::once(schema).chain(batches.take(if task.reader.is_sample() { 0 } else { usize::MAX })),
        stretch_rows,
        task,
    )
}

pub fn share(
    batches: impl Iterator<Item = Result<RecordBatch, Stop>>,
    stretch_rows: usize,
    task: &Task,
) -> Result<(), Stop> {
    rayon::in_place_scope(|scope| {
        let (mut held, mut position) = (Run::default(), 0);
        let mut hand_on = |run: Run| {
            let start = position;
            position += run.rows as u64;
            task.share(scope, start, move |rows| run.batches.iter().try_for_each(|batch| rows.typed(batch, start)))
        };
        for batch in batches {
            let batch = match batch {
                Ok(batch) => batch,
                Err(stop) => return hand_on(held).and(Err(stop)),
            };
            // A wide batch is cut too, since converting it may copy it.
            let most = task.reader.part_bytes / 2;
            let step = (most / 8 / batch.num_columns().max(1)).clamp(1, BATCH_ROWS);
            for start in (0..batch.num_rows().max(1)).step_by(step) {
                held.push(batch.slice(start, step.min(batch.num_rows() - start)));
                if held.rows >= stretch_rows.min(task.reader.room()) || held.bytes >= most {
                    hand_on(std::mem::take(&mut held))?;
                }
            }
            task.reader.check()?;
        }
        hand_on(held)
    })
}
