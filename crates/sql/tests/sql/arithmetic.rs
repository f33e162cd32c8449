//! Safe arithmetic: a result is right, or it is an error.

use crate::site::Site;

/// Values come from a table, so that they are not worked out while the query is planned.
fn numbers() -> Site {
    let site = Site::with(&[
        ("numbers.csv", "n,zero,most,least,price,word\n7,0,9223372036854775807,-9223372036854775808,2.5,ab\n"),
        ("assets/numbers.yaml", "source: { files: numbers.csv }"),
    ]);
    site.run();
    site
}

#[test]
fn results_are_exact() {
    let site = numbers();
    let cases = [
        ("n / 2", "3.5"),
        ("7 / 2", "3.5"),
        ("n // 2", "3"),
        ("n / nullif(zero, 0)", ""),
        ("n + null", ""),
        ("most - 1 + 1", "9223372036854775807"),
        ("length(word) * 2147483647", "4294967294"),
        ("row_number() over () - 2", "-1"),
        ("zero <> 0 and n / zero > 1", "false"),
        ("zero = 0 or n / zero > 1", "true"),
        ("case when zero = 0 then 0 else n / zero end", "0.0"),
        ("case when n = 1 then 0 else price end * 3", "7.5"),
        ("case when n = 1 then length(word) else price end + 1", "3.5"),
        ("case when n = 1 then 0 else cast(price as decimal(4,2)) end - 1", "1.50"),
        ("-case when n = 1 then 0 else price end", "-2.5"),
        ("sum(case when n = 1 then 0 else price end) + 1", "3.5"),
        ("(select max(x + 1) from (select null as x union all select price from numbers))", "3.5"),
        ("(select sum(x * 3) from (select n as x from numbers union all select price from numbers))", "28.5"),
        ("(select sum(x) from (values (9223372036854775807), (1), (-2)) as t(x))", "9223372036854775806"),
        ("(select sum(x) from (values (1e16), (1.0), (-1e16)) as t(x))", "1.0"),
        ("(select median(x) from (values (1), (2)) as t(x))", "1.5"),
        (&["n"; 40].join(" + "), "280"),
    ];
    for (sql, value) in cases {
        assert_eq!(site.query(&format!("select {sql} as value from numbers")), [value], "{sql}");
    }
}

#[test]
fn a_decimal_beyond_its_digits_is_never_published() {
    let site = numbers();
    let most = "9".repeat(38);
    site.write("assets/wide.sql", format!("select cast('{most}' as decimal(38,0)) + n as value from numbers"));
    assert_ne!(site.try_run().unwrap().status, tidegate_store::RunStatus::Passed);
}

#[test]
fn overflow_and_division_by_zero_are_errors() {
    let site = numbers();
    let overflows = [
        "most + 1",
        "least - 1",
        "most * 2",
        "-least",
        "least // -1",
        "9223372036854775807 + 1",
        "(select sum(most) from numbers, (values (1), (2)))",
    ];
    let divisions = ["n / zero", "price / zero", "n // zero", "n % zero", "1 / 0"];
    for (cases, said) in [(&overflows[..], "overflow"), (&divisions, "division by zero")] {
        for sql in cases {
            let answer = site.try_query(&format!("select {sql} as value from numbers"));
            assert!(answer.as_ref().is_err_and(|error| error.to_string().contains(said)), "{sql}: {answer:?}");
        }
    }
}

#[test]
fn rows_can_be_sorted_by_any_function_of_a_sum() {
    let site = Site::with(&[("t.csv", "n\n1\n4\n9\n"), ("assets/t.yaml", "source: { files: t.csv }")]);
    site.run();
    for order in ["abs(n - 5)", "sqrt(abs(n - 5))", "ln(1 + abs(n / 2 - 2))", "log(2, abs(n - 5))", "cosh(n - 4)"] {
        let queries = [
            format!("select n from t order by {order} limit 1"),
            format!("select n from (select n, rank() over (partition by n > 0 order by {order}) r from t) where r = 1"),
            format!("select (select first_value(n order by {order}) from t)"),
        ];
        queries.iter().for_each(|query| assert_eq!(site.query(query), ["4"], "{query}"));
    }
}
