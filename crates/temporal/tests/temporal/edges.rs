//! What random tables do not reach: refusals, extremes and one very hot entity.

use std::sync::Arc;

use arrow::array::*;
use arrow::datatypes::{Float64Type, Int64Type};
use tidegate_core::settings::{Aggregate, Window};
use tidegate_core::{Cancel, Column, Duration, Type};
use tidegate_temporal::{Asks, Backdated, Error, Events, Group, Join, Own, Revisions, Value};

use crate::table::column;

fn over(aggregate: Aggregate, length: i64) -> Value {
    Value { input: Some(0), window: Some(Window { aggregate, length: Duration(length) }) }
}

const LATEST: Value = Value { input: Some(0), window: None };

fn group(input: Type, values: &[Value]) -> Group {
    Group { ttl: None, max_lag: None, inputs: vec![input], values: values.to_vec() }
}

/// All of one entity.
fn asks(times: &[i64]) -> Asks {
    let entity = vec![column(&Type::Int, times.iter().map(|_| Some(1)))];
    Asks { entity, time: column(&Type::Timestamp, times.iter().copied().map(Some)), key: vec![] }
}

fn events(times: &[i64], input: ArrayRef) -> Events {
    let Asks { entity, time, key } = asks(times);
    Events { entity, time, known_at: None, key, inputs: vec![input] }
}

fn join(values: &[Value], events: &Events, asked: &[i64]) -> Result<Vec<ArrayRef>, Error> {
    let group = group(Type::of(events.inputs[0].data_type()).unwrap(), values);
    let join = Join::new(&group, &[asks(asked)], Own::Unrelated)?;
    join.add(events, None)?;
    Ok(join.finish(&Cancel::default())?.remove(0))
}

fn ints(array: &ArrayRef) -> Vec<Option<i64>> {
    array.as_primitive::<Int64Type>().iter().collect()
}

#[test]
fn each_aggregate_has_its_type_or_says_what_it_needs() {
    use Aggregate::*;
    let values = [Count, CountDistinct, Sum, Avg, Min, Stddev].map(|aggregate| over(aggregate, 1));
    let types = [Type::Int, Type::Int, Type::Decimal(38, 2), Type::Float, Type::Decimal(6, 2), Type::Float];
    assert_eq!(group(Type::Decimal(6, 2), &values).types().unwrap(), types);
    let error = group(Type::Text, &values).types().unwrap_err();
    assert!(matches!(error, Error::Unsuited { value: 2, .. }));
    assert_eq!(error.to_string(), "`sum` needs a number, not text");
    assert!(matches!(group(Type::List(Type::Int.into()), &values).types(), Err(Error::Unsuited { value: 1, .. })));
}

#[test]
fn a_sum_overflows_only_if_its_own_window_does() {
    let sum = [LATEST, over(Aggregate::Sum, 10)];
    let large = events(&[1, 2, 3], Arc::new(Int64Array::from(vec![i64::MAX, i64::MAX, -i64::MAX])));
    assert_eq!(ints(&join(&sum, &large, &[2, 4]).unwrap()[1]), [Some(i64::MAX); 2]);
    assert!(matches!(join(&sum, &large, &[3]), Err(Error::Overflow { value: 1, kind: Type::Int })));

    let nines = Decimal128Array::from(vec![10_i128.pow(38) - 1, 1]).with_precision_and_scale(38, 38).unwrap();
    let large = events(&[1, 2], Arc::new(nines.clone()));
    assert_eq!(join(&sum, &large, &[2]).unwrap()[1].as_primitive(), &nines.slice(0, 1));
    assert!(matches!(join(&sum, &large, &[3]), Err(Error::Overflow { value: 1, .. })));
}

#[test]
fn a_huge_float_leaves_no_trace_once_out_of_the_window() {
    let floats = events(&[1, 2, 3, 4], Arc::new(Float64Array::from(vec![f64::INFINITY, 1e300, 0.25, 0.5])));
    let found = join(&[over(Aggregate::Sum, 2)], &floats, &[3, 4, 5]).unwrap();
    assert_eq!(found[0].as_primitive::<Float64Type>().values(), &[f64::INFINITY, 1e300, 0.75]);
}

