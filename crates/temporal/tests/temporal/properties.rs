//! Seeded tables, crowded into few moments so that ties and edges are common.

use arrow::array::Array;
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;
use tidegate_core::settings::{Aggregate, Window};
use tidegate_core::{Duration, Type};
use tidegate_temporal::{Backdated, Group, Own, Value};

use crate::rules;
use crate::table::{Ask, Row, Table, inputs};

struct Case {
    random: ChaCha8Rng,
    entities: i64,
    moments: i64,
    /// Whether floats of very different sizes meet.
    wild: bool,
    upserted: bool,
    table: Table,
    group: Group,
    asks: Vec<Ask>,
    own: Own,
}

impl Case {
    fn new(seed: u64) -> Self {
        use Type::*;
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let shapes: [&[Type]; 10] = [
            &[Int],
            &[Text],
            &[Float],
            &[Date],
            &[Timestamp],
            &[Binary],
            &[Decimal(9, 1)],
            &[List(Int.into())],
            &[Text, Int],
            &[Int, Bool],
        ];
        let (keyed, moments) = (random.random_bool(0.75), *[6, 40, 400].choose(&mut random).unwrap());
        let table = Table {
            rows: Vec::new(),
            entity: shapes.choose(&mut random).unwrap().to_vec(),
            key: if keyed { shapes.choose(&mut random).unwrap().to_vec() } else { Vec::new() },
            has_known_at: random.random_bool(0.6),
        };
        let mut case = Self {
            entities: *[1, 3, 40].choose(&mut random).unwrap(),
            moments,
            wild: random.random_bool(0.3),
            upserted: keyed && random.random_bool(0.7),
            table,
            group: group(&mut random, moments),
            asks: Vec::new(),
            own: *[Own::Unrelated, Own::SameTime, Own::Key][..2 + usize::from(keyed)].choose(&mut random).unwrap(),
            random,
        };
        for _ in 0..case.random.random_range(0..150) {
            let row = case.row();
            case.table.rows.push(row);
        }
        for _ in 0..case.random.random_range(1..80) {
            let mut row = case.row();
            if case.random.random() {
                row = case.table.rows.choose(&mut case.random).copied().unwrap_or(row);
            }
            let key = case.random.random_bool(0.9).then_some(row.key);
            case.asks.push(Ask { entity: row.entity, time: row.time, key });
        }
        case
    }

    fn maybe(&mut self, count: i64) -> Option<i64> {
        self.random.random_bool(0.93).then(|| self.random.random_range(0..count) - count / 2)
    }

    fn row(&mut self) -> Row {
        let (time, next) = (self.maybe(self.moments), self.table.rows.len() as i64);
        let odd = [f64::NAN, -0.0, 0.0, 1e300, -1e300, 1e-300, 5e-324, 1e22, f64::INFINITY];
        let float = match self.random.random_bool(0.15) {
            true => odd[..if self.wild { odd.len() } else { 3 }].choose(&mut self.random).copied(),
            false => self.maybe(60).map(|n| (n * n * n) as f64 / 10.0),
        };
        let delay = if self.random.random() { Some(0) } else { self.maybe(self.moments).map(|n| n + self.moments / 4) };
        let mut row = Row {
            entity: self.maybe(self.entities),
            time,
            known: delay.map(|delay| time.unwrap_or(0) + delay),
            key: next * 37 % 211,
            precedence: self.random.random(),
            deleted: self.upserted && self.random.random_bool(0.1),
            number: self.maybe(12),
            float,
        };
        if let Some(earlier) = self.table.rows.choose(&mut self.random).filter(|_| self.upserted) {
            match self.random.random_range(0..6) {
                0 => row.key = earlier.key,
                1 => row = Row { key: earlier.key, entity: earlier.entity, time: earlier.time, ..row },
                2 => row = Row { known: row.known, precedence: row.precedence, ..*earlier },
                _ => {}
            }
        }
        row
    }

    fn join(&mut self) -> Vec<arrow::array::ArrayRef> {
        self.table.join(&self.group, &self.asks, self.own, &mut self.random)
    }
}

fn group(random: &mut impl Rng, moments: i64) -> Group {
    use Aggregate::*;
    let mut length = |share: f64, most: i64| random.random_bool(share).then(|| Duration(random.random_range(0..=most)));
    let mut group = Group { ttl: length(0.6, moments / 2), max_lag: length(0.25, 4), inputs: inputs(), values: vec![] };
    let longest = *[moments / 6, moments].choose(random).unwrap();
    while group.values.len() < 8 {
        let aggregate = *[Count, CountDistinct, Sum, Avg, Min, Max, Stddev].choose(random).unwrap();
        let window = Window { aggregate, length: Duration(random.random_range(0..=longest)) };
        let input = *[None, Some(0), Some(1), Some(1), Some(2), Some(3), Some(4), Some(5)].choose(random).unwrap();
        group.values.push(Value { input, window: random.random_bool(0.85).then_some(window) });
        if group.types().is_err() {
            group.values.pop();
        }
    }
    group
}

#[test]
fn a_join_gives_what_the_rules_say() {
    for seed in 0..500 {
        let mut case = Case::new(seed);
        let expected = rules::expected(&case.table, &case.group, &case.asks, case.own);
        for (value, (found, expected)) in case.join().iter().zip(&expected).enumerate() {
            assert_eq!(found, expected, "seed {seed}, {:?}", case.group.values[value]);
        }
    }
}

#[test]
fn rows_that_are_not_yet_known_change_nothing() {
    for seed in 1000..1150 {
        let mut case = Case::new(seed);
        let (before, now) = (case.join(), case.maybe(case.moments).unwrap_or(0));
        for _ in 0..50 {
            let (mut row, later) = (case.row(), Some(now + case.random.random_range(1..4)));
            *(if case.table.has_known_at { &mut row.known } else { &mut row.time }) = later;
            case.table.rows.push(row);
        }
        for (before, after) in before.iter().zip(case.join()) {
            for ask in (0..case.asks.len()).filter(|ask| case.asks[*ask].time <= Some(now)) {
                assert_eq!(&before.slice(ask, 1), &after.slice(ask, 1), "seed {seed}, ask {ask}");
            }
        }
    }
}

#[test]
fn backdated_revisions_are_counted_and_the_least_key_is_shown() {
    let mut outcomes = [0, 0];
    for seed in 2000..2200 {
        let mut case = Case::new(seed);
        case.table.has_known_at = false;
        let (events, revisions) = case.table.delivered(&mut case.random);
        let backdated = Backdated::new(&revisions).unwrap();
        events.iter().for_each(|events| backdated.add(events).unwrap());
        let keys = rules::backdated(&case.table);
        let least = keys.first().map(|key| case.table.events(&[Row { key: *key, ..Row::default() }]).key);
        let found = backdated.finish().map(|leak| (leak.keys, leak.example));
        assert_eq!(found, least.map(|least| (keys.len() as u64, least)), "seed {seed}");
        outcomes[usize::from(keys.is_empty())] += 1;
    }
    assert!(outcomes.iter().all(|count| *count > 20), "{outcomes:?}");
}
