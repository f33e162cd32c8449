//! A table as a list of pieces, each in memory, spilled or in a file.
//!
//! A candidate table is the published pieces, less some, plus some. So it can be gated whole before anything is
//! rewritten, and a gate reads new and old rows in one way.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_null_array};
use rayon::prelude::*;
use tidegate_core::{Column, Digest, Zone, columns_of, conform, schema_of};
use tidegate_overflow::{Held, Hold, Holder};
use tidegate_profile::fingerprint::row_hashes;

use crate::parquet::Opened;
use crate::{DataFile, Error, Holding, Ledger, Lot, ORIGIN, Result, Segment, Store};

#[derive(Clone, Debug)]
pub struct Piece {
    pub holds: Holding,
    pub segment: Segment,
    pub(crate) place: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Loose(Vec<Held>),
    File { path: Arc<str>, file: Arc<DataFile>, offset: u64 },
}

impl Piece {
    /// `sum` is that of the batches' row hashes, which the caller has at hand.
    pub fn new(holds: Holding, lot: Lot, position: u64, batches: Vec<RecordBatch>, sum: Digest) -> Self {
        let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        let place = Place::Loose(batches.into_iter().map(Held::from).collect());
        Self { holds, segment: Segment { lot, position, rows, sum }, place }
    }

    pub fn hashed(holds: Holding, lot: Lot, position: u64, batches: Vec<RecordBatch>) -> Self {
        let sum = batches.iter().flat_map(hashes).sum();
        Self::new(holds, lot, position, batches, sum)
    }

    /// Its batches, in memory or spilled, unless it is in a file of the store.
    pub fn held(&self) -> Option<&[Held]> {
        match &self.place {
            Place::Loose(batches) => Some(batches),
            _ => None,
        }
    }

    pub(crate) fn path(&self) -> Option<&str> {
        match &self.place {
            Place::File { path, .. } => Some(path),
            _ => None,
        }
    }

    /// The batches of a piece that is not in a file of the store, with at least the wanted columns.
    pub(crate) fn loose(&self, is_wanted: &dyn Fn(&str) -> bool) -> Result<Vec<RecordBatch>> {
        self.held().unwrap_or_default().iter().map(|batch| Ok(batch.at_least(is_wanted)?)).collect()
    }

    pub fn of_file(path: &str, file: &Arc<DataFile>) -> impl Iterator<Item = Self> {
        let (path, mut end) = (Arc::<str>::from(path), 0);
        file.segments.iter().map(move |segment| {
            let offset = end;
            end += segment.rows;
            Self {
                holds: file.holds,
                segment: *segment,
                place: Place::File { path: path.clone(), file: file.clone(), offset },
            }
        })
    }

    pub(crate) fn order(&self) -> (Holding, Lot, u64) {
        (self.holds, self.segment.lot, self.segment.position)
    }
}

impl Hold for Piece {
    type Held = Self;

    fn held_by(self, holder: &Holder) -> tidegate_overflow::Result<Self> {
        let Place::Loose(batches) = self.place else { return Ok(self) };
        let batches = batches.into_iter().map(|batch| holder.hold(batch)).collect::<Result<_, _>>()?;
        Ok(Self { place: Place::Loose(batches), ..self })
    }
}

impl Ledger {
    /// Its pieces of these holdings, in the order of their rows.
    pub fn pieces(&self, holdings: &[Holding]) -> Vec<Piece> {
        let files = self.files.iter().filter(|(_, file)| holdings.contains(&file.holds));
        let mut pieces: Vec<Piece> = files.flat_map(|(path, file)| Piece::of_file(path, file)).collect();
        pieces.sort_by_key(Piece::order);
        pieces
    }
}

/// Their rows, and the sum of those rows' hashes.
pub fn totals<'a>(pieces: impl IntoIterator<Item = &'a Piece>) -> (u64, Digest) {
    pieces.into_iter().fold((0, Digest(0)), |(rows, sum), piece| (rows + piece.segment.rows, sum + piece.segment.sum))
}