#[test]
fn the_ends_of_time_do_not_overflow() {
    let times = [i64::MIN + 1, 0, i64::MAX];
    let events = events(&times, column(&Type::Int, [1, 2, 3].map(Some)));
    let found = join(&[LATEST, over(Aggregate::Sum, i64::MAX)], &events, &times).unwrap();
    assert_eq!((ints(&found[0]), ints(&found[1])), ([1, 2, 3].map(Some).to_vec(), [0, 1, 2].map(Some).to_vec()));
    assert_eq!(ints(&join(&[LATEST], &events_at(i64::MIN + 1), &[i64::MAX]).unwrap()[0]), [Some(7)]);
}

fn events_at(time: i64) -> Events {
    events(&[time], column(&Type::Int, [Some(7)]))
}

#[test]
fn nested_values_pass_through_ties_and_revisions() {
    let map = Type::Map(Type::Text.into(), Type::Int.into());
    for kind in [Type::Struct(vec![Column::new("inner", map.clone())]), map] {
        let mut tied = events(&[1, 1], new_null_array(&kind.arrow(), 2));
        assert_eq!(&join(&[LATEST], &tied, &[0, 1]).unwrap()[0], &tied.inputs[0]);
        tied.key = vec![column(&Type::Int, [Some(1); 2])];
        let no = BooleanArray::from(vec![false; 2]);
        let revisions = Revisions { events: tied, precedence: vec![1, 2], deleted: no };
        assert!(Backdated::new(&[revisions]).unwrap().finish().is_none());
    }
}

/// Work that grew with events times asks would take hours here.
#[test]
fn one_hot_entity_with_long_windows_and_late_rows() {
    use Aggregate::*;
    let (count, length, delay) = (60_000, 30_000, 100);
    let times: Vec<i64> = (0..count).map(|n| n * 7919 % count).collect();
    let mut events = events(&times, column(&Type::Int, times.iter().copied().map(Some)));
    events.known_at = Some(column(&Type::Timestamp, times.iter().map(|time| Some(time + delay))));
    let values = [LATEST, over(CountDistinct, length), over(Min, length), over(Sum, length), over(Stddev, length)];
    let found = join(&values, &events, &times).unwrap();
    let exact: Vec<_> = found[..4].iter().map(ints).collect();
    for (ask, t) in times.iter().enumerate().filter(|(_, t)| **t > delay) {
        let (first, last) = ((t - length).max(0), t - delay);
        let rows = last - first + 1;
        let values: Vec<_> = exact.iter().map(|value| value[ask].unwrap()).collect();
        assert_eq!(values, [last, rows, first, (first + last) * rows / 2]);
        let deviation = ((rows * (rows + 1)) as f64 / 12.0).sqrt();
        assert!((found[4].as_primitive::<Float64Type>().value(ask) - deviation).abs() < 1e-9);
    }
}

#[test]
fn a_batch_of_the_wrong_shape_is_refused() {
    let (good, text) = (events_at(1), column(&Type::Text, [Some(1)]));
    let bad = [
        Events { entity: vec![text.clone()], ..good.clone() },
        Events { time: text, ..good.clone() },
        Events { known_at: Some(asks(&[1, 2]).time), ..good },
    ];
    for events in bad {
        assert!(matches!(join(&[LATEST], &events, &[1]), Err(Error::Malformed(_))));
    }
}

#[test]
fn an_empty_spine_gives_nothing_and_an_interrupt_stops_the_work() {
    let start = || Join::new(&group(Type::Int, &[LATEST, over(Aggregate::Max, 1)]), &[], Own::Key).unwrap();
    let (join, cancel) = (start(), Cancel::default());
    join.add(&events_at(1), None).unwrap();
    assert!(join.finish(&cancel).unwrap().is_empty());
    cancel.interrupt();
    assert!(matches!(start().finish(&cancel), Err(Error::Cancelled(_))));
}
