//! Asks long work to stop, because of Ctrl-C or a `timeout`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::Duration;

/// Work calls [`Cancel::check`] between batches. Clones share one interrupt.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    interrupted: Arc<AtomicBool>,
    deadline: Option<(std::time::Instant, Duration)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cancelled {
    #[error("interrupted")]
    Interrupted,
    #[error("still running after its `timeout` of {0}")]
    TimedOut(Duration),
}

impl Cancel {
    pub fn interrupt(&self) {
        self.interrupted.store(true, Ordering::Relaxed);
    }

    /// The same interrupt, with a time limit that starts now.
    pub fn within(&self, limit: Option<Duration>) -> Self {
        let deadline = limit.and_then(|limit| Some((std::time::Instant::now().checked_add(limit.into())?, limit)));
        Self { interrupted: self.interrupted.clone(), deadline }
    }

    pub fn check(&self) -> Result<(), Cancelled> {
        match self.deadline {
            _ if self.interrupted.load(Ordering::Relaxed) => Err(Cancelled::Interrupted),
            Some((deadline, limit)) if std::time::Instant::now() >= deadline => Err(Cancelled::TimedOut(limit)),
            _ => Ok(()),
        }
    }

    /// Sleeps, but wakes early to stop.
    pub fn sleep(&self, length: Duration) -> Result<(), Cancelled> {
        let (started, length) = (std::time::Instant::now(), std::time::Duration::from(length));
        while let Some(left) = length.checked_sub(started.elapsed()) {
            self.check()?;
            std::thread::sleep(left.min(std::time::Duration::from_millis(20)));
        }
        self.check()
    }
}
