//! The checks that look at one row at a time, compiled for a table's columns.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Datum, Float64Array, Int64Array, RecordBatch, Scalar as Constant,
    StringArray,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::{eq, gt, lt};
use arrow::compute::{cast, take};
use arrow::datatypes::{ArrowPrimitiveType, Float64Type, Int64Type};
use tidegate_core::words::suggest;
use tidegate_core::{Calendar, Column, Instant, Type, Zone, conform};
use tidegate_project::{Check, Literal, Problem, Scalar, Test};
use tidegate_store::Lot;
use tidegate_store::keys::{Index, present, whole};

use super::pattern::Pattern;
use crate::intake::{is_true, moments};
use crate::job::{Condition, Job, column, need_all};
use crate::{Error, Result};

pub(crate) struct Rule<'a> {
    pub name: String,
    /// None for what a load needs whatever the contract says.
    pub check: Option<&'a Check>,
    /// The columns that it is about.
    pub columns: Vec<Column>,
    /// What its failing rows do, to follow "3 of 90 rows".
    pub complaint: String,
    pub test: RowTest,
}

pub(crate) enum RowTest {
    Present,
    /// A value fails if it compares so with the bound.
    Bound {
        bound: Constant<ArrayRef>,
        is_least: bool,
    },
    Among(ArrayRef),
    Matches(Pattern),
    Holds(Condition),
    /// A step's row must lie in the partition that was being built.
    InSlice(Calendar),
}

