//! Settles the keys that come more than once among incoming rows.
//!
//! A sieve rules out most keys. Each other row makes a bid, and bids are sorted into parts by key. Only the best bid for
//! each key of a part is in memory, so a key may come any number of times.

use arrow::array::{BooleanArray, RecordBatch, UInt32Array};
use arrow::buffer::ScalarBuffer;
use arrow::compute::take_record_batch;
use foldhash::HashMap;
use parking_lot::Mutex;
use rayon::prelude::*;
use tidegate_core::Digest;
use tidegate_overflow::Buckets;

use super::{Fate, Incoming, Rule, Spot};
use crate::keys::{Quick, Repeats};
use crate::piece::{each_loose, hashes};
use crate::{Error, Result, totals};

/// About what a bid takes in memory, with its entry in a table.
const BID_BYTES: usize = 200;

/// A row's words: how many there are, two for its key, two for its hash, its standing, and last where it is.
struct Bid(ScalarBuffer<u64>);

struct Best {
    bid: Bid,
    /// A different row stands as high.
    is_tied: bool,
}

impl Incoming {
    pub(super) fn settle<E: From<Error> + Send>(
        &mut self,
        rule: &Rule,
        deletes: impl Fn(&RecordBatch) -> Result<Option<BooleanArray>, E> + Sync,
    ) -> Result<(), E> {
        let room = self.holder.memory().take(totals(&self.pieces).0 as usize * Repeats::BYTES_PER_ROW);
        let repeats = Mutex::new(Repeats::new(room.bytes() / Repeats::BYTES_PER_ROW));
        each_loose(&self.pieces, &|name| rule.is_key(name), |_, _, batch| {
            let quick = Quick::of(&rule.keys(&batch));
            repeats.lock().add(&quick);
            Ok::<_, Error>(())
        })?;
        let repeats = repeats.into_inner();
        let bids = Buckets::for_work(&self.holder, 2 * repeats.count * BID_BYTES);
        each_loose(&self.pieces, &|_| true, |piece, first, batch| {
            if let Some(deletes) = deletes(&batch)? {
                let rows = deletes.iter().enumerate().filter(|(_, holds)| *holds == Some(true));
                self.decide(rows.map(|(row, _)| (Spot::new(piece, first + row), Fate::Deletes)))?;
            }
            if repeats.count > 0 {
                let keys = rule.keys(&batch);
                let suspects = repeats.twice.pass(&keys, &Quick::of(&keys))?;
                bid(rule, &batch, &suspects, |row| Spot::new(piece, first + row), &bids)?;
            }
            Ok::<_, E>(())
        })?;
        let ties = (0..bids.parts()).into_par_iter().map(|part| self.judge(&bids, part)).collect::<Result<Vec<_>>>()?;
        self.first_tie = ties.into_iter().flatten().min().map(|(_, spot)| spot);
        Ok(())
    }

    /// Gives the least key that is tied, if any is, and a row of it.
    fn judge(&self, bids: &Buckets, part: usize) -> Result<Option<(Digest, Spot)>> {
        let mut best = HashMap::<Digest, Best>::default();
        for chunk in bids.read(part) {
            for bid in Bid::all(chunk?) {
                let Some(best) = best.get_mut(&bid.key()) else {
                    best.insert(bid.key(), Best { bid, is_tied: false });
                    continue;
                };
                match bid.standing().cmp(best.bid.standing()) {
                    std::cmp::Ordering::Less => {}
                    std::cmp::Ordering::Greater => *best = Best { bid, is_tied: false },
                    std::cmp::Ordering::Equal => {
                        best.is_tied |= bid.hash() != best.bid.hash();
                        if bid.spot() > best.bid.spot() {
                            best.bid = bid;
                        }
                    }
                }
            }
        }
        for chunk in bids.read(part) {
            let (mut fates, mut ties) = (Vec::new(), Vec::new());
            for bid in Bid::all(chunk?) {
                let best = &best[&bid.key()];
                if bid.spot() != best.bid.spot() {
                    fates.push((bid.spot(), if bid.hash() == best.bid.hash() { Fate::Repeats } else { Fate::Loses }));
                }
                ties.extend((best.is_tied && bid.standing() == best.bid.standing()).then(|| bid.spot()));
            }
            self.decide(fates)?;
            self.tied.add(|lists| ties.iter().for_each(|spot| lists[spot.piece()].push(spot.row() as u64)))?;
        }
        Ok(best.iter().filter(|(_, best)| best.is_tied).map(|(key, best)| (*key, best.bid.spot())).min())
    }
}

/// Adds a bid for each of the `suspects`, which are rows of the batch with their keys.
fn bid(
    rule: &Rule,
    batch: &RecordBatch,
    suspects: &[(u32, Digest)],
    spot: impl Fn(usize) -> Spot,
    bids: &Buckets,
) -> Result<()> {
    let rows = take_record_batch(batch, &UInt32Array::from_iter_values(suspects.iter().map(|(row, _)| *row)))?;
    let (standings, hashes) = (rule.standings(&rows)?, hashes(&rows));
    bids.add(|lists| {
        for (place, ((row, key), hash)) in suspects.iter().zip(hashes).enumerate() {
            let (words, (order, arrival)) = (&mut lists[bids.part_of(key.0 as u64)], standings.of(place));
            words.push(7 + order.len().div_ceil(8) as u64);
            words.extend([key.words(), hash.words()].as_flattened());
            // No row's order is the start of another's, so the padding decides nothing.
            let word = |bytes: &[u8]| u64::from_be_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)));
            words.extend(order.chunks(8).map(word));
            words.extend([arrival.cast_unsigned() ^ 1 << 63, spot(*row as usize).0]);
        }
    })?;
    Ok(())
}

impl Bid {
    fn all(chunk: ScalarBuffer<u64>) -> impl Iterator<Item = Self> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let len = *chunk.get(end)? as usize;
            end += len;
            Some(Self(chunk.slice(end - len, len)))
        })
    }

    fn key(&self) -> Digest {
        Digest::of_words([self.0[1], self.0[2]])
    }

    fn hash(&self) -> &[u64] {
        &self.0[3..5]
    }

    fn standing(&self) -> &[u64] {
        &self.0[5..self.0.len() - 1]
    }

    fn spot(&self) -> Spot {
        Spot(self.0[self.0.len() - 1])
    }
}
