//! `meta.predictions`: every model's log as one table.
//!
//! Invariant: it shows no value of a column that is `pii` now, or was when the row was served. A scan holds one segment
//! at a time.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, MapBuilder, RecordBatch, StringArray, StringBuilder,
};
use arrow::datatypes::TimestampMicrosecondType;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tidegate_core::{Column, Instant, Type, Zone, conform, schema_of};
use tidegate_project::Project;
use tidegate_store::Store;

use super::segment::{Header, Logged, Segment, entries, paths};
use super::{HIDDEN, log};
use crate::engine::{Batches, Data, Stream, Table};
use crate::private::private_in_model;
use crate::{Error, Result};

#[derive(Debug)]
struct Predictions {
    /// Each segment's model and path.
    segments: Vec<(String, PathBuf)>,
    /// By model and version, as the project is now.
    private: BTreeMap<(String, u64), BTreeSet<String>>,
    at: Option<Instant>,
}

pub(crate) fn table(project: &Project, store: &Store, at: Option<Instant>) -> Result<Table> {
    let mut all = Predictions { segments: Vec::new(), private: BTreeMap::new(), at };
    for folder in entries(&store.local(log::FOLDER))? {
        let model = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        for path in paths(&folder)? {
            let Some(Header { version, .. }) = Header::read(&path)? else { continue };
            if let Entry::Vacant(unknown) = all.private.entry((model.clone(), version)) {
                unknown.insert(private_in_model(project, store, &model, version)?);
            }
            all.segments.push((model.clone(), path));
        }
    }
    Ok(Table { columns: columns().into(), key: vec![], rows: 0, data: Data::Stream(Arc::new(all)) })
}

impl Stream for Predictions {
    fn batches(self: Arc<Self>) -> Batches {
        Box::new((0..self.segments.len()).filter_map(move |place| self.batch(&self.segments[place]).transpose()))
    }
}

impl Predictions {
    fn batch(&self, (model, path): &(String, PathBuf)) -> Result<Option<RecordBatch>> {
        let Some(segment) = Segment::read(path)? else { return Ok(None) };
        let Logged { answers, rows } = segment.decode(&segment.lines().collect::<Vec<_>>())?;
        let (mut header, count) = (segment.header, rows.num_rows());
        header.private.extend(self.private.get(&(model.clone(), header.version)).into_iter().flatten().cloned());
        let arrays = vec![
            answers["id"].clone(),
            answers["time"].clone(),
            Arc::new(StringArray::new_repeated(model, count)),
            Arc::new(Int64Array::from_value(header.version as i64, count)),
            answers["prediction"].clone(),
            as_text(&header, &rows, 0..header.inputs)?,
            as_text(&header, &rows, header.inputs..header.columns.len())?,
        ];
        let times = answers["time"].as_primitive::<TimestampMicrosecondType>();
        let was_made = BooleanArray::from_unary(times, |time| self.at.is_none_or(|at| time <= at.0));
        Ok(Some(arrow::compute::filter_record_batch(&RecordBatch::try_new(schema_of(&columns()), arrays)?, &was_made)?))
    }
}

fn columns() -> [Column; 7] {
    [
        ("id", Type::Text),
        ("time", Type::Timestamp),
        ("model", Type::Text),
        ("version", Type::Int),
        ("prediction", Type::Float),
        ("inputs", by_name()),
        ("keys", by_name()),
    ]
    .map(|(name, kind)| Column::new(name, kind))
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
