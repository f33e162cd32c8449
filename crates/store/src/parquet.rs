//! The store's Parquet files: how they are encoded, read, and copied with a few columns changed.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, FieldRef, Float64Type, Schema};
use bytes::{Buf, Bytes};
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, ArrowWriterOptions, compute_leaves};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::ColumnDescPtr;
use tidegate_core::Column;

use crate::categories::Categories;
use crate::{Error, Result, Storage, select};

/// A row group is the least that is decoded, skipped by its statistics or copied, so it is kept smallish.
const GROUP_ROWS: usize = 128 * 1024;
const BATCH_ROWS: usize = 32 * 1024;

/// Writes `runs` of batches with one schema. A run of some size ends its row group, so that scans can skip it.
pub(crate) fn encode(runs: &[Vec<RecordBatch>], sample: &RecordBatch) -> Result<Vec<u8>> {
    let (mut groups, mut group, mut rows) = (Vec::new(), Vec::new(), 0);
    for run in runs {
        for (place, batch) in run.iter().enumerate() {
            let mut rest = batch.clone();
            while rows + rest.num_rows() > GROUP_ROWS {
                let room = GROUP_ROWS - std::mem::take(&mut rows);
                group.push(rest.slice(0, room));
                groups.push(std::mem::take(&mut group));
                rest = rest.slice(room, rest.num_rows() - room);
            }
            rows += rest.num_rows();
            group.push(rest);
            if place + 1 == run.len() && rows >= GROUP_ROWS / 16 {
                groups.push(std::mem::take(&mut group));
                rows = 0;
            }
        }
    }
    groups.extend((rows > 0).then_some(group));
    let cells = runs.iter().flatten().map(RecordBatch::num_rows).sum::<usize>() * sample.num_columns();
    let (mut file, encoders) = writer(sample, cells * 6)?;
    for batches in groups {
        let mut out = file.next_row_group()?;
        for (place, encoder) in encoders.iter().enumerate() {
            encoder.append(batches.iter().map(|batch| batch.column(place)), &mut out)?;
        }
        out.close()?;
    }
    Ok(file.into_inner()?)
}

/// A file with the sample's schema, and an encoder for each of its columns.
fn writer(sample: &RecordBatch, capacity: usize) -> Result<(SerializedFileWriter<Vec<u8>>, Vec<Encoder>)> {
    let start = |bytes, schema, properties: WriterPropertiesBuilder| {
        let properties = properties.set_write_batch_size(8192).set_offset_index_disabled(true).build();
        let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
        ArrowWriter::try_new_with_options(bytes, schema, options)?.into_serialized_writer()
    };
    let encoder = |(field, array): (&FieldRef, &ArrayRef)| {
        let (alone, factory) = start(Vec::new(), Arc::new(Schema::new([field.clone()])), encoding(array))?;
        let is_flat_text = field.is_nullable() && *field.data_type() == DataType::Utf8;
        Ok(Encoder { field: field.clone(), factory, text: is_flat_text.then(|| alone.schema_descr().column(0)) })
    };
    let encoders = sample.schema_ref().fields().iter().zip(sample.columns()).map(encoder).collect::<Result<_>>()?;
    Ok((start(Vec::with_capacity(capacity), sample.schema(), WriterProperties::builder())?.0, encoders))
}

/// What suits a column with values like these.
fn encoding(array: &ArrayRef) -> WriterPropertiesBuilder {
    // Parquet's bounds leave out NaN, so skipping by a float's would lose rows.
    let usual = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_statistics_enabled(EnabledStatistics::None);
    match array.data_type() {
        // Packed differences are smaller than a general compressor makes these, and several times quicker.
        DataType::Int64 | DataType::Timestamp(..) | DataType::Date32 => usual
            .set_dictionary_enabled(false)
            .set_encoding(Encoding::DELTA_BINARY_PACKED)
            .set_compression(Compression::UNCOMPRESSED)
            .set_statistics_enabled(EnabledStatistics::Chunk),
        DataType::Utf8 if repeats(array) => usual.set_statistics_enabled(EnabledStatistics::Chunk),
        DataType::Float64 if !repeats(array) => {
            usual.set_dictionary_enabled(false).set_compression(Compression::UNCOMPRESSED)
        }
        DataType::Utf8 => usual.set_dictionary_enabled(false),
        _ => usual,
    }
}

/// Encodes one column. The library would set buffers aside for all at once: a megabyte each, however few the rows.
struct Encoder {
    field: FieldRef,
    factory: ArrowRowGroupWriterFactory,
    /// The column, if it is one of text.
    text: Option<ColumnDescPtr>,
}

