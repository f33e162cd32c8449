//! A published table as DataFusion scans it: a list of files, less those whose partitions a filter rules out.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Date32Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{Date32Type, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{self, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Constraint, Constraints, Statistics, project_schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::{MemTable, TableType, ViewTable, provider_as_source};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{
    BinaryExpr, Expr, LogicalPlanBuilder, Operator, TableProviderFilterPushDown, TableSource,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use tidegate_core::{Column, Duration, Instant, Type, schema_of};
use tidegate_project::sql::TableName;
use tidegate_run::Result;
use tidegate_run::engine::{Data, File, Formula, Table};

use crate::error::explain;
use crate::formula::Compiled;
use crate::session::{Session, localise};
use crate::stream::streamed;

#[derive(Clone)]
pub(crate) struct Stored {
    pub name: TableName,
    pub columns: Vec<Column>,
    session: Arc<Session>,
    schema: SchemaRef,
    files: Vec<File>,
    by: Option<Column>,
    key: Option<Constraints>,
}

/// The rows that have been read ahead for one slice. A query that is run with these scans them in place of the files.
#[derive(Default)]
pub(crate) struct Hands(pub BTreeMap<TableName, Hand>);

pub(crate) struct Hand {
    pub columns: Vec<Column>,
    pub rows: Box<dyn Fn() -> datafusion::common::Result<Vec<RecordBatch>> + Send + Sync>,
    /// For all the hands that were dealt together.
    pub _room: Arc<parking_lot::Mutex<tidegate_core::Room>>,
}

pub(crate) fn source(session: &Arc<Session>, name: &TableName, table: Table) -> Result<Arc<dyn TableSource>> {
    let Table { columns, key, data, .. } = table;
    let schema = session.schema(&columns);
    let (files, by, distinct) = match data {
        Data::Files { files, by, distinct } => (files, by, distinct),
        Data::Stream(rows) => return Ok(provider_as_source(Arc::new(streamed(schema, rows)?))),
        Data::Provided(ref any) if let Some(provider) = any.downcast_ref::<Arc<dyn TableProvider>>() => {
            return Ok(provider_as_source(provider.clone()));
        }
        Data::Flow(_) | Data::Provided(_) => return Err(tidegate_run::Error::compute("only a cluster reads a flow")),
        Data::Memory(batches) => {
            let batches = batches.iter().map(|batch| localise(batch, &schema)).collect::<Result<_>>()?;
            return Ok(provider_as_source(Arc::new(MemTable::try_new(schema, vec![batches]).map_err(explain)?)));
        }
    };
    let key: Vec<usize> = key.iter().filter_map(|name| schema.index_of(name).ok()).collect();
    let key = (!key.is_empty()).then(|| Constraints::new_unverified(vec![Constraint::PrimaryKey(key)]));
    let by = columns.iter().find(|column| Some(&column.name) == by.as_ref()).cloned();
    let stored = provider_as_source(Arc::new(Stored {
        name: name.clone(),
        columns,
        session: session.clone(),
        schema,
        files,
        by,
        key,
    }));
    if !distinct {
        return Ok(stored);
    }
    let plan = LogicalPlanBuilder::scan("revisions", stored, None)
        .and_then(|scan| scan.distinct()?.build())
        .map_err(explain)?;
    Ok(provider_as_source(Arc::new(ViewTable::new(plan, None))))
}

