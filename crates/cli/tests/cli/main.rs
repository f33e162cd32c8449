//! Tests of the `tidegate` program as a user meets it. `tests/README.md` says how to run and add them.
#![allow(clippy::unwrap_used)]

mod cases;
mod manual;
mod script;
mod terminal;

use std::fs;
use std::path::{Path, PathBuf};

/// A path in the checkout.
fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The files of a folder of the checkout, in name order.
fn files(folder: &str) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(checkout(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn stem(file: &Path) -> &str {
    file.file_stem().unwrap().to_str().unwrap()
}

/// How the file differs from `actual`, if it does. With `TIDEGATE_UPDATE=1` the file is made to match instead.
fn compare(file: &Path, actual: &str) -> Option<String> {
    let expected = fs::read_to_string(file).unwrap_or_default();
    if expected == actual {
        return None;
    }
    if std::env::var_os("TIDEGATE_UPDATE").is_some_and(|value| value == "1") {
        fs::write(file, actual).unwrap();
        return None;
    }
    let name = file.file_name().unwrap().to_string_lossy();
    Some(similar::TextDiff::from_lines(expected.as_str(), actual).unified_diff().header(&name, "actual").to_string())
}

#[test]
fn every_module_is_declared() {
    for file in files("crates/cli/tests/cli").iter().filter(|file| stem(file) != "main") {
        let declaration = format!("mod {};", stem(file));
        assert!(include_str!("main.rs").lines().any(|line| line == declaration), "main.rs lacks `{declaration}`");
    }
}
