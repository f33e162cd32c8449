//! Reads an asset from its YAML, SQL or Python file.

use std::path::Path;

use tidegate_core::{Column, Duration, Zone};

use crate::contract::{self, Contract, Spelling};
use crate::loading::{self, Loading};
use crate::problem::{Line, Problem, Result};
use crate::sql::Query;
use crate::yaml::{Fields, Node};
use crate::{
    Asset, Env, FeatureGroup, Function, Kind, Model, Predictions, Project, Retry, Source, Step, TrainingSet, step,
};

const KINDS: [&str; 5] = ["source", "features", "training_set", "model", "predictions"];
const COMMON: [&str; 4] = ["description", "retry", "timeout", "schedule"];

/// What reading an asset needs from its project.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings<'a> {
    pub root: &'a Path,
    pub zone: Zone,
    pub env: &'a Env,
}

impl Asset {
    pub(crate) fn from_yaml(name: &str, file: &str, text: &str, around: Surroundings) -> Result<Self> {
        let node = Node::parse(text, around.env)?;
        let fields = table_fields(&node, &KINDS)?;
        let (kind, body) = fields.one_of(&KINDS)?;
        Self::of_kind(name, file, &fields, (kind, body), None, around)
    }

    /// With a `model` header it fits a model. If it names no asset and has no partitions, it is a source.
    pub(crate) fn from_python(name: &str, file: &str, text: &str, around: Surroundings) -> Result<Self> {
        let node = Node::parse(&tidegate_python::header(text).map_err(step::problem)?, around.env)?;
        let (fields, mut function) =
            (table_fields(&node, &["model", "slice"])?, Function::read(around.root, file, text)?);
        let (parameters, line) = (function.script.parameters.clone(), Line(function.script.line));
        for (table, by) in fields.read("slice", Node::entries)?.unwrap_or_default() {
            if fields.get("partition").is_none() || !parameters.contains(&table.value) {
                return Err(table.line.problem(format!(
                    "`slice` cuts an input of a step with a `partition`, and `{}` is not one",
                    table.value
                )));
            }
            function.slice.insert(table.value.to_lowercase(), by.text()?);
        }
        let kind = match fields.get("model") {
            Some(_) if parameters.len() != 1 => {
                return Err(line.problem("a model's function takes `train`, and `context` if it likes"));
            }
            Some(model) => ("model", model),
            None if parameters.is_empty() && fields.get("partition").is_none() => ("source", &node),
            None => ("step", &node),
        };
        Self::of_kind(name, file, &fields, kind, Some(function), around)
    }

    fn of_kind(
        name: &str,
        file: &str,
        fields: &Fields,
        (kind, body): (&str, &Node),
        function: Option<Function>,
        around: Surroundings,
    ) -> Result<Self> {
        let (loading, contract) = read_table(fields, kind, around.zone)?;
        let (kind, contract) = match (kind, function) {
            ("model", function) => {
                let model = Model::read(body, function)?;
                let checks = model.read_checks(fields)?;
                (Kind::Model(model), checks)
            }
            ("source", Some(function)) => (Kind::Source(Source::of_function(function, &contract)), contract),
            (_, Some(function)) => (Kind::Step(Step::Python(function)), contract),
            ("source", _) => (Kind::Source(Source::read(body, &contract, loading.upsert.is_some())?), contract),
            ("features", _) => (Kind::Features(FeatureGroup::read(body)?), contract),
            ("predictions", _) => (Kind::Predictions(Predictions::read(body)?), contract),
            _ => (Kind::TrainingSet(TrainingSet::read(body, around.root)?), contract),
        };
        Self::new(name, file, fields, kind, loading, contract)?.consistent(fields)
    }

    /// A training set that is in no file: `features` joined to the rows of `from`.
    pub fn joining(name: &str, from: &str, time: &str, features: &[String], project: &Project) -> Result<Self> {
        let text = serde_json::json!({"training_set": {"from": from, "time": time, "features": features}}).to_string();
        let asset = Self::from_yaml(
            name,
            name,
            &text,
            Surroundings { root: &project.root, zone: project.zone, env: &project.env },
        )?;
        if let Kind::TrainingSet(set) = &asset.kind {
            crate::graph::check_picks(&project.assets, set).map_err(|problem| Problem { line: None, ..problem })?;
        }
        Ok(asset)
    }

    pub(crate) fn from_sql(name: &str, file: &str, text: &str, around: Surroundings) -> Result<Self> {
        let (header, query) = split_header(text)?;
        let node = Node::parse(&header, around.env)?;
        let fields = table_fields(&node, &[])?;
        let (loading, contract) = read_table(&fields, "step", around.zone)?;
        Self::new(name, file, &fields, Kind::Step(Step::Sql(Query::step(&query)?)), loading, contract)?
            .consistent(&fields)
    }

