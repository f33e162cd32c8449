//! What one column has held.
//!
//! Invariant: its size is bounded, and what it tells depends neither on the order of the rows nor on how they were
//! split up and merged.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use arrow::array::{Array, AsArray};
use arrow::datatypes::{Decimal128Type, Float64Type, Int64Type};
use regex::Regex;
use xxhash_rust::xxh3::xxh3_64;

const MOST_CATEGORIES: usize = 12;
const LONGEST_CATEGORY: usize = 40;
/// Up to this many rows, uniqueness is known and not guessed.
pub const MOST_HASHES: usize = 1 << 20;

static CONTACT: LazyLock<Regex> = LazyLock::new(|| {
    let email = r"[^@ ]+@[^@ ]+\.[A-Za-z]{2,}>?";
    let phones =
        r"\+\d(?:[ ()-]{0,2}\d){7,14}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}|0\d{2,4}[ -]\d{3,4}[ -]?\d{3,4}|\d{5} \d{5}";
    Regex::new(&format!("^ *(?:{email}|{}) *$", phones.replace(r"\d", "[0-9]"))).expect("the pattern is valid")
});

pub struct Seen {
    /// Values that are neither null nor NaN.
    pub present: u64,
    pub negative: u64,
    pub zero: u64,
    /// Values that look like an email address or a phone number.
    pub contacts: u64,
    /// How often each text came, while they are few and short.
    pub categories: Option<BTreeMap<String, u64>>,
    /// Only for a column that might be the key.
    hashes: Option<Smallest>,
}

/// The smallest hashes, repeats included: all the values of a small file, and a fair sample of a large one's.
struct Smallest {
    hashes: Vec<u64>,
    /// No hash above this is among the smallest.
    ceiling: u64,
}

impl Seen {
    pub fn new(might_be_key: bool) -> Self {
        let hashes = might_be_key.then(|| Smallest { hashes: Vec::new(), ceiling: u64::MAX });
        Self { present: 0, negative: 0, zero: 0, contacts: 0, categories: Some(BTreeMap::new()), hashes }
    }

    pub fn add(&mut self, array: &dyn Array) {
        if let Some(numbers) = array.as_primitive_opt::<Int64Type>() {
            self.add_numbers(numbers.iter().flatten().map(|number| number as f64));
            self.add_hashes(numbers.iter().flatten().map(|number| xxh3_64(&number.to_le_bytes())));
        } else if let Some(numbers) = array.as_primitive_opt::<Float64Type>() {
            self.add_numbers(numbers.iter().flatten().filter(|number| !number.is_nan()));
        } else if let Some(numbers) = array.as_primitive_opt::<Decimal128Type>() {
            self.add_numbers(numbers.iter().flatten().map(|number| number.signum() as f64));
        } else if let Some(texts) = array.as_string_opt::<i32>() {
            for text in texts.iter().flatten() {
                self.present += 1;
                self.contacts += u64::from(text.len() >= 6 && CONTACT.is_match(text));
                self.add_category(text, 1);
            }
            self.add_hashes(texts.iter().flatten().map(|text| xxh3_64(text.as_bytes())));
        } else {
            self.present += (array.len() - array.logical_null_count()) as u64;
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.present += other.present;
        self.negative += other.negative;
        self.zero += other.zero;
        self.contacts += other.contacts;
        match other.categories {
            Some(categories) => categories.iter().for_each(|(text, count)| self.add_category(text, *count)),
            None => self.categories = None,
        }
        self.add_hashes(other.hashes.into_iter().flat_map(|smallest| smallest.hashes));
    }

    /// Whether it might be the key, and no value was seen twice.
    pub fn looks_unique(&self) -> bool {
        self.hashes.as_ref().is_some_and(|smallest| {
            let mut hashes = smallest.hashes.clone();
            hashes.sort_unstable();
            hashes.truncate(MOST_HASHES);
            hashes.windows(2).all(|pair| pair[0] != pair[1])
        })
    }

    fn add_numbers(&mut self, numbers: impl Iterator<Item = f64>) {
        for number in numbers {
            self.present += 1;
            self.negative += u64::from(number < 0.0);
            self.zero += u64::from(number == 0.0);
        }
    }

    fn add_category(&mut self, text: &str, count: u64) {
        let Some(categories) = &mut self.categories else { return };
        if let Some(seen) = categories.get_mut(text) {
            *seen += count;
        } else if categories.len() < MOST_CATEGORIES && text.len() <= LONGEST_CATEGORY {
            categories.insert(text.to_owned(), count);
        } else {
            self.categories = None;
        }
    }

    fn add_hashes(&mut self, more: impl Iterator<Item = u64>) {
        let Some(Smallest { hashes, ceiling }) = &mut self.hashes else { return };
        for hash in more {
            if hash <= *ceiling {
                hashes.push(hash);
            }
            if hashes.len() == 2 * MOST_HASHES {
                *ceiling = *hashes.select_nth_unstable(MOST_HASHES - 1).1;
                hashes.truncate(MOST_HASHES);
            }
        }
    }
}
