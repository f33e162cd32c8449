//! `features verify`: asks the online store and the offline join the same questions, and compares the answers.
//!
//! The offline side is what a training set uses, on the published table. If pushed rows wait, the table's own upsert
//! first merges them in memory with the rows of their keys, as the next run will.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, RecordBatch, TimestampMicrosecondArray, UInt32Array};
use arrow::compute::{filter_record_batch, take};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use foldhash::HashSet;
use parking_lot::Mutex;
use serde::Serialize;
use tidegate_core::words::excerpt;
use tidegate_core::{Column, Digest, Instant, schema_of};
use tidegate_profile::fingerprint::key_hashes;
use tidegate_store::upsert::{Incoming, Rule, origin, with_origin};
use tidegate_store::{Basis, Holding, Lot, Piece, select};
use tidegate_temporal::cell::Encoder;
use tidegate_temporal::{Asks, Cell, EventRows, Events, Joining, Own};

use super::changes::ALL_ROWS;
use super::inlet::{Inlet, Kept};
use super::log::{Log, Record};
use super::replay::unseen;
use super::route::Route;
use super::sync::{Wanted, groups};
use super::{Ask, Features, Group, LOCK, lock};
use crate::features::{Bound, Feeding};
use crate::intake::numbered;
use crate::private::private_columns;
use crate::{Error, Result, Runner};

/// How many differences of a group are shown.
const MOST_SHOWN: usize = 20;
const ASKS_AT_ONCE: usize = 1000;
/// How often to start again because a run published in the middle.
const ATTEMPTS: usize = 5;

#[derive(Debug, Default, Serialize)]
pub struct Verified {
    pub group: String,
    /// Why it could not be compared, if so.
    pub skipped: Option<String>,
    pub keys: usize,
    /// Whether the table has more keys than were compared.
    pub is_sample: bool,
    /// A row is one key at one instant.
    pub rows: usize,
    pub differing: usize,
    /// The first few.
    pub differences: Vec<Difference>,
}

#[derive(Debug, Serialize)]
pub struct Difference {
    pub entity: String,
    pub at: String,
    pub value: String,
    pub online: String,
    pub offline: String,
}

/// An entity, with the time of its latest row and the moment from which that is known.
type Chosen = (Vec<ArrayRef>, i64, i64);

/// Compares these groups, or with no names all, on at most `most_keys` entities each.
pub fn verify(runner: &Runner, names: &[String], most_keys: usize) -> Result<Vec<Verified>> {
    'attempts: for _ in 0..ATTEMPTS {
        let features = Features::inspect(runner)?;
        let names = names.iter().map(|name| Ok(features.group(name)?.name.clone())).collect::<Result<Vec<_>>>()?;
        let (store, mut all) = (&features.store, Vec::new());
        let runner = &Runner { store, as_of: features.as_of, ..runner.clone() };
        for wanted in groups(runner).iter().filter(|wanted| names.is_empty() || names.contains(&wanted.asset.name)) {
            match compare(runner, wanted, features.group(&wanted.asset.name)?, most_keys)? {
                Some(verified) => all.push(verified),
                None => continue 'attempts,
            }
        }
        return Ok(all);
    }
    Err(Error::Compute {
        summary: "runs kept changing the tables; try again when none is going".to_owned(),
        detail: None,
    })
}

/// None if the tables have changed since they were opened.
fn compare(runner: &Runner, wanted: &Wanted, group: &Group, most_keys: usize) -> Result<Option<Verified>> {
    let (store, name) = (runner.store, group.name.clone());
    if let Some(why) = wanted.held(store, group) {
        return Ok(Some(Verified { group: name, skipped: Some(why), ..Verified::default() }));
    }
    let (bindings, basis, definition) = (runner.bindings(), Basis::default(), wanted.definition);
    let job = runner.job(wanted.asset, &bindings, &basis, &[], 0);
    let mut bound = Bound::new(&job, definition, definition.values.iter().collect())?;
    let pushes = || group.route.as_ref().map_or(Ok(vec![]), |route| pushes(runner, route));
    let (chosen, is_sample) = choose(runner, wanted, group, &pushes()?, most_keys)?;

    // Pushes wait only while the online side is read.
    let turn = lock(&store.local(LOCK))?;
    if !store.is_current()? {
        return Ok(None);
    }
    let (as_of, pushes) = (group.header()?.as_of, pushes()?);
    let (asks, columns) = questions(group, &chosen, as_of, store.now())?;
    let (values, mut online) = (Vec::from_iter(0..group.values.len()), Vec::new());
    for asks in asks.chunks(ASKS_AT_ONCE) {
        online.extend(group.look_up(&values, asks)?.into_iter().map(|answer| answer.value));
    }
    drop(turn);

    let mut table = None;
    if let Some(route) = group.route.as_ref().filter(|_| !pushes.is_empty()) {
        let keys: HashSet<Digest> = pushes.iter().flat_map(|(_, batch)| keys_of(route, batch)).collect();
        let ledger = store.ledger(&route.source)?;
        let (merged, ranks) = upserted(runner, route, &pushes, &keys)?;
        let (mut winners, mut past): (Vec<_>, Vec<_>) =
            merged.into_iter().partition(|piece| piece.holds == Holding::Table);
        winners.extend(ledger.pieces(&[Holding::Table]));
        past.extend(ledger.pieces(&[Holding::Deleted, Holding::Superseded]));
        bound = if route.has_steps() { bound } else { bound.with_past(past, ranks) };
        table = Some((route, winners, keys));
    }
    let feeding = match table {
        None => Feeding::new(&bound)?,
        Some((route, pieces, keys)) => {
            let reader = &bound.reader;
            let events = move |piece: &Piece, batch: RecordBatch| {
                let batch = if piece.held().is_some() { batch } else { having(route, &batch, &keys, false)? };
                reader.events(&route.through(Kept::all(&batch), false)?.batch)
            };
            Feeding { bound: &bound, pieces, columns: route.columns.clone(), events: Box::new(events) }
        }
    };
    let asked = Vec::from_iter((!asks.is_empty()).then_some(columns.to_batch()?.into()));
    let offline = feeding.join(asked, Own::Unrelated)?.pop().map(|values| values.read()).transpose()?;
    let offline = offline.as_ref().map(Joining::values).unwrap_or_default();
    let verified = Verified { group: name, keys: chosen.len(), is_sample, rows: asks.len(), ..Verified::default() };
    differences(runner, wanted, group, &columns, (&online, &offline), verified).map(Some)
}

