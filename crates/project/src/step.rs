//! A step's code: a SQL query or a Python function.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use tidegate_python::{Script, ScriptError};

use crate::Vars;
use crate::problem::{Line, Located, Problem, Result};
use crate::sql::{Query, TableName};

#[derive(Clone, Debug, Serialize)]
pub enum Step {
    Sql(Query),
    Python(Function),
}

/// It serialises as the digest of its code, and its slices.
#[derive(Clone, Debug)]
pub struct Function {
    pub script: Arc<Script>,
    /// The inputs of which a partition gets only its own slice, each with the column that it is cut by.
    pub slice: BTreeMap<String, String>,
}

impl Step {
    pub fn tables(&self) -> Vec<Located<TableName>> {
        match self {
            Self::Sql(query) => query.tables.clone(),
            Self::Python(Function { script, .. }) => script
                .parameters
                .iter()
                .map(|name| Located { value: TableName::published(name.to_lowercase()), line: Line(script.line) })
                .collect(),
        }
    }
}

impl Function {
    pub(crate) fn read(root: &Path, file: &str, text: &str) -> Result<Self> {
        Ok(Self { script: Arc::new(Script::read(root, file, text).map_err(problem)?), slice: BTreeMap::new() })
    }

    /// The variables that it may read from its `context`, with `as_of` among them.
    pub fn variables(&self, vars: &Vars) -> BTreeSet<String> {
        let named = self.script.variables.clone().unwrap_or_else(|| vars.keys().cloned().collect());
        named.into_iter().chain(self.script.uses_as_of.then(|| "as_of".to_owned())).collect()
    }
}

pub(crate) fn problem(ScriptError { message, file, line, hint }: ScriptError) -> Problem {
    Problem { message, file: Some(file).filter(|file| !file.is_empty()), line, hint }
}

impl Serialize for Function {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.script.code, &self.slice).serialize(serializer)
    }
}
