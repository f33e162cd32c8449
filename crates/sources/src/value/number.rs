//! Numbers as people write them: `1,234.50`, `1 234,5`, `(12.00)`, `1e3`.
//!
//! Invariant: an int or a decimal is exact, and a float is the nearest one, or there is no value.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Number {
    /// As Rust writes numbers.
    plain: String,
    /// It has a decimal mark or an exponent.
    pub floating: bool,
    /// It may well be a postcode, a telephone number or the like.
    pub code: bool,
}

impl Number {
    pub fn read(text: &str, mark: u8) -> Option<Self> {
        let leading = text.strip_prefix(['-', '−']);
        let accounting = || text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(text.strip_suffix('-'));
        let negative = leading.or_else(accounting);
        let body = negative.or(text.strip_prefix('+')).unwrap_or(text);
        let mut plain = String::new();
        if negative.is_some() {
            plain.push('-');
        }
        if !body.starts_with(|first: char| first.is_ascii_digit() || first == char::from(mark)) {
            let infinite = ["inf", "infinity"].iter().any(|word| body.eq_ignore_ascii_case(word));
            return infinite.then(|| Self { plain: plain + "inf", floating: true, code: false });
        }
        let (mantissa, exponent) =
            body.split_once(['e', 'E']).map_or((body, None), |(left, right)| (left, Some(right)));
        let (whole, fraction) = mantissa.split_once(char::from(mark)).unwrap_or((mantissa, ""));
        let floating = whole.len() < body.len();
        if !is_digits(fraction) || whole.is_empty() && fraction.is_empty() {
            return None;
        }
        if is_digits(whole) {
            plain += whole;
        } else if exponent.is_none() && is_grouped(whole) {
            plain.extend(whole.chars().filter(char::is_ascii_digit));
        } else {
            return None;
        }
        if !fraction.is_empty() {
            plain.push('.');
            plain += fraction;
        }
        if let Some(exponent) = exponent {
            plain += &format!("e{}", exponent.parse::<i16>().ok()?);
        }
        let telephone = text.starts_with('+') && whole.len() >= 7;
        let footnote = negative.is_some() && leading.is_none();
        let code = whole.len() > 1 && whole.starts_with('0')
            || !floating && (telephone || footnote || whole.parse::<std::net::Ipv4Addr>().is_ok());
        Some(Self { plain, floating, code })
    }

    pub fn int(&self) -> Option<i64> {
        self.scaled(0)?.try_into().ok()
    }

    pub fn float(&self) -> Option<f64> {
        let float: f64 = fast_float2::parse(&self.plain).ok()?;
        let digits = self.plain.trim_start_matches(['-', '0']);
        let kept = match self.floating {
            true if float == 0.0 => !digits.bytes().take_while(|byte| *byte != b'e').any(|byte| byte > b'0'),
            true => float.is_finite() || digits == "inf",
            // Writers print a large float either in full or as its shortest digits and then zeros.
            false => {
                digits.len() < 16 || [format!("{:.0}", float.abs()), float.abs().to_string()].contains(&digits.into())
            }
        };
        kept.then_some(float)
    }

    /// The number times ten to the power of `scale`, if that is whole.
    pub fn scaled(&self, scale: u8) -> Option<i128> {
        let (mantissa, exponent) = self.plain.split_once('e').unwrap_or((&self.plain, "0"));
        let places = mantissa.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        let (mut value, mut zeros) = (0i128, 0i64);
        for byte in mantissa.bytes().filter(|byte| !matches!(byte, b'-' | b'.')) {
            match char::from(byte).to_digit(10)? {
                0 => zeros += i64::from(value != 0),
                digit => value = shifted(value, std::mem::take(&mut zeros) + 1)?.checked_add(digit.into())?,
            }
        }
        let value = shifted(value, zeros + i64::from(scale) + exponent.parse::<i64>().ok()? - places as i64)?;
        Some(if mantissa.starts_with('-') { -value } else { value })
    }
}

fn shifted(value: i128, places: i64) -> Option<i128> {
    if value == 0 { Some(0) } else { value.checked_mul(10i128.checked_pow(places.try_into().ok()?)?) }
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// In threes, or in the twos and a last three of India.
fn is_grouped(whole: &str) -> bool {
    let Some(separator) = whole.chars().find(|letter| !letter.is_ascii_digit()) else { return false };
    let groups: Vec<&str> = whole.split(separator).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return false };
    let sized = |size| (1..=size).contains(&first.len()) && middle.iter().all(|group| group.len() == size);
    ",.'’ \u{a0}\u{2009}\u{202f}".contains(separator)
        && groups.iter().all(|group| is_digits(group))
        && !first.starts_with('0')
        && last.len() == 3
        && (sized(3) || separator == ',' && sized(2))
}
