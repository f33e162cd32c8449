//! Pushed rows: what is refused, what survives, and how they face a gate.

use arrow::array::{AsArray, BooleanArray};
use serde_json::{Value, json};
use tidegate_run::online::{self, Ask, Cell, Features, Pushed, Refusal};
use tidegate_run::review;
use tidegate_store::{Decision, RunStatus};

use crate::site::Site;

const LOG: &str = ".tidegate/default/pushes";

/// Card `c1` has two orders, and its group has the latest amount and the hour's count.
pub fn cards(more: &str) -> Site {
    let mut site = Site::with(&[
        ("data/1.csv", "id,seq,card,ts,amount\n1,1,c1,2026-05-01T10:00:00Z,0.1\n2,1,c1,2026-05-01T10:30:00Z,5.5\n"),
        ("assets/orders.yaml", &format!("source: {{files: data/*.csv}}\nkey: id\nupsert: {{order_by: seq}}\n{more}")),
        ("assets/card.yaml", &group("orders")),
    ]);
    (site.as_of, site.keeps_up) = (site.time("2026-05-01T10:50:00Z"), true);
    site
}

pub fn group(table: &str) -> String {
    format!("features: {{from: {table}, entity: card, time: ts, values: {{last: amount, n: count(*) over 1h}}}}")
}

pub fn open(site: &Site) -> Features {
    site.runner(&site.store(), Features::open).unwrap()
}

/// One order of `c1`, with these fields changed or added.
pub fn push(features: &Features, changed: Value) -> Result<Pushed, Refusal> {
    let mut row = json!({"id": 3, "seq": 1, "card": "c1", "ts": "2026-05-01T10:45:00Z", "amount": 7.0});
    row.as_object_mut().unwrap().extend(changed.as_object().unwrap().clone());
    features
        .push("orders", &row.as_object().unwrap().iter().map(|(name, value)| (name.clone(), json!([value]))).collect())
}

/// Of `c1`, at the last run's time.
pub fn look(features: &Features) -> Result<(f64, i64), Refusal> {
    let answers = features.group("card")?.look_up(&[0, 1], &[Ask::of(vec![Cell::Text("c1".to_owned())])])?;
    let (Cell::Float(last), Cell::Int(count)) = (&answers[0].value, &answers[1].value) else { panic!("{answers:?}") };
    Ok((*last, *count))
}

fn started(more: &str) -> (Site, Features) {
    let site = cards(more);
    site.run();
    let features = open(&site);
    (site, features)
}

fn decide(site: &Site, decision: Decision, batches: &[String]) -> Vec<String> {
    site.runner(&site.store(), |runner| review(runner, "orders", decision, batches, "because", None)).unwrap().batches
}

fn is_on_disk(site: &Site, text: &str) -> bool {
    let files = site
        .files(".tidegate/default")
        .into_iter()
        .filter(|name| name.contains("/online/") || name.contains("/pushes/"));
    files.map(|name| site.read(&name)).any(|bytes| bytes.windows(text.len()).any(|bytes| bytes == text.as_bytes()))
}

