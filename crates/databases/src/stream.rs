//! Runs a reader on a thread of its own, a little ahead of whoever takes its batches.
//!
//! Invariant: the batches end without an error only if the reader said that it had finished, and no wait for the
//! reader outlives a cancellation.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::Duration;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema};
use tidegate_core::{Cancel, Cancelled};

use crate::{Batches, Error};

pub const BATCH_ROWS: usize = 16_384;
const BATCH_BYTES: usize = 16 << 20;

/// How often a wait looks for a reason to stop.
pub const PULSE: Duration = Duration::from_millis(20);

/// `Ok(None)` is the end.
type Message = Result<Option<RecordBatch>, Error>;

/// Where a reader puts its batches.
pub struct Sink {
    sender: SyncSender<Message>,
    abandoned: Cancel,
}

/// How full the batch in hand is.
#[derive(Default)]
pub struct Fill {
    rows: usize,
    bytes: usize,
}

struct Stream {
    /// `None` after the end or an error.
    receiver: Option<Receiver<Message>>,
    cancel: Cancel,
    abandoned: Cancel,
}

/// Waits for the first batch, so that a source which cannot be opened is an error here.
pub fn spawn(
    cancel: &Cancel,
    read: impl FnOnce(&Sink) -> Result<(), Error> + Send + 'static,
) -> Result<Batches, Error> {
    cancel.check()?;
    let (sender, receiver) = sync_channel(2);
    let sink = Sink { sender, abandoned: Cancel::default() };
    let mut stream = Stream { receiver: Some(receiver), cancel: cancel.clone(), abandoned: sink.abandoned.clone() };
    let reader = move || sink.sender.send(read(&sink).map(|()| None)).is_ok();
    std::thread::Builder::new()
        .spawn(reader)
        .map_err(|error| Error::Failed(format!("cannot start to read: {error}")))?;
    let first = stream.next().transpose()?;
    Ok(Box::new(first.map(Ok).into_iter().chain(stream).map(|batch| batch.map_err(Into::into))))
}

impl Sink {
    pub fn send(&self, batch: RecordBatch) -> Result<(), Error> {
        self.sender.send(Ok(Some(batch))).map_err(|_| Cancelled::Interrupted.into())
    }

    pub fn send_columns(&self, names: &[String], columns: Vec<ArrayRef>) -> Result<(), Error> {
        let fields =
            names.iter().zip(&columns).map(|(name, column)| Field::new(name, column.data_type().clone(), true));
        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns);
        self.send(batch.map_err(|error| Error::Failed(error.to_string()))?)
    }

    /// Nobody wants more batches, so the reader should stop what it has asked the database to do.
    pub fn is_abandoned(&self) -> bool {
        self.abandoned.check().is_err()
    }
}

impl Fill {
    /// Counts a row, and starts again if that fills the batch.
    pub fn is_filled_by(&mut self, row_bytes: usize) -> bool {
        self.rows += 1;
        self.bytes += row_bytes;
        let is_full = self.rows >= BATCH_ROWS || self.bytes >= BATCH_BYTES;
        if is_full {
            *self = Self::default();
        }
        is_full
    }
}

impl Iterator for Stream {
    type Item = Result<RecordBatch, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let receiver = self.receiver.as_ref()?;
        let message = loop {
            if let Err(cancelled) = self.cancel.check() {
                break Err(cancelled.into());
            }
            match receiver.recv_timeout(PULSE) {
                Ok(message) => break message,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break Err(Error::Failed("the reader crashed".into())),
            }
        };
        if !matches!(message, Ok(Some(_))) {
            self.receiver = None;
            self.abandoned.interrupt();
        }
        message.transpose()
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.abandoned.interrupt();
    }
}
