//! Sums and variances of floats that do not depend on the order of addition.
//!
//! Each value is cut at fixed binary positions into 64-bit digits, and digits at one position are added as
//! integers. Only the three highest positions seen are kept and nothing carries between them until the end, so
//! every order and grouping leaves the same state. At least 128 bits below the largest value's top bit survive.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    /// From the highest position down.
    digits: [i128; 3],
    top: i32,
    /// How many NaNs, positive and negative infinities are in the sum.
    specials: [i32; 3],
}

/// What a mean and a variance are made from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moments {
    pub count: i64,
    pub sum: Sum,
    pub squares: Sum,
}

impl Sum {
    /// The length of [`Sum::to_bytes`].
    pub const BYTES: usize = 64;

    #[inline]
    pub fn add(&mut self, value: f64) {
        self.put(value, 1);
    }

    /// Takes back a value that was added.
    #[inline]
    pub fn remove(&mut self, value: f64) {
        self.put(value, -1);
    }

    #[inline]
    fn put(&mut self, value: f64, times: i32) {
        let bits = value.to_bits();
        let exponent = (bits >> 52 & 0x7ff) as i32;
        if exponent == 0x7ff {
            self.specials[if value.is_nan() { 0 } else { 1 + usize::from(value < 0.0) }] += times;
            return;
        }
        // The value is `mantissa` times two to the power of `shift` - 1074.
        let (mantissa, shift) = (bits & ((1 << 52) - 1) | u64::from(exponent > 0) << 52, (exponent - 1).max(0));
        let (wide, low) = (u128::from(mantissa) << (shift % 64), shift / 64);
        let (upper, lower) = ((wide >> 64) as i128, i128::from(wide as u64));
        let (upper, lower) = if value.is_sign_negative() == (times > 0) { (-upper, -lower) } else { (upper, lower) };
        let highest = (shift + 52) / 64;
        if highest > self.top {
            self.raise(highest);
        }
        let place = (self.top - low) as usize;
        if let Some(digit) = self.digits.get_mut(place) {
            *digit += lower;
        }
        if let Some(digit) = self.digits.get_mut(place.wrapping_sub(1)) {
            *digit += upper;
        }
    }

    /// Means nothing. Reading it brings the sum into the cache.
    #[inline]
    pub fn touch(&self) -> i64 {
        self.digits[0] as i64 ^ i64::from(self.top)
    }

    fn raise(&mut self, top: i32) {
        let (by, old) = ((top - self.top) as usize, self.digits);
        self.digits = std::array::from_fn(|place| place.checked_sub(by).map_or(0, |from| old[from]));
        self.top = top;
    }

    pub fn merge(&mut self, other: &Self) {
        let mut other = *other;
        let top = self.top.max(other.top);
        self.raise(top);
        other.raise(top);
        for place in 0..3 {
            self.digits[place] += other.digits[place];
            self.specials[place] += other.specials[place];
        }
    }

    /// The nearest float to the sum.
    pub fn value(&self) -> f64 {
        match self.specials {
            [0, 0, 0] => {}
            [0, _, 0] => return f64::INFINITY,
            [0, 0, _] => return f64::NEG_INFINITY,
            _ => return f64::NAN,
        }
        // After carrying, the sum is `high` * 2^128 + `low` in two's complement.
        let middle = self.digits[1] + (self.digits[2] >> 64);
        let high = self.digits[0] + (middle >> 64);
        let low = u128::from(middle as u64) << 64 | u128::from(self.digits[2] as u64);
        let (sign, high, low) = match high < 0 {
            true => (-1.0, (!high).cast_unsigned() + u128::from(low == 0), low.wrapping_neg()),
            false => (1.0, high.cast_unsigned(), low),
        };
        let zeros = if high == 0 { 128 + low.leading_zeros() } else { high.leading_zeros() };
        let (leading, rest) = match zeros {
            256 => return 0.0,
            128.. => (low << (zeros - 128), 0),
            _ => (high << zeros | low.unbounded_shr(128 - zeros), low << zeros),
        };
        // A sticky last bit lets one conversion round correctly.
        let rounded = ((leading >> 64) as u64 | u64::from(leading as u64 != 0 || rest != 0)) as f64;
        let power = 192 - zeros as i32 + 64 * (self.top - 2) - 1074;
        let two_to = |power: i32| f64::from_bits(((power + 1023) as u64) << 52);
        sign * rounded * two_to(power / 2) * two_to(power - power / 2)
    }

