//! Which partitions a changed row reaches, and which files a filter may skip.

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::Date32Type;
use tidegate_core::{Calendar, Every, Instant, Zone, schema_of};
use tidegate_project::sql::TableName;
use tidegate_sql::DataFusion;

use crate::plans::{columns, plan};
use crate::site::Site;

const ZONES: [Zone; 3] = [Zone::UTC, Zone::America__New_York, Zone::Asia__Kolkata];

#[test]
fn a_row_reaches_the_partitions_whose_filters_it_passes_or_else_all() {
    // The row is at the very start of the third of five days, on which New York's clocks go forward.
    let filters = [
        ("ts >= $start and ts < $end", "..x.."),
        ("$end > ts and $start <= ts", "..x.."),
        ("ts > $start and ts <= $end", ".x..."),
        ("ts between $start and $end", ".xx.."),
        ("not (ts < $start or ts >= $end)", "..x.."),
        ("ts >= $start - interval '1 day' and ts < $end", "..xx."),
        ("ts + interval '1 day' >= $start and ts < $end", "..xx."),
        ("ts < $end", "..xxx"),
        ("day >= $start and day < $end", "..x.."),
        ("day = cast($start as date)", "..x.."),
        ("cast(ts as date) = cast($start as date)", "..x.."),
        ("date_trunc('day', ts) = $start", "..x.."),
        ("ts >= $start and ts < $end and name = 'late'", "..x.."),
        ("ts >= $start and ts < $end and name = 'other'", "....."),
        ("ts >= $start and ts < $end or name = 'other'", "xxxxx"),
        ("ts is distinct from $start", "xxxxx"),
        ("ts >= $start and ts < $end and id / (id - 1) > 0", "..x.."),
        ("true", "xxxxx"),
    ];
    let slice = "ts >= $start and ts < $end";
    let queries = [
        (format!("select t.id from u join t using (id) where u.{}", slice.replace("and ", "and u.")), "xxxxx"),
        (format!("select id, (select count(*) from t) from t where {slice}"), "xxxxx"),
        (format!("select id from u where id not in (select id from t where {slice})"), "..x.."),
        (format!("select * from (select ts, sum(id) over (order by ts) from t) where {slice}"), "xxxxx"),
        (format!("select * from (select ts from t order by ts limit 3) where {slice}"), "xxxxx"),
        (format!("select * from (select max(ts) as ts from t group by name) where {slice}"), "xxxxx"),
        (format!("select id from t where {slice} union all select id from t where ts = $end"), ".xx.."),
    ];
    let cases = filters.map(|(filter, reached)| (format!("select id from t where {filter}"), reached));
    let mut wrong = Vec::new();
    for zone in ZONES {
        let (engine, days) = (DataFusion::new(zone, &Default::default()), Calendar { every: Every::Day, zone });
        let [first, time, until] =
            ["2026-03-06", "2026-03-08", "2026-03-11"].map(|day| Instant::parse(day, zone).unwrap());
        let slices: Vec<_> = days.complete(first, until).map(|start| start..days.end_of(start)).collect();
        let cells: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from(vec![1])),
            Arc::new(TimestampMicrosecondArray::from(vec![time.0]).with_timezone("UTC")),
            Arc::new(Date32Array::from(vec![Date32Type::from_naive_date(time.date(zone))])),
            Arc::new(StringArray::from(vec!["late"])),
        ];
        let (row, table) = (RecordBatch::try_new(schema_of(&columns()), cells).unwrap(), TableName::published("t"));
        for (query, expected) in cases.iter().chain(&queries) {
            let plan = plan(&engine, query);
            let rows = [tidegate_store::select(&row, &plan.reads(&table).unwrap()).unwrap()];
            let reached = plan.reached(&table, &rows, &slices).unwrap();
            let found: String = reached.into_iter().map(|reached| if reached { 'x' } else { '.' }).collect();
            wrong.extend((found != *expected).then(|| format!("{zone}: {query}: {found}")));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn skipping_files_loses_no_row() {
    for zone in ZONES {
        let site = Site::new(zone);
        site.write("assets/t.yaml", "source: { files: data/*.csv }\npartition: { by: ts, every: day }");
        for day in 7..=9 {
            site.write(
                &format!("data/{day}.csv"),
                format!("ts\n2026-03-0{day} 00:00:00\n2026-03-0{day} 23:59:59.999999\n"),
            );
            site.run();
        }
        let (midnight, last) = ("'2026-03-08'", "'2026-03-08 23:59:59.999999'");
        let comparisons = [
            ("ts", midnight.to_owned(), [2, 1, 4]),
            ("ts", format!("date {midnight}"), [2, 1, 4]),
            ("ts", format!("timestamp {last}"), [3, 1, 3]),
            ("cast(ts as date)", midnight.to_owned(), [2, 2, 4]),
            ("date_trunc('day', ts)", format!("timestamp {midnight}"), [2, 2, 4]),
        ];
        for (value, limit, rows) in comparisons {
            let count = |operator| site.query(&format!("select ts from t where {value} {operator} {limit}")).len();
            assert_eq!(["<", "=", ">="].map(count), rows, "{zone}: {value} against {limit}");
        }
    }
}
