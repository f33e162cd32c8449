//! What the text of a cell can mean, in any format.
//!
//! Invariant: a spelling with one meaning is read that way in every file. One with two (`1,234`, `03/04/2026`) is
//! read only as a [`Style`] says.

pub mod nested;
pub mod number;
pub mod plain;
pub mod seen;
pub mod time;

use number::Number;
use time::When;

/// How one column of one input means its ambiguous spellings, as far as that is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub mark: Option<u8>,
    pub day_first: Option<bool>,
}

pub enum Value {
    /// The readings with a point and with a comma as the decimal mark. There is at least one.
    Number {
        point: Option<Number>,
        comma: Option<Number>,
    },
    /// There is at least one reading.
    Time {
        day_first: Option<When>,
        month_first: Option<When>,
    },
    Bool,
    Text,
}

/// Why a cell has no value of its column's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Misfit,
    /// It is a number only if its column is declared to be one, as `007` is.
    Code,
    Mark,
    Order,
    Quotes,
    Nesting,
}

impl Value {
    /// `mark` is the only decimal mark allowed, if one has been set.
    pub fn of(text: &str, mark: Option<u8>) -> Self {
        let read = |with| if mark.is_none_or(|mark| mark == with) { Number::read(text, with) } else { None };
        match (read(b'.'), read(b',')) {
            (None, None) if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => Self::Bool,
            (None, None) => match When::read(text) {
                Some((None, None)) | None => Self::Text,
                Some((day_first, month_first)) => Self::Time { day_first, month_first },
            },
            (point, comma) => Self::Number { point, comma },
        }
    }

    pub fn number(self, style: Style, declared: bool) -> Result<Number, Refusal> {
        let Self::Number { point, comma } = self else { return Err(Refusal::Misfit) };
        let number = choose(point, comma, style.mark.map(|mark| mark == b'.')).ok_or(Refusal::Mark)?;
        if number.code && !declared { Err(Refusal::Code) } else { Ok(number) }
    }

    pub fn time(self, style: Style) -> Result<When, Refusal> {
        let Self::Time { day_first, month_first } = self else { return Err(Refusal::Misfit) };
        choose(day_first, month_first, style.day_first).ok_or(Refusal::Order)
    }
}

fn choose<T: PartialEq>(first: Option<T>, second: Option<T>, prefer_first: Option<bool>) -> Option<T> {
    match (first, second) {
        (Some(first), Some(second)) if first != second => Some(if prefer_first? { first } else { second }),
        (first, second) => first.or(second),
    }
}

/// Only `true` and `false` make a column a bool, but one that is a bool takes these too.
pub fn boolean(text: &[u8]) -> Option<bool> {
    let among = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word.as_bytes()));
    if among(["true", "t", "yes", "y", "1"]) {
        Some(true)
    } else {
        among(["false", "f", "no", "n", "0"]).then_some(false)
    }
}
