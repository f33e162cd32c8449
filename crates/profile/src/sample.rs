//! A sample of a batch: the distinct rows with the smallest hashes, and how often each came.
//!
//! Invariant: it depends only on which rows were added, not on their order or on how they were split and merged.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use foldhash::HashMap;
use tidegate_core::{Digest, Type};

/// Enough rows to tell a share of 2% from one of 4%.
const SIZE: usize = 2048;

pub(crate) struct Sample {
    /// Every row whose hash is at most `limit`. The limit falls only so far as leaves `SIZE` of them.
    picks: HashMap<u64, Pick>,
    limit: u64,
    /// The cells of `held` rows, of which some may have left `picks`.
    columns: Vec<Cells>,
    held: usize,
}

#[derive(Default)]
struct Pick {
    copies: u64,
    place: usize,
}

/// A finished sample, in the order of its hashes.
pub(crate) struct Rows {
    pub hashes: Vec<u64>,
    pub copies: Vec<u64>,
    pub columns: Vec<Cells>,
}

pub(crate) enum Cells {
    /// NaN is a missing value. Of a nested or binary value, all that is kept is that it was there.
    Numbers(Vec<f64>),
    Texts(Texts),
}

/// In one buffer, since a load may have a sample for each of thousands of files.
#[derive(Default)]
pub(crate) struct Texts {
    text: String,
    /// Where each cell starts and ends. A missing one is backwards.
    spans: Vec<[u32; 2]>,
}

impl Sample {
    pub fn new<'a>(kinds: impl Iterator<Item = &'a Type>) -> Self {
        let cells =
            |kind: &Type| if *kind == Type::Text { Cells::Texts(Texts::default()) } else { Cells::Numbers(vec![]) };
        Self { picks: HashMap::default(), limit: u64::MAX, columns: kinds.map(cells).collect(), held: 0 }
    }

    pub fn add(&mut self, arrays: &[ArrayRef], hashes: &[Digest]) {
        let rows = self.pick(hashes.iter().enumerate().map(|(row, hash)| (hash.0 as u64, 1, row)));
        for (cells, array) in self.columns.iter_mut().zip(arrays) {
            cells.read(array, &rows);
        }
        self.bound();
    }

    pub fn merge(&mut self, other: Self) {
        self.lower(other.limit);
        let places = self.pick(other.picks.iter().map(|(hash, pick)| (*hash, pick.copies, pick.place)));
        for (cells, more) in self.columns.iter_mut().zip(other.columns) {
            match (cells, more) {
                (Cells::Numbers(cells), Cells::Numbers(more)) => cells.extend(places.iter().map(|place| more[*place])),
                (Cells::Texts(cells), Cells::Texts(more)) => {
                    places.iter().for_each(|place| cells.push(more.get(*place)))
                }
                _ => unreachable!("only samples of the same columns are merged"),
            }
        }
        self.bound();
    }

    /// About what it takes in memory.
    pub fn bytes(&self) -> usize {
        let cells = |cells: &Cells| match cells {
            Cells::Numbers(cells) => 8 * cells.capacity(),
            Cells::Texts(cells) => 8 * cells.spans.capacity() + cells.text.capacity(),
        };
        32 * self.picks.capacity() + self.columns.iter().map(cells).sum::<usize>()
    }

    pub fn pack(&self) -> Vec<u64> {
        let mut words = vec![self.limit, self.held as u64, self.picks.len() as u64];
        words.extend(self.picks.iter().flat_map(|(hash, pick)| [*hash, pick.copies, pick.place as u64]));
        for cells in &self.columns {
            match cells {
                Cells::Numbers(cells) => words.extend(cells.iter().map(|cell| cell.to_bits())),
                Cells::Texts(Texts { text, spans }) => {
                    words.extend(spans.iter().map(|[start, end]| u64::from(*start) << 32 | u64::from(*end)));
                    words.push(text.len().div_ceil(8) as u64);
                    let word = |bytes: &[u8]| {
                        u64::from_le_bytes(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
                    };
                    words.extend(text.as_bytes().chunks(8).map(word));
                }
            }
        }
        words
    }

    /// Takes in what a sample of the same columns has packed.
    pub fn unpack(&mut self, mut words: &[u64]) {
        let mut next = |count: usize| words.split_off(..count).expect("a packed sample is whole");
        let (limit, held, picks) = (next(1)[0], next(1)[0] as usize, next(1)[0] as usize);
        let pick = |[hash, copies, place]: &[u64; 3]| (*hash, Pick { copies: *copies, place: *place as usize });
        let picks = next(3 * picks).as_chunks().0.iter().map(pick).collect();
        let cells = |like: &Cells| match like {
            Cells::Numbers(_) => Cells::Numbers(next(held).iter().map(|bits| f64::from_bits(*bits)).collect()),
            Cells::Texts(_) => {
                let spans = next(held).iter().map(|span| [(span >> 32) as u32, *span as u32]).collect();
                let length = next(1)[0] as usize;
                let bytes = next(length).iter().flat_map(|word| word.to_le_bytes()).collect();
                Cells::Texts(Texts { text: String::from_utf8(bytes).expect("it was packed from text"), spans })
            }
        };
        let columns = self.columns.iter().map(cells).collect();
        self.merge(Self { picks, limit, columns, held });
    }

    pub fn finish(self) -> Rows {
        let mut picks: Vec<(u64, Pick)> = self.picks.into_iter().collect();
        picks.sort_unstable_by_key(|(hash, _)| *hash);
        picks.truncate(SIZE);
        let places: Vec<usize> = picks.iter().map(|(_, pick)| pick.place).collect();
        let (hashes, copies) = picks.iter().map(|(hash, pick)| (*hash, pick.copies)).unzip();
        Rows { hashes, copies, columns: self.columns.into_iter().map(|cells| cells.only(&places)).collect() }
    }

    /// Counts rows, each given as hash, copies and position, and returns the positions whose cells must be appended.
    fn pick(&mut self, rows: impl Iterator<Item = (u64, u64, usize)>) -> Vec<usize> {
        let mut fresh = Vec::new();
        for (hash, copies, position) in rows {
            if hash > self.limit {
                continue;
            }
            let pick = self.picks.entry(hash).or_default();
            if pick.copies == 0 {
                fresh.push((hash, position));
            }
            pick.copies += copies;
            if self.picks.len() >= SIZE + SIZE / 2 {
                let mut hashes: Vec<u64> = self.picks.keys().copied().collect();
                self.lower(*hashes.select_nth_unstable(SIZE - 1).1);
            }
        }
        let stayed = fresh.into_iter().filter_map(|(hash, position)| {
            self.picks.get_mut(&hash)?.place = self.held;
            self.held += 1;
            Some(position)
        });
        stayed.collect()
    }

    fn lower(&mut self, limit: u64) {
        if limit < self.limit {
            self.limit = limit;
            self.picks.retain(|hash, _| *hash <= limit);
        }
    }

    /// Frees the cells of rows that have left the sample, once they are many.
    fn bound(&mut self) {
        if self.held > 3 * SIZE {
            let renumber = |(place, pick): (usize, &mut Pick)| std::mem::replace(&mut pick.place, place);
            let places: Vec<usize> = self.picks.values_mut().enumerate().map(renumber).collect();
            self.columns = self.columns.drain(..).map(|cells| cells.only(&places)).collect();
            self.held = places.len();
        }
    }
}

