//! What Tidegate knows about rows without keeping them.

pub mod fingerprint;