impl Stored {
    pub fn of(source: &Arc<dyn TableSource>) -> Option<&Self> {
        source.downcast_ref::<datafusion::datasource::DefaultTableSource>()?.table_provider.downcast_ref()
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    /// The table as at most this many tables, in order.
    pub fn parts(&self, count: usize) -> Vec<Arc<dyn TableSource>> {
        let part = |files: &[File]| provider_as_source(Arc::new(Self { files: files.to_vec(), ..self.clone() }));
        self.files.chunks(self.files.len().div_ceil(count).max(1)).map(part).collect()
    }

    /// Which files could hold a row that passes the filter. None if it says nothing of the partitions.
    fn admits(&self, filter: &Expr) -> Option<Vec<bool>> {
        let (Expr::BinaryExpr(BinaryExpr { left, op, right }), Some(by)) = (filter, &self.by) else { return None };
        if !rises_with(left, &by.name) || !matches!(**right, Expr::Literal(..)) {
            return None;
        }
        let holds_at = |op: Operator, edge: fn(&Range<Instant>) -> Instant| {
            let edges = self.files.iter().map(|file| file.span.as_ref().map(edge));
            let values: ArrayRef = match by.kind {
                Type::Date => Arc::new(
                    edges
                        .map(|edge| edge.map(|edge| Date32Type::from_naive_date(edge.date(self.session.zone))))
                        .collect::<Date32Array>(),
                ),
                _ => Arc::new(
                    edges
                        .map(|edge| edge.map(|edge| edge.0))
                        .collect::<TimestampMicrosecondArray>()
                        .with_timezone("UTC"),
                ),
            };
            let (test, columns) = (
                unnormalize_col(Expr::BinaryExpr(BinaryExpr::new(left.clone(), op, right.clone()))),
                std::slice::from_ref(by),
            );
            let answers = Compiled::new(&self.session, test, columns)
                .ok()?
                .evaluate(&RecordBatch::try_new(schema_of(columns), vec![values]).ok()?)
                .ok()?;
            Some(answers.as_boolean_opt()?.iter().map(|answer| answer != Some(false)).collect::<Vec<_>>())
        };
        let (first, last) = (|span: &Range<Instant>| span.start, |span: &Range<Instant>| span.end - Duration(1));
        match op {
            Operator::Gt | Operator::GtEq => holds_at(*op, last),
            Operator::Lt | Operator::LtEq => holds_at(*op, first),
            Operator::Eq => Some(
                holds_at(Operator::GtEq, last)?
                    .into_iter()
                    .zip(holds_at(Operator::LtEq, first)?)
                    .map(|(a, b)| a && b)
                    .collect(),
            ),
            _ => None,
        }
    }
}

/// Whether the expression is the column, or a date or time that never falls as the column rises.
fn rises_with(expression: &Expr, name: &str) -> bool {
    match expression {
        Expr::Column(column) => column.name == name,
        Expr::Cast(cast) => {
            Type::of(cast.field.data_type()).is_some_and(|kind| kind.is_time()) && rises_with(&cast.expr, name)
        }
        _ => false,
    }
}

#[async_trait]
impl TableProvider for Stored {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.key.as_ref()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::common::Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        state: &dyn catalog::Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let (wanted, hands) = (project_schema(&self.schema, projection)?, state.config().get_extension::<Hands>());
        if let Some(hand) = hands.as_ref().and_then(|hands| hands.0.get(&self.name))
            && let held = self.session.schema(&hand.columns)
            && let Ok(places) = wanted.fields().iter().map(|field| held.index_of(field.name())).collect()
        {
            return Ok(MemorySourceConfig::try_new_exec(&[(hand.rows)()?], held, Some(places))?);
        }
        let admitted: Vec<Vec<bool>> = filters.iter().filter_map(|filter| self.admits(filter)).collect();
        let files: Vec<&File> = self
            .files
            .iter()
            .enumerate()
            .filter(|(place, _)| admitted.iter().all(|admits| admits[*place]))
            .map(|(_, file)| file)
            .collect();
        let Some(first) = files.first() else { return Ok(Arc::new(EmptyExec::new(wanted))) };
        let origin = ObjectStoreUrl::parse(first.address.origin())?;
        if first.address.is_remote() {
            state.runtime_env().register_object_store(origin.as_ref(), first.address.objects()?);
        }
        let locate = |file: &&File| {
            let mut located = PartitionedFile::new("", file.size);
            located.object_meta.location = file.address.key()?;
            Ok(located)
        };
        let groups = FileGroup::new(files.iter().map(locate).collect::<datafusion::common::Result<_>>()?)
            .split_files(state.config().target_partitions());
        let rows = Precision::Exact(files.iter().map(|file| file.rows as usize).sum());
        let format =
            ParquetSource::new(self.schema.clone()).with_enable_page_index(false).with_metadata_size_hint(16 << 10);
        let scan = FileScanConfigBuilder::new(origin, Arc::new(format))
            .with_file_groups(groups)
            .with_statistics(Statistics::new_unknown(&self.schema).with_num_rows(rows))
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }
}

impl std::fmt::Debug for Stored {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.name)
    }
}
