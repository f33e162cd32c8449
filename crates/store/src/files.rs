//! Says when another program can read a table straight from its Parquet files.

use std::path::PathBuf;

use tidegate_core::Column;

use crate::piece::Place;
use crate::{Address, Piece, Result, Store};

impl Store {
    /// Files on this machine whose rows, one file after another, are just those of the pieces. They have one schema,
    /// with `columns` in it. None if there are no such files.
    pub fn local_files(&self, pieces: &[Piece], columns: &[Column]) -> Result<Option<Vec<PathBuf>>> {
        let (mut files, mut schema) = (Vec::new(), None);
        for run in pieces.chunk_by(|one, other| one.path() == other.path()) {
            let Place::File { path, file, .. } = &run[0].place else { return Ok(None) };
            let offset = |piece: &Piece| if let Place::File { offset, .. } = piece.place { offset } else { 0 };
            let Address::Local(local) = self.address(path) else { return Ok(None) };
            if run.len() != file.segments.len() || !run.is_sorted_by_key(offset) {
                return Ok(None);
            }
            let found = self.columns_in(&run[..1])?;
            if *schema.get_or_insert_with(|| found.clone()) != found {
                return Ok(None);
            }
            files.push(local);
        }
        Ok(schema.is_some_and(|schema| columns.iter().all(|column| schema.contains(column))).then_some(files))
    }
}
