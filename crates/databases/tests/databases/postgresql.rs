//! Values, cursors and snapshots in PostgreSQL.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tidegate_core::Type;

use super::server::SERVER;
use super::*;

#[test]
fn every_common_type_arrives_exactly() {
    SERVER.run(
        "create type mood as enum ('calm'); create domain price as numeric(8,2); create domain tag as int;
         create type pair as (a int, b text)",
    );
    let id = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
    let long = "1234567890123456789012345678901234567890.12345678901234567890";
    let cases = [
        ("bool", "true", "bool", "true"),
        ("int2", "-32768", "int", "-32768"),
        ("int4", "-2147483648", "int", "-2147483648"),
        ("int8", "9223372036854775807", "int", "9223372036854775807"),
        ("float4", "-Infinity", "float", "-inf"),
        ("float8", "NaN", "float", "NaN"),
        ("float8", "0.30000000000000004", "float", "0.30000000000000004"),
        ("numeric(12,3)", "-10000.05", "decimal(12,3)", "-10000.050"),
        ("numeric", long, "text", long),
        ("numeric", "NaN", "text", "NaN"),
        ("numeric(60,20)", long, "text", long),
        ("price", "1.5", "decimal(8,2)", "1.50"),
        ("text", "मूल्य\n\t", "text", "मूल्य\n\t"),
        ("varchar(5)", "", "text", ""),
        ("char(3)", "a", "text", "a  "),
        ("bytea", "\\x00ff", "binary", "00ff"),
        ("uuid", id, "text", id),
        ("json", "{\"b\":1,  \"a\":1.10}", "text", "{\"b\":1,  \"a\":1.10}"),
        ("jsonb", "{\"a\":1.10}", "text", "{\"a\": 1.10}"),
        ("mood", "calm", "text", "calm"),
        ("date", "1969-12-31", "date", "1969-12-31"),
        ("timestamp", "1999-12-31 23:59:59.999999", "timestamp", "1999-12-31T23:59:59.999999"),
        ("timestamptz", "2026-03-01 10:00+05:30", "timestamp", "2026-03-01T04:30:00Z"),
        ("time", "24:00", "text", "24:00:00"),
        ("interval", "1 month -2 days 3.5 seconds", "text", "P1M-2DT3.5S"),
        ("daterange", "[2026-03-01,infinity)", "text", "[2026-03-01,infinity)"),
        ("point", "(0.30000000000000004,1)", "text", "(0.30000000000000004,1)"),
        ("pair", "(1,x)", "text", "(1,x)"),
        ("int[]", "{1,NULL,3}", "list<int>", "[1, null, 3]"),
        ("text[]", "{}", "list<text>", "[]"),
        ("numeric(4,1)[]", "{1.5}", "list<decimal(4,1)>", "[1.5]"),
        ("tag[]", "{7}", "list<int>", "[7]"),
        ("mood[]", "{calm}", "list<text>", "[calm]"),
        ("jsonb[]", "{1,true}", "list<text>", "[1, true]"),
    ];
    let columns: Vec<_> = cases.iter().enumerate().map(|(place, case)| format!("v{place} {}", case.0)).collect();
    let values: Vec<_> = cases.iter().map(|case| format!("'{}'", case.1)).collect();
    SERVER.run(&format!("create table kinds ({})", columns.join(", ")));
    let empty = read(&table(&SERVER.url(), "kinds")).unwrap();
    SERVER.run(&format!("insert into kinds values ({}); insert into kinds default values", values.join(", ")));
    let batch = read(&table(&SERVER.url(), "kinds")).unwrap();
    assert_eq!((empty.num_rows(), empty.schema()), (0, batch.schema()));
    for (place, (declared, _, kind, shown)) in cases.into_iter().enumerate() {
        assert_eq!(Type::of(batch.column(place).data_type()).unwrap().to_string(), kind, "{declared}");
        assert_eq!(cells(&batch, &format!("v{place}")), [shown, "null"], "{declared}");
    }
}

#[test]
fn decimals_of_every_shape_match_the_servers_text() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for scale in [0, 1, 2, 3, 4, 5, 19, 37, 38] {
        let mut values = vec!["0".to_owned(), format!("{}e-{scale}", "9".repeat(38))];
        for _ in 0..200 {
            let digits = random.random::<i128>() % 10i128.pow(random.random_range(1..=38));
            let unit = 10i128.pow(random.random_range(0..12));
            values.push(format!("{}e-{scale}", digits / unit * unit));
        }
        let numbers = format!("unnest('{{{}}}'::numeric(38,{scale})[]) as x", values.join(","));
        let sql = format!("select x::numeric(38,{scale}), x::text as shown from {numbers}");
        let batch = read(&query(&SERVER.url(), &sql)).unwrap();
        assert_eq!(Type::of(batch["x"].data_type()), Some(Type::Decimal(38, scale)));
        assert_eq!(cells(&batch, "x"), cells(&batch, "shown"));
    }
}

