//! Turns one column's cells or arrays into arrays of its type, and notes what it sees.
//!
//! Invariant: a value that does not fit is recorded with its row. It never passes as missing.

mod notes;

use std::mem::take;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, PrimitiveArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType,
};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use serde_json::Value as Json;
use tidegate_core::{Type, Zone, conform};
use wide::u8x16;

use crate::cells::{Cells, Origin, Texts};
use crate::fault::{Flaw, Place, Stop};
use crate::plan::{Basis, Rule};
use crate::value::seen::{self, Signs};
use crate::value::{self, Refusal, nested, plain, time};
use notes::Notes;
pub use notes::broken_quotes;

pub struct Builder<'a> {
    values: Values,
    pub notes: Notes<'a>,
}

enum Values {
    Int(Vec<i64>),
    Float(Vec<f64>),
    Decimal(Vec<i128>, u8, u8),
    Bool(Vec<bool>),
    Date(Vec<i32>),
    Timestamp(Vec<i64>),
    /// Where each value ends, after a first zero.
    Text(Vec<i32>, Vec<u8>),
    Nested(Vec<Json>),
}

impl<'a> Builder<'a> {
    pub fn new(rule: Rule<'a>) -> Self {
        let values = match *rule.kind {
            Type::Int => Values::Int(Vec::new()),
            Type::Float => Values::Float(Vec::new()),
            Type::Decimal(precision, scale) => Values::Decimal(Vec::new(), precision, scale),
            Type::Bool => Values::Bool(Vec::new()),
            Type::Date => Values::Date(Vec::new()),
            Type::Timestamp => Values::Timestamp(Vec::new()),
            Type::Text => Values::Text(vec![0], Vec::new()),
            _ => Values::Nested(Vec::new()),
        };
        Self { values, notes: Notes::new(rule) }
    }

    /// Makes room for `rows` in all, like those so far, so that buffers need not be copied as they grow.
    pub fn reserve(&mut self, rows: usize) {
        let (so_far, more) = (self.notes.rows, rows.saturating_sub(self.notes.rows));
        match &mut self.values {
            Values::Int(values) | Values::Timestamp(values) => values.reserve_exact(more),
            Values::Float(values) => values.reserve_exact(more),
            Values::Decimal(values, ..) => values.reserve_exact(more),
            Values::Date(values) => values.reserve_exact(more),
            Values::Text(ends, bytes) => {
                ends.reserve_exact(more);
                bytes.reserve_exact((bytes.len() * more / so_far.max(1) * 9 / 8).min(32 << 20) + 64);
            }
            Values::Bool(_) | Values::Nested(_) => {}
        }
    }

    pub fn extend(&mut self, cells: impl Cells) {
        let notes = &mut self.notes;
        let Rule { style, zone, basis, .. } = notes.rule;
        let mark = style.mark.unwrap_or(b'.');
        let doubts = if style.mark.is_some() { 0 } else { seen::UNSURE_POINT };
        let number =
            |notes: &mut Notes, text: &str, origin| notes.value(text, origin).number(style, basis == Basis::Declared);
        match &mut self.values {
            Values::Int(values) => fill(
                values,
                notes,
                cells,
                // A function passed by name is called through a shim that is not inlined.
                #[expect(clippy::redundant_closure)]
                #[inline(always)]
                |tail, len| plain::int(tail, len),
                |notes, text, origin| number(notes, text, origin)?.int().ok_or(Refusal::Misfit),
            ),
            Values::Float(values) => fill(
                values,
                notes,
                cells,
                #[inline(always)]
                |tail, len| {
                    let fixed = plain::fixed(tail, len, mark).filter(|fixed| fixed.signs & doubts == 0)?;
                    Some((fixed.float(&tail[..len])?, fixed.signs))
                },
                |notes, text, origin| match text.eq_ignore_ascii_case("nan") {
                    true if basis == Basis::Declared => Ok(f64::NAN),
                    _ => number(notes, text, origin)?.float().ok_or(Refusal::Misfit),
                },
            ),
            Values::Decimal(values, precision, scale) => {
                let (bound, scale) = (10u128.saturating_pow((*precision).into()), *scale);
                let within = |scaled: &i128| scaled.unsigned_abs() < bound;
                let quick = |tail: &[u8], len| {
                    let fixed = plain::fixed(tail, len, mark).filter(|fixed| fixed.signs & doubts == 0)?;
                    Some((fixed.scaled(scale).filter(within)?, fixed.signs))
                };
                fill(values, notes, cells, quick, |notes, text, origin| {
                    number(notes, text, origin)?.scaled(scale).filter(within).ok_or(Refusal::Misfit)
                });
            }
            Values::Bool(values) => {
                let quick = |tail: &[u8], len| Some((value::boolean(&tail[..len]).filter(|_| len > 3)?, seen::BOOL));
                fill(values, notes, cells, quick, |notes, text, origin| {
                    notes.value(text, origin);
                    value::boolean(text.as_bytes()).ok_or(Refusal::Misfit)
                });
            }
            Values::Date(values) => {
                let quick = |tail: &[u8], len| Some((plain::date(tail, len)?, seen::DATE));
                fill(values, notes, cells, quick, |notes, text, origin| {
                    notes.when(text, origin)?.days(zone).ok_or(Refusal::Misfit)
                });
            }
            Values::Timestamp(values) => fill(
                values,
                notes,
                cells,
                #[inline(always)]
                |tail, len| match plain::timestamp(tail, len)? {
                    (local, false) if zone != Zone::UTC => Some((time::localise(local, zone)?, seen::TIME)),
                    (instant, _) => Some((instant, seen::TIME)),
                },
                |notes, text, origin| Ok(notes.when(text, origin)?.instant(zone)),
            ),
            Values::Text(ends, bytes) => fill_text(ends, bytes, notes, cells),
            Values::Nested(values) => fill(
                values,
                notes,
                cells,
                |_, _| None,
                |notes, text, origin| {
                    let json = notes.observe(text, origin)?;
                    json.filter(|json| nested::fits(json, notes.rule.kind)).ok_or(Refusal::Misfit)
                },
            ),
        }
        self.notes.rows += cells.len();
    }

