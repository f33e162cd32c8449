//! SQLite's loose types are read exactly or refused.

use rusqlite::Connection;
use tempfile::TempDir;
use tidegate_core::Type;

use super::*;

fn database(sql: &str) -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("shop.db");
    Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    (folder, file.to_str().unwrap().into())
}

#[test]
fn types_come_from_declarations_and_else_from_values() {
    let (_folder, url) = database(
        "create table t (a bigint, b decimal(8,2), c varchar(3), d blob, e boolean, f date, g datetime, h, i json);
         insert into t values (9223372036854775807, 2, 7, x'00ff', 1, '2026-03-01', '2026-03-01 10:00', 1, '{}');
         insert into t (h) values (0.5)",
    );
    let batch = read(&Fetch { zone: Zone::Asia__Kolkata, ..table(&url, "t") }).unwrap();
    for (name, kind, shown) in [
        ("a", Type::Int, ["9223372036854775807", "null"]),
        ("b", Type::Float, ["2.0", "null"]),
        ("c", Type::Text, ["7", "null"]),
        ("d", Type::Binary, ["00ff", "null"]),
        ("e", Type::Bool, ["true", "null"]),
        ("f", Type::Date, ["2026-03-01", "null"]),
        ("g", Type::Timestamp, ["2026-03-01T04:30:00Z", "null"]),
        ("h", Type::Float, ["1.0", "0.5"]),
        ("i", Type::Text, ["{}", "null"]),
    ] {
        assert_eq!(*batch[name].data_type(), kind.arrow(), "{name}");
        assert_eq!(cells(&batch, name), shown);
    }
    let none = read(&since(&query(&url, "select * from t where a > 0"), "h", Mark::Int(2))).unwrap();
    assert_eq!((none.num_rows(), none["i"].data_type()), (0, &Type::Text.arrow()));
}

#[test]
fn a_stray_value_is_refused_by_column_and_row() {
    for (declared, good, stray) in [
        ("int", "1", "'private'"),
        ("int", "1", "1.5"),
        ("real", "1", "''"),
        ("numeric", "1.5", "9007199254740993"),
        ("text", "'a'", "x'00'"),
        ("text", "'a'", "cast(x'ff' as text)"),
        ("bool", "0", "2"),
        ("date", "'2026-03-01 00:00'", "'2026-03-01 10:00'"),
        ("datetime", "'2026-03-01'", "'03/04/2026'"),
        ("datetime", "'2026-03-01'", "1772359200"),
        ("", "1", "'1'"),
    ] {
        let (_folder, url) =
            database(&format!("create table t (x {declared}); insert into t values ({good}), ({stray})"));
        let error = assert_refused(&table(&url, "t"), "column `x` cannot be read at row 2");
        assert!(!error.to_string().contains("private"));
    }
}

#[test]
fn a_cursor_compares_times_and_not_their_spellings() {
    for declared in ["text", "timestamp", ""] {
        let (_folder, url) = database(&format!(
            "create table t (id int, \"Changed At\" {declared});
             insert into t values (1, '2026-03-01T09:59:59.999'), (2, '2026-03-01 10:00'), (3, '2026-03-01T09:00:00Z'),
                 (4, '2026-02-28T23:30:00-10:00'), (5, '2026-03-01 14:00:00+05:30'), (6, '2026-03-02'), (7, null),
                 (8, '2026-10-25 02:30:00')"
        ));
        let all = Fetch { zone: Zone::Europe__Berlin, ..table(&url, "t") };
        let recent = since(&all, "changed_at", time("2026-03-01T09:00:00Z"));
        assert_eq!(ids(&recent), "2 3 4 6 7 8");
        Connection::open(&url).unwrap().execute_batch("insert into t values (9, '03/04/2026')").unwrap();
        assert_refused(&recent, "at row 9");
        assert_refused(&since(&all, "changed_at", Mark::Int(1)), "must hold whole numbers");
    }
}

#[test]
fn many_rows_stream_from_one_snapshot() {
    let (_folder, url) = database(
        "pragma journal_mode = wal;
         create table t as with recursive n(id) as (select 1 union all select id + 1 from n limit 90000) select * from n",
    );
    let batches = fetch(&since(&table(&url, "t"), "id", Mark::Int(11)), &Cancel::default()).unwrap();
    Connection::open(&url).unwrap().execute_batch("delete from t where id > 89000").unwrap();
    assert_eq!(gather(batches).unwrap().num_rows(), 89_990);
}

#[test]
fn the_file_is_found_and_never_made_or_changed() {
    let (folder, url) = database("create table \"a\"\"b\" as select 1 as id; create table t as select 1 as id");
    let before = std::fs::read(&url).unwrap();
    let inside = |url: &str| Fetch { root: folder.path().into(), ..table(url, "main.a\"b") };
    for url in ["shop.db", "sqlite:shop.db", "sqlite:///shop.db", &format!("sqlite:///{url}"), &format!("sqlite:{url}")]
    {
        assert_eq!(ids(&inside(url)), "1", "{url}");
    }
    assert_refused(&inside("absent.db"), "SQLite file that exists");
    assert_eq!(ids(&query(&url, "select id from t -- all")), "1");
    let copy = format!("vacuum into '{url}.copy'");
    for sql in ["delete from t returning id", "select 1; delete from t", &copy, "select \"idd\" from t", "select ?", ""]
    {
        assert!(matches!(read(&query(&url, sql)), Err(Error::Settings(_))), "{sql}");
    }
    assert!(matches!(read(&table(&url, "absent")), Err(Error::Settings(_))));
    assert_eq!((std::fs::read(&url).unwrap(), std::fs::read_dir(&folder).unwrap().count()), (before, 1));
    std::fs::write(&url, "id,amount\n".repeat(100)).unwrap();
    assert_refused(&table(&url, "t"), "not a database");
}

#[test]
fn an_endless_query_is_stopped_and_lets_go_of_the_file() {
    let (_folder, url) = database("create table t as select 1 as id");
    assert_times_out(&query(
        &url,
        "with recursive n(id) as (select id from t union all select id from n) select max(id) from n",
    ));
    // A writer waits a few seconds for the reader's lock.
    Connection::open(&url).unwrap().execute_batch("delete from t").unwrap();
}
