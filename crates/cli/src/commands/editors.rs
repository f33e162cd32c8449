//! `completions` and `schema`: what a shell and an editor need to complete what is typed.

use std::path::{Path, PathBuf};

use clap::builder::PossibleValuesParser;
use clap::{Args, CommandFactory};
use clap_complete::Shell;
use serde_json::json;
use tidegate_project::{PROJECT_FILE, Project, SCHEMAS};

use crate::arguments::{Arguments, Global};
use crate::failure::{Exit, Failure, Result};
use crate::output;

const FOLDER: &str = ".schemas";

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

#[derive(Args)]
pub struct Schema {
    /// Print this one, and write nothing
    #[arg(value_parser = PossibleValuesParser::new(SCHEMAS))]
    kind: Option<String>,
}

pub fn completions(global: &Global, Completions { shell }: &Completions) -> Result {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(*shell, &mut Arguments::command(), "tidegate", &mut script);
    let script = String::from_utf8_lossy(&script);
    output::either(global.json, &json!({"script": script}), |_| script.to_string());
    Ok(Exit::Fine)
}

pub fn schema(global: &Global, Schema { kind }: &Schema) -> Result {
    match kind {
        Some(kind) => output::print(format!("{:#}", tidegate_project::schema(kind))),
        None => {
            let files = write_schemas(&Project::find(&global.here()?)?)?;
            output::either(global.json, &json!({"files": files}), |_| format!("wrote {}", files.join(", ")));
        }
    }
    Ok(Exit::Fine)
}

/// Writes this release's schemas over any others. Settings for VS Code, which cover files that are yet to be written,
/// are added only if it has none.
pub fn write_schemas(root: &Path) -> Result<Vec<String>> {
    let mut files = Vec::from(SCHEMAS.map(|kind| (path_of(kind), tidegate_project::schema(kind))));
    let settings = ".vscode/settings.json";
    if !root.join(settings).exists() {
        let covered = |kind| match kind {
            "project" => json!([format!("/{PROJECT_FILE}")]),
            _ => json!([format!("/{kind}s/**/*.yaml"), format!("/{kind}s/**/*.yml")]),
        };
        let schemas = serde_json::Map::from_iter(SCHEMAS.map(|kind| (format!("./{}", path_of(kind)), covered(kind))));
        files.push((settings.to_owned(), json!({"yaml.schemas": schemas})));
    }
    for (file, content) in &files {
        let path = root.join(file);
        let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
        let written = folder.and_then(|()| std::fs::write(&path, format!("{content:#}\n")));
        written.map_err(|error| Failure::system(format!("cannot write {}: {error}", path.display())))?;
    }
    Ok(files.into_iter().map(|(file, _)| file).collect())
}

/// A project's file with a first line that names its schema to any editor, if it is YAML and the project has one.
pub fn naming_its_schema(root: &Path, file: &Path, text: &str) -> String {
    let is_its = |kind: &&str| match *kind {
        "project" => file == Path::new(PROJECT_FILE),
        _ => file.starts_with(format!("{kind}s")) && file.extension().is_some_and(|end| end == "yaml"),
    };
    match SCHEMAS.into_iter().find(is_its).map(path_of).filter(|schema| root.join(schema).exists()) {
        Some(schema) => {
            let up: PathBuf = file.iter().skip(1).map(|_| "..").collect();
            format!("# yaml-language-server: $schema={}\n{text}", up.join(schema).display())
        }
        None => text.to_owned(),
    }
}

fn path_of(kind: &str) -> String {
    format!("{FOLDER}/{kind}.json")
}
