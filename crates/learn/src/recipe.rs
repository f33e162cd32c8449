//! How to make a model from a table.
//!
//! Invariant: a recipe that passes its check holds no number that an algorithm would refuse.

use serde::{Deserialize, Serialize};
use tidegate_core::learning::{Algorithm, CLASS_METRICS, NUMBER_METRICS, Resample};
use tidegate_core::settings::Split;

use crate::Error;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub label: String,
    pub inputs: Vec<String>,
    /// The table's key, which may be empty.
    pub key: Vec<String>,
    pub split: Split,
    /// The least probability that the metrics count as a positive prediction.
    pub threshold: f64,
    /// The column that says how much each train row counts.
    pub weight: Option<String>,
    /// None for a Python estimator, which the caller fits.
    pub algorithm: Option<Algorithm>,
    pub resample: Option<Resample>,
    /// At least one. The first ships.
    pub seeds: Vec<u64>,
}

/// What a model predicts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Task {
    /// The probability that the label is true, or 1.
    Classes,
    /// The label itself.
    Numbers,
}

impl Task {
    /// The names of the metrics that such a model has.
    pub fn metrics(self) -> &'static [&'static str] {
        match self {
            Self::Classes => &CLASS_METRICS,
            Self::Numbers => &NUMBER_METRICS,
        }
    }
}

impl Recipe {
    /// The columns that training reads: inputs, label and weight, each once.
    pub(crate) fn learned_from(&self) -> Vec<String> {
        let mut names: Vec<String> = self.inputs.iter().chain([&self.label]).cloned().collect();
        names.extend(self.weight.clone().filter(|weight| !names.contains(weight)));
        names
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let need = |holds: bool, problem: &str| if holds { Ok(()) } else { Err(Error::Settings(problem.into())) };
        let is_share = |share: f64| share > 0.0 && share <= 1.0;
        need(!self.inputs.is_empty(), "a model needs at least one column in `inputs`")?;
        need(
            !self.inputs.contains(&self.label),
            "the label is also in `inputs`, so the model would be told the answer; take it out",
        )?;
        if let Some((_, name)) = self.inputs.iter().enumerate().find(|(at, name)| self.inputs[..*at].contains(name)) {
            return Err(Error::Settings(format!("`{name}` is in `inputs` twice")));
        }
        need((0.0..=1.0).contains(&self.threshold), "`threshold` must be between 0 and 1")?;
        need(self.split.test > 0.0 && self.split.test < 1.0, "the split's `test` must be above 0 and below 1")?;
        need(!self.seeds.is_empty(), "`seeds` needs at least one seed")?;
        let l2 = match &self.algorithm {
            None => return Ok(()),
            Some(Algorithm::Logistic { l2 } | Algorithm::Linear { l2 }) => *l2,
            Some(Algorithm::BoostedTrees(trees)) => {
                need((1..=10_000).contains(&trees.trees), "`trees` must be from 1 to 10,000")?;
                need((1..=16).contains(&trees.depth), "`depth` must be from 1 to 16")?;
                need(is_share(trees.learning_rate), "`learning_rate` must be above 0 and at most 1")?;
                need(is_share(trees.sample), "`sample` must be above 0 and at most 1")?;
                trees.l2
            }
        };
        need(l2 >= 0.0 && l2.is_finite(), "`l2` must be 0 or more")
    }
}
