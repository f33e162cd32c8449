//! `tidegate.yaml` and the assets beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rayon::prelude::*;
use tidegate_core::words::suggest;
use tidegate_core::{Column, Duration, Zone};

use crate::asset_file::Surroundings;
use crate::graph::{self, RUN_VARIABLES, SLICE_VARIABLES};
use crate::problem::{Problem, Problems, Result};
use crate::yaml::{Literal, Node, Scalar, read_text};
use crate::{Asset, Env};

pub const PROJECT_FILE: &str = "tidegate.yaml";

pub type Vars = BTreeMap<String, Scalar>;

#[derive(Clone, Debug)]
pub struct Project {
    pub root: PathBuf,
    pub name: String,
    pub zone: Zone,
    pub vars: Vars,
    pub retain: Duration,
    /// Upstream first.
    pub assets: IndexMap<String, Asset>,
    pub env: Env,
}

impl Project {
    /// The folder of the project that `folder` is in.
    pub fn find(folder: &Path) -> Result<PathBuf> {
        folder.ancestors().find(|folder| folder.join(PROJECT_FILE).is_file()).map(Path::to_owned).ok_or_else(|| {
            let message = format!("there is no {PROJECT_FILE} in {} or above it", folder.display());
            Problem::new(message).hint("start a project with `tidegate init`, or name one with `-C DIR`".to_owned())
        })
    }

    /// Reads everything. `overrides` are the `--var` arguments.
    pub fn load(root: &Path, overrides: &[(String, String)], env: Env) -> Result<Self, Problems> {
        let mut project = Self::settings(root, overrides, env)?;
        let around = Surroundings { root, zone: project.zone, env: &project.env };
        let read: Vec<_> =
            files_under(root, "assets")?.into_par_iter().filter_map(|file| read_asset(&file, around)).collect();
        let (mut assets, mut unread, mut problems) = (IndexMap::<String, Asset>::new(), BTreeSet::new(), Vec::new());
        for (name, asset) in read {
            match (asset, assets.get(&name)) {
                (Ok(asset), None) => drop(assets.insert(name, asset)),
                (Ok(asset), Some(first)) => {
                    problems.push(
                        Problem::new(format!("`{name}` is already defined in {}", first.file)).in_file(&asset.file),
                    );
                }
                (Err(problem), _) => {
                    unread.insert(name);
                    problems.push(problem);
                }
            }
        }
        problems.extend(graph::check(&assets, &unread, &project.vars));
        if !problems.is_empty() {
            problems.iter_mut().for_each(|problem| problem.message = project.env.redact(&problem.message));
            return Err(Problems(problems));
        }
        project.assets = graph::order(assets)?;
        Ok(project)
    }

    /// Reads `tidegate.yaml` alone, so that the store can be looked at while an asset is being edited.
    pub fn settings(root: &Path, overrides: &[(String, String)], env: Env) -> Result<Self> {
        let mut project = Self::read_settings(root, env).map_err(|problem| problem.in_file(PROJECT_FILE))?;
        for (name, text) in overrides {
            let Some(variable) = project.vars.get_mut(name) else {
                let hint = suggest(name, project.vars.keys().map(String::as_str));
                return Err(Problem::new(format!("`--var {name}` is not under `vars` in {PROJECT_FILE}")).hint(hint));
            };
            let value = if matches!(variable.value, Literal::Text(_)) {
                Literal::Text(text.clone())
            } else {
                Literal::guess(text)
            };
            *variable = Scalar { value, written: None };
        }
        Ok(project)
    }

    /// A project of no folder, for checking files against a contract.
    pub fn detached(env: Env) -> Self {
        let (root, name, retain) = (PathBuf::new(), String::new(), Duration::days(30));
        Self { root, name, zone: Zone::UTC, vars: Vars::new(), retain, assets: IndexMap::new(), env }
    }

