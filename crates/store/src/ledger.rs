//! An asset's files, deliveries and notes. It grows with the table, so it is read on demand.
//!
//! Invariant: it holds no row's values, so an erasure leaves it as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_core::{Calendar, Column, Digest, Instant, Type};
use tidegate_profile::Share;

use crate::Files;

/// Why a row is in `dropped.ASSET`.
pub const REASON: &str = "dropped_because";
/// Where a row of an upserted source came from. Only its files have this column; its Delta schema does not.
pub const ORIGIN: &str = "__tidegate_origin";

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub columns: Vec<Column>,
    /// By path.
    pub files: BTreeMap<String, Arc<DataFile>>,
    /// By the file's present name.
    pub deliveries: BTreeMap<String, Delivery>,
    /// The partitions that a step has built, each with the key of its code.
    pub slices: BTreeMap<Instant, u32>,
    pub codes: BTreeMap<u32, Code>,
    pub attachments: BTreeMap<Attached, Attachment>,
    pub reviews: BTreeMap<Digest, Ruling>,
    /// Files that held an erased person, each with the files that have its other rows, or none if it was discarded.
    pub erased: BTreeMap<String, Option<Files>>,
    pub notes: Notes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub holds: Holding,
    pub size: u64,
    pub checksum: Digest,
    /// Its rows, in order.
    pub segments: Vec<Segment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holding {
    Table,
    /// Winners of an upsert for which `delete_when` holds. They keep older rows from coming back.
    Deleted,
    Superseded,
    Dropped,
    Rejected,
}

/// Adjacent rows of one share: where they came from, their place among its rows, their count and hash sum.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "SegmentRow", into = "SegmentRow")]
pub struct Segment {
    pub lot: Lot,
    pub position: u64,
    pub rows: u64,
    pub sum: Digest,
}

/// The rows that one delivery brought to one partition: the least that is ever replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lot {
    pub partition: Option<Instant>,
    pub delivery: Option<u32>,
}

/// A table can have tens of thousands of segments, so they are stored without their field names.
type SegmentRow = (Option<Instant>, Option<u32>, u64, u64, Digest);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Delivery {
    pub id: u32,
    pub content: Digest,
    pub size: u64,
    /// None if the file was too new for its stamp to be trusted.
    pub stamp: Option<Digest>,
    /// Which of [`Notes::shapes`] it has.
    #[serde(skip_serializing_if = "is_default")]
    pub shape: usize,
    /// The name that it arrived under, if it has been renamed. Ties in an upsert go by that name.
    #[serde(skip_serializing_if = "is_default")]
    pub arrived_as: Option<String>,
    /// Rows are numbered on through all the contents that a name has had; these are the present content's.
    #[serde(skip_serializing_if = "is_default")]
    pub rows: Range<u64>,
    /// The partitions whose rows a gate has not let in yet.
    #[serde(skip_serializing_if = "is_default")]
    pub held: BTreeSet<Instant>,
}

/// A partitioned step's code as it was run. Variables from the environment are kept as `${NAME}`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Code {
    pub digest: Digest,
    /// A query's text, or a Python function with its modules.
    pub source: serde_json::Value,
    pub drop: Vec<(String, String)>,
    pub variables: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Attached {
    Baseline,
    /// What a model version was made from.
    Card,
    Cursor,
    /// A feature group's, for serving it while its file is being edited.
    Definition,
    /// The steps that a feature group's table has been derived by, for champions that learned before an edit.
    Derivations,
    /// How the batches that the last gate stopped differ from earlier rows.
    Evidence,
    Guideline,
    Model,
}

/// A side file, for what holds values or is large.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    pub path: String,
    pub checksum: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ruling {
    /// These checks no longer stop the batch.
    Accepted {
        checks: BTreeSet<String>,
        rebaseline: bool,
    },
    Rejected,
}

