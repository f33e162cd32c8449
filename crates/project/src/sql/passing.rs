//! Tells a query that only chooses among one table's rows and columns, and perhaps adds columns.

use std::collections::BTreeSet;

use sqlparser::ast::{Expr, SelectItem, SetExpr, TableFactor, TableWithJoins};

use super::{Query, Shelf, TableName, parse_query};

impl Query {
    /// That table, and the names, in lower case, of the columns that the query computes. Every other column of the
    /// result is the table's column of that name. None if that is not certain.
    pub fn passes_on(&self) -> Option<(&TableName, BTreeSet<String>)> {
        let query =
            parse_query(&self.sql.text).ok().filter(|query| query.with.is_none() && query.pipe_operators.is_empty())?;
        let (SetExpr::Select(select), [table]) = (&*query.body, self.tables.as_slice()) else { return None };
        let [TableWithJoins { relation: TableFactor::Table { alias, .. }, joins }] = select.from.as_slice() else {
            return None;
        };
        let mut computed = BTreeSet::new();
        for item in &select.projection {
            match item {
                SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options)
                    if options.opt_replace.is_none() && options.opt_rename.is_none() => {}
                SelectItem::UnnamedExpr(Expr::Identifier(_) | Expr::CompoundIdentifier(_)) => {}
                SelectItem::ExprWithAlias { alias, .. } => computed.extend([alias.value.to_lowercase()]),
                _ => return None,
            }
        }
        let keeps_names = alias.as_ref().is_none_or(|alias| alias.columns.is_empty());
        (joins.is_empty() && keeps_names && table.value.shelf == Shelf::Published).then_some((&table.value, computed))
    }
}
