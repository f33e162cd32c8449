//! `tests/*.yaml`: given rows, and the rows that an asset should make of them.

use indexmap::IndexMap;
use tidegate_core::Instant;
use tidegate_core::words::suggest;

use crate::problem::{Line, Located, Problem, Problems, Result};
use crate::project::files_under;
use crate::yaml::{Literal, Node, read_text};
use crate::{Kind, Project, Vars};

/// A cell that is none is missing.
pub type Row = IndexMap<String, Option<Literal>>;

#[derive(Clone, Debug)]
pub struct StepTest {
    pub name: String,
    pub file: String,
    pub line: Line,
    pub asset: String,
    pub given: IndexMap<String, Vec<Row>>,
    pub expect: Vec<Row>,
    pub vars: Vars,
    pub as_of: Option<Instant>,
    /// A time in the one partition to build.
    pub partition: Option<Instant>,
}

impl Project {
    /// A file holds one test, or a list of them.
    pub fn tests(&self) -> Result<Vec<StepTest>, Problems> {
        let (mut tests, mut problems) = (Vec::new(), Vec::new());
        for file in
            files_under(&self.root, "tests")?.iter().filter(|file| file.ends_with(".yaml") || file.ends_with(".yml"))
        {
            let node = read_text(&self.root.join(file)).and_then(|text| Node::parse(&text, &self.env));
            match node.and_then(|node| {
                node.items().iter().map(|node| StepTest::read(self, file, node)).collect::<Result<Vec<_>>>()
            }) {
                Ok(found) => tests.extend(found),
                Err(problem) => problems.push(problem.in_file(file)),
            }
        }
        if problems.is_empty() { Ok(tests) } else { Err(Problems(problems)) }
    }
}

impl StepTest {
    fn read(project: &Project, file: &str, node: &Node) -> Result<Self> {
        let fields = node.fields(&["name", "asset", "given", "expect", "vars", "as_of", "partition"])?;
        let find = |Located { value, line }: &Located<String>| {
            project.asset(value).map_err(|problem| Problem { line: Some(line.0), ..problem })
        };
        let named = fields.required("asset")?.located()?;
        let asset = find(&named)?;
        if matches!(asset.kind, Kind::Model(_) | Kind::Predictions(_)) {
            return Err(named.line.problem("a model is judged by its `checks`, and not by given rows"));
        }
        let mut given = IndexMap::new();
        for (table, node) in fields.read("given", Node::entries)?.unwrap_or_default() {
            let found = find(table)?;
            if !found.is_table()
                || project.select(std::slice::from_ref(&asset.name))?.iter().all(|needed| needed.name != found.name)
            {
                return Err(table
                    .line
                    .problem(format!("`{}` is not a table that `{}` is built from", found.name, asset.name)));
            }
            given.insert(found.name.clone(), read_rows(node)?);
        }
        let mut vars = project.vars.clone();
        for (name, node) in fields.read("vars", Node::entries)?.unwrap_or_default() {
            if vars.insert(name.value.clone(), node.scalar()?).is_none() {
                return Err(name
                    .line
                    .problem(format!("there is no variable `{}`", name.value))
                    .hint(suggest(&name.value, project.vars.keys().map(String::as_str))));
            }
        }
        let instant = |node: &Node| node.instant(project.zone);
        let is_sliced = asset.is_sliced();
        if let Some(partition) = fields.get("partition").filter(|_| !is_sliced) {
            return Err(partition.line.problem(format!("`{}` is not a step with partitions", asset.name)));
        }
        if is_sliced && fields.any_of(&["partition", "as_of"]).is_none() {
            return Err(node
                .line
                .problem(format!("`{}` has partitions, so its test needs `partition` or `as_of`", asset.name)));
        }
        Ok(Self {
            name: fields.read("name", Node::text)?.unwrap_or_else(|| asset.name.clone()),
            file: file.to_owned(),
            line: node.line,
            asset: asset.name.clone(),
            expect: read_rows(fields.required("expect")?)?,
            as_of: fields.read("as_of", instant)?,
            partition: fields.read("partition", instant)?,
            given,
            vars,
        })
    }
}

fn read_rows(node: &Node) -> Result<Vec<Row>> {
    let cell = |(name, node): &(Located<String>, Node)| {
        Ok((name.value.clone(), (!node.is_null()).then(|| node.scalar()).transpose()?.map(|scalar| scalar.value)))
    };
    node.items().iter().map(|row| row.entries()?.iter().map(cell).collect()).collect()
}
