//! Instants, durations and the calendar that cuts time into partitions.
//!
//! Invariant: nothing here reads the host's zone. A partition is known by the UTC instant at which it starts.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use chrono::{DateTime, Datelike, Days, Months, NaiveDate, NaiveDateTime, NaiveTime, Offset, SecondsFormat};
use chrono::{TimeDelta, TimeZone, Utc};
use chrono_tz::OffsetComponents;
use serde::{Deserialize, Serialize};

use crate::Zone;

const SECOND: i64 = 1_000_000;
const HOUR: i64 = 3600 * SECOND;

/// Microseconds since 1970 in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Instant(pub i64);

/// Tells the time. Tests pass their own.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Instant + Send + Sync>);

/// A length of time in microseconds, written as `90s`, `30m`, `24h` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Duration(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Every {
    Hour,
    Day,
    Week,
    Month,
}

/// Weeks start on Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calendar {
    pub every: Every,
    pub zone: Zone,
}

impl Clock {
    pub fn new(now: impl Fn() -> Instant + Send + Sync + 'static) -> Self {
        Self(Arc::new(now))
    }

    pub fn system() -> Self {
        Self::new(|| Instant(Utc::now().timestamp_micros()))
    }

    pub fn now(&self) -> Instant {
        self.0()
    }
}

impl Instant {
    /// A time that the clocks showed twice is its first showing; one that they skipped is read with the offset
    /// from before the change.
    pub fn from_local(local: NaiveDateTime, zone: Zone) -> Self {
        if let Some(time) = zone.from_local_datetime(&local).earliest() {
            return Self(time.timestamp_micros());
        }
        let before = zone.offset_from_utc_datetime(&local.checked_sub_signed(TimeDelta::days(1)).unwrap_or(local));
        Self(local.and_utc().timestamp_micros() - i64::from(before.fix().local_minus_utc()) * SECOND)
    }

    pub fn midnight(date: NaiveDate, zone: Zone) -> Self {
        Self::from_local(date.and_time(NaiveTime::MIN), zone)
    }

    /// Reads an ISO 8601 date or time. One without an offset is in `zone`.
    pub fn parse(text: &str, zone: Zone) -> Result<Self, String> {
        let iso = text.trim().replacen(' ', "T", 1);
        let zoned = ["%Y-%m-%dT%H:%M:%S%.f%#z", "%Y-%m-%dT%H:%M%#z"];
        let local = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"];
        (zoned.iter().find_map(|form| DateTime::parse_from_str(&iso, form).ok()))
            .map(|time| Self(time.timestamp_micros()))
            .or_else(|| {
                let time = local.iter().find_map(|form| NaiveDateTime::parse_from_str(&iso, form).ok());
                time.map(|time| Self::from_local(time, zone))
            })
            .or_else(|| Some(Self::midnight(iso.parse().ok()?, zone)))
            .filter(|instant| (1000..=9999).contains(&instant.utc().year()))
            .ok_or_else(|| format!("`{text}` is not a date or time; write it as 2026-03-01 or 2026-03-01T10:00:00Z"))
    }

    /// Instants beyond any calendar are held at its edge.
    pub fn utc(self) -> DateTime<Utc> {
        const EDGE: i64 = 8_000_000_000_000 * SECOND;
        DateTime::from_timestamp_micros(self.0.clamp(-EDGE, EDGE)).unwrap_or_default()
    }

    pub fn date(self, zone: Zone) -> NaiveDate {
        self.utc().with_timezone(&zone).date_naive()
    }
}

impl std::ops::Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, length: Duration) -> Self {
        Self(self.0.saturating_sub(length.0))
    }
}

impl std::ops::Add<Duration> for Instant {
    type Output = Self;

    fn add(self, length: Duration) -> Self {
        Self(self.0.saturating_add(length.0))
    }
}

impl fmt::Display for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.utc().to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

const UNITS: [(&str, i64); 6] =
    [("w", 168 * HOUR), ("d", 24 * HOUR), ("h", HOUR), ("m", 60 * SECOND), ("s", SECOND), ("ms", 1000)];

impl Duration {
    pub const fn seconds(count: i64) -> Self {
        Self(count * SECOND)
    }

    /// To a tenth of its largest unit, as in "19.3 days".
    pub fn roughly(self) -> String {
        let units = [("days", 24 * HOUR), ("hours", HOUR), ("minutes", 60 * SECOND)];
        let (unit, micros) = units.into_iter().find(|(_, micros)| self.0 >= 2 * micros).unwrap_or(("seconds", SECOND));
        format!("{} {unit}", (self.0 as f64 / micros as f64 * 10.0).round() / 10.0)
    }

