//! What a column's values have looked like.
//!
//! Invariant: sightings only add up, so it does not matter how the rows were shared out among threads.

use tidegate_core::Type;

use super::Value;
use super::nested::Shape;
use super::number::Number;

/// A set of the constants below.
pub type Signs = u32;

/// The usual words for a missing value. Each has the sign `1 << index`.
pub const NULL_WORDS: [&str; 8] = ["NA", "N/A", "n/a", "NULL", "null", "NaN", "nan", "\\N"];
pub const WORDS: Signs = 0xff;
pub const NA: Signs = 1;

pub const NUMBER: Signs = 1 << 8;
pub const BOOL: Signs = 1 << 9;
pub const DATE: Signs = 1 << 10;
pub const TIME: Signs = 1 << 11;
pub const TEXT: Signs = 1 << 12;
pub const VALUE: Signs = NUMBER | BOOL | DATE | TIME | TEXT;
/// Digits that may be a name rather than an amount, as in `007`.
pub const CODE: Signs = 1 << 13;
/// A whole number that a float would round.
pub const PRECISE: Signs = 1 << 14;
/// A whole number beyond an int.
pub const HUGE: Signs = 1 << 15;
/// Numbers that can be read with one decimal mark only.
pub const POINT: Signs = 1 << 16;
pub const COMMA: Signs = 1 << 17;
/// `1.234` and `1,234`.
pub const UNSURE_POINT: Signs = 1 << 18;
pub const UNSURE_COMMA: Signs = 1 << 19;
pub const MARKS: Signs = POINT | COMMA | UNSURE_POINT | UNSURE_COMMA;
/// Dates that can be read in one order only, and in both.
pub const DAY_FIRST: Signs = 1 << 20;
pub const MONTH_FIRST: Signs = 1 << 21;
pub const UNSURE_ORDER: Signs = 1 << 22;

/// Written as a float is, as `3.0` is, if this is the decimal mark.
pub const fn floating(mark: u8) -> Signs {
    if mark == b',' { 1 << 23 } else { 1 << 24 }
}

/// Written as a float, and no int, if this is the decimal mark.
pub const fn fractional(mark: u8) -> Signs {
    floating(mark) << 2
}

pub fn null_word(text: &[u8]) -> Signs {
    NULL_WORDS.iter().position(|word| word.as_bytes() == text).map_or(0, |index| 1 << index)
}

/// One test and no branch, since short values and long ones are mixed in most columns.
#[inline(always)]
pub fn may_be_null_word(first: u8, len: usize) -> bool {
    let longest = if (first | 0x20 == b'n') | (first == b'\\') { 4 } else { 0 };
    len <= longest
}

/// Whether `signs` hold `yes` alone or `no` alone.
pub fn vote(signs: Signs, yes: Signs, no: Signs) -> Option<bool> {
    ((signs & yes == 0) != (signs & no == 0)).then_some(signs & yes != 0)
}

#[derive(Clone, Debug, Default)]
pub struct Seen {
    pub signs: Signs,
    /// The type that a format with types gave the column.
    pub stated: Option<Type>,
    /// Of JSON lists and objects.
    pub shape: Shape,
    /// In the sample, the numbers and dates less the other values.
    pub lead: i64,
}

impl Seen {
    /// Whether there has been no value but `{}`.
    pub fn is_hollow(&self) -> bool {
        let has_shape = match &self.shape {
            Shape::Object(fields) => !fields.is_empty(),
            other => *other != Shape::Unknown,
        };
        !has_shape && self.signs & VALUE == 0 && self.stated.is_none()
    }

    pub fn merge(&mut self, later: Self) {
        self.signs |= later.signs;
        self.stated = self.stated.take().or(later.stated);
        self.shape.merge(later.shape);
        self.lead += later.lead;
    }
}

impl Value {
    pub fn signs(&self) -> Signs {
        match self {
            Self::Text => TEXT,
            Self::Bool => BOOL,
            Self::Number { point, comma } => {
                let marks = match (point, comma) {
                    (Some(point), Some(comma)) if point == comma => 0,
                    (Some(point), Some(_)) if point.floating => UNSURE_POINT,
                    (Some(_), Some(_)) => UNSURE_COMMA,
                    (Some(_), None) => POINT,
                    (None, _) => COMMA,
                };
                let under = |mark, first: &Option<Number>, other: &Option<Number>| {
                    first.as_ref().or(other.as_ref()).map_or(0, |number| number.signs(mark))
                };
                marks | under(b'.', point, comma) | under(b',', comma, point)
            }
            Self::Time { day_first, month_first } => {
                let order = match (day_first, month_first) {
                    (Some(first), Some(second)) if first == second => 0,
                    (Some(_), Some(_)) => UNSURE_ORDER,
                    (Some(_), None) => DAY_FIRST,
                    (None, _) => MONTH_FIRST,
                };
                order | if day_first.or(*month_first).is_some_and(|when| when.time.is_some()) { TIME } else { DATE }
            }
        }
    }
}

impl Number {
    fn signs(&self, mark: u8) -> Signs {
        let when = |holds: bool, sign: Signs| if holds { sign } else { 0 };
        let (is_int, is_float) = (self.int().is_some(), self.float().is_some());
        NUMBER
            | when(self.code, CODE)
            | match self.floating {
                true => floating(mark) | when(!is_int, fractional(mark)) | when(!is_float, TEXT),
                false => when(!is_int, HUGE) | when(!is_float, PRECISE),
            }
    }
}
