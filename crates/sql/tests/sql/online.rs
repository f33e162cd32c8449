//! Online equals offline after any history of pushes, files, runs, restarts and lost stores.
//!
//! The offline side is a copy of the project that runs at once, and so has the pushed rows in its tables.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray};
use rand::Rng;
use rand::seq::IndexedRandom;
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tidegate_core::{Column, Duration, Instant, Type, Zone, schema_of};
use tidegate_run::online::{Ask, Cell, Features, verify};

use crate::for_seeds;
use crate::pushes::open;
use crate::redis::Redis;
use crate::site::Site;

const MINUTE: i64 = 60_000_000;
const CARDS: [&str; 3] = ["a", "b", "c"];
const COLUMNS: [&str; 7] = ["id", "seq", "card", "ts", "seen", "amount", "gone"];
const VALUES: &str =
    "last: amount, n: count(*) over 30m, total: sum(amount) over 2h, kinds: count(distinct amount) over 2h,
    large: count(*) filter (where amount > 2) over 1h, spread: stddev(amount) over 2h, least: min(amount) over 30m";
/// Straight from the source, through two row-wise steps, from a step that is not row-wise, and from plain files.
const GROUPS: [(&str, &str); 4] = [("direct", "orders"), ("stepped", "doubled"), ("ranked", "top"), ("plain", "log")];

struct World {
    site: Site,
    redis: Option<Redis>,
    features: Features,
    /// All that has been delivered or pushed.
    rows: Vec<Vec<Value>>,
}

fn define(site: &Site, random: &mut ChaCha8Rng, (group, table): (&str, &str)) {
    let settings = [(0.5, "known_at: seen"), (0.0, "known_at: ts"), (0.5, "ttl: 40m"), (0.3, "max_lag: 25m")];
    let chosen = settings.map(|(share, setting)| random.random_bool(share).then_some(setting));
    let settings =
        Vec::from_iter([chosen[0].or(Some(settings[1].1)), chosen[2], chosen[3]].into_iter().flatten()).join(", ");
    let values = if random.random_bool(0.25) { "last: amount" } else { VALUES };
    site.write(
        &format!("assets/{group}.yaml"),
        format!("features: {{from: {table}, entity: card, time: ts, {settings}, values: {{{values}}}}}"),
    );
}

fn any_row(random: &mut ChaCha8Rng, around: Instant) -> Vec<Value> {
    let time = around + Duration(random.random_range(-12..6) * 5 * MINUTE);
    let seen = time + Duration([0, 0, 5, 45].choose(random).unwrap() * MINUTE);
    let (card, amount) = (
        random.random_bool(0.95).then(|| CARDS.choose(random)),
        [json!(0.1), json!(1.5), json!(3.0), json!(-4.5), json!(null)],
    );
    let (id, seq, gone) = (random.random_range(0..12), random.random_range(0..3), random.random_bool(0.15));
    vec![
        json!(id),
        json!(seq),
        json!(card),
        json!(time.to_string()),
        json!(seen.to_string()),
        amount.choose(random).unwrap().clone(),
        json!(gone),
    ]
}

fn deliver(site: &Site, name: &str, rows: &[Vec<Value>]) {
    let line = |row: &Vec<Value>| {
        Value::Object(COLUMNS.map(String::from).into_iter().zip(row.iter().cloned()).collect()).to_string() + "\n"
    };
    site.write(&format!("data/{name}.jsonl"), rows.iter().map(line).collect::<String>());
}

impl World {
    fn new(seed: u64, random: &mut ChaCha8Rng) -> Self {
        let (mut site, redis) = (Site::new(Zone::UTC), (seed % 2 == 1).then(Redis::new));
        site.keeps_up = true;
        redis.iter().for_each(|redis| site.settings(&redis.setting()));
        let source =
            "source: {files: data/*.jsonl}\ndrift: off\ncolumns: {amount: {type: float}, card: {type: text}}\n";
        let order = ["", "order_by: seq,", "order_by: seq,", "order_by: seq, keep: first,", "keep: first,"]
            .choose(random)
            .unwrap();
        let partition = if random.random_bool(0.3) { "partition: {by: ts, every: hour}" } else { "" };
        let rules = format!(
            "key: id\nupsert: {{{order} delete_when: gone}}\ndrop: {{refund: amount < 0 and seq = 1}}\n{partition}"
        );
        site.write("assets/orders.yaml", source.to_owned() + &rules);
        site.write("assets/log.yaml", source);
        let step = |header: &str, query: &str| format!("/*---\ndrift: off\n{header}\n---*/\n{query}");
        site.write(
            "assets/kept.sql",
            step("drop: {odd: id = 7}", "select o.* from orders o where amount is distinct from 1.5"),
        );
        let doubled = "with t as (select id, card, ts, seen, amount * 2 as amount from kept) select * from t";
        site.write("assets/doubled.sql", step(["", "key: id"].choose(random).unwrap(), doubled));
        site.write("assets/top.sql", step("key: id", "select * from orders order by id limit 8"));
        GROUPS.into_iter().for_each(|group| define(&site, random, group));
        let rows: Vec<_> = (0..10).map(|_| any_row(random, site.as_of)).collect();
        deliver(&site, "m", &rows);
        site.run();
        Self { features: open(&site), site, redis, rows }
    }

