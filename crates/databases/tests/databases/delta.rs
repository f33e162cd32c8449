//! Delta tables whose logs are written here, by the protocol.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};
use parquet::arrow::ArrowWriter;
use serde_json::{Value, json};
use tempfile::TempDir;
use tidegate_databases::Delta;

use super::*;

/// An empty table of `id`, partitioned by `day`, in a folder whose name a URL must escape.
fn create(id: &str, features: &[&str]) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sales #1 100%");
    fs::create_dir_all(path.join("_delta_log")).unwrap();
    let is_mapped = features.contains(&"columnMapping");
    let field = |number: u8, name: &str, kind: &str| {
        let mapping =
            json!({"delta.columnMapping.id": number, "delta.columnMapping.physicalName": format!("col-{number}")});
        json!({"name": name, "type": kind, "nullable": true, "metadata": if is_mapped { mapping } else { json!({}) }})
    };
    let schema = json!({"type": "struct", "fields": [field(1, "id", "long"), field(2, "day", "date")]});
    let mapping = json!({"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "2"});
    let protocol =
        json!({"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features});
    let metadata = json!({
        "id": id, "format": {"provider": "parquet", "options": {}}, "schemaString": schema.to_string(),
        "partitionColumns": ["day"], "configuration": if is_mapped { mapping } else { json!({}) },
    });
    commit(&path, 0, &[json!({"protocol": protocol}), json!({"metaData": metadata})]);
    (folder, path)
}

fn commit(table: &Path, version: u64, actions: &[Value]) {
    let lines: Vec<String> = actions.iter().map(Value::to_string).collect();
    fs::write(table.join(format!("_delta_log/{version:020}.json")), lines.join("\n")).unwrap();
}

fn add(table: &Path, file: &str, column: &str, ids: std::ops::Range<i64>, partition: Value) -> Value {
    let batch =
        RecordBatch::try_from_iter([(column, Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef)]).unwrap();
    let mut writer = ArrowWriter::try_new(File::create(table.join(file)).unwrap(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    let size = fs::metadata(table.join(file)).unwrap().len();
    json!({"add": {"path": file, "partitionValues": partition, "size": size, "modificationTime": 0, "dataChange": true}})
}

/// An inline deletion vector: a magic number and a Roaring bitmap of one container, in Z85.
fn deleting(rows: [u16; 2]) -> Value {
    const Z85: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
    let words = [1_681_511_377, 1, 0, 0, 12_346, 1, 1 << 16, 16, u32::from(rows[1]) << 16 | u32::from(rows[0])];
    let letters =
        |word: u32| [4, 3, 2, 1, 0].map(|place| Z85[(word.swap_bytes() / 85u32.pow(place) % 85) as usize] as char);
    let text: String = words.into_iter().flat_map(letters).collect();
    json!({"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": 4 * words.len(), "cardinality": 2})
}

fn rows(delta: &Delta) -> Vec<String> {
    let batch = gather(delta.read().unwrap()).unwrap();
    let mut rows: Vec<_> =
        cells(&batch, "id").iter().zip(cells(&batch, "day")).map(|(id, day)| format!("{id} {day}")).collect();
    rows.sort();
    rows
}

#[test]
fn a_version_is_read_with_its_partition_values() {
    let (_folder, path) = create("first", &[]);
    let empty = Delta::open(&path).unwrap();
    let dated = add(&path, "a.parquet", "id", 1..3, json!({"day": "2026-03-01"}));
    commit(&path, 1, &[dated, add(&path, "b.parquet", "id", 3..4, json!({"day": null}))]);
    let full = Delta::open(&path).unwrap();
    commit(&path, 2, &[json!({"remove": {"path": "a.parquet", "dataChange": true}})]);

    assert!(rows(&empty).is_empty());
    assert_eq!(rows(&full), ["1 2026-03-01", "2 2026-03-01", "3 null"]);
    assert_eq!(rows(&Delta::open(&path).unwrap()), ["3 null"]);
    assert_ne!(empty.stamp(), full.stamp());
    fs::remove_file(path.join("b.parquet")).unwrap();
    assert!(full.read().and_then(gather).unwrap_err().to_string().contains("b.parquet"));
}

#[test]
fn the_stamp_tells_a_remade_table_apart() {
    let stamp = |id| Delta::open(&create(id, &[]).1).unwrap().stamp();
    assert_eq!(stamp("first"), stamp("first"));
    assert_ne!(stamp("first"), stamp("second"));
}

#[test]
fn deletion_vectors_and_column_mapping_are_applied() {
    let (_folder, path) = create("mapped", &["deletionVectors", "columnMapping"]);
    let mut file = add(&path, "a.parquet", "col-1", 0..40_000, json!({"col-2": "2026-03-01"}));
    file["add"]["deletionVector"] = deleting([1, 20_000]);
    commit(&path, 1, &[file]);
    let mut kept: Vec<_> =
        (0..40_000).filter(|id| ![1, 20_000].contains(id)).map(|id| format!("{id} 2026-03-01")).collect();
    kept.sort();
    assert_eq!(rows(&Delta::open(&path).unwrap()), kept);
}

#[test]
fn what_cannot_be_read_is_named() {
    let refusal = |path: &Path| Delta::open(path).and_then(|delta| delta.read()).err().unwrap().to_string();
    let (folder, path) = create("odd", &["futureFeature"]);
    assert!(refusal(&path).contains("futureFeature"), "{}", refusal(&path));
    assert!(refusal(folder.path()).contains("not a Delta table"));
    fs::write(path.join("_delta_log/00000000000000000000.json"), "{\"protocol\": {").unwrap();
    assert!(refusal(&path).contains("cannot read the Delta table"));
}
