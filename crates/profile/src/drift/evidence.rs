//! Gathers the symptoms of one batch, and keeps those that chance does not explain.
//!
//! Invariant: a p-value can only lower a verdict. Size alone raises one.

use std::collections::BTreeMap;

use statrs::function::erf::erfc;

/// False discovery rates across the tests of one batch.
const FAULT_RATE: f64 = 0.001;
const NOTICE_RATE: f64 = 0.02;
/// A lone test is repeated on every run, so it is held to the bar of one among this many.
const LEAST_TESTS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Usual,
    /// Worth a notice.
    Unusual,
    /// Worth a stop.
    Fault,
}

/// The verdict on one column, or on the rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub column: Option<String>,
    pub verdict: Verdict,
    /// A share, a factor or a count, and never a cell's value. For a usual column, the share that is missing.
    pub observed: f64,
    /// What `observed` usually is. It holds no cell's value either.
    pub expected: String,
    /// What seems to have happened, unless the verdict is `Usual`. It may quote a common value of a column that is
    /// not private.
    pub diagnosis: Option<String>,
}

/// What a rule says of a symptom.
pub(super) struct Symptom {
    /// How many standard errors of sampling it is from the usual.
    pub z: f64,
    pub observed: f64,
    pub expected: String,
    pub diagnosis: String,
}

#[derive(Default)]
pub(super) struct Evidence {
    tests: usize,
    /// By the column's position; `None` is the rows.
    symptoms: Vec<(Option<usize>, Verdict, Symptom)>,
}

impl Finding {
    pub(super) fn usual(observed: f64, expected: String) -> Self {
        Self { column: None, verdict: Verdict::Usual, observed, expected, diagnosis: None }
    }
}

impl Evidence {
    /// Counts one test, whose effect size is worth `verdict`.
    pub fn test(&mut self, column: Option<usize>, verdict: Verdict, symptom: impl FnOnce() -> Symptom) {
        self.tests += 1;
        if verdict != Verdict::Usual {
            self.symptoms.push((column, verdict, symptom()));
        }
    }

    /// No symptom so far is clearly more than chance.
    pub fn is_quiet(&self) -> bool {
        self.symptoms.iter().all(|(_, _, symptom)| symptom.z < 4.0)
    }

    /// The first of the gravest symptoms of each column, after Benjamini-Hochberg. Tests under their floor have p = 1.
    pub fn weigh(self) -> BTreeMap<Option<usize>, Finding> {
        let p = |symptom: &Symptom| if symptom.z > 0.0 { erfc(symptom.z / std::f64::consts::SQRT_2) } else { 1.0 };
        let mut sorted: Vec<f64> = self.symptoms.iter().map(|(_, _, symptom)| p(symptom)).collect();
        sorted.sort_by(f64::total_cmp);
        let cut = |rate: f64| {
            let bounds = (0..sorted.len()).map(|rank| rate * (rank + 1) as f64 / self.tests.max(LEAST_TESTS) as f64);
            bounds.zip(&sorted).rfind(|(bound, p)| *p <= bound).map_or(-1.0, |(bound, _)| bound)
        };
        let (fault, notice) = (cut(FAULT_RATE), cut(NOTICE_RATE));
        let mut found: BTreeMap<Option<usize>, Finding> = BTreeMap::new();
        for (column, by_size, symptom) in self.symptoms {
            let verdict = match p(&symptom) {
                p if p <= fault => by_size,
                p if p <= notice => Verdict::Unusual,
                _ => continue,
            };
            if found.get(&column).is_none_or(|earlier| earlier.verdict < verdict) {
                let Symptom { observed, expected, diagnosis, .. } = symptom;
                found.insert(column, Finding { column: None, verdict, observed, expected, diagnosis: Some(diagnosis) });
            }
        }
        found
    }
}

/// The standard errors between two shares, each with the count that it is a share of. It is the root of the G
/// statistic, which stays sound where a share is near 0 or 1.
pub(super) fn z_of_shares((a, of_a): (f64, f64), (b, of_b): (f64, f64)) -> f64 {
    let pooled = (a * of_a + b * of_b) / (of_a + of_b);
    let term = |share: f64, pooled: f64| if share > 0.0 { share * (share / pooled).ln() } else { 0.0 };
    let surprise = |share: f64| term(share, pooled) + term(1.0 - share, 1.0 - pooled);
    let g = 2.0 * (of_a * surprise(a) + of_b * surprise(b));
    if g.is_finite() { g.max(0.0).sqrt() } else { 0.0 }
}

/// The standard errors between two counts of chance events.
pub(super) fn z_of_counts(a: f64, b: f64) -> f64 {
    2.0 * (a.sqrt() - b.sqrt()).abs()
}

/// "12%", "2.5%", "0.04%", "99.7%".
pub(super) fn percent(share: f64) -> String {
    let places = match 100.0 * share.min((1.0 - share).abs()) {
        ..0.1 => 100.0,
        ..10.0 => 10.0,
        _ => 1.0,
    };
    format!("{}%", (100.0 * share * places).round() / places)
}

/// "about 2.5%".
pub(super) fn about(share: f64) -> String {
    format!("about {}", percent(share))
}

/// A factor above 1 as a person would say it: 94 is "100", and 2.23 is "2.2".
pub(super) fn factor(measured: f64) -> String {
    let power = 10f64.powf(measured.log10().round());
    let (figure, digits) =
        if power >= 10.0 && (measured / power).ln().abs() < 0.3 { (power, 0) } else { (measured, 1) };
    match format!("{figure:.digits$e}").parse::<f64>() {
        Ok(round) if round < 1e15 => round.to_string(),
        _ => format!("{figure:.0e}"),
    }
}