impl<'a> Rule<'a> {
    /// None if the check is of another kind, or its column is absent, which `exists` reports.
    pub fn compile(job: &Job, check: &'a Check, columns: &[Column]) -> Result<Option<Self>> {
        let rule = |columns, complaint, test| {
            Ok(Some(Self { name: check.name.clone(), check: Some(check), columns, complaint, test }))
        };
        let about = match (&check.test, check.test.column()) {
            (Test::Row(sql), _) => {
                let condition = job.condition(sql, columns, job.bindings)?;
                return rule(
                    condition.0.columns().to_vec(),
                    format!("break `{}`", sql.text),
                    RowTest::Holds(condition),
                );
            }
            // Without an upsert the whole key is judged on the table.
            (Test::Key(key), _) if job.asset.loading.upsert.is_some() => {
                return rule(
                    need_all(columns, key, "key", &job.asset.name)?,
                    "have no key".to_owned(),
                    RowTest::Present,
                );
            }
            (_, Some(name)) if let Some(found) = column(columns, name) => found,
            _ => return Ok(None),
        };
        let (name, zone) = (&about.name, job.project.zone);
        let bound = |scalar, is_least| {
            Ok::<_, Error>(RowTest::Bound { bound: Constant::new(bound(scalar, about, zone)?), is_least })
        };
        let (complaint, test) = match &check.test {
            Test::Required(_) | Test::MaxNull(..) => (format!("have no `{name}`"), RowTest::Present),
            Test::Min(_, least) => (format!("have `{name}` below {least}"), bound(least, true)?),
            Test::Max(_, most) => (format!("have `{name}` above {most}"), bound(most, false)?),
            Test::Allowed(_, values) => {
                let values = values.iter().map(|value| constant(value, about, zone)).collect::<Result<Vec<_>>>()?;
                let values = arrow::compute::concat(&values.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
                (format!("have a value of `{name}` that is not allowed"), RowTest::Among(values))
            }
            Test::Pattern(_, pattern) => {
                let pattern = Pattern::new(pattern).map_err(|error| Error::wrong(error.to_string()))?;
                (format!("have a value of `{name}` that does not match its pattern"), RowTest::Matches(pattern))
            }
            _ => return Ok(None),
        };
        rule(vec![about.clone()], complaint, test)
    }

    /// Which rows fail, or none if no row does.
    pub fn failures(&self, batch: &RecordBatch, lot: Lot) -> Result<Option<BooleanBuffer>> {
        let arrays: Vec<ArrayRef> = self.columns.iter().map(|column| batch[column.name.as_str()].clone()).collect();
        let fails = match &self.test {
            RowTest::Present => return Ok(whole(&arrays).map(|whole| !whole.inner())),
            RowTest::Bound { bound, is_least } => of_values(&arrays[0], |values| beyond(values, bound, *is_least))?,
            RowTest::Among(allowed) => {
                of_values(&arrays[0], |values| Ok(!&among(&comparable(&cast(values, allowed.data_type())?), allowed)?))?
            }
            RowTest::Matches(pattern) => of_values(&arrays[0], |values| Ok(!&pattern.matches(values)?))?,
            RowTest::Holds(condition) => {
                let answers = condition
                    .evaluate(batch)
                    .map_err(|error| error.within(format_args!("the check `{}`", self.name)))?;
                is_true(&arrow::compute::not(&answers)?)
            }
            RowTest::InSlice(calendar) => {
                let span: Range<i64> = lot.partition.map_or(0..0, |start: Instant| start.0..calendar.end_of(start).0);
                let times = moments(&arrays[0], calendar.zone)?;
                !&is_true(&BooleanArray::from_unary(&times, |time| span.contains(&time)))
            }
        };
        Ok((fails.count_set_bits() > 0).then_some(fails))
    }
}

/// The rows whose value `fails`. A missing value passes any rule on values, and a dictionary's are judged once each.
fn of_values(array: &ArrayRef, fails: impl Fn(&ArrayRef) -> Result<BooleanBuffer>) -> Result<BooleanBuffer> {
    let failing = match array.as_any_dictionary_opt().filter(|dictionary| dictionary.values().len() <= array.len()) {
        Some(dictionary) => match BooleanArray::new(fails(dictionary.values())?, None) {
            verdicts if verdicts.true_count() == 0 => BooleanBuffer::new_unset(array.len()),
            verdicts => take(&verdicts, dictionary.keys(), None)?.as_boolean().values().clone(),
        },
        None => fails(array)?,
    };
    let present = (failing.count_set_bits() > 0).then(|| present(array)).flatten();
    Ok(present.map_or_else(|| failing.clone(), |present| &failing & present.inner()))
}

fn beyond(values: &ArrayRef, bound: &Constant<ArrayRef>, is_least: bool) -> Result<BooleanBuffer> {
    /// Nearly always there is none, and a branchless look for any is quicker than making a mask of them.
    fn is_within<T: ArrowPrimitiveType>(values: &dyn Array, bound: &dyn Array, is_least: bool) -> bool {
        values.as_primitive_opt::<T>().is_some_and(|values| {
            let (values, bound) = (values.values().iter(), bound.as_primitive::<T>().value(0));
            match is_least {
                true => values.fold(true, |all, value| all & (*value >= bound)),
                false => values.fold(true, |all, value| all & (*value <= bound)),
            }
        })
    }
    let (limit, _) = bound.get();
    let values = cast(values, limit.data_type())?;
    if is_within::<Int64Type>(&values, limit, is_least) || is_within::<Float64Type>(&values, limit, is_least) {
        return Ok(BooleanBuffer::new_unset(values.len()));
    }
    let values = comparable(&values);
    Ok(if is_least { lt(&values, bound)? } else { gt(&values, bound)? }.into_parts().0)
}

/// Arrow orders -0.0 below 0.0, and people do not.
fn comparable(array: &ArrayRef) -> ArrayRef {
    match array.as_primitive_opt::<Float64Type>() {
        Some(floats) => Arc::new(floats.unary::<_, Float64Type>(|value| value + 0.0)),
        None => array.clone(),
    }
}

fn among(values: &ArrayRef, allowed: &ArrayRef) -> Result<BooleanBuffer> {
    if let Some((texts, allowed)) = values.as_string_opt::<i32>().zip(allowed.as_string_opt::<i32>()) {
        let allowed: foldhash::HashSet<&str> = allowed.iter().flatten().collect();
        return Ok(remembering(texts, |text| allowed.contains(text)));
    }
    if allowed.len() <= 16 {
        let equal = |place| Ok::<_, Error>(eq(values, &Constant::new(allowed.slice(place, 1)))?.into_parts().0);
        return (0..allowed.len())
            .try_fold(BooleanBuffer::new_unset(values.len()), |any, place| Ok(&any | &equal(place)?));
    }
    let mut found = vec![false; values.len()];
    Index::new(&[vec![allowed.clone()]], |_| true)
        .find(std::slice::from_ref(values))?
        .iter()
        .for_each(|(row, _)| found[*row as usize] = true);
    Ok(found.into())
}

/// Short texts are mostly codes and categories, so each is judged once and then looked up as a number.
fn remembering(texts: &StringArray, judge: impl Fn(&str) -> bool) -> BooleanBuffer {
    let (offsets, bytes) = (texts.value_offsets(), texts.value_data());
    let mut verdicts = [(u64::MAX, false); 256];
    BooleanBuffer::collect_bool(texts.len(), |row| {
        let (start, length) = (offsets[row] as usize, (offsets[row + 1] - offsets[row]) as u64);
        let Some(word) = bytes[start..].first_chunk::<8>().filter(|_| length < 8) else {
            return judge(texts.value(row));
        };
        let packed = u64::from_le_bytes(*word) & ((1 << (8 * length)) - 1) | length << 56;
        let slot = &mut verdicts[(packed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as usize];
        if slot.0 != packed {
            *slot = (packed, judge(texts.value(row)));
        }
        slot.1
    })
}

/// A bound need not be a value of the column's type: `min: 0.5` suits an int.
fn bound(scalar: &Scalar, about: &Column, zone: Zone) -> Result<ArrayRef> {
    match (constant(scalar, about, zone), &about.kind, &scalar.value) {
        (_, Type::Text, Literal::Int(_) | Literal::Float(_)) => {
            let hint = format!(
                "declare it as a number, as in `{}: {{ type: float }}`, or put quotes around the bound",
                about.name
            );
            Err(Problem::new(format!("`{}` is text, so it cannot be compared with the number {scalar}", about.name))
                .hint(hint)
                .into())
        }
        (Err(_), kind, _) if kind.is_number() => constant(scalar, &Column::new(&about.name, Type::Float), zone),
        (other, ..) => other,
    }
}

/// A value from the contract, as the column's type.
fn constant(scalar: &Scalar, about: &Column, zone: Zone) -> Result<ArrayRef> {
    let array: ArrayRef = match (&scalar.value, &about.kind) {
        (Literal::Int(value), kind) if *kind != Type::Text => Arc::new(Int64Array::from(vec![*value])),
        (Literal::Float(value), kind) if *kind != Type::Text => Arc::new(Float64Array::from(vec![*value + 0.0])),
        (value, _) => Arc::new(StringArray::from(vec![value.to_string()])),
    };
    conform(&array, &about.kind, zone).map_err(|_| {
        let hint = format!("if `{}` should be read otherwise, give it a `type`", about.name);
        Problem::new(format!("`{}` is {}, and `{scalar}` is not", about.name, about.kind)).hint(hint).into()
    })
}

/// Why `exists` fails.
pub(crate) fn absence<'n>(name: &str, present: impl IntoIterator<Item = &'n str>) -> (String, Option<String>) {
    (format!("there is no column `{name}`"), suggest(name, present))
}
