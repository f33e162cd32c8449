//! Incremental equals from-scratch: any history of arrivals, edits and runs ends as one run on an empty store does.

use std::collections::BTreeMap;

use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand_chacha::ChaCha8Rng;
use tidegate_core::{Duration, Instant, Zone};
use tidegate_run::WhichCode;
use tidegate_store::{Outcome, RunStatus, Status};

use crate::for_seeds;
use crate::site::{Site, daily, passed};

const SOURCES: [&str; 3] = ["plain", "events", "orders"];
const DAILY: [&str; 3] = ["by_day", "look_back", "joined"];
const SLICE: &str = "ts >= $start and ts < $end";

/// Each asset's file, and the texts that an edit chooses among. No edit changes `keep`, because of identical rows
/// the store holds only the one that won.
fn variants(keep: &str) -> Vec<(&'static str, Vec<String>)> {
    let source = |name: &str, settings: &[&str]| {
        let gone = if name == "orders" { "keep" } else { "drop" };
        let extras = ["", "drop: { small: amount < $least }", "checks: [amount >= 0]", "columns: { shop: { max: 9 } }"];
        let text = |setting, extra| {
            format!("source: {{ files: {name}/*.csv, gone: {gone} }}\ndrift: off\n{setting}\n{extra}\n")
        };
        settings.iter().flat_map(|setting| extras.map(|extra| text(setting, extra))).collect()
    };
    let upsert = |key: &str, rule: &str| format!("key: {key}\nupsert: {{ {rule} keep: {keep} }}");
    let whole = |queries: &[&str]| queries.iter().map(|query| format!("/*---\ndrift: off\n---*/\n{query}")).collect();
    let look_back = |from: &str| {
        let totals = "select cast($start as date) as day, count(*) as n, sum(amount) as total";
        daily("day", "", &format!("{totals} from events where ts >= {from} and ts < $end"))
    };
    let features = |window: &str| {
        format!(
            "features:\n  from: orders\n  entity: shop\n  time: ts\n  known_at: ts\n  values:\n    last_amount: amount\n    spent: sum(amount) over {window}\n"
        )
    };
    let training =
        |more| format!("training_set: {{ from: plain, time: ts, features: [activity]{more} }}\ndrift: off\n");
    vec![
        ("plain.yaml", source("plain", &[""])),
        (
            "events.yaml",
            source("events", &["partition: { by: ts, every: day }", "partition: { by: ts, every: week }", ""]),
        ),
        (
            "orders.yaml",
            source(
                "orders",
                &[
                    &upsert("id", "order_by: seq,"),
                    &upsert("id", "order_by: seq, delete_when: shop = 0,"),
                    &upsert("id", "order_by: [ts, seq],"),
                    &upsert("[id, shop]", ""),
                ],
            ),
        ),
        (
            "by_day.sql",
            vec![
                daily(
                    "day",
                    "",
                    &format!(
                        "select cast(ts as date) as day, sum(amount) * $rate as total from orders where {SLICE} group by 1"
                    ),
                ),
                daily(
                    "day",
                    "drop: { few: n < 2 }",
                    &format!(
                        "select cast(ts as date) as day, count(*) as n, avg(amount) as total from orders where {SLICE} group by 1"
                    ),
                ),
                daily(
                    "day",
                    "checks: [total >= 0]",
                    &format!("select cast(ts as date) as day, shop, amount as total from history.orders where {SLICE}"),
                ),
            ],
        ),
        (
            "look_back.sql",
            ["$start - interval '2 days'", "$start - interval '5 hours'", "timestamp '2026-03-02'"]
                .map(look_back)
                .into(),
        ),
        (
            "joined.sql",
            vec![
                daily(
                    "ts",
                    "",
                    "select e.ts, e.id, o.amount from events e left join orders o on e.id = o.id where e.ts >= $start and e.ts < $end",
                ),
                daily(
                    "ts",
                    "",
                    &format!(
                        "select ts, id, amount - (select avg(amount) from plain) as amount from events where {SLICE}"
                    ),
                ),
                daily(
                    "ts",
                    "",
                    &format!(
                        "select ts, id, total as amount from events join by_day on cast(ts as date) = day where {SLICE}"
                    ),
                ),
                daily(
                    "ts",
                    "",
                    &format!(
                        "select * from (select ts, id, sum(amount) over (partition by shop order by ts) as amount from events) where {SLICE}"
                    ),
                ),
            ],
        ),
        (
            "summary.sql",
            whole(&[
                "select count(*) as n, sum(total) as total from by_day",
                "select day, a.total + b.total as total from by_day a join look_back b using (day)",
                "select id, median(amount) as amount from joined where ts < $as_of - interval '1 day' group by 1",
            ]),
        ),
        (
            "revisions.sql",
            whole(&["select * from history.orders", "select * from dropped.orders", "select * from dropped.events"]),
        ),
        ("activity.yaml", ["1d", "3d"].map(features).into()),
        ("training.yaml", ["", ", matures: 2d", ", derive: { more: spent + $rate }"].map(training).into()),
    ]
}

