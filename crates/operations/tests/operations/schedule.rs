use std::collections::BTreeSet;

use tidegate_core::{Duration, Instant, Zone};
use tidegate_operations::schedule::{Plan, Timetable};

fn plan(zone: &str, schedule: &str) -> Plan {
    let settings = format!("name: shop\ntimezone: {zone}\nschedule: '{schedule}'");
    Plan::of(&crate::project(&[("tidegate.yaml", &settings), ("assets/a.sql", "select 1")]).1).unwrap()
}

fn at(time: &str) -> Instant {
    Instant::parse(time, Zone::UTC).unwrap()
}

/// As the zone's clocks show them.
fn times(zone: &str, schedule: &str, after: &str, count: usize) -> String {
    let plan = plan(zone, schedule);
    let shown = |(time, _): (Instant, _)| time.utc().with_timezone(&plan.zone).format("%d %H:%M%:::z").to_string();
    Vec::from_iter(plan.upcoming(at(after)).take(count).map(shown)).join(", ")
}

/// Plays the scheduler at these readings of the clock, with runs that take no time, and gives those that start one.
fn starts(plan: &Plan, timetable: &mut Timetable, readings: impl IntoIterator<Item = Instant>) -> Vec<Instant> {
    let mut runs = Vec::new();
    for now in readings {
        timetable.adopt(plan, now);
        if timetable.owed(plan, now).is_some() {
            timetable.served(plan, now);
            runs.push(now);
        }
    }
    runs
}

#[test]
fn a_skipped_time_runs_once_when_the_clocks_have_jumped() {
    let spring = |schedule, count| times("Europe/Berlin", schedule, "2026-03-29T00:20Z", count);
    assert_eq!(spring("30 2 * * *", 2), "29 03:00+02, 30 02:30+02");
    assert_eq!(spring("30 2,14 * * *", 2), "29 03:00+02, 29 14:30+02");
    assert_eq!(spring("0 */2 * * *", 2), "29 03:00+02, 29 04:00+02");
    assert_eq!(spring("0 2,3 * * *", 2), "29 03:00+02, 30 02:00+02");
    assert_eq!(spring("*/20 2 * * *", 2), "29 03:00+02, 30 02:00+02");
    // Here the gap ends on a day that the expression does not name.
    assert_eq!(times("America/Nuuk", "30 23 * * SAT", "2024-03-29", 2), "31 00:00-01, 06 23:30-01");
}

#[test]
fn a_repeated_time_runs_once() {
    let autumn = |schedule, after, count| times("Europe/Berlin", schedule, after, count);
    assert_eq!(autumn("30 2 * * *", "2026-10-24T12:00Z", 2), "25 02:30+02, 26 02:30+01");
    assert_eq!(autumn("0,30 2 * * *", "2026-10-24T12:00Z", 3), "25 02:00+02, 25 02:30+02, 26 02:00+01");
    assert_eq!(autumn("30 2 * * *", "2026-10-25T01:10Z", 1), "26 02:30+01");
    assert_eq!(autumn("*/30 2 * * *", "2026-10-25T00:10Z", 3), "25 02:30+02, 25 02:00+01, 25 02:30+01");
}

#[test]
fn an_interval_keeps_its_pace_through_both_changes() {
    let days = [("Europe/Berlin", "03-28"), ("Europe/Berlin", "10-24"), ("America/Santiago", "09-05")];
    for (zone, day) in days.into_iter().chain([("America/Santiago", "04-04")]) {
        for (schedule, minutes) in [("*/15 * * * *", 15), ("0,20,40 0-23 * * *", 20), ("30 * * * *", 60)] {
            let plan = plan(zone, schedule);
            let times = Vec::from_iter(plan.upcoming(at(&format!("2026-{day}"))).take(200).map(|(time, _)| time));
            let gaps = BTreeSet::from_iter(times.windows(2).map(|pair| (pair[1].0 - pair[0].0) / 60_000_000));
            assert_eq!(gaps, BTreeSet::from([minutes]), "{zone} {day} {schedule}");
        }
    }
}