    /// The sum as a float and the float nearest to what that leaves out.
    fn split(&self) -> (f64, f64) {
        let (mut rest, value) = (*self, self.value());
        rest.remove(value);
        (value, rest.value())
    }

    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        let (digits, small) = bytes.split_at_mut(48);
        digits.copy_from_slice(self.digits.map(i128::to_le_bytes).as_flattened());
        let [nans, above, below] = self.specials;
        small.copy_from_slice([self.top, nans, above, below].map(i32::to_le_bytes).as_flattened());
        bytes
    }

    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let (digits, small) = (bytes.as_chunks::<16>().0, bytes[48..].as_chunks::<4>().0);
        Self {
            digits: std::array::from_fn(|place| i128::from_le_bytes(digits[place])),
            top: i32::from_le_bytes(small[0]),
            specials: std::array::from_fn(|kind| i32::from_le_bytes(small[kind + 1])),
        }
    }
}

impl Moments {
    #[inline]
    pub fn add(&mut self, value: f64) {
        self.put(value, 1);
    }

    #[inline]
    pub fn remove(&mut self, value: f64) {
        self.put(value, -1);
    }

    #[inline]
    fn put(&mut self, value: f64, times: i32) {
        let (square, rest) = product(value, value);
        self.count += i64::from(times);
        self.sum.put(value, times);
        self.squares.put(square, times);
        self.squares.put(rest, times);
    }

    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum.merge(&other.sum);
        self.squares.merge(&other.squares);
    }

    /// `lost` is 1 for a sample's variance and 0 for a population's. Too few values give none.
    pub fn variance(&self, lost: i64) -> Option<f64> {
        if self.count <= lost {
            return None;
        }
        // n * sum(x^2) - sum(x)^2 cancels almost wholly when values are far from zero, so it keeps 106 bits.
        let (count, (sum, sum_rest), (squares, squares_rest)) =
            (self.count as f64, self.sum.split(), self.squares.split());
        let mut spread = Sum::default();
        for (a, b) in
            [(count, squares), (count, squares_rest), (-sum, sum), (-2.0 * sum, sum_rest), (-sum_rest, sum_rest)]
        {
            let (rounded, rest) = product(a, b);
            spread.add(rounded);
            spread.add(rest);
        }
        // Below this, what is left is the error of those 106 bits, and equal values must give exactly zero.
        let spread =
            Some(spread.value()).filter(|spread| spread.is_nan() || *spread > sum * sum * 1e-31).unwrap_or(0.0);
        Some(spread / (count * (self.count - lost) as f64))
    }
}

/// The rounded product, and exactly what the rounding left out.
#[inline]
fn product(a: f64, b: f64) -> (f64, f64) {
    let rounded = a * b;
    (rounded, a.mul_add(b, -rounded))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sum(values: &[f64]) -> Sum {
        let mut sum = Sum::default();
        values.iter().for_each(|value| sum.add(*value));
        sum
    }

    #[test]
    fn sums_are_correctly_rounded() {
        assert_eq!(sum(&[0.1; 10]).value(), 1.0);
        assert_eq!(sum(&[1e16, 1.0, -1e16]).value(), 1.0);
        assert_eq!(sum(&[-2.5, 0.0, 1.0]).value(), -1.5);
        for edge in [f64::MAX, f64::MIN, f64::MIN_POSITIVE, 5e-324, 0.0, f64::INFINITY] {
            assert_eq!(sum(&[edge]).value(), edge);
        }
        assert_eq!(sum(&[f64::MAX, f64::MAX]).value(), f64::INFINITY);
        assert!(sum(&[f64::INFINITY, f64::NEG_INFINITY]).value().is_nan());
    }

    #[test]
    fn order_and_grouping_do_not_matter() {
        let wild = |seed: u64| f64::from_bits(xxhash_rust::xxh3::xxh3_64(&seed.to_le_bytes()) & !(0b0111 << 60));
        let values: Vec<f64> = (0..2000).map(wild).collect();
        let mut merged = Sum::default();
        values.rchunks(7).for_each(|part| merged.merge(&Sum::from_bytes(&sum(part).to_bytes())));
        assert_eq!(merged, sum(&values));
    }

    #[test]
    fn variance_survives_a_large_mean() {
        let variance = |values: &[f64]| {
            let mut moments = Moments::default();
            values.iter().for_each(|value| moments.add(*value));
            moments.variance(1)
        };
        assert_eq!(variance(&[1e12 + 1.0, 1e12 + 2.0, 1e12 + 3.0]), Some(1.0));
        assert_eq!(variance(&[0.1; 7]), Some(0.0));
        assert_eq!(variance(&[0.1]), None);
    }
}
