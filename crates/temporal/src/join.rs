//! Joins a group's values to a spine as of each row's time.
//!
//! Invariant: no ask sees a row that was not known at its time, and no value depends on how the events were cut into
//! batches or on the order in which they came.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow::array::{Array, ArrayRef, Int64Array, new_null_array};
use arrow::compute::{cast, interleave, take};
use arrow::datatypes::DataType;
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::settings::Aggregate;
use tidegate_core::{Cancel, Type};

use crate::batch::{check_types, types_of};
use crate::feed::{Feed, Live};
use crate::hot::drop_beaten;
use crate::latest::latest;
use crate::rows::{Chunk, Rows};
use crate::spine::{Part, Spine};
use crate::window::Windows;
use crate::{Asks, Error, Events, Group, Own, Value};

/// While a part is answered, it takes this many times the room that its events were kept in.
const WORKING_FACTOR: usize = 4;

pub struct Join {
    group: Group,
    input_types: Vec<DataType>,
    /// Set by the first batch that has a key.
    key_types: OnceLock<Vec<DataType>>,
    own: Own,
    /// The key of each batch of asks.
    own_keys: Vec<Vec<ArrayRef>>,
    spine: Spine,
    feed: Option<Feed>,
    chunks: Mutex<Vec<Chunk>>,
    kept_bytes: AtomicUsize,
}

impl Join {
    pub fn new(group: &Group, asks: &[Asks], own: Own) -> Result<Self, Error> {
        group.types()?;
        let join = Self {
            group: group.clone(),
            input_types: group.inputs.iter().map(Type::arrow).collect(),
            key_types: OnceLock::new(),
            own,
            own_keys: asks.iter().map(|asks| if own == Own::Key { asks.key.clone() } else { Vec::new() }).collect(),
            spine: Spine::new(asks, group.reach())?,
            feed: group.max_lag.map(Feed::new),
            chunks: Mutex::default(),
            kept_bytes: AtomicUsize::new(0),
        };
        if own == Own::Key && join.own_keys.iter().any(Vec::is_empty) {
            return Err(Error::Malformed("asks with no key to know their own event by"));
        }
        join.own_keys.iter().try_for_each(|key| join.check_key(key))?;
        Ok(join)
    }

    /// Takes rows from many threads at once, in any order. Those that have been replaced come with the last moment at
    /// which each stood. It copies what it needs, and is fastest on batches of some tens of thousands of rows.
    pub fn add(&self, events: &Events, stands_to: Option<&[i64]>) -> Result<(), Error> {
        let times = &events.checked()?;
        check_types(&types_of(&events.inputs), &self.input_types)?;
        self.check_key(&events.key)?;
        self.feed.iter().try_for_each(|feed| feed.add(events))?;
        let mut found = self.spine.find(&events.entity, times)?;
        match stands_to {
            Some(moments) if moments.len() != events.time.len() => return Err(Error::Malformed("an odd past")),
            Some(moments) => found.retain(|found| times.known.value(found.row as usize) <= moments[found.row as usize]),
            None if self.group.has_latest() => {
                drop_beaten(&mut found, &self.spine, times, self.group.longest_window(), self.own)
            }
            None => {}
        }
        if !found.is_empty() {
            let key = if self.group.has_latest() { events.key.as_slice() } else { &[] };
            let chunk = Chunk::new(&found, self.spine.parts.len(), times, stands_to, key, &events.inputs)?;
            self.kept_bytes.fetch_add(chunk.bytes(), Ordering::Relaxed);
            self.chunks.lock().push(chunk);
        }
        Ok(())
    }

    /// What the events take that it has kept so far.
    pub(crate) fn kept_bytes(&self) -> usize {
        self.kept_bytes.load(Ordering::Relaxed)
    }

    /// About what finishing takes beside them: its largest part, and the latest values, which may be long.
    pub(crate) fn working_bytes(&self) -> usize {
        let chunks = self.chunks.lock();
        let rows =
            (0..self.spine.parts.len()).map(|part| chunks.iter().map(|chunk| chunk.rows_in(part)).sum::<usize>());
        let (all, most) = rows.fold((0, 0), |(all, most), rows| (all + rows, rows.max(most)));
        let asks = if self.group.has_latest() { self.spine.times.iter().map(Array::len).sum() } else { 0 };
        self.kept_bytes().div_ceil(all.max(1)) * (most * WORKING_FACTOR + asks)
    }

    /// The most that events of this size can make it take.
    pub(crate) fn most_bytes(events: usize) -> usize {
        events * (1 + WORKING_FACTOR)
    }