#[test]
fn a_bad_push_is_refused_whole_and_quotes_no_value() {
    let (site, features) = started("columns: {amount: {min: 0}}\nchecks: [ts <= $as_of]");
    site.wait(tidegate_core::Duration(site.as_of.0));
    let cases = [
        (
            json!({"amount": -1234}),
            "1 row failed `amount.min` of `orders`, first row 1: it refuses rows that have `amount` below 0",
        ),
        (json!({"amount": "1234x"}), "in row 1, `amount` is float, and was given text that does not fit"),
        (json!({"amount": ""}), "`amount` is float"),
        (json!({"id": 1234.5}), "`id` is int, and was given a number that does not fit"),
        (json!({"id": u64::MAX}), "`id` is int"),
        (json!({"card": 1234}), "`card` is text"),
        (json!({"ts": 1234}), "`ts` is timestamp"),
        (json!({"id": null}), "it refuses rows that have no key"),
        (json!({"seq": null}), "`order_by`"),
        (json!({"ts": "2026-05-01T10:51:00Z"}), "ts <= $as_of"),
        (json!({"tip": 1234}), "`orders` has no column `tip`"),
        (json!({"ID": 1234}), "`ID` is given twice"),
    ];
    for (changed, expected) in cases {
        let Err(Refusal::BadRequest(message)) = push(&features, changed.clone()) else { panic!("{changed} was taken") };
        assert!(message.contains(expected) && !message.contains("1234"), "{changed}: {message}");
    }
    let refusal = |source, frame: Value| features.push(source, frame.as_object().unwrap()).unwrap_err();
    assert!(refusal("orders", json!({"id": [3], "seq": [1]})).to_string().contains("lacks `card`, `ts`"));
    assert!(refusal("orders", json!({"id": [3], "seq": [1, 2]})).to_string().contains("another number of values"));
    assert!(matches!(refusal("card", json!({})), Refusal::BadRequest(_)));
    assert!(matches!(refusal("ordrs", json!({})), Refusal::NotFound(message) if message.contains("`orders`")));
    assert_eq!((look(&features), site.files(LOG)), (Ok((5.5, 2)), vec![]));

    // `$as_of` in a check moves with the clock.
    site.wait(tidegate_core::Duration::seconds(120));
    push(&features, json!({"ts": "2026-05-01T10:51:00Z", "id": 3.0, "amount": 7})).unwrap();
    assert_eq!(look(&features), Ok((7.0, 3)));
}

#[test]
fn values_of_every_type_reach_the_table_as_they_were_pushed() {
    let site = cards("columns: {price: {type: 'decimal(6,2)'}, day: {type: date}, note: {type: text}}");
    let row = json!({"id": 1, "seq": 1, "card": "c1", "ts": "2026-05-01T10:00:00Z", "amount": 0.5, "price": 1, "day": "2026-05-01",
        "note": "a", "ok": true, "tags": ["x"], "place": {"x": 1}});
    site.remove("data/1.csv");
    site.write(
        "assets/orders.yaml",
        String::from_utf8(site.read("assets/orders.yaml")).unwrap().replace(".csv", ".jsonl"),
    );
    site.write("data/1.jsonl", row.to_string());
    let values = "{price: price, day: day, note: note, ok: ok, tags: tags, place: place, spent: sum(price) over 1h}";
    site.write("assets/card.yaml", format!("features: {{from: orders, entity: card, time: ts, values: {values}}}"));
    site.run();
    let features = open(&site);
    for (id, note) in [(10, ""), (11, "NA"), (12, " 007 ")] {
        let more = json!({"id": id, "card": note, "note": note, "price": 0.1, "day": "2026-05-02", "ok": false,
            "tags": [note, null], "place": {"x": id}});
        push(&features, more).unwrap();
    }
    let differing = || site.runner(&site.store(), |runner| online::verify(runner, &[], 10)).unwrap()[0].differing;
    assert_eq!((differing(), site.run().assets[0].rows, differing()), (0, Some(4), 0));
    assert_eq!(
        site.query("select id, note is null, note, price, day, ok, tags, place from orders where id > 1"),
        [
            "10,true,,0.10,2026-05-02,false,[, ],{x: 10}",
            "11,false,NA,0.10,2026-05-02,false,[NA, ],{x: 11}",
            "12,false, 007 ,0.10,2026-05-02,false,[ 007 , ],{x: 12}"
        ]
    );
}

#[test]
fn pushed_rows_do_not_move_a_cursor() {
    let site = cards("");
    let sql = |sql: &str| {
        let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
        assert!(
            std::process::Command::new("python3")
                .args(["-c", script])
                .arg(site.path("shop.db"))
                .arg(sql)
                .status()
                .unwrap()
                .success()
        );
    };
    sql(
        "create table o (id int, seq int, card text, ts text, amount real); insert into o values (1, 1, 'c1', '2026-05-01T10:00:00Z', 0.5)",
    );
    let source = "source: {database: 'sqlite:shop.db', table: o, cursor: seq}";
    site.write(
        "assets/orders.yaml",
        format!("{source}\nkey: id\nupsert: {{order_by: seq}}\ncolumns: {{ts: {{type: timestamp}}}}"),
    );
    site.run();
    push(&open(&site), json!({"seq": 1_000_000})).unwrap();
    site.run();
    sql("insert into o values (2, 2, 'c1', '2026-05-01T10:10:00Z', 0.5)");
    assert_eq!((site.run().assets[0].rows, look(&open(&site))), (Some(3), Ok((7.0, 3))));
}

