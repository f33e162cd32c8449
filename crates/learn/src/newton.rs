//! Fits a logistic or a ridge regression by Newton's method, whose first step solves a ridge's normal equations.
//!
//! It minimises the rows' weighted log losses, or half their squared errors, plus `l2 / 2` times the squares of all
//! weights but the intercept. Invariant: the data alone decides which sums are taken and in what order.

use arrow::buffer::ScalarBuffer;
use nalgebra::{Cholesky, DMatrix, DVector};
use rayon::prelude::*;
use tidegate_core::{Cancel, Cancelled};

use crate::Task;
use crate::inputs::Term;

const MOST_STEPS: usize = 100;
const MOST_HALVINGS: usize = 60;

/// A step that promises less than this share of the starting loss is the last.
const TOLERANCE: f64 = 1e-10;

/// The same for a fit that starts from a sample's. It is near enough that each step squares the error.
const TOLERANCE_FROM_SAMPLE: f64 = 1e-7;

/// A logistic fit starts from that of one batch in this many, which saves most passes over the whole.
const SAMPLE: usize = 16;

/// One batch of train rows.
pub struct Examples {
    pub terms: Vec<Term>,
    /// 0 and 1, or scaled numbers.
    pub labels: ScalarBuffer<f64>,
    pub weights: Option<ScalarBuffer<f64>>,
}

/// The loss at some weights, with its first and second derivatives. Only the Hessian's lower triangle is filled.
struct Slope {
    loss: f64,
    gradient: DVector<f64>,
    hessian: DMatrix<f64>,
}

pub fn fit(examples: &[Examples], task: Task, width: usize, l2: f64, cancel: &Cancel) -> Result<Vec<f64>, Cancelled> {
    Ok(descend(&examples.iter().collect::<Vec<_>>(), task, width, l2, cancel)?.data.into())
}

fn descend(
    examples: &[&Examples],
    task: Task,
    width: usize,
    l2: f64,
    cancel: &Cancel,
) -> Result<DVector<f64>, Cancelled> {
    let weight_of =
        |batch: &&Examples| batch.weights.as_ref().map_or(batch.labels.len() as f64, |all| all.iter().sum());
    // Exact for classes, and near enough for scaled numbers.
    let loss_at_zero = examples.iter().map(weight_of).sum::<f64>() * std::f64::consts::LN_2;
    let slope_at = |weights: &DVector<f64>| Slope::at(weights, examples, task, l2, cancel);
    let mut weights = DVector::zeros(width);
    let from_sample = task == Task::Classes && examples.len() >= 2 * SAMPLE;
    if from_sample {
        // A sample is more easily separable than the whole, so it always takes a penalty.
        let sample: Vec<&Examples> = examples.iter().copied().step_by(SAMPLE).collect();
        weights = descend(&sample, task, width, l2.max(1.0), cancel)?;
    }
    let mut here = slope_at(&weights)?;
    if from_sample && here.loss > loss_at_zero {
        weights.fill(0.0);
        here = slope_at(&weights)?;
    }

    let tolerance = if from_sample { TOLERANCE_FROM_SAMPLE } else { TOLERANCE };
    'steps: for _ in 0..MOST_STEPS {
        let mut step = here.newton_step();
        if step.dot(&here.gradient) <= tolerance * loss_at_zero {
            return Ok(weights - step);
        }
        for _ in 0..MOST_HALVINGS {
            let next = &weights - &step;
            let there = slope_at(&next)?;
            if there.loss < here.loss {
                (weights, here) = (next, there);
                continue 'steps;
            }
            step /= 2.0;
        }
        break;
    }
    Ok(weights)
}

impl Slope {
    fn at(
        weights: &DVector<f64>,
        examples: &[&Examples],
        task: Task,
        l2: f64,
        cancel: &Cancel,
    ) -> Result<Self, Cancelled> {
        let width = weights.len();
        let zero = || Self { loss: 0.0, gradient: DVector::zeros(width), hessian: DMatrix::zeros(width, width) };
        // Each part has a Hessian of its own, so a wide model takes fewer.
        let parts = ((1 << 24) / (width * width)).clamp(1, 32);
        let of_part = |part: &[&Examples]| {
            let mut slope = zero();
            for batch in part {
                cancel.check()?;
                slope.add(batch, task, weights.as_slice());
            }
            Ok(slope)
        };
        let parts = examples.par_chunks(examples.len().div_ceil(parts).max(1)).map(of_part);
        let mut total = zero();
        for part in parts.collect::<Result<Vec<_>, Cancelled>>()? {
            total.loss += part.loss;
            total.gradient += part.gradient;
            total.hessian += part.hessian;
        }
        for at in 1..width {
            total.loss += l2 / 2.0 * weights[at] * weights[at];
            total.gradient[at] += l2 * weights[at];
            total.hessian[(at, at)] += l2;
        }
        Ok(total)
    }

