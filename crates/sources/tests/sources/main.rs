//! Reads small files through the public interface, as a run would.
#![allow(clippy::unwrap_used)]

mod delimited;
mod finding;
mod formats;
mod inference;
mod passes;
mod properties;
mod spellings;

use std::sync::Mutex;

use arrow::array::{Array, RecordBatch};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use tidegate_core::settings::{DeclaredColumn, Reading};
use tidegate_core::{Cancel, Column, Zone, schema_of};
use tidegate_sources::{Delivered, Fault, Input, Learned, Load, Notice, Part, Pass, find};

/// A source that remembers what its sound loads taught it.
#[derive(Default)]
struct Source {
    reading: Reading,
    learned: Learned,
    zone: Option<Zone>,
    ignore_new: bool,
    pattern: Option<&'static str>,
}

struct Loaded {
    columns: Vec<Column>,
    parts: Vec<Part>,
    delivered: Vec<Delivered>,
    notices: Vec<Notice>,
    passes: usize,
}

impl Source {
    fn declare(mut self, name: &str, kind: &str) -> Self {
        let column = DeclaredColumn { name: name.into(), kind: kind.parse().ok(), ..DeclaredColumn::default() };
        self.reading.columns.push(column);
        self
    }

    fn with(mut self, change: impl FnOnce(&mut Reading)) -> Self {
        change(&mut self.reading);
        self
    }

    fn csv(&mut self, text: impl AsRef<[u8]>) -> Loaded {
        self.files(&[("a.csv", text.as_ref())])
    }

    fn files(&mut self, files: &[(&str, &[u8])]) -> Loaded {
        let folder = folder(files);
        let found = find(folder.path(), self.pattern.unwrap_or("**")).unwrap();
        let loaded = self.inputs(&found.iter().cloned().map(Input::File).collect::<Vec<_>>());
        for (found, delivered) in found.iter().zip(&loaded.delivered) {
            assert_eq!(found.content().unwrap(), delivered.content, "{}", found.name);
        }
        loaded
    }

    fn inputs(&mut self, inputs: &[Input]) -> Loaded {
        let zone = self.zone.unwrap_or(Zone::UTC);
        let mut load =
            Load::plan(inputs, &self.reading, &self.learned, zone, self.ignore_new, &Default::default()).unwrap();
        for passes in 1.. {
            let (columns, parts) = (load.columns(), Mutex::new(Vec::new()));
            let sink = |part| {
                parts.lock().unwrap().push(part);
                true
            };
            let Pass::Done(delivered) = load.read(&Cancel::default(), &sink).unwrap() else { continue };
            let mut parts: Vec<Part> = parts.into_inner().unwrap();
            parts.sort_by_key(|part| (part.input, part.position));
            for pair in parts.windows(2).filter(|pair| pair[0].input == pair[1].input) {
                let rows: usize = pair[0].batches.iter().map(RecordBatch::num_rows).sum();
                assert!(pair[0].position + rows as u64 <= pair[1].position);
            }
            assert!(parts.iter().flat_map(|part| &part.batches).all(|batch| batch.schema() == schema_of(&columns)));
            if delivered.iter().all(|input| input.faults.is_empty()) {
                self.learned = serde_json::from_str(&serde_json::to_string(&load.learned()).unwrap()).unwrap();
            }
            return Loaded { columns, parts, delivered, notices: load.notices(), passes };
        }
        unreachable!()
    }
}

impl Loaded {
    /// "id int, city text".
    fn types(&self) -> String {
        self.columns.iter().map(|column| format!("{} {}", column.name, column.kind)).collect::<Vec<_>>().join(", ")
    }

    /// The rows of a load without faults, as "1|Pune", with `∅` for a missing value.
    #[track_caller]
    fn rows(&self) -> Vec<String> {
        assert_eq!(self.faults(), Vec::<&Fault>::new());
        self.sound_rows()
    }

    fn sound_rows(&self) -> Vec<String> {
        let (options, mut rows) = (FormatOptions::default().with_null("∅"), Vec::new());
        for batch in self.parts.iter().flat_map(|part| &part.batches) {
            let columns = batch.columns().iter().map(|array| ArrayFormatter::try_new(array as &dyn Array, &options));
            let columns: Vec<_> = columns.map(Result::unwrap).collect();
            let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join("|");
            rows.extend((0..batch.num_rows()).map(row));
        }
        rows
    }

    fn faults(&self) -> Vec<&Fault> {
        self.delivered.iter().flat_map(|input| &input.faults).collect()
    }

    /// The first fault, whose place, problem and hint must have these words among them.
    #[track_caller]
    fn fault(&self, words: &[&str]) -> &Fault {
        let fault = *self.faults().first().unwrap_or_else(|| panic!("no fault in {:?}", self.sound_rows()));
        let said = format!("{:?} {} {:?}", fault.place, fault.problem, fault.hint);
        assert!(words.iter().all(|word| said.contains(word)), "{said}");
        fault
    }
}

fn csv(text: impl AsRef<[u8]>) -> Loaded {
    Source::default().csv(text)
}

fn file(name: &str, bytes: impl AsRef<[u8]>) -> Loaded {
    Source::default().files(&[(name, bytes.as_ref())])
}

fn folder(files: &[(&str, &[u8])]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    folder
}

/// Rows of `id,x,pad` that fill more than any sample.
fn filler(x: &str) -> String {
    format!("id,x,pad\n{}", format!("1,{x},{}\n", "p".repeat(200)).repeat(2000))
}
