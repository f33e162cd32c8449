//! Each quick way through a query gives what a plainer query does, which cannot take that way.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tidegate_core::{Cancel, Column, Instant, Type, Zone, schema_of};
use tidegate_project::sql::TableName;
use tidegate_run::engine::{Bindings, Data, Engine, File, Table};
use tidegate_sql::DataFusion;

use crate::site::{Site, daily, lines};

const HOUR: i64 = 3_600_000_000;

/// Every column but `id` has blanks and ties. The times are of the hours around `around`.
fn table(rows: i64, around: Instant) -> Table {
    let random = &mut ChaCha8Rng::seed_from_u64(7);
    let mut draw = |below: i64| {
        Vec::from_iter((0..rows).map(|_| Some(random.random_range(0..below)).filter(|_| random.random_bool(0.9))))
    };
    let floats = [-2.5, -0.0, 0.0, 0.1, 7.0, 1e17, f64::NAN];
    let times = draw(400).into_iter().map(|step| Some(around.0 + (step? - 200) * HOUR / 4 - step? % 2));
    let arrays: Vec<ArrayRef> = vec![
        Arc::new(Int64Array::from_iter_values(0..rows)),
        Arc::new(Int64Array::from(draw(rows / 12))),
        Arc::new(Int64Array::from_iter(draw(9).into_iter().map(|n| Some(n? - 4)))),
        Arc::new(Float64Array::from_iter(draw(7).into_iter().map(|n| Some(floats[n? as usize])))),
        Arc::new(StringArray::from_iter(draw(9).into_iter().map(|n| Some("ab".repeat(n? as usize))))),
        Arc::new(TimestampMicrosecondArray::from_iter(times).with_timezone("UTC")),
    ];
    let kinds = [Type::Int, Type::Int, Type::Int, Type::Float, Type::Text, Type::Timestamp];
    let names = ["id", "shop", "n", "x", "name", "ts"];
    let columns = Vec::from_iter(names.into_iter().zip(kinds).map(|(name, kind)| Column::new(name, kind)));
    let all = RecordBatch::try_new(schema_of(&columns), arrays).unwrap();
    let batches = (0..all.num_rows()).step_by(700).map(|start| all.slice(start, 700.min(all.num_rows() - start)));
    Table::in_memory(columns, batches.collect())
}

/// Both on one thread and, as if the table were large, on three.
#[track_caller]
fn assert_alike(zone: Zone, table: &Table, pairs: &[(String, String)]) {
    let engine = DataFusion::new(zone, &Default::default());
    let answer = |query: &str, rows: u64| {
        let tables = [(TableName::published("t"), Table { rows, ..table.clone() })];
        let plan = engine.plan(query, tables.into(), &Bindings::default());
        plan.and_then(|plan| lines(plan.run(None, &Cancel::default())?))
            .unwrap_or_else(|error| panic!("{query}: {error}"))
    };
    rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap().install(|| {
        for (quick, plain) in pairs {
            let expected = answer(plain, 0);
            assert!(!expected.is_empty(), "{plain}");
            for rows in [0, 1_000_000] {
                let found = answer(quick, rows);
                let wrong = found.iter().zip(&expected).find(|(found, expected)| found != expected);
                assert_eq!((wrong, found.len()), (None, expected.len()), "{zone}: {quick}");
            }
        }
    });
}

/// Rows that come in order of their groups make an aggregate give up its first groups before it has seen the rest.
const SOURCES: [&str; 2] = ["t", "(select * from t order by shop limit 100000)"];

#[test]
fn an_aggregate_of_distinct_values_is_that_of_the_distinct_rows() {
    let calls = ["count name", "count x", "count ts", "count cast(ts as date)", "count n > 0", "count [n]"];
    let calls =
        calls.into_iter().chain(["sum n", "sum x", "avg x", "median x", "var n", "sum cast(n as decimal(9, 2))"]);
    let mut pairs = Vec::new();
    for (function, value) in calls.filter_map(|call| call.split_once(' ')) {
        let quick = format!("{function}(distinct {value}) filter (where n <> 2)");
        let rows = format!("case when n <> 2 then {value} end as v from t");
        let plain = format!("select shop, {function}(v) from (select distinct shop, {rows}) group by shop");
        pairs.extend(SOURCES.map(|from| (format!("select shop, {quick} from {from} group by shop"), plain.clone())));
        pairs.push((format!("select {quick} from t"), format!("select {function}(v) from (select distinct {rows})")));
    }
    assert_alike(Zone::UTC, &table(2400, Instant(0)), &pairs);
}

