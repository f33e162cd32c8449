//! Types: inferred, remembered and declared.

use crate::{Source, csv, filler};

#[test]
fn codes_and_big_numbers_survive() {
    let loaded = csv(
        "zip,id,huge,mixed,phone,ip\n007,9007199254740993,12345678901234567890,9007199254740993,+4915112345,192.168.100.200\n120,1,1,0.5,+4915112346,172.168.100.201\n",
    );
    assert_eq!(loaded.types(), "zip text, id int, huge text, mixed text, phone text, ip text");
    assert!(loaded.rows()[0].starts_with("007|9007199254740993|12345678901234567890|9007199254740993|+49"));
}

#[test]
fn null_words_reach_text_only_where_other_columns_use_them() {
    assert_eq!(csv("country,x\nNA,1\nNO,NULL\nNULL,2\n").rows(), ["NA|1", "NO|∅", "∅|2"]);
    assert_eq!(csv("tail,x\nNA,1\nN1,NA\n").rows(), ["∅|1", "N1|∅"]);
    assert_eq!(Source::default().declare("country", "").csv("country,x\nNA,1\n").rows(), ["NA|1"]);
    assert_eq!(csv("late,x\nNA,NA\nNA,1\n").rows(), ["∅|∅", "∅|1"]);
    let far = csv(format!("{}NA,NA,p\n", filler("NA").replacen("1,NA", "1,word", 1)));
    assert_eq!((far.passes, far.rows()[1].contains('∅')), (2, true));
}

#[test]
fn the_first_load_with_values_settles_null_words() {
    let mut source = Source::default();
    source.csv("country,x\n");
    source.csv("country,x\nNO,1\n");
    assert_eq!(source.csv("country,x\nNA,NA\n").rows(), ["NA|∅"]);
}

#[test]
fn listed_nulls_replace_the_usual_ones() {
    let mut source = Source::default().with(|reading| reading.nulls = Some(vec!["-999".into(), "none".into()]));
    assert_eq!(source.csv("a,b\n-999,none\n1,NA\n").rows(), ["∅|∅", "1|NA"]);
    source.csv("a,b\nNA,x\n").fault(&["is not an int", "`nulls`"]);
}

#[test]
fn a_learned_int_widens_but_is_never_retyped() {
    let mut source = Source::default();
    source.csv("x\n1\n");
    assert_eq!(source.csv("x\n3.0\n1e2\n").rows(), ["3", "100"]);
    let word = source.csv("x\n1\noops\nworse\n");
    let fault = word.fault(&["line 3", "is not an int"]);
    assert_eq!((fault.column.as_deref(), fault.value.as_deref(), fault.count), (Some("x"), Some("oops"), 2));
    assert_eq!((fault.declared, word.sound_rows()), (false, vec!["1".to_owned()]));
    source.csv("x\n007\n").fault(&["code"]);
    let widened = source.csv("x\n2.5\n");
    assert_eq!((widened.types().as_str(), widened.notices.len()), ("x float", 1));
    assert_eq!(source.csv("x\n2\n").types(), "x float");
}

#[test]
fn a_declared_type_holds_and_overrides() {
    let mut source = Source::default();
    source.csv("x\nword\n");
    let mut source = source.declare("x", "int").declare("absent", "int");
    assert!(source.csv("x\n2.5\n").fault(&["is not an int"]).declared);
    let loaded = source.csv("x\n007\n");
    assert_eq!((loaded.types(), loaded.rows()), ("x int".to_owned(), vec!["7".to_owned()]));
}

#[test]
fn an_empty_column_takes_the_type_of_its_first_values() {
    let mut source = Source::default();
    assert_eq!(source.csv("a,b\n1,\n2,NULL\n").rows(), ["1|∅", "2|∅"]);
    assert_eq!(source.csv("a,b\n1,2026-03-01\n").types(), "a int, b date");
}

#[test]
fn all_rows_decide_in_one_more_pass() {
    let cases = [
        ("1", "1.5", "float"),
        ("1", "007", "text"),
        ("", "true", "bool"),
        ("2026-03-01", "2026-03-01 10:00", "timestamp"),
        ("true", "1", "text"),
    ];
    for (early, late, kind) in cases {
        let loaded = csv(format!("{}2,{late},p\n", filler(early)));
        assert_eq!((loaded.types(), loaded.passes), (format!("id int, x {kind}, pad text"), 2));
        assert_eq!(loaded.rows().len(), 2001);
    }
    assert_eq!(csv(filler("1")).passes, 1);
}

#[test]
fn a_few_words_among_numbers_get_a_notice() {
    let loaded = csv("x,y\n1,a\n2,b\n#DIV/0!,3\n");
    assert_eq!(loaded.notices.iter().map(|notice| notice.column.as_deref()).collect::<Vec<_>>(), [Some("x")]);
}

#[test]
fn columns_go_by_name_and_alias() {
    let mut source = Source::default();
    let loaded = source.files(&[("1.csv", b"a,amt\n1,2\n"), ("2.csv", b"c,a\nx,3\n")]);
    assert_eq!(loaded.rows(), ["1|2|∅", "3|∅|x"]);
    assert_eq!(loaded.delivered[1].columns, ["c", "a"]);
    let mut source = source.declare("amount", "").with(|reading| reading.columns[0].aliases = vec!["amt".into()]);
    source.ignore_new = true;
    let loaded = source.csv("new,AMT\nx,5\n");
    assert_eq!((loaded.types().as_str(), loaded.rows()[0].as_str()), ("a int, amount int, c text", "∅|5|∅"));
    assert_eq!(loaded.delivered[0].columns, ["amount"]);
}

#[test]
fn captures_are_typed_columns() {
    let mut source = Source { pattern: Some("{Country}/{day}.csv"), ..Source::default() };
    let loaded = source.files(&[("NA/2026-03-01.csv", b"x\n1\nNA\n")]);
    assert_eq!(loaded.types(), "x int, country text, day date");
    assert_eq!(loaded.rows(), ["1|NA|2026-03-01", "∅|NA|2026-03-01"]);
    source.files(&[("NO/latest.csv", b"x\n1\n")]).fault(&["is not a date"]);
    source.files(&[("NO/2026-03-01.csv", b"x,country\n1,SE\n")]).fault(&["also captured"]);
}
