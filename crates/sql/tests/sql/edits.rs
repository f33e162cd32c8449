//! Histories that chance would seldom find, and what must never reach the store.

use tidegate_run::WhichCode;
use tidegate_store::RunStatus;

use crate::site::{SECRET, Site, daily, passed};

fn people() -> Site {
    Site::with(&[
        ("people.csv", "id,day,email\n1,2026-03-01,ann(at)home\n2,2026-03-02,bob(at\n"),
        ("assets/people.yaml", "source: { files: people.csv }\ncolumns: { email: { pii: true } }"),
    ])
}

fn holds(site: &Site, folder: &str, text: &str) -> bool {
    site.files(folder).iter().any(|name| String::from_utf8_lossy(&site.read(name)).contains(text))
}

#[test]
fn a_removed_column_goes_with_the_last_partition_that_had_it() {
    let site = people();
    let select = |columns| {
        site.write(
            "assets/days.sql",
            daily("day", "", &format!("select {columns} from people where day >= $start and day < $end")),
        );
    };
    select("day, id, email");
    site.run();
    select("day, id");
    passed(site.backfill("days", site.time("2026-03-01"), WhichCode::Current));
    assert_eq!(site.query("select * from days"), ["2026-03-01,1,", "2026-03-02,2,bob(at"]);
    site.run();
    assert_eq!(site.query("select * from days"), ["2026-03-01,1", "2026-03-02,2"]);
    site.verify();
}

#[test]
fn a_partition_that_fails_without_a_vanished_file_stays_stopped() {
    let source =
        "source: { files: data/*.csv, gone: drop }\npartition: { by: day, every: day }\nchecks: [count(*) >= 2]";
    let file = |id: u32| format!("id,day\n{id},2026-03-01\n");
    let site = Site::with(&[("assets/log.yaml", source), ("data/1.csv", &file(1)), ("data/2.csv", &file(2))]);
    site.run();
    site.remove("data/2.csv");
    for _ in 0..2 {
        assert_eq!(site.try_run().unwrap().status, RunStatus::Stopped);
        assert_eq!(site.query("select id from log"), ["1", "2"]);
    }
    site.write("data/3.csv", file(3));
    site.run();
    assert_eq!(site.query("select id from log"), ["1", "3"]);
}

#[test]
fn a_table_that_becomes_a_feature_group_is_no_longer_a_table() {
    let site = people();
    site.write("assets/latest.sql", "select * from people");
    site.run();
    site.remove("assets/latest.sql");
    site.write("assets/latest.yaml", "features: { from: people, entity: id, time: day, values: { seen: day } }");
    site.run();
    assert!(site.try_query("select * from latest").is_err());
    site.verify();
}

#[test]
fn an_error_never_quotes_a_private_value() {
    for value in ["regexp_like('a', email)", "cast(email as int)", "to_date(email)", "decode(email, 'hex')"] {
        let site = people();
        site.write("assets/broken.sql", format!("select {value} as value from people where id = 2"));
        let run = site.try_run().unwrap();
        assert_eq!(run.status, RunStatus::Failed, "{value}");
        assert!(!format!("{run:?}").contains("bob") && !holds(&site, ".tidegate/default/journal", "bob"), "{value}");
    }
}

#[test]
fn a_value_from_the_environment_never_reaches_the_store() {
    let site = people();
    site.settings("vars: { token: \"${TOKEN}\" }");
    site.write("assets/unnamed.sql", "select count(*) filter (where email = $token) from people");
    site.write("assets/broken.sql", "select cast($token as int) + id as n from people");
    site.write("assets/days.sql", daily("day", "", "select day from people where email <> $token and day = $start"));
    let run = site.try_run().unwrap();
    assert_eq!(site.query("select count(*) from days"), ["2"]);
    assert!(!format!("{run:?}").contains(SECRET) && !holds(&site, ".tidegate", SECRET));
}
