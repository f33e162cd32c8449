//! What a run needs from a SQL engine. Behind this line nothing compiles against DataFusion.
//!
//! Invariant: batches go in with a table's layouts. SQL that is wrong is [`Error::Wrong`](crate::Error::Wrong).

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use tidegate_core::{Cancel, Column, Instant, Type};
use tidegate_project::Literal;
use tidegate_project::sql::TableName;

use crate::Result;
use crate::remote::Site;

pub trait Engine: Send + Sync {
    /// The same engine, for what outlives a run.
    fn shared(&self) -> Arc<dyn Engine>;

    /// Where SQL steps, their checks and feature joins run, if not here.
    fn cluster(&self) -> Option<&dyn Cluster> {
        None
    }

    fn plan(&self, query: &str, tables: BTreeMap<TableName, Table>, bindings: &Bindings) -> Result<Box<dyn Plan>>;

    /// Compiles an expression over one row.
    fn formula(&self, sql: &str, columns: &[Column], bindings: &Bindings) -> Result<Box<dyn Formula>>;

    /// One value for each expression over aggregates. `rows_in` and `dropped` are for `rows_in()` and `dropped_share()`.
    fn measure(
        &self,
        sql: &[&str],
        table: Table,
        counts: Counts,
        bindings: &Bindings,
        cancel: &Cancel,
    ) -> Result<Vec<ArrayRef>>;
}

/// The query of [`Engine::measure`], over a table called `batch`. It has one more column than there are expressions.
pub fn measuring(sql: &[&str]) -> String {
    // `count(*)` makes it one row even if the only aggregate is `rows_in()`. A line break ends any comment.
    let values: String = sql.iter().enumerate().map(|(place, sql)| format!("({sql}\n) as \"{place}\", ")).collect();
    format!("select {values} count(*) from batch")
}

pub trait Cluster: Send + Sync {
    /// Each part of the flow's result, where a shuffle makes `parts`. None, with nothing run, if it has a query that
    /// cannot be cut into stages.
    fn run(&self, site: &Site, flow: &Flow, parts: usize, cancel: &Cancel) -> Result<Option<Vec<Batches>>>;
}

/// Rows in parts, as a cluster is to make them.
#[derive(Clone, Debug)]
pub enum Flow {
    Query(Query),
    /// A part for each batch.
    Shares(Vec<RecordBatch>),
    /// Rows that agree in these columns are in one part, which has the same place in every such flow of a job.
    Hashed {
        input: Box<Flow>,
        by: Vec<String>,
    },
    /// What [`Post::perform`](crate::remote::Post::perform) makes of the first part of each input, of the second, and so on.
    Errand {
        order: String,
        columns: Vec<Column>,
        inputs: Vec<Flow>,
    },
}

#[derive(Clone, Debug)]
pub struct Query {
    pub sql: String,
    pub tables: BTreeMap<TableName, Table>,
    pub bindings: Bindings,
    pub counts: Option<Counts>,
    pub slice: Option<Range<Instant>>,
}

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

pub trait Plan: Send + Sync {
    fn columns(&self) -> &[Column];

    /// For each column, the input columns that its values are made from.
    fn lineage(&self) -> Vec<BTreeSet<(String, String)>>;

    /// Sentences on where the query leaves its own result open.
    fn cautions(&self) -> Vec<String>;

    /// The batches may have any Arrow layout of their columns' types. `slice` gives `$start` and `$end`.
    fn run(&self, slice: Option<Range<Instant>>, cancel: &Cancel) -> Result<Batches>;

    /// May read in one pass what the first of these slices need, which are in order of time. Gives how many of them to
    /// run before asking again: at least one, if there are any. No result depends on it.
    fn read_ahead(&self, slices: &[Range<Instant>], cancel: &Cancel) -> usize;

    /// The columns that it reads of a table.
    fn reads(&self, table: &TableName) -> Result<Vec<Column>>;

    /// For each slice, whether any of these rows of the table could pass the filters of a scan of it. It may say yes
    /// wrongly, but never no.
    fn reached(&self, table: &TableName, rows: &[RecordBatch], slices: &[Range<Instant>]) -> Result<Vec<bool>>;

    /// What it does to each row, if it reads one table and only filters and computes.
    fn row_wise(&self) -> Option<Vec<RowStep>>;
}

pub enum RowStep {
    /// Keeps the rows for which this is true.
    Filter(Box<dyn Formula>),
    /// Replaces all the columns.
    Compute(Vec<Column>, Vec<Box<dyn Formula>>),
}

pub trait Formula: Send + Sync {
    /// The columns that it reads, which it finds in a batch by name.
    fn columns(&self) -> &[Column];
    fn kind(&self) -> &Type;
    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef>;
}

/// The values of `$name`.
#[derive(Clone, Debug, Default)]
pub struct Bindings {
    pub variables: BTreeMap<String, Literal>,
    /// `$start` and `$end` in a formula. A plan is given them each time it runs.
    pub slice: Option<Range<Instant>>,
    pub as_of: Instant,
    /// The result is only shown, so it may look at the clock, and what a table cannot hold becomes text.
    pub is_question: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub rows_in: u64,
    pub dropped: u64,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    pub rows: u64,
    pub data: Data,
}

#[derive(Clone, Debug)]
pub enum Data {
    Memory(Vec<RecordBatch>),
    Stream(Arc<dyn Stream>),
    /// Only in a [`Query`].
    Flow(Arc<Flow>),
    /// Whatever the engine has put in the place of a flow.
    Provided(Arc<dyn std::any::Any + Send + Sync>),
    Files {
        files: Vec<File>,
        /// The column that the files' spans are of.
        by: Option<String>,
        /// Identical rows count once.
        distinct: bool,
    },
}

/// Rows that are made as a scan asks for them, and so need not fit in memory.
pub trait Stream: std::fmt::Debug + Send + Sync {
    fn batches(self: Arc<Self>) -> Batches;
}

/// A Parquet file. It may lack some of the table's columns, which are then null, and have others.
#[derive(Clone, Debug)]
pub struct File {
    pub address: tidegate_store::Address,
    pub size: u64,
    pub rows: u64,
    /// All its rows lie in these partitions.
    pub span: Option<Range<Instant>>,
}

impl Table {
    pub fn in_memory(columns: Vec<Column>, batches: Vec<RecordBatch>) -> Self {
        let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        Self { columns, key: Vec::new(), rows, data: Data::Memory(batches) }
    }
}
