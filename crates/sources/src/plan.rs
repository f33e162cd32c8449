//! Decides each column's type, and how ambiguous spellings are meant, from what was declared, learned and seen.
//!
//! Invariant: a learned type changes only from int to float, or by being declared.

mod infer;
mod learned;
mod styles;

use std::collections::HashMap;

use indexmap::IndexMap;
use tidegate_core::{Column, Type, Zone};

use crate::Notice;
use crate::settings::Settings;
use crate::value::Style;
use crate::value::seen::{self, NULL_WORDS, Seen, Signs};
use crate::value::time::Format;
use infer::infer;
pub use learned::Learned;
use learned::LearnedColumn;

/// What has been seen of one input.
#[derive(Debug, Default)]
pub struct Evidence {
    pub columns: IndexMap<String, Seen>,
    /// Of delimited text with several columns.
    pub delimiter: Option<u8>,
}

impl Evidence {
    pub fn merge(&mut self, later: Self) {
        later.columns.into_iter().for_each(|(name, seen)| self.columns.entry(name).or_default().merge(seen));
        self.delimiter = self.delimiter.or(later.delimiter);
    }

    fn dialect(&self) -> String {
        self.delimiter.map(char::from).into_iter().collect()
    }
}

/// Where a column's type comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Declared,
    Learned,
    Inferred,
    Empty,
}

/// How to read one column of one input.
#[derive(Clone, Copy)]
pub struct Rule<'a> {
    pub name: &'a str,
    pub kind: &'a Type,
    pub basis: Basis,
    pub style: Style,
    pub format: Option<&'a Format>,
    pub zone: Zone,
    /// The `decimal` and `nulls` settings.
    pub decimal: Option<u8>,
    pub nulls: Option<&'a [String]>,
    /// The usual words that mean "missing" if the column is text.
    pub words: Signs,
    /// It is read as text, but its values may yet give it another type.
    pub watch: bool,
    /// This is the sample, whose values are counted.
    pub tally: bool,
}

impl Rule<'_> {
    /// Whether a plainly written value needs no further look. A word for missing may be `-999`.
    pub fn allows_plain(&self) -> bool {
        let is_plain =
            |word: &String| word.contains(|letter: char| letter.is_ascii_digit()) || *self.kind == Type::Bool;
        self.format.is_none() && !self.nulls.is_some_and(|words| words.iter().any(is_plain))
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    pub columns: IndexMap<String, Planned>,
    /// For each input.
    styles: Vec<HashMap<String, Style>>,
    words: Signs,
    pub learned: Learned,
    pub notices: Vec<Notice>,
}

#[derive(Debug, PartialEq)]
pub struct Planned {
    pub kind: Type,
    basis: Basis,
    /// Its values so far are words for a missing value or empty objects, at most.
    open: bool,
}

/// One column's sightings, with the input of each.
type Sightings<'a> = Vec<(usize, &'a Seen)>;

impl Plan {
    pub fn new(settings: &Settings, before: &Learned, evidence: &[Evidence]) -> Self {
        let known: HashMap<&str, &LearnedColumn> =
            before.columns.iter().rev().map(|column| (settings.current(&column.name), column)).collect();
        let mut columns: IndexMap<&str, Sightings> =
            before.columns.iter().map(|column| (settings.current(&column.name), Vec::new())).collect();
        for (input, evidence) in evidence.iter().enumerate() {
            evidence.columns.iter().for_each(|(name, seen)| columns.entry(name).or_default().push((input, seen)));
        }
        let mut plan = Self { styles: vec![HashMap::new(); evidence.len()], ..Self::default() };
        let learned = |name: &str| known.get(name).and_then(|column| column.kind.as_ref());
        // Styles are shown only by columns of numbers and of dates, and then tell an int from a float.
        for round in 0..2 {
            let choose = |(name, seen): (&&str, &Sightings)| {
                (name.to_string(), plan.choose(settings, name, learned(name), seen))
            };
            plan.columns = columns.iter().map(choose).collect();
            if round == 0 {
                plan.settle_styles(settings, before, &known, evidence);
            }
        }
        plan.settle_words(settings, before, &columns);
        for ((name, seen), entry) in columns.iter().zip(&mut plan.learned.columns) {
            let Planned { kind, basis, .. } = &plan.columns[*name];
            entry.kind = (*basis != Basis::Empty).then(|| kind.clone());
            let mostly_typed = all(seen) & (seen::CODE | seen::TEXT) == seen::TEXT
                && seen.iter().map(|(_, seen)| seen.lead).sum::<i64>() > 0;
            let text = match (basis, kind) {
                (Basis::Learned, Type::Float) if learned(name) == Some(&Type::Int) => {
                    format!("`{name}` was int and is now float, since it has values with fractions")
                }
                (Basis::Inferred, Type::Text) if mostly_typed => format!(
                    "`{name}` is text, though most of its first values are numbers or dates; declare its `type` to find the others"
                ),
                _ => continue,
            };
            plan.notices.push(Notice { column: Some(name.to_string()), text });
        }
        plan
    }

    pub fn columns(&self) -> Vec<Column> {
        self.columns.iter().map(|(name, planned)| Column::new(name, planned.kind.clone())).collect()
    }

