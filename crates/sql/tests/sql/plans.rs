//! What is read from a query without running it: its lineage, its cautions and its special functions.

use std::collections::BTreeSet;

use tidegate_core::{Column, Type, Zone};
use tidegate_project::sql::{AGGREGATES, CHANGING, TableName};
use tidegate_run::engine::{Bindings, Data, Engine, Plan, Table};
use tidegate_sql::DataFusion;

/// Plans a query over empty tables `t` and `u`, each with the key `id`.
pub fn plan(engine: &DataFusion, query: &str) -> Box<dyn Plan> {
    let table = |name| {
        let table = Table {
            columns: columns(),
            key: vec!["id".to_owned()],
            rows: 0,
            data: Data::Files { files: vec![], by: None, distinct: false },
        };
        (TableName::published(name), table)
    };
    engine
        .plan(query, [table("t"), table("u")].into(), &Bindings::default())
        .unwrap_or_else(|error| panic!("{query}: {error}"))
}

pub fn columns() -> Vec<Column> {
    vec![
        Column::new("id", Type::Int),
        Column::new("ts", Type::Timestamp),
        Column::new("day", Type::Date),
        Column::new("name", Type::Text),
    ]
}

#[test]
fn lineage_names_the_columns_that_values_are_made_from() {
    let engine = DataFusion::new(Zone::UTC, &Default::default());
    let cases = [
        ("select upper(name), id + 1, 1 from t where day > '2026-01-01'", "t.name; t.id; "),
        ("select case when name = 'a' then id end from t", "t.id t.name"),
        ("select day, max(name), count(*) from t group by day", "t.day; t.name; "),
        ("select lag(name) over (partition by day order by id) from t", "t.name"),
        ("select percentile_cont(0.5) within group (order by id) from t", "t.id"),
        ("select t.name, u.day from t join u using (id)", "t.name; u.day"),
        ("select name from t union select cast(id as text) from u", "t.name u.id"),
        ("with c(a, b) as (select name, id from t) select b, a from c order by a limit 3", "t.id; t.name"),
        ("select (select max(name) from u where u.id = t.id) from t", "u.name"),
        ("select distinct on (day) name from t order by day, id", "t.name"),
        ("select unnest(string_to_array(name, ' ')) from t", "t.name"),
        ("select named_struct('who', name)['who'] from t", "t.name"),
        ("with recursive r as (select name from t union all select name || 'a' from r) select * from r", "t.name"),
    ];
    for (query, expected) in cases {
        let origins = |origins: BTreeSet<(String, String)>| {
            Vec::from_iter(origins.iter().map(|(table, column)| format!("{table}.{column}"))).join(" ")
        };
        assert_eq!(
            Vec::from_iter(plan(&engine, query).lineage().into_iter().map(origins)).join("; "),
            expected,
            "{query}"
        );
    }
}

#[test]
fn a_query_that_leaves_its_result_open_gets_a_caution() {
    let engine = DataFusion::new(Zone::UTC, &Default::default());
    let cases = [
        ("select * from t limit 3", Some("limit")),
        ("select * from t order by day limit 3", Some("limit")),
        ("select * from t order by day, id limit 3", None),
        ("select day from t order by day limit 3", None),
        ("select day, count(*) from t group by day order by day limit 3", None),
        ("select t.id, u.name from t join u using (day) order by t.id limit 3", Some("limit")),
        ("select (select name from u limit 1) from t", Some("limit")),
        ("select id, row_number() over (order by day) from t", Some("row_number")),
        ("select id, row_number() over (partition by day order by id) from t", None),
        ("select id, rank() over (order by day), sum(id) over (order by day) from t", None),
        ("select sum(id) over (order by day rows 2 preceding) from t", Some("sum")),
        ("select array_agg(name) over (partition by day) from t", Some("array_agg")),
        ("select distinct on (day) name from t order by day", Some("distinct on")),
        ("select distinct on (day) name from t order by day, id", None),
        ("select string_agg(name, ',') from t", Some("string_agg")),
        ("select array_agg(name order by name), first_value(name order by id) from t", None),
        ("select corr(id, id) from t", Some("corr")),
    ];
    let wrong = cases.iter().filter(|(query, about)| {
        let cautions = plan(&engine, query).cautions();
        Vec::from_iter(cautions.iter().filter_map(|caution| caution.split('`').nth(1))) != Vec::from_iter(*about)
    });
    assert_eq!(Vec::from_iter(wrong), Vec::<&(&str, Option<&str>)>::new());
}

#[test]
fn the_project_knows_the_engines_special_functions() {
    let (aggregates, changing) = DataFusion::new(Zone::UTC, &Default::default()).special_functions();
    // The first are rewritten before the engine sees them. Of the rest, two are words of SQL that it has no function
    // for, and one changes only with a release.
    let (added, words) = (["dropped_share", "null_share", "rows_in"], ["localtime", "localtimestamp", "version"]);
    let aggregates: BTreeSet<&str> = aggregates.iter().map(String::as_str).chain(added).collect();
    assert_eq!(aggregates, AGGREGATES.iter().copied().collect());
    let changing: BTreeSet<&str> = changing.iter().map(String::as_str).chain(words).collect();
    assert_eq!(changing, CHANGING.iter().flat_map(|(names, _)| *names).copied().collect());
}
