//! An upserted source against a brute-force model, after every load.

use std::collections::{BTreeMap, BTreeSet};

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use tidegate_core::{Duration, Zone};

use crate::for_seeds;
use crate::site::Site;

#[derive(Clone, Copy, Debug)]
struct Row {
    id: u32,
    region: &'static str,
    seq: u32,
    halves: u32,
    is_delete: bool,
}

#[derive(Clone, Copy, Debug)]
struct Rule {
    key: &'static str,
    is_ordered: bool,
    keeps_first: bool,
    deletes: bool,
    drops: bool,
}

/// A file under its present name, and all that it has held.
struct Delivery {
    name: String,
    arrived_as: String,
    contents: Vec<Vec<Row>>,
    is_present: bool,
}

impl Row {
    fn any(random: &mut ChaCha8Rng, may_widen: bool) -> Self {
        Self {
            id: random.random_range(0..6),
            region: ["north", "süd"].choose(random).unwrap(),
            seq: random.random_range(0..3),
            halves: random.random_range(0..3) * 2 + u32::from(may_widen && random.random_bool(0.3)),
            is_delete: random.random_bool(0.2),
        }
    }

    fn line(&self) -> String {
        format!("{},{},{},{},{}", self.id, self.region, self.seq, self.halves, self.is_delete)
    }
}

impl Rule {
    fn any(random: &mut ChaCha8Rng) -> Self {
        let [is_ordered, keeps_first, deletes, drops] = random.random();
        Self { key: ["id", "region", "[region, id]"].choose(random).unwrap(), is_ordered, keeps_first, deletes, drops }
    }

    fn yaml(self) -> String {
        let only = |wanted: bool, text: &'static str| if wanted { text } else { "" };
        format!(
            "source: {{ files: data/*.csv, gone: keep }}\ndrift: off\nkey: {}\nupsert: {{ {}{}keep: {} }}\n{}",
            self.key,
            only(self.is_ordered, "order_by: seq, "),
            only(self.deletes, "delete_when: is_delete, "),
            if self.keeps_first { "first" } else { "last" },
            only(self.drops, "drop: { free: amount = 0 }"),
        )
    }

    /// The table, and its history.
    fn apply(self, deliveries: &[Delivery]) -> (Vec<String>, Vec<String>) {
        let mut deliveries: Vec<&Delivery> = deliveries.iter().collect();
        deliveries.sort_by_key(|delivery| &delivery.arrived_as);
        let mut rows: Vec<Row> = deliveries.iter().flat_map(|delivery| delivery.contents.concat()).collect();
        rows.retain(|row| !self.drops || row.halves > 0);
        rows.sort_by_key(|row| self.is_ordered.then_some(row.seq));
        if self.keeps_first {
            rows.reverse();
        }
        let key =
            |row: &Row| (self.key.contains("id").then_some(row.id), self.key.contains("region").then_some(row.region));
        let winners: BTreeMap<_, &Row> = rows.iter().map(|row| (key(row), row)).collect();
        let table = winners.into_values().filter(|row| !(self.deletes && row.is_delete));
        let sorted = |lines: BTreeSet<String>| Vec::from_iter(lines);
        (sorted(table.map(Row::line).collect()), sorted(rows.iter().map(Row::line).collect()))
    }
}

/// Blank lines make each file's bytes its own, so that a replay is never taken for a rename.
fn csv(rows: &[Row], blank_lines: usize) -> String {
    let line = |row: &Row| {
        format!("{},{},{},{},{}\n", row.id, row.region, row.seq, f64::from(row.halves) / 2.0, row.is_delete)
    };
    format!("id,region,seq,amount,is_delete\n{}{}", String::from_iter(rows.iter().map(line)), "\n".repeat(blank_lines))
}

#[test]
fn every_load_leaves_the_winners_of_all_that_was_ever_delivered() {
    for_seeds(12, |_, random| {
        let (site, mut rule, mut deliveries) = (Site::new(Zone::UTC), Rule::any(random), Vec::<Delivery>::new());
        let mut names: Vec<String> = (10..40).map(|number| format!("data/{number}.csv")).collect();
        names.shuffle(random);
        for step in 0..14 {
            let rows: Vec<Row> = (0..random.random_range(1..8)).map(|_| Row::any(random, step > 6)).collect();
            let present: Vec<usize> = (0..deliveries.len()).filter(|place| deliveries[*place].is_present).collect();
            match (random.random_range(0..10), present.choose(random).map(|place| &mut deliveries[*place])) {
                (0 | 1, Some(corrected)) => {
                    site.write(&corrected.name, csv(&rows, step));
                    corrected.contents.push(rows);
                }
                (2, Some(renamed)) => {
                    let old = std::mem::replace(&mut renamed.name, names.pop().unwrap());
                    site.rename(&old, &renamed.name);
                }
                (3, Some(archived)) => {
                    site.remove(&archived.name);
                    archived.is_present = false;
                }
                (4, Some(_)) => rule = Rule { deletes: random.random(), drops: random.random(), ..rule },
                (5, Some(_)) => {
                    site.compact().unwrap();
                    site.collect(Duration(0)).unwrap();
                }
                (choice, earlier) => {
                    let rows = earlier.filter(|_| choice == 6).map_or(rows, |replayed| replayed.contents[0].clone());
                    let name = names.pop().unwrap();
                    site.write(&name, csv(&rows, step));
                    deliveries.push(Delivery {
                        arrived_as: name.clone(),
                        name,
                        contents: vec![rows],
                        is_present: true,
                    });
                }
            }
            site.write("assets/orders.yaml", rule.yaml());
            site.run();
            let read =
                |table| site.query(&format!("select id, region, seq, cast(amount * 2 as int), is_delete from {table}"));
            assert_eq!((read("orders"), read("history.orders")), rule.apply(&deliveries), "step {step}, {rule:?}");
        }
        site.verify();
    });
}

#[test]
fn a_change_to_a_few_row_groups_of_a_large_table_matches_a_fresh_load() {
    let file = |ids: &mut dyn Iterator<Item = u32>, seq: u32| {
        let lines = ids.map(|id| format!("{id},{seq},{},{}\n", id % 7 + seq, seq > 1 && id % 3 == 0));
        format!("id,seq,value,gone\n{}", String::from_iter(lines))
    };
    let source = "source: { files: data/*.csv }\ndrift: off\nkey: id\nupsert: { order_by: seq, delete_when: gone }";
    let site = Site::with(&[("assets/large.yaml", source)]);
    let loads = [
        file(&mut (0..140_000), 0),
        file(&mut (135_000..145_000).step_by(9), 1),
        file(&mut (0..150_000).step_by(997), 2),
    ];
    for (number, load) in loads.iter().enumerate() {
        site.write(&format!("data/{number}.csv"), load);
        site.run();
    }
    let fresh = site.afresh();
    fresh.run();
    assert_eq!(site.fingerprints(), fresh.fingerprints());
    site.verify();
}