impl Encoder {
    fn append<'a>(
        &self,
        arrays: impl IntoIterator<Item = &'a ArrayRef>,
        out: &mut SerializedRowGroupWriter<Vec<u8>>,
    ) -> Result<()> {
        let arrays: Vec<&ArrayRef> = arrays.into_iter().collect();
        if let Some(column) = &self.text
            && let Some(categories) = Categories::of(&arrays)
        {
            let (bytes, closed) = categories.encode(column.clone())?;
            return Ok(out.append_column(&bytes, closed)?);
        }
        // Only encryption looks at the row group's number.
        let mut leaves = self.factory.create_column_writers(0)?;
        for array in arrays {
            let values = compute_leaves(&self.field, array)?;
            values.iter().zip(&mut leaves).try_for_each(|(values, leaf)| leaf.write(values))?;
        }
        Ok(leaves.into_iter().try_for_each(|leaf| leaf.close()?.append_to_row_group(out))?)
    }
}

/// A column chunk that is already encoded, as the library takes one.
pub(crate) fn closed(metadata: ColumnChunkMetaData, rows_written: u64) -> ColumnCloseResult {
    let bytes_written = metadata.byte_range().1;
    ColumnCloseResult {
        bytes_written,
        rows_written,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    }
}

/// Whether a dictionary would pay, going by values from all over the array.
fn repeats(array: &ArrayRef) -> bool {
    let rows = (0..array.len()).step_by(array.len().div_ceil(512).max(1));
    let distinct = match array.as_string_opt::<i32>() {
        Some(text) => rows.clone().map(|row| text.value(row)).collect::<foldhash::HashSet<_>>().len(),
        None => rows
            .clone()
            .map(|row| array.as_primitive::<Float64Type>().value(row).to_bits())
            .collect::<foldhash::HashSet<_>>()
            .len(),
    };
    distinct * 2 <= rows.len()
}

/// A file whose footer has been read.
pub(crate) struct Opened {
    source: Source,
    metadata: ArrowReaderMetadata,
}

#[derive(Clone)]
struct Source {
    storage: Arc<dyn Storage>,
    path: String,
    size: u64,
}

/// Byte ranges that have been fetched, by their start.
struct Fetched(Vec<(u64, Bytes)>);

/// What becomes of one row group when a file is copied.
pub(crate) enum Regroup {
    /// These columns, by name, have new values; the rest are copied without being decoded.
    Patch(Vec<(String, Vec<ArrayRef>)>),
    Replace(Vec<RecordBatch>),
}

impl Opened {
    pub fn new(storage: &Arc<dyn Storage>, path: &str, size: u64) -> Result<Self> {
        let source = Source { storage: storage.clone(), path: path.to_owned(), size };
        let mut reader = ParquetMetaDataReader::new();
        let mut tail = size.min(16 << 10);
        loop {
            match reader.try_parse_sized(&source.fetch(size - tail..size)?, size) {
                Err(ParquetError::NeedMoreData(needed)) if (tail + 1..=size).contains(&(needed as u64)) => {
                    tail = needed as u64
                }
                other => break other.map_err(Error::damaged(path))?,
            }
        }
        let metadata =
            reader.finish().and_then(|footer| ArrowReaderMetadata::try_new(footer.into(), ArrowReaderOptions::new()));
        Ok(Self { source, metadata: metadata.map_err(Error::damaged(path))? })
    }

    pub fn schema(&self) -> &Schema {
        self.metadata.schema()
    }

    /// The rows of each row group.
    pub fn groups(&self) -> Vec<Range<u64>> {
        let sizes = self.metadata.metadata().row_groups().iter().map(|group| group.num_rows().cast_unsigned());
        sizes.scan(0, |end, rows| Some(std::mem::replace(end, *end + rows)..*end)).collect()
    }

    /// The least and greatest value of an int or timestamp column in a row group.
    pub fn bounds(&self, group: usize, column: &str) -> Option<(i64, i64)> {
        let chunks = self.metadata.metadata().row_group(group).columns();
        match chunks.iter().find(|chunk| chunk.column_path().parts() == [column])?.statistics()? {
            Statistics::Int64(bounds) => Some((*bounds.min_opt()?, *bounds.max_opt()?)),
            _ => None,
        }
    }

