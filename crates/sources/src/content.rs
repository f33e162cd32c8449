//! Hashes a file's bytes.
//!
//! Invariant: the hash is a sum over numbered blocks, so one thread that streams the file and many that share it
//! out agree.

use std::fs::File;
use std::io::{self, Read};

use rayon::prelude::*;
use tidegate_core::Digest;
use xxhash_rust::xxh3::{Xxh3, xxh3_128_with_seed};

const BLOCK: usize = 256 << 10;

pub fn of_file(file: &File) -> io::Result<Digest> {
    let size = file.metadata()?.len();
    let hash = |buffer: &mut Vec<u8>, block: u64| {
        let start = block * BLOCK as u64;
        buffer.resize((size - start).min(BLOCK as u64) as usize, 0);
        match tidegate_system::read_exact_at(file, buffer, start) {
            // The file has shrunk, which its stamp will tell.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(Digest(0)),
            read => read.map(|()| Digest(xxh3_128_with_seed(buffer, block))),
        }
    };
    (0..size.div_ceil(BLOCK as u64))
        .into_par_iter()
        .map_init(Vec::new, hash)
        .try_reduce(Digest::default, |a, b| Ok(a + b))
}

/// Hashes what is read through it.
pub struct Hashing {
    file: File,
    read: u64,
    block: Xxh3,
    sum: Digest,
}

impl Hashing {
    pub fn new(file: File) -> Self {
        Self { file, read: 0, block: Xxh3::with_seed(0), sum: Digest(0) }
    }

    /// Reads whatever the parser left.
    pub fn finish(mut self) -> io::Result<Digest> {
        io::copy(&mut self, &mut io::sink())?;
        Ok(if self.read.is_multiple_of(BLOCK as u64) { self.sum } else { self.sum + Digest(self.block.digest128()) })
    }
}

impl Read for Hashing {
    /// At most a block at a time, which is then still in the processor's cache.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = BLOCK - (self.read % BLOCK as u64) as usize;
        let wanted = left.min(buffer.len());
        let count = self.file.read(&mut buffer[..wanted])?;
        self.block.update(&buffer[..count]);
        self.read += count as u64;
        if count == left {
            self.sum = self.sum + Digest(self.block.digest128());
            self.block = Xxh3::with_seed(self.read / BLOCK as u64);
        }
        Ok(count)
    }
}
