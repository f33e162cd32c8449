//! `instances`: the same assets on fresh, frozen, sampled or limited data.

use indexmap::IndexMap;
use tidegate_core::words::{quoted, suggest};
use tidegate_core::{Instant, Zone};

use crate::problem::{Line, Located, Problem, Result};
use crate::yaml::{Fields, Node};
use crate::{Asset, Check, Drift, Kind, Severity, Test};

/// The instance of a project that names none.
pub const DEFAULT_INSTANCE: &str = "default";

const KEYS: [&str; 9] = ["from", "frozen", "sample", "until", "limit", "vars", "online", "engine", "alerts"];

pub type Instances = IndexMap<String, Instance>;

#[derive(Clone, Debug, Default)]
pub struct Instance {
    pub name: String,
    /// The instance whose published sources it takes.
    pub from: Option<String>,
    pub frozen: bool,
    pub sample: Option<Sample>,
    /// For each column, the first moment that is left out.
    pub until: Vec<(SourceColumn, Instant)>,
    pub limit: Option<usize>,
    pub line: Line,
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct Sample {
    pub by: SourceColumn,
    pub size: Size,
    pub cover: bool,
}

#[derive(Clone, Copy, Debug, serde::Serialize)]
pub enum Size {
    Share(f64),
    Keys(usize),
}

#[derive(Clone, Debug, serde::Serialize)]
pub struct SourceColumn {
    pub source: String,
    pub column: String,
    pub line: Line,
}

impl Instance {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// It names a folder, on file systems that ignore letter case too.
    pub fn check_name(name: &str) -> Result<()> {
        let is_plain = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || "_-".contains(letter);
        if (1..=64).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with('-') {
            return Ok(());
        }
        let hint = "use up to 64 small letters, digits, `_` and `-`".to_owned();
        Err(Problem::new(format!("`{name}` cannot be an instance's name")).hint(hint))
    }

    /// The settings of one instance, whose `vars`, `online`, `engine` and `alerts` are read only if it is the chosen one.
    pub(crate) fn fields(node: &Node) -> Result<Fields<'_>> {
        node.fields(&KEYS)
    }

    pub(crate) fn read_all(node: &Node, zone: Zone) -> Result<Instances> {
        let read = |(name, node): &(Located<String>, Node)| Ok((name.value.clone(), Self::read(name, node, zone)?));
        let all: Instances = node.entries()?.iter().map(read).collect::<Result<_>>()?;
        for instance in all.values() {
            if let Some(from) = instance.from.as_ref().filter(|from| !all.contains_key(*from)) {
                let hint = suggest(from, all.keys().map(String::as_str));
                return Err(instance
                    .line
                    .problem(format!("`from` names `{from}`, which is not an instance"))
                    .hint(hint));
            }
            if instance.descent(&all).nth(all.len()).is_some() {
                let message = format!("`from` leads round in a circle from `{}`", instance.name);
                return Err(instance.line.problem(message).hint("one instance must load the sources".to_owned()));
            }
        }
        if all.is_empty() { Err(node.expected("at least one instance")) } else { Ok(all) }
    }

    fn read(name: &Located<String>, node: &Node, zone: Zone) -> Result<Self> {
        Self::check_name(&name.value).map_err(|problem| Problem { line: Some(name.line.0), ..problem })?;
        let fields = Self::fields(node)?;
        let from = fields.read("from", Node::text)?;
        match (&from, fields.any_of(&["sample", "until"]), fields.get("limit")) {
            (None, Some(key), _) => {
                let hint = "name the instance whose sources it cuts, as in `from: full_stable`".to_owned();
                return Err(key.line.problem(format!("`{}` needs `from`", key.value)).hint(hint));
            }
            (Some(_), _, Some(limit)) => {
                let hint = "to take part of another instance, use `sample`".to_owned();
                return Err(limit.line.problem("`limit` runs the real loaders, so it takes no `from`").hint(hint));
            }
            _ => {}
        }
        let cut = |(column, time): &(Located<String>, Node)| Ok((SourceColumn::read(column)?, time.instant(zone)?));
        Ok(Self {
            name: name.value.clone(),
            from,
            frozen: fields.read("frozen", Node::flag)?.unwrap_or(false),
            sample: fields.read("sample", Sample::read)?,
            until: fields.read("until", Node::entries)?.unwrap_or_default().iter().map(cut).collect::<Result<_>>()?,
            limit: fields.read("limit", |node| node.number("a number of rows, from 1", |rows| *rows > 0))?,
            line: name.line,
        })
    }

