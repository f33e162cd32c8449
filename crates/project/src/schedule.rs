//! `schedule`: a cron expression, and the instants that it means in the project's zone.
//!
//! Invariant: a time of day that is named comes exactly once, even if the clocks skip or repeat it.

use chrono::{NaiveDateTime, TimeDelta, TimeZone};
use croner::parser::{CronParser, Year};
use croner::{Cron, CronError};
use tidegate_core::{Digest, Instant, Zone};

use crate::problem::{Problem, Problems, Result};
use crate::yaml::Node;
use crate::{PROJECT_FILE, Project};

#[derive(Clone, Debug)]
pub struct Schedule {
    /// With any `${NAME}` left in.
    pub written: String,
    cron: Cron,
    /// It lists hours, so it is about times of day.
    names_hours: bool,
    /// It is "every so often", at least within its hours, and goes on through a repeated hour.
    keeps_pace: bool,
}

/// A mistake is kept and not raised, so that the scheduler can still load the project and keep its last good times.
pub type Scheduled = Option<Result<Schedule>>;

impl Schedule {
    pub(crate) fn read(node: &Node) -> Result<Self> {
        let (written, text) = (node.scalar()?.to_string(), node.text()?);
        let wrong = |why: &str| {
            let hint = "write minute, hour, day of month, month and day of week, as in \"0 2 * * MON\"".to_owned();
            node.line.problem(format!("`{written}` is not a schedule: {why}")).hint(hint)
        };
        let fields: Vec<&str> = text.split_whitespace().collect();
        if !matches!(fields.len(), 5 | 6) && !text.trim().starts_with('@') {
            return Err(wrong("it must have five fields, or six with seconds first"));
        }
        let parser = CronParser::builder().year(Year::Disallowed).build();
        let cron = parser.parse(&text).map_err(|error| match error {
            _ if text.contains('@') => wrong("the short forms are @hourly, @daily, @weekly, @monthly and @yearly"),
            CronError::ComponentError(why) if why.starts_with("Range") => {
                wrong("a range must go upwards within its field; write `22-23,0-2` for `22-2`")
            }
            CronError::ComponentError(why) | CronError::IllegalCharacters(why) => wrong(&why),
            other => wrong(&other.to_string()),
        })?;
        if cron.find_next_occurrence(&NaiveDateTime::default(), true).is_err() {
            return Err(wrong("no such date ever comes"));
        }
        let names_hours = cron.pattern.hours.values().len() < 24;
        let keeps_pace = !names_hours || fields.iter().rev().skip(4).any(|field| field.contains(['*', '/']));
        Ok(Self { written, cron, names_hours, keeps_pace })
    }

    /// The first of its times that is later than `after`.
    pub fn next(&self, after: Instant, zone: Zone) -> Option<Instant> {
        let now = zone.timestamp_opt(after.utc().timestamp(), 0).single()?;
        // Croner drops a skipped time if the expression has a list or a step, or if the gap ends on another day.
        let named = || {
            let mut times = self.cron.iter_after(now.naive_local()).filter_map(|local| first_showing(local, zone));
            times.find(|time| *time > after)
        };
        let paced = || Some(Instant(self.cron.find_next_occurrence(&now, false).ok()?.timestamp_micros()));
        [self.names_hours.then(named), self.keeps_pace.then(paced)].into_iter().flatten().flatten().min()
    }

    /// Changes when its times do, and not with its spacing.
    pub fn digest(&self, zone: Zone) -> Digest {
        Digest::of(&(Vec::from_iter(self.cron.as_str().split_whitespace()), zone))
    }
}

/// When the clocks first show this time, or jump over it.
fn first_showing(local: NaiveDateTime, zone: Zone) -> Option<Instant> {
    let mut onwards = (0..=2 * 24 * 60).filter_map(|minutes| local.checked_add_signed(TimeDelta::minutes(minutes)));
    onwards.find_map(|local| zone.from_local_datetime(&local).earliest()).map(|time| Instant(time.timestamp_micros()))
}

impl Project {
    /// The project's schedule, which has no asset's name, and then the assets' own.
    pub fn schedules(&self) -> Result<Vec<(Option<&str>, &Schedule)>, Problems> {
        let own = self.assets.values().map(|asset| (Some(asset.name.as_str()), asset.file.as_str(), &asset.schedule));
        let (mut schedules, mut problems) = (Vec::new(), Vec::<Problem>::new());
        for (owner, file, scheduled) in std::iter::once((None, PROJECT_FILE, &self.schedule)).chain(own) {
            match scheduled {
                Some(Ok(schedule)) => schedules.push((owner, schedule)),
                Some(Err(problem)) => problems.push(problem.clone().in_file(file)),
                None => {}
            }
        }
        if problems.is_empty() { Ok(schedules) } else { Err(Problems(problems)) }
    }
}