    pub const fn days(count: i64) -> Self {
        Self(count * 24 * HOUR)
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (count, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
        let unit = UNITS.iter().find(|(name, _)| *name == unit.trim());
        (unit.and_then(|(_, micros)| count.parse::<i64>().ok()?.checked_mul(*micros)).map(Self)).ok_or_else(|| {
            format!("`{text}` is not a duration; write a whole number and a unit, as in 90s, 30m, 24h or 7d")
        })
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS[1..].iter().find(|(_, micros)| self.0 != 0 && self.0 % micros == 0) {
            Some((unit, micros)) => write!(f, "{}{unit}", self.0 / micros),
            None => write!(f, "{}s", self.0 / SECOND),
        }
    }
}

impl From<Duration> for std::time::Duration {
    fn from(length: Duration) -> Self {
        Self::from_micros(length.0.unsigned_abs())
    }
}

impl Calendar {
    /// The start of the partition that holds `time`.
    pub fn start_of(self, time: Instant) -> Instant {
        let date = time.date(self.zone);
        let first = match self.every {
            Every::Hour => {
                // Standard time keeps hours whole where daylight saving moves the clock by half of one.
                let offset = self.zone.offset_from_utc_datetime(&time.utc().naive_utc()).base_utc_offset();
                return time - Duration(time.0.saturating_add(offset.num_seconds() * SECOND).rem_euclid(HOUR));
            }
            Every::Day => date,
            Every::Week => date - Days::new(date.weekday().num_days_from_monday().into()),
            Every::Month => date - Days::new(date.day0().into()),
        };
        // Where clocks go back across midnight, the date repeats inside the partition that has already begun.
        let start = Instant::midnight(first, self.zone);
        Some(self.end_of(start)).filter(|next| *next <= time).unwrap_or(start)
    }

    /// The end of the partition that begins at `start`, which is the start of the next.
    pub fn end_of(self, start: Instant) -> Instant {
        let date = start.date(self.zone);
        let next = match self.every {
            Every::Hour => return start + Duration(HOUR),
            Every::Day => date + Days::new(1),
            Every::Week => date + Days::new(7),
            Every::Month => date + Months::new(1),
        };
        Instant::midnight(next, self.zone)
    }

    /// The starts of the partitions from the one that holds `from` to the last that is complete at `until`.
    pub fn complete(self, from: Instant, until: Instant) -> impl Iterator<Item = Instant> {
        let with_end = move |start| (start, self.end_of(start));
        std::iter::successors(Some(with_end(self.start_of(from))), move |(_, end)| Some(with_end(*end)))
            .take_while(move |(_, end)| *end <= until)
            .map(|(start, _)| start)
    }

    /// Hours are shown in UTC, because a local hour can come twice.
    pub fn label(self, start: Instant) -> String {
        match self.every {
            Every::Hour => start.to_string(),
            _ => start.date(self.zone).to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_tile_time_in_awkward_zones() {
        let zones =
            [Zone::Europe__Berlin, Zone::America__Sao_Paulo, Zone::Australia__Lord_Howe, Zone::America__St_Johns];
        let (from, until) =
            (Instant::parse("2009-01-01", Zone::UTC).unwrap(), Instant::parse("2010-02-01", Zone::UTC).unwrap());
        for zone in zones {
            for every in [Every::Hour, Every::Day, Every::Week, Every::Month] {
                let calendar = Calendar { every, zone };
                for start in calendar.complete(from, until) {
                    let end = calendar.end_of(start);
                    for inside in [start.0, start.0 + HOUR / 2, end.0 - 1] {
                        assert_eq!(calendar.start_of(Instant(inside)), start, "{zone} {every:?} {start}");
                    }
                }
            }
        }
    }

    #[test]
    fn times_without_an_offset_are_local() {
        let parse = |text| Instant::parse(text, Zone::Asia__Kolkata).unwrap().to_string();
        assert_eq!(parse("2026-03-01"), "2026-02-28T18:30:00Z");
        assert_eq!(parse("2026-03-01 10:00"), "2026-03-01T04:30:00Z");
        assert_eq!(parse("2026-03-01T10:00:00.5Z"), "2026-03-01T10:00:00.500Z");
        assert!(Instant::parse("03/04/2026", Zone::UTC).is_err());
    }

    #[test]
    fn durations_read_back_as_written() {
        for text in ["90s", "30m", "36h", "7d", "0s", "250ms"] {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), text);
        }
        for text in ["", "7", "d", "-1d", "1.5h", "99999999999999d", "7dé"] {
            assert!(text.parse::<Duration>().is_err(), "{text}");
        }
    }
}
