//! The drift verdict: a batch against the rolling baseline of those accepted before it.
//!
//! Real batches always differ, so no rule asks whether this one does. Each looks for the symptom of one kind of fault.
//! Invariant: one accepted fault changes no later verdict, since all that is usual is a median or a second-highest.

mod evidence;
mod history;
mod missing;
mod numbers;
mod rows;
mod share;
mod swap;
mod text;
mod usual;
mod values;

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use self::evidence::Evidence;
pub use self::evidence::{Finding, Verdict};
use self::history::History;
use self::rows::Batch;
pub use self::share::Share;
use crate::column::ColumnProfile;
use crate::profile::Profile;

/// Batches remembered: four of each weekday.
const WINDOW: usize = 28;
/// Row counts remembered: two of each hour, or two ends of a month.
const COUNTS: usize = 64;
/// No verdict is given until this many rows have been accepted.
const LEAST_ROWS: u64 = 100;

/// The profiles of the latest accepted batches.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Baseline {
    /// An upsert counts a row once however often it comes, so there a replay is only unusual.
    #[serde(skip)]
    pub absorbs_replays: bool,
    /// All the rows ever admitted.
    rows: u64,
    /// Rows that each batch delivered, oldest first, as are the other lists.
    counts: VecDeque<u64>,
    batches: VecDeque<Batch>,
    /// Each list ends with the last of `batches`, and is shorter for a column that came later.
    columns: BTreeMap<String, VecDeque<ColumnProfile>>,
    drops: BTreeMap<String, Share>,
}

impl Baseline {
    /// One finding for each column and then one for the rows, or none while the baseline has under 100 rows.
    ///
    /// `batch` names the file or partition, and `dropped` counts by reason the rows removed before profiling.
    pub fn judge(&self, batch: &str, profile: &Profile, dropped: &BTreeMap<String, u64>) -> Vec<Finding> {
        if self.rows < LEAST_ROWS {
            return Vec::new();
        }
        let mut findings = self.examine(batch, profile, dropped);
        // Most of a corrected file has been accepted once, and what was odd about it then is not held against it again.
        if findings.iter().any(|finding| finding.verdict == Verdict::Fault)
            && let Some(version) = self.corrected_by(batch, profile)
        {
            for (finding, against_version) in findings.iter_mut().zip(version.examine(batch, profile, dropped)) {
                if against_version.verdict == Verdict::Usual {
                    finding.verdict = finding.verdict.min(Verdict::Unusual);
                }
            }
        }
        findings
    }

    /// Takes in a batch that passed, or that a person accepted.
    pub fn admit(&mut self, batch: &str, profile: Profile, dropped: &BTreeMap<String, u64>) {
        let delivered = delivered(&profile, dropped);
        self.rows += profile.rows.count;
        push(&mut self.counts, delivered, COUNTS);
        for reason in dropped.keys() {
            self.drops.entry(reason.clone()).or_default();
        }
        for (reason, share) in &mut self.drops {
            share.admit(dropped.get(reason).copied().unwrap_or(0), delivered);
        }
        for (name, _) in profile.columns.iter().filter(|(_, column)| column.private) {
            self.conceal(name);
        }
        if profile.rows.count == 0 {
            return;
        }
        push(&mut self.batches, Batch { name: batch.to_owned(), rows: profile.rows }, WINDOW);
        let mut earlier = std::mem::take(&mut self.columns);
        for (name, column) in profile.columns {
            let mut past = earlier.remove(&name).unwrap_or_default();
            push(&mut past, column, WINDOW);
            self.columns.insert(name, past);
        }
    }

    /// How many batches it remembers.
    pub fn batches(&self) -> usize {
        self.batches.len()
    }

    /// Forgets these values wherever they are listed, and says whether any were.
    pub fn forget(&mut self, values: &std::collections::BTreeSet<&str>) -> bool {
        let lists = self.columns.values_mut().flatten().map(|profile| &mut profile.values);
        lists.map(|list| list.extract_if(.., |(value, _)| values.contains(value.as_str())).count()).sum::<usize>() > 0
    }