    /// A contract outside any project, as a source that reads `files`. It may be any table's YAML or SQL file.
    pub fn standalone(file: &str, text: &str, zone: Zone, env: &Env) -> Result<Self> {
        let path = Path::new(file);
        let header = if path.extension().is_some_and(|end| end.eq_ignore_ascii_case("sql")) {
            split_header(text)?.0
        } else {
            text.to_owned()
        };
        let node = Node::parse(&header, env)?;
        let fields = table_fields(&node, &["source", "training_set", "predictions"])?;
        let (loading, contract) = read_table(&fields, "contract", zone)?;
        let anywhere = Node::parse("files: '*'", env)?;
        let source = Source::read(fields.get("source").unwrap_or(&anywhere), &contract, loading.upsert.is_some())?;
        let name = path.file_name().and_then(|name| name.to_str()?.split('.').next()).unwrap_or("contract");
        Self::new(&name.to_lowercase(), file, &fields, Kind::Source(source), loading, contract)
    }

    /// Settings that are each right, but not together.
    fn consistent(self, fields: &Fields) -> Result<Self> {
        let Self { kind, loading, contract, .. } = &self;
        let line = |key: &str| fields.get(key).map_or(Line(1), |node| node.line);
        let is_source = matches!(kind, Kind::Source(_));
        match &loading.partition {
            Some(partition) if is_source && partition.start.is_some() => {
                let hint = "to leave out earlier rows, use `drop`".to_owned();
                return Err(line("partition")
                    .problem("a source's rows go where `by` says, so it takes no `start`")
                    .hint(hint));
            }
            Some(partition) if !is_source && partition.start.is_none() => {
                return Err(
                    line("partition").problem("a partitioned step needs `start`, the date of its first partition")
                );
            }
            None if loading.keep_history => return Err(line("history").problem("`history: keep` needs a `partition`")),
            _ => {}
        }
        let read_from_files =
            |facts: &&crate::ColumnFacts| facts.declared.format.is_some() || !facts.declared.aliases.is_empty();
        if let Some(facts) = contract.columns.iter().find(read_from_files).filter(|_| !is_source) {
            return Err(facts.line.problem("`format` and `aliases` apply only to a source's columns"));
        }
        Ok(self)
    }

    fn new(name: &str, file: &str, fields: &Fields, kind: Kind, loading: Loading, contract: Contract) -> Result<Self> {
        let once = Retry { attempts: 1, wait: Duration::seconds(1) };
        let retry = |node: &Node| {
            let fields = node.fields(&["attempts", "wait"])?;
            let attempts = fields
                .required("attempts")?
                .number("a number of attempts from 1 to 100", |count| (1..=100).contains(count))?;
            Ok(Retry { attempts, wait: fields.read("wait", Node::parsed)?.unwrap_or(once.wait) })
        };
        Ok(Self {
            name: name.to_owned(),
            file: file.to_owned(),
            text: Default::default(),
            description: fields.read("description", Node::text)?,
            kind,
            loading,
            contract,
            retry: fields.read("retry", retry)?.unwrap_or(once),
            timeout: fields.read("timeout", Node::parsed)?,
            schedule: fields.get("schedule").map(crate::Schedule::read),
        })
    }
}

/// The settings that tables share, less those that do not apply to this kind of asset.
fn read_table(fields: &Fields, kind: &str, zone: Zone) -> Result<(Loading, Contract)> {
    let barred: &[&str] = match kind {
        "contract" => &[],
        "source" => &["history"],
        "step" => &["new_columns"],
        "training_set" | "predictions" => &["new_columns", "upsert", "partition", "history"],
        "model" => &["columns", "key", "drift", "new_columns", "drop", "upsert", "partition", "history"],
        _ => &[contract::KEYS.as_slice(), &loading::KEYS].concat(),
    };
    if let Some(key) = fields.any_of(barred) {
        return Err(key.line.problem(format!("`{}` does not apply to this kind of asset ({kind})", key.value)));
    }
    let spell: Spelling = if matches!(kind, "source" | "contract") { Column::name_for } else { str::to_owned };
    let contract = if kind == "model" { Contract::default() } else { Contract::read(fields, spell)? };
    Ok((Loading::read(fields, &contract.key, spell, zone)?, contract))
}

fn table_fields<'a>(node: &'a Node, kinds: &[&str]) -> Result<Fields<'a>> {
    node.fields(&[kinds, &contract::KEYS, &loading::KEYS, &COMMON].concat())
}

/// The YAML between `/*---` and `---*/`, and the SQL around it, each on the lines where it stands in the file.
fn split_header(text: &str) -> Result<(String, String)> {
    let opens = |(at, _): &(usize, &str)| {
        text[at + 5..].starts_with(char::is_whitespace)
            && text[..*at].rsplit('\n').next().is_none_or(|lead| lead.trim().is_empty())
    };
    let Some((start, _)) = text.match_indices("/*---").find(opens) else { return Ok((String::new(), text.to_owned())) };
    let blank = |text: &str| "\n".repeat(text.matches('\n').count());
    let (before, rest) = (&text[..start], &text[start + 5..]);
    match rest.split_once("---*/") {
        Some((header, after)) => {
            Ok((blank(before) + header.trim_start_matches(' '), format!("{before}{}{after}", blank(header))))
        }
        None => Err(Line(blank(before).len() as u32 + 1)
            .problem("this header is never closed")
            .hint("end it with `---*/`".to_owned())),
    }
}