/// The waiting rows that no rule drops.
fn pushes(runner: &Runner, route: &Route) -> Result<Vec<Record>> {
    let inlet = Inlet::new(runner, runner.project.asset(&route.source)?, &route.columns)?;
    let kept = |(rows, batch): Record| Ok((rows, inlet.keep(Kept::all(&select(&batch, &route.columns)?))?.batch));
    unseen(runner.store, &route.source, &Log::new(runner.store, &route.source), 0)?.into_iter().map(kept).collect()
}

/// The entities with the least hashes, and whether there are others. Those of rows that have been replaced count too.
fn choose(
    runner: &Runner,
    wanted: &Wanted,
    group: &Group,
    pushes: &[Record],
    most: usize,
) -> Result<(Vec<Chosen>, bool)> {
    let chosen = Mutex::new(BTreeMap::<Digest, Chosen>::new());
    let consider = |events: Events| {
        let (rows, mut chosen, mut bytes) = (EventRows::new(&events)?, chosen.lock(), Vec::new());
        for row in 0..rows.count() {
            bytes.clear();
            let Some(times) = rows.times(row).filter(|_| rows.write_entity(row, &mut bytes)) else { continue };
            let hash = Digest::of_bytes(&bytes);
            if let Some((_, time, known)) = chosen.get_mut(&hash) {
                (*time, *known) = (times.time, times.known).max((*time, *known));
            } else if chosen.len() <= most || chosen.last_key_value().is_some_and(|(last, _)| hash < *last) {
                let place = UInt32Array::from(vec![row as u32]);
                let entity = events.entity.iter().map(|column| take(column, &place, None)).collect::<Result<_, _>>()?;
                chosen.insert(hash, (entity, times.time, times.known));
                if chosen.len() - 1 > most {
                    chosen.pop_last();
                }
            }
        }
        Ok::<_, Error>(())
    };
    let (reader, pieces) = (&group.reader, runner.store.ledger(&wanted.definition.from.value)?.pieces(&ALL_ROWS));
    runner.store.scan(&pieces, &reader.placing(), |_, batch| consider(reader.places(&batch)?))?;
    for (route, (_, batch)) in group.route.iter().flat_map(|route| pushes.iter().map(move |record| (route, record))) {
        consider(route.events(reader, Kept::all(batch), false)?)?;
    }
    let chosen = chosen.into_inner();
    let is_sample = chosen.len() > most;
    Ok((chosen.into_values().take(most).collect(), is_sample))
}

/// Each entity at `as_of`, now, and on both sides of each moment at which its latest row starts or stops counting.
fn questions(group: &Group, chosen: &[Chosen], as_of: Instant, now: Instant) -> Result<(Vec<Ask>, Asks)> {
    let definition = &group.lookups.shape.group;
    let windows = definition.values.iter().filter_map(|value| Some(value.window?.length));
    let lengths: Vec<i64> =
        windows.chain(definition.ttl).chain(definition.max_lag).map(|length| length.0).chain([0]).collect();
    let mut asks = Vec::new();
    for (entity, time, known) in chosen {
        let entity = entity.iter().map(Cell::all).collect::<Result<Vec<_>, _>>()?.concat();
        let edges = lengths.iter().map(|length| time.saturating_add(*length)).chain([known.saturating_sub(1)]);
        let edges = edges.flat_map(|edge| [edge, edge.saturating_add(1)]).map(Instant).chain([as_of, now]);
        let instants: std::collections::BTreeSet<Instant> = edges.filter(|at| *at >= as_of).collect();
        asks.extend(instants.into_iter().map(|at| Ask { at: Some(at), ..Ask::of(entity.clone()) }));
    }
    let column =
        |(place, column): (usize, &Column)| Cell::column(asks.iter().map(|ask| &ask.entity[place]), &column.kind);
    let entity = group.entity.iter().enumerate().map(column).collect::<Result<_, _>>()?;
    let time = TimestampMicrosecondArray::from_iter(asks.iter().map(|ask| ask.at.map(|at| at.0))).with_timezone("UTC");
    Ok((asks, Asks { entity, time: Arc::new(time), key: vec![] }))
}

