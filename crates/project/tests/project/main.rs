//! What a wrong project is told, and what counts as a change to a right one.
#![allow(clippy::unwrap_used)]

mod damage;

use tidegate_core::Digest;
use tidegate_project::sql::Query;
use tidegate_project::{Env, Project, Test};

fn load(files: &[(&str, &str)]) -> Result<Project, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("assets")).unwrap();
    let base = [("tidegate.yaml", "name: shop\nvars: {rate: 2}"), ("assets/orders.yaml", "source: {files: a.csv}")];
    for (name, text) in base.iter().chain(files) {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let env = Env::new([("SECRET".to_owned(), "hunter2".to_owned())]);
    Project::load(folder.path(), &Default::default(), env).map_err(|problems| problems.0[0].to_string())
}

#[test]
fn each_mistake_is_explained_at_its_line() {
    let yaml = [
        ("source: {files: a}\ncolums: {}", ":2: unknown key `colums` (did you mean `columns`?)"),
        (
            "source: {files: a}\ncolumns:\n  x:\n    requierd: true",
            ":4: unknown key `requierd` (did you mean `required`?)",
        ),
        ("source: {files: a}\ncolumns: {x: int}", "write `x: { type: int }`"),
        ("source: {files: a}\ncolumns: {x: {required: yes}}", ":2: expected `true` or `false`, found `yes`"),
        ("source: {files: a}\ncolumns: {x: {references: order.id}}", "did you mean `orders`?"),
        ("source: {files: a}\nkey: a\nkey: b", ":3: this is not valid YAML"),
        ("source: {files: a}\nupsert: {}", ":2: `upsert` needs a `key`"),
        ("source: {files: '${ABSENT}'}", ":1: the environment variable `ABSENT` is not set"),
        ("source: {files: a}\ntimeout: ${SECRET}", "`${SECRET}` is not a duration"),
        ("source: {files: a}\nchecks:\n  - x > 0\n  - ts < now()", ":4: `now` changes from run to run"),
        ("source: {files: a}\nchecks: [{expect: count(*) > 0, tolerate: 0.1}]", "does not count rows"),
        ("source: {files: a}\ndrop: {big: x > avg(x)}", "one row at a time"),
        (
            "features: {from: orders, entity: a, time: t, values: {n: median(x) over 1h}}",
            "cannot be computed over a window",
        ),
        ("features: {from: orders, entity: a, time: t, values: {n: sum(x)}}", "`sum(x) over 24h`"),
        ("training_set: {from: orders, time: t, features: orders}", "is a source, not a feature group"),
        ("model: {from: orders, label: y, inputs: x, algorithm: logistic}\nchecks: [acu > 0.5]", "did you mean `auc`?"),
        ("", "expected one of `source`"),
    ];
    let sql = [
        ("select *\nfrom ordrs", ":2: there is no asset named `ordrs` (did you mean `orders`?)"),
        ("select * from bad", "`bad` depends on itself: bad → bad"),
        ("/*---\nkey: a\n---*/\nselect current_date", ":4: `current_date` changes from run to run"),
        ("/*---\nkey: a\ndorp: {}\n---*/\nselect 1", ":3: unknown key `dorp`"),
        ("select 1;\nselect 2", "more than one statement"),
        ("delete from orders", "not a query"),
        ("select 1 into other", "not a query"),
        ("select * from read_csv('a.csv')", "is not an asset"),
        ("select * from rejected.orders", "depends on past runs"),
        ("select\n$rat", ":2: there is no variable `$rat` here (did you mean `$rate`?)"),
        ("select $start", "with a `partition`"),
        ("select 1 +\n\n)", ":3: this is not valid SQL"),
    ];
    let cases = yaml.map(|case| ("assets/bad.yaml", case)).into_iter().chain(sql.map(|case| ("assets/bad.sql", case)));
    for (file, (text, expected)) in cases {
        let said = load(&[(file, text)]).unwrap_err();
        assert!(said.starts_with(file) && said.contains(expected), "{text}\n{said}");
    }
}

#[test]
fn a_with_name_hides_an_asset_only_where_it_is_in_scope() {
    let tables = |sql| Query::step(sql).unwrap().tables.iter().map(|table| table.value.to_string()).collect::<Vec<_>>();
    assert_eq!(tables("with a as (select * from a), b as (select * from a) select * from b, c"), ["a", "c"]);
    assert_eq!(tables("select * from (with a as (select 1) select * from a) x join A using (id)"), ["a"]);
    assert_eq!(tables("with recursive r as (select 1 union all select * from r) select * from r"), [""; 0]);
    assert_eq!(tables("select (select max(x) from history.t) where exists (select 1 from u)"), ["history.t", "u"]);
}

#[test]
fn comments_layout_and_case_are_not_code() {
    let code = |sql| Digest::of(&Query::step(sql).unwrap());
    assert_eq!(code("select x from t where y = 'a'"), code("-- why\nSELECT X /* so */\n FROM t WHERE y='a';"));
    assert_ne!(code("select x from t where y = 'a'"), code("select x from t where y = 'A'"));
}

#[test]
fn yaml_keeps_what_people_mean() {
    let text = "source: {files: a}\ncolumns: {Price: {type: decimal(12,2)}, c: {allowed: [NO, 007, on]}}\n\
                checks: [coalesce(a, b) > 0, 5 < median(x)]";
    let project = load(&[("assets/t.yaml", &format!("\u{feff}{}", text.replace('\n', "\r\n")))]).unwrap();
    let checks = &project.assets["t"].contract.checks;
    let names: Vec<_> = checks.iter().map(|check| check.name.as_str()).collect();
    assert_eq!(names, ["price.exists", "price.type", "c.exists", "c.allowed", "coalesce(a, b) > 0", "5 < median(x)"]);
    assert!(matches!(&checks[3].test, Test::Allowed(_, values) if format!("{values:?}") == "[NO, 007, on]"));
    assert!(
        matches!(&checks[5].test, Test::Measure { observed, expected, .. } if observed == "median(x)" && expected == "> 5")
    );
}
