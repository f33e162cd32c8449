//! The fingerprint of a table: a hash of its column names, types and rows, in any order.
//!
//! Invariant: this encoding is part of the store's format. `docs/store.md` specifies it and golden tests hold it.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use tidegate_core::{Column, Digest, Type};
use xxhash_rust::xxh3::{Xxh3Default, xxh3_128, xxh3_128_with_seed};

/// Two 64-bit lanes, to which each of a row's cells adds its hash. A null adds nothing, so a column that is
/// added later leaves the hashes of earlier rows as they were.
type Lanes = [u64; 2];

/// The fingerprint of a table with these columns, whose `rows` row hashes add up to `sum`.
pub fn fingerprint(columns: &[Column], rows: u64, sum: Digest) -> Digest {
    let keys: Digest = columns.iter().map(|column| Digest(key(&column.name, &column.kind))).sum();
    let mut hasher = Xxh3Default::new();
    hasher.update(&keys.0.to_le_bytes());
    hasher.update(&rows.to_le_bytes());
    hasher.update(&sum.0.to_le_bytes());
    Digest(hasher.digest128())
}

/// One hash for each row of a batch whose columns have a table's layouts.
pub fn row_hashes(batch: &RecordBatch) -> Vec<Digest> {
    let names = batch.schema_ref().fields().iter().map(|field| field.name().as_str());
    hashes(names.zip(batch.columns()), batch.num_rows())
}

/// One hash for each row of these columns, whatever they are called: equal keys of two tables hash alike.
pub fn key_hashes(columns: &[ArrayRef]) -> Vec<Digest> {
    let places: Vec<String> = (0..columns.len()).map(|place| place.to_string()).collect();
    hashes(places.iter().map(String::as_str).zip(columns), columns.first().map_or(0, |column| column.len()))
}

fn hashes<'a>(columns: impl Iterator<Item = (&'a str, &'a ArrayRef)>, rows: usize) -> Vec<Digest> {
    let mut lanes = vec![[0; 2]; rows];
    for (name, array) in columns {
        let kind = Type::of(array.data_type()).expect("a table's column has a table's type");
        add_cells(array, key(name, &kind), &mut lanes);
    }
    lanes.into_iter().map(|row| Digest(finish(row))).collect()
}

fn key(name: &str, kind: &Type) -> u128 {
    xxh3_128(format!("{name}\0{kind}").as_bytes())
}

fn add_cells(array: &dyn Array, key: u128, rows: &mut [Lanes]) {
    let [low, high] = lanes(key);
    let word = |word: u64| [mix(word ^ low), mix(word ^ high)];
    let bytes = |bytes: &[u8]| lanes(xxh3_128_with_seed(bytes, low));
    let nulls = array.nulls();
    match array.data_type() {
        DataType::Int64 => add(rows, nulls, array.as_primitive::<Int64Type>().values().iter().map(|v| word(*v as u64))),
        DataType::Timestamp(..) => {
            add(rows, nulls, array.as_primitive::<TimestampMicrosecondType>().values().iter().map(|v| word(*v as u64)));
        }
        DataType::Date32 => {
            add(rows, nulls, array.as_primitive::<Date32Type>().values().iter().map(|v| word(*v as u64)))
        }
        DataType::Boolean => add(rows, nulls, array.as_boolean().values().iter().map(|v| word(v.into()))),
        DataType::Float64 => {
            // Processors disagree on which NaN they make, and on which of two zeros a `min` keeps.
            let bits = |value: &f64| if value.is_nan() { 0x7ff8 << 48 } else { (value + 0.0).to_bits() };
            add(rows, nulls, array.as_primitive::<Float64Type>().values().iter().map(|v| word(bits(v))));
        }
        DataType::Decimal128(..) => {
            add(rows, nulls, array.as_primitive::<Decimal128Type>().values().iter().map(|v| bytes(&v.to_le_bytes())));
        }
        DataType::Utf8 => {
            let text = array.as_string::<i32>();
            add(rows, nulls, spans(text.value_offsets()).map(|span| bytes(&text.value_data()[span])));
        }
        DataType::Binary => {
            let binary = array.as_binary::<i32>();
            add(rows, nulls, spans(binary.value_offsets()).map(|span| bytes(&binary.value_data()[span])));
        }
        DataType::Struct(fields) => {
            let names = fields.iter().map(|field| field.name().as_str());
            let records = hashes(names.zip(array.as_struct().columns()), array.len());
            add(rows, nulls, records.iter().map(|record| bytes(&record.0.to_le_bytes())));
        }
        DataType::List(_) | DataType::Map(..) => {
            let (offsets, items): (_, &dyn Array) = match array.as_map_opt() {
                Some(map) => (map.value_offsets(), map.entries()),
                None => (array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values()),
            };
            // A slice of a list shares all the items of its parent.
            let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
            let mut cells = vec![[0; 2]; last - first];
            add_cells(&items.slice(first, last - first), key, &mut cells);
            let cells: Vec<[u8; 16]> = cells.into_iter().map(|cell| finish(cell).to_le_bytes()).collect();
            add(
                rows,
                nulls,
                spans(offsets).map(|span| bytes(cells[span.start - first..span.end - first].as_flattened())),
            );
        }
        other => unreachable!("{other} is not the layout of a table's type"),
    }
}

fn spans(offsets: &[i32]) -> impl Iterator<Item = std::ops::Range<usize>> {
    offsets.windows(2).map(|ends| ends[0] as usize..ends[1] as usize)
}

#[inline]
fn add(rows: &mut [Lanes], nulls: Option<&NullBuffer>, cells: impl Iterator<Item = Lanes>) {
    let add = |(row, cell): (&mut Lanes, Lanes)| *row = [row[0].wrapping_add(cell[0]), row[1].wrapping_add(cell[1])];
    match nulls {
        None => rows.iter_mut().zip(cells).for_each(add),
        Some(nulls) => {
            rows.iter_mut().zip(cells).zip(nulls).filter(|(_, valid)| *valid).for_each(|(pair, _)| add(pair))
        }
    }
}

fn lanes(wide: u128) -> Lanes {
    [wide as u64, (wide >> 64) as u64]
}

/// Without this step a sum of rows would be a sum of cells, and blind to which row each cell is in.
#[inline]
fn finish([a, b]: Lanes) -> u128 {
    let low = mix(a ^ mix(b));
    u128::from(mix(b.wrapping_add(low))) << 64 | u128::from(low)
}

/// SplitMix64's output function.
#[inline]
fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}
