//! Seeded comparisons of our own parsers with the `csv` crate, chrono and the standard library.

use arrow::array::AsArray;
use arrow::datatypes::{Float64Type, Int64Type, TimestampMicrosecondType};
use chrono::{DateTime, FixedOffset, NaiveDate, SecondsFormat};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Loaded, Source, csv, file};

fn text(random: &mut ChaCha8Rng, letters: &[&str], most: usize) -> String {
    (0..random.random_range(1..=most)).map(|_| *letters.choose(random).unwrap()).collect()
}

fn column(kind: &str, cells: impl IntoIterator<Item = String>) -> Loaded {
    let rows: String = cells.into_iter().map(|cell| format!("{cell}|1\n")).collect();
    Source::default().declare("x", kind).with(|reading| reading.decimal = Some(b'.')).csv(format!("x|y\n{rows}"))
}

fn values<T: arrow::datatypes::ArrowPrimitiveType>(loaded: &Loaded) -> Vec<T::Native> {
    let batches = loaded.parts.iter().flat_map(|part| &part.batches);
    batches.flat_map(|batch| batch.column(0).as_primitive::<T>().values().to_vec()).collect()
}

#[test]
fn what_the_csv_crate_writes_is_read_back() {
    let mut random = ChaCha8Rng::seed_from_u64(1);
    for _ in 0..100 {
        let delimiter = *b",;\t|".choose(&mut random).unwrap();
        let style = *[csv::QuoteStyle::Always, csv::QuoteStyle::Necessary].choose(&mut random).unwrap();
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).quote_style(style).from_writer(Vec::new());
        writer.write_record(["a", "b", "c"]).unwrap();
        let mut expected = Vec::new();
        for _ in 0..random.random_range(1..40) {
            let letters = ["x", "é", " ", ",", ";", "\t", "\"", "\n", "\r\n", "long word"];
            let row = [(); 3]
                .map(|()| format!("{}{}z", ["\"", "q"].choose(&mut random).unwrap(), text(&mut random, &letters, 30)));
            writer.write_record(&row).unwrap();
            expected.push(row.join("|"));
        }
        assert_eq!(csv(writer.into_inner().unwrap()).rows(), expected);
    }
}

#[test]
fn numbers_agree_with_the_standard_library() {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let ints: Vec<i64> = (0..5000).map(|_| random.random::<i64>() >> random.random_range(0..64)).collect();
    assert_eq!(values::<Int64Type>(&column("int", ints.iter().map(i64::to_string))), ints);
    let digits = ["0", "1", "2", "5", "7", "9"];
    let mut spell = |_| {
        let (sign, exponent) =
            (["", "-"].choose(&mut random).unwrap(), ["", "", "", "e-7", "E+12"].choose(&mut random).unwrap());
        let most = *[4, 12].choose(&mut random).unwrap();
        format!("{sign}{}.{}{exponent}", text(&mut random, &digits, most), text(&mut random, &digits, most))
    };
    let floats: Vec<String> = (0..10_000).map(&mut spell).collect();
    let expected: Vec<f64> = floats.iter().map(|float| float.parse().unwrap()).collect();
    assert_eq!(values::<Float64Type>(&column("float", floats)), expected);
}

#[test]
fn garbled_numbers_are_refused_or_right() {
    let mut random = ChaCha8Rng::seed_from_u64(3);
    let cells = (0..20_000).map(|_| text(&mut random, &["0", "1", "9", "9", ".", "-", "/", ":", "é"], 9));
    let cells: Vec<String> = cells.filter(|cell| !cell.ends_with('-')).collect();
    let expected: Vec<f64> = cells.iter().filter_map(|cell| cell.parse().ok()).collect();
    assert_eq!(values::<Float64Type>(&column("float", cells)), expected);
}

#[test]
fn times_agree_with_chrono() {
    let mut random = ChaCha8Rng::seed_from_u64(4);
    let (mut cells, mut expected) = (Vec::new(), Vec::new());
    for _ in 0..5000 {
        let micros = random.random_range(-30_000_000_000_000_000..200_000_000_000_000_000);
        let zone = FixedOffset::east_opt(random.random_range(-48..=56) * 900).unwrap();
        let time = DateTime::from_timestamp_micros(micros).unwrap().with_timezone(&zone);
        let forms = ["%d.%m.%Y %H:%M:%S%.f%z", "%b %-d, %Y %-I:%M:%S%.9f %p %:z", "%Y/%m/%d %T%.f %z", "%F %T%.f%z"];
        cells.push(time.to_rfc3339_opts(SecondsFormat::AutoSi, true));
        cells.push(time.format(forms.choose(&mut random).unwrap()).to_string());
        expected.extend([micros; 2]);
    }
    assert_eq!(values::<TimestampMicrosecondType>(&column("timestamp", cells)), expected);
    let days: Vec<String> = (0..14 * 33).map(|n| format!("2024-{:02}-{:02}", n / 33, n % 33)).collect();
    let real = days.iter().filter(|day| day.parse::<NaiveDate>().is_ok()).map(|day| format!("{day}|1"));
    assert_eq!(column("date", days.clone()).sound_rows(), real.collect::<Vec<_>>());
}

#[test]
fn an_inferred_type_fits_every_value_of_a_mutated_file() {
    let seeds = [
        ("a.csv", "T\n\nid,v,day,at\n1,\"1,234.5\",3/14/2026,2026-03-01T10:00:00Z\n2,NA,3/2/2026,2026-03-01 10:00\n"),
        ("a.jsonl", "{\"a\":1,\"b\":[{\"c\":1.5}],\"d\":\"1,5\"}\n{\"a\":2e1,\"b\":[],\"d\":\"2\"}\n"),
    ];
    let mut random = ChaCha8Rng::seed_from_u64(5);
    for (name, seed) in seeds.repeat(300) {
        let mut bytes = seed.as_bytes().to_vec();
        for _ in 0..random.random_range(1..4) {
            *bytes.get_mut(random.random_range(0..seed.len())).unwrap() =
                *b"019.,;-e\"\n\r [{\xff".choose(&mut random).unwrap();
        }
        let loaded = file(name, &bytes);
        assert!(
            loaded.passes <= 2 && loaded.faults().iter().all(|fault| fault.column.is_none()),
            "{}",
            bytes.escape_ascii()
        );
    }
}
