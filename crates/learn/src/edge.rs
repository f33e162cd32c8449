//! Finds where a split by time falls, in a few passes that hold only counts.

use arrow::array::{Array, AsArray, Int64Array, RecordBatch};
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType, Int64Type};
use rayon::prelude::*;
use tidegate_core::Type;
use tidegate_core::words::counted;
use tidegate_overflow::{Held, total_rows};

use crate::Error;
use crate::columns::{column, kind, only};

/// Each pass narrows the span of time by this many bits.
const BITS: u32 = 12;

pub fn ticks(batch: &RecordBatch, name: &str) -> Result<Int64Array, Error> {
    let kind = kind(batch, name)?;
    let ticks = cast(column(batch, name)?, &DataType::Int64).ok().filter(|_| kind.is_time() || kind == Type::Int);
    let wrong = || format!("`{name}` is {kind}, and a split's `time` must be a timestamp, date or int");
    Ok(ticks.ok_or_else(|| Error::Settings(wrong()))?.as_primitive::<Int64Type>().clone())
}

/// The earliest time that is held out, which may be just beyond the last. There is at least one row.
pub fn first_held(batches: &[Held], name: &str, share: f64) -> Result<i128, Error> {
    let read = |batch: &Held| ticks(&only(batch, name)?, name);
    let survey = |batch| read(batch).map(|times| (min(&times).zip(max(&times)), times.null_count()));
    let (spans, missing): (Vec<_>, Vec<_>) = batches.par_iter().map(survey).collect::<Result<_, Error>>()?;
    let missing: usize = missing.into_iter().sum();
    if missing > 0 {
        let rows = counted(missing as u64, "row");
        let problem = format!("`{name}` is missing in {rows}, and a split by time needs it in every one");
        return Err(Error::Data { check: "split", problem });
    }

    let (all, spans_in) = (total_rows(batches), |low, high| {
        let overlaps = move |span: &Option<(i64, i64)>| span.is_some_and(|span| span.0 <= high && low <= span.1);
        batches.par_iter().zip(&spans).filter(move |(_, span)| overlaps(span)).map(|(batch, _)| batch)
    });
    let wanted = all as f64 * (1.0 - share);
    let place = (wanted as usize).min(all - 1);
    let widen = |one: (i64, i64), other: &(i64, i64)| (one.0.min(other.0), one.1.max(other.1));
    let (mut low, mut high) = spans.iter().flatten().fold((i64::MAX, i64::MIN), widen);
    // How many rows are before `low`, and how many are not after `high`. The row at `place` lies between.
    let (mut before, mut through) = (0, all);
    while low < high {
        let shift = (u64::BITS - high.abs_diff(low).leading_zeros()).saturating_sub(BITS);
        let tally = |mut counts: Vec<usize>, batch| {
            let times = read(batch)?;
            let within = times.values().iter().filter(|time| (low..=high).contains(time));
            within.for_each(|time| counts[(time.abs_diff(low) >> shift) as usize] += 1);
            Ok::<_, Error>(counts)
        };
        let add =
            |one: Vec<usize>, other: Vec<usize>| Ok(one.iter().zip(other).map(|(one, other)| one + other).collect());
        let none = || vec![0; 1 << BITS];
        let counts = spans_in(low, high).try_fold(none, tally).try_reduce(none, add)?;
        let mut cell = 0;
        while before + counts[cell] <= place {
            (before, cell) = (before + counts[cell], cell + 1);
        }
        (low, through) = (low.saturating_add_unsigned((cell as u64) << shift), before + counts[cell]);
        high = high.min(low.saturating_add_unsigned((1 << shift) - 1));
    }
    // The rows at the edge go together, to the side that keeps the share closer, unless that would empty the other.
    let holds_edge = before > 0 && (through == all || wanted - before as f64 <= through as f64 - wanted);
    Ok(i128::from(low) + i128::from(!holds_edge))
}
