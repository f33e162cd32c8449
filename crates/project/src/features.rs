//! Feature groups, and the training sets that join them to labelled rows.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;
use tidegate_core::settings::Window;
use tidegate_core::{Digest, Duration};

use crate::problem::{Located, Result};
use crate::sql::{Expression, Sql};
use crate::yaml::{Node, read_text};

#[derive(Clone, Debug, Serialize)]
pub struct FeatureGroup {
    pub from: Located<String>,
    pub entity: Vec<String>,
    pub time: String,
    pub known_at: Option<String>,
    pub ttl: Option<Duration>,
    pub max_lag: Option<Duration>,
    pub values: Vec<Feature>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Feature {
    pub name: String,
    /// Row-wise SQL; none for `count(*)`.
    pub input: Option<Sql>,
    /// None for the latest value.
    pub window: Option<Window>,
}

#[derive(Clone, Debug, Serialize)]
pub struct TrainingSet {
    pub from: Located<String>,
    pub time: String,
    pub features: Vec<Pick>,
    pub derive: Vec<(String, Sql)>,
    pub matures: Option<Duration>,
    pub guideline: Option<Guideline>,
}

/// Values that a training set takes from one group.
#[derive(Clone, Debug, Serialize)]
pub struct Pick {
    pub group: Located<String>,
    /// None for all of them.
    pub values: Option<Vec<String>>,
    /// From the group's entity columns to the training set's, where their names differ.
    pub on: BTreeMap<String, String>,
    pub prefix: String,
}

/// The instructions by which rows were labelled.
#[derive(Clone, Debug, Serialize)]
pub struct Guideline {
    pub path: String,
    pub digest: Digest,
    #[serde(skip)]
    pub text: String,
}

impl FeatureGroup {
    pub(crate) fn read(node: &Node) -> Result<Self> {
        let fields = node.fields(&["from", "entity", "time", "known_at", "ttl", "max_lag", "values"])?;
        let listed = fields.required("values")?.rejoined();
        let values: Vec<Feature> =
            listed.entries()?.iter().map(|(name, node)| Feature::read(&name.value, node)).collect::<Result<_>>()?;
        if values.is_empty() {
            return Err(listed.expected("at least one value, as in `orders_last_1h: count(*) over 1h`"));
        }
        if let Some(ttl) = fields.get("ttl").filter(|_| values.iter().all(|value| value.window.is_some())) {
            return Err(ttl.line.problem("`ttl` limits latest values, and this group has only windows"));
        }
        Ok(Self {
            from: asset_name(fields.required("from")?)?,
            entity: fields.required("entity")?.names()?,
            time: fields.required("time")?.text()?,
            known_at: fields.read("known_at", Node::text)?,
            ttl: fields.read("ttl", Node::parsed)?,
            max_lag: fields.read("max_lag", Node::parsed)?,
            values,
        })
    }
}

impl Feature {
    fn read(name: &str, node: &Node) -> Result<Self> {
        let text = node.scalar()?.to_string();
        let name = name.to_owned();
        let over = text.trim_end().rsplit_once(char::is_whitespace).and_then(|(rest, length)| {
            let (call, word) = rest.trim_end().rsplit_once(char::is_whitespace)?;
            word.eq_ignore_ascii_case("over").then_some((call, length))
        });
        let Some((call, length)) = over else {
            let hint = format!("give an aggregate a window, as in `{text} over 24h`");
            let input = Expression::read(node)?.row_wise().map_err(|problem| problem.hint(hint))?;
            return Ok(Self { name, input: Some(input), window: None });
        };
        let length: Duration = length.parse().map_err(|message: String| node.line.problem(message))?;
        if length.0 == 0 {
            return Err(node.line.problem("a window of no length holds no rows"));
        }
        let (aggregate, input) = Expression::parse(call, node.line)?.aggregate()?;
        Ok(Self { name, input, window: Some(Window { aggregate, length }) })
    }
}

impl TrainingSet {
    pub(crate) fn read(node: &Node, root: &Path) -> Result<Self> {
        let fields = node.fields(&["from", "time", "features", "derive", "matures", "guideline"])?;
        let mut derive = Vec::new();
        for (name, node) in fields.get("derive").map(Node::rejoined).as_ref().map_or(Ok(&[][..]), Node::entries)? {
            derive.push((name.value.clone(), Expression::read(node)?.row_wise()?));
        }
        let guideline = |node: &Node| {
            let path = node.text()?;
            let text = read_text(&root.join(&path))
                .map_err(|cause| node.line.problem(format!("`{path}`: {}", cause.message)))?;
            Ok(Guideline { path: node.scalar()?.to_string(), digest: Digest::of_bytes(text.as_bytes()), text })
        };
        Ok(Self {
            from: asset_name(fields.required("from")?)?,
            time: fields.required("time")?.text()?,
            features: fields
                .read("features", |node| node.items().iter().map(Pick::read).collect())?
                .unwrap_or_default(),
            derive,
            matures: fields.read("matures", Node::parsed)?,
            // A parcel has no folder, and its reader no use for the guideline.
            guideline: if root.as_os_str().is_empty() { None } else { fields.read("guideline", guideline)? },
        })
    }
}

impl Pick {
    fn read(node: &Node) -> Result<Self> {
        let long = node.is_map().then(|| node.fields(&["group", "values", "on", "prefix"])).transpose()?;
        let Located { value: named, line } =
            long.as_ref().map_or(Ok(node), |long| long.required("group"))?.located()?;
        let (group, value) =
            named.split_once('.').map_or((named.as_str(), None), |(group, value)| (group, Some(value)));
        let group = Located { value: group.to_lowercase(), line };
        let mut pick = Self {
            group,
            values: value.map(|value| vec![value.to_owned()]),
            on: BTreeMap::new(),
            prefix: String::new(),
        };
        if let Some(long) = long {
            pick.values = long.read("values", Node::names)?.or(pick.values);
            pick.prefix = long.read("prefix", Node::text)?.unwrap_or_default();
            for (theirs, ours) in long.read("on", Node::entries)?.unwrap_or_default() {
                pick.on.insert(theirs.value.clone(), ours.text()?);
            }
        }
        Ok(pick)
    }

    /// The values that it takes, in the order in which they become columns.
    pub fn of<'a>(&self, group: &'a FeatureGroup) -> Vec<&'a Feature> {
        match &self.values {
            Some(names) => {
                names.iter().filter_map(|name| group.values.iter().find(|value| value.name == *name)).collect()
            }
            None => group.values.iter().collect(),
        }
    }
}

pub(crate) fn asset_name(node: &Node) -> Result<Located<String>> {
    Ok(Located { value: node.text()?.to_lowercase(), line: node.line })
}
