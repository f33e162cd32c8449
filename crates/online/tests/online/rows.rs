//! Random rows of every kind of input, and a group that has every aggregate of each.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal128Array, Float64Array, Int64Array, ListArray, StringArray, TimestampMicrosecondArray,
};
use arrow::datatypes::Int64Type;
use rand::Rng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use tidegate_core::settings::{Aggregate, Window};
use tidegate_core::{Duration, Type, Zone, conform};
use tidegate_online::{Revision, Shape};
use tidegate_temporal::{EventRows, Events, Group, Value};

#[derive(Clone, Debug)]
pub struct Row {
    pub entity: Option<&'static str>,
    pub key: i64,
    /// No two rows have the same.
    pub standing: u64,
    pub is_delete: bool,
    pub time: Option<i64>,
    pub known: Option<i64>,
    pub int: Option<i64>,
    pub float: Option<f64>,
    pub text: Option<String>,
}

impl Row {
    pub fn any(random: &mut ChaCha8Rng, keys: i64) -> Self {
        let (time, late) = (random.random_range(0..1000), *[0, 0, 0, 1, 30, 200, -5].choose(random).unwrap());
        let floats = [0.1, -0.0, 0.0, f64::NAN, 1e16, -1e16, random.random(), random.random::<f64>() * 1e-9];
        Self {
            entity: *[Some("hot"), Some("hot"), Some("hot"), Some("hot\0"), Some(""), None].choose(random).unwrap(),
            key: random.random_range(0..keys),
            standing: random.random(),
            is_delete: random.random_bool(0.1),
            time: random.random_bool(0.98).then_some(time),
            known: random.random_bool(0.98).then_some(time + late),
            int: random.random_bool(0.9).then(|| random.random_range(-150..150)),
            float: random.random_bool(0.9).then(|| *floats.choose(random).unwrap()),
            text: random.random_bool(0.9).then(|| ["", "a", "a\0", "a\0b", "é"].choose(random).unwrap().to_string()),
        }
    }
}

pub fn times(times: impl Iterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter(times).with_timezone("UTC"))
}

fn list() -> Type {
    Type::List(Type::Int.into())
}

pub fn events(rows: &[Row]) -> Events {
    let ints = || rows.iter().map(|row| row.int);
    let decimals = Decimal128Array::from_iter(ints().map(|int| int.map(i128::from))).with_precision_and_scale(9, 2);
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(ints().map(|int| int.map(|int| [Some(int), None])));
    Events {
        entity: vec![Arc::new(StringArray::from_iter(rows.iter().map(|row| row.entity)))],
        time: times(rows.iter().map(|row| row.time)),
        known_at: Some(times(rows.iter().map(|row| row.known))),
        key: vec![Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.key)))],
        inputs: vec![
            Arc::new(Int64Array::from_iter(ints())),
            Arc::new(Float64Array::from_iter(rows.iter().map(|row| row.float))),
            Arc::new(decimals.unwrap()),
            Arc::new(StringArray::from_iter(rows.iter().map(|row| row.text.as_deref()))),
            conform(&(Arc::new(lists) as ArrayRef), &list(), Zone::UTC).unwrap(),
        ],
    }
}

/// With a window of each of these lengths.
pub fn shape(lengths: &[i64], ttl: Option<i64>, max_lag: Option<i64>) -> Shape {
    use Aggregate::{Avg, Count, CountDistinct, Max, Min, Stddev, Sum};
    let mut values: Vec<Value> = (0..5).map(|input| Value { input: Some(input), window: None }).collect();
    for length in lengths.iter().copied().map(Duration) {
        values.push(Value { input: None, window: Some(Window { aggregate: Count, length }) });
        for (input, aggregates) in (0..4).zip([7, 7, 7, 4]) {
            let window = |aggregate| Value { input: Some(input), window: Some(Window { aggregate, length }) };
            values.extend([Count, CountDistinct, Min, Max, Sum, Avg, Stddev].into_iter().take(aggregates).map(window));
        }
    }
    let inputs = vec![Type::Int, Type::Float, Type::Decimal(9, 2), Type::Text, list()];
    let group = Group { ttl: ttl.map(Duration), max_lag: max_lag.map(Duration), inputs, values };
    Shape { group, entity: vec![Type::Text], key: vec![Type::Int] }
}

pub fn revisions(shape: &Shape, rows: &[Row]) -> Vec<Revision> {
    let events = EventRows::new(&events(rows)).unwrap();
    let revision = |(place, row): (usize, &Row)| {
        let event = shape.event(&events, place).filter(|_| !row.is_delete);
        Some(Revision::new(&row.key.to_be_bytes(), &row.standing.to_be_bytes(), row.known?, event))
    };
    rows.iter().enumerate().filter_map(revision).collect()
}
