//! How a model is trained and what it is measured by, as a project states it.

use serde::{Deserialize, Serialize};

/// What a model of classes is measured by, and so what its checks can name.
pub const CLASS_METRICS: [&str; 6] = ["auc", "average_precision", "log_loss", "precision", "recall", "positive_share"];

/// The same for a model of numbers.
pub const NUMBER_METRICS: [&str; 3] = ["rmse", "mae", "r2"];

/// Those of classes, and then those of numbers.
pub const METRICS: [&str; 9] = {
    let ([a, b, c, d, e, f], [g, h, i]) = (CLASS_METRICS, NUMBER_METRICS);
    [a, b, c, d, e, f, g, h, i]
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Algorithm {
    /// `l2` is the penalty on squared weights: scikit-learn's `1 / C`.
    Logistic {
        l2: f64,
    },
    /// Ridge regression, where `l2` is scikit-learn's `alpha`.
    Linear {
        l2: f64,
    },
    BoostedTrees(Trees),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trees {
    pub trees: usize,
    /// The most questions that a tree asks of a row.
    pub depth: usize,
    /// The share of each tree's correction that is applied.
    pub learning_rate: f64,
    /// The penalty on the squared values of leaves.
    pub l2: f64,
    /// The share of the train rows that each tree learns from, chosen by the seed.
    pub sample: f64,
}

impl Default for Trees {
    fn default() -> Self {
        Self { trees: 100, depth: 7, learning_rate: 0.1, l2: 3.0, sample: 0.7 }
    }
}

/// How the train rows are made to hold as many of one class as of the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Resample {
    /// Rows of the rarer class are repeated.
    Up,
    /// Rows of the commoner class are left out.
    Down,
}
