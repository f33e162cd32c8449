//! `model` and `predictions`: what is learned, from which table, and how it is judged.

use serde::Serialize;
use tidegate_core::learning::{Algorithm, CLASS_METRICS, METRICS, NUMBER_METRICS, Resample, Trees};
use tidegate_core::settings::{Split, SplitBy};
use tidegate_core::words::suggest;

use crate::Function;
use crate::contract::{Check, Contract};
use crate::features::asset_name;
use crate::problem::{Located, Result};
use crate::sql::{Expression, Sql};
use crate::yaml::{Fields, Node};

/// What `promote_if` calls the model that is serving.
pub const CHAMPION: &str = "champion";

#[derive(Clone, Debug, Serialize)]
pub struct Model {
    pub from: Located<String>,
    pub label: String,
    pub inputs: Vec<String>,
    pub split: Split,
    /// None if `function` fits it.
    pub algorithm: Option<Algorithm>,
    #[serde(skip)]
    pub function: Option<Function>,
    pub threshold: f64,
    pub weight: Option<String>,
    pub resample: Option<Resample>,
    pub seeds: Vec<u64>,
    pub promote_if: Vec<Sql>,
    pub allow_pii: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Predictions {
    pub model: Located<String>,
    pub from: Located<String>,
}

impl Model {
    pub(crate) fn read(node: &Node, function: Option<Function>) -> Result<Self> {
        let known = ["from", "label", "inputs", "algorithm", "params", "split", "seeds", "promote_if", "allow_pii"];
        let fields = node.fields(&known)?;
        let (label, listed) = (fields.required("label")?.text()?, fields.required("inputs")?);
        let inputs = listed.names()?;
        if inputs.iter().any(|input| input.eq_ignore_ascii_case(&label)) {
            return Err(listed.line.problem(format!("the label `{label}` cannot also be an input")));
        }
        let (name, own): (_, &[&str]) = match (&function, fields.get("algorithm")) {
            (Some(_), Some(algorithm)) => {
                return Err(algorithm.line.problem("a Python model's function is its algorithm"));
            }
            (Some(_), None) => ("python", &["threshold", "resample"]),
            (None, _) => fields.required("algorithm")?.choice(&[
                ("logistic", ("logistic", &["threshold", "resample", "weight", "l2"][..])),
                ("linear", ("linear", &["weight", "l2"])),
                (
                    "boosted_trees",
                    ("trees", &["threshold", "resample", "weight", "l2", "trees", "depth", "learning_rate", "sample"]),
                ),
            ])?,
        };
        let nothing = Node::NOTHING;
        let params = fields.get("params").unwrap_or(&nothing).fields(own)?;
        let l2 =
            params.read("l2", |node| node.number("a number, 0 or more", |l2: &f64| l2.is_finite() && *l2 >= 0.0))?;
        let algorithm = match name {
            "logistic" => Some(Algorithm::Logistic { l2: l2.unwrap_or(1.0) }),
            "linear" => Some(Algorithm::Linear { l2: l2.unwrap_or(1.0) }),
            "trees" => Some(Algorithm::BoostedTrees(read_trees(&params, l2)?)),
            _ => None,
        };
        let seeds = |node: &Node| {
            node.names().and_then(|_| {
                node.items()
                    .iter()
                    .map(|seed| seed.number("a whole number from 0 to 4,294,967,295", |seed| *seed <= u32::MAX.into()))
                    .collect()
            })
        };
        let condition = |node: &Node| on_metrics(Expression::read(node)?, algorithm.as_ref(), true);
        Ok(Self {
            from: asset_name(fields.required("from")?)?,
            split: fields.read("split", read_split)?.unwrap_or(Split { test: 0.3, by: SplitBy::Key }),
            threshold: params.read("threshold", Node::share)?.unwrap_or(0.5),
            weight: params.read("weight", Node::text)?,
            resample: params.read("resample", |node| node.choice(&[("up", Resample::Up), ("down", Resample::Down)]))?,
            seeds: fields.read("seeds", seeds)?.unwrap_or_else(|| vec![1]),
            promote_if: fields
                .read("promote_if", |node| node.rejoined().items().iter().map(condition).collect())?
                .unwrap_or_default(),
            allow_pii: fields.read("allow_pii", Node::names)?.unwrap_or_default(),
            label,
            inputs,
            algorithm,
            function,
        })
    }

    /// Its `checks`, which can name only its metrics.
    pub(crate) fn read_checks(&self, fields: &Fields) -> Result<Contract> {
        let mut contract = Contract::default();
        for node in fields.get("checks").map(Node::rejoined).iter().flat_map(Node::items) {
            let check = Check::read(node, true)?;
            if let Some(sql) = check.test.sql() {
                on_metrics(Expression::parse(&sql.text, sql.line)?, self.algorithm.as_ref(), false)?;
            }
            contract.add(check)?;
        }
        Ok(contract)
    }
}

impl Predictions {
    pub(crate) fn read(node: &Node) -> Result<Self> {
        let fields = node.fields(&["model", "from"])?;
        Ok(Self { model: asset_name(fields.required("model")?)?, from: asset_name(fields.required("from")?)? })
    }
}

fn on_metrics(expression: Expression, algorithm: Option<&Algorithm>, has_champion: bool) -> Result<Sql> {
    let metrics: &[&str] = match algorithm {
        Some(Algorithm::Logistic { .. }) => &CLASS_METRICS,
        Some(Algorithm::Linear { .. }) => &NUMBER_METRICS,
        _ => &METRICS,
    };
    let sql = expression.row_wise()?;
    match sql.names.iter().find(|name| !(metrics.contains(&name.as_str()) || has_champion && *name == CHAMPION)) {
        Some(name) if name == CHAMPION => Err(sql.line.problem("only `promote_if` can compare with the champion")),
        Some(name) => Err(sql
            .line
            .problem(format!("`{name}` is not a metric of this model"))
            .hint(suggest(name, metrics.iter().copied()))),
        None => Ok(sql),
    }
}

fn read_trees(params: &Fields, l2: Option<f64>) -> Result<Trees> {
    let (usual, share) = (Trees::default(), |node: &Node| {
        node.number("a share above 0, up to 1", |share| *share > 0.0 && *share <= 1.0)
    });
    let count = |node: &Node| node.number("a whole number, 1 or more", |count| *count > 0);
    Ok(Trees {
        trees: params.read("trees", count)?.unwrap_or(usual.trees),
        depth: params.read("depth", count)?.unwrap_or(usual.depth),
        learning_rate: params.read("learning_rate", share)?.unwrap_or(usual.learning_rate),
        sample: params.read("sample", share)?.unwrap_or(usual.sample),
        l2: l2.unwrap_or(usual.l2),
    })
}

fn read_split(node: &Node) -> Result<Split> {
    let fields = node.fields(&["test", "time", "group"])?;
    let test =
        fields.read("test", |node| node.number("a share above 0 and below 1", |share| *share > 0.0 && *share < 1.0))?;
    let by = match fields.any_of(&["time", "group"]).map(|_| fields.one_of(&["time", "group"])).transpose()? {
        Some(("time", column)) => SplitBy::Time(column.text()?),
        Some((_, columns)) => SplitBy::Group(columns.names()?),
        None => SplitBy::Key,
    };
    Ok(Split { test: test.unwrap_or(0.3), by })
}
