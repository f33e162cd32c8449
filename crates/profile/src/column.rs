//! What a profile holds about one column.
//!
//! Invariant: every number is finite, and [`ColumnProfile::conceal`] leaves nothing that tells a value.

use std::cmp::Reverse;

use foldhash::{HashMap, HashMapExt};
use serde::{Deserialize, Serialize};
use tidegate_core::Type;

use crate::sample::Cells;

/// A column with no more distinct values than this is a list of categories, and all are kept.
pub(crate) const CATEGORIES: usize = 20;

/// Shares are of the values present, unless said otherwise. Keys are short, since a baseline repeats them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ColumnProfile {
    #[serde(rename = "r")]
    pub rows: u64,
    #[serde(rename = "m", skip_serializing_if = "is_default")]
    pub missing: u64,
    /// How many of its other cells a row lacks when it lacks this one, and when it does not.
    #[serde(rename = "c", skip_serializing_if = "Option::is_none")]
    pub company: Option<[f32; 2]>,
    /// The strongest correlation of these numbers with those of another column, from 0 to 1.
    #[serde(rename = "b", skip_serializing_if = "Option::is_none")]
    pub bond: Option<f32>,
    /// How many independent values the rest is from: none for times and nested values.
    #[serde(rename = "s", skip_serializing_if = "is_default")]
    pub seen: u32,
    #[serde(rename = "d", skip_serializing_if = "is_default")]
    pub distinct: u32,
    /// The share of the commonest value.
    #[serde(rename = "t", skip_serializing_if = "is_default")]
    pub commonest: f32,
    /// The common values and their shares, commonest first.
    #[serde(rename = "v", skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<(String, f32)>,
    /// The share of the commonest value that is not in `values`.
    #[serde(rename = "u", skip_serializing_if = "is_default")]
    pub unlisted: f32,
    #[serde(rename = "n", skip_serializing_if = "Option::is_none")]
    pub numbers: Option<Numbers>,
    #[serde(rename = "f", skip_serializing_if = "Option::is_none")]
    pub form: Option<Form>,
    #[serde(rename = "p", skip_serializing_if = "is_default")]
    pub private: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Numbers {
    /// At 2, 10, 50, 90 and 98%.
    #[serde(rename = "q")]
    pub quantiles: [f64; 5],
    /// Logarithms of the magnitudes that are not zero, at 10, 50, 90 and 98%.
    #[serde(rename = "l")]
    pub sizes: [f32; 4],
    #[serde(rename = "z", skip_serializing_if = "is_default")]
    pub zero: f32,
    #[serde(rename = "n", skip_serializing_if = "is_default")]
    pub negative: f32,
    /// Whole numbers that hardly repeat and leave few gaps, as ids do.
    #[serde(rename = "s", skip_serializing_if = "is_default")]
    pub serial: bool,
}

/// How a text column is written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Form {
    /// The share of values with each of [`TRAITS`].
    #[serde(rename = "t")]
    pub traits: [f32; TRAITS.len()],
    /// The mean count of punctuation marks.
    #[serde(rename = "p")]
    pub punctuation: f32,
    /// The mean length in bytes.
    #[serde(rename = "l")]
    pub length: f32,
}

pub(crate) const TRAITS: [&str; 6] =
    ["a space at either end", "lower-case letters", "capital letters", "digits", "punctuation", "spaces"];

impl ColumnProfile {
    pub fn missing_share(&self) -> f64 {
        self.missing as f64 / self.rows.max(1) as f64
    }

    /// The share of a value, if it is common enough to be listed.
    pub fn share_of(&self, value: &str) -> Option<f64> {
        self.values.iter().find(|(listed, _)| listed == value).map(|(_, share)| (*share).into())
    }

    /// Forgets the values, and says whether there were any.
    pub fn conceal(&mut self) -> bool {
        self.private = true;
        self.numbers.take().is_some() | !std::mem::take(&mut self.values).is_empty()
    }

    /// Fills in what comes from the sample, in which each copy of a row is `worth` so much of an independent row.
    pub fn describe(&mut self, kind: &Type, cells: &Cells, copies: &[u64], worth: f64) {
        match cells {
            Cells::Texts(cells) => {
                let mut counts = HashMap::with_capacity(copies.len());
                for (row, copies) in copies.iter().enumerate() {
                    if let Some(text) = cells.get(row) {
                        *counts.entry(text).or_insert(0) += copies;
                    }
                }
                let counts: Vec<(&str, u64)> = counts.into_iter().collect();
                self.form = Form::of(&counts);
                self.list(&counts, CATEGORIES, worth, str::to_owned);
            }
            Cells::Numbers(cells) if kind.is_number() || *kind == Type::Bool => {
                let counts = count_numbers(cells, copies);
                if *kind == Type::Bool {
                    return self.list(&counts, 2, worth, |value| (value != 0.0).to_string());
                }
                self.numbers = Numbers::of(&counts, self.rows - self.missing);
                // Beyond 2^53 neighbouring ids are one float, and would pass for a repeated value.
                if *kind == Type::Int && self.numbers.as_ref().is_some_and(|numbers| numbers.quantiles[2].abs() > 9e15)
                {
                    (self.seen, self.distinct) = ((total(&counts) * worth) as u32, counts.len() as u32);
                    return;
                }
                self.list(&counts, 4, worth, |value| format!("{value:?}").trim_end_matches(".0").to_owned());
            }
            Cells::Numbers(_) => {}
        }
    }

