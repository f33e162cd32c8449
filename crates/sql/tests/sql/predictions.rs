//! The prediction log, while rows are being taken out of it.

use std::collections::BTreeSet;

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::Int64Type;
use serde_json::json;
use tidegate_run::online::Features;
use tidegate_run::served::{Champion, retain_rows};

use crate::site::Site;

#[test]
fn a_rewrite_beside_a_writer_takes_only_the_rows_that_it_should() {
    let rows: String = (0..200).map(|id| format!("{id},{},{}\n", id % 7, id % 5)).collect();
    let site = Site::with(&[
        ("data/1.csv", &format!("id,x,y\n{rows}")),
        ("assets/t.yaml", "source: {files: data/*.csv}\nkey: id"),
        ("assets/m.yaml", "model: {from: t, label: y, inputs: x, algorithm: linear}"),
    ]);
    site.run();
    site.runner(&site.store(), |runner| {
        let features = Features::open(runner).unwrap();
        let champion = Champion::load(runner, &features, "m", None).unwrap();
        let ask = |id: i64| {
            let row = json!({"id": id, "x": 1}).as_object().unwrap().clone();
            champion.predict((&features, runner.python), &[row], None, &runner.cancel).unwrap().ids.remove(0)
        };
        let is_even =
            |rows: &RecordBatch| Ok(BooleanArray::from_unary(rows["id"].as_primitive::<Int64Type>(), |id| id % 2 == 0));
        let erase = || retain_rows(runner.store, "m", &is_even).unwrap();
        let (ids, erased) = std::thread::scope(|scope| {
            let (writer, mut erased) = (scope.spawn(|| (0..400).map(ask).collect::<Vec<_>>()), 0);
            while !writer.is_finished() {
                erased += erase();
            }
            (writer.join().unwrap(), erased + erase())
        });
        let left: Vec<RecordBatch> =
            tidegate_run::query(runner, "select id from meta.predictions", None).unwrap().1.flatten().collect();
        let text =
            |batch: &RecordBatch, row| arrow::util::display::array_value_to_string(batch.column(0), row).unwrap();
        let left: BTreeSet<String> =
            left.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| text(batch, row))).collect();
        assert_eq!((erased, left), (200, ids.into_iter().step_by(2).collect()));
    });
}