/// The small things, which an entry replaces whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// The checks that the published table has passed.
    #[serde(skip_serializing_if = "is_default")]
    pub proven: BTreeSet<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub stopped: Vec<Stopped>,
    #[serde(skip_serializing_if = "is_default")]
    pub rejected_columns: Vec<Column>,
    /// For each column, the input columns that it is made from, as `ASSET` and column.
    #[serde(skip_serializing_if = "is_default")]
    pub lineage: BTreeMap<String, BTreeSet<(String, String)>>,
    /// The columns that were private when its rows were published, whatever the project has become since.
    #[serde(skip_serializing_if = "is_default")]
    pub private: BTreeSet<String>,
    /// The shares of a step's rows that are watched over runs.
    #[serde(skip_serializing_if = "is_default")]
    pub shares: BTreeMap<String, Share>,
    /// What a person has rejected, with its name.
    #[serde(skip_serializing_if = "is_default")]
    pub set_aside: BTreeMap<Digest, String>,
    /// Its latest result was rejected, so its rows are not what its inputs give.
    #[serde(skip_serializing_if = "is_default")]
    pub is_left_behind: bool,
    /// A model's earlier champions, for `rollback`.
    #[serde(skip_serializing_if = "is_default")]
    pub champions: Vec<u64>,
    /// Partitions known to be stale and not yet built again.
    #[serde(skip_serializing_if = "is_default")]
    pub pending: BTreeSet<Instant>,
    #[serde(skip_serializing_if = "is_default")]
    pub key: Vec<String>,
    /// The column that the segments' partitions go by, and how they are cut.
    #[serde(skip_serializing_if = "is_default")]
    pub partitions: Option<(String, Calendar)>,
    /// How a source's files were read, and which were looked for.
    #[serde(skip_serializing_if = "is_default")]
    pub method: Option<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub patterns: Option<Digest>,
    /// What the readers have learned, in their own terms.
    #[serde(skip_serializing_if = "is_default")]
    pub learned: serde_json::Value,
    /// Each set of columns that a delivery has had, and which of them the next is expected to have.
    #[serde(skip_serializing_if = "is_default")]
    pub shapes: Vec<BTreeSet<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub shape: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub next_delivery: u32,
    /// For each column that other sources refer to, the hashes of its values in erased people's rows that came later.
    #[serde(skip_serializing_if = "is_default")]
    pub kept_out: BTreeMap<String, BTreeSet<u64>>,
}

/// A batch that waits for a person.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stopped {
    pub batch: String,
    pub fingerprint: Digest,
    pub failed: BTreeSet<String>,
    /// The failed check that no person can waive, if there is one.
    pub final_check: Option<String>,
    /// What to set aside if it is rejected, with the name of each.
    pub parts: BTreeMap<Digest, String>,
}

/// The difference between two ledgers. In the maps, null is a removal.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    #[serde(skip_serializing_if = "is_default")]
    pub columns: Option<Vec<Column>>,
    #[serde(skip_serializing_if = "is_default")]
    pub added: BTreeMap<String, Arc<DataFile>>,
    /// With what they held, and their size.
    #[serde(skip_serializing_if = "is_default")]
    pub removed: BTreeMap<String, (Holding, u64)>,
    #[serde(skip_serializing_if = "is_default")]
    pub deliveries: BTreeMap<String, Option<Delivery>>,
    #[serde(skip_serializing_if = "is_default")]
    pub slices: BTreeMap<Instant, Option<u32>>,
    #[serde(skip_serializing_if = "is_default")]
    pub codes: BTreeMap<u32, Option<Code>>,
    #[serde(skip_serializing_if = "is_default")]
    pub attachments: BTreeMap<Attached, Option<Attachment>>,
    #[serde(skip_serializing_if = "is_default")]
    pub reviews: BTreeMap<Digest, Option<Ruling>>,
    /// These are only ever added.
    #[serde(skip_serializing_if = "is_default")]
    pub erased: BTreeMap<String, Option<Files>>,
    #[serde(skip_serializing_if = "is_default")]
    pub notes: Option<Notes>,
}

