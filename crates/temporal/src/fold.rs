//! An aggregate as a state that takes one value at a time, and that can be stored and merged with others.
//!
//! Invariant: it ends in the very bits that [`crate::Join`] gives for the same rows, however they were grouped.

use std::borrow::Cow;

use arrow::datatypes::i256;
use tidegate_core::settings::Aggregate;
use tidegate_core::{Moments, Sum, Type};

use crate::Error;
use crate::cell::{Cell, is_null, split_cell};
use crate::window::{decimal_floats, decimal_totals, deviation, floats, int_total};

#[derive(Clone)]
pub struct Fold<'a> {
    aggregate: Aggregate,
    kind: &'a Type,
    count: i64,
    state: State,
}

#[derive(Clone)]
enum State {
    Count,
    /// Of ints, or of decimals' digits.
    Whole(i256),
    Floats(Sum),
    Moments(Moments),
    /// A cell, or no bytes before the first.
    Extreme(Vec<u8>),
}

/// A cell as a window sees it: none if it is missing or NaN, and zero if it is -0.0.
#[inline]
pub fn windowed<'c>(cell: &'c [u8], kind: &Type) -> Result<Option<Cow<'c, [u8]>>, Error> {
    if *kind == Type::Float
        && let Cell::Float(value) = Cell::read(cell, kind)?
        && (value.is_nan() || value == 0.0)
    {
        let mut plain = Vec::new();
        Cell::Float(value).write_matching(&mut plain)?;
        return Ok((!is_null(&plain)).then_some(plain.into()));
    }
    Ok((!is_null(cell)).then_some(cell.into()))
}

impl<'a> Fold<'a> {
    /// `kind` is the input's type. Distinct values cannot be merged in this way, and are only counted.
    pub fn new(aggregate: Aggregate, kind: &'a Type) -> Self {
        let state = match aggregate {
            Aggregate::Count | Aggregate::CountDistinct => State::Count,
            Aggregate::Sum | Aggregate::Avg if *kind == Type::Float => State::Floats(Sum::default()),
            Aggregate::Sum | Aggregate::Avg => State::Whole(i256::ZERO),
            Aggregate::Stddev => State::Moments(Moments::default()),
            Aggregate::Min | Aggregate::Max => State::Extreme(Vec::new()),
        };
        Self { aggregate, kind, count: 0, state }
    }

    /// Adds a value this many times. `count(*)` has no cell.
    pub fn add(&mut self, cell: Option<&[u8]>, times: u64) -> Result<(), Error> {
        if times > 1 {
            let mut half = Self::new(self.aggregate, self.kind);
            half.add(cell, times / 2)?;
            self.merge(&half);
            self.merge(&half);
        }
        match cell {
            _ if times.is_multiple_of(2) => {}
            None => self.count += 1,
            Some(cell) => windowed(cell, self.kind)?.map_or(Ok(()), |cell| self.add_one(&cell))?,
        }
        Ok(())
    }

    fn add_one(&mut self, cell: &[u8]) -> Result<(), Error> {
        self.count += 1;
        let (kind, aggregate) = (self.kind, self.aggregate);
        let float = || match Cell::read(cell, kind)? {
            Cell::Float(value) => Ok::<_, Error>(value),
            Cell::Int(value) => Ok(value as f64),
            other => Ok(floats(&Cell::column([&other], kind)?)?[0]),
        };
        match &mut self.state {
            State::Count => {}
            State::Whole(sum) => match Cell::read(cell, kind)? {
                Cell::Int(value) => *sum = sum.wrapping_add(value.into()),
                Cell::Decimal(digits, _) => *sum = sum.wrapping_add(i256::from_i128(digits)),
                _ => return Err(Error::Malformed("a sum of what is not a number")),
            },
            State::Floats(sum) => sum.add(float()?),
            State::Moments(moments) => moments.add(float()?),
            State::Extreme(best) => offer(best, cell, aggregate),
        }
        Ok(())
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        match (&mut self.state, &other.state) {
            (State::Whole(sum), State::Whole(more)) => *sum = sum.wrapping_add(*more),
            (State::Floats(sum), State::Floats(more)) => sum.merge(more),
            (State::Moments(moments), State::Moments(more)) => moments.merge(more),
            (State::Extreme(best), State::Extreme(rival)) if other.count > 0 => offer(best, rival, self.aggregate),
            _ => {}
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.count.to_le_bytes());
        match &self.state {
            State::Count => {}
            State::Whole(sum) => out.extend(sum.to_le_bytes()),
            State::Floats(sum) => out.extend(sum.to_bytes()),
            State::Moments(moments) => out.extend([moments.sum, moments.squares].iter().flat_map(Sum::to_bytes)),
            State::Extreme(best) => out.extend(best),
        }
    }

    /// Merges what a fold like this one wrote.
    pub fn merge_written(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        fn next<'b, const N: usize>(bytes: &mut &'b [u8]) -> Result<&'b [u8; N], Error> {
            let first;
            (first, *bytes) = bytes.split_first_chunk().ok_or(Error::Malformed("bytes that are not a fold"))?;
            Ok(first)
        }
        let count = i64::from_le_bytes(*next(&mut bytes)?);
        let state = match self.state {
            State::Count => State::Count,
            State::Whole(_) => State::Whole(i256::from_le_bytes(*next(&mut bytes)?)),
            State::Floats(_) => State::Floats(Sum::from_bytes(next(&mut bytes)?)),
            State::Moments(_) => {
                let (sum, squares) = (Sum::from_bytes(next(&mut bytes)?), Sum::from_bytes(next(&mut bytes)?));
                State::Moments(Moments { count, sum, squares })
            }
            State::Extreme(_) => State::Extreme(split_cell(bytes).0.to_vec()),
        };
        self.merge(&Self { count, state, ..*self });
        Ok(())
    }

    /// `value` is its place in its group.
    pub fn finish(&self, value: usize) -> Result<Cell, Error> {
        let mean = |sum: f64| Cell::Float(sum / self.count as f64);
        Ok(match (&self.state, self.aggregate, self.kind) {
            (State::Count, ..) => Cell::Int(self.count),
            (State::Floats(sum), Aggregate::Sum, _) => Cell::Float(sum.value()),
            (State::Whole(sum), Aggregate::Sum, Type::Decimal(_, scale)) => {
                Cell::Decimal(decimal_totals(&[*sum], scale.cast_signed(), value)?.value(0), *scale)
            }
            (State::Whole(sum), Aggregate::Sum, _) => Cell::Int(int_total(sum.as_i128(), value)?),
            _ if self.count == 0 => Cell::Null,
            (State::Floats(sum), ..) => mean(sum.value()),
            (State::Whole(sum), _, Type::Decimal(_, scale)) => {
                mean(decimal_floats(vec![*sum], scale.cast_signed())?[0])
            }
            (State::Whole(sum), ..) => mean(sum.as_i128() as f64),
            (State::Moments(moments), ..) => deviation(moments).map_or(Cell::Null, Cell::Float),
            (State::Extreme(best), _, kind) => Cell::read(best, kind)?,
        })
    }
}

fn offer(best: &mut Vec<u8>, cell: &[u8], aggregate: Aggregate) {
    if best.is_empty() || (cell > best.as_slice()) == (aggregate == Aggregate::Max) {
        cell.clone_into(best);
    }
}
