//! Dates and times as people write them, or as a column's `format` says.
//!
//! Invariant: a year has four digits unless a `format` says otherwise, since `03/04/05` has too many meanings.

use chrono::format::{Fixed, Item, Numeric, Parsed, StrftimeItems};
use chrono::{DateTime, Datelike, Month, NaiveDate, NaiveTime};
use tidegate_core::{Instant, Type, Zone};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct When {
    date: NaiveDate,
    pub time: Option<NaiveTime>,
    /// Seconds east of UTC.
    offset: Option<i32>,
}

impl When {
    /// The readings with the day and with the month first. They are equal where the order is not in question.
    pub fn read(text: &str) -> Option<(Option<Self>, Option<Self>)> {
        let mut rest = Rest(text);
        let dates = rest.dates()?;
        let (time, offset) =
            if rest.0.is_empty() { (None, None) } else { rest.time().map(|(at, by)| (Some(at), by))? };
        let [day_first, month_first] = dates.map(|date| Some(Self { date: date?, time, offset }));
        Some((day_first, month_first))
    }

    /// `20260301`, which is a date only in a column of dates.
    pub fn compact(text: &str) -> Option<Self> {
        let digits =
            Rest(text).number(8, 8).filter(|digits| text.len() == 8 && (1800..2200).contains(&(digits / 10_000)))?;
        Some(Self { date: date(digits / 10_000, digits / 100 % 100, digits % 100)?, time: None, offset: None })
    }

    pub fn instant(self, zone: Zone) -> i64 {
        let local = self.date.and_time(self.time.unwrap_or(NaiveTime::MIN));
        match self.offset {
            Some(offset) => local.and_utc().timestamp_micros() - i64::from(offset) * 1_000_000,
            None => Instant::from_local(local, zone).0,
        }
    }

    /// Days since 1970. A time is a date only if it is a midnight in `zone`.
    pub fn days(self, zone: Zone) -> Option<i32> {
        if self.time.is_none() {
            return Some(self.date.to_epoch_days());
        }
        let instant = Instant(self.instant(zone));
        let date = instant.date(zone);
        (Instant::midnight(date, zone) == instant).then(|| date.to_epoch_days())
    }
}

/// The instant at which the clocks of `zone` showed this many microseconds since 1970.
pub fn localise(micros: i64, zone: Zone) -> Option<i64> {
    Some(Instant::from_local(DateTime::from_timestamp_micros(micros)?.naive_utc(), zone).0)
}

fn date(year: u32, month: u32, day: u32) -> Option<NaiveDate> {
    NaiveDate::from_ymd_opt(year.try_into().ok()?, month, day)
}

/// The text still to be read.
#[derive(Clone, Copy)]
struct Rest<'a>(&'a str);

