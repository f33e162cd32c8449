//! The profile of a batch, taken while its rows pass by.
//!
//! Invariant: counts of rows and of missing values are exact, and nothing in it depends on the order of the rows.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::Float64Type;
use serde::{Deserialize, Serialize};
use tidegate_core::{Column, Digest};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::column::{ColumnProfile, rounded};
use crate::relations::{find_bonds, find_company};
use crate::sample::{Cells, Rows, Sample};

/// How many rows of a batch are remembered, to know it if it comes again.
const MARKS: usize = 48;

/// Takes the [`Profile`] of one batch. Several can each take a part of the rows, and be merged.
pub struct Profiler {
    columns: Vec<(Column, bool)>,
    rows: u64,
    missing: Vec<u64>,
    sample: Sample,
}

/// What a batch looks like: small, safe as JSON, and free of any private column's values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub(crate) rows: RowsProfile,
    pub(crate) columns: Vec<(String, ColumnProfile)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RowsProfile {
    pub count: u64,
    /// How many independent rows the sample is worth.
    pub seen: u32,
    /// The share of rows that are a further copy of another.
    pub duplicates: f32,
    /// Sorted hashes of a few rows, without their private columns. The same rows give the same marks.
    pub marks: Vec<u32>,
}

/// A column's distribution in a few numbers; of a private column, only `missing`.
///
/// `missing` is exact. The rest is from a sample of 2,048 distinct rows, so it covers every row of a smaller table,
/// and a share of a larger one is good to about two points.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Summary {
    /// The share of rows that are null or NaN.
    pub missing: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p10: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub median: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub p90: Option<f64>,
    /// For text and bool: the commonest values, commonest first, each with its share of the values present.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub top: Vec<(String, f64)>,
}

impl Profiler {
    /// `private` says, for each column in order, whether its values must stay out of the profile.
    pub fn new(columns: &[Column], private: &[bool]) -> Self {
        assert_eq!(columns.len(), private.len(), "each column is private or not");
        Self {
            columns: columns.iter().cloned().zip(private.iter().copied()).collect(),
            rows: 0,
            missing: vec![0; columns.len()],
            sample: Sample::new(columns.iter().map(|column| &column.kind)),
        }
    }

    /// Adds rows that have the profiler's columns, with their [`row_hashes`](crate::fingerprint::row_hashes).
    pub fn add(&mut self, batch: &RecordBatch, hashes: &[Digest]) {
        assert_eq!((batch.num_columns(), batch.num_rows()), (self.columns.len(), hashes.len()));
        self.rows += batch.num_rows() as u64;
        for (missing, array) in self.missing.iter_mut().zip(batch.columns()) {
            *missing += count_missing(array) as u64;
        }
        self.sample.add(batch.columns(), hashes);
    }

    /// Takes in another part of the same batch.
    pub fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        self.missing.iter_mut().zip(other.missing).for_each(|(missing, more)| *missing += more);
        self.sample.merge(other.sample);
    }

    /// About what it takes in memory.
    pub fn bytes(&self) -> usize {
        self.sample.bytes()
    }

    /// Takes its sample out, as words that can wait on disk. It or a profiler that it is merged into must unpack them.
    pub fn pack_sample(&mut self) -> Vec<u64> {
        std::mem::replace(&mut self.sample, Sample::new(self.columns.iter().map(|(column, _)| &column.kind))).pack()
    }

    pub fn unpack_sample(&mut self, words: &[u64]) {
        self.sample.unpack(words);
    }

    /// All that it has seen, for a profiler of the same columns in another process to [`Self::unpack`].
    pub fn pack(mut self) -> Vec<u64> {
        [self.pack_sample(), self.missing, vec![self.rows]].concat()
    }

    pub fn unpack(&mut self, words: &[u64]) {
        let (sample, counts) = words.split_at(words.len() - self.missing.len() - 1);
        self.unpack_sample(sample);
        self.missing.iter_mut().chain([&mut self.rows]).zip(counts).for_each(|(count, more)| *count += more);
    }

    pub fn finish(self) -> Profile {
        let sample = self.sample.finish();
        let sampled = sample.copies.iter().sum::<u64>().max(1) as f64;
        // Copies of a row enter a partial sample together, so they tell no more than one row does (Kish's formula).
        let squares: f64 = sample.copies.iter().map(|copies| (*copies as f64).powi(2)).sum();
        let worth = if sampled >= self.rows as f64 { 1.0 } else { sampled / squares };
        let rows = RowsProfile {
            count: self.rows,
            seen: (sampled * worth) as u32,
            duplicates: rounded(1.0 - sample.hashes.len().max(1) as f64 / sampled),
            marks: marks(&sample, &self.columns),
        };
        let describe = |(((column, _), missing), cells): ((&(Column, bool), &u64), &Cells)| {
            let mut profile = ColumnProfile { rows: self.rows, missing: *missing, ..ColumnProfile::default() };
            profile.describe(&column.kind, cells, &sample.copies, worth);
            profile
        };
        let mut columns: Vec<_> = self.columns.iter().zip(&self.missing).zip(&sample.columns).map(describe).collect();
        find_company(&sample, &mut columns);
        find_bonds(&sample, &mut columns);
        let named = self.columns.into_iter().zip(columns).map(|((column, private), mut profile)| {
            if private {
                profile.conceal();
            }
            (column.name, profile)
        });
        Profile { rows, columns: named.collect() }
    }
}

impl Profile {
    /// `None` if the batch has no such column.
    pub fn summary(&self, column: &str) -> Option<Summary> {
        let (_, column) = self.columns.iter().find(|(name, _)| name == column)?;
        let quantile = |index: usize| column.numbers.as_ref().map(|numbers| numbers.quantiles[index]);
        let top = column.values.iter().filter(|_| column.numbers.is_none());
        Some(Summary {
            missing: column.missing_share(),
            p10: quantile(1),
            median: quantile(2),
            p90: quantile(3),
            top: top.map(|(value, share)| (value.clone(), (f64::from(*share) * 1e4).round() / 1e4)).collect(),
        })
    }
}

fn count_missing(array: &dyn Array) -> usize {
    // What lies under a null may be NaN too, so the slower count is needed only once a NaN is found.
    match array.as_primitive_opt::<Float64Type>() {
        Some(floats) if floats.values().iter().fold(false, |found, value| found | value.is_nan()) => {
            floats.iter().filter(|value| value.is_none_or(f64::is_nan)).count()
        }
        _ => array.null_count(),
    }
}

fn marks(sample: &Rows, columns: &[(Column, bool)]) -> Vec<u32> {
    let public: Vec<&Cells> =
        sample.columns.iter().zip(columns).filter_map(|(cells, (_, private))| (!private).then_some(cells)).collect();
    if public.is_empty() {
        return Vec::new();
    }
    // A whole row's hash would let anyone confirm a guess at its private value.
    let mark = |row: usize| {
        if public.len() == columns.len() {
            return sample.hashes[row];
        }
        public.iter().fold(0, |seed, cells| match cells {
            Cells::Numbers(cells) if !cells[row].is_nan() => xxh3_64_with_seed(&cells[row].to_le_bytes(), seed),
            Cells::Numbers(_) => xxh3_64_with_seed(&[], seed),
            Cells::Texts(cells) => xxh3_64_with_seed(cells.get(row).unwrap_or_default().as_bytes(), seed),
        })
    };
    let mut marks: Vec<u32> = (0..sample.hashes.len().min(MARKS)).map(|row| mark(row) as u32 & 0xff_ffff).collect();
    marks.sort_unstable();
    marks
}
