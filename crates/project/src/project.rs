//! `tidegate.yaml` and the assets beside it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use rayon::prelude::*;
use tidegate_core::words::{quoted, suggest};
use tidegate_core::{Column, Digest, Duration, Memory, Zone};

use crate::asset_file::Surroundings;
use crate::graph::{self, RUN_VARIABLES, SLICE_VARIABLES};
use crate::problem::{Problem, Problems, Result};
use crate::store::{self, DEFAULT_STORE};
use crate::yaml::{Literal, Node, Scalar, read_text};
use crate::{Asset, DEFAULT_INSTANCE, Env, Instance, Instances};

pub const PROJECT_FILE: &str = "tidegate.yaml";

pub type Vars = BTreeMap<String, Scalar>;

/// What a command says of how the project is to be read.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// By default the first.
    pub instance: Option<String>,
    pub vars: Vec<(String, String)>,
}

/// A project as one of its instances sees it.
#[derive(Clone, Debug)]
pub struct Project {
    pub root: PathBuf,
    pub name: String,
    pub zone: Zone,
    pub vars: Vars,
    pub retain: Duration,
    pub store: tidegate_s3::Address,
    pub memory: Memory,
    /// None if it is not set. The store is then embedded, and kept only once it has been used.
    pub online: Option<crate::Online>,
    /// The scheduler of the chosen instance's cluster, if it has one.
    pub engine: Option<crate::Endpoint>,
    pub schedule: crate::Scheduled,
    /// The chosen instance's.
    pub alerts: Vec<crate::Destination>,
    pub instance: Instance,
    /// Whether the command chose it, and did not just take the first.
    pub is_instance_named: bool,
    pub instances: Instances,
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

    /// Reads everything.
    pub fn load(root: &Path, choices: &Choices, env: Env) -> Result<Self, Problems> {
        let mut project = Self::settings(root, choices, env)?;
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
        project.instance.check(&assets).map_err(|problem| problem.in_file(PROJECT_FILE))?;
        assets.values_mut().for_each(|asset| project.instance.adapt(&project.instances, asset));
        project.assets = graph::order(assets)?;
        Ok(project)
    }