impl Cells {
    pub fn is_missing(&self, row: usize) -> bool {
        match self {
            Self::Numbers(cells) => cells[row].is_nan(),
            Self::Texts(cells) => cells.get(row).is_none(),
        }
    }

    fn read(&mut self, array: &dyn Array, rows: &[usize]) {
        match self {
            Self::Numbers(cells) => read_numbers(cells, array, rows),
            Self::Texts(cells) => {
                let texts = array.as_string::<i32>();
                cells.spans.reserve(rows.len());
                rows.iter()
                    .for_each(|row| cells.push(texts.is_valid(*row).then(|| abridge(texts.value(*row))).as_deref()));
            }
        }
    }

    fn only(self, places: &[usize]) -> Self {
        match self {
            Self::Numbers(cells) => Self::Numbers(places.iter().map(|place| cells[*place]).collect()),
            Self::Texts(cells) => {
                let mut kept =
                    Texts { text: String::with_capacity(cells.text.len()), spans: Vec::with_capacity(places.len()) };
                places.iter().for_each(|place| kept.push(cells.get(*place)));
                Self::Texts(kept)
            }
        }
    }
}

impl Texts {
    pub fn get(&self, row: usize) -> Option<&str> {
        let [start, end] = self.spans[row];
        self.text.get(start as usize..end as usize)
    }

    fn push(&mut self, cell: Option<&str>) {
        let start = self.text.len() as u32;
        self.text.push_str(cell.unwrap_or_default());
        self.spans.push(if cell.is_some() { [start, self.text.len() as u32] } else { [1, 0] });
    }
}

fn read_numbers(cells: &mut Vec<f64>, array: &dyn Array, rows: &[usize]) {
    let nulls = array.nulls();
    let mut read = |value: &dyn Fn(usize) -> f64| {
        let is_null = |row| nulls.is_some_and(|nulls| nulls.is_null(row));
        cells.extend(rows.iter().map(|row| if is_null(*row) { f64::NAN } else { value(*row) }));
    };
    match array.data_type() {
        DataType::Int64 => {
            let values = array.as_primitive::<Int64Type>();
            read(&|row| values.value(row) as f64);
        }
        DataType::Float64 => {
            // The bound keeps sums and differences finite, which JSON needs; adding zero turns -0 into 0.
            let values = array.as_primitive::<Float64Type>();
            read(&|row| values.value(row).clamp(-1e300, 1e300) + 0.0);
        }
        DataType::Decimal128(_, scale) => {
            let (values, unit) = (array.as_primitive::<Decimal128Type>(), 10f64.powi((*scale).into()));
            read(&|row| values.value(row) as f64 / unit);
        }
        DataType::Boolean => read(&|row| array.as_boolean().value(row).into()),
        DataType::Date32 => read(&|row| array.as_primitive::<Date32Type>().value(row).into()),
        DataType::Timestamp(..) => read(&|row| array.as_primitive::<TimestampMicrosecondType>().value(row) as f64),
        _ => read(&|_| 0.0),
    }
}

/// A long text is known by its two ends, which is where padding shows.
fn abridge(text: &str) -> Cow<'_, str> {
    if text.len() <= 128 {
        return text.into();
    }
    let (head, tail) = (text.floor_char_boundary(96), text.ceil_char_boundary(text.len() - 29));
    format!("{}…{}", &text[..head], &text[tail..]).into()
}
