//! Numbers and dates as people write them, and the ones that could mean two things.

use tidegate_core::Zone;

use crate::{Source, csv, filler};

fn read(kind: &str, cell: &str) -> Option<String> {
    let mut source = Source { zone: Some(Zone::Asia__Kolkata), ..Source::default().declare("x", kind) };
    source.csv(format!("x,y\n\"{cell}\",1\n")).sound_rows().pop().map(|row| row.replace("|1", ""))
}

#[test]
fn spellings_are_read_exactly() {
    let cases = [
        ("int", "1,23,456", "123456"),
        ("int", "1'000", "1000"),
        ("int", "-9223372036854775808", "-9223372036854775808"),
        ("int", "9007199254740993.0", "9007199254740993"),
        ("float", "1\u{a0}234,5", "1234.5"),
        ("float", "(3.50)", "-3.5"),
        ("float", "3.5-", "-3.5"),
        ("float", "−.5e1", "-5.0"),
        ("float", "-Infinity", "-inf"),
        ("decimal(6,2)", "1,234.500", "1234.50"),
        ("bool", "Y", "true"),
        ("date", "31-Jan-2024", "2024-01-31"),
        ("date", "January 31, 2024", "2024-01-31"),
        ("date", "2024/1/31", "2024-01-31"),
        ("date", "20240131", "2024-01-31"),
        ("date", "2024-01-31 00:00:00", "2024-01-31"),
        ("timestamp", "2026-03-01", "2026-02-28T18:30:00Z"),
        ("timestamp", "2026-03-01 10:00:00", "2026-03-01T04:30:00Z"),
        ("timestamp", "3/14/2026 12:05 AM", "2026-03-13T18:35:00Z"),
        ("timestamp", "2026-03-01T10:00:00.1234567-0130", "2026-03-01T11:30:00.123456Z"),
        ("timestamp", "2026-03-01 10:00:00+02", "2026-03-01T08:00:00Z"),
    ];
    for (kind, cell, value) in cases {
        assert_eq!(read(kind, cell).as_deref(), Some(value), "{cell}");
    }
}

#[test]
fn what_would_change_is_refused() {
    let cases = [
        ("int", "9223372036854775808"),
        ("int", "12,34,5"),
        ("float", "9007199254740993"),
        ("float", "1e999"),
        ("float", "1e-999"),
        ("float", "5%"),
        ("decimal(4,2)", "100.00"),
        ("decimal(4,2)", "0.125"),
        ("date", "2026-02-30"),
        ("date", "03/14/26"),
        ("date", "2026-03-01 10:00:00"),
        ("timestamp", "2026-03-01 24:00:00"),
        ("timestamp", "2026-03-01 10:00:00 IST"),
        ("timestamp", "1772359200"),
    ];
    for (kind, cell) in cases {
        assert_eq!(read(kind, cell), None, "{cell}");
    }
}

#[test]
fn an_ambiguous_date_is_settled_or_refused() {
    let unsure = "id,day\n1,03/04/2026\n";
    assert_eq!(csv(unsure).fault(&["line 2", "`format`"]).column, None);
    assert_eq!(csv("a,b\n03/04/2026,14/04/2026\n").rows(), ["2026-04-03|2026-04-14"]);
    let far = csv(format!("{}2,04/14/2026,p\n", filler("03/04/2026")));
    assert!(far.rows()[0].starts_with("1|2026-03-04") && far.passes == 2);

    let mut source = Source::default();
    source.csv("id,day\n1,14/04/2026\n");
    assert_eq!(source.csv(unsure).rows(), ["1|2026-04-03"]);
    assert_eq!(source.csv(format!("{unsure}2,04/14/2026\n")).rows()[0], "1|2026-03-04");
    source.csv(unsure).fault(&["`format`"]);
}

#[test]
fn a_format_decides_and_implies_the_type() {
    let with = |format: &str| {
        Source::default().declare("x", "").with(|reading| reading.columns[0].format = Some(format.into()))
    };
    assert_eq!(with("%m/%d/%y").csv("x\n03/04/26\n").rows(), ["2026-03-04"]);
    assert_eq!(with("%Y-%d-%m").csv("x\n2026-03-04\n").rows(), ["2026-04-03"]);
    assert_eq!(with("%b %Y").csv("x\nMar 2026\n").rows(), ["2026-03-01"]);
    assert_eq!(with("%s").csv("x\n86400\n").rows(), ["1970-01-02T00:00:00Z"]);
    with("%d/%m/%Y").csv("x\n03/04/26\n").fault(&["is not a date", "%d/%m/%Y"]);
}

#[test]
fn an_ambiguous_mark_is_settled_or_refused() {
    assert_eq!(csv("a,b\n\"1,234\",1.234\n").rows(), ["1234|1.234"]);
    assert_eq!(csv("a;b\n1.234;2,5\n").rows(), ["1234|2.5"]);
    assert_eq!(csv("a;b\n1,234;2.5\n").rows(), ["1234|2.5"]);
    assert_eq!(csv("a\tb\n1.234\tx\n").rows(), ["1.234|x"]);
    for text in ["a;b\n1.234;x\n", "a;b\n1,234;x\n", "a\tb\n1,234\tx\n", "a,b\n1.234,\"1,2\"\n"] {
        csv(text).fault(&["line 2", "`decimal`"]);
    }
    let mut comma = Source::default().with(|reading| reading.decimal = Some(b','));
    assert_eq!(comma.csv("a;b\n1.234;1,234\n").rows(), ["1234|1.234"]);
    comma.csv("a;b\n1;2.5\n").fault(&["is not a float"]);
}

#[test]
fn a_learned_mark_holds_for_files_with_the_same_delimiter() {
    let mut source = Source::default();
    source.csv("a,b\n2.5,x\n");
    source.csv("a;b\n1.234;x\n").fault(&["`decimal`"]);
    source.csv("a;b\n2,5;x\n");
    assert_eq!(source.csv("a;b\n1.234;x\n").rows(), ["1234.0|x"]);
}