struct History<'a> {
    site: Site,
    random: &'a mut ChaCha8Rng,
    /// The numbers that files have not been named by. Their order is not that of their arrival.
    numbers: Vec<u32>,
    /// The name that each file arrived under, by its present name.
    arrivals: BTreeMap<String, String>,
    /// All that the upserted source has been given, under names that sort as its ties go.
    delivered: BTreeMap<String, Vec<u8>>,
    /// A source whose amounts have become floats keeps that type, so every later file of it has a fraction too.
    widened: Option<&'static str>,
}

impl History<'_> {
    fn content(&mut self, source: &str) -> Vec<u8> {
        let (start, mut text) = (self.site.time("2026-03-01"), "id,seq,shop,ts,amount\n".to_owned());
        let fraction = if self.widened == Some(source) { ".25" } else { "" };
        let hour = self.random.random_range(0..(self.site.as_of.0 - start.0) / 3_600_000_000 + 12);
        for _ in 0..self.random.random_range(1..6) {
            let ts = start + Duration::seconds((hour + self.random.random_range(-12..12)) * 3600);
            let [id, seq, shop, amount] = [10, 3, 3, 20].map(|end| self.random.random_range(0..end));
            text += &format!("{id},{seq},{shop},{ts},{amount}{fraction}\n");
        }
        text.into_bytes()
    }

    fn unused_name(&mut self, source: &str) -> String {
        format!("{source}/{}.csv", self.numbers.pop().unwrap())
    }

    fn deliver(&mut self, name: String, content: Vec<u8>) {
        self.site.write(&name, &content);
        let arrived_as = self.arrivals.entry(name.clone()).or_insert(name);
        if arrived_as.starts_with("orders") {
            self.delivered.insert(format!("{arrived_as}.{:03}.csv", self.delivered.len()), content);
        }
    }

    fn arrive(&mut self, source: &str) {
        let (name, content) = (self.unused_name(source), self.content(source));
        self.deliver(name, content);
    }

    /// One thing happens to one file.
    fn change(&mut self, source: &'static str) {
        let files = self.site.files(source);
        let old = files.choose(self.random).unwrap().clone();
        match self.random.random_range(0..9) {
            0 | 1 => {
                let content = self.content(source);
                self.deliver(old, content);
            }
            2 => {
                let (new, arrived_as) = (self.unused_name(source), self.arrivals.remove(&old).unwrap());
                self.site.rename(&old, &new);
                self.arrivals.insert(new, arrived_as);
            }
            3 => {
                // Blank lines tell a replay from its original, which a rename could otherwise be mistaken for.
                let (new, blank_lines) = (self.unused_name(source), vec![b'\n'; self.numbers.len()]);
                self.deliver(new, [self.site.read(&old), blank_lines].concat());
            }
            4 if files.len() > 1 && self.widened != Some(source) => self.site.remove(&old),
            5 => {
                self.widened.get_or_insert(source);
                self.arrive(source);
            }
            _ => self.arrive(source),
        }
    }

    fn edit(&mut self, (file, texts): &(&str, Vec<String>)) {
        self.site.write(&format!("assets/{file}"), texts.choose(self.random).unwrap());
    }

    fn set_variables(&mut self) {
        let (rate, least) = (self.random.random_range(1..4), self.random.random_range(0..10));
        self.site.settings(&format!("vars: {{ rate: {rate}, least: {least} }}"));
    }

    /// Something that a person might do instead of a plain run. The sources are loaded in any case.
    fn command(&mut self) {
        let Self { site, random, .. } = self;
        let asset = *DAILY.choose(random).unwrap();
        let run = |names: &[&str], force| {
            let names: Vec<String> = names.iter().map(ToString::to_string).collect();
            passed(site.runner(&site.store(), |runner| runner.run(&names, force)));
        };
        run(&SOURCES, random.random_bool(0.15));
        match random.random_range(0..8) {
            0 => run(&[asset], random.random()),
            1 | 2 => {
                let day =
                    Instant(random.random_range(site.time("2026-03-01").0..site.as_of.0 - Duration::days(2).0 + 1));
                let is_built = site.store().ledger(asset).unwrap().slices.keys().any(|start| *start > day);
                let code = if is_built && random.random() { WhichCode::Recorded } else { WhichCode::Current };
                let run = site.backfill(asset, day, code).unwrap();
                // One partition's floats cannot share a column with another's ints, and the gate says so.
                let mut failed =
                    run.assets.iter().flat_map(|build| &build.checks).filter(|check| check.outcome == Outcome::Fail);
                assert!(
                    failed.all(|check| check.name == "schema" || check.name.ends_with(".type"))
                        && run.status != RunStatus::Failed,
                    "{run:?}"
                );
            }
            3 => site.compact().unwrap(),
            4 => drop(site.collect(Duration(0)).unwrap()),
            _ => run(&[], false),
        }
    }

    fn assert_as_from_scratch(&self) {
        self.site.run();
        let fresh = self.site.copy(|name| !name.starts_with(".tidegate") && !name.starts_with("orders/"));
        self.delivered.iter().for_each(|(name, content)| fresh.write(name, content));
        fresh.run();
        self.site.assert_matches(&fresh);
    }
}

