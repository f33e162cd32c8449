//! Keeps every digit of a request's numbers, which a decimal column may need and the JSON parser would round.

/// A float keeps any number that is written with no more characters than this.
const ALWAYS_KEPT: usize = 15;

/// The body with quotes round each number that neither an `int` nor a `float` holds as written. None if it has none.
pub(crate) fn quoted(body: &[u8]) -> Option<Vec<u8>> {
    let (mut out, mut copied, mut place, mut in_text) = (Vec::new(), 0, 0, false);
    while let Some(byte) = body.get(place) {
        let mut end = place + 1;
        match byte {
            b'"' => in_text = !in_text,
            b'\\' => end += 1,
            b'-' | b'0'..=b'9' if !in_text => {
                end += body[end..].iter().take_while(|byte| byte.is_ascii_digit() || b".eE+-".contains(byte)).count();
                if end - place > ALWAYS_KEPT && str::from_utf8(&body[place..end]).is_ok_and(would_be_rounded) {
                    out.extend([&body[copied..place], b"\"", &body[place..end], b"\""].concat());
                    copied = end;
                }
            }
            _ => {}
        }
        place = end;
    }
    (copied > 0).then(|| [&out, &body[copied..]].concat())
}

fn would_be_rounded(number: &str) -> bool {
    let digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa.replace(['-', '.'], "").trim_matches('0').to_owned()
    };
    number.parse::<i64>().is_err()
        && number.parse::<f64>().is_ok_and(|float| digits(&format!("{float:e}")) != digits(number))
}