    /// The values since the last call.
    pub fn finish(&mut self) -> Result<ArrayRef, Stop> {
        fn primitive<T: ArrowPrimitiveType>(
            values: &mut Vec<T::Native>,
            nulls: Option<NullBuffer>,
            kind: &Type,
        ) -> ArrayRef {
            Arc::new(PrimitiveArray::<T>::new(take(values).into(), nulls).with_data_type(kind.arrow()))
        }
        let (kind, rows, missing) = (self.notes.rule.kind, take(&mut self.notes.rows), &mut self.notes.missing);
        let nulls = (!missing.is_empty()).then(|| {
            let mut present = BooleanBufferBuilder::new(rows);
            present.append_n(rows, true);
            missing.drain(..).for_each(|row| present.set_bit(row, false));
            NullBuffer::new(present.finish())
        });
        Ok(match &mut self.values {
            Values::Int(values) => primitive::<Int64Type>(values, nulls, kind),
            Values::Float(values) => primitive::<Float64Type>(values, nulls, kind),
            Values::Decimal(values, ..) => primitive::<Decimal128Type>(values, nulls, kind),
            Values::Date(values) => primitive::<Date32Type>(values, nulls, kind),
            Values::Timestamp(values) => primitive::<TimestampMicrosecondType>(values, nulls, kind),
            Values::Bool(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Values::Text(ends, bytes) => {
                i32::try_from(bytes.len())
                    .map_err(|_| Flaw::new("has more than 2 GB of text in one batch of a column"))?;
                let ends = OffsetBuffer::new(std::mem::replace(ends, vec![0]).into());
                Arc::new(StringArray::try_new(ends, take(bytes).into(), nulls).map_err(Stop::of)?)
            }
            Values::Nested(values) => nested::array(&take(values).iter().collect::<Vec<_>>(), kind),
        })
    }

    /// An array from a format with types, whose first value is in row `first`, as this column's type.
    pub fn convert(&mut self, array: &ArrayRef, first: u64, may_stay_packed: bool) -> Result<ArrayRef, Stop> {
        let Rule { kind, zone, basis, .. } = self.notes.rule;
        let stated = Type::of(array.data_type()).unwrap_or(Type::Binary);
        if *array.data_type() != DataType::Null {
            self.notes.seen.stated.get_or_insert_with(|| stated.clone());
        }
        let is_text = stated == Type::Text;
        let alike = std::mem::discriminant(&stated) == std::mem::discriminant(kind)
            || stated.is_number() && kind.is_number()
            || stated.is_time() && kind.is_time();
        let retyped = basis == Basis::Learned && !alike && !is_text;
        let parsed = is_text && (*kind != Type::Text || self.notes.rule.nulls.is_some());
        if may_stay_packed && is_packed(array) && !parsed {
            return Ok(array.clone());
        }
        let misfit = match (!parsed && !retyped).then(|| conform(array, kind, zone)) {
            Some(Ok(array)) => return Ok(array),
            Some(Err(misfit)) => misfit.row,
            None => 0,
        };
        // Cell by cell, which finds every misfit and shows whether an int column should widen.
        let formatter = ArrayFormatter::try_new(array, &FormatOptions::default()).map_err(Stop::of)?;
        let (nulls, strings) = (array.logical_nulls(), array.as_string_opt::<i32>());
        let present = (0..array.len()).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
        let places: Vec<_> = (first..).take(array.len()).map(|row| Some(Place::Row(row))).collect();
        let shown = |row| formatter.value(row).try_to_string().unwrap_or_else(|_| "?".into());
        let mut texts = Texts::default();
        if retyped || matches!(stated, Type::Binary | Type::List(_) | Type::Struct(_) | Type::Map(..)) {
            for row in present.skip_while(|row| *row < misfit) {
                self.notes.refuse(row, Refusal::Misfit, || (places[row], shown(row)));
            }
        } else {
            let origin = if is_text { Origin::Text } else { Origin::Typed };
            for row in present {
                match strings {
                    Some(strings) => texts.set(row, strings.value(row), origin),
                    None => texts.set(row, &shown(row), origin),
                };
            }
        }
        self.extend(texts.at(&places));
        self.finish()
    }
}

/// Whether it is text as views or as a dictionary, and its own nulls are all that it lacks.
fn is_packed(array: &ArrayRef) -> bool {
    match array.as_any_dictionary_opt().map(|dictionary| dictionary.values()) {
        Some(values) => *values.data_type() == DataType::Utf8 && values.null_count() == 0,
        None => *array.data_type() == DataType::Utf8View,
    }
}

#[inline(never)]
fn fill<'a, T: Default>(
    values: &mut Vec<T>,
    notes: &mut Notes<'a>,
    cells: impl Cells,
    quick: impl Fn(&[u8], usize) -> Option<(T, Signs)>,
    lenient: impl Fn(&mut Notes<'a>, &str, Origin) -> Result<T, Refusal>,
) {
    let (start, hurry, mut signs) = (values.len(), notes.rule.allows_plain(), 0);
    values.resize_with(start + cells.len(), T::default);
    let (values, mut row) = (&mut values[start..], 0);
    // The inner loop calls nothing, so that all it needs stays in registers.
    while row < values.len() {
        while hurry && row < values.len() {
            let (tail, len) = cells.raw(row);
            let (tail, len) = cells.within_quotes(tail, len).unwrap_or((tail, len));
            let Some((value, found)) = quick(tail, len) else { break };
            signs |= if cells.origin(row) == Origin::Typed { notes::unmarked(found) } else { found };
            values[row] = value;
            row += 1;
        }
        if let Some(value) = values.get_mut(row) {
            *value = notes.cell(cells, row, &quick, &lenient).unwrap_or_default();
            row += 1;
        }
    }
    notes.seen.signs |= signs;
}

#[inline(never)]
fn fill_text(ends: &mut Vec<i32>, bytes: &mut Vec<u8>, notes: &mut Notes, cells: impl Cells) {
    let hurry = !notes.rule.watch;
    let longest_word = notes.rule.nulls.map(|words| words.iter().map(String::len).max().unwrap_or(0));
    let start = ends.len();
    ends.resize(start + cells.len(), 0);
    for (row, end) in ends[start..].iter_mut().enumerate() {
        let (tail, len) = cells.raw(row);
        let quoted = cells.within_quotes(tail, len).filter(|(tail, len)| !has_quote(tail, *len));
        let (tail, len) = quoted.unwrap_or((tail, len));
        let bare = hurry
            && len > 0
            && (tail[0] > b'"') & (tail[len - 1] > b' ')
            && match longest_word {
                Some(longest) => len > longest,
                None => !seen::may_be_null_word(tail[0], len),
            };
        match tail.first_chunk::<32>() {
            // A copy of fixed size needs no call and no branch on the length.
            Some(chunk) if bare && len <= 32 => {
                let end = bytes.len() + len;
                bytes.extend_from_slice(chunk);
                bytes.truncate(end);
            }
            _ if bare => bytes.extend_from_slice(&tail[..len]),
            _ => notes.text(cells, row, bytes),
        }
        *end = bytes.len() as i32;
    }
}

#[inline(always)]
fn has_quote(tail: &[u8], len: usize) -> bool {
    match tail.first_chunk() {
        Some(chunk) if len <= 16 => {
            u8x16::from_array(*chunk).simd_eq(u8x16::splat(b'"')).to_bitmask() & ((1 << len) - 1) != 0
        }
        _ => memchr::memchr(b'"', &tail[..len]).is_some(),
    }
}