#[test]
fn an_aggregate_of_a_group_is_that_of_its_rows_alone() {
    let calls = [
        "median(x)",
        "quantile(n, 0.3) filter (where x > 0)",
        "percentile_cont(0.2) within group (order by n desc)",
        "extract(epoch from median(ts - timestamp '1970-01-01'))",
        "array_agg(name order by n desc, id)",
        "array_agg(n order by name nulls first, id desc) filter (where x > 1)",
        "array_agg(distinct name order by name desc)",
        "array_sort(array_agg(distinct n) filter (where x > 1))",
        "string_agg(name, '-' order by cast(ts as date), id)",
        "string_agg(distinct name, '-' order by name) filter (where n > 2)",
    ];
    let shops = ["shop = 0", "shop = 1", "shop = 58", "shop = 199", "shop is null"];
    let mut pairs = Vec::new();
    for call in calls {
        let plain = shops.map(|shop| format!("select max(shop) as shop, {call} as v from t where {shop}"));
        // The `limit` keeps the choice of shops from reaching the aggregate.
        let all = |from| format!("select shop, {call} as v from {from} group by shop limit 1000");
        let quick = |from| format!("select * from ({}) where {}", all(from), shops.join(" or "));
        pairs.extend(SOURCES.map(|from| (quick(from), plain.join(" union all "))));
    }
    assert_alike(Zone::UTC, &table(2400, Instant(0)), &pairs);
}

#[test]
fn the_first_rows_of_each_window_are_those_of_a_full_ranking() {
    let cases = [
        ("row_number() over (partition by shop order by ts desc, id) as place", "<= 3"),
        ("row_number() over (partition by shop, name order by x nulls first, id) as place", "= 1"),
        ("row_number() over (partition by name order by 9007199254740993 - id) as place", "= 2"),
        ("rank() over (partition by shop order by x desc nulls last) as place", "< 3"),
        ("rank() over (partition by shop order by x) as place", "<= 4"),
        ("rank() over (partition by shop order by cast(ts as date), n) as place", "<= 2"),
        ("dense_rank() over (partition by shop order by n) as place", "<= 2"),
        ("rank() over (partition by shop order by id) as place, lead(n) over (partition by shop order by id)", "= 1"),
        ("rank() over (partition by shop order by id) as place, count(*) over (partition by name)", "= 1"),
        ("rank() over (partition by shop order by id) as other, cast(n + 4 as bigint unsigned) as place", "= 1"),
    ];
    let pair = |(ranked, test): (&str, &str)| {
        let query = |place: &str| format!("select * from (select id, {ranked} from t) where {place} {test}");
        (query("place"), query("place / 1"))
    };
    assert_alike(Zone::UTC, &table(2400, Instant(0)), &cases.map(pair));
    // Enough rows to be sifted on the way.
    let many = "select value from (select value, rank() over (partition by value % 2 order by abs(value - 290000) * \
        (value % 2) + value * (1 - value % 2)) as place from range(300000)) where place <= 2";
    let known = "values (0), (2), (289999), (290001)";
    assert_alike(Zone::UTC, &table(24, Instant(0)), &[(many.to_owned(), format!("select * from ({known})"))]);
}

#[test]
fn the_date_of_an_instant_is_that_of_the_local_clock() {
    let changes = [
        (Zone::UTC, "1970-01-01"),
        (Zone::America__New_York, "2026-11-01"),
        (Zone::Asia__Kolkata, "2026-03-01"),
        // A day was left out, clocks went forward at midnight, and they went back across it.
        (Zone::Pacific__Apia, "2011-12-30"),
        (Zone::America__Sao_Paulo, "2018-11-04"),
        (Zone::America__St_Johns, "2006-10-29"),
    ];
    let query = |day: &str| format!("select {day} as day, count(*), sum(id) from t group by 1");
    let pairs = [(query("cast(ts as date)"), query("to_char(ts, '%Y-%m-%d')"))];
    for (zone, day) in changes {
        assert_alike(zone, &table(2400, Instant::parse(day, Zone::UTC).unwrap()), &pairs);
    }
}

