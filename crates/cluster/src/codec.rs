//! Tidegate's functions and errands as bytes.
//!
//! Invariant: a function is never looked up by its name alone. Ours take the names of DataFusion's, and some hold the
//! project's zone, so each is sent as a zone and its place among that zone's functions of its name.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{DataFusionError, Result, not_impl_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use parking_lot::Mutex;
use tidegate_core::{Column, Memory, Zone};
use tidegate_sql::DataFusion;

use crate::errand::Errand;

/// No message of Ballista's own starts so, since protobuf has no field 0.
const OURS: &[u8] = b"\0";

pub(crate) struct Codec {
    ballista: BallistaPhysicalExtensionCodec,
    memory: Memory,
    zones: Mutex<Vec<(Zone, Arc<DataFusion>)>>,
}

type Named<F> = fn(&DataFusion, &str) -> Vec<Arc<F>>;

impl Codec {
    pub fn new(memory: &Memory) -> Self {
        Self { ballista: BallistaPhysicalExtensionCodec::default(), memory: memory.clone(), zones: Mutex::default() }
    }

    pub fn sql(&self, zone: Zone) -> Arc<DataFusion> {
        let mut zones = self.zones.lock();
        zones.iter().find(|(known, _)| *known == zone).map(|(_, sql)| sql.clone()).unwrap_or_else(|| {
            let sql = Arc::new(DataFusion::new(zone, &self.memory));
            zones.push((zone, sql.clone()));
            sql
        })
    }

    fn encode<F: PartialEq>(&self, function: &F, name: &str, named: Named<F>, bytes: &mut Vec<u8>) -> Result<()> {
        let place = |(zone, sql): &(Zone, Arc<DataFusion>)| {
            Some((*zone, named(sql, name).iter().position(|known| **known == *function)?))
        };
        let found = self.zones.lock().iter().find_map(place).ok_or_else(|| unknown(name))?;
        serde_json::to_writer(bytes, &found).map_err(external)
    }

    fn decode<F>(&self, name: &str, named: Named<F>, bytes: &[u8]) -> Result<Arc<F>> {
        let (zone, place): (Zone, usize) = serde_json::from_slice(bytes).map_err(external)?;
        named(&self.sql(zone), name).into_iter().nth(place).ok_or_else(|| unknown(name))
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let Some(errand) = node.downcast_ref::<Errand>() else {
            return self.ballista.try_encode(node, bytes, converter);
        };
        bytes.extend(OURS);
        serde_json::to_writer(bytes, &(&*errand.order, &errand.columns, errand.zone)).map_err(external)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(bytes) = bytes.strip_prefix(OURS) else {
            return self.ballista.try_decode(bytes, inputs, context, converter);
        };
        let (order, columns, zone): (String, Vec<Column>, Zone) = serde_json::from_slice(bytes).map_err(external)?;
        Ok(Arc::new(Errand::new(&self.sql(zone), zone, &order, columns, inputs.to_vec())))
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        self.encode(function, function.name(), DataFusion::scalars_named, bytes)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.decode(name, DataFusion::scalars_named, bytes)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
        self.encode(function, function.name(), DataFusion::aggregates_named, bytes)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.decode(name, DataFusion::aggregates_named, bytes)
    }
}

impl std::fmt::Debug for Codec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Codec")
    }
}

fn unknown(name: &str) -> DataFusionError {
    not_impl_datafusion_err!("the function `{name}` cannot be sent")
}

fn external(error: serde_json::Error) -> DataFusionError {
    DataFusionError::External(error.into())
}