impl<'a> Rest<'a> {
    fn run(&mut self, holds: impl Fn(char) -> bool) -> &'a str {
        let (run, rest) = self.0.split_at(self.0.find(|letter| !holds(letter)).unwrap_or(self.0.len()));
        self.0 = rest;
        run
    }

    fn number(&mut self, fewest: usize, most: usize) -> Option<u32> {
        Some(self.run(|letter| letter.is_ascii_digit()))
            .filter(|run| (fewest..=most).contains(&run.len()))?
            .parse()
            .ok()
    }

    fn month(&mut self) -> Option<u32> {
        let name = self.run(|letter| letter.is_ascii_alphabetic());
        Some(if name == "Sept" { 9 } else { name.parse::<Month>().ok()?.number_from_month() })
    }

    fn gap(&mut self) -> &'a str {
        self.run(|letter| matches!(letter, ' ' | ',' | '-' | '/' | '.'))
    }

    fn take(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    fn at_letter(self) -> bool {
        self.0.starts_with(|letter: char| letter.is_ascii_alphabetic())
    }

    fn dates(&mut self) -> Option<[Option<NaiveDate>; 2]> {
        if self.at_letter() {
            let (month, _, day, _) = (self.month()?, self.gap(), self.number(1, 2)?, self.gap());
            return Some([date(self.number(4, 4)?, month, day); 2]);
        }
        let year_first = self.clone().number(4, 4).is_some();
        let (first, gap) = (self.number(1, if year_first { 4 } else { 2 })?, self.gap());
        let named = self.at_letter();
        let second = if named { self.month()? } else { self.number(1, 2)? };
        let regular = self.gap() == gap && matches!(gap, "-" | "/" | "." | ". ");
        if !named && !regular {
            return None;
        }
        if year_first {
            return Some([date(first, second, self.number(1, 2)?); 2]);
        }
        let year = self.number(4, 4)?;
        // Those who write dates with points put the day first.
        let fixed = named || gap.starts_with('.');
        Some([date(year, second, first), if fixed { date(year, second, first) } else { date(year, first, second) }])
    }

    fn time(&mut self) -> Option<(NaiveTime, Option<i32>)> {
        if !self.take("T") && self.run(|letter| matches!(letter, ' ' | ',')).is_empty() {
            return None;
        }
        let (mut hour, minute) = (self.number(1, 2)?, self.take(":").then(|| self.number(2, 2))??);
        let (mut second, mut micros) = (0, 0);
        if self.take(":") {
            second = self.number(2, 2)?;
            if self.take(".") || self.take(",") {
                let fraction = Some(self.run(|letter| letter.is_ascii_digit())).filter(|run| !run.is_empty())?;
                micros =
                    fraction.bytes().chain([b'0'; 6]).take(6).fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0'));
            }
        }
        self.run(char::is_whitespace);
        let afternoon = self.take("pm");
        if afternoon || self.take("am") {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + if afternoon { 12 } else { 0 })?;
            self.run(char::is_whitespace);
        }
        let mut offset = (self.take("Z") || self.take("UTC") || self.take("GMT")).then_some(0);
        let west = self.take("-");
        if west || self.take("+") {
            let (hours, minutes) = match self.0.len() {
                4 if !self.0.contains(':') => self.number(4, 4).map(|both| (both / 100, both % 100))?,
                _ => (self.number(1, 2)?, if self.take(":") { self.number(2, 2)? } else { 0 }),
            };
            let seconds = (hours < 24 && minutes < 60).then_some(hours * 3600 + minutes * 60)? as i32;
            offset = Some(if west { -seconds } else { seconds });
        }
        self.0.is_empty().then_some((NaiveTime::from_hms_micro_opt(hour, minute, second, micros)?, offset))
    }
}

/// A column's strftime pattern.
#[derive(Debug)]
pub struct Format {
    pub written: String,
    items: Vec<Item<'static>>,
}

impl Format {
    pub fn new(written: &str) -> Result<Self, &'static str> {
        let items =
            StrftimeItems::new(written).parse_to_owned().map_err(|_| "is not a strftime pattern such as %d/%m/%Y")?;
        if items.contains(&Item::Fixed(Fixed::TimezoneName)) {
            return Err(
                "has %Z, but a zone's abbreviation does not say its offset; use %z or the project's `timezone`",
            );
        }
        Ok(Self { written: written.to_owned(), items })
    }

    /// The type of a column that has this format and declares none.
    pub fn kind(&self) -> Type {
        let is_time = |item: &Item| {
            matches!(
                item,
                Item::Numeric(Numeric::Hour | Numeric::Hour12 | Numeric::Timestamp, _) | Item::Fixed(Fixed::RFC3339)
            )
        };
        if self.items.iter().any(is_time) { Type::Timestamp } else { Type::Date }
    }

    pub fn read(&self, text: &str) -> Option<When> {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text, self.items.iter()).ok()?;
        if let Some(seconds) = parsed.timestamp() {
            let utc = DateTime::from_timestamp(seconds, parsed.nanosecond().unwrap_or(0))?;
            return (utc.year().abs() < 10_000).then(|| When {
                date: utc.date_naive(),
                time: Some(utc.time()),
                offset: Some(0),
            });
        }
        if parsed.month().is_some() && parsed.day().is_none() {
            parsed.set_day(1).ok()?;
        }
        let timed = parsed.hour_mod_12().is_some();
        if timed && parsed.minute().is_none() {
            parsed.set_minute(0).ok()?;
        }
        // `%Y` would take the 26 of `03/04/26` for a year of the first century.
        let date = parsed.to_naive_date().ok().filter(|date| (100..10_000).contains(&date.year()))?;
        Some(When {
            date,
            time: if timed { Some(parsed.to_naive_time().ok()?) } else { None },
            offset: parsed.offset(),
        })
    }
}