    fn read_settings(root: &Path, env: Env) -> Result<Self> {
        let node = Node::parse(&read_text(&root.join(PROJECT_FILE))?, &env)?;
        let later = ["store", "online", "memory", "schedule", "alerts", "instances", "engine"];
        let fields = node.fields(&["name", "timezone", "vars", "retain"], &later)?;
        let mut project = Self { root: root.to_owned(), name: fields.required("name")?.text()?, ..Self::detached(env) };
        project.zone = fields.read("timezone", read_zone)?.unwrap_or(project.zone);
        project.retain = fields.read("retain", Node::parsed)?.unwrap_or(project.retain);
        for (name, node) in fields.read("vars", Node::entries)?.unwrap_or_default() {
            if RUN_VARIABLES.iter().chain(&SLICE_VARIABLES).any(|taken| *taken == name.value) {
                return Err(name
                    .line
                    .problem(format!("`${}` is set by Tidegate; give this variable another name", name.value)));
            }
            let mut variable = node.scalar()?;
            if matches!(&variable.value, Literal::Text(text) if variable.written.is_none() && text.contains("${") && project.env.is_missing_from(text))
            {
                continue;
            }
            if variable.written.is_some() {
                variable.value = Literal::guess(&variable.value.to_string());
            }
            project.vars.insert(name.value.clone(), variable);
        }
        Ok(project)
    }

    pub fn asset(&self, name: &str) -> Result<&Asset> {
        self.assets.get(&name.to_lowercase()).ok_or_else(|| {
            Problem::new(format!("there is no asset named `{name}`"))
                .hint(suggest(name, self.assets.keys().map(String::as_str)))
        })
    }

    /// Whether a file of this asset's name is there, even if it has not been read or cannot be.
    pub fn has_file_for(&self, asset: &str) -> bool {
        let is_its = |file: &String| {
            Path::new(file).file_stem().is_some_and(|stem| stem.to_string_lossy().to_lowercase() == asset)
        };
        files_under(&self.root, "assets").map_or(true, |files| files.iter().any(is_its))
    }

    /// These assets and all that they need, upstream first. With no names, every asset.
    pub fn select(&self, names: &[String]) -> Result<Vec<&Asset>> {
        let mut wanted: BTreeSet<String> =
            names.iter().map(|name| Ok(self.asset(name)?.name.clone())).collect::<Result<_>>()?;
        if !names.is_empty() {
            for asset in self.assets.values().rev() {
                if wanted.contains(&asset.name) {
                    wanted.extend(asset.upstream());
                }
            }
        }
        Ok(self.assets.values().filter(|asset| names.is_empty() || wanted.contains(&asset.name)).collect())
    }
}

fn read_zone(node: &Node) -> Result<Zone> {
    let name = node.text()?;
    name.parse().map_err(|_| {
        let zones = chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name());
        let hint = suggest(&name, zones).unwrap_or_else(|| "use an IANA name, such as `Asia/Kolkata`".to_owned());
        node.line.problem(format!("`{name}` is not a time zone")).hint(hint)
    })
}

/// Paths relative to the root, with `/`, sorted. Names that start with `_` or `.` are left out.
pub(crate) fn files_under(root: &Path, folder: &str) -> Result<Vec<String>> {
    let is_shown = |entry: &walkdir::DirEntry| !entry.file_name().to_string_lossy().starts_with(['.', '_']);
    let folder = root.join(folder);
    let entries = walkdir::WalkDir::new(&folder).follow_links(true).into_iter().filter_entry(is_shown);
    let mut files = Vec::new();
    for entry in entries.take(if folder.exists() { usize::MAX } else { 0 }) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                files
                    .push(entry.path().strip_prefix(root).unwrap_or(entry.path()).to_string_lossy().replace('\\', "/"));
            }
            // An editor's lock file is a hidden link to nowhere.
            Err(error)
                if !error
                    .path()
                    .and_then(Path::file_name)
                    .is_some_and(|name| name.to_string_lossy().starts_with('.')) =>
            {
                return Err(Problem::new(format!("cannot list the project's files: {error}")));
            }
            _ => {}
        }
    }
    files.sort();
    Ok(files)
}

/// None for a file that is no asset, such as a README.
fn read_asset(file: &str, around: Surroundings) -> Option<(String, Result<Asset>)> {
    let path = Path::new(file);
    let name = path.file_stem()?.to_str()?.to_lowercase();
    let read = match path.extension()?.to_str()?.to_lowercase().as_str() {
        "yaml" | "yml" => Asset::from_yaml,
        "sql" => Asset::from_sql,
        "py" => Asset::from_python,
        _ => return None,
    };
    let asset = match Column::name_for(&name) {
        plain if plain == name => read_text(&around.root.join(file)).and_then(|text| read(&name, file, &text, around)),
        plain => {
            Err(Problem::new(format!("`{name}` cannot be an asset's name in SQL"))
                .hint(format!("name the file `{plain}`")))
        }
    };
    Some((name, asset.map_err(|problem| problem.in_file(file))))
}
