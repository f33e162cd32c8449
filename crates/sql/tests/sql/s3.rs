//! The store's promises, failed writes and races included, on a real S3 server.

use std::io::{BufRead, BufReader, ErrorKind};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock};

use tidegate_core::{Cancel, Duration};
use tidegate_s3::Bucket;
use tidegate_store::{Address, Attached, Error, Record, Storage, instance, storage_at, upkeep};

use crate::failures::{self, fail_each_write, shop};

/// It ends when this process does, which closes its standard input.
static SERVER: LazyLock<Child> = LazyLock::new(|| {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/python/s3_server.py");
    let mut server = Command::new("python3").arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let variables = BufReader::new(server.stdout.take().unwrap()).lines().next();
    let variables = variables.expect("SeaweedFS starts; `. scripts/prepare.sh` installs it").unwrap();
    Bucket::connect("lake", &serde_json::from_str(&variables).unwrap()).unwrap();
    server
});

/// A new store, under a prefix that must be escaped in a URL.
pub fn vacant(local: &Path) -> Arc<dyn Storage> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    LazyLock::force(&SERVER);
    storage_at(&Address::parse(&format!("s3://lake/a b+é%20/{}", COUNT.fetch_add(1, SeqCst)), local).unwrap(), local)
}

#[test]
fn a_bucket_does_what_a_folder_does() {
    let folder = tempfile::tempdir().unwrap();
    let large = Vec::from_iter((0..2_200_000u64).flat_map(u64::to_le_bytes));
    for storage in [storage_at(&Address::Local(folder.path().into()), folder.path()), vacant(folder.path())] {
        storage.create("a/one", b"first").unwrap();
        assert_eq!(storage.create("a/one", b"first").unwrap_err().kind(), ErrorKind::AlreadyExists);
        assert_eq!(storage.read("a/two").unwrap_err().kind(), ErrorKind::NotFound);
        assert!(storage.read_range("a/one", 2..9).is_err());
        storage.overwrite("a/one", b"second").unwrap();
        storage.link(&[("a/one".to_owned(), "ab/c/one".to_owned())]).unwrap();
        assert!(
            storage.link(&[("a/two".to_owned(), "ab/two".to_owned())]).is_err_and(|e| e.kind() == ErrorKind::NotFound)
        );
        assert_eq!(storage.read("ab/c/one").unwrap(), "second");
        assert_eq!(storage.list("a").unwrap(), [("a/one".to_owned(), 6)]);
        assert_eq!(storage.folders("ab").unwrap(), ["c"]);

        storage.create("a/large", &large).unwrap();
        let ranges = [0..8, 16..24, 8_388_600..8_388_616, 17_599_992..17_600_000];
        let expected = ranges.clone().map(|range| &large[range.start as usize..range.end as usize]);
        assert_eq!(storage.read_ranges("a/large", &ranges).unwrap(), expected);
        assert!(storage.read("a/large").unwrap() == large);

        storage.delete("a/never").unwrap();
        storage.delete_folder("a").unwrap();
        assert_eq!([storage.exists("a/one").unwrap(), storage.exists("ab/c/one").unwrap()], [false, true]);
    }
}

#[test]
fn a_run_survives_any_failed_write() {
    fail_each_write(&shop().on_s3(), failures::run);
}

#[test]
fn compaction_and_gc_survive_any_failed_write() {
    let site = shop().on_s3();
    fail_each_write(&site, |site| site.compact().is_ok());
    site.run();
    fail_each_write(&site, |site| site.collect(Duration(0)).is_ok());
}

#[test]
fn an_erasure_survives_a_crash_part_way() {
    failures::crash_an_erasure(shop().on_s3());
}

#[test]
fn writers_that_race_lose_and_double_nothing() {
    failures::overtake_a_writer(shop().on_s3());
    failures::race_writers(shop().on_s3());
    failures::race_gc_and_a_writer(shop().on_s3());
}

#[test]
fn an_entry_with_the_same_bytes_is_still_another_writers() {
    let site = shop().on_s3();
    let (first, second) = (site.store(), site.store());
    first.record(Record::Collect).unwrap();
    assert!(matches!(second.record(Record::Collect), Err(Error::Conflict)));
}

#[test]
fn gc_spares_what_another_machine_is_staging() {
    let (site, cancel) = (shop().on_s3(), Cancel::default());
    site.collect(Duration(0)).unwrap();
    let writer = site.store();
    let (stage, mut ledger) = (writer.stage("total", &cancel), (*writer.ledger("total").unwrap()).clone());
    stage.attach(&mut ledger, Attached::Guideline, b"staged").unwrap();
    assert_eq!(upkeep::collect(&site.store(), Duration(0), false).unwrap().files, 0);
    stage.commit(Record::Compact, (*writer.head("total")).clone(), ledger).unwrap();
    site.verify();
}

#[test]
fn a_file_that_gc_may_be_deleting_is_not_taken_again() {
    let (site, cancel, path) = (shop().on_s3(), Cancel::default(), "tables/total/old.parquet".to_owned());
    site.disk.create(&format!("other/{path}"), b"rows").unwrap();
    site.disk.create("default/collecting/sign", b"").unwrap();
    let store = site.store();
    let link = || store.stage("total", &cancel).link("other", [&path].into_iter());
    link().unwrap();
    assert!(matches!(link(), Err(Error::Collecting)));
}

#[test]
fn a_writer_cannot_add_to_a_journal_that_has_been_dropped() {
    let site = shop().on_s3();
    let writer = site.store();
    instance::delete(&site.store()).unwrap();
    assert_eq!(site.stored("default"), [""; 0]);
    assert!(matches!(writer.record(Record::Collect), Err(Error::Conflict)));
    site.wait(Duration(1));
    site.run();
    assert!(site.store().last_entry() <= writer.last_entry());
    assert!(matches!(writer.record(Record::Collect), Err(Error::Conflict)));
    site.verify();
}

#[test]
fn a_drop_that_is_cut_short_leaves_all_or_nothing() {
    let start = shop().on_s3();
    let before_the_journal = start.stored("default").iter().filter(|path| !path.contains("/journal/")).count();
    for at in [1, before_the_journal + 2] {
        let mut site = start.copy(|_| true);
        site.fail(Some((at, crate::site::Fault::Dead)));
        assert!(instance::delete(&site.store()).is_err());
        site.fail(None);
        if at == 1 {
            assert_eq!(site.fingerprints(), start.fingerprints());
        } else {
            assert!(site.fingerprints().is_empty());
            assert!(matches!(site.store().record(Record::Collect), Err(Error::Refused(_))));
        }
        instance::delete(&site.store()).unwrap();
        site.run();
        site.verify();
    }
}