    fn some_rows(&mut self, random: &mut ChaCha8Rng) -> Vec<Vec<Value>> {
        let mut rows: Vec<_> = (0..random.random_range(1..5)).map(|_| any_row(random, self.site.as_of)).collect();
        rows.extend(self.rows.iter().rev().take(random.random_range(0..3)).cloned());
        self.rows.extend(rows.clone());
        rows
    }

    fn push(&mut self, random: &mut ChaCha8Rng) {
        let rows = self.some_rows(random);
        let column =
            |(place, name): (usize, &&str)| (name.to_string(), rows.iter().map(|row| row[place].clone()).collect());
        self.features.push("orders", &COLUMNS.iter().enumerate().map(column).collect()).unwrap();
    }

    fn step(&mut self, random: &mut ChaCha8Rng) {
        match random.random_range(0..12) {
            0..5 => self.push(random),
            5..9 => {
                if random.random_bool(0.7) {
                    let rows = self.some_rows(random);
                    deliver(&self.site, ["a", "m", "n", "x", "z"].choose(random).unwrap(), &rows);
                }
                self.site.as_of = self.site.as_of + Duration([0, 10, 10, 35, -20].choose(random).unwrap() * MINUTE);
                self.site.run();
                assert!(self.site.files(".tidegate/default/pushes").iter().all(|name| self.site.read(name).is_empty()));
            }
            9 => {
                match &self.redis {
                    Some(redis) => drop(redis.ask(&["flushall"])),
                    None => std::fs::remove_dir_all(self.site.path(".tidegate/default/online")).unwrap(),
                }
                assert!(!self.features.is_current());
                self.features = open(&self.site);
            }
            10 => {
                self.site.compact().unwrap();
                self.site.wait(Duration::days(1));
                self.site.collect(Duration::days(random.random_range(0..2) * 100)).unwrap();
                self.features = open(&self.site);
            }
            _ => {
                let group = *GROUPS.choose(random).unwrap();
                define(&self.site, random, group);
                self.site.run();
                self.features = open(&self.site);
            }
        }
    }

    fn compare(&self) {
        let asked: Vec<_> = CARDS
            .iter()
            .flat_map(|card| (-12..24_i64).map(move |step| (*card, step * 5 * MINUTE + step.abs() % 2)))
            .collect();
        let asked: Vec<_> = asked.into_iter().map(|(card, later)| (card, self.site.as_of + Duration(later))).collect();
        let columns = [Column::new("card", Type::Text), Column::new("at", Type::Timestamp)];
        let arrays: Vec<ArrayRef> = vec![
            Arc::new(StringArray::from_iter_values(asked.iter().map(|ask| ask.0))),
            Arc::new(TimestampMicrosecondArray::from_iter_values(asked.iter().map(|ask| ask.1.0)).with_timezone("UTC")),
        ];
        let spine = [RecordBatch::try_new(schema_of(&columns), arrays).unwrap()];
        let asks: Vec<_> = asked
            .iter()
            .map(|(card, at)| Ask { at: Some(*at), may_be_late: true, ..Ask::of(vec![Cell::Text(card.to_string())]) })
            .collect();
        let ahead = self.site.copy(|name| !name.contains("/online/") && !name.ends_with("online.lock"));
        ahead.settings("");
        ahead.run();
        for (name, table) in GROUPS {
            // No pushed row reaches `top` before a run.
            let site = if table == "top" { &self.site } else { &ahead };
            let join = |runner: &tidegate_run::Runner| {
                runner.join_features(
                    &[name.to_owned()],
                    "at",
                    &columns,
                    spine.iter().cloned().map(Into::into).collect(),
                    "asks",
                )
            };
            let (offline, group) = (
                site.runner(&site.store(), join).unwrap().1.next().unwrap().unwrap(),
                self.features.group(name).unwrap(),
            );
            for (place, value) in group.values.iter().enumerate() {
                let online: Vec<_> =
                    group.look_up(&[place], &asks).unwrap().into_iter().map(|answer| answer.value).collect();
                assert_eq!(online, Cell::all(&offline[value.name.as_str()]).unwrap(), "{name}:{}", value.name);
            }
        }
    }
}

#[test]
fn online_equals_offline_through_pushes_files_runs_and_restarts() {
    for_seeds(4, |seed, random| {
        let mut world = World::new(seed, random);
        for _ in 0..4 {
            (0..4).for_each(|_| world.step(random));
            world.compare();
        }
        world.site.run();
        world.features = open(&world.site);
        world.push(random);
        for verified in world.site.runner(&world.site.store(), |runner| verify(runner, &[], 100)).unwrap() {
            assert_eq!((verified.differing, &verified.skipped), (0, &None), "{verified:?}");
        }
    });
}
