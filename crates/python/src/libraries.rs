//! Which Python runs, and whether it still has the libraries that an asset was built with.
//!
//! Invariant: nothing here starts Python. An installed version is known by the name of its `.dist-info` folder.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tidegate_core::Digest;

const IN_ENVIRONMENT: &str = if cfg!(windows) { r"Scripts\python.exe" } else { "bin/python" };
const ON_PATH: &str = if cfg!(windows) { "python.exe" } else { "python3" };

/// Python's version and the installed distributions that a script imports, with their dependencies and the frame
/// libraries used. They are the same whatever else the worker has run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Libraries {
    /// By distribution, and `python`.
    pub versions: BTreeMap<String, String>,
    /// Each distribution's metadata folder, as in `numpy-2.4.6.dist-info`.
    records: BTreeMap<String, String>,
    /// Where Python looks for them, in order.
    folders: Vec<PathBuf>,
    /// The program behind any wrapper script.
    executable: PathBuf,
    #[serde(default)]
    interpreter: Digest,
}

/// The Python that a project uses.
pub(crate) struct Interpreter {
    pub program: PathBuf,
    pub root: PathBuf,
}

impl Libraries {
    /// Completes what a worker reported.
    pub(crate) fn under(self, python: &Interpreter) -> Self {
        Self { interpreter: python.identity(&self.executable), ..self }
    }

    pub(crate) fn hold_for(&self, python: &Interpreter) -> bool {
        let installed = self.installed();
        self.interpreter == python.identity(&self.executable)
            && self.records.iter().all(|(name, record)| installed.get(name) == Some(record))
    }

    /// The metadata folder of every distribution now, chosen as the worker chooses it.
    pub(crate) fn installed(&self) -> BTreeMap<String, String> {
        let mut installed = BTreeMap::new();
        for folder in &self.folders {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
            let mut records: Vec<_> = names.filter(|name| name.ends_with("-info")).collect();
            records.sort();
            for record in records {
                if let Some(stem) = record.strip_suffix(".dist-info").or(record.strip_suffix(".egg-info")) {
                    let name = stem.split('-').next().unwrap_or(stem).to_lowercase().replace(['_', '.'], "-");
                    installed.entry(name).or_insert(record);
                }
            }
        }
        installed
    }
}

impl Interpreter {
    pub fn of(root: &Path) -> Self {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let inside = |environment: PathBuf| environment.join(IN_ENVIRONMENT);
        let chosen = (set("TIDEGATE_PYTHON").or_else(|| set("VIRTUAL_ENV").map(inside)))
            .or_else(|| Some(root.join(".venv")).filter(|environment| environment.is_dir()).map(inside));
        Self::named(chosen.unwrap_or_else(|| ON_PATH.into()), root)
    }

    /// Paths are made absolute, since the worker starts in another folder.
    pub fn named(program: PathBuf, root: &Path) -> Self {
        let absolute = |path: PathBuf| std::path::absolute(&path).unwrap_or(path);
        let program = if program.components().count() > 1 {
            absolute(program)
        } else {
            let path = env::var_os("PATH").unwrap_or_default();
            let found = env::split_paths(&path).map(|folder| folder.join(&program)).find(|file| file.is_file());
            found.map_or(program, absolute)
        };
        Self { program, root: absolute(root.to_owned()) }
    }

    /// Changes with all that decides which Python starts, and where it looks for libraries.
    fn identity(&self, executable: &Path) -> Digest {
        // Virtual environments link to one program, and differ by the folder of the link.
        let real = |path: &Path| Some(path.canonicalize().ok()?.to_string_lossy().into_owned());
        let program = (self.program.parent().and_then(real), real(&self.program));
        let build =
            executable.metadata().ok().map(|file| (file.len(), file.modified().ok().map(|at| format!("{at:?}"))));
        let variables = ["PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE"].map(|name| env::var(name).ok());
        // A version manager's wrapper chooses the real program afresh each time.
        let choice = (real(executable) != program.1).then(|| {
            let pinned = self.root.ancestors().find_map(|folder| std::fs::read(folder.join(".python-version")).ok());
            (env::var("PYENV_VERSION").ok(), pinned)
        });
        Digest::of(&(program, build, variables, choice))
    }
}
