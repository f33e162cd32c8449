//! Large inputs, threads, streams and files that change.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use tidegate_core::settings::Reading;
use tidegate_core::{Cancel, Zone};
use tidegate_sources::{Batches, Error, Input, Learned, Load, Pass, find};

use crate::{Source, file, folder};

#[test]
fn threads_change_nothing_across_quoted_newlines() {
    let note = "a \"\"b\"\",\n".repeat(40);
    let row =
        |id: usize| format!("{},\"{note}\",5\" pipe\n", if id % 5000 == 4999 { "bad".into() } else { id.to_string() });
    let text = format!("id,note,size\n{}", (0..15_000).map(row).collect::<String>());
    let read = |threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| Source::default().declare("id", "int").csv(&text))
    };
    let (one, many) = (read(1), read(5));
    assert!(many.parts.len() > one.parts.len());
    assert_eq!(many.fault(&["line 204,961"]).count, 3);
    assert_eq!(one.delivered, many.delivered);
    assert!(one.sound_rows() == many.sound_rows() && one.sound_rows().len() == 14_997);
}

#[test]
fn a_file_that_changes_is_read_again_and_not_for_ever() {
    let folder = folder(&[("a.csv", b"x\n1\n")]);
    let inputs = [Input::File(find(folder.path(), "a.csv").unwrap().remove(0))];
    let (reading, cancel) = (Reading::default(), Cancel::default());
    let plan = || Load::plan(&inputs, &reading, &Learned::default(), Zone::UTC, false, &Default::default()).unwrap();
    let writes = AtomicUsize::new(0);
    let rewrite =
        |_| std::fs::write(folder.path().join("a.csv"), format!("y\nv{}\n", writes.fetch_add(1, SeqCst))).is_ok();
    let mut load = plan();
    assert!(matches!(load.read(&cancel, &rewrite), Ok(Pass::Again)));
    assert!(matches!(load.read(&cancel, &|_| true), Ok(Pass::Done(_))));
    assert_eq!(load.columns()[0].name, "y");
    let mut load = plan();
    let failure = std::iter::repeat_with(|| load.read(&cancel, &rewrite)).take(20).find_map(Result::err);
    assert!(matches!(failure, Some(Error::Changing { .. })));

    assert!(matches!(plan().read(&cancel, &|_| false), Err(Error::Abandoned)));
    cancel.interrupt();
    assert!(matches!(plan().read(&cancel, &|_| true), Err(Error::Cancelled(_))));
}

#[test]
fn a_stream_is_opened_once_a_pass_and_its_failure_is_no_fault() {
    let opened = Arc::new(AtomicUsize::new(0));
    let stream = |fails: bool| {
        let opened = opened.clone();
        let open = move || {
            opened.fetch_add(1, SeqCst);
            let batch = RecordBatch::try_from_iter([("ID", Arc::new(Int32Array::from(vec![1, 2])) as ArrayRef)])?;
            let second = if fails { Err("connection lost".into()) } else { Ok(batch.clone()) };
            Ok(Box::new([Ok(batch), second].into_iter()) as Batches)
        };
        [Input::Stream { name: "orders".into(), open: Box::new(open) }]
    };
    let loaded = Source::default().inputs(&stream(false));
    assert_eq!((loaded.types().as_str(), loaded.rows().len(), opened.load(SeqCst)), ("id int", 4, 1));
    let (inputs, reading) = (stream(true), Reading::default());
    let mut load = Load::plan(&inputs, &reading, &Learned::default(), Zone::UTC, false, &Default::default()).unwrap();
    let error = load.read(&Cancel::default(), &|_| true).unwrap_err();
    assert_eq!(error.to_string(), "cannot read orders: connection lost");
}

#[test]
fn a_wrong_setting_is_an_error() {
    let format = |written: &str| {
        Source::default().declare("x", "").with(|reading| reading.columns[0].format = Some(written.into()))
    };
    for source in
        [format("%Q"), format("%F %Z"), Source::default().with(|reading| reading.encoding = Some("klingon".into()))]
    {
        assert!(matches!(
            Load::plan(&[], &source.reading, &source.learned, Zone::UTC, false, &Default::default()),
            Err(Error::Setting(_))
        ));
    }
}

#[test]
fn a_small_file_that_was_not_sampled_has_its_say() {
    let names: Vec<String> = (0..300).map(|file| format!("{file:03}.csv")).collect();
    let read = |odd: &'static str| {
        let text = |name: &str| if name == "200.csv" { odd } else { "x\n1\n" };
        Source::default().files(&Vec::from_iter(names.iter().map(|name| (name.as_str(), text(name).as_bytes()))))
    };
    let (usual, odd) = (read("x\n2\n"), read("x,y\n0.5,a\n"));
    assert_eq!((usual.types().as_str(), usual.passes), ("x int", 1));
    assert_eq!((odd.types().as_str(), odd.rows()[200].as_str(), odd.passes), ("x float, y text", "0.5|a", 2));
}

#[test]
fn empty_objects_in_the_sample_do_not_settle_a_type() {
    let loaded = file("a.jsonl", "{\"x\": {}}\n".repeat(50_000) + "{\"x\": {\"k\": 1}}\n");
    assert_eq!(loaded.types(), "x struct<k:int>");
}

/// After the first row, one of the same form is read without the library. Alone in a file, it is read by it.
#[test]
fn a_json_row_is_read_alike_wherever_it_comes() {
    let long = "x".repeat(20);
    let texts =
        ["", "é", "\\\"", "\\u0041", "\\x", "\t", "\"", &long].map(|text| format!("\"{long}{text}{long}\" \"{text}\""));
    let others = "0 -0 01 - -x 1. .5 1.50 1e3 +1 12x true truer fals null nul NaN [1] {} \"a 1,\"c\":2 1}";
    for value in texts.iter().flat_map(|both| both.split(' ')).chain(others.split(' ')).chain(["", " 1", "1 "]) {
        let last = |before: &str| {
            let text = format!("{before}{{\"a\":{value},\"b\":{value}}}");
            let loaded =
                Source::default().declare("a", "text").declare("b", "text").files(&[("a.jsonl", text.as_bytes())]);
            let problems = Vec::from_iter(loaded.faults().iter().map(|fault| fault.problem.clone()));
            (loaded.sound_rows().get(before.lines().count()).cloned(), problems)
        };
        assert_eq!(last("{\"a\":1,\"b\":2}\n"), last(""), "{value}");
    }
}
