//! How each column of a sample stands to the others: whose gaps it shares, and how closely it moves with another.
//!
//! Invariant: the time taken grows with the number of columns, not with its square.

use crate::column::{ColumnProfile, rounded};
use crate::sample::{Cells, Rows};

/// A bond is sought among this many of the following columns, in this many rows.
const NEIGHBOURS: usize = 24;
pub(crate) const BOND_ROWS: usize = 512;
const WORDS: usize = BOND_ROWS / 64;

/// Fills in [`ColumnProfile::company`].
pub(crate) fn find_company(sample: &Rows, columns: &mut [ColumnProfile]) {
    let rows = sample.copies.len();
    let gaps_of = |at: usize| (0..rows).filter(move |row| sample.columns[at].is_missing(*row));
    let gappy: Vec<usize> = (0..columns.len()).filter(|at| columns[*at].missing > 0).collect();
    let mut gaps = vec![0.0; rows];
    gappy.iter().flat_map(|at| gaps_of(*at)).for_each(|row| gaps[row] += 1.0);
    let add = |(rows, sum): (f64, f64), row: usize| {
        let copies = sample.copies[row] as f64;
        (rows + copies, sum + copies * gaps[row])
    };
    let (all_rows, all_gaps) = (0..rows).fold((0.0, 0.0), add);
    for at in gappy {
        let (rows, gaps) = gaps_of(at).fold((0.0, 0.0), add);
        if 0.0 < rows && rows < all_rows {
            columns[at].company = Some([gaps / rows - 1.0, (all_gaps - gaps) / (all_rows - rows)].map(rounded));
        }
    }
}

/// Fills in [`ColumnProfile::bond`].
pub(crate) fn find_bonds(sample: &Rows, columns: &mut [ColumnProfile]) {
    let halves = |(at, (cells, column)): (usize, (&Cells, &ColumnProfile))| match (cells, &column.numbers) {
        // Ids follow the order of arrival, and so does anything that trends.
        (Cells::Numbers(cells), Some(numbers)) if !numbers.serial => {
            Some((at, Halves::of(cells, numbers.quantiles[2])))
        }
        _ => None,
    };
    let halves: Vec<(usize, Halves)> = sample.columns.iter().zip(&*columns).enumerate().filter_map(halves).collect();
    for (index, (a, of_a)) in halves.iter().enumerate() {
        for (b, of_b) in halves[index + 1..].iter().take(NEIGHBOURS) {
            let bond = rounded(of_a.correlation(of_b).abs());
            for (at, _) in [(*a, of_a), (*b, of_b)].into_iter().filter(|(_, halves)| halves.are_even) {
                columns[at].bond = Some(bond.max(columns[at].bond.unwrap_or(0.0)));
            }
        }
    }
}

/// Which of the first rows have a value, and which have one above the median.
#[derive(Default)]
struct Halves {
    present: [u64; WORDS],
    high: [u64; WORDS],
    /// Both halves are large enough for a correlation to be steady.
    are_even: bool,
}

impl Halves {
    fn of(cells: &[f64], median: f64) -> Self {
        let mut halves = Self::default();
        for (row, value) in cells.iter().take(BOND_ROWS).enumerate() {
            halves.present[row / 64] |= u64::from(!value.is_nan()) << (row % 64);
            halves.high[row / 64] |= u64::from(*value > median) << (row % 64);
        }
        let (rows, high) = (both(&halves.present, &halves.present), both(&halves.high, &halves.high));
        Self { are_even: rows >= 40.0 && high >= 0.2 * rows, ..halves }
    }

    /// The phi coefficient, over the rows where both have a value.
    fn correlation(&self, other: &Self) -> f64 {
        let rows = both(&self.present, &other.present);
        let (a, b) = (both(&self.high, &other.present), both(&other.high, &self.present));
        let variances = a * (rows - a) * b * (rows - b);
        if rows < 20.0 || variances == 0.0 {
            0.0
        } else {
            (rows * both(&self.high, &other.high) - a * b) / variances.sqrt()
        }
    }
}

/// How many rows are in both sets.
fn both(a: &[u64; WORDS], b: &[u64; WORDS]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a & b).count_ones()).sum::<u32>().into()
}
