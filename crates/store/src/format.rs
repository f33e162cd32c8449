//! The format that a store names, and the opening for writing that first gives it one.
//!
//! Invariant: nothing is written to a store of another format, nor to a server that cannot keep writers apart.

use std::io::ErrorKind;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_core::{Cancel, Clock};

use crate::shared::hide_from_git;
use crate::store::create_once;
use crate::{Error, Lease, Result, Storage, Store, instance};

/// The version of everything that is stored, fingerprints included.
pub const FORMAT: u32 = 1;
const FORMAT_FILE: &str = "format.json";

#[derive(Serialize, Deserialize)]
struct FormatFile {
    format: u32,
}

impl Store {
    /// Opens for writing, once it is `holder`'s turn.
    pub fn lease(
        storage: Arc<dyn Storage>,
        instance: &str,
        clock: Clock,
        holder: &str,
        cancel: &Cancel,
        waiting: &dyn Fn(&str),
    ) -> Result<(Self, Lease)> {
        let exists = check_format(&*storage)?;
        storage.admit_writer().map_err(Error::at_first("write", "a file"))?;
        if !exists || storage.address("").is_remote() {
            hide_from_git(&*storage)?;
        }
        if !exists {
            let format = serde_json::json!(FormatFile { format: FORMAT }).to_string();
            create_once(&*storage, FORMAT_FILE, format.as_bytes())?;
        }
        let lease = Lease::take(&instance::lease_file(&*storage, instance), holder, cancel, waiting)?;
        let store = Self::load(storage, instance, clock)?;
        if store.is_remote() {
            store.keep_local_folder()?;
        }
        Ok((store, lease))
    }
}

/// Whether the store exists.
pub(crate) fn check_format(storage: &dyn Storage) -> Result<bool> {
    let bytes = match storage.read(FORMAT_FILE) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        other => other.map_err(Error::at_first("read", FORMAT_FILE))?,
    };
    match serde_json::from_slice(&bytes).map_err(Error::damaged(FORMAT_FILE))? {
        FormatFile { format: FORMAT } => Ok(true),
        FormatFile { format } => Err(Error::Format { found: format }),
    }
}
