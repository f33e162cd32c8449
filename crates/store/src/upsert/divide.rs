//! Cuts an upsert that does not fit in memory into parts that do.
//!
//! Invariant: a part has some stored files and every incoming winner whose key is in them. So each file is rewritten
//! once, and the time taken grows with the rows and not with the number of parts.

use std::collections::BTreeMap;

use foldhash::HashMap;
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::{Column, Digest};
use tidegate_overflow::Buckets;
use tidegate_profile::fingerprint::key_hashes;

use super::{Fate, Incoming, Rule, Spot};
use crate::keys::{Quick, Sieve};
use crate::{Error, Holding, Piece, Result, Store, totals};

/// About what a key takes in a table of places.
const KEY_BYTES: usize = 64;

#[derive(Default)]
pub(super) struct Part {
    pub stored: Vec<Piece>,
    pub rows: Vec<Piece>,
}

/// Moves the winners whose keys are stored out of `incoming`, into parts of about `most` rows. The first part has the
/// files that no row contests.
pub(super) fn divide(
    store: &Store,
    (rule, key): (&Rule, &[Column]),
    incoming: &Incoming,
    stored: Vec<Piece>,
    most: usize,
) -> Result<Vec<Part>> {
    let (moves, counts) = homes(store, (rule, key), incoming, &stored)?;
    let (mut parts, mut part_of, mut rows) = (vec![Part::default()], Vec::new(), most);
    for (piece, count) in stored.into_iter().zip(counts) {
        rows += count;
        if count > 0 && rows > most {
            rows = count;
            parts.push(Part::default());
        }
        let part = if count == 0 { 0 } else { parts.len() - 1 };
        parts[part].stored.push(piece);
        part_of.push(part);
    }
    let take = |piece: usize| {
        let mut rows = BTreeMap::<usize, Vec<usize>>::new();
        for chunk in moves.read(piece) {
            for [row, home] in chunk?.as_chunks().0 {
                rows.entry(part_of[*home as usize]).or_default().push(*row as usize);
            }
        }
        incoming.decide(rows.values().flatten().map(|row| (Spot::new(piece, *row), Fate::Placed)))?;
        let (parts, rows): (Vec<usize>, Vec<_>) = rows.into_iter().unzip();
        Ok(parts.into_iter().zip(incoming.pick(piece, Holding::Table, rows)?).collect::<Vec<_>>())
    };
    let taken = (0..incoming.pieces.len()).into_par_iter().map(take).collect::<Result<Vec<_>>>()?;
    taken.into_iter().flatten().for_each(|(part, rows)| parts[part].rows.push(rows));
    Ok(parts)
}

/// For each incoming piece, its winners whose keys are stored, each with the stored piece that has it. And for each stored
/// piece, how many those are.
fn homes(
    store: &Store,
    (rule, key): (&Rule, &[Column]),
    incoming: &Incoming,
    stored: &[Piece],
) -> Result<(Buckets, Vec<usize>)> {
    let (holder, rows) = (&incoming.holder, totals(&incoming.pieces).0 as usize);
    let room = holder.memory().take(rows * Sieve::BYTES_PER_ROW * 4);
    let sieve = Mutex::new(Sieve::new(room.bytes() / Sieve::BYTES_PER_ROW));
    let ours = Buckets::for_work(holder, rows * KEY_BYTES);
    let theirs = Buckets::new(holder, ours.parts());
    let note = |lists: &mut [Vec<u64>], key: Digest, place: u64| {
        let [low, high] = key.words();
        lists[ours.part_of(low)].extend([low, high, place]);
    };
    incoming.pieces.par_iter().enumerate().try_for_each(|(place, piece)| {
        let (fates, mut first) = (incoming.fates(place)?, 0);
        for batch in piece.loose(&|name| rule.is_key(name))? {
            let keys = rule.keys(&batch);
            let (quick, exact) = (Quick::of(&keys), key_hashes(&keys));
            sieve.lock().add(&quick);
            ours.add(|lists| {
                quick.for_each(|row, _| {
                    if fates[first + row].has_won() {
                        note(lists, exact[row], Spot::new(place, first + row).0);
                    }
                });
            })?;
            first += batch.num_rows();
        }
        Ok::<_, Error>(())
    })?;
    let sieve = sieve.into_inner();
    store.scan_places(stored, key, |piece, _, batch| {
        let suspects = sieve.pass(batch.columns(), &Quick::of(batch.columns()))?;
        theirs.add(|lists| suspects.into_iter().for_each(|(_, key)| note(lists, key, piece as u64)))?;
        Ok::<_, Error>(())
    })?;
    let (moves, counts) = (Buckets::new(holder, incoming.pieces.len()), Mutex::new(vec![0; stored.len()]));
    (0..ours.parts()).into_par_iter().try_for_each(|part| {
        let mut spots = HashMap::<[u64; 2], Spot>::default();
        for chunk in ours.read(part) {
            spots.extend(chunk?.as_chunks().0.iter().map(|[low, high, spot]| ([*low, *high], Spot(*spot))));
        }
        for chunk in theirs.read(part) {
            let find = |[low, high, home]: &[u64; 3]| Some((spots.remove(&[*low, *high])?, *home));
            let found: Vec<(Spot, u64)> = chunk?.as_chunks().0.iter().filter_map(find).collect();
            moves.add(|lists| {
                found.iter().for_each(|(spot, home)| lists[spot.piece()].extend([spot.row() as u64, *home]))
            })?;
            let mut counts = counts.lock();
            found.iter().for_each(|(_, home)| counts[*home as usize] += 1);
        }
        Ok::<_, Error>(())
    })?;
    Ok((moves, counts.into_inner()))
}
