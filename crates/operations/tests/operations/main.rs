//! Schedules against a clock that the tests move, and incidents against a journal that they write.
#![allow(clippy::unwrap_used)]

mod incidents;
mod schedule;
mod score;

use tempfile::TempDir;
use tidegate_project::{Env, Project};

fn project(files: &[(&str, &str)]) -> (TempDir, Project) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("assets")).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path().join(name), text).unwrap());
    let project = Project::load(folder.path(), &Default::default(), Env::default()).unwrap();
    (folder, project)
}