    /// Reads `tidegate.yaml` alone, so that the store can be looked at while an asset is being edited.
    pub fn settings(root: &Path, choices: &Choices, env: Env) -> Result<Self> {
        let mut project = Self::read_settings(root, choices.instance.as_deref(), env)
            .map_err(|problem| problem.in_file(PROJECT_FILE))?;
        for (name, text) in &choices.vars {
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
        let instance = Instance::named(DEFAULT_INSTANCE);
        let instances = Instances::from([(instance.name.clone(), instance.clone())]);
        Self {
            root,
            name,
            zone: Zone::UTC,
            vars: Vars::new(),
            retain,
            store: tidegate_s3::Address::Local(DEFAULT_STORE.into()),
            memory: Memory::default(),
            online: None,
            engine: None,
            schedule: None,
            alerts: Vec::new(),
            instance,
            is_instance_named: false,
            instances,
            assets: IndexMap::new(),
            env,
        }
    }

    fn read_settings(root: &Path, instance: Option<&str>, env: Env) -> Result<Self> {
        // A variable that only another instance uses need not be set.
        let node = Node::parse(&read_text(&root.join(PROJECT_FILE))?, &env.lenient())?;
        let known = [
            "name",
            "timezone",
            "vars",
            "retain",
            "store",
            "memory",
            "online",
            "engine",
            "schedule",
            "alerts",
            "instances",
        ];
        let fields = node.fields(&known)?;
        let name = fields.required("name")?.in_use(&env)?.text()?;
        let mut project = Self { root: root.to_owned(), name, ..Self::detached(env.clone()) };
        project.zone = fields.read("timezone", |node| read_zone(&node.in_use(&env)?))?.unwrap_or(project.zone);
        project.retain = fields.read("retain", |node| node.in_use(&env)?.parsed())?.unwrap_or(project.retain);
        let store = fields.read("store", |node| store::read(node, root, &env))?;
        project.store = store.unwrap_or_else(|| tidegate_s3::Address::Local(root.join(DEFAULT_STORE)));
        let limit = fields.read("memory", |node| node.in_use(&env)?.parsed())?;
        project.memory = Memory::new(limit, project.local_folder().join(".scratch"));
        if let Some(all) = fields.read("instances", |node| Instance::read_all(node, project.zone))? {
            project.instances = all;
        }
        fields.read("store", |node| store::check_vacant(node, &project.store, &project.instances))?;
        project.is_instance_named = instance.is_some();
        project.instance = instance.map_or(Ok(&project.instances[0]), |name| project.instance_named(name))?.clone();
        let listed = fields.read("instances", Node::entries)?.unwrap_or_default();
        let own = listed.iter().find(|(name, _)| name.value == project.instance.name);
        let nothing = Node::NOTHING;
        let own = Instance::fields(own.map_or(&nothing, |(_, node)| node))?;

        project.schedule = fields.get("schedule").map(|node| crate::Schedule::read(&node.in_use(&env)?));
        let is_first = project.instances[0].name == project.instance.name;
        project.alerts = crate::Destination::read_all(own.get("alerts"), fields.get("alerts"), is_first, &env)?;
        if let Some(node) = own.get("online").or(fields.get("online")) {
            project.online = crate::Online::read(node, &env)?;
        }

        if let Some(node) = own.get("engine").or(fields.get("engine")) {
            project.engine = crate::Endpoint::read(node, &env)?;
        }

        let mut vars = BTreeMap::new();
        for declared in [&fields, &own] {
            let entries = declared.read("vars", Node::entries)?.unwrap_or_default();
            vars.extend(entries.iter().map(|(name, node)| (&name.value, (name, node))));
        }
        for (name, node) in vars.into_values() {
            if RUN_VARIABLES.iter().chain(&SLICE_VARIABLES).any(|taken| *taken == name.value) {
                return Err(name
                    .line
                    .problem(format!("`${}` is set by Tidegate; give this variable another name", name.value)));
            }
            let mut variable = node.in_use(&env)?.scalar()?;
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

    pub fn instance_named(&self, name: &str) -> Result<&Instance> {
        self.instances.get(name).ok_or_else(|| {
            let names = || self.instances.keys().map(String::as_str);
            let hint = suggest(name, names()).unwrap_or_else(|| format!("the project has {}", quoted(names())));
            Problem::new(format!("there is no instance named `{name}`")).hint(hint)
        })
    }

    /// The chosen instance, the one that it is from, and so on.
    pub fn descent(&self) -> impl Iterator<Item = &Instance> {
        self.instance.descent(&self.instances)
    }

    pub fn asset(&self, name: &str) -> Result<&Asset> {
        self.assets.get(&name.to_lowercase()).ok_or_else(|| {
            Problem::new(format!("there is no asset named `{name}`"))
                .hint(suggest(name, self.assets.keys().map(String::as_str)))
        })
    }

    /// Of the project's files as they are now, without reading them. It changes when one of them does.
    pub fn stamp(&self) -> Digest {
        let walk = |name| walkdir::WalkDir::new(self.root.join(name)).follow_links(true);
        let stamp = |entry: walkdir::DirEntry| {
            let file = entry.metadata().ok().filter(|file| file.is_file())?;
            let facts = format!("{:?} {} {:?}", entry.path(), file.len(), file.modified().ok());
            Some(Digest::of_bytes(facts.as_bytes()))
        };
        [PROJECT_FILE, "assets"].into_iter().flat_map(walk).flatten().filter_map(stamp).sum()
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
    let asset =
        match Column::name_for(&name) {
            plain if plain == name => read_text(&around.root.join(file))
                .and_then(|text| Ok(Asset { text: text.as_str().into(), ..read(&name, file, &text, around)? })),
            plain => Err(Problem::new(format!("`{name}` cannot be an asset's name in SQL"))
                .hint(format!("name the file `{plain}`"))),
        };
    Some((name, asset.map_err(|problem| problem.in_file(file))))
}
