//! Runs SQL on a Ballista cluster, and starts the processes of one.
