//! What `gc` keeps, what `verify` finds, and that snapshots are only caches.

use tidegate_core::Duration;
use tidegate_store::upkeep;

use crate::site::Site;

const SOURCE: (&str, &str) = ("assets/points.yaml", "source: { files: points.csv }\nkey: id\ndrift: off");

/// Publishes a version that is known by its number of rows, a day after the last.
fn publish(site: &Site, rows: u32, asset: &str) {
    let lines = (0..rows).map(|id| format!("{id},{},{}\n", id % 2 * 3 + id % 5, id % 2));
    site.write("points.csv", format!("id,x,label\n{}", String::from_iter(lines)));
    site.wait(Duration::days(1));
    crate::site::passed(site.runner(&site.store(), |runner| runner.run(&[asset.to_owned()], false)));
}

fn readable(site: &Site) -> Vec<u64> {
    let read = |version: &u64| match site.try_query(&format!("select max(id) + 1 from \"points@{version}\"")) {
        Ok(rows) => rows == [(200 + version).to_string()],
        Err(error) if error.to_string().contains("has been deleted") => false,
        Err(error) => panic!("{error}"),
    };
    (1..=site.store().head("points").version).filter(read).collect()
}

#[test]
fn gc_keeps_every_version_that_was_current_within_retain() {
    let site = Site::with(&[SOURCE]);
    (201..=205).for_each(|rows| publish(&site, rows, "points"));
    site.wait(Duration::seconds(60));
    for (days, kept) in [(30, &[1, 2, 3, 4, 5][..]), (2, &[3, 4, 5]), (0, &[5])] {
        site.collect(Duration::days(days)).unwrap();
        assert_eq!(readable(&site), kept);
        site.verify();
    }
}

#[test]
fn gc_keeps_what_any_version_of_a_model_was_trained_on() {
    let model = "model: { from: points, label: label, inputs: [x], algorithm: logistic }";
    let site = Site::with(&[SOURCE, ("assets/guess.yaml", model)]);
    for (rows, asset) in [(201, "points"), (202, "guess"), (203, "points"), (204, "guess"), (205, "points")] {
        publish(&site, rows, asset);
    }
    let models = site.files(".tidegate/default/side/guess");
    site.wait(Duration::days(400));
    site.collect(Duration(0)).unwrap();
    assert_eq!(readable(&site), [2, 4, 5]);
    assert!(models.len() >= 2);
    assert_eq!(site.files(".tidegate/default/side/guess"), models);
    site.verify();
}

#[test]
fn verify_finds_a_flipped_bit_in_any_file() {
    let site = Site::with(&[SOURCE]);
    (201..=202).for_each(|rows| publish(&site, rows, "points"));
    let names = [site.files(".tidegate/default/tables"), site.files(".tidegate/default/journal")].concat();
    let store = site.store();
    assert_eq!(names.len(), 8);
    for name in names {
        let mut bytes = site.read(&name);
        bytes[20] ^= 1;
        site.write(&name, &bytes);
        let said = upkeep::verify(&store).map_or_else(|error| error.to_string(), |found| found.problems.concat());
        assert!(said.contains(name.trim_start_matches(".tidegate/default/")), "{name}: {said}");
        bytes[20] ^= 1;
        site.write(&name, &bytes);
    }
    site.verify();
}

#[test]
fn small_files_merge_by_themselves_and_snapshots_can_be_lost() {
    let site = Site::with(&[("assets/log.yaml", "source: { files: data/*.csv }")]);
    for number in 0..40 {
        site.write(&format!("data/{number}.csv"), format!("n\n{number}\n"));
        site.run();
    }
    let view = || (site.store().head("log"), site.store().ledger("log").unwrap());
    let (whole, snapshots) = (view(), site.files(".tidegate/default/snapshots"));
    assert!(whole.1.files.len() < 16);
    assert_eq!(site.query("select count(*), sum(n) from log"), ["40,780"]);
    assert_eq!(snapshots.len(), 2);
    snapshots.iter().for_each(|name| site.write(name, "torn"));
    assert_eq!(view(), whole);
    snapshots.iter().for_each(|name| site.remove(name));
    assert_eq!(view(), whole);
}
