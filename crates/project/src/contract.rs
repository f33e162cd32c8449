//! What a table promises: `columns`, `key` and `checks`, as one flat list of named checks.

use serde::Serialize;
use tidegate_core::settings::DeclaredColumn;
use tidegate_core::{Column, Duration, Type};

use crate::problem::{Line, Result};
use crate::sql::{Expression, Sql};
use crate::yaml::{Fields, Node, Scalar};

pub(crate) const KEYS: [&str; 5] = ["columns", "key", "checks", "drift", "new_columns"];
const FACTS: [&str; 9] =
    ["type", "format", "aliases", "unit", "description", "pii", "added_later", "deprecated", "drift"];
const RULES: [&str; 9] =
    ["required", "max_null", "min", "max", "allowed", "pattern", "unique", "references", "fresh_within"];

#[derive(Clone, Debug, Default)]
pub struct Contract {
    pub columns: Vec<ColumnFacts>,
    pub key: Vec<String>,
    /// The rules of the columns, then the key, then `checks`.
    pub checks: Vec<Check>,
    pub drift: Option<Drift>,
    /// What drift does where it is watched without being asked for.
    pub default_drift: Drift,
    pub new_columns: NewColumns,
}

#[derive(Clone, Debug, Default)]
pub struct ColumnFacts {
    pub declared: DeclaredColumn,
    pub unit: Option<String>,
    pub description: Option<String>,
    pub pii: bool,
    /// `pii: false` is written out: the column gives nothing away, whatever it is made from.
    pub is_public: bool,
    /// Deliveries from before it came may lack it. After that, the check `schema` misses it.
    pub added_later: bool,
    /// The column is on its way out: it may be absent, and removing it breaks nothing.
    pub deprecated: bool,
    pub drift: Option<Drift>,
    pub line: Line,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    pub name: String,
    pub test: Test,
    /// The share of rows that may fail.
    pub tolerate: f64,
    pub severity: Severity,
    #[serde(skip)]
    pub why: Option<String>,
    pub line: Line,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum Test {
    Exists(String),
    Type(String, Type),
    Required(String),
    MaxNull(String, f64),
    Min(String, Scalar),
    Max(String, Scalar),
    Allowed(String, Vec<Scalar>),
    /// A regular expression, which must match the whole value.
    Pattern(String, String),
    Unique(String),
    References {
        column: String,
        asset: String,
        target: String,
    },
    FreshWithin(String, Duration),
    Key(Vec<String>),
    Row(Sql),
    /// A condition on aggregates, or on a model's metrics.
    Measure {
        expect: Sql,
        observed: String,
        expected: String,
        whole_table: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Severity {
    Notice,
    #[default]
    Stop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Drift {
    Off,
    Notice,
    #[default]
    Stop,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum NewColumns {
    #[default]
    Stop,
    Allow,
    Ignore,
}

/// How an asset's settings spell its columns. A source's are spelt as its files' headings are.
pub(crate) type Spelling = fn(&str) -> String;

impl Check {
    /// Whether it judges rows together, so that some of a table's rows may fail though all of them pass.
    pub fn is_about_many(&self) -> bool {
        self.tolerate > 0.0 || matches!(self.test, Test::MaxNull(..) | Test::FreshWithin(..) | Test::Measure { .. })
    }
}

impl Contract {
    pub(crate) fn read(fields: &Fields, spell: Spelling) -> Result<Self> {
        let new_columns = [("stop", NewColumns::Stop), ("allow", NewColumns::Allow), ("ignore", NewColumns::Ignore)];
        let mut contract = Self {
            drift: fields.read("drift", read_drift)?,
            new_columns: fields.read("new_columns", |node| node.choice(&new_columns))?.unwrap_or_default(),
            ..Self::default()
        };
        for (name, node) in fields.read("columns", Node::entries)?.unwrap_or_default() {
            let spelt = spell(&name.value);
            if contract.facts(&spelt).is_some() {
                return Err(name.line.problem(format!("column `{spelt}` is listed twice")));
            }
            contract.read_column(spelt, &node.rejoined())?;
        }
        if let Some(node) = fields.get("key") {
            contract.key = node.names()?.iter().map(|name| spell(name)).collect();
            contract.checks.push(Check::new("key", Test::Key(contract.key.clone()), node.line));
        }
        for node in fields.get("checks").map(Node::rejoined).iter().flat_map(Node::items) {
            contract.add(Check::read(node, false)?)?;
        }
        Ok(contract)
    }

    pub fn facts(&self, column: &str) -> Option<&ColumnFacts> {
        self.columns.iter().find(|facts| facts.declared.name == column)
    }

    pub(crate) fn add(&mut self, check: Check) -> Result<()> {
        if self.checks.iter().any(|other| other.name == check.name) {
            return Err(check.line.problem(format!("there is already a check named `{}`", check.name)));
        }
        self.checks.push(check);
        Ok(())
    }

    fn read_column(&mut self, name: String, node: &Node) -> Result<()> {
        let fields = node.fields(&[FACTS.as_slice(), &RULES].concat()).map_err(|problem| match node.text() {
            Ok(kind) => problem.hint(format!("write `{name}: {{ type: {kind} }}`")),
            Err(_) => problem,
        })?;
        let aliases = fields.read("aliases", Node::names)?.unwrap_or_default();
        let facts = ColumnFacts {
            declared: DeclaredColumn {
                name: name.clone(),
                kind: fields.read("type", Node::parsed)?,
                format: fields.read("format", read_format)?,
                aliases: aliases.iter().map(|alias| Column::name_for(alias)).collect(),
            },
            unit: fields.read("unit", Node::text)?,
            description: fields.read("description", Node::text)?,
            pii: fields.read("pii", Node::flag)? == Some(true),
            is_public: fields.read("pii", Node::flag)? == Some(false),
            added_later: fields.read("added_later", Node::flag)?.unwrap_or(false),
            deprecated: fields.read("deprecated", Node::flag)?.unwrap_or(false),
            drift: fields.read("drift", read_drift)?,
            line: node.line,
        };
        if !facts.added_later && !facts.deprecated {
            self.checks.push(Check::new(format!("{name}.exists"), Test::Exists(name.clone()), node.line));
        }
        if let Some(kind) = facts.declared.kind.clone() {
            self.checks.push(Check::new(format!("{name}.type"), Test::Type(name.clone(), kind), node.line));
        }
        for (rule, node) in RULES.iter().filter_map(|rule| Some((*rule, fields.get(rule)?))) {
            let long = node.is_map().then(|| node.fields(&["value", "tolerate", "severity", "why"])).transpose()?;
            let value = long.as_ref().map_or(Ok(node), |long| long.required("value"))?;
            if let Some(test) = read_rule(rule, name.clone(), value)? {
                let check = Check::new(format!("{name}.{rule}"), test, node.line);
                self.checks.push(match &long {
                    Some(long) => check.graded(long)?,
                    None => check,
                });
            }
        }
        if let Some(rule) = fields.get("fresh_within").filter(|_| facts.pii) {
            return Err(rule
                .line
                .problem("`fresh_within` records a column's newest value, so it cannot be set on a `pii` column"));
        }
        self.columns.push(facts);
        Ok(())
    }
}

impl Check {
    fn new(name: impl Into<String>, test: Test, line: Line) -> Self {
        Self { name: name.into(), test, tolerate: 0.0, severity: Severity::Stop, why: None, line }
    }

    /// One item of `checks`. A model's are on its metrics, which need no aggregate to be measures.
    pub(crate) fn read(node: &Node, of_metrics: bool) -> Result<Self> {
        let node = node.rejoined();
        let known = ["name", "expect", "scope", "tolerate", "severity", "why"];
        let long = node.is_map().then(|| node.fields(&known)).transpose()?;
        let expression = Expression::read(long.as_ref().map_or(Ok(&node), |long| long.required("expect"))?)?;
        let (name, scope) = match &long {
            Some(long) => (long.read("name", Node::text)?, long.get("scope")),
            None => (None, None),
        };
        let whole_table = scope.map_or(Ok(false), |scope| scope.choice(&[("batch", false), ("table", true)]))?;
        let name = name.unwrap_or_else(|| expression.sql.text.clone());
        if expression.has_aggregate() && expression.has_bare_column() && !of_metrics {
            let hint = "to compare each row with an aggregate, compute both in a step".to_owned();
            return Err(node
                .line
                .problem("a check looks at each row or at aggregates of the batch, and this does both")
                .hint(hint));
        }
        let test = if of_metrics || expression.has_aggregate() {
            let (observed, expected) = expression.sides();
            Test::Measure { expect: expression.sql, observed, expected, whole_table }
        } else if let Some(scope) = scope.filter(|_| whole_table) {
            return Err(scope
                .line
                .problem("`scope: table` needs a check with an aggregate; this one looks at each row"));
        } else {
            Test::Row(expression.sql)
        };
        let check = Self::new(name, test, node.line);
        long.map_or(Ok(check.clone()), |long| check.graded(&long))
    }

    fn graded(self, fields: &Fields) -> Result<Self> {
        let counts_rows = !matches!(self.test, Test::Measure { .. } | Test::MaxNull(..) | Test::FreshWithin(..));
        if let Some(node) = fields.get("tolerate").filter(|_| !counts_rows) {
            return Err(node
                .line
                .problem(format!("`tolerate` is a share of failing rows, and `{}` does not count rows", self.name)));
        }
        let severities = [("stop", Severity::Stop), ("notice", Severity::Notice)];
        Ok(Self {
            tolerate: fields.read("tolerate", Node::share)?.unwrap_or(0.0),
            severity: fields.read("severity", |node| node.choice(&severities))?.unwrap_or_default(),
            why: fields.read("why", Node::text)?,
            ..self
        })
    }
}

impl Test {
    /// The column that a rule under `columns` is about.
    pub fn column(&self) -> Option<&str> {
        match self {
            Self::Exists(column)
            | Self::Type(column, _)
            | Self::Required(column)
            | Self::MaxNull(column, _)
            | Self::Min(column, _)
            | Self::Max(column, _)
            | Self::Allowed(column, _)
            | Self::Pattern(column, _)
            | Self::Unique(column)
            | Self::References { column, .. }
            | Self::FreshWithin(column, _) => Some(column),
            Self::Key(_) | Self::Row(_) | Self::Measure { .. } => None,
        }
    }

    pub fn sql(&self) -> Option<&Sql> {
        match self {
            Self::Row(sql) | Self::Measure { expect: sql, .. } => Some(sql),
            _ => None,
        }
    }
}

/// None for a rule that is switched off.
fn read_rule(rule: &str, column: String, value: &Node) -> Result<Option<Test>> {
    Ok(Some(match rule {
        "required" | "unique" if !value.flag()? => return Ok(None),
        "required" => Test::Required(column),
        "unique" => Test::Unique(column),
        "max_null" => Test::MaxNull(column, value.share()?),
        "min" => Test::Min(column, value.scalar()?),
        "max" => Test::Max(column, value.scalar()?),
        "allowed" if value.items().is_empty() => return Err(value.expected("a list of values")),
        "allowed" => Test::Allowed(column, value.items().iter().map(Node::scalar).collect::<Result<_>>()?),
        "pattern" => {
            let pattern = value.text()?;
            if let Err(error) = regex::Regex::new(&pattern) {
                let said = error.to_string();
                let cause = said.lines().last().unwrap_or_default().trim_start_matches("error: ");
                return Err(value.line.problem(format!("`{pattern}` is not a regular expression: {cause}")));
            }
            Test::Pattern(column, pattern)
        }
        "references" => match value.text()?.split_once('.') {
            Some((asset, target)) => {
                Test::References { column, asset: asset.to_lowercase(), target: target.to_owned() }
            }
            None => return Err(value.expected("an asset and its column, as in `customers.id`")),
        },
        _ => Test::FreshWithin(column, value.parsed()?),
    }))
}

fn read_drift(node: &Node) -> Result<Drift> {
    node.choice(&[("off", Drift::Off), ("notice", Drift::Notice), ("stop", Drift::Stop)])
}

fn read_format(node: &Node) -> Result<String> {
    let format = node.text()?;
    match format.contains('%') && chrono::format::StrftimeItems::new(&format).parse().is_ok() {
        true => Ok(format),
        false => Err(node.expected("a strftime pattern, such as \"%d/%m/%Y\"")),
    }
}
