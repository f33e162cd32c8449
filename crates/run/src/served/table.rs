//! `meta.predictions`: every model's log as one table.
//!
//! Invariant: it shows no value of a `pii` column.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, MapBuilder, RecordBatch, StringArray, StringBuilder,
};
use arrow::datatypes::TimestampMicrosecondType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use rayon::prelude::*;
use tidegate_core::{Column, Instant, Type, Zone, conform, schema_of};
use tidegate_store::Store;

use super::segment::{Header, Logged, Segment, entries, paths};
use super::{HIDDEN, log};
use crate::engine::Table;
use crate::{Error, Result};

pub(crate) fn table(store: &Store, at: Option<Instant>) -> Result<Table> {
    let columns = [
        ("id", Type::Text),
        ("time", Type::Timestamp),
        ("model", Type::Text),
        ("version", Type::Int),
        ("prediction", Type::Float),
        ("inputs", by_name()),
        ("keys", by_name()),
    ]
    .map(|(name, kind)| Column::new(name, kind));
    let mut batches = Vec::new();
    for folder in entries(&store.locate(log::FOLDER))? {
        let model = folder.file_name().unwrap_or_default().to_string_lossy();
        let batch = |segment: Segment| {
            let Logged { answers, rows } = segment.decode(&segment.lines().collect::<Vec<_>>())?;
            let (header, count) = (&segment.header, rows.num_rows());
            let arrays = vec![
                answers["id"].clone(),
                answers["time"].clone(),
                Arc::new(StringArray::new_repeated(&model, count)),
                Arc::new(Int64Array::from_value(header.version as i64, count)),
                answers["prediction"].clone(),
                as_text(header, &rows, 0..header.inputs)?,
                as_text(header, &rows, header.inputs..header.columns.len())?,
            ];
            let times = answers["time"].as_primitive::<TimestampMicrosecondType>();
            let was_made = BooleanArray::from_unary(times, |time| at.is_none_or(|at| time <= at.0));
            Ok(arrow::compute::filter_record_batch(&RecordBatch::try_new(schema_of(&columns), arrays)?, &was_made)?)
        };
        let read = paths(&folder)?.into_par_iter().filter_map(|path| Segment::read(&path).transpose());
        batches.extend(read.map(|segment| batch(segment?)).collect::<Result<Vec<_>>>()?);
    }
    Ok(Table::in_memory(columns.into(), batches))
}

fn by_name() -> Type {
    Type::Map(Type::Text.into(), Type::Text.into())
}

/// Models differ in their columns, so each row's are a map from name to text.
fn as_text(header: &Header, rows: &RecordBatch, places: Range<usize>) -> Result<ArrayRef> {
    let (options, mut maps) = (FormatOptions::new(), MapBuilder::new(None, StringBuilder::new(), StringBuilder::new()));
    let column = |place: usize| {
        Ok((&header.columns[place].name, rows.column(place), ArrayFormatter::try_new(rows.column(place), &options)?))
    };
    let columns = places.map(column).collect::<Result<Vec<_>>>()?;
    for row in 0..rows.num_rows() {
        for (name, array, text) in &columns {
            maps.keys().append_value(name);
            match header.private.contains(*name) {
                true => maps.values().append_value(HIDDEN),
                false => maps.values().append_option(array.is_valid(row).then(|| text.value(row).to_string())),
            }
        }
        maps.append(true)?;
    }
    conform(&(Arc::new(maps.finish()) as ArrayRef), &by_name(), Zone::UTC).map_err(|_| Error::compute("not a map"))
}
