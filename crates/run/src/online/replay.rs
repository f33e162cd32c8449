//! Reads the pushed rows that a group's store has not seen, and makes revisions of them.

use tidegate_core::Instant;
use tidegate_store::{Ledger, Store, select};

use super::Group;
use super::inlet::{Inlet, Kept};
use super::log::{Log, Record, Segment};
use super::route::{Arrival, Revised, Route};
use super::waiting::{joined, lacked, waiting};
use crate::{Error, Result, Runner};

/// What a group is given by the pushed rows from number `since` on that `table`, by default the published one, lacks.
pub(super) fn replay(
    runner: &Runner,
    group: &Group,
    route: &Route,
    (since, table): (u64, Option<&Ledger>),
    horizon: Instant,
) -> Result<Revised> {
    let log = Log::new(runner.store, &route.source);
    let records = read(&log, &lacked(runner.store, &route.source, &log, table)?, since)?;
    if records.is_empty() {
        return Ok(Revised::default());
    }
    let inlet = Inlet::new(runner, runner.project.asset(&route.source)?, &route.columns)?;
    Ok(revisions(&inlet, group, route, &records, horizon))
}

/// The waiting rows from number `since` on.
pub(super) fn unseen(store: &Store, source: &str, log: &Log, since: u64) -> Result<Vec<Record>> {
    read(log, &waiting(store, source, log)?, since)
}

fn read(log: &Log, segments: &[Segment], since: u64) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for segment in segments.iter().filter(|segment| segment.rows.end > since) {
        records.extend(log.read(segment)?.into_iter().filter(|(rows, _)| rows.end > since));
    }
    joined(&records)
}

/// A row that an edit to the project has since made uncomputable is left out. The next run says what is wrong with it.
pub(super) fn revisions(inlet: &Inlet, group: &Group, route: &Route, records: &[Record], horizon: Instant) -> Revised {
    let (mut all, mut left) =
        (Revised::default(), Vec::from_iter(records.iter().map(|(rows, batch)| (rows.start, batch.clone()))));
    while let Some((first, batch)) = left.pop() {
        let kept = select(&batch, &route.columns).map_err(Error::from).and_then(|batch| inlet.keep(Kept::all(&batch)));
        let events = (&group.reader, &group.lookups.shape);
        match (
            kept.and_then(|kept| route.revisions(events, &kept, Arrival::Pushed(first), horizon)),
            batch.num_rows() / 2,
        ) {
            (Ok((rows, signs)), _) => {
                all.0.extend(rows);
                all.1.extend(signs);
            }
            (Err(_), 0) => {}
            (Err(_), half) => {
                left.extend([
                    (first, batch.slice(0, half)),
                    (first + half as u64, batch.slice(half, batch.num_rows() - half)),
                ]);
            }
        }
    }
    all
}
