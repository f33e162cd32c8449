//! What one client may cost. `docs/serving.md` states these.

use std::time::Duration;

pub const BODY_BYTES: usize = 8 << 20;

pub const HEADER_BYTES: usize = 64 << 10;

pub const CONNECTIONS: usize = 1024;

/// For a new connection to send its first headers, and for any request's body to follow its headers.
pub const ARRIVAL: Duration = Duration::from_secs(10);

/// For a handler to answer.
pub const ANSWER: Duration = Duration::from_secs(30);

/// For a client to take its reply and send the next headers. A load balancer commonly lets go after 60 s, and the
/// side that sends requests should be the one to close.
pub const IDLE: Duration = Duration::from_secs(75);

/// For a refused client to finish sending. Closing on it sooner would lose it the reply.
pub(crate) const LINGER: Duration = Duration::from_secs(2);

/// For requests under way to finish once the server is asked to stop.
pub const DRAIN: Duration = Duration::from_secs(1);
