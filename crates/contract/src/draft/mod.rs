//! A first contract for a file.
//!
//! Invariant: the file passes it. A rule is written only where the next file is very likely to pass too; what merely
//! held this once goes in as a comment.

mod seen;

use arrow::array::RecordBatch;
use serde_json::{Map, Value, json};
use tidegate_core::words::counted;
use tidegate_core::{Column, Type};

use self::seen::{MOST_HASHES, Seen};
use crate::yaml;

/// With fewer values than this, what did not happen is no evidence.
const ENOUGH: u64 = 100;
/// A rare category suggests others that are rarer still, and have not come yet.
const COMMON: u64 = 20;
const MOST_ALLOWED: usize = 8;
const MOST_KEY_CANDIDATES: usize = 4;

const IDENTIFIERS: [&str; 4] = ["id", "uuid", "guid", "key"];
const CONTACTS: [&str; 6] = ["email", "mail", "phone", "telephone", "mobile", "msisdn"];
/// Columns whose few values are those of this file's time, not of all time.
const PASSING: [&str; 10] =
    ["day", "weekday", "dow", "week", "month", "quarter", "season", "batch", "version", "campaign"];
/// Having seen no negative value says little of a temperature or a balance, so the name has to agree.
#[rustfmt::skip]
const MEASURES: [&str; 22] = [
    "age", "amount", "cost", "count", "distance", "duration", "fare", "fee", "height", "income", "length", "num",
    "population", "price", "qty", "quantity", "salary", "size", "speed", "volume", "weight", "width",
];
const SIGNED: [&str; 7] = ["adjustment", "balance", "change", "delta", "diff", "net", "offset"];

/// Sees every row of a file, in any order and in any number of parts, and then writes its contract.
pub struct Draft {
    rows: u64,
    columns: Vec<(Column, Seen)>,
}

/// A setting, and whether there is evidence enough to enforce it.
struct Finding {
    key: &'static str,
    value: Value,
    sure: bool,
}

impl Draft {
    pub fn new(columns: &[Column]) -> Self {
        let candidates = columns.iter().enumerate().filter(|(place, column)| {
            matches!(column.kind, Type::Int | Type::Text) && (*place == 0 || is_identifier(&column.name))
        });
        let mut candidates: Vec<_> = candidates.map(|(place, column)| (column.name != "id", place)).collect();
        candidates.sort_unstable();
        candidates.truncate(MOST_KEY_CANDIDATES);
        let seen = |place| Seen::new(candidates.iter().any(|(_, candidate)| *candidate == place));
        Self {
            rows: 0,
            columns: columns.iter().enumerate().map(|(place, column)| (column.clone(), seen(place))).collect(),
        }
    }

    /// Columns are found by name, in the layouts of [`Type::arrow`]. One that the batch lacks is missing in its rows.
    pub fn add(&mut self, batch: &RecordBatch) {
        self.rows += batch.num_rows() as u64;
        let fields = batch.schema_ref().fields();
        for (place, (column, seen)) in self.columns.iter_mut().enumerate() {
            let in_place = fields.get(place).is_some_and(|field| *field.name() == column.name);
            if let Some(array) = if in_place { Some(batch.column(place)) } else { batch.column_by_name(&column.name) } {
                seen.add(array);
            }
        }
    }

    /// Takes in a draft of other rows with the same columns.
    pub fn merge(&mut self, other: Self) {
        self.rows += other.rows;
        for ((_, seen), (_, more)) in self.columns.iter_mut().zip(other.columns) {
            seen.merge(more);
        }
    }

