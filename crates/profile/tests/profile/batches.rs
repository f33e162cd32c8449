//! Generated batches, and a feed that offers them to a baseline as a run does.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tidegate_core::columns_of;
use tidegate_profile::fingerprint::row_hashes;
use tidegate_profile::{Baseline, Finding, Profile, Profiler, Verdict};

pub fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

pub fn normal(rng: &mut impl Rng) -> f64 {
    (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt() * (std::f64::consts::TAU * rng.random::<f64>()).cos()
}

pub fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

pub fn floats(values: impl IntoIterator<Item = f64>) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values(values))
}

pub fn texts(values: impl IntoIterator<Item = impl AsRef<str>>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(values))
}

pub fn batch<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, array)| (name, array, true))).unwrap()
}

/// The batch with one column replaced or added.
pub fn with(rows: &RecordBatch, name: &str, array: ArrayRef) -> RecordBatch {
    let names = rows.schema_ref().fields().iter().map(|field| field.name().as_str());
    let mut columns: Vec<(&str, ArrayRef)> = names.zip(rows.columns().iter().cloned()).collect();
    match columns.iter_mut().find(|column| column.0 == name) {
        Some(column) => column.1 = array,
        None => columns.push((name, array)),
    }
    batch(columns)
}

/// A day of a shop's orders.
#[derive(Clone, Copy)]
pub struct Orders {
    pub rows: i64,
    pub scale: f64,
    pub blank: f64,
}

pub const ORDERS: Orders = Orders { rows: 600, scale: 1.0, blank: 0.001 };

impl Orders {
    pub fn on(self, day: i64) -> RecordBatch {
        let (mut rng, rows) = (rng(day as u64), 0..self.rows);
        let amount =
            floats(rows.clone().map(|_| ((7.3 + 0.9 * normal(&mut rng)).exp() * self.scale * 100.0).round() / 100.0));
        let age: Int64Array =
            rows.clone().map(|_| (!rng.random_bool(self.blank)).then(|| rng.random_range(0..3000))).collect();
        batch([
            ("id", ints(rows.clone().map(|row| day * 10_000 + row))),
            ("amount", amount),
            ("account_age", Arc::new(age)),
            ("payment", texts(rows.clone().map(|_| ["card", "card", "upi", "wallet"][rng.random_range(0..4)]))),
            ("country", texts(rows.map(|_| "IN"))),
        ])
    }
}

pub fn profiler(rows: &RecordBatch, private: &[&str]) -> Profiler {
    let columns = columns_of(rows.schema_ref().fields()).unwrap();
    let private: Vec<bool> = columns.iter().map(|column| private.contains(&column.name.as_str())).collect();
    let mut profiler = Profiler::new(&columns, &private);
    profiler.add(rows, &row_hashes(rows));
    profiler
}

pub fn profile(rows: &RecordBatch) -> Profile {
    profiler(rows, &[]).finish()
}

#[derive(Clone, Default)]
pub struct Feed {
    pub baseline: Baseline,
    pub private: Vec<&'static str>,
    pub dropped: BTreeMap<String, u64>,
    /// Of every batch; by default each has its own.
    pub name: Option<&'static str>,
    count: usize,
}

impl Feed {
    /// A feed that has taken these batches, none of which may be stopped.
    pub fn of(batches: impl IntoIterator<Item = RecordBatch>) -> Self {
        Self::default().and(batches)
    }

    pub fn fortnight() -> Self {
        Self::of((0..14).map(|day| ORDERS.on(day)))
    }

    #[track_caller]
    pub fn and(mut self, batches: impl IntoIterator<Item = RecordBatch>) -> Self {
        for rows in batches {
            let findings = self.accept(&rows);
            assert!(findings.iter().all(|found| found.verdict < Verdict::Fault), "batch {}: {findings:#?}", self.count);
        }
        self
    }

    /// Judges a batch, and admits it whatever the verdict.
    pub fn accept(&mut self, rows: &RecordBatch) -> Vec<Finding> {
        let (name, profile) = (self.name(), profiler(rows, &self.private).finish());
        let findings = self.baseline.judge(&name, &profile, &self.dropped);
        self.baseline.admit(&name, profile, &self.dropped);
        self.count += 1;
        findings
    }

    pub fn judge(&self, rows: &RecordBatch) -> Vec<Finding> {
        self.baseline.judge(&self.name(), &profiler(rows, &self.private).finish(), &self.dropped)
    }

    /// The diagnosis of each column, or of "rows", that has this verdict.
    pub fn said(&self, rows: &RecordBatch, verdict: Verdict) -> BTreeMap<String, String> {
        let found = self.judge(rows).into_iter().filter(|finding| finding.verdict == verdict);
        found.map(|finding| (finding.column.unwrap_or("rows".into()), finding.diagnosis.unwrap())).collect()
    }

    /// Asserts that exactly these are stopped, each with a diagnosis that holds `words`.
    #[track_caller]
    pub fn assert_stops(&self, rows: &RecordBatch, checks: &[&str], words: &str) {
        let said = self.said(rows, Verdict::Fault);
        assert_eq!(said.keys().collect::<Vec<_>>(), checks, "{:#?}", self.judge(rows));
        assert!(said.values().all(|diagnosis| diagnosis.contains(words)), "{said:#?}");
    }

    /// Asserts that nothing is stopped, and that `check` has a notice that holds `words`.
    #[track_caller]
    pub fn assert_notices(&self, rows: &RecordBatch, check: &str, words: &str) {
        self.assert_stops(rows, &[], "");
        let said = self.said(rows, Verdict::Unusual);
        assert!(said.get(check).is_some_and(|diagnosis| diagnosis.contains(words)), "{said:#?}");
    }

    fn name(&self) -> String {
        self.name.map_or(format!("{}.csv", self.count), str::to_owned)
    }
}
