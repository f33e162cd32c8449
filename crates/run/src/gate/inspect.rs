//! What the gate notes about rows as they go by, so that it need not read them again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, StringArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{max, min};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tidegate_core::words::excerpt;
use tidegate_core::{Calendar, Column, Digest};
use tidegate_profile::Profiler;
use tidegate_profile::fingerprint::row_hashes;
use tidegate_project::{Check, Kind, Test};
use tidegate_store::{Checked, Lot, select};

use super::rules::{RowTest, Rule};
use super::{FAILED_CHECKS, is_profiled, looks_again, unusable};
use crate::Result;
use crate::intake::{filter, is_true, labelled, moments};
use crate::job::{Job, column, need_all, need_time};

pub(crate) struct Inspector<'a> {
    pub job: &'a Job<'a>,
    pub columns: &'a [Column],
    pub private: &'a BTreeSet<String>,
    pub checks: Vec<&'a Check>,
    pub(super) rules: Vec<Rule<'a>>,
    /// The checks and settings that cannot be applied to these columns.
    pub unusable: Vec<Checked>,
    /// The columns whose least and greatest values are noted.
    pub watched: BTreeSet<String>,
    /// A database's cursor column, and the value at or below which rows have been read before.
    pub cursor: Option<(String, i64)>,
    profiles: bool,
    /// Whether the rows are on their way to being published.
    hashes: bool,
}

/// What was seen of one lot, or of several merged.
pub(crate) struct Tally {
    pub rows_in: u64,
    pub dropped: BTreeMap<String, u64>,
    pub rows: u64,
    /// Those that are not a cursor's second look.
    pub new_rows: u64,
    pub sum: Digest,
    pub extremes: BTreeMap<String, (i64, i64)>,
    /// For each rule.
    pub(super) failing: Vec<Failing>,
    pub(super) profiler: Option<Profiler>,
    pub(super) samples: super::samples::Samples,
}

#[derive(Clone, Default)]
pub(crate) struct Failing {
    pub rows: u64,
    /// The first, by where it is, so that the thread count does not choose it.
    pub example: Option<((Lot, u64), String)>,
}

impl<'a> Inspector<'a> {
    /// For new rows: every check, and what the load itself needs.
    pub fn new(job: &'a Job<'a>, columns: &'a [Column], private: &'a BTreeSet<String>) -> Self {
        let asset = job.asset;
        let mut inspector = Self {
            profiles: is_profiled(asset),
            hashes: true,
            ..Self::of(job, columns, private, asset.contract.checks.iter().collect())
        };
        if let Some(upsert) = asset.loading.upsert.as_ref().filter(|upsert| !upsert.order_by.is_empty()) {
            let columns = need_all(columns, &upsert.order_by, "order_by", &asset.name);
            inspector.require("order_by", columns, "have nothing to be ordered by in the upsert", RowTest::Present);
        }
        if let Some(partition) = &asset.loading.partition {
            let by = need_time(columns, &partition.by, "partition", &asset.name).map(|by| vec![by.clone()]);
            inspector.watched.extend(by.iter().flatten().map(|by| by.name.clone()));
            let (complaint, test) = match asset.kind {
                Kind::Source(_) => (format!("have no `{}` to be partitioned by", partition.by), RowTest::Present),
                _ => (
                    format!("have `{}` outside the partition", partition.by),
                    RowTest::InSlice(Calendar { every: partition.every, zone: job.project.zone }),
                ),
            };
            inspector.require("partition", by, &complaint, test);
        }
        inspector
    }

    /// For rows that are not being loaded, and only these checks.
    pub fn of(job: &'a Job<'a>, columns: &'a [Column], private: &'a BTreeSet<String>, checks: Vec<&'a Check>) -> Self {
        let (mut rules, mut broken, mut watched) = (Vec::new(), Vec::new(), BTreeSet::new());
        for check in &checks {
            match Rule::compile(job, check, columns) {
                Ok(rule) => rules.extend(rule),
                Err(error) => broken.push(unusable(&check.name, Some(check), error)),
            }
            if let Test::FreshWithin(name, _) = &check.test {
                watched.extend(
                    column(columns, name).filter(|column| column.kind.is_time()).map(|column| column.name.clone()),
                );
            }
        }
        Self {
            job,
            columns,
            private,
            checks,
            rules,
            unusable: broken,
            watched,
            cursor: None,
            profiles: false,
            hashes: false,
        }
    }

    fn require(&mut self, name: &str, columns: Result<Vec<Column>>, complaint: &str, test: RowTest) {
        match columns {
            Ok(columns) => self.rules.push(Rule {
                name: name.to_owned(),
                check: None,
                columns,
                complaint: complaint.to_owned(),
                test,
            }),
            Err(error) => self.unusable.push(unusable(name, None, error)),
        }
    }

    /// For rows that will never be published, nor compared with any others.
    pub fn without_records(self) -> Self {
        Self { profiles: false, hashes: false, ..self }
    }

    /// Whether the column's values are only judged one by one, which any layout of them will do for.
    pub fn only_judges(&self, column: &Column) -> bool {
        let computes_with = |rule: &Rule| matches!(rule.test, RowTest::Holds(_)) && rule.columns.contains(column);
        !self.hashes && !self.profiles && !looks_again(self.job.asset, column) && !self.rules.iter().any(computes_with)
    }

