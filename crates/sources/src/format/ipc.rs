//! Reads Arrow files and streams.
//!
//! The library sets aside as much memory as a length in the file asks for, and a failure to get it ends the process.
//! So a file's lengths are checked first, and a stream is decoded as its bytes arrive.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::error::ArrowError;
use arrow::ipc::reader::{FileReader, StreamDecoder, read_footer_length};
use arrow::ipc::{root_as_footer, root_as_message};

use super::decode;
use super::typed::{STRETCH_ROWS, library, share};
use crate::fault::Stop;
use crate::limits;
use crate::pass::Task;

pub fn read(path: &Path, task: &Task) -> Result<(), Stop> {
    let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
    let admit = |bytes| task.reader.admit("a batch of it", bytes, "write it in smaller batches");
    if file.fill_buf()?.starts_with(b"ARROW1") {
        admit(decode(|| largest_batch(file.get_ref()))?)?;
        return library(decode(|| FileReader::try_new(file, None))?, STRETCH_ROWS, task);
    }
    let (mut decoder, mut buffer) = (StreamDecoder::new(), Buffer::default());
    let mut next = || {
        let mut bytes = 0;
        loop {
            if buffer.is_empty() {
                buffer = Buffer::from(file.fill_buf()?);
                file.consume(buffer.len());
                bytes += buffer.len() as u64;
                admit(bytes)?;
            }
            if buffer.is_empty() {
                decode(|| decoder.finish())?;
                let schema =
                    decode(|| decoder.schema().ok_or_else(|| ArrowError::IpcError("it has no schema".into())))?;
                return Ok::<_, Stop>((RecordBatch::new_empty(schema), true));
            } else if let Some(batch) = decode(|| decoder.decode(&mut buffer))? {
                return Ok((batch, task.reader.is_sample()));
            }
        }
    };
    let mut ended = false;
    let batches = std::iter::from_fn(|| {
        (!ended).then(|| {
            let (batch, last) = next()?;
            ended = last;
            Ok(batch)
        })
    });
    share(batches, STRETCH_ROWS, task)
}

/// Its bytes, packed and unpacked together, once all the lengths are found to be possible.
fn largest_batch(file: &File) -> Result<u64, ArrowError> {
    let (size, broken) = (file.metadata()?.len(), || ArrowError::IpcError("a length in it is impossible".into()));
    let read = |start: i64, len: i64| {
        let (Ok(start), Ok(len)) = (u64::try_from(start), u64::try_from(len)) else { return Err(broken()) };
        let mut bytes = vec![0; if start + len <= size { len as usize } else { return Err(broken()) }];
        tidegate_system::read_exact_at(file, &mut bytes, start)?;
        Ok(bytes)
    };
    let end = size as i64 - 10;
    let len = read_footer_length(read(end, 10)?.try_into().map_err(|_| broken())?)? as i64;
    let footer = read(end - len, len)?;
    let footer = root_as_footer(&footer).map_err(|_| broken())?;
    let mut largest = 0;
    for block in [footer.dictionaries(), footer.recordBatches()].into_iter().flatten().flatten() {
        let head = read(block.offset(), block.metaDataLength().into())?;
        let message =
            head.strip_prefix(&[0xff; 4]).unwrap_or(&head).get(4..).and_then(|rest| root_as_message(rest).ok());
        let message = message.filter(|_| block.bodyLength().cast_unsigned() <= size).ok_or_else(broken)?;
        let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
        let packed = batch.filter(|batch| batch.compression().is_some()).and_then(|batch| batch.buffers());
        let mut bytes = block.bodyLength().cast_unsigned();
        // A compressed buffer starts with the length that it unpacks to.
        for buffer in packed.into_iter().flatten().filter(|buffer| buffer.length() >= 8) {
            let stated = read(buffer.offset().saturating_add(block.offset() + head.len() as i64), 8)?;
            let stated = i64::from_le_bytes(stated.try_into().map_err(|_| broken())?).unsigned_abs();
            if stated > limits::expansion(size) {
                return Err(ArrowError::IpcError(limits::EXPANDS.into()));
            }
            bytes = bytes.saturating_add(stated);
        }
        largest = bytes.max(largest);
    }
    Ok(largest)
}