    /// Lists every value if they are few, and otherwise the `most` commonest of those that hold 2%.
    fn list<T: Copy + PartialOrd>(&mut self, counts: &[(T, u64)], most: usize, worth: f64, name: impl Fn(T) -> String) {
        let total = total(counts);
        let are_few = counts.len() <= CATEGORIES && 2.0 * counts.len() as f64 <= total;
        let (least, most) = if are_few { (1, CATEGORIES) } else { ((total / 50.0).ceil().max(2.0) as u64, most) };
        let mut common: Vec<(T, u64)> = counts.iter().copied().filter(|(_, count)| *count >= least).collect();
        common.sort_by(|a, b| (Reverse(a.1), a.0).partial_cmp(&(Reverse(b.1), b.0)).expect("NaN is not a value"));
        let rare = counts.iter().map(|(_, count)| *count).filter(|count| *count < least).max();
        let share = |count: u64| rounded(count as f64 / total.max(1.0));
        self.seen = (total * worth).ceil() as u32;
        self.distinct = counts.len() as u32;
        self.unlisted = share(common.get(most).map(|(_, count)| *count).or(rare).unwrap_or(0));
        self.values = common.into_iter().take(most).map(|(value, count)| (name(value), share(count))).collect();
        self.commonest = self.values.first().map_or(self.unlisted, |(_, share)| *share);
    }
}

impl Numbers {
    /// The distance from the 10th percentile to the 90th.
    pub fn spread(&self) -> f64 {
        self.quantiles[3] - self.quantiles[1]
    }

    /// From sorted values with their counts, which are a sample of `present` values.
    fn of(counts: &[(f64, u64)], present: u64) -> Option<Self> {
        let all = total(counts);
        let signed = quantiles(counts, [0.02, 0.1, 0.5, 0.9, 0.98])?;
        let negative = &counts[..counts.partition_point(|(value, _)| *value < 0.0)];
        let positive = &counts[counts.partition_point(|(value, _)| *value <= 0.0)..];
        let mut sizes: Vec<_> = negative.iter().rev().chain(positive).map(|(value, n)| (value.abs(), *n)).collect();
        // Two sorted runs, which the stable sort merges in one pass.
        sizes.sort_by(|a, b| a.0.total_cmp(&b.0));
        let logarithms = quantiles(&sizes, [0.1, 0.5, 0.9, 0.98]).map(|sizes| sizes.map(|size| rounded(size.ln())));
        Some(Self {
            quantiles: signed,
            sizes: logarithms.unwrap_or_default(),
            zero: rounded(1.0 - total(&sizes) / all),
            negative: rounded(total(negative) / all),
            serial: counts.len() as f64 >= 0.98 * all
                && signed[3] - signed[1] <= 2.0 * present as f64
                && counts.iter().all(|(value, _)| *value == *value as i64 as f64),
        })
    }
}

impl Form {
    /// Whether every value is digits alone.
    pub fn is_number(&self) -> bool {
        self.traits == [0.0, 0.0, 0.0, 1.0, 0.0, 0.0]
    }

    fn of(counts: &[(&str, u64)]) -> Option<Self> {
        let (mut traits, mut punctuation, mut length) = ([0; TRAITS.len()], 0, 0);
        for (text, count) in counts {
            let (mut lower, mut upper, mut digit, mut space, mut marks) = (false, false, false, false, 0);
            for letter in text.chars() {
                lower |= letter.is_lowercase();
                upper |= letter.is_uppercase();
                digit |= letter.is_ascii_digit();
                space |= letter.is_whitespace();
                marks += u64::from(letter.is_ascii_punctuation());
            }
            let has = [text.trim().len() < text.len(), lower, upper, digit, marks > 0, space];
            traits.iter_mut().zip(has).for_each(|(sum, has)| *sum += count * u64::from(has));
            punctuation += count * marks;
            length += count * text.len() as u64;
        }
        let total = total(counts);
        let mean = |sum: u64| rounded(sum as f64 / total);
        (total > 0.0).then(|| Self { traits: traits.map(mean), punctuation: mean(punctuation), length: mean(length) })
    }
}

/// The distinct values that are present, in order, each with its count.
fn count_numbers(cells: &[f64], copies: &[u64]) -> Vec<(f64, u64)> {
    // Integers sort faster than floats. This mapping keeps the order, and undoes itself.
    let flip = |bits: i64| bits ^ ((bits >> 63) as u64 >> 1) as i64;
    let present = cells.iter().zip(copies).filter(|(value, _)| !value.is_nan());
    let mut keys: Vec<(i64, u64)> = present.map(|(value, copies)| (flip(value.to_bits() as i64), *copies)).collect();
    keys.sort_unstable_by_key(|(key, _)| *key);
    let count = |run: &[(i64, u64)]| (f64::from_bits(flip(run[0].0) as u64), run.iter().map(|(_, n)| n).sum());
    keys.chunk_by(|a, b| a.0 == b.0).map(count).collect()
}

/// The first of the sorted values by which each share of the counts is reached.
fn quantiles<const N: usize>(counts: &[(f64, u64)], shares: [f64; N]) -> Option<[f64; N]> {
    let (total, mut index, mut reached) = (total(counts), 0, counts.first()?.1);
    Some(shares.map(|share| {
        while (reached as f64) < share * total {
            index += 1;
            reached += counts[index].1;
        }
        counts[index].0
    }))
}

fn total<T>(counts: &[(T, u64)]) -> f64 {
    counts.iter().map(|(_, count)| count).sum::<u64>() as f64
}

/// To four places, which keeps the JSON short.
pub(crate) fn rounded(number: f64) -> f32 {
    ((number * 1e4).round() / 1e4) as f32
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
