//! Thins out the events of a hot entity, most of which a later one beats before any ask can see them.
//!
//! Invariant: an event that is left out is in no ask's window, and is the latest for none.

use std::cmp::Reverse;

use crate::Own;
use crate::batch::Times;
use crate::index::Found;
use crate::runs::run;
use crate::spine::Spine;

/// An entity is hot in a batch if it has [`HOT`] of this many evenly spaced events.
const SAMPLE: usize = 16;
const HOT: usize = 3;

/// For events that nothing replaces. `window` is the group's longest, or zero.
pub fn drop_beaten(found: &mut Vec<Found>, spine: &Spine, times: &Times, window: i64, own: Own) {
    let (entity, time) = (|found: &Found| (found.part, found.id), |found: &Found| times.time.value(found.row as usize));
    let mut sample = Vec::from_iter(found.iter().step_by(found.len().div_ceil(SAMPLE).max(1)).map(entity));
    sample.sort_unstable();
    for hot in sample.chunk_by(|one, next| one == next).filter(|same| same.len() >= HOT).map(|same| same[0]) {
        let part = &spine.parts[hot.0 as usize];
        let asks = &part.times[run(&part.starts, hot.1 as usize)];
        let mut events: Vec<Found> = found.extract_if(.., |found| entity(found) == hot).collect();
        let (first, last) =
            events.iter().map(time).fold((i64::MAX, i64::MIN), |(a, b), time| (a.min(time), b.max(time)));
        let [start, mut next] = [first, last].map(|time| asks.partition_point(|ask| *ask < time));
        // With an ask between most events, and none of them before all the asks, sorting would gain little.
        if start > 0 && next - start >= events.len() {
            found.append(&mut events);
            continue;
        }
        events.sort_unstable_by_key(|event| Reverse(time(event)));
        // The first two moments from which a later event is seen. One of those may be an ask's own.
        let mut later = [i64::MAX; 2];
        for tied in events.chunk_by(|one, next| time(one) == time(next)) {
            let time = time(&tied[0]);
            while next > 0 && asks[next - 1] >= time {
                next -= 1;
            }
            let until = later[usize::from(own == Own::Key)].max(time.saturating_add(window));
            if asks.get(next).is_some_and(|ask| *ask <= until) {
                found.extend_from_slice(tied);
            }
            for seen in tied.iter().map(|event| times.known.value(event.row as usize).max(time)) {
                later = [seen.min(later[0]), seen.max(later[0]).min(later[1])];
            }
        }
    }
}
