//! Follows an asset's imports, and copies the project's own modules among them.
//!
//! Invariant: each file is read once, and its digest is of the text that is kept.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use tidegate_core::Digest;
use tree_sitter::Node;

use crate::ScriptError;
use crate::syntax::{Syntax, descendants, parts};

/// All that a worker needs to import an asset.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Sources {
    /// The asset's own module, named by its path so that relative imports work.
    main: String,
    modules: BTreeMap<String, Module>,
    /// The first name of every absolute import, wherever in the code it stands.
    pub imports: BTreeSet<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Module {
    /// From the project's root.
    path: String,
    /// None for a folder without `__init__.py`.
    text: Option<String>,
    /// The folder of its submodules, if it is a package.
    folder: Option<String>,
    /// An installed library of this name comes first. So it is for a bare folder, as in Python, and for another
    /// asset, which is named after its table and may well be `calendar` or `requests`.
    yields: bool,
}

struct Search<'a> {
    root: &'a Path,
    /// The asset's folder and those above it, ending with the root.
    folders: Vec<&'a str>,
    sources: Sources,
    digests: BTreeMap<String, Digest>,
    wanted: Vec<String>,
}

impl Sources {
    /// With the digest of all their code.
    pub fn gather(root: &Path, file: &str, text: &str, syntax: &Syntax) -> Result<(Self, Digest), ScriptError> {
        let folders = Path::new(file).ancestors().skip(1).filter_map(Path::to_str).collect::<Vec<_>>();
        let mut search = Search { root, folders, sources: Self::default(), digests: BTreeMap::new(), wanted: vec![] };
        let name_of = |path: &str| path.replace('.', "_").replace('/', ".");
        for folder in search.folders.clone().into_iter().filter(|folder| !folder.is_empty()) {
            let package = search.package(folder)?.unwrap_or_else(|| Module::bare(folder));
            search.add(&name_of(folder), Module { yields: false, ..package })?;
        }
        let main = name_of(file.trim_end_matches(".py"));
        let module = Module { path: file.to_owned(), text: Some(text.to_owned()), folder: None, yields: false };
        search.note_imports(parent_of(&main), syntax);
        search.sources.modules.insert(main.clone(), module);
        while let Some(name) = search.wanted.pop() {
            search.follow(&name)?;
        }
        Ok((Self { main, ..search.sources }, Digest::of(&(syntax.digest(), search.digests))))
    }
}

impl Module {
    fn bare(folder: &str) -> Self {
        Self { path: folder.to_owned(), text: None, folder: Some(folder.to_owned()), yields: true }
    }
}

impl Search<'_> {
    /// Adds `a`, `a.b` and `a.b.c`, for as long as they are the project's.
    fn follow(&mut self, dotted: &str) -> Result<(), ScriptError> {
        let (mut name, mut folders) = (String::new(), self.folders.iter().map(|folder| folder.to_string()).collect());
        for part in dotted.split('.') {
            name = join(&name, '.', part);
            if !self.sources.modules.contains_key(&name) {
                let Some(module) = self.find(folders, part)? else { break };
                self.add(&name, module)?;
            }
            folders = self.sources.modules[&name].folder.iter().cloned().collect();
        }
        Ok(())
    }

    fn find(&self, folders: Vec<String>, name: &str) -> Result<Option<Module>, ScriptError> {
        let mut bare = None;
        for folder in folders {
            let (path, yields) = (join(&folder, '/', name), !folder.is_empty() && !name.starts_with('_'));
            if let Some(package) = self.package(&path)? {
                return Ok(Some(Module { yields, ..package }));
            }
            let file = format!("{path}.py");
            if let Some(text) = self.read(&file)? {
                return Ok(Some(Module { path: file, text: Some(text), folder: None, yields }));
            }
            bare = bare.or_else(|| self.root.join(&path).is_dir().then(|| Module::bare(&path)));
        }
        Ok(bare)
    }

    fn package(&self, folder: &str) -> Result<Option<Module>, ScriptError> {
        let path = format!("{folder}/__init__.py");
        Ok(self.read(&path)?.map(|text| Module { path, text: Some(text), ..Module::bare(folder) }))
    }

    fn read(&self, file: &str) -> Result<Option<String>, ScriptError> {
        let path = self.root.join(file);
        let text = path.is_file().then(|| std::fs::read_to_string(path)).transpose();
        let text = text.map_err(|error| ScriptError::new(file, format!("this module cannot be read: {error}")))?;
        Ok(text.map(|text| text.trim_start_matches('\u{feff}').to_owned()))
    }

    fn add(&mut self, name: &str, module: Module) -> Result<(), ScriptError> {
        if let Some(text) = &module.text {
            let syntax = Syntax::checked(&module.path, text)?;
            self.digests.insert(name.to_owned(), syntax.digest());
            self.note_imports(if module.folder.is_some() { name } else { parent_of(name) }, &syntax);
            // `from package import *` imports the submodules that `__all__` lists.
            let lists = descendants(syntax.root()).filter(|node| syntax.field(*node, "left") == Some("__all__"));
            let listed = lists.flat_map(descendants).filter_map(|node| syntax.literal(node));
            self.wanted.extend(listed.filter(|part| is_dotted_name(part)).map(|part| join(name, '.', part)));
        }
        self.sources.modules.insert(name.to_owned(), module);
        Ok(())
    }

    fn note_imports(&mut self, package: &str, syntax: &Syntax) {
        for name in descendants(syntax.root()).flat_map(|node| imported_by(syntax, node)) {
            let rest = name.trim_start_matches('.');
            match name.len() - rest.len() {
                _ if !is_dotted_name(rest) => {}
                0 => {
                    self.sources.imports.extend(rest.split('.').next().map(str::to_owned));
                    self.wanted.push(name);
                }
                dots => self.wanted.push(join((1..dots).fold(package, |name, _| parent_of(name)), '.', rest)),
            }
        }
    }
}

/// What a node may import, with the leading dots of a relative import. In `from a import b`, `b` may be a module.
fn imported_by(syntax: &Syntax, node: Node) -> Vec<String> {
    let name = |node: Node| syntax.field(node, "name").unwrap_or(syntax.text(node)).replace([' ', '\\', '\n'], "");
    match (node.kind(), parts(node).as_slice()) {
        ("import_statement", names) => names.iter().copied().map(name).collect(),
        ("import_from_statement", [from, names @ ..]) => {
            let from = name(*from);
            let dot = if from.ends_with('.') { "" } else { "." };
            names.iter().map(|each| format!("{from}{dot}{}", name(*each))).chain([from.clone()]).collect()
        }
        ("call", &[function, arguments]) => {
            let called = syntax.field(function, "attribute").unwrap_or(syntax.text(function));
            let first = parts(arguments).first().and_then(|argument| syntax.literal(*argument));
            first.filter(|_| matches!(called, "import_module" | "__import__")).map(str::to_owned).into_iter().collect()
        }
        _ => vec![],
    }
}

fn is_dotted_name(text: &str) -> bool {
    text.split('.')
        .all(|part| !part.is_empty() && part.chars().all(|letter| !letter.is_ascii_punctuation() || letter == '_'))
}

fn parent_of(name: &str) -> &str {
    name.rsplit_once('.').map_or("", |(parent, _)| parent)
}

fn join(parent: &str, separator: char, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}{separator}{name}") }
}
