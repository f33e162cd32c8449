//! The state of an aggregate that keeps its values, as it passes between threads: a list for each group.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::filter;
use arrow::datatypes::Field;
use datafusion::common::{Result, exec_err};

/// Refuses more values or groups than lists can count.
pub(super) fn check_count(count: usize) -> Result<()> {
    if i32::try_from(count).is_err() { exec_err!("an aggregate would keep over 2 billion values") } else { Ok(()) }
}

/// The values, cut into lists of these lengths.
pub(super) fn lists(values: ArrayRef, lengths: impl IntoIterator<Item = usize>) -> Result<ArrayRef> {
    check_count(values.len())?;
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, OffsetBuffer::from_lengths(lengths), values, None)?))
}

/// A list for each value, which is empty unless that is chosen.
pub(super) fn singles(values: &ArrayRef, chosen: Option<NullBuffer>) -> Result<ArrayRef> {
    let chosen = chosen.unwrap_or_else(|| NullBuffer::new_valid(values.len()));
    lists(filter(values, &chosen.inner().clone().into())?, chosen.iter().map(usize::from))
}

/// Places in a list by which its rows come group by group, each in its old order; and the size of each group.
pub(super) fn by_group(owners: &[usize], groups: usize) -> Result<(UInt32Array, Vec<usize>)> {
    check_count(owners.len())?;
    let mut lengths = vec![0; groups];
    owners.iter().for_each(|owner| lengths[*owner] += 1);
    let mut next: Vec<usize> =
        lengths.iter().scan(0, |end, length| Some(std::mem::replace(end, *end + length))).collect();
    let mut places = vec![0; owners.len()];
    for (row, owner) in owners.iter().enumerate() {
        places[next[*owner]] = row as u32;
        next[*owner] += 1;
    }
    Ok((places.into(), lengths))
}

/// The values in a column of lists, and the group of each.
pub(super) fn unlist(states: &ArrayRef, groups: &[usize]) -> (ArrayRef, Vec<usize>) {
    let states = states.as_list::<i32>();
    let owners: Vec<usize> = states
        .offsets()
        .lengths()
        .zip(groups)
        .flat_map(|(length, group)| std::iter::repeat_n(*group, length))
        .collect();
    (states.values().slice(states.offsets()[0] as usize, owners.len()), owners)
}
