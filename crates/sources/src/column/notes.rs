//! The careful way with a cell: words for missing values, lenient spellings, and what to say if it does not fit.

use serde_json::Value as Json;
use tidegate_core::Type;

use crate::cells::{Cells, Origin};
use crate::fault::{Flaw, Place};
use crate::limits;
use crate::plan::{Basis, Rule};
use crate::value::nested::Shape;
use crate::value::seen::{self, Seen, Signs};
use crate::value::time::When;
use crate::value::{Refusal, Value, plain};

pub struct Notes<'a> {
    pub rule: Rule<'a>,
    pub seen: Seen,
    /// In this batch: the rows so far, those without a value, and those whose value was refused.
    pub rows: usize,
    pub missing: Vec<usize>,
    pub refused: Vec<usize>,
    pub flaws: Vec<(Refusal, Flaw)>,
}

/// A number that its format holds as a number says nothing of how the text beside it is written.
pub fn unmarked(signs: Signs) -> Signs {
    let as_point = signs & (seen::floating(b'.') | seen::fractional(b'.'));
    signs & !seen::MARKS | as_point >> 1
}

impl<'a> Notes<'a> {
    pub fn new(rule: Rule<'a>) -> Self {
        Self { rule, seen: Seen::default(), rows: 0, missing: Vec::new(), refused: Vec::new(), flaws: Vec::new() }
    }

    /// The value of a cell in a column that is not text.
    #[inline(never)]
    pub fn cell<T>(
        &mut self,
        cells: impl Cells,
        row: usize,
        quick: &impl Fn(&[u8], usize) -> Option<(T, Signs)>,
        lenient: &impl Fn(&mut Self, &str, Origin) -> Result<T, Refusal>,
    ) -> Option<T> {
        let (origin, text) = (cells.origin(row), cells.text(row));
        let read = match text.as_deref().map(<[u8]>::trim_ascii) {
            None => Err(Refusal::Quotes),
            Some(text) if self.is_missing(text, origin, seen::WORDS) => Ok(None),
            Some(text) => {
                match quick(text, text.len()).filter(|_| self.rule.format.is_none() && origin != Origin::Typed) {
                    Some((value, signs)) => {
                        self.seen.signs |= signs;
                        Ok(Some(value))
                    }
                    None => match String::from_utf8_lossy(text).trim() {
                        "" => Ok(None),
                        text => lenient(self, text, origin).map(Some),
                    },
                }
            }
        };
        let value = read.unwrap_or_else(|refusal| {
            self.refuse_cell(cells, row, refusal);
            None
        });
        if value.is_none() {
            self.missing.push(self.rows + row);
        }
        value
    }

    /// Appends a cell of a text column to `bytes`.
    #[inline(never)]
    pub fn text(&mut self, cells: impl Cells, row: usize, bytes: &mut Vec<u8>) {
        let origin = cells.origin(row);
        let Some(text) = cells.text(row) else { return self.refuse_cell(cells, row, Refusal::Quotes) };
        // Quoted spaces are text, but they must not make a column of numbers so.
        let unknown = self.rule.basis == Basis::Empty;
        if self.is_missing(if unknown { text.trim_ascii() } else { &text }, origin, self.rule.words) {
            return self.missing.push(self.rows + row);
        }
        bytes.extend_from_slice(&text);
        let settled = self.seen.signs & seen::TEXT != 0 && !self.rule.tally;
        if self.rule.watch
            && !settled
            && !self.is_missing(text.trim_ascii(), origin, seen::WORDS)
            && let Err(refusal) = self.observe(String::from_utf8_lossy(&text).trim(), origin)
        {
            self.refuse_cell(cells, row, refusal);
        }
    }

    /// `words` are the usual words that count as missing here.
    fn is_missing(&mut self, text: &[u8], origin: Origin, words: Signs) -> bool {
        text.is_empty()
            || match self.rule.nulls {
                _ if origin == Origin::Path => false,
                Some(nulls) => nulls.iter().any(|word| word.as_bytes() == text),
                None if text.len() > 4 => false,
                None => {
                    let word = seen::null_word(text);
                    self.seen.signs |= word;
                    word & words != 0
                }
            }
    }

