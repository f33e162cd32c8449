//! Measures predictions against labels, by scikit-learn's definitions.
//!
//! Invariant: rows with the same prediction are taken together, so their order does not matter.

use std::collections::BTreeMap;

use rayon::prelude::*;

/// The names that a model's checks may use.
pub const METRICS: [&str; 6] = ["auc", "average_precision", "log_loss", "precision", "recall", "positive_share"];

/// A metric that would divide by zero is left out.
pub fn measure(predictions: &[f64], labels: &[bool], threshold: f64) -> BTreeMap<String, f64> {
    let mut ranked: Vec<(f64, bool)> = predictions.iter().copied().zip(labels.iter().copied()).collect();
    ranked.par_sort_unstable_by(|a, b| b.0.total_cmp(&a.0));

    let (mut positives, mut negatives) = (0.0, 0.0);
    let (mut pairs_in_order, mut precisions, mut loss) = (0.0, 0.0, 0.0);
    let (mut flagged, mut caught) = (0.0, 0.0);
    for tied in ranked.chunk_by(|a, b| a.0 == b.0) {
        let prediction = tied[0].0;
        let hits = tied.iter().filter(|(_, label)| *label).count() as f64;
        let misses = tied.len() as f64 - hits;
        pairs_in_order += misses * (positives + hits / 2.0);
        positives += hits;
        negatives += misses;
        precisions += hits * positives / (positives + negatives);
        let clipped = prediction.clamp(f64::EPSILON, 1.0 - f64::EPSILON);
        loss -= hits * clipped.ln() + misses * (1.0 - clipped).ln();
        if prediction >= threshold {
            (flagged, caught) = (positives + negatives, positives);
        }
    }

    let rows = positives + negatives;
    let values = [
        pairs_in_order / (positives * negatives),
        precisions / positives,
        loss / rows,
        caught / flagged,
        caught / positives,
        flagged / rows,
    ];
    METRICS.into_iter().map(String::from).zip(values).filter(|(_, value)| value.is_finite()).collect()
}
