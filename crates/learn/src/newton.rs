//! Fits a logistic or a ridge regression by Newton's method, whose first step solves a ridge's normal equations.
//!
//! It minimises the rows' weighted log losses, or half their squared errors, plus `l2 / 2` times the squares of all
//! weights but the intercept. Invariant: the data alone decides which sums are taken and in what order.

use std::sync::Arc;

use arrow::buffer::ScalarBuffer;
use nalgebra::{Cholesky, DMatrix, DVector};
use rayon::prelude::*;

use crate::inputs::Term;
use crate::{Error, Task};

const MOST_STEPS: usize = 100;
const MOST_HALVINGS: usize = 60;

/// A step that promises less than this share of the starting loss is the last.
const TOLERANCE: f64 = 1e-10;

/// The same for a fit that starts from a sample's. It is near enough that each step squares the error.
const TOLERANCE_FROM_SAMPLE: f64 = 1e-7;

/// A logistic fit starts from that of one batch in this many, which saves most passes over the whole.
const SAMPLE: usize = 16;

/// With no more weights than this, the Hessians of all the parts together are small.
const NARROW: usize = 128;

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

/// Gives a batch by its number, on every pass.
pub type Fetch<'a> = &'a (dyn Fn(usize) -> Result<Arc<Examples>, Error> + Sync);

/// `totals` has each batch's total weight.
pub fn fit(totals: &[f64], fetch: Fetch, task: Task, width: usize, l2: f64) -> Result<Vec<f64>, Error> {
    Ok(descend(&Vec::from_iter(totals.iter().copied().enumerate()), fetch, task, width, l2)?.data.into())
}

/// Into how many parts a pass is cut. Each has a Hessian of its own, so a wide model takes fewer.
fn count_parts(width: usize) -> usize {
    ((1 << 24) / (width * width)).clamp(1, 32)
}

/// What the Hessians take: those of the parts that are being summed, and those of a step.
pub fn bytes(width: usize) -> usize {
    (count_parts(width).min(rayon::current_num_threads()) + 3) * width * width * 8
}

/// `examples` has each batch's number and total weight.
fn descend(examples: &[(usize, f64)], fetch: Fetch, task: Task, width: usize, l2: f64) -> Result<DVector<f64>, Error> {
    // Exact for classes, and near enough for scaled numbers.
    let loss_at_zero = examples.iter().map(|(_, total)| total).sum::<f64>() * std::f64::consts::LN_2;
    let slope_at = |weights: &DVector<f64>| Slope::at(weights, examples, fetch, task, l2);
    let mut weights = DVector::zeros(width);
    let from_sample = task == Task::Classes && examples.len() >= 2 * SAMPLE;
    if from_sample {
        // A sample is more easily separable than the whole, so it always takes a penalty.
        let sample: Vec<_> = examples.iter().copied().step_by(SAMPLE).collect();
        weights = descend(&sample, fetch, task, width, l2.max(1.0))?;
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
    fn at(weights: &DVector<f64>, examples: &[(usize, f64)], fetch: Fetch, task: Task, l2: f64) -> Result<Self, Error> {
        let width = weights.len();
        let zero = || Self { loss: 0.0, gradient: DVector::zeros(width), hessian: DMatrix::zeros(width, width) };
        let of_part = |part: &[(usize, f64)]| {
            let mut slope = zero();
            for (batch, _) in part {
                slope.add(&*fetch(*batch)?, task, weights.as_slice());
            }
            Ok(slope)
        };
        let (mut total, size) = (zero(), examples.len().div_ceil(count_parts(width)).max(1));
        // Large Hessians are summed as each thread ends one. The order of the sums is the same.
        let at_once = if width > NARROW { rayon::current_num_threads() * size } else { usize::MAX };
        for parts in examples.chunks(at_once) {
            for part in parts.par_chunks(size).map(of_part).collect::<Result<Vec<_>, Error>>()? {
                total.loss += part.loss;
                total.gradient += part.gradient;
                total.hessian += part.hessian;
            }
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