#[test]
fn only_an_upserted_source_of_a_loading_instance_takes_pushes() {
    let (site, _) = started("");
    site.settings("instances: {default: {frozen: true}}");
    assert!(push(&open(&site), json!({})).unwrap_err().to_string().contains("takes no pushes"));
    site.settings("");
    site.write("assets/orders.yaml", "source: {files: data/*.csv}\nkey: id");
    assert!(push(&open(&site), json!({})).unwrap_err().to_string().contains("needs `key` and `upsert`"));
}

#[test]
fn pushes_wait_in_sight_and_then_leave_the_disk() {
    let (site, features) = started("drop: {test: amount = 0}");
    std::thread::scope(|scope| {
        let features = &features;
        for first in (10..50).step_by(5) {
            scope.spawn(move || (first..first + 5).for_each(|id| assert!(push(features, json!({"id": id})).is_ok())));
        }
    });
    assert_eq!(push(&features, json!({"id": 99, "amount": 0})), Ok(Pushed { rows: 1, dropped: 1 }));
    assert_eq!(look(&features), Ok((7.0, 42)));
    assert_eq!(site.runner(&site.store(), |runner| runner.status(&[])).unwrap()[0].why, "41 pushed rows waiting");

    let build = site.run().assets.remove(0);
    assert_eq!((build.rows, build.dropped["test"]), (Some(42), 1));
    assert!(build.checks.iter().all(|check| check.batch == "orders" || check.batch == "pushed rows 1-41"), "{build:?}");
    assert!(build.checks.iter().all(|check| !check.name.contains("drift")));
    assert!(site.files(LOG).iter().all(|name| site.read(name).is_empty()));
    assert_eq!((look(&features), site.run().assets[0].why.as_str()), (Ok((7.0, 42)), ""));

    // They outlive a rebuild, and their numbers outlive the folder.
    std::fs::remove_dir_all(site.path(LOG)).unwrap();
    push(&open(&site), json!({})).unwrap();
    site.write(
        "assets/orders.yaml",
        "source: {files: data/*.csv}\nkey: id\nupsert: {order_by: seq}\ndrop: {test: id = 10 or id = 99}",
    );
    assert_eq!(site.run().assets[0].rows, Some(42));
    assert_eq!(look(&features), Ok((7.0, 42)));
}

#[test]
fn a_record_that_a_crash_cut_short_is_never_read() {
    for keep in [1, 39, 41, 300] {
        let (site, features) = started("");
        push(&features, json!({})).unwrap();
        let name = site.files(LOG).remove(0);
        let whole = site.read(&name);
        site.write(&name, [&whole, &whole[..keep], &vec![0; if keep == 300 { 4096 } else { 0 }]].concat());
        let features = open(&site);
        push(&features, json!({"id": 4, "amount": 8.0})).unwrap();
        assert_eq!((look(&features), site.run().assets[0].rows), (Ok((8.0, 4)), Some(4)));
    }
}

#[test]
fn a_run_that_fails_at_any_write_loses_and_repeats_no_push() {
    let (first, features) = started("");
    push(&features, json!({})).unwrap();
    for write in 0.. {
        let mut site = first.copy(|_| true);
        site.fail(Some((write, crate::site::Fault::Dead)));
        let is_over = site.try_run().is_ok_and(|run| run.status == RunStatus::Passed);
        site.fail(None);
        assert_eq!(look(&open(&site)), Ok((7.0, 3)));
        site.run();
        assert_eq!(
            (look(&open(&site)), site.query("select count(*) from history.orders")),
            (Ok((7.0, 3)), vec!["3".to_owned()])
        );
        if is_over {
            return assert!(write > 2);
        }
    }
}

