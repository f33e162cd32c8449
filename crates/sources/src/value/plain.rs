//! The quick way to read values as programs write them.
//!
//! Invariant: whatever is read here has the value and the signs that the lenient parsers would give it. Anything
//! in doubt is left to them.
//!
//! A cell is the first `len` bytes of `tail`. Loading eight bytes at once, past its end, saves a branch on its length.

use chrono::NaiveDate;

use super::seen::{self, Signs};

const ONES: u64 = 0x0101_0101_0101_0101;
const TENS: [u64; 20] = {
    let (mut powers, mut index) = ([1; 20], 1);
    while index < 20 {
        powers[index] = powers[index - 1] * 10;
        index += 1;
    }
    powers
};

/// One to eight bytes, less `'0'` each, with zeros before them.
#[inline(always)]
fn load(tail: &[u8], len: usize) -> u64 {
    let word = match tail.first_chunk() {
        Some(bytes) => u64::from_le_bytes(*bytes),
        None => tail.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)),
    };
    (word ^ (ONES * 0x30)) << (64 - 8 * len)
}

/// The top bit of each byte that is no digit.
#[inline(always)]
fn strays(word: u64) -> u64 {
    (word.wrapping_add(ONES * 0x76) | word) & (ONES * 0x80)
}

#[inline(always)]
fn total(word: u64) -> u64 {
    let pairs = (word.wrapping_mul(2561) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(6_553_601) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(42_949_672_960_001) >> 32
}

#[inline(always)]
fn digits(tail: &[u8], len: usize) -> Option<u64> {
    let eight = |tail, len| Some(load(tail, len)).filter(|word| strays(*word) == 0).map(total);
    match len {
        1..=8 => eight(tail, len),
        9..=16 => Some(eight(tail, len - 8)? * TENS[8] + eight(&tail[len - 8..], 8)?),
        17..=19 => Some(
            eight(tail, len - 16)? * TENS[16] + eight(&tail[len - 16..], 8)? * TENS[8] + eight(&tail[len - 8..], 8)?,
        ),
        _ => None,
    }
}

#[inline(always)]
fn unsigned(tail: &[u8], len: usize) -> Option<(bool, &[u8], usize)> {
    let negative = *tail.first()? == b'-';
    Some((negative, &tail[usize::from(negative)..], len.checked_sub(usize::from(negative))?))
}

#[inline(always)]
pub fn int(tail: &[u8], len: usize) -> Option<(i64, Signs)> {
    let (negative, tail, len) = unsigned(tail, len)?;
    let size = i64::try_from(digits(tail, len)?).ok()?;
    // A leading zero makes it too small for its length. Zero itself is common, and must not cost a branch.
    if (size as u64 | 1) < TENS[len - 1] {
        return None;
    }
    let precise = len > 15 && size as f64 as i128 != i128::from(size);
    // Digits that end in zeros may be a float's shortest form.
    if precise && size % 10 == 0 {
        return None;
    }
    Some((if negative { -size } else { size }, seen::NUMBER | if precise { seen::PRECISE } else { 0 }))
}

/// Digits, perhaps with a sign and a decimal mark.
pub struct Fixed {
    negative: bool,
    digits: u64,
    places: usize,
    pub signs: Signs,
}

#[inline(always)]
pub fn fixed(tail: &[u8], len: usize, mark: u8) -> Option<Fixed> {
    let (negative, tail, len) = unsigned(tail, len)?;
    let (whole, size, fraction) = if (1..=8).contains(&len) {
        let word = load(tail, len);
        match strays(word) {
            0 => (len, total(word), 0),
            strays => {
                let at = strays.trailing_zeros() - 7;
                let after = word >> at >> 8 << 8 << at;
                if !strays.is_power_of_two() || (word >> at) as u8 != mark ^ 0x30 || at == 56 {
                    return None;
                }
                (at as usize / 8 + len - 8, total(after | (word & ((1 << at) - 1)) << 8), after)
            }
        }
    } else {
        match tail.get(..len)?.iter().position(|byte| *byte == mark) {
            None if len < 16 => (len, digits(tail, len)?, 0),
            Some(whole) if whole < 16 && len <= 20 => {
                let fraction = digits(&tail[whole + 1..], len - whole - 1)?;
                (whole, digits(tail, whole)? * TENS[len - whole - 1] + fraction, fraction)
            }
            _ => return None,
        }
    };
    let zero = tail[0] == b'0';
    if (whole == 0) | (zero & (whole > 1)) {
        return None;
    }
    let places = (len - whole).saturating_sub(1);
    let when = |holds: bool, signs: Signs| signs * Signs::from(holds);
    let (sure, unsure) =
        if mark == b'.' { (seen::POINT, seen::UNSURE_POINT) } else { (seen::COMMA, seen::UNSURE_COMMA) };
    let thousands = (places == 3) & (whole <= 3) & !zero;
    let floating = if thousands { seen::floating(mark) } else { seen::floating(b'.') | seen::floating(b',') };
    let signs = when(places > 0, floating | if thousands { unsure } else { sure }) | when(fraction != 0, floating << 2);
    Some(Fixed { negative, digits: size, places, signs: seen::NUMBER | signs })
}

impl Fixed {
    /// `text` is the cell.
    #[inline(always)]
    pub fn float(&self, text: &[u8]) -> Option<f64> {
        if self.digits > 1 << 53 {
            return fast_float2::parse(text).ok();
        }
        // Both numbers are exact as floats, so their quotient is correctly rounded.
        let size = self.digits as i64 as f64 / TENS[self.places] as i64 as f64;
        Some(f64::from_bits(size.to_bits() | u64::from(self.negative) << 63))
    }

    #[inline(always)]
    pub fn scaled(&self, scale: u8) -> Option<i128> {
        let size =
            i128::from(self.digits).checked_mul((*TENS.get(usize::from(scale).checked_sub(self.places)?)?).into())?;
        Some(if self.negative { -size } else { size })
    }
}

/// The three numbers of eight bytes such as `10:30:00`.
#[inline(always)]
fn three_pairs(bytes: &[u8], separator: u8) -> Option<[u32; 3]> {
    const GAPS: u64 = 0x0000_0100_0001_0000;
    let word = u64::from_le_bytes(*bytes.first_chunk()?) ^ (ONES * 0x30) ^ (GAPS * u64::from(separator ^ 0x30));
    let pairs = word.wrapping_mul(10).wrapping_add(word >> 8);
    (strays(word) | word & (GAPS * 0xff) == 0).then(|| [0, 24, 48].map(|shift| u32::from((pairs >> shift) as u8)))
}

/// `2026-03-01`, as days since 1970.
#[inline(always)]
pub fn date(tail: &[u8], len: usize) -> Option<i32> {
    if len != 10 {
        return None;
    }
    let [year, month, day] = three_pairs(tail.get(2..)?, b'-')?;
    let year = digits(tail, 2)? as u32 * 100 + year;
    // Only the last days of a month need the calendar.
    let everyday = (1..=12).contains(&month) & (1..=28).contains(&day);
    if !everyday {
        NaiveDate::from_ymd_opt(year as i32, month, day)?;
    }
    // Years that start in March end with their leap day. Starting 400 years early keeps them above zero.
    let (year, month) = (year + 400 - u32::from(month < 3), (month + 9) % 12);
    Some((year * 365 + year / 4 - year / 100 + year / 400 + (month * 153 + 2) / 5 + day) as i32 - 865_566)
}

/// `2026-03-01T10:00:00.5Z`, as microseconds since 1970, and whether it says its offset from UTC.
#[inline(always)]
pub fn timestamp(tail: &[u8], len: usize) -> Option<(i64, bool)> {
    let text = tail.get(..len).filter(|text| text.len() >= 19 && matches!(text[10], b'T' | b' '))?;
    let [hour @ 0..24, minute @ 0..60, second @ 0..60] = three_pairs(&text[11..], b':')? else { return None };
    let east = |sign: u8, hours: &[u8], minutes: &[u8]| {
        let (hours @ 0..24, minutes @ 0..60) = (digits(hours, 2)?, digits(minutes, 2)?) else { return None };
        Some((hours * 3600 + minutes * 60) as i64 * if sign == b'-' { -1 } else { 1 })
    };
    let last = |count: usize| &tail[len - count..];
    let (rest, offset) = match &text[19..] {
        [rest @ .., b'Z'] => (rest, Some(0)),
        [rest @ .., sign @ (b'+' | b'-'), _, _, b':', _, _] => (rest, Some(east(*sign, last(5), last(2))?)),
        [rest @ .., sign @ (b'+' | b'-'), _, _, _, _] => (rest, Some(east(*sign, last(4), last(2))?)),
        [rest @ .., sign @ (b'+' | b'-'), _, _] => (rest, Some(east(*sign, last(2), b"00000000")?)),
        rest => (rest, None),
    };
    let micros = match (rest.first(), rest.len()) {
        (None, _) => 0,
        (Some(b'.'), len @ 2..=7) => digits(&tail[20..], len - 1)? * TENS[7 - len],
        (Some(b'.'), len @ 8..=10) => digits(&tail[20..], len - 1)? / TENS[len - 7],
        _ => return None,
    };
    let seconds = i64::from(date(tail, 10)?) * 86_400 + i64::from(hour * 3600 + minute * 60 + second);
    Some(((seconds - offset.unwrap_or(0)) * 1_000_000 + micros as i64, offset.is_some()))
}
