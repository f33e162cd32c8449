//! Delimited text as people save it, and as it gets damaged.

use crate::{Source, csv, file};

const CLEAN: &str = "id,city,amount,day\n1,Zürich,1234.5,2026-03-14\n2,Pune,20.25,2026-03-02\n";

#[test]
fn every_way_of_saving_gives_the_same_table() {
    let utf16 = format!("\u{feff}{}", CLEAN.replace(',', "\t")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms = [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "\r\r\n"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', " , "),
        CLEAN.replace('\n', ",\n"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace("id,city,amount,day", "ID, City ,Amount,DAY"),
        CLEAN.lines().map(|line| format!("\"{}\"\n", line.replace(',', "\", \""))).collect(),
        format!("sep=;\n{}", CLEAN.replace(',', ";")),
        format!("Orders, March\n\n{CLEAN},,,\n\n"),
        format!("Orders,,,\n{CLEAN}"),
        format!("Exported,2026-04-01\nBy,Finance\n\n{CLEAN}"),
        "id;city;amount;day\n1;Zürich;1.234,5;14.03.2026\n2;Pune;20,25;02.03.2026\n".into(),
        "id,city,amount,day\n1,Zürich,\"1,234.50\",3/14/2026\n2,Pune,20.25,3/2/2026\n".into(),
    ];
    for form in forms.map(String::into_bytes).into_iter().chain([utf16]) {
        let (loaded, shown) = (csv(&form), String::from_utf8_lossy(&form));
        assert_eq!(loaded.types(), "id int, city text, amount float, day date", "{shown}");
        assert_eq!(loaded.rows(), ["1|Zürich|1234.5|2026-03-14", "2|Pune|20.25|2026-03-02"], "{shown}");
    }
}

#[test]
fn another_encoding_is_named_and_never_guessed() {
    let latin = b"id,city\n1,Pune\n2,Z\xfcrich\n";
    csv(latin).fault(&["line 3", "`encoding`"]);
    csv(b"i\0d\0\n\x001\0\n\0").fault(&["`encoding`"]);
    let mut source = Source::default().with(|reading| reading.encoding = Some("windows-1252".into()));
    assert_eq!(source.csv(latin).rows()[1], "2|Zürich");
    assert_eq!(source.csv("\u{feff}id,city\n2,Zürich\n").rows(), ["2|Zürich"]);
}

#[test]
fn quotes_keep_what_is_inside_them() {
    let loaded = csv("a,b\n\"x,\n\"\"y\"\"\",5\" pipe\n\" padded \",z\n");
    assert_eq!(loaded.rows(), ["x,\n\"y\"|5\" pipe", " padded |z"]);
    assert_eq!(file("a.tsv", "a\tb\n\"Al\" Smith\t1\n").rows(), ["\"Al\" Smith|1"]);
}

#[test]
fn damage_is_located_by_physical_line() {
    let above = "a,b\n\"two\nlines\",1\n";
    csv(format!("{above}x\ny,2\n")).fault(&["line 4", "fewer fields"]);
    csv(format!("{above}x,1,2\n")).fault(&["line 4", "more fields"]);
    csv(format!("{above}x")).fault(&["line 4", "cut off"]);
    csv(format!("{above}x,\"1\ny,2\n")).fault(&["line 4", "never closed"]);
    csv(format!("{above}\"x\"y,2\n")).fault(&["line 4", "closing quote"]);
    csv("\"a,b\n1,2\n").fault(&["line 1", "never closed"]);
    assert_eq!(csv(format!("{above}x\ny,2\nz\n")).sound_rows().len(), 2);
}

#[test]
fn a_header_must_name_each_column_once() {
    csv("Total Cost,total-cost\n1,2\n").fault(&["columns 1 and 2"]);
    csv("a,,c\n1,2,3\n").fault(&["line 2", "without a heading"]);
    csv("1,Pune\n2,Oslo\n").fault(&["skip: 0"]);
    assert_eq!(csv("a,,c\n1,,3\n").types(), "a int, c int");
    assert_eq!(csv(",a,%\n0,x,5\n").types(), "column_1 int, a text, column_3 int");
    assert_eq!(Source::default().with(|reading| reading.skip = Some(0)).csv("0,1\n5,6\n").rows(), ["5|6"]);
}

#[test]
fn a_header_is_not_mistaken_for_a_title() {
    csv("name\nSmith, John\nDoe, Jane\n").fault(&["`delimiter`"]);
    csv("name,city\nAnn,Paris,x\nBob,Rome,1\n").fault(&["more fields"]);
    assert_eq!(csv("a,b\n\nx,y\nz,w\n").rows(), ["x|y", "z|w"]);
    let titled = "Orders, March\n\nid,amount\n1,2\n";
    csv(titled).fault(&["`skip`"]);
    assert_eq!(Source::default().with(|reading| reading.skip = Some(2)).csv(titled).rows(), ["1|2"]);
    assert_eq!(Source::default().declare("id", "").csv(titled).rows(), ["1|2"]);
}

#[test]
fn two_possible_delimiters_are_refused() {
    let text = "name, first;amount\nx;1,5\n";
    csv(text).fault(&["`delimiter`"]);
    assert_eq!(Source::default().with(|reading| reading.delimiter = Some(b';')).csv(text).rows(), ["x|1.5"]);
}

#[test]
fn totals_are_not_taken_for_data() {
    let text = "city,amount\nPune,1\nOslo,2\nTotal,3\n\n";
    csv(text).fault(&["line 4", "totals", "`city`"]);
    let declared = Source::default().declare("city", "text").csv(text);
    assert_eq!((declared.rows().len(), declared.notices.len()), (3, 1));
    assert_eq!(csv("firm,amount\nTotal,3\nShell,2\n").rows().len(), 2);
}

#[test]
fn an_empty_line_is_a_missing_value_only_in_a_single_column() {
    assert_eq!(csv("x\n\n1\n\n2\n\"\"\n\n\n").rows(), ["∅", "1", "∅", "2", "∅"]);
    assert_eq!(csv("x,y\n\n1,2\n  \n,\n3,\n").rows(), ["1|2", "3|∅"]);
}

#[test]
fn a_header_alone_is_a_table_and_nothing_at_all_is_not() {
    let loaded = csv("a,b");
    assert_eq!((loaded.rows().len(), loaded.parts.len()), (0, 0));
    assert_eq!(loaded.delivered[0].columns, ["a", "b"]);
    csv("").fault(&["is empty"]);
    csv("\n \n").fault(&["is empty"]);
}

#[test]
fn too_many_columns_are_refused() {
    csv((0..20_001).map(|index| format!("c{index}")).collect::<Vec<_>>().join(",")).fault(&["20,000 columns"]);
}
