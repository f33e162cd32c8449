//! The tables, functions and types that one piece of SQL can name.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{DFSchema, Result, TableReference, plan_datafusion_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, Volatility, WindowUDF};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::planner::PlannerContext;
use datafusion::sql::sqlparser::ast;
use tidegate_project::sql::TableName;

use crate::session::Session;

pub(crate) struct Scope<'a> {
    pub session: &'a Session,
    pub tables: BTreeMap<TableName, Arc<dyn TableSource>>,
    pub may_change: bool,
}

pub(crate) fn is_changing(function: &ScalarUDF) -> bool {
    function.signature().volatility != Volatility::Immutable
}

impl Scope<'_> {
    /// `$start` and `$end` have become `$1` and `$2`.
    pub fn parameters(&self) -> PlannerContext {
        PlannerContext::new().with_prepare_param_data_types(vec![
            Some(Arc::new(Field::new(
                "",
                self.session.timestamp(),
                true
            )));
            2
        ])
    }
}

impl ContextProvider for Scope<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let found = TableName::new(name.schema(), name.table()).and_then(|name| self.tables.get(&name));
        found.cloned().ok_or_else(|| plan_datafusion_err!("there is no table `{name}`"))
    }

    fn get_table_function_source(&self, name: &str, arguments: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let state = &self.session.serial;
        let function = state
            .table_functions()
            .get(name)
            .ok_or_else(|| plan_datafusion_err!("there is no table function `{name}`"))?;
        let simplifier =
            ExprSimplifier::new(SimplifyContext::builder().with_config_options(state.config_options().clone()).build());
        let constant = |argument| simplifier.simplify(simplifier.coerce(argument, &DFSchema::empty())?);
        let arguments = arguments.into_iter().map(constant).collect::<Result<Vec<_>>>()?;
        Ok(provider_as_source(function.create_table_provider_with_args(TableFunctionArgs::new(&arguments, state))?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.session.planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(Types(self.session.timestamp())))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.session
            .serial
            .scalar_functions()
            .get(name)
            .filter(|function| self.may_change || !is_changing(function))
            .cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.session.serial.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.session.serial.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.session.serial.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.session.serial.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.session.serial.scalar_functions().keys().cloned().collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.session.serial.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.session.serial.aggregate_functions().keys().cloned().collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.session.serial.window_functions().keys().cloned().collect()
    }
}

/// In a cast, `int`, `float` and `timestamp` mean what they do under `columns`.
#[derive(Debug)]
struct Types(DataType);

impl TypePlanner for Types {
    fn plan_type_field(&self, written: &ast::DataType) -> Result<Option<FieldRef>> {
        use ast::DataType as Written;
        let kind = match written {
            Written::Int(_) | Written::Integer(_) => DataType::Int64,
            Written::Float(_) | Written::Real => DataType::Float64,
            Written::Timestamp(..) | Written::Datetime(_) => self.0.clone(),
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", kind, true))))
    }
}
