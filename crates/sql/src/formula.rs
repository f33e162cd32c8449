//! An expression over one row, evaluated on batches without a query around it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{SchemaRef, TimestampNanosecondType};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::planner::SqlToRel;
use tidegate_core::{Column, Type, Zone, conform};
use tidegate_project::Line;
use tidegate_project::sql::parse_expression;
use tidegate_run::engine::{Bindings, Formula};
use tidegate_run::{Error, Result};

use crate::error::explain;
use crate::rewrite::rewrite;
use crate::scope::Scope;
use crate::session::{Session, localise};
use crate::zone::Local;

pub(crate) struct Compiled {
    columns: Vec<Column>,
    schema: SchemaRef,
    expression: Arc<dyn PhysicalExpr>,
    kind: Type,
    zone: Zone,
}

pub(crate) fn compile(session: &Session, sql: &str, columns: &[Column], bindings: &Bindings) -> Result<Compiled> {
    let mut parsed = parse_expression(sql, Line(1))?;
    rewrite(&mut parsed, bindings, session.zone, None)?;
    let (scope, schema) = (
        Scope { session, tables: Default::default(), may_change: false },
        DFSchema::try_from(session.schema(columns)).map_err(explain)?,
    );
    let expression = SqlToRel::new(&scope).sql_to_expr(parsed, &schema, &mut scope.parameters()).map_err(explain)?;
    Compiled::new(session, expression, columns)
}

impl Compiled {
    /// `expression` names some of `columns`, without a table.
    pub fn new(session: &Session, expression: Expr, columns: &[Column]) -> Result<Self> {
        let used = expression.column_refs();
        let columns: Vec<Column> =
            columns.iter().filter(|column| used.iter().any(|used| used.name == column.name)).cloned().collect();
        let schema = session.schema(&columns);
        let (names, local) = (DFSchema::try_from(schema.clone()).map_err(explain)?, Local(session.timestamp()));
        // Unlike a query, a lone expression would be coerced before it is rewritten.
        let expression = expression
            .transform_up(|part| local.rewrite(part, &names, session.serial.config_options()))
            .and_then(|local| spelt_out(session, local.data, &names))
            .and_then(|expression| session.serial.create_physical_expr(expression, &names))
            .map_err(explain)?;
        let found = expression.data_type(&schema).map_err(explain)?;
        let kind = Type::of(&found).ok_or_else(|| {
            Error::wrong(format!("the value is {found}; turn it into a number, as with `extract(epoch from …)`"))
        })?;
        Ok(Self { columns, schema, expression, kind, zone: session.zone })
    }

    /// Whether evaluating this batch cuts any time down to whole microseconds.
    pub fn cuts(&self, batch: &RecordBatch) -> bool {
        let is_finer = |values: ArrayRef| {
            values
                .as_primitive_opt::<TimestampNanosecondType>()
                .is_some_and(|times| times.iter().flatten().any(|nanos| nanos % 1000 != 0))
        };
        self.raw(batch).map_or(true, is_finer)
    }

    /// The values in whatever type DataFusion gives them.
    pub fn raw(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.expression
            .evaluate(&localise(batch, &self.schema)?)
            .and_then(|values| values.into_array(batch.num_rows()))
            .map_err(explain)
    }
}

/// `coalesce` and its kin exist only to be rewritten by a query's optimiser, which a lone expression never meets.
fn spelt_out(session: &Session, expression: Expr, names: &DFSchema) -> datafusion::error::Result<Expr> {
    let options = session.serial.config_options().clone();
    let context = SimplifyContext::builder().with_schema(Arc::new(names.clone())).with_config_options(options).build();
    let spell = |part| match part {
        Expr::ScalarFunction(call) => Ok(match call.func.simplify(call.args, &context)? {
            ExprSimplifyResult::Simplified(simpler) => Transformed::yes(simpler),
            ExprSimplifyResult::Original(arguments) => Transformed::no(call.func.call(arguments)),
        }),
        other => Ok(Transformed::no(other)),
    };
    Ok(ExprSimplifier::new(context.clone()).coerce(expression, names)?.transform_up(spell)?.data)
}

impl Formula for Compiled {
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn kind(&self) -> &Type {
        &self.kind
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        conform(&self.raw(batch)?, &self.kind, self.zone)
            .map_err(|_| Error::compute(format!("a value does not fit {}", self.kind)))
    }
}