#[test]
fn any_history_ends_as_one_run_on_an_empty_store() {
    for_seeds(4, |seed, random| {
        let variants = variants(["first", "last"][seed as usize % 2]);
        // New York's clocks go forward on 8 March.
        let zone = [Zone::America__New_York, Zone::Asia__Kolkata, Zone::UTC][seed as usize % 3];
        let mut numbers: Vec<u32> = (100..170).collect();
        numbers.shuffle(random);
        let (arrivals, delivered, widened) = Default::default();
        let mut history = History { site: Site::new(zone), random, numbers, arrivals, delivered, widened };
        history.set_variables();
        variants.iter().for_each(|asset| history.edit(asset));
        SOURCES.iter().for_each(|source| history.arrive(source));
        history.site.run();
        for step in 1..=16 {
            for source in SOURCES {
                if history.random.random_bool(0.5) {
                    history.change(source);
                }
            }
            match history.random.random_range(0..2 * variants.len()) {
                choice if choice < variants.len() => history.edit(&variants[choice]),
                choice if choice % 4 == 0 => history.set_variables(),
                _ => {}
            }
            history.site.as_of = history.site.as_of + Duration::seconds(history.random.random_range(0..24) * 3600);
            history.command();
            if step % 8 == 0 {
                history.assert_as_from_scratch();
            }
        }
        history.site.verify();
        let again = history.site.run();
        assert!(again.assets.iter().all(|build| build.status == Status::Fresh), "{again:?}");
    });
}
