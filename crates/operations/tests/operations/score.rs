use std::sync::Arc;

use serde_json::json;
use tidegate_core::{Clock, Instant, Zone};
use tidegate_operations::score::is_regular;
use tidegate_store::{Folder, Record, Store};

#[test]
fn runs_are_regular_once_they_fall_on_three_recent_days() {
    let (folder, project) = crate::project(&[("tidegate.yaml", "name: shop")]);
    let clock = Clock::new(|| Instant::parse("2026-03-20", Zone::UTC).unwrap());
    let store = Store::open(Arc::new(Folder(folder.path().join(".tidegate"))), "default", clock).unwrap();
    for started in ["2026-02-01", "2026-03-01T01:00", "2026-03-01T02:00", "2026-03-08", "2026-03-15"] {
        assert!(is_regular(&project, &store).unwrap().is_err(), "{started}");
        let run = json!({"run": store.runs() + 1, "instance": "default", "status": "passed", "command": "run",
            "started": started, "as_of": started, "seconds": 1, "assets": []});
        store.record(Record::Run(serde_json::from_value(run).unwrap())).unwrap();
    }
    assert!(is_regular(&project, &store).unwrap().is_ok());
}
