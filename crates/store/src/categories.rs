//! Encodes a Parquet column of a few short texts, such as a status or a country.
//!
//! Most tables have several. The library hashes each cell and compares it with the least and the greatest, which takes longer
//! than encoding a number does. Here a cell is one 128-bit word, and the bounds come from the dictionary.

use arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder};
use bytes::Bytes;
use parquet::basic::{Encoding, PageType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, PageEncodingStats};
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

/// A column as indices into a list of its values.
pub(crate) struct Categories<'a> {
    values: Vec<&'a [u8]>,
    /// Of the cells that are not missing.
    indices: Vec<u8>,
    present: BooleanBufferBuilder,
    text_bytes: usize,
}

impl<'a> Categories<'a> {
    /// None unless it is text with from 1 to 256 values, each under 16 bytes.
    pub fn of(arrays: &[&'a ArrayRef]) -> Option<Self> {
        let rows = arrays.iter().map(|array| array.len()).sum();
        let (mut values, mut indices, mut text_bytes) = (Vec::new(), Vec::with_capacity(rows), 0);
        let (mut known, mut present) = (foldhash::HashMap::<u128, u8>::default(), BooleanBufferBuilder::new(rows));
        for array in arrays {
            let array = array.as_string_opt::<i32>()?;
            let (offsets, data) = (array.value_offsets(), array.value_data());
            let mut add = |row: usize| {
                let (tail, length) = (&data[offsets[row] as usize..], (offsets[row + 1] - offsets[row]) as usize);
                let padded = || std::array::from_fn(|at| tail.get(at).copied().unwrap_or(0));
                let word = u128::from_le_bytes(tail.first_chunk().copied().unwrap_or_else(padded));
                let word = word & MASKS.get(length)? | (length as u128) << 120;
                let index = match known.get(&word) {
                    Some(index) => *index,
                    None => {
                        values.push(&tail[..length]);
                        *known.entry(word).or_insert(u8::try_from(values.len() - 1).ok()?)
                    }
                };
                indices.push(index);
                text_bytes += length;
                Some(())
            };
            match array.nulls() {
                Some(nulls) => {
                    nulls.valid_indices().try_for_each(&mut add).map(|()| present.append_buffer(nulls.inner()))
                }
                None => (0..array.len()).try_for_each(&mut add).map(|()| present.append_n(array.len(), true)),
            }?;
        }
        (!values.is_empty()).then_some(Self { values, indices, present, text_bytes })
    }

    /// A dictionary page and one data page, for a column that may have missing values and is within no other.
    pub fn encode(self, column: ColumnDescPtr) -> Result<(Bytes, ColumnCloseResult)> {
        let (rows, mut sink) = (self.present.len(), TrackedWrite::new(Vec::new()));
        let mut pages = SerializedPageWriter::new(&mut sink);
        let mut write = |page: Page| {
            let size = page.buffer().len();
            pages.write_page(CompressedPage::new(page, size))
        };
        let plain = self
            .values
            .iter()
            .flat_map(|value| (value.len() as u32).to_le_bytes().into_iter().chain(value.iter().copied()));
        let (buf, num_values) = (plain.collect(), self.values.len() as u32);
        write(Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false })?;
        let data = write(Page::DataPage {
            buf: self.data().into(),
            num_values: rows as u32,
            encoding: Encoding::RLE_DICTIONARY,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        let bytes = Bytes::from(sink.into_inner()?);
        let [least, greatest] =
            [self.values.iter().min(), self.values.iter().max()].map(|end| end.map(|end| end.to_vec().into()));
        let one = |page_type, encoding| PageEncodingStats { page_type, encoding, count: 1 };
        let metadata = ColumnChunkMetaData::builder(column)
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, Encoding::RLE_DICTIONARY])
            .set_page_encoding_stats(vec![
                one(PageType::DICTIONARY_PAGE, Encoding::PLAIN),
                one(PageType::DATA_PAGE, Encoding::RLE_DICTIONARY),
            ])
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(bytes.len() as i64)
            .set_dictionary_page_offset(Some(0))
            .set_data_page_offset(data.offset as i64)
            .set_unencoded_byte_array_data_bytes(Some(self.text_bytes as i64))
            .set_statistics(Statistics::byte_array(
                least,
                greatest,
                None,
                Some((rows - self.indices.len()) as u64),
                false,
            ))
            .build()?;
        let closed = crate::parquet::closed(metadata, rows as u64);
        Ok((bytes, closed))
    }

    /// Which cells are there, and then their indices. Each is one run: of one value, or of bit-packed groups of eight.
    fn data(&self) -> Vec<u8> {
        let (rows, mut levels) = (self.present.len(), Vec::new());
        if self.indices.len() == rows {
            push_varint(&mut levels, rows << 1);
            levels.push(1);
        } else {
            push_varint(&mut levels, rows.div_ceil(8) << 1 | 1);
            levels.extend(self.present.as_slice());
        }
        let width = self.values.len().next_power_of_two().ilog2().max(1) as usize;
        let mut page = [&(levels.len() as u32).to_le_bytes()[..], &levels, &[width as u8]].concat();
        if self.values.len() == 1 {
            push_varint(&mut page, self.indices.len() << 1);
            page.push(0);
            return page;
        }
        push_varint(&mut page, self.indices.len().div_ceil(8) << 1 | 1);
        page.reserve(self.indices.len() * width / 8 + 16);
        for group in self.indices.chunks(8) {
            let (end, packed) =
                (page.len() + width, group.iter().rfold(0, |packed, index| packed << width | u64::from(*index)));
            page.extend(packed.to_le_bytes());
            page.truncate(end);
        }
        page
    }
}

/// For each length, the bits of a word that a text has.
const MASKS: [u128; 16] = {
    let (mut masks, mut length) = ([0; 16], 0);
    while length < 16 {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

fn push_varint(bytes: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}