/// As [`Store::scan_places`], of the pieces that are not in its files. A batch has at least the wanted columns.
pub(crate) fn each_loose<T: Send, E: From<Error> + Send>(
    pieces: &[Piece],
    is_wanted: &(dyn Fn(&str) -> bool + Sync),
    visit: impl Fn(usize, usize, RecordBatch) -> Result<T, E> + Sync,
) -> Result<Vec<Vec<T>>, E> {
    let each = |(index, piece): (usize, &Piece)| {
        let batches = piece.held().unwrap_or_default();
        let firsts =
            Vec::from_iter(batches.iter().scan(0, |end, batch| Some(std::mem::replace(end, *end + batch.rows()))));
        let read =
            |(batch, first): (&Held, usize)| visit(index, first, batch.at_least(is_wanted).map_err(Error::from)?);
        batches.par_iter().zip(firsts).map(read).collect()
    };
    pieces.par_iter().enumerate().map(each).collect()
}

/// Row hashes, which leave out where a row came from.
pub(crate) fn hashes(batch: &RecordBatch) -> Vec<Digest> {
    let mut batch = batch.clone();
    if let Ok(origin) = batch.schema_ref().index_of(ORIGIN) {
        batch.remove_column(origin);
    }
    row_hashes(&batch)
}

/// The batch as these columns, by name. One that it lacks is null, and one of another type is converted.
pub fn select(batch: &RecordBatch, columns: &[Column]) -> Result<RecordBatch> {
    let array = |(place, column): (usize, &Column)| {
        let in_place = batch.schema_ref().fields().get(place).is_some_and(|field| *field.name() == column.name);
        match if in_place { Some(batch.column(place)) } else { batch.column_by_name(&column.name) } {
            Some(array) => conform(array, &column.kind, Zone::UTC)
                .map_err(|_| Error::Misfit { column: column.name.clone(), kind: column.kind.clone() }),
            None => Ok(new_null_array(&column.kind.arrow(), batch.num_rows())),
        }
    };
    let arrays = columns.iter().enumerate().map(array).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema_of(columns), arrays, &options)?)
}

impl Store {
    /// Reads `columns` of the pieces in parallel, a row group at a time, and gives what `visit` makes of each batch,
    /// piece by piece and in order.
    pub fn scan<T: Send, E: From<Error> + Send>(
        &self,
        pieces: &[Piece],
        columns: &[Column],
        visit: impl Fn(&Piece, RecordBatch) -> Result<T, E> + Sync,
    ) -> Result<Vec<Vec<T>>, E> {
        self.scan_places(pieces, columns, |piece, _, batch| visit(&pieces[piece], batch))
    }

    /// As [`Store::scan`], but `visit` is given the index of the batch's piece, and of its first row in that piece.
    pub fn scan_places<T: Send, E: From<Error> + Send>(
        &self,
        pieces: &[Piece],
        columns: &[Column],
        visit: impl Fn(usize, usize, RecordBatch) -> Result<T, E> + Sync,
    ) -> Result<Vec<Vec<T>>, E> {
        // For each file: its size, and the first row and the index of each piece that is wanted of it.
        let mut files = BTreeMap::<&str, _>::new();
        for (index, piece) in pieces.iter().enumerate() {
            if let Place::File { path, file, offset } = &piece.place {
                files.entry(path).or_insert((file.size, Vec::<(u64, usize)>::new())).1.push((*offset, index));
            }
        }
        let from_files = files.into_par_iter().map(|(path, (size, mut wanted))| {
            let file = Opened::new(&self.storage, path, size)?;
            wanted.sort_unstable();
            let read_group = |(group, rows): (usize, std::ops::Range<u64>)| -> Result<Vec<(usize, T)>, E> {
                let end = |(offset, index): &(u64, usize)| offset + pieces[*index].segment.rows;
                let wanted = &wanted[wanted.partition_point(|piece| end(piece) <= rows.start)..];
                let wanted = &wanted[..wanted.partition_point(|(offset, _)| *offset < rows.end)];
                let (mut seen, mut start) = (Vec::new(), rows.start);
                for batch in if wanted.is_empty() { vec![] } else { file.read(group, columns, None)? } {
                    for piece in wanted {
                        let (from, to) = (piece.0.max(start), end(piece).min(start + batch.num_rows() as u64));
                        if from < to {
                            let rows = batch.slice((from - start) as usize, (to - from) as usize);
                            seen.push((piece.1, visit(piece.1, (from - piece.0) as usize, rows)?));
                        }
                    }
                    start += batch.num_rows() as u64;
                }
                Ok(seen)
            };
            file.groups().into_par_iter().enumerate().map(read_group).collect::<Result<Vec<_>, E>>()
        });
        let from_files = from_files.collect::<Result<Vec<_>, E>>()?;
        let names: foldhash::HashSet<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let mut found = each_loose(pieces, &|name| names.contains(name), |index, first, batch| {
            visit(index, first, select(&batch, columns)?)
        })?;
        from_files.into_iter().flatten().flatten().for_each(|(index, made)| found[index].push(made));
        Ok(found)
    }

