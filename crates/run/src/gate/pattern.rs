//! Holds every value of a text column to a regular expression.
//!
//! A search for one short value spends its time waiting on each step of the automaton. So where the automaton is small
//! it is laid out as a table, and several values are walked through it side by side.

use std::collections::HashMap;

use arrow::array::{Array, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use regex::bytes::Regex;
use regex_automata::hybrid::dfa::DFA;
use regex_automata::{Anchored, Input};

const LANES: usize = 8;

pub(crate) struct Pattern {
    regex: Regex,
    table: Option<Box<Table>>,
}

/// State 0 is the start.
struct Table {
    next: [[u8; 256]; 256],
    accepts: [bool; 256],
}

impl Pattern {
    /// It must match the whole value.
    pub fn new(pattern: &str) -> Result<Self, regex::Error> {
        let whole = format!("^(?:{pattern})$");
        Ok(Self { regex: Regex::new(&whole)?, table: Table::of(&whole) })
    }

    /// `values` may be of any type that can be written as text.
    pub fn matches(&self, values: &dyn Array) -> Result<BooleanBuffer, ArrowError> {
        if let Some(views) = values.as_string_view_opt() {
            return Ok(self.each(views.len(), |row| views.value(row).as_bytes()));
        }
        let texts = cast(values, &DataType::Utf8)?;
        let (offsets, bytes) = (texts.as_string::<i32>().value_offsets(), texts.as_string::<i32>().value_data());
        Ok(self.each(texts.len(), |row| &bytes[offsets[row] as usize..offsets[row + 1] as usize]))
    }

    fn each<'v>(&self, rows: usize, value: impl Fn(usize) -> &'v [u8]) -> BooleanBuffer {
        let Some(table) = &self.table else {
            // A clone has a cache of its own, so threads do not contend for one.
            let regex = self.regex.clone();
            return BooleanBuffer::collect_bool(rows, |row| regex.is_match(value(row)));
        };
        let mut states = Vec::with_capacity(rows);
        for first in (0..rows / LANES).map(|group| group * LANES) {
            states.extend(table.walk::<LANES>(std::array::from_fn(|lane| value(first + lane))));
        }
        states.extend((states.len()..rows).flat_map(|row| table.walk([value(row)])));
        BooleanBuffer::collect_bool(rows, |row| table.accepts[usize::from(states[row])])
    }
}

impl Table {
    /// None if the automaton has too many states, or cannot be made.
    fn of(pattern: &str) -> Option<Box<Self>> {
        let automaton = DFA::new(pattern).ok()?;
        let mut cache = automaton.create_cache();
        let start = automaton.start_state_forward(&mut cache, &Input::new("").anchored(Anchored::Yes)).ok()?;
        let mut table = Box::new(Self { next: [[0; 256]; 256], accepts: [false; 256] });
        let (mut states, mut numbers) = (vec![start], HashMap::from([(start, 0)]));
        for number in 0..=usize::from(u8::MAX) {
            let Some(&state) = states.get(number) else { break };
            table.accepts[number] = automaton.next_eoi_state(&mut cache, state).ok()?.is_match();
            for byte in 0..=u8::MAX {
                let next = automaton.next_state(&mut cache, state, byte).ok()?;
                // Clearing the cache would give the states new names.
                if next.is_quit() || cache.clear_count() > 0 {
                    return None;
                }
                let found = *numbers.entry(next).or_insert_with(|| {
                    states.push(next);
                    states.len() - 1
                });
                table.next[number][usize::from(byte)] = u8::try_from(found).ok()?;
            }
        }
        Some(table)
    }

    #[inline]
    fn walk<const N: usize>(&self, values: [&[u8]; N]) -> [u8; N] {
        let step = |state: u8, byte: &u8| self.next[usize::from(state)][usize::from(*byte)];
        let shared = values.iter().map(|value| value.len()).min().unwrap_or(0);
        let (heads, mut states) = (values.map(|value| &value[..shared]), [0; N]);
        for at in 0..shared {
            states.iter_mut().zip(heads).for_each(|(state, head)| *state = step(*state, &head[at]));
        }
        std::array::from_fn(|lane| values[lane][shared..].iter().fold(states[lane], step))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringArray;

    use super::*;

    #[test]
    fn the_table_agrees_with_the_regex() {
        let words = ["", "a", "ab", "IN", "a@b.co", "a b@c.d", "é@ü.de", "12", "a\n", "AB12", "x@y.z ", "٣"];
        let values: Vec<String> =
            words.iter().flat_map(|first| words.map(|second| format!("{first}{second}"))).collect();
        let texts = StringArray::from(values).slice(3, 137);
        let patterns =
            [r"[^@ ]+@[^@ ]+\.[a-z]+", "[A-Z]{2}", "a|ab", "a*?", r"\d+", "(?i)in|", r"\w{3}", r"a\b.*", "(?m)a$\n"];
        let patterns = patterns.map(|pattern| Pattern::new(pattern).unwrap());
        assert!(patterns[0].table.is_some() && patterns[6].table.is_none());
        for pattern in patterns {
            let expected: Vec<bool> =
                texts.iter().flatten().map(|text| pattern.regex.is_match(text.as_bytes())).collect();
            for layout in [DataType::Utf8, DataType::Utf8View] {
                let found = pattern.matches(&cast(&texts, &layout).unwrap()).unwrap();
                assert_eq!(found, expected.clone().into(), "{}", pattern.regex);
            }
        }
    }
}
