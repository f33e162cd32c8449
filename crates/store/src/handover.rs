//! Lets other processes stage an asset's files, which this one then gates and publishes.
//!
//! Invariant: a staged file has one owner at a time, who deletes it unless it is published. One whose owner has died is
//! named by no entry, and so is left for `gc`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::piece::Place;
use crate::stage::{FILE_ROWS, MERGE_AT};
use crate::{Address, DataFile, Piece, Result, Stage, Store};

/// Pieces of stored files, for another process: each file, and the first rows of those of its pieces that are meant.
#[derive(Default, Serialize, Deserialize)]
pub struct Bundle(Vec<(String, Arc<DataFile>, Vec<u64>)>);

impl Bundle {
    /// The pieces in order, in bundles of up to `most` rows or one piece. None if any of them is not in a file.
    pub fn deal(pieces: &[Piece], most: u64) -> Option<Vec<Self>> {
        let (mut full, mut last, mut rows) = (Vec::new(), Self::default(), 0);
        for piece in pieces {
            let Place::File { path, file, offset } = &piece.place else { return None };
            if rows > 0 && rows + piece.segment.rows > most {
                full.push(std::mem::take(&mut last));
                rows = 0;
            }
            rows += piece.segment.rows;
            match last.0.last_mut().filter(|(known, ..)| **known == **path) {
                Some((.., offsets)) => offsets.push(*offset),
                None => last.0.push((path.to_string(), file.clone(), vec![*offset])),
            }
        }
        full.push(last);
        Some(full)
    }

    /// Takes out the pieces of small files, if [`Stage::seal`] might merge them, in bundles that each make one file.
    pub fn take_small(pieces: &mut Vec<Piece>) -> Vec<Self> {
        let is_small = |piece: &Piece| matches!(&piece.place, Place::File { file, .. } if file.rows() < FILE_ROWS / 2);
        if pieces.iter().filter(|piece| is_small(piece)).filter_map(Piece::path).collect::<foldhash::HashSet<_>>().len()
            < MERGE_AT
        {
            return Vec::new();
        }
        let mut small: Vec<Piece> = pieces.extract_if(.., |piece| is_small(piece)).collect();
        small.sort_by_key(Piece::order);
        small
            .chunk_by(|one, other| one.holds == other.holds)
            .flat_map(|alike| Self::deal(alike, FILE_ROWS))
            .flatten()
            .collect()
    }

    pub fn pieces(&self) -> Vec<Piece> {
        let is_among = |piece: &Piece, offsets: &[u64]| matches!(&piece.place, Place::File { offset, .. } if offsets.contains(offset));
        let each = self
            .0
            .iter()
            .flat_map(|(path, file, offsets)| Piece::of_file(path, file).filter(move |piece| is_among(piece, offsets)));
        each.collect()
    }

    /// Puts its rows after this many others.
    pub fn shift(&mut self, rows: u64) {
        let segments = self.0.iter_mut().flat_map(|(_, file, _)| &mut Arc::make_mut(file).segments);
        segments.for_each(|segment| segment.position += rows);
    }
}

impl Store {
    /// Of the whole store, with all its instances.
    pub fn root_address(&self) -> Address {
        self.root.address("")
    }
}

impl Stage<'_> {
    /// Leaves a file that lasts as long as the stage. A process that finds it sees this very store, and not a copy.
    pub fn mark(&self) -> Result<String> {
        let path = format!("side/{}/mark-{}", self.asset, uuid::Uuid::new_v4().simple());
        self.put(&path, b"\n")?;
        Ok(path)
    }

    /// Writes whichever of the pieces are not yet in files, and gives up their files.
    pub fn hand_over(&self, pieces: Vec<Piece>) -> Result<Bundle> {
        let (mut filed, loose): (Vec<Piece>, _) = pieces.into_iter().partition(|piece| piece.path().is_some());
        filed.extend(self.write(loose)?);
        self.flush()?;
        let mut written = self.written.lock();
        for path in filed.iter().filter_map(Piece::path) {
            written.remove(path);
        }
        Ok(Bundle::deal(&filed, u64::MAX).into_iter().flatten().next().unwrap_or_default())
    }

    /// Takes on files that another stage has handed over.
    pub fn adopt(&self, bundle: &Bundle) -> Vec<Piece> {
        self.written.lock().extend(bundle.0.iter().map(|(path, ..)| path.clone()));
        bundle.pieces()
    }
}
