//! `model`: what is learned, from which table, and on which rows it is judged.

use serde::Serialize;
use tidegate_core::settings::{METRICS, Split, SplitBy};
use tidegate_core::words::suggest;

use crate::contract::{Check, Contract};
use crate::features::asset_name;
use crate::problem::{Located, Result};
use crate::sql::Expression;
use crate::yaml::{Fields, Node};

#[derive(Clone, Debug, Serialize)]
pub struct Model {
    pub from: Located<String>,
    pub label: String,
    pub inputs: Vec<String>,
    pub split: Split,
    pub l2: f64,
    pub threshold: f64,
    pub weight: Option<String>,
    pub allow_pii: Vec<String>,
}

impl Model {
    pub(crate) fn read(node: &Node) -> Result<Self> {
        let known = ["from", "label", "inputs", "algorithm", "params", "split", "allow_pii"];
        let fields = node.fields(&known, &["seeds", "promote_if"])?;
        let algorithm = fields.required("algorithm")?;
        if !algorithm.choice(&[("logistic", true), ("linear", false), ("boosted_trees", false)])? {
            return Err(algorithm.line.not_built(format_args!("`{}`", algorithm.text()?)));
        }
        let (label, listed) = (fields.required("label")?.text()?, fields.required("inputs")?);
        let inputs = listed.names()?;
        if inputs.iter().any(|input| input.eq_ignore_ascii_case(&label)) {
            return Err(listed.line.problem(format!("the label `{label}` cannot also be an input")));
        }
        let mut model = Self {
            from: asset_name(fields.required("from")?)?,
            label,
            inputs,
            split: fields.read("split", read_split)?.unwrap_or(Split { test: 0.3, by: SplitBy::Key }),
            l2: 1.0,
            threshold: 0.5,
            weight: None,
            allow_pii: fields.read("allow_pii", Node::names)?.unwrap_or_default(),
        };
        if let Some(params) =
            fields.read("params", |node| node.fields(&["l2", "threshold", "weight"], &["resample"]))?
        {
            let l2 = |node: &Node| node.number("a number, 0 or more", |l2: &f64| l2.is_finite() && *l2 >= 0.0);
            model.l2 = params.read("l2", l2)?.unwrap_or(model.l2);
            model.threshold = params.read("threshold", Node::share)?.unwrap_or(model.threshold);
            model.weight = params.read("weight", Node::text)?;
        }
        Ok(model)
    }
}

/// A model's `checks`, which can name only its metrics.
pub(crate) fn read_checks(fields: &Fields) -> Result<Contract> {
    let mut contract = Contract::default();
    for node in fields.get("checks").map(Node::rejoined).iter().flat_map(Node::items) {
        let check = Check::read(node, true)?;
        if let Some(sql) = check.test.sql() {
            let expression = Expression::parse(&sql.text, sql.line)?;
            if let Some(name) = sql.names.iter().find(|name| !METRICS.contains(&name.as_str())) {
                return Err(sql.line.problem(format!("`{name}` is not a metric")).hint(suggest(name, METRICS)));
            }
            expression.row_wise()?;
        }
        contract.add(check)?;
    }
    Ok(contract)
}

fn read_split(node: &Node) -> Result<Split> {
    let fields = node.fields(&["test", "time", "group"], &[])?;
    let test =
        fields.read("test", |node| node.number("a share above 0 and below 1", |share| *share > 0.0 && *share < 1.0))?;
    let by = match fields.any_of(&["time", "group"]).map(|_| fields.one_of(&["time", "group"])).transpose()? {
        Some(("time", column)) => SplitBy::Time(column.text()?),
        Some((_, columns)) => SplitBy::Group(columns.names()?),
        None => SplitBy::Key,
    };
    Ok(Split { test: test.unwrap_or(0.3), by })
}