    /// `columns` of some rows of a file, which are given in rising order.
    pub fn pick(&self, path: &str, file: &DataFile, columns: &[Column], rows: &[u32]) -> Result<Vec<RecordBatch>> {
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let (file, mut batches) = (Opened::new(&self.storage, path, file.size)?, Vec::new());
        for (group, span) in file.groups().into_iter().enumerate() {
            let before = |end: u64| rows.partition_point(|row| u64::from(*row) < end);
            let within =
                Vec::from_iter(rows[before(span.start)..before(span.end)].iter().map(|row| row - span.start as u32));
            if !within.is_empty() {
                batches.extend(file.read(group, columns, Some(&within))?);
            }
        }
        Ok(batches)
    }

    /// Every column that any of the pieces has. Older files may lack the newer ones.
    pub fn columns_in(&self, pieces: &[Piece]) -> Result<Vec<Column>> {
        let (mut columns, mut opened, mut last) = (Vec::<Column>::new(), BTreeSet::new(), None);
        for piece in pieces {
            let fields = match &piece.place {
                Place::Loose(batches) => {
                    batches.first().map(|batch| batch.schema().fields().clone()).unwrap_or_default()
                }
                Place::File { path, file, .. } if opened.insert(path) => {
                    Opened::new(&self.storage, path, file.size)?.schema().fields().clone()
                }
                Place::File { .. } => continue,
            };
            if last.as_ref() != Some(&fields) {
                let found = columns_of(&fields).map_err(Error::damaged(piece.path().unwrap_or("a table")))?;
                let new: Vec<_> =
                    found.into_iter().filter(|new| columns.iter().all(|known| known.name != new.name)).collect();
                columns.extend(new);
                last = Some(fields);
            }
        }
        Ok(columns)
    }

    /// What `keep` leaves of the pieces, to which it is shown each batch in order, with all that their files hold.
    pub fn sift<E: From<Error> + Send>(
        &self,
        pieces: &[Piece],
        mut keep: impl FnMut(RecordBatch) -> Result<RecordBatch, E>,
    ) -> Result<Vec<Piece>, E> {
        let mut sifted = Vec::new();
        for (piece, batches) in
            pieces.iter().zip(self.scan(pieces, &self.columns_in(pieces)?, |_, batch| Ok::<_, E>(batch))?)
        {
            let batches = batches.into_iter().map(&mut keep).collect::<Result<_, E>>()?;
            sifted.push(Piece::hashed(piece.holds, piece.segment.lot, piece.segment.position, batches));
        }
        sifted.retain(|piece| piece.segment.rows > 0);
        Ok(sifted)
    }

    /// `columns` of the pieces, in order.
    pub fn read(&self, pieces: &[Piece], columns: &[Column]) -> Result<Vec<RecordBatch>> {
        Ok(self.scan(pieces, columns, |_, batch| Ok::<_, Error>(batch))?.into_iter().flatten().collect())
    }
}