    /// Itself, the instance that it is from, and so on to the one that loads the sources.
    pub fn descent<'a>(&'a self, all: &'a Instances) -> impl Iterator<Item = &'a Self> {
        std::iter::successors(Some(self), |instance| all.get(instance.from.as_ref()?))
    }

    /// Whether it holds too few rows for their statistics to mean anything.
    pub fn is_small(&self, all: &Instances) -> bool {
        self.descent(all).any(|instance| instance.sample.is_some() || instance.limit.is_some())
    }

    /// The columns that it cuts by must be those of sources.
    pub(crate) fn check(&self, assets: &IndexMap<String, Asset>) -> Result<()> {
        for SourceColumn { source, line, .. } in
            self.sample.iter().map(|sample| &sample.by).chain(self.until.iter().map(|(column, _)| column))
        {
            let sources = assets.values().filter(|asset| asset.reads_outside()).map(|asset| asset.name.as_str());
            let (problem, hint) = match assets.get(source) {
                Some(asset) if asset.reads_outside() => continue,
                Some(asset) => (
                    format!("`{source}` is a {}, and an instance cuts only sources", asset.kind.noun()),
                    Some(format!("name a column of one of {}", quoted(sources))),
                ),
                None => (format!("there is no source named `{source}`"), suggest(source, sources)),
            };
            return Err(line.problem(problem).hint(hint));
        }
        Ok(())
    }

    /// Limits a source, and turns into notices the checks that part of the data could fail though the whole passes.
    pub(crate) fn adapt(&self, all: &Instances, asset: &mut Asset) {
        let limit = self.descent(all).find_map(|instance| instance.limit);
        if let Kind::Source(source) = &mut asset.kind {
            source.reading.limit = limit;
        }
        let is_cut = asset.reads_outside() && self.descent(all).any(|instance| !instance.until.is_empty());
        if !is_cut && !self.is_small(all) {
            return;
        }

        let is_soft = |check: &&mut Check| {
            check.is_about_many() || limit.is_some() && matches!(check.test, Test::References { .. })
        };
        asset.contract.checks.iter_mut().filter(is_soft).for_each(|check| check.severity = Severity::Notice);
        let modes = asset.contract.columns.iter_mut().map(|facts| &mut facts.drift).chain([&mut asset.contract.drift]);
        modes.filter(|mode| **mode == Some(Drift::Stop)).for_each(|mode| *mode = Some(Drift::Notice));
        asset.contract.default_drift = Drift::Notice;
    }
}

impl Sample {
    fn read(node: &Node) -> Result<Self> {
        let fields = node.fields(&["by", "share", "keys", "cover"])?;
        let size = match fields.one_of(&["share", "keys"])? {
            ("share", node) => Size::Share(
                node.number("a share above 0 and up to 1, such as 0.1", |share| *share > 0.0 && *share <= 1.0)?,
            ),
            (_, node) => Size::Keys(node.number("a number of keys, from 1", |keys| *keys > 0)?),
        };
        let (by, cover) = (fields.required("by")?.located()?, fields.read("cover", Node::flag)?.unwrap_or(false));
        Ok(Self { by: SourceColumn::read(&by)?, size, cover })
    }
}

impl SourceColumn {
    fn read(Located { value, line }: &Located<String>) -> Result<Self> {
        let (source, column) = value
            .split_once('.')
            .ok_or_else(|| line.problem(format!("expected SOURCE.COLUMN, as in `customers.id`, found `{value}`")))?;
        Ok(Self { source: source.to_lowercase(), column: column.to_owned(), line: *line })
    }
}
