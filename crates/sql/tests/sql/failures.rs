//! A store that fails each write in turn, and writers that race.

use std::sync::atomic::Ordering::SeqCst;

use tidegate_core::Duration;
use tidegate_run::erase;
use tidegate_store::{RunStatus, upkeep};

use crate::site::{Fault, Site, daily, passed};

const ORDERS: &str = "source: { files: data/*.csv }\nkey: id\nupsert: { order_by: seq, delete_when: amount = 0 }";

/// An upserted source, a partitioned step and a whole one, with two loads behind them and a third waiting.
pub fn shop() -> Site {
    let by_day = daily("day", "", "select day, amount from orders where day >= $start and day < $end");
    let total = "select sum(amount) as total from by_day";
    let site =
        Site::with(&[("assets/orders.yaml", ORDERS), ("assets/by_day.sql", &by_day), ("assets/total.sql", total)]);
    let loads = [
        "1,1,2026-03-01,10\n2,1,2026-03-01,20",
        "3,1,2026-03-02,30",
        "1,2,2026-03-02,15\n2,2,2026-03-01,0\n4,1,2026-03-02,7",
    ];
    for (number, rows) in loads.iter().enumerate() {
        if number > 0 {
            site.run();
        }
        site.write(&format!("data/{number}.csv"), format!("id,seq,day,amount\n{rows}\n"));
    }
    site
}

/// Fails each write of `command` in each way. A reader must see every table as it was before or after, and doing it
/// again must end as if nothing had gone wrong. `command` says whether it succeeded.
pub fn fail_each_write(start: &Site, command: impl Fn(&Site) -> bool) {
    let (before, undisturbed) = (start.fingerprints(), start.copy(|_| true));
    assert!(command(&undisturbed));
    let (after, writes) = (undisturbed.fingerprints(), undisturbed.disk.writes.load(SeqCst));
    assert!(writes >= 3);
    let outline = |site: &Site| {
        let store = site.store();
        let of = |asset: &String| {
            (store.head(asset).version, store.head(asset).content, store.ledger(asset).unwrap().files.len())
        };
        store.assets().iter().map(of).collect::<Vec<_>>()
    };
    let data_files = |site: &Site| {
        upkeep::purge(&site.store(), Duration(0)).unwrap();
        site.stored("default/tables").len() + site.stored("default/side").len()
    };
    let expected = (outline(&undisturbed), data_files(&undisturbed));
    let ways = [Fault::After, Fault::Dead, Fault::Before, Fault::Full];
    // A bucket is much slower, so there the writes take the first two ways in turn.
    let ways_of = |at: usize| if start.is_remote() { &ways[at % 2..][..1] } else { &ways[..] };
    for fault in (0..writes).flat_map(|at| ways_of(at).iter().map(move |how| (at, *how))) {
        let mut site = start.copy(|_| true);
        site.fail(Some(fault));
        let succeeded = command(&site);
        site.fail(None);

        let seen = site.fingerprints();
        assert!(!succeeded || seen == after, "{fault:?} was not reported");
        assert!(before.keys().all(|asset| seen.contains_key(asset)), "{fault:?}");
        for (asset, fingerprint) in &seen {
            assert!([before.get(asset), after.get(asset)].contains(&Some(fingerprint)), "{fault:?}: `{asset}`");
        }
        // `verify` would mend the Delta logs, which is for the next command to do.
        let reader = site.copy(|_| true);
        assert_eq!(upkeep::verify(&reader.store()).unwrap().problems, [""; 0], "{fault:?}");

        assert!(command(&site), "{fault:?}");
        site.store().settle().unwrap();
        site.verify();
        assert_eq!((outline(&site), data_files(&site)), expected, "{fault:?}");
    }
}

pub fn run(site: &Site) -> bool {
    site.try_run().is_ok_and(|run| run.status == RunStatus::Passed)
}

#[test]
fn a_first_run_survives_any_failed_write() {
    fail_each_write(&shop().afresh(), run);
}

#[test]
fn a_later_run_survives_any_failed_write() {
    fail_each_write(&shop(), run);
}

#[test]
fn compaction_survives_any_failed_write() {
    fail_each_write(&shop(), |site| site.compact().is_ok());
}

