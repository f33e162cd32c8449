//! The formats other than delimited text, and archives.

use std::io::{Cursor, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, DurationSecondArray, Float64Array, Int32Array, RecordBatch, StringArray, UInt64Array};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use crate::{Source, file};

fn batch(columns: Vec<(&str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter(columns).unwrap()
}

/// With a row group for each row.
fn parquet(batch: &RecordBatch) -> Vec<u8> {
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(1)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut writer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    writer.write_all(bytes).unwrap();
    writer.finish().unwrap()
}

fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        writer.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// Rows are lines of cells between `|`. A cell that starts with `@` is a day number, formatted as a date.
fn xlsx(sheets: &[&str]) -> Vec<u8> {
    let cell = |cell: &str| match cell.strip_prefix('@') {
        Some(days) => format!("<c s=\"1\"><v>{days}</v></c>"),
        None if cell.starts_with("<c") => cell.to_owned(),
        None if cell.parse::<f64>().is_ok() => format!("<c><v>{cell}</v></c>"),
        None => format!("<c t=\"inlineStr\"><is><t>{cell}</t></is></c>"),
    };
    let (mut files, mut listed, mut links) = (Vec::new(), String::new(), String::new());
    let kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    for (n, sheet) in sheets.iter().enumerate() {
        let rows: String =
            sheet.lines().map(|row| format!("<row>{}</row>", row.split('|').map(cell).collect::<String>())).collect();
        files.push((format!("xl/worksheets/{n}.xml"), format!("<worksheet><sheetData>{rows}</sheetData></worksheet>")));
        listed += &format!("<sheet name=\"S{n}\" r:id=\"r{n}\"/>");
        links += &format!("<Relationship Id=\"r{n}\" Type=\"{kind}/worksheet\" Target=\"worksheets/{n}.xml\"/>");
    }
    let root = format!(
        "<Relationships><Relationship Id=\"r\" Type=\"{kind}/officeDocument\" Target=\"xl/workbook.xml\"/></Relationships>"
    );
    files.push(("_rels/.rels".into(), root));
    files
        .push(("xl/workbook.xml".into(), format!("<workbook xmlns:r=\"{kind}\"><sheets>{listed}</sheets></workbook>")));
    files.push(("xl/_rels/workbook.xml.rels".into(), format!("<Relationships>{links}</Relationships>")));
    let styles = "<styleSheet><cellXfs><xf numFmtId=\"0\"/><xf numFmtId=\"14\"/></cellXfs></styleSheet>";
    files.push(("xl/styles.xml".into(), styles.into()));
    zip(&files.iter().map(|(name, xml)| (name.as_str(), xml.as_bytes())).collect::<Vec<_>>())
}

fn every_format() -> Vec<(&'static str, Vec<u8>)> {
    let batch = batch(vec![
        ("ID", Arc::new(Int32Array::from(vec![1, 2]))),
        ("city", Arc::new(StringArray::from(vec![Some("Zürich"), None]))),
        ("amount", Arc::new(Float64Array::from(vec![1.234, 20.0]))),
    ]);
    let mut arrow = arrow::ipc::writer::FileWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    let mut stream = arrow::ipc::writer::StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    let mut avro = arrow_avro::writer::AvroWriter::new(Vec::new(), batch.schema().as_ref().clone()).unwrap();
    arrow.write(&batch).unwrap();
    stream.write(&batch).unwrap();
    avro.write(&batch).unwrap();
    avro.finish().unwrap();
    let text = "id,city,amount\n1,Zürich,1.234\n2,,20\n".as_bytes();
    let objects = [r#"{"id":1,"city":"Z\u00fcrich","amount":1.234}"#, r#"{"amount":20,"Id":2}"#];
    vec![
        ("a.PARQUET", parquet(&batch)),
        ("a.parquet.gz", gzip(&parquet(&batch))),
        ("a.feather", arrow.into_inner().unwrap()),
        ("a.arrow", stream.into_inner().unwrap()),
        ("a.avro", avro.into_inner()),
        ("a.json", format!("[{}]", objects.join(",\n")).into()),
        ("a.json", objects.join("\n").into()),
        ("a.jsonl", objects.join("\r\n\r\n").into()),
        ("a.xlsx", xlsx(&["Orders\n\nid|city|amount\n1|Zürich|1.234\n2||20", "", "Read me"])),
        ("a.CSV.GZ", [gzip(&text[..20]), gzip(&text[20..])].concat()),
        ("a.csv.zst", zstd::encode_all(text, 1).unwrap()),
        ("a.zip", zip(&[("__MACOSX/._a.csv", b"x"), ("in/a.csv", text)])),
    ]
}

#[test]
fn every_format_gives_the_same_table() {
    for (name, bytes) in every_format() {
        let loaded = file(name, bytes);
        assert_eq!(loaded.rows(), ["1|Zürich|1.234", "2|∅|20.0"], "{name}");
        assert_eq!(loaded.types(), "id int, city text, amount float", "{name}");
    }
}

#[test]
fn a_cut_off_file_is_a_fault_in_every_format() {
    for (name, bytes) in every_format() {
        for lost in [1, 3, 10, 17, bytes.len() / 2] {
            let loaded = file(name, &bytes[..bytes.len() - lost]);
            let whole = loaded.sound_rows().len() == 2 && name == "a.arrow";
            assert!(whole || loaded.faults().iter().any(|fault| fault.column.is_none()), "{name} less {lost}");
        }
    }
}

#[test]
fn an_avro_block_must_hold_the_rows_that_it_claims() {
    let (name, mut bytes) = every_format().into_iter().find(|(name, _)| *name == "a.avro").unwrap();
    let marker = &bytes[bytes.len() - 16..];
    let count = bytes.windows(16).position(|window| window == marker).unwrap() + 16;
    for claimed in [0, 1, 3] {
        bytes[count] = claimed * 2;
        file(name, &bytes).fault(&["damaged"]);
    }
}

#[test]
fn typed_values_must_fit_too() {
    let one = |array: ArrayRef| parquet(&batch(vec![("x", array)]));
    let floats = one(Arc::new(Float64Array::from(vec![3.0, 3.5, 4.5])));
    let refused = Source::default().declare("x", "int").files(&[("a.parquet", &floats)]);
    assert_eq!((refused.fault(&["row 2", "is not an int"]).count, refused.sound_rows().len()), (2, 1));
    let mut source = Source::default();
    source.csv("x\n1\n");
    assert_eq!(source.files(&[("a.parquet", &floats)]).types(), "x float");

    let texts = one(Arc::new(StringArray::from(vec!["14/03/2026", "NA", ""])));
    assert_eq!(Source::default().declare("x", "date").files(&[("a.parquet", &texts)]).rows(), ["2026-03-14", "∅", "∅"]);
    let mut source = Source::default();
    assert_eq!(source.files(&[("a.parquet", &texts)]).rows(), ["14/03/2026", "NA", ""]);
    source.files(&[("a.parquet", &floats)]).fault(&["row 1", "is not text"]);

    assert_eq!(file("a.parquet", one(Arc::new(UInt64Array::from(vec![u64::MAX])))).rows(), [u64::MAX.to_string()]);
    file("a.parquet", one(Arc::new(DurationSecondArray::from(vec![1])))).fault(&["cannot hold"]);
}

#[test]
fn json_keeps_lists_structs_and_big_numbers() {
    let text = r#"{"id":9007199254740993,"tags":[],"at":{"x":1},"any":1}
{"id":2,"tags":["a",null],"at":{"x":1.5,"y":true},"any":[1]}"#;
    let mut source = Source::default();
    let loaded = source.files(&[("a.jsonl", text.as_bytes())]);
    assert_eq!(loaded.types(), "id int, tags list<text>, at struct<x:float,y:bool>, any text");
    assert_eq!(loaded.rows(), ["9007199254740993|[]|{x: 1.0, y: ∅}|1", "2|[a, ∅]|{x: 1.5, y: true}|[1]"]);
    source.files(&[("a.jsonl", br#"{"at":{"z":1}}"#)]).fault(&["line 1", "is not a struct"]);
    assert_eq!(source.files(&[("a.json", b"[]")]).delivered[0].columns.len(), 4);
}

#[test]
fn a_json_key_beyond_the_sample_is_found() {
    let early = format!("{{\"a\":\"{}\"}}", "p".repeat(200));
    for (name, text) in [
        ("a.jsonl", format!("{}{{\"b\":1}}", format!("{early}\n").repeat(2000))),
        ("a.json", format!("[{}{{\"b\":1}}]", format!("{early},").repeat(2000))),
    ] {
        let loaded = file(name, text);
        assert_eq!((loaded.types().as_str(), loaded.passes, loaded.rows()[2000].as_str()), ("a text, b int", 2, "∅|1"));
    }
}

#[test]
fn bad_json_is_explained() {
    file("a.jsonl", "{\"a\":1}\n{\"a\":NaN}\n").fault(&["line 2", "not valid JSON"]);
    file("a.json", "[\n{\"a\":1},\n]").fault(&["line 3", "trailing comma"]);
    file("a.json", "[[1,2]]").fault(&["row 1", "not a JSON object"]);
    file("a.json", r#"{"a":1,"A":2}"#).fault(&["two keys"]);
    file("a.json", b"[{\"a\":\"Z\xfc\"}]").fault(&["`encoding`"]);
    let mut source = Source::default();
    let loaded = source.files(&[("a.jsonl", b"{\"a\":\"x\"}\n{}\n{\"a\":\"y\",\"A\":1}\n{\"a\":\"z\"}")]);
    assert_eq!(loaded.sound_rows(), ["x", "∅", "z"]);
    file("a.json", "").fault(&["is empty"]);
    file("a.json", format!("{{\"a\":{}{}}}", "[".repeat(5000), "]".repeat(5000))).fault(&["32 levels"]);
}

#[test]
fn a_workbook_has_dates_and_sheets() {
    let book = xlsx(&["day|at|clock\n@46095|@46095.5|@0.25", "a|b\n1|2\nTotal|2"]);
    file("a.xlsx", &book).fault(&["`sheet`", "`S0`, `S1`"]);
    let sheet =
        |name: &str| Source::default().with(|reading| reading.sheet = Some(name.into())).files(&[("a.xlsx", &book)]);
    assert_eq!(sheet("s0").rows(), ["2026-03-14|2026-03-14T12:00:00Z|06:00:00"]);
    sheet("S1").fault(&["row 3", "totals"]);
    sheet("S2").fault(&["no sheet"]);
}

#[test]
fn a_formula_is_read_only_once_it_has_been_calculated() {
    let book = |cell: &str| file("a.xlsx", xlsx(&[&format!("a|b\n1|{cell}")]));
    assert_eq!(book("<c><f>A2*2</f><v>2</v></c>").rows(), ["1|2"]);
    assert_eq!(book("<c t=\"str\"><f>T(A2)</f><v></v></c>").rows(), ["1|∅"]);
    book("<c><f>A2*2</f><v/></c>").fault(&["row 2", "never been calculated"]);
}

#[test]
fn archives_are_refused_by_name() {
    file("a.zip", zip(&[("a.csv", b"x\n1\n"), ("b.csv", b"x\n1\n")])).fault(&["2 files"]);
    file("a.xls", "x").fault(&[".xls"]);
    let megabyte = zstd::encode_all(&vec![b'a'; 1 << 20][..], 1).unwrap();
    file("a.parquet.zst", megabyte.repeat(300)).fault(&["250 times"]);
}