    /// For each batch of asks, one array for each value, in the asks' row order.
    pub fn finish(mut self, cancel: &Cancel) -> Result<Vec<Vec<ArrayRef>>, Error> {
        let chunks = std::mem::take(self.chunks.get_mut());
        let answer = |part| self.answer(&chunks, part, cancel);
        // Every part's outcome is collected, so that which error is reported does not depend on the threads.
        let parts: Vec<_> = (0..self.spine.parts.len()).into_par_iter().with_max_len(1).map(answer).collect();
        let mut parts = parts.into_iter().collect::<Result<Vec<_>, _>>()?;
        drop(chunks);

        let kinds = self.group.types()?;
        parts.push(self.group.values.iter().zip(&kinds).map(blanks).collect::<Result<_, _>>()?);
        let live = self.feed.take().map(Feed::finish);
        let batch = |batch| {
            cancel.check()?;
            self.in_spine_order(batch, &parts, live.as_ref())
        };
        (0..self.spine.times.len()).into_par_iter().map(batch).collect()
    }

    fn check_key(&self, key: &[ArrayRef]) -> Result<(), Error> {
        if key.is_empty() { Ok(()) } else { check_types(&types_of(key), self.key_types.get_or_init(|| types_of(key))) }
    }

    /// Each value for the asks of one part, in the order of [`Part::rows`].
    fn answer(&self, chunks: &[Chunk], part: usize, cancel: &Cancel) -> Result<Vec<ArrayRef>, Error> {
        cancel.check()?;
        let asks = &self.spine.parts[part];
        let rows = Rows::new(chunks, part, asks, &self.input_types)?;
        let latest = match self.group.has_latest() && !rows.time.is_empty() {
            true => Some(latest(asks, &rows, self.group.ttl, self.own, &self.own_key(asks)?)?),
            false => None,
        };
        let windows = Windows::new(&self.group, asks, &rows);
        let answer = |(place, value): (usize, &Value)| {
            cancel.check()?;
            Ok(match (value.window, value.input.map(|input| &rows.inputs[input]), &latest) {
                (Some(window), input, _) => take(&windows.aggregate(place, window, input)?, &asks.places, None)?,
                (None, Some(input), Some(latest)) => take(input, latest, None)?,
                (None, ..) => new_null_array(&self.group.type_of(place)?.arrow(), asks.rows.len()),
            })
        };
        // One hot entity can fill a part, and then its values are all there is to share among the cores.
        let values: Vec<_> = self.group.values.par_iter().enumerate().map(answer).collect();
        values.into_iter().collect()
    }

    fn own_key(&self, asks: &Part) -> Result<Vec<ArrayRef>, Error> {
        let column = |column| {
            let rows: Vec<_> = asks.rows.iter().map(|(batch, row)| (*batch as usize, *row as usize)).collect();
            pick(&self.own_keys, column, &rows)
        };
        (0..self.own_keys.first().map_or(0, Vec::len)).map(column).collect()
    }

    /// The last of `parts` holds the [`blanks`].
    fn in_spine_order(
        &self,
        batch: usize,
        parts: &[Vec<ArrayRef>],
        live: Option<&Live>,
    ) -> Result<Vec<ArrayRef>, Error> {
        let (times, blanks) = (&self.spine.times[batch], parts.len() - 1);
        let mut places = vec![(blanks, NO_ROWS); times.len()];
        for (part, asks) in self.spine.parts.iter().enumerate() {
            let first = asks.rows.partition_point(|(of, _)| (*of as usize) < batch);
            let rows = asks.rows[first..].iter().take_while(|(of, _)| *of as usize == batch);
            (first..).zip(rows).for_each(|(place, (_, row))| places[*row as usize] = (part, place));
        }
        if times.null_count() > 0 || live.is_some() {
            let is_unknown = |time: Option<i64>| time.is_none_or(|time| live.is_some_and(|live| !live.at(time)));
            places
                .iter_mut()
                .zip(times)
                .filter(|(_, time)| is_unknown(*time))
                .for_each(|(place, _)| *place = (blanks, UNKNOWN));
        }
        // A column with no nulls is picked from much faster.
        let parts = if places.iter().any(|(part, _)| *part == blanks) { parts } else { &parts[..blanks] };
        (0..self.group.values.len()).into_par_iter().map(|value| pick(parts, value, &places)).collect()
    }
}

const NO_ROWS: usize = 0;
const UNKNOWN: usize = 1;

/// What a value is over [`NO_ROWS`], and when it is [`UNKNOWN`].
fn blanks((value, kind): (&Value, &Type)) -> Result<ArrayRef, Error> {
    Ok(match value.window.map(|window| window.aggregate) {
        Some(Aggregate::Count | Aggregate::CountDistinct | Aggregate::Sum) => {
            cast(&Int64Array::from(vec![Some(0), None]), &kind.arrow())?
        }
        _ => new_null_array(&kind.arrow(), 2),
    })
}

/// One column's values at these batches and rows.
fn pick(batches: &[Vec<ArrayRef>], column: usize, rows: &[(usize, usize)]) -> Result<ArrayRef, Error> {
    Ok(interleave(&batches.iter().map(|batch| batch[column].as_ref()).collect::<Vec<_>>(), rows)?)
}
