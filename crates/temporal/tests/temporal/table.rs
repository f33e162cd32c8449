//! Tables written as plain rows, and their way into and out of a join.

use std::env::temp_dir;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::{cast, concat};
use arrow::datatypes::{DataType, Int64Type};
use rand::prelude::*;
use rayon::prelude::*;
use tidegate_core::{Cancel, Memory, Size, Type};
use tidegate_overflow::Held;
use tidegate_temporal::{Asks, Events, Group, History, Joining, Own, Revisions};

/// One delivered row. Its `number` is the input of every type but float.
#[derive(Clone, Copy, Debug, Default)]
pub struct Row {
    pub entity: Option<i64>,
    pub time: Option<i64>,
    pub known: Option<i64>,
    pub key: i64,
    pub precedence: u64,
    pub deleted: bool,
    pub number: Option<i64>,
    pub float: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Ask {
    pub entity: Option<i64>,
    pub time: Option<i64>,
    pub key: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub rows: Vec<Row>,
    pub entity: Vec<Type>,
    pub key: Vec<Type>,
    pub has_known_at: bool,
}

pub fn inputs() -> Vec<Type> {
    vec![Type::Int, Type::Float, Type::Decimal(12, 2), Type::Text, Type::Date, Type::List(Type::Int.into())]
}

/// Numbers as a column of any type, in the same order. A decimal's number is its hundredths.
pub fn column(kind: &Type, numbers: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    let numbers = numbers.into_iter();
    let plain: ArrayRef = match kind {
        Type::Text | Type::Binary => {
            Arc::new(StringArray::from_iter(numbers.map(|n| n.map(|n| format!("n{:07}", n + 1_000_000)))))
        }
        Type::Decimal(..) => {
            Arc::new(Decimal128Array::from_iter(numbers.map(|n| n.map(i128::from))).with_data_type(kind.arrow()))
        }
        Type::List(_) => {
            Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(numbers.map(|n| n.map(|n| [Some(n), None]))))
        }
        Type::Date => cast(&Int64Array::from_iter(numbers), &DataType::Int32).unwrap(),
        _ => Arc::new(Int64Array::from_iter(numbers)),
    };
    cast(&plain, &kind.arrow()).unwrap()
}

/// With two columns, neither tells the numbers apart alone, and a missing number lacks only the second.
fn columns(kinds: &[Type], numbers: impl Iterator<Item = Option<i64>> + Clone) -> Vec<ArrayRef> {
    match kinds {
        [high, low] => vec![
            column(high, numbers.clone().map(|n| Some(n.unwrap_or(0).div_euclid(2)))),
            column(low, numbers.map(|n| n.map(|n| n.rem_euclid(2)))),
        ],
        _ => kinds.iter().map(|kind| column(kind, numbers.clone())).collect(),
    }
}

fn batches<'a, T>(mut rows: &'a [T], random: &mut impl Rng) -> Vec<&'a [T]> {
    let (mut batches, most) = (Vec::new(), rows.len());
    while !rows.is_empty() {
        batches.push(rows.split_off(..random.random_range(0..=most).min(rows.len())).unwrap());
    }
    batches
}

impl Table {
    pub fn events(&self, rows: &[Row]) -> Events {
        let input = |kind: &Type| match kind {
            Type::Float => Arc::new(Float64Array::from_iter(rows.iter().map(|row| row.float))),
            _ => column(kind, rows.iter().map(|row| row.number)),
        };
        Events {
            entity: columns(&self.entity, rows.iter().map(|row| row.entity)),
            time: column(&Type::Timestamp, rows.iter().map(|row| row.time)),
            known_at: self.has_known_at.then(|| column(&Type::Timestamp, rows.iter().map(|row| row.known))),
            key: columns(&self.key, rows.iter().map(|row| Some(row.key))),
            inputs: inputs().iter().map(input).collect(),
        }
    }

    /// The current rows and the revisions, shuffled and cut at random.
    pub fn delivered(&self, random: &mut impl Rng) -> (Vec<Events>, Vec<Revisions>) {
        let wins = |row: &Row| self.rows.iter().all(|other| other.key != row.key || other.precedence <= row.precedence);
        let mut rows = self.rows.clone();
        rows.shuffle(random);
        let (current, past): (Vec<Row>, Vec<Row>) = rows.into_iter().partition(|row| wins(row) && !row.deleted);
        let revisions = |rows: &[Row]| Revisions {
            events: self.events(rows),
            precedence: rows.iter().map(|row| row.precedence).collect(),
            deleted: rows.iter().map(|row| Some(row.deleted)).collect(),
        };
        let events = batches(&current, random).into_iter().map(|rows| self.events(rows)).collect();
        (events, batches(&past, random).into_iter().map(revisions).collect())
    }

    /// Each value, for all of the asks.
    pub fn join(&self, group: &Group, asks: &[Ask], own: Own, random: &mut impl Rng) -> Vec<ArrayRef> {
        let batch = |asks: &[Ask]| Asks {
            entity: columns(&self.entity, asks.iter().map(|ask| ask.entity)),
            time: column(&Type::Timestamp, asks.iter().map(|ask| ask.time)),
            key: columns(if own == Own::Key { &self.key } else { &[] }, asks.iter().map(|ask| ask.key)),
        };
        let asks: Vec<Asks> = batches(asks, random).into_iter().map(batch).collect();
        let (events, revisions) = self.delivered(random);
        let history = History::new(&revisions).unwrap();
        events.par_iter().for_each(|events| history.add(events).unwrap());
        let past = revisions.iter().zip(history.stands_to()).map(|(past, until)| past.events.to_batch(Some(until)));
        let events = events.iter().map(|events| events.to_batch(None)).chain(past);
        let events: Vec<Held> = events.map(|batch| batch.unwrap().into()).collect();
        let asks = asks.iter().filter(|asks| !asks.time.is_empty()).map(|asks| asks.to_batch().unwrap().into());
        // The least of these has room for only a few asks, so it cuts by entity and then by time.
        let limit = *[2_000, 20_000].get(random.random_range(0..10)).unwrap_or(&(1 << 30));
        let (joining, memory) = (Joining { group: group.clone(), own }, Memory::new(Some(Size(limit)), temp_dir()));
        let found = joining.join(asks.collect(), &events, &memory, &Cancel::default()).unwrap();
        let mut found: Vec<_> = found.iter().map(|batch| Joining::values(&batch.read().unwrap())).collect();
        found.push(group.types().unwrap().iter().map(|kind| new_empty_array(&kind.arrow())).collect());
        let whole = |value: usize| concat(&found.iter().map(|batch| batch[value].as_ref()).collect::<Vec<_>>());
        (0..group.values.len()).map(|value| whole(value).unwrap()).collect()
    }
}
