#![allow(clippy::unwrap_used)]

mod diff;
mod draft;
mod export;
mod import;
mod schemas;

use tidegate_contract::{Change, Mode};
use tidegate_core::Zone;
use tidegate_project::{Asset, Env, Problem};

fn asset(yaml: &str) -> Asset {
    Asset::standalone("orders.yaml", yaml, Zone::UTC, &Env::default()).unwrap_or_else(|why| panic!("{why}\n{yaml}"))
}

/// An ODCS contract with these schema objects.
fn odcs(tables: &str) -> String {
    format!("apiVersion: v3.1.0\nkind: DataContract\nid: shop\nversion: 1.0.0\nstatus: active\nschema: [{tables}]\n")
}

/// Compares the first two of these files, given by name and text.
fn compare(files: &[(&str, &str)], mode: Mode) -> Result<Vec<Change>, Problem> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let env = Env::new([("FLOOR".to_owned(), "4711".to_owned())]);
    tidegate_contract::diff(&folder.path().join(files[0].0), &folder.path().join(files[1].0), mode, &env)
}

/// `same`, `safe`, or the modes in which the change fails.
fn verdict(files: &[(&str, &str)]) -> &'static str {
    let fails = |mode| compare(files, mode).unwrap().iter().any(|change| change.breaking);
    let (forward, backward) = (fails(Mode::Forward), fails(Mode::Backward));
    assert_eq!(fails(Mode::Full), forward || backward);
    match (forward, backward) {
        (true, true) => "both",
        (true, false) => "forward",
        (false, true) => "backward",
        _ if compare(files, Mode::Full).unwrap().is_empty() => "same",
        _ => "safe",
    }
}

fn assert_verdicts(ending: &str, wrap: impl Fn(&str) -> String, cases: &[(&str, &str, &str)]) {
    let judge = |old, new| verdict(&[(&format!("old.{ending}"), &wrap(old)), (&format!("new.{ending}"), &wrap(new))]);
    for (old, new, expected) in cases {
        assert_eq!(judge(old, new), *expected, "{old} to {new}");
        assert_eq!(judge(new, new), "same", "{new}");
    }
}

fn said(files: &[(&str, &str)]) -> Vec<String> {
    let line = |Change { table, column, what, .. }| {
        [table, column, Some(what)].into_iter().flatten().collect::<Vec<_>>().join(" ")
    };
    compare(files, Mode::default()).unwrap().into_iter().map(line).collect()
}
