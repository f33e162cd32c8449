//! What can go wrong in the online store. No message quotes a value or an address.

use tidegate_core::Instant;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It is not there, was filled by another definition, or has gone back to an earlier state.
    #[error("the online store has to be filled again from the tables")]
    Lost,
    /// A page was replaced while it was being looked for. Readers try again.
    #[error("the online store is missing a page")]
    Moved,
    #[error("the online store is damaged; delete it, and it is filled again from the tables")]
    Damaged,
    #[error("the online store answers from the last run's `$as_of`, {as_of}, and {at} is before that")]
    Early { at: Instant, as_of: Instant },
    #[error("the online store reaches back to {horizon}, and the row's time is before that")]
    Forgotten { horizon: Instant },
    #[error("cannot use Redis: {0}")]
    Redis(#[from] redis::RedisError),
    #[error("cannot use the embedded online store: {0}")]
    Embedded(#[from] heed::Error),
    #[error("cannot use the embedded online store: {0}")]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Overflowing(#[from] tidegate_overflow::Error),
    #[error(transparent)]
    Kernel(#[from] tidegate_temporal::Error),
}