#[test]
fn slices_that_are_read_ahead_get_their_own_rows_in_order_and_open_no_file() {
    let filters = [
        ("ts >= $start and ts < $end", true),
        ("ts > $start and ts <= $end and id % 2 = 0", true),
        ("ts between $start - interval '2 days' and $end", true),
        ("ts >= $start + interval '5 hours' and ts < $end - interval '5 hours'", true),
        ("day >= $start and day < $end", true),
        ("day = cast($start as date)", true),
        ("date_trunc('day', ts) = $start", true),
        ("ts < $end", false),
        ("ts >= $start and ts < $end and id > (select avg(id) from t)", false),
    ];
    let site = Site::new(Zone::America__New_York);
    site.write("assets/t.yaml", "source: { files: data/*.csv }\ndrift: off");
    for file in 0..3 {
        let row = |id: i64| match (4 + id * 7 % 9, id * 5 % 24) {
            (_, 2) => format!("{id},,\n"),
            (day, hour) => format!("{id},2026-03-{day:02} {hour:02}:00:00,2026-03-{day:02}\n"),
        };
        site.write(
            &format!("data/{file}.csv"),
            String::from_iter(["id,ts,day\n".to_owned()].into_iter().chain((file * 100..file * 100 + 100).map(row))),
        );
        site.run();
    }
    let (engine, cancel, store) =
        (DataFusion::new(Zone::America__New_York, &Default::default()), Cancel::default(), site.store());
    let ledger = store.ledger("t").unwrap();
    let file = |(path, file): (&String, &Arc<tidegate_store::DataFile>)| File {
        address: store.address(path),
        size: file.size,
        rows: file.rows(),
        span: None,
    };
    let files: Vec<_> = ledger.files.iter().map(file).collect();
    let data = Data::Files { files: files.clone(), by: None, distinct: false };
    let table = Table { columns: ledger.columns.clone(), key: vec![], rows: 300, data };
    let day = |day: i32| site.time(&format!("2026-03-{day:02}"));
    let slices = [2, 3, 4, 5, 7, 8, 9, 10, 11].map(|first| day(first)..day(first + 1));
    for (filter, is_shared) in filters {
        let query = format!("select array_agg(id) as ids from t where {filter}");
        let plan =
            engine.plan(&query, [(TableName::published("t"), table.clone())].into(), &Bindings::default()).unwrap();
        let all = || slices.clone().map(|slice| plan.run(Some(slice), &cancel).and_then(lines).ok());
        let alone = all();
        assert!(alone.iter().all(Option::is_some) && alone[4] != alone[5], "{filter}");
        assert_eq!(plan.read_ahead(&slices, &cancel), slices.len());
        let moved = || ledger.files.keys().map(|path| (store.local(path), store.local(path).with_extension("away")));
        moved().filter(|_| is_shared).for_each(|(here, away)| std::fs::rename(here, away).unwrap());
        assert_eq!(all(), alone, "{filter}");
        moved().filter(|_| is_shared).for_each(|(here, away)| std::fs::rename(away, here).unwrap());
    }
}

#[test]
fn rules_that_use_the_slice_see_their_own_when_slices_are_read_together() {
    let rows =
        String::from_iter((1..=5).flat_map(|day| [3, 20].map(|hour| format!("2026-03-0{day} {hour:02}:00:00\n"))));
    let step = daily(
        "ts",
        "drop: { early: \"ts < $start + interval '9 hours'\" }",
        "select ts from t where ts >= $start and ts < $end",
    );
    let mut site = Site::with(&[
        ("t.csv", &format!("ts\n{rows}")),
        ("assets/t.yaml", "source: { files: t.csv }"),
        ("assets/late.sql", &step),
    ]);
    site.as_of = site.time("2026-03-06");
    site.run();
    assert_eq!(site.query("select count(*), min(extract(hour from ts)) from late"), ["5,20"]);
}