    /// A row group's values of `columns`, for the `rows` given in rising order or else for all. A column that the
    /// file lacks is null, and one of another type is converted.
    pub fn read(&self, group: usize, columns: &[Column], rows: Option<&[u32]>) -> Result<Vec<RecordBatch>> {
        let roots = columns.iter().filter_map(|column| self.schema().index_of(&column.name).ok());
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), roots);
        let total = self.metadata.metadata().row_group(group).num_rows() as usize;
        let mut builder =
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.fetch(group, &mask)?, self.metadata.clone())
                .with_row_groups(vec![group])
                .with_projection(mask)
                .with_batch_size(BATCH_ROWS);
        if let Some(rows) = rows {
            let ranges = rows.iter().map(|row| *row as usize..*row as usize + 1);
            builder = builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges, total));
        }
        let damaged = || Error::damaged::<arrow::error::ArrowError>(&self.source.path);
        builder.build()?.map(|batch| select(&batch.map_err(damaged())?, columns)).collect()
    }

    fn fetch(&self, group: usize, mask: &ProjectionMask) -> Result<Fetched> {
        let chunks = self.metadata.metadata().row_group(group).columns().iter().enumerate();
        let ranges = chunks.filter(|(leaf, _)| mask.leaf_included(*leaf)).map(|(_, chunk)| chunk.byte_range());
        let mut joined: Vec<Range<u64>> = Vec::new();
        for (start, length) in ranges {
            match joined.last_mut().filter(|last| last.end == start) {
                Some(last) => last.end += length,
                None => joined.push(start..start + length),
            }
        }
        Ok(Fetched(joined.iter().map(|range| range.start).zip(self.source.fetch_all(&joined)?).collect()))
    }

    /// The bytes of a file like this one, with each row group as `regroup` says. `sample` has the new file's schema,
    /// which must be this one's unless every group is replaced.
    pub fn copy(&self, sample: &RecordBatch, mut regroup: impl FnMut(usize) -> Result<Regroup>) -> Result<Vec<u8>> {
        let (mut file, encoders) = writer(sample, self.source.size as usize * 9 / 8)?;
        let fields = sample.schema_ref().fields();
        for (index, group) in self.metadata.metadata().row_groups().iter().enumerate() {
            let fresh = match regroup(index)? {
                Regroup::Patch(columns) => columns,
                Regroup::Replace(batches) if batches.iter().all(|batch| batch.num_rows() == 0) => continue,
                Regroup::Replace(batches) => {
                    let column = |place: usize| batches.iter().map(|batch| batch.column(place).clone()).collect();
                    fields.iter().enumerate().map(|(place, field)| (field.name().clone(), column(place))).collect()
                }
            };
            let values = |name: &str| fresh.iter().find(|(fresh, _)| fresh == name).map(|(_, arrays)| arrays);
            let kept = (0..fields.len()).filter(|root| values(fields[*root].name()).is_none());
            let old = self.fetch(index, &ProjectionMask::roots(self.metadata.parquet_schema(), kept))?;
            let schema = file.schema_descr();
            let roots: Vec<usize> = (0..schema.num_columns()).map(|leaf| schema.get_column_root_idx(leaf)).collect();
            let mut out = file.next_row_group()?;
            for (leaf, root) in roots.iter().enumerate() {
                if let Some(arrays) = values(fields[*root].name()) {
                    if roots[..leaf].last() != Some(root) {
                        encoders[*root].append(arrays, &mut out)?;
                    }
                    continue;
                }
                out.append_column(&old, closed(group.column(leaf).clone(), group.num_rows().cast_unsigned()))?;
            }
            out.close()?;
        }
        Ok(file.into_inner()?)
    }
}

impl Source {
    fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.fetch_all(&[range])?.pop().unwrap_or_default())
    }

    fn fetch_all(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if ranges.iter().any(|range| range.end > self.size) {
            return Err(Error::damaged(&self.path)("its footer points outside it"));
        }
        self.storage.read_ranges(&self.path, ranges).map_err(Error::io("read", &self.path))
    }
}

impl Fetched {
    fn from(&self, start: u64) -> parquet::errors::Result<Bytes> {
        let found = self.0.iter().find(|(first, bytes)| (*first..first + bytes.len() as u64).contains(&start));
        found.map(|(first, bytes)| bytes.slice((start - first) as usize..)).ok_or_else(outside)
    }
}

fn outside() -> ParquetError {
    ParquetError::EOF("a page lies outside its column".to_owned())
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.0.last().map_or(0, |(start, bytes)| start + bytes.len() as u64)
    }
}

impl ChunkReader for Fetched {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(self.from(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        let bytes = if length == 0 { Bytes::new() } else { self.from(start)? };
        if length <= bytes.len() { Ok(bytes.slice(..length)) } else { Err(outside()) }
    }
}
