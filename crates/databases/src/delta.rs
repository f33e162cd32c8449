//! Reads a Delta table that another tool wrote.
//!
//! Invariant: rows come through the Delta kernel's scan and never from a bare list of files, so partition values,
//! deletion vectors and column mapping are applied, and a table feature that it does not know is refused by name.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::{Engine, Snapshot};
use delta_kernel_default_engine::DefaultEngineBuilder;
use object_store::local::LocalFileSystem;
use tidegate_core::{Cancel, Digest};
use url::Url;

use crate::stream::{self, BATCH_ROWS};
use crate::{Batches, Error};

/// The version of a Delta table in a local folder that was the latest when it was opened.
#[derive(Clone)]
pub struct Delta {
    path: PathBuf,
    snapshot: Arc<Snapshot>,
    engine: Arc<dyn Engine>,
}

impl Delta {
    pub fn open(path: &Path) -> Result<Self, Error> {
        if path.to_string_lossy().contains("://") {
            return Err(Error::Settings("`delta` must be a local folder, not a URL".into()));
        }
        let folder = path.canonicalize().ok().filter(|folder| folder.join("_delta_log").is_dir());
        let url = folder.and_then(|folder| Url::from_directory_path(folder).ok()).ok_or_else(|| {
            Error::Settings(format!("{} is not a Delta table: there is no `_delta_log` folder in it", path.display()))
        })?;
        let batch_rows = const { NonZero::new(BATCH_ROWS).expect("a batch has rows") };
        let engine = DefaultEngineBuilder::new(Arc::new(LocalFileSystem::new())).with_batch_size(batch_rows).build();
        let snapshot = Snapshot::builder_for(url).build(&engine).map_err(|error| unreadable(path, error))?;
        Ok(Self { path: path.to_owned(), snapshot, engine: Arc::new(engine) })
    }

    /// Changes with the table's version, and if the table is deleted and made again.
    pub fn stamp(&self) -> Digest {
        Digest::of(&(self.snapshot.table_configuration().metadata().id(), self.snapshot.version()))
    }

    pub fn read(&self) -> Result<Batches, Error> {
        let Self { path, snapshot, engine } = self.clone();
        stream::spawn(&Cancel::default(), move |sink| {
            let failed = |error| unreadable(&path, error);
            let scan = snapshot.scan_builder().build().map_err(failed)?;
            let mut is_empty = true;
            for data in scan.execute(engine).map_err(failed)? {
                sink.send(data.try_into_record_batch().map_err(failed)?)?;
                is_empty = false;
            }
            if is_empty {
                let schema = scan.logical_schema().as_ref().try_into_arrow().map_err(delta_kernel::Error::Arrow);
                sink.send(RecordBatch::new_empty(Arc::new(schema.map_err(failed)?)))?;
            }
            Ok(())
        })
    }
}

fn unreadable(path: &Path, error: delta_kernel::Error) -> Error {
    let problem = format!("cannot read the Delta table at {}: {error}", path.display());
    match error {
        delta_kernel::Error::Backtraced { source, .. } => unreadable(path, *source),
        delta_kernel::Error::Unsupported(_) => Error::Settings(problem),
        _ => Error::Failed(problem),
    }
}
