//! A table whose rows are made while it is scanned.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use tidegate_run::Result;
use tidegate_run::engine::Stream;

use crate::error::explain;
use crate::session::localise;

#[derive(Debug)]
struct Streamed {
    schema: SchemaRef,
    rows: Arc<dyn Stream>,
}

pub(crate) fn streamed(schema: SchemaRef, rows: Arc<dyn Stream>) -> Result<StreamingTable> {
    StreamingTable::try_new(schema.clone(), vec![Arc::new(Streamed { schema, rows })]).map_err(explain)
}

impl PartitionStream for Streamed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let schema = self.schema.clone();
        let batches = self.rows.clone().batches().map(move |batch| {
            let batch = batch.and_then(|batch| localise(&batch, &schema));
            batch.map_err(|error| DataFusionError::Execution(error.to_string()))
        });
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), futures::stream::iter(batches)))
    }
}