    /// Notes what a cell looks like, and gives it back if it is a list or an object.
    pub fn observe(&mut self, text: &str, origin: Origin) -> Result<Option<Json>, Refusal> {
        if origin == Origin::Nested {
            let json = serde_json::from_str(text).map_err(|_| Refusal::Nesting)?;
            self.seen.shape.merge(Shape::of(&json, limits::NESTING).ok_or(Refusal::Nesting)?);
            return Ok(Some(json));
        }
        let (tail, len) = (text.as_bytes(), text.len());
        let signs = match plain::fixed(tail, len, b'.').filter(|_| self.rule.decimal.is_none()) {
            _ if text.is_empty() => return Ok(None),
            Some(fixed) => fixed.signs,
            None if plain::timestamp(tail, len).is_some() => seen::TIME,
            None => self.read(text, origin).signs(),
        };
        self.note(signs, origin);
        if self.rule.tally {
            self.seen.lead += if signs & (seen::TEXT | seen::BOOL) == 0 { 1 } else { -1 };
        }
        Ok(None)
    }

    fn read(&self, text: &str, origin: Origin) -> Value {
        Value::of(text, if origin == Origin::Typed { Some(b'.') } else { self.rule.decimal })
    }

    fn note(&mut self, signs: Signs, origin: Origin) {
        self.seen.signs |= if origin == Origin::Typed { unmarked(signs) } else { signs };
    }

    pub fn value(&mut self, text: &str, origin: Origin) -> Value {
        let value = self.read(text, origin);
        self.note(value.signs(), origin);
        value
    }

    pub fn when(&mut self, text: &str, origin: Origin) -> Result<When, Refusal> {
        let formatted = self.rule.format.map(|format| format.read(text).ok_or(Refusal::Misfit));
        match formatted {
            Some(read) if read.is_ok() || origin != Origin::Typed => read,
            _ => match When::compact(text).filter(|_| self.rule.basis == Basis::Declared) {
                Some(when) => Ok(when),
                None => self.value(text, origin).time(self.rule.style),
            },
        }
    }

    fn refuse_cell(&mut self, cells: impl Cells, row: usize, refusal: Refusal) {
        self.refuse(row, refusal, || {
            let (tail, len) = cells.raw(row);
            (cells.place(row), String::from_utf8_lossy(&cells.text(row).unwrap_or(tail[..len].into())).into_owned())
        });
    }

    /// `evidence` is the place and the value, which are wanted only the first time.
    pub fn refuse(&mut self, row: usize, refusal: Refusal, evidence: impl FnOnce() -> (Option<Place>, String)) {
        self.refused.push(self.rows + row);
        let kind = if refusal == Refusal::Code { Refusal::Misfit } else { refusal };
        match self.flaws.iter_mut().find(|(earlier, _)| *earlier == kind) {
            Some((_, flaw)) => flaw.fault.count += 1,
            None => {
                let (place, value) = evidence();
                self.flaws.push((kind, Flaw { place, ..explain(&self.rule, refusal, &value) }));
            }
        }
    }
}

fn explain(rule: &Rule, refusal: Refusal, value: &str) -> Flaw {
    let Rule { name, kind, .. } = rule;
    match refusal {
        Refusal::Quotes => return broken_quotes(),
        Refusal::Nesting => return limits::deep_nesting(),
        Refusal::Mark => {
            return Flaw::new(format!("has a number in `{name}` whose mark could be for decimals or for thousands"))
                .hint("set `decimal` under `source` to the decimal mark, \".\" or \",\"")
                .value(value);
        }
        Refusal::Order => {
            return Flaw::new(format!("has a date in `{name}` that could be day first or month first"))
                .hint(format!("give `{name}` a `format`, such as \"%d/%m/%Y\" or \"%m/%d/%Y\""))
                .value(value);
        }
        Refusal::Misfit | Refusal::Code => {}
    }
    let mut flaw = Flaw::new(match kind {
        Type::Int => "is not an int".to_owned(),
        Type::Text | Type::Binary => format!("is not {kind}"),
        _ => format!("is not a {kind}"),
    });
    flaw.fault.column = Some(name.to_string());
    flaw.fault.declared = rule.basis == Basis::Declared;
    let has_digit = value.contains(|letter: char| letter.is_ascii_digit());
    flaw.fault.hint = match rule.format {
        Some(format) if has_digit => Some(format!("the `format` of `{name}` is \"{}\"", format.written)),
        _ if refusal == Refusal::Code => {
            Some(format!("it looks like a code; declare the `type` of `{name}` as text to keep it so, or as {kind}"))
        }
        _ if kind.is_time() && has_digit => Some(format!("if that is how it is written, give `{name}` a `format`")),
        _ if !has_digit && !matches!(kind, Type::Text) => {
            Some("if that means a missing value, list it in `nulls` under `source`".to_owned())
        }
        _ if rule.basis == Basis::Learned => {
            Some(format!("earlier loads made it {kind}; declare a `type` to change that"))
        }
        _ => None,
    };
    flaw.value(value)
}

pub fn broken_quotes() -> Flaw {
    Flaw::new("has a quoted field that goes on after its closing quote")
        .hint("a quote inside a quoted field must be doubled")
}
