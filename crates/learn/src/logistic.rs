//! Fits a logistic regression by Newton's method.
//!
//! It minimises the sum of the rows' weighted log losses plus `l2 / 2` times the squares of all weights but the
//! intercept. Invariant: the data alone decides which sums are taken and in what order.

use nalgebra::{Cholesky, DMatrix, DVector};
use rayon::prelude::*;
use tidegate_core::{Cancel, Cancelled};

use crate::inputs::Term;

const MOST_STEPS: usize = 100;
const MOST_HALVINGS: usize = 60;

/// A step that promises less than this share of the starting loss is the last.
const TOLERANCE: f64 = 1e-10;

/// A fit starts from that of one batch in this many, which saves most passes over the whole.
const SAMPLE: usize = 16;

/// One batch of train rows.
pub struct Examples {
    pub terms: Vec<Term>,
    pub labels: Vec<bool>,
    pub weights: Vec<f64>,
}

/// The loss at some weights, with its first and second derivatives. Only the Hessian's lower triangle is filled.
struct Slope {
    loss: f64,
    gradient: DVector<f64>,
    hessian: DMatrix<f64>,
}

pub fn fit(examples: &[Examples], width: usize, l2: f64, cancel: &Cancel) -> Result<Vec<f64>, Cancelled> {
    Ok(descend(&examples.iter().collect::<Vec<_>>(), width, l2, cancel)?.data.into())
}

pub fn predict(terms: &[Term], rows: usize, weights: &[f64]) -> Vec<f64> {
    scores(terms, rows, weights).into_iter().map(|score| 1.0 / (1.0 + (-score).exp())).collect()
}

fn descend(examples: &[&Examples], width: usize, l2: f64, cancel: &Cancel) -> Result<DVector<f64>, Cancelled> {
    let loss_at_zero = examples.iter().flat_map(|batch| &batch.weights).sum::<f64>() * std::f64::consts::LN_2;
    let slope_at = |weights: &DVector<f64>| Slope::at(weights, examples, l2, cancel);
    let mut weights = DVector::zeros(width);
    if examples.len() >= 2 * SAMPLE {
        // A sample is more easily separable than the whole, so it always takes a penalty.
        weights = descend(&examples.iter().copied().step_by(SAMPLE).collect::<Vec<_>>(), width, l2.max(1.0), cancel)?;
    }
    let mut here = slope_at(&weights)?;
    if here.loss > loss_at_zero && examples.len() >= 2 * SAMPLE {
        weights.fill(0.0);
        here = slope_at(&weights)?;
    }

    'steps: for _ in 0..MOST_STEPS {
        let mut step = here.newton_step();
        if step.dot(&here.gradient) <= TOLERANCE * loss_at_zero {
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
    fn at(weights: &DVector<f64>, examples: &[&Examples], l2: f64, cancel: &Cancel) -> Result<Self, Cancelled> {
        let width = weights.len();
        let zero = || Self { loss: 0.0, gradient: DVector::zeros(width), hessian: DMatrix::zeros(width, width) };
        // Each part has a Hessian of its own, so a wide model takes fewer.
        let parts = ((1 << 24) / (width * width)).clamp(1, 32);
        let of_part = |part: &[&Examples]| {
            let mut slope = zero();
            for batch in part {
                cancel.check()?;
                slope.add(batch, weights.as_slice());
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

    fn add(&mut self, batch: &Examples, weights: &[f64]) {
        let rows = batch.labels.len();
        let (mut errors, mut curves) = (vec![0.0; rows], vec![0.0; rows]);
        for (row, score) in scores(&batch.terms, rows, weights).into_iter().enumerate() {
            let sign = if batch.labels[row] { -1.0 } else { 1.0 };
            let (weight, miss) = (batch.weights[row], sign * score);
            // The odds of the less likely class cannot overflow.
            let odds = (-score.abs()).exp();
            let likely = 1.0 / (1.0 + odds);
            self.loss += weight * (miss.max(0.0) - likely.ln());
            errors[row] = weight * sign * likely * if miss > 0.0 { 1.0 } else { odds };
            curves[row] = weight * odds * likely * likely;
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

fn scores(terms: &[Term], rows: usize, weights: &[f64]) -> Vec<f64> {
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
