//! What comes out is the same with little room as with much.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use tidegate_core::{Cancel, Memory, Size};
use tidegate_overflow::{Entries, Error, Held, Holder, Sorter, demand, sort};

const ROWS: i64 = 30_011;

fn memory(megabytes: usize) -> Memory {
    Memory::new(Some(Size(megabytes * 1_000_000)), std::env::temp_dir())
}

fn rows(numbers: impl Iterator<Item = i64> + Clone) -> RecordBatch {
    let names = StringArray::from_iter(numbers.clone().map(|number| (number % 7 > 0).then(|| format!("row {number}"))));
    let columns: [(_, ArrayRef, _); 2] =
        [("n", Arc::new(Int64Array::from_iter_values(numbers)), true), ("name", Arc::new(names), true)];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

/// Each number below [`ROWS`], which is a prime, once.
fn mixed() -> Vec<i64> {
    (0..ROWS).map(|number| number * 7919 % ROWS).collect()
}

#[test]
fn rows_are_sorted_into_the_same_batches_from_memory_and_from_disk() {
    for (memory, spills) in [(memory(1), true), (memory(1000), false)] {
        let holder = Holder::new(&memory);
        let hold = |some: &[i64]| holder.hold(rows(some.iter().copied())).unwrap();
        let held: Vec<Held> = mixed().chunks(999).chain([&[][..]]).map(hold).collect();
        assert_eq!(held.iter().any(Held::is_on_disk), spills);
        assert_eq!(held[30].only(&["name"]).unwrap(), held[30].read().unwrap().project(&[1]).unwrap());
        let keys = |batch: &RecordBatch| {
            Ok::<_, Error>(batch["n"].as_primitive::<Int64Type>().values().iter().map(|n| *n as u128).collect())
        };
        let sorted = sort(held, keys, std::iter::repeat(4000), (&memory, &Cancel::default())).unwrap();
        let expected = (0..ROWS).step_by(4000).map(|start| rows(start..ROWS.min(start + 4000)));
        assert!(sorted.into_iter().map(|batch| batch.read().unwrap()).eq(expected));
        assert!(memory.nothing().try_grow(memory.allowance()), "all room is given back");
    }
}

#[test]
fn more_batches_than_one_file_has_parts_for_all_come_back() {
    let (memory, batch) = (memory(1), |number: i64| rows(number..number + number % 50));
    let holder = Holder::new(&memory);
    let held: Vec<Held> = (0..3000).map(|number| holder.hold(batch(number)).unwrap()).collect();
    assert!(held.iter().filter(|batch| batch.is_on_disk()).count() > 2000);
    assert!(held.iter().map(|batch| batch.read().unwrap()).eq((0..3000).map(batch)));
    drop(held);
    assert!(!holder.hold(batch(49)).unwrap().is_on_disk(), "room that is given back is used again");
}

#[test]
fn a_lookup_has_the_least_values_from_memory_and_from_disk() {
    let hash = |number: i64| (number as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    for memory in [memory(1), memory(1000)] {
        let entries = Entries::new(&Holder::sole(&memory), ROWS as usize);
        let add = |some: &[i64]| entries.add(some.iter().map(|number| (hash(number / 2), *number as u64))).unwrap();
        mixed().chunks(500).for_each(add);
        let (lookup, mut found) = (entries.finish().unwrap(), vec![None; ROWS as usize]);
        lookup.find(&Vec::from_iter((0..ROWS).map(hash)), |at, least| found[at] = Some(least as i64)).unwrap();
        assert!(found.into_iter().eq((0..ROWS).map(|half| Some(2 * half).filter(|least| *least < ROWS))));
    }
}

#[test]
fn records_are_sorted_alike_from_memory_and_from_disk() {
    let record = |number: &i64| (Box::<[u8]>::from((number / 3).to_string().as_bytes()), *number);
    let mut expected = Vec::from_iter(mixed().iter().map(record));
    expected.sort();
    for (memory, spills) in [(memory(1), true), (memory(1000), false)] {
        let sorter = Sorter::new(&memory);
        mixed().chunks(500).for_each(|some| sorter.add(some.iter().map(record).collect()).unwrap());
        assert_eq!(sorter.has_spilled(), spills);
        assert_eq!(sorter.finish().collect::<Result<Vec<_>, _>>().unwrap(), expected);
    }
}

#[test]
fn what_cannot_be_cut_names_the_memory_that_would_do() {
    let refusal = demand(&memory(100), "the rows", 60_000_000).unwrap_err().to_string();
    assert_eq!(refusal, "the rows must be held whole, which takes a `memory` of 120MB or more; it is 100MB");
    assert!(demand(&memory(120), "the rows", 60_000_000).is_ok());
}
