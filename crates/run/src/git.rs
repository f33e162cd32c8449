//! The Git commit that a project is at, for the record.

use std::path::Path;
use std::process::{Command, Stdio};

use tidegate_project::PROJECT_FILE;

pub(crate) fn commit(root: &Path) -> Option<String> {
    root.ancestors().find(|folder| folder.join(".git").exists())?;
    git(root, &["rev-parse", "--verify", "HEAD"])
}

/// Whether the project's definitions differ from that commit.
pub(crate) fn is_dirty(root: &Path) -> Option<bool> {
    git(root, &["--no-optional-locks", "status", "--porcelain", "--", PROJECT_FILE, "assets"])
        .map(|changes| !changes.is_empty())
}

pub(crate) fn git(root: &Path, arguments: &[&str]) -> Option<String> {
    let output = Command::new("git").args(arguments).current_dir(root).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
