//! DataFusion's spill files, kept in files with no name. Its own would outlive a crash, with rows in them.

use std::io::{self, BufWriter, Write};
use std::pin::Pin;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::spill_file::{SpillFile, SpillWriter, TempFileFactory};
use futures::Stream;
use parking_lot::Mutex;
use tidegate_core::{Memory, Scratch, Stretch};

/// A process may open few files, so this many spills share one. Its disk is freed when the last of them is done.
const SHARING: usize = 16;
const BLOCK: usize = 128 << 10;

pub(super) struct Files {
    memory: Memory,
    /// With how many spills it has been given to.
    latest: Mutex<(Weak<Scratch>, usize)>,
}

#[derive(Clone)]
struct Spilled {
    scratch: Arc<Scratch>,
    blocks: Arc<Mutex<Vec<Stretch>>>,
}

struct Writer(BufWriter<Spilled>);

impl Files {
    pub fn new(memory: &Memory) -> Self {
        Self { memory: memory.clone(), latest: Mutex::default() }
    }
}

impl TempFileFactory for Files {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn SpillFile>> {
        let mut latest = self.latest.lock();
        let (scratch, given) = match latest.0.upgrade().filter(|_| latest.1 < SHARING) {
            Some(scratch) => (scratch, latest.1),
            None => (Arc::new(Scratch::new(&self.memory)?), 0),
        };
        *latest = (Arc::downgrade(&scratch), given + 1);
        Ok(Arc::new(Spilled { scratch, blocks: Arc::default() }))
    }
}

impl SpillFile for Spilled {
    fn size(&self) -> Option<u64> {
        Some(self.blocks.lock().iter().map(|block| block.length as u64).sum())
    }

    /// A repartition reads a file while it is still being written, so each block is looked up only when it is wanted.
    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let file = self.clone();
        let block = move |place: usize| {
            let block = *file.blocks.lock().get(place)?;
            Some(file.scratch.get(block).map(Bytes::from).map_err(Into::into))
        };
        Ok(Box::pin(futures::stream::iter((0..).map_while(block))))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(Writer(BufWriter::with_capacity(BLOCK, self.clone()))))
    }
}

impl Write for Spilled {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let block = self.scratch.add(&bytes[..bytes.len().min(2 * BLOCK)])?;
        self.blocks.lock().push(block);
        Ok(block.length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl SpillWriter for Writer {
    fn finish(&mut self) -> Result<()> {
        Ok(self.flush()?)
    }
}
