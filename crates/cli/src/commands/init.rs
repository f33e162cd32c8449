//! `init` and `add`: they write a project's files, and never over one that is there.

use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::json;
use tidegate_contract::Draft;
use tidegate_core::{Cancel, Column};
use tidegate_project::{Env, PROJECT_FILE, Problem};

use super::editors::{naming_its_schema, write_schemas};
use crate::arguments::Global;
use crate::failure::{Exit, Failure, Result};
use crate::output;
use crate::workspace::Needs;

const INSTANCES: &str = "
# The same assets on other data. The first is the default, and `--instance NAME` picks another.
# `by` names a column of one of your sources; a sample follows `references` from there.
# instances:
#   full_fresh: {}
#   full_stable: { from: full_fresh, frozen: true }
#   midi: { from: full_stable, sample: { by: customers.id, share: 0.1 } }
#   mini: { from: full_stable, sample: { by: customers.id, keys: 20 } }
#   mini_fresh: { limit: 1000 }
";

pub fn init(global: &Global, dir: Option<&Path>, example: Option<&str>) -> Result {
    let typed = dir.unwrap_or(Path::new("."));
    let root = global.path(typed);
    let files = match example.and_then(crate::examples::files) {
        Some(files) => files,
        None => {
            let name = std::path::absolute(&root)
                .ok()
                .and_then(|root| Some(Column::name_for(root.file_name()?.to_str()?)))
                .filter(|name| !name.is_empty());
            let settings = format!(
                "name: {}\n# The zone of dates, partitions and times that carry none.\ntimezone: UTC\n{INSTANCES}",
                json!(name.as_deref().unwrap_or("project"))
            );
            vec![(PathBuf::from(PROJECT_FILE), settings)]
        }
    };
    if let Some((taken, _)) = files.iter().find(|(path, _)| root.join(path).exists()) {
        return Err(Problem::new(format!("{} already exists", typed.join(taken).display()))
            .hint("name a new folder: `tidegate init DIR`".to_owned())
            .into());
    }
    write_schemas(&root)?;
    files.iter().try_for_each(|(file, text)| create(&root, file, text))?;
    std::fs::create_dir_all(root.join("assets"))
        .map_err(|error| Failure::system(format!("cannot make the folder assets: {error}")))?;
    let enter = dir.map(|dir| format!("cd {} && ", dir.display())).unwrap_or_default();
    let next = if example.is_some() { "cat README.md" } else { "tidegate add FILE, and then tidegate run" };
    let whole = json!({"root": root, "files": files.iter().map(|(path, _)| path).collect::<Vec<_>>()});
    output::either(global.json, &whole, |_| format!("started a project in {}\nnext: {enter}{next}", typed.display()));
    Ok(Exit::Fine)
}

pub fn add(global: &Global, env: &Env, file: &Path, name: Option<&str>) -> Result {
    let (project, inputs) = (global.project(Needs::Assets, env)?, crate::frame::matching(global, file)?);
    // The folder is resolved and the file is not, so that a link stays a link.
    let typed = global.path(file);
    let folder = typed.ancestors().skip(1).find(|folder| folder.join(".").is_dir()).unwrap_or(Path::new(""));
    let below = typed.strip_prefix(folder).unwrap_or(&typed);
    let path = dunce::canonicalize(folder.join(".")).map_or(typed.clone(), |folder| folder.join(below));
    let pattern = path.strip_prefix(&project.root).unwrap_or(&path).to_string_lossy();
    // `orders/*.csv` is named after its folder.
    let stem = |step: &std::ffi::OsStr| Some(Column::name_for(step.to_str()?.split(['.', '*', '?', '{']).next()?));
    let own = path.iter().rev().filter_map(stem).find(|stem| !stem.is_empty());
    let name = name.map(Column::name_for).or(own).unwrap_or_default();
    if name.is_empty() || name.starts_with('_') || project.assets.contains_key(&name) {
        let problem =
            if project.assets.contains_key(&name) { "is already an asset" } else { "cannot be an asset's name" };
        return Err(Problem::new(format!("`{name}` {problem}")).hint("choose another with `--name`".to_owned()).into());
    }
    let draft = |columns: &[Column], batches: Vec<_>| {
        let mut draft = Draft::new(columns);
        batches.iter().for_each(|batch| draft.add(batch));
        draft
    };
    let (columns, parts) = tidegate_run::read_files(&inputs, project.zone, &Cancel::default(), draft)?;
    let mut whole = Draft::new(&columns);
    parts.into_iter().for_each(|part| whole.merge(part));
    let (asset, yaml) = (format!("assets/{name}.yaml"), whole.yaml(&pattern));
    create(&project.root, Path::new(&asset), &yaml)?;
    output::either(global.json, &json!({"name": name, "file": asset, "yaml": yaml}), |_| {
        format!("wrote {asset}:\n\n{yaml}\nread it over, and then: tidegate run")
    });
    Ok(Exit::Fine)
}

fn create(root: &Path, file: &Path, text: &str) -> Result<()> {
    let (path, text) = (&root.join(file), naming_its_schema(root, file, text));
    let written = path
        .parent()
        .map_or(Ok(()), std::fs::create_dir_all)
        .and_then(|()| std::fs::File::create_new(path)?.write_all(text.as_bytes()));
    written.map_err(|error| Failure::system(format!("cannot write {}: {error}", path.display())))
}