#[test]
fn a_daily_schedule_runs_once_for_each_day_of_a_year() {
    let zones = ["America/New_York", "Europe/London", "Australia/Lord_Howe", "America/Santiago", "Africa/Casablanca"];
    for (zone, hour) in zones.into_iter().flat_map(|zone| [0, 1, 2, 23].map(|hour| (zone, hour))) {
        let plan = plan(zone, &format!("15 {hour} * * *"));
        let first = Instant::parse("2026-01-01", plan.zone).unwrap();
        // An odd step, so that the clock is read on both sides of each change and never on the minute.
        let readings = (0..).map(|step| first + Duration(step * 17_777_777_777));
        let end = first + Duration::days(365);
        let readings = readings.take_while(|now| *now < end).chain([end]);
        assert_eq!(starts(&plan, &mut Timetable::default(), readings).len(), 365, "{zone} {hour}");
    }
}

#[test]
fn any_number_of_missed_times_is_one_run_and_a_first_start_is_none() {
    let (plan, mut timetable) = (plan("UTC", "0 * * * *"), Timetable::default());
    let readings = ["03-01T00:30", "03-09T07:10", "03-09T07:11", "03-09T07:59", "03-09T08:00"];
    let runs = starts(&plan, &mut timetable, readings.map(|time| at(&format!("2026-{time}"))));
    assert_eq!(runs, [at("2026-03-09T07:10"), at("2026-03-09T08:00")]);
}

#[test]
fn a_run_stays_owed_until_it_ends_and_a_long_one_is_followed_by_one_more() {
    let (plan, mut timetable) = (plan("UTC", "*/5 * * * *"), Timetable::default());
    timetable.adopt(&plan, at("2026-03-01T00:01"));
    timetable.adopt(&plan, at("2026-03-01T00:31"));
    assert_eq!(timetable.next(), Some(at("2026-03-01T00:05")));
    timetable.served(&plan, at("2026-03-01T00:05"));
    assert_eq!(starts(&plan, &mut timetable, [at("2026-03-01T00:32"), at("2026-03-01T00:33")]).len(), 1);
}

#[test]
fn an_edit_counts_from_now_and_cancels_nothing_that_is_owed() {
    let (mut timetable, noon) = (Timetable::default(), at("2026-03-01T12:00"));
    timetable.adopt(&plan("UTC", "0 23 * * *"), at("2026-03-01T00:00"));
    timetable.adopt(&plan("UTC", "0 2 * * *"), noon);
    assert_eq!(timetable.next(), Some(at("2026-03-02T02:00")));
    timetable.adopt(&plan("Asia/Kolkata", "0 2 * * *"), noon);
    assert_eq!(timetable.next(), Some(at("2026-03-01T20:30")));
    timetable.adopt(&plan("UTC", "0 5 * * *"), at("2026-03-01T21:00"));
    assert_eq!(timetable.next(), Some(at("2026-03-01T20:30")));
}

#[test]
fn a_clock_set_back_a_little_repeats_nothing_and_one_set_back_far_is_believed() {
    let (plan, mut timetable) = (plan("UTC", "0 2 * * *"), Timetable::default());
    let readings = ["2036-03-01T01:00", "2036-03-01T02:00", "2036-03-01T01:58", "2036-03-01T02:01"];
    assert_eq!(starts(&plan, &mut timetable, readings.map(at)), [at("2036-03-01T02:00")]);
    assert_eq!(starts(&plan, &mut timetable, ["2026-03-01T01:00", "2026-03-01T02:00"].map(at)).len(), 1);
}

#[test]
fn a_run_holds_up_the_schedule_once_it_is_long_and_the_next_is_due() {
    let is_held_up = |schedule, now| plan("UTC", schedule).is_held_up(at("2026-03-01T02:00"), at(now));
    assert!(!is_held_up("* * * * *", "2026-03-01T02:59") && is_held_up("* * * * *", "2026-03-01T03:01"));
    assert!(!is_held_up("0 2 * * *", "2026-03-02T01:59") && is_held_up("0 2 * * *", "2026-03-02T02:00"));
}
