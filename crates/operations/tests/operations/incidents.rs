use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;
use tidegate_core::{Cancel, Clock};
use tidegate_operations::alerts::{Alerts, Subject};
use tidegate_project::Project;
use tidegate_store::{Build, Checked, Folder, Outcome, Record, Status, Store};

struct Shop {
    folder: TempDir,
    project: Project,
    store: Store,
}

impl Shop {
    fn new() -> Self {
        let settings = "name: shop\nalerts: { command: [sh, -c, 'cat >> paged'] }";
        let (folder, project) = crate::project(&[("tidegate.yaml", settings)]);
        let store = Store::open(Arc::new(Folder(folder.path().join(".tidegate"))), "default", Clock::system()).unwrap();
        let shop = Self { folder, project, store };
        shop.alerts().prepare().unwrap();
        shop
    }

    fn alerts(&self) -> Alerts<'_> {
        Alerts::of(&self.project, Clock::system()).unwrap()
    }

    /// A run that is killed after this one entry.
    fn record(&self, build: Build) {
        let build = Box::new(Build { name: "orders".to_owned(), ..build });
        self.store.record(Record::Build { run: self.store.runs() + 1, build }).unwrap();
    }

    /// The events that are sent now.
    fn sent(&self) -> Vec<String> {
        self.alerts().follow(&self.store).unwrap();
        self.alerts().deliver(&Cancel::default()).unwrap();
        let paged = self.folder.path().join("paged");
        let lines = std::fs::read_to_string(&paged).unwrap_or_default();
        std::fs::write(paged, "").unwrap();
        lines
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).unwrap()["event"].as_str().unwrap().into())
            .collect()
    }

    fn tells(&self, build: Build) -> bool {
        self.record(build);
        !self.sent().is_empty()
    }
}

fn stopped(checks: &[(&str, &str)]) -> Build {
    let failed = |(name, batch): &(&str, &str)| Checked {
        name: name.to_string(),
        batch: batch.to_string(),
        outcome: Outcome::Fail,
        ..Checked::default()
    };
    Build { status: Status::Stopped, checks: checks.iter().map(failed).collect(), ..Build::default() }
}

fn failed(error: &str) -> Build {
    Build { status: Status::Failed, error: Some(error.to_owned()), ..Build::default() }
}

#[test]
fn only_a_new_cause_is_news() {
    let shop = Shop::new();
    assert!(shop.tells(stopped(&[("a.min", "1.csv")])));
    assert!(!shop.tells(stopped(&[("a.min", "1.csv"), ("a.min", "2.csv")])));
    assert!(shop.tells(stopped(&[("a.min", "2.csv"), ("b.max", "2.csv")])));
    assert!(!shop.tells(stopped(&[("a.min", "2.csv")])));
    assert!(shop.tells(stopped(&[("a.min", "3.csv")])));
    assert!(shop.tells(failed("no answer from port 50211")));
    assert!(!shop.tells(failed("no answer from port 50388")));
    assert!(!shop.tells(stopped(&[("a.min", "3.csv")])));
    assert!(!shop.tells(failed("interrupted")));
    assert!(!shop.tells(Build { status: Status::Skipped, ..Build::default() }));
    assert!(shop.tells(Build::default()));
    assert!(!shop.tells(Build::default()));
    assert!(shop.tells(stopped(&[("a.min", "3.csv")])));
}

#[test]
fn what_killed_runs_recorded_is_sent_later_and_in_order() {
    let shop = Shop::new();
    [stopped(&[("a.min", "1.csv")]), Build::default(), failed("gone")].into_iter().for_each(|build| shop.record(build));
    assert_eq!(shop.sent(), ["stopped", "recovered", "failed"]);
}

#[test]
fn losing_the_count_that_is_not_synced_repeats_nothing() {
    let shop = Shop::new();
    assert!(shop.tells(failed("gone")) && !shop.tells(failed("gone")));
    std::fs::write(shop.store.local("alerts/lock"), "").unwrap();
    assert!(!shop.tells(failed("gone")));
    assert!(shop.tells(Build::default()));
}

#[test]
fn a_damaged_entry_does_not_silence_the_next() {
    let shop = Shop::new();
    shop.record(Build::default());
    std::fs::write(shop.store.local(&format!("journal/{:020}.json", 1)), "").unwrap();
    assert!(shop.tells(failed("gone")));
}

#[test]
fn a_mark_is_a_killed_run_only_once_nobody_holds_it() {
    let shop = Shop::new();
    let [held, finished] = [Subject::Run(vec![]), Subject::Refresh].map(|run| shop.alerts().mark(&run).unwrap());
    finished.erase().unwrap();
    assert!(!shop.alerts().prepare().unwrap());
    drop(held);
    // A process that another test is starting holds a copy of every open file for a moment.
    assert!((0..10_000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        shop.alerts().prepare().unwrap()
    }));
    assert_eq!(shop.sent(), ["failed"]);
}

#[test]
fn a_schedule_that_is_held_up_is_told_once() {
    let shop = Shop::new();
    (0..2).for_each(|_| shop.alerts().raise(Subject::Schedule, &[]).unwrap());
    (0..2).for_each(|_| shop.alerts().on_time().unwrap());
    assert_eq!(shop.sent(), ["failed", "recovered"]);
}
