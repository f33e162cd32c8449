//! Compares what a champion is being asked with what it learned from, by the rules that watch a source's batches.
//!
//! Invariant: a model whose log has not grown costs a listing of its folder and one small file, and no table is opened.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use serde::{Deserialize, Serialize};
use tidegate_core::words::number;
use tidegate_core::{Column, Digest};
use tidegate_profile::fingerprint::row_hashes;
use tidegate_profile::{Baseline, Profile, Profiler, Verdict};
use tidegate_project::Project;
use tidegate_store::{Store, select};

use super::log::folder;
use super::segment::{Segment, paths};
use crate::Result;
use crate::model::{Version, widened};
use crate::private::private_in_model;

/// Most rules want several batches, to know how far the usual ones differ.
const BATCHES: usize = 8;
const BATCH_ROWS: usize = 320;
pub(crate) const TYPICAL_ROWS: usize = BATCHES * BATCH_ROWS;

/// The latest predictions are judged, once there are enough for the rules on small batches not to apply.
const LEAST_ROWS: usize = 100;
const MOST_ROWS: usize = 2000;
/// A champion's predictions are looked for in so many of the latest segments.
const MOST_SEGMENTS: usize = 64;

const VERDICT: &str = "drift.json";

#[derive(Serialize, Deserialize)]
struct Departure {
    input: String,
    is_fault: bool,
    sentence: String,
}

/// From a fair sample of the train rows' inputs.
pub(crate) fn baseline(inputs: &[Column], private: &BTreeSet<String>, typical: &RecordBatch) -> Result<Baseline> {
    let mut baseline = Baseline::default();
    for batch in 0..BATCHES as u32 {
        let rows = UInt32Array::from_iter_values((batch..typical.num_rows() as u32).step_by(BATCHES));
        let profile = profile(inputs, private, &[take_record_batch(typical, &rows)?])?;
        baseline.admit(&format!("train rows {batch}"), profile, &BTreeMap::new());
    }
    Ok(baseline)
}

/// A sentence for each input that is served unlike it was trained. A log that cannot be read stops nothing.
pub fn notices(project: &Project, store: &Store, model: &str) -> Vec<String> {
    let Some(champion) = store.head(model).champion else { return vec![] };
    match recall(project, store, model, champion) {
        Ok(found) => found.into_iter().map(|departure| departure.sentence).collect(),
        Err(error) => vec![format!("its served inputs could not be compared with training: {error}")],
    }
}

/// The inputs that depart so far that they would stop a source's gate.
pub fn faults(project: &Project, store: &Store, model: &str) -> Result<Vec<String>> {
    let found = store.head(model).champion.map(|champion| recall(project, store, model, champion)).transpose()?;
    Ok(found.into_iter().flatten().filter(|departure| departure.is_fault).map(|departure| departure.input).collect())
}

/// A verdict may quote a common value of the rows that it was reached on.
pub(super) fn forget(folder: &Path) {
    std::fs::remove_file(folder.join(VERDICT)).ok();
}

fn recall(project: &Project, store: &Store, model: &str, champion: u64) -> Result<Vec<Departure>> {
    let folder = folder(store, model);
    let mut latest: Vec<_> = paths(&folder)?.into_iter().rev().take(MOST_SEGMENTS).collect();
    if latest.is_empty() {
        return Ok(vec![]);
    }
    // With several servers, the segment that was begun last need not be the one that was written last.
    latest.sort_by_cached_key(|path| std::cmp::Reverse(path.metadata().and_then(|file| file.modified()).ok()));
    let sizes: Vec<_> =
        latest.iter().map(|path| (path.file_name(), path.metadata().map_or(0, |file| file.len()))).collect();
    let mut private = private_in_model(project, store, model, champion)?;
    let (stamp, file) = (Digest::of(&(champion, sizes, &private)), folder.join(VERDICT));
    let known = std::fs::read(&file).ok().and_then(|bytes| serde_json::from_slice::<(Digest, _)>(&bytes).ok());
    if let Some((_, notices)) = known.filter(|(then, _)| *then == stamp) {
        return Ok(notices);
    }
    let (mut rows, mut count) = (Vec::new(), 0);
    for path in &latest {
        if let Some(segment) = Segment::read(path)?.filter(|segment| segment.header.version == champion) {
            let lines: Vec<&[u8]> = segment.lines().rev().take(MOST_ROWS - count).collect();
            count += lines.len();
            rows.push(segment.decode(&lines)?.rows);
            private.extend(segment.header.private);
        }
        if count == MOST_ROWS {
            break;
        }
    }
    let notices = if count < LEAST_ROWS { vec![] } else { judge(store, model, champion, private, &rows)? };
    // It only saves time, and one that is torn is made again.
    std::fs::write(file, serde_json::json!((stamp, &notices)).to_string()).ok();
    Ok(notices)
}

fn judge(
    store: &Store,
    model: &str,
    champion: u64,
    private: BTreeSet<String>,
    rows: &[RecordBatch],
) -> Result<Vec<Departure>> {
    let mut method = Version::load(store, model, Some(champion))?.method;
    for column in &private {
        method.baseline.conceal(column);
    }
    let served = profile(&method.inputs, &private, rows)?;
    let count = number(rows.iter().map(|batch| batch.num_rows() as u64).sum());
    let findings = method.baseline.judge("served rows", &served, &BTreeMap::new());
    let sentence = |finding: tidegate_profile::Finding| {
        let (input, diagnosis) = (finding.column?, finding.diagnosis?);
        let sentence =
            format!("`{input}` is not as in training, in version {champion}'s last {count} predictions: {diagnosis}");
        Some(Departure { input, is_fault: finding.verdict == Verdict::Fault, sentence })
    };
    Ok(findings.into_iter().filter_map(sentence).collect())
}

fn profile(inputs: &[Column], private: &BTreeSet<String>, rows: &[RecordBatch]) -> Result<Profile> {
    let inputs = widened(inputs, rows);
    let is_private: Vec<bool> = inputs.iter().map(|input| private.contains(&input.name)).collect();
    let mut profiler = Profiler::new(&inputs, &is_private);
    for batch in rows {
        let batch = select(batch, &inputs)?;
        profiler.add(&batch, &row_hashes(&batch));
    }
    Ok(profiler.finish())
}