#[test]
fn a_value_that_no_table_holds_is_refused() {
    for (value, words) in [
        ("'infinity'::date", "infinity"),
        ("'-infinity'::date", "infinity"),
        ("'infinity'::timestamptz", "infinity"),
        ("'{-infinity}'::timestamp[]", "infinity"),
        ("'NaN'::numeric(5,2)", "NaN"),
        ("'{{1},{2}}'::int[]", "several dimensions"),
        ("'[0:1]={1,2}'::int[]", "start at 1"),
    ] {
        let error = assert_refused(&query(&SERVER.url(), &format!("select {value} as odd")), words);
        assert!(matches!(error, Error::Value { column, .. } if column == "odd"));
    }
}

#[test]
fn names_are_quoted_and_a_query_only_reads() {
    let url = &SERVER.url();
    SERVER.run(
        r#"create schema "My Shop"; create table "My Shop"."a""b" as select 1 as id, 5 as "Seq No";
           create table kept as select 1 as id;
           create function wipe() returns int language sql as 'delete from kept returning id'"#,
    );
    assert_eq!(ids(&since(&table(url, "My Shop.a\"b"), "seq_no", Mark::Int(5))), "1");
    assert_eq!(ids(&query(url, "select id, id from kept -- twice")), "1");
    assert_eq!(ids(&query(url, "select id from kept;\n")), "1");
    assert_refused(&table(url, "kept; delete from kept"), "does not exist");
    for sql in [
        "delete from kept",
        "delete from kept returning id",
        "with gone as (delete from kept returning id) select * from gone",
        "select wipe()",
        "select 1; commit; delete from kept",
        "select 1) as a, (select 2",
        "select $1::int",
        "",
    ] {
        assert!(matches!(read(&query(url, sql)), Err(Error::Settings(_))), "{sql}");
    }
    assert_eq!(ids(&table(url, "kept")), "1");
    let error = assert_refused(&query(url, "select ('private' || id)::int from kept"), "invalid input syntax");
    assert!(!error.to_string().contains("private"));
}

#[test]
fn a_cursor_is_compared_in_the_projects_zone() {
    SERVER.run(
        "create table marks (id int, zoned timestamptz, local timestamp, day date, words text);
         insert into marks values (1, '2026-03-29 00:59:59Z', '2026-03-29 01:59:59', '2026-03-29'),
             (2, '2026-03-29 01:30Z', '2026-03-29 02:30', '2026-03-30'),
             (3, '2026-03-29 02:00Z', '2026-03-29 04:00', '2026-03-31'), (null, null, null, null)",
    );
    let all = Fetch { zone: Zone::Europe__Berlin, ..table(&SERVER.url(), "marks") };
    // Berlin's clocks skipped 02:30 that night, and it is read as 01:30 in UTC.
    for column in ["zoned", "local", "day"] {
        assert_eq!(ids(&since(&all, column, time("2026-03-29T01:30:00Z"))), "2 3 null", "{column}");
        assert_eq!(ids(&since(&all, column, Mark::Time(Instant(i64::MIN)))), "1 2 3 null", "{column}");
    }
    assert_eq!(ids(&since(&all, "local", time("2026-03-29T01:30:00.000001Z"))), "3 null");
    assert_eq!(ids(&since(&all, "day", time("2026-03-29T22:00:00Z"))), "2 3 null");
    assert_eq!(ids(&since(&all, "id", Mark::Int(3))), "3 null");
    assert_refused(&since(&all, "words", time("2026-03-29")), "must hold dates or timestamps");
    assert_refused(&since(&all, "zone", Mark::Int(1)), "did you mean `zoned`?");
}

#[test]
fn a_lookback_finds_a_row_that_commits_late() {
    SERVER.run("create table late (id int, at timestamptz)");
    let mut slow = SERVER.run("begin; insert into late values (1, '2026-03-01 10:00Z')");
    SERVER.run("insert into late values (2, '2026-03-01 10:01Z')");
    let all = table(&SERVER.url(), "late");
    assert_eq!(ids(&all), "2");
    slow.batch_execute("commit").unwrap();
    assert_eq!(ids(&since(&all, "at", time("2026-03-01 10:01"))), "2");
    assert_eq!(ids(&since(&all, "at", time("2026-03-01 09:56"))), "1 2");
}

#[test]
fn a_read_sees_one_snapshot() {
    SERVER.run("create table busy as select generate_series(1, 100000) as id");
    let wide = query(&SERVER.url(), "select id, repeat('x', 500) from busy");
    let batches = fetch(&wide, &Cancel::default()).unwrap();
    SERVER.run("delete from busy where id > 99000; insert into busy values (0)");
    assert!(cells(&gather(batches).unwrap(), "id").into_iter().eq((1..=100_000).map(|id| id.to_string())));
}

#[test]
fn a_table_that_is_being_reloaded_is_not_read_as_empty() {
    SERVER.run("create table reloaded as select 1 as id");
    let mut loader = SERVER.run("begin; truncate reloaded; insert into reloaded values (2)");
    let reader = std::thread::spawn(|| ids(&table(&SERVER.url(), "reloaded")));
    SERVER.wait_for("exists (select from pg_locks where relation = 'reloaded'::regclass and not granted)");
    loader.batch_execute("commit").unwrap();
    assert_eq!(reader.join().unwrap(), "2");
}
