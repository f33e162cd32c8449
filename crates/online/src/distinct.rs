//! Counts the distinct values in a window without reading the window.
//!
//! An input has two trees. *Sightings* holds every event by value. *Lasts* holds, by time, each value's last lasting
//! event and all events that do not last. A value whose last event is in the window counts once, which summaries add
//! up. Only a value whose last event is still to come, or that has an event about to be replaced, is looked into.

use std::collections::BTreeSet;

use tidegate_core::{Duration, Type};
use tidegate_temporal::cell::split_cell;
use tidegate_temporal::{Event, earliest, windowed};

use crate::Result;
use crate::timeline::{Summary, borrowed, summarise};
use crate::tree::{Edit, Met, Pages, Then, Tree};

/// The roots of sightings and lasts after these edits to the entity's events. `name` is the first one's.
pub fn edit(
    pages: &mut Pages,
    name: (&[u8], usize),
    [sightings, lasts]: [&[u8]; 2],
    (place, kind): (usize, &Type),
    edits: &[Edit],
) -> Result<[Vec<u8>; 2]> {
    let mut sighted = Vec::new();
    for (item, count) in edits {
        let event = Event::read(item)?;
        if let Some(value) = windowed(event.cell(place), kind)? {
            let mut sighting = value.into_owned();
            Event { cells: &[], ..event }.write(&mut sighting);
            sighted.push((sighting, *count));
        }
    }
    sighted.sort_unstable();
    let values = || sighted.chunk_by(|one, next| split_cell(&one.0).0 == split_cell(&next.0).0);
    let before =
        values().map(|edits| last_of(pages, sightings, split_cell(&edits[0].0).0)).collect::<Result<Vec<_>>>()?;
    let sightings = pages.edit(Tree { name, summarise: &|_| Ok(vec![]) }, sightings, borrowed(&sighted, 1))?;

    let mut changes = Vec::new();
    for (edits, before) in values().zip(before) {
        let (value, mut after, mut shrinks) = (split_cell(&edits[0].0).0, before.clone(), false);
        for (sighting, count) in edits {
            let event = Event::read(split_cell(sighting).1)?;
            if event.lasts() {
                (after, shrinks) = (after.max(Some(by_time(&event, value))), shrinks || *count < 0);
            } else {
                changes.push((by_time(&event, value), *count));
            }
        }
        let after = if shrinks { last_of(pages, &sightings, value)? } else { after };
        changes.extend(before.map(|last| (last, -1)).into_iter().chain(after.map(|last| (last, 1))));
    }
    let tree = Tree { name: (name.0, name.1 + 1), summarise: &|node| summarise(node, None) };
    Ok([sightings, pages.edit(tree, lasts, borrowed(&changes, 1))?])
}

pub fn count(pages: &Pages, [sightings, lasts]: [&[u8]; 2], at: i64, length: Duration) -> Result<i64> {
    let (oldest, mut count, mut doubtful) = (earliest(at, Some(length)), 0, BTreeSet::new());
    pages.walk(lasts, &mut |met| {
        match met {
            Met::Child(child) => match Summary::read(child.summary)? {
                summary if summary.last < oldest => return Ok(Then::Stop),
                summary if summary.is_within(at, length) => count += summary.lasting,
                _ => return Ok(Then::Enter),
            },
            Met::Item(item, _) => match Event::read(item)? {
                event if event.time < oldest => return Ok(Then::Stop),
                event if event.lasts() && event.is_in_window(at, length) => count += 1,
                event if event.lasts() || event.is_in_window(at, length) => drop(doubtful.insert(event.cells.to_vec())),
                _ => {}
            },
        }
        Ok(Then::Pass)
    })?;
    for value in doubtful {
        let (mut is_seen, mut is_counted) = (false, None);
        each_of(pages, sightings, &value, |event| {
            let is_in = event.is_in_window(at, length);
            (is_seen, is_counted) = (is_seen || is_in, is_counted.or(event.lasts().then_some(is_in)));
            event.time >= oldest && !(is_seen && is_counted.is_some())
        })?;
        count += i64::from(is_seen && is_counted != Some(true));
    }
    Ok(count)
}

/// For a timeline that is one leaf.
pub fn count_few(
    pages: &Pages,
    events: &[u8],
    (place, kind): (usize, &Type),
    at: i64,
    length: Duration,
) -> Result<i64> {
    let mut values = BTreeSet::new();
    pages.walk(events, &mut |met| {
        if let Met::Item(item, _) = met {
            let event = Event::read(item)?;
            if event.is_in_window(at, length) {
                values.extend(windowed(event.cell(place), kind)?.map(|value| value.into_owned()));
            }
        }
        Ok(Then::Enter)
    })?;
    Ok(values.len() as i64)
}

fn by_time(event: &Event, value: &[u8]) -> Vec<u8> {
    let mut item = Vec::new();
    Event { cells: value, ..*event }.write(&mut item);
    item
}

/// A value's last lasting event, as lasts holds it.
fn last_of(pages: &Pages, sightings: &[u8], value: &[u8]) -> Result<Option<Vec<u8>>> {
    let mut last = None;
    each_of(pages, sightings, value, |event| {
        last = event.lasts().then(|| by_time(event, value));
        last.is_none()
    })?;
    Ok(last)
}

/// Goes through a value's events, from the latest, for as long as `goes_on` says so.
fn each_of(pages: &Pages, sightings: &[u8], value: &[u8], mut goes_on: impl FnMut(&Event) -> bool) -> Result<()> {
    let mut meet = |met: Met| match met {
        Met::Child(child) => Ok(Then::enter_if(split_cell(child.first).0 <= value)),
        Met::Item(item, _) => Ok(match split_cell(item) {
            (its, event) if its > value || its == value && goes_on(&Event::read(event)?) => Then::Pass,
            _ => Then::Stop,
        }),
    };
    pages.walk(sightings, &mut meet).map(drop)
}