impl Ledger {
    pub(crate) fn change_to(&self, next: &Self) -> Change {
        let only_in = |one: &Self, other: &Self| -> BTreeMap<String, Arc<DataFile>> {
            let files = one.files.iter().filter(|(path, _)| !other.files.contains_key(*path));
            files.map(|(path, file)| (path.clone(), file.clone())).collect()
        };
        Change {
            columns: (self.columns != next.columns).then(|| next.columns.clone()),
            added: only_in(next, self),
            removed: only_in(self, next).into_iter().map(|(path, file)| (path, (file.holds, file.size))).collect(),
            deliveries: difference(&self.deliveries, &next.deliveries),
            slices: difference(&self.slices, &next.slices),
            codes: difference(&self.codes, &next.codes),
            attachments: difference(&self.attachments, &next.attachments),
            reviews: difference(&self.reviews, &next.reviews),
            erased: difference(&self.erased, &next.erased)
                .into_iter()
                .filter_map(|(path, fate)| Some((path, fate?)))
                .collect(),
            notes: (self.notes != next.notes).then(|| next.notes.clone()),
        }
    }

    pub(crate) fn apply(&mut self, change: &Change) {
        change.columns.iter().for_each(|columns| self.columns.clone_from(columns));
        change.removed.keys().for_each(|path| drop(self.files.remove(path)));
        self.files.extend(change.added.clone());
        patch(&mut self.deliveries, &change.deliveries);
        patch(&mut self.slices, &change.slices);
        patch(&mut self.codes, &change.codes);
        patch(&mut self.attachments, &change.attachments);
        patch(&mut self.reviews, &change.reviews);
        self.erased.extend(change.erased.clone());
        change.notes.iter().for_each(|notes| self.notes.clone_from(notes));
    }

    /// A rejected result leaves an older table under the newer code's name.
    pub fn has_rejection(&self) -> bool {
        self.reviews.values().any(|ruling| *ruling == Ruling::Rejected)
    }

    /// The end of a step's last partition.
    pub fn built_until(&self) -> Option<Instant> {
        Some(self.notes.partitions.as_ref()?.1.end_of(*self.slices.keys().next_back()?))
    }

    /// The columns that a reader of this holding sees.
    pub fn columns_of(&self, holding: Holding) -> Vec<Column> {
        match holding {
            Holding::Rejected => self.notes.rejected_columns.clone(),
            Holding::Dropped => beside(&self.columns, REASON),
            _ => self.columns.clone(),
        }
    }
}

/// These columns and a text column of Tidegate's own, whose name gives way to any of the user's.
pub fn beside(columns: &[Column], name: &str) -> Vec<Column> {
    let mut name = name.to_owned();
    while columns.iter().any(|column| column.name == name) {
        name.push('_');
    }
    [columns, &[Column::new(name, Type::Text)]].concat()
}

impl Delivery {
    /// The same, about to be filed under another name than `name`.
    pub fn arrived(self, name: String) -> Self {
        Self { arrived_as: self.arrived_as.or(Some(name)), ..self }
    }
}

impl Attached {
    /// Only the latest of each is ever read.
    pub(crate) const TRANSIENT: [Self; 3] = [Self::Baseline, Self::Cursor, Self::Evidence];
}

impl DataFile {
    pub fn rows(&self) -> u64 {
        self.segments.iter().map(|segment| segment.rows).sum()
    }
}

impl From<SegmentRow> for Segment {
    fn from((partition, delivery, position, rows, sum): SegmentRow) -> Self {
        Self { lot: Lot { partition, delivery }, position, rows, sum }
    }
}

impl From<Segment> for SegmentRow {
    fn from(segment: Segment) -> Self {
        (segment.lot.partition, segment.lot.delivery, segment.position, segment.rows, segment.sum)
    }
}

fn difference<K: Ord + Clone, V: PartialEq + Clone>(
    old: &BTreeMap<K, V>,
    new: &BTreeMap<K, V>,
) -> BTreeMap<K, Option<V>> {
    use itertools::EitherOrBoth::{Both, Left, Right};
    let pairs = itertools::merge_join_by(old, new, |old, new| old.0.cmp(new.0));
    let changed = pairs.filter_map(|pair| match pair {
        Left((key, _)) => Some((key.clone(), None)),
        Both(old, new) if old == new => None,
        Both(_, (key, value)) | Right((key, value)) => Some((key.clone(), Some(value.clone()))),
    });
    changed.collect()
}

fn patch<K: Ord + Clone, V: Clone>(map: &mut BTreeMap<K, V>, changes: &BTreeMap<K, Option<V>>) {
    for (key, value) in changes {
        match value {
            Some(value) => map.insert(key.clone(), value.clone()),
            None => map.remove(key),
        };
    }
}
