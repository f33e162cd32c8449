//! Decides each column's type, and how ambiguous spellings are meant, from what was declared, learned and seen.
//!
//! Invariant: a learned type changes only from int to float, or by being declared.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tidegate_core::{Column, Type, Zone};

use crate::Notice;
use crate::settings::Settings;
use crate::value::Style;
use crate::value::nested::Shape;
use crate::value::seen::{self, NULL_WORDS, Seen, Signs, vote};
use crate::value::time::Format;

/// What earlier loads taught. It holds no cell values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    columns: Vec<LearnedColumn>,
    /// The usual words that mean "missing" in text columns too. The first load with values settles them.
    #[serde(skip_serializing_if = "Option::is_none")]
    nulls: Option<Vec<String>>,
    /// The decimal marks that files have shown, by their delimiter: a file saved with another has another locale.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    marks: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct LearnedColumn {
    name: String,
    /// None while it has only been empty.
    #[serde(rename = "type")]
    kind: Option<Type>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    day_first: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    month_first: bool,
}

impl Learned {
    /// In order. One that has only been empty is text for now.
    pub fn columns(&self) -> Vec<Column> {
        self.columns.iter().map(|column| Column::new(&column.name, column.kind.clone().unwrap_or(Type::Text))).collect()
    }
}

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
    /// Its values so far are words for a missing value, at most.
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
        Planned { kind, basis, open: basis == Basis::Empty }
    }

    /// Also starts what will be learned, with each column's date order.
    fn settle_styles(
        &mut self,
        settings: &Settings,
        before: &Learned,
        known: &HashMap<&str, &LearnedColumn>,
        evidence: &[Evidence],
    ) {
        let shown = |evidence: &Evidence, is: fn(&Type) -> bool| {
            let columns = evidence.columns.iter().filter(|(name, _)| is(&self.columns[*name].kind));
            columns.fold(0, |signs, (_, seen)| signs | seen.signs)
        };
        let mut marks = before.marks.clone();
        for evidence in evidence.iter().filter(|_| settings.reading.decimal.is_none()) {
            let signs = shown(evidence, Type::is_number);
            for (_, mark) in [(seen::POINT, '.'), (seen::COMMA, ',')].iter().filter(|(sign, _)| signs & sign != 0) {
                let marks = marks.entry(evidence.dialect()).or_default();
                *marks = ".,".chars().filter(|each| each == mark || marks.contains(*each)).collect();
            }
        }
        let columns = self.columns.iter().map(|(name, planned)| {
            let sightings =
                evidence.iter().filter(|_| planned.kind.is_time()).filter_map(|input| input.columns.get(name));
            let (signs, known) = (sightings.fold(0, |signs, seen| signs | seen.signs), known.get(name.as_str()));
            LearnedColumn {
                name: name.clone(),
                kind: None,
                day_first: signs & seen::DAY_FIRST != 0 || known.is_some_and(|column| column.day_first),
                month_first: signs & seen::MONTH_FIRST != 0 || known.is_some_and(|column| column.month_first),
            }
        });
        self.learned = Learned { columns: columns.collect(), nulls: before.nulls.clone(), marks };
        let style_of = |evidence: &Evidence| {
            let (numbers, dates) = (shown(evidence, Type::is_number), shown(evidence, Type::is_time));
            let usual =
                self.learned.marks.get(&evidence.dialect()).filter(|marks| marks.len() == 1).map(|marks| marks == ".");
            let style = |(name, seen): (&String, &Seen)| {
                let history = &self.learned.columns[self.columns.get_index_of(name)?];
                let history = if history.day_first { seen::DAY_FIRST } else { 0 }
                    | if history.month_first { seen::MONTH_FIRST } else { 0 };
                let order = |signs| vote(signs, seen::DAY_FIRST, seen::MONTH_FIRST);
                let around = vote(numbers, seen::POINT, seen::COMMA).or(usual);
                let mark = settings.reading.decimal.or_else(|| decimal_mark(seen.signs, around, evidence.delimiter));
                Some((
                    name.clone(),
                    Style { mark, day_first: order(seen.signs).or(order(seen.signs | dates | history)) },
                ))
            };
            evidence.columns.iter().filter_map(style).collect()
        };
        self.styles = evidence.iter().map(style_of).collect();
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

/// `around` is whether other columns, or other files like this one, use a point.
fn decimal_mark(own: Signs, around: Option<bool>, delimiter: Option<u8>) -> Option<u8> {
    let point = match (own & (seen::POINT | seen::COMMA), delimiter) {
        // Between commas, `"1,2"` in another column is as likely a list as a number.
        (0, Some(b',')) => (around != Some(false)).then_some(true),
        (0, Some(b';')) => around,
        (0, _) => around.or((own & seen::UNSURE_COMMA == 0).then_some(true)),
        _ => vote(own, seen::POINT, seen::COMMA),
    };
    point.map(|point| if point { b'.' } else { b',' })
}

fn infer(sightings: &Sightings, floating: bool) -> Option<Type> {
    let signs = all(sightings);
    let mixed = sightings.iter().any(|(_, seen)| seen.signs & seen::POINT != 0 && seen.signs & seen::COMMA != 0);
    let cells = match signs & seen::VALUE {
        0 => None,
        seen::NUMBER if mixed || signs & (seen::CODE | if floating { seen::PRECISE } else { seen::HUGE }) != 0 => {
            Some(Type::Text)
        }
        seen::NUMBER => Some(if floating { Type::Float } else { Type::Int }),
        seen::BOOL => Some(Type::Bool),
        seen::DATE => Some(Type::Date),
        times if times & !seen::DATE == seen::TIME => Some(Type::Timestamp),
        _ => Some(Type::Text),
    };
    let mut shape = Shape::Unknown;
    sightings.iter().for_each(|(_, seen)| shape.merge(seen.shape.clone()));
    let stated = sightings.iter().filter_map(|(_, seen)| seen.stated.clone());
    let text = shape.kind().map(|nested| if cells.is_some() { Type::Text } else { nested }).or(cells);
    stated.chain(text).reduce(common)
}

/// The type for a column to which inputs give two. Where none holds both, the second's values will not fit.
fn common(first: Type, second: Type) -> Type {
    match (first, second) {
        (first, second) if first == second => first,
        (Type::Decimal(p, s), Type::Decimal(q, t)) => Type::Decimal(((p - s).max(q - t) + s.max(t)).min(38), s.max(t)),
        (Type::Decimal(_, scale), Type::Int) | (Type::Int, Type::Decimal(_, scale)) => Type::Decimal(38, scale),
        (first, second) if first.is_number() && second.is_number() => Type::Float,
        (first, second) if first.is_time() && second.is_time() => Type::Timestamp,
        (Type::List(first), Type::List(second)) => Type::List(Box::new(common(*first, *second))),
        (Type::Struct(mut columns), Type::Struct(more)) => {
            for other in more {
                match columns.iter_mut().find(|column| column.name == other.name) {
                    Some(column) => column.kind = common(column.kind.clone(), other.kind),
                    None => columns.push(other),
                }
            }
            Type::Struct(columns)
        }
        (first, _) if first.arrow().is_nested() || first == Type::Binary => first,
        _ => Type::Text,
    }
}
