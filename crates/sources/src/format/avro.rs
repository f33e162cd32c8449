//! Reads Avro: one thread finds the blocks, and any thread has the library decode them.
//!
//! Invariant: a block holds exactly the rows that it claims. Left to itself, the library takes half a block for the
//! end of the file, and never returns from a block with bytes to spare.

use std::io::{self, BufRead, BufReader, Read};

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow_avro::reader::ReaderBuilder;

use super::decode;
use crate::fault::Stop;
use crate::pass::Task;
use crate::rows::{BATCH_ROWS, Rows};

/// The greatest count that a block can claim, as Avro writes it.
const ENDLESS: [u8; 10] = [0xfe, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01];
/// No header is near this long.
const HEADER: u64 = 4 << 20;

struct Block {
    rows: usize,
    /// Its length, data and marker.
    bytes: Vec<u8>,
}

pub fn read(bytes: &mut dyn Read, task: &Task) -> Result<(), Stop> {
    let mut start = Vec::new();
    bytes.take(HEADER).read_to_end(&mut start)?;
    let mut rest = start.as_slice();
    let reader = decode(|| ReaderBuilder::new().build(&mut rest))?;
    let (empty, marker) = (RecordBatch::new_empty(reader.schema()), reader.avro_header().sync());
    task.run(0, |rows| rows.typed(&empty, 0));
    let (header, mut bytes) = (&start[..start.len() - rest.len()], BufReader::new(rest.chain(bytes)));
    rayon::in_place_scope(|scope| {
        let mut position = 0;
        while !task.reader.is_sample() && !bytes.fill_buf()?.is_empty() {
            let (mut blocks, mut size, above) = (Vec::new(), 0, position);
            while size < task.reader.stretch / 2 && !bytes.fill_buf()?.is_empty() {
                let block = block(&mut bytes, &marker, task)?;
                size += block.bytes.len();
                position += block.rows as u64;
                blocks.push(block);
            }
            // One huge block at a time is all that there is room for.
            match size > task.reader.part_bytes {
                true => task.run(above, |rows| parse(header, blocks, above, rows)),
                false => task.share(scope, above, move |rows| parse(header, blocks, above, rows))?,
            }
            task.reader.go_on()?;
        }
        Ok(())
    })
}

fn broken() -> io::Error {
    io::Error::other("a block of it is incomplete or does not hold the rows that it claims")
}

fn block(source: &mut impl BufRead, marker: &[u8], task: &Task) -> Result<Block, Stop> {
    let (rows, mut bytes) = (count(source, &mut Vec::new())?, Vec::new());
    let len = count(source, &mut bytes)? + marker.len();
    // The library copies a block and decodes all of it. A length that the file does not bear out is damage.
    if let Err(refusal) = task.reader.admit("a block of it", 4 * len as u64, "write it in smaller blocks") {
        let is_there = io::copy(&mut source.take(len as u64), &mut io::sink())? == len as u64;
        return Err(if is_there { refusal } else { broken().into() });
    }
    let whole = source.take(len as u64).read_to_end(&mut bytes)? == len && bytes.ends_with(marker);
    if whole { Ok(Block { rows, bytes }) } else { Err(broken().into()) }
}

/// A number that is not negative, seven bits to a byte. Its bytes are added to `seen`.
fn count(source: &mut impl BufRead, seen: &mut Vec<u8>) -> io::Result<usize> {
    let mut zigzag = 0usize;
    for (byte, shift) in source.bytes().take(5).zip((0..).step_by(7)) {
        let byte = byte?;
        seen.push(byte);
        zigzag |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return zigzag.is_multiple_of(2).then_some(zigzag / 2).ok_or_else(broken);
        }
    }
    Err(broken())
}

fn parse(header: &[u8], blocks: Vec<Block>, above: u64, rows: &mut Rows) -> Result<(), Stop> {
    let (mut held, mut count, last) = (Vec::new(), 0, blocks.len() - 1);
    for (index, block) in blocks.into_iter().enumerate() {
        // With no end to its count, the block is read a batch at a time: bytes beyond the first fail or give a second.
        let builder = ReaderBuilder::new().with_batch_size(block.rows.max(1));
        let mut reader = decode(|| builder.build(header.chain(&ENDLESS[..]).chain(&block.bytes[..])))?;
        let batch = decode(|| reader.next().transpose())?;
        if batch.as_ref().map_or(0, RecordBatch::num_rows) != block.rows
            || decode(|| reader.next().transpose())?.is_some()
        {
            return Err(broken().into());
        }
        held.extend(batch);
        count += block.rows;
        if count >= BATCH_ROWS / 2 || index == last {
            let all = concat_batches(&reader.schema(), &std::mem::take(&mut held)).map_err(Stop::of)?;
            for start in (0..std::mem::take(&mut count)).step_by(BATCH_ROWS) {
                rows.typed(&all.slice(start, BATCH_ROWS.min(all.num_rows() - start)), above)?;
            }
        }
    }
    Ok(())
}