    fn add(&mut self, batch: &Examples, task: Task, weights: &[f64]) {
        let rows = batch.labels.len();
        let (mut errors, mut curves) = (vec![0.0; rows], vec![0.0; rows]);
        for (row, score) in scores(&batch.terms, rows, weights).into_iter().enumerate() {
            let (label, weight) = (batch.labels[row], batch.weights.as_ref().map_or(1.0, |weights| weights[row]));
            let (loss, error, curve) = match task {
                Task::Classes => log_loss(score, label),
                Task::Numbers => ((score - label) * (score - label) / 2.0, score - label, 1.0),
            };
            self.loss += weight * loss;
            (errors[row], curves[row]) = (weight * error, weight * curve);
        }

        let width = weights.len();
        let hessian = self.hessian.as_mut_slice();
        for (index, term) in batch.terms.iter().enumerate() {
            add_products(term, &errors, self.gradient.as_mut_slice());
            let later = &batch.terms[index..];
            match term {
                Term::Number { at, values } => {
                    let scaled: Vec<f64> = values.iter().zip(&curves).map(|(value, curve)| value * curve).collect();
                    later.iter().for_each(|other| add_products(other, &scaled, &mut hessian[at * width..]));
                }
                Term::Choice { at, picks } => {
                    let column = |row: usize| (at + picks[row] as usize) * width;
                    for other in later {
                        match other {
                            Term::Number { at, values } => {
                                (0..rows).for_each(|row| hessian[column(row) + at] += curves[row] * values[row]);
                            }
                            Term::Choice { at, picks } => {
                                (0..rows)
                                    .for_each(|row| hessian[column(row) + at + picks[row] as usize] += curves[row]);
                            }
                        }
                    }
                }
            }
        }
    }

    /// Constant and collinear inputs make the Hessian singular, so its diagonal is raised by the least that lets it
    /// be factored. That changes the path, and not where it ends.
    fn newton_step(&self) -> DVector<f64> {
        let solve = |damping: f64| {
            let mut damped = self.hessian.clone();
            let diagonal = self.hessian.diagonal();
            let floor = (diagonal[0] * 1e-6).max(f64::MIN_POSITIVE);
            damped.set_diagonal(&diagonal.map(|curve| curve + damping * curve.max(floor)));
            Some(Cholesky::new(damped)?.solve(&self.gradient)).filter(|step| step.iter().all(|part| part.is_finite()))
        };
        [1e-10, 1e-7, 1e-4, 1e-1].into_iter().find_map(solve).unwrap_or_else(|| self.gradient.clone())
    }
}

/// The loss of one row, with its first and second derivatives by the score.
fn log_loss(score: f64, label: f64) -> (f64, f64, f64) {
    let sign = 1.0 - 2.0 * label;
    let miss = sign * score;
    // The odds of the less likely class cannot overflow.
    let odds = (-score.abs()).exp();
    let likely = 1.0 / (1.0 + odds);
    (miss.max(0.0) - likely.ln(), sign * likely * if miss > 0.0 { 1.0 } else { odds }, odds * likely * likely)
}

pub fn scores(terms: &[Term], rows: usize, weights: &[f64]) -> Vec<f64> {
    let mut scores = vec![0.0; rows];
    for term in terms {
        match term {
            Term::Number { at, values } => {
                let weight = weights[*at];
                scores.iter_mut().zip(values).for_each(|(score, value)| *score += weight * value);
            }
            Term::Choice { at, picks } => {
                scores.iter_mut().zip(picks).for_each(|(score, pick)| *score += weights[at + *pick as usize]);
            }
        }
    }
    scores
}

/// Adds each row's term times its factor to the sum at the place of the term's weight.
fn add_products(term: &Term, factors: &[f64], sums: &mut [f64]) {
    match term {
        Term::Number { at, values } => sums[*at] += dot(values, factors),
        Term::Choice { at, picks } => {
            picks.iter().zip(factors).for_each(|(pick, factor)| sums[at + *pick as usize] += factor);
        }
    }
}

/// Four running sums, since the compiler may not reorder one to use vector instructions.
fn dot(left: &[f64], right: &[f64]) -> f64 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<4>(), right.as_chunks::<4>());
    let mut sums = [0.0; 4];
    for (a, b) in left.iter().zip(right) {
        sums = [sums[0] + a[0] * b[0], sums[1] + a[1] * b[1], sums[2] + a[2] * b[2], sums[3] + a[3] * b[3]];
    }
    sums.into_iter().chain(left_rest.iter().zip(right_rest).map(|(a, b)| a * b)).sum()
}