    pub fn tally(&self) -> Tally {
        let private = || self.columns.iter().map(|column| self.private.contains(&column.name)).collect::<Vec<_>>();
        Tally {
            rows_in: 0,
            dropped: BTreeMap::new(),
            rows: 0,
            new_rows: 0,
            sum: Digest(0),
            extremes: BTreeMap::new(),
            failing: vec![Failing::default(); self.rules.len()],
            profiler: self.profiles.then(|| Profiler::new(self.columns, &private())),
            samples: Default::default(),
        }
    }

    /// Adds a batch to the tally, and gives its failing rows as `rejected.ASSET` has them.
    pub fn inspect(
        &self,
        batch: &RecordBatch,
        lot: Lot,
        position: u64,
        tally: &mut Tally,
    ) -> Result<Option<RecordBatch>> {
        let batch = match batch.num_columns() > self.columns.len() {
            true => &batch.project(&Vec::from_iter(0..self.columns.len()))?,
            false => batch,
        };
        let mut failures = Vec::new();
        for (rule, failing) in self.rules.iter().zip(&mut tally.failing) {
            let Some(fails) = rule.failures(batch, lot)? else { continue };
            let row = fails.set_indices().next().unwrap_or(0);
            let example = Some(((lot, position + tally.rows + row as u64), self.example(batch, row, &rule.columns)));
            failing.merge(Failing { rows: fails.count_set_bits() as u64, example });
            // A share of missing values is a fault of the batch, and of no row.
            if !rule.check.is_some_and(|check| matches!(check.test, Test::MaxNull(..))) {
                failures.push((rule.name.as_str(), fails));
            }
        }
        for name in &self.watched {
            let values = moments(&batch[name.as_str()], self.job.project.zone)?;
            min(&values).zip(max(&values)).into_iter().for_each(|span| tally.widen(name, span));
        }
        tally.rows += batch.num_rows() as u64;
        let mut hashes = if self.hashes { row_hashes(batch) } else { Vec::new() };
        tally.sum = tally.sum + hashes.iter().copied().sum();
        let new = match &self.cursor {
            Some((name, mark)) => {
                let is_new = is_true(&BooleanArray::from_unary(
                    &moments(&batch[name.as_str()], self.job.project.zone)?,
                    |value| value > *mark,
                ));
                hashes = is_new.set_indices().filter_map(|row| hashes.get(row).copied()).collect();
                &filter(batch, is_new)?
            }
            None => batch,
        };
        tally.new_rows += new.num_rows() as u64;
        tally.profiler.iter_mut().for_each(|profiler| profiler.add(new, &hashes));
        self.rejected(batch, &failures)
    }

    pub(super) fn rejected(
        &self,
        batch: &RecordBatch,
        failures: &[(&str, BooleanBuffer)],
    ) -> Result<Option<RecordBatch>> {
        let Some(any) = failures.iter().map(|(_, fails)| fails.clone()).reduce(|any, fails| &any | &fails) else {
            return Ok(None);
        };
        let names = |row| {
            failures.iter().filter(|(_, fails)| fails.value(row)).map(|(name, _)| *name).collect::<Vec<_>>().join("; ")
        };
        let names = Arc::new(StringArray::from(any.set_indices().map(names).collect::<Vec<_>>()));
        labelled(&select(&filter(batch, any)?, self.columns)?, self.columns, FAILED_CHECKS, names).map(Some)
    }

    /// A row's key and its values of `about`, as in "order_id=9041, amount=200000".
    pub fn example(&self, batch: &RecordBatch, row: usize, about: &[Column]) -> String {
        let key = self.job.asset.contract.key.iter().filter_map(|name| column(self.columns, name));
        let mut shown: Vec<&Column> = key.filter(|key| !about.contains(key)).chain(about).collect();
        shown.retain(|column| batch.column_by_name(&column.name).is_some());
        let options = FormatOptions::new().with_null("(missing)");
        let value = |column: &Column| match ArrayFormatter::try_new(&batch[column.name.as_str()], &options) {
            Ok(formatter) if !self.private.contains(&column.name) => excerpt(&formatter.value(row).to_string()),
            _ => "(private)".to_owned(),
        };
        shown.iter().map(|column| format!("{}={}", column.name, value(column))).collect::<Vec<_>>().join(", ")
    }
}

impl Tally {
    pub fn merge(&mut self, other: Self) {
        self.rows_in += other.rows_in;
        self.rows += other.rows;
        self.new_rows += other.new_rows;
        self.sum = self.sum + other.sum;
        other.dropped.into_iter().for_each(|(reason, rows)| *self.dropped.entry(reason).or_default() += rows);
        other.extremes.iter().for_each(|(name, span)| self.widen(name, *span));
        self.failing.iter_mut().zip(other.failing).for_each(|(failing, other)| failing.merge(other));
        self.profiler.iter_mut().zip(other.profiler).for_each(|(profiler, other)| profiler.merge(other));
        self.samples.merge(other.samples);
    }

    fn widen(&mut self, name: &str, (least, greatest): (i64, i64)) {
        let span = self.extremes.entry(name.to_owned()).or_insert((least, greatest));
        *span = (span.0.min(least), span.1.max(greatest));
    }
}

impl Failing {
    pub(super) fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        self.example = self.example.take().into_iter().chain(other.example).min();
    }
}
