//! What a group's store says of itself. It is read with every lookup and replaced by every write.

use tidegate_core::{Digest, Instant};

/// Of all that the store holds. Any other number makes it lost.
const FORMAT: u8 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Header {
    /// All that a reader must agree on.
    pub shape: Digest,
    /// The settings that decide which events a table gives, and the columns that it has.
    pub definition: Digest,
    pub columns: Digest,
    /// The state of the tables that it reflects, and how many pushed rows it has seen.
    pub tables: Digest,
    pub pushed: u64,
    /// The last run's, and the earliest instant that it can answer for, which is no later.
    pub as_of: Instant,
    pub horizon: Instant,
    /// An update has begun and not ended. Each entity is whole, but only that update can finish the rest.
    pub is_partial: bool,
    /// Rises with every write, so that a store that was restored from a backup is noticed.
    pub serial: u64,
}

impl Header {
    pub(crate) fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![FORMAT, u8::from(self.is_partial)];
        let digests = [self.shape, self.definition, self.columns, self.tables];
        bytes.extend(digests.iter().flat_map(|digest| digest.0.to_le_bytes()));
        let words = [self.pushed, self.as_of.0.cast_unsigned(), self.horizon.0.cast_unsigned(), self.serial];
        bytes.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        bytes
    }

    pub(crate) fn read(bytes: &[u8]) -> Option<Self> {
        let [FORMAT, is_partial, rest @ ..] = bytes else { return None };
        let (digests, words) = rest.split_at_checked(64)?;
        let ([shape, definition, columns, tables], [pushed, as_of, horizon, serial]) =
            (digests.as_chunks().0, words.as_chunks().0)
        else {
            return None;
        };
        let digest = |bytes: &[u8; 16]| Digest(u128::from_le_bytes(*bytes));
        Some(Self {
            shape: digest(shape),
            definition: digest(definition),
            columns: digest(columns),
            tables: digest(tables),
            pushed: u64::from_le_bytes(*pushed),
            as_of: Instant(i64::from_le_bytes(*as_of)),
            horizon: Instant(i64::from_le_bytes(*horizon)),
            is_partial: *is_partial != 0,
            serial: u64::from_le_bytes(*serial),
        })
    }

    /// The same, for the write after the one with this serial. The clock keeps it rising when a store is lost.
    pub(crate) fn after(self, serial: u64) -> Self {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        Self { serial: now.max(serial.saturating_add(1)), ..self }
    }
}
