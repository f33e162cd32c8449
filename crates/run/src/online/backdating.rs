//! Refuses a pushed correction that keeps its row's time, if that would stop a group at the next run.
//!
//! It is told from the revisions that the group's store holds: each key's winner, and those that it has replaced lately.

use arrow::array::Array;
use tidegate_core::Instant;
use tidegate_online::{Revision, Twins};

use super::inlet::Kept;
use super::route::{Arrival, Route};
use super::{Group, Refusal};
use crate::Result;

/// What one push tells one group: a revision for each row that has a time, and that row's place in the push.
#[derive(Default)]
pub(super) struct Told {
    revisions: Vec<Revision>,
    places: Vec<usize>,
}

impl Told {
    pub fn new(group: &Group, route: &Route, rows: &Kept) -> Result<Self> {
        if !group.stops_backdating {
            return Ok(Self::default());
        }
        // Which revision wins, and which events can still count, are both beside the point.
        let revised = route.revisions((&group.reader, &group.lookups.shape), rows, Arrival::Pushed(0), Instant(0))?;
        let times = group.reader.places(&rows.batch)?.time;
        let timed = rows.places.iter().enumerate().filter(|(row, _)| times.is_valid(*row));
        Ok(Self { revisions: revised.0, places: timed.map(|(_, place)| *place).collect() })
    }
}

/// For each push in turn, why it is refused, if it is. Each has a [`Told`] for each group. The caller holds the lock.
pub(super) fn judge(groups: &[(&Group, &Route)], pushes: &[&[Told]]) -> Result<Vec<Option<Refusal>>> {
    let stored = |(place, (group, _)): (usize, &(&Group, _))| {
        Twins::new(&*group.lookups.store, pushes.iter().flat_map(|told| &told[place].revisions))
    };
    let mut twins = groups.iter().enumerate().map(stored).collect::<Result<Vec<_>, _>>()?;
    let mut verdicts = Vec::new();
    for told in pushes {
        let refused = told.iter().zip(&twins).zip(groups).find_map(|((told, twins), (group, route))| {
            twins.first_unlike(&told.revisions).map(|row| refusal(group, route, told.places[row]))
        });
        if refused.is_none() {
            told.iter().zip(&mut twins).for_each(|(told, twins)| twins.add(&told.revisions));
        }
        verdicts.push(refused);
    }
    Ok(verdicts)
}

fn refusal(group: &Group, route: &Route, place: usize) -> Refusal {
    let (row, source, name, time) = (place + 1, &route.source, &group.name, &group.reader.time.name);
    Refusal::BadRequest(format!(
        "row {row} revises a key of `{source}` without a new `{time}`, which would stop `{name}` at the next run; \
         set that group's `known_at` to the column that says when each revision arrived, or write `known_at: {time}` \
         if corrections count as always known"
    ))
}