#[test]
fn gc_survives_any_failed_write() {
    let site = shop();
    site.run();
    fail_each_write(&site, |site| site.collect(Duration(0)).is_ok());
}

#[test]
fn an_erasure_survives_a_crash_at_any_write() {
    crash_an_erasure(shop());
}

pub fn crash_an_erasure(start: Site) {
    start.write("assets/copy.sql", "select * from orders");
    start.run();
    let erase = |site: &Site| {
        site.runner(&site.store(), |runner| {
            if runner.store.erasures(0)?.is_empty() {
                let person = erase::person(std::slice::from_ref(runner), "orders.id", &["1".to_owned()])?;
                erase::begin(runner, &[erase::Plan::new(runner, &person)?], "orders.id", Some("me".to_owned()), None)?;
            }
            erase::finish(runner, &Default::default())
        })
    };
    // Each version that can be read, so that one which should have gone or should have stayed shows.
    let versions = |site: &Site| {
        let names = ["orders", "by_day", "total", "copy"].map(|asset| (1..=5).map(move |n| format!("\"{asset}@{n}\"")));
        let names = names.into_iter().flatten().chain(["history.orders".to_owned()]);
        names.map(|name| (site.try_query(&format!("select * from {name}")).ok(), name)).collect::<Vec<_>>()
    };
    let undisturbed = start.copy(|_| true);
    erase(&undisturbed).unwrap();
    assert_eq!(undisturbed.query("select id from \"orders@1\""), ["2"]);
    assert_eq!(undisturbed.query("select total from total"), ["37"]);
    assert!(undisturbed.try_query("select * from \"total@3\"").is_err());
    let expected = (versions(&undisturbed), undisturbed.stored("default/tables").len());
    let writes = undisturbed.disk.writes.load(SeqCst);
    for fault in (0..writes).step_by(if start.is_remote() { 9 } else { 1 }).map(|at| (at, Fault::Dead)) {
        let mut site = start.copy(|_| true);
        site.fail(Some(fault));
        erase(&site).ok();
        site.fail(None);
        assert!(!matches!(erase(&site).unwrap(), erase::Finished::Blocked(_)), "{fault:?}");
        site.store().settle().unwrap();
        site.verify();
        assert_eq!((versions(&site), site.stored("default/tables").len()), expected, "{fault:?}");
    }
}

#[test]
fn of_two_writers_without_a_lease_only_one_publishes() {
    overtake_a_writer(shop());
}

pub fn overtake_a_writer(site: Site) {
    let (first, second) = (site.store(), site.store());
    let run = |store| site.runner(store, |runner| runner.run(&[], false));
    passed(run(&first));
    let published = site.fingerprints();
    site.write("data/9.csv", "id,seq,day,amount\n9,1,2026-03-01,100\n");
    assert!(matches!(run(&second), Err(tidegate_run::Error::Store(tidegate_store::Error::Conflict))));
    assert_eq!((site.fingerprints(), site.store().last_entry()), (published, first.last_entry()));
    site.run();
    assert_eq!(site.query("select total from total"), ["152"]);
    site.verify();
}

#[test]
fn writers_that_race_lose_and_double_nothing() {
    race_writers(shop());
}

pub fn race_writers(site: Site) {
    let stores = [site.store(), site.store(), site.store()];
    let wins = std::thread::scope(|scope| {
        let runs = stores.each_ref().map(|store| scope.spawn(|| site.runner(store, |runner| runner.run(&[], false))));
        runs.map(|run| run.join().unwrap().is_ok())
    });
    assert_eq!(wins.iter().filter(|won| **won).count(), 1);
    assert_eq!(site.query("select total from total"), ["52"]);
    site.verify();
}

#[test]
fn gc_and_a_writer_cannot_both_go_ahead() {
    race_gc_and_a_writer(shop());
}

pub fn race_gc_and_a_writer(site: Site) {
    let collector = site.store();
    site.run();
    // To the collector's view, the files of that run are litter.
    assert!(matches!(upkeep::collect(&collector, Duration(0), false), Err(tidegate_store::Error::Conflict)));
    let writer = site.store();
    assert!(site.collect(Duration(0)).unwrap() > 0);
    assert!(site.runner(&writer, |runner| runner.run(&[], true)).is_err());
    site.verify();
}
