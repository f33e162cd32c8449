//! Any aggregate of distinct values.
//!
//! Invariant: values are the same if `group by` would say so, and a group costs nothing beyond the values in it.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::compute::{filter, take};
use arrow::datatypes::{DataType, Field, Float64Type, Schema};
use datafusion::common::{HashSet, Result, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use parking_lot::Mutex;

use super::fold::{chosen, each, passing};
use super::lists::{by_group, check_count, lists, singles, unlist};

/// For a query without groups, or a window, which asks for its value again and again.
pub(super) struct Distinct {
    inner: Box<dyn Accumulator>,
    /// Locked only because an accumulator must be `Sync`.
    seen: Mutex<Box<dyn GroupValues>>,
}

/// For all of a query's groups at once. `inner` is shown the values only when the groups are complete.
pub(super) struct Distincts {
    inner: Box<dyn GroupsAccumulator>,
    input: DataType,
    numbered: Box<dyn GroupValues>,
    /// Each is a group, and then the number of a value in it.
    pairs: HashSet<u64>,
    groups: usize,
    keeps_nulls: bool,
}

/// Gives each different row of these types a number, counting up from 0.
pub(crate) fn numbering(kinds: impl IntoIterator<Item = DataType>) -> Result<Box<dyn GroupValues>> {
    let fields: Vec<Field> = kinds.into_iter().map(|kind| Field::new("", kind, true)).collect();
    new_group_values(Arc::new(Schema::new(fields)), &GroupOrdering::None)
}

impl Distinct {
    pub fn new(inner: Box<dyn Accumulator>, input: &DataType) -> Result<Self> {
        Ok(Self { inner, seen: Mutex::new(numbering([input.clone()])?) })
    }
}

impl std::fmt::Debug for Distinct {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "distinct {:?}", self.inner)
    }
}

impl Accumulator for Distinct {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let (seen, mut numbers) = (self.seen.get_mut(), Vec::new());
        let mut next = seen.len();
        seen.intern(&values[..1], &mut numbers)?;
        let is_new = |number: usize| {
            let is_new = number == next;
            next += usize::from(is_new);
            is_new
        };
        let mut new = filter(&values[0], &Vec::from_iter(numbers.into_iter().map(is_new)).into())?;
        // Which of the two zeros came first must not show.
        if let Some(floats) = new.as_primitive_opt::<Float64Type>() {
            new = Arc::new(floats.unary::<_, Float64Type>(|value| value + 0.0));
        }
        self.inner.update_batch(&[new])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        states[0].as_list::<i32>().iter().flatten().try_for_each(|values| self.update_batch(&[values]))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let values = self.seen.get_mut().emit(EmitTo::All)?.swap_remove(0);
        Ok(vec![ScalarValue::try_from_array(&lists(values.clone(), [values.len()])?, 0)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.inner.evaluate()
    }

    fn size(&self) -> usize {
        self.inner.size() + self.seen.lock().size()
    }
}

impl Distincts {
    pub fn new(inner: Box<dyn GroupsAccumulator>, input: &DataType) -> Result<Self> {
        let numbered = numbering([input.clone()])?;
        Ok(Self { inner, input: input.clone(), numbered, pairs: HashSet::default(), groups: 0, keeps_nulls: false })
    }

    /// Null is a value too.
    pub fn with_nulls(self) -> Self {
        Self { keeps_nulls: true, ..self }
    }

    fn chosen(&self, values: &ArrayRef, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
        if self.keeps_nulls { filter.map(passing) } else { chosen(values, filter) }
    }

    fn add(&mut self, values: &ArrayRef, groups: &[usize], rows: Option<&NullBuffer>, total: usize) -> Result<()> {
        let mut numbers = Vec::with_capacity(values.len());
        self.numbered.intern(std::slice::from_ref(values), &mut numbers)?;
        check_count(total.max(self.numbered.len()))?;
        each(&numbers, rows, |row, number| _ = self.pairs.insert((groups[row] as u64) << 32 | number as u64));
        self.groups = total;
        Ok(())
    }

    /// Gives up the first groups: their values, the group of each value, and how many groups they are.
    fn remove(&mut self, emit: EmitTo) -> Result<(ArrayRef, Vec<usize>, usize)> {
        let count = if let EmitTo::First(count) = emit { count } else { self.groups };
        let all = std::mem::replace(&mut self.numbered, numbering([self.input.clone()])?).emit(EmitTo::All)?;
        let (mut going, mut staying) = <((Vec<u32>, Vec<usize>), (Vec<u32>, Vec<usize>))>::default();
        for pair in std::mem::take(&mut self.pairs) {
            match ((pair >> 32) as usize, pair as u32) {
                (group, number) if group < count => going.extend([(number, group)]),
                (group, number) => staying.extend([(number, group - count)]),
            }
        }
        let values = |numbers: Vec<u32>| take(&all[0], &UInt32Array::from(numbers), None);
        self.add(&values(staying.0)?, &staying.1, None, self.groups - count)?;
        Ok((values(going.0)?, going.1, count))
    }
}

impl GroupsAccumulator for Distincts {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> Result<()> {
        self.add(&values[0], groups, self.chosen(&values[0], filter).as_ref(), total)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> Result<()> {
        let (values, owners) = unlist(&states[0], groups);
        self.add(&values, &owners, None, total)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        Ok(vec![singles(&values[0], self.chosen(&values[0], filter))?])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let (values, owners, count) = self.remove(emit)?;
        let (places, lengths) = by_group(&owners, count)?;
        Ok(vec![lists(take(&values, &places, None)?, lengths)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let (values, owners, count) = self.remove(emit)?;
        self.inner.update_batch(&[values], &owners, None, count)?;
        self.inner.evaluate(EmitTo::All)
    }

    fn size(&self) -> usize {
        self.numbered.size() + self.pairs.capacity() * size_of::<u64>() * 4 / 3
    }
}