    pub fn rule<'a>(&'a self, settings: &'a Settings, input: usize, name: &'a str, tally: bool) -> Rule<'a> {
        let planned = self.columns.get(name).unwrap_or(&Planned { kind: Type::Text, basis: Basis::Empty, open: true });
        let Planned { ref kind, basis, open } = *planned;
        let decimal = settings.reading.decimal;
        Rule {
            name,
            kind,
            basis,
            style: self.style(input, name).unwrap_or(Style { mark: decimal, day_first: None }),
            format: settings.format(name).filter(|_| kind.is_time()),
            zone: settings.zone,
            decimal,
            nulls: settings.reading.nulls.as_deref(),
            words: if basis == Basis::Empty { seen::WORDS } else { self.words },
            watch: open,
            tally,
        }
    }

    /// Whether rows that were read by this plan are as they would be by the next, given what they showed.
    pub fn agrees(&self, next: &Self, evidence: &[Evidence]) -> bool {
        let same = |(before, after): ((&String, &Planned), (&String, &Planned))| {
            before.0 == after.0 && before.1.kind == after.1.kind
        };
        let unmoved = |input: usize, name: &str, signs: Signs| {
            let (Some(before), Some(after)) = (self.columns.get(name), next.columns.get(name)) else { return false };
            let (style, next_style) =
                (self.style(input, name).unwrap_or_default(), next.style(input, name).unwrap_or_default());
            match after.kind {
                Type::Text => match (before.basis == Basis::Empty, after.basis == Basis::Empty) {
                    (true, true) => true,
                    (false, false) => signs & (self.words ^ next.words) == 0,
                    (true, false) => signs & seen::WORDS & !next.words == 0,
                    (false, true) => false,
                },
                Type::Date | Type::Timestamp => {
                    signs & seen::UNSURE_ORDER == 0 || style.day_first == next_style.day_first
                }
                _ => signs & (seen::UNSURE_POINT | seen::UNSURE_COMMA) == 0 || style.mark == next_style.mark,
            }
        };
        self.columns.len() == next.columns.len()
            && self.columns.iter().zip(&next.columns).all(same)
            && (evidence.iter().enumerate())
                .all(|(input, evidence)| evidence.columns.iter().all(|(name, seen)| unmoved(input, name, seen.signs)))
    }

    fn style(&self, input: usize, name: &str) -> Option<Style> {
        self.styles.get(input)?.get(name).copied()
    }

    fn choose(&self, settings: &Settings, name: &str, learned: Option<&Type>, sightings: &Sightings) -> Planned {
        let shows = |sign: fn(u8) -> Signs| {
            let mark = |input| self.style(input, name).and_then(|style| style.mark).unwrap_or(b'.');
            sightings.iter().any(|(input, seen)| seen.signs & sign(mark(*input)) != 0)
        };
        let (kind, basis) = match (settings.kind(name), learned) {
            (Some(declared), _) => (declared, Basis::Declared),
            (None, Some(Type::Int)) if shows(seen::fractional) => (Type::Float, Basis::Learned),
            (None, Some(learned)) => (learned.clone(), Basis::Learned),
            (None, None) => match infer(sightings, shows(seen::floating)) {
                Some(kind) => (kind, Basis::Inferred),
                None => (Type::Text, Basis::Empty),
            },
        };
        // `{}` is text only for want of a key, which a later object may have.
        let is_hollow = basis == Basis::Inferred && sightings.iter().all(|(_, seen)| seen.is_hollow());
        Planned { kind, basis, open: basis == Basis::Empty || is_hollow }
    }

    fn settle_words(&mut self, settings: &Settings, before: &Learned, columns: &IndexMap<&str, Sightings>) {
        let mut used = 0;
        for (planned, seen) in self.columns.values().zip(columns.values()) {
            used |= all(seen)
                & match planned {
                    Planned { basis: Basis::Empty, .. } => seen::WORDS & !seen::NA,
                    Planned { kind: Type::Text, .. } => 0,
                    _ => seen::WORDS,
                };
        }
        let learned =
            before.nulls.as_ref().map(|words| words.iter().fold(0, |all, word| all | seen::null_word(word.as_bytes())));
        self.words = learned.unwrap_or(used);
        // With nothing to say otherwise, a column of `NA` alone is Namibia or North America.
        for (planned, seen) in self.columns.values_mut().zip(columns.values()) {
            if planned.basis == Basis::Empty && all(seen) & seen::NA & !(used | self.words) != 0 {
                planned.basis = Basis::Inferred;
            }
        }
        let has_values = columns.values().any(|seen| all(seen) & seen::VALUE != 0) || self.words != 0;
        if learned.is_none() && has_values && settings.reading.nulls.is_none() {
            let words = NULL_WORDS.iter().filter(|word| seen::null_word(word.as_bytes()) & self.words != 0);
            self.learned.nulls = Some(words.map(|word| word.to_string()).collect());
        }
    }
}

fn all(sightings: &Sightings) -> Signs {
    sightings.iter().fold(0, |signs, (_, seen)| signs | seen.signs)
}