    /// Forgets the values of a column that has become private, and says whether any were held.
    pub fn conceal(&mut self, column: &str) -> bool {
        let Some(past) = self.columns.get_mut(column) else { return false };
        let mut held = false;
        for (profile, batch) in past.iter_mut().rev().zip(self.batches.iter_mut().rev()) {
            if !profile.private {
                held |= profile.conceal() | !std::mem::take(&mut batch.rows.marks).is_empty();
            }
        }
        held
    }

    fn examine(&self, batch: &str, profile: &Profile, dropped: &BTreeMap<String, u64>) -> Vec<Finding> {
        let delivered = delivered(profile, dropped);
        let count = rows::Count::new(delivered, &self.counts);
        let past = |name: &String| self.columns.get(name).into_iter().flatten();
        let mut columns: Vec<History> = profile
            .columns
            .iter()
            .enumerate()
            .map(|(at, (name, now))| History::new(at, name, now, past(name)))
            .collect();
        let is_new = self.batches.iter().all(|earlier| earlier.name != batch);
        let looks_back = is_new && count.is_under(0.7) && columns.iter().any(History::looks_back);
        // A quiet hour, or a few late rows, have a mix of their own.
        let is_apart = looks_back || count.is_under(0.3);
        let is_series = history::is_series(&columns);
        columns.iter_mut().for_each(|column| (column.is_apart, column.in_series) = (is_apart, is_series));

        // Of two symptoms that are equally grave the first is told, so the rules that explain most come first.
        let mut evidence = Evidence::default();
        swap::examine(&columns, &mut evidence);
        for column in &columns {
            values::stuck(column, &mut evidence);
            numbers::examine(column, &mut evidence);
            missing::examine(column, &mut evidence);
            values::examine(column, &mut evidence);
            text::examine(column, &mut evidence);
        }
        // Damage to one column breaks its partner's bond too, and the partner is not to blame.
        if evidence.is_quiet() {
            columns.iter().for_each(|column| swap::shuffled(column, &mut evidence));
        }
        rows::replay(batch, &profile.rows, &self.batches, self.absorbs_replays, &mut evidence);
        rows::duplicates(&profile.rows, &self.batches, &mut evidence);
        count.examine(looks_back, &mut evidence);
        for (reason, share) in &self.drops {
            let what = format!("the share of rows dropped as `{reason}`");
            share.examine(&what, dropped.get(reason).copied().unwrap_or(0), delivered, &mut evidence);
        }

        let mut found = evidence.weigh();
        let mut findings = Vec::with_capacity(columns.len() + 1);
        for column in &columns {
            let usual = || Finding::usual(column.now.missing_share(), missing::expected(column));
            let finding = found.remove(&Some(column.at)).unwrap_or_else(usual);
            findings.push(Finding { column: Some(column.name.to_owned()), ..finding });
        }
        findings.push(found.remove(&None).unwrap_or_else(|| Finding::usual(delivered as f64, count.expected())));
        findings
    }

    /// A baseline of just the version that this batch replaces, if most of their rows are the same.
    fn corrected_by(&self, batch: &str, profile: &Profile) -> Option<Self> {
        let (age, version) = self.batches.iter().rev().enumerate().find(|(_, earlier)| earlier.name == batch)?;
        let column = |(name, past): (&String, &VecDeque<ColumnProfile>)| {
            Some((name.clone(), VecDeque::from([past.iter().rev().nth(age)?.clone()])))
        };
        let (a, b) = (&profile.rows, &version.rows);
        (rows::overlap(a, b) >= 0.5 && a.count.max(b.count) * 2 <= a.count.min(b.count) * 3).then(|| Self {
            batches: VecDeque::from([version.clone()]),
            columns: self.columns.iter().filter_map(column).collect(),
            drops: self.drops.clone(),
            ..Self::default()
        })
    }
}

fn delivered(profile: &Profile, dropped: &BTreeMap<String, u64>) -> u64 {
    profile.rows.count + dropped.values().sum::<u64>()
}

fn push<T>(list: &mut VecDeque<T>, item: T, most: usize) {
    if list.len() >= most {
        list.pop_front();
    }
    list.push_back(item);
}