fn keys_of(route: &Route, batch: &RecordBatch) -> Vec<Digest> {
    key_hashes(&Vec::from_iter(route.rule.key.iter().map(|name| batch[name.as_str()].clone())))
}

/// The source's rows whose key is among `keys`, or else the others.
fn having(route: &Route, batch: &RecordBatch, keys: &HashSet<Digest>, wanted: bool) -> Result<RecordBatch> {
    let marks: Vec<bool> = keys_of(route, batch).iter().map(|key| keys.contains(key) == wanted).collect();
    Ok(filter_record_batch(batch, &BooleanArray::from(marks))?)
}

/// What the next run will make of the pushed rows and the winners of their `keys`, and the ranks of their deliveries.
fn upserted(
    runner: &Runner,
    route: &Route,
    pushes: &[Record],
    keys: &HashSet<Digest>,
) -> Result<(Vec<Piece>, Vec<u32>)> {
    let (ledger, columns) = (runner.store.ledger(&route.source)?, with_origin(&route.columns));
    let mut ranks = ledger.ranks();
    let winners = ledger.pieces(&[Holding::Table, Holding::Deleted]);
    let contested = runner.store.scan(&winners, &columns, |_, batch| having(route, &batch, keys, true))?;
    let (mut batches, last) = (contested.concat(), ranks.len() as u32);
    ranks.push(last);
    for (rows, batch) in pushes {
        batches.extend(numbered(vec![batch.clone()], &schema_of(&columns), origin(last, rows.start))?);
    }
    let Rule { key, order_by, keep_first, .. } = &route.rule;
    let rule = Rule { key: key.clone(), order_by: order_by.clone(), keep_first: *keep_first, ranks };
    let deletes = |batch: &RecordBatch| route.deletes.as_ref().map(|deletes| deletes.evaluate(batch)).transpose();
    let incoming = Incoming::new(
        &rule,
        vec![Piece::hashed(Holding::Table, Lot::default(), 0, batches)],
        &tidegate_overflow::Holder::sole(&runner.project.memory),
        deletes,
    )?;
    // Being in no file is what tells them from the stored rows that they replace.
    Ok((incoming.into_pieces(|piece| Ok(vec![piece]))?, rule.ranks))
}

fn differences(
    runner: &Runner,
    wanted: &Wanted,
    group: &Group,
    asks: &Asks,
    (online, offline): (&[Cell], &[ArrayRef]),
    mut verified: Verified,
) -> Result<Verified> {
    let (project, store) = (runner.project, runner.store);
    let private_values = private_columns(project, store, wanted.asset)?;
    let private_keys = private_columns(project, store, project.asset(&wanted.definition.from.value)?)?;
    let options = FormatOptions::new().with_null("null");
    let show = |array: &ArrayRef, row: usize, is_private: bool| match ArrayFormatter::try_new(array, &options) {
        Ok(formatter) if !is_private => excerpt(&formatter.value(row).to_string()),
        _ => "(private)".to_owned(),
    };
    let mut sides = Vec::new();
    for (place, (value, offline)) in group.values.iter().zip(offline).enumerate() {
        let online = Cell::column(online.iter().skip(place).step_by(group.values.len()), &value.kind)?;
        sides.push((value, [Encoder::new(&online)?, Encoder::new(offline)?], [online, offline.clone()]));
    }
    for row in 0..verified.rows {
        let bytes = |side: &Encoder| {
            let mut bytes = Vec::new();
            side.write(row, &mut bytes);
            bytes
        };
        let unequal: Vec<_> = sides.iter().filter(|(_, [one, other], _)| bytes(one) != bytes(other)).collect();
        verified.differing += usize::from(!unequal.is_empty());
        for (value, _, arrays) in unequal.into_iter().take(MOST_SHOWN - verified.differences.len()) {
            let part = |(column, array): (&Column, _)| {
                format!("{}={}", column.name, show(array, row, private_keys.contains(&column.name)))
            };
            let [online, offline] =
                arrays.each_ref().map(|array| show(array, row, private_values.contains(&value.name)));
            let entity = Vec::from_iter(group.entity.iter().zip(&asks.entity).map(part)).join(", ");
            let (at, value) = (show(&asks.time, row, false), value.name.clone());
            verified.differences.push(Difference { entity, at, value, online, offline });
        }
    }
    Ok(verified)
}
