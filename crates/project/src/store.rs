//! `store`: where the journal and the tables are kept.
//!
//! Invariant: what this machine keeps of one store is never taken for another's.

use std::path::{Path, PathBuf};

use tidegate_core::Digest;
use tidegate_s3::Address;

use crate::problem::{Problem, Result};
use crate::yaml::Node;
use crate::{Env, Instances, Project};

pub(crate) const DEFAULT_STORE: &str = ".tidegate";

pub(crate) fn read(node: &Node, root: &Path, env: &Env) -> Result<Address> {
    // Not even a command that only looks can do without the store.
    let text = node.in_use(&env.strict())?.text()?;
    if text.trim().is_empty() || text.starts_with('~') {
        return Err(node
            .line
            .problem("`store` must be a path, with `${HOME}` in place of `~`, or `s3://BUCKET/PREFIX`"));
    }
    Address::parse(&text, root).map_err(|problem| node.line.problem(format!("`store` {problem}")))
}

/// A store hides its folder from Git, and deletes in it, so it does not move in with other files.
pub(crate) fn check_vacant(node: &Node, store: &Address, instances: &Instances) -> Result<()> {
    let Address::Local(folder) = store else { return Ok(()) };
    let names = || folder.read_dir().into_iter().flatten().flatten().flat_map(|entry| entry.file_name().into_string());
    let is_foreign = |name: String| !name.starts_with('.') && name != "lost+found" && !instances.contains_key(&name);
    if (folder.is_file() || names().any(is_foreign)) && !folder.join("format.json").exists() {
        let hint = "name a folder that is empty, or not there yet".to_owned();
        return Err(node.line.problem("`store` names a place that holds other files").hint(hint));
    }
    Ok(())
}

impl Project {
    /// For what this machine keeps to itself. That of a store on a disk is the store.
    pub fn local_folder(&self) -> PathBuf {
        match &self.store {
            Address::Local(folder) => folder.clone(),
            Address::S3(location) => {
                let name =
                    format!("{}-{:.16}", location.bucket, Digest::of(&(location, tidegate_s3::server())).to_string());
                self.root.join(DEFAULT_STORE).join(".remote").join(name)
            }
        }
    }

    /// Keeps a command that was typed on a laptop from changing, by default, what a whole team depends on.
    pub fn check_may_write(&self) -> Result<()> {
        if self.is_instance_named || !self.store.is_remote() {
            return Ok(());
        }
        Err(Problem::new("the store is on S3, so a command that writes to it must name its instance")
            .hint(format!("add `--instance {}`", self.instance.name)))
    }
}