#[test]
fn a_batch_that_stops_the_gate_can_be_accepted_or_rejected_while_more_arrive() {
    let (site, features) = started("checks: [{expect: amount < 100, tolerate: 0.1}]");
    // Fewer would pass for chance.
    (1..=11).for_each(|seq| assert!(push(&features, json!({"amount": 500, "seq": seq})).is_ok()));
    assert_eq!(site.try_run().unwrap().status, RunStatus::Stopped);
    push(&features, json!({"id": 4, "ts": "2026-05-01T10:20:00Z"})).unwrap();
    assert_eq!(look(&features), Ok((500.0, 4)));

    let accepting = site.copy(|_| true);
    assert_eq!(decide(&accepting, Decision::Accepted, &[]), ["pushed rows 1-11"]);
    assert_eq!((accepting.run().assets[0].rows, look(&open(&accepting))), (Some(4), Ok((500.0, 4))));

    let rejected = decide(&site, Decision::Rejected, &[]);
    assert_eq!(look(&open(&site)), Ok((5.5, 3)));
    assert_eq!((site.run().assets[0].rows, look(&features)), (Some(3), Ok((5.5, 3))));
    assert_eq!(site.run().assets[0].why, "");

    // Taken back, it faces the gate again.
    decide(&site, Decision::Accepted, &rejected);
    assert_eq!(site.try_run().unwrap().status, RunStatus::Stopped);
    decide(&site, Decision::Accepted, &[]);
    assert_eq!((site.run().assets[0].rows, look(&features)), (Some(4), Ok((500.0, 4))));
    assert_eq!(site.files(LOG).len(), 1);
}

#[test]
fn a_batchs_aggregates_leave_pushed_rows_out() {
    for partition in ["", "partition: {by: ts, every: day}"] {
        let (site, features) = started(&format!("checks: [count(*) = 2]\n{partition}"));
        push(&features, json!({})).unwrap();
        assert_eq!(site.run().assets[0].rows, Some(3));
        push(&features, json!({"id": 4})).unwrap();
        site.write("data/2.csv", "id,seq,card,ts,amount\n8,1,c1,2026-05-01T10:48:00Z,1\n");
        assert_eq!(site.try_run().unwrap().status, RunStatus::Stopped);
    }
}

#[test]
fn a_correction_that_would_stop_its_group_is_refused() {
    let (site, features) = started("");
    let stored = json!({"id": 2, "seq": 2, "ts": "2026-05-01T10:30:00Z"});
    let is_refused =
        |outcome| matches!(outcome, Err(Refusal::BadRequest(message)) if message.contains("`known_at: ts`"));
    push(&features, json!({})).unwrap();
    for changed in [stored.clone(), json!({"seq": 2, "amount": 8.0}), json!({"seq": 0, "card": "c2"})] {
        assert!(is_refused(push(&features, changed)));
    }
    let ts = "2026-05-01T10:46:00Z";
    let both = json!({"id": [5, 5], "seq": [1, 2], "card": ["c1", "c1"], "ts": [ts, ts], "amount": [1, 2]});
    assert!(is_refused(features.push("orders", both.as_object().unwrap())));

    // A revision that changes nothing in use, or has a time of its own, is none such.
    push(&features, json!({"seq": 2})).unwrap();
    push(&features, json!({"seq": 3, "ts": ts, "amount": 9.0})).unwrap();
    assert_eq!((site.run().assets[0].rows, look(&features)), (Some(3), Ok((9.0, 3))));

    site.write("assets/card.yaml", group("orders").replace("time: ts", "time: ts, known_at: ts"));
    site.run();
    push(&open(&site), stored).unwrap();
}

#[test]
fn no_run_passes_over_rows_that_wait_for_a_source_that_has_gone() {
    let (site, features) = started("");
    push(&features, json!({})).unwrap();
    let source = site.read("assets/orders.yaml");
    site.write("assets/orders.yaml", "source: {files: data/*.csv}");
    assert!(site.try_run().unwrap_err().to_string().contains("`orders` has 1 pushed row waiting"));
    site.write("assets/orders.yaml", source);
    assert_eq!(site.run().assets[0].rows, Some(3));
}