    /// The YAML of a source that reads `files`.
    pub fn yaml(&self, files: &str) -> String {
        let rows = counted(self.rows, "row");
        let mut lines = vec![
            format!("# Drafted from {rows}. A `maybe` fits them too, but is a guess: move it in if it is a rule."),
            "source:".to_owned(),
            format!("  files: {}", yaml::text(files)),
        ];
        let key = self.key();
        lines
            .extend(key.map(|(name, sure)| format!("{}key: {}", if sure { "" } else { "# maybe " }, yaml::text(name))));
        lines.push("columns:".to_owned());
        let has_gaps = self.columns.iter().any(|(_, seen)| (1..self.rows).contains(&seen.present));
        for (column, seen) in &self.columns {
            let (mut rules, mut guesses) = (Map::new(), Vec::new());
            let is_key = key == Some((&column.name, true));
            for Finding { key, value, sure } in self.findings(column, seen, is_key, has_gaps) {
                match sure {
                    true => drop(rules.insert(key.to_owned(), value)),
                    false => guesses.push(yaml::entry(key, &value)),
                }
            }
            let guesses = if guesses.is_empty() { String::new() } else { format!("  # maybe {}", guesses.join(", ")) };
            lines.push(format!("  {}{guesses}", yaml::entry(&column.name, &rules.into())));
        }
        lines.join("\n") + "\n"
    }

    /// A `customer_id` may be unique among a day's orders by chance, so only `id` or a leading identifier is trusted.
    fn key(&self) -> Option<(&str, bool)> {
        let unique = self.columns.iter().enumerate().filter(|(_, (column, seen))| {
            self.rows > 1 && seen.present == self.rows && !yaml::reads_environment(&column.name) && seen.looks_unique()
        });
        let judged = unique.map(|(place, (Column { name, .. }, _))| {
            let named_so = IDENTIFIERS.contains(&name.trim_start_matches('_'));
            let leads = place == 0 && is_identifier(name) && self.rows >= ENOUGH;
            (name.as_str(), (named_so || leads) && self.rows <= MOST_HASHES as u64)
        });
        judged.min_by_key(|(name, sure)| (!sure, !is_identifier(name)))
    }

    fn findings(&self, Column { name, kind }: &Column, seen: &Seen, is_key: bool, has_gaps: bool) -> Vec<Finding> {
        let mut found = Vec::new();
        let mut find = |key, value, sure| found.push(Finding { key, value, sure });
        if seen.present == 0 {
            return found;
        }
        let enough = seen.present >= ENOUGH;
        if kind.to_string().parse::<Type>().is_ok() {
            find("type", json!(kind.to_string()), true);
        }
        if seen.present == self.rows && !is_key {
            // Where some columns have blanks, the others may be full by luck.
            find("required", json!(true), enough && (!has_gaps || is_identifier(name)));
        }
        let mut words = name.rsplit('_').skip_while(|word| ["address", "number", "no"].contains(word));
        let named_contact =
            matches!(kind, Type::Text | Type::Int) && words.next().is_some_and(|last| CONTACTS.contains(&last));
        if named_contact || seen.contacts > 0 {
            find(
                "pii",
                json!(true),
                seen.contacts * 2 >= seen.present
                    || (named_contact && *kind == Type::Text && seen.categories.is_none()),
            );
        } else if kind.is_number() && seen.negative == 0 && !is_identifier(name) {
            // Values that pile up at zero and never cross it show a floor, whatever the name.
            let has_floor = seen.zero * 10 >= seen.present && seen.zero < seen.present;
            find("min", json!(0), enough && (has_floor || mentions(name, &MEASURES)) && !mentions(name, &SIGNED));
        } else if let Some(categories) = &seen.categories
            && (1..=seen.present / 3).contains(&(categories.len() as u64))
            && !categories.keys().any(|text| yaml::reads_environment(text))
        {
            let settled = |(text, count): (&String, &u64)| {
                *count >= COMMON.max(seen.present / 100) && !text.contains(|letter: char| letter.is_ascii_digit())
            };
            let stable = (2..=MOST_ALLOWED).contains(&categories.len()) && categories.iter().all(settled);
            let sure = enough && stable && !mentions(name, &PASSING) && !is_identifier(name);
            find("allowed", categories.keys().cloned().collect(), sure);
        }
        found
    }
}

fn is_identifier(name: &str) -> bool {
    name.rsplit('_').next().is_some_and(|last| IDENTIFIERS.contains(&last))
}

fn mentions(name: &str, words: &[&str]) -> bool {
    name.split('_').any(|word| words.contains(&word))
}
