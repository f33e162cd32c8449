//! Reads a Delta table that another tool wrote.
//!
//! Invariant: rows come through the Delta kernel's scan and never from a bare list of files, so partition values,
//! deletion vectors and column mapping are applied, and a table feature that it does not know is refused by name.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::engine::arrow_data::EngineDataArrowExt;
use delta_kernel::{Engine, Snapshot};
use delta_kernel_default_engine::DefaultEngineBuilder;
use tidegate_core::{Cancel, Digest};
use tidegate_s3::Address;
use url::Url;

use crate::stream::{self, BATCH_ROWS};
use crate::{Batches, Error};

/// The version of a Delta table that was the latest when it was opened.
#[derive(Clone)]
pub struct Delta {
    path: Address,
    snapshot: Arc<Snapshot>,
    engine: Arc<dyn Engine>,
}

impl Delta {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::at(&Address::Local(path.to_owned()))
    }

    pub fn at(path: &Address) -> Result<Self, Error> {
        let objects = path.objects().map_err(|error| Error::Settings(error.to_string()))?;
        let url = match path {
            Address::Local(folder) => {
                let folder = folder.canonicalize().ok().filter(|folder| folder.join("_delta_log").is_dir());
                folder.and_then(|folder| Url::from_directory_path(folder).ok())
            }
            Address::S3(location) => Url::parse(&path.origin()).ok().and_then(|mut url| {
                url.path_segments_mut().ok()?.pop_if_empty().extend(location.prefix().split('/'));
                Some(url)
            }),
        };
        let url = url.ok_or_else(|| {
            Error::Settings(format!("{path} is not a Delta table: there is no `_delta_log` folder in it"))
        })?;
        let batch_rows = const { NonZero::new(BATCH_ROWS).expect("a batch has rows") };
        let engine = DefaultEngineBuilder::new(objects).with_batch_size(batch_rows).build();
        let snapshot = Snapshot::builder_for(url).build(&engine).map_err(|error| unreadable(path, error))?;
        Ok(Self { path: path.clone(), snapshot, engine: Arc::new(engine) })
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

fn unreadable(path: &Address, error: delta_kernel::Error) -> Error {
    let problem = format!("cannot read the Delta table at {path}: {error}");
    match error {
        delta_kernel::Error::Backtraced { source, .. } => unreadable(path, *source),
        delta_kernel::Error::Unsupported(_) => Error::Settings(problem),
        _ => Error::Failed(problem),
    }
}