#[test]
fn a_steps_rejected_result_stays_out() {
    let site = cards("");
    site.write("assets/clean.sql", "/*---\nchecks: [max(amount) < 100]\n---*/\nselect * from orders");
    site.write("assets/card.yaml", group("clean"));
    site.run();
    open(&site);
    site.write("data/2.csv", "id,seq,card,ts,amount\n9,1,c1,2026-05-01T10:49:00Z,500\n");
    assert_eq!(site.try_run().unwrap().status, RunStatus::Stopped);
    site.runner(&site.store(), |runner| review(runner, "clean", Decision::Rejected, &[], "because", None)).unwrap();
    site.run();
    assert_eq!(look(&open(&site)), Ok((5.5, 2)));

    site.write("data/3.csv", "id,seq,card,ts,amount\n9,2,c1,2026-05-01T10:40:00Z,50\n");
    site.run();
    let features = open(&site);
    push(&features, json!({})).unwrap();
    assert_eq!(look(&features), Ok((7.0, 4)));
}

#[test]
fn a_stopped_step_neither_loses_pushes_nor_lets_its_input_through() {
    let site = cards("");
    site.write("assets/clean.sql", "/*---\ncolumns: {amount: {max: 100}}\n---*/\nselect *, 10 % seq as x from orders");
    site.write("assets/card.yaml", group("clean"));
    site.run();
    let features = open(&site);
    assert!(push(&features, json!({"amount": 500})).unwrap_err().to_string().contains("`amount.max` of `clean`"));
    assert!(matches!(push(&features, json!({"seq": 0})), Err(Refusal::BadRequest(_))));
    push(&features, json!({})).unwrap();
    site.write("data/2.csv", "id,seq,card,ts,amount\n9,1,c1,2026-05-01T10:49:00Z,500\n");
    assert_eq!(site.try_run().unwrap().status, RunStatus::Stopped);
    push(&open(&site), json!({"id": 4, "amount": 8.0})).unwrap();
    assert_eq!(look(&features), Ok((8.0, 4)));

    // Filled anew, it has the step's last good version and every push since, loaded or not.
    assert_eq!(site.try_run().unwrap().status, RunStatus::Stopped);
    site.runner(&site.store(), online::destroy).unwrap();
    assert_eq!(look(&open(&site)), Ok((8.0, 4)));

    site.write("data/3.csv", "id,seq,card,ts,amount\n9,2,c1,2026-05-01T10:49:00Z,50\n");
    site.run();
    assert_eq!(look(&open(&site)), Ok((50.0, 5)));
    assert!(site.files(LOG).iter().all(|name| site.read(name).is_empty()));
}

#[test]
fn erasing_takes_a_value_off_the_disk_under_a_running_server() {
    let (site, features) = started("");
    push(&features, json!({"card": "erase-me"})).unwrap();
    push(&features, json!({"id": 4})).unwrap();
    assert!(is_on_disk(&site, "erase-me"));
    site.runner(&site.store(), |runner| {
        let keep = |rows: &arrow::array::RecordBatch| {
            Ok(BooleanArray::from_unary(rows["card"].as_string::<i32>(), |card| card != "erase-me"))
        };
        assert_eq!(online::filter_pushes(runner, "orders", keep).unwrap(), 1);
        assert!(online::destroy(runner).unwrap());
        assert!(!features.is_current());
        Features::open(runner).unwrap();
    });
    assert!(!is_on_disk(&site, "erase-me"));
    push(&features, json!({"id": 5, "amount": 9.0})).unwrap();
    assert_eq!((look(&features), site.run().assets[0].rows, look(&features)), (Ok((9.0, 4)), Some(4), Ok((9.0, 4))));
}

#[test]
fn an_edit_to_a_step_that_no_run_has_built_changes_no_lookup() {
    let site = cards("");
    site.write("assets/clean.sql", "select * from orders");
    site.write("assets/card.yaml", group("clean"));
    site.run();
    push(&open(&site), json!({})).unwrap();
    site.write("assets/clean.sql", "select * from orders where amount < 1");
    assert_eq!(look(&open(&site)), Ok((7.0, 3)));
    site.run();
    assert_eq!(look(&open(&site)), Ok((0.1, 1)));
}
